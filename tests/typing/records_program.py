"""A user's program for mypy. Each `type: ignore` names an error that mypy must report there."""

from dataclasses import field
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

from tensordict import TensorClass, TensorDictBase, TypedTensorDict, stack, tensorclass

Floats = NDArray[np.float64]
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


def mistakes() -> None:
    Pose()  # type: ignore[call-arg]
    Pose(x, units="m")  # type: ignore[call-arg]
    Pose(x, "m", [3])  # type: ignore[call-arg]
    Pose("text")  # type: ignore[arg-type]
    Step(x, previous=x)  # type: ignore[arg-type]
    State(batch_size=[3])  # type: ignore[call-arg]
    Decorated()  # type: ignore[call-arg]
    print(step[0].units)  # type: ignore[attr-defined]
    step.units = "km"  # type: ignore[attr-defined]
    step.unit = 3  # type: ignore[assignment]
    Fixed(x).q = x  # type: ignore[misc]
