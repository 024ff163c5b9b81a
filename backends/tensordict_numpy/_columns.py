"""Joining NumPy arrays as the columns of one buffer, and taking that apart into views."""

import math

import numpy as np

from tensordict.backend import Groups
from tensordict_numpy._like import Array


def _run_of(buffer: Array, start: int, shape: tuple[int, ...], count: int) -> Array:
    """Return a view of `count` adjacent arrays of one shape, along a new first dimension."""
    lead, stop = buffer.shape[:-1], start + count * math.prod(shape)
    run = buffer[..., start:stop].reshape((*lead, count, *shape))
    ndim = len(lead)
    return run.transpose((ndim, *range(ndim), *range(ndim + 1, run.ndim))) if ndim else run


def split(buffer: Array, groups: Groups) -> list[Array]:
    """Do `split_columns` for one buffer. Iterating makes views twice as fast as slicing does."""
    views: list[Array] = []
    start = 0
    for shape, count in groups:
        run = _run_of(buffer, start, shape, count)
        # Iterating over a vector would give scalars.
        views.extend(run if run.ndim > 1 else [run[at, ...] for at in range(count)])
        start += count * math.prod(shape)
    return views


def joined(arrays: list[Array], groups: Groups, ndim: int) -> Array:
    """Do `join_columns` for one buffer."""
    width = sum([count * math.prod(shape) for shape, count in groups])
    buffer = np.empty((*arrays[0].shape[:ndim], width), arrays[0].dtype)
    if not ndim:
        return np.concatenate(arrays, None, out=buffer)
    for view, array in zip(split(buffer, groups), arrays):
        view[...] = array
    return buffer
