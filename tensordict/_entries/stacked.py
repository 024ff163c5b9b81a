"""One key of a lazy stack, before anyone has asked for its value."""

from collections.abc import Callable
from typing import Any

from tensordict._entries.base import Entry


class Stacked(Entry):
    """The entries that the members of a lazy stack hold under one key.

    Finding, listing and moving keys passes it around, and so works whatever the shapes are.

    Attributes:
        entries: One for each member.
        dim: The dimension that they are stacked along.
    """

    __slots__ = ("_join", "dim", "entries")

    def __init__(self, entries: list[Any], dim: int, join: Callable[[], Any]) -> None:
        self.entries = entries
        self.dim = dim
        self._join = join

    def _stored(self) -> Any:
        """Stack the entries, or raise if their shapes differ."""
        return self._join()
