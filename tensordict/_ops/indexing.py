"""Reading and writing rows."""

from __future__ import annotations  # torch.compile cannot evaluate those of inner functions.

from typing import Any, Generic, TypeVar

from tensordict._core.dispatch import map_elements
from tensordict._core.edit import Edit
from tensordict._core.indices import to_index
from tensordict._core.node import Node
from tensordict._core.write import Writer
from tensordict._ops.strict import check_same_keys
from tensordict._plan.index import Index, whole
from tensordict._typing import MISSING

N = TypeVar("N", bound=Node)


def write_rows(node: Node, index: Any, value: Any) -> None:
    """Do `node[index] = value`."""
    _write_at(node, to_index(node._shape, index), value, add=False, donate=False)


def _write_at(node: Node, plan: Index, value: Any, *, add: bool, donate: bool) -> None:
    def write(target: Node, rows: Any) -> None:
        with Edit(target, rows) as edit:
            writer = Writer(target, plan, None if add else edit, add)
            writer.write(target, writer.lined_up(target, rows), ())
            writer.commit(donate=donate)

    node._holding.write(node, write, value, plan, add)


def write_existing(node: Node, plan: Index, source: Any, non_blocking: bool) -> None:
    """Write entries that are lined up already, and raise for a key that the container lacks."""

    def write(target: Node, rows: Any) -> None:
        writer = Writer(target, plan)
        writer.write_existing(target, rows)
        writer.commit(non_blocking)

    node._holding.write(node, write, source, plan, False)


def write_zeros(node: Node) -> None:
    """Do `node.zero_()`."""
    plan = whole(node._shape)

    def write(target: Node, zero: int) -> None:
        writer = Writer(target, plan)
        writer.fills_unbatched = True
        writer.write(target, zero, ())
        writer.commit()

    node._holding.write(node, write, 0, plan, False)


class At(Generic[N]):
    """The helper behind `td.at[index]`."""

    def __init__(self, node: N, index: Any = MISSING) -> None:
        self._node = node
        self._index = index
        # Under torch.compile, `index is MISSING` would fix the bounds of a slice.
        self._has_index = isinstance(index, (slice, tuple)) or index is not MISSING

    def __getitem__(self, index: Any) -> At[N]:
        if self._has_index:
            raise TypeError("Index `at` once, with a tuple for several dimensions: td.at[i, j].")
        return At(self._node, index)

    def set(self, value: Any, *, donate: bool = False, strict: bool = False) -> N:
        """Return a copy of the container with `value` at the index.

        With `donate=True` there is no copy: the container itself is updated and returned, at a
        cost that does not grow with its size. On JAX its old arrays are deleted, so nothing else
        may use them afterwards.

        With `strict=True`, `value` must have exactly the container's keys, and one `KeyError`
        lists all that are missing or unknown. Only an `UnbatchedTensor`, and non-tensor data that
        is one value for the whole batch, may be left out.
        """
        return self._write(value, add=False, donate=donate, strict=strict)

    def add(self, value: Any, *, donate: bool = False, strict: bool = False) -> N:
        """Like `set`, but add `value`, once for each time that the index selects a row.

        Non-tensor data stays as it is, so `strict` does not ask for it.
        """
        return self._write(value, add=True, donate=donate, strict=strict)

    def _write(self, value: Any, *, add: bool, donate: bool, strict: bool) -> N:
        if not self._has_index:
            raise TypeError("Say which rows to write: td.at[index].set(value).")
        node = self._node
        plan = to_index(node._shape, self._index)
        if strict:
            writer = Writer(node, plan, add=add)
            value = writer.lined_up(node, value)
            check_same_keys(writer, value)
        if not donate:
            node = map_elements(node, lambda b, arrays: b.copy(arrays) if b.mutable else arrays)
        _write_at(node, plan, value, add=add, donate=donate)
        return node
