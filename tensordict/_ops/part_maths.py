"""Reductions, running sums and softmax along a dimension of the parts of a nested tensor."""

from typing import Any

import numpy as np

from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged
from tensordict._errors import DimError, EntryError, ShapeError
from tensordict._ops.reductions import Reduction
from tensordict._plan.dims import numel, to_dim
from tensordict._plan.spans import positions_in_runs, strided_spans
from tensordict._typing import Array
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import COMPLEX, FLOAT, kind_of
from tensordict.backend._registry import backend_of
from tensordict.backend._runs import KEEP_ROWS

_NEED_ELEMENTS = ("argmax", "argmin", "max", "min")


def along_parts(entry: Ragged, name: str, dim: int | None, keep: bool = False) -> Any:
    """Compute the operation `name` of `Backend.along_rows` inside each part.

    If `dim` is None, all the dimensions of each part are reduced. The result is an ordinary array
    if no ragged dimension remains.
    """
    parts = entry._parts()
    values = _checked_values(name, parts)
    if dim is None:
        return _of_whole_parts(entry, parts, values, name, keep)
    axis = to_dim(dim, entry._full_shape()) - len(entry._shape)
    if axis < 0:
        raise DimError(
            f"Dim {dim} of a nested tensor of shape {entry._full_shape()} goes across its rows, "
            f"whose shapes differ. Take the {name} along a dimension inside the rows (dim "
            f"{len(entry._shape)} or higher), or pad the nested tensor first."
        )
    if axis >= parts.head:
        return entry._with_values(_of_buffer(name, values, (axis - parts.head + 1,), keep))
    if parts.head > 1:
        return _along_merged(entry, parts, values, name, axis, keep)
    _check_not_empty(entry, parts, name, slice(1))
    result = parts.along(name, values)
    if name in KEEP_ROWS:
        return entry._with_values(result)
    return entry._by_row(result, (1,) if keep else ())


def _checked_values(name: str, parts: Parts) -> Array:
    """Return the buffer to compute on, or raise if its dtype has no such result."""
    values = parts.operand()
    backend, dtype = backend_of(values), dtype_of(values)
    kind = kind_of(dtype)
    if kind < FLOAT and name == "logsumexp":
        return backend.astype([values], backend.from_python(0.0).dtype)[0]
    if kind < FLOAT and name in ("mean", "softmax"):
        raise EntryError(f"A {name} needs floating-point values. Cast it with to('float32').")
    if kind == COMPLEX and name not in ("cumsum", "max", "mean", "sum"):
        raise EntryError(f"Values of {dtype} have no {name}. Take their abs() first.")
    return values


def _check_not_empty(entry: Ragged, parts: Parts, name: str, axes: slice) -> None:
    """Raise if the reduction needs elements along some axes, and a part has none there."""
    if name in _NEED_ELEMENTS and not parts.is_traced and not parts.sizes[:, axes].all():
        row = entry._row_name(int(parts.sizes[:, axes].all(1).argmin()))
        raise ShapeError(
            f"Part {row} is empty, so it has no {name}. Leave it out, as in nt[nt.lengths() > 0]."
        )


def _of_buffer(name: str, values: Array, axes: tuple[int, ...], keep: bool) -> Array:
    reduction = Reduction(name, keep=keep)
    return reduction.on_arrays(backend_of(values), [values], [axes])[0]


def _of_whole_parts(entry: Ragged, parts: Parts, values: Array, name: str, keep: bool) -> Array:
    _check_not_empty(entry, parts, name, slice(None))
    if values.ndim > 1 and (name.startswith("arg") or 0 in values.shape):
        parts = parts.with_values(values).flattened()
        values = parts.values
    elif values.ndim > 1:  # The other reductions can take the rows first, which is quicker.
        values = _of_buffer(name, values, tuple(range(1, values.ndim)), False)
    ones = (1,) * (len(entry._full_shape()) - len(entry._shape)) if keep else ()
    return entry._by_row(parts.along(name, values), ones)


def _along_merged(
    entry: Ragged, parts: Parts, values: Array, name: str, axis: int, keep: bool
) -> Any:
    """Compute along one of several dimensions that are merged into the rows of the buffer."""
    backend, sizes = backend_of(values), parts.sizes[:, : parts.head]
    _check_not_empty(entry, parts, name, slice(axis, axis + 1))
    strides = sizes[:, axis + 1 :].prod(1)
    lines = sizes[:, :axis].prod(1) * strides  # How many runs along the axis each part has.
    counts, order = np.repeat(sizes[:, axis], lines), None
    if axis < parts.head - 1:
        steps = np.repeat(strides, lines)
        outer, inner = np.divmod(positions_in_runs(lines), steps)
        starts = np.repeat(parts.offsets[:-1], lines) + outer * counts * steps + inner
        order = strided_spans(starts, counts, steps)
        values = backend.take_rows(values, order)
    result = backend.along_rows(values, name, counts)
    if name in KEEP_ROWS:
        return entry._with_values(
            result if order is None else backend.take_rows(result, _inverse(order))
        )
    sizes, dims = (
        np.delete(sizes, axis, 1),
        [*parts.dims[:axis], *parts.dims[axis + 1 : parts.head]],
    )
    if keep:
        sizes = np.insert(sizes, axis, 1, 1)
        dims.insert(axis, 1)
    return entry._of_rows(result, sizes, tuple(dims))


def _inverse(order: Array) -> Array:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


def coordinates(entry: Ragged, of_rows: bool) -> Any:
    """Implement `row_ids` (if `of_rows` is true) and `positions`.

    The result has the dimensions of `entry` up to and including its first ragged dimension.
    """
    parts = entry._parts()
    if parts.head > 1:
        ndim = parts.dims.index(-1) + 1
        sizes, dims = parts.sizes[:, :ndim], parts.dims[:ndim]
        lengths = np.repeat(sizes[:, -1], sizes[:, :-1].prod(1))
        if of_rows:
            found = np.repeat(np.arange(numel(entry._shape)), sizes.prod(1))
        else:
            found = positions_in_runs(lengths)
        return entry._of_rows(parts.on_device(found), sizes, dims)
    return entry._with_values(parts.owners() if of_rows else parts.positions())
