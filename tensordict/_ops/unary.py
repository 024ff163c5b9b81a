"""Functions of each element."""

from typing import Self

from tensordict._core.node import Node
from tensordict._ops.elementwise import in_place, unary


class UnaryOps(Node):
    """The functions of one array. A name that ends in an underscore writes into the entries."""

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
