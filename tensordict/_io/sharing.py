"""Moving containers to shared memory. The memory has no name, so it cannot outlive its users."""

import importlib
import os
import pickle
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.holding import Arrangement
from tensordict._entries.non_tensor import NonTensor, Store
from tensordict._entries.on_disk import UnbatchedOnDisk, ragged_in
from tensordict._entries.shared import SharedStore
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import EntryError
from tensordict._io.location import SHARED, Location
from tensordict._io.raw import Raw
from tensordict._io.relocate import Block
from tensordict._io.store.live import FileStore
from tensordict._keys import at_key
from tensordict._plan.strides import packed
from tensordict._system import system
from tensordict._threads import lock_across_forks
from tensordict._typing import Path
from tensordict.backend._mapping import MemoryMap, unnamed_file
from tensordict.backend._registry import backend_of

N = TypeVar("N", bound=Node)

# Otherwise, sending a descriptor would import these in the background thread of a queue.
# `_parallel/handles.py` explains why that must not happen.
for _module in ("hmac", "multiprocessing.connection", "multiprocessing.resource_sharer"):
    importlib.import_module(_module)

_HEADER = struct.Struct("<Q")
_THREADS = lock_across_forks()
"""A lock on the file excludes other processes. This lock excludes the threads of this process."""


class Board:
    """The non-tensor values of one shared container, in an unnamed file that processes share.

    The file holds a version number, followed by a pickle of all the values. Each write increments
    the version, so a reader unpickles the file only when it has changed.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._close = descriptor, os.close
        self._version, self._is_locked = 0, False
        self._stores: list[Store] = []

    def __del__(self) -> None:
        self._close(self.descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (system.sendable(self.descriptor),)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Exclude other threads and processes. The lock is reentrant."""
        with _THREADS:
            if self._is_locked:
                yield
                return
            with system.locked_for_process(self.descriptor):
                self._is_locked = True
                try:
                    yield
                finally:
                    self._is_locked = False

    def stores(self) -> list[Store]:
        """Return the current values of every entry, reading the file again if it has changed."""
        if system.read_at(self.descriptor, _HEADER.size, 0) != _HEADER.pack(self._version):
            with self.locked():
                data = system.read_at(self.descriptor, os.fstat(self.descriptor).st_size, 0)
            self._stores = pickle.loads(memoryview(data)[_HEADER.size :])
            (self._version,) = _HEADER.unpack_from(data)
        return self._stores

    def publish(self, stores: list[Store]) -> None:
        """Replace the values. The caller holds `locked`."""
        data, at = _HEADER.pack(self._version + 1) + pickle.dumps(stores), 0
        while at < len(data):
            at += system.write_at(self.descriptor, memoryview(data)[at:], at)
        self._stores, self._version = stores, self._version + 1


def _received(handle: Any) -> Board:
    return Board(system.received(handle))


class BoardStore(SharedStore):
    """The values of one non-tensor entry, which are at position `place` in a `Board`."""

    __slots__ = ("board", "place")

    def __init__(self, board: Board, place: int) -> None:
        self.board, self.place = board, place

    def __reduce__(self) -> tuple[Any, ...]:
        return BoardStore, (self.board, self.place)

    def current(self) -> Store:
        return self.board.stores()[self.place]

    def for_process(self, entry: NonTensor, by_path: bool) -> NonTensor | None:
        return None if by_path else entry

    def locked(self) -> Any:
        return self.board.locked()

    def check(self, new: Store, value: NonTensor) -> None:
        _check_picklable(value)

    def publish(self, new: Store) -> None:
        stores = list(self.board.stores())
        stores[self.place] = new
        self.board.publish(stores)


def _check_picklable(entry: NonTensor) -> None:
    try:
        pickle.dumps(entry.copy()._store)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise EntryError(
            f"The value cannot be pickled ({error}), so it cannot be shared with other processes. "
            "Use a value that can be pickled."
        ) from error


def _is_shared(entry: Any) -> bool:
    """Tell whether an entry is already in shared memory, or writes to a store."""
    if isinstance(entry, NonTensor):
        return entry._store.is_live if isinstance(entry._store, FileStore) else entry._is_shared
    if isinstance(entry, UnbatchedTensor):
        entry = entry.stored if isinstance(entry, UnbatchedOnDisk) else entry.data
    ragged = ragged_in(entry)
    mapping = Raw.of(entry if ragged is None else ragged._store.parts.values).mapping()
    if mapping is None or not mapping.is_shared:
        return False
    return mapping.path is None or mapping.is_at(mapping.path)


def _if_shared(entry: Any) -> Any:
    return entry if not isinstance(entry, Node) and _is_shared(entry) else None


def in_shared_memory(
    node: N, location: Location, zeros: bool = False, native: bool = False, keep: bool = False
) -> N:
    """Return a copy of a container whose arrays are views of one new block of shared memory.

    Args:
        node: The container.
        location: The `Location` to record on the result.
        zeros: Fill the arrays with zeros instead of copying their values.
        native: Let a framework that has its own shared memory move its arrays there instead.
        keep: Leave the entries that are in a store or in shared memory where they are.
    """
    stores: list[Store] = []
    boards: list[Board] = []

    def share(own: NonTensor, path: Path) -> NonTensor:
        if not location.follows:
            return own
        try:
            _check_picklable(own)
        except EntryError as error:
            raise at_key(error, path) from error
        if not own.is_single and own._store.items is None and native:
            own = NonTensor.column(own.flat(), own._shape)
        if not boards:
            boards.append(Board(unnamed_file()))
        stores.append(own._store)
        return NonTensor(BoardStore(boards[0], len(stores) - 1), packed(own._shape), own.role)

    block = Block(node, native, stays=_if_shared if keep else None)
    memory = MemoryMap.anonymous(block.size).bytes() if block.size else np.zeros(0, np.uint8)
    if not zeros:
        block.copy_to(memory)
    result: N = block.container(memory, location, share)
    for board in boards:
        board.publish(stores)
    return result


def shared_as_stored(node: N) -> N:
    """Return the shared form of a container, for `share_memory_`. A fused container stays fused."""
    location = Location(SHARED)
    stored = in_shared_memory(_stored_forms(node), location, native=True, keep=True)
    result: N = _held_like(node, stored)
    for _, inner in result._tree():
        inner._location = location
    return result


def _stored(node: Node) -> tuple[Node, Arrangement | None]:
    """Return `Holding.stored(node)`, which has a fused container's buffers as its entries.

    If the buffers' backend cannot view shared memory, return the container unchanged, so that its
    entries are shared one by one.
    """
    stored, arrangement = node._holding.stored(node)
    buffers = [] if arrangement is None else [stored._data[key] for key in arrangement.paths]
    if all(backend_of(buffer).maps_memory for buffer in buffers):
        return stored, arrangement
    return node, None


def _stored_forms(node: Node) -> Node:
    """Apply `_stored` to a container and to every container nested in it."""
    if node._members is not None:
        return node._restacked(list(map(_stored_forms, node._members)))
    stored = _stored(node)[0]
    data = {**stored._data}
    for (key,), child in stored._children():
        data[key] = _stored_forms(child)
    return stored._derive(data, stored._shape, stored._names)


def _held_like(model: Node, stored: Any) -> Any:
    """Undo `_stored_forms(model)` for a new container that was made from its result."""
    if model._members is not None:
        return stored._restacked(list(map(_held_like, model._members, stored._members)))
    own, arrangement = _stored(model)
    for (key,), child in own._children():
        stored._data[key] = _held_like(child, stored._data[key])
    if arrangement is None:
        return stored
    if any(stored._data[key] is not own._data[key] for key in arrangement.paths):
        return arrangement.assemble(model._derive({}, model._shape, None), stored)
    # The buffers were shared in place, so entries that the user holds remain valid views of them.
    buffers = [stored._data.pop(key) for key in arrangement.paths]
    return model._holding.convert(model, lambda *_: buffers, lambda *_: stored)
