"""The options of a record class, `TypedTensorDict` and `from_dataclass`."""

import dataclasses
import pickle
from typing import Any, NotRequired

import numpy as np
import pytest
from helpers import dtype_name, refused

from tensordict import (
    TensorClass,
    TensorDict,
    TypedTensorDict,
    from_dataclass,
    is_inexact,
    is_tensorclass,
    stack,
    tensorclass,
)


def by_keyword(fields, option):
    return type("Sample", (TensorClass,), {"__annotations__": fields}, **{option: True})


def by_bracket(fields, option):
    return type("Sample", (TensorClass[option],), {"__annotations__": fields})


def by_decorator(fields, option):
    return tensorclass(**{option: True})(type("Sample", (), {"__annotations__": fields}))


def by_parent(fields, option):
    parents = (type("Plain", (TensorClass,), {}), by_keyword({}, option))
    return type("Sample", parents, {"__annotations__": fields})


@pytest.fixture(params=[by_keyword, by_bracket, by_decorator, by_parent])
def declare(request):
    """Make a class with some fields and an option, in each way that there is."""
    return request.param


def test_autocast(lib, declare):
    array = type(lib.array(0))
    cls = declare({"x": array, "count": int, "name": str | None, "sizes": tuple}, "autocast")
    record = cls([1, 2], lib.array(3), 4, [5, 6, 7], batch_size=[2], device=lib.device)
    lib.check(record.x, [1, 2])
    assert (record.count, record.name, record.sizes) == (3, "4", (5, 6, 7))
    record.count = lib.array(8.5)
    assert (type(record.count), record.count, record.replace(name=None).name) == (int, 8, None)
    record.count = [1.5, 2.5]
    assert (record.count, record[1].count) == ([1, 2], 2)
    with refused(record, ValueError, "'count'"):
        record.count = "many"


def test_nocast(lib, declare):
    cls, host = declare({"x": Any, "host": Any, "count": int}, "nocast"), np.ones(2)
    record = cls(lib.array([1, 2]), host, 3)
    assert record.host is host
    assert [type(r.count) for r in (record, record.replace(count=4))] == [int, int]


def test_tensor_only(lib, declare):
    array = type(lib.array(0))
    record = declare({"x": array, "rest": TensorDict | None}, "tensor_only")(1, {"y": 2})
    assert (type(record.x), type(record.rest["y"])) == (array, array)
    with pytest.raises(TypeError, match="'name' must be annotated"):
        declare({"name": str}, "tensor_only")


def test_frozen(lib, declare):
    record = declare({"x": Any}, "frozen")(lib.array([1, 2]), batch_size=[2])
    for frozen in (record, record[0], record.clone()):
        with refused(frozen, dataclasses.FrozenInstanceError, "replace"):
            frozen.x = frozen.x
        with refused(frozen, dataclasses.FrozenInstanceError):
            del frozen.x
    with refused(record, RuntimeError, "locked"):
        record.set("x", record.x)
    lib.check(record.replace(x=lib.array([3, 4])).x, [3, 4])
    assert {record: 1}[record] == 1


def test_a_frozen_record_fills_fields_in_post_init(lib):
    class Sample(TensorClass["frozen", "skip_post_init_on_rebuild"]):
        x: Any
        y: Any = None
        z: Any = None

        def __post_init__(self):
            self.set("y", self.x + 1)
            object.__setattr__(self, "z", self.x + 2)

    assert Sample(lib.array(1)).to_dict(convert_tensors=True) == {"x": 1, "y": 2, "z": 3}


def test_shadow(lib, declare):
    names = ["sum", "values", "keys", "items", "device", "get", "set"]
    record = declare(dict.fromkeys(names, Any), "shadow")(*[lib.array([1, 2])] * 7, batch_size=[2])
    record.set = lib.array([3, 4])
    result = stack([record[1] * 2])
    assert [int(getattr(result, name)[0]) for name in names] == [4] * 6 + [8]
    lib.check(TensorDict.sum(record).sum, 3)


@pytest.mark.parametrize("base", [TensorClass, TypedTensorDict])
@pytest.mark.parametrize("name", ["batch_size", "device", "sum", "keys", "from_dict", "save"])
def test_a_field_may_not_hide_a_member(base, name):
    with pytest.raises(AttributeError, match=rf"'{name}'.*shadow=True"):
        type("Sample", (base,), {"__annotations__": {name: Any}})


def test_some_names_are_free_without_shadow_and_private_ones_never(lib):
    names = ["data", "backend", "at", "lock", "fields"]
    cls = type("Sample", (TensorClass,), {"__annotations__": dict.fromkeys(names, Any)})
    record = cls(**dict.fromkeys(names, lib.array([1, 2])), batch_size=[2])
    assert record[1].to_dict(convert_tensors=True) == dict.fromkeys(names, 2)
    with pytest.raises(AttributeError, match="Rename"):
        by_keyword({"_data": Any}, "shadow")


def test_kw_only_holds_for_the_fields_of_one_class(lib):
    class Parent(TensorClass, kw_only=True):
        x: Any

    class Child(Parent):
        name: str

    assert Child("n", x=lib.array(1)).name == "n"
    with pytest.raises(TypeError, match="by position"):
        Parent(1)


def test_cast_filter(lib):
    class Mesh(TensorClass, cast_filter=is_inexact):
        points: Any
        cells: Any

    class Child(Mesh):
        pass

    mesh = Child(lib.array([1.0]), lib.array([2]))
    cast = mesh.to("complex64")
    assert (dtype_name(cast.points), dtype_name(cast.cells)) == ("complex64", "int32")
    assert dtype_name(mesh.float().cells) == "int32"
    assert dtype_name(mesh.float(cast_filter=None).cells) == "float32"


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: TensorClass["frozzen"], "not an option"),
        (lambda: TensorClass["autocast", "nocast"], "only one"),
        (lambda: TensorClass["autocast"]["tensor_only"], "only one"),
        (lambda: TensorClass["kw_only"], "class statement"),
        (lambda: TypedTensorDict["nocast"], "option of TensorClass"),
    ],
)
def test_bad_options(define, message):
    with pytest.raises(TypeError, match=message):
        define()


class State(TypedTensorDict):
    x: Any
    mask: NotRequired[Any]
    scale: float = 2.0


def test_a_typed_tensordict_reads_defaults_and_takes_other_keys(lib):
    state = State(x=lib.array([1, 2]), batch_size=[2])
    assert (list(dict(**state)), state.scale, hasattr(state, "mask")) == (["x"], 2.0, False)
    state.mask = {"inner": lib.array([3, 4])}
    state["extra"] = lib.array([5, 6])
    row = state[1]
    assert (type(row), is_tensorclass(row)) == (State, False)
    lib.check(row.mask["inner"] + row["extra"], 10)
    with refused(state, AttributeError, r"set\(\)"):
        state.other = 1


@pytest.mark.in_memory
def test_a_typed_tensordict_checks_its_fields(lib):
    for args, kwargs in (((), {}), ((1,), {}), ((), {"x": 1, "other": 2})):
        with pytest.raises(TypeError, match="State"):
            State(*args, **kwargs)
    source = lib.make({"other": [1]})
    with pytest.raises(TypeError, match=r"'x'.*check=False"):
        State.from_tensordict(source)
    assert State.from_tensordict(source, check=False)["other"] is source["other"]


def test_a_frozen_typed_tensordict_is_locked(lib):
    class Fixed(State, frozen=True):
        y: Any

    state = Fixed(x=lib.array(1), y=lib.array(2))
    with refused(state, RuntimeError):
        state.y = state.x
    state.unlock_().y = state.x
    lib.check(state.y, 1)


@dataclasses.dataclass
class Plain:
    x: Any
    name: str = "n"

    def __post_init__(self):
        self.name += "!"

    def double(self):
        return self.x * 2


def test_from_dataclass_converts_a_class(lib):
    cls = from_dataclass(Plain)
    assert (cls.__name__, is_tensorclass(Plain)) == ("Plain_tc", False)
    assert from_dataclass(cls) is from_dataclass(Plain, frozen=False, inplace=False) is cls
    lib.check(cls(lib.array([1, 2]), batch_size=[2])[1].double(), 4)
    assert from_dataclass(Plain, frozen=True)(1).is_locked


def test_from_dataclass_converts_instances_that_stack_and_pickle(lib):
    class Other(TensorClass):
        x: Any
        name: str

    plain = Plain(lib.zeros(2, 3))
    records = [from_dataclass(plain, batch_dims=1), from_dataclass(plain, batch_size=[2])]
    assert (tuple(stack(records).batch_size), records[0].name) == ((2, 2), "n!")
    assert tuple(from_dataclass(plain, auto_batch_size=True).batch_size) == (2, 3)
    assert type(from_dataclass(plain, dest_cls=Other)) is Other
    frozen = from_dataclass(Plain("text"), frozen=True)
    assert type(pickle.loads(pickle.dumps(frozen))) is type(frozen)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (3, {}, "Expected a dataclass"),
        (Plain, {"batch_size": [2]}, "only class options"),
        (Plain, {"inplace": True}, "@tensorclass"),
        (Plain(1), {"batch_size": [], "auto_batch_size": True}, "not both"),
        (Plain(1), {"dest_cls": State}, "no field 'name'"),
        (Plain(1), {"dest_cls": State, "frozen": True}, "own options"),
    ],
)
def test_from_dataclass_refuses(source, options, message):
    with pytest.raises(TypeError, match=message):
        from_dataclass(source, **options)
