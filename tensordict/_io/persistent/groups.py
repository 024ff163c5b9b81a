"""Groups of HDF5 and zarr as the entries of a container."""

from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.non_tensor import DATA, META, NonTensor, Store
from tensordict._entries.non_tensor import STACK as COLUMN
from tensordict._errors import StoreError
from tensordict._io.persistent.arrays import Dataset, Handle, Window
from tensordict._io.persistent.files import File
from tensordict._io.persistent.objects import ENCODED, STACK, ValueStore
from tensordict._io.persistent.write import LEVEL, level_of, name_for, write_entry
from tensordict._io.raw import DTYPE_NAME
from tensordict._io.store.names import OURS, VERSION, check_version
from tensordict._io.target import Target
from tensordict._keys import MAX_DEPTH
from tensordict._plan.dims import compact, resized, to_names, to_shape
from tensordict._plan.strides import packed
from tensordict._typing import Names, Path, Shape
from tensordict.backend._builtin import REFERENCE
from tensordict.backend._memory import carrier
from tensordict.backend._registry import host_backend

_DRAFT = "%k-draft"
"""The name of an item until it is whole, and takes the place of another."""


class Group(MutableMapping[str, Any]):
    """The entries of a group. Setting or removing one changes the file.

    Attributes:
        stored: The batch size and the names that the file gives the group, if it does.
    """

    def __init__(self, file: File, group: Any, target: Target, path: Path) -> None:
        self.file, self.group, self.target, self.path = file, group, target, path
        self.stored: tuple[Shape, Names | None] | None = None
        self.shape: Shape = ()
        self.is_removed = False
        self._entries: dict[str, Any] = {}
        self._items: dict[str, tuple[str, int]] = {}
        self._taken: set[str] = set()
        self._next = 0

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._entries)

    # Reading.

    def node(self, node: Any = None) -> Any:
        """Read the metadata, and return the container. Nothing checks its batch size yet."""
        file, found = self.file, []
        if len(self.path) > MAX_DEPTH:
            raise StoreError(f"{file} has groups that lie more than {MAX_DEPTH} levels deep.")
        with file.reading(self.group.name):
            level = file.attribute(self.group, LEVEL)
            if level:
                check_version(level.get("version", VERSION), str(file))
                self.shape = to_shape(level["batch_size"])
                self.stored = self.shape, to_names(level.get("names"), self.shape)
            for name, item in file.members(self.group):
                ours = file.attribute(item, OURS)
                check_version(ours.get("version", VERSION), str(file))
                if name != _DRAFT:
                    found.append(
                        (int(ours.get("place", -1)), str(ours.get("key", name)), name, item)
                    )
        for place, key, name, item in sorted(found, key=lambda row: row[0]):
            self._taken.add(file.folded(name))
            self._open(key, name, item, place, self.target)
        node = object.__new__(Node._persistent_class) if node is None else node
        vars(node).update(_data=self, _shape=self.shape, _names=self.stored and self.stored[1])
        node._device, node._backend = self.target.device, self.target.pinned
        node._level = len(self.path)
        return node

    def _open(self, key: str, name: str, item: Any, place: int, target: Target) -> None:
        if not hasattr(item, "dtype"):
            entry = Group(self.file, item, target, (*self.path, key)).node()
        else:
            with self.file.reading(item.name):
                entry = self._leaf(key, item, target)
        self._entries[key], self._items[key] = entry, (name, place)
        self._next = max(self._next, place + 1)

    def _leaf(self, key: str, array: Any, target: Target) -> Any:
        ours = self.file.attribute(array, OURS)
        is_marked = STACK in array.attrs or ENCODED in array.attrs
        is_opaque = "h5py_opaque" in (array.dtype.metadata or ())
        if is_marked or is_opaque or array.dtype.kind not in "biufc":
            store = ValueStore(self.shape, partial(self._replace_values, key))
            store.attach(self.file, array)
            role = ours.get("role") if ours.get("role") in (META, COLUMN) else DATA
            return NonTensor(store, packed(store.shape), COLUMN if store.is_column else role)
        handle = Handle(self.file, array)
        dtype = ours.get("dtype", "")
        if not DTYPE_NAME.fullmatch(dtype) or carrier(dtype) != handle.dtype:
            dtype = handle.dtype.name
        like = host_backend().from_memory(np.zeros(0, handle.dtype), dtype)
        backend = target.backend_for(ours.get("backend", REFERENCE))
        return Dataset(Window(handle), like, backend, target._native(backend))

    def split_rows(self, shape: Shape) -> None:
        """Make a column of each of another tool's non-tensor arrays that starts with `shape`."""
        for key, entry in self._entries.items() if shape else ():
            store: Any = entry._store if isinstance(entry, NonTensor) else None
            if store is None or store.is_column or ENCODED in store.handle.array.attrs:
                continue
            if store.handle.shape[: len(shape)] == shape:
                store.shape, store.is_column = shape, True
                self._entries[key] = NonTensor(store, packed(shape), COLUMN)

    # Changing.

    def describe(self, shape: Shape, names: Names | None) -> None:
        """Note a new batch size or new names, and write them unless the file is being opened."""
        self.shape = shape
        for key, entry in self._entries.items():
            store: Any = entry._store if isinstance(entry, NonTensor) else None
            if store and entry.is_single and not store.is_column and entry._shape != shape:
                store.shape = shape
                self._entries[key] = NonTensor(store, packed(shape), entry.role)
        self.file.pending.pop(self.group.name or "", None)
        if self.stored != (shape, names) and not self.is_removed:
            names = compact(resized(names, len(shape)))
            self.file.pending[self.group.name] = (self, level_of(shape, names))
            if self.file.writable and not self.file.is_closed:
                self.commit()

    def commit(self) -> None:
        """Write what `describe` has noted anywhere in the file."""
        self.file.check(write=True)
        while self.file.pending:
            _, (owner, attributes) = self.file.pending.popitem()
            if not owner.is_removed:
                self.file.annotate(owner.group, attributes)
                owner.stored = None
        self.file.flush()

    def _check_changeable(self) -> None:
        self.file.check(write=True)
        if self.is_removed:
            raise StoreError(f"The group is no longer in {self.file}. Work on a copy() of it.")

    def _handles(self, entry: Any) -> list[Handle]:
        """Return the arrays of an entry that is about to be removed."""
        if not isinstance(entry, Node):
            holder: Any = entry._store if isinstance(entry, NonTensor) else entry.source
            return [holder.handle]
        group: Any = entry._data
        group.is_removed = True
        return [handle for inner in group.values() for handle in self._handles(inner)]

    def __delitem__(self, key: str) -> None:
        self._check_changeable()
        name, _ = self._items[key]
        self.file.check_removable(self.group, name)
        self.file.remove(self.group, name, self._handles(self._entries[key]))
        self._taken.discard(self.file.folded(name))
        del self._entries[key], self._items[key]
        self.file.flush()

    def _stands_for(self, old: Any, new: Any) -> bool:
        """Tell whether `new` is only `old` fitted to the batch size, which `describe` has done."""
        if not (isinstance(old, NonTensor) and isinstance(new, NonTensor) and old.role == new.role):
            return old is new
        return old is new or (old._holds(new) and old._shape == new._shape)

    def _as_given(self) -> Target:
        """Return the target for new entries, which the container has converted if it had to."""
        target = Target(None, None, as_saved=True)
        target.device, target.pinned, target.chosen = self.target.device, self.target.pinned, None
        return target

    def __setitem__(self, key: str, entry: Any) -> None:
        if not self._stands_for(self._entries.get(key), entry):
            self._open(key, *self._store(key, entry), self._as_given())

    def _store(self, key: str, entry: Any) -> tuple[str, Any, int]:
        """Write an entry in place of any other. The old one stays if that fails."""
        self._check_changeable()
        file, path, is_new = self.file, (*self.path, key), key not in self._items
        name, place = (name_for(file, key, self._taken), self._next) if is_new else self._items[key]
        draft = name if is_new else _DRAFT
        if not is_new:
            file.check_removable(self.group, name)
        try:
            if not is_new and _DRAFT in self.group:
                del self.group[_DRAFT]
            write_entry(file, self.group, draft, name, entry, path, place)
        except BaseException:
            with suppress(KeyError):
                del self.group[draft]
            raise
        if not is_new:
            file.remove(self.group, name, self._handles(self._entries[key]))
            if not file.rename(self.group, draft, name):
                write_entry(file, self.group, name, name, entry, path, place)
                del self.group[draft]
        self._taken.add(file.folded(name))
        self.commit()
        return name, self.group[name], place

    def _replace_values(self, key: str, store: ValueStore, new: Store) -> None:
        entry: Any = self._entries.get(key)
        if getattr(entry, "_store", None) is not store:
            raise StoreError(f"{key!r} is no longer in {self.file}. Work on a clone() of it.")
        _, array, _ = self._store(key, NonTensor(new, packed(store.shape), entry.role))
        store.attach(self.file, array)
