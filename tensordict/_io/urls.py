"""Downloading and uploading files through fsspec. Each format then works on a local copy."""

import atexit
import errno
import os
import posixpath
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from tensordict._errors import MissingFileError, StoreError
from tensordict._io.location import local_path, url_of
from tensordict._io.optional import require
from tensordict._io.store.names import folders_of


class Remote:
    """The file or the folder at a URL. Methods accept a relative name, or "" for the URL itself.

    This class uses only the fsspec calls that accept one literal path. The other calls either
    treat a name that contains `[` as a glob pattern, or report a failed request as a missing file.
    """

    def __init__(self, url: str) -> None:
        self._fsspec = require("fsspec", "urls")
        try:
            self.system, self._root = self._fsspec.url_to_fs(url)
        except ValueError as error:
            raise StoreError(
                f"{url} is a URL that fsspec cannot open ({error}). Check its spelling, or "
                "install the package that adds its protocol to fsspec."
            ) from error
        self.url = url
        self.system.invalidate_cache()  # Others may have written since it was last listed.

    def path(self, name: str = "") -> str:
        """Return the path that fsspec uses for a file."""
        return f"{self._root.rstrip('/')}/{name}" if name else self._root

    def info(self, name: str = "") -> dict[str, Any]:
        """Return the `type` and the `size` of a file or a folder, or {} if it is missing."""
        try:
            return dict(self.system.info(self.path(name)))
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def has(self, name: str = "") -> bool:
        """Tell whether a file exists."""
        return self.info(name).get("type") not in (None, "directory")

    def is_folder(self, name: str = "") -> bool:
        """Tell whether a folder exists."""
        return self.info(name).get("type") == "directory"

    def files_in(self, folder: str = "") -> list[str]:
        """Return the names of all the files below a folder."""
        if not self.is_folder(folder):
            return []
        start = self.path().rstrip("/") + "/"
        return [path.removeprefix(start) for path in self.system.find(self.path(folder))]

    def read(self, name: str) -> bytes | None:
        """Return the content of a small file, or None if it is missing."""
        return self.system.cat_file(self.path(name)) if self.has(name) else None

    def write(self, name: str, data: bytes) -> None:
        """Write a small file."""
        self.system.pipe_file(self._prepared(name), data)

    def get(self, name: str, local: str) -> None:
        """Download a file, a block at a time."""
        self.system.get_file(self.path(name), local)

    def put(self, local: str, name: str) -> None:
        """Upload a file, a block at a time. A failure can leave a part of it."""
        self.system.put_file(local, self._prepared(name))

    def _prepared(self, name: str) -> str:
        """Return the path for a new file, and create its folder if the file system has folders."""
        path = self.path(name)
        self.system.makedirs(posixpath.dirname(path), exist_ok=True)
        return path

    def move(self, name: str, target: str) -> None:
        """Move a file over `target` on the server. Do nothing if the file is missing."""
        if self.has(name):
            self._move(self.path(name), self._prepared(target))

    def _move(self, path: str, target: str) -> None:
        if type(self.system).mv is not self._fsspec.AbstractFileSystem.mv:  # It can rename.
            self.system.mv(path, target)
        else:
            self.system.cp_file(path, target)
            self.system.rm_file(path)

    def remove(self, name: str) -> None:
        """Remove a file, if it exists."""
        if self.has(name):
            self.system.rm_file(self.path(name))

    def prune(self, names: list[str]) -> None:
        """Remove the parent folders of some files, if those folders are empty."""
        for folder in reversed(folders_of(names)):
            if self.is_folder(folder) and not self.system.ls(self.path(folder)):
                with suppress(OSError):
                    self.system.rmdir(self.path(folder))

    def replace(self, local: str) -> None:
        """Upload a file to the URL itself. The old file stays until the upload is complete."""
        if self.is_folder():
            raise IsADirectoryError(errno.EISDIR, "Expected the URL of a file", self.url)
        target = self._prepared("")
        temporary = posixpath.join(
            posixpath.dirname(target), f".tensordict-{secrets.token_hex(8)}.tmp"
        )
        try:
            self.system.put_file(local, temporary)
            self._move(temporary, target)
        except BaseException:
            with suppress(Exception):
                self.system.rm_file(temporary)
            raise

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn the `NotImplementedError` of a read-only file system into a `StoreError`."""
        try:
            yield
        except NotImplementedError as error:
            raise StoreError(
                f"Cannot save to {self.url}: its file system cannot write, move or remove files. "
                "Save to another URL, or to a local path."
            ) from error


@contextmanager
def scratch(url: str) -> Iterator[str]:
    """Yield an unused temporary path for a local copy of the data at a URL.

    In error messages from the block, the temporary path is replaced by the URL. The path is removed
    after the block. A file that is still mapped or open keeps its data until it is closed. Windows
    cannot remove such a file, so the removal is repeated when the program exits.
    """
    folder = os.path.realpath(tempfile.mkdtemp(prefix="tensordict-"))
    local = os.path.join(folder, "copy")
    try:
        yield local
    except Exception as error:
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (error.args[0].replace(local, url),)
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if os.path.exists(folder):
            atexit.register(shutil.rmtree, folder, ignore_errors=True)


@contextmanager
def downloaded(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield a local path unchanged. For a URL, download the file and yield its temporary path."""
    url = url_of(path)
    if url is None:
        yield local_path(path)
        return
    remote = Remote(url)
    if remote.is_folder():
        raise IsADirectoryError(errno.EISDIR, "Expected the URL of a file", url)
    with scratch(url) as local:
        try:
            remote.get("", local)
        except FileNotFoundError as error:
            raise MissingFileError(f"There is no file at {url}. Check the URL.") from error
        yield local


@contextmanager
def uploading(url: str) -> Iterator[str]:
    """Yield a temporary path to write. If the block succeeds, upload that file to the URL."""
    remote = Remote(url)
    with scratch(url) as local:
        yield local
        with remote.writing():
            remote.replace(local)


def not_in_place(url: str, what: str, fix: str) -> StoreError:
    """Build the error for a call that writes into files in place, but was given a URL."""
    return StoreError(f"{url} is a URL, and {what} needs a local path to write in place. {fix}")


class Uploaded:
    """The result of a save to a URL. Using it as a container raises an error.

    A local save returns a container whose writes change the saved files. That is impossible at a
    URL, and returning an ordinary container would lose such writes silently.

    Attributes:
        url: The URL that the data was uploaded to.
    """

    url: str
    _loader: str

    def __init__(self, url: str, loader: str) -> None:
        vars(self).update(url=url, _loader=loader)

    def __repr__(self) -> str:
        return f"Uploaded({self.url!r})"

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise StoreError(
            f"A save to a URL returns no container, because the data at {self.url} cannot be "
            f"memory-mapped. Download the data with {self._loader}({self.url!r}). If you change "
            "it, save it to the URL again."
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Python and its tools probe for these.
            raise AttributeError(name)
        self._refuse()

    __getitem__ = __setitem__ = __delitem__ = __setattr__ = _refuse
    __iadd__ = __isub__ = __imul__ = __itruediv__ = _refuse
