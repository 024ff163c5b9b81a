"""Listing and deleting the files of a zarr store, without touching other files in its folder."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from tensordict._errors import FileInTheWayError

METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
_GROUP = re.compile(rb'"node_type"\s*:\s*"group"')
# The name of a chunk in zarr format 3 or 2, including a partial one that a killed writer left.
_CHUNK = re.compile(r"(c|\d+)([./]\d+)*(\.[0-9a-f-]+\.partial)?")


def _foreign(names: Iterable[str], read: Callable[[str], bytes]) -> list[str]:
    """Return the files in `names` that are not part of the zarr store at the top level."""
    paths = [PurePosixPath(name) for name in names]
    described = {path.parent for path in paths if path.name in METADATA}
    nodes = {folder for folder in described if described.issuperset(folder.parents)}
    arrays = {
        path.parent
        for path in paths
        if path.parent in nodes
        and (
            path.name == ".zarray"
            or (path.name == "zarr.json" and not _GROUP.search(read(str(path))))
        )
    }

    def is_own(path: PurePosixPath) -> bool:
        node = next((folder for folder in path.parents if folder in nodes), None)
        if node is None:
            return False
        inner = str(path.relative_to(node))
        return inner in METADATA or (node in arrays and _CHUNK.fullmatch(inner) is not None)

    return [str(path) for path in paths if not is_own(path)]


def check_folder(folder: str) -> None:
    """Raise if a local folder contains a file that is not part of a zarr store."""
    names = []
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        names += [Path(parent, name).relative_to(folder).as_posix() for name in files + links]
    for name in _foreign(names, lambda name: Path(folder, name).read_bytes()):
        if PurePosixPath(name).name != ".DS_Store":
            raise FileInTheWayError(
                f"{folder} holds {name!r}, which is not part of a zarr store and would be deleted. "
                "Move that file, or choose another path."
            )


def run_sync(coroutine: Any) -> Any:
    """Run an asynchronous call to a zarr store, and return its result."""
    from zarr.core.sync import sync  # Stores have only asynchronous methods.

    return sync(coroutine)


def place_of(source: Any, mode: str = "a") -> Any:
    """Return the `StorePath` of a URL or a store, without creating anything there."""
    from zarr.api.asynchronous import make_store_path

    return run_sync(make_store_path(source, mode=mode))


def names_under(place: Any) -> list[str]:
    """Return the names of all the files below a `StorePath`."""
    prefix = f"{place.path}/" if place.path else ""

    async def listed() -> list[str]:
        return [key.removeprefix(prefix) async for key in place.store.list_prefix(prefix)]

    return list(run_sync(listed()))


def own_and_foreign(place: Any) -> tuple[list[str], list[str]]:
    """Return the files below a `StorePath` that belong to the store there, and the others."""
    names = names_under(place)
    foreign = _foreign(names, lambda name: run_sync((place / name).get()).to_bytes())
    return list(set(names).difference(foreign)), foreign


async def delete_file(place: Any) -> None:
    """Delete the file at a `StorePath`. Zarr would pass its name to fsspec as a glob pattern."""
    from zarr.storage import FsspecStore

    if isinstance(place.store, FsspecStore):
        await place.store.fs._rm_file(f"{place.store.path.rstrip('/')}/{place.path}")
    else:
        await place.delete()


def delete(place: Any, names: list[str]) -> None:
    """Delete the named files below a `StorePath`. Zarr itself can only delete the entire folder."""

    async def delete_each() -> None:
        # Delete metadata last, so that after an interruption the rest is still recognised as zarr.
        for name in sorted(names, key=lambda n: (n.endswith(METADATA), -n.count("/"))):
            await delete_file(place / name)

    run_sync(delete_each())
