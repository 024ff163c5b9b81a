"""Detecting shared memory by comparing address ranges.

Comparing the objects that own the memory is not enough: each DLPack import of one array, and each
view of one mapped file, has a different owner.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import accumulate

Span = tuple[int, int]
"""A range of memory addresses, as `(start, stop)`. `stop` is not included."""


def any_overlap(spans: Iterable[Span]) -> bool:
    """Tell whether any two address ranges `(start, stop)` overlap. `stop` is not included.

    Example:
        >>> from tensordict.backend import any_overlap
        >>> any_overlap([(0, 8), (8, 16)])
        False
    """
    reached = 0
    for start, stop in sorted(spans):
        if start < reached:
            return True
        reached = stop
    return False


def overlaps_any(spans: Iterable[Span]) -> Callable[[Span], bool]:
    """Return a function that tells whether an address range overlaps any of `spans`.

    Example:
        >>> from tensordict.backend import overlaps_any
        >>> is_in_use = overlaps_any([(0, 8), (16, 24)])
        >>> is_in_use((4, 12))
        True
    """
    ordered = sorted(spans)
    starts = [start for start, _ in ordered]
    reached = [*accumulate([stop for _, stop in ordered], max, initial=0)]
    return lambda span: span[0] < reached[bisect_left(starts, span[1])]
