"""Finding a layout and its buffers for the entries that a container has."""

import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import is_
from typing import Any, NamedTuple

from tensordict._core.dispatch import copied
from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.holding import Deferred
from tensordict._fusion.buffers import Buffers
from tensordict._fusion.entries import Entries, implied_state, plain_container, state_of
from tensordict._fusion.layout import (
    BufferDescription,
    BufferLayout,
    Layout,
    Level,
    LevelDescription,
    layout_for,
)
from tensordict._plan.dims import numel
from tensordict._typing import Array, Path, Shape
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import itemsize
from tensordict.backend._registry import BY_TYPE, backend_of

WIDEST_ROW = 2048
"""An entry with more bytes in each row stays out of the buffers.

For such an entry, one more call is cheap compared with moving its data. And in a buffer it would
spread the rows of the small entries far apart, which makes reading one of them slow.
"""


class Leaf(NamedTuple):
    """An array in a container's tree."""

    path: Path
    shape: Shape  # Beyond the root's batch dimensions.
    array: Array
    holder: Node


class _Filled(NamedTuple):
    """A buffer with the leaves that it holds, in order."""

    array: Array
    leaves: list[Leaf]


def holds_own_entries(node: Node) -> bool:
    """Tell whether a container keeps its entries in a dict, which a layout can stand for."""
    if node._members is not None or node._is_non_tensor or not node._has_batch:
        return False
    return type(node._data) is dict or isinstance(node._data, Deferred)


class _Tree:
    """A container, with the nested ones that a layout describes as its levels."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self._uses = Counter([id(node) for _, node in root._tree()])

    def is_level(self, entry: Any, parent: Node) -> bool:
        if type(entry) in BY_TYPE or not isinstance(entry, Node) or not holds_own_entries(entry):
            return False
        # A view writes back to its own parent, which a write into our buffers would not do.
        if self._uses[id(entry)] > 1 or (entry._origin is not None and parent._origin is None):
            return False
        return entry._shape[: len(parent._shape)] == parent._shape

    def leaves(self, node: Node, path: Path = ()) -> Iterator[Leaf]:
        """Yield the arrays that could be columns."""
        for key, entry in [*node._data.items()]:
            if self.is_level(entry, node):
                yield from self.leaves(entry, (*path, key))
            elif not isinstance(entry, Entry) and backend_of(entry).can_be_column(entry):
                yield Leaf((*path, key), tuple(entry.shape[len(self.root._shape) :]), entry, node)

    def described(
        self, node: Node, parent: Node, path: Path, columns: set[Path]
    ) -> tuple[LevelDescription, Node | None]:
        """Return the description of a level, and the container of its riders if it needs one."""
        kept, nested, data = {}, [], {**node._data}
        for key, entry in data.items():
            if self.is_level(entry, node):
                description, inner = self.described(entry, node, (*path, key), columns)
                nested.append((key, description))
                if inner is not None:
                    kept[key] = inner
            elif (*path, key) not in columns:
                kept[key] = entry
        extra = tuple(node._shape[len(parent._shape) :])
        is_plain = type(node) is Node._plain_class
        is_implied = is_plain and state_of(node) == implied_state(state_of(parent), extra)
        riders = None
        if kept or (path and not (data and is_implied)):
            riders = node._derive(
                kept, node._shape, node._names, None if path else Node._plain_class
            )
        return (tuple(data), extra, riders is not None, tuple(nested)), riders

    def arranged(self, filled: list[_Filled], is_for_pytrees: bool) -> tuple[Layout, Node | None]:
        """Return the layout and the riders, and sort `filled` as the layout's buffers."""
        filled.sort(key=lambda each: each.leaves[0].path)
        columns = {leaf.path for each in filled for leaf in each.leaves}
        root, riders = self.described(self.root, self.root, (), columns)
        buffers = tuple([_description_of(each.leaves) for each in filled])
        return layout_for((root, buffers, is_for_pytrees)), riders


def _description_of(leaves: list[Leaf]) -> BufferDescription:
    return tuple([(leaf.path, leaf.shape) for leaf in leaves])


def _is_worth_fusing(leaf: Leaf, batch: Shape) -> bool:
    if tuple(leaf.array.shape[: len(batch)]) != batch or 0 in leaf.shape:
        return False
    # Without batch dimensions there is one row, in which each array is contiguous.
    return not batch or numel(leaf.shape) * itemsize(dtype_of(leaf.array)) <= WIDEST_ROW


def _by_buffer(leaves: Iterable[Leaf]) -> list[list[Leaf]]:
    """Group the leaves that can share a buffer, whatever the order of their keys."""
    groups: dict[tuple[Any, ...], list[Leaf]] = {}
    for leaf in leaves:
        array, backend = leaf.array, backend_of(leaf.array)
        device = backend.device_of(array)
        place = None if device is None else backend.device_name(device)
        kind = (dtype_of(array), place, backend.requires_grad(array))
        groups.setdefault(kind, []).append(leaf)
    # Neighbours of one shape are joined and split together.
    return [sorted(group, key=lambda leaf: (leaf.shape, leaf.path)) for group in groups.values()]


def _joined(leaves: list[Leaf], ndim: int) -> _Filled:
    groups = BufferLayout(_description_of(leaves), "").groups
    arrays = [leaf.array for leaf in leaves]
    (buffer,) = backend_of(arrays[0]).join_columns([arrays], [groups], ndim)
    return _Filled(buffer, leaves)


def fused_copy(node: Node, is_for_pytrees: bool) -> tuple[Layout, Node]:
    """Return the layout and the stored form for a copy of a container."""
    batch, tree = node._shape, _Tree(node)
    leaves = [leaf for leaf in tree.leaves(node) if _is_worth_fusing(leaf, batch)]
    if leaves:  # Of a mix of backends, the most common is fused.
        ((backend, _),) = Counter([backend_of(leaf.array) for leaf in leaves]).most_common(1)
        leaves = [leaf for leaf in leaves if backend_of(leaf.array) is backend]
    filled = [_joined(group, len(batch)) for group in _by_buffer(leaves)]
    layout, riders = tree.arranged(filled, is_for_pytrees)
    stored = plain_container({}, state_of(node)) if riders is None else copied(riders)
    stored._data.update(zip(layout.keys, [each.array for each in filled]))
    return layout, stored


def rearranged(node: Node, old: Buffers) -> Entries:
    """Return the entries of a container that has, among others, some of the columns of `old`."""
    backend, tree = old.backend, _Tree(node)
    leaves = [leaf for leaf in tree.leaves(node) if backend_of(leaf.array) is backend]
    if backend.mutable:
        filled = _runs_in_use(node, _without_aliases(node, leaves, old), old)
    else:
        filled = _joined_again(node, leaves, old)
    layout, riders = tree.arranged(filled, old.layout.is_for_pytrees)
    buffers = Buffers(layout, backend, [each.array for each in filled])
    buffers.columns = [[leaf.array for leaf in each.leaves] for each in filled]
    buffers.note_offsets()
    return _adopted(node, layout.root, buffers, riders)


def _columns_by_buffer(node: Node, old: Buffers) -> list[tuple[Array, list[Array]]]:
    """Return each buffer that has the batch size of a container, with its columns."""
    pairs = zip(old.arrays, old.columns or ())
    return [(array, own) for array, own in pairs if tuple(array.shape[:-1]) == node._shape]


def _without_aliases(node: Node, leaves: list[Leaf], old: Buffers) -> list[Leaf]:
    """Leave out the arrays that are the same memory as another, which an update changes once."""
    backend = old.backend
    known = {id(column) for own in old.columns or () for column in own}
    arrays = [x for x in node._models([]) if backend_of(x) is backend]
    uses, others = Counter(map(id, arrays)), set()
    for x in arrays:
        is_other = id(x) not in known and backend.can_be_column(x) and backend.is_concrete(x)
        if is_other and any(backend.may_overlap([x, buffer]) for buffer in old.arrays):
            others.add(backend.identity(x))
    return [
        leaf
        for leaf in leaves
        if id(leaf.array) in known
        and uses[id(leaf.array)] == 1
        and not (others and backend.identity(leaf.array) in others)
    ]


def _runs_in_use(node: Node, leaves: list[Leaf], old: Buffers) -> list[_Filled]:
    """Return a view of each run of mutable columns that the container still has.

    No array moves, so what users hold stays connected. And a write leaves the other columns alone,
    which may be another container's by now.
    """
    by_array, filled = {id(leaf.array): leaf for leaf in leaves}, []
    for buffer, columns in _columns_by_buffer(node, old):
        runs = [(kept, [*run]) for kept, run in groupby(columns, lambda x: id(x) in by_array)]
        pieces = [buffer]
        if len(runs) > 1:
            lead = buffer.ndim - 1
            widths = [sum([numel(tuple(x.shape[lead:])) for x in run]) for _, run in runs]
            groups = tuple([((width,), 1) for width in widths])
            (pieces,) = backend_of(buffer).split_columns([buffer], [groups])
        for piece, (kept, run) in zip(pieces, runs):
            if kept:
                filled.append(_Filled(piece, [by_array[id(x)] for x in run]))
    return filled


def _joined_again(node: Node, leaves: list[Leaf], old: Buffers) -> list[_Filled]:
    """Return buffers for the immutable columns, and for the arrays that writes put in their place.

    Those arrays share no memory with their buffer, so a new buffer loses nothing.
    """
    buffers, batch = _columns_by_buffer(node, old), node._shape
    known = {id(column) for _, own in buffers for column in own}
    # The carry of a loop must keep its structure, also if the body replaces an entry.
    in_pytree = set(chain(*old.layout.paths.values())) if old.layout.is_for_pytrees else ()

    def is_column(leaf: Leaf) -> bool:
        was_written = leaf.path[-1] in (leaf.holder._links or ()) or leaf.path in in_pytree
        return id(leaf.array) in known or (was_written and _is_worth_fusing(leaf, batch))

    filled = []
    for group in _by_buffer(filter(is_column, leaves) if buffers else ()):
        arrays = [leaf.array for leaf in group]
        same = [x for x, own in buffers if len(own) == len(arrays) and all(map(is_, own, arrays))]
        filled.append(_Filled(same[0], group) if same else _joined(group, len(batch)))
    return filled


def _adopted(node: Node, level: Level, buffers: Buffers, riders: Any) -> Entries:
    """Return the `Entries` of a level whose arrays are already made."""
    entries, data = Entries(level, buffers, state_of(node), riders), node._data
    made = data.entries() if isinstance(data, Entries) else data
    entries.owner, entries.nested = weakref.ref(node), {}
    for key, inner in level.children.items():
        own = riders._data[key] if inner.keeps_riders else None
        entries.nested[key] = (made[key], _adopted(made[key], inner, buffers, own))
    entries.watch(node, made)
    return entries
