"""Users' dtypes, and casts that change no value."""

import re
from functools import partial
from typing import Any

from tensordict._errors import BackendError
from tensordict._typing import Array
from tensordict.backend._checks import skips_checks
from tensordict.backend._dtypes import COMPLEX, check_lossless, kind_of, may_lose
from tensordict.backend._registry import (
    backend_of,
    host_backend,
    imported_backends,
)
from tensordict.backend._transfer import peek

_DTYPE_NAME = re.compile(r"bool|(u?int|b?float|complex)\d+(_\w+)?")

_PYTHON_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


def find_dtype(spec: Any) -> str | None:
    """Return the name of a user's dtype, or None if `spec` is not a dtype."""
    if isinstance(spec, str):
        return spec if _DTYPE_NAME.fullmatch(spec) else None
    if isinstance(spec, type) and spec in _PYTHON_DTYPES:
        return _PYTHON_DTYPES[spec]
    for backend in imported_backends():
        name = backend.dtype_name(spec)
        if name is not None:
            return name
    return None


def to_dtype(spec: Any) -> str:
    """Return the name of a user's dtype, or raise."""
    name = find_dtype(spec)
    if name is None:
        raise BackendError(f"{spec!r} is not a dtype. Use a dtype or a name such as 'float32'.")
    return name


def dtype_of(array: Array) -> str:
    """Return the name of an array's dtype."""
    return backend_of(array).dtype_name(array.dtype) or str(array.dtype)


def one_of_each_dtype(arrays: list[Array]) -> list[Array]:
    """Return arrays that between them have all the dtypes, for checks of the dtype alone."""
    samples: list[Array] = []
    dtype = None
    for array in arrays:
        if array.dtype is not dtype:  # Not `!=`, which warns for the dtypes of two libraries.
            dtype = array.dtype
            samples.append(array)
    return samples


def check_cast(array: Array, dtype: str) -> Array:
    """Return the array to cast, or raise if the cast would change a value.

    Values that cannot be read go unchecked, and a lazy array raises when it is computed.
    """
    if may_lose(dtype_of(array), dtype) and not skips_checks(array):
        backend, wide = backend_of(array), array
        if backend.is_lazy:
            return backend.checked(array, partial(check_lossless, dtype=dtype))
        if dtype_of(array) == "bfloat16":  # NumPy has it only through an optional package.
            (wide,) = backend.astype([array], backend.dtype("float32"))
        values = peek(backend.outliers(wide))
        if values is not None:
            check_lossless(values, dtype)
    return array


def cast_like(value: Array, like: Array) -> Array:
    """Return `value` with the backend and dtype of `like`, or raise if that would change it."""
    source, target, dtype = backend_of(value), backend_of(like), dtype_of(like)
    value = check_cast(value, dtype)
    if kind_of(dtype_of(value)) == COMPLEX > kind_of(dtype):  # A plain cast warns, or raises.
        (value,) = source.elementwise("real", [value])
    if source is not target:
        host = host_backend()
        value = source.to_numpy(value)
        if dtype != "bfloat16" and not dtype.startswith("float8"):
            # Cast first: the target may lack the value's dtype, as JAX lacks int64 by default.
            (value,) = host.astype([value], host.dtype(dtype))
        value = target.from_numpy(value, target.device_of(like))
    return target.astype([value], like.dtype)[0]


def promoted(arrays: list[Array]) -> list[Array]:
    """Cast arrays of one backend to one dtype. Empty ones have no say: `[]` reads as floats."""
    backend, dtype = backend_of(arrays[0]), arrays[0].dtype
    for array in arrays:
        if array.dtype != dtype:
            break
    else:
        return arrays
    filled = [array for array in arrays if 0 not in array.shape] or arrays
    cast = backend.promote(filled)
    rest = iter(cast)
    return [
        next(rest)
        if filled is arrays or 0 not in x.shape
        else backend.astype([x], cast[0].dtype)[0]
        for x in arrays
    ]
