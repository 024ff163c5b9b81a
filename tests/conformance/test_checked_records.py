"""Records with the option `checked`, which compares what comes in with the annotations."""

import dataclasses
import pickle
import subprocess
import sys
from typing import Annotated, Any, Literal, NewType, NotRequired, TypeVar

import numpy as np
import numpy.typing as npt
import pytest
from helpers import refused

from tensordict import (
    NestedTensor,
    Spec,
    SpecError,
    TensorClass,
    TensorDict,
    TypedTensorDict,
    UnbatchedTensor,
    from_dataclass,
    lazy_stack,
    tensorclass,
)
from tensordict.nested import nested_tensor

jaxtyping = pytest.importorskip("jaxtyping")
Bool, Float, Int = jaxtyping.Bool, jaxtyping.Float, jaxtyping.Int

Vector = Annotated[Any, Spec.Entry(("d",), "floating")]


class Pose(TensorClass, checked=True):
    q: Vector
    unit: str = "m"


class Move(TensorClass, checked=True):
    start: Vector
    goal: Vector
    pose: Pose | None = None


class Postponed(TensorClass, checked=True):
    """Its annotations are strings, as `from __future__ import annotations` makes them."""

    x: "Float[Any, '*batch d']"  # noqa: F722
    y: "Float[Any, '*batch d'] | None" = None  # noqa: F722


def checked(**annotations):
    return type("Checked", (TensorClass,), {"__annotations__": annotations}, checked=True)


def problems(call, *args, **kwargs):
    with pytest.raises(SpecError) as caught:
        call(*args, **kwargs)
    return [line.strip() for line in str(caught.value).splitlines()[1:-1]]


def move(lib):
    return Move.from_tensordict(lib.make({"start": lib.zeros(2, 3), "goal": lib.zeros(2, 3)}, [2]))


def test_each_way_to_ask_for_the_check():
    class Brackets(TensorClass["checked"]):
        x: str

    @tensorclass(checked=True)
    class Decorated:
        x: str

    class Typed(TypedTensorDict, checked=True):
        x: str
        y: NotRequired[Vector | None]

    class Child(Brackets):
        pass

    plain = dataclasses.make_dataclass("Plain", [("x", str)])
    for cls in (Brackets, Decorated, Typed, Child, from_dataclass(plain, checked=True)):
        assert cls(x="a").x == "a"
        assert problems(cls, x=b"a") == ["'x': expected str, got bytes."]
    assert problems(from_dataclass, plain(b"a"), checked=True) == ["'x': expected str, got bytes."]
    assert Typed(x="a", y=None).set("other", b"a")["other"] == b"a"


def test_the_option_is_off_by_default_and_takes_no_name():
    class Plain(TensorClass):
        q: str
        unit: str = "m"

    assert Plain(b"a").q == b"a"
    assert {n for n in dir(Pose) if n[0] != "_"} == {n for n in dir(Plain) if n[0] != "_"}
    assert checked(spec=str, sample=str, windows=str, checked=str)(*"abcd").checked == "d"


def test_one_error_has_all_fields_and_nested_records(lib):
    pose = {"q": lib.zeros(2, 1, dtype="int32"), "unit": b"m"}
    values = {"start": lib.zeros(2, 3), "goal": lib.zeros(2, 4), "pose": pose}
    td = lib.make(values, [2])
    expected = [
        "'goal': expected feature shape ('d',), got (4,), but d=3 in 'start'.",
        "('pose', 'unit'): expected str, got bytes.",
        "('pose', 'q'): expected dtype floating, got int32.",
    ]
    assert problems(Move, **values, batch_size=[2]) == expected
    assert problems(Move.from_dict, values, batch_size=[2]) == expected
    assert problems(Move.from_tensordict, td) == expected
    assert problems(Move.from_tensordict, lazy_stack(td.unbind(0))) == expected


CHANGES = {
    "assign": lambda record, key, value: setattr(record, key, value) or record,
    "item": lambda record, key, value: record.__setitem__(key, value) or record,
    "set": lambda record, key, value: record.set(key, value),
    "update": lambda record, key, value: record.update({key: value}),
    "keyword": lambda record, key, value: record.update(**{key: value}),
    "replace": lambda record, key, value: record.replace(**{key: value}),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_change_is_checked_first(lib, change, is_lazy):
    record = lazy_stack(move(lib).unbind(0)) if is_lazy else move(lib)
    with refused(record, SpecError, "but d=3 in 'start'"):
        change(record, "goal", lib.zeros(2, 4))
    with refused(record, SpecError, "'goal': expected .*, got None"):
        change(record, "goal", None)
    with refused(record, SpecError, r"\('pose', 'q'\): expected feature shape"):
        change(record, "pose", {"q": lib.zeros(2), "unit": "m"})
    lib.check(change(record, "goal", lib.zeros(2, 3) + 1).goal, np.ones((2, 3)))


def test_an_update_is_checked_as_a_whole(lib):
    record = move(lib).update({"start": lib.zeros(2, 5), "goal": lib.zeros(2, 5)})
    assert record.goal.shape == (2, 5)
    record.update({"pose": {"q": lib.zeros(2, 1), "unit": "m"}}, keys_to_update=iter(["pose"]))
    with refused(record, SpecError, "'unit'"):
        record["pose", "unit"] = b"m"
    with refused(record, SpecError, "'unit'"):
        record.update({("pose", "unit"): b"m"})


def test_an_update_in_place_checks_the_entries_that_it_adds(lib):
    record = checked(x=Any, tag=str | None)(lib.zeros(2), None, batch_size=[2])
    with refused(record, SpecError, "'tag': expected str or None, got bytes"):
        record.update({"x": lib.zeros(2) + 1, "tag": b"a"}, inplace=True)
    lib.check(record.update({"x": lib.zeros(2) + 1}, tag="a", inplace=True).x, [1, 1])


def test_the_check_follows_the_users_initialisation(lib):
    class Late(TensorClass, checked=True):
        tag: str

        def __post_init__(self):
            self.tag = self.tag.encode() if self.tag == "bad" else self.tag.decode()

    class Own(TensorClass, checked=True):
        a: str
        b: str

        def __init__(self, b):
            self.a = "a"
            self.b = b

    assert (Late(b"a").tag, Own("b").b) == ("a", "b")
    assert problems(Late, "bad") == ["'tag': expected str, got bytes."]
    assert problems(Own, b"b") == ["'b': expected str, got bytes."]


def test_results_are_not_checked_and_can_be_changed(lib):
    integers = pickle.loads(pickle.dumps(move(lib).to(dtype="int32")))
    integers.goal = lib.zeros(2, 3, dtype="int32")
    integers.pose = Pose(lib.zeros(2, 1), batch_size=[2])
    assert type(integers) is Move
    with refused(integers, SpecError, "got bool"):
        integers.goal = lib.zeros(2, 3, dtype="bool")


def test_array_classes(lib):
    array = type(lib.zeros(1))
    cls = checked(x=array, ragged=array, table=array, own=NestedTensor | UnbatchedTensor)
    ragged, table = nested_tensor([lib.zeros(1), lib.zeros(2)]), UnbatchedTensor(lib.zeros(5))
    td = lib.make({"x": lib.zeros(2), "ragged": ragged, "table": table, "own": ragged}, [2])
    record = cls.from_tensordict(td)
    for name, value in (("x", "text"), ("x", TensorDict(batch_size=[2])), ("own", lib.zeros(2))):
        with pytest.raises(SpecError, match=f"'{name}': expected"):
            record.set(name, value)


def test_numpy_annotations_refuse_other_libraries(lib):
    cls = checked(x=npt.NDArray[np.float32], y=npt.NDArray[np.integer[Any]], z=npt.NDArray[Any])
    lines = problems(cls, lib.zeros(1, dtype="int32"), lib.zeros(1), lib.zeros(1))
    assert lines[-2:] == [
        "'x': expected dtype float32, got int32.",
        "'y': expected dtype integer, got float32.",
    ]
    classes = [line for line in lines if "expected numpy.ndarray, got a" in line]
    assert len(classes) == (0 if lib.name == "numpy" else 3)


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (str, ["a", "b"], ["a", b"b"]),
        (str | None, ["a", None], ["a", b"b"]),
        (int, 3, 0.5),
        (int, [1, 2], [[1], [2]]),
        (float, 3, "a"),
        (bool, [True, False], [1, 2]),
        (Literal["a", "b"], ["a", "b"], "c"),
        (list[str], ["a", "b"], "ab"),
        (list[int], [1, 2], 1),
        (dict[str, int], {"a": 1}, "a"),
        (tuple[int, ...], (1, 2, 3), "a"),
        (NewType("Name", str), "a", b"a"),
        (npt.NDArray[np.str_], np.array(["a", "b"]), [1, 2]),
        (Annotated[TensorDict, Spec(a=((), "object"))], {"a": "x"}, {"b": "x"}),
        (Annotated[Any, Spec.Entry((), "integer", optional=True)], None, [0.5, 0.5]),
        (Vector | Annotated[Any, Spec.Entry((), "integer")], [1, 2], [0.5, 0.5]),
    ],
)
def test_other_annotations(lib, annotation, good, bad):
    cls = checked(x=annotation)
    assert ("x" in cls(good, batch_size=[2])) == (good is not None)
    with pytest.raises(SpecError, match="'x'"):
        cls(bad, batch_size=[2])


def test_numbers_that_became_arrays_and_open_annotations(lib):
    cls = checked(n=int, scale=float, anything=Any, generic=TypeVar("T"))
    lib.check(cls(3, 0.5, None, "a", device=lib.device).n, 3)
    assert len(problems(cls, 0.5, "a", None, None)) == 2


def test_an_annotation_that_cannot_be_read_is_an_error():
    with pytest.raises(SpecError, match="annotation of 'x' cannot be read: name 'Absent'"):
        checked(x="Absent")("a")


@pytest.mark.parametrize("lead", ["", "batch ", "*batch ", "... "])
def test_jaxtyping_shapes_with_and_without_the_batch(lib, lead):
    array = type(lib.zeros(1))
    cls = checked(
        more=Float[array, f"{lead}d+1"], x=Float[array, f"{lead}d"], n=Int[array, f"{lead}d"]
    )
    values = {"more": lib.zeros(2, 4), "x": lib.zeros(2, 3), "n": lib.zeros(2, 3, dtype="int32")}
    td = lib.make(values, [2])
    record = cls.from_tensordict(td)
    assert type(cls.from_tensordict(lazy_stack(td.unbind(0)))[0]) is cls
    with refused(record, SpecError, r"'n': expected Int\[.*got float32"):
        record.n = lib.zeros(2, 3)
    with refused(record, SpecError, r"'n': .*5,?\)\. It shares names with .*'x' \(Float.*3,?\)\)"):
        record.n = lib.zeros(2, 5, dtype="int32")
    row = record[0].update({"x": lib.zeros(3) + 1})
    row.more = lib.zeros(4)
    lib.check(row.x, np.ones(3))


def test_jaxtyping_shapes_must_share_one_reading(lib):
    cls = checked(a=Float[Any, "b d"], b=Float[Any, "b d"], c=Float[Any, "k"])
    assert problems(cls, *[lib.zeros(2, 3)] * 3, batch_size=[2]) == [
        """'c': expected Float["k"], got float32 of shape (2, 3)."""
    ]


def test_a_change_keeps_to_the_reading_of_the_record(lib):
    record = checked(image=Float[Any, "c h w"])(lib.zeros(4, 3, 2, 2), batch_size=[4])
    with refused(record, SpecError, r"feature shape \(2, 2\)"):
        record.image = lib.zeros(4, 2, 2)
    record.image = lib.zeros(4, 1, 2, 2)
    assert tuple(record.image.shape) == (4, 1, 2, 2)


def test_jaxtyping_unions_strings_and_classes(lib):
    assert Postponed(lib.zeros(3)).y is None
    assert len(problems(Postponed, lib.zeros(3), lib.zeros(4))) == 1
    assert len(problems(Postponed, "a")) == len(problems(Postponed, None)) == 1
    either = checked(x=Bool[Any, ""] | Float[Any, "2"])
    lib.check(either(lib.zeros(2)).x, [0, 0])
    assert len(problems(either, lib.zeros(3))) == 1
    assert problems(checked(x=Float[np.ma.MaskedArray, ""]), lib.zeros())[0].startswith(
        "'x': expected numpy.MaskedArray, got a"
    )
    with pytest.raises(SpecError, match="No field gives the sizes that 'x' needs"):
        checked(x=Float[Any, "d+1"])(lib.zeros(2))


def test_jaxtyping_is_not_imported_for_other_annotations():
    program = """
import sys, tensordict
class Record(tensordict.TensorClass, checked=True):
    x: str
Record("a")
sys.exit("jaxtyping" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
