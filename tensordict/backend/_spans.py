"""Telling from ranges of addresses whether arrays share memory.

Comparing the owners of the memory is not enough: each DLPack import of one array, and each view
of one mapped file, has an owner of its own.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import accumulate

Span = tuple[int, int]
"""The address at which a range of memory starts, and the first one after it."""


def any_overlap(spans: Iterable[Span]) -> bool:
    """Tell whether two ranges of addresses overlap."""
    reached = 0
    for start, stop in sorted(spans):
        if start < reached:
            return True
        reached = stop
    return False


def overlaps_any(spans: Iterable[Span]) -> Callable[[Span], bool]:
    """Return a test of whether a range of addresses overlaps one of `spans`."""
    ordered = sorted(spans)
    starts = [start for start, _ in ordered]
    reached = [*accumulate([stop for _, stop in ordered], max, initial=0)]
    return lambda span: span[0] < reached[bisect_left(starts, span[1])]
