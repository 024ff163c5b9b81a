"""Running the core's operations on the buffers of a fused container.

A buffer's key means nothing to a user. So an operation that is refused on the stored form, which
changes nothing, runs once more on the container, where its error names the entry at fault.
"""

import weakref
from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

from tensordict._core.node import Node
from tensordict._core.turns import in_turn
from tensordict._entries.base import Entry
from tensordict._entries.holding import Arrangement, Holding
from tensordict._entries.lists import is_number
from tensordict._errors import BackendError, BadKeyError, DataLossError, EntryError, ShapeError
from tensordict._fusion.arrange import rearranged
from tensordict._fusion.entries import Buffers, Entries
from tensordict._fusion.layout import Layout, Level, layout_for
from tensordict._fusion.operands import Operand
from tensordict._plan.index import Index
from tensordict._typing import SCALAR_TYPES, Shape
from tensordict.backend._registry import BY_TYPE, backend_of, compiling_backend

_REFUSALS = (BackendError, BadKeyError, DataLossError, EntryError, ShapeError)
_BY_KEY = Node._holding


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

    def _for_computing(self, node: Node) -> "Fusion | None":
        fusion = None if compiling_backend() else self.fusion_of(node)
        if fusion is None or fusion.buffers.columns is None or fusion.buffers.stand_for_columns():
            return fusion
        return None

    def map(self, entry: Any, operation: Callable[[Any, Any], Any], argument: Any) -> Any:
        fusion = self._for_computing(entry)
        if fusion is not None:
            try:
                return fusion.result(entry, operation(fusion.form, argument))
            except _REFUSALS:
                pass
        return operation(entry, argument)

    def split(self, node: Any, operation: Callable[[Any, Any], list[Any]], argument: Any) -> Any:
        fusion = self._for_computing(node)
        if fusion is not None:
            try:
                return [fusion.result(node, each) for each in operation(fusion.form, argument)]
            except _REFUSALS:
                pass
        return operation(node, argument)

    def join(self, nodes: Sequence[Any], operation: Callable[[Sequence[Any]], Any]) -> Any:
        fusion = self._for_computing(nodes[0])
        forms = None if fusion is None else _all_or_none(fusion.alike, nodes)
        if fusion is not None and forms is not None:
            try:
                return fusion.result(nodes[0], operation(forms))
            except _REFUSALS:
                pass
        return operation(nodes)

    def combine(
        self, node: Any, operation: Callable[[Any, list[Any]], Any], operands: list[Any]
    ) -> Any:
        fusion = self._for_computing(node)
        forms = None if fusion is None else _all_or_none(fusion.operand, operands)
        if fusion is not None and forms is not None:
            try:
                return fusion.result(node, operation(fusion.form, forms))
            except _REFUSALS:
                pass
        return operation(node, operands)

    def update(
        self, node: Any, operation: Callable[[Any, list[Any]], object], operands: list[Any]
    ) -> None:
        if not self._changed(node, operation, lambda own: _all_or_none(own.operand, operands)):
            operation(node, operands)

    def write(
        self, node: Any, operation: Callable[[Any, Any], None], value: Any, index: Index, add: bool
    ) -> None:
        if not self._changed(node, operation, lambda own: own.rows(value, index, add)):
            operation(node, value)

    def _changed(
        self, node: Node, operation: Callable[[Any, Any], object], given: Callable[["Fusion"], Any]
    ) -> bool:
        """Write into the stored form with what `given` returns for it, unless that is None."""
        # A view that shares no memory with its parent writes back by key.
        fusion = self._for_computing(node) if node._origin is None else None
        if fusion is None:
            return False
        if fusion.writes_in_place():
            return fusion.changed(operation, given)
        return in_turn(_replaced, node, operation, given)

    def lend(self, borrower: Node) -> None:
        borrower._holding = Borrowing(self.buffers)

    def stored(self, node: Node) -> tuple[Node, Arrangement | None]:
        fusion = self._for_computing(node)
        return (node, None) if fusion is None else (fusion.form, fusion.buffers.layout)

    def for_pytree(self, node: Node) -> tuple[Node, Arrangement | None]:
        return self.stored(node) if self.buffers.layout.is_for_pytrees else (node, None)


class Fusion(Borrowing):
    """The holding of a container whose layout is known, for as long as its entries stay the same.

    Attributes:
        form: The stored form.
        entries: What the container got from it.
    """

    __slots__ = ("entries", "form")

    def __init__(self, entries: Entries) -> None:
        self.buffers, self.form, self.entries = entries.buffers, entries.stored, entries

    def fusion_of(self, node: Node) -> "Fusion | None":
        form = self.form
        is_current = (
            node._shape == form._shape
            and node._names is form._names
            and node._device is form._device
            and node._backend is form._backend
            and self.entries.are_unchanged(node)
        )
        return self if is_current else in_turn(self._refit, node)

    def result(self, source: Node, form: Node) -> Node:
        """Return the container, of the class of `source`, for a new stored form."""
        layout, data = self.buffers.layout, form._data
        arrays = [data[key] for key in layout.keys]
        is_same = all(map(is_, arrays, self.buffers.arrays))
        entries: Any = Entries(
            layout.root, self.buffers if is_same else Buffers(layout, arrays), form
        )
        return _hold(source._derive(entries, form._shape, form._names), entries)

    # The stored forms of operands. None means that the operation has to work by key.

    def alike(self, other: Node) -> Node | None:
        """Return the stored form of a container in this layout, joining its arrays if need be."""
        fusion = fusion_of(other)
        if fusion is not None and fusion.buffers.layout.is_like(self.buffers.layout):
            buffers = fusion.buffers
            if buffers.columns is None or buffers.stand_for_columns():
                return fusion.form
        operand = Operand(self.buffers, other, other._shape)
        form: Node | None = operand.joined()
        return None if form is None or operand.would_spread_gradients() else form

    def operand(self, value: Any) -> Any:
        """Return an operand of an element-wise function."""
        if type(value) in SCALAR_TYPES:
            return value
        if isinstance(value, Node):
            return self.alike(value) if self._lines_up(value, self.form._shape) else None
        if isinstance(value, Entry):  # An unbatched array meets each entry's own last dimensions.
            return None
        # Torch promotes an array without dimensions in another way, and a buffer always has one.
        for array, buffer in zip(self.buffers.arrays, self.buffers.layout.buffers):
            if not self.form._shape and () in buffer.shapes and array.dtype != value.dtype:
                return None
        return value

    def rows(self, value: Any, index: Index, add: bool) -> Any:
        """Return a value for writing at an index."""
        batch = index.shape
        if isinstance(value, Node):
            if not self._lines_up(value, batch):
                return None
            fusion, batch = fusion_of(value), value._shape
            if fusion is not None and fusion.buffers.layout.is_like(self.buffers.layout):
                return fusion.form if fusion.buffers.stand_for_columns() else None
        elif type(value) is not dict:
            return value if is_number(value) else None
        operand = Operand(self.buffers, value, batch)
        form = operand.joined()
        # By key, each immutable buffer would be taken apart whole, and joined again.
        if form is None and batch == index.shape and not self._has_mutable_buffer():
            return operand.written_over_rows(self.form, index, add)
        return form

    def _lines_up(self, other: Node, batch: Shape) -> bool:
        """Tell whether `_core/align.py` reads a stored form as it would read its container."""
        own = other._shape
        if len(own) == len(batch):
            return True
        return own == batch[len(batch) - len(own) :] and not self.buffers.layout.has_riders

    def _has_mutable_buffer(self) -> bool:
        return any(backend_of(array).mutable for array in self.buffers.arrays)

    # Writing.

    def writes_in_place(self) -> bool:
        """Tell whether a write leaves every entry of the stored form the object that it is."""
        for entry in self._stored_entries():
            backend = BY_TYPE.get(type(entry))
            if backend is None or not backend.mutable:
                return False
        return True

    def changed(
        self, operation: Callable[[Any, Any], object], given: Callable[["Fusion"], Any]
    ) -> bool:
        """Do `Borrowing._changed`, but leave the container's entries as they are."""
        try:
            argument = given(self)
            if argument is not None:
                operation(self.form, argument)
        except _REFUSALS:
            return False
        return argument is not None

    def _stored_entries(self) -> list[Any]:
        layout = self.buffers.layout
        arrays = [self.form._data[key] for key in layout.keys]
        return _with_riders(layout.root, self.form, arrays) if layout.has_riders else arrays


def _with_riders(level: Level, form: Node, found: list[Any]) -> list[Any]:
    found += [form._data[key] for key in level.riders]
    for key, inner in level.children.items():
        if inner.is_stored:
            _with_riders(inner, form._data[key], found)
    return found


def _replaced(
    node: Node, operation: Callable[[Any, Any], object], given: Callable[[Fusion], Any]
) -> bool:
    """Do `Borrowing._changed` where the write may store new buffers or riders."""
    fusion = fusion_of(node)  # Until this thread's turn, another may have replaced it.
    if fusion is None:
        return False
    before = fusion._stored_entries()
    if not fusion.changed(operation, given):
        return False
    after, buffers = fusion._stored_entries(), fusion.buffers
    if not all(map(is_, before, after)):
        if not all(map(is_, buffers.arrays, after)):
            buffers = Buffers(buffers.layout, after[: len(buffers.arrays)])
        _hold(node, fusion.entries.renewed(node, buffers))
    return True


def _all_or_none(form_of: Callable[[Any], Any], operands: Sequence[Any]) -> list[Any] | None:
    forms = []
    for operand in operands:
        form = form_of(operand)
        if form is None:
            return None
        forms.append(form)
    return forms


def fusion_of(node: Node) -> Fusion | None:
    """Return what a container is made of, or None if it is not fused."""
    holding = node._holding
    return holding.fusion_of(node) if isinstance(holding, Borrowing) else None


def _hold(node: Node, entries: Entries) -> Node:
    """Finish a container whose `_data` is `entries`."""
    form = entries.stored
    if node._device is not form._device or node._backend is not form._backend:
        node._device, node._backend = form._device, form._backend
    node._holding, entries.owner = Fusion(entries), weakref.ref(node)
    if entries.buffers.are_traced():  # Made later, they might belong to an inner transform.
        entries.make_all()
    return node


def assembled(layout: Layout, blank: Node, form: Node) -> Node:
    """Do `Arrangement.assemble`."""
    entries: Any = Entries(layout.root, Buffers(layout, [form._data[k] for k in layout.keys]), form)
    blank._data, blank._shape, blank._names = entries, form._shape, form._names
    if not form._has_batch:
        blank._has_batch = False
    return _hold(blank, entries)


Buffers.holding_class = Borrowing
Layout.assembler = assembled
Holding.arrangement_for = layout_for
