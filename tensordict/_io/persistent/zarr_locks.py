"""Making processes take turns at a zarr store in a local directory.

A write to part of a chunk reads the chunk and stores a new one. The lock is on the metadata file
of the array or the group, so the store needs no file that is not zarr's.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensordict._io.disk import locked_file


class _Held(threading.local):
    """The files that this thread has locked. To lock one again would wait for ever."""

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
    """Lock a file, unless this thread is inside such a block for it."""
    if path in _HELD.paths:
        yield
        return
    with locked_file(path, exclusive=exclusive):
        _HELD.paths.add(path)
        try:
            yield
        finally:
            _HELD.paths.discard(path)
