"""Dtypes by name, the form that all backends share, and checks that values survive a cast."""

import math
import re
from typing import Any

import numpy as np

from tensordict._errors import DataLossError
from tensordict._typing import Scalar

BOOL, INTEGER, FLOAT, COMPLEX, OPAQUE = range(5)

STANDARD_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
_INTEGER_RANGES: dict[str, tuple[int, int]] = {
    "bool": (0, 1),
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
}
_COMMON_SIZES = {f"{kind}{8 * n}": n for kind in ("int", "uint", "float") for n in (1, 2, 4, 8)}
_FLOAT32_MAX = (2 - 2**-23) * 2.0**127
_FLOAT_LIMITS = {
    **dict.fromkeys(("float8_e4m3", "float8_e4m3fnuz"), 240.0),
    "float8_e4m3fn": 448.0,
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), 57344.0),
    **dict.fromkeys(("float16", "complex32"), 65504.0),
    "bfloat16": (2 - 2**-7) * 2.0**127,
    "float32": _FLOAT32_MAX,
    "complex64": _FLOAT32_MAX,
}

EXACT_BITS = {
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), 3),
    **dict.fromkeys(("float8_e4m3", "float8_e4m3fn", "float8_e4m3fnuz"), 4),
    "bfloat16": 8,
    **dict.fromkeys(("float16", "complex32"), 11),
    **dict.fromkeys(("float32", "complex64"), 24),
    **dict.fromkeys(("float64", "complex128"), 53),
}
"""The bits of each dtype's significand."""

Bounds = tuple[int | float, int | float, bool]
"""A range of allowed values: `(low, high, must_be_whole)`.

The limits are integers for an integer array, and floats for a floating-point array. Unless
`must_be_whole` is true, infinities and NaN are allowed too.
"""


def kind_of(dtype: str) -> int:
    """Return the kind of a dtype: BOOL, INTEGER, FLOAT, COMPLEX or OPAQUE (not a number).

    The numeric kinds are ordered, so that each can represent the values of the smaller ones.
    """
    if dtype == "bool":
        return BOOL
    if dtype.startswith(("int", "uint")):
        return INTEGER
    if dtype.startswith(("float", "bfloat")):
        return FLOAT
    return COMPLEX if dtype.startswith("complex") else OPAQUE


def kind_of_scalar(value: Scalar) -> int:
    """Return the kind of a Python number."""
    if isinstance(value, int):
        return BOOL if isinstance(value, bool) else INTEGER
    return FLOAT if isinstance(value, float) else COMPLEX


def may_lose(source: str, target: str) -> bool:
    """Tell whether a cast can do more to a value than round a floating-point number."""
    if source in _INTEGER_RANGES and target in _INTEGER_RANGES:
        (low, high), (floor, ceiling) = _INTEGER_RANGES[source], _INTEGER_RANGES[target]
        return low < floor or high > ceiling
    if kind_of(source) > kind_of(target):
        return True
    largest = _INTEGER_RANGES.get(source, (0, float_limit(source)))[1]
    return largest > float_limit(target)


def float_limit(dtype: str) -> float:
    """Return the greatest finite value of a floating-point dtype, or infinity if it is 64-bit."""
    return _FLOAT_LIMITS.get(dtype, math.inf)


def integer_range(dtype: str) -> tuple[int, int]:
    """Return the least and the greatest value of an integer dtype."""
    return _INTEGER_RANGES.get(dtype, _INTEGER_RANGES["int8"])  # int4 and the like fit in int8.


def _rounded_down(size: float, dtype: str) -> float:
    """Return the greatest value of a floating-point dtype that is at most a whole number."""
    whole = int(min(size, float_limit(dtype)))
    dropped = max(whole.bit_length() - EXACT_BITS[dtype], 0)
    return float(whole >> dropped << dropped)


def bounds_of(source: str, target: str) -> Bounds | None:
    """Return the range of `source` values that a cast to `target` keeps, or None if not a range."""
    if target in _INTEGER_RANGES:
        low, high = _INTEGER_RANGES[target]
    elif target in _FLOAT_LIMITS:
        low, high = -int(_FLOAT_LIMITS[target]), int(_FLOAT_LIMITS[target])
    else:
        return None
    if source in _INTEGER_RANGES:
        floor, ceiling = _INTEGER_RANGES[source]
        return max(low, floor), min(high, ceiling), False
    if source not in ("float16", "bfloat16", "float32", "float64"):
        return None
    return -_rounded_down(-low, source), _rounded_down(high, source), target in _INTEGER_RANGES


def fit_scalar(value: Scalar, dtype: str) -> Scalar:
    """Convert a number to the Python type that matches `dtype`, or raise if it does not fit."""
    kind = kind_of(dtype)
    real, imag = (value.real, value.imag) if isinstance(value, complex) else (value, 0)
    fits = kind != OPAQUE and (kind == COMPLEX or not imag)
    if dtype in _INTEGER_RANGES:
        low, high = _INTEGER_RANGES[dtype]
        if fits and low <= real <= high and real == int(real):
            return bool(real) if kind == BOOL else int(real)
    elif fits:
        limit = float_limit(dtype)
        if not limit < abs(real) < math.inf and not limit < abs(imag) < math.inf:
            return complex(value) if kind == COMPLEX else float(real)
    raise DataLossError(f"{dtype} cannot hold the value {value!r}.")


def check_lossless(values: "np.ndarray[Any, Any]", dtype: str) -> None:
    """Raise `DataLossError` unless a dtype can hold all the values of a NumPy array.

    Rounding to a narrower floating-point dtype is allowed. Overflow, truncating a fraction and
    dropping an imaginary part are not.

    Args:
        values: A NumPy array.
        dtype: The name of a dtype, such as "int8".

    Example:
        >>> from tensordict.backend import check_lossless
        >>> check_lossless(np.array([1, 300]), "int8")
        Traceback (most recent call last):
        tensordict._errors.DataLossError: int8 cannot hold the value 300.
    """
    if not values.size or not may_lose(values.dtype.name, dtype):
        return
    if values.dtype.kind not in "biufc":
        values = values.astype(np.float64)
    flat = values.reshape(-1)
    suspects = []
    if flat.dtype.kind == "c":
        suspects.append(flat[flat.imag != 0][:1])
        flat = np.concatenate([flat.real, flat.imag]) if kind_of(dtype) == COMPLEX else flat.real
    if flat.dtype.kind == "f":
        if dtype in _INTEGER_RANGES:
            suspects.append(flat[flat != np.trunc(flat)][:1])
        else:
            flat = flat[np.isfinite(flat)]
    if flat.size:
        suspects.append(flat[[flat.argmin(), flat.argmax()]])
    for suspect in suspects:
        for value in suspect.tolist():
            fit_scalar(value, dtype)


def itemsize(dtype: str) -> int:
    """Return the number of bytes that an element takes."""
    if dtype in _COMMON_SIZES:
        return _COMMON_SIZES[dtype]
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1
