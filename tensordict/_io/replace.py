"""Replacing one file, or one directory, atomically."""

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tensordict._io.disk import clear_if_abandoned, locked, move, sync_folder
from tensordict._io.location import local_path, url_of
from tensordict._io.urls import uploading
from tensordict._system import system


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write, whose file replaces `path` if the block succeeds.

    The temporary path has the same file name as `path`, and does not exist yet. Close the file
    within the block, or open it with `system.open_movable`. The new file is synced before it is
    renamed, and gets the permissions of the file that it replaces. If `path` is a symlink, its
    target is replaced.

    A pipe or a device cannot be replaced, so its own path is yielded. For a URL, the temporary file
    has a different name, and is uploaded after the block.
    """
    if (url := url_of(path)) is not None:
        with uploading(url) as local:
            yield Path(local)
        return
    given = Path(local_path(path))
    if given.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Expected the path of a file", str(given))
    if given.exists() and not given.is_file():
        yield given
        return
    target = Path(os.path.realpath(given))
    if not target.parent.is_dir():
        raise FileNotFoundError(
            errno.ENOENT,
            "The directory does not exist. Create the folder first",
            str(target.parent),
        )
    # A rename would get around a file's write protection.
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", str(given))
    system.check_replaceable(target)
    with _workspace(target) as folder:
        temporary = folder / given.name
        yield temporary
        system.take_permissions(temporary, target)
        system.sync(temporary)
        move(temporary, target)
    sync_folder(target.parent)


@contextmanager
def replacing_directory(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Like `replacing`, for a directory and all that is in it.

    Where the system cannot exchange two directories, `path` is missing for a moment.
    """
    target = Path(os.path.realpath(path))
    if Path.cwd().is_relative_to(target) or os.path.ismount(target):
        raise OSError(
            errno.EBUSY,
            "Cannot replace a directory that is in use as a mount point, as the working directory "
            "or as one of its parents. Save to a subdirectory instead",
            str(path),
        )
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The directory is read-only", str(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    with _workspace(target) as folder:
        new, old = folder / "new", folder / "old"
        yield new
        system.take_permissions(new, target)
        for inner in [*new.rglob("*"), new]:
            system.sync(inner)
        if not system.exchange(new, target):
            with suppress(FileNotFoundError):
                os.rename(target, old)
            try:
                os.rename(new, target)
            except BaseException:
                with suppress(OSError):
                    os.rename(old, target)
                raise
        sync_folder(target.parent)


@contextmanager
def _workspace(target: Path) -> Iterator[Path]:
    """Yield a temporary folder next to `target`, and remove those that killed writers left there.

    The folder stays locked while its writer is alive, which is how other writers tell that it is
    not abandoned. The lock is on a folder because libraries such as HDF5 lock the file that they
    write.
    """
    prefix = f".tensordict-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"
    with suppress(OSError):
        for name in os.listdir(target.parent):
            if name.startswith(prefix) and name.endswith(".tmp"):
                clear_if_abandoned(target.parent / name)
    with ExitStack() as cleanup:
        while True:
            folder = target.parent / f"{prefix}{secrets.token_hex(8)}.tmp"
            folder.mkdir(mode=system.WORKSPACE_MODE)
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            # Another writer may clear it before we have the lock.
            with suppress(FileNotFoundError):
                cleanup.enter_context(locked(folder, exclusive=True))
            if folder.exists():
                break
        yield folder
