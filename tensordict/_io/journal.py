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
        """Give `target` the content of a staged file, unless an earlier call has. It may stay."""


class Changes(NamedTuple):
    """The files that a commit moves in, and those that it removes."""

    move: list[str]
    remove: list[str]


class Journal:
    """The commits to one folder.

    Args:
        folder: The files.
        home: The folder in it that holds a save in progress.
        stage: The folder that holds the new files, which is `home` or one in it.
        head: The file without which the others do not load.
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
        """Carry out a commit that has been made, and clear what any save has left."""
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

        # The head is first to go and last to come, so a reader that knows no journal sees no mix.
        if is_head_staged:
            folder.remove(self._head)
        in_threads(self._threads, folder.remove, changes.remove)
        folder.prune(changes.remove)
        in_threads(self._threads, move, [name for name in changes.move if name != self._head])
        if is_head_staged:
            move(self._head)

    @contextmanager
    def staging(self) -> Iterator[None]:
        """Surround the writing of the files in `stage`, and the call of `commit`."""
        self.finish()
        try:
            self.folder.write(self._claim, b"")
            yield
        except BaseException:
            with suppress(Exception):  # What stays is cleared by the next save.
                if self.folder.has(self._claim) and self.pending() is None:
                    self.finish()
            raise
        self.finish()

    def commit(self, names: list[str], owned: Collection[str]) -> None:
        """Make the staged `names` the store, in place of the files that it `owned` so far."""
        if not self.folder.has(self._claim):  # Each save begins by clearing the folder.
            raise StoreError(
                f"Another save to {self.folder.url} began during this one, which is given up. "
                "A URL has no lock, so save there from one process at a time."
            )
        changes = Changes(names, sorted(set(owned).difference(names)))
        self.folder.write(self._name, json.dumps(changes._asdict()).encode())

    def in_the_way(self, name: str) -> FileInTheWayError:
        """Build the error for a file that is not the store's, where one of the store's would go."""
        return FileInTheWayError(
            f"Saving would overwrite {self.folder.url}/{name}, which is not part of a store that "
            "can be read. Move or remove it, or save to another prefix."
        )
