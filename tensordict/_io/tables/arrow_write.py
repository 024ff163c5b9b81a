"""Writing a table to Arrow and Parquet.

What Arrow's types cannot express is stored as JSON in the metadata, under `KEY`. The metadata of
the schema has the version, the batch size and the dimension names. The metadata of a field (a
`Note`) has a `kind`, and whatever is needed to read that kind back. `docs/tables.md` lists the
keys.
"""

import datetime
import json
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.ragged import Ragged
from tensordict._errors import EntryError
from tensordict._io.optional import require
from tensordict._io.tables.files import writing
from tensordict._io.tables.table import widened
from tensordict._keys import show
from tensordict._plan.dims import numel
from tensordict._typing import Array, Names, Path, Shape

KEY = b"tensordict"
VERSION = 1

Note = dict[str, Any]


def arrow(module: str = "pyarrow") -> Any:
    """Import pyarrow, or a module of it."""
    return require(module, "tables")


def to_arrow(columns: dict[str, Any], shape: Shape, names: Names | None) -> Any:
    """Convert columns to a `pyarrow.Table`, and record the batch size `shape` and its `names`."""
    pa = arrow()
    note = {"version": VERSION, "batch_size": shape, "names": names}
    metadata = {KEY: json.dumps(note)}
    if not columns:
        return pa.table({"": pa.nulls(numel(shape))}, metadata=metadata).select([])
    fields, arrays = _fields(columns, ())
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields, metadata))


def write_parquet(table: Any, path: Any, options: dict[str, Any]) -> None:
    """Write a `pyarrow.Table` to a Parquet file, atomically if `path` is a path."""
    with writing(path) as file:
        arrow("pyarrow.parquet").write_table(table, file, **options)


def _fields(columns: dict[str, Any], path: Path) -> tuple[list[Any], list[Any]]:
    fields, arrays = [], []
    for key, entry in columns.items():
        array, note = _column(entry, (*path, key))
        metadata = {KEY: json.dumps(note)} if note else None
        fields.append(arrow().field(key, array.type, metadata=metadata))
        arrays.append(array)
    return fields, arrays


def _column(entry: Any, path: Path) -> tuple[Any, Note]:
    """Convert an entry to an Arrow array, and return it with the metadata of its field."""
    pa = arrow()
    if isinstance(entry, np.ndarray):
        return _dense(entry, path)
    rows, inner = entry._shape[0], entry._shape[1:]
    if isinstance(entry, Node):
        note: Note = {"kind": "container", "inner": inner, "names": (entry._names or ())[1:]}
        if not entry._data:  # Parquet has no empty struct.
            return pa.nulls(rows), note
        fields, arrays = _fields(entry._data, path)
        return pa.StructArray.from_arrays(arrays, fields=fields), note if inner else {}
    array, note = _ragged(entry, path) if isinstance(entry, Ragged) else _objects(entry, path)
    if inner:
        array = pa.LargeListArray.from_arrays(np.arange(rows + 1) * numel(inner), array)
        note["inner"] = inner
    return array, note


def _real(array: Array, path: Path) -> tuple[Array, Note]:
    """Convert values to a dtype that Arrow supports. A complex number becomes a pair of floats."""
    result = np.ascontiguousarray(widened(array))
    if result.dtype.kind == "c":
        result = result.view(result.real.dtype).reshape(*array.shape, 2)
    if result.dtype.itemsize > 8:
        raise EntryError(
            f"Arrow does not support {array.dtype}, the dtype of {show(path)}. "
            "Cast the entry to a dtype of at most 64 bits."
        )
    # NumPy is slow to spell the name of a dtype. Equal names may still differ in byte order.
    is_same = result.dtype == array.dtype or result.dtype.name == array.dtype.name
    return result, {} if is_same else {"dtype": array.dtype.name}


def _dense(entry: Array, path: Path) -> tuple[Any, Note]:
    pa = arrow()
    if 0 in entry.shape[1:]:
        note = {"kind": "empty", "shape": entry.shape[1:], "dtype": entry.dtype.name}
        return pa.nulls(len(entry)), note
    values, note = _real(entry, path)
    flat = pa.array(values.reshape(-1))
    if values.ndim == 1:
        return flat, note
    storage = pa.FixedSizeListArray.from_arrays(flat, numel(values.shape[1:]))
    kind = pa.fixed_shape_tensor(flat.type, values.shape[1:])
    return pa.ExtensionArray.from_storage(kind, storage), note


def _ragged(entry: Ragged, path: Path) -> tuple[Any, Note]:
    pa, parts = arrow(), entry._parts()
    values, note = _real(parts.values, path)
    note.update(kind="ragged", dims=parts.dims, layout=entry._native)
    flat = pa.array(values.reshape(-1))
    if parts.head == 1 and 0 not in values.shape[1:]:
        for size in values.shape[:0:-1]:
            flat = pa.FixedSizeListArray.from_arrays(flat, size)
        return pa.LargeListArray.from_arrays(parts.offsets, flat), note
    data = pa.LargeListArray.from_arrays(parts.offsets * numel(values.shape[1:]), flat)
    shapes = pa.FixedSizeListArray.from_arrays(parts.sizes.ravel(), len(parts.dims))
    return pa.StructArray.from_arrays([data, shapes], ["data", "shape"]), note


def _objects(entry: NonTensor, path: Path) -> tuple[Any, Note]:
    """Store non-tensor data in an Arrow type that preserves it, or else as JSON text."""
    pa, items = arrow(), entry.flat()
    note: Note = {"kind": "objects"}
    if entry.is_single:
        note["single"] = entry.role
    kinds = set(map(type, items)) - {type(None)}
    if kinds in ({np.datetime64}, {np.timedelta64}):
        given = np.array([item is not None for item in items])
        known_times = np.array([item for item in items if item is not None])
        times = np.full(len(items), "NaT", known_times.dtype)
        times[given] = known_times
        unit = np.datetime_data(times.dtype)[0]
        known = unit in ("s", "ms", "us", "ns") or times.dtype == "datetime64[D]"
        stored = times if known else times.astype(f"{times.dtype.kind}8[s]")
        # A null stands for NaT or for None, so a column cannot have both.
        is_clear = given.all() or not np.isnat(known_times).any()
        if is_clear and np.array_equal(stored.astype(times.dtype), times, equal_nan=True):
            none = {} if given.all() else {"none": True}
            return pa.array(stored), {**note, "dtype": times.dtype.name, **none}
    try:
        array = pa.array(items)
        if pa.types.is_timestamp(array.type) and any(getattr(x, "nanosecond", 0) for x in items):
            array = pa.array(items, pa.timestamp("ns", array.type.tz))
        # Arrow silently converts values to the column's one type, so check the round trip.
        if kinds == {str} or (
            "struct<>" not in str(array.type) and _round_trips(items, array.to_pylist())
        ):
            return array, note
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        pass
    texts = []
    for item in items:
        try:
            texts.append(json.dumps(item))
            fits = _round_trips(item, json.loads(texts[-1]))
        except (TypeError, ValueError):
            fits = False
        if not fits:
            raise EntryError(
                f"Arrow cannot hold {item!r:.60} unchanged, in {show(path)}. Convert the values "
                "to a type that Arrow or JSON supports, or exclude the entry."
            )
    return pa.array(texts, pa.large_string()), {**note, "encoding": "json"}


def _round_trips(given: Any, read: Any) -> bool:
    """Tell whether the value that was `read` back equals the `given` one, in type too."""
    if isinstance(given, (np.number, np.bool_, np.str_, np.bytes_)):
        given = given.item()
    if type(given) is list and type(read) is list:
        return len(given) == len(read) and all(map(_round_trips, given, read))
    if type(given) is dict and type(read) is dict:
        return given.keys() == read.keys() and all(
            _round_trips(given[key], read[key]) for key in given
        )
    alike = type(given) is type(read) or any(
        isinstance(given, kind) and isinstance(read, kind)
        for kind in (datetime.datetime, datetime.timedelta)
    )
    return alike and bool(given == read or (given != given and read != read))
