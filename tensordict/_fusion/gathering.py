"""Joining the arrays of an operand that is not fused, for a container that is."""

from typing import Any

from tensordict._core.node import Node
from tensordict._core.transform import transformed_array
from tensordict._core.write import Writer
from tensordict._fusion.arrange import holds_own_entries
from tensordict._fusion.buffers import Buffers
from tensordict._fusion.entries import plain_container
from tensordict._fusion.layout import Level
from tensordict._keys import ENTRY_FAULTS
from tensordict._plan.index import Index, whole
from tensordict._typing import MISSING, Array, Shape
from tensordict.backend._registry import BY_TYPE


class _Mismatch(Exception):
    """An operand's tree is not that of the layout."""


def _sorted_out(level: Level, source: Any, batch: Shape, columns: list[Any]) -> Any:
    """Append an operand's value for each column, and return its riders if the level has any.

    A column that the operand lacks gets `MISSING`.
    """
    if type(source) is dict:
        data = source
    elif isinstance(source, Node) and source._shape == batch and holds_own_entries(source):
        data = source._data
    else:
        raise _Mismatch
    if (*data,) == level.keys:
        columns += [data[key] for key in level.columns]
    elif not [key for key in data if key not in level.template]:
        columns += [data.get(key, MISSING) for key in level.columns]
    else:
        raise _Mismatch
    riders = {key: data[key] for key in level.riders if key in data}
    for key, inner in level.children.items():
        nested = data.get(key, {})
        has_own_names = any((getattr(nested, "_names", None) or ())[len(batch) :])
        if has_own_names and not inner.keeps_riders:  # A join would take them over.
            raise _Mismatch
        own = _sorted_out(inner, nested, batch + inner.extra, columns)
        if inner.keeps_riders and key in data:
            riders[key] = own
    if not level.keeps_riders:
        return None
    return riders if data is source else source._derive(riders, batch, source._names)


class Gathered:
    """A container or a dict, taken apart along the layout of some buffers.

    Args:
        buffers: Those of the container that the operand meets.
        source: The operand.
        batch: The batch size that its arrays start with.

    Attributes:
        columns: For each buffer, the operand's values. None if it has other keys or containers.
        riders: The operand without those.
    """

    __slots__ = ("_batch", "_buffers", "columns", "riders")

    def __init__(self, buffers: Buffers, source: Any, batch: Shape) -> None:
        self._buffers, self._batch = buffers, batch
        self.columns: list[list[Any]] | None = None
        in_tree: list[Any] = []
        try:
            self.riders = _sorted_out(buffers.layout.root, source, batch, in_tree)
        except _Mismatch:
            return
        self.columns = [[in_tree[at] for at in own] for own in buffers.layout.tree_positions]

    def joined(self) -> list[Array] | None:
        """Return the buffers, or None unless every column is an array that fits as it is."""
        if self.columns is None:
            return None
        buffers, batch = self._buffers, self._batch
        backend, layout = buffers.backend, buffers.layout
        try:
            for arrays, like, buffer in zip(self.columns, buffers.arrays, layout.buffers):
                cls, dtype, stop = type(like), like.dtype, 0
                for shape, count in buffer.groups:
                    full, start, stop = batch + shape, stop, stop + count
                    for x in arrays[start:stop]:
                        if type(x) is not cls and BY_TYPE.get(type(x)) is not backend:
                            return None
                        if x.shape != full or x.dtype != dtype:
                            return None
            return backend.join_columns(self.columns, layout.groups, len(batch))
        except ENTRY_FAULTS:  # They lie on several devices, or one is sparse or nested.
            return None

    def would_spread_gradients(self) -> bool:
        """Tell whether only some of the arrays for one buffer require a gradient."""
        requires_grad = self._buffers.backend.requires_grad
        return any(len(set(map(requires_grad, own))) > 1 for own in self.columns or ())

    def written_over_rows(self, index: Index, add: bool) -> list[Array] | None:
        """Return the buffers' rows at an index, as writing the operand would leave them.

        That takes values of any type, and a part of the keys. With `add`, the rest are zeros.
        """
        if self.columns is None:
            return None
        backend, layout = self._buffers.backend, self._buffers.layout
        rows = [transformed_array(array, index) for array in self._buffers.arrays]
        if add:
            rows = backend.full(rows, [tuple(x.shape) for x in rows], [0] * len(rows))
        present = {str(at): x for at, x in enumerate(Buffers(layout, backend, rows).made())}
        draft = plain_container(present, (index.shape, None, None, None))
        values = enumerate([value for own in self.columns for value in own])
        writer = Writer(draft, whole(index.shape))
        writer.write(draft, {str(at): value for at, value in values if value is not MISSING}, ())
        writer.commit()
        written = iter(draft._data.values())
        columns = [[next(written) for _ in own] for own in self.columns]
        return backend.join_columns(columns, layout.groups, len(index.shape))
