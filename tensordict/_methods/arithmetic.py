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
    """Return the function name and the operands for `addcmul` or `addcdiv`.

    The backend's single kernel is used if every container operand has the batch size of `node`.
    Otherwise the product or quotient is computed here, and the result is an ordinary `add`.
    """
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
    """Element-wise methods and operators. The docstring of `add` has the rules for operands."""

    # Section: Arithmetic.

    def add(self, other: Any, *, alpha: Any = None, default: Any = None) -> Self:
        """Return `self + alpha * other`, computed for every array.

        These rules apply to all the arithmetic methods and operators:

        - A number is combined with every element of every array.
        - A container is matched by key. The two batch sizes are broadcast against each other.
        - An array is broadcast against the batch dimensions, not against the last dimensions of
          each entry. With batch size `[2]`, an array of shape `(2,)` has one value for each row.
        - Non-tensor entries are passed to the result unchanged. The exception is an operator
          between two containers: `==` and `!=` compare non-tensor values, and `&`, `|` and `^`
          combine non-tensor booleans.

        Args:
            other: A number, an array or a container.
            alpha: A factor that multiplies `other`. By default `other` is not scaled.
            default: What to do with a key that only one of two containers has. By default such a
                key raises an error. Pass "intersection" to leave the key out of the result, or pass
                a number or an array to use in place of the missing entry.

        Example:
            >>> td = TensorDict(x=np.ones((2, 3)), batch_size=[2])
            >>> (td + 1)["x"].tolist()
            [[2.0, 2.0, 2.0], [2.0, 2.0, 2.0]]
            >>> td.add(np.array([10, 20]))["x"].tolist()
            [[11.0, 11.0, 11.0], [21.0, 21.0, 21.0]]
        """
        return binary(self, "add", other, alpha=alpha, default=default)

    def sub(self, other: Any, *, alpha: Any = None, default: Any = None) -> Self:
        """Return `self - alpha * other`. See `add` for the arguments."""
        return binary(self, "subtract", other, alpha=alpha, default=default)

    def mul(self, other: Any, *, default: Any = None) -> Self:
        """Return `self * other`. See `add` for the arguments."""
        return binary(self, "multiply", other, default=default)

    def div(self, other: Any, *, default: Any = None) -> Self:
        """Return `self / other`. See `add` for the arguments."""
        return binary(self, "divide", other, default=default)

    def pow(self, other: Any, *, default: Any = None) -> Self:
        """Return `self ** other`. See `add` for the arguments."""
        return binary(self, "pow", other, default=default)

    def rsub(self, other: Any, *, alpha: Any = None, default: Any = None) -> Self:
        """Return `other - alpha * self`. See `add` for the arguments."""
        scaled = self if alpha is None else self.mul(alpha)
        return binary(scaled, "subtract", other, reflected=True, default=default)

    def mod(self, other: Any) -> Self:
        """Return `self % other`. As in Python, the remainder has the sign of `other`."""
        return binary(self, "remainder", other)

    def bitwise_and(self, other: Any, *, default: Any = None) -> Self:
        """Return `self & other`. See `add` for the arguments."""
        return binary(self, "bitwise_and", other, default=default)

    def logical_and(self, other: Any, *, default: Any = None) -> Self:
        """Return True where both `self` and `other` are nonzero. See `add` for the arguments."""
        return binary(self, "logical_and", other, default=default)

    def neg(self) -> Self:
        """Return `-self`."""
        return unary(self, "negative")

    def neg_(self) -> Self:
        """Negate every element in place, and return `self`."""
        return in_place(self, "negative")

    def abs(self) -> Self:
        """Return `abs(self)`."""
        return unary(self, "abs")

    def abs_(self) -> Self:
        """Replace every element with its absolute value in place, and return `self`."""
        return in_place(self, "abs")

    def add_(self, other: Any, *, alpha: Any = None) -> Self:
        """Add `alpha * other` to every array in place, and return `self`.

        See `add` for the arguments. In-place methods work on every backend. JAX arrays are
        immutable, so on JAX the container's entries are replaced with new arrays.

        Example:
            >>> params = TensorDict(w=np.ones(2))
            >>> grads = TensorDict(w=np.array([1.0, 2.0]))
            >>> _ = params.add_(grads, alpha=-0.5)
            >>> params["w"].tolist()
            [0.5, 0.0]
        """
        return in_place(self, "add", other, alpha=alpha)

    def sub_(self, other: Any, alpha: Any = None) -> Self:
        """Subtract `alpha * other` from every array in place, and return `self`. See `add_`."""
        return in_place(self, "subtract", other, alpha=alpha)

    def mul_(self, other: Any) -> Self:
        """Multiply every array by `other` in place, and return `self`. See `add_`."""
        return in_place(self, "multiply", other)

    def div_(self, other: Any) -> Self:
        """Divide every array by `other` in place, and return `self`. See `add_`."""
        return in_place(self, "divide", other)

    def pow_(self, other: Any) -> Self:
        """Raise every array to the power `other` in place, and return `self`. See `add_`."""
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

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        operand = to_operand(self, other)
        return NotImplemented if operand is None else binary(self, "equal", operand)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        operand = to_operand(self, other)
        return NotImplemented if operand is None else binary(self, "not_equal", operand)

    # Section: Functions of each element.

    def acos(self) -> Self:
        """Return the inverse cosine of each element."""
        return unary(self, "acos")

    def acos_(self) -> Self:
        """Apply `acos` in place, and return `self`."""
        return in_place(self, "acos")

    def asin(self) -> Self:
        """Return the inverse sine of each element."""
        return unary(self, "asin")

    def asin_(self) -> Self:
        """Apply `asin` in place, and return `self`."""
        return in_place(self, "asin")

    def atan(self) -> Self:
        """Return the inverse tangent of each element."""
        return unary(self, "atan")

    def atan_(self) -> Self:
        """Apply `atan` in place, and return `self`."""
        return in_place(self, "atan")

    def ceil(self) -> Self:
        """Round each element up to an integer value."""
        return unary(self, "ceil")

    def ceil_(self) -> Self:
        """Apply `ceil` in place, and return `self`."""
        return in_place(self, "ceil")

    def cos(self) -> Self:
        """Return the cosine of each element."""
        return unary(self, "cos")

    def cos_(self) -> Self:
        """Apply `cos` in place, and return `self`."""
        return in_place(self, "cos")

    def cosh(self) -> Self:
        """Return the hyperbolic cosine of each element."""
        return unary(self, "cosh")

    def cosh_(self) -> Self:
        """Apply `cosh` in place, and return `self`."""
        return in_place(self, "cosh")

    def erf(self) -> Self:
        """Return the error function of each element."""
        return unary(self, "erf")

    def erf_(self) -> Self:
        """Apply `erf` in place, and return `self`."""
        return in_place(self, "erf")

    def erfc(self) -> Self:
        """Return the complementary error function of each element."""
        return unary(self, "erfc")

    def erfc_(self) -> Self:
        """Apply `erfc` in place, and return `self`."""
        return in_place(self, "erfc")

    def exp(self) -> Self:
        """Return the exponential of each element."""
        return unary(self, "exp")

    def exp_(self) -> Self:
        """Apply `exp` in place, and return `self`."""
        return in_place(self, "exp")

    def expm1(self) -> Self:
        """Return `exp(x) - 1` for each element."""
        return unary(self, "expm1")

    def expm1_(self) -> Self:
        """Apply `expm1` in place, and return `self`."""
        return in_place(self, "expm1")

    def floor(self) -> Self:
        """Round each element down to an integer value."""
        return unary(self, "floor")

    def floor_(self) -> Self:
        """Apply `floor` in place, and return `self`."""
        return in_place(self, "floor")

    def frac(self) -> Self:
        """Return the fractional part of each element, which is `x - trunc(x)`."""
        return unary(self, "frac")

    def frac_(self) -> Self:
        """Apply `frac` in place, and return `self`."""
        return in_place(self, "frac")

    def lgamma(self) -> Self:
        """Return `log(abs(gamma(x)))` for each element."""
        return unary(self, "lgamma")

    def lgamma_(self) -> Self:
        """Apply `lgamma` in place, and return `self`."""
        return in_place(self, "lgamma")

    def log(self) -> Self:
        """Return the natural logarithm of each element."""
        return unary(self, "log")

    def log_(self) -> Self:
        """Apply `log` in place, and return `self`."""
        return in_place(self, "log")

    def log10(self) -> Self:
        """Return the base-10 logarithm of each element."""
        return unary(self, "log10")

    def log10_(self) -> Self:
        """Apply `log10` in place, and return `self`."""
        return in_place(self, "log10")

    def log1p(self) -> Self:
        """Return `log(1 + x)` for each element."""
        return unary(self, "log1p")

    def log1p_(self) -> Self:
        """Apply `log1p` in place, and return `self`."""
        return in_place(self, "log1p")

    def log2(self) -> Self:
        """Return the base-2 logarithm of each element."""
        return unary(self, "log2")

    def log2_(self) -> Self:
        """Apply `log2` in place, and return `self`."""
        return in_place(self, "log2")

    def reciprocal(self) -> Self:
        """Return `1 / x` for each element."""
        return unary(self, "reciprocal")

    def reciprocal_(self) -> Self:
        """Apply `reciprocal` in place, and return `self`."""
        return in_place(self, "reciprocal")

    def round(self) -> Self:
        """Round each element to the nearest integer value. Halves round to the even integer."""
        return unary(self, "round")

    def round_(self) -> Self:
        """Apply `round` in place, and return `self`."""
        return in_place(self, "round")

    def sigmoid(self) -> Self:
        """Return `1 / (1 + exp(-x))` for each element."""
        return unary(self, "sigmoid")

    def sigmoid_(self) -> Self:
        """Apply `sigmoid` in place, and return `self`."""
        return in_place(self, "sigmoid")

    def sign(self) -> Self:
        """Return the sign of each element: -1, 0 or 1."""
        return unary(self, "sign")

    def sign_(self) -> Self:
        """Apply `sign` in place, and return `self`."""
        return in_place(self, "sign")

    def sin(self) -> Self:
        """Return the sine of each element."""
        return unary(self, "sin")

    def sin_(self) -> Self:
        """Apply `sin` in place, and return `self`."""
        return in_place(self, "sin")

    def sinh(self) -> Self:
        """Return the hyperbolic sine of each element."""
        return unary(self, "sinh")

    def sinh_(self) -> Self:
        """Apply `sinh` in place, and return `self`."""
        return in_place(self, "sinh")

    def sqrt(self) -> Self:
        """Return the square root of each element."""
        return unary(self, "sqrt")

    def sqrt_(self) -> Self:
        """Apply `sqrt` in place, and return `self`."""
        return in_place(self, "sqrt")

    def tan(self) -> Self:
        """Return the tangent of each element."""
        return unary(self, "tan")

    def tan_(self) -> Self:
        """Apply `tan` in place, and return `self`."""
        return in_place(self, "tan")

    def tanh(self) -> Self:
        """Return the hyperbolic tangent of each element."""
        return unary(self, "tanh")

    def tanh_(self) -> Self:
        """Apply `tanh` in place, and return `self`."""
        return in_place(self, "tanh")

    def trunc(self) -> Self:
        """Round each element toward zero."""
        return unary(self, "trunc")

    def trunc_(self) -> Self:
        """Apply `trunc` in place, and return `self`."""
        return in_place(self, "trunc")

    def isfinite(self) -> Self:
        """Return a container of boolean arrays, True where an element is not infinite or NaN."""
        return unary(self, "isfinite")

    def isnan(self) -> Self:
        """Return a container of boolean arrays, True where an element is NaN."""
        return unary(self, "isnan")

    def isneginf(self) -> Self:
        """Return a container of boolean arrays, True where an element is negative infinity."""
        return unary(self, "isneginf")

    def isposinf(self) -> Self:
        """Return a container of boolean arrays, True where an element is positive infinity."""
        return unary(self, "isposinf")

    def isreal(self) -> Self:
        """Return a container of boolean arrays, True where an element's imaginary part is 0."""
        return unary(self, "isreal")

    # Section: Arithmetic.

    def maximum(self, other: Any, *, default: Any = None) -> Self:
        """Return the element-wise maximum of `self` and `other`.

        The result is NaN wherever either operand is NaN. See `add` for the arguments.
        """
        return binary(self, "maximum", other, default=default)

    def minimum(self, other: Any, *, default: Any = None) -> Self:
        """Return the element-wise minimum of `self` and `other`.

        The result is NaN wherever either operand is NaN. See `add` for the arguments.
        """
        return binary(self, "minimum", other, default=default)

    def maximum_(self, other: Any) -> Self:
        """Apply `maximum` in place, and return `self`."""
        return in_place(self, "maximum", other)

    def minimum_(self, other: Any) -> Self:
        """Apply `minimum` in place, and return `self`."""
        return in_place(self, "minimum", other)

    def clamp_min(self, other: Any, default: Any = None) -> Self:
        """Raise every element that is below `other` to `other`. This is the same as `maximum`."""
        return self.maximum(other, default=default)

    clamp_max = minimum
    clamp_min_ = maximum_
    clamp_max_ = minimum_

    def clamp(self, min: Any = None, max: Any = None, *, out: Any = None) -> Self:
        """Limit every element to the range from `min` to `max`.

        Args:
            min: The lower bound, as a number, an array or a container. None means no lower bound.
            max: The upper bound. None means no upper bound. Where `min` is greater than `max`, the
                result is `max`.
            out: A container to write the result into. It is then returned.

        Example:
            >>> TensorDict(x=np.array([-2, 0, 5])).clamp(-1, 1)["x"]
            array([-1,  0,  1])
        """
        if min is None and max is None:
            raise TypeError("clamp needs a bound. Pass min, max or both.")
        if min is None:
            result = self.minimum(max)
        elif max is None:
            result = self.maximum(min)
        else:
            result = compound(self, "clamp", min, max)
        result._unlock()
        return write_out(result, out)

    def lerp(self, end: Any, weight: Any) -> Self:
        """Interpolate linearly from `self` to `end`: return `self + weight * (end - self)`.

        Both `end` and `weight` can be a number, an array or a container. See `add`.
        """
        return compound(self, "lerp", end, weight)

    def lerp_(self, end: Any, weight: Any) -> Self:
        """Apply `lerp` in place, and return `self`.

        Example:
            >>> average = TensorDict(w=np.zeros(2))
            >>> latest = TensorDict(w=np.ones(2))
            >>> average.lerp_(latest, 0.25)["w"].tolist()
            [0.25, 0.25]
        """
        return in_place(self, "lerp", end, weight)

    def addcmul(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """Return `self + value * other1 * other2`."""
        return compound(self, *_fused(self, "addcmul", other1, other2, value))

    def addcmul_(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """Apply `addcmul` in place, and return `self`."""
        return in_place(self, *_fused(self, "addcmul", other1, other2, value))

    def addcdiv(self, other1: Any, other2: Any, value: Any = 1) -> Self:
        """Return `self + value * other1 / other2`."""
        return compound(self, *_fused(self, "addcdiv", other1, other2, value))

    def addcdiv_(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """Apply `addcdiv` in place, and return `self`."""
        return in_place(self, *_fused(self, "addcdiv", other1, other2, value))
