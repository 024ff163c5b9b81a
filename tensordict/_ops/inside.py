"""Indexing a nested tensor inside its parts, as in `nt[:, 1:]`, `nt[..., 0]` and `nt[nt > 0]`.

A part is the array in one row. All the parts are stored in one buffer, whose first dimension merges
their dimensions up to the last ragged one (the "head").

The index is split in two. The first half selects rows, as it would in a container. The second half
applies to every part, and is translated into an index into the buffer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensordict._core.indices import index_ranks, to_index
from tensordict._core.node import Node
from tensordict._core.transform import transformed_array
from tensordict._entries.base import Entry, full_shape, loaded
from tensordict._entries.on_disk import ragged_in
from tensordict._entries.parts import Parts, head_of
from tensordict._entries.ragged import Ragged, is_native
from tensordict._entries.traced_parts import TracedParts, guarded
from tensordict._errors import BadIndexError, EntryError, ShapeError
from tensordict._keys import ENTRY_FAULTS
from tensordict._ops.part_operands import lined_up
from tensordict._plan.dims import broadcast_shapes, to_int
from tensordict._plan.index import ALL
from tensordict._plan.spans import spans, strided_spans
from tensordict._plan.strides import packed
from tensordict._typing import Array, Shape
from tensordict.backend._casts import dtype_of
from tensordict.backend._registry import backend_of, find_backend, host_backend
from tensordict.backend._runs import take_or_zeros
from tensordict.backend._transfer import peek

Items = tuple[Any, ...]
_BEYOND_ANY_SIZE = 1 << 60


def split_index(entry: Entry, index: Any) -> tuple[Items, Items] | None:
    """Split an index into the items that select rows and the items that apply inside the parts.

    Returns None if the index only selects rows.
    """
    if not isinstance(index, tuple):
        is_nested = isinstance(index, Ragged) or is_native(index)
        return ((), (_checked_mask(entry, index),)) if is_nested else None
    ndim, shape = len(entry._shape), entry._full_shape()
    gaps = [place for place, item in enumerate(index) if item is Ellipsis]
    used = [0 if item is Ellipsis else index_ranks(item)[0] for item in index]
    if len(gaps) > 1:
        raise BadIndexError("An index can have only one ellipsis.")
    if sum(used) > len(shape):
        raise BadIndexError(f"Too many indices: got {sum(used)} for shape {list(shape)}.")
    items = list(index)
    for gap in gaps:
        spare = len(shape) - sum(used)
        items[gap : gap + 1], used[gap : gap + 1] = [ALL] * spare, [1] * spare
    ends = [place + 1 for place in range(len(used)) if sum(used[: place + 1]) == ndim]
    if not ends:
        return None
    # A None that ends the index adds a dimension to the rows.
    end = ends[-1] if ends[-1] == len(items) else ends[0]
    rows, inside = tuple(items[:end]), items[end:]
    while inside and _is_whole(inside[-1]):
        inside.pop()
    for place, item in enumerate(inside):
        if item is not None and not isinstance(item, slice):
            if index_ranks(item) != (1, 0):
                raise BadIndexError(
                    "Only integers and slices can index inside the parts of a nested tensor. "
                    "Index each part, or pad it first."
                )
            inside[place] = to_int(item, "An index")
    return rows, tuple(inside)


def _checked_mask(entry: Entry, index: Any) -> Ragged:
    mask = index if isinstance(index, Ragged) else Ragged._of_native(index)
    dtype = dtype_of(mask._store.parts.values)
    if dtype != "bool":
        raise BadIndexError(
            f"A nested tensor that is an index must hold booleans, got {dtype}. Make a mask with "
            "a comparison, as in nt[nt > 0]."
        )
    if mask._shape != entry._shape or len(mask._full_shape()) > len(entry._full_shape()):
        raise BadIndexError(
            f"A mask of shape {list(mask._full_shape())} does not fit a nested tensor of shape "
            f"{list(entry._full_shape())}. The mask must have the same number of rows, and must "
            "not have more dimensions."
        )
    return mask


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _slice_of(item: slice, sizes: Array, xp: Any, limit: int) -> tuple[Array, Array, int]:
    """Return where a slice starts in each part, how many positions it takes, and its step.

    `sizes` is a vector of the namespace `xp`. Every size must be less than `limit`.
    """
    given = [item.start, item.stop, item.step]
    start, stop, step = [
        x if x is None else max(min(to_int(x, "An index"), limit), -limit) for x in given
    ]
    if step == 0:
        raise ValueError("The step of a slice cannot be zero.")
    step = step or 1
    low, high = (sizes * 0, sizes) if step > 0 else (sizes * 0 - 1, sizes - 1)

    def clipped(bound: int) -> Array:
        return xp.maximum(sizes + bound, low) if bound < 0 else xp.where(high < bound, high, bound)

    starts = (low if step > 0 else high) if start is None else clipped(start)
    stops = (high if step > 0 else low) if stop is None else clipped(stop)
    gaps = stops - starts if step > 0 else starts - stops
    counts = gaps if abs(step) == 1 else (gaps + (abs(step) - 1)) // abs(step)
    return starts, xp.where(counts > 0, counts, 0), step


class _Selection(NamedTuple):
    """The elements that an index selects from the parts.

    Attributes:
        parts: The parts, with the dimensions that `items` starts with merged into their rows.
        items: The selection, as an index into the buffer of `parts`.
        sizes: The shape of the selection in each part, up to the last ragged dimension.
        dims: Those sizes as one shape, with -1 for a ragged dimension.
    """

    parts: Parts
    items: Items
    sizes: Array
    dims: Shape


def _split_head(parts: Parts, items: Items) -> tuple[Items, Items]:
    """Return the items for the dimensions up to the last ragged one, and those for the rest."""
    head = (*items, *[ALL] * parts.head)[: parts.head]
    if any(item is None for item in head):
        raise BadIndexError(
            "An index cannot insert a dimension with None before a ragged dimension of the parts. "
            "Put None after the last ragged dimension."
        )
    return head, items[parts.head :]


def _select(parts: Parts, items: Items, row_name: Callable[[int], str]) -> _Selection:
    if isinstance(items[0], Ragged):
        return _select_flagged(parts, items[0]._parts(), row_name)
    head, tail = _split_head(parts, items)
    rows = parts.offsets[:-1]  # The row of the buffer at which each selected position starts.
    owners: Any = ALL  # The part that each of those positions belongs to.
    sizes, dims = [], []
    for dim, item in enumerate(head):
        own, is_last = parts.sizes[:, dim], dim == parts.head - 1
        strides = 1 if is_last else parts.sizes[:, dim + 1 : parts.head].prod(1)[owners]
        if not isinstance(item, slice):
            _check_position(item, own, dim, row_name)
            rows = rows + (own[owners] + item if item < 0 else item) * strides
            continue
        starts, counts, step = _slice_of(item, own, np, _BEYOND_ANY_SIZE)
        rows = strided_spans(rows + starts[owners] * strides, counts[owners], step * strides)
        if not is_last:
            owners = np.repeat(np.arange(parts.count)[owners], counts[owners])
        sizes.append(counts)
        dims.append(-1 if parts.dims[dim] < 0 else len(range(parts.dims[dim])[item]))
    table = np.array(sizes, np.int64).reshape(len(sizes), parts.count).T
    return _Selection(parts, (rows, *tail), table, tuple(dims))


def _check_position(position: int, sizes: Array, dim: int, row_name: Callable[[int], str]) -> None:
    lacks = sizes <= position if position >= 0 else sizes < -position
    if lacks.any():
        row = int(lacks.argmax())
        raise BadIndexError(
            f"Index {position} is out of range for row {row_name(row)}, which has size "
            f"{sizes[row]} in dimension {dim} of its part. Use a slice, or leave that row out."
        )


def _select_flagged(parts: Parts, mask: Parts, row_name: Callable[[int], str]) -> _Selection:
    """Select by a mask of the first dimensions of each part, which become one."""
    ndim = len(mask.dims)
    differs = parts.sizes[:, :ndim] != mask.sizes
    if differs.any():
        row = int(differs.any(1).argmax())
        raise BadIndexError(
            f"Row {row_name(row)} has shape {parts.sizes[row].tolist()}, and its mask has "
            f"{mask.sizes[row].tolist()}. Give the mask the lengths of the nested tensor."
        )
    flags = peek(mask.values)
    if flags is None:
        raise BadIndexError(
            "Cannot index with a mask that is being traced, as under jit, because the lengths of "
            "the result would be unknown. Call with_capacity() on the nested tensor outside the "
            "compiled function, or use nested.where."
        )
    parts = parts.with_dims((-1,) * ndim + parts.dims[ndim:])
    rows, bounds = np.flatnonzero(flags), mask.flattened().offsets if ndim > 1 else mask.offsets
    counts, rest = np.diff(np.searchsorted(rows, bounds)), parts.sizes[:, ndim : parts.head]
    if ndim < parts.head:  # Each flag stands for several rows of the buffer.
        widths = np.repeat(rest.prod(1), counts)
        positions = rows - np.repeat(bounds[:-1], counts)
        rows = spans(np.repeat(parts.offsets[:-1], counts) + positions * widths, widths)
    sizes = np.concatenate([counts[:, None], rest], 1)
    return _Selection(parts, (rows,), sizes, (-1, *parts.dims[ndim : parts.head]))


def _in_rows(values: Array, items: Items) -> Array:
    """Index the dimensions of a buffer that follow its rows."""
    if not items:
        return values
    return transformed_array(values, to_index(tuple(values.shape), (ALL, *items)))


def _read(entry: Ragged, selection: _Selection) -> Any:
    values, (rows, *tail) = selection.parts.values, selection.items
    backend = backend_of(values)
    # The first step copies all that it keeps, so start with the rows if it keeps few of them.
    if len(rows) < values.shape[0] // 2:
        found = _in_rows(backend.take_rows(values, rows), tuple(tail))
    else:
        found = backend.take_rows(_in_rows(values, tuple(tail)), rows)
    return entry._of_rows(found, selection.sizes, selection.dims)


def _read_traced(entry: Ragged, parts: TracedParts, items: Items) -> Any:
    """Index parts whose lengths are traced. A ragged result keeps their capacity."""
    backend = backend_of(parts.values)
    if isinstance(items[0], Ragged):
        mask = TracedParts.of(items[0]._parts())
        if len(mask.dims) > 1:
            raise BadIndexError(
                "While the lengths of a nested tensor are traced, a mask can cover only the ragged "
                "dimension. Use a mask of shape (rows, -1), or nested.where."
            )
        return entry._like(parts.filtered(parts.rows_from(mask)))
    (item,), tail = _split_head(parts, items)
    parts, lengths = parts.with_values(_in_rows(parts.values, tail)), parts.lengths_array()
    if isinstance(item, slice):
        limit = parts.values.shape[0] + 1
        return entry._like(parts.strided(*_slice_of(item, lengths, backend.xp, limit)))
    message = f"Index {item} is out of range for a row. Use a slice, or leave that row out."
    starts = parts.bounds[1:] if item < 0 else parts.bounds[:-1]
    rows = guarded(starts + item, lengths >= (-item if item < 0 else item + 1), message)
    return entry._by_row(take_or_zeros(backend, parts.values, rows))


def _chosen_rows(entry: Entry, rows: Items) -> tuple[Any, Callable[[int], str]]:
    """Return the entry at `rows`, and a function that gives a row's original index for messages."""
    plan = to_index(entry._shape, rows)

    def row_name(place: int) -> str:
        source: Any = ragged_in(entry)
        return source._row_name(packed(entry._shape).places(plan).flat[place])  # type: ignore[no-any-return]

    return loaded(entry._planned(plan)), row_name


def read_inside(entry: Entry, rows: Items, inside: Items) -> Any:
    """Index a nested tensor with the result of `split_index`. Indexing several parts copies."""
    chosen, row_name = _chosen_rows(entry, rows)
    if not inside:
        return chosen
    if not isinstance(chosen, Ragged):
        return transformed_array(chosen, to_index(tuple(chosen.shape), inside))
    parts = chosen._parts()
    if len(inside) > parts.head and all(map(_is_whole, inside[: parts.head])):
        values = _in_rows(parts.values, inside[parts.head :])
        backend = backend_of(values)
        return chosen._with_values(backend.copy([values])[0] if backend.mutable else values)
    if parts.is_traced or (isinstance(inside[0], Ragged) and inside[0]._parts().is_traced):
        return _read_traced(chosen, TracedParts.of(parts), inside)
    return _read(chosen, _select(parts, inside, row_name))


def written_inside(entry: Entry, rows: Items, inside: Items, value: Any) -> Any:
    """Return a copy of the parts at `rows`, with `value` at `inside`."""
    chosen, row_name = _chosen_rows(entry, rows)
    if not isinstance(chosen, Ragged):
        return _written(chosen, inside, value)
    parts = chosen._parts()
    if parts.is_traced:
        raise EntryError(
            "A nested tensor cannot be written to while its lengths are traced. "
            "Use nested.where to make a new one."
        )
    selection, backend = _select(parts, inside, row_name), backend_of(parts.values)
    if isinstance(value, (list, tuple)):
        value = host_backend().from_python(list(value))
    if is_native(value):
        value = Ragged._of_native(value)
    if isinstance(value, Ragged) or (find_backend(value) is not None and value.ndim):
        old, count = _read(chosen, selection), len(selection.items[0])
        values = _spread_over(old, value)
        # `_read` has split the first dimension of the buffer into `ndim`. Merge those again.
        ndim = len(chosen._shape) + len(selection.dims)
        if isinstance(old, Ragged):
            ndim = 1 + len(selection.dims) - head_of(selection.dims)
        (value,) = backend_of(values).reshape([values], ndim, (count,))
    written = _written(selection.parts.values, selection.items, value)
    if written.ndim != parts.values.ndim:
        (written,) = backend.reshape([written], written.ndim, tuple(parts.values.shape))
    return chosen._like(parts.with_values(written))


def _written(array: Array, index: Items, value: Any) -> Array:
    box = object.__new__(Node._plain_class)
    box._data, box._shape = {"part": backend_of(array).copy([array])[0]}, ()
    try:
        return box.set_at_("part", value, index)._data["part"]
    except ENTRY_FAULTS as error:
        if hasattr(error, "_about"):  # The caller names the entry.
            raise type(error)(error._about[1]) from None
        raise


def _spread_over(old: Any, value: Any) -> Array:
    """Return `value` in the shape of `old`, or of its buffer if that is a nested tensor."""
    shape, given = full_shape(old), full_shape(value)
    misfit = ShapeError(
        f"Cannot write a value of shape {list(given)} into a selection of shape {list(shape)}. "
        "The value must have the lengths of the selection, or size 1 in each ragged dimension."
    )
    if isinstance(value, Ragged):
        if not isinstance(old, Ragged) or value._shape != old._shape:
            raise misfit
        parts, new = old._parts(), value._parts()
        if not parts.has_sizes_of(new):
            raise misfit
        backend = backend_of(new.values)
        return backend.reshape([new.values], new.values.ndim, tuple(parts.values.shape))[0]
    backend = backend_of(value)
    if broadcast_shapes(given, shape) != shape:
        raise misfit
    if not isinstance(old, Ragged):
        return backend.broadcast([value], value.ndim, shape)[0]
    parts = old._parts()
    rows = lined_up(old, parts, value)
    return backend.broadcast([rows], rows.ndim, tuple(parts.values.shape))[0]
