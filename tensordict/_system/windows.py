"""Files on Windows. The module `posix` documents each name."""

import ctypes
import errno
import gc
import mmap
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tensordict._errors import FileInUseError

assert sys.platform == "win32"  # mypy reads no further on another system.

import msvcrt  # noqa: E402
from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID  # noqa: E402
from multiprocessing.reduction import DupHandle  # noqa: E402

REPLACES_OPEN_FILES = False
NO_FOLLOW = 0
BINARY = os.O_BINARY  # Without it, opening a file for writing cuts off a last byte of 26.
WORKSPACE_MODE = 0o777  # With 0o700, the file would stay private after it is moved into place.

_READ, _WRITE, _DELETE = 0x80000000, 0x40000000, 0x10000
_SHARE_NOTHING, _SHARE_ALL = 0, 7
_END_OF_FILE, _LOCK_VIOLATION = 38, 33
_IN_USE = (5, 32, 145)  # Access denied, a sharing violation, and a directory that is not empty.
_PAUSE, _PATIENCE = 0.001, 1.0
"""The seconds between two attempts on a file that is in use, and the seconds before giving up."""


class View:
    """The first `size` bytes of an open file. The file stays open, and so cannot be replaced."""

    def __init__(
        self, descriptor: int, size: int, path: str | None, is_shared: bool, status: os.stat_result
    ) -> None:
        access = mmap.ACCESS_WRITE if is_shared else mmap.ACCESS_COPY
        memory = mmap.mmap(descriptor, size, access=access)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self.flush, self.close = memory.flush, memory.close


class ReadOnlyView(View):
    """A read-only view, which does not count towards limits on the process's memory."""

    def __init__(
        self, descriptor: int, size: int, path: str | None, is_shared: bool, status: os.stat_result
    ) -> None:
        memory = mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
        self.address = np.frombuffer(memory, np.uint8).ctypes.data
        self.flush, self.close = memory.flush, memory.close


def are_deleted(addresses: list[int]) -> bool:
    """Return True only for an empty list, because Windows cannot delete a mapped file."""
    return not addresses


# The standard library has no shared lock here, and cannot read or write at a position.


class _Position(ctypes.Structure):
    """An OVERLAPPED structure, used only to give an offset in a file."""

    _fields_ = (("internal", LPVOID * 2), ("offset", ctypes.c_uint64), ("event", HANDLE))


_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.LockFileEx.argtypes = [HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID]
_kernel.UnlockFileEx.argtypes = [HANDLE, DWORD, DWORD, DWORD, LPVOID]
_kernel.ReadFile.argtypes = _kernel.WriteFile.argtypes = [HANDLE, LPVOID, DWORD, LPVOID, LPVOID]
_kernel.DeviceIoControl.argtypes = [HANDLE, DWORD, LPVOID, DWORD, LPVOID, DWORD, LPVOID, LPVOID]
_kernel.CreateFileW.argtypes = [LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE]
_kernel.CreateFileW.restype = ctypes.c_ssize_t


def _call_at(offset: int, function: Any, descriptor: int, *arguments: Any) -> None:
    position = _Position(offset=offset)
    if not function(msvcrt.get_osfhandle(descriptor), *arguments, ctypes.byref(position)):
        raise ctypes.WinError(ctypes.get_last_error())


_LOCKED_BYTE = 2**62
"""The byte to lock. It is past the end of any file, because a lock blocks reads of its bytes."""


def lock(descriptor: int, *, exclusive: bool, wait: bool) -> None:
    """Lock an open file, or raise `BlockingIOError`."""
    flags = (2 if exclusive else 0) | (0 if wait else 1)
    try:
        _call_at(_LOCKED_BYTE, _kernel.LockFileEx, descriptor, flags, 0, 1, 0)
    except OSError as error:
        if error.winerror == _LOCK_VIOLATION:
            raise BlockingIOError(errno.EAGAIN, "The file is locked") from None
        raise


def unlock(descriptor: int) -> None:
    """Undo `lock`."""
    _call_at(_LOCKED_BYTE, _kernel.UnlockFileEx, descriptor, 0, 1, 0)


@contextmanager
def locked_for_process(descriptor: int) -> Iterator[None]:
    """Lock a file against other processes."""
    # Poll for the lock. The processes share one open file, so a blocking wait would also block
    # the reads of the process that holds the lock.
    while True:
        with suppress(BlockingIOError):
            lock(descriptor, exclusive=True, wait=False)
            break
        time.sleep(_PAUSE)
    try:
        yield
    finally:
        unlock(descriptor)


def open_folder(path: str) -> int | None:
    """Return None, because a directory has no descriptor."""
    return None


def read_at(descriptor: int, count: int, offset: int, /) -> bytes:
    """Read up to `count` bytes at `offset`, regardless of the file's current position."""
    buffer, done = ctypes.create_string_buffer(count), DWORD()
    try:
        _call_at(offset, _kernel.ReadFile, descriptor, buffer, count, ctypes.byref(done))
    except OSError as error:
        if error.winerror != _END_OF_FILE:
            raise
    return buffer.raw[: done.value]


def write_at(descriptor: int, data: bytes | memoryview, offset: int, /) -> int:
    """Write some of `data`, and return the number of bytes written."""
    part, done = bytes(data[: 2**30]), DWORD()
    _call_at(offset, _kernel.WriteFile, descriptor, part, len(part), ctypes.byref(done))
    return done.value


def extend(descriptor: int, size: int) -> None:
    """Give an empty file `size` bytes of zeros. `os.ftruncate` would write them all."""
    set_sparse, handle = 0x000900C4, msvcrt.get_osfhandle(descriptor)
    # It fails on a file system without sparse files, and the zeros then take room.
    _kernel.DeviceIoControl(handle, set_sparse, None, 0, None, 0, ctypes.byref(DWORD()), None)
    if size:
        write_at(descriptor, b"\0", size - 1)


def sync(path: str | os.PathLike[str]) -> None:
    """Wait until a file is on the disk. A directory cannot be synced."""
    if not os.path.isdir(path):
        with open(path, "r+b") as file:
            os.fsync(file.fileno())


def sendable(descriptor: int) -> Any:
    """Wrap a descriptor so that `multiprocessing` can send it. `received` unwraps it."""
    return DupHandle(msvcrt.get_osfhandle(descriptor), _READ | _WRITE)


def received(handle: Any) -> int:
    """Return a descriptor, which the caller closes, for a result of `sendable`."""
    return msvcrt.open_osfhandle(handle.detach(), os.O_NOINHERIT)


_UNFIT = re.compile(
    r"""[\x00-\x1f<>:"|?*]
    | [. ](/|$)  # Windows drops these from the end of a name.
    | (^|/)(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³])[ ]*([./]|$)  # Devices.
    """,
    re.VERBOSE | re.IGNORECASE,
)


def can_name(path: str) -> bool:
    """Tell whether every part of a relative path, with slashes, can be an ordinary file's name."""
    return _UNFIT.search(path) is None


def _open(path: str | os.PathLike[str], access: int, shared: int, flags: int = 0) -> int:
    """Open a file that exists. `shared` tells what others may do with it meanwhile."""
    existing = 3
    handle = _kernel.CreateFileW(os.fspath(path), access, shared, None, existing, flags, None)
    if handle == -1:
        code = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(code), os.fspath(path), code)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def stat(path: str, /) -> os.stat_result:
    """Describe the file at a path. If it is mapped, `os.stat` may not find its identity."""
    directories_too = 0x02000000
    descriptor = _open(path, 0, _SHARE_ALL, directories_too)
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def open_movable(path: str, flags: int) -> int:
    """Open a file that exists, so that it can be renamed while it is open or mapped."""
    return _open(path, _READ | (_WRITE if flags & os.O_RDWR else 0), _SHARE_ALL)


def when_free(path: str | os.PathLike[str], action: Callable[[], object]) -> None:
    """Retry `action` while a file is in use: a reader or a virus scanner may be about to finish."""
    deadline, has_collected = time.monotonic() + _PATIENCE, False
    while True:
        try:
            action()
            return
        except OSError as error:
            if error.winerror not in _IN_USE:
                raise
            if time.monotonic() < deadline:
                time.sleep(_PAUSE)
            elif not has_collected:
                gc.collect()  # A container that only a cycle refers to still has its files mapped.
                has_collected = True
            else:
                raise FileInUseError(
                    f"{os.fspath(path)} is open or mapped, and Windows cannot replace such a file. "
                    "In every process, delete the containers and arrays that were loaded from it, "
                    "including the container that save() returned. Or save to another path."
                ) from error


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Raise if a file is in use or read-only."""
    if not os.path.isfile(path):
        return
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))
    link_itself = 0x00200000
    when_free(path, lambda: os.close(_open(path, _DELETE, _SHARE_NOTHING, link_itself)))


def exchange(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    """Return False, because two paths cannot be swapped in one step."""
    return False


def take_permissions(new: str | os.PathLike[str], old: str | os.PathLike[str]) -> None:
    """Do nothing, because a new file inherits its access rights from its directory."""
