"""Users' dtypes, and casts that change no value."""

import re
from functools import partial
from typing import Any

import numpy as np

from tensordict._errors import BackendError, DataLossError
from tensordict._typing import Array
from tensordict.backend._checks import skips_checks
from tensordict.backend._dtypes import COMPLEX, INTEGER, check_lossless, kind_of, may_lose
from tensordict.backend._registry import (
    backend_of,
    host_backend,
    imported_backends,
)
from tensordict.backend._transfer import peek

_DTYPE_NAME = re.compile(r"bool|(u?int|b?float|complex)\d+(_\w+)?")

_EXACT_BITS = {
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), 3),
    **dict.fromkeys(("float8_e4m3", "float8_e4m3fn", "float8_e4m3fnuz"), 4),
    "bfloat16": 8,
    **dict.fromkeys(("float16", "complex32"), 11),
    **dict.fromkeys(("float32", "complex64"), 24),
    **dict.fromkeys(("float64", "complex128"), 53),
}
"""The bits of each dtype's significand."""

_LARGEST = {
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), 57344),
    **dict.fromkeys(("float8_e4m3", "float8_e4m3fnuz"), 240),
    "float8_e4m3fn": 448,
    **dict.fromkeys(("float16", "complex32"), 65504),
}
"""The largest value of each dtype that an integer can overflow."""

_PYTHON_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


def find_dtype(spec: Any) -> str | None:
    """Return the name of a user's dtype, or None if `spec` is not a dtype."""
    if isinstance(spec, str):
        return str(spec) if _DTYPE_NAME.fullmatch(spec) else None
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
    check_joinable(filled)
    cast = backend.promote(filled)
    rest = iter(cast)
    return [
        next(rest)
        if filled is arrays or 0 not in x.shape
        else backend.astype([x], cast[0].dtype)[0]
        for x in arrays
    ]


def check_joinable(arrays: list[Array]) -> None:
    """Raise if the dtype that arrays of one backend share in a join would change an integer."""
    dtypes = [array.dtype for array in arrays]
    if dtypes.count(dtypes[0]) == len(dtypes):
        return
    backend = backend_of(arrays[0])
    samples = one_of_each_dtype(arrays)
    joint = dtype_of(
        backend.promote(backend.full(samples, [(0,)] * len(samples), [0] * len(samples)))[0]
    )
    for array in arrays:
        check_integers_kept(array, joint)


def check_integers_kept(array: Array, dtype: str) -> None:
    """Raise if an array holds an integer that a floating-point dtype would round."""
    if dtype not in _EXACT_BITS or kind_of(dtype_of(array)) != INTEGER or skips_checks(array):
        return
    backend = backend_of(array)
    extremes = peek(backend.outliers(array))
    if extremes is None or not extremes.size:
        return
    if max(-int(extremes.min()), int(extremes.max())) > 1 << _EXACT_BITS[dtype]:
        _check_exact(backend.to_numpy(array).reshape(-1), dtype)


def check_integers_fit(array: Array, dtype: str) -> None:
    """Raise if an array holds an integer that would overflow a floating-point dtype."""
    if dtype in _LARGEST and kind_of(dtype_of(array)) == INTEGER and not skips_checks(array):
        extremes = peek(backend_of(array).outliers(array))
        if extremes is not None:
            _check_exact(extremes[np.abs(extremes.astype(float)) > _LARGEST[dtype]], dtype)


def _check_exact(integers: Array, dtype: str) -> None:
    """Raise unless a floating-point dtype holds each element of a NumPy array exactly."""
    sizes = np.abs(integers.astype(np.int64) if integers.dtype.kind == "i" else integers).astype(
        np.uint64
    )
    # Without its trailing zero bits, an integer must fit the significand.
    odd_parts = sizes // np.maximum(sizes & (~sizes + np.uint64(1)), np.uint64(1))
    changed = odd_parts >> np.uint64(_EXACT_BITS[dtype]) != 0
    if dtype in _LARGEST:
        changed |= sizes > _LARGEST[dtype]
    if changed.any():
        raise DataLossError(
            f"Joining integers with {dtype} values would change {integers[changed].flat[0]}. "
            "Cast them all to one dtype first."
        )
