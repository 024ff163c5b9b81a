"""Bringing the arrays that a function is given to one backend."""

from typing import Any

import numpy as np

from tensordict._errors import BackendError
from tensordict._typing import Array
from tensordict.backend._base import Backend
from tensordict.backend._builtin import HOST
from tensordict.backend._registry import backend_of, compiling_backend
from tensordict.backend._transfer import convert, peek


def for_compiler(value: Any) -> Any:
    """While a compiler is tracing, convert a NumPy value to that compiler's backend."""
    compiler = compiling_backend() if isinstance(value, (np.ndarray, np.generic)) else None
    return value if compiler is None else compiler.xp.asarray(value)


def shared_backend(arrays: list[Array], caller: str) -> Backend:
    """Return the arrays' backend, ignoring NumPy unless all are NumPy. Raise for a mix."""
    backend = backend_of(arrays[0])
    for array in arrays:
        own = backend_of(array)
        if backend.name == HOST:
            backend = own
        elif own is not backend and own.name != HOST:
            raise BackendError(
                f"{caller} got arrays of both {backend.name} and {own.name}. "
                "Create them on the same backend, or convert them with to_backend."
            )
    return backend


def shared_place(arrays: list[Array], caller: str) -> tuple[Backend, Any]:
    """Return the backend and the device object to which arrays that are used together should move.

    NumPy arrays move to the backend of the others. Arrays on the CPU move to the first other
    device.
    """
    backend = shared_backend(arrays, caller)
    device = None
    for array in arrays:
        own = backend.device_of(array) if backend_of(array) is backend else None
        if own is not None and (device is None or own != device):
            if device is not None and backend.device_name(device) != "cpu":
                break
            device = own
    return backend, device


def on_one_device(arrays: list[Array], caller: str) -> tuple[Backend, list[Array]]:
    """Move arrays to the backend and device that `shared_place` chooses."""
    if len(arrays) == 1:
        return backend_of(arrays[0]), arrays
    backend, device = shared_place(arrays, caller)
    are_there = [backend_of(x) is backend and backend.device_of(x) == device for x in arrays]
    return backend, [
        x if is_there else convert(x, backend, device) for x, is_there in zip(arrays, are_there)
    ]


def values_at_hand(array: Array) -> Array | None:
    """Return an array's values in NumPy, or None if that needs a transfer or a computation."""
    backend = backend_of(array)
    if backend.is_lazy or backend.is_on_accelerator(array) or backend.is_sharded(array):
        return None
    return peek(array)
