"""The part of a write that goes to files, where it can fail or vanish after all the checks."""

from collections.abc import Callable
from typing import Any

from tensordict._entries.base import Entry
from tensordict._entries.rows import Rows
from tensordict._plan.index import Index
from tensordict.backend._mapping import LOSING_WRITES, warn_of_lost_write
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


def warn_if_lost(targets: list[Any]) -> None:
    """Warn if one of the arrays or entries is mapped from a store that its writes do not reach."""
    for target in targets:
        if isinstance(target, Entry):
            arrays = target._mapped_arrays() if isinstance(target, Rows) else []
        else:
            arrays = [target]
        for array in arrays:
            mapping = backend_of(array).mapping_of(array)
            if mapping is not None and mapping.address in LOSING_WRITES:
                warn_of_lost_write(LOSING_WRITES[mapping.address])
                return
