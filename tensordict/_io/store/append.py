"""Adding rows to a store in a directory.

The new rows are written at the end of each array's file. Readers ignore those bytes until a commit
replaces the metadata, which has the shapes. The JSON list of a long column would become invalid if
it grew in that way. Its file is padded with spaces instead, and the commit writes the list's new
end over the spaces.
"""

import json
import os
import shutil
import zlib
from contextlib import suppress
from typing import Any

import numpy as np

from tensordict._core.join import join_entries
from tensordict._core.node import Node
from tensordict._core.schema import describe
from tensordict._entries.base import loaded
from tensordict._entries.json_column import JsonColumn
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.parts import head_of, offsets_of
from tensordict._entries.schema import Dense, Item, Level, Nested, Objects, Stack, Unbatched
from tensordict._errors import EntryError, KeyMismatchError, ShapeError, StoreError, warn_user
from tensordict._io import checks
from tensordict._io.location import local_path
from tensordict._io.raw import Raw, Stream
from tensordict._io.serialize import json_column
from tensordict._io.store.checksums import Sums, crc_before, is_snapshot, manifest, recorded
from tensordict._io.store.columns import PAIR, ColumnFiles, file_names, trailer
from tensordict._io.store.commit import Staging, staging
from tensordict._io.store.directory import Directory
from tensordict._io.store.encode import Encoder
from tensordict._io.store.index import ArrayFile, LevelFolder, Listed, ObjectsFolder, PartsFile
from tensordict._io.store.names import CHECKSUMS, META, OFFSETS, OURS, TAIL, VERSION, joined
from tensordict._io.store.read import Reader
from tensordict._io.store.values import decoded, encoded, has_pickle
from tensordict._io.store.write import Content, chunks_of, size_of, write_files
from tensordict._keys import ENTRY_FAULTS, at_key, show
from tensordict._plan.dims import numel
from tensordict._plan.strides import packed
from tensordict._system import system
from tensordict._typing import Path, Shape
from tensordict.backend._casts import cast_like
from tensordict.backend._mapping import LOSING_WRITES, MemoryMap, mapped_for_writing
from tensordict.backend._registry import host_backend

_KINDS = {
    Dense: "an array",
    Unbatched: "an unbatched array",
    Nested: "a nested tensor",
    Objects: "non-tensor data",
    Level: "a container",
    Stack: "a container",
}


def _stored_kind(stored: Listed) -> str:
    """Name the kind of a stored entry, in the words of `_KINDS`."""
    match stored:
        case ArrayFile():
            return _KINDS[Unbatched if stored.is_unbatched else Dense]
        case PartsFile():
            return _KINDS[Nested]
        case ObjectsFolder():
            return _KINDS[Objects]
    return _KINDS[Level]


def _grown(old: Shape, new: Shape) -> Shape:
    """Return the shape after rows of shape `new` are appended to shape `old`."""
    if not old or len(new) != len(old) or new[1:] != old[1:]:
        raise ShapeError(
            f"The store has shape {list(old)} and the rows have {list(new)}. "
            "To append, both shapes need a first dimension, and must match in all the other "
            "dimensions."
        )
    return (old[0] + new[0], *old[1:])


def _little_endian(table: Any) -> bytes:
    return bytes(table.astype("<i8").tobytes())


class _Growth:
    """Checks rows against a store, and collects what has to be written.

    Attributes:
        tails: For each file that grows, its current size and the content to add.
        ends: For each JSON list that grows, the offset at which it changes, and the old and the
            new bytes from that offset on.
        encoder: Collects the files that are replaced.
        removed: The files to remove.
    """

    def __init__(self, files: Directory, buffers: list[Any], allow_pickle: bool) -> None:
        self._files, self._buffers, self._allow_pickle = files, buffers, allow_pickle
        self.tails: dict[str, tuple[int, Content]] = {}
        self.ends: dict[str, tuple[int, bytes, bytes]] = {}
        self.encoder = Encoder([])
        self.removed: list[str] = []

    def level(self, stored: Listed, rows: Item, path: Path) -> None:
        if not isinstance(stored, LevelFolder) or not isinstance(rows, Level):
            raise EntryError(
                f"Rows cannot be appended to {show(path)}, which is not stored as a dense "
                "container. If it is a lazy stack, call contiguous() before you save the store."
            )
        if unmatched := stored.entries.keys() ^ rows.entries.keys():
            key = min(unmatched)
            raise KeyMismatchError(
                f"Only the {'rows have' if key in rows.entries else 'store has'} "
                f"{show((*path, key))}. Give the rows exactly the keys of the store."
            )
        try:
            stored.meta["shape"] = _grown(stored.shape, rows.shape)
        except ShapeError as error:
            raise at_key(error, path) from None
        for key, inner in stored.entries.items():
            item = rows.entries[key]
            is_leaf = isinstance(inner, ArrayFile | PartsFile | ObjectsFolder)
            if isinstance(item, Level | Stack) and not is_leaf:
                self.level(inner, item, (*path, key))
                continue
            try:
                self._leaf(inner, item, len(stored.shape), (*path, key))
            except StoreError:
                raise
            except ENTRY_FAULTS as error:
                raise at_key(error, (*path, key)) from None
        stored.meta.setdefault(OURS, {})["version"] = VERSION
        self.encoder.put_json(stored.folder, stored.meta, path)

    def _leaf(self, stored: Listed, item: Item, ndim: int, path: Path) -> None:
        match stored, item:
            case ObjectsFolder(), Objects():
                self._objects(stored, item, ndim)
            case PartsFile(), Nested():
                self._parts(stored, item, path)
            case PartsFile(), Dense():
                self._parts(stored, self._as_parts(item, len(stored.nested.shape)), path)
            case ArrayFile(is_unbatched=True), _:
                self._unbatched(stored, item)
            case ArrayFile(), Dense():
                raw = self._as_stored(item.buffer, stored.dtype)
                stored.about["shape"] = _grown(stored.shape, raw.shape)
                self.tails[stored.name] = (stored.nbytes, raw)
            case _:
                kind = _KINDS.get(type(item), "an entry that cannot be stored")
                raise EntryError(
                    f"The rows have {kind}, but the store has {_stored_kind(stored)}. "
                    "Give the rows the same kind of entry as the store."
                )

    def _as_stored(self, buffer: int, dtype: str) -> Raw:
        """Return rows in the dtype of their file, or raise if that would change a value."""
        raw = Raw.of(self._buffers[buffer])
        if raw.dtype == dtype:
            return raw
        return Raw.of(cast_like(loaded(raw.array), np.zeros(0, host_backend().dtype(dtype))))

    def _unbatched(self, stored: ArrayFile, item: Item) -> None:
        data = self._files.read(stored.name, None)[: stored.nbytes] if stored.nbytes else b""
        raw = self._as_stored(item.buffer, stored.dtype) if isinstance(item, Unbatched) else None
        if raw is None or raw.shape != stored.shape or data != b"".join(raw.chunks()):
            raise EntryError(
                "The store has an unbatched array under this key, and the rows have a different "
                "value. An unbatched array applies to every row, so give the rows an equal "
                "UnbatchedTensor."
            )

    def _as_parts(self, item: Dense, ndim: int) -> Nested:
        """Describe an array as a nested tensor of `ndim` dimensions, whose rows have one shape."""
        shape = Raw.of(self._buffers[item.buffer]).shape
        if len(shape) <= ndim:
            raise ShapeError(
                "The store has a nested tensor, but the rows have an array of shape "
                f"{list(shape)}, which has no dimension that could be ragged. "
                "Give each row an array."
            )
        sizes = np.tile(np.array(shape[ndim:], np.int64), (numel(shape[:ndim]), 1))
        dims = (-1, *shape[ndim + 1 :])
        return Nested(item.buffer, shape[:ndim], dims, sizes, offsets_of(sizes, 1), None)

    def _parts(self, stored: PartsFile, item: Nested, path: Path) -> None:
        old, table, about = stored.nested, stored.table, stored.values.about
        if len(item.dims) != len(old.dims) or table.shape != old.sizes.shape:
            raise ShapeError(
                f"The rows of the stored nested tensor have {table.shape[1]} dimensions, but the "
                f"rows to append have {len(item.dims)}. Reshape the new rows to match."
            )
        ours = about.setdefault(OURS, {})
        ours["shape"] = _grown(old.shape, item.shape)
        ours["dims"] = dims = tuple(
            np.where((item.sizes == old.dims).all(0), old.dims, -1).tolist()
        )
        if dims != old.dims:
            warn_user(
                f"The rows of {show(path)} in the store have the shape {list(old.dims)}, and the "
                f"new rows differ in a size that was fixed. The entry now has rows of shape "
                f"{list(dims)}. If you did not intend that, check the shapes of the new rows."
            )
        about["shape"] = _grown(table.shape, item.sizes.shape)
        self.tails[table.name] = (table.nbytes, _little_endian(item.sizes))
        values = self._as_stored(item.buffer, stored.values.dtype)
        self.tails[stored.values.name] = (stored.values.nbytes, values)
        name, head = stored.values.name.removesuffix(".memmap") + OFFSETS, head_of(dims)
        if old.unchecked is not None and head == head_of(old.dims):
            added = offsets_of(item.sizes, head)[1:] + old.offsets[-1]
            self.tails[name] = (old.offsets.nbytes, _little_endian(added))
        elif old.unchecked is not None or about["shape"][0] > checks.SHORT_TABLE:
            ours["indexed"] = True
            offsets = offsets_of(np.concatenate([old.sizes, item.sizes]), head)
            self.encoder.files[name] = Raw.of(offsets)

    def _objects(self, stored: ObjectsFolder, item: Objects, ndim: int) -> None:
        store, shape = decoded(self._files, stored, self._allow_pickle)
        old = NonTensor(store, packed(shape), stored.role)
        new = NonTensor(item.store, packed(item.shape), item.role)
        if stored.column is not None and item.shape[1:] == shape[1:]:
            rows = json_column(new.unread())
            if rows is not None:
                self._column(stored, stored.column, shape, rows)
                return
        if not shape[0] or not item.shape[0]:
            whole = old if shape[0] else new
        else:
            whole = join_entries([old, new], ndim, 0, False, ())
        described: Any = describe(whole).schema
        files = encoded(described, stored.ours.get("id"), stored.layout)
        if has_pickle(files) and not self._allow_pickle:
            raise EntryError(
                "The values cannot be stored as JSON, so they would have to be pickled. Pass "
                "allow_pickle=True, or append only strings, numbers, lists and dicts."
            )
        self.encoder.files |= {joined(stored.folder, name): data for name, data in files.items()}
        self.removed += [name for name in stored.files if name not in self.encoder.files]

    def _column(
        self, stored: ObjectsFolder, column: ColumnFiles, shape: Shape, rows: JsonColumn
    ) -> None:
        """Add values to a column that has an index, without reading it."""
        if not len(rows):
            return
        added = (len(rows) // numel(shape[1:]), *shape[1:])
        index, log = [joined(stored.folder, name) for name in file_names(column.slot)]
        lists = rows.as_lists((len(rows),) if column.is_log else added)
        self.tails[index] = (PAIR * (numel(shape) + 1), _little_endian(lists.spans + column.end))
        name, grown = joined(stored.folder, META), _grown(shape, added)
        if column.is_log:
            self.tails[log] = (column.end, Stream(lists.nbytes, lists.chunks))
            stored.ours["shape"] = grown
            stored.ours["index"]["size"] = column.end + lists.nbytes
            self.encoder.files[name] = json.dumps(stored.meta).encode()
        else:  # A comma takes the place of the old list's last bracket and the new one's first.
            text = b"".join([b",", b"".join(lists.chunks())[1:], trailer(grown)])
            self.ends[name] = (column.end, b"]" + trailer(shape), text)


def _extend(path: str, size: int, content: Content, crc: int) -> int:
    """Write `content` at offset `size` of a file, and return `crc` updated with that content."""
    with open(path, "r+b" if size else "xb") as file:
        before = os.fstat(file.fileno())
        file.seek(size)
        for chunk in chunks_of(content, path):
            file.write(chunk)
            crc = zlib.crc32(chunk, crc)
    system.sync(path)
    # Restore the modification time, or processes that map the file would infer a write in place.
    with suppress(OSError):
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return crc


class _Writer:
    """Writes the data that a `_Growth` has collected, without committing it.

    Attributes:
        sums: The checksums of the store as it will be, if it has any.
        staged: The files that the commit moves in.
        tails: For each file that the commit writes into, where it does that.
        replaced_mappings: This process's mappings of the files that the commit replaces by copies.
    """

    def __init__(self, stage: Staging, sums: Sums) -> None:
        self._stage, self.sums = stage, sums
        self.staged: list[str] = []
        self.tails: dict[str, int] = {}
        self.replaced_mappings: list[MemoryMap] = []

    def _record(self, name: str, size: int, crc: int) -> None:
        if self.sums:
            self.sums[name] = [size, crc]

    def _writable(self, name: str, size: int) -> str:
        """Return the path to extend. A linked file may be in another store, so it is copied."""
        path, stage = f"{self._stage.root}/{name}", self._stage
        is_linked = os.path.realpath(path) != os.path.normpath(path)
        if size and not is_linked and system.stat(path).st_nlink == 1:
            return path
        stage.prepare([name])
        self.staged.append(name)
        if size:
            shutil.copyfile(path, f"{stage.path}/{name}")
            mappings = mapped_for_writing(system.stat(path))
            self.replaced_mappings += [m for m in mappings if m.path == os.path.normpath(path)]
        return f"{stage.path}/{name}"

    def extend(self, name: str, size: int, content: Content) -> None:
        if size_of(content):
            crc = _extend(self._writable(name, size), size, content, self.sums.get(name, [0, 0])[1])
            self._record(name, size + size_of(content), crc)

    def change_end(self, name: str, at: int, old: bytes, new: bytes) -> None:
        path, crc = self._writable(name, at), crc_before(self.sums.get(name, [0, 0])[1], old)
        self._record(name, at + len(new), zlib.crc32(new, crc))
        if name in self.staged:
            _extend(path, at, new, 0)
            return
        _extend(path, at + len(old), b" " * (len(new) - len(old)), 0)
        write_files(self._stage, {name + TAIL: new})
        self.tails[name] = at

    def replace(self, files: dict[str, Content]) -> None:
        for name, crc in write_files(self._stage, files, checksums=True).items():
            self._record(name, size_of(files[name]), crc)
        self.staged += files


def _dense_like(entry: Any, stored: Listed | None) -> Any:
    """Make lazy stacks dense where the store is dense, without loading any other entry."""
    if (
        not isinstance(entry, Node)
        or not isinstance(stored, LevelFolder)
        or not entry._has_stacks()
    ):
        return entry
    node = entry._dense_if_lazy()
    data = {key: _dense_like(inner, stored.entries.get(key)) for key, inner in node._data.items()}
    return node._plain(data, node._shape)


def append(path: Any, rows: Node, allow_pickle: bool) -> None:
    """Add rows to a store, all of them or none."""
    root = os.path.realpath(local_path(path))
    if not os.path.isdir(root):
        raise StoreError(
            f"{path} is not a store in a directory, so rows cannot be appended to it. Create the "
            "store with save(), or convert an archive to a directory with unpack_memmap()."
        )
    with staging(root, durable=True, keep_lock=True) as stage:
        files = Directory(root)
        if not files.has(META):
            raise StoreError(
                f"{path} holds no store to append to. Write the first rows with save()."
            )
        reader = Reader(files)
        stored = reader.item()
        schema, buffers = describe(_dense_like(rows, stored))
        growth = _Growth(files, buffers, allow_pickle)
        growth.level(stored, schema, ())
        stage.check_unlinked([*growth.encoder.files, *growth.ends])
        writer = _Writer(stage, recorded(files) if is_snapshot(files) else {})
        for name, tail in growth.tails.items():
            writer.extend(name, *tail)
        for name, end in growth.ends.items():
            writer.change_end(name, *end)
        writer.replace(growth.encoder.files)
        if writer.sums:
            kept = {name: pair for name, pair in writer.sums.items() if name not in growth.removed}
            writer.staged += write_files(stage, {CHECKSUMS: manifest(kept)})
        owned = [*reader.names, CHECKSUMS, META]
        stage.commit(writer.staged, owned, growth.removed, writer.tails)
    for mapping in writer.replaced_mappings:
        LOSING_WRITES[mapping.address] = (
            f"{mapping.path} was a link, so append_memmap() replaced it with a copy. This write "
            "changes the old, linked file and not the store. Call memmap_refresh_() to write to "
            "the store."
        )
