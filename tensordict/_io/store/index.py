"""A store's contents according to its metadata. Building these reads no array and no pickle."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensordict._entries.schema import Nested
from tensordict._io.store.columns import LOG, ColumnFiles
from tensordict._plan.dims import numel
from tensordict._typing import Names, Shape
from tensordict.backend._dtypes import itemsize


@dataclass
class ArrayFile:
    """An array. `about` is its object in the container's metadata. An empty array has no file."""

    name: str
    dtype: str
    shape: Shape
    backend: str
    about: dict[str, Any]
    is_unbatched: bool = False

    @property
    def nbytes(self) -> int:
        """The total size of the elements, in bytes."""
        return numel(self.shape) * itemsize(self.dtype)


@dataclass
class PartsFile:
    """A nested tensor: the table of its parts' shapes, and a vector of all their elements."""

    table: ArrayFile
    values: ArrayFile
    nested: Nested


@dataclass
class ObjectsFolder:
    """A non-tensor entry.

    Attributes:
        folder: Its directory.
        meta: Its metadata, which has the values unless another file does.
        ours: The `%xp` field of the metadata.
        is_column: Whether there is a value for each element.
        shape: Its batch size, or None if that has to be inferred from the values.
        role: Which of the public classes it is.
        pickle: The file that holds the values, if they are pickled.
        files: All its files other than the metadata.
        column: Its values, if they have an index.
    """

    folder: str
    meta: dict[str, Any]
    ours: dict[str, Any]
    is_column: bool
    shape: Shape | None
    role: str
    pickle: str | None
    files: list[str]
    column: ColumnFiles | None

    @property
    def layout(self) -> str | None:
        """The `text_layout` that it was saved with, unless that is the default."""
        return LOG if self.ours.get("layout") == LOG else None


@dataclass
class LevelFolder:
    """A container. For a record, `record` names the class and `fields` has non-tensor fields."""

    folder: str
    meta: dict[str, Any]
    shape: Shape
    names: Names | None
    entries: dict[str, "Listed"]
    record: str | None = None
    fields: dict[str, Any] | None = None


@dataclass
class StackFolder:
    """A lazy stack."""

    folder: str
    shape: Shape
    dim: int
    name: str | None
    members: list["LevelFolder | StackFolder"]


Listed: TypeAlias = ArrayFile | PartsFile | ObjectsFolder | LevelFolder | StackFolder


def walk(item: Listed) -> Iterator[Listed]:
    """Yield an item and all of its descendants."""
    yield item
    if isinstance(item, StackFolder):
        for member in item.members:
            yield from walk(member)
    elif isinstance(item, LevelFolder):
        for inner in item.entries.values():
            yield from walk(inner)
