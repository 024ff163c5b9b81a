"""A user's program for type checkers. Each `type: ignore` marks an error that they must report."""

from dataclasses import field
from functools import partial
from typing import Any, TypeVar, assert_type

import numpy as np
from numpy.typing import NDArray

from tensordict import (
    LazyStackedTensorDict,
    NestedKey,
    NestedTensor,
    TensorClass,
    TensorDict,
    TensorDictBase,
    TypedTensorDict,
    collate,
    from_dataclass,
    lazy_stack,
    maybe_dense_stack,
    merge_tensordicts,
    stack,
    tensorclass,
    unpad_sequence,
)

Floats = NDArray[np.float64]
Container = TypeVar("Container", bound=TensorDictBase)
x: Floats = np.zeros(3)


class Pose(TensorClass):
    q: Floats
    unit: str = "m"

    def first(self) -> float:
        return float(self.q[0])


class Step(Pose, autocast=True):
    previous: Pose | None = None
    seen: dict[str, int] = field(default_factory=dict)


class Fixed(TensorClass, frozen=True):
    q: Floats


class State(TypedTensorDict):
    q: Floats


class Scene(TensorClass):
    pose: Pose
    extras: TensorDictBase


@tensorclass
class Decorated:
    q: Floats


pose = Pose(x, "cm", batch_size=[3], names=["row"], device="cpu", backend="numpy", lock=False)
step = Step(q=x, previous=pose, batch_size=3)
container: TensorDictBase = step

assert_type(pose.q, Floats)
assert_type(step.unit, str)
assert_type(step.previous, Pose | None)
assert_type(step.names, list[str | None])
assert_type(step.batch_size[0], int)
assert_type(Fixed(x).q, Floats)
assert_type(State(q=x, batch_size=[3]).q, Floats)
assert_type(Decorated(x).q, Floats)

assert_type(step[0], Step)
assert_type(step[1:].first(), float)
assert_type(step[0, ...], Step)
assert_type(step[[0, 1]], Step)
assert_type(step["q"], Any)
assert_type(step.reshape(1, 3).clone(), Step)
assert_type(step.unbind(0), tuple[Step, ...])
assert_type(step.to_backend("numpy"), Step)
assert_type(step.replace(unit="km"), Step)
assert_type(step + step, Step)
assert_type(stack([step, step]), Step)
assert_type(Step.from_tensordict(container), Step)
assert_type(State(q=x)[0], State)
step.batch_size = [3]
step.unit = "km"


def count_rows(batch: TensorDictBase) -> int:
    return batch.batch_size[0]


def first_two(batch: Container) -> Container:
    return batch[:2]


def nested_fields(scene: Scene, td: TensorDict, any_container: TensorDictBase) -> None:
    Scene(pose, td)
    Scene(step, pose)
    Scene(pose, any_container)
    Scene(pose, lazy_stack([td, td]))
    Scene(Pose.from_dict({"q": x}), TensorDict({"a": x}))
    Scene(Pose.from_tensordict(any_container), td)
    Scene(first_two(pose), first_two(td))
    Scene(collate([pose, pose]), collate([td, td]))
    Scene(lazy_stack([pose, pose]), td["nested"])
    count_rows(scene)
    count_rows(scene[0].pose)
    count_rows(scene.extras)
    count_rows(State(q=x))
    assert_type(scene[0].pose.q, Floats)
    assert_type(scene.extras, TensorDictBase)
    assert_type(first_two(scene).pose, Pose)


def nested_keys(scene: Scene, key: NestedKey) -> None:
    assert_type(scene[key], Any)
    assert_type(scene["pose", "q"], Any)
    assert_type(scene["extras", ("a", "b")], Any)


def batching(td: TensorDict, rows: list[dict[str, list[int]]], pads: dict[str, int]) -> None:
    assert_type(collate([td, td]), TensorDict)
    assert_type(collate([pose, pose], pad_keys=pads, length=8), Pose)
    assert_type(collate(td, pad_keys=["ids"]), TensorDict)
    assert_type(collate(rows, pad_keys=["ids"], mask_key="masks"), TensorDict)
    assert_type(collate(rows, nested_keys=["ids"]), TensorDict)
    assert_type(collate(rows[0], pad_keys=pads), TensorDict)
    assert_type(collate(rows), Any)
    assert_type(collate([{"inner": td}], pad_keys=["ids"]), Any)
    assert_type(collate([(td, "label")], pad_keys=["ids"]), Any)
    partial(collate, pad_keys=pads)([td, td])
    assert_type(lazy_stack([td, td]), LazyStackedTensorDict)
    assert_type(lazy_stack([td, td], out=td), TensorDict)
    assert_type(lazy_stack([pose, pose]), Any)
    members: list[TensorDict] = list(lazy_stack([td, td]))
    assert_type(maybe_dense_stack(members), TensorDict)
    assert_type(merge_tensordicts(*members), TensorDict)
    assert_type(merge_tensordicts(pose, td), Pose)
    assert_type(unpad_sequence(td), LazyStackedTensorDict)
    assert_type(from_dataclass(object(), dest_cls=Pose), Pose)


def ragged(rows: NestedTensor) -> None:
    assert_type(2 * rows + 1, NestedTensor)
    assert_type(rows > 0, NestedTensor)
    assert_type(rows == 0, NestedTensor)
    assert_type(rows @ x, NestedTensor)


def mistakes() -> None:
    Pose()  # type: ignore[call-arg]
    Pose(x, units="m")  # type: ignore[call-arg]
    Pose(x, "m", [3])  # type: ignore[call-arg]
    Pose("text")  # type: ignore[arg-type]
    Step(x, previous=x)  # type: ignore[arg-type]
    State(batch_size=[3])  # type: ignore[call-arg]
    Scene(Fixed(x), pose)  # type: ignore[arg-type]
    Scene({"q": x}, pose)  # type: ignore[arg-type]
    collate([pose], padding="left")  # type: ignore[call-overload]
    Decorated()  # type: ignore[call-arg]
    print(step[0].units)  # type: ignore[attr-defined]
    step.units = "km"  # type: ignore[attr-defined]
    step.unit = 3  # type: ignore[assignment]
    Fixed(x).q = x  # type: ignore[misc]
