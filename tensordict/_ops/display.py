"""The text form of a container."""

from typing import Any

from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.values import brief
from tensordict._options import PRINT_OPTIONS
from tensordict._plan.dims import numel
from tensordict.backend._dtypes import itemsize
from tensordict.backend._registry import find_backend

_WIDTH = 95
_MOST_ENTRIES = 50


def _shape_text(array: Any) -> str:
    try:
        return str(list(array.shape))
    except RuntimeError:  # A lazy layer's parameter has no shape yet.
        return "[?]"


def _leaf(entry: Any, mixed: bool) -> str:
    """Describe one entry. `mixed` adds its backend, for containers that have several."""
    if isinstance(entry, Node):
        return "{...}"
    if isinstance(entry, Entry):
        return entry._summary(lambda part: _leaf(part, mixed))
    backend = find_backend(entry)
    if backend is None:  # A framework's transform may put anything in the place of an array.
        return brief(entry)
    shown, dtype = PRINT_OPTIONS, backend.dtype_name(entry.dtype) or str(entry.dtype)
    text = f"{backend.name} " if mixed else ""
    if shown["show_dtype"]:
        text += dtype
    if shown["show_shape"]:
        text += _shape_text(entry)
    if shown["show_field_device"] and backend.is_concrete(entry):
        text += f" on {backend.device_name(backend.current_device(entry))}"
    if shown["show_grad"]:
        text += f" requires_grad={backend.requires_grad(entry)}"
    if shown["show_is_contiguous"]:
        text += f" is_contiguous={backend.is_contiguous(entry)}"
    if shown["show_storage_size"]:
        text += f" {numel(tuple(entry.shape)) * itemsize(dtype)} bytes"
    return text


def visible_keys(node: Node) -> list[str]:
    """Return the keys that users see, with the fields of a record that are None."""
    hidden = node._schema.hidden if node._is_record else ()  # type: ignore[attr-defined]
    return [key for key in [*node._data, *node._unset()] if key not in hidden]


def listed(node: Node) -> list[tuple[str, Any]]:
    """Return the keys to show, in order, each with its stored entry."""
    keys, order = visible_keys(node), PRINT_OPTIONS["sort_keys"]
    if order != "insertion":
        keys.sort(key=order if callable(order) else None)
    return [(key, node._data.get(key)) for key in keys[:_MOST_ENTRIES]]


def describe_fields(node: Node, mixed: bool, indent: int, used: int) -> str:
    """Describe the entries, on one line if they fit after the `used` columns."""
    parts = []
    for key, entry in listed(node):
        if isinstance(entry, Node):
            size = "" if entry._shape == node._shape else str(list(entry._shape))
            text = size + describe_fields(entry, mixed, indent + 4, indent + 4 + len(key + size))
        else:
            text = _leaf(entry, mixed)
        parts.append(f"{key if key.isidentifier() else repr(key)}: {text}")
    if len(node._data) > _MOST_ENTRIES:
        parts.append(f"... {len(node._data) - _MOST_ENTRIES} more")
    line = ", ".join(parts)
    if len(line) <= _WIDTH - used and "\n" not in line and (PRINT_OPTIONS["compact"] or not line):
        return f"{{{line}}}"
    margin = " " * indent
    return "{\n" + "".join(f"{margin}    {part},\n" for part in parts) + margin + "}"


def settings(node: Node) -> list[str]:
    """Describe a container apart from its entries, as `name=value` parts."""
    backends = [backend.name for backend in node._held_backends()]
    parts = [f"batch_size={list(node._shape)}"] if PRINT_OPTIONS["show_batch_size"] else []
    if node._names is not None:
        parts.append(f"names={list(node._names)}")
    parts.append(f"backend={backends[0] if len(backends) == 1 else None!r}")
    if node._device is not None and PRINT_OPTIONS["show_device"]:
        parts.append(f"device={node._device.name!r}")
    if node._members is not None:
        parts.append(f"stack_dim={node._stack_dim}")
        some = sorted({key for m in node._members for key in m._data} - set(node._data))
        if some:
            parts.append(f"in_some_members={brief(some)}")
    if PRINT_OPTIONS["show_is_shared"]:
        parts.append(f"is_shared={node.is_shared()}")  # type: ignore[attr-defined]
    if node._locked:
        parts.append("lock=True")
    return parts
