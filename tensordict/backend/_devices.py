"""A backend-independent form of the devices that users pass."""

from typing import Any

from tensordict._errors import BackendError
from tensordict.backend._base import Backend
from tensordict.backend._registry import (
    backend_by_library,
    get_backend,
    imported_backends,
)


class Device:
    """A container's device, which each backend turns into its own device object.

    Attributes:
        name: The name that all backends understand.
        backend: The backend whose device object the user gave, if they gave one.
    """

    __slots__ = ("_native", "backend", "name")

    def __init__(self, name: str, backend: Backend | None = None, native: Any = None) -> None:
        self.name = name
        self.backend = backend
        self._native = native

    def on(self, backend: Backend) -> Any:
        """Return the device object for `backend`."""
        if backend is self.backend and self._native is not None:
            return self._native
        return backend.device(self.name)

    def unless_foreign(self, backend: Backend) -> Any:
        """Like `on`, but return None if `backend` has no such device."""
        try:
            return self.on(backend)
        except BackendError:
            return None

    def is_like(self, other: "Device", backend: Backend) -> bool:
        """Tell whether a move to `other` would leave arrays of `backend` as they are."""
        if other.name != self.name or other.backend not in (None, backend):
            return False
        return bool(other.on(backend) == self.on(backend))

    def has_name(self, name: str) -> bool:
        """Tell whether an array on the device called `name` counts as being on this device."""
        # "cuda" matches every CUDA device, and torch reports "cpu:0" as "cpu".
        return self.name in (name, name.partition(":")[0], f"{name}:0")

    def kept_on(self, backend: Backend) -> "Device | None":
        """Return this device for a container converted to `backend`, or None if that lacks it."""
        if backend is self.backend:
            return self
        try:
            backend.device(self.name)
        except BackendError:
            return None
        return Device(self.name)

    def host_for(self, backend: Backend) -> Backend:
        """Return the backend that replaces `backend` on this device, as CuPy does NumPy on CUDA."""
        name = backend.counterpart(self.name)
        return backend if name == backend.name else get_backend(name)


def to_device(spec: Any) -> Device | None:
    """Convert a name, the number of a CUDA device or a device object to a `Device`."""
    if spec is None or isinstance(spec, Device):
        return spec
    if isinstance(spec, str):
        return Device(spec)
    if type(spec) is int:
        return Device(f"cuda:{spec}")
    for backend in imported_backends():
        if backend.is_device(spec):
            return Device(backend.device_name(spec), backend, spec)
        if backend.is_sharding(spec):
            raise BackendError(
                "A sharding cannot be the device of a container. Build the container without "
                "one, and call to(sharding)."
            )
    library = backend_by_library(spec)
    if library is not None and library.is_device(spec):
        return Device(library.device_name(spec), library, spec)
    raise BackendError(f"{spec!r} is not a device. Use a device object or a name such as 'cpu'.")
