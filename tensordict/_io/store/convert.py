"""Saving archives, and converting a store between a directory and an archive."""

import os
from pathlib import Path
from typing import Any

from tensordict._core.node import Node
from tensordict._core.schema import describe
from tensordict._errors import FileInTheWayError, StoreError
from tensordict._io.disk import locked
from tensordict._io.location import MAPPED, Location, local_path, url_of
from tensordict._io.raw import Raw
from tensordict._io.records import classes_in, find_classes
from tensordict._io.serialize import SHORT_TEXT
from tensordict._io.store import archive
from tensordict._io.store.commit import staging
from tensordict._io.store.decode import decode
from tensordict._io.store.directory import Directory, Files
from tensordict._io.store.encode import Encoder
from tensordict._io.store.load import check_whole, opened
from tensordict._io.store.names import META
from tensordict._io.store.read import Reader
from tensordict._io.store.save import Options, check_copies, directory, replace_store
from tensordict._io.store.write import Content, write_files
from tensordict._io.target import Target


def save_archive(node: Node, path: str, options: Options, compression: Any) -> Any:
    """Save a container as one file, and return a copy of it that is mapped from there."""
    root = os.path.realpath(local_path(path))
    method = archive.method_of(compression)
    if not options.existsok and os.path.exists(root):
        raise FileInTheWayError(f"{path} already exists. Pass existsok=True to replace it.")
    schema, buffers = describe(node._stored())
    encoder = Encoder(buffers, options.zeros, options.escapes)
    encoder.directory(schema)
    if not options.copy_existing:
        check_copies(encoder.files, root)
    os.makedirs(os.path.dirname(root), exist_ok=True)
    with archive.write_archive(root, encoder.files, method, None, options.progress) as file:
        files = archive.Archive(root, file, "r+" if options.zeros else "r")
        location = Location(MAPPED, root) if options.zeros else None
        reader = Reader(files)
        item = reader.item()
        files.expand(list(reader.names), options.threads)
        description = decode(files, item, location, encoder.has_pickle)
        find_classes(description.schema, root, True, classes_in(schema))
        return Target.like(node).built(description)


def _contents(files: Files) -> dict[str, Content]:
    """Check a store's structure and return its files, with the top-level metadata last."""
    reader = Reader(files)
    reader.item()
    contents: dict[str, Content] = {}
    for name in sorted(reader.names, key=lambda name: name == META):
        is_long = name.endswith(".memmap") or files.size(name) > SHORT_TEXT
        contents[name] = Raw.of(files.view(name)) if is_long else files.read(name, None)
    return contents


def pack(prefix: Any, path: Any, compression: Any, level: int | None) -> None:
    """Write the store in a directory as an archive."""
    method = archive.method_of(compression)
    archive.check_level(method, level)
    root, file = (url_of(each) or os.path.realpath(local_path(each)) for each in (prefix, path))
    if Path(root) in Path(file).parents:
        raise StoreError(
            f"{path} is inside the store that is being packed. Choose a path outside it."
        )
    with opened(prefix) as files:
        check_whole(files)  # Otherwise the archive would get valid checksums for damaged data.
        contents = _contents(files)
    archive.write_archive(path, contents, method, level, False).close()


def unpack(path: Any, prefix: Any) -> None:
    """Write the store in an archive to a directory, in place of any store there."""
    with opened(path) as files:
        if isinstance(files, Directory):
            raise StoreError(
                f"{path} is a directory, not an archive. Open it directly with load_memmap()."
            )
        check_whole(files)
        contents = _contents(files)
    with directory(local_path(prefix)) as root, staging(root, durable=True) as stage:
        write_files(stage, contents)
        with locked(root, exclusive=True):
            replace_store(stage, list(contents), True, [])


def is_archive(path: Any) -> bool:
    """Tell whether a path is a zip file with a store's metadata at its top."""
    if not os.path.isfile(path):
        return False
    try:
        with opened(path) as files:
            return files.has(META)
    except StoreError:
        return False
