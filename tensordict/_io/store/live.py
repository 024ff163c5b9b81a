"""Non-tensor values that follow their files, as mapped arrays do."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tensordict._entries.non_tensor import NonTensor, Store
from tensordict._entries.shared import SharedStore
from tensordict._errors import EntryError, StoreError
from tensordict._io.disk import locked, move
from tensordict._io.location import Location
from tensordict._io.store.commit import finish
from tensordict._io.store.directory import Directory, mark_written
from tensordict._io.store.index import Objects
from tensordict._io.store.names import META, joined
from tensordict._io.store.read import Reader
from tensordict._io.store.values import FILES, decoded, encoded, needs_pickle
from tensordict._plan.strides import packed
from tensordict._system import system
from tensordict._typing import Shape


class FileStore(SharedStore):
    """The values of one entry of a directory. A write replaces its file.

    When another save takes the directory, the values stay as they were and become private, as
    the arrays beside them do. In a store that is only read, the first write does that.

    Args:
        location: The store, and how it was opened.
        item: The entry, as it was loaded.
        content: Its values.
        shape: Its batch size.

    Attributes:
        token: What tells the save that wrote the entry from any other.
    """

    __slots__ = ("__dict__",)

    def __init__(self, location: Location, item: Objects, content: Store, shape: Shape) -> None:
        self._root, self._folder, self._role = location.root or "", item.folder, item.role
        self.token = item.ours.get("id")
        self._content, self._full = content, shape
        self._allow_pickle, self._follows = location.allow_pickle, location.follows
        self._writes, self._is_private = location.writes, False
        self._stamp = self._stamped()

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (FileStore,), self.__dict__

    def _stamped(self) -> Any:
        with suppress(OSError):
            status = os.stat(f"{self._root}/{joined(self._folder, META)}")
            return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
        return None

    def _item(self, files: Directory) -> Objects | None:
        """Return the entry as it is now, or None if another save has replaced it."""
        item = Reader(files).item(self._folder)
        return item if isinstance(item, Objects) and item.ours.get("id") == self.token else None

    def _refresh(self) -> None:
        """Read the file again if it has changed. Callers may hold locks, so this takes none."""
        stamp = self._stamp if self._is_private else self._stamped()
        if stamp == self._stamp:
            return
        item = None
        try:
            files = Directory(self._root)
            item = self._item(files)
            if item is not None:
                if not item.shape or item.shape[1:] != self._full[1:] or item.shape < self._full:
                    item.shape = self._full
                found = decoded(files, item, self._allow_pickle)
                # Values in a second file may be those of a save that came in between.
                if ("data" in item.meta and not item.pickle) or self._item(Directory(self._root)):
                    (self._content, self._full), self._stamp = found, stamp
                    return
        except FileNotFoundError:
            return  # A save is moving its files, or has removed the entry.
        except PermissionError:
            if system.REPLACES_OPEN_FILES:
                raise
            return  # Windows refuses to open a file in the moment of its replacement.
        except StoreError:
            if item is not None and stamp == self._stamped():
                raise
            return
        self._is_private = True

    @property
    def is_live(self) -> bool:
        """Whether writes still reach the file."""
        self._refresh()
        return self._writes and not self._is_private and self._stamped() is not None

    def is_at(self, folder: str, entry: NonTensor) -> bool:
        """Tell whether `entry`, a view of this store, is all of it and still writes to `folder`."""
        is_there = folder == os.path.join(self._root, self._folder)
        is_live = is_there and self.is_live  # First, because it may find that the store has grown.
        return is_live and entry._shape == self._full and entry._layout.is_packed()

    def current(self) -> Store:
        if self._follows:
            self._refresh()
        return self._content

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self._is_private or not self._writes or not os.path.isdir(self._root):
            self._is_private = True
            yield
            return
        with locked(self._root, exclusive=True):
            finish(self._root)
            self._refresh()
            self._is_private |= self._stamped() != self._stamp or self._stamp is None
            yield

    def check(self, new: Store, value: NonTensor) -> None:
        if self._writes and needs_pickle(value.first() if value.is_single else value.flat()):
            if not self._allow_pickle:
                raise EntryError(
                    "The value would have to be pickled into the store. Load the store with "
                    "allow_pickle=True, or write strings, numbers, lists and dicts."
                )
            encoded(value, None)

    def publish(self, new: Store) -> None:
        if not self._is_private:
            mark_written(self._root)
            files = encoded(NonTensor(new, packed(self._full), self._role), self.token)
            folder = os.path.join(self._root, self._folder)
            for name, data in files.items():
                with open(f"{folder}/%next", "wb") as file:
                    file.write(data)
                # File times are coarse and inodes are reused, so two versions could look alike.
                # The step is a microsecond, because Windows rounds a nanosecond away.
                now = max(time.time_ns(), self._stamp[1] + 1000)
                os.utime(f"{folder}/%next", ns=(now, now))
                move(f"{folder}/%next", f"{folder}/{name}")
            for name in set(FILES) - set(files):
                with suppress(FileNotFoundError):
                    os.unlink(f"{folder}/{name}")
            self._stamp = self._stamped()
        self._content = new
