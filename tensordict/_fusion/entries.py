"""The entries of a fused container, which are made on first use and watched from then on."""

import weakref
from collections.abc import Callable, Iterator
from operator import is_
from typing import Any, ClassVar

from tensordict._core.node import Node
from tensordict._core.views import keep_places
from tensordict._core.write_lock import with_write_lock
from tensordict._entries.holding import Deferred, Holding
from tensordict._fusion.buffers import Buffers
from tensordict._fusion.layout import Level
from tensordict._typing import Array, Names, Shape
from tensordict.backend._base import Backend
from tensordict.backend._devices import Device
from tensordict.backend._registry import compiling_backend

State = tuple[Shape, Names | None, Device | None, Backend | None]
"""All that a fused container remembers of a level, apart from its entries."""

Nested = dict[str, tuple[Node, "Entries"]]
_NONE_NESTED: Nested = {}


def state_of(node: Node) -> State:
    """Return the `State` of a container."""
    return node._shape, node._names, node._device, node._backend


def implied_state(parent: State, extra: Shape) -> State:
    """Return the state of a nested container that takes all it can from its parent."""
    shape, names, device, backend = parent
    return shape + extra, names and names + (None,) * len(extra), device, backend


def plain_container(data: Any, state: State) -> Any:
    """Return a `TensorDict` of some entries, checking nothing."""
    node = object.__new__(Node._plain_class)
    node._data = data
    node._shape, node._names, node._device, node._backend = state
    return node


class ColumnHolding(Holding):
    """The holding of a container that has columns of some buffers. See `Fusion`."""

    __slots__ = ()

    def usable(self, node: Node) -> "Entries | None":
        """Return what the container is made of, if its buffers can stand in for its entries."""
        raise NotImplementedError


class Entries(Deferred):
    """The entries of one level.

    It is the `_data` of its container until it has made them. Then it puts a dict in its place,
    which is quicker to read, and only remembers what it has put into that. It stays in front of the
    dict if the arrays are immutable, or if a compiler must not see them.

    Attributes:
        state: The `state_of` the container.
        riders: A container of the level's riders and of the levels that have any, or None.
        nested: Each nested container with its own `Entries`. None until one is needed.
        made: The dict.
        seen: The values that were put into it.
        owner: The container. A cycle would keep the buffers alive until a garbage collection.
        holding_class: Makes the holding of a nested container. Its module sets this.
    """

    __slots__ = ("buffers", "level", "made", "nested", "owner", "riders", "seen", "state")

    holding_class: ClassVar[Callable[[Buffers], Holding]]
    seen: list[Any]
    owner: "weakref.ref[Node]"

    def __init__(self, level: Level, buffers: Buffers, state: State, riders: Any) -> None:
        self.level = level
        self.buffers = buffers
        self.state = state
        self.riders = riders
        self.nested = None if level.children else _NONE_NESTED
        self.made: dict[str, Any] | None = None

    # Making the entries.

    def _children(self) -> Nested:
        if self.nested is not None:
            return self.nested
        buffers, nested = self.buffers, {}
        holding = Entries.holding_class(buffers)
        entries: Any
        for key, level in self.level.children.items():
            if level.keeps_riders:
                riders = self.riders._data[key]
                entries = Entries(level, buffers, state_of(riders), riders)
                child = riders._derive(entries, riders._shape, riders._names)
            else:
                state = implied_state(self.state, level.extra) if level.extra else self.state
                entries = Entries(level, buffers, state, None)
                child = plain_container(entries, state)
            child._holding, entries.owner = holding, weakref.ref(child)
            nested[key] = (child, entries)
        self.nested = nested
        return nested

    def _without_columns(self) -> dict[str, Any]:
        """Return the entries that are not columns."""
        nested = with_write_lock(self._children) if self.nested is None else self.nested
        found = {key: self.riders._data[key] for key in self.level.riders}
        for key, (child, _) in nested.items():
            found[key] = child
        return found

    def _make(self) -> dict[str, Any]:
        buffers = self.buffers
        backend = buffers.backend
        steps_aside = backend.mutable and not backend.place_for_compiler(buffers.arrays)
        return self._fill(buffers.made() if self.level.has_columns else [], steps_aside)

    def _fill(self, columns: list[Array], steps_aside: bool) -> dict[str, Any]:
        """Make the dicts at every depth. With `steps_aside`, give each to its container."""
        if self.made is not None:  # For a nested level, or by another thread.
            return self.made
        level = self.level
        made = level.template.copy()
        for key, place in level.places.items():
            made[key] = columns[place]
        for key in level.riders:
            made[key] = self.riders._data[key]
        if level.children:
            for key, (child, entries) in self._children().items():
                made[key] = child
                entries._fill(columns, steps_aside)
        node: Any = self.owner()
        self.watch(node, made)
        if steps_aside and node is not None and node._data is self:
            node._data = made
        return made

    def watch(self, node: Node | None, made: dict[str, Any]) -> None:
        """Remember what the dict of a container holds."""
        if node is not None and not self.buffers.backend.mutable:  # A write stores another array.
            keep_places(node, self.level.columns)
        self.seen, self.made = [*made.values()], made

    def entries(self) -> dict[str, Any]:
        """Return the dict, and make it if it is not there yet."""
        return with_write_lock(self._make) if self.made is None else self.made

    def sketch(self, every_key: bool = False) -> dict[str, Any]:
        if self.made is not None or self.buffers.columns is not None:
            return self._for_reading()
        level, arrays = self.level, self.buffers.arrays
        numbers = level.numbers if every_key else level.firsts
        found = level.template.copy() if every_key else {}
        for key, number in numbers.items():
            found[key] = arrays[number]
        return found if len(level.columns) == len(level.keys) else found | self._without_columns()

    # Following changes.

    def are_unchanged(self, node: Node) -> bool:
        """Tell whether a container holds exactly what was put into it, at every depth."""
        data: Any = node._data
        made = self.made
        if data is not self and (made is None or (data is not made and dict_of(data) is not made)):
            return False
        if (node._shape, node._names, node._device, node._backend) != self.state:
            return False
        if made is not None and not (
            (*made,) == self.level.keys and all(map(is_, made.values(), self.seen))
        ):
            return False
        if self.nested:
            for child, entries in self.nested.values():
                if not entries.are_unchanged(child):
                    return False
        return True

    def come_forward(self, node: Node) -> None:
        """Stand in front of the dicts at every depth, so that older buffers can be freed."""
        node._data = self  # type: ignore[assignment]
        for child, entries in self._children().values():
            if entries.level.has_columns:
                child._holding = Entries.holding_class(self.buffers)
                entries.come_forward(child)

    def renewed(self, node: Node, buffers: Buffers) -> "Entries":
        """Have a container take its entries again, after a write replaced buffers or riders."""
        fresh: Any = Entries(self.level, buffers, self.state, self.riders)
        fresh.owner = weakref.ref(node)
        if self.nested:  # Users may hold the nested containers, so those stay.
            fresh.nested = {}
            for key, (child, entries) in self.nested.items():
                fresh.nested[key] = (child, entries.renewed(child, buffers))
                child._holding = Entries.holding_class(buffers)
        node._data = fresh
        if self.made is not None:
            self._pass_on_edits(self.made, fresh)
        return fresh  # type: ignore[no-any-return]

    def _pass_on_edits(self, made: dict[str, Any], fresh: "Entries") -> None:
        """Repeat what another thread has set or removed during the write."""
        if (*made,) == self.level.keys and all(map(is_, made.values(), self.seen)):
            return
        seen = dict(zip(self.level.keys, self.seen))
        for key in seen.keys() - made.keys():
            del fresh[key]
        for key, entry in [*made.items()]:
            if seen.get(key) is not entry:
                fresh[key] = entry

    # The mapping. Keys, riders and nested containers are known without making an array.

    def __getitem__(self, key: str) -> Any:
        level = self.level
        if self.made is not None:
            entry = self.made[key]
            if key in level.places and self.buffers.backend.is_compiling():
                return self.buffers.column_for(entry, level.places[key])
            return entry
        # What compiled code makes may belong to a transform in it, so it is not kept.
        is_compiled = self.buffers.backend.is_compiling()
        if key in level.places:
            return self.buffers.column(level.places[key]) if is_compiled else self.entries()[key]
        is_free = self.buffers.columns is not None and not is_compiled
        return (self.entries() if is_free else self._without_columns())[key]

    def __contains__(self, key: object) -> bool:
        return key in (self.level.template if self.made is None else self.made)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401  This is that method.

    def __iter__(self) -> Iterator[str]:
        return iter(self.level.keys if self.made is None else self.made)

    def __len__(self) -> int:
        return len(self.level.keys if self.made is None else self.made)

    def __setitem__(self, key: str, entry: Any) -> None:
        with_write_lock(lambda: self._for_editing().__setitem__(key, entry))

    def __delitem__(self, key: str) -> None:
        with_write_lock(lambda: self._for_editing().pop(key))

    def _for_editing(self) -> Any:
        """Return the container's entries. Another thread's write may have just renewed them."""
        node = self.owner()
        data: Any = self if node is None else node._data
        return data.entries() if isinstance(data, Entries) else data

    def _for_reading(self) -> dict[str, Any]:
        if compiling_backend() is not None:
            return {key: self[key] for key in self}
        return self.entries()

    def items(self) -> Any:
        return self._for_reading().items()

    def values(self) -> Any:
        return self._for_reading().values()


def dict_of(data: Any) -> Any:
    """Return the dict that a container's `_data` is or stands in front of, or None if unmade."""
    return data.made if type(data) is Entries else data
