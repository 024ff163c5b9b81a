"""Files and shared memory, mapped into this process."""

import atexit
import errno
import os
import weakref
from bisect import bisect_right
from contextlib import suppress
from typing import Any

import numpy as np

from tensordict._errors import StoreError
from tensordict._system import system
from tensordict._typing import Array

# Each mapping removes itself from these dicts. A WeakValueDictionary is several times slower.
_BY_ADDRESS: "dict[int, weakref.ref[MemoryMap]]" = {}
_BY_FILE: "dict[Any, weakref.ref[MemoryMap]]" = {}
_SORTED: list[list[int]] = []

LOSING_WRITES: dict[int, str] = {}
"""The warning to give, by address, for each mapping whose writes will not be saved to its store."""


def _live(known: "dict[Any, weakref.ref[MemoryMap]]", key: Any) -> "MemoryMap | None":
    reference = known.get(key)
    return None if reference is None else reference()


class MemoryMap:
    """A memory mapping of the start of a file, or of shared memory.

    The mapping stays open for as long as any array views it.

    Attributes:
        size: The number of bytes.
        path: The absolute path of the file, or None for anonymous shared memory.
        is_shared: Whether writes go to the file and are visible to other processes. If False, they
            are private to this process.
        on_end: None, or a pair `(function, arguments)`. The function is called when the mapping is
            closed, if the file has been modified.
    """

    address = 0
    descriptor: int | None = None
    on_end: Any = None
    _key: Any = None
    _new_view: Any = system.View
    _known = (_BY_ADDRESS, _BY_FILE, LOSING_WRITES)  # Globals may be gone at exit.

    def __init__(
        self, descriptor: int, size: int, path: str | None, is_shared: bool, status: os.stat_result
    ) -> None:
        self._view = self._new_view(descriptor, size, path, is_shared, status)
        self._close, address = os.close, self._view.address
        self.address, self.size, self.path, self.is_shared = address, size, path, is_shared
        self.status = status
        self.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False)}
        _BY_ADDRESS[address] = weakref.ref(self)
        _SORTED.clear()

    def __del__(self) -> None:
        by_address, by_file, losing_writes = self._known
        if self._key is not None and by_file.get(self._key) is by_address.get(self.address):
            by_file.pop(self._key, None)
        if self.address:
            by_address.pop(self.address, None)
            losing_writes.pop(self.address, None)
            self._view.close()
        if self.descriptor is not None:
            self._close(self.descriptor)
        if self.on_end is not None:
            self._end()

    def _end(self) -> None:
        """Call the function in `on_end` with its arguments, if the file has been modified."""
        (action, args), self.on_end = self.on_end, None
        try:
            now = system.stat(self.path or "")
            if now.st_mtime_ns != self.status.st_mtime_ns and os.path.samestat(now, self.status):
                action(*args)
        except OSError:
            return

    @classmethod
    def of_file(cls, descriptor: int, size: int, path: str | None, is_shared: bool) -> "MemoryMap":
        """Map the first `size` bytes of an open file. The caller must close the descriptor.

        Raises:
            StoreError: If the file is shorter than `size`.
        """
        status, path = os.fstat(descriptor), path and os.path.normpath(path)
        check_length(path or "The shared memory", status.st_size, size)
        if not is_shared:
            return cls(descriptor, size, path, False, status)
        # One address for each file, so that a write can tell when its value overlaps its target.
        key = (status.st_dev, status.st_ino, size, path)
        found = _live(_BY_FILE, key)
        if found is None:
            found = cls(descriptor, size, path, True, status)
            found._key, _BY_FILE[key] = key, _BY_ADDRESS[found.address]
            if path is None:
                found.descriptor = os.dup(descriptor)  # Needed to send it to another process.
            else:
                _hold(descriptor)
        return found

    @classmethod
    def open(cls, path: str, size: int, mode: str | None = None, flags: int = 0) -> "MemoryMap":
        """Map the first `size` bytes of the file at `path`.

        Args:
            path: The file to map.
            size: The number of bytes. A shorter file raises an error.
            mode: With "r+", writes go to the file. With "r", they stay private to this process.
                None means "r+" if you may write to the file, and "r" otherwise.
            flags: Additional flags for `os.open`.
        """
        if mode not in (None, "r", "r+"):
            raise ValueError(f"mode must be 'r', 'r+' or None, got {mode!r}.")
        is_shared, flags = mode != "r", flags | system.BINARY
        try:
            descriptor = os.open(path, flags | (os.O_RDWR if is_shared else os.O_RDONLY))
        except OSError as error:
            if mode is not None or error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            descriptor, is_shared = os.open(path, flags | os.O_RDONLY), False
        try:
            return cls.of_file(descriptor, size, path, is_shared)
        finally:
            os.close(descriptor)

    @classmethod
    def anonymous(cls, size: int) -> "MemoryMap":
        """Allocate shared memory that is filled with zeros.

        The system frees it when the last process that uses it ends, even if that process is killed.
        """
        descriptor = unnamed_file()
        try:
            system.extend(descriptor, max(size, 1))
            return cls.of_file(descriptor, max(size, 1), None, True)
        finally:
            os.close(descriptor)

    @classmethod
    def containing(cls, address: int) -> "MemoryMap | None":
        """Return the mapping that contains an address, or None."""
        starts = next(iter(_SORTED), None)
        if starts is None:
            _SORTED.append(starts := sorted(_BY_ADDRESS))
        place = bisect_right(starts, address)
        found = _live(_BY_ADDRESS, starts[place - 1]) if place else None
        return found if found is not None and address < found.address + found.size else None

    @classmethod
    def behind(cls, host: Array) -> "MemoryMap | None":
        """Return the mapping that a NumPy array views, or None.

        This is faster than `containing`, but recognises only views of the result of `bytes`.
        """
        while isinstance(host, np.ndarray):
            host = host.base
        return host if isinstance(host, MemoryMap) else None

    def bytes(self) -> Array:
        """Return the memory as a NumPy vector of bytes."""
        return np.asarray(self)

    def flush(self) -> None:
        """Wait until the changes are on the disk."""
        self._view.flush()
        if self.is_shared and self.path is not None and self.is_at(self.path):
            system.sync(self.path)

    def is_at(self, path: str | None) -> bool:
        """Tell whether `path` still names the mapped file."""
        try:
            return path is not None and os.path.samestat(system.stat(path), self.status)
        except OSError:
            return False


class ReadOnlyMap(MemoryMap):
    """A read-only mapping of an entire open file. Later writes to the file are visible in it."""

    def __init__(self, descriptor: int, path: str) -> None:
        status = os.fstat(descriptor)
        super().__init__(descriptor, status.st_size, os.path.normpath(path), False, status)
        self.__array_interface__["data"] = (self.address, True)

    @staticmethod
    def _new_view(descriptor: int, size: int, path: str, _: bool, status: Any) -> Any:
        return system.ReadOnlyView(descriptor, size, path, True, status)


@atexit.register
def _end_all() -> None:
    for address in list(_BY_ADDRESS):
        mapping = _live(_BY_ADDRESS, address)
        if mapping is not None and mapping.on_end is not None:
            mapping._end()


def kept_in_process(reason: str) -> str:
    """Return the warning for a write that is not saved. `reason` starts with the store's path."""
    return (
        f"The store at {reason}, so this write stays in this process and is not saved to the "
        "store. If that is what you want, load the store with mode='r'."
    )


def mapped_for_writing(status: os.stat_result) -> list[MemoryMap]:
    """Return this process's writable mappings of a file."""
    identity = (status.st_dev, status.st_ino)
    found = [_live(_BY_FILE, key) for key in list(_BY_FILE) if key[:2] == identity]
    return [mapping for mapping in found if mapping is not None]


def check_length(where: str, has: int, needs: int) -> None:
    """Raise if a file is too short for the array that it should hold."""
    if has < needs:
        raise StoreError(
            f"{where} has {has} bytes, but the array that it stores needs {needs}. "
            "Restore the file from a copy, or save it again."
        )


def unnamed_file() -> int:
    """Open a file that has no name, in memory where the system can do that."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("tensordict")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _hold(descriptor: int) -> None:
    """Take a shared lock, so that `is_mapped_for_writing` detects this mapping in any process.

    Except on macOS, the lock lasts as long as the mapping does.
    """
    with suppress(OSError):  # The file system has no locks, or `is_mapped_for_writing` is looking.
        system.lock(descriptor, exclusive=False, wait=False)


def is_mapped_for_writing(path: str) -> bool:
    """Tell whether some process has a file mapped for writing."""
    with open(path, "r+b" if os.access(path, os.W_OK) else "rb") as file:
        try:
            system.lock(file.fileno(), exclusive=True, wait=False)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        system.unlock(file.fileno())
    return False
