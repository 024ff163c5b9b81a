"""What a compiler may treat as constant about a container, in a form it can compare and keep."""

import copy
from collections.abc import Collection, Hashable
from typing import Any

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.values import same
from tensordict._errors import EntryError
from tensordict._keys import at_key
from tensordict._plan.dims import compact, resized
from tensordict._typing import Names, Shape
from tensordict.backend._devices import Device
from tensordict.backend._registry import find_backend


class _Opaque:
    """A snapshot of any object, with a hash, and an equality that gives one answer."""

    __slots__ = ("_value",)

    def __init__(self, value: Any) -> None:
        self._value = value
        self._value = self.value()

    def value(self) -> Any:
        # An object with a hash is taken not to change, or to stand for its identity.
        return self._value if isinstance(self._value, Hashable) else copy.deepcopy(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Opaque) and same(self._value, other._value)

    def __hash__(self) -> int:
        return hash(type(self._value))

    def __repr__(self) -> str:
        return repr(self._value)


def _snapshot(value: Any) -> Any:
    """Record a value so that later changes to it do not show, and 1, True and 1.0 differ."""
    if value is None or type(value) is str:
        return value
    if type(value) in (bool, int, bytes):
        return (type(value).__name__, value)
    if type(value) is float:
        return ("float", value.hex())
    if type(value) in (list, tuple, dict):
        items = value.items() if type(value) is dict else value
        return (type(value).__name__, tuple([_snapshot(item) for item in items]))
    return ("object", _Opaque(value))


def _restored(record: Any) -> Any:
    """Return the value of a snapshot, as a copy that the caller may change."""
    if not isinstance(record, tuple):
        return record
    kind, content = record
    if kind in ("list", "tuple", "dict"):
        items = [_restored(item) for item in content]
        return items if kind == "list" else tuple(items) if kind == "tuple" else dict(items)
    if kind == "object":
        return content.value()
    return float.fromhex(content) if kind == "float" else content


def short_names(names: Names | None) -> Names:
    """Return names without the leading unnamed dimensions, which `vmap` adds and removes."""
    while names and names[0] is None:
        names = names[1:]
    return names or ()


def _matches(short: Shape, long: Shape) -> list[int] | None:
    """Return the earliest dimensions of `long` that have the sizes of `short`, in order."""
    found: list[int] = []
    for dim, size in enumerate(long):
        if len(found) < len(short) and size == short[len(found)]:
            found.append(dim)
    return found if len(found) == len(short) else None


def carried_names(names: Names, old: Shape, new: Shape) -> Names | None:
    """Return the names for a batch that a transform has turned from `old` into `new`.

    Only the sizes tell which dimensions came or went. A name is dropped where they leave a doubt.
    """
    names = (None,) * (len(old) - len(names)) + names
    if not all(type(size) is int for size in old + new):
        # Comparing symbolic sizes would make a compiler fix them.
        return compact(names) if len(old) == len(new) else None
    if len(old) == len(new):
        moved = any(a != b and b in old and a in new for a, b in zip(old, new))
        return None if moved else compact(names)
    short, long = (new, old) if len(new) < len(old) else (old, new)
    first, last = _matches(short, long), _matches(short[::-1], long[::-1])
    if first is None or last is None:
        return None
    carried: list[str | None] = [None] * len(new)
    for place, (dim, back) in enumerate(zip(first, last[::-1])):
        if dim == len(long) - 1 - back:
            source, target = (dim, place) if len(new) < len(old) else (place, dim)
            carried[target] = names[source]
    return compact(carried)


def freeze(entry: Any, batch: Shape) -> tuple[Any, ...]:
    """Record an entry that holds no array, relative to the batch size of its container."""
    entry = entry._dense() if isinstance(entry, Node) else entry
    beyond = entry._shape[len(batch) :]
    if isinstance(entry, Node):
        entries = tuple([(k, freeze(entry._data[k], entry._shape)) for k in sorted(entry._data)])
        names = resized(entry._names, len(entry._shape))[len(batch) :]
        return ("container", beyond, names, type(entry._derive({}, (), None)), entries)
    entry = entry.snapshot()
    if entry.is_uniform():
        return ("constant", beyond, entry.role, _snapshot(entry.first()))
    return ("column", beyond, batch, _snapshot(entry.flat()))


def thaw(record: tuple[Any, ...], holder: Node, key: str, checked: bool) -> Any:
    """Rebuild the result of `freeze` in a container that may have another batch size."""
    kind, beyond, *fields = record
    shape = holder._shape + beyond
    if kind == "constant":
        return NonTensor.constant(_restored(fields[1]), shape, fields[0])
    if kind == "container":
        names, cls, entries = fields
        node = holder._derive(
            {}, shape, compact(resized(holder._names, len(holder._shape)) + names), cls
        )
        try:
            node._data.update({k: thaw(inner, node, k, checked) for k, inner in entries})
        except EntryError as error:
            raise at_key(error, (key,)) from None
        return node
    batch, items = fields
    if checked and batch != holder._shape:
        reason = (
            "Non-tensor values that differ from row to row cannot pass through a transform that "
            f"changes the batch size, as vmap and scan do. It went from {list(batch)} to "
            f"{list(holder._shape)}. "
            "Exclude the entry first, for example with filter_non_tensor_data()."
        )
        raise at_key(EntryError(reason), (key,))
    return NonTensor.column(_restored(items), batch + beyond)


def restore_device(node: Node, child_keys: Collection[str], device: Device) -> None:
    """Give a container its device back, if all that it holds is there."""
    nested = {key: entry for key, entry in node._data.items() if isinstance(entry, Node)}
    if any(child._device is None for key, child in nested.items() if key in child_keys):
        return  # The child may be the user's, so it must stay as it is.
    for array in node._models([]):
        backend = find_backend(array)
        if backend is None:
            return
        native = backend.device_of(array)
        if native is None or not device.has_name(backend.device_name(native)):
            return
    node._device = device
    for key, child in nested.items():
        if key not in child_keys:
            for _, inner in child._tree():
                inner._device = device
