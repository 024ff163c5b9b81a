"""Reading Arrow and Parquet into a table. See `arrow_write` for the metadata."""

import json
import os
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.non_tensor import DATA, META, NonTensor
from tensordict._entries.ragged import Ragged
from tensordict._io.location import local_path, url_of
from tensordict._io.tables.arrow_arrays import has_nulls, is_list, python_values, storage_of, valid
from tensordict._io.tables.arrow_dense import Dense
from tensordict._io.tables.arrow_write import KEY, VERSION, Note, arrow
from tensordict._io.tables.files import for_arrow
from tensordict._io.tables.nulls import Nulls
from tensordict._io.tables.table import assembled, objects_of
from tensordict._io.tables.values import JAGGED, ragged_of
from tensordict._keys import MAX_DEPTH, to_key, too_deep
from tensordict._plan.dims import compact, numel, to_names, to_shape
from tensordict._typing import Array, Names, Path, Shape
from tensordict.backend._registry import host_backend


def read_parquet(path: Any, columns: list[str] | None, options: dict[str, Any]) -> Any:
    """Read a Parquet file into a `pyarrow.Table`."""
    pa = arrow()
    if isinstance(path, (str, os.PathLike)) and url_of(path) is None:
        path = os.path.expanduser(local_path(path))
    source, options = for_arrow(path, options)
    try:
        return arrow("pyarrow.parquet").read_table(source, columns=columns, **options)
    except pa.ArrowInvalid as error:
        raise ValueError(f"Cannot read {path} as Parquet: {error}") from error


def batch_of(table: Any) -> tuple[Shape, Names | None]:
    """Return the batch size and the dimension names for the rows of a `pyarrow.Table`."""
    note = _note(table.schema, "the table")
    if note and note.get("version") != VERSION:
        raise ValueError(
            f"The table has format version {note.get('version')!r}, and this release reads "
            f"version {VERSION}. Upgrade tensordict-xp."
        )
    shape = to_shape(note.get("batch_size", table.num_rows))
    # A slice or a filter leaves stale metadata, so the number of rows decides. A table without
    # columns is the exception, because Parquet does not store its number of rows.
    if table.num_columns and numel(shape) != table.num_rows and len(shape) != 1:
        return (table.num_rows,), None
    names = to_names(note["names"], shape) if note.get("names") else None
    if table.num_columns and len(shape) == 1:
        return (table.num_rows,), names
    return shape, names


def from_arrow(table: Any, nulls: Nulls, copy: bool | None, dense: Dense) -> Node:
    """Convert a `pyarrow.Table` to a table, with an entry for each column."""
    columns = _read_fields(zip(table.schema, table.columns), (), nulls, copy, dense)
    dense.check()
    return assembled(columns, numel(batch_of(table)[0]))


def _read_fields(
    fields: Iterable[tuple[Any, Any]], path: Path, nulls: Nulls, copy: bool | None, dense: Dense
) -> list[tuple[Path, Any]]:
    columns: list[tuple[Path, Any]] = []
    for field, array in fields:
        entry = read_column(array, (*path, field.name), nulls, copy, dense, field)
        dense.note((*path, field.name), entry)
        columns.append(((field.name,), entry))
    return columns


def _note(holder: Any, what: str) -> Note:
    """Return our metadata of a schema or a field, or an empty dict. `what` names it in errors."""
    text = (getattr(holder, "metadata", None) or {}).get(KEY)
    if text is None:
        return {}
    try:
        note = json.loads(text)
    except (ValueError, RecursionError):
        note = None
    if not isinstance(note, dict):
        raise ValueError(
            f"The {KEY.decode()!r} metadata of {what} is damaged: it is not a JSON object. "
            "Remove that key from the Arrow metadata."
        )
    return note


def read_column(
    array: Any, path: Path, nulls: Nulls, copy: bool | None, dense: Dense, field: Any = None
) -> Any:
    """Convert an Arrow array to an entry. Its `field`, if given, supplies our metadata."""
    pa, note = arrow(), _note(field, f"the column {to_key(path)!r}")
    if len(path) > MAX_DEPTH:
        raise too_deep(path)
    if isinstance(array, pa.ChunkedArray) and array.num_chunks <= 1:
        array = array.chunk(0) if array.num_chunks else pa.nulls(0, array.type)
    elif isinstance(array, pa.ChunkedArray) and array.type not in (pa.string(), pa.binary()):
        # Strings and bytes stay in chunks, because joining may overflow their 32-bit offsets.
        array = array.combine_chunks()
    rows, kind, inner = len(array), note.get("kind"), tuple(note.get("inner", ()))
    if kind == "empty":
        return np.zeros((rows, *note["shape"]), host_backend().dtype(note["dtype"]))
    storage = storage_of(array)
    is_struct = pa.types.is_struct(storage.type)
    if kind == "container" or (kind is None and is_struct):
        children = zip(storage.type, storage.flatten()) if is_struct else ()
        node = assembled(_read_fields(children, path, nulls, copy, dense), rows)
        if inner:
            _deepen(node, (rows, *inner), note.get("names") or [None] * len(inner), path)
        return node
    array = array.flatten() if inner else array
    if kind == "objects":
        entry = _own_objects(array, path, note)
    else:
        numbers = dense.lists(array, path) if kind is None else array
        entry = _numeric(storage_of(numbers), path, nulls, copy, note)
        if entry is None:
            entry = nulls.objects(path, python_values(array, path), has_nulls(array))
    if not inner and "single" not in note:
        return dense.parts(entry, path) if kind == "ragged" else entry
    shape = (rows, *inner)
    if len(array) != numel(shape):
        raise _contradiction(path)
    if isinstance(entry, Ragged):
        return dense.parts(entry._like(entry._parts(), shape), path)
    if note.get("single") in (DATA, META) and len(array) and entry.is_uniform():
        return NonTensor.constant(entry.first(), shape, note["single"])
    return NonTensor.column(entry.flat(), shape)


def _contradiction(path: Path) -> ValueError:
    return ValueError(
        f"The column {to_key(path)!r} contradicts its {KEY.decode()!r} metadata: its values do not "
        "have the recorded shapes. Remove that key from the metadata of the column's Arrow field."
    )


def _deepen(node: Node, shape: Shape, names: list[Any], path: Path) -> None:
    """Restore the batch dimensions that a nested container has after the rows."""
    for entry in node._data.values():
        if (entry.shape if isinstance(entry, np.ndarray) else entry._shape)[: len(shape)] != shape:
            raise _contradiction(path)
    node._shape, node._names = shape, compact([None, *names])


def _own_objects(array: Any, path: Path, note: Note) -> NonTensor:
    """Read a column that was saved from non-tensor data, where None is not a missing value."""
    if "dtype" in note:
        items = list(array.to_numpy(zero_copy_only=False).astype(note["dtype"]))
        if note.get("none"):
            items = [item if given else None for item, given in zip(items, valid(array))]
        return objects_of(items)
    items = python_values(array, path)
    if note.get("encoding") == "json":
        items = [None if item is None else json.loads(item) for item in items]
    return objects_of(items)


def _numeric(array: Any, path: Path, nulls: Nulls, copy: bool | None, note: Note) -> Any:
    """Return an array or a nested tensor, or None if the column is not numeric."""
    lists, sizes = array, None
    if note.get("kind") == "ragged" and arrow().types.is_struct(array.type):
        lists, shapes = array.flatten()
        sizes = np.array(shapes.flatten()).reshape(len(array), len(note["dims"]))
    is_ragged = is_list(lists.type)
    found = _block(lists.flatten() if is_ragged else lists, copy)
    if found is None:
        return None
    values, present = found
    if "dtype" in note:
        dtype = host_backend().dtype(note["dtype"])
        if dtype.kind == "c":
            pairs = values.reshape(-1, 2) if values.ndim == 1 else values
            present = None if present is None else present.reshape(pairs.shape).all(-1)
            values = np.ascontiguousarray(pairs, np.finfo(dtype).dtype).view(dtype)[..., 0]
        else:
            values = values.astype(dtype)
    if not is_ragged:
        return nulls.dense(path, values, present, array.to_pylist)
    if sizes is None:
        dims = (-1, *values.shape[1:])
        sizes = np.tile(np.array(dims, np.int64), (len(array), 1))
        sizes[:, 0] = lists.value_lengths().fill_null(0).to_numpy()
    else:
        dims = tuple(note["dims"])
        if (sizes < 0).any() or sizes.prod(1).sum() != values.size:
            raise _contradiction(path)
    wrap = partial(ragged_of, sizes=sizes, dims=dims, native=note.get("layout", JAGGED))
    return nulls.ragged(path, values, present, valid(array), wrap, array.to_pylist)


def _block(array: Any, copy: bool | None) -> tuple[Array, Array] | None:
    """Convert a column whose rows are numbers of one fixed shape to NumPy.

    Returns:
        The values and a mask that is False at nulls (or None if there are no nulls). For a column
        of any other type, None.
    """
    pa, array = arrow(), storage_of(array)
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        found = _block(array.storage, copy)
        if found is None:
            return None
        order = [0, *[dim + 1 for dim in kind.permutation or range(len(kind.shape))]]
        values, present = (
            None if x is None else x.reshape(len(array), *kind.shape).transpose(order)
            for x in found
        )
        return values, present
    if pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        found = _block(array.values.slice(array.offset * size, len(array) * size), copy)
        if found is None:
            return None
        shape = (len(array), size, *found[0].shape[1:])
        present = None if found[1] is None else found[1].reshape(shape)
        if array.null_count:
            present = np.ones(shape, bool) if present is None else present
            present[~valid(array)] = False
        return found[0].reshape(shape), present
    if pa.types.is_boolean(kind):
        values = array.fill_null(False).to_numpy(zero_copy_only=False)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        letter = "f" if pa.types.is_floating(kind) else str(kind)[0]
        dtype = np.dtype(f"{letter}{kind.byte_width}")
        if not len(array):
            return np.zeros(0, dtype), None
        values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
        if copy or (copy is None and not values.flags.writeable):
            values = values.copy()
    else:
        return None
    return values, valid(array) if array.null_count else None
