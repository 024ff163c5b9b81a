"""Bounds, interpolation and fused products."""

from typing import Any, Self

from tensordict._core.node import Node
from tensordict._errors import EntryError
from tensordict._keys import show
from tensordict._ops.elementwise import binary, either_side, in_place
from tensordict._ops.output import write_out
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import FLOAT, kind_of


def _term(name: str, first: Any, second: Any) -> Any:
    """Return the product or quotient of two operands, of which neither need be a container."""
    if isinstance(first, Node) or isinstance(second, Node):
        return either_side(name, first, second)
    return first * second if name == "multiply" else first / second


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
        raised = self if min is None else self.maximum(min)
        result = raised if max is None else raised.minimum(max)
        result._unlock()
        return write_out(result, out)

    def lerp(self, end: Any, weight: Any) -> Self:
        """Return `self + weight * (end - self)`."""
        return binary(self, "add", self._towards(end, weight))

    def lerp_(self, end: Any, weight: Any) -> Self:
        """Do `lerp` in place, as for a moving average of parameters."""
        return in_place(self, "add", self._towards(end, weight))

    def _towards(self, end: Any, weight: Any) -> Self:
        for path, holder, key in self._locate((), batched=False):
            dtype = dtype_of(holder._data[key])
            if kind_of(dtype) < FLOAT:  # The difference could wrap around.
                raise EntryError(
                    f"lerp needs floating-point values, and {show(path)} has {dtype}. "
                    "Cast it, or exclude it."
                )
        return binary(binary(self, "subtract", end, reflected=True), "multiply", weight)

    def addcmul(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """Return `self + value * other1 * other2`."""
        return binary(self, "add", _term("multiply", other1, other2), alpha=value)

    def addcmul_(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """Do `addcmul` in place."""
        return in_place(self, "add", _term("multiply", other1, other2), alpha=value)

    def addcdiv(self, other1: Any, other2: Any, value: Any = 1) -> Self:
        """Return `self + value * other1 / other2`."""
        return binary(self, "add", _term("divide", other1, other2), alpha=value)

    def addcdiv_(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """Do `addcdiv` in place."""
        return in_place(self, "add", _term("divide", other1, other2), alpha=value)
