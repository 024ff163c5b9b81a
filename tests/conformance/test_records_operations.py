"""The class of a record survives operations."""

import copy
import dataclasses
import pickle
from typing import Any

import numpy as np
import pytest
from helpers import host, refused

from tensordict import (
    LazyStackedTensorDict,
    TensorClass,
    TensorDict,
    TypedTensorDict,
    cat,
    collate,
    lazy_stack,
    maybe_dense_stack,
    pad,
    pad_sequence,
    stack,
    tensorclass,
)


@tensorclass
class Pose:
    q: Any


class Subclassed(TensorClass):
    x: Any
    pose: Pose
    task: str = "walk"
    mask: Any = None


@tensorclass
class Decorated:
    x: Any
    pose: Pose
    task: str = "walk"
    mask: Any = None


class Typed(TypedTensorDict):
    x: Any
    pose: Pose
    task: str = "walk"
    mask: Any = None


@pytest.fixture(params=[Subclassed, Decorated, Typed])
def cls(request):
    return request.param


def build(lib, cls, values):
    x = lib.array(values, "float32")
    return cls(x=x, pose=Pose(-x, batch_size=x.shape), batch_size=x.shape)


def check(lib, record, cls, values):
    assert isinstance(record, cls)
    assert isinstance(record.pose, Pose)
    assert (tuple(record.batch_size), record.mask) == (np.shape(values), None)
    lib.check(record.x, values)
    lib.check(record.pose.q, -np.array(values))


def unpacked(record):
    flat, layout = record.exclude("task").pack()
    return layout.unpack(flat)


OPERATIONS = {
    "int": (lambda r: r[1], 2),
    "slice": (lambda r: r[::-1], [2, 1]),
    "list": (lambda r: r[[1, 1]], [2, 2]),
    "iterate": (lambda r: next(iter(r)), 1),
    "split": (lambda r: r.split(1)[1], [2]),
    "shapes": (lambda r: r.reshape(1, 2).permute(1, 0), [[1], [2]]),
    "stack": (lambda r: stack([r, r]), [[1, 2], [1, 2]]),
    "cat": (lambda r: cat([r, r]), [1, 2, 1, 2]),
    "collate": (lambda r: collate([r[1], r[0]]), [2, 1]),
    "maybe_dense_stack": (lambda r: maybe_dense_stack([r[1], r[0]]), [2, 1]),
    "lazy_stack": (lambda r: lazy_stack([r[1], r[0]]), [2, 1]),
    "across a lazy stack": (lambda r: lazy_stack([r, r * 2])[:, 1], [2, 4]),
    "contiguous": (lambda r: lazy_stack([r[1], r[0]]).contiguous(), [2, 1]),
    "pad": (lambda r: pad(r, [1, 0]), [0, 1, 2]),
    "pad_sequence": (lambda r: pad_sequence([r, r[:1]]), [[1, 2], [1, 0]]),
    "pack": (unpacked, [1, 2]),
    "arithmetic": (lambda r: r + r * 2, [3, 6]),
    "apply": (lambda r: r.apply(lambda x: x * 2), [2, 4]),
    "reduce": (lambda r: r.sum(0), 3),
    "at": (lambda r: r.at[0].set(r[1]), [2, 2]),
    "select": (lambda r: r.select("x", "pose"), [1, 2]),
    "copies": (lambda r: copy.deepcopy(copy.copy(r.clone())), [1, 2]),
    "in a TensorDict": (lambda r: TensorDict(r=r, batch_size=[2])[1]["r"], 2),
}


@pytest.mark.parametrize(("operation", "expected"), OPERATIONS.values(), ids=OPERATIONS)
def test_the_class_survives(lib, cls, operation, expected):
    check(lib, operation(build(lib, cls, [1, 2])), cls, expected)


@pytest.mark.parametrize("join", [stack, lazy_stack])
def test_the_class_survives_pickling_and_conversion(lib, cls, join):
    record = join(build(lib, cls, [1, 2]).unbind(0))
    loaded, moved = pickle.loads(pickle.dumps(record)), record.to_backend("numpy")
    for result in (loaded, moved):
        assert (type(result), type(result.pose)) == (type(record), type(record.pose))
        assert host(result.pose.q).tolist() == [-1, -2]
    assert type(moved.x) is np.ndarray
    check(lib, moved.to_backend(lib.name, lib.device), cls, [1, 2])


def test_rows_and_fields_are_written_in_place(lib, cls):
    record = build(lib, cls, [1, 2])
    record[0] = build(lib, cls, 5)
    record[1].mul_(2)
    check(lib, record, cls, [5, 4])
    assert record.task == "walk"


def test_a_state_dict_loads_into_a_record(lib, cls):
    record = build(lib, cls, [0, 0])
    record.load_state_dict(build(lib, cls, [1, 2]).state_dict())
    check(lib, record, cls, [1, 2])


def test_a_result_with_other_keys_is_a_tensordict(lib):
    record = build(lib, Subclassed, [1, 2])
    assert type(record.flatten_keys()) is TensorDict
    plain = record.to_tensordict()
    assert (type(plain), type(plain["pose"]), "mask" in plain) == (TensorDict, TensorDict, False)
    assert record.to_tensordict(retain_none=True)["mask"] is None


def test_padding_masks_have_no_field_to_go_in(lib):
    with pytest.raises(RuntimeError, match="to_tensordict"):
        pad_sequence(
            [build(lib, Subclassed, [1]), build(lib, Subclassed, [1, 2])], return_mask=True
        )


def test_stacking_needs_the_same_fields_to_be_none(lib):
    record = build(lib, Subclassed, [1, 2])
    records = [record, record.replace(mask=record.x)]
    with pytest.raises(RuntimeError, match="mask"):
        stack(records)
    lazy = lazy_stack(records)
    with pytest.raises(AttributeError, match=r"some members.*'mask'"):
        lazy.mask  # noqa: B018
    lazy.mask = None
    assert records[1].mask is lazy.mask is None


def test_a_lazy_stack_is_a_record_and_a_lazy_stack(lib, cls):
    members = [build(lib, cls, 1), build(lib, cls, 2)]
    lazy = lazy_stack(members)
    assert isinstance(lazy, LazyStackedTensorDict)
    assert lazy[1] is members[1]
    lazy.mask = lib.array([3, 4])
    lib.check(members[1].mask, 4)
    rebuilt = dataclasses.replace(lazy, task="run")
    assert (type(rebuilt), rebuilt.task) == (cls, "run")
    lib.check(rebuilt.x, [1, 2])


def test_a_lazy_stack_refuses_other_keys_and_mixes_have_no_class(lib):
    lazy = lazy_stack([build(lib, Subclassed, 1), build(lib, Subclassed, 2)])
    with refused(lazy, AttributeError, "no field 'other'"):
        lazy["other"] = lib.array([1, 2])
    assert type(lazy_stack([lazy[0], build(lib, Decorated, 1)])) is LazyStackedTensorDict


@pytest.mark.in_memory
def test_from_tensordict_keeps_a_stack_lazy(lib):
    samples = [lib.make({"q": [1]}), lib.make({"q": [2, 3]})]
    poses = Pose.from_tensordict(lazy_stack(samples))
    assert isinstance(poses, Pose)
    assert poses[1].q is samples[1]["q"]


def test_a_lazy_stack_is_no_new_subclass_to_the_user(lib):
    seen = []

    class Registered(TensorClass):
        def __init_subclass__(cls):
            super().__init_subclass__()
            seen.append(cls)

    class Sample(Registered):
        x: Any

    lib.check(lazy_stack([Sample(lib.array(1))]).x, [1])
    assert seen == [Sample]
