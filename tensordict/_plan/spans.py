"""Arithmetic on runs of consecutive rows, whose starts and lengths are NumPy vectors."""

import numpy as np

from tensordict._typing import Array

_STEPS = np.arange(1 << 15)
_LITTLE_PADDING = 1 << 12
"""Up to this many rows, one padded block costs less than a call for each of several."""


def spans(starts: Array, counts: Array) -> Array:
    """Return the positions of runs of `counts` elements from `starts`, one run after another."""
    if len(counts) == 1:
        return np.arange(starts[0], starts[0] + counts[0])
    places = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    # Block by block, because a second array of this size costs more to allocate than to add.
    for start in range(0, len(places), len(_STEPS)):
        block = places[start : start + len(_STEPS)]
        block += _STEPS[: len(block)]
        block += start
    return places


def positions_in_runs(counts: Array) -> Array:
    """Return 0, 1, 2 and so on for each run, one run after another."""
    return spans(np.zeros_like(counts), counts)


def length_groups(counts: Array) -> list[tuple[Array, int]]:
    """Group runs so that padding each to the longest of its group at most doubles the rows.

    Returns:
        The numbers of the runs in each group, and its width. There is at least one group.
    """
    longest = int(counts.max(initial=1))
    if len(counts) * longest <= max(2 * int(counts.sum()), _LITTLE_PADDING):
        return [(np.arange(len(counts)), longest)]
    levels = np.frexp(np.maximum(counts - 1, 0))[1]
    groups = [np.flatnonzero(levels == level) for level in np.flatnonzero(np.bincount(levels))]
    return [(runs, int(counts[runs].max(initial=1))) for runs in groups]


def strided_spans(starts: Array, counts: Array, steps: Array | int) -> Array:
    """Like `spans`, with one distance between the positions, or one for each run."""
    if isinstance(steps, int):
        if steps == 1:
            return spans(starts, counts)
    else:
        steps = np.repeat(steps, counts)
    return np.repeat(starts, counts) + positions_in_runs(counts) * steps
