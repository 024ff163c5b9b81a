"""What the entries have in common that keep one item for each element of the batch."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from tensordict._entries.base import Entry
from tensordict._errors import EntryError
from tensordict._plan.index import Index, checked_positions
from tensordict._plan.strides import Layout
from tensordict._typing import Array, Path, Shape
from tensordict.backend._mapping import MemoryMap
from tensordict.backend._transfer import are_on_device_of, peek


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

    @property
    def _writes_files(self) -> bool:
        """Whether `_write` calls the system, and so may fail after `_check_write` has passed."""
        return False

    def _check_same_store(self, mappings: list[MemoryMap]) -> None:
        """Raise if a write into this entry and one into `mappings` would reach different stores."""

    def _mapped_arrays(self) -> list[Array]:
        """Return the arrays that `_write` changes, if they may be mapped from a file."""
        return []

    def copy(self) -> Self:
        """Return an entry with its own store."""
        raise NotImplementedError

    def _apart(self) -> Self:
        """Like `copy`, but what can never change need not be read."""
        return self.copy()

    def _follow_views(self, views: list[dict[str, Any]], key: str) -> bool:
        if self._is_shared:  # Its views reach the store themselves.
            return False
        for data in views:
            if isinstance(data[key], Rows):  # Their items are shared only where the arrays are.
                data[key] = data[key]._apart()
        return True

    def _chosen(self, other: Self, mask_for: Callable[[Shape], Array], path: Path) -> Self:
        """Return this entry's items where a mask holds, and elsewhere those of `other`.

        `mask_for(shape)` gives the mask on the host, broadcast from the left.
        """
        raise NotImplementedError

    def _check_write(self, index: Index, value: Any) -> None:
        """Raise if `_write` would fail."""
        raise NotImplementedError

    def _write(self, index: Index, value: Any) -> None:
        """Write, into the store, an entry that has the shape of the selection."""
        raise NotImplementedError

    def _overwrite(self, index: Index, value: Any) -> None:
        """Like `_write`, and the memory of immutable arrays may be reused."""
        self._write(index, value)

    def _for_donation(self, uses: Mapping[int, int]) -> Self:
        """Return the entry with arrays that nothing else uses. `uses` counts by `id`."""
        return self


def read_positions(index: Index) -> bool:
    """Bring an index's arrays to the host, and tell whether all are there: traced ones are not."""
    if index.is_unread:
        hosts = [peek(array) for array in index.arrays]
        index.arrays = tuple(
            array if host is None else checked_positions(host, dim, size)
            for array, host, (dim, size) in zip(index.arrays, hosts, index.picked)
        )
        index.is_unread = False
    return all(isinstance(array, np.ndarray) for array in index.arrays)


def read_unless_on_device(index: Index, arrays: list[Array]) -> None:
    """Call `read_positions`, unless the index lies on the device of the arrays that it indexes."""
    if not all(
        isinstance(rows, np.ndarray) or are_on_device_of(arrays, rows) for rows in index.arrays
    ):
        read_positions(index)


def check_concrete(index: Index, what: str) -> None:
    """Read the positions of an index for `what`, a kind of entry, or raise if they are traced."""
    if not read_positions(index):
        raise EntryError(
            f"{what} cannot be indexed with a traced index, whose values are not known yet. "
            "Exclude the entry, or index it outside the compiled function."
        )
