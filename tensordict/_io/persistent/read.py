"""Reading the metadata of HDF5 and zarr into a schema."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tensordict._entries import non_tensor
from tensordict._entries.schema import Dense, Item, Level, Nested, Objects, Opaque, Stack, Unbatched
from tensordict._errors import StoreError
from tensordict._io import checks
from tensordict._io.persistent import layout
from tensordict._io.persistent.arrays import Handle
from tensordict._io.persistent.files import File
from tensordict._io.persistent.nested import Table
from tensordict._io.persistent.objects import ValueStore
from tensordict._io.persistent.unreadable import Unreadable
from tensordict._io.raw import DTYPE_NAME
from tensordict._io.store.names import FORMAT, OURS, check_version
from tensordict._keys import MAX_DEPTH
from tensordict._plan.dims import to_names, to_shape
from tensordict._typing import Names, Shape
from tensordict.backend._builtin import REFERENCE
from tensordict.backend._memory import carrier

_NUMBERS = "biufc"


class Buffer(NamedTuple):
    """An array of numbers in the file, the name of their dtype, and the backend they came from."""

    handle: Handle
    dtype: str
    backend: str


@dataclass
class Slot:
    """Where and how the entry for one key is stored.

    Attributes:
        name: The item's name in its group, which may differ from the key.
        place: The key's position among the keys, or -1 if the file does not record it.
        handles: The arrays that the entry reads. It is empty for a nested container.
        values: The store of a non-tensor entry.
        waiting: Another tool's array, which cannot be interpreted until the batch size is known.
            See `Reader.settled`.
    """

    name: str
    place: int
    handles: list[Handle] = field(default_factory=list)
    values: ValueStore | None = None
    waiting: Handle | None = None


@dataclass
class Contents:
    """What the reader found in a group. It is the `location` of the group's schema item.

    Attributes:
        group: The h5py or zarr group.
        slots: The slot of each key.
        stored: The batch size and dimension names that the file records for the group, or None.
        version: The format version of that record.
        compound: If the entries are the fields of a compound array in the group, that array.
    """

    group: Any
    slots: dict[str, Slot] = field(default_factory=dict)
    stored: tuple[Shape, Names | None] | None = None
    version: int = FORMAT
    compound: Handle | None = None


def _is_numbers(dtype: Any) -> bool:
    return dtype.kind in _NUMBERS and "h5py_opaque" not in (dtype.metadata or ())


class Reader:
    """Describes the groups and arrays of a file as schema items, which index into `buffers`."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.buffers: list[Buffer] = []

    def _ours(self, member: Any) -> dict[str, Any]:
        if isinstance(member, str):
            return {}
        ours: dict[str, Any] = self.file.attribute(member, OURS)
        check_version(ours.get("version", FORMAT), str(self.file))
        return ours

    def container(self, group: Any, depth: int) -> Level | Stack:
        """Return the schema item of a group. The caller must still check its batch size."""
        file, contents = self.file, Contents(group)
        if depth > MAX_DEPTH:
            raise StoreError(f"{file} has groups nested more than {MAX_DEPTH} levels deep.")
        with file.reading(group.name), file.guarding_members(group, exclusive=False):
            ours, level = self._ours(group), file.attribute(group, layout.LEVEL)
            contents.version = level.get("version", FORMAT)
            check_version(contents.version, str(file))
            if ours.get("kind") == layout.LAZY_STACK:
                return self._stack(contents, ours, level, depth)
            if ours.get("kind") is not None:
                raise ValueError(f"expected a container, but its kind is {ours['kind']!r}")
            shape = to_shape(level["batch_size"]) if level else ()
            names = to_names(level.get("names"), shape)
            contents.stored = (shape, names) if level else None
            entries = {}
            for key, slot, member in self._members(group):
                contents.slots[key] = slot
                item = self.item(group, member, slot, shape, depth)
                if item is not None:
                    entries[key] = item
        record = ours.get("record") if isinstance(ours.get("record"), str) else None
        return Level(shape, names, entries, record, location=contents)

    def _members(self, group: Any) -> list[tuple[str, Slot, Any]]:
        """Return the key, the slot and the h5py or zarr object of each member, in key order."""
        found = []
        for name, member in self.file.members(group):
            ours = self._ours(member)
            if name != layout.DRAFT:
                slot = Slot(name, int(ours.get("place", -1)))
                found.append((str(ours.get("key", name)), slot, member))
        return sorted(found, key=lambda row: row[1].place)

    def _stack(self, contents: Contents, ours: Any, level: Any, depth: int) -> Stack:
        group, dim = contents.group, ours["dim"]
        found = dict(self.file.members(group))
        members = [self.container(found[str(n)], depth + 1) for n in range(ours["members"])]
        names = tuple(level["names"]) if "names" in level else None
        item = checks.stack_item(members, dim, names[dim] if names else None, level["batch_size"])
        item.location, contents.stored = contents, (item.shape, names)
        return item

    def item(self, group: Any, member: Any, slot: Slot, shape: Shape, depth: int) -> Item | None:
        """Return the item of a member of a group, or None if it has to wait for the batch size."""
        file = self.file
        if isinstance(member, str):
            where = f"{group.name.rstrip('/')}/{slot.name} in {file}"
            return Opaque(Unreadable(f"{where} {member}", shape))
        with file.reading(member.name):
            ours = self._ours(member)
            if ours.get("kind") == layout.NESTED:
                return self._nested(member, ours, slot)
            if not hasattr(member, "dtype"):
                return self.container(member, depth + 1)
            handle = Handle(file, member)
            slot.handles.append(handle)
            if "role" in ours or layout.STACK in member.attrs or layout.ENCODED in member.attrs:
                return self._objects(ValueStore(handle, group, shape), slot, ours.get("role"))
            if not _is_numbers(member.dtype):
                slot.waiting = handle
                return None
            buffer = self._buffer(handle, ours)
            if ours.get("kind") == layout.UNBATCHED:
                return Unbatched(buffer, shape)
            return Dense(buffer)

    def _buffer(self, handle: Handle, ours: dict[str, Any]) -> int:
        dtype = ours.get("dtype", "")
        if not DTYPE_NAME.fullmatch(dtype) or carrier(dtype) != handle.dtype:
            dtype = handle.dtype.name
        self.buffers.append(Buffer(handle, dtype, ours.get("backend", REFERENCE)))
        return len(self.buffers) - 1

    def _objects(self, store: ValueStore, slot: Slot, role: Any = None) -> Objects:
        slot.values = store
        if store.is_column:
            role = non_tensor.STACK
        elif role not in (non_tensor.META, non_tensor.STACK):
            role = non_tensor.DATA
        return Objects(store.shape, store, role)

    def _nested(self, group: Any, ours: dict[str, Any], slot: Slot) -> Nested:
        members = dict(self.file.members(group))
        names = (layout.VALUES, layout.SHAPES, layout.OFFSETS)
        slot.handles += [Handle(self.file, members[name]) for name in names]
        values, sizes, offsets = slot.handles
        if not _is_numbers(values.dtype) or not sizes.dtype == offsets.dtype == np.int64:
            raise ValueError("the arrays of the nested tensor have the wrong dtypes")
        item = checks.nested_item(
            self._buffer(values, self._ours(values.array)),
            checks.valid_shape(ours["shape"]),
            checks.valid_shape(ours["dims"], lowest=-1),
            Table(sizes),
            Table(offsets) if sizes.shape[0] > checks.SHORT_TABLE else None,
            ours.get("native"),
            group.name,
        )
        if values.shape != item.buffer_shape:
            raise ValueError("the shapes of the nested tensor's rows do not match its values")
        return item

    # Other tools' arrays of strings, dates, compound elements and vectors of any length.

    def settled(self, group: Any, slot: Slot, level: Level, has_rows: bool) -> Item:
        """Return the item of a `waiting` array in a container whose batch size is final."""
        handle, slot.waiting = slot.waiting, None
        assert handle is not None
        with self.file.reading(handle.name):
            if has_rows:
                return self._rows(group, handle, slot, level)
            return self._objects(ValueStore(handle, group, level.shape), slot)

    def _rows(self, group: Any, handle: Handle, slot: Slot, level: Level) -> Item:
        if _is_numbers(handle.dtype):
            return Dense(self._buffer(handle, {}))
        if handle.dtype.names:
            return self._fields(group, handle, level)
        element = (handle.dtype.metadata or {}).get("vlen")
        if isinstance(element, np.dtype) and _is_numbers(element):
            self.buffers.append(Buffer(handle, element.name, REFERENCE))
            return Nested(len(self.buffers) - 1, handle.shape, (-1,), None, None, None)
        return self._objects(ValueStore(handle, group, handle.shape, is_column=True), slot)

    def _fields(self, group: Any, compound: Handle, level: Level) -> Level:
        contents, entries = Contents(group, compound=compound), {}
        for place, name in enumerate(compound.dtype.names):
            handle = Handle(self.file, compound.array, (*compound.fields, name))
            slot = contents.slots[name] = Slot(name, place, [handle])
            entries[name] = self._rows(group, handle, slot, level)
        return Level(level.shape, level.names, entries, location=contents)

    def field(self, group: Any, old: Slot, level: Level) -> tuple[Slot, Item]:
        """Return a new slot and a new schema item for a field of a compound array."""
        handle = Handle(self.file, old.handles[0].array, old.handles[0].fields)
        slot = Slot(old.name, old.place, [handle])
        return slot, self._rows(group, handle, slot, level)
