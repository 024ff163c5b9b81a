"""Changing many files of a directory atomically.

A directory cannot be swapped whole: it may hold other files, or be a mount point. So new files
are written to a staging directory inside it, with a journal of what to move and remove. Renaming
that directory is the commit. From then on, readers look for each file there first. If this process
does not finish moving the files, the next writer does.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tensordict._errors import FileInTheWayError, FileInUseError
from tensordict._io.disk import (
    LOCK,
    clear_if_abandoned,
    locked,
    move,
    remove_lock_file,
    sync_folder,
)
from tensordict._io.store.directory import check_name, read_journal, staged_tail
from tensordict._io.store.names import COMMITTED, JOURNAL, META, STAGING, TAIL, folders_of
from tensordict._system import system
from tensordict.backend._mapping import MemoryMap


def _sync_folders(root: str, names: Iterable[str]) -> None:
    for folder in ["", *folders_of(names)]:
        sync_folder(os.path.join(root, folder))


def _remove(path: str) -> None:
    system.when_free(path, lambda: os.unlink(path))


def _links(root: str, names: Iterable[str]) -> list[str]:
    """Return the files' parent directories that are symlinks, and so may lead outside the store."""
    return [folder for folder in folders_of(names) if os.path.islink(f"{root}/{folder}")]


def _write_tail(root: str, name: str, at: int, durable: bool) -> None:
    """Write a commit's staged bytes into a file at the offset `at`, without following symlinks."""
    path = f"{root}/{name}"
    if _links(root, [name]) or os.path.islink(path) or not os.path.isfile(path):
        return
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(staged_tail(root, name, os.fstat(file.fileno()).st_size - at))
    if durable:
        system.sync(path)


def finish(root: str, durable: bool = True) -> None:
    """Complete an unfinished commit, if there is one. The caller holds the lock."""
    committed = f"{root}/{COMMITTED}"
    if not os.path.isdir(committed):
        return
    moved, removed, tails = read_journal(root)
    pending = []
    if not _links(committed, moved):  # A symlink could bring in files from outside the store.
        pending = [name for name in moved if os.path.isfile(f"{committed}/{name}")]
    if META in pending:
        # Remove the metadata first and move it in last, so that a reader that ignores the journal
        # cannot load a mix of old and new files.
        pending.sort(key=lambda name: name == META)
        with suppress(FileNotFoundError):
            _remove(f"{root}/{META}")
    for name, at in tails.items():
        _write_tail(root, name, at, durable)
    for link in _links(root, moved + removed):
        with suppress(FileNotFoundError, NotADirectoryError):  # It lay behind another link.
            os.unlink(f"{root}/{link}")
    for name in removed:
        if os.path.islink(f"{root}/{name}") or os.path.isfile(f"{root}/{name}"):
            _remove(f"{root}/{name}")
    for folder in reversed(folders_of(removed)):
        with suppress(OSError):  # It holds other files.
            if os.listdir(f"{root}/{folder}") == [LOCK]:  # It was opened as a store of its own.
                os.unlink(f"{root}/{folder}/{LOCK}")
            os.rmdir(f"{root}/{folder}")
    for folder in folders_of(pending):
        os.makedirs(f"{root}/{folder}", exist_ok=True)
    for name in pending:
        move(f"{committed}/{name}", f"{root}/{name}")
    if durable:
        _sync_folders(root, moved)
    system.when_free(committed, lambda: shutil.rmtree(committed))


class Staging:
    """A temporary directory for the new files of a save. Create it while holding the store's lock.

    Attributes:
        path: The directory.
        durable: Whether files are synced, so that the commit also survives a power failure.
    """

    def __init__(self, root: str, durable: bool) -> None:
        finish(root)
        for name in os.listdir(root):
            if name.startswith(STAGING):
                clear_if_abandoned(f"{root}/{name}")
        self.root, self.durable = root, durable
        self.path = f"{root}/{STAGING}{os.urandom(8).hex()}"
        self._in_place: set[str] = set()
        self._claim = ExitStack()
        os.mkdir(self.path)
        self._claim.enter_context(locked(self.path, exclusive=True))

    def discard(self) -> None:
        """Remove the directory, unless it has been committed."""
        self._claim.close()
        shutil.rmtree(self.path, ignore_errors=True)

    def keep(self, name: str, mapping: MemoryMap) -> bool:
        """Stage a mapped file of the store by a hard link. Return False if that fails."""
        if not system.REPLACES_OPEN_FILES:  # No other save can replace the file, so it can stay.
            self._in_place.add(name)
            return True
        staged = f"{self.path}/{name}"
        self.prepare([name])
        with suppress(OSError):
            os.link(f"{self.root}/{name}", staged)
            if mapping.is_at(staged):
                return True
            os.unlink(staged)  # Another save has just replaced it.
        return False

    def prepare(self, names: Collection[str]) -> None:
        """Create the directories for some files."""
        for name in names:
            check_name(self.root, name)
        for folder in folders_of(names):
            os.makedirs(f"{self.path}/{folder}", exist_ok=True)

    def ignores_case(self) -> bool:
        """Tell whether the file system is case-insensitive."""
        return os.path.exists(f"{self.root}/{os.path.basename(self.path).upper()}")

    def check_unlinked(self, names: Iterable[str]) -> None:
        """Raise if any of the files is under a symlinked directory, which a commit would unlink."""
        for link in _links(self.root, names):
            raise FileInTheWayError(
                f"{self.root}/{link} is a symlink, so this change would modify files outside the "
                "store. Save the store again first, which replaces the symlink with a directory."
            )

    def commit(
        self,
        names: Collection[str],
        owned: Collection[str],
        removed: list[str],
        tails: dict[str, int],
    ) -> None:
        """Move staged files into the store, and remove old ones. The caller holds the store's lock.

        Args:
            names: The staged files.
            owned: The files of the existing store. No other file is ever replaced.
            removed: The owned files to remove.
            tails: The owned files to write staged bytes into, each with the offset to write at.
        """
        finish(self.root)
        names = [name for name in names if name not in self._in_place]
        self._check_room(names, set(owned))
        for name in [*names, *removed]:
            system.check_replaceable(f"{self.root}/{name}")
        # Windows cannot rename a directory that holds an open file. No other writer can remove
        # the unlocked staging directory, because that requires the store's lock.
        self._claim.close()
        with suppress(FileNotFoundError):
            os.unlink(f"{self.path}/{LOCK}")
        with open(f"{self.path}/{JOURNAL}", "x") as file:
            file.write(json.dumps({"move": names, "remove": removed, "tails": tails}))
        durable = self.durable and bool(owned)  # Without an old store, there is nothing to lose.
        if durable:
            staged = [*names, *[name + TAIL for name in tails]]
            for name in [*staged, JOURNAL]:
                system.sync(f"{self.path}/{name}")
            _sync_folders(self.path, staged)
        system.when_free(self.path, lambda: os.rename(self.path, f"{self.root}/{COMMITTED}"))
        if durable:
            _sync_folders(self.root, ())
        with suppress(FileInUseError):  # The commit stands, and the next writer will finish it.
            finish(self.root, durable)

    def _check_room(self, names: Collection[str], owned: set[str]) -> None:
        """Raise if moving `names` in would overwrite a file that is not `owned` by the store."""
        root, ours = self.root, set(folders_of(owned))
        taken = [name for name in names if name not in owned and os.path.lexists(f"{root}/{name}")]
        for folder in folders_of(names):
            path = f"{root}/{folder}"
            is_free = os.path.isdir(path) and not os.path.islink(path)
            if not is_free and folder not in owned and folder not in ours and os.path.lexists(path):
                taken.append(folder)
        for name in taken:
            inside = {
                Path(at, file).relative_to(root).as_posix()
                for at, _, files in os.walk(f"{root}/{name}")
                for file in files
                if file != LOCK
            }
            if name not in ours or not inside <= owned:
                raise FileInTheWayError(
                    f"Saving would overwrite {root}/{name}, which is not part of a store that can "
                    "be read. Move or remove it, or save to another directory."
                )


@contextmanager
def staging(root: str, durable: bool, keep_lock: bool = False) -> Iterator[Staging]:
    """Yield a staging directory, which is removed unless it has been committed.

    With `keep_lock`, the store is locked for the whole block.
    """
    had_lock_file = os.path.lexists(f"{root}/{LOCK}")
    try:
        with ExitStack() as lock:
            lock.enter_context(locked(root, exclusive=True))
            stage = Staging(root, durable)
            try:
                if not keep_lock:
                    lock.close()
                yield stage
            finally:
                stage.discard()
    except BaseException:
        if not had_lock_file:  # A write that fails leaves the directory as it was.
            remove_lock_file(root)
        raise
