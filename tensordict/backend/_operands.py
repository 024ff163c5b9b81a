"""Bringing the arrays that a function is given to one backend."""

from collections.abc import Iterable

from tensordict._errors import BackendError
from tensordict._typing import Array
from tensordict.backend._base import Backend
from tensordict.backend._builtin import HOST
from tensordict.backend._registry import backend_of
from tensordict.backend._transfer import convert, peek


def leading_array(arrays: Iterable[Array], caller: str) -> Array | None:
    """Return the first array that is not host data, or else the first. Raise if backends mix."""
    leader = backend = None
    for array in arrays:
        own = backend_of(array)
        if backend is None or (backend.name == HOST and own is not backend):
            leader, backend = array, own
        elif own is not backend and own.name != HOST:
            raise BackendError(
                f"{caller} got arrays of both {backend.name} and {own.name}. "
                "Make them on one backend, or convert them with to_backend."
            )
    return leader


def on_one_device(arrays: list[Array], caller: str) -> tuple[Backend, list[Array]]:
    """Return the backend that some arrays take together, and the arrays on it.

    Host data follows the other arrays, and all go to the device of one that is not on the CPU.
    """
    leader = leading_array(arrays, caller)
    backend = backend_of(leader)
    own = [x for x in arrays if backend_of(x) is backend]
    devices = [backend.device_of(x) for x in own]
    if len(own) == len(arrays) and devices.count(devices[0]) == len(devices):
        return backend, arrays
    named = [device for device in devices if device is not None]
    device = next((each for each in named if backend.device_name(each) != "cpu"), None)
    return backend, [convert(x, backend, device) for x in arrays]


def values_at_hand(array: Array) -> Array | None:
    """Return an array's values for a check, if reading them needs no transfer and no computing."""
    backend = backend_of(array)
    if backend.is_lazy or backend.is_on_accelerator(array) or backend.is_sharded(array):
        return None
    return peek(array)
