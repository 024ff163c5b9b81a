"""Dask's primitives. Each adds tasks to a graph, and computes nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import dask
import dask.array as da
import numpy as np

from tensordict.backend import Index
from tensordict_dask import _layout, _maths
from tensordict_dask._arrays import Array, DaskArrays, Shape, constant, shape_of

_CULLED: "WeakValueDictionary[tuple[int, str], Array]" = WeakValueDictionary()


class DaskBackend(DaskArrays):
    """The backend of Dask arrays."""

    def reshape(self, arrays: list[Array], ndim: int, shape: Shape) -> list[Array]:
        return [_layout.reshape(x, shape + x.shape[ndim:]) for x in arrays]

    view = reshape

    def permute(self, arrays: list[Array], order: Shape) -> list[Array]:
        return [_layout.permute(x, order) for x in arrays]

    def broadcast(self, arrays: list[Array], ndim: int, shape: Shape) -> list[Array]:
        return [_layout.broadcast(x, shape + x.shape[ndim:]) for x in arrays]

    def index(self, arrays: list[Array], index: Index) -> list[Array]:
        arrays = [_layout.permute(_layout.window(x, index.basic), index.order) for x in arrays]
        return self.take(arrays, index.at, index.arrays) if index.arrays else arrays

    def take(self, arrays: list[Array], at: int, positions: tuple[Array, ...]) -> list[Array]:
        return [_layout.take(x, at, positions) for x in arrays]

    def repeat_rows(self, array: Array, counts: Array) -> Array:
        return _layout.repeat_rows(array, counts)

    def check_writable(self, arrays: list[Array]) -> None:
        for x in arrays:
            shape_of(x)

    def write(
        self,
        arrays: list[Array],
        index: Index,
        values: list[Any],
        *,
        add: bool = False,
        donate: bool = False,
    ) -> list[Array]:
        values = [
            value if self.owns(value) else constant((), value, x.dtype)
            for x, value in zip(arrays, values)
        ]
        return [_layout.write(x, index, value, add) for x, value in zip(arrays, values)]

    def stack(self, groups: list[list[Array]], dim: int) -> list[Array]:
        return [da.stack(self.promote(group), dim) for group in groups]

    def concat(self, groups: list[list[Array]], dim: int) -> list[Array]:
        return [da.concatenate(self.promote(group), dim) for group in groups]

    def full(self, like: list[Array], shapes: list[Shape], values: list[Any]) -> list[Array]:
        return [constant(shape, value, x.dtype) for x, shape, value in zip(like, shapes, values)]

    def copy(self, arrays: list[Array]) -> list[Array]:
        return [x.copy() for x in arrays]

    def compact(self, array: Array) -> Array:
        # One result for each array, so that an array under two keys unpickles as one.
        return _CULLED.setdefault((id(array), array.name), dask.optimize(array)[0])

    def astype(self, arrays: list[Array], dtype: Any) -> list[Array]:
        return [x if x.dtype == dtype else x.astype(dtype) for x in arrays]

    def reinterpret(self, arrays: list[Array], dtype: Any) -> list[Array]:
        results = []
        for x in arrays:
            np.empty((0, *shape_of(x)[-1:]) if x.ndim else (), x.dtype).view(dtype)  # May raise.
            if x.dtype.itemsize == dtype.itemsize:
                results.append(x.map_blocks(_viewed, dtype, meta=np.empty((0,) * x.ndim, dtype)))
            else:
                results.append(x.rechunk({x.ndim - 1: -1}).view(dtype))
        return results

    def function(self, name: str) -> Callable[..., Array]:
        return partial(_maths.elementwise, name)

    def reduction(self, name: str) -> Callable[..., Array]:
        if name in _maths.IN_TREES:
            function: Callable[..., Array] = partial(_maths.in_tree, name)
        elif name in _maths.ALONG_ROWS:
            function = partial(_maths.along_rows, name)
        else:
            function = super().reduction(name)

        def call(x: Array, axes: Shape, keep: bool, *args: Any) -> Array:
            if 0 not in shape_of(x):
                return function(x, axes, keep, *args)
            empty = np.empty(x.shape, x.dtype)  # Its result is known without computing.
            return self.from_numpy(_maths.reduce_block(name, axes, keep, args, empty))

        return call


def _viewed(block: Array, dtype: Any) -> Array:
    return np.asarray(block).view(dtype)
