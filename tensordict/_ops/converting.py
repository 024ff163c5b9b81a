"""Converting tuples, dataclasses, mappings and structured arrays to containers, and back."""

import dataclasses
from collections import namedtuple
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.base import Entry, content, kind_name
from tensordict._entries.columns import length_of, read_rows
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import EntryError
from tensordict._keys import MAX_DEPTH, show, to_path, too_deep
from tensordict._typing import Path
from tensordict.backend._registry import BY_TYPE

_MAY_HAVE_FIELDS = (np.ndarray, np.void)


def is_struct(value: Any) -> bool:
    return isinstance(value, _MAY_HAVE_FIELDS) and value.dtype.names is not None


def items_of(value: Any) -> dict[Any, Any] | None:
    """Return the fields of a value as a new dict, or None if the value has no fields."""
    if isinstance(value, (Entry, type)):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):
        # A struct sequence, such as the result of torch.max, has no `_fields`.
        names = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
        return dict(zip(names or map(str, range(len(value))), value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {name: value[name] for name in value.dtype.names} if is_struct(value) else None


def _is_scalar_dataset(value: Any) -> bool:
    """Tell whether a value is an HDF5 dataset without dimensions."""
    return hasattr(type(value), "read_direct") and value.shape == ()


def _as_dicts(value: Any, path: Path) -> Any:
    if length_of(value) is not None:
        value = read_rows(value)
    elif _is_scalar_dataset(value):
        value = value[()]
    items = items_of(value)
    if items is None:
        return value
    if len(path) > MAX_DEPTH:
        raise too_deep(path)
    for key, inner in items.items():
        # Most values are arrays, and only NumPy's can have fields.
        if type(key) is not str or type(inner) not in BY_TYPE or is_struct(inner):
            items[key] = _as_dicts(inner, path + to_path(key))
    return items


def builder(cls: Any) -> Any:
    """Return the class that a `from_*` class method creates when it is called on `cls`."""
    return (cls._dense_class or cls) if hasattr(cls, "from_dict") else Node._plain_class


def built(
    cls: Any,
    value: Any,
    *,
    auto_batch_size: bool | None = False,
    batch_dims: int | None = None,
    device: Any = None,
    batch_size: Iterable[int] | int | None = None,
    backend: str | None = None,
) -> Any:
    """Convert `value`, and the structures nested in it, to a container for the class `cls`."""
    if auto_batch_size and batch_size is not None and not isinstance(value, Mapping):
        raise TypeError("Give batch_size or auto_batch_size=True, not both.")
    if batch_size is None and not auto_batch_size and batch_dims is None:
        batch_size = value.shape if is_struct(value) else length_of(value)
    return builder(cls).from_dict(
        _as_dicts(value, ()),
        auto_batch_size=auto_batch_size or None,
        batch_size=batch_size,
        batch_dims=batch_dims,
        device=device,
        backend=backend,
    )


def require(value: Any, fits: bool, kind: str) -> Any:
    if not fits:
        raise TypeError(
            f"Expected {kind}, got {type(value).__name__}. Use from_any to convert other values."
        )
    return value


def as_namedtuple(value: Any, cls: Any = None) -> Any:
    if not isinstance(value, Node):
        return content(value)
    items = {key: as_namedtuple(entry) for key, entry in value._data.items()}
    return (cls or namedtuple("GenericDict", items))(**items)


def as_struct(node: Node, shape: tuple[int, ...], path: Path) -> Any:
    """Return a NumPy structured array of this shape, with a field for each entry."""
    columns = {}
    for key, entry in node._data.items():
        if isinstance(entry, Node):
            entry = as_struct(entry, shape, (*path, key))
        elif type(entry) is NonTensor:
            items = entry.flat()
            # A fixed-width string drops the NUL characters at its end.
            is_text = all(type(item) is str and not item.endswith("\0") for item in items)
            column = np.fromiter(items, object, len(items))
            entry = (column.astype(str) if is_text else column).reshape(entry._shape)
        elif isinstance(entry, Entry):
            raise EntryError(
                f"Cannot convert {show((*path, key))} to a field of a structured array, because "
                f"it is {kind_name(entry)}. A field needs an array with the same shape in every "
                "row. Pad the entry, or exclude it."
            )
        columns[key] = entry
    result = np.zeros(shape, [(k, x.dtype, x.shape[len(shape) :]) for k, x in columns.items()])
    for name, column in zip(result.dtype.names or (), columns.values()):
        result[name] = column
    return result


def retyped(node: Any, model: Node) -> Any:
    """Convert `node` and its nested containers to records wherever `model` has a record."""
    for key, entry in node._data.items():
        if isinstance(entry, Node) and isinstance(model._data.get(key), Node):
            node._data[key] = retyped(entry, model._data[key])
    cls: Any = type(model._derive({}, (), None))
    return cls.from_tensordict(node) if cls._is_record else node
