"""Putting a container in files or in shared memory."""

import os
from typing import Any, Literal

from tensordict import _io
from tensordict._core.node import Node
from tensordict._errors import StoreError
from tensordict._io.location import MAPPED, Location, local_path, url_of
from tensordict._threads import in_background

PathLike = str | os.PathLike[str]


def take_over(node: Any, other: Node, lock: bool) -> Any:
    """Replace the entries of `node`, even if it is locked, by those of its saved copy `other`."""
    for _, inner in [*node._tree(), *other._tree()]:
        inner._locked = False
    node._become(other)
    return node._lock() if lock else node


def own_directory(node: Node) -> str | None:
    """Return the directory that a container is mapped in, if there is one."""
    folder: str | None = node._location and node._location.directory
    return (
        folder.removesuffix(f"/{_io.store.names.CONTENT}") if folder and node._is_record else folder
    )


def _default_path(node: Node) -> str | None:
    """Return the path for a save without one: the container's own store, if that is writable."""
    path = (
        own_directory(node) if node._locked and node._location and node._location.writes else None
    )
    if path is not None and _io.store.kept.is_resized(path, node._shape):
        raise StoreError(
            f"The batch size of the store at {path} has changed since this container was loaded, "
            "so saving over the store would lose rows. Call memmap_refresh_() first, or pass the "
            "path explicitly to overwrite it."
        )
    return path


def stored(
    node: Node,
    prefix: PathLike | None,
    copy_existing: bool,
    kind: Literal["copy", "snapshot", "zeros", "inplace"],
    /,
    *,
    num_threads: int = 0,
    return_early: bool = False,
    share_non_tensor: bool = True,
    existsok: bool = True,
    robust_key: bool | None = True,
    archive: bool | None = None,
    compression: str | int | None = None,
    atomic: bool = True,
    progress: bool = False,
    text_layout: str | None = None,
) -> Any:
    """Implement the methods that save to a store. Without a path, use shared memory.

    `kind` is "copy" for `memmap`, "snapshot" for `save`, "zeros" for `memmap_like` and "inplace"
    for `memmap_`. The keyword arguments are those of the methods.
    """
    snapshot, zeros, inplace = kind == "snapshot", kind == "zeros", kind == "inplace"
    url = url_of(prefix)
    if url is not None and not snapshot:
        fix = "Upload with save(url), from a local store if it is to be filled in place."
        raise _io.urls.not_in_place(url, "a mapped container", fix)
    if prefix is not None:
        path: str | None = url or local_path(prefix)
    else:
        path = None if zeros else _default_path(node)
    if path == "":
        raise ValueError("The path is empty. Give '.' for the working directory.")
    archive = bool(path and path.endswith(".tdz")) if archive is None else archive
    if archive and (path is None or inplace):
        raise ValueError(
            "An archive needs a path, and memmap_ cannot create one in place. Use save('name.tdz')."
        )
    if compression is not None and not archive:
        raise ValueError(
            "Only an archive can be compressed. Use save('name.tdz'), or omit compression."
        )
    if text_layout not in (None, "json", "log"):
        raise ValueError(f"text_layout must be 'json' or 'log', got {text_layout!r}.")
    if text_layout == "log" and (archive or path is None):
        raise ValueError("text_layout='log' writes in place, so it needs the path of a directory.")
    if text_layout == "log" and not share_non_tensor:
        raise ValueError(
            "text_layout='log' cannot be combined with share_non_tensor=False, because a log "
            "always shows what other processes write. Omit share_non_tensor."
        )
    options = _io.store.save.Options(
        snapshot=snapshot,
        zeros=zeros,
        copy_existing=copy_existing,
        existsok=existsok,
        escapes=robust_key is not False,
        durable=atomic,
        follows=share_non_tensor,
        threads=num_threads,
        progress=progress,
        layout=text_layout,
    )

    def write(local: str) -> Any:
        if archive:
            return _io.store.convert.save_archive(node, local, options, compression)
        return _io.store.save.save_directory(node, local, options)

    def work() -> Any:
        if path is None:
            location = Location(MAPPED, follows=share_non_tensor)
            result = _io.sharing.in_shared_memory(node, location, zeros, keep=inplace)._lock()
        elif url is not None:
            with _io.store.remote.writing(url, options) as local:
                write(local)
            return _io.urls.Uploaded(url, "load_memmap")
        else:
            result = write(path)
        return take_over(node, result, lock=True) if inplace else result

    return in_background(work) if return_early and num_threads > 1 else work()
