"""Keeping the batch size when another library rebuilds a container as `type(td)(mapping)`.

Lightning and accelerate map a function over the values of any `Mapping`, and call its class with
the results. That call names no batch size, and looks just like a user's `TensorDict(mapping)`,
which must get an empty one. So the constructor inspects the call stack. If the caller is one of
those libraries, the new container copies its batch size, names and device from the container that
the library received. This module calls that container the model.
"""

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

from tensordict._containers.walkers import become, is_in
from tensordict._core.join import can_stack
from tensordict._core.node import Node
from tensordict._core.static import carried_names, freeze, restore_device, thaw
from tensordict._core.transform import unbind
from tensordict._entries.base import Entry, loaded
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import EntryError
from tensordict._plan.dims import common_prefix, resized
from tensordict._typing import Shape
from tensordict.backend._builtin import REBUILDERS
from tensordict.backend._imports import when_imported
from tensordict.backend._registry import compiling_backend, find_backend

IMPORTED_REBUILDERS: list[str] = []
"""While this is empty, constructors need not call `take_rebuilt`."""

for _package in REBUILDERS:
    when_imported(_package, IMPORTED_REBUILDERS.append)


def take_rebuilt(blank: Node, source: Any) -> bool:
    """Initialise `blank` from `source`, if the constructor was called by a rebuilding library.

    Returns:
        Whether `blank` was initialised. If not, the constructor continues as usual.
    """
    if not isinstance(source, dict) or compiling_backend() is not None:
        return False
    model = _model_for(blank)
    if model is None or not all(key in model._data for key in source):
        return False
    become(blank, model._shallow() if model._is_non_tensor else _rebuilt(model, source))
    return True


def _model_for(blank: Node) -> Node | None:
    """Return the container that the caller of a constructor is rebuilding, or None."""
    caller = sys._getframe(3)
    while caller.f_back is not None and _is_constructing(caller, blank):
        caller = caller.f_back
    if not is_in(caller, REBUILDERS):
        return None
    code, values = caller.f_code, caller.f_locals
    for name in code.co_varnames[: code.co_argcount]:
        value = values.get(name)
        if isinstance(value, (list, tuple)) and value:  # Containers that are being joined.
            value = value[0]
        if isinstance(value, type(blank)):
            return value
    return None


def _is_constructing(frame: FrameType, blank: Node) -> bool:
    """Tell whether a frame is that of a subclass's constructor, or of a wrapper around one."""
    name = frame.f_code.co_name
    if name not in ("__init__", "wrapper"):
        return name == "__new__"
    return frame.f_locals.get("self") is blank


def _rebuilt(model: Node, values: Mapping[str, Any]) -> Node:
    if model._members is None:
        return _rebuilt_dense(model, values)
    if not can_stack(model._members):
        raise EntryError(
            "A lazy stack whose members differ cannot be rebuilt from the keys that they share. "
            "Pass its tensordicts, which is a list, and stack the result again."
        )
    dense = _rebuilt_dense(model._dense(), values)
    dim = model._stack_dim + len(dense._shape) - len(model._shape)
    if dim < 0 or not dense._shape[dim]:
        return dense
    name = resized(dense._names, len(dense._shape))[dim]
    return Node._stack_class._of(unbind(dense, dim), dim, name)


def _rebuilt_dense(model: Node, values: Mapping[str, Any]) -> Node:
    batch = _batch_size(model, values)
    names = model._names and carried_names(model._names, model._shape, batch)
    plain = Node._plain_class(batch_size=batch, names=names)
    entries, is_resized = dict(values), batch not in ((), model._shape)
    for key, value in values.items():
        old = model._data[key]
        if isinstance(old, UnbatchedTensor) and find_backend(value) is not None:
            entries[key] = UnbatchedTensor(value)
        elif is_resized and isinstance(old, Entry) and not old._has_arrays():
            entries[key] = thaw(freeze(old, model._shape), plain, key, checked=True)
    plain = Node._plain_class(entries, batch, names=names)
    result = plain._derive(plain._data, batch, names, type(model))
    if model._device is not None:
        with_arrays = [key for key, child in result._children() if child._has_arrays()]
        restore_device(result, [path[0] for path in with_arrays], model._device)
    return result._lock() if getattr(model, "_frozen", False) else result


def _batch_size(model: Node, values: Mapping[str, Any]) -> Shape:
    """Return the model's batch size if the values still have it, or else infer their new one."""
    batch, shapes, leading = model._shape, [], []
    for key, value in values.items():
        old = loaded(model._data[key])
        if isinstance(old, Entry) and not (isinstance(old, Node) and old._has_arrays()):
            continue
        shape = _shape_of(value)
        beyond = len(_shape_of(old)) - len(batch)
        shapes.append(shape)
        leading.append(shape[: max(len(shape) - beyond, 0)])
    if all(shape[: len(batch)] == batch for shape in shapes):
        return batch
    return tuple(common_prefix(leading))


def _shape_of(value: Any) -> Shape:
    if isinstance(value, Node):
        return value._shape
    return () if find_backend(value) is None else tuple(value.shape)
