"""Indexing a nested tensor inside its parts, as in `nt[:, 1:]` and `nt[..., 0]`.

The index is split in two. The first half chooses rows, as it would in a container. The second is
the same for every part, and becomes rows of the buffer and an index into their dimensions.
"""

from typing import Any, NamedTuple

import numpy as np

from tensordict._core.indices import index_ranks, to_index
from tensordict._core.node import Node
from tensordict._core.transform import transformed_array
from tensordict._entries.base import Entry, full_shape, loaded
from tensordict._entries.parts import Parts, head_of, spans
from tensordict._entries.ragged import Ragged, is_native
from tensordict._errors import BadIndexError, ShapeError
from tensordict._keys import ENTRY_FAULTS
from tensordict._plan.dims import broadcast_shapes, to_int
from tensordict._plan.index import ALL
from tensordict._typing import Array, Shape
from tensordict.backend._registry import backend_of, find_backend, host_backend

Items = tuple[Any, ...]


def split_index(entry: Entry, index: Any) -> tuple[Items, Items] | None:
    """Return the items for the rows and those for the parts, or None if all are for the rows."""
    if not isinstance(index, tuple):
        return None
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


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _positions(item: int | slice, sizes: Array, dim: int) -> tuple[Array, Array, int]:
    """Return where an item starts in each part, how many positions it takes, and its step."""
    if not isinstance(item, slice):
        lacks = (sizes <= item) | (sizes < -item)
        if lacks.any():
            row = int(lacks.argmax())
            raise BadIndexError(
                f"Index {item} is out of range for row {row}, which has size {sizes[row]} in "
                f"dimension {dim} of its part. Use a slice, or leave that row out."
            )
        return item + sizes * (item < 0), np.ones_like(sizes), 1
    distinct, inverse = np.unique(sizes, return_inverse=True)
    taken = [range(size)[item] for size in distinct.tolist()]
    starts = np.array([each.start for each in taken], np.int64)
    counts = np.array([len(each) for each in taken], np.int64)
    return starts[inverse], counts[inverse], range(0)[item].step


class _Selection(NamedTuple):
    """What an index takes from the parts.

    Attributes:
        items: The same selection, as an index into the buffer.
        sizes: The shape of what it takes from each part, up to the last ragged dimension.
        dims: The same for all parts, with -1 for a ragged dimension.
    """

    items: Items
    sizes: Array
    dims: Shape


def _select(parts: Parts, items: Items) -> _Selection:
    head = (*items, *[ALL] * parts.head)[: parts.head]
    if any(item is None for item in head):
        raise BadIndexError("None can follow only the last ragged dimension. Put it there.")
    owners = np.arange(len(parts.sizes))  # The part of each position that is taken so far.
    places = np.zeros_like(owners)
    sizes, dims = [], []
    for dim, item in enumerate(head):
        starts, counts, step = _positions(item, parts.sizes[:, dim], dim)
        each = counts[owners]
        firsts = places * parts.sizes[owners, dim] + starts[owners]
        places = np.repeat(firsts, each) + spans(np.zeros_like(each), each) * step
        owners = np.repeat(owners, each)
        if isinstance(item, slice):
            sizes.append(counts)
            dims.append(-1 if parts.dims[dim] < 0 else len(range(parts.dims[dim])[item]))
    table = np.array(sizes, np.int64).reshape(len(sizes), len(parts.sizes)).T
    return _Selection((parts.offsets[owners] + places, *items[parts.head :]), table, tuple(dims))


def _read(entry: Ragged, parts: Parts, selection: _Selection) -> Any:
    rows, *tail = selection.items
    backend, dims = backend_of(parts.values), selection.dims
    values = transformed_array(parts.values, to_index(tuple(parts.values.shape), (ALL, *tail)))
    values = backend.take_rows(values, rows)
    if -1 not in dims:
        return backend.reshape([values], 1, entry._shape + dims)[0]
    head = head_of(dims)
    count = int(selection.sizes[:, :head].prod(1).sum())
    (values,) = backend.reshape([values], 1, (count, *dims[head:]))
    return entry._like(Parts(values, selection.sizes[:, :head], dims[:head]).with_values(values))


def read_inside(entry: Entry, rows: Items, inside: Items) -> Any:
    """Return a nested tensor at the result of `split_index`. Inside several parts, it copies."""
    chosen = loaded(entry._planned(to_index(entry._shape, rows)))
    if not inside:
        return chosen
    if not isinstance(chosen, Ragged):
        return transformed_array(chosen, to_index(tuple(chosen.shape), inside))
    parts = chosen._parts()
    return _read(chosen, parts, _select(parts, inside))


def written_inside(entry: Entry, rows: Items, inside: Items, value: Any) -> Any:
    """Return a copy of the parts at `rows`, with `value` at `inside`."""
    chosen = loaded(entry._planned(to_index(entry._shape, rows)))
    if not isinstance(chosen, Ragged):
        return _written(chosen, inside, value)
    parts = chosen._parts()
    selection = _select(parts, inside)
    if isinstance(value, (list, tuple)):
        value = host_backend().from_python(list(value))
    if is_native(value):
        value = Ragged._of_native(value)
    if isinstance(value, Ragged) or (find_backend(value) is not None and value.ndim):
        old, count = _read(chosen, parts, selection), len(selection.items[0])
        values = _spread_over(old, value)
        # The dimensions that lie in the buffer's rows, which `_read` has given their own.
        ndim = len(chosen._shape) + len(selection.dims)
        if isinstance(old, Ragged):
            ndim = 1 + len(selection.dims) - head_of(selection.dims)
        (value,) = backend_of(values).reshape([values], ndim, (count,))
    return chosen._like(parts.with_values(_written(parts.values, selection.items, value)))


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
        "Give it the same lengths, or size 1 in each ragged dimension."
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
    parts, ndim = old._parts(), len(old._shape)
    given = (1,) * (len(shape) - len(given)) + given
    if any(size != 1 for size in given[ndim : ndim + parts.head]):
        raise misfit
    (each,) = backend.reshape([value], value.ndim, given[:ndim] + given[ndim + parts.head :])
    rows = old._repeated(each, ())
    return backend.broadcast([rows], rows.ndim, tuple(parts.values.shape))[0]
