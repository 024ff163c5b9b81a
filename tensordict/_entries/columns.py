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
from tensordict._errors import ShapeError, warn_user
from tensordict._keys import MAX_DEPTH, show, to_key
from tensordict._typing import Array, NestedKey, Path, Shape
from tensordict.backend._casts import promoted
from tensordict.backend._host import is_numeric
from tensordict.backend._registry import find_backend

_DEEPEST = 3
"""How far to look for rows in nested tuples and dicts, which may be large or cyclic."""
_LIST_METHODS = ("to_pylist", "to_list")


def length_of(value: Any) -> int | None:
    """Return the number of rows of another library's column or table, and otherwise None."""
    cls = type(value)
    is_foreign = hasattr(cls, "__array__") or hasattr(cls, "__arrow_c_stream__")
    if not is_foreign or isinstance(value, (Entry, Mapping)) or find_backend(value) is not None:
        return None
    try:
        return len(value) if hasattr(cls, "__len__") else int(value.shape[0])
    except (TypeError, AttributeError, IndexError):  # It has no dimensions, or is a stream.
        return None


def columns_of(value: Any) -> dict[Any, Any] | None:
    """Return the columns of a table by name, or None for a column."""
    if hasattr(type(value), "column_names"):
        names = value.column_names
    elif hasattr(type(value), "columns") and getattr(value, "ndim", 2) == 2:
        value = _with_labels(value)
        names = list(value.columns)
    elif isinstance(getattr(value, "fields", None), list) and value.fields:  # Awkward's records.
        names = value.fields
    else:
        return None
    keys = list(map(_key_for, names))
    if len(set(keys)) < len(keys):
        raise ValueError(f"The table repeats a column name in {keys}. Rename one of them.")
    return {key: value[name] for key, name in zip(keys, names)}


def _key_for(name: Any) -> NestedKey:
    """Return the key of a column. In pandas, a name with several levels is a tuple."""
    if not isinstance(name, tuple):
        return str(name)
    return to_key(tuple([str(level) for level in name if level != ""]) or ("",))


def _with_labels(table: Any) -> Any:
    """Make columns of the row labels of a pandas frame, unless they are integers with no name."""
    names = getattr(getattr(table, "index", None), "names", None)
    if names is None or (names == [None] and (table.index.dtype.kind in "iu" or not len(table))):
        return table
    levels = [level for level, name in enumerate(names) if name not in table.columns]
    return table.reset_index(levels) if levels else table


def rows_for(value: Any, batch: Shape) -> Any:
    """Do `read_rows` for a column or a table that has a batch size. Otherwise return None."""
    if not batch or length_of(value) != batch[0]:
        return None
    rows = with_columns_read(value)
    return rows if _fits(rows, batch) else None


def _fits(rows: Any, batch: Shape) -> bool:
    if type(rows) is dict:
        return all(_fits(column, batch) for column in rows.values())
    if isinstance(rows, Entry):
        return rows._fitted(batch) is not None
    return bool(rows.shape[: len(batch)] == batch)


def read_rows(value: Any) -> Any:
    """Return the columns of a table, or else a NumPy array or an entry with a column's values."""
    columns = columns_of(value)
    if columns is not None:
        return columns
    # As an array, a polars column of structs would lose the names of their fields.
    has_structs = isinstance(getattr(getattr(value, "dtype", None), "fields", None), list)
    array = None if has_structs else _as_array(value)
    if array is not None and is_numeric(array) and not _hides_nulls(value, [array]):
        return array.copy()  # The library may count on its memory never changing.
    if array is None or (array.dtype == object and array.ndim == 1):
        parts = _as_parts(value if array is None else array)
        if parts and not _hides_nulls(value, parts):
            if len({part.shape for part in parts}) == 1:
                return np.stack(promoted(parts))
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
        if hasattr(type(value), "to_numpy_ndarray"):  # Arrow's column of tensors.
            return value.to_numpy_ndarray()
        if hasattr(type(value), "asstr") and _is_hdf5_text(value.dtype):
            return value.asstr()[...]
        return np.asarray(value)
    except (OSError, MemoryError):
        raise
    except Exception:  # It is ragged, or NumPy lacks its dtype. Each library has its own errors.
        return None


def _is_hdf5_text(dtype: Any) -> bool:
    return dtype.kind == "S" or (dtype.metadata or {}).get("vlen") in (str, bytes)


def _as_list(value: Any) -> list[Any] | None:
    if hasattr(type(value), "isna"):  # pandas has several objects that mean a missing value.
        missing = np.asarray(value.isna()).tolist()
        return [None if flag else item for item, flag in zip(value.astype(object), missing)]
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
        elif isinstance(item, (int, np.integer)):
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
        looks_like_rows = (
            _is_sparse(value) or hasattr(type(value), "columns") or _holds_rows(value, batch)
        )
    if looks_like_rows:
        fix = (
            f"give it {batch[0]} rows and convert it"
            if batch
            else "pass a batch size, or convert it"
        )
        warn_user(
            f"The {type(value).__name__} at {show(path)} seems to have rows, but is stored as one "
            f"object for all of batch size {list(batch)}, so indexing the container will not "
            f"select from it. To store rows, {fix}, for example with from_any. To store one "
            "object without this warning, wrap it in NonTensorData."
        )


def _is_sparse(value: Any) -> bool:
    return hasattr(type(value), "nnz") and hasattr(value, "shape")


def _holds_rows(value: Any, batch: Shape, depth: int = 0) -> bool:
    def has_rows(item: Any) -> bool:
        return has_batch(item, batch) or (depth < _DEEPEST and _holds_rows(item, batch, depth + 1))

    if isinstance(value, (range, deque, typed_arrays.array)):
        return not depth and len(value) == batch[0]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)
        }
    if isinstance(value, Mapping):
        return any(map(has_rows, value.values()))
    return isinstance(value, tuple) and bool(value) and all(map(has_rows, value))


def check_tuple_of_rows(rows: tuple[Any, ...], batch: Shape, path: Path) -> None:
    """Warn about a tuple whose items could be entries as well, or raise if they must be."""
    if not batch or not _holds_rows(rows, batch):
        return
    fix = (
        "To store each item as an entry, pass a dict or from_any(the_tuple). "
        "To store the tuple as one object, wrap it in NonTensorData."
    )
    if len(rows) != batch[0]:
        raise ShapeError(
            f"A tuple is read as rows, but this one has {len(rows)} items and the batch size is "
            f"{list(batch)}. {fix}"
        )
    warn_user(
        f"The tuple at {show(path)} is read as {len(rows)} rows, but it could be {len(rows)} "
        f"entries of batch size {list(batch)}. To store rows, pass a list. {fix}"
    )
