"""The entry points for saving a container to HDF5 or zarr, and for opening a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from tensordict._core.node import Node
from tensordict._core.schema import describe
from tensordict._entries.schema import Level
from tensordict._errors import FileInTheWayError, StoreError
from tensordict._io.location import local_path, url_of
from tensordict._io.persistent.files import File, is_path
from tensordict._io.persistent.groups import FileBuilder
from tensordict._io.persistent.hdf5_file import H5File
from tensordict._io.persistent.opening import Opening
from tensordict._io.persistent.remote import H5Copy, replacing_store
from tensordict._io.persistent.sizing import Sizing, settle
from tensordict._io.persistent.write import as_stored, fill_group, group_attributes
from tensordict._io.persistent.zarr_file import ZarrFile
from tensordict._io.records import classes_in
from tensordict._io.target import Target
from tensordict._io.urls import Remote, uploading

_FILES: dict[str, type[File]] = {kind.kind: kind for kind in (H5File, ZarrFile)}
_MODES = ("r", "r+", "a", "w", "w-", "x")


def _named(source: Any) -> Any:
    """Convert a `file://` URL to a local path, and raise for a URL that fsspec cannot open."""
    url = url_of(source)
    if url is not None:
        return Remote(url).url
    return local_path(source) if isinstance(source, str | os.PathLike) else source


@contextmanager
def _created(kind: str, source: Any, options: dict[str, Any], attributes: Any) -> Iterator[File]:
    """Like `File.created`, but a zarr URL or store object is also replaced only on success."""
    _FILES[kind].library()
    is_remote = kind == "zarr" and not is_path(source)
    with (
        replacing_store(source) if is_remote else nullcontext(source) as place,
        _FILES[kind].created(place, options, attributes) as file,
    ):
        yield file


def save(node: Node, kind: str, source: Any, options: dict[str, Any], allow_pickle: Any) -> Any:
    """Write a container, and return it opened for writing (read-only for HDF5 at a URL)."""
    source = _named(source)
    url = url_of(source) if kind == "h5" else None
    description = as_stored(describe(node))
    with nullcontext(source) if url is None else uploading(url) as place:
        with _created(kind, place, options, group_attributes(description.schema, {})) as file:
            fill_group(file, file.root, description, ())
        file = _FILES[kind].open(place, True, options) if url is None else H5Copy.of(place, url)
    file.allow_pickle = allow_pickle is not False
    target = Target(None, None, as_saved=True)
    target.device, target.pinned = node._device, node._backend
    return container(
        file, file.root, Opening(target, classes=classes_in(description.schema)), Sizing()
    )


def open_file(
    kind: str, source: Any, mode: str, options: dict[str, Any], allow_pickle: Any
) -> File:
    """Open a file, or create one, in one of h5py's modes."""
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {list(_MODES)}, got {mode!r}.")
    cls, is_new, source = _FILES[kind], mode == "w", _named(source)
    if kind == "h5" and url_of(source) is not None:
        copy = H5Copy.download(source, mode)
        copy.allow_pickle = bool(allow_pickle)
        return copy
    if mode in ("a", "w-", "x"):
        is_new = not os.path.exists(source) if is_path(source) else cls.is_empty(source)
        if mode != "a" and not is_new:
            raise FileInTheWayError(f"{source} already exists. Use mode='w' to replace it.")
    if is_new:
        with _created(kind, source, options, {}):
            pass
    file = cls.open(source, mode != "r", options)
    file.allow_pickle = is_new if allow_pickle is None else allow_pickle
    return file


def around(group: Any, options: dict[str, Any], allow_pickle: bool) -> File:
    """Wrap an h5py or zarr group that the user has already opened."""
    file: File
    if hasattr(group, "store"):
        file = ZarrFile(group, None, not group.read_only, options)
    else:
        file = H5File(group, None, group.file.mode != "r", options)
    file.allow_pickle = allow_pickle
    return file


def container(file: File, group: Any, opening: Opening, sizing: Sizing, node: Any = None) -> Any:
    """Return the container for a group. If `node` is given, initialise and return that object."""
    writable, file.writable = file.writable, False  # Setting the batch size must not write.
    builder = FileBuilder(file, opening)
    item = builder.reader.container(group, 0)
    if node is None:
        node = builder.entry(item, ())
    elif isinstance(item, Level):
        builder.filled(node, item, ())
    else:
        raise StoreError(
            f"{file} holds a lazy stack, which the PersistentTensorDict constructor cannot open. "
            f"Open it with from_{file.kind}."
        )
    settle(node, sizing)
    file.writable = writable
    return node
