"""Non-tensor entries that stay in sync with their files, as memory-mapped arrays do."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tensordict._entries.json_column import FEW_ROWS, JsonColumn
from tensordict._entries.non_tensor import NonTensor, Store
from tensordict._entries.schema import Objects
from tensordict._entries.shared import SharedStore
from tensordict._entries.values import LazyItems, same, taken
from tensordict._errors import EntryError, StoreError, warn_user
from tensordict._io.disk import locked, move
from tensordict._io.location import Location
from tensordict._io.serialize import json_column, pickled
from tensordict._io.store.columns import LOG, write_to_log
from tensordict._io.store.commit import finish
from tensordict._io.store.directory import Directory, mark_written
from tensordict._io.store.index import ObjectsFolder
from tensordict._io.store.names import META, NEXT, joined
from tensordict._io.store.read import Reader
from tensordict._io.store.siblings import Siblings, stamp_of
from tensordict._io.store.values import FILES, decoded, encoded, needs_pickle
from tensordict._io.store.write import Content, chunks_of
from tensordict._plan.dims import numel
from tensordict._plan.index import Index
from tensordict._system import system
from tensordict._threads import lock_across_forks
from tensordict._typing import Shape
from tensordict.backend._mapping import MemoryMap, kept_in_process

_UNREAD = "unread"
"""A stamp (see `stamp_of`) that matches no file, and so forces the entry to be read again."""

_THREADS = lock_across_forks()
"""Held while an entry is read again or written, and taken after the store's own lock."""


class _SomeRows(LazyItems):
    """The values that one view of a column uses. The others read as None."""

    def __init__(self, size: int, values: dict[int, Any]) -> None:
        self._size, self._values = size, values

    def __reduce__(self) -> tuple[Any, ...]:
        return _SomeRows, (self._size, self._values)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [self._values.get(row) for row in range(self._size)[place]]
        return self._values.get(place)


class FileStore(SharedStore):
    """The values of one non-tensor entry in a store's directory.

    A read reloads the file if it has changed. A write replaces the file, or adds to its log.

    When another save replaces the store, the entry keeps its values and becomes private: it stops
    reading and writing the file. That matches what happens to the store's mapped arrays. If the
    store was opened read-only, the entry becomes private on its first write.

    Args:
        location: The store, and how it was opened.
        item: The entry, as it was loaded.
        content: Its values.
        shape: Its batch size.
        siblings: The arrays that were opened with it.

    Attributes:
        token: A random identifier of the save that wrote the entry.
        layout: The `text_layout` that it was saved with.
    """

    __slots__ = ("__dict__",)

    def __init__(
        self,
        location: Location,
        item: ObjectsFolder,
        content: Store,
        shape: Shape,
        siblings: Siblings,
    ) -> None:
        self._root, self._folder, self._role = location.root or "", item.folder, item.role
        self._meta = f"{self._root}/{joined(item.folder, META)}"
        self.token, self._siblings = item.ours.get("id"), siblings
        self._allow_pickle, self._follows = location.allow_pickle, location.follows
        self._writes, self._is_denied, self._is_private = location.writes, location.is_denied, False
        self._take(item, content, shape, stamp_of(self._meta))

    def _take(self, item: ObjectsFolder, content: Store, shape: Shape, stamp: Any) -> None:
        self.layout, self._column = item.layout, item.column
        self._content, self._full, self._stamp = content, shape, stamp

    # Reading.

    def _refresh(self) -> None:
        """Read the file again if it has changed. Callers may hold the store's lock."""
        if not self._is_private and stamp_of(self._meta) != self._stamp:
            with _THREADS:
                self._read_if_changed()

    def _read_if_changed(self) -> None:
        stamp = stamp_of(self._meta)
        if stamp == self._stamp:
            return
        item = None
        try:
            files = Directory(self._root)
            item = self._item(files)
            if item is None:
                self._is_private = True
                return
            if not item.shape or item.shape[1:] != self._full[1:] or item.shape < self._full:
                item.shape = self._full
            found = decoded(files, item, self._allow_pickle)
            # Values in a second file may be those of a save that came in between.
            if item.files and item.column is None and self._item(Directory(self._root)) is None:
                self._is_private = True
            else:
                self._take(item, *found, stamp)
        except FileNotFoundError:
            return  # A save is moving its files, or has removed the entry.
        except PermissionError:
            if system.REPLACES_OPEN_FILES:
                raise  # Windows refuses to open a file in the moment of its replacement.
        except StoreError:
            if item is not None and stamp == stamp_of(self._meta):
                raise

    def _item(self, files: Directory) -> ObjectsFolder | None:
        """Return the entry as it is now, or None if another save has replaced it."""
        item = Reader(files).item(self._folder)
        is_same = isinstance(item, ObjectsFolder) and item.ours.get("id") == self.token
        return item if is_same else None  # type: ignore[return-value]

    def current(self) -> Store:
        if self._follows:
            self._refresh()
        return self._content

    @property
    def is_live(self) -> bool:
        """Whether writes still change the file."""
        self._refresh()
        return self._writes and not self._is_private and stamp_of(self._meta) is not None

    def is_at(self, folder: str, entry: NonTensor) -> bool:
        """Tell whether `entry`, a view of this store, is all of it and still writes to `folder`."""
        is_there = folder == os.path.join(self._root, self._folder)
        is_live = is_there and self.is_live  # First, because it may find that the store has grown.
        return is_live and entry._shape == self._full and entry._layout.is_packed()

    # Going to another process.

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.__dict__,)

    def is_sent_unread(self) -> bool:
        content = self.current()
        is_there = not self._is_private and stamp_of(self._meta) == self._stamp
        return content.items is None or (self._column is not None and self._follows and is_there)

    def for_process(self, entry: NonTensor, by_path: bool) -> NonTensor:
        sent, count = object.__new__(FileStore), numel(entry._shape)
        with _THREADS:
            can_reopen = self.is_sent_unread() and self._column is not None
            sent.__dict__.update(self.__dict__, _column=None)
        content = sent._content
        # Send a few rows by value, so that they arrive even if the store is removed. Always reopen
        # a log, because a write to it does not change the stamp that a receiver would check.
        if can_reopen and (count > FEW_ROWS or count == content.size or self.layout == LOG):
            sent._content, sent._stamp = Store(content.size, None, None), _UNREAD
        elif content.items is not None and count < content.size:
            places = entry._layout.places().ravel().tolist()
            rows = _SomeRows(content.size, dict(zip(places, taken(content.items, places))))
            sent._content = Store(content.size, None, rows)
        return NonTensor(sent, entry._layout, entry.role)

    def _open_again(self) -> None:
        """Read the entry, even if its file seems unchanged. The caller holds the store's lock."""
        self._stamp = _UNREAD
        self._refresh()

    # Writing.

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self._is_private or not self._writes or not os.path.isdir(self._root):
            self._is_private = True
            yield
            return
        with locked(self._root, exclusive=True), _THREADS:
            finish(self._root)
            if self._column is None and isinstance(self._content.items, LazyItems):
                self._open_again()
            self._refresh()
            self._is_private |= stamp_of(self._meta) != self._stamp or self._stamp is None
            yield

    def check_write(self, entry: NonTensor, index: Index, value: NonTensor) -> None:
        if self._is_denied:
            warn_user(kept_in_process(f"{self._root} has no write permission"))
        if not self._writes:
            return
        mapped = [] if self._column is None else [self._column.values.text.ctypes.data]
        if not self.is_live:
            self._siblings.check_not_moved(mapped)
        data = value.first() if value.is_single else value.flat()
        if needs_pickle(data):
            if not self._allow_pickle:
                raise EntryError(
                    "The value cannot be stored as JSON, so it would have to be pickled. Load the "
                    "store with allow_pickle=True, or write only strings, numbers, lists and dicts."
                )
            pickled(data)

    def check_same_store(self, mappings: list[MemoryMap]) -> None:
        if self._writes:
            self._siblings.check_same_store(self.is_live, mappings)

    def write(self, entry: NonTensor, index: Index, value: NonTensor) -> None:
        with self.locked():
            if self._is_private and self._content.items is not None:
                NonTensor(self._content, entry._layout, entry.role)._write(index, value)
            elif self._is_private or not self._write_encoded(entry.places(index), value.flat()):
                new = self._changed(entry, index, value)
                if new is not None:
                    self.publish(new)

    def _write_encoded(self, places: list[int], values: list[Any]) -> bool:
        """Write some rows without decoding the others.

        Return False, having written nothing, if the column has no index or if a new value is not a
        string, a number or None.
        """
        column, latest = self._column, dict(zip(places, values))
        places = sorted(latest)
        values = [latest[place] for place in places]
        rows = None if column is None else json_column(values)
        if column is None or rows is None:
            return False
        if same(column.values.take(places), values):
            return True
        mark_written(self._root)
        folder = os.path.dirname(self._meta)
        if not (column.is_log and write_to_log(folder, column, np.array(places), rows)):
            edited = column.values.with_rows(np.array(places), rows)
            self.publish(Store(len(edited), None, edited))
        return True

    def publish(self, new: Store) -> None:
        if self._is_private:
            self._content = new
            return
        mark_written(self._root)
        slot = 0 if self._column is None else 1 - self._column.slot
        item = Objects(self._full, new, self._role)
        if not self._full and new.items is not None:
            item.store = Store(1, new.items[0], None)
        files = encoded(item, self.token, self.layout, slot)
        folder = os.path.dirname(self._meta)
        for name, content in files.items():
            self._replace(f"{folder}/{name}", content)
        if isinstance(new.items, JsonColumn) or not isinstance(files[META], bytes) or self.layout:
            self._open_again()
        else:
            self._content, self._column, self._stamp = new, None, stamp_of(self._meta)
        for name in set(os.listdir(folder)).intersection(FILES).difference(files):
            with suppress(OSError):  # The write stands, and the next one removes the file.
                os.unlink(f"{folder}/{name}")

    def _replace(self, path: str, content: Content) -> None:
        draft = f"{os.path.dirname(path)}/{NEXT}"
        try:
            with open(draft, "wb") as file:
                file.writelines(chunks_of(content, path))
            # File times are coarse and inodes are reused, so two versions could look alike.
            # The step is a microsecond, because Windows rounds a nanosecond away.
            now = max(time.time_ns(), self._stamp[1] + 1000)
            os.utime(draft, ns=(now, now))
            move(draft, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise


def _received(state: dict[str, Any]) -> FileStore:
    store = object.__new__(FileStore)
    store.__dict__.update(state)
    if store._stamp == _UNREAD:
        with suppress(FileNotFoundError), locked(store._root, exclusive=False):
            store._open_again()
    if store._stamp == _UNREAD:
        raise StoreError(
            f"{store._meta} was replaced or removed while its container was being sent to "
            "another process. Send the container again, or send its clone()."
        )
    return store
