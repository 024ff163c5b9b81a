"""The dtypes and dtype functions of the array API standard, for containers of any backend."""

from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._typing import SCALAR_TYPES
from tensordict.backend._casts import dtype_of, find_dtype, to_dtype
from tensordict.backend._dtypes import FLOAT, kind_of
from tensordict.backend._registry import find_backend, host_backend


class DType(str):
    """The name of a dtype. It compares equal to that dtype in every backend."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        name = None if other is None else find_dtype(other)
        return name is not None and name == str(self)

    def __ne__(self, other: object) -> bool:
        return not self == other


_NAMES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64
complex128"""
DTYPES = {name: DType(name) for name in _NAMES.split()}


def _names_in(value: Any) -> list[str]:
    """Return the name of a dtype, or those of the dtypes in an array or a container."""
    if isinstance(value, Node):
        return list(dict.fromkeys(map(dtype_of, value._models([]))))
    return [to_dtype(value) if find_backend(value) is None else dtype_of(value)]


def _on_host(value: Any) -> Any:
    names = _names_in(value)
    if len(names) != 1:
        raise TypeError(
            f"Expected a single dtype, but the container has the dtypes {names}. "
            "Pass one entry, or one dtype."
        )
    return host_backend().dtype(names[0])


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the dtype that containers, arrays, dtypes and numbers are promoted to together."""
    numbers = [value for value in arrays_and_dtypes if type(value) in SCALAR_TYPES]
    others = [value for value in arrays_and_dtypes if type(value) not in SCALAR_TYPES]
    # Between kinds, such as int32 and float32, each backend has its own rule.
    models = [value._first_model() if isinstance(value, Node) else value for value in others]
    backend = next(filter(None, map(find_backend, models)), host_backend())
    dtypes = [backend.dtype(name) for value in others for name in _names_in(value)]
    return DType(to_dtype(backend.xp.result_type(*dtypes, *numbers)))


def can_cast(from_: Any, to: Any, /) -> bool:
    """Tell whether a dtype, or each dtype of a container, promotes to another."""
    target = _on_host(to)
    return all(np.can_cast(host_backend().dtype(name), target) for name in _names_in(from_))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Tell whether a dtype matches `kind`: a name such as "real floating", a dtype, or a tuple."""
    name = to_dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(name, each) for each in kind)
    if (exact := find_dtype(kind)) is not None:
        return exact == name
    # NumPy knows the kinds of only its own floating-point dtypes.
    return np.isdtype(np.dtype("float32" if kind_of(name) == FLOAT else name), kind)


def finfo(type: Any, /) -> Any:
    """Return the limits of a floating-point dtype, or of the one that a container has."""
    dtype = _on_host(type)
    if dtype.kind in "fc" or kind_of(dtype.name) != FLOAT:
        return np.finfo(dtype)
    import ml_dtypes  # It is installed, because the dtype comes from it.

    return ml_dtypes.finfo(dtype)


def iinfo(type: Any, /) -> Any:
    """Return the limits of an integer dtype, or of the one that a container has."""
    return np.iinfo(_on_host(type))
