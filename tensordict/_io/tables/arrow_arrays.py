"""Helpers that look inside Arrow arrays: extension types, lists, nulls and Python values."""

from itertools import islice
from typing import Any

from tensordict._io.tables.arrow_write import arrow
from tensordict._keys import to_key
from tensordict._typing import Array, Path


def storage_of(array: Any) -> Any:
    """Unwrap an array of an extension type, unless that would lose information.

    A fixed-shape tensor stays wrapped because of its shape. So does a type that converts to its own
    Python objects, such as UUID.
    """
    pa = arrow()
    while isinstance(kind := array.type, pa.BaseExtensionType):
        if isinstance(kind, pa.Bool8Type):
            return array.storage.cast(pa.bool_())
        has_objects = kind.__arrow_ext_scalar_class__().as_py is not pa.ExtensionScalar.as_py
        if has_objects or isinstance(kind, pa.FixedShapeTensorType):
            break
        array = array.storage
    return array


def is_list(kind: Any) -> bool:
    """Tell whether a type is a list whose rows may have any length."""
    types = arrow().types
    views = types.is_list_view(kind) or types.is_large_list_view(kind)
    return bool(types.is_list(kind) or types.is_large_list(kind) or views)


def is_any_list(kind: Any) -> bool:
    """Tell whether a type is a list, of a fixed size or not."""
    return is_list(kind) or bool(arrow().types.is_fixed_size_list(kind))


def valid(array: Any) -> Array:
    """Return a boolean NumPy array that is True where an Arrow array is not null."""
    return array.is_valid().to_numpy(zero_copy_only=False)


def has_nulls(array: Any) -> bool:
    """Tell whether an array has a null at any depth."""
    array = storage_of(array)
    if array.null_count:
        return True
    if arrow().types.is_struct(array.type):
        return any(map(has_nulls, array.flatten()))
    return is_any_list(array.type) and has_nulls(array.flatten())


def python_values(array: Any, path: Path) -> list[Any]:
    """Return the rows as Python values, with NumPy times if a time overflows `datetime`."""
    kind = array.type
    if arrow().types.is_timestamp(kind) and kind.tz is None and kind.unit != "ns":
        # NumPy makes the same objects 20 times as fast as Arrow, or an integer if they overflow.
        rows: list[Any] = array.to_numpy(zero_copy_only=False).tolist()
        if int not in set(map(type, rows)):
            return rows
    try:
        return list(array.to_pylist())
    except OverflowError:
        rows = _with_numpy_times(array, path)
    return [row if given else None for row, given in zip(rows, valid(array))]


def _with_numpy_times(array: Any, path: Path) -> list[Any]:
    """Return the rows with NumPy times. Null rows get arbitrary values, for the caller to mask."""
    pa, kind = arrow(), array.type
    if pa.types.is_temporal(kind):
        return list(array.to_numpy(zero_copy_only=False))
    if isinstance(kind, pa.BaseExtensionType):
        return python_values(array.storage, path)
    if pa.types.is_dictionary(kind):
        return python_values(array.dictionary_decode(), path)
    if pa.types.is_struct(kind):
        columns = [python_values(child, path) for child in array.flatten()]
        return [dict(zip(kind.names, row)) for row in zip(*columns)]
    if pa.types.is_map(kind):
        rows = python_values(pa.ListArray.from_arrays(array.offsets, array.values), path)
        return [[tuple(pair.values()) for pair in row] for row in rows]
    if is_any_list(kind):
        items = iter(python_values(array.flatten(), path))
        return [list(islice(items, n)) for n in array.value_lengths().fill_null(0).to_pylist()]
    raise ValueError(
        f"The column {to_key(path)!r} has a time outside the years 1 to 9999, which cannot be "
        f"read from the Arrow type {kind}. Cast the column to a timestamp type, or drop it."
    )
