"""Converting tables to and from pandas data frames."""

from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._io.optional import require
from tensordict._io.tables.arrow_dense import Dense
from tensordict._io.tables.arrow_read import read_column
from tensordict._io.tables.nulls import Nulls
from tensordict._io.tables.table import assembled
from tensordict._io.tables.values import column_of, is_date, rows_of
from tensordict._typing import Path


def from_frame(frame: Any, index: bool | None, nulls: Nulls) -> Node:
    """Copy a data frame into a table. If the index is kept, its levels come first."""
    pd = require("pandas", "tables")
    if not isinstance(frame, pd.DataFrame):
        name = type(frame).__name__
        if hasattr(frame, "__arrow_c_stream__"):
            library = type(frame).__module__.partition(".")[0]
            raise TypeError(f"Expected a pandas DataFrame, got a {library} {name}. Use from_arrow.")
        raise TypeError(f"Expected a pandas DataFrame, got {name}.")
    columns = [(_path(name), series) for name, series in frame.items()]
    labels = frame.index
    if index is None:
        index = labels.names != [None] or (labels.dtype.kind not in "iu" and len(labels) > 0)
    kept_levels = labels.nlevels if index else 0
    for level in reversed(range(kept_levels)):
        unnamed = "index" if labels.nlevels == 1 else f"level_{level}"
        path = _path(unnamed if labels.names[level] is None else labels.names[level])
        series = pd.Series(labels.get_level_values(level))
        twin = next((column for other, column in columns if other == path), None)
        if twin is None:
            columns.insert(0, (path, series))
        elif not series.equals(twin.reset_index(drop=True)):
            raise ValueError(
                f"The index and a column are both named {path[0]!r}, but have different values. "
                "Rename the index with rename_axis, or drop it with index=False."
            )
    return assembled([(path, _column(x, path, nulls, pd)) for path, x in columns], len(frame))


def _path(name: Any) -> Path:
    parts = list(name) if isinstance(name, tuple) and name else [name]
    while len(parts) > 1 and parts[-1] == "":  # pandas pads a name that has fewer levels with "".
        parts.pop()
    return tuple(map(str, parts))


def _column(series: Any, path: Path, nulls: Nulls, pd: Any) -> Any:
    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return read_column(series.array.__arrow_array__(), path, nulls, True, Dense())
    if isinstance(dtype, pd.SparseDtype):
        return _column(series.sparse.to_dense(), path, nulls, pd)
    missing = series.isna().to_numpy()
    if isinstance(dtype, np.dtype) and dtype.kind in "biufc":
        return nulls.dense(path, series.to_numpy(copy=True), ~missing, series.tolist)
    items = [None if gone else item for item, gone in zip(series.tolist(), missing.tolist())]
    stored = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    if stored.kind in "biuf":
        return column_of(items, path, nulls, getattr(stored, "numpy_dtype", stored))
    if stored == np.dtype(object) and not missing.all():
        return column_of(items, path, nulls)
    return nulls.objects(path, items)


def to_frame(columns: dict[str, Any], rows: int) -> Any:
    """Return a data frame with a copy of the columns."""
    pd = require("pandas", "tables")
    series = {name: _series(rows_of(entry), pd) for name, entry in columns.items()}
    return pd.DataFrame(series, index=pd.RangeIndex(rows), copy=False)


def _series(rows: Any, pd: Any) -> Any:
    if isinstance(rows, np.ndarray) and rows.ndim == 1:
        return pd.Series(rows, copy=True)
    cells = (row.copy() if isinstance(row, np.ndarray) else row for row in rows)
    series = pd.Series(np.fromiter(cells, object, len(rows)), dtype=object)
    given = [row for row in rows if row is not None]
    # Let pandas infer a dtype only where that is safe: it turns integers with None into floats.
    uniform = len(set(map(type, given))) == 1
    if uniform and (len(given) == len(rows) or type(given[0]) is str or is_date(given[0])):
        return series.infer_objects()
    return series
