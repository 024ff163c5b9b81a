"""Bounds, interpolation and fused products."""

from typing import Any, Self

from tensordict._core.node import Node
from tensordict._ops.elementwise import binary, compound, either_side, in_place
from tensordict._ops.output import write_out


def _fused(node: Node, name: str, first: Any, second: Any, value: Any) -> tuple[Any, ...]:
    """Return the function and the operands that add `value` times a product or a quotient."""
    shapes = [operand._shape for operand in (first, second) if isinstance(operand, Node)]
    if shapes and all(shape == node._shape for shape in shapes):
        return name, first, second, 1 if value is None else value
    # The two line up with each other first, which may differ from lining each up with `node`.
    if shapes:
        term = either_side("multiply" if name == "addcmul" else "divide", first, second)
    else:
        term = first * second if name == "addcmul" else first / second
    return "add", term if value is None else term * value


class BlendOps(Node):
    """Element-wise methods with further operands, each of which is as for `add`."""

    def maximum(self, other: Any, *, default: Any = None) -> Self:
        """Return the larger of each element and its match in `other`. NaN wins."""
        return binary(self, "maximum", other, default=default)

    def minimum(self, other: Any, *, default: Any = None) -> Self:
        """Return the smaller of each element and its match in `other`. NaN wins."""
        return binary(self, "minimum", other, default=default)

    def maximum_(self, other: Any) -> Self:
        """Do `maximum` in place."""
        return in_place(self, "maximum", other)

    def minimum_(self, other: Any) -> Self:
        """Do `minimum` in place."""
        return in_place(self, "minimum", other)

    def clamp_min(self, other: Any, default: Any = None) -> Self:
        """The same as `maximum`."""
        return self.maximum(other, default=default)

    clamp_max = minimum
    clamp_min_ = maximum_
    clamp_max_ = minimum_

    def clamp(self, min: Any = None, max: Any = None, *, out: Any = None) -> Self:
        """Return the elements brought within `min` and `max`. If those cross, `max` wins.

        Example:
            >>> TensorDict(x=np.array([-2, 0, 5])).clamp(-1, 1)["x"]
            array([-1,  0,  1])
        """
        if min is None and max is None:
            raise TypeError("clamp needs a bound. Give min, max or both.")
        if min is None:
            result = self.minimum(max)
        elif max is None:
            result = self.maximum(min)
        else:
            result = compound(self, "clamp", min, max)
        result._unlock()
        return write_out(result, out)

    def lerp(self, end: Any, weight: Any) -> Self:
        """Return `self + weight * (end - self)`."""
        return compound(self, "lerp", end, weight)

    def lerp_(self, end: Any, weight: Any) -> Self:
        """Do `lerp` in place, as for a moving average of parameters."""
        return in_place(self, "lerp", end, weight)

    def addcmul(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """Return `self + value * other1 * other2`."""
        return compound(self, *_fused(self, "addcmul", other1, other2, value))

    def addcmul_(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """Do `addcmul` in place."""
        return in_place(self, *_fused(self, "addcmul", other1, other2, value))

    def addcdiv(self, other1: Any, other2: Any, value: Any = 1) -> Self:
        """Return `self + value * other1 / other2`."""
        return compound(self, *_fused(self, "addcdiv", other1, other2, value))

    def addcdiv_(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """Do `addcdiv` in place."""
        return in_place(self, *_fused(self, "addcdiv", other1, other2, value))
