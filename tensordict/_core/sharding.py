"""Spreading the batch of a container over several devices."""

from typing import Any, TypeVar

from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.on_disk import OnDisk, PartsOnDisk
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._plan.index import plan_index
from tensordict._typing import Array, Path
from tensordict.backend._base import Backend
from tensordict.backend._registry import backend_of, imported_backends

N = TypeVar("N", bound=Node)


def sharding_backend(value: Any) -> Backend | None:
    """Return the backend that `value` is a sharding of, if it is one."""
    if value is None or isinstance(value, (str, int)):
        return None
    return next((backend for backend in imported_backends() if backend.is_sharding(value)), None)


def _array(array: Any, backend: Backend, sharding: Any, ndim: int | None) -> Array:
    if not isinstance(array, OnDisk) and backend_of(array) is backend:
        return backend.shard(array, sharding, ndim)
    shape = tuple(array.shape)

    def read(block: tuple[slice, ...]) -> Array:
        index = plan_index(shape, list(block))
        if isinstance(array, OnDisk):
            return array.read(index)
        source = backend_of(array)
        return source.to_numpy(source.index([array], index)[0])

    return backend.shard_blocks(read, shape, sharding, ndim)


def _entry(entry: Any, backend: Backend, sharding: Any, ndim: int, path: Path) -> Any:
    if isinstance(entry, Node):
        return sharded(entry, backend, sharding, ndim, path)
    try:
        entry = entry.source if isinstance(entry, PartsOnDisk) else entry
        if isinstance(entry, OnDisk) or not isinstance(entry, Entry):
            return _array(entry, backend, sharding, ndim)
        whole = [_array(array, backend, sharding, None) for array in entry._arrays([])]
        return entry._mapped(iter(whole), False)
    except ENTRY_FAULTS as error:
        raise at_key(error, path) from error


def sharded(
    node: N, backend: Backend, sharding: Any, ndim: int | None = None, path: Path = ()
) -> N:
    """Return the container with its first `ndim` dimensions, by default its batch, sharded.

    What is on the host or on disk is read block by block, and only for this process's devices.
    The result has no `device`, because one sharding does not fit every later batch size.
    """
    node = node._dense_if_lazy()
    ndim = len(node._shape) if ndim is None else ndim
    data = {k: _entry(v, backend, sharding, ndim, (*path, k)) for k, v in node._data.items()}
    result = node._derive(data, node._shape, node._names)
    result._device, result._backend = None, node._backend and backend
    return result
