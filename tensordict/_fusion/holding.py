"""Running the core's operations on the buffers of a fused container.

A buffer has no key to name in a message. So an operation that is refused, which changes nothing,
runs once more by key, and that error names the entry at fault. An operation also works by key if
an operand does not match the buffers, as when it has other keys or must broadcast within a row.
"""

import weakref
from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

from tensordict._core.fill import fitted_number
from tensordict._core.node import Node
from tensordict._core.pairing import over_batch
from tensordict._core.turns import in_turn
from tensordict._core.write_values import ready_values
from tensordict._entries.base import Entry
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
from tensordict._errors import BadKeyError
from tensordict._fusion.arrange import rearranged
from tensordict._fusion.buffers import Buffers, buffers_of
from tensordict._fusion.entries import Entries, State, blank_container, state_of
from tensordict._fusion.layout import Layout, layout_for
from tensordict._fusion.operands import Operand
from tensordict._keys import ENTRY_FAULTS
from tensordict._plan.dims import broadcast_shapes
from tensordict._plan.index import Selections
from tensordict._plan.shape import Plan
from tensordict._typing import SCALAR_TYPES, Array, Shape
from tensordict.backend._registry import BY_TYPE, compiling_backend
from tensordict.backend._transfer import with_rank

_REFUSALS = (*ENTRY_FAULTS, BadKeyError)
_BY_KEY = Node._holding

Parts = tuple[Any, Any]
"""An operand for the buffers, and one for the riders."""


class Borrowing(Holding):
    """The holding of a container that has some of the columns of `buffers`.

    It finds out which when an operation needs to know, and then gives way to a `Fusion`. Under a
    compiler that reads Python, operations work by key: the compiler joins the calls itself.
    """

    __slots__ = ("buffers",)

    def __init__(self, buffers: Buffers) -> None:
        self.buffers = buffers

    def fusion_of(self, node: Node) -> "Fusion | None":
        """Return what the container is made of now, or None if no buffer is left."""
        return in_turn(self._refit, node)

    def usable(self, node: Node) -> "Fusion | None":
        """Like `fusion_of`, but None also if the buffers cannot stand in for the entries."""
        fusion = self.fusion_of(node)
        return fusion and fusion.usable(node)

    def _refit(self, node: Node) -> "Fusion | None":
        if node._holding is not self:  # Another thread was quicker.
            return fusion_of(node)
        fusion = Fusion(rearranged(node, self.buffers))
        buffers = fusion.buffers
        if self.buffers.arrays and not buffers.arrays:
            node._holding = _BY_KEY
            return None
        # New tracers may belong to an inner transform, which the container outlives.
        if not buffers.are_traced() or all(map(is_, buffers.arrays, self.buffers.arrays)):
            node._holding = fusion
        return fusion

    def walk(self, node: Any, walk: MapWalk, by_key: Callable[[Any, MapWalk], Any]) -> Any:
        fusion = None if compiling_backend() else self.usable(node)
        if fusion is not None:
            try:
                arrays = walk.on_arrays(fusion.buffers.backend, fusion.buffers.arrays)
                riders = fusion.entries.riders
                riders = None if riders is None else by_key(riders, walk)
                return fusion.result(
                    node, arrays, _planned(fusion.entries.state, walk.plan), riders
                )
            except _REFUSALS:
                walk.deferred, walk.slots = [], []
        return by_key(node, walk)

    def unbind(self, node: Any, plans: Selections, by_key: Callable[..., list[Any]]) -> list[Any]:
        fusion = None if compiling_backend() else self.usable(node)
        if fusion is None or not fusion.buffers.arrays:
            return by_key(node, plans)
        buffers, riders = fusion.buffers, fusion.entries.riders
        rows = zip(*buffers.backend.unbind(buffers.arrays, plans.dim))
        others = [None] * plans.count if riders is None else by_key(riders, plans)
        state = _planned(fusion.entries.state, plans.at(0))
        return [fusion.result(node, [*row], state, own) for row, own in zip(rows, others)]

    def map(self, entry: Any, kernel: Kernel, by_key: Callable[[Any, Kernel], Any]) -> Any:
        fusion = None if compiling_backend() else self.usable(entry)
        if fusion is not None:
            buffers, riders = fusion.buffers, fusion.entries.riders
            try:
                arrays = buffers.arrays and kernel(buffers.backend, buffers.arrays)
                riders = None if riders is None else by_key(riders, kernel)
                return fusion.result(entry, arrays, fusion.entries.state, riders)
            except _REFUSALS:
                pass
        return by_key(entry, kernel)

    def convert(self, entry: Any, kernel: Kernel, by_key: Callable[[Any, Kernel], Any]) -> Any:
        fusion = None if compiling_backend() else self.usable(entry)
        if fusion is not None:
            buffers, riders = fusion.buffers, fusion.entries.riders
            try:
                arrays = buffers.arrays and kernel(buffers.backend, buffers.arrays)
                rest = by_key(
                    blank_container(state_of(entry)) if riders is None else riders, kernel
                )
            except _REFUSALS:
                pass
            else:
                is_same = all(map(is_, arrays, buffers.arrays))
                buffers = buffers if is_same else buffers_of(buffers.layout, arrays)
                return _derived(entry, buffers, state_of(rest), None if riders is None else rest)
        return by_key(entry, kernel)

    def join(self, nodes: Sequence[Any], joining: Joining) -> Any:
        fusion = None if compiling_backend() else self.usable(nodes[0])
        parts = [] if fusion is None else list(map(fusion.alike, nodes))
        if fusion is not None and None not in parts:
            buffers, state = fusion.buffers, fusion.entries.state
            members, others = zip(*parts)
            try:
                state = (*joining.batch(nodes), *state[2:])
                groups = list(map(list, zip(*members)))
                arrays = groups and joining.call(buffers.backend, buffers.arrays, groups)
                riders = None if others[0] is None else joining.by_key(others)
                return fusion.result(nodes[0], arrays, state, riders)
            except _REFUSALS:
                pass
        return joining.by_key(nodes)

    def combine(self, node: Any, operands: list[Any], function: Function) -> Any:
        fusion = None if compiling_backend() else self.usable(node)
        if fusion is not None:
            buffers, riders = fusion.buffers, fusion.entries.riders
            try:
                parts = list(map(fusion.operand, operands))
                if None not in parts:
                    columns, others = zip(*parts)
                    arrays = buffers.arrays and function.call(
                        buffers.backend, buffers.arrays, *columns
                    )
                    riders = None if riders is None else function.by_key(riders, [*others])
                    return fusion.result(node, arrays, fusion.entries.state, riders)
            except _REFUSALS:
                pass
        return function.by_key(node, operands)

    def update(self, node: Any, operands: list[Any], function: Update) -> None:
        if not self._changed(node, Fusion.updated, operands, function):
            function.by_key(node, operands)

    def write(self, node: Any, value: Any, write: Write) -> None:
        if not self._changed(node, Fusion.written, value, write):
            write.by_key(node, value)

    def _changed(self, node: Node, change: Callable[..., Any], given: Any, how: Any) -> bool:
        """Call `Fusion.updated` or `Fusion.written`, and tell whether that did the work."""
        # A view that shares no memory with its parent writes back by key.
        if node._origin is not None or compiling_backend():
            return False
        fusion = self.usable(node)
        if fusion is None or not fusion.buffers.arrays:
            return False
        riders = fusion.entries.riders
        if fusion.buffers.backend.mutable and (riders is None or _stay_in_place(riders)):
            return change(fusion, given, how) is not None
        return in_turn(_replaced, node, change, given, how)

    def lend(self, borrower: Node) -> None:
        borrower._holding = Borrowing(self.buffers)

    def stored(self, node: Node) -> tuple[Node, Arrangement | None]:
        fusion = None if compiling_backend() else self.usable(node)
        if fusion is None:
            return node, None
        buffers, riders = fusion.buffers, fusion.entries.riders
        stored = blank_container(fusion.entries.state)
        stored._data = dict(zip(buffers.layout.keys, buffers.arrays))
        stored._has_batch, stored._structure = node._has_batch, node._structure
        if riders is not None:
            stored._data.update(riders._data)
        return stored, buffers.layout

    def for_pytree(self, node: Node) -> tuple[Node, Arrangement | None]:
        return self.stored(node) if self.buffers.layout.is_for_pytrees else (node, None)


class Fusion(Borrowing):
    """The holding of a container whose layout is known, as long as its entries stay the same."""

    __slots__ = ("entries",)

    def __init__(self, entries: Entries) -> None:
        self.buffers = entries.buffers
        self.entries = entries

    def fusion_of(self, node: Node) -> "Fusion | None":
        return self if self.entries.are_unchanged(node) else in_turn(self._refit, node)

    def usable(self, node: Node) -> "Fusion | None":
        fusion = self if self.entries.are_unchanged(node) else in_turn(self._refit, node)
        if fusion is None:
            return None
        buffers = fusion.buffers
        if buffers.columns is None:
            return fusion
        return (
            fusion if buffers.backend.stand_for_columns(buffers.arrays, buffers.columns) else None
        )

    def result(self, source: Node, arrays: list[Array], state: State, riders: Any) -> Node:
        """Return a container of this layout, and of the class of `source`."""
        buffers = self.buffers
        if (
            not arrays
            or arrays[0] is not buffers.arrays[0]
            or not all(map(is_, arrays, buffers.arrays))
        ):
            buffers = Buffers(buffers.layout, buffers.backend, arrays)
        return _derived(source, buffers, state, riders)

    # Operands. None means that the operation has to work by key.

    def _of_like(self, other: Node) -> Parts | None:
        """Return the buffers and the riders of a container, if it is fused as this one is."""
        holding, own = other._holding, self.buffers
        fusion = holding.usable(other) if isinstance(holding, Borrowing) else None
        if fusion is None:
            return None
        theirs = fusion.buffers
        is_like = theirs.layout is own.layout or theirs.layout.is_like(own.layout)
        is_like = is_like and theirs.backend is own.backend
        return (theirs.arrays, fusion.entries.riders) if is_like else None

    def alike(self, other: Node) -> Parts | None:
        """Like `_of_like`, and join the arrays of any other container that has the same keys."""
        parts = self._of_like(other)
        if parts is not None:
            return parts
        operand = Operand(self.buffers, other, other._shape)
        arrays = operand.joined()
        if arrays is None or operand.would_spread_gradients():
            return None
        return arrays, operand.riders

    def operand(self, value: Any) -> Parts | None:
        """Return an operand of an element-wise function."""
        if type(value) in SCALAR_TYPES:
            return value, value
        batch = self.entries.state[0]
        if isinstance(value, Node):
            fits = value._shape == batch or self._broadcasts(value._shape, batch)
            return self.alike(value) if fits else None
        # An unbatched array meets each entry's own last dimensions.
        if isinstance(value, (Entry, *SCALAR_TYPES)):
            return None
        if broadcast_shapes(tuple(value.shape), batch) != batch:
            return None
        arrays = self.buffers.arrays
        # Torch promotes an array without dimensions in another way, and a buffer always has one.
        for array, buffer in zip(arrays, self.buffers.layout.buffers):
            if not batch and array.dtype != value.dtype and () in buffer.shapes:
                return None
        over = with_rank(value, 0, len(batch)) if value.ndim else value
        return over_batch(blank_container(self.entries.state), arrays, over, batched=True), value

    def _broadcasts(self, own: Shape, batch: Shape) -> bool:
        """Tell whether `_core/align.py` would broadcast an operand that has like columns."""
        is_plain = len(own) == len(batch) or not self.buffers.layout.has_riders
        return is_plain and broadcast_shapes(own, batch) == batch

    def _rows(self, value: Any, write: Write) -> Parts | None:
        """Return a value for writing, with the dtypes of the buffers."""
        buffers, batch = self.buffers, write.index.shape
        if isinstance(value, Node):
            own = value._shape
            if own != batch and (
                buffers.layout.has_riders or own != batch[len(batch) - len(own) :]
            ):
                return None
            parts = self._of_like(value)
            if parts is not None:
                for target, array in zip(buffers.arrays, parts[0]):
                    if target.dtype != array.dtype:
                        break
                else:
                    return parts
        elif type(value) is dict:
            own = batch
        elif type(value) in SCALAR_TYPES:
            return [fitted_number(value, array) for array in buffers.arrays], value
        else:
            return None
        operand = Operand(buffers, value, own)
        arrays = operand.joined()
        # By key, each immutable buffer would be taken apart whole, and joined again.
        if arrays is None and own == batch and not buffers.backend.mutable:
            arrays = operand.written_over_rows(write.index, write.add)
        return None if arrays is None else (arrays, operand.riders)

    # Writing. All is checked for the buffers, and then the riders take their values or raise.

    def updated(self, operands: list[Any], function: Update) -> list[Array] | None:
        """Update the buffers and the riders. Return the buffers, or None if nothing was done."""
        backend, arrays, riders = self.buffers.backend, self.buffers.arrays, self.entries.riders
        try:
            parts = list(map(self.operand, operands))
            if None in parts:
                return None
            columns, others = zip(*parts) if parts else ((), ())
            function.check(backend, arrays, *columns)
            if riders is not None:
                columns = tuple([self._apart_from_riders(column) for column in columns])
                if riders._has_arrays():
                    function.rehearse(backend, arrays, *columns)
                function.by_key(riders, [*others])
        except _REFUSALS:
            return None
        try:
            return function.call(backend, arrays, *columns)
        except ENTRY_FAULTS as error:
            fault = error
        try:
            function.rehearse(backend, arrays, *columns)
        except ENTRY_FAULTS:
            return None  # The dtypes or the values are at fault, so nothing has changed.
        raise fault

    def written(self, value: Any, write: Write) -> list[Array] | None:
        """Like `updated`, for a write at an index."""
        backend, arrays, riders = self.buffers.backend, self.buffers.arrays, self.entries.riders
        index, add = write.index, write.add
        try:
            parts = self._rows(value, write)
            if parts is None:
                return None
            values, other = parts
            backend.check_write(arrays, values)
            if index.arrays or write.non_blocking:
                values = ready_values(backend, arrays, values, index, add, write.non_blocking)
            if riders is not None:
                values = self._apart_from_riders(values)
                write.by_key(riders, other)
        except _REFUSALS:
            return None
        donate = write.donate and not any(map(is_, arrays, values))
        return backend.write(arrays, index, values, add=add, donate=donate)

    def _apart_from_riders(self, column: Any) -> Any:
        """Copy the values for the buffers that writing the riders could change."""
        backend = self.buffers.backend
        if not isinstance(column, list) or not backend.mutable:
            return column
        models = self.entries.riders._models([])
        targets = [x for x in models if backend.owns(x) and backend.can_be_column(x)]
        return backend.independent(targets, column) if targets else column


def _planned(state: State, plan: Plan) -> State:
    shape, names, device, backend = state
    return plan._shape_for(shape), names and plan._names_for(names), device, backend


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


def _replaced(node: Node, change: Callable[..., Any], given: Any, how: Any) -> bool:
    """Do `Borrowing._changed` where the write may give new buffers or store new riders."""
    fusion = fusion_of(node)  # Until this thread's turn, another may have replaced it.
    if fusion is None:
        return False
    buffers, entries = fusion.buffers, fusion.entries
    before = buffers.arrays + _entries_in(entries.riders)
    arrays = change(fusion, given, how)
    if arrays is None:
        return False
    if not all(map(is_, before, arrays + _entries_in(entries.riders))):
        if not buffers.backend.mutable:
            buffers = Buffers(buffers.layout, buffers.backend, arrays)
        _finished(node, entries.renewed(node, buffers))
    return True


def fusion_of(node: Node) -> Fusion | None:
    """Return what a container is made of, or None if it is not fused."""
    holding = node._holding
    return holding.fusion_of(node) if isinstance(holding, Borrowing) else None


def _derived(source: Node, buffers: Buffers, state: State, riders: Any) -> Node:
    entries: Any = Entries(buffers.layout.root, buffers, state, riders)
    return _finished(source._derive(entries, state[0], state[1]), entries)


def _finished(node: Node, entries: Entries) -> Node:
    """Complete a container whose `_data` is `entries`."""
    _, _, device, backend = entries.state
    if node._device is not device or node._backend is not backend:
        node._device, node._backend = device, backend
    node._holding, entries.owner = Fusion(entries), weakref.ref(node)
    # Made later, the columns of a tracer might belong to an inner transform.
    if not entries.buffers.backend.mutable and entries.buffers.are_traced():
        entries.make_all()
    return node


def assembled(layout: Layout, blank: Node, stored: Node) -> Node:
    """Do `Arrangement.assemble`."""
    data = {**stored._data}
    buffers = buffers_of(layout, [data.pop(key) for key in layout.keys])
    riders = stored._plain(data, stored._shape, stored._names) if layout.root.is_stored else None
    entries: Any = Entries(layout.root, buffers, state_of(stored), riders)
    blank._data, blank._shape, blank._names = entries, stored._shape, stored._names
    if stored._structure is not None:
        blank._has_batch, blank._structure = stored._has_batch, stored._structure
    return _finished(blank, entries)


Buffers.holding_class = Borrowing
Layout.assembler = assembled
Holding.arrangement_for = layout_for
