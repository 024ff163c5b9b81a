"""Syncing, renaming and locking files and directories, for atomic writes."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tensordict._errors import StoreError
from tensordict._system import system

LOCK = "%lock"
"""An empty file that is locked in place of its directory, which Windows and NFS cannot lock."""


def sync_folder(path: str | Path) -> None:
    """Sync a directory, if its file system can."""
    with suppress(OSError):
        system.sync(path)


def move(source: str | Path, target: str | Path) -> None:
    """Rename a file atomically, replacing the target."""
    system.when_free(target, lambda: os.replace(source, target))


def _lock(cleanup: ExitStack, descriptor: int, exclusive: bool, wait: bool) -> None:
    """Lock a descriptor, which `cleanup` unlocks and closes."""
    cleanup.callback(os.close, descriptor)
    try:
        system.lock(descriptor, exclusive=exclusive, wait=wait)
    except OSError:
        if not wait:
            raise
        return  # Some network file systems have no locks.
    cleanup.callback(system.unlock, descriptor)


def _open_lock_file(path: str, exclusive: bool) -> int | None:
    """Open a lock file, which only a writer creates. Return None if there is none to open."""
    if exclusive:
        with suppress(OSError):  # It may be another user's.
            return os.open(path, os.O_RDWR | os.O_CREAT | system.NO_FOLLOW, 0o666)
    with suppress(OSError):
        return os.open(path, os.O_RDONLY | system.NO_FOLLOW)
    return None


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


@contextmanager
def locked(folder: str | Path, *, exclusive: bool, wait: bool = True) -> Iterator[None]:
    """Lock a directory. Readers share the lock, and a writer holds it exclusively.

    A directory that no writer has locked yet has no lock file, so the directory itself is locked
    too where the system can do that.

    Args:
        folder: The directory.
        exclusive: Whether this is a writer.
        wait: False raises `OSError` if the lock is taken, or if the file system has no locks.
    """
    path = f"{folder}/{LOCK}"
    with ExitStack() as cleanup:
        own = system.open_folder(os.fspath(folder))
        if own is not None:
            _lock(cleanup, own, exclusive, wait)
        while (descriptor := _open_lock_file(path, exclusive)) is not None:
            _lock(cleanup, descriptor, exclusive, wait)
            if _is_at(descriptor, path):  # If not, its last holder has removed it.
                break
        was_missing = descriptor is None and not os.path.lexists(path)
        yield
        # On Windows and NFS, a reader that found no lock file could not keep the first writer out.
        if was_missing and os.path.lexists(path):
            raise StoreError(f"{folder} was written to while it was being read. Load it again.")


@contextmanager
def locked_file(path: str, *, exclusive: bool) -> Iterator[None]:
    """Use an existing data file as a lock, without changing it. Do nothing if it is missing."""
    with ExitStack() as cleanup:
        while (descriptor := _open_existing(path, exclusive)) is not None:
            _lock(cleanup, descriptor, exclusive, wait=True)
            if _is_at(descriptor, path):  # If not, it has been replaced in the meantime.
                break
        yield


def _open_existing(path: str, exclusive: bool) -> int | None:
    if exclusive:
        with suppress(OSError):  # Only NFS needs write access for this lock.
            return os.open(path, os.O_RDWR)
    with suppress(FileNotFoundError):
        return os.open(path, os.O_RDONLY)
    return None


def remove_lock_file(folder: str | Path) -> None:
    """Remove the lock file of a directory, unless someone holds the lock."""
    with suppress(OSError):
        with locked(folder, exclusive=True, wait=False):
            if system.REPLACES_OPEN_FILES:
                os.unlink(f"{folder}/{LOCK}")
                return
        os.unlink(f"{folder}/{LOCK}")  # This fails if someone has opened it since.


def clear_if_abandoned(folder: str | Path) -> None:
    """Remove a writer's temporary directory, unless the writer is alive and still locks it."""
    if os.path.islink(folder):
        return
    with suppress(OSError):
        with locked(folder, exclusive=True, wait=False):
            shutil.rmtree(folder, ignore_errors=True)
        # Windows and NFS keep the lock file for as long as it is open.
        Path(folder, LOCK).unlink(missing_ok=True)
        os.rmdir(folder)
