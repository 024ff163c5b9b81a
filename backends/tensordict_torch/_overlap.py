"""Telling whether tensors share memory."""

from collections.abc import Callable

from torch import Tensor

from tensordict.backend import overlaps_any

Span = tuple[int, int]


def span_of(tensor: Tensor) -> Span:
    """Return where the storage of a tensor starts and stops."""
    storage = tensor.untyped_storage()
    start = storage.data_ptr()
    return start, start + storage.nbytes()


def shares_with(tensors: list[Tensor]) -> Callable[[Tensor], bool]:
    """Return a test of whether a tensor might share memory with one of `tensors`."""
    overlaps = overlaps_any(map(span_of, tensors))
    return lambda tensor: overlaps(span_of(tensor))
