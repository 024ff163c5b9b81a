"""What every atomic write needs: syncing, and telling a live writer's folder from a dead one's."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl


def sync(path: str | Path) -> None:
    """Wait until a file or a directory is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(path: str | Path) -> None:
    """Sync a directory, if its file system can."""
    with suppress(OSError):
        sync(path)


@contextmanager
def claimed(folder: str | Path, wait: bool) -> Iterator[bool]:
    """Lock a folder and yield True, or False if it is taken, gone or cannot be locked."""
    descriptor, locked = None, False
    try:
        if sys.platform != "win32":
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                locked = True
        yield locked
    finally:
        if descriptor is not None:
            os.close(descriptor)
