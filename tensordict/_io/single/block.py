"""Consolidation: all the arrays of a container as views of one block."""

from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import OnDisk, ragged_in
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._io.location import CONSOLIDATED, Location
from tensordict._io.raw import Raw
from tensordict._io.relocate import Block, relocated
from tensordict._io.sharing import in_shared_memory


def in_one_block(node: Node, threads: int, share: bool, pin: bool) -> Any:
    """Return a copy of a container whose arrays view one new block of host memory."""
    if share:
        return in_shared_memory(node, Location(CONSOLIDATED))
    block = Block(node)
    memory = np.zeros(block.size, np.uint8)
    if pin:
        backend = node._home()
        memory = backend.to_memory(backend.pin_memory([backend.from_memory(memory, "uint8")])[0])
    block.copy_to(memory, threads)
    location = Location(CONSOLIDATED, is_private=not node._locked)
    return relocated(node, block, memory, lambda entry, _: entry.copy(), location)


def is_one_block(node: Node) -> bool:
    """Tell whether a container is still as it was consolidated."""
    location = node._location
    if location is None or location.kind != CONSOLIDATED:
        return False
    if location.root is None:
        return True  # It is locked, and unlocking forgets the location.
    for _, holder in node._holders():
        for entry in holder._data.values():
            if isinstance(entry, (Node, NonTensor, UnbatchedTensor)):
                continue
            ragged = ragged_in(entry)
            if type(entry) is not OnDisk and ragged is not None:
                entry = ragged._store.parts.values
            raw = Raw.of(entry)
            mapping = raw.mapping()
            if raw.nbytes and (mapping is None or mapping.path != location.root):
                return False
    return True
