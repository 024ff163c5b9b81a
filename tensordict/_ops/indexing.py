"""Reading and writing rows."""

from typing import Any, Generic, TypeVar

from tensordict._core.dispatch import map_elements
from tensordict._core.edit import Edit
from tensordict._core.indices import to_index
from tensordict._core.node import Node
from tensordict._core.write import Writer
from tensordict._ops.strict import check_same_keys
from tensordict._plan.index import Index
from tensordict._typing import MISSING

N = TypeVar("N", bound=Node)


class RowWrite:
    """A write at an index, which allocates the keys that are new unless it adds. See `Write`."""

    add = donate = non_blocking = False

    def __init__(self, root: Node, index: Index) -> None:
        self.root = root
        self.index = index

    def _writer(self, node: Node, edit: Edit | None = None) -> Writer:
        """Return a writer for the root, or for some of its entries, which act as all of them do."""
        writer = Writer(node, self.index, edit, self.add)
        writer.reached = [self.root]
        return writer

    def by_key(self, node: Node, value: Any) -> None:
        with Edit(node, value) as edit:
            writer = self._writer(node, None if self.add else edit)
            writer.write(node, writer.lined_up(node, value), ())
            writer.commit(donate=self.donate)


class ExistingWrite(RowWrite):
    """A write of entries that are lined up already, which raises for a key that is new."""

    def __init__(self, root: Node, index: Index, non_blocking: bool) -> None:
        self.root = root
        self.index = index
        self.non_blocking = non_blocking

    def by_key(self, node: Node, value: Any) -> None:
        writer = self._writer(node)
        writer.write_existing(node, value)
        writer.commit(self.non_blocking)


class NumberWrite(RowWrite):
    """A write of one number into every array, also into those without rows."""

    def by_key(self, node: Node, value: Any) -> None:
        writer = self._writer(node)
        writer.fills_unbatched = True
        writer.write(node, value, ())
        writer.commit()


def write_rows(node: Node, index: Any, value: Any) -> None:
    """Do `node[index] = value`."""
    node._holding.write(node, value, RowWrite(node, to_index(node._shape, index)))


class At(Generic[N]):
    """The helper behind `td.at[index]`."""

    def __init__(self, node: N, index: Any = MISSING) -> None:
        self._node = node
        self._index = index
        # Under torch.compile, `index is MISSING` would fix the bounds of a slice.
        self._has_index = isinstance(index, (slice, tuple)) or index is not MISSING

    def __getitem__(self, index: Any) -> "At[N]":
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
        write = RowWrite(node, plan)
        write.add, write.donate = add, donate
        node._holding.write(node, value, write)
        return node
