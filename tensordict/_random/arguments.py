"""Reading and checking the arguments of `tensordict.random`."""

from typing import Any

import numpy as np

from tensordict._entries.lists import numeric_shape
from tensordict._entries.unbatched import unwrapped
from tensordict._errors import DataLossError, ShapeError
from tensordict._plan.dims import broadcast_shapes, numel, to_ints
from tensordict._typing import Array, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of, to_dtype
from tensordict.backend._dtypes import COMPLEX, INTEGER, integer_range, kind_of
from tensordict.backend._operands import for_compiler, on_one_device
from tensordict.backend._registry import backend_of, compiling_backend, find_backend

_MOST_VALUES = 2**31 - 1
_FLOATS = ("float32", "float64", "float16", "bfloat16")


def wrapped(number: int, bits: int = 32) -> int:
    """Return the signed integer of `bits` bits that has the same low bits as `number`."""
    half = 1 << (bits - 1)
    return (number + half) % (2 * half) - half


def to_key(key: Any) -> Array:
    """Check a user's key, and return it as an int32 array."""
    key = for_compiler(unwrapped(key))
    if find_backend(key) is None:
        raise TypeError(
            f"Expected a random key, got a value of type {type(key).__name__}. "
            "Make a key with tensordict.random.key(seed)."
        )
    dtype, shape = dtype_of(key), tuple(key.shape)
    if dtype not in ("int32", "uint32"):
        raise TypeError(
            f"A key is an int32 array of shape [2], got {dtype}. Make a key with "
            "tensordict.random.key(seed). For a key from jax.random, pass jax.random.key_data(key)."
        )
    if shape != (2,):
        raise ShapeError(
            f"A key is an int32 array of shape [2], got shape {list(shape)}. "
            "Pass one key, or map over several with func.vmap."
        )
    if dtype == "int32":
        return key
    backend = backend_of(key)
    return backend.astype([key], backend.dtype("int32"))[0]


def with_key(key: Any, operands: list[Any], caller: str) -> tuple[Backend, list[Any]]:
    """Move a key and its operands to one backend and device. Python numbers are left unchanged.

    Returns:
        The backend, and a list of the key followed by the operands.
    """
    given = [to_key(key), *operands]
    places = [at for at, value in enumerate(given) if not isinstance(value, (int, float))]
    backend, arrays = on_one_device([given[at] for at in places], caller)
    for at, array in zip(places, arrays):
        given[at] = array
    return backend, given


def _to_array(numbers: Any) -> Array:
    compiler = compiling_backend()  # A compiler cannot trace NumPy calls.
    return np.asarray(numbers) if compiler is None else compiler.from_python(numbers)


def to_reals(value: Any, name: str) -> Array:
    """Return an array or a list of real numbers as float32 or float64."""
    value = for_compiler(unwrapped(value))
    if isinstance(value, np.generic) or numeric_shape(value) is not None:
        value = _to_array(value)
    backend = find_backend(value)
    dtype = "" if backend is None else dtype_of(value)
    if backend is None or kind_of(dtype) >= COMPLEX:
        raise TypeError(f"{name} must be an array of real numbers, got {_described(value)}.")
    if dtype in ("float32", "float64"):
        return value
    return backend.astype([value], backend.dtype("float32"))[0]


def to_integers(value: Any, name: str) -> Array | int:
    """Return a Python integer as it is, and an array or a list of integers as an array."""
    if isinstance(value, (int, np.integer)) and not isinstance(value, bool):
        return value if type(value) is int else int(value)
    array = _to_array(value) if isinstance(value, (list, tuple)) else unwrapped(value)
    if find_backend(array) is None or kind_of(dtype_of(array)) != INTEGER:
        raise TypeError(f"{name} must be an integer or an integer array, got {_described(array)}.")
    return array


def _described(value: Any) -> str:
    return f"a {type(value).__name__}" if find_backend(value) is None else dtype_of(value)


def to_draw_shape(shape: Any, name: str = "shape") -> Shape:
    """Return the shape of a draw."""
    given = shape if isinstance(shape, (tuple, list)) else (shape,)
    for size in given:
        backend = None if type(size) is int else find_backend(size)
        if backend is not None and not backend.is_concrete(size):
            raise TypeError(f"{name} cannot be traced. Pass Python integers.")
    sizes = to_ints(shape, name)
    if True in [size < 0 for size in sizes]:
        raise ShapeError(f"{name} cannot be negative, got {shape!r}.")
    check_count(sizes, name)
    return sizes


def check_count(shape: Shape, name: str) -> None:
    """Raise if `shape` has more elements than one key can produce."""
    if numel(shape) > _MOST_VALUES:
        raise ShapeError(
            f"One call can draw at most {_MOST_VALUES} values, but {name} is {list(shape)}. "
            "Split the key, and draw in parts."
        )


def to_count(n: Any) -> int:
    """Return how many rows or positions a draw has."""
    if isinstance(n, (tuple, list)) or (not isinstance(n, int) and getattr(n, "ndim", 0) > 0):
        raise TypeError(f"n must be one integer, not a sequence or an array. Got {n!r}.")
    return to_draw_shape(n, "n")[0]


def check_fits(own: Shape, shape: Shape, name: str) -> None:
    """Raise unless a parameter's shape broadcasts to that of the draw."""
    if own and own != shape and broadcast_shapes(shape, own) != shape:
        raise ShapeError(
            f"{name} has shape {list(own)}, which does not broadcast to shape={list(shape)}. "
            f"Pass a shape that ends with {list(own)}."
        )


def to_float_dtype(dtype: Any, backend: Backend) -> str:
    """Return the name of a user's dtype for floats."""
    name = to_dtype(dtype)
    if name not in _FLOATS:
        raise TypeError(f"dtype must be one of {list(_FLOATS)}, got {name}.")
    backend.dtype(name)
    return name


def to_integer_dtype(dtype: Any, backend: Backend) -> str:
    """Return the name of a user's dtype for integers, by default the backend's own."""
    name = backend.default_integer() if dtype is None else to_dtype(dtype)
    if kind_of(name) != INTEGER:
        raise TypeError(f"dtype must be an integer dtype, got {name}.")
    backend.dtype(name)
    return name


def check_holds(dtype: str, least: int, greatest: int) -> None:
    """Raise unless an integer dtype holds every value that a draw can give."""
    floor, ceiling = integer_range(dtype)
    if least < floor or greatest > ceiling:
        raise DataLossError(
            f"{dtype} cannot hold all the values from {least} to {greatest}. Pass a wider dtype."
        )
