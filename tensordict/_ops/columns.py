"""Joining the entries of one container into one array."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from tensordict._core.dispatch import sole_backend
from tensordict._core.join import joined_shape
from tensordict._core.node import Public
from tensordict._entries.base import Entry
from tensordict._errors import BackendError, EntryError, KeyMismatchError, ShapeError
from tensordict._keys import show, to_key, to_path
from tensordict._ops.mapping import MappingOps
from tensordict._plan.dims import to_dim
from tensordict._typing import Array, NestedKey

Order = bool | Iterable[NestedKey] | None


def _joined(keys: Sequence[NestedKey], arrays: list[Any], dim: int, stack: bool) -> Array:
    """Stack or concatenate the entries at `keys`, or raise and name the one at fault."""
    for key, array in zip(keys, arrays):
        if isinstance(array, Entry):
            raise EntryError(f"Cannot join {show(to_path(key))}, which is not a plain array.")
    backend = sole_backend(arrays)
    if backend is None:
        raise BackendError("A join needs at least one array, and all on one backend.")
    first = tuple(arrays[0].shape)
    dim = to_dim(dim, first, int(stack))
    for key, array in zip(keys, arrays):
        if array.shape == first:
            continue
        path = to_path(key)
        try:
            joined_shape([first, tuple(array.shape)], dim, stack, path)
        except ShapeError:
            raise ShapeError(
                f"Cannot join {show(to_path(keys[0]))} of shape {list(first)} and {show(path)} "
                f"of shape {list(array.shape)} along dim {dim}. Reshape one, or use pack()."
            ) from None
    return (backend.stack if stack else backend.concat)([arrays], dim)[0]


class ColumnOps(MappingOps):
    """`cat` and `stack` across keys. `dim` counts all the dimensions of the arrays."""

    def _all_joined(self, dim: int, order: Order, out: Any, stack: bool) -> Array:
        leaves = dict(self.items(True, True, sort=order is True))
        if order is not None and not isinstance(order, bool):
            own, paths = [to_path(key) for key in leaves], [to_path(key) for key in order]
            if sorted(own) != sorted(paths):
                raise KeyMismatchError(f"sorted must list each of {own} once, got {paths}.")
            leaves = {key: leaves[key] for key in map(to_key, paths)}
        joined = _joined(list(leaves), list(leaves.values()), dim, stack)
        if out is None:
            return joined
        if tuple(out.shape) != tuple(joined.shape):
            raise ShapeError(f"out has shape {list(out.shape)}. Give it {list(joined.shape)}.")
        if not sole_backend([out]).mutable:  # type: ignore[union-attr]
            raise BackendError("out cannot be written, because its arrays are immutable. Drop it.")
        box: Any = self._derive({"out": out}, (), None, Public.dense)
        box.set_("out", joined)
        return out

    def _replace_joined(
        self, keys: Any, out_key: NestedKey, dim: int, keep: bool, stack: bool
    ) -> Self:
        paths, target = [to_path(key) for key in keys], to_path(out_key)
        arrays = []
        for path in paths:
            holder = self._holder(path)
            arrays.append(holder._exposed(holder._data[path[-1]]))
        joined = _joined(paths, arrays, dim, stack)
        dropped = [] if keep else [path for path in dict.fromkeys(paths) if path != target]
        for path in dropped:
            self._holder(path)._check_unlocked(path)
        self.set(to_key(target), joined)
        for path in dropped:
            self.pop(path, None)  # The result may have replaced the container that held it.
        return self

    def cat_from_tensordict(self, dim: int = 0, *, sorted: Order = None, out: Any = None) -> Array:
        """Concatenate all the arrays into one.

        Args:
            dim: A dimension of the arrays.
            sorted: True takes them in alphabetical order, and a list of all the keys in its own.
            out: An array to write the result into.
        """
        return self._all_joined(dim, sorted, out, stack=False)

    def stack_from_tensordict(
        self, dim: int = 0, *, sorted: Order = None, out: Any = None
    ) -> Array:
        """Stack all the arrays into one. See `cat_from_tensordict`."""
        return self._all_joined(dim, sorted, out, stack=True)

    def cat_tensors(
        self, *keys: NestedKey, out_key: NestedKey, dim: int = 0, keep_entries: bool = False
    ) -> Self:
        """Concatenate entries into the entry `out_key`, and remove them unless `keep_entries`."""
        return self._replace_joined(keys, out_key, dim, keep_entries, stack=False)

    def stack_tensors(
        self, *keys: NestedKey, out_key: NestedKey, dim: int = 0, keep_entries: bool = False
    ) -> Self:
        """Stack entries into the entry `out_key`, and remove them unless `keep_entries`."""
        return self._replace_joined(keys, out_key, dim, keep_entries, stack=True)
