"""Replacing many files where nothing can be renamed or locked, as in an object store.

The new files are uploaded to a staging folder, and then a journal of what to move and remove. The
journal is the commit: the old files are not touched before it is there, and from then on readers
look in the staging folder first. The next writer finishes the moves if this one does not.
"""

import json
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

from tensordict._errors import FileInTheWayError, StoreError
from tensordict._io.store.names import JOURNAL, is_inside
from tensordict._threads import in_threads


class Folder(Protocol):
    """The files under one prefix. See `Remote` for the methods."""

    url: str

    def has(self, name: str) -> bool: ...
    def files_in(self, folder: str) -> list[str]: ...
    def read(self, name: str) -> bytes | None: ...
    def write(self, name: str, data: bytes) -> None: ...
    def remove(self, name: str) -> None: ...
    def prune(self, names: list[str]) -> None: ...

    def move(self, name: str, target: str) -> None:
        """Move or copy a staged file to `target`. Do nothing if an earlier call has moved it."""


class Changes(NamedTuple):
    """The files that a commit moves in, and those that it removes."""

    move: list[str]
    remove: list[str]


class Journal:
    """Atomic replacement of the files under one prefix.

    Args:
        folder: The files under the prefix.
        home: The subfolder that holds the journal and everything else of a save in progress.
        stage: The subfolder that holds the new files. It is `home`, or a folder inside `home`.
        head: The top-level metadata file, without which the other files do not load.
        threads: Move this many files at a time.
    """

    def __init__(self, folder: Folder, home: str, stage: str, head: str, threads: int = 0) -> None:
        self.folder, self.home, self.stage = folder, home, stage
        self._head, self._threads = head, threads
        self._name = f"{home}/{JOURNAL}"
        self._claim = f"{home}/%writer-{secrets.token_hex(8)}"

    def pending(self) -> Changes | None:
        """Return the changes of a commit that has been made and not finished, if there is one."""
        text = self.folder.read(self._name)
        try:
            found = json.loads(text or b"")
        except ValueError:
            return None  # It is missing, or its own upload was cut short.
        lists = [found.get(key) if isinstance(found, dict) else None for key in Changes._fields]
        if not all(isinstance(names, list) and all(map(is_inside, names)) for names in lists):
            raise StoreError(
                f"{self.folder.url}/{self._name} lists paths outside the store. Restore the "
                "store from a copy, or remove that file and save again."
            )
        return Changes(found["move"], found["remove"])

    def finish(self) -> None:
        """Complete an unfinished commit, if there is one, and remove the leftovers of any save."""
        changes, emptied = self.pending(), [self._name]
        if changes is not None:
            self._apply(changes)
            self.folder.remove(self._name)
            emptied += [f"{self.stage}/{name}" for name in changes.move]
        left = self.folder.files_in(self.home)
        in_threads(self._threads, self.folder.remove, left)
        self.folder.prune(emptied + left)

    def _apply(self, changes: Changes) -> None:
        folder = self.folder
        is_head_staged = self._head in changes.move and folder.has(f"{self.stage}/{self._head}")

        def move(name: str) -> None:
            folder.move(f"{self.stage}/{name}", name)

        # Remove the head first and move it in last, so that a reader that ignores the journal
        # cannot load a mix of old and new files.
        if is_head_staged:
            folder.remove(self._head)
        in_threads(self._threads, folder.remove, changes.remove)
        folder.prune(changes.remove)
        in_threads(self._threads, move, [name for name in changes.move if name != self._head])
        if is_head_staged:
            move(self._head)

    @contextmanager
    def staging(self) -> Iterator[None]:
        """Start a save. Within the block, write the new files to `stage` and call `commit`."""
        self.finish()
        try:
            self.folder.write(self._claim, b"")
            yield
        except BaseException:
            with suppress(Exception):  # The next save removes any leftovers.
                if self.folder.has(self._claim) and self.pending() is None:
                    self.finish()
            raise
        self.finish()

    def commit(self, names: list[str], owned: Collection[str]) -> None:
        """Commit the staged files `names`, which replace the old store's files `owned`."""
        if not self.folder.has(self._claim):  # Each save begins by clearing the folder.
            raise StoreError(
                f"Another save to {self.folder.url} began during this save, so this save was "
                "cancelled. A URL cannot be locked, so save to it from one process at a time."
            )
        changes = Changes(names, sorted(set(owned).difference(names)))
        self.folder.write(self._name, json.dumps(changes._asdict()).encode())

    def in_the_way(self, name: str) -> FileInTheWayError:
        """Build the error for an unrelated file that the save would have to overwrite."""
        return FileInTheWayError(
            f"Saving would overwrite {self.folder.url}/{name}, which is not part of a store that "
            "can be read. Move or remove it, or save to another prefix."
        )
