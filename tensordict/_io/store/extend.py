"""Adding one entry to a store in a directory, without rewriting its other entries."""

import os
from typing import Any

from tensordict._core.node import Node
from tensordict._core.schema import build, describe
from tensordict._errors import KeyMismatchError, StoreError
from tensordict._io.location import Location
from tensordict._io.records import classes_in, find_classes
from tensordict._io.store.commit import staging
from tensordict._io.store.decode import decode
from tensordict._io.store.directory import Directory, mark_written
from tensordict._io.store.encode import Encoder
from tensordict._io.store.index import LevelFolder
from tensordict._io.store.names import META, folded, joined
from tensordict._io.store.read import Reader
from tensordict._io.store.write import write_files
from tensordict._io.target import Target
from tensordict._keys import show
from tensordict._typing import Path


def add_entry(
    holder: Node,
    path: Path,
    entry: Any,
    zeros: bool,
    escapes: bool,
    adopted: str | None = None,
    existsok: bool = False,
) -> Any:
    """Store `entry` under the last part of `path`, and return its memory-mapped form.

    Args:
        holder: A container that is mapped in a directory.
        path: The key of the entry, for messages.
        entry: An entry whose shape starts with the batch size of `holder`.
        zeros: Store zeros instead of the values of its arrays.
        escapes: Percent-encode the key in file names, even if the plain key is a safe file name.
        adopted: An existing file that already holds the values. It must be at the path where the
            entry would be written.
        existsok: Replace a file that has the entry's name, and that no entry uses.
    """
    location: Location = holder._location
    root, folder, key = location.root or "", location.folder, path[-1]
    with staging(root, durable=True, keep_lock=True) as stage:
        reader = Reader(Directory(root))
        level = reader.item(folder)
        if not isinstance(level, LevelFolder) or level.shape != holder._shape:
            raise StoreError(
                f"The store at {root} has changed since this container was opened. "
                "Call memmap_refresh_() before adding an entry."
            )
        if key in level.entries:
            raise KeyMismatchError(
                f"The store already has {show(path)}, although this container does not. "
                "Call memmap_refresh_() to load that entry."
            )
        taken: dict[str, set[str]] = {}
        for name in reader.names:
            first = name.removeprefix(joined(folder, "")).partition("/")[0]
            taken.setdefault(folded(first), set()).add(first)
        schema, buffers = describe(entry, path=path)
        encoder = Encoder(buffers, zeros, escapes)
        encoder.ignores_case = stage.ignores_case
        encoder.entry(level.meta, taken, folder, path, schema)
        spare = list(encoder.files) if existsok else []
        if adopted is not None:
            real = os.path.realpath(adopted)
            names = [name for name in encoder.files if os.path.normpath(f"{root}/{name}") == real]
            if not names or os.path.getsize(adopted) < encoder.files[names[0]].nbytes:  # type: ignore[union-attr]
                raise StoreError(
                    f"{adopted} is not the file that the store uses for {show(path)}, or is too "
                    "short for the shape. Copy the data in with make_memmap_from_tensor() instead."
                )
            del encoder.files[names[0]]
        encoder.put_json(folder, level.meta, path)
        stage.check_unlinked([joined(folder, META)])
        write_files(stage, encoder.files)
        mark_written(root)
        stage.commit(list(encoder.files), [*reader.names, *spare], [], {})
        files = Directory(root, "r+")
        added: Any = Reader(files).item(folder, only=(key,))
        found = decode(files, added.entries[key], location, location.allow_pickle, holder._shape)
        find_classes(found.schema, root, True, classes_in(schema))
        return build(found, Target.like(holder).load, path)
