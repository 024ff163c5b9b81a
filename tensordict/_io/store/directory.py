"""Reading the files of a store that is a directory."""

import errno
import json
import os
import stat
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensordict._errors import RESTORE, MissingFileError, StoreError
from tensordict._io.store.names import (
    CHECKSUMS,
    COMMITTED,
    JOURNAL,
    META,
    TAIL,
    WRITTEN,
    folded,
    is_inside,
    joined,
)
from tensordict._system import system
from tensordict._typing import Array
from tensordict.backend._mapping import LOSING_WRITES, MemoryMap, ReadOnlyMap, kept_in_process

MAX_METADATA = 100_000_000


class Files(Protocol):
    """The files of one store, named by their paths in it."""

    root: str

    def where(self, name: str) -> str:
        """Name a file in a message."""

    def has(self, name: str) -> bool:
        """Tell whether a file exists."""

    def count(self, folder: str) -> int:
        """Return the number of members of a lazy stack that does not record it."""

    def size(self, name: str) -> int:
        """Return the size of a file, or raise if it is missing."""

    def read(self, name: str, limit: int | None = MAX_METADATA) -> bytes:
        """Return the content of a file, which must be at most `limit` bytes."""

    def map(self, name: str, size: int) -> Array:
        """Return the first `size` bytes of a file as a NumPy vector, mapped if possible."""

    def view(self, name: str, is_live: bool = False) -> Array:
        """Like `map`, for all of a file that is only read.

        A view that `is_live` shows the writes that are made in the file later.
        """

    def starts_with(self, name: str, start: bytes) -> bool:
        """Tell whether a file begins with some bytes."""


def too_long(where: str, limit: int) -> StoreError:
    """Build the error for metadata beyond the limit."""
    return StoreError(f"{where} is larger than the {limit:,} bytes that metadata may have.")


def parsed(files: Files, name: str, limit: int | None = MAX_METADATA) -> dict[str, Any]:
    """Return the JSON object in a file."""
    text = files.read(name, limit)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StoreError(f"{files.where(name)} is not valid JSON ({error}). {RESTORE}") from None
    if not isinstance(value, dict):
        raise StoreError(f"{files.where(name)} does not hold a JSON object. {RESTORE}")
    return value


def check_name(root: str, name: str) -> None:
    """Raise if this system forbids a file name that a store uses, as Windows forbids "aux"."""
    if not system.can_name(name):
        raise StoreError(
            f"The store at {root} has a file {name!r}, and this system does not allow that name. "
            "Call pack_memmap() on the system that saved the store, and load the archive here."
        )


class Commit(NamedTuple):
    """The changes that a commit's journal lists.

    Attributes:
        moved: The files to move into the store.
        removed: The files to remove.
        tails: The files to write staged bytes into, each with the offset to write at.
    """

    moved: list[str]
    removed: list[str]
    tails: dict[str, int]


def read_journal(root: str) -> Commit:
    """Return the journal of an unfinished commit, which is empty if there is none."""
    name = f"{COMMITTED}/{JOURNAL}"
    if not os.path.exists(os.path.join(root, name)):
        return Commit([], [], {})
    journal = parsed(Directory(root, pending=False), name, None)
    tails = journal.get("tails", {})
    is_table = isinstance(tails, dict) and all(type(at) is int and at >= 0 for at in tails.values())
    lists = journal.get("move"), journal.get("remove"), list(tails) if is_table else None
    if os.path.islink(os.path.join(root, COMMITTED)) or not all(
        isinstance(names, list) and all(map(is_inside, names)) for names in lists
    ):
        raise StoreError(f"{os.path.join(root, name)} lists paths outside the store. {RESTORE}")
    for listed in [*journal["move"], *journal["remove"], *tails]:
        check_name(root, listed)
    return Commit(journal["move"], journal["remove"], tails)


class Directory:
    """The files under `root`, as they will be once any unfinished commit is carried out.

    Args:
        root: An absolute path.
        mode: "r+" maps files for writing, "r" maps them copy-on-write, and None maps them for
            writing where that is permitted.
        pending: Look for an unfinished commit.

    Attributes:
        is_snapshot: Whether the store has valid checksums, so a write in place must be recorded.
        warns: Whether to warn about a write that changes only this process's memory.
        mappings: The files that `map` has mapped for writing.
    """

    def __init__(self, root: str, mode: str | None = "r", pending: bool = True) -> None:
        self.root = root
        self.mode = mode
        self.is_snapshot = self.warns = False
        self.mappings: list[weakref.ref[MemoryMap]] = []
        moved, removed, self._tails = read_journal(root) if pending else Commit([], [], {})
        self._moved, self._removed = set(moved), set(removed)
        self._seen: dict[Any, str] = {}

    def where(self, name: str) -> str:
        return f"{self.root}/{name}"

    def path(self, name: str) -> str:
        """Return where a file is now."""
        check_name(self.root, name)
        if name in self._moved and os.path.exists(staged := f"{self.root}/{COMMITTED}/{name}"):
            return staged
        return f"{self.root}/{name}"

    def has(self, name: str) -> bool:
        if name in self._removed or not system.can_name(name):
            return False
        return os.path.isfile(self.path(name))

    def count(self, folder: str) -> int:
        names = os.listdir(self.where(folder))
        return count_members([n for n in names if self.has(joined(folder, f"{n}/{META}"))])

    def _missing(self, name: str) -> MissingFileError:
        return MissingFileError(f"{self.where(name)} is missing. {RESTORE}")

    def _stat(self, name: str) -> os.stat_result:
        try:
            status = system.stat(self.path(name))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
                raise self._missing(name) from None
            raise
        self._check(name, status)
        return status

    def _check(self, name: str, status: os.stat_result) -> None:
        if name in self._removed or not stat.S_ISREG(status.st_mode):
            raise self._missing(name)
        first = self._seen.setdefault((status.st_dev, status.st_ino, folded(name)), name)
        if first != name and status.st_nlink == 1:
            raise StoreError(
                f"{self.where(name)} and {first} are one file on this file system, which ignores "
                "case. Copy the original store to a case-sensitive file system, or convert it to a "
                ".tdz archive with pack_memmap() on the system that saved it."
            )

    def size(self, name: str) -> int:
        return self._stat(name).st_size

    def read(self, name: str, limit: int | None = MAX_METADATA) -> bytes:
        size = self.size(name)
        if limit is not None and size > limit:
            raise too_long(self.where(name), limit)
        if name in self._tails:
            return bytes(self.view(name))
        with open(self.path(name), "rb", buffering=0) as file:
            return file.read()

    def starts_with(self, name: str, start: bytes) -> bool:
        with open(self.path(name), "rb", buffering=0) as file:
            return file.read(len(start)) == start

    def view(self, name: str, is_live: bool = False) -> Array:
        if not self.size(name):
            return np.zeros(0, np.uint8)
        with open(self.path(name), "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if not is_live and not system.REPLACES_OPEN_FILES:  # A mapping would block every write.
                memory = np.fromfile(file, np.uint8)
            elif name in self._tails:
                memory = MemoryMap.of_file(file.fileno(), size, self.where(name), False).bytes()
            else:
                return ReadOnlyMap(file.fileno(), self.where(name)).bytes()
        if name in self._tails:
            at = self._tails[name]
            tail = staged_tail(self.root, name, size - at)
            memory[at : at + len(tail)] = np.frombuffer(tail, np.uint8)
        return memory

    def chunks(self, name: str, size: int) -> Iterator[Any]:
        """Yield the first `size` bytes of a file, or as many as it has, a part at a time."""
        if name in self._tails:
            yield self.view(name)[:size]
            return
        with open(self.path(name), "rb", buffering=0) as file:
            while size > 0 and (chunk := file.read(min(size, 1 << 20))):
                size -= len(chunk)
                yield chunk

    def map(self, name: str, size: int) -> Array:
        try:
            mapping = MemoryMap.open(self.path(name), size, self.mode, system.NO_FOLLOW)
        except (OSError, StoreError):
            self._stat(name)  # A link is opened only if it leads to a file, and not to a device.
            mapping = MemoryMap.open(self.path(name), size, self.mode)
        self._check(name, mapping.status)
        if self._moved:
            mapping.path = os.path.normpath(self.where(name))
        if mapping.is_shared and self.is_snapshot:
            mapping.on_end = (mark_written, (self.root,))
        if mapping.is_shared:
            self.mappings.append(weakref.ref(mapping))
        elif self.warns:
            LOSING_WRITES[mapping.address] = kept_in_process(f"{self.root} has no write permission")
        return mapping.bytes()


def staged_tail(root: str, name: str, room: int) -> bytes:
    """Return what an unfinished commit has yet to write into a file that has `room` for it."""
    try:
        with open(f"{root}/{COMMITTED}/{name}{TAIL}", "rb") as file:
            tail = file.read(max(room, 0) + 1)
    except FileNotFoundError:
        return b""  # The commit is being cleared away, so it has written them.
    if len(tail) > room:
        raise StoreError(f"{root}/{name} is cut short. {RESTORE}")
    return tail


def count_members(names: Iterable[str]) -> int:
    """Count a lazy stack's members from its highest subdirectory, so that gaps are included."""
    numbers = [int(name) for name in names if name.isascii() and name.isdigit() and len(name) < 10]
    return max(numbers, default=-1) + 1


def mark_written(root: str) -> None:
    """Record that a snapshot is being written in place, so that its checksums no longer hold."""
    if os.path.exists(os.path.join(root, CHECKSUMS)):
        with suppress(FileExistsError):
            os.close(os.open(os.path.join(root, WRITTEN), os.O_CREAT | os.O_EXCL, 0o666))
