"""Turning a store's index into containers."""

from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.parts import Parts, buffer_shape
from tensordict._entries.shared import FixedStore
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import StoreError
from tensordict._io.location import Location
from tensordict._io.raw import typed
from tensordict._io.records import record_class
from tensordict._io.store.directory import Directory, Files
from tensordict._io.store.index import ArrayFile, Item, Level, Objects, PartsFile, Stack
from tensordict._io.store.live import FileStore
from tensordict._io.store.names import META, joined
from tensordict._io.store.values import decoded
from tensordict._io.target import Target
from tensordict._keys import at_key
from tensordict._plan.strides import packed
from tensordict._typing import Array, Path, Shape


class Builder:
    """Maps the arrays of a store and reads its other values.

    Args:
        files: The store.
        target: Where the data goes.
        location: What the containers remember of the store. None if nothing.
        allow_pickle: Whether values may be unpickled.
        classes: Record classes by their stored names, which go before any others.
    """

    def __init__(
        self,
        files: Files,
        target: Target,
        location: Location | None,
        allow_pickle: bool,
        classes: dict[str, type] | None = None,
    ) -> None:
        self.files = files
        self.target = target
        self.location = location
        self.allow_pickle = allow_pickle
        self.classes = classes or {}
        self._writes = location is not None and location.writes

    def result(self, item: Level | Stack | Objects) -> Any:
        """Return what users get for the root of a store."""
        entry = self.entry(item, ())
        if isinstance(entry, NonTensor):
            return self.target.node({}, entry._shape, None)._exposed(entry)
        self.target.settle(entry)
        return entry

    def entry(self, item: Item, path: Path) -> Any:
        """Return what a container stores for an item."""
        if isinstance(item, Level):
            return self._level(item, path)
        if isinstance(item, Stack):
            return self._stack(item, path)
        if isinstance(item, Objects):
            return self._objects(item)
        try:
            return self._parts(item) if isinstance(item, PartsFile) else self._array(item)
        except (TypeError, OverflowError) as error:
            raise at_key(error, path) from error

    def _host(self, item: ArrayFile, shape: Shape) -> Array:
        size = item.nbytes
        memory = self.files.map(item.name, size) if size else np.zeros(0, np.uint8)
        return typed(memory, item.dtype, shape)

    def _array(self, item: ArrayFile) -> Any:
        host = self._host(item, item.shape)
        if item.is_unbatched:
            return self.target.unbatched(host, item.dtype, item.backend, ())
        return self.target.array(host, item.dtype, item.backend)

    def _parts(self, item: PartsFile) -> Any:
        file = item.values
        host = self._host(file, buffer_shape(item.sizes, item.dims))
        parts = Parts(self.target.array(host, file.dtype, file.backend), item.sizes, item.dims)
        return self.target.parts(parts, item.shape, item.native, self._writes)

    def _objects(self, item: Objects) -> NonTensor:
        store, shape = decoded(self.files, item, self.allow_pickle)
        if self.location is not None and isinstance(self.files, Directory):
            store = FileStore(self.location, item, store, shape)
        elif self.location is not None:
            store = FixedStore(store)
        return NonTensor(store, packed(shape), item.role)

    def _located(self, node: Node, item: Level | Stack) -> Node:
        if self.location is not None:
            node._location = self.location._replace(folder=item.folder)
        return node

    def _level(self, item: Level, path: Path) -> Node:
        data = {key: self.entry(inner, (*path, key)) for key, inner in item.entries.items()}
        for key, entry in data.items():
            if isinstance(entry, UnbatchedTensor):
                data[key] = entry._fitted(item.shape)
        for key, value in (item.fields or {}).items():
            if value is not None:
                data.setdefault(key, NonTensor.constant(value, item.shape))
        cls = None
        if item.record is not None:
            try:
                cls = record_class(item.record, data, self.classes.get(item.record))
            except StoreError as error:
                where = self.files.where(joined(item.folder, META))
                raise StoreError(f"{where} {error}") from None
        return self._located(self.target.node(data, item.shape, item.names, cls), item)

    def _stack(self, item: Stack, path: Path) -> Node:
        if item.members:
            members = [self.entry(member, path) for member in item.members]
            return self._located(Node._stack_class._of(members, item.dim, item.name), item)
        node = object.__new__(Node._stack_class)
        node._shape, node._stack_dim, node._stack_name = item.shape, item.dim, item.name
        return self._located(node, item)
