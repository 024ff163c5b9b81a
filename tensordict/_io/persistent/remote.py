"""HDF5 files at URLs, and zarr stores that are no local path."""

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
    finished,
    names_under,
    own_and_foreign,
    place_of,
)
from tensordict._io.store.names import JOURNAL
from tensordict._io.urls import downloaded, not_in_place, scratch
from tensordict._threads import in_threads

_H5_FIX = "Change a clone() of from_h5(url), and call to_h5(url) on that. Or use zarr."

# No key's item can have this name. The new store lies one folder further down, so that zarr does
# not take it for a member of the old one.
_HOME = ".zcommitted"
_THREADS = 8  # A store has many small files, and each call waits for the server.


class H5Copy(H5File):
    """A temporary copy of the HDF5 file at a URL, which is only read."""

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
        """Copy the file and open it, or raise for a mode that writes."""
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
    """The files below a zarr `StorePath`, as a `Journal` uses them."""

    def __init__(self, source: Any, mode: str = "a") -> None:
        self.place, self.url = place_of(source, mode), str(source)

    def has(self, name: str) -> bool:
        return self.read(name) is not None  # `exists` takes a failed request for a missing file.

    def files_in(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in names_under(self.place / folder)]

    def read(self, name: str) -> bytes | None:
        found = finished((self.place / name).get())
        return None if found is None else bytes(found.to_bytes())

    def write(self, name: str, data: bytes) -> None:
        from zarr.core.buffer.cpu import Buffer

        finished((self.place / name).set(Buffer.from_bytes(data)))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError, IsADirectoryError):
            finished(delete_file(self.place / name))

    def prune(self, names: list[str]) -> None:
        # Zarr warns of a folder that is no member. Those of chunks go with their arrays.
        folders = {posixpath.dirname(name) for name in names if name.endswith((*METADATA, JOURNAL))}
        for folder in sorted(folders - {""}):
            is_pattern = glob.has_magic(str(self.place / folder))  # See `delete_file`.
            if not is_pattern and not self.files_in(folder):
                finished((self.place / folder).delete_dir())

    def move(self, name: str, target: str) -> None:
        # The staged store stays whole, because readers open it until the commit is finished.
        data = self.read(name)
        if data is None:
            raise StoreError(f"{self.url}/{name} went missing during the save. Save again.")
        self.write(target, data)


def _journal(keys: _Keys) -> Journal:
    return Journal(keys, _HOME, f"{_HOME}/new", "zarr.json", _THREADS)


def _can_delete(source: Any) -> bool:
    """Tell any other source from a store that only grows, such as a zip file."""
    return bool(getattr(getattr(source, "store", source), "supports_deletes", True))


def is_unused(source: Any) -> bool:
    """Tell whether there is no zarr store at a source. A failed request raises."""
    keys = _Keys(source)
    return not any(map(keys.has, METADATA)) and _journal(keys).pending() is None


def current(source: Any, mode: str) -> Any:
    """Return where the whole store is, if a save was interrupted. A writer finishes that save."""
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
        raise FileInTheWayError(f"{source} holds a store, and cannot delete. Use a new one.")
    with _first(keys, others) if is_first else _over(keys, own, others) as place:
        yield place


@contextmanager
def _first(keys: _Keys, others: list[str]) -> Iterator[Any]:
    """With nothing to lose, write in place. That needs no local room, and sends the data once."""
    try:
        yield keys.place
    except BaseException:
        with suppress(Exception):  # A part of a store would load, with zeros for the rest.
            delete(keys.place, list(set(own_and_foreign(keys.place)[0]).difference(others)))
        raise


@contextmanager
def _over(keys: _Keys, own: list[str], others: list[str]) -> Iterator[Any]:
    """Write to a local folder first. In the staging folder, zarr would add groups above it."""
    from zarr.storage import LocalStore

    journal = _journal(keys)
    with scratch(keys.url) as local:
        yield LocalStore(local)
        names = names_under(place_of(LocalStore(local)))
        for name in set(names).intersection(others):
            raise journal.in_the_way(name)

        def put(name: str) -> None:
            keys.write(f"{journal.stage}/{name}", Path(local, name).read_bytes())

        with journal.staging():
            in_threads(_THREADS, put, names)
            journal.commit(names, own)


def _checked(keys: _Keys) -> tuple[list[str], list[str]]:
    """Return the files of the store that is there, and the others, none of which is a store's."""
    own, others = own_and_foreign(keys.place)
    for name in others:
        folder, _, last = name.rpartition("/")
        if last in METADATA:
            raise FileInTheWayError(
                f"{keys.url} holds another zarr store at {folder!r}, which would become a part "
                "of this one. Choose another prefix."
            )
    return own, others
