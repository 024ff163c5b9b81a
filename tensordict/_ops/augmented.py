"""Making `disk[key] += 1` update a store even when reading `disk[key]` returns a copy.

Python reads the entry, adds to it, and assigns the result. A memory-mapped array has already been
changed in place at that point. But on JAX, for a nested tensor and for a lazy stack, the read
returns a copy, which has to be written back. An ordinary `disk[key] = x` must not change the store,
and only the bytecode of the caller tells the two statements apart.
"""

import sys
from types import FrameType
from typing import Any

from tensordict._core.edit import read_nested
from tensordict._core.node import Node
from tensordict._core.outside import warn_if_lost
from tensordict._entries.base import Entry, full_shape
from tensordict._entries.ragged import is_native
from tensordict._errors import warn_user
from tensordict._keys import show
from tensordict._typing import Path, Shape
from tensordict.backend._mapping import LOSING_WRITES
from tensordict.backend._registry import find_backend


def _is_augmented_assignment() -> bool:
    """Tell whether the user's code is storing the result of an operator such as `+=`."""
    import dis  # Slow to import.

    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("tensordict."):
        frame = frame.f_back
    if frame is None:
        return False
    steps = [step for step in dis.get_instructions(frame.f_code) if step.offset <= frame.f_lasti]
    # SWAP and EXTENDED_ARG may come between the operator and the assignment, so skip them.
    *_, operator, store = [None, *[s for s in steps if s.opname not in ("SWAP", "EXTENDED_ARG")]]
    if operator is None or store is None or store.opname not in ("STORE_SUBSCR", "STORE_ATTR"):
        return False
    return operator.opname == "BINARY_OP" and operator.argrepr.endswith("=")


def _is_loaded(node: Node) -> bool:
    """Tell whether a container is the one loaded from a file, and not a view or a copy of it."""
    if node._location is not None or node._keys_are_stored:
        return True
    members = node._members
    return _is_loaded(members[0]) if members else False


def _dtype_and_shape(entry: Any) -> tuple[Any, Shape]:
    model: Any = entry._first_model() if isinstance(entry, Entry) else entry
    return model.dtype, full_shape(entry)


def written_back(node: Node, path: Path, value: Any) -> bool:
    """Write the result of `node[path] += x` into its store, or return False for any other case."""
    entry = node._find(path) if _is_loaded(node) else None
    if entry is None:
        return False
    is_copy = isinstance(entry, Entry) and entry._gives_copy_of_store
    if not (is_copy or LOSING_WRITES) or not _is_augmented_assignment():
        return False
    if not is_copy:
        warn_if_lost([entry])
        return False
    new = read_nested(value) if is_native(value) else value
    arrays = new._models([]) if isinstance(new, Entry) else [new]
    if not all((backend := find_backend(x)) and backend.is_concrete(x) for x in arrays):
        return False
    if _dtype_and_shape(new) != _dtype_and_shape(entry):
        if not node._keys_are_stored:
            warn_user(
                f"The result has a different dtype or shape from {show(path)}, so it is not "
                "written to the store. It only replaces the entry in this container. If that is "
                "what you want, use an ordinary assignment, as in td[key] = td[key] + x."
            )
        return False
    entry._check_read_exactly(path)
    container: Any = node
    container.set(path, new, inplace=True)
    return True
