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
    """A write at an index, as the `Write` protocol of `_entries/holding.py`.

    It allocates an entry for each new key, unless `add` is set.
    """

    add = donate = non_blocking = False

    def __init__(self, root: Node, index: Index) -> None:
        self.root = root
        self.index = index

    def _writer(self, node: Node, edit: Edit | None = None) -> Writer:
        """Return a writer for `node`, which is the root or holds some of the root's entries."""
        writer = Writer(node, self.index, edit, self.add)
        writer.reached = [self.root]
        return writer

    def by_key(self, node: Node, value: Any) -> None:
        with Edit(node, value) as edit:
            writer = self._writer(node, None if self.add else edit)
            writer.write(node, writer.lined_up(node, value), ())
            writer.commit(donate=self.donate)


class ExistingWrite(RowWrite):
    """A write of values that are already broadcast to the index. A new key raises an error."""

    def __init__(self, root: Node, index: Index, non_blocking: bool) -> None:
        self.root = root
        self.index = index
        self.non_blocking = non_blocking

    def by_key(self, node: Node, value: Any) -> None:
        writer = self._writer(node)
        writer.write_existing(node, value)
        writer.commit(self.non_blocking)


class NumberWrite(RowWrite):
    """A write of one number into every array, including unbatched arrays."""

    def by_key(self, node: Node, value: Any) -> None:
        writer = self._writer(node)
        writer.fills_unbatched = True
        writer.write(node, value, ())
        writer.commit()


def write_rows(node: Node, index: Any, value: Any) -> None:
    """Do `node[index] = value`."""
    node._holding.write(node, value, RowWrite(node, to_index(node._shape, index)))


class At(Generic[N]):
    """The object that `td.at[index]` returns. Its methods return updated copies of `td`."""

    def __init__(self, node: N, index: Any = MISSING) -> None:
        self._node = node
        self._index = index
        # Under torch.compile, `index is MISSING` would fix the bounds of a slice.
        self._has_index = isinstance(index, (slice, tuple)) or index is not MISSING

    def __getitem__(self, index: Any) -> "At[N]":
        if self._has_index:
            raise TypeError(
                "td.at can be indexed only once. Write td.at[i, j] instead of td.at[i][j]."
            )
        return At(self._node, index)

    def set(self, value: Any, *, donate: bool = False, strict: bool = False) -> N:
        """Return a copy of the container with `value` written at the index.

        Args:
            value: A container, a dict, an array or a number, as in `td[index] = value`.
            donate: Update and return the container itself instead of a copy. The cost then does
                not depend on the size of the container. On JAX, this deletes the container's old
                arrays, so you must not use other references to them afterwards.
            strict: Require `value` to have exactly the keys of the container. One `KeyError` lists
                all the missing and unexpected keys. You may still omit an `UnbatchedTensor`, and
                non-tensor data that has one value for the whole batch.

        Example:
            >>> td = TensorDict(x=np.array([1, 2, 3]), batch_size=[3])
            >>> td.at[0].set(9)["x"]
            array([9, 2, 3])
        """
        return self._write(value, add=False, donate=donate, strict=strict)

    def add(self, value: Any, *, donate: bool = False, strict: bool = False) -> N:
        """Return a copy of the container with `value` added at the index.

        If the index selects a row several times, `value` is added each time. Non-tensor data is not
        changed, so `strict` does not require it. The arguments are those of `set`.

        Example:
            >>> td = TensorDict(x=np.array([1, 2, 3]), batch_size=[3])
            >>> td.at[[0, 0]].add(10)["x"]
            array([21,  2,  3])
        """
        return self._write(value, add=True, donate=donate, strict=strict)

    def _write(self, value: Any, *, add: bool, donate: bool, strict: bool) -> N:
        if not self._has_index:
            raise TypeError("td.at needs an index that selects the rows: td.at[index].set(value).")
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
