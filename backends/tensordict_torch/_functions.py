"""Torch's own kernels for the functions and reductions that containers ask for by name."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensordict_torch._arrays import SIGNED

_SAME_NAME = """acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor frac
isfinite isinf isnan isneginf isposinf isreal lgamma log log10 log1p log2 reciprocal round sigmoid
sin sinh sqrt tan tanh trunc where"""


def _number_as_tensor(number: complex, tensor: Tensor) -> Tensor:
    return tensor.new_ones(()) * number  # A sum with zero would lose the sign of -0.0.


def _sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, x.sgn()) if x.is_floating_point() else x.sgn()


def _on_tensors(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let a function of two tensors take a number on either side."""

    def call(a: Any, b: Any) -> Tensor:
        a = a if isinstance(a, Tensor) else _number_as_tensor(a, b)
        return function(a, b if isinstance(b, Tensor) else _number_as_tensor(b, a))

    return call


def _bound(between: Callable[..., Tensor], clamp: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(a: Any, b: Any) -> Tensor:
        if isinstance(a, Tensor) and isinstance(b, Tensor):
            return between(a, b)
        return clamp(a, b) if isinstance(a, Tensor) else clamp(b, a)

    return call


_maximum = _bound(torch.maximum, torch.clamp_min)
_minimum = _bound(torch.minimum, torch.clamp_max)


def _clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        return _minimum(_maximum(x, low), high)
    return torch.clamp(x, low, high)


def _sign_in_place(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        return x.sgn_()
    nan_or_zero = x.clamp(0, 0)
    return x.sgn_().add_(nan_or_zero)


def _fill_in_place(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    is_float8 = x.itemsize == 1 and x.is_floating_point()
    # On a GPU, `masked_fill_` would read `value` back, and so wait.
    if x.is_cpu and x.dtype not in SIGNED and not is_float8:
        return x.masked_fill_(mask, value)
    return torch.where(mask, value, x, out=x)


IN_PLACE: dict[str, Callable[..., Tensor]] = {
    "masked_fill": _fill_in_place,
    "sign": _sign_in_place,
}
"""In-place versions of the functions whose usual formulas would need temporary tensors."""

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **{
        name: _on_tensors(getattr(torch, name))
        for name in ("atan2", "copysign", "hypot", "logaddexp", "nextafter")
        + ("logical_and", "logical_or", "logical_xor")
    },
    "sign": _sign,  # Torch's own gives 0 for NaN.
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp": _clamp,
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
}


def _over_dims(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dims, keep: function(x, dim=dims, keepdim=keep)


def _prod(x: Tensor, dims: tuple[int, ...], keep: bool) -> Tensor:
    for dim in sorted(dims, reverse=True):
        x = x.prod(dim, keep)
    return x


REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    **{
        name: _over_dims(getattr(torch, name))
        for name in ("all", "any", "logsumexp", "mean", "nanmean", "nansum", "sum")
    },
    "max": _over_dims(torch.amax),
    "min": _over_dims(torch.amin),
    "norm": _over_dims(torch.linalg.vector_norm),
    "prod": _prod,
    "argmax": lambda x, dims, keep: x.max(dims[0], keep).indices,
    "argmin": lambda x, dims, keep: x.min(dims[0], keep).indices,
    "cummax": lambda x, dims, keep: x.cummax(dims[0]).values,
    "cummin": lambda x, dims, keep: x.cummin(dims[0]).values,
    "cumprod": lambda x, dims, keep: x.cumprod(dims[0]),
    "cumsum": lambda x, dims, keep: x.cumsum(dims[0]),
    "argcummax": lambda x, dims, keep: x.cummax(dims[0]).indices,
    "argcummin": lambda x, dims, keep: x.cummin(dims[0]).indices,
    "softmax": lambda x, dims, keep: x.softmax(dims[0]),
    "std": lambda x, dims, keep, correction: x.std(dims, correction=correction, keepdim=keep),
    "var": lambda x, dims, keep, correction: x.var(dims, correction=correction, keepdim=keep),
}
