"""Telling whether tensors share memory."""

from collections.abc import Callable
from operator import add, attrgetter, gt

from torch import Tensor

from tensordict.backend import overlaps_any

Span = tuple[int, int]
_NBYTES = attrgetter("nbytes")


def _span_of(tensor: Tensor) -> Span:
    """Return a range of addresses that holds all the elements of a tensor."""
    if tensor.is_contiguous():
        start = tensor.data_ptr()
        return start, start + tensor.nbytes
    storage = tensor.untyped_storage()
    start = storage.data_ptr()
    return start, start + storage.nbytes()


def may_overlap(tensors: list[Tensor], are_contiguous: bool) -> bool:
    """Tell whether two of the tensors might share memory."""
    # Every write asks this, so each step is one pass in C.
    if are_contiguous:
        starts = list(map(Tensor.data_ptr, tensors))
        stops = list(map(add, starts, map(_NBYTES, tensors)))
    else:
        starts, stops = map(list, zip(*map(_span_of, tensors)))
    starts.sort()
    stops.sort()
    return any(map(gt, stops, starts[1:]))


def shares_with(tensors: list[Tensor]) -> Callable[[Tensor], bool]:
    """Return a test of whether a tensor might share memory with one of `tensors`."""
    overlaps = overlaps_any(map(_span_of, tensors))
    return lambda tensor: overlaps(_span_of(tensor))
