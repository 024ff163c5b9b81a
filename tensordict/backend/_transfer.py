"""Moving arrays between backends and devices without changing a value."""

from typing import Any

from tensordict._errors import BackendError
from tensordict._typing import Array
from tensordict.backend._base import Backend
from tensordict.backend._builtin import HOST
from tensordict.backend._devices import Device
from tensordict.backend._host import overlaps_itself
from tensordict.backend._registry import backend_of


def peek(array: Array) -> Array | None:
    """Return an array's values as a NumPy array that must not be written, or None for a tracer."""
    backend = backend_of(array)
    if not backend.is_concrete(array):
        return None
    return backend.to_numpy(backend.detach([array])[0] if backend.requires_grad(array) else array)


def on_shared_accelerator(array: Array, source: Backend, target: Backend) -> bool:
    """Tell whether `array` is on a GPU that the backend `target` can use too."""
    if target.name == HOST or not source.is_concrete(array) or source.is_sharded(array):
        return False
    device = source.current_device(array)
    name = "" if device is None else source.device_name(device)
    return name.startswith("cuda") and Device(name).kept_on(target) is not None


def are_on_device_of(arrays: list[Array], other: Array) -> bool:
    """Tell whether all the arrays have the backend of `other`, and are on its device."""
    backend = backend_of(other)
    if any(backend_of(x) is not backend for x in arrays):
        return False
    # `device_of` is None for an uncommitted JAX array, which can still be on the same device.
    find = backend.current_device if backend.is_on_accelerator(other) else backend.device_of
    device, committed = find(other), backend.device_of(other)
    return all(find(x) == device or backend.device_of(x) == committed for x in arrays)


def convert(array: Array, target: Backend, device: Any = None, copy: bool | None = None) -> Array:
    """Convert an array to the backend `target`, and move it to `device` if that is given.

    `device` is a device object of `target`. The result shares memory with `array` only if both are
    mutable, or if the result is read-only.
    """
    source = backend_of(array)
    if source is target:
        moved = array if device is None else target.to_device([array], device, None)[0]
        if copy is False and target.device_of(moved) != target.device_of(array):
            raise BackendError("Changing device needs a copy. Use copy=None to allow it.")
        return target.copy([moved])[0] if copy and moved is array else moved
    if on_shared_accelerator(array, source, target):
        shareable = source.mutable and target.mutable
        if copy is False and not shareable:
            raise BackendError(
                f"{source.name} and {target.name} arrays cannot share memory, because one of them "
                "is immutable. Use copy=None to allow a copy."
            )
        with source.on_device(source.current_device(array)):  # DLPack export needs it.
            exported = source.for_dlpack(array)
            if copy is False and exported is not array:
                raise BackendError(
                    f"{source.name} cannot export this view without copying it. "
                    "Use copy=None to allow a copy."
                )
            direct = target.from_dlpack(exported, bool(copy) or not shareable)
        return convert(direct, target, device, False if copy is False else None)
    host = source.to_numpy(array, False if copy is False else None)
    if copy is None and target.mutable and (not host.flags.writeable or overlaps_itself(host)):
        copy = True  # The result of a conversion must be writable.
    return target.from_numpy(host, device, copy)


def with_rank(array: Array, at: int, ndim: int) -> Array:
    """Return `array` with dimensions of size 1 inserted at `at`, up to `ndim` dimensions."""
    if array.ndim >= ndim:
        return array
    shape = tuple(array.shape[:at]) + (1,) * (ndim - array.ndim)
    return backend_of(array).reshape([array], at, shape)[0]
