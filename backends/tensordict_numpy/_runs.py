"""NumPy's kernels for runs of consecutive rows, none of which is empty."""

import math
from typing import Any

import numpy as np

Array = Any

_WIDE = 16
"""From this many columns on, gathering rows is faster than `reduceat`, which goes by column."""
_BLOCK_BYTES = 1 << 19


def reduced(combine: np.ufunc, array: Array, counts: Array, dtype: Any) -> Array:
    """Reduce each run of rows with the ufunc `combine`, computing in `dtype`."""
    starts = np.cumsum(counts) - counts
    if math.prod(array.shape[1:]) < _WIDE or not array.flags.c_contiguous or not len(counts):
        return combine.reduceat(array, starts, 0, dtype)
    longest = max(_BLOCK_BYTES // array[0].nbytes, 2)
    if counts.max() > longest:  # In stages, which also keeps the rounding errors of a sum small.
        pieces = -(-counts // longest)
        shorter = np.full(pieces.sum(), longest)
        shorter[np.cumsum(pieces) - 1] = (counts - 1) % longest + 1
        return reduced(combine, reduced(combine, array, shorter, dtype), pieces, dtype)
    # Runs of similar length are gathered into blocks that stay in the processor's cache.
    result = np.empty((len(counts), *array.shape[1:]), dtype)
    order, done = np.argsort(-counts), 0
    while done < len(order):
        width = counts[order[done]]
        runs, steps = order[done : done + longest // width], np.arange(width)[:, None]
        block = array.take(starts[runs] + np.minimum(steps, counts[runs] - 1), 0)
        if combine is np.add:
            block[steps >= counts[runs]] = 0
        result[runs] = combine.reduce(block, 0, dtype)
        done += len(runs)
    return result


def first_places(array: Array, tops: Array, counts: Array) -> Array:
    """For each run and column, return the first position that has the value in `tops`, even NaN."""
    is_top = array == np.repeat(tops, counts, 0)
    if (tops != tops).any():
        is_top |= array != array
    width = math.prod(array.shape[1:])
    hits = np.flatnonzero(is_top.reshape(len(array), width).T)  # Column after column.
    starts = (np.arange(width)[:, None] * len(array) + (np.cumsum(counts) - counts)).ravel()
    if len(hits) > len(starts):
        hits = hits[np.searchsorted(hits, starts)]
    return np.ascontiguousarray((hits - starts).reshape(width, len(counts)).T).reshape(tops.shape)
