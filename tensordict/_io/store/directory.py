"""Reading the files of a store that is a directory."""

import errno
import json
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Protocol

from tensordict._errors import MissingFileError, StoreError
from tensordict._io.store.names import (
    CHECKSUMS,
    COMMITTED,
    JOURNAL,
    META,
    WRITTEN,
    folded,
    is_inside,
    joined,
)
from tensordict._system import system
from tensordict._typing import Array
from tensordict.backend._mapping import MemoryMap

MAX_METADATA = 100_000_000
RESTORE = "Restore the store from a copy, or save it again."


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
    """Raise if this system cannot hold a store's file under its name, as Windows cannot "aux"."""
    if not system.can_name(name):
        raise StoreError(
            f"The store at {root} has a file {name!r}, and this system does not allow that name. "
            "Pack the store where it was saved, with pack_memmap, and load the archive."
        )


def read_journal(root: str) -> tuple[list[str], list[str]]:
    """Return the files that an unfinished commit has yet to move in, and those it removes."""
    name = f"{COMMITTED}/{JOURNAL}"
    if not os.path.exists(os.path.join(root, name)):
        return [], []
    journal = parsed(Directory(root, pending=False), name, None)
    lists = journal.get("move"), journal.get("remove")
    if os.path.islink(os.path.join(root, COMMITTED)) or not all(
        isinstance(names, list) and all(map(is_inside, names)) for names in lists
    ):
        raise StoreError(f"{os.path.join(root, name)} lists paths outside the store. {RESTORE}")
    for listed in [*journal["move"], *journal["remove"]]:
        check_name(root, listed)
    return journal["move"], journal["remove"]


class Directory:
    """The files under `root`, as they will be once any unfinished commit is carried out.

    Args:
        root: An absolute path.
        mode: "r+" maps files for writing, "r" privately, and None for writing where permitted.
        pending: Look for an unfinished commit.
    """

    def __init__(self, root: str, mode: str | None = "r", pending: bool = True) -> None:
        self.root = root
        self.mode = mode
        self.is_snapshot = False
        moved, removed = read_journal(root) if pending else ([], [])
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
                f"{self.where(name)} and {first} are one file here. Copy the store from where it "
                "was saved to a file system that tells case apart, or use a .tdz archive."
            )

    def size(self, name: str) -> int:
        return self._stat(name).st_size

    def read(self, name: str, limit: int | None = MAX_METADATA) -> bytes:
        size = self.size(name)
        if limit is not None and size > limit:
            raise too_long(self.where(name), limit)
        with open(self.path(name), "rb", buffering=0) as file:
            return file.read()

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
        return mapping.bytes()


def count_members(names: Iterable[str]) -> int:
    """Return how many members a lazy stack with these subdirectories has, a missing one too."""
    numbers = [int(name) for name in names if name.isascii() and name.isdigit() and len(name) < 10]
    return max(numbers, default=-1) + 1


def mark_written(root: str) -> None:
    """Record that a snapshot is being written in place, so that its checksums no longer hold."""
    if os.path.exists(os.path.join(root, CHECKSUMS)):
        with suppress(FileExistsError):
            os.close(os.open(os.path.join(root, WRITTEN), os.O_CREAT | os.O_EXCL, 0o666))
