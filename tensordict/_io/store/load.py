"""Opening a store, whether it is a directory or an archive."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensordict._errors import MissingFileError, StoreError, warn_user
from tensordict._io.disk import locked
from tensordict._io.location import LOADED, Location, local_path, url_of
from tensordict._io.records import find_classes
from tensordict._io.store import archive, remote
from tensordict._io.store.checksums import is_snapshot, mismatches, recorded
from tensordict._io.store.decode import decode
from tensordict._io.store.directory import Directory, Files, mark_written
from tensordict._io.store.index import LevelFolder, Listed, ObjectsFolder, StackFolder
from tensordict._io.store.names import META
from tensordict._io.store.read import Reader
from tensordict._io.target import Target
from tensordict._keys import to_key
from tensordict._typing import Path


@contextmanager
def opened(path: Any, mode: str | None = "r") -> Iterator[Files]:
    """Yield the files of a store, which no save replaces until the block ends."""
    if mode not in (None, "r", "r+"):
        raise ValueError(f"mode must be 'r', 'r+' or None, got {mode!r}.")
    if (url := url_of(path)) is not None:
        with remote.opened(url, mode) as downloaded:
            yield downloaded
        return
    root = os.path.realpath(local_path(path))
    if os.path.isfile(root):
        with archive.open_archive(root, mode or "r") as zipped:
            yield zipped
        return
    if not os.path.isdir(root):
        raise MissingFileError(f"There is no store at {path}. Check the path.")
    with locked(root, exclusive=False):
        files = Directory(root, mode)
        if not files.has(META):
            raise MissingFileError(f"{path} has no {META}, so it holds no store. Check the path.")
        files.is_snapshot = is_snapshot(files)
        yield files


def check_sums(files: Any) -> tuple[list[StoreError], list[str]] | None:
    """Check a store's checksums. Return the result of `mismatches`, or None if there are none."""
    if not isinstance(files, Directory):
        return files.mismatches()  # type: ignore[no-any-return]
    return mismatches(files, recorded(files)) if files.is_snapshot else None


def check_whole(files: Files) -> None:
    """Raise for the first file that fails its checksum, if the store has any."""
    errors, _ = check_sums(files) or ([], [])
    if errors:
        raise errors[0]


def _descend(item: Listed, subpath: Path, path: Any) -> LevelFolder | StackFolder | ObjectsFolder:
    for key in subpath:
        if isinstance(item, StackFolder) and key.isdecimal() and int(key) < len(item.members):
            item = item.members[int(key)]
        elif isinstance(item, LevelFolder) and isinstance(
            item.entries.get(key), LevelFolder | StackFolder | ObjectsFolder
        ):
            item = item.entries[key]
        else:
            raise StoreError(
                f"{path} has no container at {to_key(subpath)!r}. subpath must name a nested "
                "container, not an array. List the keys with: python -m tensordict show PATH"
            )
    return item  # type: ignore[return-value]


def load(
    path: Any,
    target: Target,
    *,
    mode: str | None = None,
    folder: str = "",
    subpath: Path = (),
    escapes: bool = True,
    allow_pickle: bool = False,
    verify: bool = False,
    records: bool | type = True,
    threads: int = 0,
    kind: str = LOADED,
) -> Any:
    """Open a store, or the container in one of its folders. See `TensorDict.load_memmap`.

    `records` may also be a record class, which the result is then an instance of.
    """
    with opened(path, mode) as files:
        reader = Reader(
            files, escapes=escapes, will_map=isinstance(files, Directory) and not verify
        )
        item = _descend(reader.item(folder, only=subpath), subpath, path)
        if verify:
            check_whole(files)
        root, location = files.root, None
        if isinstance(files, Directory):
            writable = mode == "r+" or (mode is None and os.access(files.path(META), os.W_OK))
            files.warns = mode is None
            if not writable:
                files.mode = "r"
        else:
            writable = mode == "r+"
            files.expand(list(reader.names), threads)  # type: ignore[attr-defined]
        if (writable or isinstance(files, Directory)) and target.stays_on_host():
            kind = kind if writable else LOADED
            location = Location(kind, root, "", True, allow_pickle, writable, bool(records))
            location = location._replace(is_denied=mode is None and not writable)
        elif mode == "r+":
            warn_user(
                f"The entries of {path} are copied to the device, so writes will not reach the "
                "store despite mode='r+'. To write to the store, load it without device=, and "
                "move the rows that you need with td[index].to(device)."
            )
        description = decode(files, item, location, allow_pickle)
        find_classes(description.schema, root, records)
        result = target.built(description)
        if mode == "r+" and isinstance(files, Directory):
            mark_written(root)
        return result
