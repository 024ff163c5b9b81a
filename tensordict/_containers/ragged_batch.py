"""Containers of nested tensors whose ragged dimension is a batch dimension, of size -1."""

from collections.abc import Mapping
from itertools import islice
from operator import is_
from types import MappingProxyType
from typing import Any

from tensordict._containers.lazy import LazyStackedTensorDict
from tensordict._core.node import Node
from tensordict._core.resize import refitted
from tensordict._core.transform import unbind
from tensordict._entries.base import Entry, content, holds_objects
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged
from tensordict._entries.stacked import Stacked
from tensordict._errors import ShapeError
from tensordict._keys import misfit
from tensordict._ops.regroup import as_nested
from tensordict._plan.dims import numel, to_names
from tensordict._typing import Path, Shape


class RaggedBatch(LazyStackedTensorDict):
    """A lazy stack of rows of different lengths, whose arrays are read as nested tensors.

    Attributes:
        _layout: The layout of the framework's nested tensors that the stack was built from, if any.
        _buffers: For each key, the members' arrays and the buffer that they are views of. The
            mapping is keyed by the `id` of the first array. A read returns a nested tensor over
            that same buffer, so that writing into it changes the members.
    """

    _layout: str | None = None
    _buffers: Mapping[int, tuple[list[Any], Parts]] = MappingProxyType({})

    def __reduce__(self) -> tuple[Any, ...]:
        return (*super().__reduce__(), {"_layout": self._layout})

    def to_dict(self, **options: Any) -> Any:
        return self.densify(self._layout).to_dict(**options)

    def contiguous(self, *, canonical: bool = False, inplace: bool = False) -> Any:
        rows = self._restacked([row.contiguous(canonical=canonical) for row in self.tensordicts])
        return self._become(rows) if inplace else rows

    def to_tensordict(self, *, retain_none: bool | None = None) -> Any:
        rows = [row.to_tensordict(retain_none=retain_none) for row in self.tensordicts]
        return self._restacked(rows)

    def _restacked(self, members: list[Any]) -> Any:
        result = super()._restacked(members)
        result._layout = self._layout
        if id(result._first_model()) in self._buffers:  # Do not keep unused buffers alive.
            result._buffers = self._buffers
        return result

    def _planned(self, plan: Any) -> Any:
        result = super()._planned(plan)
        if isinstance(result, RaggedBatch):
            result._layout = self._layout
        return result

    def _stacked(self, key: str, entries: list[Any]) -> Any:
        if self._stack_dim or not self._members[0]._shape:
            return super()._stacked(key, entries)
        if holds_objects(entries[0]):  # Each row gives its one value, or the list of them.
            return NonTensor.column([content(entry) for entry in entries], (len(entries),))
        if isinstance(entries[0], Entry):
            return super()._stacked(key, entries)
        views, parts = self._buffers.get(id(entries[0]), ([], None))
        if parts is not None and len(views) == len(entries) and all(map(is_, views, entries)):
            return Ragged._public_class._of(parts, (len(entries),), self._layout)
        return as_nested(Stacked(entries, 0, list), self._layout)


def _distribute(items: list[Any], members: list[Any], path: Path) -> None:
    counts = [numel(member._shape) for member in members]
    if len(items) != sum(counts):
        raise misfit(path, (len(items),), (sum(counts),))
    rest = iter(items)
    for member, count in zip(members, counts):
        member.set(path, NonTensor.column(list(islice(rest, count)), member._shape))


def ragged_batch(
    rows: Node, shape: Shape, names: Any, columns: Mapping[Path, list[Any]] | None = None
) -> RaggedBatch:
    """Give `rows`, which has one batch dimension, the batch size `shape`, whose second size is -1.

    `columns` adds non-tensor entries. Each lists the values of all the elements, row after row.
    """
    found = {
        (*path, key): entry
        for path, node in rows._tree()
        for key, entry in node._data.items()
        if isinstance(entry, Ragged)
    }
    if not found or not shape[0]:
        raise ShapeError(
            f"Batch size {list(shape)} needs at least one row and one nested tensor, which gives "
            "the lengths of the rows. Use a size that is not negative."
        )
    first = next(iter(found.values()))
    lengths = first._parts().sizes[:, 0].tolist()
    members = [
        refitted(row, (length, *shape[2:]), ()) for row, length in zip(unbind(rows, 0), lengths)
    ]
    for path, items in (columns or {}).items():
        _distribute(items, members, path)
    result = RaggedBatch._of(members, 0)
    result._shape, result._layout = shape, first._native
    views = {path: [member._find(path) for member in members] for path in found}
    result._buffers = {id(own[0]): (own, found[path]._parts()) for path, own in views.items()}
    result._rename(to_names(names, shape))
    return result


Node._ragged_batch = staticmethod(ragged_batch)
