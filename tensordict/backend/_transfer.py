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
    """Return an array's values on the host, for reading, or None if it is not concrete."""
    backend = backend_of(array)
    if not backend.is_concrete(array):
        return None
    return backend.to_numpy(backend.detach([array])[0] if backend.requires_grad(array) else array)


def on_shared_accelerator(array: Array, source: Backend, target: Backend) -> bool:
    """Tell whether the array lies on an accelerator that `target` has too."""
    if target.name == HOST or not source.is_concrete(array) or source.is_sharded(array):
        return False
    device = source.current_device(array)
    name = "" if device is None else source.device_name(device)
    return name.startswith("cuda") and Device(name).kept_on(target) is not None


def lie_with(arrays: list[Array], other: Array) -> bool:
    """Tell whether all the arrays have the backend of `other`, and can meet it where it is."""
    backend = backend_of(other)
    if any(backend_of(x) is not backend for x in arrays):
        return False
    # An array that is not committed to its device meets one that is committed to the same.
    find = backend.current_device if backend.is_on_accelerator(other) else backend.device_of
    device, committed = find(other), backend.device_of(other)
    return all(find(x) == device or backend.device_of(x) == committed for x in arrays)


def convert(array: Array, target: Backend, device: Any = None, copy: bool | None = None) -> Array:
    """Return an array of `target`, on its device object `device` if one is given.

    Memory is shared only between arrays that are both mutable, or when the result is read-only.
    """
    source = backend_of(array)
    if source is target:
        moved = array if device is None else target.to_device([array], device, None)[0]
        if copy is False and target.device_of(moved) != target.device_of(array):
            raise BackendError("Changing device needs a copy. Use copy=None.")
        return target.copy([moved])[0] if copy and moved is array else moved
    if on_shared_accelerator(array, source, target):
        shareable = source.mutable and target.mutable
        if copy is False and not shareable:
            raise BackendError(f"{source.name} and {target.name} cannot share. Use copy=None.")
        with source.on_device(source.current_device(array)):  # torch exports from no other.
            exported = source.for_dlpack(array)
            if copy is False and exported is not array:
                raise BackendError(f"{source.name} cannot export this view. Use copy=None.")
            direct = target.from_dlpack(exported, bool(copy) or not shareable)
        return convert(direct, target, device, False if copy is False else None)
    host = source.to_numpy(array, False if copy is False else None)
    if copy is None and target.mutable and (not host.flags.writeable or overlaps_itself(host)):
        copy = True  # A container that came from another backend can always be written.
    return target.from_numpy(host, device, copy)


def with_rank(array: Array, at: int, ndim: int) -> Array:
    """Return `array` with dimensions of size 1 inserted at `at`, up to `ndim` dimensions."""
    if array.ndim >= ndim:
        return array
    shape = tuple(array.shape[:at]) + (1,) * (ndim - array.ndim)
    return backend_of(array).reshape([array], at, shape)[0]
