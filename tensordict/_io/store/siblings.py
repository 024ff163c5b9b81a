"""Preventing a write from storing only part of a row.

A mapped array stays connected to its file even if the file is moved, but a non-tensor entry is
written by its path. After a store has been renamed, or some of its files have been replaced, a
write could therefore store a row's arrays without its non-tensor values, or the other way round.
"""

import os
from contextlib import suppress
from typing import Any

from tensordict._errors import EntryError
from tensordict._io.store.directory import Directory
from tensordict._system import system
from tensordict.backend._mapping import MemoryMap


def stamp_of(path: str) -> Any:
    """Return a value that changes whenever the file does, or None if the file is missing."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
    return None


class Siblings:
    """The arrays that were mapped for writing when a store was opened."""

    def __init__(self, files: Directory) -> None:
        self._root, self._status = files.root, os.stat(files.root)
        self._mappings = files.mappings

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mappings": []}

    def _is_in_place(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.stat(self._root), self._status)
        return False

    def check_not_moved(self, own: list[int]) -> None:
        """Raise if the store has been moved. `own` lists the addresses of the entry's mappings."""
        mappings = [mapping for ref in self._mappings if (mapping := ref()) is not None]
        addresses = [*own, *[mapping.address for mapping in mappings]]
        if not self._is_in_place() and not system.are_deleted(addresses):
            raise EntryError(
                f"The store has been moved away from {self._root}, so the value cannot be written "
                "to it. Nothing was written. Load the store from its new path."
            )

    def check_same_store(self, is_live: bool, written: list[MemoryMap]) -> None:
        """Raise if a write would change the store for some of its entries and not for others.

        Args:
            is_live: Whether the non-tensor entry that is being written still writes to the store.
            written: The mappings of the arrays that are written together with that entry.
        """
        for mapping in written:
            is_sibling = (mapping.path or "").startswith(os.path.join(self._root, ""))
            if is_sibling and mapping.is_shared and mapping.is_at(mapping.path) != is_live:
                raise EntryError(
                    f"Some files of the store at {self._root} have been replaced since it was "
                    "opened, so only a part of a row would be stored. Nothing was written. Call "
                    "memmap_refresh_() first."
                )
