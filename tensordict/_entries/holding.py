"""How a container holds its arrays: one for each key, or many keys in one array.

An operation that treats all the elements of a row alike does not care which. It gives the
container's `Holding` two things: its *kernel*, which takes a backend and a list of arrays, and
`by_key`, the walk that applies it to each entry of a container. Most containers just run the walk.
A fused one (`tensordict/_fusion`) runs the kernel on its buffers, and the walk on the rest.
"""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from tensordict._entries.walks import MapWalk
from tensordict._plan.index import Index, Selections
from tensordict._typing import Array, Names, Path, Shape
from tensordict.backend._base import Backend

if TYPE_CHECKING:
    from tensordict._core.node import Node

E = TypeVar("E")
Kernel = Callable[..., list[Any]]


class Joining(Protocol):
    """One call of `stack` or `cat`."""

    def batch(self, nodes: Sequence["Node"]) -> tuple[Shape, Names | None]:
        """Return the batch size and the names of the result, or raise."""

    def call(self, backend: Backend, _: list[Array], groups: list[list[Array]]) -> list[Array]:
        """Join each group of arrays."""

    def by_key(self, nodes: Sequence[Any]) -> Any:
        """Join containers."""


class Function(Protocol):
    """An element-wise function. An operand of its kernels is a list of arrays, or one number."""

    def call(self, backend: Backend, arrays: list[Array], *operands: Any) -> list[Array]:
        """Return the results for some arrays."""

    def by_key(self, node: Any, operands: list[Any]) -> Any:
        """Apply the function to a container, with containers, arrays and numbers as operands."""


class Update(Function, Protocol):
    """A `Function` that writes its results into the arrays, all or none.

    `call` returns the arrays that now hold the data, as `Backend.write` does.
    """

    def check(self, backend: Backend, arrays: list[Array], *operands: Any) -> object:
        """Raise if the arrays cannot take the results."""

    def rehearse(self, backend: Backend, arrays: list[Array], *operands: Any) -> object:
        """Raise if `call` would, and change nothing."""


class Write(Protocol):
    """A write of a user's value at an index. The attributes are those of `Backend.write`."""

    index: Index
    add: bool
    donate: bool
    non_blocking: bool

    def by_key(self, node: Any, value: Any) -> None:
        """Write into a container, all or nothing."""


class Arrangement(Protocol):
    """How a plain container of the arrays that really exist stands for another container.

    It is hashable, and compares by value.

    Attributes:
        description: The same as built-in values, which `Holding.arrangement_for` reverses.
        paths: For the key of each stored array that stands for entries, the paths of those.
    """

    description: Any
    paths: dict[str, list[Path]]

    def sorted(self) -> "Arrangement":
        """Return the arrangement with the keys in alphabetical order, as in a pytree."""

    def assemble(self, blank: "Node", stored: "Node") -> Any:
        """Make `blank`, a new object of a container class, stand for `stored`, and return it."""

    def entries_of(self, stored: Mapping[str, Array]) -> dict[Path, Array]:
        """Return the entries that the arrays with the keys of `paths` stand for."""


class Holding:
    """One array for each key, and the base class of the other ways to hold them.

    Attributes:
        arrangement_for: Gives the `Arrangement` that has a description. Its module sets this.
    """

    __slots__ = ()

    arrangement_for: ClassVar[Callable[[Any], Arrangement]]

    def walk(self, node: E, walk: MapWalk, by_key: Callable[[E, MapWalk], E]) -> E:
        """Return a container with the plan of a walk applied."""
        return by_key(node, walk)

    def unbind(
        self, node: E, plans: Selections, by_key: Callable[[E, Selections], list[E]]
    ) -> list[E]:
        """Return the result of each plan."""
        return by_key(node, plans)

    def map(self, entry: E, kernel: Kernel, by_key: Callable[[E, Kernel], E]) -> E:
        """Return an entry with `kernel(backend, arrays)` in the place of its arrays."""
        return by_key(entry, kernel)

    def convert(self, entry: E, kernel: Kernel, by_key: Callable[[E, Kernel], E]) -> E:
        """Like `map`, where `by_key` also sets another batch size, device or backend."""
        return by_key(entry, kernel)

    def join(self, nodes: Sequence[Any], joining: Joining) -> Any:
        """Return the joined containers. This is the holding of the first."""
        return joining.by_key(nodes)

    def combine(self, node: Any, operands: list[Any], function: Function) -> Any:
        """Return the container of a function's results."""
        return function.by_key(node, operands)

    def update(self, node: Any, operands: list[Any], function: Update) -> None:
        """Write a function's results into a container."""
        function.by_key(node, operands)

    def write(self, node: Any, value: Any, write: Write) -> None:
        """Write a user's value into a container."""
        write.by_key(node, value)

    def lend(self, borrower: "Node") -> None:
        """Tell a container that some of its arrays are those of a container with this holding."""

    def release(self, node: "Node") -> None:
        """Let go of what a container no longer uses, after its entries were replaced or removed."""

    def stored(self, node: "Node") -> tuple["Node", Arrangement | None]:
        """Return a plain container of the arrays that really exist, and how it stands for `node`.

        That is `node` itself and None, or else a new container that shares the memory.
        """
        return node, None

    def for_pytree(self, node: "Node") -> tuple["Node", Arrangement | None]:
        """Like `stored`, but only if the user has asked for those arrays as the leaves."""
        return node, None


class Deferred(MutableMapping[str, Any]):
    """The entries of a container whose arrays are made when one of them is first used."""

    __slots__ = ()

    def sketch(self, every_key: bool = False) -> dict[str, Any]:
        """Return the entries without making an array.

        An array of the same class, dtype and device stands in for one that is not made yet. Unless
        `every_key` is set, those that would repeat a stand-in are left out.
        """
        raise NotImplementedError
