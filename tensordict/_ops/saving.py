"""Putting a container in files or in shared memory."""

import os
import pathlib
from typing import Any, Literal, Self

from tensordict import _io
from tensordict._core.node import Node
from tensordict._errors import BackendError, LockedError, StoreError
from tensordict._io.location import MAPPED, SHARED, Location
from tensordict._keys import at_key
from tensordict._threads import in_background
from tensordict.backend._registry import backend_of

PathLike = str | os.PathLike[str]


def take_over(node: Any, other: Node, lock: bool) -> Any:
    """Give a container, even a locked one, the entries of its copy in a store."""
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
    """Return where a save without a path goes: the container's own store, if it writes there."""
    path = (
        own_directory(node) if node._locked and node._location and node._location.writes else None
    )
    if path is not None and _io.store.kept.is_resized(path, node._shape):
        raise StoreError(
            f"The store at {path} has another batch size by now, so saving over it would lose "
            "rows. Call memmap_refresh_() first, or give the path."
        )
    return path


def _stored(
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
) -> Any:
    snapshot, zeros, inplace = kind == "snapshot", kind == "zeros", kind == "inplace"
    path = os.fspath(prefix) if prefix is not None else None if zeros else _default_path(node)
    if path == "":
        raise ValueError("The path is empty. Give '.' for the working directory.")
    archive = bool(path and path.endswith(".tdz")) if archive is None else archive
    if (archive and (path is None or inplace)) or (compression is not None and not archive):
        raise ValueError("Only an archive takes compression, and it needs save(path.tdz).")
    escapes = robust_key is not False
    how = (copy_existing, existsok, escapes, atomic, share_non_tensor, num_threads, progress)
    options = _io.store.save.Options(snapshot, zeros, *how)

    def work() -> Any:
        if path is None:
            location = Location(MAPPED, follows=share_non_tensor)
            result = _io.sharing.in_shared_memory(node, location, zeros, keep=inplace)._lock()
        elif archive:
            result = _io.store.convert.save_archive(node, path, options, compression)
        else:
            result = _io.store.save.save_directory(node, path, options)
        return take_over(node, result, lock=True) if inplace else result

    return in_background(work) if return_early and num_threads > 1 else work()


class SaveOps(Node):
    """Saving, mapping and sharing."""

    def memmap(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Write the container to a store, and return a locked copy that is mapped from it.

        The save is atomic, and replaces only the files of the store that is there. Writes into
        the result reach the files, unless they are an archive.

        Args:
            prefix: A directory, or an archive's name that ends in ".tdz". By default the
                directory that the container is mapped in, or else shared memory.
            copy_existing: False refuses to copy an array that is mapped from another file.
            **options: Any of those below.

        Keyword Args:
            num_threads: Write this many files at a time.
            return_early: With several threads, return a `Future` of the result.
            share_non_tensor: False keeps others' writes to non-tensor entries from showing.
            existsok: False refuses to replace a store.
            robust_key: False escapes a key in its file name only where that is unsafe.
            archive: Whether `prefix` is an archive, whatever its suffix.
            compression: For an archive, "deflate", "bzip2" or "lzma". It is then not mapped.
            atomic: False does not wait for the disk. That still survives a killed process,
                but not a power failure.
            progress: Show a progress bar, with tqdm.
        """
        return _stored(self, prefix, copy_existing, "copy", **options)

    def save(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Like `memmap`, but the store is a snapshot: it records checksums.

        A container that is saved over its own store stays mapped in it. If that store is being
        written in place, it gets no checksums.

        Example:
            >>> folder = tempfile.mkdtemp()
            >>> _ = TensorDict(x=np.arange(3), tag=["a", "b", "c"], batch_size=[3]).save(folder)
            >>> TensorDict.load(folder, verify=True)[1]["tag"]
            'b'
        """
        return _stored(self, prefix, copy_existing, "snapshot", **options)

    dumps = save

    def memmap_(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Like `memmap`, but replace the entries of this container, lock it and return it."""
        if self._is_in(SHARED):
            raise LockedError("The container is in shared memory. Use memmap(), which copies it.")
        if any(backend_of(model).requires_grad(model) for model in self._models([])):
            for path, holder, key in self._locate((), batched=False):
                if backend_of(holder._data[key]).requires_grad(holder._data[key]):
                    raise at_key(BackendError("It would lose its gradient. Use save()."), path)
        return _stored(self, prefix, copy_existing, "inplace", **options)

    def memmap_like(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Like `memmap`, with zeros for the arrays. In a directory they take no room until written.

        Example:
            >>> row = TensorDict(obs=np.ones(4))
            >>> buffer = row.expand(1_000_000).memmap_like(tempfile.mkdtemp())
            >>> buffer[7] = row
            >>> buffer[6:8]["obs"].sum(1).tolist()
            [0.0, 4.0]
        """
        return _stored(self, prefix, copy_existing, "zeros", **options)

    def share_memory_(self) -> Self:
        """Move the entries to shared memory, lock the container and return it.

        A worker that gets it through `multiprocessing` then reads and writes the same data.
        Torch's tensors keep their identity, and those on a GPU stay there. So do entries that
        write to a store.
        """
        if self._is_in(MAPPED):
            raise LockedError("The container is mapped, and so is shared already. Send it as is.")
        if not self._is_in(SHARED):
            shared = _io.sharing.in_shared_memory(self, Location(SHARED), native=True, keep=True)
            take_over(self, shared, lock=True)
        return self

    def _is_in(self, kind: str) -> bool:
        return self._location is not None and self._location.kind == kind

    def is_shared(self) -> bool:
        """Tell whether `share_memory_` has been called since the container was last unlocked."""
        return self._is_in(SHARED)

    def is_memmap(self) -> bool:
        """Tell whether one of the `memmap` methods made the container, and it is still locked."""
        return self._is_in(MAPPED) and self._locked

    @property
    def saved_path(self) -> pathlib.Path:
        """The directory that the container is mapped in."""
        folder = own_directory(self)
        if folder is None:
            raise AttributeError("The container is not mapped in a directory. Call memmap_(path).")
        return pathlib.Path(folder)
