"""Consolidation: all the arrays of a container as views of one block."""

from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._core.schema import describe
from tensordict._entries.schema import Dense, Nested, items_in
from tensordict._io.location import CONSOLIDATED, Location
from tensordict._io.raw import Raw
from tensordict._io.relocate import Block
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
    return block.container(memory, Location(CONSOLIDATED, is_private=not node._locked))


def is_one_block(node: Node) -> bool:
    """Tell whether a container is consolidated, and its arrays still view the block or file."""
    location = node._location
    if location is None or location.kind != CONSOLIDATED:
        return False
    if location.root is None:
        return True  # It is locked, and unlocking forgets the location.
    schema, buffers = describe(node)
    for _, item in items_in(schema):
        if isinstance(item, Dense | Nested):
            raw = Raw.of(buffers[item.buffer])
            mapping = raw.mapping()
            if raw.nbytes and (mapping is None or mapping.path != location.root):
                return False
    return True
