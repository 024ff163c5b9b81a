"""The array API namespace of containers, whose axes are the batch dimensions.

It has the standard's manipulation, element-wise, `*_like` and statistical functions.
"""

from collections.abc import Callable, Iterable
from typing import Any

from tensordict._ops import combine
from tensordict._ops.creation import full_like as _full_like
from tensordict._ops.elementwise import either_side, unary
from tensordict._ops.reductions import Reduction
from tensordict._ops.where import choose
from tensordict._plan.dims import broadcast_shapes, to_dim, to_ints
from tensordict._plan.index import ALL

__array_api_version__ = "2024.12"

_UNARY = """abs acos acosh asin asinh atan atanh bitwise_invert ceil conj cos cosh exp expm1 floor
imag isfinite isinf isnan log log10 log1p log2 logical_not negative positive real reciprocal round
sign signbit sin sinh sqrt square tan tanh trunc"""
_BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
copysign divide equal floor_divide greater greater_equal hypot less less_equal logaddexp logical_and
logical_or logical_xor maximum minimum multiply nextafter not_equal pow remainder subtract"""


def _unary(name: str) -> Callable[..., Any]:
    return lambda x, /: unary(x, name)


def _binary(name: str) -> Callable[..., Any]:
    return lambda x1, x2, /: either_side(name, x1, x2)


def _reduction(name: str, dtype: str | None = None) -> Callable[..., Any]:
    def call(x: Any, /, axis: Any = None, *, dtype: Any = dtype, keepdims: bool = False) -> Any:
        source = x if dtype is None else x.to(dtype=dtype, cast_filter=None)
        return Reduction(name, keep=keepdims).per_entry(source, axis, rest=False)

    return call


def _spread(name: str) -> Callable[..., Any]:
    def call(x: Any, /, axis: Any = None, *, correction: float = 0, keepdims: bool = False) -> Any:
        return Reduction(name, correction, keep=keepdims).per_entry(x, axis, rest=False)

    return call


ELEMENTWISE = {
    **{name: _unary(name) for name in _UNARY.split()},
    **{name: _binary(name) for name in _BINARY.split()},
}
globals().update(ELEMENTWISE)

sum, prod, mean, max, min = map(_reduction, ("sum", "prod", "mean", "max", "min"))
all, any = _reduction("all", "bool"), _reduction("any", "bool")
std, var = _spread("std"), _spread("var")
where = choose
full_like = _full_like


def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    """Bring the elements within bounds."""
    return x.clone() if min is None and max is None else x.clamp(min, max)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    """Cast every array."""
    return (x.clone() if copy else x).to(dtype=dtype, device=device, cast_filter=None)


def zeros_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Any:
    """Return zeros in the structure of `x`."""
    return full_like(x, 0, dtype, device=device)


def ones_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Any:
    """Return ones in the structure of `x`."""
    return full_like(x, 1, dtype, device=device)


empty_like = zeros_like


def broadcast_to(x: Any, /, shape: Any) -> Any:
    """Broadcast to a batch size."""
    return x.expand(shape)


def broadcast_arrays(*arrays: Any) -> list[Any]:
    """Broadcast containers to one batch size."""
    shape: tuple[int, ...] = ()
    for x in arrays:
        shape = broadcast_shapes(shape, x._shape) or shape  # `expand` reports a misfit.
    return [x.expand(shape) for x in arrays]


def concat(arrays: Iterable[Any], /, axis: int | None = 0, out: Any = None) -> Any:
    """Join along a batch dimension, or with None join the flattened batches."""
    return combine.cat([x.flatten() if axis is None else x for x in arrays], axis or 0, out=out)


def stack(arrays: Iterable[Any], /, axis: int = 0, out: Any = None) -> Any:
    """Join along a new batch dimension."""
    return combine.stack(arrays, axis, out=out)


def unstack(x: Any, /, *, axis: int = 0) -> Any:
    """Return the view at each position of a batch dimension."""
    return x.unbind(axis)


def expand_dims(x: Any, /, axis: Any = 0) -> Any:
    """Insert batch dimensions of size 1."""
    axes = to_ints(axis, "axis")
    for dim in sorted([to_dim(dim, x._shape, len(axes)) for dim in axes]):
        x = x.unsqueeze(dim)
    return x


def squeeze(x: Any, /, axis: Any = None) -> Any:
    """Drop batch dimensions, which must have size 1. By default, drop all such."""
    if axis is None:
        return x.squeeze()
    for dim in sorted({to_dim(dim, x._shape) for dim in to_ints(axis, "axis")}, reverse=True):
        if x._shape[dim] != 1:
            raise ValueError(f"Cannot squeeze axis {dim}, which has size {x._shape[dim]}.")
        x = x.squeeze(dim)
    return x


def flip(x: Any, /, axis: Any = None) -> Any:
    """Reverse the order along batch dimensions, by default all."""
    return x.flip(range(len(x._shape)) if axis is None else axis)


def moveaxis(x: Any, source: Any, destination: Any, /) -> Any:
    """Move batch dimensions."""
    return x.movedim(source, destination)


def permute_dims(x: Any, /, axes: Any = None) -> Any:
    """Reorder the batch dimensions. By default, reverse them."""
    return x.permute(range(len(x._shape))[::-1] if axes is None else axes)


def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Any:
    """Repeat each element next to itself."""
    return x.repeat_interleave(repeats, axis)


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Any:
    """Give the batch another shape. `copy` is True for always and False for never."""
    return x.view(shape) if copy is False else (x.clone() if copy else x).reshape(shape)


def roll(x: Any, /, shift: Any, axis: Any = None) -> Any:
    """Shift the elements, and wrap them around."""
    shifts = to_ints(shift, "shift")
    is_shared = axis is not None and len(shifts) == 1
    return x.roll(shifts * len(to_ints(axis, "axis")) if is_shared else shifts, axis)


def tile(x: Any, repetitions: Any, /) -> Any:
    """Repeat the whole batch."""
    return x.tile(repetitions)


def take(x: Any, indices: Any, /, axis: int | None = None) -> Any:
    """Return the elements at positions along a batch dimension, or in the flattened batch."""
    source = x.flatten() if axis is None else x
    return source[(ALL,) * to_dim(axis or 0, source._shape) + (indices,)]
