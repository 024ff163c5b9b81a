"""Running the core's operations on the buffers of a fused container.

An error must name the entry at fault, and a buffer has no key. So an operation that raises on the
buffers, which changes nothing, runs again entry by entry ("by key") and raises from there.

Under `torch.compile`, reading always works by key, because the compiler fuses the calls itself.
Writing still uses the buffers: compiled code copies a whole buffer to write one of its columns.
"""

import weakref
from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

from tensordict._core.node import Node
from tensordict._core.write_lock import with_write_lock
from tensordict._entries.holding import (
    Arrangement,
    Function,
    Holding,
    Joining,
    Kernel,
    Update,
    Write,
)
from tensordict._entries.walks import MapWalk
from tensordict._fusion.arrange import rearranged
from tensordict._fusion.buffers import Buffers, buffers_of
from tensordict._fusion.entries import ColumnHolding, Entries, State, plain_container, state_of
from tensordict._fusion.layout import Layout, layout_for
from tensordict._fusion.operands import for_function, of_container
from tensordict._fusion.writes import REFUSALS, updated, written
from tensordict._plan.index import Selections
from tensordict._plan.shape import Plan
from tensordict._typing import Array
from tensordict.backend._registry import BY_TYPE, compiling_backend

Change = Callable[[Entries, Any, Any], list[Array] | None]
"""`updated` or `written`."""


class Fusion(ColumnHolding):
    """The holding of a fused container.

    Args:
        buffers: The buffers that some of the container's entries are columns of.
        entries: The record of which entries those are. If it is None, or the container's keys have
            changed since, the next operation works it out again.
    """

    __slots__ = ("buffers", "entries")

    def __init__(self, buffers: Buffers, entries: Entries | None = None) -> None:
        self.buffers = buffers
        self.entries = entries

    def current(self, node: Node) -> Entries | None:
        """Return what the container is made of now, or None if no buffer is left."""
        entries = self.entries
        if entries is not None and entries.are_unchanged(node):
            return entries
        return with_write_lock(self._refit, node)

    def usable(self, node: Node) -> Entries | None:
        entries = self.entries
        if entries is None or not entries.are_unchanged(node):
            entries = None if compiling_backend() else with_write_lock(self._refit, node)
            if entries is None:
                return None
        buffers = entries.buffers
        columns = buffers.columns
        if columns is None or buffers.backend.stand_for_columns(buffers.arrays, columns):
            return entries
        return None

    def _refit(self, node: Node) -> Entries | None:
        if node._holding is not self:  # Another thread was quicker.
            return entries_of(node)
        entries = rearranged(node, self.buffers)
        buffers = entries.buffers
        if self.buffers.arrays and not buffers.arrays:
            node._holding = Node._holding
            node._data = entries.entries()
            return None
        # New tracers may belong to an inner transform, which the container outlives.
        if not buffers.are_traced() or all(map(is_, buffers.arrays, self.buffers.arrays)):
            node._holding = Fusion(buffers, entries)
            if not buffers.backend.mutable:
                entries.come_forward(node)
        return entries

    def walk(self, node: Any, walk: MapWalk, by_key: Callable[[Any, MapWalk], Any]) -> Any:
        own = None if compiling_backend() else self.usable(node)
        if own is not None:
            try:
                arrays = walk.on_arrays(own.buffers.backend, own.buffers.arrays)
                riders = None if own.riders is None else by_key(own.riders, walk)
                return _result(node, own.buffers, arrays, _planned(own.state, walk.plan), riders)
            except REFUSALS:
                walk.deferred, walk.slots = [], []
        return by_key(node, walk)

    def unbind(self, node: Any, plans: Selections, by_key: Callable[..., list[Any]]) -> list[Any]:
        own = None if compiling_backend() else self.usable(node)
        if own is None or not own.buffers.arrays:
            return by_key(node, plans)
        buffers, state = own.buffers, _planned(own.state, plans.at(0))
        rows = zip(*buffers.backend.unbind(buffers.arrays, plans.dim))
        riders = [None] * plans.count if own.riders is None else by_key(own.riders, plans)
        return [_result(node, buffers, [*row], state, rest) for row, rest in zip(rows, riders)]

    def map(self, entry: Any, kernel: Kernel, by_key: Callable[[Any, Kernel], Any]) -> Any:
        own = None if compiling_backend() else self.usable(entry)
        if own is not None:
            buffers = own.buffers
            try:
                arrays = buffers.arrays and kernel(buffers.backend, buffers.arrays)
                riders = None if own.riders is None else by_key(own.riders, kernel)
                return _result(entry, buffers, arrays, own.state, riders)
            except REFUSALS:
                pass
        return by_key(entry, kernel)

    def convert(self, entry: Any, kernel: Kernel, by_key: Callable[[Any, Kernel], Any]) -> Any:
        own = None if compiling_backend() else self.usable(entry)
        if own is not None:
            buffers, has_riders = own.buffers, own.riders is not None
            try:
                arrays = buffers.arrays and kernel(buffers.backend, buffers.arrays)
                rest = by_key(own.riders if has_riders else plain_container({}, own.state), kernel)
            except REFUSALS:
                return by_key(entry, kernel)
            if not all(map(is_, arrays, buffers.arrays)):
                buffers = buffers_of(buffers.layout, arrays)  # They may be of another backend.
                # Rows of strings share memory with the source only as long as the arrays do.
                rest = rest._mapped(iter(rest._arrays([], spare=True)), False)
            return _result(entry, buffers, arrays, state_of(rest), rest if has_riders else None)
        return by_key(entry, kernel)

    def join(self, nodes: Sequence[Any], joining: Joining) -> Any:
        own = None if compiling_backend() else self.usable(nodes[0])
        parts: list[Any] = [] if own is None else [of_container(own.buffers, x) for x in nodes]
        if own is not None and None not in parts:
            buffers, (members, others) = own.buffers, zip(*parts)
            try:
                state = (*joining.batch(nodes), *own.state[2:])
                groups = list(map(list, zip(*members)))
                arrays = groups and joining.call(buffers.backend, buffers.arrays, groups)
                riders = None if own.riders is None else joining.by_key(others)
                return _result(nodes[0], buffers, arrays, state, riders)
            except REFUSALS:
                pass
        return joining.by_key(nodes)

    def combine(self, node: Any, operands: list[Any], function: Function) -> Any:
        own = None if compiling_backend() else self.usable(node)
        if own is not None:
            buffers = own.buffers
            try:
                parts = for_function(own, operands)
                if parts is not None:
                    backend, arrays = buffers.backend, buffers.arrays
                    arrays = arrays and function.call(backend, arrays, *parts[0])
                    riders = None if own.riders is None else function.by_key(own.riders, parts[1])
                    return _result(node, buffers, arrays, own.state, riders)
            except REFUSALS:
                pass
        return function.by_key(node, operands)

    def update(self, node: Any, operands: list[Any], function: Update) -> None:
        if not self._changed(node, updated, operands, function):
            function.by_key(node, operands)

    def write(self, node: Any, value: Any, write: Write) -> None:
        if not self._changed(node, written, value, write):
            write.by_key(node, value)

    def _changed(self, node: Node, change: Change, given: Any, how: Any) -> bool:
        """Make a change on the buffers and the riders, or else return False."""
        # A view that shares no memory with its parent writes back by key.
        own = None if node._origin is not None else self.usable(node)
        if own is None or not own.buffers.arrays:
            return False
        # This comparison makes torch.compile guard on the offsets, and recompile for other ones.
        _ = own.buffers.offsets == ""
        if own.buffers.backend.mutable and (own.riders is None or _stay_in_place(own.riders)):
            return change(own, given, how) is not None
        return with_write_lock(_replaced, node, change, given, how)

    def lend(self, borrower: Node) -> None:
        borrower._holding = Fusion(self.buffers)

    def release(self, node: Node) -> None:
        columns = {id(column) for own in self.buffers.columns or () for column in own}
        if columns and columns.isdisjoint(map(id, node._models([]))) and not compiling_backend():
            self.current(node)

    def stored(self, node: Node) -> tuple[Node, Arrangement | None]:
        own = None if compiling_backend() else self.usable(node)
        if own is None:
            return node, None
        stored = plain_container(dict(zip(own.buffers.layout.keys, own.buffers.arrays)), own.state)
        stored._has_batch, stored._structure = node._has_batch, node._structure
        if own.riders is not None:
            stored._data.update(own.riders._data)
        return stored, own.buffers.layout

    def for_pytree(self, node: Node) -> tuple[Node, Arrangement | None]:
        return self.stored(node) if self.buffers.layout.is_for_pytrees else (node, None)


def entries_of(node: Node) -> Entries | None:
    """Return what a container is made of, or None if it is not fused."""
    holding = node._holding
    return holding.current(node) if isinstance(holding, Fusion) else None


def _planned(state: State, plan: Plan) -> State:
    shape, names, device, backend = state
    return plan._shape_for(shape), names and plan._names_for(names), device, backend


def _result(source: Node, buffers: Buffers, arrays: list[Array], state: State, riders: Any) -> Node:
    """Return a container of the class of `source`, with `arrays` in the place of the buffers."""
    old = buffers.arrays
    if arrays and (arrays[0] is not old[0] or not all(map(is_, arrays, old))):
        offsets, buffers = buffers.offsets, Buffers(buffers.layout, buffers.backend, arrays)
        if offsets:
            buffers.note_offsets()
    entries: Any = Entries(buffers.layout.root, buffers, state, riders)
    return _finished(source._derive(entries, state[0], state[1]), entries)


def _finished(node: Node, entries: Entries) -> Node:
    """Complete a container whose `_data` is `entries`."""
    (_, _, device, backend), buffers = entries.state, entries.buffers
    if node._device is not device or node._backend is not backend:
        node._device, node._backend = device, backend
    node._holding, entries.owner = Fusion(buffers, entries), weakref.ref(node)
    # Made later, the columns of a tracer might belong to an inner transform.
    if not buffers.backend.mutable and buffers.are_traced():
        entries.entries()
    return node


def assembled(layout: Layout, blank: Node, stored: Node) -> Node:
    """Do `Arrangement.assemble`."""
    data = {**stored._data}
    buffers = buffers_of(layout, [data.pop(key) for key in layout.keys])
    riders = stored._plain(data, stored._shape, stored._names) if layout.root.keeps_riders else None
    entries: Any = Entries(layout.root, buffers, state_of(stored), riders)
    blank._data, blank._shape, blank._names = entries, stored._shape, stored._names
    if stored._structure is not None:
        blank._has_batch, blank._structure = stored._has_batch, stored._structure
    return _finished(blank, entries)


def _entries_in(riders: Node | None) -> list[Any]:
    if riders is None:
        return []
    return [entry for _, holder in riders._holders() for entry in holder._data.values()]


def _stay_in_place(riders: Node) -> bool:
    """Tell whether a write leaves each rider the object that it is."""
    for entry in _entries_in(riders):
        backend = BY_TYPE.get(type(entry))
        if not isinstance(entry, Node) and (backend is None or not backend.mutable):
            return False
    return True


def _replaced(node: Node, change: Change, given: Any, how: Any) -> bool:
    """Do `Fusion._changed` where the write may give new buffers or store new riders."""
    entries = entries_of(node)  # Until this thread's turn, another may have replaced them.
    if entries is None:
        return False
    buffers = entries.buffers
    before = buffers.arrays + _entries_in(entries.riders)
    arrays = change(entries, given, how)
    if arrays is None:
        return False
    if not all(map(is_, before, arrays + _entries_in(entries.riders))):
        if not buffers.backend.mutable:
            buffers = Buffers(buffers.layout, buffers.backend, arrays)
        _finished(node, entries.renewed(node, buffers))
    return True


# The modules below this one make its objects.
Entries.holding_class = Fusion
Layout.assembler = assembled
Holding.arrangement_for = layout_for
