"""Allocations that hold several arrays, with padding between them."""

import weakref
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from tensordict.backend._spans import Span

_BY_ADDRESS: dict[int, "MemoryBlock"] = {}


class MemoryBlock:
    """Records which bytes between the arrays of one allocation belong to nobody.

    Neighbours can then be copied in one piece, padding included. The record lasts as long as
    the owner.

    Args:
        owner: What holds the memory: a NumPy vector of bytes, or a framework's storage.
        address: Where the memory starts.
        spans: Where each array starts and stops, in bytes from there.

    Attributes:
        owner: A weak reference to the owner.
        size: Where the last array stops.
        padding: For each offset at which padding starts, the offset of the next array.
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
