"""Moving all of a container's arrays into one block of memory."""

from collections.abc import Callable
from typing import Any

from tensordict._core.node import Node
from tensordict._core.schema import Replacement, build, describe
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import OnDisk
from tensordict._entries.schema import Dense, Level, Nested, Objects, Stack, Unbatched, items_in
from tensordict._io.location import Location
from tensordict._io.raw import Raw, typed
from tensordict._io.target import Target
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._plan.strides import packed
from tensordict._threads import in_threads
from tensordict._typing import Array, Path
from tensordict.backend._blocks import MemoryBlock

_ALIGNMENT = 64


class Block:
    """The layout of a container's arrays in one block of memory.

    Args:
        node: The container.
        native: Leave out the arrays that their framework can move to its own shared memory.
        stays: Called with each entry. Returns the entry to leave it where it is, or else None.

    Attributes:
        size: The size of the block, in bytes.
    """

    def __init__(self, node: Node, native: bool = False, stays: Replacement | None = None) -> None:
        self._node, self._description = node, describe(node, stays)
        self.size = 0
        # Keyed by `id`, so that an array that is under two keys is placed only once.
        self._places: dict[int, tuple[Raw, int, Path]] = {}
        self._has_left_out = False
        for path, item in items_in(self._description.schema):
            if isinstance(item, Dense | Unbatched | Nested):
                try:
                    self._place(self._description.buffers[item.buffer], native, path)
                except ENTRY_FAULTS as error:
                    raise at_key(error, path) from error

    def _place(self, array: Any, native: bool, path: Path) -> None:
        raw = Raw.of(array)
        if native and not isinstance(array, OnDisk) and raw.backend.share_memory([array]):
            self._has_left_out = True
        elif id(array) not in self._places:
            self._places[id(array)] = (raw, self.size, path)
            self.size += raw.nbytes + -raw.nbytes % _ALIGNMENT

    def copy_to(self, memory: Array, threads: int = 0) -> None:
        """Write the arrays into a NumPy vector of bytes, `threads` at a time."""

        def copy(key: int) -> None:
            raw, offset, path = self._places[key]
            try:
                raw.copy_to(memory[offset:])
            except ENTRY_FAULTS as error:
                raise at_key(error, path) from error

        in_threads(threads, copy, self._places)

    def container(
        self,
        memory: Array,
        location: Location,
        objects: Callable[[NonTensor, Path], NonTensor] | None = None,
    ) -> Any:
        """Return the container whose arrays view `memory`.

        `objects` is called with a copy of each non-tensor entry, and returns the entry to use.
        """
        target, views = Target.like(self._node), {}
        for key, (raw, offset, _) in self._places.items():
            host = typed(memory[offset : offset + raw.nbytes], raw.dtype, raw.shape)
            views[key] = target.array(host, raw.dtype, raw.backend.name)
        if self.size:
            spans = [(offset, offset + raw.nbytes) for raw, offset, _ in self._places.values()]
            # The constructor registers the block, so that its arrays can be copied in one piece.
            MemoryBlock(memory, memory.ctypes.data, spans)
        for path, item in items_in(self._description.schema):
            if isinstance(item, Level | Stack):
                item.location = location
            elif isinstance(item, Nested):
                item.is_fixed = True
            elif isinstance(item, Objects):
                entry = NonTensor(item.store, packed(item.shape), item.role).copy()
                entry = entry if objects is None else objects(entry, path)
                item.store, item.role = entry._store, entry.role
        result = build(self._description, lambda array: views.get(id(array), array))
        if self._node._device is not None and views and not self._has_left_out:
            target.settle(result)  # The arrays may have left their device.
        return result
