"""Tests of an array's dtype. Each looks at its last argument, so it can be a `cast_filter`."""

from typing import Any

from tensordict._entries.base import Entry
from tensordict.backend._casts import dtype_of, to_dtype
from tensordict.backend._dtypes import BOOL, COMPLEX, FLOAT, INTEGER, kind_of


def _kind(args: tuple[Any, ...]) -> int:
    dtype = getattr(args[-1], "dtype", None) if len(args) else None
    if dtype is None:
        raise TypeError("The last argument must be an array.")
    return kind_of(to_dtype(dtype) if isinstance(args[-1], Entry) else dtype_of(args[-1]))


def is_bool(*args: Any) -> bool:
    """Tell whether the last argument holds booleans."""
    return _kind(args) == BOOL


def is_integer(*args: Any) -> bool:
    """Tell whether the last argument holds integers, which booleans are not."""
    return _kind(args) == INTEGER


def is_floating(*args: Any) -> bool:
    """Tell whether the last argument holds real floating-point numbers."""
    return _kind(args) == FLOAT


def is_inexact(*args: Any) -> bool:
    """Tell whether the last argument holds floating-point or complex numbers."""
    return _kind(args) in (FLOAT, COMPLEX)
