"""Reading and writing rows."""

from typing import Any, Generic, TypeVar

from tensordict._core.dispatch import map_arrays
from tensordict._core.edit import Edit
from tensordict._core.indices import to_index
from tensordict._core.node import Node
from tensordict._core.write import Writer
from tensordict._typing import MISSING

N = TypeVar("N", bound=Node)


def write_rows(node: Node, index: Any, value: Any, add: bool = False, donate: bool = False) -> None:
    """Do `node[index] = value`, or add `value` to those rows."""
    plan = to_index(node._shape, index)
    with Edit(node, value) as edit:
        writer = Writer(node, plan, None if add else edit, add)
        writer.write(node, writer.lined_up(node, value), ())
        writer.commit(donate=donate)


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

    def set(self, value: Any, *, donate: bool = False) -> N:
        """Return a copy of the container with `value` at the index.

        With `donate=True` there is no copy: the container itself is updated and returned, at a
        cost that does not grow with its size. On JAX its old arrays are deleted, so nothing else
        may use them afterwards.
        """
        return self._write(value, False, donate)

    def add(self, value: Any, *, donate: bool = False) -> N:
        """Like `set`, but add `value`, once for each time that the index selects a row."""
        return self._write(value, True, donate)

    def _write(self, value: Any, add: bool, donate: bool) -> N:
        if not self._has_index:
            raise TypeError("Say which rows to write: td.at[index].set(value).")
        node = self._node
        if not donate:
            node = map_arrays(node, lambda b, arrays: b.copy(arrays) if b.mutable else arrays)
        write_rows(node, self._index, value, add, donate)
        return node
