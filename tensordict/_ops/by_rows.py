"""Helpers for `windows`, `cumsum` and `segment_*`: accepting a bare array, and 32-bit sums."""

from typing import Any, TypeVar

import numpy as np

from tensordict._core.node import Node
from tensordict._typing import Array
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import FLOAT, itemsize, kind_of
from tensordict.backend._registry import find_backend

T = TypeVar("T")
_KEY = "input"


def as_batch(value: Any, caller: str) -> Node:
    """Wrap an array in a container whose batch size is its shape. Return a container unchanged."""
    if isinstance(value, Node):
        return value
    if find_backend(value) is None:
        raise TypeError(f"{caller} takes a container or an array, got a {type(value).__name__}.")
    node: Node = object.__new__(Node._plain_class)
    array = np.asarray(value) if isinstance(value, np.generic) else value
    node._data, node._shape = {_KEY: array}, tuple(array.shape)
    return node


def back_from_batch(result: Node, value: T) -> T:
    """Reverse `as_batch`: unwrap the result if the original `value` was an array."""
    return result if isinstance(value, Node) else result._data[_KEY]  # type: ignore[return-value]


def _is_short_float(array: Array) -> bool:
    dtype = dtype_of(array)
    return kind_of(dtype) == FLOAT and itemsize(dtype) < 4


def widened(backend: Backend, array: Array) -> Array:
    """Cast 16-bit floats to float32, because a 16-bit sum stalls after a few hundred terms."""
    return backend.astype([array], backend.dtype("float32"))[0] if _is_short_float(array) else array


def narrowed_like(backend: Backend, result: Array, array: Array) -> Array:
    """Return a result that was computed from `widened(array)` in the precision of `array`."""
    return backend.astype([result], array.dtype)[0] if _is_short_float(array) else result
