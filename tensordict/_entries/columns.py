"""Columns and tables of other libraries, such as pandas, polars, Arrow, xarray and awkward.

They are known by their protocols, and none of those libraries is imported.
"""

import array as typed_arrays
import dataclasses
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor, read_numpy
from tensordict._entries.ragged import Ragged, is_native, pack_parts
from tensordict._errors import warn_user
from tensordict._keys import MAX_DEPTH, show
from tensordict._typing import Array, Path, Shape
from tensordict.backend._host import is_numeric
from tensordict.backend._registry import find_backend

_LIST_METHODS = ("to_pylist", "to_list")


def length_of(value: Any) -> int | None:
    """Return the number of rows of another library's column or table, and otherwise None."""
    cls = type(value)
    is_foreign = hasattr(cls, "__array__") or hasattr(cls, "__arrow_c_stream__")
    if not is_foreign or isinstance(value, (Entry, Mapping)) or find_backend(value) is not None:
        return None
    try:
        return len(value)
    except TypeError:  # It has no dimensions, or is a stream.
        return None


def columns_of(value: Any) -> dict[str, Any] | None:
    """Return the columns of a table by name, or None for a column."""
    if hasattr(type(value), "column_names"):
        names = value.column_names
    elif hasattr(type(value), "columns"):
        value = _with_labels(value)
        names = list(value.columns)
    elif isinstance(getattr(value, "fields", None), list) and value.fields:  # Awkward's records.
        names = value.fields
    else:
        return None
    keys = list(map(str, names))
    if len(set(keys)) < len(keys):
        raise ValueError(f"The table repeats a column name in {keys}. Rename one of them.")
    return {key: value[name] for key, name in zip(keys, names)}


def _with_labels(table: Any) -> Any:
    """Make columns of the row labels of a pandas frame, unless they only count the rows."""
    labels = table.index if hasattr(type(table), "reset_index") else None
    if labels is None or (
        labels.names == [None] and (labels.dtype.kind in "iu" or not len(labels))
    ):
        return table
    return table.reset_index()


def read_rows(value: Any) -> Any:
    """Return the columns of a table, or else a NumPy array or an entry with a column's values."""
    columns = columns_of(value)
    if columns is not None:
        return columns
    # As an array, a polars column of structs would lose the names of their fields.
    has_structs = isinstance(getattr(getattr(value, "dtype", None), "fields", None), list)
    array = None if has_structs else _as_array(value)
    if array is not None and is_numeric(array) and not _hides_nulls(value, [array]):
        return array if array.flags.writeable else array.copy()
    if array is None or (array.dtype == object and array.ndim == 1):
        parts = _as_parts(value if array is None else array)
        if parts and not _hides_nulls(value, parts):
            if len({part.shape for part in parts}) == 1:
                return np.stack(parts)
            return Ragged._public_class._of(pack_parts(parts), (len(parts),))
    # The library's own Python values keep what NumPy would drop, such as a time zone.
    items = _as_list(value)
    if items is None and array is not None:
        return read_numpy(array)
    items = list(value) if items is None else items
    return NonTensor.column(items, (len(items),))


def with_columns_read(value: Any, depth: int = 0) -> Any:
    """Return nested mappings with `read_rows` applied to each column and table in them."""
    if length_of(value) is not None:
        value = read_rows(value)
    if isinstance(value, Entry) or not isinstance(value, Mapping) or depth > MAX_DEPTH:
        return value
    return {key: with_columns_read(inner, depth + 1) for key, inner in value.items()}


def _as_array(value: Any) -> Array | None:
    try:
        return np.asarray(value)
    except (ValueError, TypeError, NotImplementedError):  # It is ragged, or has missing values.
        return None


def _as_list(value: Any) -> list[Any] | None:
    for name in _LIST_METHODS:
        if hasattr(type(value), name):
            return list(getattr(value, name)())
    return None


def _as_parts(rows: Any) -> list[Array] | None:
    """Return rows as numeric arrays of one rank, or None if they are not."""
    parts: list[Array] = []
    for row in rows:
        part = _as_array(row) if isinstance(row, list) or hasattr(row, "__array__") else None
        if part is None or not is_numeric(part) or not part.ndim:
            return None
        parts.append(part)
    return parts if len({part.ndim for part in parts}) == 1 else None


def _hides_nulls(value: Any, arrays: list[Array]) -> bool:
    """Tell whether integers became floating-point numbers, to make room for missing values."""
    if not any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays):
        return False
    pending = _as_list(value) or []
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, int):
            return True
    return False


def has_batch(value: Any, batch: Shape) -> bool:
    """Tell whether a value is an array or an entry whose shape starts with a batch size."""
    if isinstance(value, Entry):
        return value._has_arrays() and value._has_rows and value._shape[: len(batch)] == batch
    if find_backend(value) is None:
        return length_of(value) == batch[0]
    if is_native(value):
        return (value.size(0),) == batch
    return tuple(value.shape[: len(batch)]) == batch


def warn_if_rows(value: Any, batch: Shape, path: Path) -> None:
    """Warn about a value that is about to be stored as one object, if it seems to have rows."""
    looks_like_rows = length_of(value) is not None
    if batch and not looks_like_rows:
        looks_like_rows = _is_sparse(value) or _holds_rows(value, batch)
    if looks_like_rows:
        warn_user(
            f"The {type(value).__name__} at {show(path)} seems to have rows, but is stored as one "
            f"object for all of batch size {list(batch)}, which indexing will not change. To store "
            "rows, give it the batch's length and convert it, for example with from_any. To store "
            "one object without this warning, wrap it in NonTensorData."
        )


def _is_sparse(value: Any) -> bool:
    return hasattr(type(value), "nnz") and hasattr(value, "shape")


def _holds_rows(value: Any, batch: Shape) -> bool:
    if isinstance(value, (range, deque, typed_arrays.array)):
        return len(value) == batch[0]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)
        }
    if isinstance(value, Mapping):
        return any(has_batch(item, batch) for item in value.values())
    return isinstance(value, tuple) and bool(value) and all(has_batch(x, batch) for x in value)


def warn_if_entries(rows: tuple[Any, ...], batch: Shape, path: Path) -> None:
    """Warn about a tuple that is read as rows, if each item could be an entry as well."""
    if batch and len(rows) == batch[0] and _holds_rows(rows, batch):
        warn_user(
            f"The tuple at {show(path)} is read as {len(rows)} rows, but it could be {len(rows)} "
            f"entries of batch size {list(batch)}. Pass a list for rows, a dict or from_any of it "
            "for entries, or NonTensorData for one object."
        )
