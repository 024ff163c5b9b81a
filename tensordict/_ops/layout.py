"""Memory layouts: contiguous arrays, torch's memory formats, and pinned memory."""

from typing import Any

from tensordict._errors import BackendError
from tensordict._plan.dims import numel
from tensordict._typing import Array
from tensordict.backend._base import Backend

# For each of torch's memory formats and each rank that it affects, the dimensions in memory order.
_FORMATS: dict[str, dict[int, tuple[int, ...]]] = {
    "preserve_format": {},
    "contiguous_format": {4: (0, 1, 2, 3), 5: (0, 1, 2, 3, 4)},
    "channels_last": {4: (0, 2, 3, 1)},
    "channels_last_3d": {5: (0, 2, 3, 4, 1)},
}


def row_major(backend: Backend, arrays: list[Array], canonical: bool) -> list[Array]:
    """Return contiguous arrays. `canonical` also resets the strides of dimensions of size 1."""
    arrays = backend.contiguous(arrays)
    return [_restrided(backend, x) for x in arrays] if canonical else arrays


def _restrided(backend: Backend, array: Array) -> Array:
    shape = tuple(array.shape)
    if all(size > 1 for size in shape):
        return array
    flat = backend.reshape([array], len(shape), (numel(shape),))
    # One element can have any stride, which a view would keep.
    return backend.reshape(flat if numel(shape) > 1 else backend.concat([flat], 0), 1, shape)[0]


def in_format(backend: Backend, arrays: list[Array], memory_format: Any) -> list[Array]:
    """Return the arrays in one of torch's memory formats, which is an object or its name."""
    orders = _FORMATS.get(str(memory_format).rpartition(".")[2])
    if orders is None:
        raise BackendError(
            f"There is no memory format {memory_format!r}. Use one of {list(_FORMATS)}."
        )
    results = []
    for array in arrays:
        order = orders.get(array.ndim)
        if order is not None:
            stored = backend.contiguous(backend.permute([array], order))
            (array,) = backend.permute(stored, tuple([order.index(d) for d in range(len(order))]))
        results.append(array)
    return results


def pinned(backend: Backend, arrays: list[Array], num_threads: int | None) -> list[Array]:
    """Copy the arrays to page-locked memory, on `num_threads` threads if that is given."""
    if not num_threads:
        return backend.pin_memory(arrays)
    from concurrent.futures import ThreadPoolExecutor  # Slow to import.

    with ThreadPoolExecutor(num_threads) as pool:
        return list(pool.map(lambda array: backend.pin_memory([array])[0], arrays))
