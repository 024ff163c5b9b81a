"""Functions that save, load, extend and convert stores.

A store is a directory of memory-mapped array files, or a zip archive of such a directory.

The attribute `tensordict.memmap` is the function `memmap`, not this module. The other functions
here are also top-level names, such as `tensordict.pack_memmap`.
"""

import importlib
import os
import pathlib
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeVar, overload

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

_Container = TypeVar("_Container", bound=TensorDictBase)

load = load_memmap = TensorDict.load_memmap


@overload
def memmap(
    data: TensorDictBase,
    prefix: PathLike | None = None,
    copy_existing: bool = True,
    *,
    return_early: bool,
    **options: Any,
) -> Any: ...
@overload
def memmap(
    data: _Container, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
) -> _Container: ...
def memmap(
    data: TensorDictBase, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
) -> Any:
    """Write a container to a store, and return a copy that is memory-mapped from the files.

    This is the function form of `data.memmap(...)`. See `TensorDict.memmap` for the arguments.

    Example:
        >>> td = TensorDict(x=np.arange(3), batch_size=[3])
        >>> memmap(td, tempfile.mkdtemp()).is_memmap()
        True
    """
    return data.memmap(prefix, copy_existing, **options)


@overload
def save(
    data: TensorDictBase,
    prefix: PathLike | None = None,
    copy_existing: bool = True,
    *,
    return_early: bool,
    **options: Any,
) -> Any: ...
@overload
def save(
    data: _Container,
    prefix: os.PathLike[str] | None = None,
    copy_existing: bool = True,
    **options: Any,
) -> _Container: ...
@overload  # A string may be a URL, for which the result is not a container.
def save(
    data: TensorDictBase, prefix: PathLike | None, copy_existing: bool = True, **options: Any
) -> Any: ...
def save(
    data: TensorDictBase, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
) -> Any:
    """Write a container to a store with checksums, and return a memory-mapped copy.

    This is the function form of `data.save(...)`. See `TensorDict.save` for the arguments. If
    `prefix` is a URL, the store is uploaded and the result is not a container.

    Example:
        >>> folder = tempfile.mkdtemp()
        >>> saved = save(TensorDict(x=np.arange(3), batch_size=[3]), folder)
        >>> load(folder, verify=True)["x"].tolist()
        [0, 1, 2]
    """
    return data.save(prefix, copy_existing, **options)


def append_memmap(
    prefix: PathLike, rows: TensorDictBase, *, allow_pickle: bool | None = False
) -> None:
    """Append rows to the store in a directory, along the first batch dimension.

    The append is atomic: if it fails, the store keeps its old rows. The time that it takes depends
    on the size of the new rows, not of the store. The exceptions are entries of less than 1 MiB of
    text, and entries of lists, dicts or other objects, whose whole files are rewritten.

    A container that is already open keeps its batch size until you call its `memmap_refresh_`.

    Args:
        prefix: The store's directory. It cannot be an archive or a URL.
        rows: A container with the same keys as the store. Its shapes must match the store's in
            every dimension but the first. Its arrays are converted to the store's dtypes, and an
            error is raised if the values do not fit.
        allow_pickle: Allow non-tensor values that need pickling, both in `rows` and in the store.
            Loading a pickle can run arbitrary code, so use this only for a store that you trust.

    Example:
        >>> folder = tempfile.mkdtemp()
        >>> rows = TensorDict(x=np.arange(2), batch_size=[2])
        >>> saved = rows.save(folder)
        >>> append_memmap(folder, rows + 2)
        >>> load(folder)["x"].tolist()
        [0, 1, 2, 3]
    """
    if not isinstance(rows, TensorDictBase) or rows._is_non_tensor:
        raise TypeError(
            f"rows must be a container, such as a TensorDict, got {type(rows).__name__}."
        )
    _io.store.append.append(prefix, rows, bool(allow_pickle))


@overload
def pack_memmap(
    prefix: PathLike,
    archive_path: os.PathLike[str],
    *,
    compression: str | int | None = None,
    compresslevel: int | None = None,
) -> pathlib.Path: ...
@overload  # A string may be a URL, for which the result is a string too.
def pack_memmap(
    prefix: PathLike,
    archive_path: PathLike,
    *,
    compression: str | int | None = None,
    compresslevel: int | None = None,
) -> Any: ...
def pack_memmap(
    prefix: PathLike,
    archive_path: PathLike,
    *,
    compression: str | int | None = None,
    compresslevel: int | None = None,
) -> Any:
    """Copy the store in a directory into a single zip file, called an archive.

    If the store has checksums, they are verified first. `load_memmap` can open the archive without
    unpacking it.

    Args:
        prefix: The path or URL of the store.
        archive_path: The path or URL of the archive, which usually ends in ".tdz". It must be
            outside the store. An existing file is replaced atomically.
        compression: "deflate", "bzip2", "lzma", or the matching constant of `zipfile`. By default
            the archive is not compressed. Only an uncompressed archive can be memory-mapped.
        compresslevel: From 0 to 9 for "deflate", or from 1 to 9 for "bzip2". As in `zipfile`, it
            has no effect on other methods.

    Returns:
        `archive_path`, as a `pathlib.Path` if it is local and as a string if it is a URL.

    Example:
        >>> folder = tempfile.mkdtemp()
        >>> saved = TensorDict(x=np.arange(3), batch_size=[3]).save(f"{folder}/store")
        >>> archive = pack_memmap(f"{folder}/store", f"{folder}/store.tdz")
        >>> load(archive)["x"].tolist()
        [0, 1, 2]
    """
    _io.store.convert.pack(prefix, archive_path, compression, compresslevel)
    return url_of(archive_path) or pathlib.Path(local_path(archive_path))


@overload
def unpack_memmap(archive_path: PathLike, prefix: os.PathLike[str]) -> pathlib.Path: ...
@overload  # A string may be a URL, for which the result is a string too.
def unpack_memmap(archive_path: PathLike, prefix: PathLike) -> Any: ...
def unpack_memmap(archive_path: PathLike, prefix: PathLike) -> Any:
    """Extract the store in an archive into a directory.

    The archive's checksums are verified first.

    Args:
        archive_path: The path or URL of the archive.
        prefix: The path or URL of the directory. A store that is already there is replaced
            atomically, and other files are left alone.

    Returns:
        `prefix`, as a `pathlib.Path` if it is local and as a string if it is a URL.

    Example:
        >>> folder = tempfile.mkdtemp()
        >>> saved = TensorDict(x=np.arange(3), batch_size=[3]).save(f"{folder}/store.tdz")
        >>> directory = unpack_memmap(f"{folder}/store.tdz", f"{folder}/store")
        >>> (directory / "x.memmap").exists()
        True
    """
    with _io.store.remote.writing(prefix, _io.store.save.Options()) as local:
        _io.store.convert.unpack(archive_path, local)
    return url_of(prefix) or pathlib.Path(local)


def is_memmap_archive(path: PathLike) -> bool:
    """Return whether a path or URL is a zip archive that contains a store.

    The answer depends on the file's content, not on its suffix. It is False for a directory and
    for a path that does not exist.

    Example:
        >>> path = f"{tempfile.mkdtemp()}/store.tdz"
        >>> saved = TensorDict(x=np.arange(3), batch_size=[3]).save(path)
        >>> is_memmap_archive(path)
        True
    """
    if (url := url_of(path)) is not None:
        return _io.store.remote.is_archive(url)
    return _io.store.convert.is_archive(local_path(path))


def refresh_archive_checksums(archive_path: PathLike) -> pathlib.Path:
    """Recompute the checksums of an archive after you have written into it, and return its path.

    Writing into an archive that was loaded with `mode="r+"` makes its checksums stale. They are
    updated automatically when the last of the archive's arrays is freed. Call this function if you
    need them sooner, or on Windows, where the write may go undetected.

    Example:
        >>> path = f"{tempfile.mkdtemp()}/store.tdz"
        >>> saved = TensorDict(x=np.arange(3), batch_size=[3]).save(path)
        >>> disk = load(path, mode="r+")
        >>> disk[0] = {"x": 7}
        >>> refresh_archive_checksums(path).name
        'store.tdz'
    """
    path = local_path(archive_path)
    if not _io.store.convert.is_archive(path):
        raise ValueError(
            f"{archive_path} is not an archive that holds a store. Pass the path of a .tdz file."
        )
    _io.store.archive.refresh_checksums(path)
    return pathlib.Path(path)


def __getattr__(name: str) -> Any:
    if name == "MemoryMappedTensor":  # It imports torch, so it loads on first use.
        return importlib.import_module("tensordict_torch").MemoryMappedTensor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# Make multiprocessing send handles to mapped and shared data, instead of copies of the data.
ForkingPickler.register(JsonColumn, send_column)
ForkingPickler.register(MemoryMap, send_mapping)
ForkingPickler.register(ReadOnlyMap, send_mapping)
for_each_container_class(lambda cls: ForkingPickler.register(cls, send))
