"""CuPy as a backend."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import cupy
import numpy as np
from array_api_compat import cupy as xp

from tensordict.backend import (
    BackendError,
    Index,
    any_overlap,
    numbers_to_numpy,
    overlaps_any,
    overlaps_itself,
)
from tensordict_numpy import NumpyLikeBackend

Array = Any
Shape = tuple[int, ...]


def _by_device(
    anchors: list[Array], call: Callable[..., list[Array]], *columns: Any
) -> list[Array]:
    """Run `call(*columns)` once for each device, with that device current, as CuPy's kernels need.

    `anchors` has one array for each result, and decides its device. A column that is a list has one
    item for each anchor, and is split by device. Any other column is passed unchanged.
    """
    groups: dict[int, list[int]] = {}
    for place, anchor in enumerate(anchors):
        groups.setdefault(anchor.device.id, []).append(place)
    results: list[Array] = [None] * len(anchors)
    for device, places in groups.items():
        parts = [[c[place] for place in places] if isinstance(c, list) else c for c in columns]
        with cupy.cuda.Device(device):
            for place, result in zip(places, call(*parts)):
                results[place] = result
    return results


def _span_of(array: Array) -> tuple[int, int]:
    """Return the addresses between which the elements of an array lie."""
    if array.flags.c_contiguous or not array.size:
        return array.data.ptr, array.data.ptr + array.nbytes
    start, stop = cupy.byte_bounds(array)
    return start, stop


def _has_atomic_add(dtype: Any) -> bool:
    return bool(dtype == np.float16 or (dtype.kind in "iuf" and dtype.itemsize >= 4))


class CupyBackend(NumpyLikeBackend):
    """The backend of CuPy arrays, which is NumPy's counterpart on CUDA devices."""

    array_types = (cupy.ndarray,)
    takes_device_indices = True

    def __init__(self) -> None:
        super().__init__("cupy", xp, cupy)

    def is_device(self, value: object) -> bool:
        return isinstance(value, cupy.cuda.Device)

    def device(self, name: str) -> Any:
        kind, _, number = name.partition(":")
        if kind != "cuda" or not (number or "0").isdigit():
            raise BackendError(
                f"The cupy backend has no device {name!r}. Use 'cuda' or 'cuda:0', "
                "or the numpy backend for the CPU."
            )
        return cupy.cuda.Device(int(number) if number else None)

    def device_name(self, device: Any) -> str:
        return f"cuda:{device.id}"

    def is_on_accelerator(self, array: Array) -> bool:
        return True

    def is_capturing(self) -> bool:
        return bool(cupy.cuda.get_current_stream().is_capturing())

    def on_device(self, device: Any) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(device)  # type: ignore[no-any-return]

    def counterpart(self, device: str) -> str:
        return "numpy" if device.startswith("cpu") else self.name

    def to_device(self, arrays: list[Array], device: Any, non_blocking: bool | None) -> list[Array]:
        if all(x.device.id == device.id for x in arrays):
            return arrays
        with device:
            moved = [x if x.device.id == device.id else x.copy() for x in arrays]
            if not non_blocking:
                device.synchronize()
        return moved

    def from_python(self, value: Any, device: Any = None) -> Array:
        return self.from_numpy(numbers_to_numpy(value), device)

    def from_numpy(self, array: Array, device: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise BackendError("Moving to a CUDA device needs a copy. Use copy=None.")
        with cupy.cuda.Device() if device is None else device:
            # Without blocking, a write to the source could overtake the copy.
            return cupy.asarray(array, order="C", blocking=True)

    def to_numpy(self, array: Array, copy: bool | None = None) -> Array:
        if copy is False:
            raise BackendError("Leaving a CUDA device needs a copy. Use copy=None.")
        return np.asarray(array.get())

    def from_dlpack(self, array: Array, copy: bool) -> Array:
        shared = cupy.from_dlpack(array)
        return self.copy([shared])[0] if copy else shared

    def reshape(self, arrays: list[Array], ndim: int, shape: Shape) -> list[Array]:
        try:
            return self.view(arrays, ndim, shape)
        except BackendError:
            return _by_device(arrays, super().reshape, arrays, ndim, shape)

    def positions_for(self, array: Array, positions: tuple[Array, ...]) -> tuple[Array, ...]:
        if self.is_capturing() and any(isinstance(rows, np.ndarray) for rows in positions):
            # The graph would copy, at each launch, from memory that has been reused since.
            raise BackendError(
                "An index on the host cannot be used while a CUDA graph is being captured. "
                "Use a CuPy array as the index."
            )
        with array.device:  # Nothing else writes to the host's arrays, so this need not wait.
            return tuple([cupy.asarray(rows) for rows in positions])

    def take(self, arrays: list[Array], at: int, positions: tuple[Array, ...]) -> list[Array]:
        return _by_device(arrays, super().take, arrays, at, positions)

    def address(self, array: Array, storage: bool) -> int:
        return int(array.data.mem.ptr if storage else array.data.ptr)

    def identity(self, array: Array) -> Any:
        return array.data.ptr, array.shape, array.strides, array.dtype

    def may_overlap(self, arrays: list[Array]) -> bool:
        return any_overlap(map(_span_of, arrays))

    def independent(self, arrays: list[Array], values: list[Any]) -> list[Any]:
        is_written = overlaps_any(map(_span_of, arrays))
        return [
            value.copy() if self.owns(value) and is_written(_span_of(value)) else value
            for value in values
        ]

    def add_at(self, target: Array, key: tuple[Any, ...], value: Any) -> None:
        if target.dtype.kind == "c":
            self.add_at(target.real, key, value.real)
            self.add_at(target.imag, key, value.imag)
        elif _has_atomic_add(target.dtype):
            cupy.add.at(target, key, value)
        else:
            wide = target.astype(np.int32 if target.dtype.kind in "biu" else np.float32)
            cupy.add.at(wide, key, value.astype(wide.dtype) if self.owns(value) else value)
            target[...] = wide.astype(target.dtype)

    def check_writable(self, arrays: list[Array]) -> None:
        for x in arrays:
            if overlaps_itself(x):
                raise BackendError(
                    "Elements of the array share memory, as after expand. Write into a clone()."
                )

    def write(
        self,
        arrays: list[Array],
        index: Index,
        values: list[Any],
        *,
        add: bool = False,
        donate: bool = False,
    ) -> list[Array]:
        write = super().write
        values = [
            self.to_device([value], x.device, None)[0] if isinstance(value, cupy.ndarray) else value
            for x, value in zip(arrays, values)
        ]
        return _by_device(arrays, lambda x, v: write(x, index, v, add=add), arrays, values)

    def stack(self, groups: list[list[Array]], dim: int) -> list[Array]:
        return _by_device([group[0] for group in groups], super().stack, groups, dim)

    def concat(self, groups: list[list[Array]], dim: int) -> list[Array]:
        return _by_device([group[0] for group in groups], super().concat, groups, dim)

    def full(self, like: list[Array], shapes: list[Shape], values: list[Any]) -> list[Array]:
        def make(models: list[Array], sizes: list[Shape], numbers: list[Any]) -> list[Array]:
            return [cupy.full(s, v, x.dtype) for x, s, v in zip(models, sizes, numbers)]

        return _by_device(like, make, like, shapes, values)

    def copy(self, arrays: list[Array]) -> list[Array]:
        return _by_device(arrays, super().copy, arrays)

    def astype(self, arrays: list[Array], dtype: Any) -> list[Array]:
        return _by_device(arrays, super().astype, arrays, dtype)

    def elementwise(self, name: str, *operands: Any) -> list[Array]:
        anchors = next(column for column in operands if isinstance(column, list))
        return _by_device(anchors, super().elementwise, name, *operands)

    def special(self, name: str, on_number: Callable[[float], float]) -> Any:
        from cupyx.scipy import special

        return getattr(special, name)

    def reduce(
        self, name: str, arrays: list[Array], dims: tuple[Shape, ...], keep: bool, *args: Any
    ) -> list[Array]:
        reduce = super().reduce
        return _by_device(
            arrays, lambda x, d: reduce(name, x, tuple(d), keep, *args), arrays, list(dims)
        )
