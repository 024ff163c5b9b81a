"""What a field stores for the value that it is given."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.columns import has_batch, warn_if_rows
from tensordict._entries.lists import is_number
from tensordict._entries.non_tensor import NonTensor
from tensordict._keys import ENTRY_FAULTS, MAX_DEPTH, at_key
from tensordict._records.dicts import DictField
from tensordict._records.schema import holds_arrays
from tensordict._typing import Shape
from tensordict.backend._registry import backend_by_library, find_backend
from tensordict.backend._transfer import convert

_COLLECTIONS = (list, tuple, set, frozenset)


def as_container(cls: Any, value: Any, holder: Any) -> Any:
    """Return a mapping or a plain container as the annotated class, if its keys allow that."""
    if not cls._is_record:
        return value
    # A checked parent checks its nested records itself, so that one error lists all the problems.
    is_checked_later = cls._checked and holder._checked
    if not isinstance(value, Node):
        if is_checked_later:
            return cls._from_container(cls._entries_in(value, batch_size=holder._shape))
        return cls.from_dict(value, batch_size=holder._shape)
    if not value._is_record and (not cls._is_closed or cls._schema.keys.issuperset(value._data)):
        return cls._from_container(value) if is_checked_later else cls.from_tensordict(value)
    return value


def _autocast(cls: Any, value: Any) -> Any:
    if not inspect.isclass(cls) or cls in (Any, object) or issubclass(cls, Entry):
        return value
    if not holds_arrays(cls):
        make: Any = cls
        if isinstance(value, Entry):
            return value
        if isinstance(value, list) and not issubclass(cls, _COLLECTIONS):  # A value for each row.
            rows = np.array(value, dtype=object)
            items = [item if isinstance(item, cls) else make(item) for item in rows.flat]
            return NonTensor.column(items, rows.shape)
        return NonTensor.constant(value if isinstance(value, cls) else make(value), ())
    backend = backend_by_library(cls)
    if backend is None or isinstance(value, Entry):
        return value
    return backend.from_python(value) if find_backend(value) is None else convert(value, backend)


def _has_rows_throughout(value: Any, batch: Shape, depth: int) -> bool:
    """Tell whether nested dicts with strings for keys hold nothing but arrays of the batch."""
    if isinstance(value, Entry) or not isinstance(value, Mapping):
        return has_batch(value, batch)
    return (
        bool(value)
        and depth < MAX_DEPTH
        and all(
            type(k) is str and _has_rows_throughout(v, batch, depth + 1) for k, v in value.items()
        )
    )


def as_dict_field(record: Any, name: str, value: Any) -> Node | None:
    """Return a dict of arrays with the record's rows as an entry. Return None for other values."""
    if (
        record._shape
        and isinstance(value, Mapping)
        and _has_rows_throughout(value, record._shape, 0)
    ):
        return record._edit(value, None).nested(record, value, (name,), DictField)  # type: ignore[no-any-return]
    return None


def admitted(record: Any, name: str, value: Any) -> Any:
    """Convert a value that is assigned to a field, according to the annotation and the options.

    `Edit` then stores the result as it would in a `TensorDict`.
    """
    schema, casting = record._schema, record._casting
    if isinstance(value, Mapping) and not getattr(value, "_is_non_tensor", False):
        cls = schema.container_for(name)
        if cls is not None:
            return as_container(cls, value, record)
        if isinstance(value, Node) or not record._is_closed or casting == "tensor_only":
            return value
        field = as_dict_field(record, name, value)
        if field is not None:
            return field
        warn_if_rows(value, record._shape, (name,))
        return NonTensor.constant(value, ())
    if casting == "autocast" and value is not None and len(schema.kinds_of(name)) == 1:
        try:
            value = _autocast(schema.kinds_of(name)[0], value)
        except ENTRY_FAULTS as error:
            raise at_key(error, (name,)) from error
    if not record._is_closed or casting == "tensor_only":
        return value
    if isinstance(value, tuple):
        warn_if_rows(value, record._shape, (name,))
        return NonTensor.constant(value, ())
    if is_number(value):
        kinds = schema.kinds_of(name)
        wants_array = bool(kinds) and all(map(holds_arrays, kinds))
        if casting == "nocast" or (len(record._shape) and not wants_array):
            return NonTensor.constant(value, ())
    return value
