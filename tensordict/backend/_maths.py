"""The part of a backend that finds mathematical functions by name."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensordict._typing import Array
from tensordict.backend._arrays import ArraySupport
from tensordict.backend._dtypes import BOOL, FLOAT, kind_of
from tensordict.backend._formulas import ELEMENTWISE, FLOATING, REDUCTIONS

# In every library, operators accept a Python number on either side. Functions may not.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "abs": operator.abs,
    "add": operator.add,
    "bitwise_and": operator.and_,
    "bitwise_invert": operator.invert,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "divide": operator.truediv,
    "equal": operator.eq,
    "floor_divide": operator.floordiv,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "multiply": operator.mul,
    "negative": operator.neg,
    "not_equal": operator.ne,
    "pow": operator.pow,
    "remainder": operator.mod,
    "subtract": operator.sub,
}


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


# Each function's name in SciPy, and a slower substitute for when SciPy is not installed.
_SPECIAL: dict[str, tuple[str, Callable[[float], float]]] = {
    "erf": ("erf", math.erf),
    "erfc": ("erfc", math.erfc),
    "lgamma": ("gammaln", _lgamma),
}


class MathSupport(ArraySupport):
    """Functions of single arrays, which `elementwise` and `reduce` call. See `Backend`."""

    def function(self, name: str) -> Callable[..., Array]:
        """Return an element-wise function by name. Its operands may be arrays or Python numbers.

        `name` is one of these:

        - The name of an element-wise function of the array API standard.
        - "clamp", "erf", "erfc", "frac", "isneginf", "isposinf", "isreal", "lerp", "lgamma",
          "masked_fill" or "sigmoid", with the same meaning as in torch.
        - "addcmul" or "addcdiv", as in torch. The fourth operand is torch's `value`.
        - "add_scaled" or "subtract_scaled", which compute `x + other * scale` and `x - other *
          scale` from three operands.
        """
        if name in _OPERATORS:
            return _OPERATORS[name]
        if name == "clamp":
            maximum, minimum = self.function("maximum"), self.function("minimum")
            return lambda x, low, high: minimum(maximum(x, low), high)
        function: Callable[..., Array]
        if name in _SPECIAL:
            function = self.special(*_SPECIAL[name])
        elif name in ELEMENTWISE:
            function = partial(ELEMENTWISE[name], self.xp)
        else:
            function = getattr(self.xp, name)
        if name in ("isfinite", "isinf", "isnan", "isneginf", "isposinf"):
            return lambda x: function(self._countable(x))
        if name == "lgamma":  # SciPy gives -inf at -inf.
            xp, gammaln = self.xp, function
            function = lambda x: gammaln(xp.where(xp.isinf(x), xp.abs(x), x))  # noqa: E731
        if name not in FLOATING:
            return function
        return lambda *operands: function(*[self._floating(x) for x in operands])

    def special(self, name: str, on_number: Callable[[float], float]) -> Callable[[Array], Array]:
        """Return an equivalent of the function `name` of `scipy.special`.

        The default computes on the host. If SciPy is not installed, it calls `on_number` on each
        element.
        """
        try:
            from scipy import special

            function = getattr(special, name)
        except ImportError:
            function = np.vectorize(on_number, otypes=[float])

        def call(x: Array) -> Array:
            host = self.to_numpy(x)
            result = function(host.astype(np.float64, casting="same_kind"))
            return self.from_numpy(np.asarray(result).astype(host.dtype), self.device_of(x))

        return call

    def reduction(self, name: str) -> Callable[..., Array]:
        """Return a reduction by name, to call as `function(array, dims, keepdims, *parameters)`.

        `dims` is a tuple. `name` is one of these:

        - A reduction of the array API standard. "std" and "var" have one parameter, the correction.
          "argmax" and "argmin" receive exactly one dimension.
        - "nansum", "nanmean", "norm" or "logsumexp".
        - "quantile". Its parameters are a fraction or a tuple of fractions, and the interpolation.
        - "softmax", "cumsum", "cumprod", "cummax", "cummin", "argcummax" or "argcummin". These
          receive exactly one dimension, and keep the shape of the array.
        """
        if name in REDUCTIONS:
            function = partial(REDUCTIONS[name], self.xp)
        else:
            function = partial(_standard, getattr(self.xp, name))
        if name == "logsumexp":
            return lambda x, *args: function(self._floating(x), *args)
        if name in ("sum", "nansum", "prod", "cumsum", "cumprod"):
            return lambda x, *args: function(self._countable(x), *args)
        return function

    def _kind(self, array: Array) -> int:
        return kind_of(self.dtype_name(array.dtype) or "")

    def _floating(self, x: Any) -> Any:
        if not hasattr(x, "dtype") or self._kind(x) >= FLOAT:
            return x
        return self.xp.astype(x, self.xp.asarray(0.0).dtype)

    def _countable(self, x: Array) -> Array:
        """Turn booleans, which the standard does not add, into integers."""
        return self.xp.astype(x, self.xp.asarray(0).dtype) if self._kind(x) == BOOL else x


def _standard(function: Any, x: Array, axes: tuple[int, ...], keep: bool) -> Array:
    return function(x, axis=axes, keepdims=keep)
