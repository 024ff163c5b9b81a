"""What a store holds, as its metadata says. Making one of these reads no array and no pickle."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensordict._plan.dims import numel
from tensordict._typing import Names, Path, Shape
from tensordict.backend._dtypes import itemsize


@dataclass
class ArrayFile:
    """An array, which `about` describes in its parent. Without elements it has no file."""

    name: str
    dtype: str
    shape: Shape
    backend: str
    about: dict[str, Any]
    is_unbatched: bool = False

    @property
    def nbytes(self) -> int:
        """The size of the elements."""
        return numel(self.shape) * itemsize(self.dtype)


@dataclass
class PartsFile:
    """A nested tensor: the table of its parts' shapes, and a vector of all their elements."""

    table: ArrayFile
    values: ArrayFile
    sizes: Any
    shape: Shape
    dims: Shape
    native: str | None


@dataclass
class Objects:
    """A non-tensor entry.

    Attributes:
        folder: Its directory.
        meta: Its metadata, which has the values unless another file does.
        ours: Our additions to that.
        is_column: Whether there is a value for each element.
        shape: Its batch size, which only the values can tell if it is None.
        role: Which of the public classes it is.
        pickle: The file that holds the values, if they are pickled.
    """

    folder: str
    meta: dict[str, Any]
    ours: dict[str, Any]
    is_column: bool
    shape: Shape | None
    role: str
    pickle: str | None


@dataclass
class Level:
    """A container. `record` names its class, and `fields` are more values for all its rows."""

    folder: str
    meta: dict[str, Any]
    shape: Shape
    names: Names | None
    entries: dict[str, "Item"]
    record: str | None = None
    fields: dict[str, Any] | None = None


@dataclass
class Stack:
    """A lazy stack."""

    folder: str
    shape: Shape
    dim: int
    name: str | None
    members: list["Level | Stack"]


Item: TypeAlias = ArrayFile | PartsFile | Objects | Level | Stack


def walk(item: Item, path: Path = ()) -> Iterator[tuple[Path, Item]]:
    """Yield an item and all those in it, each with its key."""
    yield path, item
    for member in item.members if isinstance(item, Stack) else ():
        yield from walk(member, path)
    for key, inner in item.entries.items() if isinstance(item, Level) else ():
        yield from walk(inner, (*path, key))
