"""How a container holds its arrays: one for each key, or many keys in one array.

An operation that treats all the elements of a row alike does not care which. It hands itself to
the container's `Holding`, which runs it on the *stored form*: a plain container of the arrays that
really exist. For most containers that is the container itself. `tensordict/_fusion` has another.
"""

from collections.abc import Callable, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from tensordict._plan.index import Index

if TYPE_CHECKING:
    from tensordict._core.node import Node

A = TypeVar("A")
E = TypeVar("E")


class Arrangement(Protocol):
    """How a stored form stands for a container. It is hashable, and compares by value.

    Attributes:
        description: The same as built-in values, which `Holding.arrangement_for` reverses.
        is_for_pytrees: Whether the user wants the stored arrays as the leaves of a pytree.
    """

    description: Any
    is_for_pytrees: bool

    def sorted(self) -> "Arrangement":
        """Return the arrangement with the keys in alphabetical order, as in a pytree."""

    def assemble(self, blank: "Node", stored: "Node") -> Any:
        """Make `blank`, a new object of a container class, stand for `stored`, and return it."""


class Holding:
    """One array for each key, and the base class of the other ways to hold them.

    Attributes:
        arrangement_for: Gives the `Arrangement` that has a description. Its module sets this.
    """

    __slots__ = ()

    arrangement_for: ClassVar[Callable[[Any], Arrangement]]

    def map(self, entry: E, operation: Callable[[E, A], E], argument: A) -> E:
        """Return `operation(entry, argument)`, which has the same keys and changes nothing."""
        return operation(entry, argument)

    def split(self, node: E, operation: Callable[[E, A], list[E]], argument: A) -> list[E]:
        """Like `map`, for several results."""
        return operation(node, argument)

    def join(self, nodes: Sequence[E], operation: Callable[[Sequence[E]], E]) -> E:
        """Like `map`, for containers of the same keys. This is the holding of the first."""
        return operation(nodes)

    def combine(self, node: E, operation: Callable[[E, list[Any]], E], operands: list[Any]) -> E:
        """Like `map`, for an element-wise function of containers, arrays and numbers."""
        return operation(node, operands)

    def update(
        self, node: E, operation: Callable[[E, list[Any]], object], operands: list[Any]
    ) -> None:
        """Like `combine`, for an operation that writes its results into `node`, all or none."""
        operation(node, operands)

    def write(
        self, node: E, operation: Callable[[E, Any], None], value: Any, index: Index, add: bool
    ) -> None:
        """Like `update`, for an operation that writes or adds a user's value at an index."""
        operation(node, value)

    def lend(self, borrower: "Node") -> None:
        """Tell a container that some of its arrays are those of a container with this holding."""

    def stored(self, node: "Node") -> tuple["Node", Arrangement | None]:
        """Return the stored form, for reading, and its arrangement unless it is `node` itself."""
        return node, None

    def for_pytree(self, node: "Node") -> tuple["Node", Arrangement | None]:
        """Like `stored`, but only if the user has asked for those arrays as the leaves."""
        return node, None


class Deferred(MutableMapping[str, Any]):
    """The entries of a container whose arrays are made when one of them is first used."""

    __slots__ = ()

    def sketch(self) -> dict[str, Any]:
        """Return the entries without making an array.

        Of the arrays that are not made yet, one of each dtype and device has a stand-in.
        """
        raise NotImplementedError
