"""Making the last value win where the index of a write selects a row more than once.

A parallel kernel keeps any one of the values, and may keep another for each entry. So each value
is first replaced by the last one for its row, after which it does not matter which is kept.
"""

import numpy as np

from tensordict._plan.dims import numel
from tensordict._plan.index import Index
from tensordict._typing import Array, Shape
from tensordict.backend._base import Backend
from tensordict.backend._registry import backend_of
from tensordict.backend._transfer import convert, with_rank


def last_occurrences(index: Index) -> Array | None:
    """Return, for each position that the arrays of an index give, where it occurs last.

    The result has the shape that the arrays broadcast to, and counts their elements in order.
    It is None if no position repeats, or if the arrays are traced.
    """
    if index.is_unread:
        return _on_device(index)
    arrays = index.arrays
    for array in arrays:
        if not isinstance(array, np.ndarray):
            return None
    rows = arrays[0]
    for array in arrays[1:]:
        rows = rows * (int(array.max(initial=0)) + 1) + array
    flat = rows.ravel()
    if len(set(flat.tolist())) == flat.size if flat.size <= 256 else (flat[1:] > flat[:-1]).all():
        return None
    _, from_end, groups = np.unique(flat[::-1], return_index=True, return_inverse=True)
    if from_end.size == flat.size:
        return None
    return (flat.size - 1 - from_end)[groups[::-1]].reshape(rows.shape)


def _on_device(index: Index) -> Array:
    """Do `last_occurrences` without a wait, so also where no position repeats."""
    like = next(array for array in index.arrays if not isinstance(array, np.ndarray))
    backend = backend_of(like)
    arrays = [convert(array, backend, backend.device_of(like)) for array in index.arrays]
    return backend.last_occurrences(arrays, tuple([size for _, size in index.picked]))


def with_last_values(
    backend: Backend, values: list[Array], regions: list[Shape], at: int, last: Array
) -> list[Array]:
    """Return the values, broadcast to their regions, with each row replaced by the one that wins.

    Args:
        backend: The backend of the values.
        values: What is written.
        regions: For each value, the shape of the selection.
        at: The first of its dimensions that come from the arrays of the index.
        last: The result of `last_occurrences`.
    """
    fulls = [
        value if value.shape == region else backend.broadcast([value], value.ndim, region)[0]
        for value, region in zip(values, regions)
    ]
    winners = []
    for full in fulls:
        flat = backend.detach([full]) if backend.requires_grad(full) else [full]
        if last.ndim > 1:
            rows = (*full.shape[:at], numel(tuple(last.shape)))
            flat = backend.reshape(flat, at + last.ndim, rows)
        winners += flat
    winners = backend.take(winners, at, (last,))
    return [
        _with_own_gradient(backend, full, winner, at, last)
        if backend.requires_grad(full)
        else winner
        for full, winner in zip(fulls, winners)
    ]


def _with_own_gradient(
    backend: Backend, full: Array, winners: Array, at: int, last: Array
) -> Array:
    """Let only the row that is kept send a gradient back, and not each copy of it."""
    device = backend.device_of(full)
    steps = backend.xp.arange(numel(tuple(last.shape)), device=device)
    is_last = convert(last, backend, device) == backend.xp.reshape(steps, tuple(last.shape))
    mask = with_rank(is_last, is_last.ndim, full.ndim - at)
    return backend.elementwise("where", [mask], [full], [winners])[0]
