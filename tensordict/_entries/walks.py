"""What an entry meets when an operation passes through it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from tensordict._keys import ENTRY_FAULTS
from tensordict._plan.index import Index
from tensordict._plan.shape import Plan
from tensordict._typing import Array, Path, Shape
from tensordict.backend._base import Backend
from tensordict.backend._registry import backend_of

if TYPE_CHECKING:
    from tensordict._core.node import Node
    from tensordict._entries.base import Entry

Slot = tuple["Entry", str]
"""A holder and the key of an entry in it."""


class MapWalk:
    """One pass that applies a plan to a tree, and builds the result as it goes.

    An array goes to the function that its backend has for the plan. If there is none, the array
    waits in `deferred`, and the caller passes the results of one call on all of those to `fill`.

    Attributes:
        array_class: The class of the array that was met last.
        function: The function for arrays of that class.
        deferred: The arrays that wait.
        slots: For each of them, the dict and the key that its result goes to.
        keyless: The arrays of `on_arrays`, if they had no function either.
        met_views: Whether a container on the way may write back to a parent.
        met_parts: Whether a nested tensor on the way gave one part, as a plain array.
    """

    array_class: type | None = None
    function: Callable[[Array], Array] | None = None
    keyless: Sequence[Array] = ()
    met_views = False
    met_parts = False

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.deferred: list[Array] = []
        self.slots: list[tuple[dict[str, Any], str]] = []

    def meet(self, array: Array) -> None:
        """Prepare for arrays of a new class."""
        self.array_class = type(array)
        self.function = self.plan._function(backend_of(array), array)

    def on_arrays(self, backend: Backend, arrays: list[Array]) -> list[Array]:
        """Return the results for arrays that have no key, at once."""
        if not arrays:
            return arrays
        self.array_class = type(arrays[0])
        function = self.function = self.plan._function(backend, arrays[0])
        if function is not None:
            try:
                return list(map(function, arrays))
            except ENTRY_FAULTS:
                pass  # It need not suit every dtype and device. See `Backend.indexer`.
        self.keyless = arrays
        return self.plan._run(backend, arrays)

    def fill(self, results: list[Array]) -> None:
        """Put the results for the deferred arrays in their places."""
        for (data, key), result in zip(self.slots, results):
            data[key] = result


class ZipWalk(Protocol):
    """One pass over two trees, which collects the arrays that match.

    Attributes:
        batched: Whether it takes only the arrays that have the batch dimensions.
    """

    batched: bool

    def containers(self, first: "Node", second: "Node", path: Path) -> None:
        """Match the entries of two dense containers by key."""

    def arrays(self, first: Array, second: Array, ndim: int, path: Path) -> None:
        """Take two arrays whose first `ndim` dimensions line up."""

    def objects(self, holder: "Node", first: Any, second: Any, path: Path) -> None:
        """Leave two entries for the operation to combine by itself."""


class WriteWalk(Protocol):
    """The first phase of a write, which checks each value and changes nothing.

    Attributes:
        index: Where to write in each entry.
        add: Whether the values are added to what is there.
    """

    index: Index
    add: bool

    def write(self, node: "Node", value: Any, path: Path) -> None:
        """Write a container or a mapping by key, or else one number or array into everything."""

    def stage_rows(self, holder: "Entry", key: str, value: Any) -> None:
        """Have the second phase pass a checked value to `_write` of the entry at `key`."""

    def fitted_array(self, value: Any, like: Array, shape: Any, path: Path, aligned: bool) -> Any:
        """Return a number or an array for writing into an array of `shape`, or raise."""

    def whole_array(self, holder: "Entry", key: str, value: Any, path: Path) -> None:
        """Write into all of an array, whatever the index."""

    def array(self, holder: "Entry", key: str, value: Any, path: Path, aligned: bool) -> None:
        """Write into the array that `holder` has under `key`."""

    def at_index(self, index: Index) -> "WriteWalk":
        """Return a walk for another index, which is checked and committed with this one."""


class FillWalk(Protocol):
    """One pass that makes a constant container which is laid out like another.

    Attributes:
        keep: Whether non-tensor data that has one value for the whole batch keeps that value.
    """

    keep: bool

    def shape_for(self, shape: Shape) -> Shape:
        """Return the shape that an entry of `shape` takes."""

    def array(self, like: Array, shape: Shape, path: Path) -> Array:
        """Return the constant for an array of `shape`, with the dtype and device of `like`."""


class CompareWalk(Protocol):
    """One pass that raises at the first difference between two trees."""

    def same(self, what: str, actual: Any, expected: Any, path: Path) -> None:
        """Compare two Python values. `what` names them in the message."""

    def arrays(self, actual: Array, expected: Array, path: Path) -> None:
        """Compare two arrays."""


class ExportWalk(Protocol):
    """One call of `to_dict` or `tolist`.

    Attributes:
        arrays: What arrays become: False keeps them, True gives lists and "numpy" NumPy arrays.
    """

    arrays: bool | str

    def array(self, array: Array, path: Path) -> Any:
        """Convert an array, if `arrays` is set."""


class ShardWalk(Protocol):
    """One pass that spreads a batch over several devices."""

    def whole(self, array: Array) -> Array:
        """Return an array of which each device has all."""

    def in_blocks(self, shape: Shape, read: Callable[[Index], Array]) -> Array:
        """Return a batched array of `shape`. `read` gives a device's block as a NumPy array."""
