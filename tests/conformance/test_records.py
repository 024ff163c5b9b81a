"""Declaring a record class, and building, reading and writing its fields."""

import abc
import dataclasses
import functools
import inspect
from dataclasses import InitVar, field
from typing import Any, ClassVar, Generic, TypeVar

import pytest
from helpers import refused

from tensordict import (
    NonTensorData,
    TensorClass,
    TensorDict,
    TensorDictBase,
    is_tensorclass,
    stack,
    tensorclass,
)


class Pose(TensorClass):
    q: Any
    unit: str = "m"


class Step(TensorClass):
    reward: Any
    pose: Pose | None = None
    info: Any = None


@pytest.fixture(params=["subclass", "decorator"])
def declare(request):
    """Make a record class of a plain one, in each of the two ways."""
    if request.param == "decorator":
        return tensorclass
    return lambda cls: type(
        cls.__name__,
        (TensorClass,),
        {name: value for name, value in vars(cls).items() if name not in _SLOTS},
    )


_SLOTS = ("__dict__", "__weakref__")


def step(lib):
    pose = Pose(lib.array([3, 4]), batch_size=[2])
    return Step(lib.array([1, 2]), pose, batch_size=[2], device=lib.device)


def test_fields_by_position_keyword_and_default(lib, declare):
    @declare
    class Sample:
        x: Any
        y: Any
        name: str = "none"
        seen: dict = field(default_factory=dict, metadata={"doc": "Seen."})
        version: ClassVar[int] = 2

    first, second = (Sample(lib.array([1]), y=lib.array([2]), batch_size=[1]) for _ in "ab")
    lib.check(first.x, [1])
    lib.check(first.y, [2])
    assert (first.name, first.seen, first.version) == ("none", {}, 2)
    assert first.seen is not second.seen
    assert first["x"] is first.get("x") is first.x
    assert [f.name for f in dataclasses.fields(first)] == ["x", "y", "name", "seen"]
    assert Sample.fields() == dataclasses.fields(Sample)
    assert dataclasses.fields(Sample)[3].metadata == {"doc": "Seen."}
    assert list(inspect.signature(Sample).parameters)[:5] == [*first.keys(), "batch_size"]
    assert isinstance(first, TensorDictBase)
    assert [is_tensorclass(x) for x in (Sample, first, TensorDict())] == [True, True, False]


def test_the_options_of_the_constructor(lib):
    pose = Pose([1, 2], batch_size=2, names=["row"], lock=True, backend=lib.name, device=lib.device)
    lib.check(pose.q, [1, 2])
    assert (tuple(pose.batch_size), pose.names, pose.is_locked) == ((2,), ["row"], True)
    with refused(pose, RuntimeError, "locked"):
        pose.q = [3, 4]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Pose(), TypeError, r"missing.*'q'"),
        (lambda: Pose(qq=1), TypeError, "no field 'qq'"),
        (lambda: Pose(1, "m", 3), TypeError, "by position"),
        (lambda: Pose(1, q=1), ValueError, "'q' twice"),
        (lambda: Pose([1, 2, 3], batch_size=[2]), RuntimeError, r"'q' has shape \[3\]"),
        (lambda: TensorClass(), RuntimeError, "Subclass"),
    ],
)
def test_bad_arguments(lib, build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_assigning_fields(lib):
    record = step(lib)
    record.reward += 1
    record.pose.q = [5, 6]
    record.batch_size = []
    lib.check(record.reward, [2, 3])
    lib.check(record["pose", "q"], [5, 6])
    assert record.ndim == 0


@pytest.mark.parametrize(
    "write",
    [
        lambda record: setattr(record, "other", [1, 2]),
        lambda record: record.set("other", record.reward),
        lambda record: record.set(("pose", "other"), [1, 2]),
        lambda record: record.update({"info": "new", "other": [1, 2]}),
        lambda record: record.rename_key_("reward", "other"),
        lambda record: record.__setitem__(0, {"reward": 9, "other": 1}),
    ],
)
def test_only_fields_can_be_written(lib, write):
    record = step(lib)
    with refused(record, AttributeError, "no field 'other'"):
        write(record)


@pytest.mark.parametrize(
    "clear",
    [
        lambda pose: setattr(pose, "unit", None),
        lambda pose: delattr(pose, "unit"),
        lambda pose: pose.set("unit", None),
        lambda pose: pose.update(unit=None),
        lambda pose: Step(None, pose).set(("pose", "unit"), None),
        lambda pose: Step(None, pose).update({"pose": {"unit": None}}),
    ],
)
def test_a_field_that_is_none_has_no_entry(lib, clear):
    pose = Pose(lib.array(1))
    clear(pose)
    assert (pose.unit, list(pose.keys())) == (None, ["q"])
    assert pose.to_dict(convert_tensors=True) == {"q": 1, "unit": None}
    assert pose.to_dict(convert_tensors=True, retain_none=False) == {"q": 1}
    assert stack([pose, Pose(lib.array(2), None)]).unit is None


@pytest.mark.parametrize("value", ["text", 3, (3, 84, 84), (1, 2), {"lr": 0.1}, abs], ids=repr)
def test_other_values_are_kept_whole(lib, value):
    assigned = step(lib)
    assigned.info = value
    built = Step(lib.array([1, 2]), info=value, batch_size=[2])
    for record in (built, assigned, built.replace(info=value)):
        assert record.info is record[0].info is record.get("info") is value


def test_an_update_nests_a_dict_unless_the_field_is_for_dicts(lib):
    class Run(Step):
        config: dict | None = None

    run = Run(None, batch_size=[2])
    run.update(info={"y": lib.array([1, 2])}, config={"lr": 0.1}, pose={"q": lib.array([3, 4])})
    lib.check(run[1].info["y"] + run[1].pose.q, 6)
    assert run[1].config == {"lr": 0.1}


def test_a_list_gives_a_value_for_each_row(lib):
    record = step(lib).replace(info=["a", "b"])
    record.info[1] = "c"
    assert (record.info, record[1].info) == (["a", "c"], "c")
    assert record.get_at("info", 0).data == "a"
    lib.check(record.get_at("reward", 1), 2)


def test_a_number_is_an_array_without_a_batch_or_where_the_annotation_says_so(lib):
    class Strict(TensorClass):
        x: type(lib.array(0))

    assert Pose(3).backend == lib.name
    with pytest.raises(RuntimeError, match="'x' has shape"):
        Strict(3, batch_size=[2])


def test_a_mapping_becomes_the_annotated_class(lib):
    class Outer(TensorClass):
        pose: Pose
        rest: TensorDict
        next: "Outer | None" = None

    q = lib.array([1, 2])
    outer = Outer({"q": q}, {"y": q}, {"pose": TensorDict(q=q)}, batch_size=[2])[1]
    kinds = [type(x) for x in (outer.pose, outer.rest, outer.next, outer.next.pose)]
    assert kinds == [Pose, TensorDict, Outer, Pose]
    lib.check(outer.rest["y"], 2)
    lib.check(outer.next.pose.q, 2)


def test_inheritance(lib):
    @dataclasses.dataclass
    class Plain:
        a: Any

    @tensorclass
    class Decorated(Plain):
        b: str = "b"

    class Child(Decorated):
        b: str = "changed"
        c: str = "c"

    @tensorclass
    class Both(Child, Pose):
        d: str = "d"

    assert Decorated(1).b == "b"
    both = Both(q=lib.array([1]), a=lib.array([2]), batch_size=[1])[0]
    assert both.to_dict(convert_tensors=True) == {
        "q": 1, "unit": "m", "a": 2, "b": "changed", "c": "c", "d": "d"
    }  # fmt: skip
    assert all(isinstance(both, cls) for cls in (Both, Child, Decorated, Plain, Pose))


def test_a_redundant_dataclass_decorator_changes_nothing(lib):
    @dataclasses.dataclass
    class Parent(TensorClass):
        x: Any
        name: str = "n"

    class Child(Parent):
        other: str = "o"

    for cls in (Parent, Child):
        record = cls(lib.array([1, 2]), batch_size=[2])
        assert record[0].name == "n"
        lib.check((record == record).x, [True, True])


def test_generic_and_abstract_classes(lib):
    T = TypeVar("T")

    @tensorclass
    class Box(Generic[T]):
        x: T

    class Shape(TensorClass, Generic[T], abc.ABC):
        x: T

        @abc.abstractmethod
        def area(self): ...

    class Square(Shape[int]):
        def area(self):
            return self.x * self.x

    assert type(Box[int](lib.array(1))) is Box
    lib.check(Square(lib.array(3)).area(), 9)
    with pytest.raises(TypeError, match="abstract"):
        Shape(1)


def test_methods_and_properties(lib, declare):
    @declare
    class Range:
        low: Any
        high: Any

        @classmethod
        def up_to(cls, high):
            return cls(high * 0, high, batch_size=high.shape)

        @property
        def width(self):
            return self.high - self.low

        @width.setter
        def width(self, width):
            self.high = self.low + width

        @functools.cached_property
        def first_high(self):
            return self[0].high

        def sum(self):
            return self.low + self.high

        def __repr__(self):
            return "a range"

    record = Range.up_to(lib.array([2, 4]))
    record.width = record.width + 1
    lib.check(record[1].sum(), 5)
    lib.check(record.first_high, 3)
    assert repr(record[0]) == "a range"


def test_a_class_may_forward_unknown_attributes(lib):
    class Wrapper(Pose):
        def __getattr__(self, name):
            return getattr(self.unit, name)

    assert Wrapper(lib.array([1]), batch_size=[1])[0].upper() == "M"


def test_an_override_can_call_the_inherited_method(lib):
    class Noted(Pose):
        def clone(self):
            return super().clone().set("unit", "cloned")

    assert Noted(lib.array(1)).clone().unit == "cloned"


def test_post_init_runs_when_data_comes_in_and_never_on_results(lib, declare):
    @declare
    class Scaled:
        x: Any
        factor: InitVar[int] = 10
        copied: Any = field(init=False)

        def __post_init__(self, factor):
            self.x = self.copied = self.x * factor
            self.batch_size = self.x.shape

    x = lib.array([1, 2])
    lib.check(Scaled(x, 3, lock=True).copied, [3, 6])
    for record in (Scaled(x), Scaled.from_dict({"x": x}), Scaled.from_tensordict(TensorDict(x=x))):
        lib.check(stack([record.clone()[1]]).x, [20])
    with pytest.raises(TypeError, match="'copied'"):
        Scaled(x, copied=x)


def test_a_class_may_have_its_own_constructor(lib):
    @tensorclass
    class Zeros:
        x: Any

        def __init__(self, size):
            self.x = lib.zeros(size)

    class Ones(Pose):
        def __init__(self, size):
            super().__init__(lib.zeros(size) + 1, batch_size=[size])

    lib.check(Zeros(2, batch_size=[2])[0].x, 0)
    lib.check(Ones(2)[0].q, 1)
    assert Ones(2, lock=True).is_locked


def test_the_functions_of_dataclasses(lib):
    record = step(lib)
    assert dataclasses.asdict(record)["pose"]["unit"] == "m"
    assert dataclasses.replace(record, info="new").info == "new"
    match record:
        case Step(reward, Pose(unit=unit)):
            assert reward is record.reward
    assert unit == "m"


def test_the_repr_names_the_class_and_leaves_out_hidden_fields(lib):
    class Login(Pose):
        token: str = field(default="secret", repr=False)

    text = repr(Login(lib.array(1)))
    assert text.startswith("Login(")
    assert ("unit" in text, "token" in text) == (True, False)


def test_from_tensordict_shares_leaves_and_types_nested_containers(lib):
    source = step(lib).to_tensordict()
    record = Step.from_tensordict(source, {"info": [1, 2, 3]})
    assert (type(record.pose), type(source["pose"])) == (Pose, TensorDict)
    assert (record.reward is source["reward"], record[0].info) == (True, [1, 2, 3])
    assert "info" not in source
    record[0] = record[1]
    lib.check(source["pose", "q"], [4, 4])


def test_from_tensordict_leaves_missing_fields_none_and_other_containers_plain(lib):
    record = Step.from_tensordict(lib.make({"pose": {"other": [1]}}))
    assert (record.reward, type(record.pose)) == (None, TensorDict)
    assert Pose.from_tensordict(lib.make({"q": [1]})).unit is None


def test_from_tensordict_refuses_what_does_not_fit(lib):
    with pytest.raises(ValueError, match="no field 'other'"):
        Pose.from_tensordict(lib.make({"other": [1]}))
    with pytest.raises(KeyError, match="'q'"):
        Pose.from_tensordict(lib.make({"q": [1]}), {"q": "again"})
    for wrong in ({"q": 1}, NonTensorData("q")):
        with pytest.raises(RuntimeError, match="from_dict"):
            Pose.from_tensordict(wrong)
    lib.check(Pose.from_tensordict({"q": lib.array(1)}, safe=False).q, 1)


def test_from_dict_undoes_to_dict(lib):
    class Inner(TensorClass):
        config: dict[str, float]
        sizes: tuple[int, ...]

    class Outer(Step):
        inner: Inner | None = None

    inner = Inner({"lr": 0.1}, (3, 4, 5), batch_size=[2])
    record = Outer(lib.array([1, 2]), inner=inner, batch_size=[2])
    back = Outer.from_dict(record.to_dict(), batch_size=[2])
    assert (back.inner.config, back.inner.sizes, back.pose) == ({"lr": 0.1}, (3, 4, 5), None)
    assert list(back.keys()) == ["reward", "inner"]
