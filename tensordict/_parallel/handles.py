"""Sending memory-mapped and shared containers to other processes as handles, without their data.

Only `multiprocessing` and the chunks of `map` are pickled this way. Any other pickle may outlive
the files and the shared memory, so it holds the values. To "reduce" an object here means to return
what its `__reduce__` would.

A `multiprocessing` queue pickles in a background thread. If that thread were importing a module
while another thread forked, the child would deadlock on the import lock. This module is therefore
imported at startup, and keeps its own imports few.
"""

import os
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._core.pickling import Call, _rebuild, as_memory, pickles_as_usual, state_of
from tensordict._entries.base import Entry
from tensordict._entries.json_column import JsonColumn
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import OnDisk, PartsOnDisk, UnbatchedOnDisk
from tensordict._entries.part_stores import Store
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged
from tensordict._entries.stored_parts import StoredParts
from tensordict._errors import StoreError
from tensordict._plan.strides import Layout, packed
from tensordict._system import system
from tensordict._typing import Array, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of
from tensordict.backend._mapping import MemoryMap, ReadOnlyMap
from tensordict.backend._memory import carrier
from tensordict.backend._registry import backend_of, get_backend


def _open_file(path: str, size: int, is_shared: bool, inode: int, on_end: Any) -> MemoryMap:
    mapping = MemoryMap.open(path, size, "r+" if is_shared else "r")
    if mapping.status.st_ino != inode:
        raise StoreError(
            f"{path} was replaced while its container was being sent to this process. Send the "
            "container again."
        )
    mapping.on_end = mapping.on_end or on_end
    return mapping


def _open_memory(handle: Any, size: int) -> MemoryMap:
    descriptor = system.received(handle)
    try:
        return MemoryMap.of_file(descriptor, size, None, True)
    finally:
        os.close(descriptor)


def send_mapping(mapping: MemoryMap) -> tuple[Any, ...]:
    """Reduce a mapping for another process."""
    if mapping.descriptor is not None:
        return _open_memory, (system.sendable(mapping.descriptor), mapping.size)
    how = (mapping.is_shared, mapping.status.st_ino, mapping.on_end)
    return _open_file, (mapping.path, mapping.size, *how)


def _view(mapping: MemoryMap, offset: int, layout: tuple[Shape, Shape], *kind: str) -> Array:
    dtype, backend = kind
    host = np.ndarray(layout[0], carrier(dtype), mapping.bytes(), offset, layout[1])
    return get_backend(backend).from_memory(host, dtype)


def _unwritten() -> set[int]:
    """Return the addresses of this process's mappings that have no privately modified pages."""
    found, start = set(), 0
    try:
        with open("/proc/self/smaps", "rb") as lines:
            for line in lines:
                field, value, *_ = line.split(None, 2)
                if not field.endswith(b":"):
                    start = int(field.partition(b"-")[0], 16)
                    found.add(start)
                elif field in (b"Anonymous:", b"Swap:") and value != b"0":
                    found.discard(start)
    except (OSError, ValueError):
        return set()
    return found


def _on_disk(kind: Any, source: Any, backend: str, device: str | None) -> OnDisk:
    owner = get_backend(backend)
    entry: OnDisk = kind(source, owner, None if device is None else owner.device(device))
    return entry


def _parts(values: Array, dims: Shape, sizes: Array, offsets: Array, file: str | None) -> Parts:
    if file is None:
        return Parts(values, sizes, dims)
    return StoredParts(values, np.asarray(sizes), dims, np.asarray(offsets), file)


def _nested(parts: Parts, is_shared: bool, layout: Layout, native: str | None) -> Any:
    return Ragged._public_class._over(Store(parts, is_shared), layout, native)


def _column(text: Array, spans: Array, file: str) -> JsonColumn:
    return JsonColumn(np.asarray(text), np.asarray(spans), file)


class Handles:
    """Encodes the entries of one container for pickling, as handles where possible.

    Args:
        paths_only: Send anonymous shared memory by value, because only `multiprocessing` can pass
            its file descriptor to another process.
    """

    def __init__(self, paths_only: bool = False) -> None:
        self._paths_only = paths_only
        self._unwritten: set[int] | None = None

    def _can_send(self, mapping: MemoryMap) -> bool:
        if self._paths_only and mapping.descriptor is not None:
            return False
        if mapping.descriptor is None and not mapping.is_at(mapping.path):
            return False  # A later save has replaced the file, so only we have its data.
        if mapping.is_shared or isinstance(mapping, ReadOnlyMap):
            return True
        if self._unwritten is None:
            self._unwritten = _unwritten()
        return mapping.address in self._unwritten

    def _handle(self, array: Array) -> Call | None:
        backend = backend_of(array)
        mapping = backend.mapping_of(array)
        if mapping is None or not self._can_send(mapping):
            return None
        host = backend.to_memory(array)
        offset, layout = host.ctypes.data - mapping.address, (host.shape, host.strides)
        return Call(_view, mapping, offset, layout, dtype_of(array), backend.name)

    def array(self, backend: Backend, array: Array) -> Any:
        """Return the object to pickle for an array: a handle if possible, else its values."""
        if backend.mapping_of(array) is None:
            return as_memory(backend, array) if self._paths_only else backend.for_process(array)
        return self._handle(array) or as_memory(backend, backend.contiguous([array])[0])

    def column(self, column: JsonColumn) -> tuple[Any, ...]:
        """Reduce a column of text, as a handle if the receiver can open its file."""
        text = self._handle(column.text)
        if text is None:
            return column.__reduce__()
        return _column, (text, self._handle(column.spans) or column.spans, column.file)

    def _objects(self, entry: NonTensor) -> Call | None:
        store: Any = entry._store
        if store.is_shared:
            sent = store.for_process(entry, self._paths_only)
        else:
            sent = entry._apart() if isinstance(store.items, JsonColumn) else None
        return None if sent is None else Call(NonTensor, sent._store, sent._layout, sent.role)

    def _stored_tables(self, parts: Parts) -> tuple[Call, Call, str] | None:
        """Return handles to a nested tensor's shapes and offsets, if both can be sent that way."""
        if not isinstance(parts, StoredParts):
            return None
        sizes, offsets = self._handle(parts.sizes), self._handle(parts.offsets)
        return None if sizes is None or offsets is None else (sizes, offsets, parts.file)

    def _ragged(self, entry: Ragged) -> Call | None:
        parts, layout = entry._store.parts, entry._layout
        if not entry._is_shared and self._handle(parts.values) is None:
            return None
        tables: Any = self._stored_tables(parts)
        if tables is None:
            if layout.is_packed():  # Consecutive rows need only their slice of the shapes.
                parts, layout = entry._parts(), packed(entry._shape)
            tables = (parts.run(0, len(parts.sizes)).sizes, None, None)
        values = self.array(backend_of(parts.values), parts.values)
        sent = Call(_parts, values, parts.dims, *tables)
        return Call(_nested, sent, entry._is_shared, layout, entry._native)

    def replacement(self, entry: Any) -> Any:
        """Return the object to pickle for an entry, or None to pickle the entry as usual."""
        if isinstance(entry, NonTensor):
            return self._objects(entry)
        if isinstance(entry, Ragged):
            return self._ragged(entry)
        if isinstance(entry, UnbatchedOnDisk):
            stored = self.replacement(entry.stored)
            return stored and Call(UnbatchedOnDisk.of, stored, entry._shape)
        if isinstance(entry, OnDisk) and type(entry) in (OnDisk, PartsOnDisk):
            is_ragged, device = isinstance(entry.source, Ragged), entry.device
            source = self._ragged(entry.source) if is_ragged else self._handle(entry.source)
            name = None if device is None else entry.backend.device_name(device)
            return source and Call(_on_disk, type(entry), source, entry.backend.name, name)
        return entry if isinstance(entry, Node) else None

    def _mapping(self, entry: Any) -> MemoryMap | None:
        """Return the memory map behind an array or an entry, if it can be sent as a handle."""
        array = entry.source if type(entry) in (OnDisk, PartsOnDisk) else entry
        array = array._store.parts.values if isinstance(array, Ragged) else array
        mapping = None if isinstance(array, Entry) else backend_of(array).mapping_of(array)
        return mapping if mapping is not None and self._can_send(mapping) else None

    def covers(self, node: Node) -> bool:
        """Tell whether a container has no lazy stacks, and all its rows can be sent as paths."""
        for _, inner in node._tree():
            if inner._members is not None:
                return False
            for entry in inner._data.values():
                if isinstance(entry, NonTensor):
                    store: Any = entry._store
                    if store.items is not None and not (store.is_shared and store.is_sent_unread()):
                        return False
                elif not isinstance(entry, Node):
                    mapping = self._mapping(entry)
                    if mapping is None or mapping.path is None:
                        return False
        return True

    def writable(self, node: Node) -> tuple[Any, bool]:
        """Find the arrays of a container that another process can write through a handle.

        Returns:
            A container with only those arrays (or None if there are none), and whether any of them
            is anonymous shared memory.
        """
        if node._members is not None:
            return None, False
        data, is_unnamed = {}, False
        for key, entry in node._data.items():
            if isinstance(entry, Node):
                inner, has_unnamed = self.writable(entry)
                if inner is not None:
                    data[key], is_unnamed = inner, is_unnamed or has_unnamed
            elif not isinstance(entry, (Ragged, PartsOnDisk)):
                mapping = self._mapping(entry)
                if mapping is not None and mapping.is_shared:
                    data[key], is_unnamed = entry, is_unnamed or mapping.path is None
        if not data:
            return None, False
        result = node._plain(data, node._shape)
        node._holding.lend(result)
        return result, is_unnamed


def _received(state: dict[str, Any], location: Any) -> Any:
    node = _rebuild(state)
    if location is not None:
        node._location = location
        # A fused container creates its nested containers itself, so they have no location yet.
        if "arrangement" in state and location.root is None:
            for _, inner in node._tree():
                inner._location = location
    return node


def send(node: Any, paths_only: bool = False) -> Any:
    """Reduce a container or a nested tensor for another process."""
    handles = Handles(paths_only)
    if isinstance(node, Ragged):
        handle = handles.replacement(node)
        return node.__reduce__() if handle is None else handle.__reduce__()
    if not pickles_as_usual(node):
        return node.__reduce__()
    location = node._location
    if location is not None and location.root is None and (paths_only or location.is_private):
        location = None  # It arrives as a copy.
    return _received, (state_of(node, handles.array, handles.replacement), location)


def send_column(column: JsonColumn) -> tuple[Any, ...]:
    """Reduce a column of text for another process."""
    return Handles().column(column)


def by_path(value: Any) -> Any:
    """Reduce a value for a pickler other than that of `multiprocessing`, with files as paths."""
    if isinstance(value, MemoryMap):
        return send_mapping(value)
    if isinstance(value, JsonColumn):
        return Handles(paths_only=True).column(value)
    return send(value, paths_only=True) if isinstance(value, (Node, Ragged)) else NotImplemented
