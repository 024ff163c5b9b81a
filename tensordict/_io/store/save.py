"""Saving a container to a directory atomically."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tensordict._core.node import Node
from tensordict._core.schema import describe
from tensordict._errors import FileInTheWayError, NewerFormatError, StoreError
from tensordict._io.disk import locked
from tensordict._io.location import MAPPED, Location
from tensordict._io.raw import Raw
from tensordict._io.records import classes_in, find_classes
from tensordict._io.store.checksums import is_snapshot, manifest, recorded
from tensordict._io.store.commit import Staging, finish, staging
from tensordict._io.store.decode import decode
from tensordict._io.store.directory import Directory
from tensordict._io.store.encode import Encoder
from tensordict._io.store.kept import Kept
from tensordict._io.store.names import CHECKSUMS, META, WRITTEN
from tensordict._io.store.read import Reader
from tensordict._io.store.write import Content, size_of, write_files
from tensordict._io.target import Target


class Options(NamedTuple):
    """The options of a save. `TensorDict.memmap` documents them under their public names.

    Attributes:
        snapshot: Record checksums, as `save` does.
        zeros: Write zeros instead of the arrays' values, as `memmap_like` does.
        escapes: The option `robust_key`.
        durable: The option `atomic`.
        follows: The option `share_non_tensor`.
        threads: The option `num_threads`.
        layout: The option `text_layout`.
    """

    snapshot: bool = False
    zeros: bool = False
    copy_existing: bool = True
    existsok: bool = True
    escapes: bool = True
    durable: bool = True
    follows: bool = True
    threads: int = 0
    progress: bool = False
    layout: str | None = None


def owned_files(root: str) -> list[str]:
    """Return the files of the store in a directory, even if the store is damaged."""
    return owned_in(Directory(root))


def owned_in(files: Directory) -> list[str]:
    """Like `owned_files`, for files that are open."""
    reader, listed = Reader(files, tolerant=True), []
    with suppress(StoreError):
        reader.item()
    with suppress(StoreError):
        # The checksums list files that damaged metadata does not. The metadata of a newer format
        # is left out, so that a save refuses to overwrite such a store.
        listed = [name for name in recorded(files) if name != META or _is_garbled(files)]
    return [n for n in dict.fromkeys([*reader.names, *listed, CHECKSUMS, WRITTEN]) if files.has(n)]


def _is_garbled(files: Directory) -> bool:
    try:
        Reader(files, tolerant=True).item()
    except StoreError as error:
        return not isinstance(error, NewerFormatError)
    return False


def check_copies(files: dict[str, Content], root: str) -> None:
    """Raise if an array is mapped from a file that is not in the store at `root`."""
    for name, content in files.items():
        mapping = content.mapping() if isinstance(content, Raw) else None
        if mapping and mapping.path and not Path(mapping.path).is_relative_to(root):
            raise StoreError(
                f"Saving {name} would copy an array that is already memory-mapped from "
                f"{mapping.path}. Pass copy_existing=True to allow the copy."
            )


@contextmanager
def directory(path: str) -> Iterator[str]:
    """Yield the real path of a directory, which is created, and removed again on an error."""
    root = os.path.realpath(path)
    is_new = not os.path.isdir(root)
    if is_new and os.path.exists(root):
        raise NotADirectoryError(f"{path} is a file. Save to a directory, or pass archive=True.")
    os.makedirs(root, exist_ok=True)
    try:
        yield root
    except BaseException:
        if is_new:
            with suppress(OSError):
                os.rmdir(root)
        raise


def replace_store(stage: Staging, names: list[str], existsok: bool, ours: list[str]) -> None:
    """Commit the staged files in place of the whole store. The caller holds the lock."""
    finish(stage.root)
    owned = owned_files(stage.root)
    if owned and not existsok:
        raise FileInTheWayError(
            f"{stage.root} already holds a store. Pass existsok=True to replace it."
        )
    kept = set(names)
    stage.commit(names, [*owned, *ours], [name for name in owned if name not in kept], {})


def save_directory(node: Node, path: str, options: Options) -> Any:
    """Save a container, and return a copy of it that is mapped from the files."""
    with directory(path) as root, staging(root, options.durable) as stage:
        schema, buffers = describe(node._stored())
        encoder = Encoder(buffers, options.zeros, options.escapes, options.layout)
        encoder.ignores_case = stage.ignores_case
        kept = Kept(stage, encoder, schema)
        if not options.copy_existing:
            check_copies(encoder.files, root)
        # Processes that opened the store without checksums do not record their writes. If they
        # stay connected to it, new checksums would make those writes look like damage.
        snapshot = options.snapshot and (not kept or is_snapshot(Directory(root)))
        files = kept.others
        crcs = write_files(stage, files, snapshot, options.threads, options.progress)
        crcs |= kept.checksums() if snapshot else {}
        with locked(root, exclusive=True):
            finish(root)
            values = kept.values()
            crcs |= write_files(stage, values, snapshot)
            files = {**kept.arrays, **values, **files}
            if snapshot:
                sums = {name: [size_of(files[name]), crc] for name, crc in crcs.items()}
                files[CHECKSUMS] = manifest(sums)
                write_files(stage, {CHECKSUMS: files[CHECKSUMS]})
            replace_store(stage, list(files), options.existsok, kept.mapped)
            saved = Directory(root, "r+")
            saved.is_snapshot = snapshot
            location = Location(MAPPED, root, "", options.follows, encoder.has_pickle)
            description = decode(saved, Reader(saved).item(), location, encoder.has_pickle)
            find_classes(description.schema, root, True, classes_in(schema))
            return Target.like(node).built(description)._lock()
