"""Turning users' values into nested tensors."""

from collections.abc import Sequence
from typing import Any

from tensordict._core.edit import read_nested
from tensordict._core.join import mixed_backends
from tensordict._core.lists import is_number, numeric_shape
from tensordict._core.node import Public
from tensordict._entries.base import Entry
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged, is_native
from tensordict._errors import EntryError, ShapeError
from tensordict._plan.index import Index
from tensordict._typing import Array
from tensordict.backend._casts import cast_like, dtype_of, promoted
from tensordict.backend._dtypes import fit_scalar
from tensordict.backend._registry import backend_of, find_backend, host_backend
from tensordict.backend._transfer import convert


def pack_parts(arrays: Sequence[Array]) -> Parts:
    """Copy arrays of one backend into a buffer, in the dtype that can hold them all."""
    if len({backend_of(array).name for array in arrays}) > 1:
        raise mixed_backends(("parts",), list(arrays))
    return Parts.of_arrays(promoted(list(arrays)))


def _read(region: tuple[int, ...], value: Any) -> tuple[Parts, tuple[int, ...]]:
    value = read_nested(value) if is_native(value) else value
    if isinstance(value, Ragged):
        return value._parts(), value._shape
    if numeric_shape(value) is not None:
        value = host_backend().from_python(value)
    elif isinstance(value, list) and len(region) == 1:
        rows = [host_backend().from_python(v) if numeric_shape(v) else v for v in value]
        return pack_parts(rows), (len(rows),)
    if isinstance(value, Entry) or find_backend(value) is None or value.ndim <= len(region):
        raise EntryError("A nested tensor takes an array for each row, or one number for all.")
    return Parts.of_dense(value, len(region)), tuple(value.shape[: len(region)])


def fit_parts(target: Ragged, index: Index, value: Any) -> Ragged:
    """Return `value` as parts of their own for writing into `target`, or raise."""
    region, like = index._shape_for(target._shape), target._store.parts.values
    if is_number(value):
        target._check_write(index, target)
        parts = target._selection(index)
        number = fit_scalar(value.item() if hasattr(value, "item") else value, dtype_of(like))
        (values,) = backend_of(like).full([like], [tuple(parts.values.shape)], [number])
        return target._like(parts.with_values(values), region)
    parts, shape = _read(region, value)
    if shape != region:
        raise ShapeError(f"Got {list(shape)} parts for {list(region)} rows. Give one for each row.")
    backend = backend_of(like)
    # A copy, because the value may be a view of another entry that is written first.
    values = convert(
        cast_like(parts.values, like), backend, backend.device_of(like), backend.mutable or None
    )
    fitted: Ragged = Public.nested._of(parts.with_values(values), region)
    target._check_write(index, fitted)
    return fitted
