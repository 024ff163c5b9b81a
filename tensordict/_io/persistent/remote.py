"""HDF5 files at URLs, and zarr stores that are given as a URL or a store object."""

import glob
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tensordict._errors import FileInTheWayError, StoreError
from tensordict._io.journal import Journal
from tensordict._io.persistent.hdf5_file import H5File
from tensordict._io.persistent.zarr_keys import (
    METADATA,
    delete,
    delete_file,
    names_under,
    own_and_foreign,
    place_of,
    run_sync,
)
from tensordict._io.store.names import JOURNAL
from tensordict._io.urls import downloaded, not_in_place, scratch
from tensordict._threads import in_threads

_H5_FIX = "Load it with from_h5(url).clone(), change that, and call to_h5(url). Or use zarr."

# The folder in which a save stages the new store. No entry is ever stored under this name. The new
# store is in a subfolder, so that zarr does not list it as a member of the old store.
_HOME = ".zcommitted"
_THREADS = 8  # A store has many small files, and each call waits for the server.


class H5Copy(H5File):
    """A temporary, read-only local copy of an HDF5 file at a URL."""

    url = ""

    @classmethod
    def of(cls, local: str, url: str) -> "H5Copy":
        """Open the copy at `local`, which may be removed afterwards."""
        file = cls.open(local, False, {})
        assert isinstance(file, H5Copy)
        file.url, file.path = url, None
        return file

    @classmethod
    def download(cls, url: str, mode: str) -> "H5Copy":
        """Download the file and open it. Any `mode` other than "r" raises an error."""
        if mode != "r":
            raise not_in_place(url, f"mode={mode!r}", _H5_FIX)
        with downloaded(url) as local:
            return cls.of(local, url)

    def __str__(self) -> str:
        return self.url

    def check(self, write: bool = False) -> None:
        if write:
            raise not_in_place(self.url, "an HDF5 file", _H5_FIX)
        super().check()


class _Keys:
    """Adapts a zarr `StorePath` to the file operations that a `Journal` needs."""

    def __init__(self, source: Any, mode: str = "a") -> None:
        self.place, self.url = place_of(source, mode), str(source)

    def has(self, name: str) -> bool:
        return self.read(name) is not None  # `exists` reports a failed request as a missing file.

    def files_in(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in names_under(self.place / folder)]

    def read(self, name: str) -> bytes | None:
        found = run_sync((self.place / name).get())
        return None if found is None else bytes(found.to_bytes())

    def write(self, name: str, data: bytes) -> None:
        from zarr.core.buffer.cpu import Buffer

        run_sync((self.place / name).set(Buffer.from_bytes(data)))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError, IsADirectoryError):
            run_sync(delete_file(self.place / name))

    def prune(self, names: list[str]) -> None:
        # Zarr warns about a leftover empty folder. Folders of chunks are removed with their array.
        folders = {posixpath.dirname(name) for name in names if name.endswith((*METADATA, JOURNAL))}
        for folder in sorted(folders - {""}):
            is_pattern = glob.has_magic(str(self.place / folder))  # See `delete_file`.
            if not is_pattern and not self.files_in(folder):
                run_sync((self.place / folder).delete_dir())

    def move(self, name: str, target: str) -> None:
        # Copy without deleting, because readers open the staged store until the commit is finished.
        data = self.read(name)
        if data is None:
            raise StoreError(f"{self.url}/{name} went missing during the save. Save again.")
        self.write(target, data)


def _journal(keys: _Keys) -> Journal:
    return Journal(keys, _HOME, f"{_HOME}/new", "zarr.json", _THREADS)


def _can_delete(source: Any) -> bool:
    """Tell whether a source supports deleting files. A zip store, for example, does not."""
    return bool(getattr(getattr(source, "store", source), "supports_deletes", True))


def is_unused(source: Any) -> bool:
    """Tell whether there is no zarr store at a source. A failed request raises."""
    keys = _Keys(source)
    return not any(map(keys.has, METADATA)) and _journal(keys).pending() is None


def current(source: Any, mode: str) -> Any:
    """Return the location of the complete store, which differs after an interrupted save.

    A reader gets the staged store. A writer first finishes the interrupted save.
    """
    if not _can_delete(source):
        return source
    keys = _Keys(source, mode)
    journal = _journal(keys)
    if journal.pending() is None:
        return source
    if mode == "r":
        return keys.place / journal.stage
    journal.finish()
    return source


@contextmanager
def replacing_store(source: Any) -> Iterator[Any]:
    """Yield a place for a new store, which replaces the one at `source` if the block succeeds."""
    keys = _Keys(source)
    if _can_delete(source):
        _journal(keys).finish()
    own, others = _checked(keys)
    is_first = not any(map(keys.has, METADATA))
    if not is_first and not _can_delete(source):
        raise FileInTheWayError(
            f"{source} already holds zarr data and cannot delete files, so the data cannot be "
            "replaced. Save to a new, empty store."
        )
    with _first(keys, others) if is_first else _over(keys, own, others) as place:
        yield place


@contextmanager
def _first(keys: _Keys, others: list[str]) -> Iterator[Any]:
    """Write the first store in place, which needs no local disk space and uploads only once."""
    try:
        yield keys.place
    except BaseException:
        with suppress(Exception):  # A partial store would load, with zeros for missing chunks.
            delete(keys.place, list(set(own_and_foreign(keys.place)[0]).difference(others)))
        raise


@contextmanager
def _over(keys: _Keys, own: list[str], others: list[str]) -> Iterator[Any]:
    """Replace an existing store: write to a local folder, upload it to staging, then commit.

    Zarr cannot write straight to the staging folder, because it would create parent groups there.
    """
    from zarr.storage import LocalStore

    journal = _journal(keys)
    with scratch(keys.url) as local:
        yield LocalStore(local)
        names = names_under(place_of(LocalStore(local)))
        if conflicts := set(names).intersection(others):
            raise journal.in_the_way(min(conflicts))

        def put(name: str) -> None:
            keys.write(f"{journal.stage}/{name}", Path(local, name).read_bytes())

        with journal.staging():
            in_threads(_THREADS, put, names)
            journal.commit(names, own)


def _checked(keys: _Keys) -> tuple[list[str], list[str]]:
    """Return the existing store's files and all other files. Raise if there is a second store."""
    own, others = own_and_foreign(keys.place)
    for name in others:
        folder, _, last = name.rpartition("/")
        if last in METADATA:
            raise FileInTheWayError(
                f"{keys.url} holds another zarr store at {folder!r}, which would become a part "
                "of this one. Choose another prefix."
            )
    return own, others
