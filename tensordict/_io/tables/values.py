"""Converting columns to and from lists of Python values, in which None is a missing value."""

import datetime
from collections import Counter, defaultdict
from functools import partial
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.parts import Parts, buffer_shape
from tensordict._entries.ragged import Ragged
from tensordict._entries.values import list_shape, nest, unnest
from tensordict._errors import EntryError
from tensordict._io.tables.nulls import EXACT, Nulls
from tensordict._io.tables.table import table_of, widened
from tensordict._keys import MAX_DEPTH, show, to_key, too_deep
from tensordict._typing import Array, Path, Shape

JAGGED = "jagged"
"""The layout of a list column on a backend that has its own nested tensor type."""

_NONE = type(None)
_MOST_DIMS = 32
# Reading records raises an error if their table would exceed both of these limits.
_MOST_CELLS = 10_000_000
_MOST_CELLS_PER_VALUE = 100


def column_of(items: list[Any], path: Path, nulls: Nulls, dtype: Any = None) -> Any:
    """Convert values to the kind of entry that preserves them. `dtype` applies to numbers."""
    _check_filled(items, path)
    return _column(items, path, nulls, dtype)


def _check_filled(items: list[Any], path: Path) -> None:
    """Raise for records whose keys differ so much that their table would be huge and empty."""
    widths, values = Counter[Path](), 0
    pending = [(path, items)]
    while pending:
        where, column = pending.pop()
        if len(where) > MAX_DEPTH or set(map(type, column)) - {_NONE} != {dict}:
            continue
        fields = defaultdict(list)
        for record in filter(None, column):
            values += len(record)
            for key, value in record.items():
                fields[key].append(value)
        if all(isinstance(key, str) for key in fields):
            widths[where] = len(fields)
            pending += [((*where, key), field) for key, field in fields.items()]
    cells = widths.total() * len(items)
    if cells > max(_MOST_CELLS, _MOST_CELLS_PER_VALUE * values):
        ((widest, keys),) = widths.most_common(1)
        holder = f"The objects under {to_key(widest)!r}" if widest else "The records"
        raise ValueError(
            f"{holder} have {keys:,} different keys, so a table of {len(items):,} rows would have "
            f"{cells:,} cells for {values:,} values. The limit is {_MOST_CELLS:,} cells, or "
            f"{_MOST_CELLS_PER_VALUE} for each value if that is more. Store such keys as values, "
            'as in {"key": "a", "value": 1}, or read fewer rows.'
        )


def _column(items: list[Any], path: Path, nulls: Nulls, dtype: Any = None) -> Any:
    if len(path) > MAX_DEPTH:
        raise too_deep(path)
    kinds = set(map(type, items)) - {_NONE}
    entry = None
    if kinds == {dict}:
        keys = dict.fromkeys(key for item in items for key in item or ())
        if all(isinstance(key, str) for key in keys):
            columns = {
                key: _column([(item or {}).get(key) for item in items], (*path, key), nulls)
                for key in keys
            }
            entry = table_of(columns, len(items))
    elif kinds and kinds <= {list, np.ndarray}:
        entry = _arrays(items, path, nulls)
    elif (found := _numbers(items, dtype)) is not None:
        entry = nulls.dense(path, *found, items.copy)
    return nulls.objects(path, items) if entry is None else entry


def _numbers(items: list[Any], dtype: Any = None) -> tuple[Array, Array] | None:
    """Convert numbers to an array and a mask of non-None items (None if all are present).

    Returns None if the items are not numbers, or if no dtype holds them all exactly.
    """
    kinds = set(map(type, items))
    present = None
    if _NONE in kinds:
        kinds.remove(_NONE)
        present = np.array([item is not None for item in items])
        items = [0 if item is None else item for item in items]
    if dtype is None and any(issubclass(kind, (np.number, np.bool_)) for kind in kinds):
        if np.timedelta64 in kinds:
            return None
        if len(kinds) == 1:
            (dtype,) = kinds
        else:
            kinds = {type(np.ones((), k).item()) if issubclass(k, np.number) else k for k in kinds}
            kinds = {bool if kind is np.bool_ else kind for kind in kinds}
            items = [item.item() if isinstance(item, np.number) else item for item in items]
    if dtype is None:
        dtype = _exact_dtype(items, kinds)
    return None if dtype is None else (np.array(items, dtype), present)


def _exact_dtype(items: list[Any], kinds: set[type]) -> type | None:
    """Return a dtype that holds Python values of the types `kinds` exactly, if there is one."""
    if kinds == {bool}:
        return bool
    if kinds == {int}:
        low, high = min(items), max(items)
        if low >= -(2**63) and high < 2**63:
            return np.int64
        return np.uint64 if low >= 0 and high < 2**64 else None
    if not kinds <= {int, float}:
        return None
    if int in kinds and any(type(item) is int and abs(item) > EXACT for item in items):
        return None
    return np.float64


def _arrays(items: list[Any], path: Path, nulls: Nulls) -> Any:
    """Convert lists to an array if they have one shape, else to a nested tensor, or return None."""
    given = [item for item in items if item is not None]
    shapes: list[Shape] = []
    if all(type(x) is np.ndarray and x.dtype == given[0].dtype for x in given) and (
        given[0].dtype.kind in "biufc"
    ):
        shapes = [item.shape for item in given]
        values, present = np.concatenate([item.ravel() for item in given]), None
    else:
        flat: list[Any] = []
        for item in given:
            if type(item) is np.ndarray:
                if not item.ndim or item.dtype.kind not in "biufO":
                    return None
                item = item.tolist()
            shapes.append(list_shape([item]))
            flat += unnest([item], shapes[-1]) or []
        if (found := _numbers(flat)) is None:
            return None
        values, present = found
        # An empty list has no inner lists to measure, so borrow those dimensions from another row.
        model = max(shapes, key=len)
        shapes = [shape + model[len(shape) :] if 0 in shape else shape for shape in shapes]
    if len(set(map(len, shapes))) > 1 or not 0 < len(shapes[0]) < _MOST_DIMS:
        return None
    rows, sizes = np.array([item is not None for item in items]), np.array(shapes, np.int64)
    dims = tuple(np.where((sizes != sizes[0]).any(0), -1, sizes[0]).tolist())
    if -1 not in dims and rows.all():
        shape = (len(items), *dims)
        present = None if present is None else present.reshape(shape)
        return nulls.dense(path, values.reshape(shape), present, items.copy)
    if not rows.all():
        dims = (-1, *dims[1:])
        every = np.tile(sizes[0], (len(items), 1))
        every[:, 0] = 0
        every[rows] = sizes
        sizes = every
    wrap = partial(ragged_of, sizes=sizes, dims=dims)
    return nulls.ragged(path, values, present, rows, wrap, items.copy)


def ragged_of(values: Array, sizes: Array, dims: Shape, native: str | None = JAGGED) -> Any:
    """Make a nested tensor from the elements of all its rows and the shape (`sizes`) of each."""
    buffer = values.reshape(buffer_shape(sizes, dims))
    return Ragged._public_class._of(Parts(buffer, sizes, dims), (len(sizes),), native)


def rows_of(entry: Any) -> Any:
    """Return the rows of an entry, as a list or as an array whose first dimension is the rows."""
    if type(entry) is NonTensor:
        return entry.tolist()
    if isinstance(entry, Ragged):
        parts = entry._parts()
        return nest(parts.with_values(widened(parts.values)).arrays(), entry._shape)
    return widened(entry)


def plain_rows(entry: Any, path: Path) -> list[Any]:
    """Return each row as values that JSON can encode, with dates as ISO strings."""
    if isinstance(entry, Node):
        columns = [plain_rows(inner, (*path, key)) for key, inner in entry._data.items()]
        rows = zip(*columns) if columns else [()] * entry._shape[0]
        return [dict(zip(entry._data, row)) for row in rows]
    return _plain(rows_of(entry), path, 0)  # type: ignore[no-any-return]


def _plain(value: Any, path: Path, depth: int) -> Any:
    if value is None or type(value) in (str, bool, int, float):
        return value
    if depth > MAX_DEPTH:
        raise too_deep(path)
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufU":
        return value.tolist()
    if isinstance(value, (list, tuple)):
        return [_plain(item, path, depth + 1) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _plain(item, path, depth + 1) for key, item in value.items()}
    if is_date(value):
        return str(value) if isinstance(value, np.datetime64) else value.isoformat()
    what = f"{value.dtype} values" if hasattr(value, "dtype") else f"{value!r:.60}"
    raise EntryError(
        f"A text format cannot hold {what}, in {show(path)}. CSV and JSON support real numbers, "
        "strings, dates and None, also inside lists and dicts with string keys. Convert the "
        "values, or exclude the entry."
    )


def is_date(value: Any) -> bool:
    """Tell whether a value is a date or a time."""
    return isinstance(value, (datetime.date, datetime.time, np.datetime64))
