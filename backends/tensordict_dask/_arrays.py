"""Dask's devices, dtypes and transfers. Its blocks are NumPy arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from array_api_compat.dask import array as xp

from tensordict.backend import Backend, BackendError, get_backend, numbers_to_numpy

Array = Any
Shape = tuple[int, ...]
HOST = get_backend("numpy")


def shape_of(array: Array) -> Shape:
    """Return the shape of an array, or raise if Dask does not know it."""
    shape: Shape = array.shape
    if any(size != size for size in shape):
        raise BackendError(
            f"Dask does not know the shape of this array, {list(shape)}. "
            "Call compute_chunk_sizes() on it first."
        )
    return shape


def constant(shape: Shape, value: Any, dtype: Any) -> Array:
    """Return an array of one value, which takes no memory until it is computed."""
    return da.full(shape, value, dtype=dtype, chunks=-1 if 0 in shape else "auto")


def _inspected(check: Callable[[Array], None], block: Array) -> Array:
    check(np.asarray(block))
    return block


class DaskArrays(Backend):
    """The half of the Dask backend that describes arrays."""

    array_types = (da.Array,)
    mutable = False  # An assignment changes one array's graph, which no other array sees.
    is_lazy = True

    def __init__(self) -> None:
        super().__init__("dask", xp)

    def address(self, array: Array, storage: bool) -> int:
        raise BackendError("A Dask array has no memory yet. Compute it with to_backend('numpy').")

    def is_device(self, value: object) -> bool:
        return False

    def device(self, name: str) -> Any:
        if name not in ("cpu", "cpu:0"):
            raise BackendError(
                f"The dask backend has no device {name!r}. Use 'cpu', or another backend."
            )
        return "cpu"

    def device_name(self, device: Any) -> str:
        return "cpu"

    def device_of(self, array: Array) -> Any:
        return "cpu"

    current_device = device_of

    def to_device(self, arrays: list[Array], device: Any, non_blocking: bool | None) -> list[Array]:
        return arrays

    def dtype(self, name: str) -> Any:
        return HOST.dtype(name)

    def dtype_name(self, dtype: Any) -> str | None:
        return HOST.dtype_name(dtype)

    def from_python(self, value: Any, device: Any = None) -> Array:
        return self.from_numpy(numbers_to_numpy(value))

    def from_numpy(self, array: Array, device: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise BackendError(
                "A Dask array cannot share memory with a writable array. "
                "Use copy=None to allow a copy."
            )
        # from_array copies. Without a name, it would also hash the values.
        return da.from_array(np.asarray(array), "auto" if array.size else -1, name=False)

    def to_numpy(self, array: Array, copy: bool | None = None) -> Array:
        if copy is False:
            raise BackendError("A Dask array has no memory to share. Use copy=None.")
        return np.asarray(array.compute())

    def evaluate(self, arrays: list[Array]) -> list[Array]:
        return [np.asarray(result) for result in dask.compute(*arrays)]

    def checked(self, array: Array, check: Callable[[Array], None]) -> Array:
        return array.map_blocks(partial(_inspected, check), meta=array)
