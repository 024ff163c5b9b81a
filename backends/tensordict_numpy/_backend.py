"""NumPy as a backend."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tensordict.backend import (
    BackendError,
    Groups,
    Index,
    MemoryMap,
    any_overlap,
    numbers_to_numpy,
    overlaps_any,
    overlaps_itself,
)
from tensordict_numpy import _columns, _random, _runs
from tensordict_numpy._in_place import may_fail_on_values, ufunc_for, update_each
from tensordict_numpy._like import Array, NumpyLikeBackend

_LARGEST_ITEM = 2**31
_EXTREMES = {"argmax": np.maximum, "argmin": np.minimum, "max": np.maximum, "min": np.minimum}
_SEGMENT_BLOCK = 1 << 16
_DOUBLED = {np.dtype("float32"): "float64", np.dtype("complex64"): "complex128"}


def _root(array: Array) -> Any:
    """Return the array that owns the memory, or None if something else does."""
    base = array.base
    if base is None:
        return array
    return _root(base) if isinstance(base, np.ndarray) else None


@lru_cache(256)
def _opaque(size: int) -> Any:
    """Return a dtype whose items are `size` raw bytes."""
    return np.dtype(f"V{size}")


def _full(shape: tuple[int, ...], value: Any, dtype: Any) -> Array:
    """Make a constant array. A large one is aligned, so that JAX can take it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    if size < 1 << 22:
        return np.full(shape, value, dtype)
    memory = np.empty(size + 64, np.uint8)
    array = memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
    array.fill(value)
    return array


def _for_summing(array: Array) -> Array:
    """Widen 32-bit floats to 64 bits. Adding a million of them one by one would be 1% off."""
    return array.astype(_DOUBLED.get(array.dtype, array.dtype), copy=False)


def _reduced_by_segment(name: str, array: Array, ids: Array, count: int) -> Array:
    prepare, combine = (_for_summing, np.add) if name == "sum" else (np.asarray, np.maximum)
    result = np.zeros((count, *array.shape[1:]), prepare(array[:0]).dtype)
    if name == "max":
        result[ids] = array  # Any of a segment's rows will do as the start.
    width = math.prod(array.shape[1:])
    height = max(_SEGMENT_BLOCK // max(width, 1), 1)
    with np.errstate(invalid="ignore"):
        for start in range(0, len(ids), height):
            rows = slice(start, start + height)
            places = ids[rows, None] * width + np.arange(width)  # `at` is quick only for vectors.
            combine.at(result.ravel(), places.ravel(), prepare(array[rows]).ravel())
    return result.astype(array.dtype, copy=False)


class NumpyBackend(NumpyLikeBackend):
    """The backend of NumPy arrays. Data for the other backends also passes through it."""

    array_types = (np.ndarray, np.memmap)
    maps_memory = True

    def __init__(self) -> None:
        super().__init__("numpy", np, np)

    def owns(self, value: object) -> bool:
        return isinstance(value, (np.ndarray, np.generic))

    def is_device(self, value: object) -> bool:
        return False

    def device(self, name: str) -> Any:
        if name not in ("cpu", "cpu:0"):
            raise BackendError(
                f"The numpy backend has no device {name!r}. Use 'cpu', or another backend."
            )
        return "cpu"

    def device_name(self, device: Any) -> str:
        return "cpu"

    def device_of(self, array: Array) -> Any:
        return "cpu"

    def is_on_accelerator(self, array: Array) -> bool:
        return False

    def counterpart(self, device: str) -> str:
        return "cupy" if device.startswith("cuda") else self.name

    def to_device(self, arrays: list[Array], device: Any, non_blocking: bool | None) -> list[Array]:
        return arrays

    def from_python(self, value: Any, device: Any = None) -> Array:
        return numbers_to_numpy(value)

    def from_numpy(self, array: Array, device: Any = None, copy: bool | None = None) -> Array:
        return array.copy() if copy else array

    def to_numpy(self, array: Array, copy: bool | None = None) -> Array:
        return np.array(array) if copy else np.asarray(array)

    def draw_seed(self, generator: Any) -> int | None:
        if isinstance(generator, np.random.Generator):
            return int(generator.integers(2**32))
        if generator is None or isinstance(generator, np.random.RandomState):
            return int((generator or np.random).randint(2**32, dtype=np.int64))
        return None

    def prepare_worker(self, seed: int, threads: int, settings: Any) -> None:
        np.random.seed(
            [seed, 1]
        )  # With `seed` alone, NumPy would repeat torch's and Python's bits.

    def from_memory(self, host: Array, dtype: str) -> Array:
        array, mapping = super().from_memory(host, dtype), MemoryMap.behind(host)
        if mapping is not None and mapping.path is not None:
            array = array.view(np.memmap)
            array._mmap, array.filename, array.offset = mapping, mapping.path, 0
            array.mode = "r+" if mapping.is_shared else "c"
        return array

    def is_plain_memory(self, array: Array) -> bool:
        return type(array) in (np.ndarray, np.memmap) and array.dtype.isnative

    def compact(self, array: Array) -> Array:
        return np.asarray(array) if type(array) is np.memmap else array

    def reshaper(self, ndim: int, shape: tuple[int, ...]) -> Callable[[Array], Array]:
        return lambda x: x.reshape(shape + x.shape[ndim:])

    def indexer(self, index: Index, like: Array) -> Callable[[Array], Array] | None:
        if index.order is not None:
            return None
        if not index.arrays:
            return itemgetter(index.basic + (...,))
        rows, at = index.arrays[0], index.at
        if index.basic or len(index.arrays) > 1 or not rows.ndim:
            return None
        return lambda x: (
            x.take(rows, at) if x.flags.c_contiguous else self.take([x], at, (rows,))[0]
        )

    def unbind(self, arrays: list[Array], dim: int) -> list[Any]:
        if dim or min([x.ndim for x in arrays]) < 2:  # Iterating over a vector gives scalars.
            return super().unbind(arrays, dim)
        return arrays  # Each is the sequence of its rows.

    def check_writable(self, arrays: list[Array]) -> None:
        for x in arrays:
            flags = x.flags
            if (
                not flags.carray
                and x.size
                and (not flags.writeable or (not flags.forc and overlaps_itself(x)))
            ):
                raise BackendError(
                    "The array is read-only, or its elements share memory, as after expand. "
                    "Write into a clone()."
                )

    def keeps_last_value(self, arrays: list[Array], index: Index, values: list[Array]) -> bool:
        # NumPy runs through a vector in order, but picks the order of several dimensions itself.
        return all(isinstance(rows, np.ndarray) and rows.ndim == 1 for rows in index.arrays)

    def _set_at(self, target: Array, key: tuple[Any, ...], value: Any) -> None:
        rows = key[0]
        if (
            len(key) == 1 == rows.ndim
            and target.ndim == 2
            and type(value) is np.ndarray
            and value.shape == (len(rows), target.shape[1])
            and 0 < value.nbytes < _LARGEST_ITEM
            and value.dtype == target.dtype
            and not target.dtype.hasobject
            and target.flags.carray
            and value.flags.c_contiguous
        ):
            row = _opaque(value.nbytes // len(rows))  # Rows as single items copy twice as fast.
            target.view(row).put(rows, value.view(row))
        else:
            target[key] = value

    def independent(self, arrays: list[Array], values: list[Any]) -> list[Any]:
        # Comparing owners takes one pass, where comparing bounds takes one for each value.
        owners = {id(x if x.base is None else _root(x)) for x in arrays}
        sources = {
            id(x if x.base is None else _root(x)) for x in values if isinstance(x, np.ndarray)
        }
        if owners.isdisjoint(sources) and id(None) not in owners and id(None) not in sources:
            return values
        is_written = overlaps_any([byte_bounds(x) for x in arrays])
        return [
            value.copy()
            if isinstance(value, np.ndarray) and is_written(byte_bounds(value))
            else value
            for value in values
        ]

    def stack(self, groups: list[list[Array]], dim: int) -> list[Array]:
        # np.stack reshapes every member in Python first.
        return [np.array(group) for group in groups] if dim == 0 else super().stack(groups, dim)

    def can_be_column(self, array: Array) -> bool:
        return self.is_plain_memory(array)

    def join_columns(
        self, columns: list[list[Array]], groups: list[Groups], ndim: int
    ) -> list[Array]:
        return [_columns.joined(arrays, runs, ndim) for arrays, runs in zip(columns, groups)]

    def split_columns(self, buffers: list[Array], groups: list[Groups]) -> list[list[Array]]:
        return list(map(_columns.split, buffers, groups))

    def identity(self, array: Array) -> Any:
        return array.ctypes.data, array.shape, array.strides, array.dtype

    def may_overlap(self, arrays: list[Array]) -> bool:
        owners = {id(x if x.base is None else _root(x)) for x in arrays}
        if len(owners) == len(arrays) and id(None) not in owners:
            return False
        return any_overlap([byte_bounds(x) for x in arrays if x.size])

    def full(self, like: list[Array], shapes: list[Any], values: list[Any]) -> list[Array]:
        return [_full(shape, value, x.dtype) for x, shape, value in zip(like, shapes, values)]

    def pad_rows(self, rows: Array, valid: Array, value: Any) -> Array:
        padded = np.full(valid.shape + rows.shape[1:], value, rows.dtype)
        padded[valid] = rows
        return padded

    def reduce_rows(self, name: str, array: Array, counts: Array) -> Array:
        if name == "sum" and array.itemsize < 4 and array.dtype.kind not in "biu":
            # In 16 bits, a sum stops growing after a few thousand terms.
            return self.reduce_rows(name, array.astype(np.float32), counts).astype(array.dtype)
        dtype = array[:0].sum(0).dtype if name == "sum" else array.dtype
        combine = np.add if name == "sum" else np.maximum
        if counts.all():
            return _runs.reduced(combine, array, counts, dtype)
        return self.pad_rows(
            _runs.reduced(combine, array, counts[counts > 0], dtype), counts > 0, 0
        )

    def repeat_rows(self, array: Array, counts: Array) -> Array:
        return np.repeat(array, counts, 0)

    def along_rows(self, array: Array, name: str, counts: Array) -> Array:
        with np.errstate(all="ignore"):  # Infinities in the data overflow in the steps between.
            if name not in _EXTREMES or not counts.all():
                return super().along_rows(np.asarray(array), name, counts)
            tops = _runs.reduced(_EXTREMES[name], np.asarray(array), counts, array.dtype)
            return _runs.first_places(array, tops, counts) if name.startswith("arg") else tops

    def sort_order(self, vector: Array) -> Array:
        if vector.dtype != np.int32 or len(vector) > 2**32:
            return np.argsort(vector, kind="stable")
        # With its position in the lower half, each value is unique, and sorts several times faster.
        packed = vector.astype(np.int64)
        packed <<= 32
        packed |= np.arange(len(vector))
        packed.sort()
        packed &= 0xFFFFFFFF
        return packed

    def reduce_segments(
        self, name: str, arrays: list[Array], ids: Array, count: int
    ) -> list[Array]:
        return [_reduced_by_segment(name, x, ids, count) for x in arrays]

    def reduction(self, name: str) -> Callable[..., Array]:
        function = super().reduction(name)
        if name != "cumsum":
            return function
        return lambda x, *args: (
            function(_for_summing(x), *args).astype(x.dtype)
            if x.dtype in _DOUBLED
            else function(x, *args)
        )

    def threefry(self, key: Array, stream: int, counters: Array) -> Array:
        return _random.threefry(key, stream, counters)

    def from_words(
        self, function: Callable[[Array], Array], key: Array, stream: int, count: int
    ) -> Array:
        return _random.from_words(function, key, stream, count)

    def random_below(self, key: Array, stream: int, spans: Array, count: int, dtype: Any) -> Array:
        return _random.random_below(key, stream, spans, count, dtype)

    def elementwise(self, name: str, *operands: Any) -> list[Array]:
        # Arithmetic on 0-d arrays gives scalars, which cannot be written.
        return list(map(np.asanyarray, super().elementwise(name, *operands)))

    def elementwise_in_place(self, name: str, arrays: list[Array], *operands: Any) -> list[Array]:
        kernel = partial(update_each, ufunc_for(name), self.function(name))
        fails = may_fail_on_values(name, arrays)
        columns = [column for column in operands if isinstance(column, list)]
        overlap = self.may_overlap(list(chain(arrays, *columns)))
        return self.update_with(kernel, arrays, operands, fails_on_values=fails, overlap=overlap)
