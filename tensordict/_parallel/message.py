"""Converting a container to a message for another rank (arrays and a description), and back.

`Values` and `write` copy values between containers that have the same layout, for `send` and the
reductions. `serialize` and `deserialize` create a new container, for `init_remote`, `broadcast` and
the like.
"""

import io
import pickle
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tensordict._core.node import Node
from tensordict._core.pickling import _rebuild, pickles_as_usual, state_of
from tensordict._core.schema import Description, build, describe
from tensordict._core.write import Writer
from tensordict._entries.base import Entry, loaded
from tensordict._entries.schema import (
    Dense,
    Item,
    Level,
    Nested,
    Objects,
    Stack,
    Unbatched,
)
from tensordict._errors import EntryError
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._plan.index import whole
from tensordict._typing import Array
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of
from tensordict.backend._registry import backend_of, get_backend
from tensordict.backend._transfer import convert

Place = tuple[Any, ...]
"""A key path that also includes the member's index wherever it passes through a lazy stack."""

Layout = dict[Place, tuple[str, str, tuple[int, ...]]]
"""The kind, the dtype and the shape of the entry at each place."""

ARRAY, NESTED, OBJECTS = "an array", "a nested tensor", "non-tensor data"


class Leaves:
    """The leaf entries of a container or of some entries, described for a transfer.

    Args:
        entries: Pairs of a place and an entry. The place of an entire container is `()`.

    Attributes:
        items: For the place of each leaf, its schema item and the buffers that the item refers to.
        layout: What must be equal in two containers for one to receive the values of the other.
    """

    def __init__(self, entries: Iterable[tuple[Place, Any]]) -> None:
        self.items: dict[Place, tuple[Any, list[Any]]] = {}
        self.layout: Layout = {}
        for place, entry in entries:
            self._add(*describe(entry, path=path_of(place)), place)

    def _add(self, item: Item, buffers: list[Any], place: Place) -> None:
        if isinstance(item, Stack):
            self.layout |= stack_layout(place, item.dim)
            for number, member in enumerate(item.members):
                self._add(member, buffers, (*place, number))
        elif isinstance(item, Level):
            for key, inner in item.entries.items():
                self._add(inner, buffers, (*place, key))
        else:
            self.items[place], self.layout[place] = (item, buffers), _leaf_layout(item, buffers)


def stack_layout(place: Place, dim: int) -> Layout:
    """Return the layout of a lazy stack itself, which is empty if it stacks along dimension 0."""
    return {place: (f"a stack along dimension {dim}", "", ())} if dim else {}


def _leaf_layout(item: Item, buffers: list[Any]) -> tuple[str, str, tuple[int, ...]]:
    if isinstance(item, Objects):
        return OBJECTS, "", item.shape
    if not isinstance(item, (Dense, Unbatched, Nested)):
        raise EntryError("Only arrays, nested tensors and non-tensor data can be sent.")
    array = buffers[item.buffer]
    dtype = dtype_of(array._models([])[0] if isinstance(array, Entry) else array)
    if isinstance(item, Nested):
        return NESTED, dtype, (*item.shape, *(-1,) * len(item.dims))
    kind = ARRAY if isinstance(item, Dense) else "an unbatched array"
    return kind, dtype, tuple(array.shape)


def layout_of(node: Node) -> Layout:
    """Return the kind, the dtype and the shape of each leaf of a container."""
    return Leaves([((), node)]).layout


def check_layout(own: dict[Place, Any], other: dict[Place, Any], who: str) -> None:
    """Raise, naming the first entry that differs, unless two layouts are equal."""
    if own == other:
        return

    def text(found: Any) -> str:
        if found is None:
            return "missing"
        kind, dtype, shape = found[:3]
        return f"{kind} {dtype}{list(shape)}"

    place = next(place for place in [*own, *other] if own.get(place) != other.get(place))
    mine, theirs = text(own.get(place)), text(other.get(place))
    if mine == theirs:  # Only the rows of two nested tensors differ.
        theirs = "has parts of other shapes"
    key = place[0] if len(place) == 1 else place
    raise EntryError(
        f"The containers of two ranks differ: {key!r} is {mine} here, and {theirs} on {who}. "
        "Nothing was written. Use containers with the same keys, shapes and dtypes, or a method "
        "that returns a new container, such as from_remote_init."
    )


def path_of(place: Place) -> tuple[str, ...]:
    """Return the key path of a place, without the indices of lazy stack members."""
    return tuple([key for key in place if isinstance(key, str)])


def converted(array: Array, backend: Backend, place: Place) -> Array:
    """Convert an array to the transport's backend. An error names the entry at `place`."""
    try:
        source = backend_of(array)
        if source is not backend:
            return convert(source.detach([array])[0], backend)
        if getattr(array, "is_sparse", False) or getattr(array, "is_meta", False):
            raise EntryError(
                "Only dense arrays that hold values can be sent, and this one is a sparse or meta "
                "tensor. Convert it to a dense tensor, or exclude the entry."
            )
    except ENTRY_FAULTS as error:
        raise at_key(error, path_of(place)) from error
    return array


class Values:
    """The leaves of a container, to be written into another that has the same layout.

    Attributes:
        layout: See `layout_of`.
        arrays: The array of each leaf that has one, on the backend of the transport.
        places: The place of each array.
        extras: The schema items of non-tensor data and nested tensors, which need more than an
            array.
        are_own: Whether `arrays` are the container's own ordinary arrays, so that writing into them
            updates the container.
    """

    def __init__(self, leaves: Leaves, backend: Backend, with_objects: bool = True) -> None:
        self.layout, self.are_own = dict(leaves.layout), True
        self.arrays: list[Array] = []
        self.places: list[Place] = []
        self.extras: dict[Place, Any] = {}
        for place, (item, buffers) in leaves.items.items():
            if isinstance(item, Objects):
                if with_objects:
                    self.extras[place] = replace(item, like=None)
                else:
                    del self.layout[place]
                continue
            if isinstance(item, Nested):
                self.extras[place], self.are_own = replace(item, buffer=0, native=None), False
            buffer = buffers[item.buffer]
            self.arrays.append(converted(loaded(buffer), backend, place))
            self.places.append(place)
            self.are_own = self.are_own and self.arrays[-1] is buffer


def _container_at(node: Node, place: Place) -> Node:
    for key in place:
        node = node._data[key] if node._members is None else node._members[key]
    return node


def write(node: Node, values: dict[Place, Array], extras: dict[Place, Any]) -> None:
    """Write the arrays and extras of a `Values` into a container: all of them, or none."""
    groups: dict[Place, dict[str, Any]] = {}
    for place, value in values.items():
        groups.setdefault(place[:-1], {})[place[-1]] = value
    for place, item in extras.items():
        groups.setdefault(place[:-1], {})[place[-1]] = build(Description(item, [values.get(place)]))
    # An index over no dimensions lets one writer handle nested containers of any batch size.
    writer = Writer(node, whole(()))
    for place, entries in groups.items():
        writer.write(_container_at(node, place), entries, path_of(place))
    writer.commit()


class _ArraySlot:
    """Replaces an array in the pickle, because arrays are sent separately."""

    def __init__(self, array: Array, place: Place) -> None:
        self.array, self.place = array, place


def _array(number: int, backend: str) -> Array:
    """A placeholder that the pickle refers to. `deserialize` substitutes the real function."""
    raise pickle.UnpicklingError("This pickle needs the arrays that were sent with it.")


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, backend: Backend) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.backend = backend
        self.arrays: list[Array] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _ArraySlot:
            self.arrays.append(converted(value.array, self.backend, value.place))
            return _array, (len(self.arrays) - 1, backend_of(value.array).name)
        if not isinstance(value, Node) or value._is_non_tensor:
            return NotImplemented
        if not pickles_as_usual(value):  # Its class is tied to a file or a module.
            value = value._plain(dict(value._data), value._shape, value._names)
        entries = value._holding.stored(value)[0]._data if value._members is None else {}
        places = {id(entry): (key,) for key, entry in entries.items()}
        state = state_of(value, lambda _, array: _ArraySlot(array, places.get(id(array), ())))
        if state["device"] is not None:  # Each process has a device of its own.
            state["device"] = (state["device"][0].partition(":")[0], state["device"][1])
        return _rebuild, (state | {"locked": False},)


def serialize(node: Node, backend: Backend) -> tuple[list[Array], bytes]:
    """Return the arrays of a container, on the transport's backend, and a pickle of the rest."""
    file = io.BytesIO()
    pickler = _Pickler(file, backend)
    pickler.dump(node)
    return pickler.arrays, file.getvalue()


def deserialize(arrays: list[Array], rest: bytes) -> Any:
    """Reverse `serialize`. Each array is converted back to the backend that it came from."""

    def array(number: int, backend: str) -> Array:
        return convert(arrays[number], get_backend(backend))

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            is_slot = (module, name) == (__name__, _array.__name__)
            return array if is_slot else super().find_class(module, name)

    return Unpickler(io.BytesIO(rest)).load()
