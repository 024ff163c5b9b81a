"""Element-wise functions and reductions, as NumPy's applied to blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from tensordict_dask._arrays import HOST, Array, Shape, shape_of

IN_TREES = frozenset(("all", "any", "max", "mean", "min", "prod", "sum"))
"""The reductions that Dask has, under the same names."""

ALONG_ROWS = frozenset(("argcummax", "argcummin", "cummax", "cummin", "quantile"))
"""The reductions that need all of the reduced dimensions in one block."""


def _tried(function: Callable[..., Array], *samples: Any) -> Array:
    """Call a function on dummy values, to learn its result's dtype and raise errors early."""
    with np.errstate(all="ignore"):
        return np.asarray(function(*samples))


def _on_blocks(name: str, *blocks: Any) -> Array:
    return np.asarray(HOST.function(name)(*blocks))


def elementwise(name: str, *operands: Any) -> Array:
    """Apply the NumPy backend's function to arrays that broadcast together, and to numbers."""
    function, arrays = partial(_on_blocks, name), [x for x in operands if isinstance(x, da.Array)]
    ndim = len(np.broadcast_shapes(*[shape_of(x) for x in arrays]))
    samples, arguments = [], []
    for x in operands:
        is_array = isinstance(x, da.Array)
        samples.append(np.ones(1, x.dtype) if is_array else x)
        arguments += [x, tuple(range(ndim - x.ndim, ndim)) if is_array else None]
    meta = np.empty((0,) * ndim, _tried(function, *samples).dtype)
    return da.blockwise(function, tuple(range(ndim)), *arguments, meta=meta, token=name)


def reduce_block(name: str, axes: Shape, keep: bool, args: tuple[Any, ...], block: Array) -> Array:
    """Apply the NumPy backend's reduction."""
    return HOST.reduce(name, [np.asarray(block)], (axes,), keep, *args)[0]


def in_tree(name: str, x: Array, axes: Shape, keep: bool) -> Array:
    """Reduce each block, and then their results."""
    if name in ("mean", "prod", "sum") and x.dtype.itemsize <= 2 and x.dtype.kind not in "biu":
        # A running float16 total stops growing at 2048.
        return in_tree(name, x.astype(np.float32), axes, keep).astype(x.dtype)
    return getattr(da, name)(x, axis=axes, keepdims=keep)


def along_rows(name: str, x: Array, axes: Shape, keep: bool, *args: Any) -> Array:
    """Reduce blocks that each span the reduced dimensions."""
    function = partial(reduce_block, name, axes, True, args)
    sample = _tried(function, np.ones((1,) * x.ndim, x.dtype))
    if any(x.numblocks[axis] > 1 for axis in axes):
        x = x.rechunk({axis: -1 if axis in axes else "auto" for axis in range(x.ndim)})
    if name != "quantile":
        return x.map_blocks(function, meta=sample)
    lead = sample.shape[: sample.ndim - x.ndim]  # One result for each fraction.
    chunks = [(1,) if axis in axes else sizes for axis, sizes in enumerate(x.chunks)]
    result = x.map_blocks(
        function, chunks=(*lead, *chunks), new_axis=list(range(len(lead))), meta=sample
    )
    return result if keep else result.squeeze(tuple([len(lead) + axis for axis in axes]))
