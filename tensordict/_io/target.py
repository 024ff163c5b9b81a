"""Turning loaded bytes into entries, on the requested backend and device."""

from typing import Any

from tensordict._core.node import Node
from tensordict._core.schema import Description, build
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import OnDisk
from tensordict._io.raw import Stored
from tensordict._typing import Array, Shape
from tensordict.backend._base import Backend
from tensordict.backend._default import fallback_backend, get_default_backend
from tensordict.backend._devices import Device, to_device
from tensordict.backend._registry import get_backend, host_backend, imported_backends


class Target:
    """The backend and the device that loaded data is put on.

    Args:
        backend: The user's `backend=`.
        device: The user's `device=`.
        as_saved: Give each entry the backend that it was saved from, whatever the default.
        non_blocking: Copy arrays to the device asynchronously.

    Attributes:
        pinned: The backend that the loaded container converts later entries to, if any.
        chosen: The backend of all loaded entries. With None, each entry gets the backend that it
            was saved from if the program has imported that, and otherwise NumPy.
    """

    def __init__(
        self, backend: str | None, device: Any, as_saved: bool = False, non_blocking: bool = False
    ) -> None:
        self.device, self._non_blocking = to_device(device), non_blocking
        self.pinned = None if backend is None else get_backend(backend)
        self.chosen = self.pinned or (self.device and self.device.backend)
        if self.chosen is None and not as_saved and get_default_backend() is not None:
            self.chosen = fallback_backend(numbers=False)
        # Only backends that are already imported: a name in a file must never cause an import.
        self._imported = {known.name: known for known in imported_backends()}
        self._used: set[Backend] = set()

    @classmethod
    def like(cls, node: Node) -> "Target":
        """Return the target for a saved or shared copy of a container.

        The copy has the container's backends. It also has the container's device, unless its arrays
        will be views of host memory.
        """
        is_mapped = any(backend.maps_memory for backend in node._held_backends())
        target = cls(None, None if is_mapped else node._device, as_saved=True)
        target.pinned, target.chosen = node._backend, None
        return target

    def backend_for(self, saved: str) -> Backend:
        """Return the backend of an entry that was saved from the one named `saved`."""
        backend = self.chosen or self._imported.get(saved) or host_backend()
        backend = backend if self.device is None else self.device.host_for(backend)
        self._used.add(backend)
        return backend

    def stays_on_host(self) -> bool:
        """Tell whether entries stay backed by the store, instead of being copied to a device."""
        if self.device is None or self.device.name.partition(":")[0] == "cpu":
            return True
        return not self.device.host_for(self.chosen or fallback_backend(numbers=True)).maps_memory

    def _native(self, backend: Backend) -> Any:
        return None if self.device is None else self.device.on(backend)

    def _on(self, backend: Backend, host: Array, dtype: str) -> Array:
        array, native = backend.from_memory(host, dtype), self._native(backend)
        return (
            array if native is None else backend.to_device([array], native, self._non_blocking)[0]
        )

    def array(self, host: Array, dtype: str, saved: str) -> Any:
        """Return an entry backed by `host`: an array, or an `OnDisk` if the backend cannot map."""
        backend = self.backend_for(saved)
        if backend.maps_memory:
            return self._on(backend, host, dtype)
        return OnDisk(host_backend().from_memory(host, dtype), backend, self._native(backend))

    def load(self, array: Stored) -> Any:
        """Return the entry for a buffer that a format's reader has given."""
        return self.array(array.host(), array.dtype, array.backend)

    def built(self, description: Description) -> Any:
        """Build the public container for the description of a whole file."""
        entry = build(description, self.load)
        if isinstance(entry, NonTensor):
            return self.node({}, entry._shape, None)._exposed(entry)
        self.settle(entry)
        return entry

    def node(self, data: dict[str, Any], shape: Shape, names: Any, cls: Any = None) -> Any:
        """Create a container from loaded entries, without validating them."""
        node: Node = object.__new__(cls or Node._plain_class)
        node._data, node._shape, node._names = data, shape, names
        return node

    def settle(self, root: Node) -> None:
        """Give a finished container its device and its pinned backend."""
        on_host = all(backend.maps_memory for backend in self._used)
        device, pinned = self.device, self.pinned
        if device is None and on_host and self._used:
            device = Device("cpu")
        if device is not None and pinned is not None:
            pinned = device.host_for(pinned)
        for path, node in root._tree():
            node._device, node._backend, node._level = device, pinned, len(path)
