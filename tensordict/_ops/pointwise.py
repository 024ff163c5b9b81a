"""Arithmetic and comparisons."""

from typing import Any, Self

from tensordict._core.node import Node
from tensordict._core.pairing import to_operand
from tensordict._ops.elementwise import binary, in_place, unary


class PointwiseOps(Node):
    """Element-wise methods and operators.

    An operand is a number, a container that is matched by key, or an array that spans the batch
    dimensions. Batch sizes broadcast. Non-tensor entries are kept as they are, except that `==`
    and `!=` between containers compare them.
    """

    def add(self, other: Any, *, alpha: Any = None, default: Any = None) -> Self:
        """Return `self + alpha * other`.

        Args:
            other: A number, an array or a container.
            alpha: Scales `other`.
            default: For keys that only one container has: "intersection" drops them, and a
                number or array stands in for the missing side. By default they are an error.

        Example:
            >>> td = TensorDict(x=np.ones((2, 3)), batch_size=[2])
            >>> td.add(np.array([10, 20]))["x"].tolist()
            [[11.0, 11.0, 11.0], [21.0, 21.0, 21.0]]
        """
        return binary(self, "add", other, alpha=alpha, default=default)

    def sub(self, other: Any, *, alpha: Any = None, default: Any = None) -> Self:
        """Return `self - alpha * other`. See `add`."""
        return binary(self, "subtract", other, alpha=alpha, default=default)

    def mul(self, other: Any, *, default: Any = None) -> Self:
        """Return `self * other`. See `add`."""
        return binary(self, "multiply", other, default=default)

    def div(self, other: Any, *, default: Any = None) -> Self:
        """Return `self / other`. See `add`."""
        return binary(self, "divide", other, default=default)

    def pow(self, other: Any, *, default: Any = None) -> Self:
        """Return `self ** other`. See `add`."""
        return binary(self, "pow", other, default=default)

    def rsub(self, other: Any, *, alpha: Any = None, default: Any = None) -> Self:
        """Return `other - alpha * self`. See `add`."""
        scaled = self if alpha is None else self.mul(alpha)
        return binary(scaled, "subtract", other, reflected=True, default=default)

    def mod(self, other: Any) -> Self:
        """Return `self % other`, which has the sign of `other`."""
        return binary(self, "remainder", other)

    def bitwise_and(self, other: Any, *, default: Any = None) -> Self:
        """Return `self & other`. See `add`."""
        return binary(self, "bitwise_and", other, default=default)

    def logical_and(self, other: Any, *, default: Any = None) -> Self:
        """Return where both `self` and `other` are true. See `add`."""
        return binary(self, "logical_and", other, default=default)

    def neg(self) -> Self:
        """Return `-self`."""
        return unary(self, "negative")

    def neg_(self) -> Self:
        """Write `-self` into the entries."""
        return in_place(self, "negative")

    def abs(self) -> Self:
        """Return `abs(self)`."""
        return unary(self, "abs")

    def abs_(self) -> Self:
        """Write `abs(self)` into the entries."""
        return in_place(self, "abs")

    def add_(self, other: Any, *, alpha: Any = None) -> Self:
        """Write `self + alpha * other` into the entries."""
        return in_place(self, "add", other, alpha=alpha)

    def sub_(self, other: Any, alpha: Any = None) -> Self:
        """Write `self - alpha * other` into the entries."""
        return in_place(self, "subtract", other, alpha=alpha)

    def mul_(self, other: Any) -> Self:
        """Write `self * other` into the entries."""
        return in_place(self, "multiply", other)

    def div_(self, other: Any) -> Self:
        """Write `self / other` into the entries."""
        return in_place(self, "divide", other)

    def pow_(self, other: Any) -> Self:
        """Write `self ** other` into the entries."""
        return in_place(self, "pow", other)

    def __neg__(self) -> Self:
        return self.neg()

    def __pos__(self) -> Self:
        return unary(self, "positive")

    def __abs__(self) -> Self:
        return self.abs()

    def __invert__(self) -> Self:
        return unary(self, "bitwise_invert")

    def __add__(self, other: Any) -> Self:
        return binary(self, "add", other)

    def __radd__(self, other: Any) -> Self:
        return binary(self, "add", other, reflected=True)

    def __iadd__(self, other: Any) -> Self:
        return in_place(self, "add", other)

    def __sub__(self, other: Any) -> Self:
        return binary(self, "subtract", other)

    def __rsub__(self, other: Any) -> Self:
        return binary(self, "subtract", other, reflected=True)

    def __isub__(self, other: Any) -> Self:
        return in_place(self, "subtract", other)

    def __mul__(self, other: Any) -> Self:
        return binary(self, "multiply", other)

    def __rmul__(self, other: Any) -> Self:
        return binary(self, "multiply", other, reflected=True)

    def __imul__(self, other: Any) -> Self:
        return in_place(self, "multiply", other)

    def __truediv__(self, other: Any) -> Self:
        return binary(self, "divide", other)

    def __rtruediv__(self, other: Any) -> Self:
        return binary(self, "divide", other, reflected=True)

    def __itruediv__(self, other: Any) -> Self:
        return in_place(self, "divide", other)

    def __pow__(self, other: Any) -> Self:
        return binary(self, "pow", other)

    def __rpow__(self, other: Any) -> Self:
        return binary(self, "pow", other, reflected=True)

    def __ipow__(self, other: Any) -> Self:
        return in_place(self, "pow", other)

    def __floordiv__(self, other: Any) -> Self:
        return binary(self, "floor_divide", other)

    def __rfloordiv__(self, other: Any) -> Self:
        return binary(self, "floor_divide", other, reflected=True)

    def __ifloordiv__(self, other: Any) -> Self:
        return in_place(self, "floor_divide", other)

    def __mod__(self, other: Any) -> Self:
        return binary(self, "remainder", other)

    def __rmod__(self, other: Any) -> Self:
        return binary(self, "remainder", other, reflected=True)

    def __imod__(self, other: Any) -> Self:
        return in_place(self, "remainder", other)

    def __and__(self, other: Any) -> Self:
        return binary(self, "bitwise_and", other)

    def __rand__(self, other: Any) -> Self:
        return binary(self, "bitwise_and", other, reflected=True)

    def __iand__(self, other: Any) -> Self:
        return in_place(self, "bitwise_and", other)

    def __or__(self, other: Any) -> Self:
        return binary(self, "bitwise_or", other)

    def __ror__(self, other: Any) -> Self:
        return binary(self, "bitwise_or", other, reflected=True)

    def __ior__(self, other: Any) -> Self:
        return in_place(self, "bitwise_or", other)

    def __xor__(self, other: Any) -> Self:
        return binary(self, "bitwise_xor", other)

    def __rxor__(self, other: Any) -> Self:
        return binary(self, "bitwise_xor", other, reflected=True)

    def __ixor__(self, other: Any) -> Self:
        return in_place(self, "bitwise_xor", other)

    def __lt__(self, other: Any) -> Self:
        return binary(self, "less", other)

    def __le__(self, other: Any) -> Self:
        return binary(self, "less_equal", other)

    def __gt__(self, other: Any) -> Self:
        return binary(self, "greater", other)

    def __ge__(self, other: Any) -> Self:
        return binary(self, "greater_equal", other)

    def __eq__(self, other: object) -> Any:
        operand = to_operand(self, other)
        return NotImplemented if operand is None else binary(self, "equal", operand)

    def __ne__(self, other: object) -> Any:
        operand = to_operand(self, other)
        return NotImplemented if operand is None else binary(self, "not_equal", operand)
