"""Finding the arrays of a container for `send` and `recv`, without describing it on each call.

Describing a container takes microseconds for each entry, which is longer than sending a small
entry. Most programs send the same structure repeatedly, so the last few structures are cached. A
cached structure is compared with the container in a few passes that run in C, and holds no
reference to any container.

`transport` is the torch adapter's module that moves the bytes. Its `Cargo` is a cached plan for
grouping some tensors into transfers.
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
from tensordict._parallel.message import ARRAY, Layout, Place, converted, path_of, stack_layout
from tensordict._typing import Array
from tensordict.backend._casts import dtype_of
from tensordict.backend._mapping import LOSING_WRITES
from tensordict.backend._registry import backend_of, host_backend

Picker = Callable[[Sequence[Any]], Sequence[Any]]

_ORIGIN, _KIND = attrgetter("_origin"), attrgetter("dtype", "shape")


class Header(NamedTuple):
    """The description that is sent with the arrays of a message. The transport calls it a note.

    Attributes:
        layout: See `message.Layout`. For a fused container, it describes the buffers.
        places: The place of each array, in the order of sending.
        arrangements: For each fused container, a description of how its entries are stored in its
            buffers.
        extras: The pickle of `Values.extras`, if there are any.
    """

    layout: Layout
    places: list[Place]
    arrangements: dict[Place, Any]
    extras: bytes | None = None


def _picker(positions: list[int]) -> Picker:
    """Return a function that selects the items at `positions` from a list."""
    first = positions[0] if positions else 0
    if positions == list(range(first, first + len(positions))):
        return itemgetter(slice(first, first + len(positions)))
    return itemgetter(*positions)


def _slots_of(node: Node) -> tuple[dict[Any, Any], Arrangement | int | None]:
    """Return a container's stored entries and their arrangement, or a stack's members and dim."""
    members = node._members
    if members is not None:
        return dict(enumerate(members)), node._stack_dim
    stored, arrangement = node._holding.stored(node)
    data = stored._data
    return data if type(data) is dict else {**data}, arrangement


class _Depth(NamedTuple):
    """The expected contents of all the containers at one depth of a tree.

    Attributes:
        keys: The keys of each container.
        storage: The second result of `_slots_of` for each container.
        types: The classes of the values of all the containers, concatenated.
        children: Selects the containers of the next depth from the list of all values so far.
    """

    keys: list[list[Any]]
    storage: tuple[Any, ...]
    types: list[type]
    children: Picker


class _Position(NamedTuple):
    """Where a value is: its key path, its index in the list of values, and its depth-first rank."""

    place: Place
    position: int
    order: tuple[int, ...]


class _Structure:
    """The cached description of all containers with the same keys, shapes and dtypes.

    Attributes:
        header: Describes the ordinary arrays.
        arrays: Selects the ordinary arrays from the list that `contents` returns.
        array_count: The number of arrays as users see them, counting each entry of a fused
            container.
        others: The positions of the other leaves, such as non-tensor data and nested tensors.
        is_native: Whether all the arrays have the backend of the transport.
        is_mutable: Whether the transport may be able to write into the memory of all the arrays.
        cargo: The transport's plan for the arrays, or None before the first transfer.
        match: The last sender's header that matched, the `cargo` at that time, a picker that puts
            the arrays in that header's order, and the plan for them in that order.
    """

    def __init__(self, node: Node, transport: Any) -> None:
        self.header, self.array_count = Header({}, [], {}), 0
        self.others: list[_Position] = []
        self._depths: list[_Depth] = []
        found, holders = [node], [_Position((), 0, ())]
        spots: list[_Position] = []
        while holders:
            holders = self._add_depth(holders, found, spots)
        spots.sort(key=attrgetter("order"))  # The order of a pickle, and of a received container.
        self.arrays = _picker([spot.position for spot in spots])
        self.array_count += len(spots)
        arrays = self.arrays(found)
        for spot, array in zip(spots, arrays):
            self.header.places.append(spot.place)
            self.header.layout[spot.place] = (ARRAY, dtype_of(array), tuple(array.shape))
        backends = set(map(backend_of, {type(array): array for array in arrays}.values()))
        self.is_native = backends <= {transport.BACKEND}
        self.is_mutable = backends <= {transport.BACKEND, host_backend()}
        self._kinds = [] if self.is_native else list(map(_KIND, arrays))
        self.cargo: Any = None
        self.match: tuple[Any, Any, Picker, Any] | None = None

    def _add_depth(
        self, holders: list[_Position], found: list[Any], arrays: list[_Position]
    ) -> list[_Position]:
        """Append the values of some containers to `found`, and return the nested containers."""
        if len(self._depths) > MAX_DEPTH:
            raise too_deep(path_of(holders[0].place))
        start, keys, storage, children = len(found), [], [], []
        for place, position, order in holders:
            holder = found[position]
            slots, how = _slots_of(holder)
            slots = {**slots}  # Another thread may be adding a key.
            keys.append(list(slots))
            storage.append(how)
            self._note_holding(place, how)
            for key, value in slots.items():
                spot = _Position((*place, key), len(found), (*order, len(found)))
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
        self._depths.append(_Depth(keys, tuple(storage), types, pick))
        return children

    def _note_holding(self, place: Place, how: Arrangement | int | None) -> None:
        if isinstance(how, int):
            self.header.layout.update(stack_layout(place, how))
        elif how is not None:
            self.header.arrangements[place] = how.sorted().description
            self.array_count += sum(len(paths) - 1 for paths in how.paths.values())

    def contents(self, node: Node) -> tuple[list[Any], bool] | None:
        """List a container and every value in it, or return None if its keys or classes differ.

        The second result tells whether any of the containers is a view that writes back to a
        parent.
        """
        found: list[Any] = [node]
        nodes: Sequence[Node] = (node,)
        has_views = False
        for keys, storage, types, children in self._depths:
            slots, own_storage = zip(*map(_slots_of, nodes))
            if own_storage != storage or list(map(list, slots)) != keys:
                return None
            values = list(chain.from_iterable(map(dict.values, slots)))
            if list(map(type, values)) != types:
                return None
            has_views = has_views or any(map(_ORIGIN, nodes))
            found += values
            nodes = children(found)
        return found, has_views

    def fits(self, arrays: Sequence[Array]) -> bool:
        """Tell whether arrays have the shapes and dtypes that this structure was made for."""
        if self.is_native:
            return bool(self.cargo.fits(arrays))
        return list(map(_KIND, arrays)) == self._kinds


_RECENT: deque[_Structure] = deque(maxlen=8)


class Snapshot:
    """Tells cheaply whether a container still holds the same objects.

    Args:
        node: The container. The snapshot does not keep it alive.
        found: Every value in the container, at any depth.
        version_of: Returns a number that changes whenever a dict is modified.
    """

    def __init__(self, node: Node, found: list[Any], version_of: Callable[[Any], int]) -> None:
        self._version_of = version_of
        self._children = [entry for entry in found if isinstance(entry, Node)]
        self._marks = list(map(self._mark, [node, *self._children]))
        self._found = found  # Keep them alive, so that their ids are not reused.

    def _mark(self, node: Node) -> Any:
        slots, arrangement = _slots_of(node)
        if arrangement is None:
            return self._version_of(slots)
        return (arrangement, *slots, *map(id, slots.values()))

    def is_current(self, node: Node) -> bool:
        """Tell whether the container holds the same objects as when the snapshot was taken."""
        return list(map(self._mark, [node, *self._children])) == self._marks


class Inventory:
    """The contents of a container, for one transfer. A fused container contributes its buffers.

    Attributes:
        header: Describes the ordinary arrays.
        others: The place and the entry of each leaf that is not an ordinary array.
        array_count: The number of arrays, as users see them.
    """

    def __init__(self, node: Node, transport: Any) -> None:
        self._transport = transport
        for structure in [*_RECENT]:
            contents = structure.contents(node)
            if contents is not None and structure.fits(arrays := structure.arrays(contents[0])):
                break
        else:
            contents = None
            while contents is None:  # More than once if another thread changes the keys.
                structure = _Structure(node, transport)
                contents = structure.contents(node)
            arrays = structure.arrays(contents[0])
        found, self._has_views = contents
        self._found = found[1:]
        self._structure, self.header = structure, structure.header
        self._arrays = arrays
        self.others = [(spot.place, found[spot.position]) for spot in structure.others]
        self.array_count = structure.array_count
        for _, entry in self.others:
            self.array_count += len(entry._models([]))

    def snapshot(self, node: Node) -> Snapshot | None:
        """Return a snapshot, or None unless the container holds only the transport's tensors."""
        if self.others or self._has_views or not self._structure.is_native:
            return None
        return Snapshot(node, self._found, self._transport.dict_version)

    def tensors(self) -> tuple[Any, Sequence[Array]]:
        """Return the transport's plan for the ordinary arrays, and the arrays as its tensors."""
        structure, backend = self._structure, self._transport.BACKEND
        cargo = structure.cargo
        if structure.is_native and cargo is not None:
            return cargo, self._arrays
        tensors = [
            converted(x, backend, place) for x, place in zip(self._arrays, structure.header.places)
        ]
        if cargo is None or not cargo.fits(tensors):
            is_new, cargo = cargo is None, self._transport.Cargo(tensors, tuple(structure.header))
            cargo.remember(tensors)
            structure.cargo = cargo
            if is_new:
                _RECENT.appendleft(structure)
        return cargo, tensors

    def receive_targets(self, header: tuple[Any, ...]) -> tuple[Any, Sequence[Array]] | None:
        """Like `tensors`, but in the order of a sender's header.

        Returns None if the sender's arrays cannot be received directly into the container's memory.
        """
        structure = self._structure
        if self._has_views or not structure.is_mutable or (LOSING_WRITES and self._is_mapped()):
            return None
        match = structure.match
        if match is None or match[0] is not header:
            theirs, ours, match = Header(*header), structure.header, None
            if theirs.layout != ours.layout or theirs.arrangements != ours.arrangements:
                return None
        cargo, tensors = self.tensors()
        if not (structure.is_native or all(map(_is_view_of, tensors, self._arrays))):
            return None
        if not cargo.is_writable(tensors):
            return None
        if match is None or match[1] is not cargo:
            pick, ordered_cargo = self._ordered(Header(*header).places, cargo, tensors)
            match = structure.match = (header, cargo, pick, ordered_cargo)
        return match[3], match[2](tensors)

    def _ordered(
        self, places: list[Place], cargo: Any, tensors: Sequence[Array]
    ) -> tuple[Picker, Any]:
        own = self._structure.header.places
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
