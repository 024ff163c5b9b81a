"""Reshaping, reading and writing one array, in the few forms that Dask supports."""

import math
from typing import Any

import dask.array as da
import numpy as np

from tensordict.backend import Index
from tensordict_dask._arrays import Array, Shape, constant, shape_of

ALL = slice(None)


def reshape(x: Array, shape: Shape) -> Array:
    """Reshape an array, in any way."""
    old = shape_of(x)
    if old == shape:
        return x
    if 0 in shape:
        return constant(shape, 0, x.dtype)
    try:
        return x.reshape(shape)
    except NotImplementedError:  # Dask merges dimensions or splits them, but not both at once.
        kept = 0
        while old[-1 - kept] == shape[-1 - kept]:
            kept += 1
        return x.reshape((-1, *old[len(old) - kept :])).reshape(shape)


def permute(x: Array, order: Shape | None) -> Array:
    """Reorder the leading dimensions."""
    return x if order is None else x.transpose((*order, *range(len(order), x.ndim)))


def broadcast(x: Array, shape: Shape) -> Array:
    """Broadcast an array."""
    if shape_of(x) == shape:
        return x
    return constant(shape, 0, x.dtype) if 0 in shape else da.broadcast_to(x, shape)


def _selected(x: Array, key: tuple[Any, ...]) -> Shape:
    """Return the shape of `x[key]`."""
    return np.broadcast_to(False, shape_of(x))[(*key, ...)].shape


def _without_new_axes(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([item for item in key if item is not None])


def window(x: Array, key: tuple[Any, ...]) -> Array:
    """Return `x[key]` for a basic index."""
    shape = _selected(x, key)
    return constant(shape, 0, x.dtype) if 0 in shape else reshape(x[_without_new_axes(key)], shape)


def _merged(x: Array, at: int, positions: tuple[Array, ...]) -> tuple[Array, Array, Shape]:
    """Merge the indexed dimensions, since Dask takes one vector of positions.

    Returns:
        The array, the vector, and the shape of the selection.
    """
    shape, stop = shape_of(x), at + len(positions)
    rows = np.zeros((), np.int64)
    for position, size in zip(positions, shape[at:stop]):
        rows = rows * size + position
    flat = reshape(x, (*shape[:at], math.prod(shape[at:stop]), *shape[stop:]))
    return flat, rows.reshape(-1), (*shape[:at], *rows.shape, *shape[stop:])


def take(x: Array, at: int, positions: tuple[Array, ...]) -> Array:
    """Index the adjacent dimensions from `at` on with NumPy arrays."""
    flat, rows, shape = _merged(x, at, positions)
    if 0 in shape:
        return constant(shape, 0, x.dtype)
    return reshape(flat[(ALL,) * at + (rows,)], shape)


def repeat_rows(x: Array, counts: Array) -> Array:
    """Repeat rows. Indexing would cut the result into blocks as short as `x`."""
    rows = np.repeat(np.arange(len(counts)), counts)
    shape = (len(rows), *shape_of(x)[1:])
    if 0 in shape:
        return constant(shape, 0, x.dtype)
    heights = da.empty(shape, dtype=x.dtype, chunks=("auto", *x.chunks[1:])).chunks[:1]
    rest = tuple(range(2, x.ndim + 1))
    operands = (x, (1, *rest), da.from_array(rows, heights), (0,))
    return da.blockwise(np.take, (0, *rest), *operands, axis=0, concatenate=True, dtype=x.dtype)


def _assigned(x: Array, key: tuple[Any, ...], value: Array) -> Array:
    """Return `x` with `value`, which has the shape of the selection, at `key`."""
    result = x.copy()
    result[key] = value
    return result


def _add_at(old: Array, new: Array, at: int, places: Array) -> Array:
    total = old.copy()
    np.add.at(np.moveaxis(total, at, 0), places, np.moveaxis(new, at, 0))
    return total


def _scattered(x: Array, index: Index, value: Array, add: bool) -> Array:
    at, lead = index.at, (ALL,) * index.at
    flat, rows, shape = _merged(x, at, index.arrays)
    if 0 in shape:
        return x
    value = reshape(broadcast(value, shape), (*flat.shape[:at], rows.size, *flat.shape[at + 1 :]))
    distinct, from_end, places = np.unique(rows[::-1], return_index=True, return_inverse=True)
    if add:
        old = flat[(*lead, distinct)].rechunk({at: -1})
        new = value.rechunk((*old.chunks[:at], -1, *old.chunks[at + 1 :]))
        value = da.map_blocks(_add_at, old, new, at=at, places=places[::-1], meta=old)
    else:
        value = value[(*lead, rows.size - 1 - from_end)]
    return reshape(_assigned(flat, (*lead, distinct), value), x.shape)


def write(x: Array, index: Index, value: Array, add: bool) -> Array:
    """Return `x` with `value` written, or added, at the index."""
    part = permute(window(x, index.basic), index.order)
    if 0 in part.shape:
        return x
    if index.arrays:
        part = _scattered(part, index, value, add)
    else:
        part = part + value if add else broadcast(value, part.shape)
    part = permute(part, index.order and tuple(np.argsort(index.order).tolist()))
    # Assign through forward slices alone, which Dask handles in every combination.
    spans = [
        range(size)[item] if isinstance(item, slice) else range(item, item + 1)
        for item, size in zip(_without_new_axes(index.basic), x.shape)
    ]
    part = reshape(part, (*map(len, spans), *x.shape[len(spans) :]))
    if any(span.step < 0 for span in spans):
        part = part[tuple([slice(None, None, -1) if span.step < 0 else ALL for span in spans])]
    if part.shape == x.shape:
        return part.rechunk(x.chunks).copy()
    ends = [sorted((span[0], span[-1])) for span in spans]
    key = [slice(low, high + 1, abs(span.step)) for (low, high), span in zip(ends, spans)]
    return _assigned(x, tuple(key), part)
