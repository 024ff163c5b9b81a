"""Sending mapped and shared containers to other processes without their data.

Only `multiprocessing` and the chunks of `map` pickle this way. Any other pickle may outlive the
files and the shared memory, so it holds the values.

A queue pickles in a thread of its own. If that thread imported a module while another forked, the
child would wait for the module for ever. So this one is imported at the start, and imports little.
"""

import os
from typing import Any

import numpy as np

from tensordict import _io
from tensordict._core.node import Node
from tensordict._core.pickling import Call, _rebuild, as_memory, encode, pickles_as_usual, state_of
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import OnDisk, PartsOnDisk, UnbatchedOnDisk
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged, Store
from tensordict._errors import StoreError
from tensordict._plan.strides import Layout, packed
from tensordict._system import system
from tensordict._typing import Array, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of
from tensordict.backend._mapping import MemoryMap
from tensordict.backend._memory import carrier
from tensordict.backend._registry import backend_of, get_backend


def _open_file(path: str, size: int, is_shared: bool, inode: int, on_end: Any) -> MemoryMap:
    mapping = MemoryMap.open(path, size, "r+" if is_shared else "r")
    if mapping.status.st_ino != inode:
        raise StoreError(f"{path} was replaced while its container was being sent. Send it again.")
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
    """Return the addresses of the private mappings that are known to equal their files."""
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


def _parts(values: Array, sizes: Array, dims: Shape, layout: Layout, *how: Any) -> Any:
    native, is_shared = how
    return Ragged._public_class._over(Store(Parts(values, sizes, dims), is_shared), layout, native)


class Handles:
    """Encodes the entries of one container.

    Args:
        paths_only: Send memory that has no name by value. Only `multiprocessing` can pass it on.
    """

    def __init__(self, paths_only: bool = False) -> None:
        self._paths_only = paths_only
        self._unwritten: set[int] | None = None

    def _can_send(self, mapping: MemoryMap) -> bool:
        if self._paths_only and mapping.descriptor is not None:
            return False
        if mapping.descriptor is None and not mapping.is_at(mapping.path):
            return False  # A later save has replaced the file, so only we have its data.
        if not mapping.is_shared and self._unwritten is None:
            self._unwritten = _unwritten()
        return mapping.is_shared or mapping.address in (self._unwritten or ())

    def _handle(self, array: Array) -> Call | None:
        backend = backend_of(array)
        mapping = backend.mapping_of(array)
        if mapping is None or not self._can_send(mapping):
            return None
        host = backend.to_memory(array)
        offset, layout = host.ctypes.data - mapping.address, (host.shape, host.strides)
        return Call(_view, mapping, offset, layout, dtype_of(array), backend.name)

    def _array(self, backend: Backend, array: Array) -> Any:
        if backend.mapping_of(array) is None:
            return as_memory(backend, array) if self._paths_only else backend.for_process(array)
        return self._handle(array) or as_memory(backend, backend.contiguous([array])[0])

    def entry(self, entry: Any) -> Any:
        """Return the pickled form of an entry."""
        if isinstance(entry, NonTensor) and entry._is_shared:
            if self._paths_only and isinstance(entry._store, _io.sharing.BoardStore):
                return encode(entry)
            return Call(NonTensor, entry._store, entry._layout, entry.role)
        if isinstance(entry, OnDisk) and type(entry) in (OnDisk, PartsOnDisk):
            source, device = self.entry(entry.source), entry.device
            if isinstance(source, Call):
                name = None if device is None else entry.backend.device_name(device)
                return Call(_on_disk, type(entry), source, entry.backend.name, name)
        elif isinstance(entry, UnbatchedOnDisk) and self._mapping(entry.stored) is not None:
            return Call(UnbatchedOnDisk.of, self.entry(entry.stored), entry._shape)
        elif isinstance(entry, Ragged):
            # A run of rows needs only its own part of the table.
            is_run = entry._layout.is_packed()
            parts = entry._parts() if is_run else entry._store.parts
            if entry._is_shared or self._handle(parts.values) is not None:
                values = self._array(backend_of(parts.values), parts.values)
                layout = packed(entry._shape) if is_run else entry._layout
                how = (layout, entry._native, entry._is_shared)
                return Call(_parts, values, parts.sizes, parts.dims, *how)
        return encode(entry, self._array)

    def _mapping(self, entry: Any) -> MemoryMap | None:
        """Return the mapping that an array, or the buffer of an entry, would be sent as."""
        array = entry.source if type(entry) in (OnDisk, PartsOnDisk) else entry
        array = array._store.parts.values if isinstance(array, Ragged) else array
        mapping = None if isinstance(array, Entry) else backend_of(array).mapping_of(array)
        return mapping if mapping is not None and self._can_send(mapping) else None

    def covers(self, node: Node) -> bool:
        """Tell whether a container is dense, and all its arrays are in files that can be sent."""
        for _, inner in node._tree():
            if inner._members is not None:
                return False
            for entry in inner._data.values():
                if not isinstance(entry, (Node, NonTensor)):
                    mapping = self._mapping(entry)
                    if mapping is None or mapping.path is None:
                        return False
        return True

    def writable(self, node: Node) -> tuple[Any, bool]:
        """Find the arrays of a container that another process can write through a handle.

        Returns:
            A container of them, or None if there are none, and whether any is unnamed memory.
        """
        data, is_unnamed = {}, False
        for key, entry in node._data.items() if node._members is None else ():
            if isinstance(entry, Node):
                inner, has_unnamed = self.writable(entry)
                if inner is not None:
                    data[key], is_unnamed = inner, is_unnamed or has_unnamed
            elif not isinstance(entry, (Ragged, PartsOnDisk)):
                mapping = self._mapping(entry)
                if mapping is not None and mapping.is_shared:
                    data[key], is_unnamed = entry, is_unnamed or mapping.path is None
        return node._plain(data, node._shape) if data else None, is_unnamed


def _received(state: dict[str, Any], location: Any) -> Any:
    node = _rebuild(state)
    if location is not None:
        node._location = location
    return node


def send(node: Any, paths_only: bool = False) -> Any:
    """Reduce a container or a nested tensor for another process."""
    handles = Handles(paths_only)
    if isinstance(node, Ragged):
        handle = handles.entry(node)
        return (handle if isinstance(handle, Call) else node).__reduce__()
    if not pickles_as_usual(node):
        return node.__reduce__()
    location = node._location
    if location is not None and location.root is None and (paths_only or location.is_private):
        location = None  # It arrives as a copy.
    return _received, (state_of(node, handles.entry), location)


def by_path(value: Any) -> Any:
    """Reduce a value for a pickler other than that of `multiprocessing`, with files as paths."""
    if isinstance(value, MemoryMap):
        return send_mapping(value)
    return send(value, paths_only=True) if isinstance(value, (Node, Ragged)) else NotImplemented
