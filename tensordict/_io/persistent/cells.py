"""Converting between Python values and the elements of an array of strings or dates."""

import datetime
from typing import Any

import numpy as np

from tensordict._typing import Array


def are_text(values: list[Any]) -> bool:
    """Tell whether all the values are strings that both h5py and zarr store unchanged."""
    if not all(type(value) is str and "\0" not in value for value in values):
        return False
    return all(v.isascii() or v.encode(errors="ignore").decode() == v for v in values)


def is_encoded_text(dtype: Any) -> bool:
    """Tell whether an h5py dtype declares its bytes to be UTF-8 text."""
    metadata = dtype.metadata or {}
    return metadata.get("vlen") is str or metadata.get("h5py_encoding") == "utf-8"


def _decoded(value: Any) -> Any:
    # HDF5 does not validate the encoding, and "surrogateescape" preserves invalid bytes.
    return value.decode(errors="surrogateescape") if type(value) is bytes else value


def values_of(array: Array, is_text: bool) -> list[Any]:
    """Return the rows of an array as Python values. `is_text` decodes bytes."""
    if is_text and array.ndim > 1:
        return list(np.frompyfunc(_decoded, 1, 1)(array))
    if array.ndim > 1 or array.dtype.kind in "VMm":  # tolist() would turn dates into integers.
        return list(array)
    values: list[Any] = array.tolist()
    return list(map(_decoded, values)) if is_text else values


def cells_for(values: list[Any], dtype: Any, is_text: bool) -> Array | None:
    """Convert values to a vector of the file's dtype, or return None if that changes a value."""
    if dtype.kind in "Mm":
        return _times(values, dtype)
    values = [value.item() if isinstance(value, np.character) else value for value in values]
    is_bytes = dtype.kind in "SO" and (dtype.metadata or {}).get("vlen", bytes) in (str, bytes)
    if is_bytes and are_text(values):
        values = [value.encode() for value in values]
    elif is_bytes and not is_text:
        if not all(type(value) is bytes for value in values):
            return None
        if "vlen" in (dtype.metadata or {}) and any(b"\0" in value for value in values):
            return None
    elif dtype.kind not in "UT" or not are_text(values):
        return None
    cells = np.array(values, dtype)
    return cells if cells.tolist() == values else None  # A fixed width truncates long values.


def _times(values: list[Any], dtype: Any) -> Array | None:
    own, python = (np.datetime64, datetime.date)
    if dtype.kind == "m":
        own, python = np.timedelta64, datetime.timedelta  # type: ignore[assignment]
    cells = np.empty(len(values), dtype)
    for place, value in enumerate(values):
        if not isinstance(value, own | python) or getattr(value, "tzinfo", None) is not None:
            return None
        exact = value.to_numpy() if hasattr(value, "to_numpy") else own(value)  # For pandas.
        cells[place] = exact
        if not np.isnat(exact) and cells[place].astype(exact.dtype) != exact:
            return None
    return cells
