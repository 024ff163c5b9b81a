"""HDF5 and zarr groups as the mapping that holds a container's entries."""

from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._core.schema import Builder, Description, describe
from tensordict._core.write import Writer
from tensordict._entries.base import Entry, array_shape, full_shape, kind_name
from tensordict._entries.non_tensor import NonTensor, Store
from tensordict._entries.schema import Item, Level, Nested, Stack, Unbatched
from tensordict._errors import EntryError, StoreError
from tensordict._io.persistent.arrays import Dataset, Handle, Window
from tensordict._io.persistent.files import File
from tensordict._io.persistent.layout import DRAFT, LEVEL, level_of, name_for
from tensordict._io.persistent.nested import NestedDataset
from tensordict._io.persistent.objects import ValueStore
from tensordict._io.persistent.opening import Opening
from tensordict._io.persistent.read import Buffer, Contents, Reader, Slot
from tensordict._io.persistent.unbatched import UnbatchedDataset
from tensordict._io.persistent.unreadable import Unreadable
from tensordict._io.persistent.write import key_fields, write_item
from tensordict._keys import show
from tensordict._plan.dims import compact, resized
from tensordict._plan.index import whole
from tensordict._plan.strides import packed
from tensordict._typing import Names, Path, Shape
from tensordict.backend._casts import dtype_of
from tensordict.backend._memory import carrier
from tensordict.backend._registry import host_backend


class FileBuilder(Builder):
    """Turns the schema items of its `reader` into entries whose data stays in the file."""

    def __init__(self, file: File, opening: Opening) -> None:
        self.reader, self._opening = Reader(file), opening
        super().__init__(self.reader.buffers, self._dataset)

    def _dataset(self, buffer: Buffer) -> Dataset:
        like = host_backend().from_memory(np.zeros(0, carrier(buffer.dtype)), buffer.dtype)
        target = self._opening.target
        backend = target.backend_for(buffer.backend)
        return Dataset(Window(buffer.handle), like, backend, target._native(backend))

    def entry(self, item: Item, path: Path) -> Any:
        match item:
            case Nested():
                return NestedDataset.of(item, self._array(item.buffer, path))
            case Unbatched():
                return UnbatchedDataset.of(self._array(item.buffer, path), item.shape)
        return super().entry(item, path)

    def filled(self, node: Any, item: Level, path: Path) -> Node:
        """Initialise an empty `PersistentTensorDict` as the container for an item."""
        entries = {key: self.entry(inner, (*path, key)) for key, inner in item.entries.items()}
        group = self._group(item, entries, path)
        return self._placed(node, group, _data=group, _shape=item.shape, _names=item.names)

    def _level(self, item: Level, path: Path) -> Node:
        cls = Node._persistent_class._class_for(self._opening.class_of(item), is_stack=False)
        return self.filled(object.__new__(cls), item, path)

    def _stack(self, item: Stack, path: Path) -> Node:
        members = [self.entry(member, path) for member in item.members]
        record = members[0]._class_of_stack(members)._dense_class if members else None
        node: Node = object.__new__(Node._persistent_class._class_for(record, is_stack=True))
        along = {"_stack_dim": item.dim, "_own_name": item.name}
        group = self._group(item, {}, path)
        return self._placed(node, group, _held=members, _shape=item.shape, **along)

    def _group(self, item: Level | Stack, entries: dict[str, Any], path: Path) -> "Group":
        cls = Group if item.location.compound is None else Compound
        return cls(self.reader.file, item, entries, self._opening, path)

    def _placed(self, node: Node, group: "Group", **state: Any) -> Node:
        target = self._opening.target
        vars(node).update(state, _group=group)  # `__setattr__` would write to the file.
        node._device, node._backend, node._level = target.device, target.pinned, len(group.path)
        return node


def _is_same_entry(old: Any, new: Any) -> bool:
    """Tell whether `new` is `old`, possibly adapted to a new batch size.

    Assigning such an entry needs no write, because `Group.describe` stores the batch size.
    """
    if isinstance(old, NonTensor) and isinstance(new, NonTensor) and old is not new:
        return old.role == new.role and old._holds(new) and old._shape == new._shape
    if isinstance(old, UnbatchedDataset):
        return old.is_same_as(new)
    if isinstance(old, Unreadable) and isinstance(new, Unreadable):
        return old.message == new.message
    return old is new


class Group(MutableMapping[str, Any]):
    """The entries of a group. Setting or removing one changes the file.

    Attributes:
        group: The h5py or zarr group.
        stored: The batch size and dimension names that the file records for the group, or None.
    """

    def __init__(
        self, file: File, item: Level | Stack, entries: dict[str, Any], opening: Opening, path: Path
    ) -> None:
        contents: Contents = item.location
        self.file, self.opening, self.path = file, opening, path
        self.group, self.stored, self.shape = contents.group, contents.stored, item.shape
        self.is_removed = False
        self._contents, self._slots, self._entries = contents, contents.slots, entries
        self._taken = {file.folded(slot.name) for slot in self._slots.values()}
        self._next = max([slot.place + 1 for slot in self._slots.values()], default=0)
        for key, entry in [*entries.items()]:
            self._register(key, self._slots[key], entry)

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._entries)

    def _register(self, key: str, slot: Slot, entry: Any) -> None:
        self._slots[key], self._entries[key] = slot, entry
        if slot.values is not None:
            slot.values.replace = partial(self._replace_values, key)

    def address(self) -> tuple[str, Path]:
        """Return the name of a group in the file, and the key path from it to these entries."""
        return self.group.name, ()

    # Opening.

    def waiting(self) -> dict[str, Shape]:
        """Return the shapes of the arrays that become entries only in `settle`."""
        slots = self._slots.items()
        return {key: slot.waiting.shape for key, slot in slots if slot.waiting is not None}

    def settle(self, names: Names | None) -> None:
        """Add the entries that depend on the batch size. Call it once the batch size is final."""
        waiting, batch = self.waiting(), self.shape
        builder, level = FileBuilder(self.file, self.opening), Level(batch, names, {})
        # Without batch dimensions, an array is a column if it is as long as another entry.
        siblings = [array_shape(entry) for entry in self._entries.values()]
        starts = {batch} if batch else {shape[:1] for shape in siblings if shape}
        for key, shape in waiting.items():
            has_rows = self.opening.as_stack and shape[: len(batch) or 1] in starts
            item = builder.reader.settled(self.group, self._slots[key], level, has_rows)
            self._register(key, self._slots[key], builder.entry(item, (*self.path, key)))
        self._entries = {key: self._entries[key] for key in self._slots}

    # Changing.

    def describe(self, shape: Shape, names: Names | None) -> None:
        """Record a new batch size or new names, and write them if the file is writable."""
        self.shape = shape
        for key, slot in self._slots.items():
            store = slot.values
            if store is None or store.is_column or store.shape == shape:
                continue
            if self._entries[key].is_single:
                store.shape = shape
                self._entries[key] = NonTensor(store, packed(shape), self._entries[key].role)
        self.file.pending.pop(self.group.name or "", None)
        if self.stored != (shape, names) and not self.is_removed:
            names = compact(resized(names, len(shape)))
            attributes = level_of(shape, names, self._contents.version)
            self.file.pending[self.group.name] = (self, attributes)
            if self.file.writable and not self.file.is_closed:
                self.commit()

    def commit(self) -> None:
        """Write the pending batch sizes and names of all the groups in the file."""
        self.file.check(write=True)
        while self.file.pending:
            _, (owner, attributes) = self.file.pending.popitem()
            if not owner.is_removed:
                self.file.annotate(owner.group, attributes)
                names = attributes[LEVEL].get("names")
                owner.stored = owner.shape, names and tuple(names)
        self.file.flush()

    def _check_changeable(self) -> None:
        self.file.check(write=True)
        if self.is_removed:
            raise StoreError(
                f"Cannot change the keys of {show(self.path)}, because it is no longer in "
                f"{self.file}: it was removed or replaced. Call copy() on it, and change the copy."
            )

    def _remove(self, key: str) -> None:
        """Remove an entry from the file. Existing references to the entry keep their data."""
        slots, entry = [self._slots[key]], self._entries[key]
        inner: Any
        if isinstance(entry, Node):
            for _, inner in entry._tree():
                inner._group.is_removed = True
                slots += inner._group._slots.values()
        handles: list[Handle] = [handle for slot in slots for handle in slot.handles]
        self.file.remove(self.group, slots[0].name, handles)

    def __delitem__(self, key: str) -> None:
        self._check_changeable()
        name = self._slots[key].name
        self.file.check_removable(self.group, name)
        self._remove(key)
        self._taken.discard(self.file.folded(name))
        del self._entries[key], self._slots[key]
        self.file.flush()

    def __setitem__(self, key: str, entry: Any) -> None:
        if not _is_same_entry(self._entries.get(key), entry):
            self._set(key, entry)
        elif self._slots[key].values is None:
            self._entries[key] = entry

    def _set(self, key: str, entry: Any) -> None:
        path = (*self.path, key)
        description = describe(entry, path=path)
        slot = self._store(key, description)
        builder = FileBuilder(self.file, self.opening.for_new(description.schema))
        member = self.group[slot.name]
        item = builder.reader.item(self.group, member, slot, self.shape, len(self.path))
        assert item is not None
        self._register(key, slot, builder.entry(item, path))
        self._next = max(self._next, slot.place + 1)

    def _store(self, key: str, description: Description) -> Slot:
        """Write an entry to the file. If that fails, the key's old entry is unchanged."""
        self._check_changeable()
        file, path, old = self.file, (*self.path, key), self._slots.get(key)
        if old is None:
            name, place = name_for(file, key, self._taken), self._next
        else:
            name, place = old.name, old.place
            file.check_removable(self.group, name)
        draft = name if old is None else DRAFT
        ours = key_fields(key, name, place)
        try:
            if old is not None and DRAFT in self.group:
                del self.group[DRAFT]
            write_item(file, self.group, draft, description, ours, path)
        except BaseException:
            with suppress(KeyError):
                del self.group[draft]
            raise
        if old is not None:
            self._remove(key)
            if not file.rename(self.group, draft, name):
                write_item(file, self.group, name, description, ours, path)
                del self.group[draft]
        self._taken.add(file.folded(name))
        self.commit()
        return Slot(name, place)

    def _replace_values(self, key: str, store: ValueStore, new: Store) -> Any:
        if key not in self._slots or self._slots[key].values is not store:
            raise StoreError(
                f"Cannot write into {show((*self.path, key))}, because it is no longer in "
                f"{self.file}: it was removed or replaced. Call clone(), and write into the clone."
            )
        entry = NonTensor(new, packed(store.shape), self._entries[key].role)
        return self.group[self._store(key, describe(entry)).name]


def _form(entry: Any) -> tuple[str, Shape, list[str]]:
    arrays = entry._models([]) if isinstance(entry, Entry) else [entry]
    return kind_name(entry), full_shape(entry), [dtype_of(array) for array in arrays]


class Compound(Group):
    """The fields of an array with a compound dtype, which can be written but not rearranged."""

    def _register(self, key: str, slot: Slot, entry: Any) -> None:
        self._slots[key], self._entries[key] = slot, entry

    def address(self) -> tuple[str, Path]:
        handle: Any = self._contents.compound
        return self.group.name, self.path[-1 - len(handle.fields) :]

    def describe(self, shape: Shape, names: Names | None) -> None:
        self.shape = shape

    def _refusal(self, key: str) -> EntryError:
        return EntryError(
            f"Cannot add, remove or reshape {show((*self.path, key))}, or change its dtype: "
            f"{show(self.path)} has a compound type in {self.file}. Write into the field with "
            f"set_(), or first replace {show(self.path)} by a clone() of it."
        )

    def __delitem__(self, key: str) -> None:
        raise self._refusal(key)

    def _set(self, key: str, entry: Any) -> None:
        """Overwrite a field in place. Existing references to the old entry keep their data."""
        self._check_changeable()
        old = self._entries.get(key)
        if old is None or isinstance(old, Node) or _form(old) != _form(entry):
            raise self._refusal(key)
        builder, path = FileBuilder(self.file, self.opening), (*self.path, key)
        slot, item = builder.reader.field(self.group, self._slots[key], Level(self.shape, None, {}))
        (handle,) = self._slots[key].handles
        before, new = handle.read(()), builder.entry(item, path)
        holder = self.opening.target.node({key: new}, self.shape, None)
        writer = Writer(holder, whole(self.shape))
        writer.write(holder, {key: entry}, self.path)
        writer.commit()
        handle.detach(before)
        self._register(key, slot, new)
