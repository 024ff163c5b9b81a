"""Parsing the dtypes that users pass, and casting arrays without changing a value."""

import re
from functools import partial
from typing import Any

import numpy as np

from tensordict._errors import BackendError, DataLossError
from tensordict._typing import Array
from tensordict.backend._base import Backend
from tensordict.backend._checks import skips_checks
from tensordict.backend._dtypes import (
    COMPLEX,
    EXACT_BITS,
    INTEGER,
    STANDARD_DTYPES,
    Bounds,
    bounds_of,
    check_lossless,
    float_limit,
    integer_range,
    itemsize,
    kind_of,
    may_lose,
)
from tensordict.backend._registry import (
    backend_of,
    host_backend,
    imported_backends,
)
from tensordict.backend._transfer import convert, on_shared_accelerator, peek

_DTYPE_NAME = re.compile(r"bool|(u?int|b?float|complex)\d+(_\w+)?")

_PYTHON_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


def find_dtype(spec: Any) -> str | None:
    """Return the name of a user's dtype, or None if `spec` is not a dtype."""
    if isinstance(spec, str):
        return str(spec) if _DTYPE_NAME.fullmatch(spec) else None
    if isinstance(spec, type) and spec in _PYTHON_DTYPES:
        return _PYTHON_DTYPES[spec]
    return native_dtype_name(spec)


def native_dtype_name(dtype: Any) -> str | None:
    """Return the name of a dtype object of any imported library, or None for any other value."""
    for backend in imported_backends():
        name = backend.dtype_name(dtype)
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
    """Return a subset of the arrays that includes every dtype, for checks that need only dtypes."""
    samples: list[Array] = []
    dtype = None
    for array in arrays:
        if array.dtype is not dtype:  # Not `!=`, which warns for the dtypes of two libraries.
            dtype = array.dtype
            samples.append(array)
    return samples


def check_casts(arrays: list[Array], dtypes: list[str]) -> list[Array]:
    """Raise `DataLossError` if casting the arrays would change a value. Do not cast them.

    Arrays on an accelerator are checked there, and the host waits only once for each device.
    `set_device_checks(False)` skips that check. Tracers are not checked, and a lazy array raises
    the error when it is computed.

    Args:
        arrays: Arrays of any backends.
        dtypes: For each array, the name of the dtype that it will be cast to.

    Returns:
        The arrays that you should cast. They are the given arrays, except that a lazy array is
        replaced by one that includes the check.
    """
    risky = {
        place: bounds_of(own, dtype)
        for place, (own, dtype) in enumerate(zip(map(dtype_of, arrays), dtypes))
        if may_lose(own, dtype)
    }
    checked = list(arrays)
    for place in _not_cleared(arrays, risky):
        checked[place] = _check_values(arrays[place], dtypes[place])
    return checked


def _not_cleared(arrays: list[Array], bounds: dict[int, Bounds | None]) -> list[int]:
    """Return the keys of `bounds` whose arrays still need a check on the host.

    Arrays on an accelerator are compared with their bounds there, and are left out if they pass.
    """
    left: list[int] = []
    groups: dict[tuple[Backend, str], dict[int, Bounds]] = {}
    for place, own in bounds.items():
        array, backend = arrays[place], backend_of(arrays[place])
        if skips_checks(array):
            continue
        if own is None or not backend.is_on_accelerator(array):
            left.append(place)
        else:
            device = backend.device_name(backend.current_device(array))
            groups.setdefault((backend, device), {})[place] = own
    for (backend, _), group in groups.items():
        members = [arrays[place] for place in group]
        with backend.on_device(backend.device_of(members[0])):
            flag = backend.any_outside(members, tuple(group.values()))
        if flag is None or backend.to_numpy(flag):
            left += group
    return sorted(left)


def _check_values(array: Array, dtype: str) -> Array:
    """Do `check_casts` for one array, with an error that names the value."""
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
    return cast_each_like([value], [like])[0]


def cast_each_like(values: list[Array], likes: list[Array]) -> list[Array]:
    """Do `cast_like` for several values, with one check of them all."""
    return list(map(_cast_unchecked, check_casts(values, list(map(dtype_of, likes))), likes))


def _cast_unchecked(value: Array, like: Array) -> Array:
    source, target, dtype = backend_of(value), backend_of(like), dtype_of(like)
    if kind_of(dtype_of(value)) == COMPLEX and kind_of(dtype) < COMPLEX:
        # Libraries warn or raise when a cast drops an imaginary part, even one that is zero.
        (value,) = source.elementwise("real", [value])
    if source is target:
        return target.astype([value], like.dtype)[0]
    # Cast first: the target may lack the value's dtype, as JAX lacks int64 by default.
    may_cast = dtype != "bfloat16" and not dtype.startswith("float8")
    if dtype_of(value) in STANDARD_DTYPES and on_shared_accelerator(value, source, target):
        if may_cast and itemsize(dtype) <= itemsize(dtype_of(value)):
            (value,) = source.astype([value], source.dtype(dtype))
        value = convert(value, target, target.device_of(like))
    else:
        host, value = host_backend(), source.to_numpy(value)
        if may_cast:
            (value,) = host.astype([value], host.dtype(dtype))
        value = target.from_numpy(value, target.device_of(like))
    return target.astype([value], like.dtype)[0]


def promoted(arrays: list[Array]) -> list[Array]:
    """Cast arrays of one backend to a common dtype.

    Empty arrays do not affect the choice, because an empty list is converted to floats.
    """
    backend, dtype = backend_of(arrays[0]), arrays[0].dtype
    for array in arrays:
        if array.dtype != dtype:
            break
    else:
        return arrays
    filled = [array for array in arrays if 0 not in array.shape] or arrays
    check_joinable(filled)
    cast = backend.promote(filled)
    if len(filled) == len(arrays):
        return cast
    rest, dtype = iter(cast), cast[0].dtype
    return [backend.astype([x], dtype)[0] if 0 in x.shape else next(rest) for x in arrays]


def check_joinable(arrays: list[Array]) -> None:
    """Raise if casting arrays of one backend to their common dtype would change an integer."""
    dtypes = [array.dtype for array in arrays]
    if dtypes.count(dtypes[0]) == len(dtypes):
        return
    backend = backend_of(arrays[0])
    samples = one_of_each_dtype(arrays)
    joint = dtype_of(
        backend.promote(backend.full(samples, [(0,)] * len(samples), [0] * len(samples)))[0]
    )
    check_integers_kept(arrays, joint)


def check_integers_kept(arrays: list[Array], dtype: str) -> None:
    """Raise if one of the arrays holds an integer that a floating-point dtype would round."""
    if dtype not in EXACT_BITS:
        return
    limit = 1 << EXACT_BITS[dtype]
    bounds: dict[int, Bounds | None] = {}
    for place, own in enumerate(map(dtype_of, arrays)):
        if kind_of(own) == INTEGER and integer_range(own)[1] > limit:
            bounds[place] = (max(integer_range(own)[0], -limit), limit, False)
    for array in [arrays[place] for place in _not_cleared(arrays, bounds)]:
        backend = backend_of(array)
        extremes = peek(backend.outliers(array))
        if extremes is None or not extremes.size:
            continue
        if max(-int(extremes.min()), int(extremes.max())) > limit:
            _check_exact(backend.to_numpy(array).reshape(-1), dtype)


def check_integers_fit(array: Array, dtype: str) -> None:
    """Raise if an array holds an integer that would overflow a floating-point dtype."""
    own = dtype_of(array)
    may_overflow = kind_of(own) == INTEGER and integer_range(own)[1] > float_limit(dtype)
    if may_overflow and not skips_checks(array):
        extremes = peek(backend_of(array).outliers(array))
        if extremes is not None:
            _check_exact(extremes[np.abs(extremes.astype(float)) > float_limit(dtype)], dtype)


def _check_exact(integers: Array, dtype: str) -> None:
    """Raise unless a floating-point dtype holds each element of a NumPy array exactly."""
    sizes = np.abs(integers.astype(np.int64) if integers.dtype.kind == "i" else integers).astype(
        np.uint64
    )
    # Without its trailing zero bits, an integer must fit the significand.
    odd_parts = sizes // np.maximum(sizes & (~sizes + np.uint64(1)), np.uint64(1))
    changed = odd_parts >> np.uint64(EXACT_BITS[dtype]) != 0
    changed |= sizes > float_limit(dtype)
    if changed.any():
        raise DataLossError(
            f"Joining integers with {dtype} values would change {integers[changed].flat[0]}, "
            f"which {dtype} cannot hold exactly. Cast all the arrays to one dtype first."
        )
