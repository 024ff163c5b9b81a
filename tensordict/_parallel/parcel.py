"""Containers in transit: a list of arrays, and a description of everything else."""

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
"""A key path that also has the number of each member of a lazy stack that it passes."""

Layout = dict[Place, tuple[str, str, tuple[int, ...]]]
"""The kind, the dtype and the shape of what is at each place."""

ARRAY, NESTED, OBJECTS = "an array", "a nested tensor", "non-tensor data"


class Leaves:
    """Entries that have been described for a transfer.

    Args:
        entries: Each entry after its place. That of a whole container is `()`.

    Attributes:
        items: For the place of each leaf, its item of the schema and the buffers that go with it.
        layout: What must be equal for one container to take the values of another.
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
            self.items[place], self.layout[place] = (item, buffers), _form(item, buffers)


def stack_layout(place: Place, dim: int) -> Layout:
    """Return what a lazy stack adds to the layout of its members."""
    return {place: (f"a stack along dimension {dim}", "", ())} if dim else {}


def _form(item: Item, buffers: list[Any]) -> tuple[str, str, tuple[int, ...]]:
    if isinstance(item, Objects):
        return OBJECTS, "", item.shape
    if not isinstance(item, (Dense, Unbatched, Nested)):
        raise EntryError("Only arrays, nested tensors and non-tensor data can be sent.")
    array = buffers[item.buffer]
    dtype = dtype_of(array._models([])[0] if isinstance(array, Entry) else array)
    if isinstance(item, Nested):
        return NESTED, dtype, (*item.shape, *(-1,) * len(item.dims))
    return ARRAY if isinstance(item, Dense) else "an unbatched array", dtype, tuple(array.shape)


def layout_of(node: Node) -> Layout:
    """Return the `layout` of a container's `Leaves`."""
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
    raise EntryError(
        f"{place[0] if len(place) == 1 else place!r} is {mine} here, and "
        f"{'has parts of other shapes' if mine == theirs else theirs} on {who}. Nothing was "
        "written. Give both containers the same keys, shapes and dtypes, or use a method that "
        "returns a new container, such as from_remote_init."
    )


def path_of(place: Place) -> tuple[str, ...]:
    """Return the keys of a place."""
    return tuple([key for key in place if isinstance(key, str)])


def converted(array: Array, backend: Backend, place: Place) -> Array:
    """Return the array at a place on the backend of the transport, or raise."""
    try:
        source = backend_of(array)
        if source is not backend:
            return convert(source.detach([array])[0], backend)
        if getattr(array, "is_sparse", False) or getattr(array, "is_meta", False):
            raise EntryError("Only dense arrays that hold values can be sent. Exclude the entry.")
    except ENTRY_FAULTS as error:
        raise at_key(error, path_of(place)) from error
    return array


class Values:
    """The leaves of a container, to be written into another that has the same layout.

    Attributes:
        layout: See `layout_of`.
        arrays: The array of each leaf that has one, on the backend of the transport.
        places: The place of each of those.
        extras: For each leaf that is more than an array, the rest.
        are_own: Whether `arrays` is all that there is, and is the container's own memory.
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
    """Write what `Values` took from a container of the same layout: all of it, or nothing."""
    groups: dict[Place, dict[str, Any]] = {}
    for place, value in values.items():
        groups.setdefault(place[:-1], {})[place[-1]] = value
    for place, item in extras.items():
        groups.setdefault(place[:-1], {})[place[-1]] = build(Description(item, [values.get(place)]))
    # Index no dimension, so that one writer serves containers of any batch size.
    writer = Writer(node, whole(()))
    for place, entries in groups.items():
        writer.write(_container_at(node, place), entries, path_of(place))
    writer.commit()


class _Slot:
    """Stands for an array that travels apart."""

    def __init__(self, array: Array, place: Place) -> None:
        self.array, self.place = array, place


def _array(number: int, backend: str) -> Array:
    raise pickle.UnpicklingError("This pickle needs the arrays that were sent with it.")


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, backend: Backend) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.backend = backend
        self.arrays: list[Array] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _Slot:
            self.arrays.append(converted(value.array, self.backend, value.place))
            return _array, (len(self.arrays) - 1, backend_of(value.array).name)
        if not isinstance(value, Node) or value._is_non_tensor:
            return NotImplemented
        if not pickles_as_usual(value):  # Its class is tied to a file or a module.
            value = value._plain(dict(value._data), value._shape, value._names)
        entries = value._holding.stored(value)[0]._data if value._members is None else {}
        places = {id(entry): (key,) for key, entry in entries.items()}
        state = state_of(value, lambda _, array: _Slot(array, places.get(id(array), ())))
        if state["device"] is not None:  # Each process has a device of its own.
            state["device"] = (state["device"][0].partition(":")[0], state["device"][1])
        return _rebuild, (state | {"locked": False},)


def taken_apart(node: Node, backend: Backend) -> tuple[list[Array], bytes]:
    """Return the arrays of a container, on the transport's backend, and the rest as a pickle."""
    file = io.BytesIO()
    pickler = _Pickler(file, backend)
    pickler.dump(node)
    return pickler.arrays, file.getvalue()


def put_together(arrays: list[Array], rest: bytes) -> Any:
    """Undo `taken_apart`. The arrays go back to the backends that they came from."""

    def array(number: int, backend: str) -> Array:
        return convert(arrays[number], get_backend(backend))

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            is_slot = (module, name) == (__name__, _array.__name__)
            return array if is_slot else super().find_class(module, name)

    return Unpickler(io.BytesIO(rest)).load()
