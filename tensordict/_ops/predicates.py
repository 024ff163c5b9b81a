"""Tests of an array's dtype.

Each looks only at its last argument. You can therefore call it with an array, or pass it to `to` as
the `cast_filter`, which is called with a key and an array.
"""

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
    """Tell whether an array holds booleans. Only the last argument counts: see `is_floating`."""
    return _kind(args) == BOOL


def is_integer(*args: Any) -> bool:
    """Tell whether an array holds integers (not booleans). Called like `is_floating`."""
    return _kind(args) == INTEGER


def is_floating(*args: Any) -> bool:
    """Tell whether an array holds real floating-point numbers.

    Only the last argument counts. You can therefore pass this function to `to` as the
    `cast_filter`, which is called with a key and an array.

    Example:
        >>> td = TensorDict(x=np.zeros(2), count=np.arange(2))
        >>> td.to(dtype="float32", cast_filter=is_floating)
        TensorDict(batch_size=[], backend='numpy', fields={x: float32[2], count: int64[2]})
    """
    return _kind(args) == FLOAT


def is_inexact(*args: Any) -> bool:
    """Tell whether an array holds floating-point or complex numbers. Called like `is_floating`."""
    return _kind(args) in (FLOAT, COMPLEX)
