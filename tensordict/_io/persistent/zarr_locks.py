"""File locks that let several processes write to a zarr store in a local directory.

Writing part of a chunk reads the chunk and stores a new one, so concurrent writers would lose each
other's rows. The lock is on the metadata file of the array or the group, so that the store needs no
extra lock files.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensordict._io.disk import locked_file


class _Held(threading.local):
    """The files that this thread has locked. Locking one of them again would deadlock."""

    def __init__(self) -> None:
        self.paths: set[str] = set()


_HELD = _Held()


def metadata_file(item: Any) -> str | None:
    """Return the path of the file that describes an array or a group, if its store is local."""
    from zarr.storage import LocalStore

    if not isinstance(getattr(item, "store", None), LocalStore):
        return None
    name = "zarr.json"
    if item.metadata.zarr_format == 2:
        name = ".zarray" if hasattr(item, "dtype") else ".zgroup"
    return os.path.join(item.store.root, item.path, name)


@contextmanager
def locked_once(path: str, exclusive: bool) -> Iterator[None]:
    """Lock a file for the duration of a block, unless this thread already holds its lock."""
    if path in _HELD.paths:
        yield
        return
    with locked_file(path, exclusive=exclusive):
        _HELD.paths.add(path)
        try:
            yield
        finally:
            _HELD.paths.discard(path)
