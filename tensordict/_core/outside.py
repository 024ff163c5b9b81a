"""The part of a write that goes to files, which can fail or be lost even after all checks pass."""

from collections.abc import Callable
from typing import Any

from tensordict._entries.base import Entry
from tensordict._entries.rows import Rows
from tensordict._errors import EntryError, warn_user
from tensordict._keys import at_key
from tensordict._plan.index import Index
from tensordict._typing import Path
from tensordict.backend._mapping import LOSING_WRITES, MemoryMap
from tensordict.backend._registry import backend_of

Write = tuple[Rows, Index, Any]


def write_or_undo(writes: list[Write], rest: Callable[[], None]) -> None:
    """Carry out the writes that the system may refuse, and then the `rest`, which it cannot.

    No check can rule out a full disk. So after an error, the values that were there are put back.
    """
    undo: list[Write] = []
    try:
        for entry, index, value in writes:
            undo.append((entry, index, entry._planned(index).copy()))
            entry._write(index, value)
        rest()
    except BaseException as error:
        for entry, index, old in reversed(undo):
            try:
                entry._write(index, old)
            except Exception as second:
                error.add_note(f"Some old values may not have been put back: {second}")
        raise


def _mappings(targets: list[Any]) -> list[MemoryMap]:
    """Return the files and the shared memory that some arrays or entries view."""
    arrays = []
    for target in targets:
        if isinstance(target, Rows):
            arrays += target._mapped_arrays()
        elif not isinstance(target, Entry):
            arrays.append(target)
    found = [backend_of(array).mapping_of(array) for array in arrays]
    return [mapping for mapping in found if mapping is not None]


def check_rows_stay_whole(targets: list[Any], path_at: Callable[[int], Path]) -> None:
    """Raise if a write would reach a store with some of its targets, and miss it with others."""
    mappings = None
    for place, target in enumerate(targets):
        if isinstance(target, Rows) and target._writes_files:
            mappings = _mappings(targets) if mappings is None else mappings
            try:
                target._check_same_store(mappings)
            except EntryError as error:
                raise at_key(error, path_at(place)) from None


def warn_if_lost(targets: list[Any]) -> None:
    """Warn if one of the arrays or entries is mapped from a store that its writes do not reach."""
    for mapping in _mappings(targets):
        if mapping.address in LOSING_WRITES:
            warn_user(LOSING_WRITES[mapping.address])
            return
