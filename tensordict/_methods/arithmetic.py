"""Element-wise methods and operators."""

from typing import Any, Self

from tensordict._core.node import Node
from tensordict._core.pairing import to_operand
from tensordict._ops.elementwise import (
    binary,
    compound,
    either_side,
    in_place,
    logic_in_place,
    unary,
)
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


class ArithmeticMethods(Node):
    """Element-wise methods and operators.

    An operand is a number, a container that is matched by key, or an array that spans the batch
    dimensions. Batch sizes broadcast. Non-tensor entries are kept as they are, except that `==`
    and `!=` between containers compare them.
    """

    # Section: Arithmetic.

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
        return logic_in_place(self, "bitwise_and", other)

    def __or__(self, other: Any) -> Self:
        return binary(self, "bitwise_or", other)

    def __ror__(self, other: Any) -> Self:
        return binary(self, "bitwise_or", other, reflected=True)

    def __ior__(self, other: Any) -> Self:
        return logic_in_place(self, "bitwise_or", other)

    def __xor__(self, other: Any) -> Self:
        return binary(self, "bitwise_xor", other)

    def __rxor__(self, other: Any) -> Self:
        return binary(self, "bitwise_xor", other, reflected=True)

    def __ixor__(self, other: Any) -> Self:
        return logic_in_place(self, "bitwise_xor", other)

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

    # Section: Functions of each element.

    def acos(self) -> Self:
        """Return the inverse cosine of each element."""
        return unary(self, "acos")

    def acos_(self) -> Self:
        """Do `acos` in place."""
        return in_place(self, "acos")

    def asin(self) -> Self:
        """Return the inverse sine of each element."""
        return unary(self, "asin")

    def asin_(self) -> Self:
        """Do `asin` in place."""
        return in_place(self, "asin")

    def atan(self) -> Self:
        """Return the inverse tangent of each element."""
        return unary(self, "atan")

    def atan_(self) -> Self:
        """Do `atan` in place."""
        return in_place(self, "atan")

    def ceil(self) -> Self:
        """Return the ceiling of each element."""
        return unary(self, "ceil")

    def ceil_(self) -> Self:
        """Do `ceil` in place."""
        return in_place(self, "ceil")

    def cos(self) -> Self:
        """Return the cosine of each element."""
        return unary(self, "cos")

    def cos_(self) -> Self:
        """Do `cos` in place."""
        return in_place(self, "cos")

    def cosh(self) -> Self:
        """Return the hyperbolic cosine of each element."""
        return unary(self, "cosh")

    def cosh_(self) -> Self:
        """Do `cosh` in place."""
        return in_place(self, "cosh")

    def erf(self) -> Self:
        """Return the error function of each element."""
        return unary(self, "erf")

    def erf_(self) -> Self:
        """Do `erf` in place."""
        return in_place(self, "erf")

    def erfc(self) -> Self:
        """Return the complementary error function of each element."""
        return unary(self, "erfc")

    def erfc_(self) -> Self:
        """Do `erfc` in place."""
        return in_place(self, "erfc")

    def exp(self) -> Self:
        """Return the exponential of each element."""
        return unary(self, "exp")

    def exp_(self) -> Self:
        """Do `exp` in place."""
        return in_place(self, "exp")

    def expm1(self) -> Self:
        """Return `exp(x) - 1` for each element."""
        return unary(self, "expm1")

    def expm1_(self) -> Self:
        """Do `expm1` in place."""
        return in_place(self, "expm1")

    def floor(self) -> Self:
        """Return the floor of each element."""
        return unary(self, "floor")

    def floor_(self) -> Self:
        """Do `floor` in place."""
        return in_place(self, "floor")

    def frac(self) -> Self:
        """Return the fractional part of each element."""
        return unary(self, "frac")

    def frac_(self) -> Self:
        """Do `frac` in place."""
        return in_place(self, "frac")

    def lgamma(self) -> Self:
        """Return `log(abs(gamma(x)))` for each element."""
        return unary(self, "lgamma")

    def lgamma_(self) -> Self:
        """Do `lgamma` in place."""
        return in_place(self, "lgamma")

    def log(self) -> Self:
        """Return the natural logarithm of each element."""
        return unary(self, "log")

    def log_(self) -> Self:
        """Do `log` in place."""
        return in_place(self, "log")

    def log10(self) -> Self:
        """Return the base-10 logarithm of each element."""
        return unary(self, "log10")

    def log10_(self) -> Self:
        """Do `log10` in place."""
        return in_place(self, "log10")

    def log1p(self) -> Self:
        """Return `log(1 + x)` for each element."""
        return unary(self, "log1p")

    def log1p_(self) -> Self:
        """Do `log1p` in place."""
        return in_place(self, "log1p")

    def log2(self) -> Self:
        """Return the base-2 logarithm of each element."""
        return unary(self, "log2")

    def log2_(self) -> Self:
        """Do `log2` in place."""
        return in_place(self, "log2")

    def reciprocal(self) -> Self:
        """Return the reciprocal of each element."""
        return unary(self, "reciprocal")

    def reciprocal_(self) -> Self:
        """Do `reciprocal` in place."""
        return in_place(self, "reciprocal")

    def round(self) -> Self:
        """Return the nearest integer, the even one at a tie, of each element."""
        return unary(self, "round")

    def round_(self) -> Self:
        """Do `round` in place."""
        return in_place(self, "round")

    def sigmoid(self) -> Self:
        """Return the logistic function of each element."""
        return unary(self, "sigmoid")

    def sigmoid_(self) -> Self:
        """Do `sigmoid` in place."""
        return in_place(self, "sigmoid")

    def sign(self) -> Self:
        """Return the sign of each element."""
        return unary(self, "sign")

    def sign_(self) -> Self:
        """Do `sign` in place."""
        return in_place(self, "sign")

    def sin(self) -> Self:
        """Return the sine of each element."""
        return unary(self, "sin")

    def sin_(self) -> Self:
        """Do `sin` in place."""
        return in_place(self, "sin")

    def sinh(self) -> Self:
        """Return the hyperbolic sine of each element."""
        return unary(self, "sinh")

    def sinh_(self) -> Self:
        """Do `sinh` in place."""
        return in_place(self, "sinh")

    def sqrt(self) -> Self:
        """Return the square root of each element."""
        return unary(self, "sqrt")

    def sqrt_(self) -> Self:
        """Do `sqrt` in place."""
        return in_place(self, "sqrt")

    def tan(self) -> Self:
        """Return the tangent of each element."""
        return unary(self, "tan")

    def tan_(self) -> Self:
        """Do `tan` in place."""
        return in_place(self, "tan")

    def tanh(self) -> Self:
        """Return the hyperbolic tangent of each element."""
        return unary(self, "tanh")

    def tanh_(self) -> Self:
        """Do `tanh` in place."""
        return in_place(self, "tanh")

    def trunc(self) -> Self:
        """Return the integer part of each element."""
        return unary(self, "trunc")

    def trunc_(self) -> Self:
        """Do `trunc` in place."""
        return in_place(self, "trunc")

    def isfinite(self) -> Self:
        """Return which elements are neither infinite nor NaN."""
        return unary(self, "isfinite")

    def isnan(self) -> Self:
        """Return which elements are NaN."""
        return unary(self, "isnan")

    def isneginf(self) -> Self:
        """Return which elements are negative infinity."""
        return unary(self, "isneginf")

    def isposinf(self) -> Self:
        """Return which elements are positive infinity."""
        return unary(self, "isposinf")

    def isreal(self) -> Self:
        """Return which elements are real."""
        return unary(self, "isreal")

    # Section: Arithmetic.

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
