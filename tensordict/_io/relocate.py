"""Moving all of a container's arrays into one block of memory."""

from collections.abc import Callable
from typing import Any, TypeVar

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import OnDisk, ragged_in
from tensordict._entries.parts import Parts
from tensordict._entries.unbatched import UnbatchedTensor, unwrapped
from tensordict._io.location import Location
from tensordict._io.raw import Raw, typed
from tensordict._io.target import Target
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._threads import in_threads
from tensordict._typing import Array, Path

N = TypeVar("N", bound=Node)


class Block:
    """Where each array of a container goes in a block.

    Args:
        node: The container.
        native: Leave out the arrays that their framework can move to its own shared memory.
        alignment: What each offset is a multiple of.
        stays: Tells which entries remain as they are.

    Attributes:
        places: For the `id` of each entry, its array and its offset, or None if it is left out.
        size: The number of bytes.
    """

    def __init__(
        self,
        node: Node,
        native: bool = False,
        alignment: int = 64,
        stays: Callable[[Any], bool] = lambda entry: False,
    ) -> None:
        self.places: dict[int, tuple[Raw, int | None]] = {}
        self.size = 0
        self._paths: dict[int, Path] = {}
        for path, holder in node._holders():
            for key, entry in holder._data.items():
                if not isinstance(entry, (Node, NonTensor)) and id(entry) not in self.places:
                    try:
                        if not stays(entry):
                            self._place(entry, native, alignment)
                    except ENTRY_FAULTS as error:
                        raise at_key(error, (*path, key)) from error
                    self._paths[id(entry)] = (*path, key)

    def _place(self, entry: Any, native: bool, alignment: int) -> None:
        raw = Raw.of(unwrapped(entry))
        if native and not isinstance(entry, OnDisk) and raw.backend.share_memory([raw.array]):
            self.places[id(entry)] = (raw, None)
        else:
            self.places[id(entry)] = (raw, self.size)
            self.size += raw.nbytes + -raw.nbytes % alignment

    def copy_to(self, memory: Array, threads: int = 0) -> None:
        """Write the arrays into a NumPy vector of bytes, `threads` at a time."""

        def copy(key: int) -> None:
            raw, offset = self.places[key]
            try:
                if offset is not None:
                    raw.copy_to(memory[offset:])
            except ENTRY_FAULTS as error:
                raise at_key(error, self._paths[key]) from error

        in_threads(threads, copy, self.places)


def relocated(
    node: N,
    block: Block,
    memory: Array,
    objects: Callable[[NonTensor, Path], NonTensor],
    location: Location,
) -> N:
    """Return a container whose arrays view `memory`, with `objects` of its non-tensor entries."""
    target = Target.like(node)
    made: dict[int, Any] = {}  # One array under two keys stays one.

    def leaf(entry: Any) -> Any:
        if id(entry) not in block.places:
            return entry
        raw, offset = block.places[id(entry)]
        array, ragged = raw.array, ragged_in(entry)
        if offset is not None:
            host = typed(memory[offset : offset + raw.nbytes], raw.dtype, raw.shape)
            if isinstance(entry, UnbatchedTensor):
                return target.unbatched(host, raw.dtype, raw.backend.name, entry._shape)
            array = target.array(host, raw.dtype, raw.backend.name)
        if ragged is not None:
            sizes, dims = ragged._store.parts.sizes[ragged._ids().ravel()], ragged._store.parts.dims
            return target.parts(Parts(array, sizes, dims), ragged._shape, ragged._native, True)
        return UnbatchedTensor(array, entry._shape) if isinstance(entry, UnbatchedTensor) else array

    def rebuild(entry: Any, path: Path) -> Any:
        if isinstance(entry, NonTensor):
            return objects(entry, path)
        if not isinstance(entry, Node):
            if id(entry) not in made:
                made[id(entry)] = leaf(entry)
            return made[id(entry)]
        if entry._members is not None:
            result = entry._restacked([rebuild(member, path) for member in entry._members])
        else:
            data = {key: rebuild(inner, (*path, key)) for key, inner in entry._data.items()}
            result = entry._derive(data, entry._shape, entry._names)
        result._location = location
        return result

    result: N = rebuild(node, ())
    offsets = [at for _, at in block.places.values()]
    if node._device is not None and offsets and None not in offsets:
        target.settle(result)  # The arrays may have left their device.
    return result
