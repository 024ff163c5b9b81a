"""Spreading the batch of a container over several devices."""

from collections.abc import Callable
from typing import Any, TypeVar

from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._plan.index import Index, plan_index
from tensordict._typing import Array, Path, Shape
from tensordict.backend._base import Backend
from tensordict.backend._registry import backend_of, imported_backends

N = TypeVar("N", bound=Node)


def sharding_backend(value: Any) -> Backend | None:
    """Return the backend that `value` is a sharding of, if it is one."""
    if value is None or isinstance(value, (str, int)):
        return None
    return next((backend for backend in imported_backends() if backend.is_sharding(value)), None)


class _Sharding:
    """One call of `sharded`, on a batch of `ndim` dimensions."""

    def __init__(self, backend: Backend, sharding: Any, ndim: int) -> None:
        self.backend = backend
        self.sharding = sharding
        self.ndim = ndim

    def _blocks(self, shape: Shape, read: Callable[[Index], Array], ndim: int | None) -> Array:
        def read_block(block: tuple[slice, ...]) -> Array:
            return read(plan_index(shape, list(block)))

        return self.backend.shard_blocks(read_block, shape, self.sharding, ndim)

    def _array(self, array: Array, ndim: int | None) -> Array:
        source = backend_of(array)
        if source is self.backend:
            return source.shard(array, self.sharding, ndim)
        return self._blocks(
            tuple(array.shape), lambda index: source.to_numpy(source.index([array], index)[0]), ndim
        )

    def whole(self, array: Array) -> Array:
        return self._array(array, None)

    def in_blocks(self, shape: Shape, read: Callable[[Index], Array]) -> Array:
        return self._blocks(shape, read, self.ndim)

    def entry(self, entry: Any, path: Path) -> Any:
        if isinstance(entry, Node):
            return self.container(entry, path)
        try:
            if isinstance(entry, Entry):
                return entry._sharded(self)
            return self._array(entry, self.ndim)
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error

    def container(self, node: N, path: Path) -> N:
        node = node._dense_if_lazy()
        data = {key: self.entry(entry, (*path, key)) for key, entry in node._data.items()}
        result = node._derive(data, node._shape, node._names)
        result._device, result._backend = None, node._backend and self.backend
        return result


def sharded(node: N, backend: Backend, sharding: Any) -> N:
    """Return the container with its batch dimensions sharded.

    What is on the host or on disk is read block by block, and only for this process's devices.
    The result has no `device`, because one sharding does not fit every later batch size.
    """
    return _Sharding(backend, sharding, len(node._shape)).container(node, ())
