"""What HDF5 and zarr have in common: both hold groups of named arrays, with attributes."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

from tensordict._core.turns import turn
from tensordict._errors import RESTORE, MissingFileError, StoreError
from tensordict._io.replace import replacing
from tensordict._typing import Array, Path, Shape

Options = dict[str, Any] | None


def is_path(source: Any) -> bool:
    """Tell a local path from a URL, a store or a file object."""
    return isinstance(source, str | os.PathLike) and "://" not in str(source)


class File:
    """An open file or store.

    Attributes:
        root: Its top group.
        path: Its absolute path, if it was opened by one.
        options: What the library is given for each new array of numbers.
        pending: For each group, the attributes that are written along with the next change.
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
        """Raise unless the file can be read, or written."""
        if self.is_closed:
            raise StoreError(f"{self} is closed. Open it again.")
        if write and not self.writable:
            raise StoreError(f"{self} is read-only. Open it with mode='r+'.")

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Name the file and the item in the errors of the library."""
        self.check()
        try:
            yield
        except (StoreError, MemoryError, Warning):
            raise
        except Exception as error:
            raise StoreError(f"Cannot read {name} in {self}: {error}. {RESTORE}") from error

    @classmethod
    def library(cls) -> Any:
        """Import the library."""
        raise NotImplementedError

    @classmethod
    def open(cls, source: Any, writable: bool, options: dict[str, Any]) -> "File":
        """Open a path, or whatever else the library takes."""
        path, library = os.path.realpath(source) if is_path(source) else None, cls.library()
        if path is not None and not os.path.exists(path):
            raise MissingFileError(f"There is nothing at {source}. Check the path.")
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
        """Tell whether a source that is no path holds no group yet."""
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
        """Return what is equal for names that the format may take for one."""
        return name

    def close(self) -> None:
        """Close the file."""
        self.is_closed = True

    def flush(self) -> None:
        """Hand what has been written to the system."""

    def members(self, group: Any) -> list[tuple[str, Any]]:
        """Return the arrays and the groups in a group, with their names.

        For one that cannot be read there is a string, which ends a sentence about why.
        """
        raise NotImplementedError

    def attribute(self, item: Any, name: str) -> Any:
        """Return an attribute that holds JSON, or an empty dict."""
        return item.attrs.get(name, {})

    @staticmethod
    def annotate(item: Any, attributes: dict[str, Any]) -> None:
        """Set attributes."""
        item.attrs.update(attributes)

    def create(
        self, group: Any, name: str, shape: Shape, dtype: Any, attributes: Any, options: Options
    ) -> Any:
        """Add an array of zeros, or of strings for `str`. Non-tensor data has no `options`."""
        raise NotImplementedError

    def create_group(self, group: Any, name: str, attributes: dict[str, Any]) -> Any:
        """Add an empty group."""
        raise NotImplementedError

    def rename(self, group: Any, old: str, new: str) -> bool:
        """Give an item a name that is free, or return False if that cannot be done."""
        raise NotImplementedError

    def check_removable(self, group: Any, name: str) -> None:
        """Raise if `remove` would lose something that is not ours."""

    def remove(self, group: Any, name: str, handles: list[Any]) -> None:
        """Remove an item. Each of the `handles` on the arrays in it keeps its data."""
        raise NotImplementedError

    def selector(self, array: Any, fields: Path = ()) -> Any:
        """Return what takes slices and one list of increasing positions as an index.

        With `fields` it is for reading, and may leave out the others of a compound element.
        """
        return array

    def indices_for(self, starts: Array, stops: Array) -> list[Any]:
        """Return the slices or the lists that are the quickest way to increasing runs of rows."""
        return [slice(start, stop) for start, stop in zip(starts.tolist(), stops.tolist())]

    # Several writers. HDF5 allows only one process, and h5py only one thread at a time.

    def guarding_read(self, array: Any) -> AbstractContextManager[Any]:
        """Keep out the writers that could garble a read of an array."""
        return nullcontext()

    def guarding_write(self, array: Any, items: Any) -> AbstractContextManager[Any]:
        """Keep out the writers that could undo a write at `items`. None stands for any part."""
        return nullcontext()

    def guarding_members(self, group: Any, exclusive: bool) -> AbstractContextManager[Any]:
        """Lock a group's arrays of non-tensor data, which a write may replace."""
        return turn() if self.writable else nullcontext()

    def stamp(self, array: Any) -> Any:
        """Return what changes when another writer replaces an array, or None if that is unknown."""
        return None

    def reopened(self, array: Any) -> Any:
        """Return the array that is now in the place of one, which another writer may replace."""
        return array
