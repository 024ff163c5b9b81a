"""The array API namespace of containers, whose axes are the batch dimensions.

`array_namespace(td)` returns this module. It has the functions of the standard that make sense for
batch dimensions. `LEFT_OUT` lists the others, under the explanation that users get for them.
"""

import builtins
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._ops import combine, dtype_api
from tensordict._ops.casting import cast
from tensordict._ops.creation import full_like as _full_like
from tensordict._ops.dtype_api import DTYPES
from tensordict._ops.elementwise import either_side, unary
from tensordict._ops.reductions import Reduction
from tensordict._ops.where import choose
from tensordict._plan.dims import broadcast_shapes as _broadcast_two
from tensordict._plan.dims import to_dim, to_int, to_ints
from tensordict._plan.index import everything
from tensordict.backend._casts import dtype_of, to_dtype
from tensordict.backend._registry import backend_of

__array_api_version__ = "2025.12"
VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)

LEFT_OUT = {
    "A container needs keys, so a shape is not enough to make one. Use zeros_like, or td.xp": (
        "arange empty eye from_dlpack full linspace meshgrid ones zeros __array_namespace_info__"
    ),
    "Each entry would get its own order or length. Use sort_by, group_by, or td.xp on one entry": (
        "argsort isin nonzero searchsorted sort unique_all unique_counts unique_inverse "
        "unique_values"
    ),
    "It works on the dimensions of an entry, not on batch dimensions. Use td.apply with td.xp": (
        "fft linalg matmul tensordot vecdot"
    ),
}

e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None
can_cast, finfo, iinfo = dtype_api.can_cast, dtype_api.finfo, dtype_api.iinfo
isdtype, result_type = dtype_api.isdtype, dtype_api.result_type


def __getattr__(name: str) -> Any:
    reasons = [reason for reason, names in LEFT_OUT.items() if name in names.split()]
    raise AttributeError(
        ". ".join([f"The namespace of containers has no {name!r}", *reasons]) + "."
    )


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


def _in_dtype(x: Any, dtype: Any) -> Any:
    return x if dtype is None else cast(x, to_dtype(dtype))


def _reduction(name: str, dtype: str | None = None) -> Callable[..., Any]:
    def call(x: Any, /, axis: Any = None, *, dtype: Any = dtype, keepdims: bool = False) -> Any:
        reduction = Reduction(name, keep=keepdims, dtype=None if name in ("all", "any") else dtype)
        return reduction.per_entry(_in_dtype(x, dtype), axis, rest=False)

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
    name = to_dtype(dtype)
    if not copy and device is None and builtins.all(dtype_of(a) == name for a in x._models([])):
        return x
    return (x.clone() if copy else x).to(dtype=name, device=device, cast_filter=None)


def _dtypes_and_devices(node: Node) -> list[tuple[str, Any]]:
    return [(dtype_of(x), backend_of(x).current_device(x)) for x in node._models([])]


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Any:
    """Convert a container to a dtype and a device. With `copy=False`, raise if that must copy."""
    if not isinstance(obj, Node):
        raise TypeError(
            f"This namespace is for containers, got {type(obj).__name__}. Use td.xp.asarray."
        )
    source: Any = obj
    result = source if dtype is None else astype(source, dtype, copy=False)
    result = result if device is None else result.to(device)
    if copy is False and _dtypes_and_devices(result) != _dtypes_and_devices(source):
        raise ValueError(
            "copy=False was given, but changing the dtype or the device needs a copy. "
            "Use copy=None."
        )
    return result.clone() if copy else result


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


def broadcast_shapes(*shapes: Any) -> tuple[int, ...]:
    """Return the batch size that several broadcast to."""
    return np.broadcast_shapes(*shapes)


def broadcast_arrays(*arrays: Any) -> list[Any]:
    """Broadcast containers to one batch size."""
    shape: tuple[int, ...] = ()
    for x in arrays:
        shape = _broadcast_two(shape, x._shape) or shape  # `expand` raises for a mismatch.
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
    """Change the batch size. `copy=True` always copies, and `copy=False` never does."""
    if copy is False:
        return x.view(shape)
    return (x.clone() if copy else x).reshape(shape)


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
    return source[everything(to_dim(axis or 0, source._shape)) + (indices,)]


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Any:
    """Return the elements at the positions that an integer array gives along a batch dimension."""
    dim = to_dim(axis, x._shape)
    if indices.ndim != len(x._shape):
        raise ValueError(f"The indices need {len(x._shape)} dimensions, and have {indices.ndim}.")
    sizes = [
        (1 if d == dim else n for d, n in enumerate(shape)) for shape in (x._shape, indices.shape)
    ]
    joint = broadcast_shapes(*map(tuple, sizes))
    source = x.expand((*joint[:dim], x._shape[dim], *joint[dim + 1 :]))
    shape = (*joint[:dim], indices.shape[dim], *joint[dim + 1 :])
    return source.gather(dim, backend_of(indices).broadcast([indices], indices.ndim, shape)[0])


def matrix_transpose(x: Any, /) -> Any:
    """Swap the last two batch dimensions."""
    return x.transpose(-2, -1)


def _triangle(x: Any, function: Callable[..., Any], k: int) -> Any:
    to_dim(-2, x._shape)
    return x.masked_fill(~function(np.ones(x._shape, np.bool_), k), 0)


def tril(x: Any, /, *, k: int = 0) -> Any:
    """Zero the elements above a diagonal of the last two batch dimensions."""
    return _triangle(x, np.tril, k)


def triu(x: Any, /, *, k: int = 0) -> Any:
    """Zero the elements below a diagonal of the last two batch dimensions."""
    return _triangle(x, np.triu, k)


def _position(name: str) -> Callable[..., Any]:
    def call(x: Any, /, axis: int | None = None, *, keepdims: Any = False) -> Any:
        arrays = x.filter_non_tensor_data()
        if axis is not None:
            return Reduction(name, keep=keepdims).per_entry(arrays, to_int(axis, "axis"))
        found = Reduction(name).per_entry(arrays.flatten(), 0)
        return found.reshape((1,) * len(x._shape)) if keepdims else found

    return call


argmax, argmin = _position("argmax"), _position("argmin")


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    """Count the elements that are not zero along batch dimensions, by default all."""
    return sum(_in_dtype(x.filter_non_tensor_data(), "bool"), axis, keepdims=keepdims)


def _cumulative(name: str, initial: int) -> Callable[..., Any]:
    def call(
        x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: Any = False
    ) -> Any:
        if axis is None and len(x._shape) != 1:
            raise ValueError(f"Batch size {list(x._shape)} needs an axis to accumulate along.")
        dim = to_dim(axis or 0, x._shape)
        result = Reduction(name, dtype=dtype).per_entry(_in_dtype(x, dtype), dim)
        return result.pad([0, 0] * dim + [1, 0], initial) if include_initial else result

    return call


cumulative_sum, cumulative_prod = _cumulative("cumsum", 0), _cumulative("cumprod", 1)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """Return the differences of neighbours along a batch dimension, taken `n` times."""
    if to_int(n, "n") < 0:
        raise ValueError(f"n cannot be negative, got {n}.")
    lead = everything(to_dim(axis, x._shape))
    result = combine.cat([part for part in (prepend, x, append) if part is not None], axis)
    for _ in range(n):
        result = result[(*lead, slice(1, None))] - result[(*lead, slice(None, -1))]
    return result


globals().update(DTYPES)  # Last, because one of them hides the built-in `bool`.
