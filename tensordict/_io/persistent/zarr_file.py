"""The implementation of `File` for zarr."""

import os
import shutil
import tempfile
import warnings
import weakref
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np

from tensordict._errors import StoreError
from tensordict._io.optional import require
from tensordict._io.persistent.files import File, Options, is_path
from tensordict._io.persistent.remote import current, is_unused
from tensordict._io.persistent.zarr_keys import (
    check_folder,
    delete,
    own_and_foreign,
    place_of,
    run_sync,
)
from tensordict._io.persistent.zarr_locks import locked_once, metadata_file
from tensordict._io.replace import replacing_directory
from tensordict._io.store.names import folded
from tensordict._plan.dims import numel
from tensordict._plan.spans import spans
from tensordict._system import system
from tensordict._typing import Array, Path, Shape

_CHUNK = 1 << 20  # The default size of a chunk, in bytes.


def _members_of(group: Any) -> list[tuple[str, Any]]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Object at .* is not recognized")  # A user's own file.
        return sorted(group.members(), key=lambda member: member[0])


def _block(lead: Any, shape: Shape) -> Shape:
    """Return the shape of a chunk or a shard, given its leading sizes."""
    lead = (lead,) if isinstance(lead, int) else tuple(lead)
    return tuple([max(size, 1) for size in lead[: len(shape)] + shape[len(lead) :]])


def _fills_chunks(array: Any, items: Any) -> bool:
    """Tell whether an index selects only entire chunks, so that a write need not read them."""
    for item, size, chunk in zip(items, array.shape, array.chunks):
        if not isinstance(item, slice):
            return False
        start, stop, step = item.indices(size)
        if step != 1 or start % chunk or (stop % chunk and stop < size):
            return False
    return True


class ZarrFile(File):
    """A zarr store."""

    kind = "zarr"

    def __init__(
        self, root: Any, path: str | None, writable: bool, options: dict[str, Any]
    ) -> None:
        super().__init__(root, path, writable, options)
        self._status = None
        if path is not None:
            # Keep the directory open, so that one that replaces it cannot reuse its inode.
            descriptor = system.open_folder(path)
            self._status = os.stat(path if descriptor is None else descriptor)
            if descriptor is not None:
                weakref.finalize(self, os.close, descriptor)

    @classmethod
    def library(cls) -> Any:
        return require("zarr", "zarr")

    @staticmethod
    def _root(library: Any, source: Any, mode: str) -> Any:
        place = source if is_path(source) else current(source, mode)
        return library.open_group(place, mode=mode, use_consolidated=False)

    @classmethod
    def _new_root(cls, library: Any, source: Any, attributes: dict[str, Any]) -> Any:
        return library.create_group(place_of(source), attributes=attributes)

    @classmethod
    def is_empty(cls, source: Any) -> bool:
        cls.library()
        return is_unused(source)

    @classmethod
    def _replacing(cls, path: Any) -> Any:
        if os.path.exists(path):
            os.listdir(path)  # This raises for a file.
            check_folder(os.fspath(path))
        return replacing_directory(path)

    def check(self, write: bool = False) -> None:
        super().check(write)
        # Zarr opens chunks by path on each read, and reads a missing chunk as zeros. Without this
        # check, a replaced directory would silently return wrong data.
        if self._status is not None and self.path is not None:
            with suppress(OSError):
                if os.path.samestat(os.stat(self.path), self._status):
                    return
            raise StoreError(f"{self} has been replaced or removed. Open it again.")

    def folded(self, name: str) -> str:
        return folded(name)

    def close(self) -> None:
        if not self.is_closed:
            self.root.store.close()
        super().close()

    def members(self, group: Any) -> list[tuple[str, Any]]:
        return _members_of(group)

    def create(
        self, group: Any, name: str, shape: Shape, dtype: Any, attributes: Any, options: Options
    ) -> Any:
        options = {"compressors": None, **(options or {})}
        lead = options.get("chunks")
        if lead is None:  # Chunk by rows, so that reading a few rows reads little.
            lead, width = [], 256 if dtype is str else np.dtype(dtype).itemsize
            for dim in range(len(shape)):
                rows = _CHUNK // max(numel(shape[dim + 1 :]) * width, 1)
                lead.append(min(shape[dim], rows))
        if not isinstance(lead, str):
            options["chunks"] = _block(lead, shape)
        if isinstance(options.get("shards"), int | tuple | list):
            options["shards"] = _block(options["shards"], shape) or None
        return group.create_array(name, shape=shape, dtype=dtype, attributes=attributes, **options)

    def create_group(self, group: Any, name: str, attributes: dict[str, Any]) -> Any:
        return group.create_group(name, attributes=attributes)

    def rename(self, group: Any, old: str, new: str) -> bool:
        if self.path is not None:
            os.rename(*[os.path.join(self.path, group.path, name) for name in (old, new)])
        return self.path is not None

    def check_removable(self, group: Any, name: str) -> None:
        if self.path is not None:
            check_folder(os.path.join(self.path, group.path, name))

    def remove(self, group: Any, name: str, handles: list[Any]) -> None:
        if self.path is None or not os.access(os.path.dirname(self.path), os.W_OK):
            for handle in handles:
                handle.detach(handle.read(()))
            place = group.store_path / name
            delete(place, own_and_foreign(place)[0])
            return
        inner = f"{group.path}/{name}".lstrip("/")
        aside = _RemovedArrays(os.path.dirname(self.path))
        shutil.move(f"{self.path}/{inner}", f"{aside.path}/item")
        for handle in handles:
            place = f"{aside.path}/item{handle.array.path.removeprefix(inner)}"
            handle.attach(self.library().open_array(place, mode="r+"))
            handle.keep_alive = aside

    def selector(self, array: Any, fields: Path = ()) -> Any:
        if getattr(array, "shards", None):
            return _Sharded(array)
        return getattr(array, "oindex", array)  # A detached handle has a NumPy array.

    def indices_for(self, starts: Array, stops: Array) -> list[Any]:
        # Each read loads entire chunks, so use one read for runs that may share a chunk.
        if len(starts) > 1:
            return [spans(starts, stops - starts)]
        return super().indices_for(starts, stops)

    def _locked(self, item: Any, exclusive: bool) -> AbstractContextManager[Any]:
        path = metadata_file(item)
        if path is None:
            return super().guarding_members(item, exclusive)
        return locked_once(path, exclusive)

    def guarding_read(self, array: Any) -> AbstractContextManager[Any]:
        # Zarr reads a shard's index and its chunks separately, and a write in between would
        # replace the shard's file.
        return self._locked(array, False) if getattr(array, "shards", None) else nullcontext()

    def guarding_write(self, array: Any, items: Any) -> AbstractContextManager[Any]:
        is_plain = items is not None and getattr(array, "shards", True) is None
        if is_plain and _fills_chunks(array, items):
            return nullcontext()
        return self._locked(array, True)

    def guarding_members(self, group: Any, exclusive: bool) -> AbstractContextManager[Any]:
        return self._locked(group, exclusive)

    def stamp(self, array: Any) -> Any:
        path = metadata_file(array)
        if path is None:
            return None
        try:
            status = os.stat(path)
        except FileNotFoundError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def reopened(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return array
        opening = self.library().AsyncArray.open(array.store_path, array.metadata.zarr_format)
        return self.library().Array(run_sync(opening))


class _Sharded:
    """Indexes a sharded array. Zarr cannot write one at a list of rows, so writes use slices."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, items: tuple[Any, ...]) -> Array:
        return self._array.oindex[items]

    def __setitem__(self, items: tuple[Any, ...], value: Array) -> None:
        array = self._array
        dim = next((dim for dim, item in enumerate(items) if not isinstance(item, slice)), None)
        if dim is None:
            array[items] = value
            return
        before, shards = (slice(None),) * dim, items[dim] // array.shards[dim]
        for shard in np.unique(shards):
            inside = shards == shard
            rows = items[dim][inside]
            around = (*items[:dim], slice(int(rows[0]), int(rows[-1]) + 1), *items[dim + 1 :])
            block = np.array(array[around])
            block[(*before, rows - rows[0])] = value[(*before, inside)]
            array[around] = block


class _RemovedArrays:
    """A temporary directory for arrays that were removed from their store but are still in use."""

    def __init__(self, parent: str) -> None:
        self.path = tempfile.mkdtemp(".tmp", ".tensordict-removed-", parent)
        weakref.finalize(self, self._clear, self.path, os.getpid())

    @staticmethod
    def _clear(path: str, owner: int) -> None:
        if os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)
