"""Turning the leaves of trees into arrays of one backend."""

from typing import Any

import numpy as np

from tensordict._containers.base import TensorDictBase
from tensordict._entries.lists import is_number
from tensordict._func.trees import Place, map_parts, sample_arrays
from tensordict._typing import Array, Scalar
from tensordict.backend._builtin import HOST
from tensordict.backend._casts import dtype_of
from tensordict.backend._default import fallback_backend
from tensordict.backend._dtypes import BOOL, INTEGER, OPAQUE, fit_scalar, kind_of, kind_of_scalar
from tensordict.backend._operands import shared_backend, shared_place
from tensordict.backend._registry import BY_TYPE, backend_of
from tensordict.backend._transfer import convert


def is_python_number(leaf: Any) -> bool:
    """Tell whether a leaf is a Python number, which unlike a NumPy scalar has no dtype."""
    return type(leaf) not in BY_TYPE and is_number(leaf) and not isinstance(leaf, np.generic)


class StartAgain(Exception):
    """Restarts a transform, because the first call of `f` showed that it needs other arguments.

    The arguments are then converted to another backend or dtype.
    """


class Home:
    """The backend and the device on which one call of a transform runs.

    Args:
        values: The leaves of the call's trees, and any other arguments that it has.
        caller: The name of the transform, for error messages.
    """

    def __init__(self, values: list[Any], caller: str) -> None:
        self._caller = caller
        self._arrays = sample_arrays(values, [])
        if self._arrays:
            self.backend, self._device = shared_place(self._arrays, caller)
        else:
            self.backend, self._device = fallback_backend(numbers=True), None
        self._may_move = not self._arrays or self.backend.name == HOST

    def follow(self, result: Any) -> None:
        """Switch to the backend and device of the first result, if the arguments were host data.

        The result differs from the arguments if the function uses other arrays from its closure,
        such as tracers.

        Raises:
            StartAgain: After a switch.
        """
        arrays = sample_arrays([result], []) if self._may_move else []
        self._may_move = False
        if arrays:
            backend, device = shared_place(arrays, self._caller)
            is_on_cpu = device is None or backend.device_name(device) == "cpu"
            if backend.name != HOST and not (backend is self.backend and is_on_cpu):
                self.backend, self._device, self._arrays = backend, device, arrays
                raise StartAgain

    def arrays(self, leaves: list[Any]) -> list[Array]:
        """Return leaves as arrays of the backend. Numbers and NumPy arrays are converted."""
        backend = self.backend
        return [
            x
            if BY_TYPE.get(type(x)) is backend and not isinstance(x, np.generic)
            else self._converted(x)
            for x in leaves
        ]

    def followed(self, value: Any) -> Any:
        """Convert the NumPy arrays and NumPy containers in an argument to the call's backend."""
        if self.backend.name == HOST:
            return value
        is_host = [backend_of(x).name == HOST for x in sample_arrays([value], [])]
        return map_parts(self._followed_part, value, ()) if True in is_host else value

    def _followed_part(self, part: Any, place: Place) -> Any:
        if isinstance(part, TensorDictBase) and part.backend == HOST:
            return part.to_backend(self.backend.name, self._device)
        is_numeric = (
            isinstance(part, (np.ndarray, np.generic)) and kind_of(dtype_of(part)) != OPAQUE
        )
        return self._converted(part) if is_numeric else part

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
        shared_backend([*self._arrays, array], self._caller)  # It raises for a mix.
        return convert(array, self.backend, self._device)

    def _dtype_for(self, value: Scalar) -> str:
        """Return a 32-bit dtype for a number, or a 64-bit one if the call's arrays use it."""
        kind, used = kind_of_scalar(value), [dtype_of(array) for array in self._arrays]
        if kind == BOOL:
            return "bool"
        if kind == INTEGER:
            return "int64" if "int64" in used else "int32"
        is_double = "float64" in used or "complex128" in used
        if isinstance(value, float):
            return "float64" if is_double else "float32"
        return "complex128" if is_double else "complex64"
