"""Files on Linux and macOS."""

import ctypes
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from stat import S_IMODE
from typing import Any

assert sys.platform != "win32"  # mypy reads no further on another system.

import fcntl  # noqa: E402
from multiprocessing.reduction import DupFd  # noqa: E402

REPLACES_OPEN_FILES = True
"""Whether a file can be replaced or removed while it is open or mapped."""

NO_FOLLOW = os.O_NOFOLLOW | os.O_NONBLOCK
"""Flags with which `os.open` neither follows a symlink nor waits for the other end of a pipe."""

BINARY = 0
"""The flag that opens a file in binary mode. Only Windows needs one."""

WORKSPACE_MODE = 0o700
"""The permissions of the temporary directory in which a replacement file is written."""

# Without it, Linux refuses a private mapping that is larger than memory and swap.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000) if sys.platform == "linux" else 0
_MS_SYNC = 4 if sys.platform == "linux" else 16


@cache
def _libc() -> Any:
    libc, pointer, size = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p, ctypes.c_size_t
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [pointer, size, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    libc.munmap.argtypes = [pointer, size]
    libc.madvise.argtypes = libc.msync.argtypes = [pointer, size, ctypes.c_int]
    return libc


def _last_error(path: str | None) -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)


class View:
    """The first `size` bytes of an open file, in memory at `address` until `close` is called.

    Python's `mmap` keeps a descriptor open for each mapping, so a store with thousands of entries
    would run out of them. This class calls the C library instead.
    """

    _access = mmap.PROT_READ | mmap.PROT_WRITE

    def __init__(
        self, descriptor: int, size: int, path: str | None, is_shared: bool, status: os.stat_result
    ) -> None:
        flags = mmap.MAP_SHARED if is_shared else mmap.MAP_PRIVATE | _NO_RESERVE
        self._libc, self._size, self._path = _libc(), size, path
        self.address: int = self._libc.mmap(None, size, self._access, flags, descriptor, 0)
        if self.address == -1:
            raise _last_error(path)
        if status.st_blocks * 512 < size // 2:
            # Reading ahead in a sparse file would only fill memory with zeros.
            self._libc.madvise(self.address, size, mmap.MADV_RANDOM)

    def flush(self) -> None:
        """Write the changes to the file."""
        if self._libc.msync(self.address, self._size, _MS_SYNC):
            raise _last_error(self._path)

    def close(self) -> None:
        """Unmap the memory."""
        self._libc.munmap(self.address, self._size)


class ReadOnlyView(View):
    """A read-only view, which does not count towards limits on the process's memory."""

    _access = mmap.PROT_READ


def are_deleted(addresses: list[int]) -> bool:
    """Tell whether all the files mapped at these addresses are known to have been deleted."""
    left = set(addresses)
    with suppress(OSError), open("/proc/self/maps", "rb") as lines:
        for line in lines:
            if line.endswith(b" (deleted)\n"):
                left.discard(int(line.partition(b"-")[0], 16))
    return not left


# Locks.


def lock(descriptor: int, *, exclusive: bool, wait: bool) -> None:
    """Lock an open file, or raise `BlockingIOError`. On NFS, `exclusive` needs write access."""
    kind = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)


def unlock(descriptor: int) -> None:
    """Undo `lock`. Closing the descriptor is not enough if another thread has forked."""
    fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextmanager
def locked_for_process(descriptor: int) -> Iterator[None]:
    """Lock a file against other processes, including those that share this descriptor."""
    fcntl.lockf(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.lockf(descriptor, fcntl.LOCK_UN)


def open_folder(path: str) -> int | None:
    """Open a directory, or return None on a system that cannot."""
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY)


# Reading and writing.

read_at, write_at = os.pread, os.pwrite


def extend(descriptor: int, size: int) -> None:
    """Give an empty file `size` bytes of zeros, which use no disk space until they are written."""
    os.ftruncate(descriptor, size)


def sync(path: str | os.PathLike[str]) -> None:
    """Wait until a file or a directory is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync stops at the drive's own cache.
            with suppress(OSError):  # Network file systems lack it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def sendable(descriptor: int) -> Any:
    """Wrap a descriptor so that `multiprocessing` can send it. `received` unwraps it."""
    return DupFd(descriptor)


def received(handle: Any) -> int:
    """Return a descriptor, which the caller closes, for a result of `sendable`."""
    return int(handle.detach())


# Names.

stat = os.stat
"""Like `os.stat`. On every system, the inode matches the one that `os.fstat` reports."""


def can_name(path: str) -> bool:
    """Tell whether every part of a relative path, with slashes, can be an ordinary file's name."""
    return True


def open_movable(path: str, flags: int) -> int:
    """Open a file that exists, so that it can be renamed while it is open or mapped."""
    return os.open(path, flags)


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Raise if this system cannot replace or remove a file because it is in use or read-only."""


def when_free(path: str | os.PathLike[str], action: Callable[[], object]) -> None:
    """Call `action`, which renames, replaces or removes `path`.

    On Windows the action fails while the file is open, so it is retried for a short time.

    Raises:
        FileInUseError: On Windows, if the file stays open.
    """
    action()


def exchange(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    """Swap two paths atomically. Return False if that fails or is not supported."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    here, swap = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
    return not rename(here, os.fsencode(first), here, os.fsencode(second), swap)


def take_permissions(new: str | os.PathLike[str], old: str | os.PathLike[str]) -> None:
    """Give a file the mode of another, if that exists, and its owner as far as is permitted."""
    try:
        status = os.stat(old)
    except FileNotFoundError:
        return
    for owner in (status.st_uid, -1):  # Only root may give a file away.
        with suppress(OSError):
            os.chown(new, owner, status.st_gid)
            break
    os.chmod(new, S_IMODE(status.st_mode))
