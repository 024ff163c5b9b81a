"""Turning the leaves of trees into arrays of one backend."""

from typing import Any

import numpy as np

from tensordict._entries.lists import is_number
from tensordict._func.trees import sample_arrays
from tensordict._typing import Array, Scalar
from tensordict.backend._casts import dtype_of
from tensordict.backend._default import fallback_backend
from tensordict.backend._dtypes import BOOL, INTEGER, fit_scalar, kind_of_scalar
from tensordict.backend._operands import leading_array
from tensordict.backend._registry import BY_TYPE, backend_of
from tensordict.backend._transfer import convert


def is_python_number(leaf: Any) -> bool:
    """Tell whether a leaf has no dtype of its own."""
    return type(leaf) not in BY_TYPE and is_number(leaf) and not isinstance(leaf, np.generic)


class Home:
    """The backend and the device of a call.

    Args:
        values: The leaves of the call's trees, and any other arguments that it has.
        caller: What messages call the transform.
    """

    def __init__(self, values: list[Any], caller: str) -> None:
        self._caller = caller
        self._arrays = sample_arrays(values, [])
        leader = leading_array(self._arrays, caller)
        self.backend = fallback_backend(numbers=True) if leader is None else backend_of(leader)
        self._device = None if leader is None else self.backend.device_of(leader)

    def arrays(self, leaves: list[Any]) -> list[Array]:
        """Return leaves as arrays of the backend. Numbers and NumPy arrays are converted."""
        backend = self.backend
        return [x if BY_TYPE.get(type(x)) is backend else self._converted(x) for x in leaves]

    def number(self, value: Scalar, dtype: str) -> Array:
        """Return a number as an array."""
        backend = self.backend
        native, fitted = backend.dtype(dtype), fit_scalar(value, dtype)
        with backend.on_device(self._device):
            return backend.xp.full((), fitted, dtype=native, device=self._device)

    def _converted(self, leaf: Any) -> Array:
        if is_python_number(leaf):
            return self.number(leaf, self._dtype_for(leaf))
        array = np.asarray(leaf) if isinstance(leaf, np.generic) else leaf
        if backend_of(array) is self.backend:
            return array
        leading_array([*self._arrays[:1], array], self._caller)
        return convert(array, self.backend, self._device)

    def _dtype_for(self, value: Scalar) -> str:
        """Return a number's dtype: 32 bits, which all backends have, unless arrays have 64."""
        kind, used = kind_of_scalar(value), [dtype_of(array) for array in self._arrays]
        if kind == BOOL:
            return "bool"
        if kind == INTEGER:
            return "int64" if "int64" in used else "int32"
        is_double = "float64" in used or "complex128" in used
        if isinstance(value, float):
            return "float64" if is_double else "float32"
        return "complex128" if is_double else "complex64"
