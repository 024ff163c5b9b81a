"""Stores, as functions. The top-level name `memmap` is the function of this module."""

import importlib
import pathlib
from multiprocessing.reduction import ForkingPickler
from typing import Any

from tensordict import _io
from tensordict._containers.base import TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._entries.json_column import JsonColumn
from tensordict._io.location import local_path, url_of
from tensordict._ops.saving import PathLike
from tensordict._parallel.handles import send, send_column, send_mapping
from tensordict.backend._mapping import MemoryMap, ReadOnlyMap
from tensordict.pytree import for_each_container_class

__all__ = [
    "append_memmap",
    "is_memmap_archive",
    "load",
    "load_memmap",
    "memmap",
    "pack_memmap",
    "refresh_archive_checksums",
    "save",
    "unpack_memmap",
]

load = load_memmap = TensorDict.load_memmap


def memmap(
    data: TensorDictBase, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
) -> Any:
    """The same as `data.memmap(...)`."""
    return data.memmap(prefix, copy_existing, **options)


def save(
    data: TensorDictBase, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
) -> Any:
    """The same as `data.save(...)`."""
    return data.save(prefix, copy_existing, **options)


def append_memmap(
    prefix: PathLike, rows: TensorDictBase, *, allow_pickle: bool | None = False
) -> None:
    """Add rows to the store in a directory, along the first batch dimension, all or none.

    It costs the size of the rows, unless the store has a column of lists, dicts or other objects,
    which is rewritten. Containers that are open keep their batch size until `memmap_refresh_`.

    Args:
        prefix: The directory.
        rows: A container with the store's keys and shapes, whose values fit its dtypes.
        allow_pickle: Permit pickled values, in the rows and in the store. Loading one can run
            any code.

    Example:
        >>> folder, rows = tempfile.mkdtemp(), TensorDict(x=np.arange(2), batch_size=[2])
        >>> _ = rows.save(folder)
        >>> append_memmap(folder, rows + 2)
        >>> load(folder)["x"].tolist()
        [0, 1, 2, 3]
    """
    if not isinstance(rows, TensorDictBase) or rows._is_non_tensor:
        raise TypeError(f"rows must be a container, got {type(rows).__name__}.")
    _io.store.append.append(prefix, rows, bool(allow_pickle))


def pack_memmap(
    prefix: PathLike,
    archive_path: PathLike,
    *,
    compression: str | int | None = None,
    compresslevel: int | None = None,
) -> Any:
    """Write the store in a directory as an archive, and return its `Path` or URL. See `memmap`."""
    _io.store.convert.pack(prefix, archive_path, compression, compresslevel)
    return url_of(archive_path) or pathlib.Path(local_path(archive_path))


def unpack_memmap(archive_path: PathLike, prefix: PathLike) -> Any:
    """Write the store in an archive to a directory, and return its `Path` or URL."""
    with _io.store.remote.writing(prefix, _io.store.save.Options()) as local:
        _io.store.convert.unpack(archive_path, local)
    return url_of(prefix) or pathlib.Path(local)


def is_memmap_archive(path: PathLike) -> bool:
    """Tell whether a path or a URL is an archive that holds a store."""
    if (url := url_of(path)) is not None:
        return _io.store.remote.is_archive(url)
    return _io.store.convert.is_archive(local_path(path))


def refresh_archive_checksums(archive_path: PathLike) -> pathlib.Path:
    """Update the checksums of an archive that has been written in place, and return its path.

    That happens by itself when the last of the archive's arrays is freed.
    """
    path = local_path(archive_path)
    if not _io.store.convert.is_archive(path):
        raise ValueError(f"{archive_path} is not an archive that holds a store.")
    _io.store.archive.refresh_checksums(path)
    return pathlib.Path(path)


def __getattr__(name: str) -> Any:
    if name == "MemoryMappedTensor":  # It imports torch, so it loads on first use.
        return importlib.import_module("tensordict_torch").MemoryMappedTensor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


ForkingPickler.register(JsonColumn, send_column)
ForkingPickler.register(MemoryMap, send_mapping)
ForkingPickler.register(ReadOnlyMap, send_mapping)
for_each_container_class(lambda cls: ForkingPickler.register(cls, send))
