"""The pickled form of a container: one function, applied to built-in values and arrays.

`torch.load(weights_only=True)` accepts nothing more. Stored pickles depend on this form and on
the names `tensordict._rebuild` and `tensordict._from_memory`, so a change needs a new `VERSION`
and must keep reading the old.
"""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tensordict._core.dispatch import map_arrays
from tensordict._core.node import Node
from tensordict._core.placement import move
from tensordict._core.schema import Description, Replacement, build, describe
from tensordict._entries.base import loaded
from tensordict._entries.holding import Arrangement, Holding
from tensordict._entries.non_tensor import STACK, Store
from tensordict._entries.parts import head_of, offsets_of
from tensordict._entries.ragged import Ragged
from tensordict._entries.schema import Dense, Item, Nested, Objects, Opaque, Unbatched
from tensordict._plan.dims import numel
from tensordict._typing import Array, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of
from tensordict.backend._devices import Device
from tensordict.backend._memory import carrier
from tensordict.backend._registry import backend_of, find_backend, get_backend, host_backend

VERSION = 2


_RAW: "weakref.WeakValueDictionary[int, Call]" = weakref.WeakValueDictionary()


class Call:
    """Unpickles as the result of a call."""

    kept: Any = None

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._form = (function, args)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._form


def _from_memory(host: Array, dtype: str, backend: str) -> Array:
    return get_backend(backend).from_memory(host, dtype)


_from_memory.__module__ = "tensordict"


def as_memory(backend: Backend, array: Array) -> Any:
    """Pickle an array as NumPy does, which is faster and can go out of band, if nothing is lost."""
    is_plain = backend.is_plain_memory(array) and backend.is_contiguous(array)
    if backend is host_backend() or not is_plain or getattr(array, "__dict__", None):
        return backend.compact(array)
    call = _RAW.get(id(array))  # One object for each array, so that it unpickles as one.
    if call is None:
        dtype = dtype_of(array)
        host = backend.to_memory(array).view(carrier(dtype))
        call = _RAW[id(array)] = Call(_from_memory, host, dtype, backend.name)
        call.kept = array
    return call


def _compact(backend: Backend, array: Array) -> Any:
    return backend.compact(array)


Form = Callable[[Backend, Array], Any]
"""Gives what a pickle holds for an array."""


def _if_container(entry: Any) -> Any:
    """Leave nested containers to the pickler, which keeps their identities and their classes."""
    return entry if isinstance(entry, Node) else None


def _array(buffer: Any, form: Form) -> Any:
    array = loaded(buffer)
    backend = find_backend(array)
    return array if backend is None else form(backend, array)


def _encoded(item: Item, buffers: list[Any], form: Form) -> Any:
    """Return the built-in values that stand for an entry."""
    match item:
        case Dense():
            return _array(buffers[item.buffer], form)
        case Opaque():
            return item.entry
        case Objects() if item.store.items is None:
            return ("constant", item.store.value, item.shape, item.role)
        case Objects():
            return ("column", list(item.store.items or ()), item.shape)
        case Unbatched():
            return ("unbatched", _array(buffers[item.buffer], form))
        case Nested():
            values, sizes = _array(buffers[item.buffer], form), item.sizes.ravel().tolist()
            return ("ragged", values, sizes, item.dims, item.shape, item.native)
    raise TypeError("A nested container is pickled by itself.")


def _decoded(value: Any, shape: Shape) -> Any:
    """Undo `_encoded`, for a container of batch size `shape`."""
    if type(value) is not tuple:
        return value
    item: Item
    match value:
        case ("constant", content, own, role):
            item = Objects(own, Store(numel(own), content, None), role)
        case ("column", content, own):
            item = Objects(own, Store(len(content), None, content), STACK)
        case ("unbatched", content):
            item = Unbatched(0, shape)
        case ("ragged", content, sizes, dims, own, native):
            table = np.array(sizes, np.int64).reshape(-1, len(dims))
            item = Nested(0, own, dims, table, offsets_of(table, head_of(dims)), native)
    return build(Description(item, [content]))


def pickles_as_usual(node: Node) -> bool:
    """Tell whether the class of a container has no `__reduce__` of its own."""
    return type(node).__reduce__ is Node._plain_class.__reduce__


def _stored_form(node: Node) -> tuple[Node, Arrangement | None]:
    """Return what to pickle: the arrays as they are held, unless the entries would lose by that."""
    stored, arrangement = node._holding.stored(node)
    if arrangement is None:
        return node, None
    # Each array that requires a gradient comes back as a leaf, which a column cannot be.
    has_gradients = any(backend_of(x).requires_grad(x) for x in node._models([]))
    is_partly_locked = any(inner._locked != node._locked for _, inner in node._tree())
    return (node, None) if has_gradients or is_partly_locked else (stored, arrangement)


def _class_to_pickle(node: Node) -> type | None:
    """Return the container's class, or None if `_rebuild` finds it from the contents."""
    is_builtin = type(node) in (Node._plain_class, Node._stack_class)
    return None if is_builtin or node._is_non_tensor or node._dense_class else type(node)


def state_of(
    node: Node, form: Form = _compact, replacement: Replacement = _if_container
) -> dict[str, Any]:
    """Return the argument for `_rebuild`.

    Args:
        node: The container.
        form: Gives what the pickle holds for an array.
        replacement: Gives what it holds for an entry that is not taken apart, which every nested
            container must be.
    """
    device, members, entries = node._device, node._members, {}
    stored, arrangement = _stored_form(node)
    if members is None:
        level: Any
        level, buffers = describe(stored, replacement)
        entries = {key: _encoded(item, buffers, form) for key, item in level.entries.items()}
    # The releases that know no arrangement can still read all other containers.
    arranged = {} if arrangement is None else {"arrangement": arrangement.description}
    return {
        "version": VERSION if arranged else 1,
        **arranged,
        "class": _class_to_pickle(node),
        "only": "data" if node._is_non_tensor else None,  # Stands for this one of its entries.
        "entries": entries,
        "stack": None if members is None else (list(members), node._stack_dim),
        "batch_size": node._shape,
        "names": node._names,
        "device": device and (device.name, device.backend and device.backend.name),
        "backend": node._backend and node._backend.name,
        "locked": node._locked and not (node._location and node._location.is_private),
    }


def _settle_device(device: Device, node: Node) -> None:
    """Make a container's device and its arrays agree: a loader may have put those on another."""
    # Nested containers have been settled, so their arrays do not show what the loader did.
    entries = node._data if node._members is None else {}
    own = {key: entry for key, entry in entries.items() if not isinstance(entry, Node)}
    node._device, first = device, node._plain(own, node._shape)._first_model()
    first = node._first_model() if first is None else first
    if first is None:
        return
    backend = backend_of(first)
    native, wanted = backend.device_of(first), device.unless_foreign(backend)
    if native is not None:
        name = backend.device_name(native)
        if not device.has_name(name):
            node._device = Device(name, backend, native)
    elif wanted is None:
        node._device = None
    else:  # The arrays have forgotten their device, as JAX's do.
        box = node._plain(own, node._shape)
        moved = map_arrays(box, lambda source, arrays: move(source, arrays, None, device), True)
        entries.update(moved._data)


def _rebuild(state: dict[str, Any]) -> Any:
    if state["version"] > VERSION:
        raise RuntimeError(
            f"This container was pickled in format {state['version']}, and this release reads "
            f"formats up to {VERSION}. Upgrade tensordict-xp."
        )
    node: Any = object.__new__(
        state["class"] or (Node._stack_class if state["stack"] else Node._plain_class)
    )
    node._shape = state["batch_size"]
    if state["stack"]:
        node._held, node._stack_dim = state["stack"]
        if node._held and node._held[0]._is_record:
            node.__class__ = node._held[0]._class_of_stack(node._held)
    else:
        node._data = {key: _decoded(value, node._shape) for key, value in state["entries"].items()}
    node._names = state["names"]
    if state["backend"] is not None:
        node._backend = get_backend(state["backend"])
    if state["device"] is not None:
        name, owner = state["device"]
        backend = None if owner is None else get_backend(owner)
        _settle_device(Device(name, backend), node)
    if "arrangement" in state:
        stored = node._plain(node._data, node._shape, node._names)
        Holding.arrangement_for(state["arrangement"]).assemble(node, stored)
    if state["only"] is not None:
        entry = node._data[state["only"]]
        return entry if isinstance(entry, Ragged) else node._exposed(entry)
    return node._lock() if state["locked"] else node


_rebuild.__module__ = "tensordict"
