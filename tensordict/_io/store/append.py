"""Adding rows to a store in a directory.

The rows go past the ends of the arrays' files, where readers ignore them, and a commit of the
metadata then makes them count.
"""

import os
import shutil
import zlib
from contextlib import suppress
from typing import Any

import numpy as np

from tensordict._core.join import join_entries
from tensordict._core.node import Node
from tensordict._entries.base import Entry, kind_name, loaded
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import OnDisk, ragged_in
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import EntryError, KeyMismatchError, ShapeError, StoreError
from tensordict._io.location import local_path
from tensordict._io.raw import Raw, parts_of
from tensordict._io.store.checksums import is_snapshot, manifest, recorded
from tensordict._io.store.commit import Staging, staging
from tensordict._io.store.directory import Directory
from tensordict._io.store.encode import Encoder
from tensordict._io.store.index import ArrayFile, Item, Level, Objects, PartsFile
from tensordict._io.store.names import CHECKSUMS, META, OURS, joined
from tensordict._io.store.read import Reader
from tensordict._io.store.values import decoded, encoded, needs_pickle
from tensordict._io.store.write import Content, chunks_of, size_of, write_files
from tensordict._keys import ENTRY_FAULTS, at_key, show
from tensordict._plan.strides import packed
from tensordict._system import system
from tensordict._typing import Path, Shape
from tensordict.backend._casts import cast_like
from tensordict.backend._host import is_numeric
from tensordict.backend._registry import host_backend


def _grown(old: Shape, new: Shape) -> Shape:
    if not old or len(new) != len(old) or new[1:] != old[1:]:
        raise ShapeError(
            f"The store has shape {list(old)} and the rows have {list(new)}. "
            "They must have a first dimension, and match in all the others."
        )
    return (old[0] + new[0], *old[1:])


def _as_stored(raw: Raw, dtype: str) -> Raw:
    """Return rows in the dtype of their file, or raise if that would change a value."""
    if raw.dtype == dtype:
        return raw
    return Raw.of(cast_like(loaded(raw.array), np.zeros(0, host_backend().dtype(dtype))))


class _Growth:
    """Checks rows against a store, and collects what has to be written.

    Attributes:
        tails: For each file that grows, its present size and what follows.
        encoder: Has the files that are replaced.
    """

    def __init__(self, files: Directory, allow_pickle: bool) -> None:
        self.files = files
        self.allow_pickle = allow_pickle
        self.tails: dict[str, tuple[int, Content]] = {}
        self.encoder = Encoder()
        self.removed: list[str] = []

    def level(self, item: Item, rows: Any, path: Path) -> None:
        if not isinstance(item, Level):
            raise EntryError(
                f"Rows cannot be appended to {show(path)}, which is not stored as a dense "
                "container. Save its contiguous() instead."
            )
        rows = rows._dense_if_lazy()
        for key in sorted(item.entries.keys() ^ rows._data.keys()):
            raise KeyMismatchError(
                f"Only the {'rows have' if key in rows._data else 'store has'} "
                f"{show((*path, key))}. Give the rows exactly the keys of the store."
            )
        try:
            item.meta["shape"] = _grown(item.shape, rows._shape)
        except ShapeError as error:
            raise at_key(error, path) from None
        for key, inner in item.entries.items():
            entry = rows._data[key]
            if isinstance(entry, Node) and not isinstance(inner, ArrayFile | PartsFile | Objects):
                self.level(inner, entry, (*path, key))
                continue
            try:
                self._leaf(inner, entry, len(item.shape))
            except ENTRY_FAULTS as error:
                raise (
                    error if isinstance(error, StoreError) else at_key(error, (*path, key))
                ) from None
        self.encoder.put_json(item.folder, item.meta, path)

    def _leaf(self, item: Item, entry: Any, ndim: int) -> None:
        is_array = ragged_in(entry) is None and (
            isinstance(entry, OnDisk) or (not isinstance(entry, Entry) and is_numeric(entry))
        )
        if isinstance(item, Objects) and isinstance(entry, NonTensor):
            self._objects(item, entry, ndim)
        elif isinstance(item, PartsFile) and ragged_in(entry) is not None:
            self._parts(item, entry)
        elif isinstance(item, ArrayFile) and item.is_unbatched:
            self._unbatched(item, entry)
        elif isinstance(item, ArrayFile) and is_array:
            raw = _as_stored(Raw.of(entry), item.dtype)
            item.about["shape"] = _grown(item.shape, raw.shape)
            self.tails[item.name] = (item.nbytes, raw)
        else:
            raise EntryError(f"The rows have {kind_name(entry)}, and the store another kind.")

    def _unbatched(self, item: ArrayFile, entry: Any) -> None:
        raw = Raw.of(entry.data) if isinstance(entry, UnbatchedTensor) else None
        stored = self.files.read(item.name, None)[: item.nbytes] if item.nbytes else b""
        if (
            raw is None
            or raw.shape != item.shape
            or stored != b"".join(_as_stored(raw, item.dtype).chunks())
        ):
            raise EntryError("The store has another unbatched array. Give the rows the same one.")

    def _parts(self, item: PartsFile, entry: Any) -> None:
        parts: Any = parts_of(entry)
        if len(parts.dims) != len(item.dims) or item.table.shape != item.sizes.shape:
            raise ShapeError(
                f"The store's parts have {item.table.shape[1]} dimensions, and those of the rows "
                f"have {len(parts.dims)}. Reshape them."
            )
        about, table = item.values.about, item.table
        ours = about.setdefault(OURS, {})
        ours["shape"] = _grown(item.shape, entry._shape)
        ours["dims"] = [a if a == b else -1 for a, b in zip(item.dims, parts.dims)]
        about["shape"] = _grown(table.shape, parts.sizes.shape)
        self.tails[table.name] = (table.nbytes, parts.sizes.astype("<i8").tobytes())
        values = _as_stored(Raw.of(entry), item.values.dtype)
        self.tails[item.values.name] = (item.values.nbytes, values)

    def _objects(self, item: Objects, entry: NonTensor, ndim: int) -> None:
        store, shape = decoded(self.files, item, self.allow_pickle)
        old = NonTensor(store, packed(shape), item.role)
        if not shape[0] or not entry._shape[0]:
            whole = old if shape[0] else entry
        else:
            whole = join_entries([old, entry], ndim, 0, False, ())
        files = encoded(whole, item.ours.get("id"))
        if not self.allow_pickle and needs_pickle(whole._content()):
            raise EntryError(
                "Its values would have to be pickled into the store. Pass allow_pickle=True, "
                "or append strings, numbers, lists and dicts."
            )
        self.encoder.files.update({joined(item.folder, k): data for k, data in files.items()})
        if item.pickle is not None and item.pickle not in self.encoder.files:
            self.removed.append(item.pickle)


def _extend(path: str, size: int, content: Content, crc: int) -> int:
    """Write after the first `size` bytes of a file, and return the checksum of both."""
    with open(path, "r+b" if size else "xb") as file:
        before = os.fstat(file.fileno())
        file.seek(size)
        for chunk in chunks_of(content, path):
            file.write(chunk)
            crc = zlib.crc32(chunk, crc)
    system.sync(path)
    with suppress(OSError):  # To those who have it mapped, a new time means a write in place.
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return crc


def _writable(stage: Staging, name: str, size: int) -> str:
    """Return the file to extend: a staged copy, if the store's is also some other store's."""
    path = f"{stage.root}/{name}"
    is_linked = os.path.realpath(path) != os.path.normpath(path)
    if size and not is_linked and system.stat(path).st_nlink == 1:
        return path
    stage.prepare([name])
    if size:
        shutil.copyfile(path, f"{stage.path}/{name}")
    return f"{stage.path}/{name}"


def append(path: Any, rows: Node, allow_pickle: bool) -> None:
    """Add rows to a store, all of them or none."""
    root = os.path.realpath(local_path(path))
    if not os.path.isdir(root):
        raise StoreError(f"{path} is not a store in a directory. Save or unpack one there first.")
    with staging(root, durable=True, keep_lock=True) as stage:
        files = Directory(root)
        if not files.has(META):
            raise StoreError(f"{path} holds no store to append to. Save the first rows there.")
        reader, growth = Reader(files), _Growth(files, allow_pickle)
        growth.level(reader.item(), rows, ())
        stage.check_unlinked([*growth.encoder.files])
        sums = recorded(files) if is_snapshot(files) else {}
        staged = []
        for name, (size, content) in growth.tails.items():
            if size_of(content):
                target = _writable(stage, name, size)
                crc = _extend(target, size, content, sums.get(name, [0, 0])[1])
                sums.update({name: [size + size_of(content), crc]} if sums else {})
                staged += [name] if target.startswith(stage.path) else []
        replaced = growth.encoder.files
        for name, crc in write_files(stage, replaced, checksums=True).items():
            sums.update({name: [size_of(replaced[name]), crc]} if sums else {})
        if sums:
            kept = {name: pair for name, pair in sums.items() if name not in growth.removed}
            staged += write_files(stage, {CHECKSUMS: manifest(kept)})
        stage.commit([*staged, *replaced], [*reader.names, CHECKSUMS, META], growth.removed)
