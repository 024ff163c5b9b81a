"""What a container holds, in terms that belong to no file format.

A schema is a tree of these items. It names each array by its position in a list of buffers.
`_core/schema.py` describes a container in this way, and builds one again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from tensordict._entries.parts import head_of
from tensordict._typing import Array, Names, Path, Shape

if TYPE_CHECKING:
    from tensordict._core.node import Node
    from tensordict._entries.non_tensor import NonTensor, Store


@dataclass(slots=True)
class Dense:
    """An array that starts with the batch dimensions."""

    buffer: int


@dataclass(slots=True)
class Unbatched:
    """An array without batch dimensions, in a container of batch size `shape`."""

    buffer: int
    shape: Shape


@dataclass(slots=True)
class Nested:
    """A nested tensor. `Parts` explains `dims` and the two NumPy tables, `sizes` and `offsets`.

    Attributes:
        native: The framework's own layout that users get it in, if any.
        is_fixed: Whether the buffer is a file or shared memory, so that no part can change shape.
        unchecked: The file that the tables are mapped from, if they are too long to check at once.
    """

    buffer: int
    shape: Shape
    dims: Shape
    sizes: Array
    offsets: Array
    native: str | None
    is_fixed: bool = False
    unchecked: str | None = None

    @property
    def buffer_shape(self) -> Shape:
        """The shape that the parts give their buffer."""
        return (int(self.offsets[-1]), *self.dims[head_of(self.dims) :])


@dataclass(slots=True)
class Objects:
    """Non-tensor data.

    Attributes:
        store: One value, or a value for each element in row-major order.
        role: Which of the public classes it is.
        like: The entry that was described, if there is one.
    """

    shape: Shape
    store: "Store"
    role: str
    like: "NonTensor | None" = None

    @property
    def is_column(self) -> bool:
        """Whether there are values to store for each element."""
        return self.store.items is not None and 0 not in self.shape


@dataclass(slots=True)
class Level:
    """A container that holds its entries itself.

    Attributes:
        record: The name of a typed record's class.
        cls: That class, once it is known.
        like: The container that was described, if there is one. It gives a container that is
            built from this item its class, device and backend.
        location: What such a container remembers of where its entries are.
    """

    shape: Shape
    names: Names | None
    entries: dict[str, "Item"]
    record: str | None = None
    cls: Any = None
    like: "Node | None" = None
    location: Any = None


@dataclass(slots=True)
class Stack:
    """A lazy stack along `dim`, which is called `name`. See `Level` for the other attributes."""

    shape: Shape
    dim: int
    name: str | None
    members: list["Level | Stack"]
    record: str | None = None
    cls: Any = None
    like: "Node | None" = None
    location: Any = None


@dataclass(slots=True)
class Opaque:
    """An entry that is not taken apart. A pickle can hold it, and a file cannot."""

    entry: Any


Item: TypeAlias = Dense | Unbatched | Nested | Objects | Level | Stack | Opaque


class DescribeWalk(Protocol):
    """One pass that turns a tree of entries into a schema, and collects its buffers."""

    def buffer(self, array: Any) -> int:
        """Take an array, in memory or on disk, and return its position among the buffers."""

    def inner(self, entry: Any, holder: "Node", path: Path) -> Item:
        """Describe an entry of `holder`, or a member if `holder` is a lazy stack."""


def class_name(cls: type) -> str:
    """Return the name that a record class is stored under."""
    return f"{cls.__module__}.{cls.__qualname__}"


def items_in(item: Item, path: Path = ()) -> Iterator[tuple[Path, Item]]:
    """Yield an item and all those in it, each with its key."""
    yield path, item
    if isinstance(item, Stack):
        for member in item.members:
            yield from items_in(member, path)
    elif isinstance(item, Level):
        for key, inner in item.entries.items():
            yield from items_in(inner, (*path, key))
