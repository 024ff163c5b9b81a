"""Turning a store's index into a description, with the arrays mapped."""

from dataclasses import replace

import numpy as np

from tensordict._core.schema import Description
from tensordict._entries.non_tensor import DATA, Store
from tensordict._entries.schema import Dense, Item, Level, Objects, Stack, Unbatched
from tensordict._entries.shared import FixedStore
from tensordict._io.location import Location
from tensordict._io.raw import Stored
from tensordict._io.store.directory import Directory, Files
from tensordict._io.store.index import (
    ArrayFile,
    LevelFolder,
    Listed,
    ObjectsFolder,
    PartsFile,
    StackFolder,
)
from tensordict._io.store.live import FileStore
from tensordict._io.store.siblings import Siblings
from tensordict._io.store.values import decoded
from tensordict._plan.dims import numel
from tensordict._typing import Shape


class _Decoder:
    def __init__(self, files: Files, location: Location | None, allow_pickle: bool) -> None:
        self.buffers: list[Stored] = []
        self._files, self._location, self._allow_pickle = files, location, allow_pickle
        self._siblings: Siblings | None = None

    def item(self, listed: Listed, batch: Shape) -> Item:
        match listed:
            case ArrayFile():
                number = self._buffer(listed, listed.shape)
                return Unbatched(number, batch) if listed.is_unbatched else Dense(number)
            case LevelFolder():
                return self._level(listed)
            case ObjectsFolder():
                return self._objects(listed)
            case PartsFile():
                number = self._buffer(listed.values, listed.nested.buffer_shape)
                is_fixed = self._location is not None and self._location.writes
                return replace(listed.nested, buffer=number, is_fixed=is_fixed)
            case StackFolder():
                members = [self.item(member, ()) for member in listed.members]
                stack = Stack(listed.shape, listed.dim, listed.name, members)  # type: ignore[arg-type]
                stack.location = self._located(listed.folder)
                return stack

    def _buffer(self, file: ArrayFile, shape: Shape) -> int:
        size = file.nbytes
        memory = self._files.map(file.name, size) if size else np.zeros(0, np.uint8)
        self.buffers.append(Stored(memory, file.dtype, shape, file.backend))
        return len(self.buffers) - 1

    def _located(self, folder: str) -> Location | None:
        return self._location and self._location._replace(folder=folder)

    def _level(self, listed: LevelFolder) -> Level:
        shape = listed.shape
        entries = {key: self.item(inner, shape) for key, inner in listed.entries.items()}
        for key, value in (listed.fields or {}).items():
            if value is not None:
                entries.setdefault(key, Objects(shape, Store(numel(shape), value, None), DATA))
        location = self._located(listed.folder)
        return Level(shape, listed.names, entries, listed.record, location=location)

    def _objects(self, listed: ObjectsFolder) -> Objects:
        files, location = self._files, self._location
        store, shape = decoded(files, listed, self._allow_pickle)
        if location is not None and isinstance(files, Directory):
            self._siblings = self._siblings or Siblings(files)
            store = FileStore(location, listed, store, shape, self._siblings)
        elif location is not None:
            store = FixedStore(store)
        return Objects(shape, store, listed.role)


def decode(
    files: Files,
    listed: Listed,
    location: Location | None = None,
    allow_pickle: bool = False,
    batch: Shape = (),
) -> Description:
    """Map the arrays of a store, or of a part of one, and read its short values.

    Args:
        files: The store.
        listed: What a `Reader` has found in it.
        location: The `Location` to record on the containers, or None to leave them unconnected.
        allow_pickle: Whether values may be unpickled.
        batch: The batch size of the container that holds `listed`.
    """
    decoder = _Decoder(files, location, allow_pickle)
    return Description(decoder.item(listed, batch), decoder.buffers)
