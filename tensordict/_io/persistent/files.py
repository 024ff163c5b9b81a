"""The interface that HDF5 and zarr share: groups of named arrays, with attributes."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

from tensordict._core.write_lock import write_lock
from tensordict._errors import RESTORE, MissingFileError, StoreError
from tensordict._io.replace import replacing
from tensordict._typing import Array, Path, Shape

Options = dict[str, Any] | None


def is_path(source: Any) -> bool:
    """Tell whether a source is a local path, and not a URL, a store or a file object."""
    return isinstance(source, str | os.PathLike) and "://" not in str(source)


class File:
    """An open HDF5 file or zarr store.

    Attributes:
        root: The top-level group.
        path: The absolute path, if the file was opened by path.
        options: The keyword arguments for creating each new numeric array.
        pending: Attributes that are not written yet, by group name. The next change writes them.
    """

    kind: ClassVar[str]

    def __init__(
        self, root: Any, path: str | None, writable: bool, options: dict[str, Any]
    ) -> None:
        self.root, self.path, self.writable, self.options = root, path, writable, options
        self.allow_pickle = False
        self.is_closed = False
        self.pending: dict[str, tuple[Any, dict[str, Any]]] = {}

    def __str__(self) -> str:
        return self.path or repr(self.root)

    def check(self, write: bool = False) -> None:
        """Raise unless the file is open and, with `write`, is writable."""
        if self.is_closed:
            raise StoreError(f"{self} is closed. Open it again.")
        if write and not self.writable:
            raise StoreError(f"{self} is read-only. Open it with mode='r+'.")

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Convert errors of h5py or zarr to a `StoreError` that names the file and the item."""
        self.check()
        try:
            yield
        except (StoreError, MemoryError, Warning):
            raise
        except Exception as error:
            raise StoreError(f"Cannot read {name} in {self}: {error}. {RESTORE}") from error

    @classmethod
    def library(cls) -> Any:
        """Import and return h5py or zarr."""
        raise NotImplementedError

    @classmethod
    def open(cls, source: Any, writable: bool, options: dict[str, Any]) -> "File":
        """Open a path, or any other source that h5py or zarr accepts."""
        path, library = os.path.realpath(source) if is_path(source) else None, cls.library()
        if path is not None and not os.path.exists(path):
            raise MissingFileError(f"There is no file or directory at {source}. Check the path.")
        try:
            root = cls._root(library, path or source, "r+" if writable else "r")
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise StoreError(f"Cannot open {source} as {cls.kind}: {error}") from error
        return cls(root, path, writable, options)

    @staticmethod
    def _root(library: Any, source: Any, mode: str) -> Any:
        raise NotImplementedError

    @classmethod
    def is_empty(cls, source: Any) -> bool:
        """Tell whether a source that is not a local path has no group in it yet."""
        try:
            cls._root(cls.library(), source, "r")
        except (OSError, ValueError):
            return True
        return False

    @classmethod
    def _replacing(cls, path: Any) -> Any:
        return replacing(path)

    @classmethod
    @contextmanager
    def created(cls, source: Any, options: dict[str, Any], attributes: Any) -> Iterator["File"]:
        """Yield an empty file, which replaces the one at a path if the block succeeds."""
        library = cls.library()
        with cls._replacing(source) if is_path(source) else nullcontext(source) as place:
            file = cls(cls._new_root(library, place, attributes), None, True, options)
            file.allow_pickle = True
            try:
                yield file
            finally:
                if is_path(source) or cls.kind == "h5":
                    file.close()

    @classmethod
    def _new_root(cls, library: Any, source: Any, attributes: dict[str, Any]) -> Any:
        root = cls._root(library, source, "w")
        cls.annotate(root, attributes)
        return root

    def folded(self, name: str) -> str:
        """Normalise a name, so that names that could collide in this format compare equal."""
        return name

    def close(self) -> None:
        """Close the file."""
        self.is_closed = True

    def flush(self) -> None:
        """Pass buffered writes to the operating system."""

    def members(self, group: Any) -> list[tuple[str, Any]]:
        """Return the name and the object of each array and group in a group.

        For a member that cannot be read, the object is a string with the reason. It completes a
        sentence that starts with the member's name.
        """
        raise NotImplementedError

    def attribute(self, item: Any, name: str) -> Any:
        """Return the decoded value of a JSON attribute, or an empty dict if it is absent."""
        return item.attrs.get(name, {})

    @staticmethod
    def annotate(item: Any, attributes: dict[str, Any]) -> None:
        """Set attributes."""
        item.attrs.update(attributes)

    def create(
        self, group: Any, name: str, shape: Shape, dtype: Any, attributes: Any, options: Options
    ) -> Any:
        """Add an array of zeros, or of strings if `dtype` is `str`.

        `options` is None for non-tensor data, to which the user's options do not apply.
        """
        raise NotImplementedError

    def create_group(self, group: Any, name: str, attributes: dict[str, Any]) -> Any:
        """Add an empty group."""
        raise NotImplementedError

    def rename(self, group: Any, old: str, new: str) -> bool:
        """Rename an item to an unused name, or return False if the store cannot rename."""
        raise NotImplementedError

    def check_removable(self, group: Any, name: str) -> None:
        """Raise if `remove` would also delete files that are not part of the store."""

    def remove(self, group: Any, name: str, handles: list[Any]) -> None:
        """Remove an item. The `handles` on its arrays can still read their data afterwards."""
        raise NotImplementedError

    def selector(self, array: Any, fields: Path = ()) -> Any:
        """Return an object that can be indexed with slices and one list of increasing positions.

        With `fields`, the object is only for reading, and may omit the other fields of a compound
        dtype.
        """
        return array

    def indices_for(self, starts: Array, stops: Array) -> list[Any]:
        """Return the indices (slices or lists) that access increasing runs of rows fastest."""
        return [slice(start, stop) for start, stop in zip(starts.tolist(), stops.tolist())]

    # Hooks for concurrent writers, which `ZarrFile` overrides. HDF5 needs few, because it allows
    # only one writing process, and h5py runs only one thread at a time.

    def guarding_read(self, array: Any) -> AbstractContextManager[Any]:
        """Lock out writers that could corrupt a read of an array."""
        return nullcontext()

    def guarding_write(self, array: Any, items: Any) -> AbstractContextManager[Any]:
        """Lock out writers that could undo a write at `items`, which is None if unknown."""
        return nullcontext()

    def guarding_members(self, group: Any, exclusive: bool) -> AbstractContextManager[Any]:
        """Lock a group's arrays of non-tensor data, which a write may replace."""
        return write_lock() if self.writable else nullcontext()

    def stamp(self, array: Any) -> Any:
        """Return a value that changes when another writer replaces an array, or None if unknown."""
        return None

    def reopened(self, array: Any) -> Any:
        """Open an array again, in case another writer has replaced it."""
        return array
