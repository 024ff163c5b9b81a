"""Making `disk[key] += 1` reach a store where `disk[key]` is a copy.

Python reads the entry, adds to it, and assigns the result. A mapped array has changed in place by
then. A copy, as on JAX or from a lazy stack, has to be written back. But a plain assignment must
leave the store alone, and only the calling code shows which of the two this is.
"""

import sys
from types import FrameType
from typing import Any

from tensordict._core.node import Node
from tensordict._core.write import Writer
from tensordict._entries.base import Entry
from tensordict._keys import to_key
from tensordict._plan.index import whole
from tensordict._typing import Path


def _is_augmented_assignment() -> bool:
    """Tell whether the user's code is storing the result of an operator such as `+=`."""
    import dis  # Slow to import.

    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("tensordict."):
        frame = frame.f_back
    last = None
    for step in () if frame is None else dis.get_instructions(frame.f_code):
        if frame is not None and step.offset >= frame.f_lasti:
            is_store = step.opname in ("STORE_SUBSCR", "STORE_ATTR")
            return (
                is_store
                and last is not None
                and last.opname == "BINARY_OP"
                and last.argrepr.endswith("=")
            )
        if step.opname not in ("SWAP", "EXTENDED_ARG"):  # These only prepare the store.
            last = step
    return False


def written_back(node: Node, path: Path, value: Any) -> bool:
    """Write the result of `node[path] += x` into its store, or return False for any other case."""
    entry = node._find(path)
    if not (isinstance(entry, Entry) and entry._gives_copy_of_store and _is_augmented_assignment()):
        return False
    entry._check_read_exactly(path)
    writer = Writer(node, whole(node._shape))
    writer.write(node, writer.lined_up(node, {to_key(path): value}), ())
    writer.commit()
    return True
