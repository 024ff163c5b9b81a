"""Uploading a store to a URL and downloading it, without interpreting its files."""

import os
import secrets
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from tensordict._errors import RESTORE, FileInTheWayError, MissingFileError, StoreError
from tensordict._io.disk import LOCK
from tensordict._io.journal import Changes, Journal
from tensordict._io.location import local_path, url_of
from tensordict._io.store import checksums
from tensordict._io.store.archive import Archive
from tensordict._io.store.directory import (
    MAX_METADATA,
    Directory,
    Files,
    count_members,
    too_long,
)
from tensordict._io.store.names import CHECKSUMS, COMMITTED, META, folders_of
from tensordict._io.store.save import Options, owned_in
from tensordict._io.store.write import bytes_bar
from tensordict._io.urls import Remote, downloaded, not_in_place, scratch
from tensordict._threads import in_threads
from tensordict._typing import Array
from tensordict.backend._mapping import LOSING_WRITES, MemoryMap, kept_in_process


def _journal(remote: Remote, threads: int = 0) -> Journal:
    """Return a journal with the layout of a local store's, so that a copy of the prefix loads."""
    return Journal(remote, COMMITTED, COMMITTED, META, threads)


class RemoteDirectory:
    """The files under a URL, as they will be once any unfinished commit is carried out.

    A file is downloaded into the local directory `folder` when it is first read or mapped. Writes
    into a mapped file change only this process's memory. If `warns` is set, they give a warning.
    """

    warns = False

    def __init__(self, remote: Remote, folder: str) -> None:
        self.root, self._remote, self._folder = remote.url, remote, folder
        self._version = self._current_version()
        changes = self._version[0] or Changes([], [])
        self._moved, self._removed = set(changes.move), set(changes.remove)
        self._found: dict[str, tuple[str, int | None] | None] = {}
        self._copies: dict[str, str] = {}
        os.mkdir(folder)

    def _current_version(self) -> tuple[Changes | None, bytes | None]:
        return _journal(self._remote).pending(), self._remote.read(CHECKSUMS)

    def check_unchanged(self) -> None:
        """Raise if the store has been saved over, because the downloads may mix two versions."""
        if self._current_version() != self._version:
            raise StoreError(f"{self.root} was saved over while it was being read. Load it again.")

    def as_directory(self) -> Directory:
        """Return `self` typed as a `Directory`, for functions that use only the shared methods."""
        return cast(Directory, self)

    def _find(self, name: str) -> tuple[str, int | None] | None:
        """Return a file's current name and its size (None if unknown), or None if it is missing."""
        if name in self._removed:
            return None
        if name not in self._found:
            self._found[name] = None
            for place in [f"{COMMITTED}/{name}", name] if name in self._moved else [name]:
                info = self._remote.info(place)
                if info and info["type"] != "directory":
                    self._found[name] = place, info.get("size")
                    break
        return self._found[name]

    def _place(self, name: str) -> tuple[str, int | None]:
        found = self._find(name)
        if found is None:
            raise MissingFileError(f"{self.where(name)} is missing. {RESTORE}")
        return found

    def path(self, name: str) -> str:
        """Download a file, and return its path. The name is random: the real one may be illegal."""
        if name not in self._copies:
            local = os.path.join(self._folder, secrets.token_hex(8))
            self._remote.get(self._place(name)[0], local)
            self._copies[name] = local
        return self._copies[name]

    def where(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}"

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def count(self, folder: str) -> int:
        start = f"{folder}/" if folder else ""
        names = self._moved.union(self._remote.files_in(folder)) - self._removed
        inside = [name.removeprefix(start) for name in names if name.startswith(start)]
        return count_members([name.removesuffix(f"/{META}") for name in inside])

    def size(self, name: str) -> int:
        size = self._place(name)[1]
        return os.path.getsize(self.path(name)) if size is None else size

    def read(self, name: str, limit: int | None = MAX_METADATA) -> bytes:
        if limit is not None and self.size(name) > limit:
            raise too_long(self.where(name), limit)
        return Path(self.path(name)).read_bytes()

    def map(self, name: str, size: int) -> Array:
        mapping = MemoryMap.open(self.path(name), size, "r")
        if self.warns:
            LOSING_WRITES[mapping.address] = kept_in_process(f"{self.root} is a URL")
        return mapping.bytes()

    def _copy(self, name: str) -> tuple[Directory, str]:
        """Download a file, and return a local `Directory` and the file's name in it."""
        return Directory(self._folder, pending=False), os.path.basename(self.path(name))

    def view(self, name: str, is_live: bool = False) -> Array:
        folder, local = self._copy(name)
        return folder.view(local, is_live)

    def starts_with(self, name: str, start: bytes) -> bool:
        folder, local = self._copy(name)
        return folder.starts_with(local, start)

    def chunks(self, name: str, size: int) -> Iterator[Any]:
        """See `Directory.chunks`."""
        folder, local = self._copy(name)
        return folder.chunks(local, size)

    def expand(self, names: list[str], threads: int) -> None:
        """Download files ahead of their use, `threads` at a time."""
        in_threads(threads, self.path, names)

    def mismatches(self) -> tuple[list[StoreError], list[str]] | None:
        """Like `checksums.mismatches`, or None if the store is no snapshot."""
        files = self.as_directory()
        if not checksums.is_snapshot(files):
            return None
        return checksums.mismatches(files, checksums.recorded(files))


class _DownloadedArchive(Archive):
    url: str

    def where(self, name: str) -> str:
        return f"{self.url}/{name}"


@contextmanager
def opened(url: str, mode: str | None) -> Iterator[Files]:
    """Yield the files of the store at a URL, whether it is a directory or an archive."""
    if mode == "r+":
        fix = "Leave the mode out, and call save(url) after changing the container."
        raise not_in_place(url, "mode='r+'", fix)
    remote = Remote(url)
    with scratch(url) as local:
        files = RemoteDirectory(remote, local)
        files.warns = mode is None
        if files.has(META):
            try:
                yield files
            except OSError:
                files.check_unchanged()  # A concurrent save would be the real cause of the error.
                raise
            files.check_unchanged()
            return
        files.check_unchanged()
    if not remote.has():
        raise MissingFileError(f"There is no store at {url}. Check the URL.")
    with downloaded(url) as local, open(local, "rb", buffering=0) as file:
        archive = _DownloadedArchive(local, file, "r")
        archive.url = url
        yield archive


def is_archive(url: str) -> bool:
    """Tell whether a URL is a zip file with a store's metadata, reading only its list of files."""
    remote = Remote(url)
    if not remote.has():
        return False
    try:
        with remote.system.open(remote.path()) as file, zipfile.ZipFile(file) as archive:
            return META in archive.namelist()
    except zipfile.BadZipFile:
        return False


@contextmanager
def writing(path: str | os.PathLike[str], options: Options) -> Iterator[str]:
    """Yield a local path to save a directory or an archive to.

    A local `path` is yielded unchanged. For a URL, a temporary path is yielded, and the store that
    the block saves there is then uploaded.
    """
    url = url_of(path)
    if url is None:
        yield local_path(path)
        return
    remote = Remote(url)
    with scratch(url) as local:
        yield local
        with remote.writing():
            if os.path.isdir(local):
                _upload_directory(Path(local), remote, options)
            else:
                _upload_archive(local, remote, options)


def _upload_archive(local: str, remote: Remote, options: Options) -> None:
    if not options.existsok and remote.info():
        raise FileInTheWayError(f"{remote.url} already exists. Pass existsok=True to replace it.")
    with bytes_bar(options.progress, os.path.getsize(local)) as advance:
        remote.replace(local)
        advance(os.path.getsize(local))


def _upload_directory(local: Path, remote: Remote, options: Options) -> None:
    if remote.has():
        raise NotADirectoryError(f"{remote.url} is a file. Save to a prefix, or pass archive=True.")
    paths = [path for path in local.rglob("*") if path.is_file() and path.name != LOCK]
    sizes = {path.relative_to(local).as_posix(): path.stat().st_size for path in paths}
    journal = _journal(remote, options.threads)

    def put(name: str) -> None:
        remote.put(str(local / name), f"{journal.stage}/{name}")
        advance(sizes[name])

    with journal.staging():
        with scratch(remote.url) as folder:
            owned = set(owned_in(RemoteDirectory(remote, folder).as_directory()))
        if owned and not options.existsok:
            raise FileInTheWayError(
                f"{remote.url} already holds a store. Pass existsok=True to replace it."
            )
        blocking = next(_in_the_way(remote, list(sizes), owned), None)
        if blocking is not None:
            raise journal.in_the_way(blocking)
        with bytes_bar(options.progress, sum(sizes.values())) as advance:
            in_threads(options.threads, put, sizes)
        journal.commit(list(sizes), owned)


def _in_the_way(remote: Remote, names: list[str], owned: set[str]) -> Iterator[str]:
    """Yield unrelated files that are at the path of a new file, or of one of its folders."""
    folders = set(folders_of(names))
    for name in sorted(folders.union(names) - owned):
        if remote.has(name):
            yield name
        elif name not in folders:
            yield from (inner for inner in remote.files_in(name) if inner not in owned)
