"""Deciding the backend and device of what goes into a container.

Numbers, lists of numbers and NumPy arrays are *host data*. They are converted to the backend that
the container is pinned to, or else to the backend that its other arrays share.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from operator import is_
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from tensordict._core.dispatch import paths_of, run
from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.stacked import Stacked
from tensordict._keys import ENTRY_FAULTS, MAX_DEPTH, at_key
from tensordict._typing import Array, Path
from tensordict.backend._base import Backend
from tensordict.backend._builtin import HOST
from tensordict.backend._default import fallback_backend, get_default_backend
from tensordict.backend._devices import Device
from tensordict.backend._host import is_numeric
from tensordict.backend._registry import BY_TYPE, backend_of, find_backend, host_backend
from tensordict.backend._transfer import convert

E = TypeVar("E", bound=Entry)


def is_host(value: Any) -> bool:
    """Tell whether a value is a NumPy array or scalar that no other backend claims."""
    if type(value) is np.ndarray:
        return True
    return isinstance(value, (np.ndarray, np.generic)) and find_backend(value) is host_backend()


def unsettled(
    node: Node, values: Mapping[Any, Any], keeps_numpy: Callable[[Node], bool]
) -> dict[Any, None]:
    """Return the keys of all the values but the arrays that a dense `node` stores as given.

    Args:
        node: The container.
        values: Users' values by key.
        keeps_numpy: Tells whether NumPy arrays are not host data for another backend there.
    """
    shape, device, pinned = node._shape, node._device, node._backend
    keys: dict[Any, None] = {}  # A set that keeps its order.
    # The class and shape of the last array that was kept. A like array needs no new decision.
    kept_class = fitting = device_of = native = None
    for key, value in values.items():
        if type(value) is not kept_class:
            backend = BY_TYPE.get(type(value))
            if type(value) is ndarray:
                is_kept = pinned in (None, backend) and keeps_numpy(node)
            else:  # NumPy's other classes are converted, and so is a framework's nested tensor.
                is_kept = (
                    backend is not None
                    and (pinned is None or pinned is backend)
                    and backend.name != HOST
                    and not getattr(value, "is_nested", False)
                )
            if backend is None or not is_kept:
                keys[key] = None
                continue
            if device is not None:
                device_of, native = backend.device_of, device.unless_foreign(backend)
            kept_class = type(value)
        try:
            own = value.shape
        except RuntimeError:  # A framework's own nested tensor may have no shape.
            keys[key] = None
            continue
        if own != fitting:
            if tuple(own)[: len(shape)] != shape:
                keys[key] = None
                continue
            fitting = own
        if (
            type(key) is not str
            or (kept_class is ndarray and value.dtype.kind not in "biufc")
            or (device_of is not None and (native is None or device_of(value) != native))
        ):
            keys[key] = None
    return keys


def _holds_numpy(node: Node) -> bool:
    """Tell, without a look at more than one array, that NumPy arrays stay so in `node`."""
    if node._backend is not None:
        return True
    # If one array is NumPy's, either all are or the backends are mixed. A new one stays NumPy.
    first = next(iter(node._data.values()), None)
    return type(first) is ndarray and get_default_backend() in (None, HOST)


def goes_as_given(node: Node, value: Any) -> bool:
    """Tell, quickly, that `node` would store `value` unchanged. False means "not sure"."""
    backend = BY_TYPE.get(type(value))
    if backend is None or node._members is not None:
        return False
    if backend.name == HOST or node._device is not None or node._backend is not None:
        return not unsettled(node, {"": value}, _holds_numpy)
    shape = node._shape  # With no placement to follow, only the shape can be wrong.
    if getattr(value, "is_nested", False):
        return False
    return not len(shape) or tuple(value.shape)[: len(shape)] == shape


def home_device(node: Node, backend: Backend) -> Any:
    """Return the device object for a new array of `backend` that goes with those of `node`."""
    if node._device is not None:
        return node._device.on(backend)
    for array in node._models([]):
        if backend_of(array) is backend:
            return backend.device_of(array)
    return None


def move(
    source: Backend,
    arrays: list[Array],
    target: Backend | None,
    device: Device | None,
    non_blocking: bool | None = None,
    copy: bool | None = None,
) -> list[Array]:
    """Return arrays of `source` on a backend and a device. None leaves either as it is."""
    if target is None:
        target = source if device is None else device.host_for(source)
    native = None if device is None else device.on(target)
    if source.is_lazy and target is not source and copy is not False:
        arrays, copy = source.evaluate(arrays), None
    if target is not source or copy is not None:
        return [convert(array, target, native, copy) for array in arrays]
    return arrays if native is None else target.to_device(arrays, native, non_blocking)


def placed(entry: E, arrays: list[Array], backend: Backend | None, device: Device | None) -> E:
    """Rebuild `entry` around new arrays, and pin its containers to what is not None."""
    unchanged = all(map(is_, arrays, entry._arrays([], spare=True)))
    result = entry._shallow() if unchanged else entry._mapped(iter(arrays), False)
    return _pinned(result, backend, device)


def _pinned(result: E, backend: Backend | None, device: Device | None) -> E:
    if isinstance(result, Node) and (backend is not None or device is not None):
        for _, node in result._tree():
            own = device.host_for(node._backend) if device and node._backend else node._backend
            node._backend = backend or own
            kept = node._device.kept_on(backend) if node._device and backend else node._device
            node._device = device or kept
    return result


def _scan(value: Any, found: list[Backend], depth: int) -> bool:
    """Add the backends of the arrays in `value` to `found`, and tell whether it has host arrays."""
    if type(value) is dict:
        return _scan_items(value.values(), found, depth)
    if is_host(value):
        return isinstance(value, np.ndarray) and is_numeric(value)
    if type(value) is Stacked:
        value = value.entries
    if isinstance(value, Entry):
        pinned = value._backend if isinstance(value, Node) else None
        hosted = [_scan(array, found, depth) for array in value._models([])]
        return True in hosted and pinned is None
    backend = find_backend(value)
    if backend is not None:
        if backend not in found:
            found.append(backend)
        return False
    if isinstance(value, (list, tuple)):
        # Arrays in a list count only if it holds nothing else.
        return _scan_items(value[:1], found, depth)
    return isinstance(value, Mapping) and _scan_items(list(value.values()), found, depth)


def _scan_items(items: Iterable[Any], found: list[Backend], depth: int) -> bool:
    if depth > MAX_DEPTH:
        return False
    loose, seen = False, None  # Another array of the class `seen` would add nothing.
    for item in items:
        if type(item) is not seen:
            loose = _scan(item, found, depth + 1) or loose
            if type(item) in BY_TYPE and (loose or not isinstance(item, ndarray)):
                seen = type(item)
    return loose


def _is_placed(node: Node, backend: Backend | None, device: Device | None) -> bool:
    """Tell that a container has a parent's placement, and no host data that may have to follow."""
    if backend is not None and node._backend is not backend:
        return False
    if device is not None and (node._device is None or node._device.name != device.name):
        return False
    seen = None
    for value in node._contents():
        if type(value) is seen:
            continue
        if isinstance(value, Node):
            if not _is_placed(value, backend, device):
                return False
        elif type(value) in BY_TYPE and BY_TYPE[type(value)].name != HOST:
            seen = type(value)
        elif not isinstance(value, Entry) or value._has_arrays():
            return False
    return True


class Placer:
    """Converts and moves the values of one call, which all go into `root`."""

    __slots__ = ("_followed", "_keeps_numpy", "_non_blocking", "_source", "root")

    def __init__(self, root: Node, source: Any, non_blocking: bool | None) -> None:
        self.root = root
        self._source = source
        self._keeps_numpy = False
        self._non_blocking = non_blocking
        self._followed: tuple[Backend | None, bool] | None = None

    def keep_backends(self) -> None:
        """Leave NumPy arrays as they are from here on, except where a backend is pinned."""
        self._followed = (host_backend(), False)

    def keep_numpy(self) -> None:
        """Like `keep_backends`, but numbers still follow the arrays."""
        self._keeps_numpy = True

    def _host_target(self, node: Node, numbers: bool) -> Backend:
        """Return the backend that Python numbers, or else NumPy arrays, take in `node`."""
        if node._backend is not None:
            return node._backend
        if self._keeps_numpy and not numbers and node._device is None:
            return host_backend()
        if self._followed is None:
            found = self.root._backends()
            loose = _scan(self._source, found, 0)
            self._followed = (found[0] if len(found) == 1 else None, loose and not found)
        (backend, loose), device = self._followed, node._device
        if backend is None and device is not None:
            backend = device.backend
        if backend is None:
            backend = fallback_backend(numbers and not loose)
        return backend if device is None else device.host_for(backend)

    def unsettled(self, node: Node, values: Mapping[Any, Any]) -> Collection[Any]:
        """Return the keys of all the values but the arrays that a dense `node` stores as given."""
        return unsettled(node, values, self._stays_numpy)

    def _stays_numpy(self, node: Node) -> bool:
        if node._device is not None or node._backend is not None:
            return self._host_target(node, numbers=False) is host_backend()
        if not self._keeps_numpy:  # Once so, it is so for every container without a placement.
            self._keeps_numpy = self._host_target(node, numbers=False) is host_backend()
        return self._keeps_numpy

    def numbers(self, node: Node, value: Any) -> Array:
        """Return an array for a number, or for nested lists of numbers."""
        backend, device = self._host_target(node, numbers=True), node._device
        native = None if device is None else device.on(backend)
        if isinstance(value, np.generic):
            return backend.from_numpy(np.asarray(value), native)
        return backend.from_python(value, native)

    def _move(self, source: Backend, arrays: list[Array], node: Node, follow: bool) -> list[Array]:
        target = node._backend
        if follow and source.name == HOST:
            target = self._host_target(node, numbers=False)
        return move(source, arrays, target, node._device, self._non_blocking)

    def array(self, node: Node, array: Array, path: Path) -> Array:
        """Return an array as `node` stores it."""
        try:
            return self._move(backend_of(array), [array], node, True)[0]
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error

    def entry(self, node: Node, entry: E, path: Path) -> E:
        """Return an entry as `node` stores it: itself, unless something has to change."""
        backend, device = node._backend, node._device
        if isinstance(entry, Node) and _is_placed(entry, backend, device):
            return entry
        follow, pinned_alike = True, True
        if isinstance(entry, Node):
            follow = entry._backend is None
            same_device = device is None or (entry._device and entry._device.name) == device.name
            pinned_alike = same_device and (backend is None or entry._backend is backend)
        inner = paths_of(entry)

        def moved(arrays: list[Array]) -> list[Array]:
            return run(self._move, lambda: [path + rest for rest in inner()], arrays, node, follow)

        old = entry._models([])
        new = moved(old)
        if all(a is b for a, b in zip(old, new)):
            return entry if pinned_alike else _pinned(entry._shallow(), backend, device)
        arrays = entry._arrays([], spare=True)
        is_done = all(a is b for a, b in zip(old, arrays))
        return placed(entry, new if is_done else moved(arrays), backend, device)
