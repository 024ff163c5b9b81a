"""What the entries have in common that keep one item for each element of the batch."""

from typing import Any, Self

import numpy as np

from tensordict._entries.base import Entry
from tensordict._errors import EntryError
from tensordict._plan.index import Index
from tensordict._plan.strides import Layout


class Rows(Entry):
    """A strided view of a store of items, which are Python objects or arrays of any shape.

    It is a view wherever an array would be, so that a write through a slice or a transpose
    reaches the items of the same rows as it does the arrays.
    """

    __slots__ = ("_layout", "_shape")

    _layout: Layout

    @property
    def _is_shared(self) -> bool:
        """Whether the store is a file or shared memory, which a write must never copy."""
        return False

    def copy(self) -> Self:
        """Return an entry with its own store."""
        raise NotImplementedError

    def _check_write(self, index: Index, value: Any) -> None:
        """Raise if `_write` would fail."""
        raise NotImplementedError

    def _write(self, index: Index, value: Any) -> None:
        """Write, into the store, an entry that has the shape of the selection."""
        raise NotImplementedError


def is_traced(index: Index) -> bool:
    """Tell whether an index has arrays whose values cannot be read."""
    return not all(isinstance(array, np.ndarray) for array in index.arrays)


def check_concrete(index: Index, what: str) -> None:
    """Raise if `what`, a kind of entry, would have to follow a traced index."""
    if is_traced(index):
        raise EntryError(
            f"{what} cannot follow a traced index. "
            "Exclude the entry, or index it outside the compiled function."
        )
