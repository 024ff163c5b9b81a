"""Allocations that hold several arrays, with padding between them."""

import weakref
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from tensordict.backend._spans import Span

_BY_ADDRESS: dict[int, "MemoryBlock"] = {}


class MemoryBlock:
    """Records the padding between several arrays that share one allocation.

    An adapter can use this to copy adjacent arrays in a single transfer, padding included. The
    record exists for as long as `owner` does.

    Args:
        owner: The object that holds the memory: a NumPy vector of bytes, or a framework's storage.
        address: The address at which the memory starts.
        spans: The `(start, stop)` of each array, in bytes from `address`.

    Attributes:
        owner: A weak reference to the owner.
        size: The offset at which the last array ends.
        padding: Maps each offset at which padding starts to the offset of the next array.
    """

    def __init__(self, owner: Any, address: int, spans: Iterable[Span]) -> None:
        ordered = sorted(span for span in spans if span[0] < span[1])
        self.size = max((stop for _, stop in ordered), default=0)
        self.padding = {stop: start for (_, stop), (start, _) in pairwise(ordered) if stop < start}
        forget = _BY_ADDRESS.pop  # Globals may be gone at exit.
        self.owner = weakref.ref(owner, lambda _: forget(address, None))
        _BY_ADDRESS[address] = self

    @staticmethod
    def at(address: int) -> "MemoryBlock | None":
        """Return the block that starts at an address, if there is one."""
        return _BY_ADDRESS.get(address)
