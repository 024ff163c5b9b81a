"""Giving an operand that is not fused the stored form of one that is."""

from operator import attrgetter
from typing import Any

from tensordict._core.dispatch import dispatch
from tensordict._core.node import Node
from tensordict._core.transform import transform
from tensordict._core.write import Writer
from tensordict._fusion.arrange import holds_own_entries
from tensordict._fusion.entries import Buffers
from tensordict._fusion.layout import Level
from tensordict._keys import ENTRY_FAULTS
from tensordict._plan.index import Index, whole
from tensordict._typing import MISSING, Array, Shape
from tensordict.backend._base import Backend
from tensordict.backend._columns import Groups
from tensordict.backend._registry import backend_of

_DTYPE = attrgetter("dtype")
_SHAPE = attrgetter("shape")


class _Mismatch(Exception):
    """An operand's tree is not that of the layout."""


def _sorted_out(level: Level, source: Any, batch: Shape, columns: list[Any]) -> Any:
    """Append an operand's value for each column, and return it with only the other entries.

    A column that the operand lacks gets `MISSING`.
    """
    is_node = isinstance(source, Node)
    is_dense = is_node and holds_own_entries(source) and source._shape == batch
    if not is_dense and type(source) is not dict:
        raise _Mismatch
    data = source._data if is_node else source
    if data.keys() == level.key_set:
        columns += level.pick_by_key(data)
    elif level.key_set.issuperset(data):
        columns += [data.get(key, MISSING) for key in level.columns]
    else:
        raise _Mismatch
    rest = {key: data[key] for key in level.riders if key in data}
    for key, inner in level.children.items():
        stored = _sorted_out(inner, data.get(key, {}), batch + inner.extra, columns)
        if inner.is_stored and key in data:
            rest[key] = stored
    return source._derive(rest, batch, source._names) if is_node else rest


def _fit(arrays: Any, like: Array, shapes: list[Shape]) -> bool:
    """Tell whether values can be joined as they are. Each check is one pass in C."""
    classes = set(map(type, arrays))
    if classes != {type(like)} and not classes.issubset(backend_of(like).array_types):
        return False
    return [*map(_SHAPE, arrays)] == shapes and [*map(_DTYPE, arrays)].count(like.dtype) == len(
        shapes
    )


def _join(
    backend: Backend, _: list[Array], columns: list[list[Array]], groups: list[Groups], ndim: int
) -> list[Array]:
    return backend.join_columns(columns, groups, ndim)


class Operand:
    """A container or a dict, taken apart along the layout of some buffers.

    Args:
        buffers: Those of the container that the operand meets.
        source: The operand.
        batch: The batch size that its arrays start with.

    Attributes:
        columns: For each buffer, the operand's values. None if it has other keys or containers.
    """

    columns: list[list[Any]] | None = None

    def __init__(self, buffers: Buffers, source: Any, batch: Shape) -> None:
        self._buffers, self._batch = buffers, batch
        in_tree: list[Any] = []
        try:
            self._rest = _sorted_out(buffers.layout.root, source, batch, in_tree)
        except _Mismatch:
            return
        self.columns = [list(pick(in_tree)) for pick in buffers.layout.pickers]

    def joined(self) -> Any:
        """Return the stored form, or None unless every column is an array that fits as it is."""
        if self.columns is None:
            return None
        buffers = self._buffers
        try:
            for arrays, like, buffer in zip(self.columns, buffers.arrays, buffers.layout.buffers):
                if not _fit(arrays, like, buffer.full_shapes(self._batch)):
                    return None
            return self._with_buffers(self.columns)
        except ENTRY_FAULTS:  # They lie on several devices, or one is sparse or nested.
            return None

    def would_spread_gradients(self) -> bool:
        """Tell whether only some of the arrays for one buffer require a gradient."""
        return any(
            len(set(map(backend_of(own[0]).requires_grad, own))) > 1 for own in self.columns or ()
        )

    def written_over_rows(self, node: Node, index: Index, add: bool) -> Any:
        """Return the stored form of the rows at an index, as writing the operand leaves them.

        That takes values of any type, and a part of the keys. With `add`, the rest are zeros.
        """
        if self.columns is None:
            return None
        buffers = self._buffers
        stored = node._plain(dict(zip(buffers.layout.keys, buffers.arrays)), node._shape)
        rows: Any = transform(stored, index)
        rows = rows.new_zeros(index.shape) if add else rows
        present = Buffers(buffers.layout, [*rows._data.values()]).made()
        draft = node._plain({str(place): x for place, x in enumerate(present)}, index.shape)
        values = enumerate([value for own in self.columns for value in own])
        writer = Writer(draft, whole(index.shape))
        writer.write(draft, {str(place): x for place, x in values if x is not MISSING}, ())
        writer.commit()
        written = iter(draft._data.values())
        return self._with_buffers([[next(written) for _ in own] for own in self.columns])

    def _with_buffers(self, columns: list[list[Array]]) -> Any:
        layout, rest = self._buffers.layout, self._rest
        arrays = dispatch(_join, self._buffers.arrays, columns, layout.groups, len(self._batch))
        if not isinstance(rest, Node):
            return {**rest, **dict(zip(layout.keys, arrays))}
        data = {**rest._data, **dict(zip(layout.keys, arrays))}
        return rest._plain(data, self._batch, rest._names)
