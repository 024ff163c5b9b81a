"""The arrays of a container that is sent or received, found without describing it again.

Describing a container takes microseconds for each entry, which is more than sending a small one.
A program mostly sends containers that are alike, so the last few descriptions are kept. Each is
checked against the container as it is now, in a few passes that run in C, and holds none of it.
"""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.holding import Arrangement
from tensordict._keys import MAX_DEPTH, too_deep
from tensordict._parallel.parcel import ARRAY, Layout, Place, converted, path_of, stack_layout
from tensordict._typing import Array
from tensordict.backend._casts import dtype_of
from tensordict.backend._mapping import LOSING_WRITES
from tensordict.backend._registry import backend_of, host_backend

Picker = Callable[[Sequence[Any]], Sequence[Any]]

_ORIGIN, _KIND = attrgetter("_origin"), attrgetter("dtype", "shape")


class Note(NamedTuple):
    """What goes with the arrays of a message.

    Attributes:
        layout: See `parcel.Layout`. It is that of the stored forms.
        places: The place of each array.
        arrangements: For each container that goes as its stored form, the description of that.
        extras: The pickle of `Values.extras`, if there are any.
    """

    layout: Layout
    places: list[Place]
    arrangements: dict[Place, Any]
    extras: bytes | None = None


def _picker(positions: list[int]) -> Picker:
    """Return a function that gives the items of a list at some positions."""
    first = positions[0] if positions else 0
    if positions == list(range(first, first + len(positions))):
        return itemgetter(slice(first, first + len(positions)))
    return itemgetter(*positions)


def _opened(node: Node) -> tuple[dict[Any, Any], Arrangement | int | None]:
    """Return a container's stored entries and their arrangement, or a stack's members and dim."""
    members = node._members
    if members is not None:
        return dict(enumerate(members)), node._stack_dim
    stored, arrangement = node._holding.stored(node)
    data = stored._data
    return data if type(data) is dict else {**data}, arrangement


class _Depth(NamedTuple):
    """The containers at one depth of a tree.

    Attributes:
        keys: Those of each container.
        ways: The second result of `_opened` for each.
        types: The classes of what they hold, one container after another.
        children: Picks the containers of the next depth from all that has been found.
    """

    keys: list[list[Any]]
    ways: tuple[Any, ...]
    types: list[type]
    children: Picker


class _Spot(NamedTuple):
    """Where something is: in the tree, among all that is found, and in depth-first order."""

    place: Place
    position: int
    order: tuple[int, ...]


class _Form:
    """What containers with the same keys, and arrays of the same kinds, have in common.

    Attributes:
        note: It covers the plain arrays.
        arrays: Picks those from what `contents` returns.
        array_count: Their number as users see them.
        others: Where the other leaves are.
        is_native: Whether the arrays all have the backend of the transport.
        is_mutable: Whether the transport may be able to view them all.
        cargo: The transport's plans for the arrays, once there are any.
        match: The last note that fitted, the `cargo` at that time, the picker that puts the arrays
            in the note's order, and the plans for them in that order.
    """

    def __init__(self, node: Node, transport: Any) -> None:
        self.note, self.array_count = Note({}, [], {}), 0
        self.others: list[_Spot] = []
        self._depths: list[_Depth] = []
        found, holders = [node], [_Spot((), 0, ())]
        spots: list[_Spot] = []
        while holders:
            holders = self._add_depth(holders, found, spots)
        spots.sort(key=attrgetter("order"))  # As in a pickle, and so in a container that arrived.
        self.arrays = _picker([spot.position for spot in spots])
        self.array_count += len(spots)
        arrays = self.arrays(found)
        for spot, array in zip(spots, arrays):
            self.note.places.append(spot.place)
            self.note.layout[spot.place] = (ARRAY, dtype_of(array), tuple(array.shape))
        backends = set(map(backend_of, {type(array): array for array in arrays}.values()))
        self.is_native = backends <= {transport.BACKEND}
        self.is_mutable = backends <= {transport.BACKEND, host_backend()}
        self._kinds = [] if self.is_native else list(map(_KIND, arrays))
        self.cargo: Any = None
        self.match: tuple[Any, Any, Picker, Any] | None = None

    def _add_depth(
        self, holders: list[_Spot], found: list[Any], arrays: list[_Spot]
    ) -> list[_Spot]:
        """Add what some containers hold to `found`, and return the containers among that."""
        if len(self._depths) > MAX_DEPTH:
            raise too_deep(path_of(holders[0].place))
        start, keys, ways, children = len(found), [], [], []
        for place, position, order in holders:
            holder = found[position]
            slots, how = _opened(holder)
            slots = {**slots}  # Another thread may be adding a key.
            keys.append(list(slots))
            ways.append(how)
            self._note_holding(place, how)
            for key, value in slots.items():
                spot = _Spot((*place, key), len(found), (*order, len(found)))
                found.append(value)
                if not isinstance(value, Entry):
                    arrays.append(spot)
                elif not isinstance(value, Node):
                    self.others.append(spot)
                else:
                    children.append(spot)
                    if holder._members is None:
                        holder._check_child(path_of(spot.place), value)
        types, pick = list(map(type, found[start:])), _picker([x.position for x in children])
        self._depths.append(_Depth(keys, tuple(ways), types, pick))
        return children

    def _note_holding(self, place: Place, how: Arrangement | int | None) -> None:
        if isinstance(how, int):
            self.note.layout.update(stack_layout(place, how))
        elif how is not None:
            self.note.arrangements[place] = how.sorted().description
            self.array_count += sum(len(paths) - 1 for paths in how.paths.values())

    def contents(self, node: Node) -> tuple[list[Any], bool] | None:
        """Return a container and all that is in it, or None if its keys or classes differ.

        The flag tells whether one of the containers is a view that writes back to a parent.
        """
        found: list[Any] = [node]
        nodes: Sequence[Node] = (node,)
        has_views = False
        for keys, ways, types, children in self._depths:
            slots, own_ways = zip(*map(_opened, nodes))
            if own_ways != ways or list(map(list, slots)) != keys:
                return None
            values = list(chain.from_iterable(map(dict.values, slots)))
            if list(map(type, values)) != types:
                return None
            has_views = has_views or any(map(_ORIGIN, nodes))
            found += values
            nodes = children(found)
        return found, has_views

    def fits(self, arrays: Sequence[Array]) -> bool:
        """Tell whether arrays are of the kinds that this form was made for."""
        if self.is_native:
            return bool(self.cargo.fits(arrays))
        return list(map(_KIND, arrays)) == self._kinds


_RECENT: deque[_Form] = deque(maxlen=8)


class Snapshot:
    """Tells whether a container still holds the same objects, without a look at each of them.

    Args:
        node: The container, which the snapshot does not keep alive.
        found: All that is in it.
        version_of: Gives a number that changes with a dict.
    """

    def __init__(self, node: Node, found: list[Any], version_of: Callable[[Any], int]) -> None:
        self._version_of = version_of
        self._children = [entry for entry in found if isinstance(entry, Node)]
        self._marks = list(map(self._mark, [node, *self._children]))
        self._found = found  # No other object can get one of their ids.

    def _mark(self, node: Node) -> Any:
        slots, way = _opened(node)
        return self._version_of(slots) if way is None else (way, *slots, *map(id, slots.values()))

    def is_current(self, node: Node) -> bool:
        """Tell whether the container is as it was."""
        return list(map(self._mark, [node, *self._children])) == self._marks


class Inventory:
    """What a container holds, for one transfer. A fused container holds its buffers.

    Attributes:
        note: What describes the plain arrays.
        others: The place and the entry of each leaf that is no plain array.
        array_count: The number of arrays, as users see them.
    """

    def __init__(self, node: Node, transport: Any) -> None:
        self._transport = transport
        for form in [*_RECENT]:
            contents = form.contents(node)
            if contents is not None and form.fits(arrays := form.arrays(contents[0])):
                break
        else:
            contents = None
            while contents is None:  # More than once if another thread changes the keys.
                form = _Form(node, transport)
                contents = form.contents(node)
            arrays = form.arrays(contents[0])
        found, self._has_views = contents
        self._found = found[1:]
        self._form, self.note = form, form.note
        self._arrays = arrays
        self.others = [(spot.place, found[spot.position]) for spot in form.others]
        self.array_count = form.array_count
        for _, entry in self.others:
            self.array_count += len(entry._models([]))

    def snapshot(self, node: Node) -> Snapshot | None:
        """Return a snapshot of the container, if the transport's tensors are all that it holds."""
        if self.others or self._has_views or not self._form.is_native:
            return None
        return Snapshot(node, self._found, self._transport.dict_version)

    def tensors(self) -> tuple[Any, Sequence[Array]]:
        """Return the transport's plans for the plain arrays, and those on its backend."""
        form, backend = self._form, self._transport.BACKEND
        cargo = form.cargo
        if form.is_native and cargo is not None:
            return cargo, self._arrays
        tensors = [converted(x, backend, place) for x, place in zip(self._arrays, form.note.places)]
        if cargo is None or not cargo.fits(tensors):
            is_new, cargo = cargo is None, self._transport.Cargo(tensors, tuple(form.note))
            cargo.remember(tensors)
            form.cargo = cargo
            if is_new:
                _RECENT.appendleft(form)
        return cargo, tensors

    def landing(self, note: tuple[Any, ...]) -> tuple[Any, Sequence[Array]] | None:
        """Like `tensors`, in a sender's order, if its arrays may be written straight into them."""
        form = self._form
        if self._has_views or not form.is_mutable or (LOSING_WRITES and self._is_mapped()):
            return None
        match = form.match
        if match is None or match[0] is not note:
            theirs, match = Note(*note), None
            if (theirs.layout, theirs.arrangements) != (form.note.layout, form.note.arrangements):
                return None
        cargo, tensors = self.tensors()
        if not (form.is_native or all(map(_is_view_of, tensors, self._arrays))):
            return None
        if not cargo.is_writable(tensors):
            return None
        if match is None or match[1] is not cargo:
            match = form.match = (note, cargo, *self._ordered(Note(*note).places, cargo, tensors))
        return match[3], match[2](tensors)

    def _ordered(
        self, places: list[Place], cargo: Any, tensors: Sequence[Array]
    ) -> tuple[Picker, Any]:
        own = self._form.note.places
        positions = {place: position for position, place in enumerate(own)}
        pick = _picker([positions[place] for place in places])
        if places != own:
            cargo = self._transport.Cargo(pick(tensors), None)
            cargo.remember(pick(tensors))
        return pick, cargo

    def _is_mapped(self) -> bool:
        return any(backend_of(array).mapping_of(array) is not None for array in self._arrays)


def _is_view_of(tensor: Array, array: Array) -> bool:
    if not isinstance(array, np.ndarray):
        return tensor is array
    return not array.size or bool(tensor.data_ptr() == array.ctypes.data)
