"""Functions that the array API standard lacks, written with those that it has."""

import math
from collections.abc import Callable
from typing import Any

from tensordict._plan.dims import numel
from tensordict._typing import Array, Shape

FLOATING = frozenset(
    """acos acosh asin asinh atan atan2 atanh copysign cos cosh erf erfc exp expm1 hypot lgamma log
    log10 log1p log2 logaddexp reciprocal sigmoid sin sinh sqrt tan tanh""".split()  # noqa: SIM905
)
"""The element-wise functions that return floating-point values even for integer operands."""

DIVISIONS = frozenset(("divide", "addcdiv"))
"""The divisions, which also return floating-point values for integer operands."""

SCALED = {"add": "add_scaled", "subtract": "subtract_scaled"}
"""The variants of "add" and "subtract" that first multiply the second operand by a third."""

PRODUCTS = frozenset((*SCALED.values(), "addcmul"))
"""The functions that add the product of their other operands to the first, or subtract it."""


def _sigmoid(xp: Any, x: Array) -> Array:
    small = xp.exp(xp.where(x < 0, x, -x))  # Never overflows, and keeps the gradient at 0.
    return xp.where(x < 0, small, xp.ones_like(x)) / (1 + small)


def _isreal(xp: Any, x: Array) -> Array:
    if xp.isdtype(x.dtype, "complex floating"):
        return xp.imag(x) == 0
    return xp.ones_like(x, dtype=xp.bool)


ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "add_scaled": lambda xp, x, other, scale: x + other * scale,
    "addcdiv": lambda xp, x, first, second, scale: x + first / second * scale,
    "addcmul": lambda xp, x, first, second, scale: x + first * second * scale,
    "frac": lambda xp, x: x - xp.trunc(x),
    "isneginf": lambda xp, x: xp.isinf(x) & (x < 0),
    "isposinf": lambda xp, x: xp.isinf(x) & (x > 0),
    "isreal": _isreal,
    "lerp": lambda xp, x, end, weight: x + (end - x) * weight,
    "masked_fill": lambda xp, x, mask, value: xp.where(mask, value, x),
    "reciprocal": lambda xp, x: 1 / x,
    "sigmoid": _sigmoid,
    "subtract_scaled": lambda xp, x, other, scale: x - other * scale,
}


def _nansum(xp: Any, x: Array, axes: Shape, keep: bool) -> Array:
    return xp.sum(xp.where(xp.isnan(x), xp.zeros_like(x), x), axis=axes, keepdims=keep)


def _widened(formula: Callable[..., Array]) -> Callable[..., Array]:
    """Make a formula compute in at least 32 bits, which its sums need."""

    def call(xp: Any, x: Array, *args: Any) -> Array:
        if not str(x.dtype).endswith("float16"):
            return formula(xp, x, *args)
        return xp.astype(xp.asarray(formula(xp, xp.astype(x, xp.float32), *args)), x.dtype)

    return call


def _nanmean(xp: Any, x: Array, axes: Shape, keep: bool) -> Array:
    count = xp.sum(xp.astype(~xp.isnan(x), x.dtype), axis=axes, keepdims=keep)
    return _nansum(xp, x, axes, keep) / xp.where(count == 0, xp.full_like(count, math.nan), count)


def _norm(xp: Any, x: Array, axes: Shape, keep: bool) -> Array:
    total = xp.sum(xp.abs(x) ** 2, axis=axes, keepdims=keep)
    root = xp.sqrt(xp.where(total == 0, xp.ones_like(total), total))  # Its gradient at 0 is NaN.
    return xp.where(total == 0, xp.zeros_like(total), root)


def _shifted(xp: Any, x: Array, axes: Shape) -> tuple[Array, Array]:
    """Return `exp(x - top)`, which cannot overflow, and `top`."""
    if 0 in x.shape:
        return x, xp.sum(x, axis=axes, keepdims=True)
    top = xp.max(x, axis=axes, keepdims=True)
    top = xp.where(xp.isfinite(top), top, xp.zeros_like(top))
    return xp.exp(x - top), top


def _logsumexp(xp: Any, x: Array, axes: Shape, keep: bool) -> Array:
    weights, top = _shifted(xp, x, axes)
    total = xp.sum(weights, axis=axes, keepdims=True)
    logs = xp.log(xp.where(total == 0, xp.ones_like(total), total)) + top
    result = xp.where(total == 0, xp.full_like(total, -math.inf), logs)
    return result if keep else xp.squeeze(result, axis=axes)


def _softmax(xp: Any, x: Array, axes: Shape, keep: bool) -> Array:
    if 0 in x.shape:
        return xp.exp(x)
    weights = xp.exp(x - xp.max(x, axis=axes, keepdims=True))
    return weights / xp.sum(weights, axis=axes, keepdims=True)


def _quantile(xp: Any, x: Array, axes: Shape, keep: bool, q: Any, interpolation: str) -> Array:
    rest = tuple([axis for axis in range(x.ndim) if axis not in axes])
    count = numel(tuple([x.shape[axis] for axis in axes]))
    shape = tuple([1 if a in axes else n for a, n in enumerate(x.shape) if keep or a in rest])
    ordered = xp.sort(xp.reshape(xp.permute_dims(x, axes + rest), (count, *shape)), axis=0)
    last, results = ordered[count - 1, ...], []
    for fraction in q if isinstance(q, tuple) else (q,):
        rank = fraction * (count - 1)
        low, high = math.floor(rank), math.ceil(rank)
        picked = {"lower": low, "higher": high, "nearest": round(rank)}.get(interpolation)
        result = ordered[low if picked is None else picked, ...]
        if picked is None and low != high:
            weight = 0.5 if interpolation == "midpoint" else rank - low
            result = result + (ordered[high, ...] - result) * weight
        results.append(xp.where(xp.isnan(last), last, result))  # NaN sorts last.
    return xp.stack(results) if isinstance(q, tuple) else results[0]


def _running(xp: Any, x: Array, axis: int, function: Callable[..., Array]) -> Array:
    """Return the running maximum or minimum. Each round doubles the number of elements covered."""
    lead, reach, x = (slice(None),) * axis, 1, xp.concat([x], axis=axis)
    while reach < x.shape[axis]:
        late = function(x[(*lead, slice(reach, None), ...)], x[(*lead, slice(-reach), ...)])
        x, reach = xp.concat([x[(*lead, slice(reach), ...)], late], axis=axis), 2 * reach
    return x


def _cumulative(name: str, positions: bool) -> Callable[..., Array]:
    def call(xp: Any, x: Array, axes: Shape, keep: bool) -> Array:
        (axis,) = axes
        values = _running(xp, x, axis, getattr(xp, name))
        if not positions:
            return values
        sizes = (x.shape[axis],) + (1,) * (x.ndim - axis - 1)
        steps = xp.reshape(xp.arange(x.shape[axis], device=getattr(x, "device", None)), sizes)
        hits = xp.where((x == values) | (x != x), steps, xp.zeros_like(steps))
        return _running(xp, hits, axis, xp.maximum)

    return call


REDUCTIONS: dict[str, Callable[..., Array]] = {
    "argmax": lambda xp, x, axes, keep: xp.argmax(x, axis=axes[0], keepdims=keep),
    "argmin": lambda xp, x, axes, keep: xp.argmin(x, axis=axes[0], keepdims=keep),
    "cummax": _cumulative("maximum", positions=False),
    "cummin": _cumulative("minimum", positions=False),
    "cumprod": lambda xp, x, axes, keep: xp.cumulative_prod(x, axis=axes[0]),
    "cumsum": lambda xp, x, axes, keep: xp.cumulative_sum(x, axis=axes[0]),
    "argcummax": _cumulative("maximum", positions=True),
    "argcummin": _cumulative("minimum", positions=True),
    "logsumexp": _widened(_logsumexp),
    "nanmean": _widened(_nanmean),
    "nansum": _widened(_nansum),
    "norm": _widened(_norm),
    "quantile": _widened(_quantile),
    "softmax": _widened(_softmax),
    "std": _widened(lambda xp, x, axes, keep, c: xp.std(x, axis=axes, correction=c, keepdims=keep)),
    "var": _widened(lambda xp, x, axes, keep, c: xp.var(x, axis=axes, correction=c, keepdims=keep)),
}
