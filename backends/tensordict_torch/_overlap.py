"""Telling whether tensors share memory.

Different storages can: each view of one NumPy array or of one mapped file gets its own. So these
compare ranges of addresses.
"""

from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate

from torch import Tensor

Span = tuple[int, int]


def span_of(tensor: Tensor) -> Span:
    """Return where the storage of a tensor starts and stops."""
    storage = tensor.untyped_storage()
    start = storage.data_ptr()
    return start, start + storage.nbytes()


def any_overlap(spans: list[Span]) -> bool:
    """Tell whether two spans might overlap."""
    reached = 0
    for start, stop in sorted(spans):
        if start < reached:
            return True
        reached = stop
    return False


def overlaps_any(tensors: list[Tensor]) -> Callable[[Tensor], bool]:
    """Return a test of whether a tensor might share memory with one of `tensors`."""
    spans = sorted(map(span_of, tensors))
    starts = [start for start, _ in spans]
    reached = [*accumulate([stop for _, stop in spans], max, initial=0)]

    def overlaps(tensor: Tensor) -> bool:
        start, stop = span_of(tensor)
        return start < reached[bisect_left(starts, stop)]

    return overlaps
