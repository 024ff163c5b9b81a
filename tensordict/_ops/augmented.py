"""Making `disk[key] += 1` reach a store where `disk[key]` is a copy.

Python reads the entry, adds to it, and assigns the result. A mapped array has changed in place by
then. A copy, as on JAX, of a nested tensor or from a lazy stack, has to be written back. But a
plain assignment must leave the store alone, and only the calling code shows which of the two it is.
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
    # The steps that are left out only prepare the store.
    *_, operator, store = [None, *[s for s in steps if s.opname not in ("SWAP", "EXTENDED_ARG")]]
    if operator is None or store is None or store.opname not in ("STORE_SUBSCR", "STORE_ATTR"):
        return False
    return operator.opname == "BINARY_OP" and operator.argrepr.endswith("=")


def _is_loaded(node: Node) -> bool:
    """Tell a container of a file from a view or a copy of one, which has its own keys."""
    if node._location is not None or node._keys_are_stored:
        return True
    members = node._members
    return _is_loaded(members[0]) if members else False


def _form(entry: Any) -> tuple[Any, Shape]:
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
    if _form(new) != _form(entry):
        if not node._keys_are_stored:
            warn_user(
                f"The result has another dtype or shape than {show(path)}, so it replaces that "
                "entry in this container, and does not reach the store. If that is what you want, "
                "assign it with =."
            )
        return False
    entry._check_read_exactly(path)
    container: Any = node
    container.set(path, new, inplace=True)
    return True
