"""Reading users' indices, whose arrays may be of any backend."""

from typing import Any

import numpy as np

from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import BadIndexError
from tensordict._plan.index import (
    Index,
    Picker,
    narrow,
    out_of_range,
    pick_rows,
    plan_index,
    select,
)
from tensordict._typing import Array, Shape
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import BOOL, INTEGER, kind_of
from tensordict.backend._registry import BY_TYPE, backend_of, compiling_backend, find_backend
from tensordict.backend._transfer import peek

_INT64 = np.dtype(np.int64)


class Positions(Picker):
    """An integer array. `host` holds its values, unless it is traced."""

    ndim = 1

    def __init__(self, array: Array, host: Array | None) -> None:
        self.array = array
        self.host = host

    def positions(self, sizes: Shape, dim: int) -> list[Array]:
        host, size = self.host, sizes[0]
        if host is None:
            return [self.array]
        low = high = 0
        if host.size:
            # On short vectors, these start several times faster than min and max do.
            low, high = host.item(host.argmin()), host.item(host.argmax())
            if low < -size or high >= size:
                raise out_of_range(low if low < -size else high, dim, size)
        # Always a copy: the index may be one of the entries that a write is about to change.
        rows = host.astype(_INT64, "C")
        return [np.where(rows < 0, rows + size, rows) if low < 0 else rows]


class Mask(Picker):
    """A boolean array. `host` holds its values, unless it is traced."""

    def __init__(self, array: Array, host: Array | None) -> None:
        self.array = array
        self.host = host
        self.ndim = array.ndim

    def positions(self, sizes: Shape, dim: int) -> list[Array]:
        if tuple(self.array.shape) != sizes:
            raise BadIndexError(
                f"A mask of shape {list(self.array.shape)} does not match the batch dimensions "
                f"{list(sizes)} from dimension {dim} on. Give it that shape."
            )
        if self.host is None:
            return list(backend_of(self.array).nonzero(self.array if sizes else self.array[None]))
        return list((self.host if sizes else self.host[None]).nonzero())


def _from_list(item: Any) -> Array:
    compiler = compiling_backend()
    if compiler is not None and len(item):
        return compiler.from_python(list(item))
    if isinstance(item, range):
        return np.arange(item.start, item.stop, item.step)
    if len(item) and find_backend(item[0]) is not None:
        values = [peek(part) if find_backend(part) else part for part in item]
        if any(value is None for value in values):
            return backend_of(item[0]).stack([list(item)], 0)[0]
        item = values
    try:
        array = np.asarray(item)
    except ValueError as error:
        raise BadIndexError("A list index must be rectangular. Pad or flatten it.") from error
    return array if array.size else array.astype(np.int64)


def _to_array(item: Any) -> Array:
    if isinstance(item, UnbatchedTensor):
        item = item.data
    elif isinstance(item, (list, tuple, range)):
        item = _from_list(item)
    elif isinstance(item, (bool, np.generic)):
        item = np.asarray(item)
    if find_backend(item) is None:
        raise BadIndexError(
            f"Cannot index with {item!r}. Use a key, or integers, slices, None, an ellipsis, "
            "lists, and integer or boolean arrays."
        )
    return item


def to_picker(item: Any, computes: bool = True) -> Positions | Mask:
    """Read a list or an array of integers or booleans. A lazy or sharded one needs `computes`."""
    if type(item) not in BY_TYPE or not item.ndim:
        item = _to_array(item)
    backend = BY_TYPE[type(item)]
    dtype = backend.dtype_name(item.dtype) or ""
    if dtype != "int64" and kind_of(dtype) not in (BOOL, INTEGER):
        raise BadIndexError(
            f"An index must hold integers or booleans, got {dtype_of(item)}. Cast it first."
        )
    is_left = not computes and (backend.is_lazy or backend.is_sharded(item))
    item = item if is_left else backend.as_index(item)
    is_read = backend.is_concrete(item) and not is_left
    host = backend.to_numpy(item) if is_read else None
    return Mask(item, host) if dtype == "bool" else Positions(item, host)


def _to_item(item: Any) -> Any:
    if isinstance(item, slice) or type(item) is int or item is None or item is Ellipsis:
        return item
    if item is True:
        return None
    if not hasattr(item, "shape") and hasattr(item, "__index__") and item is not False:
        return item.__index__()
    picker = to_picker(item)
    if isinstance(picker, Positions) and picker.host is not None and not picker.host.ndim:
        return int(picker.host)
    return picker


def to_index(shape: Shape, index: Any) -> Index:
    """Plan a user's index into `shape`."""
    if type(index) in BY_TYPE and index.ndim:
        item = to_picker(index)
    elif shape and type(index) is int:
        return select(shape, 0, index)
    elif shape and type(index) is slice:
        return narrow(shape, 0, index)
    elif isinstance(index, tuple):
        return plan_index(shape, [_to_item(item) for item in index])
    else:
        item = _to_item(index)
    if shape and isinstance(item, (Positions, Mask)) and item.array.ndim == 1:
        return pick_rows(shape, item.positions(shape[:1], 0)[0])
    return plan_index(shape, [item])


def last_occurrences(index: Index) -> tuple[Array, ...]:
    """Return where, among the index arrays, each one's position occurs last.

    The result is empty if no position repeats, or if the arrays are traced.
    """
    arrays = index.arrays
    for array in arrays:
        if not isinstance(array, np.ndarray):
            return ()
    rows = arrays[0]
    for array in arrays[1:]:
        rows = rows * (int(array.max(initial=0)) + 1) + array
    flat = rows.ravel()
    if len(set(flat.tolist())) == flat.size if flat.size <= 256 else (flat[1:] > flat[:-1]).all():
        return ()
    _, from_end, groups = np.unique(flat[::-1], return_index=True, return_inverse=True)
    if from_end.size == flat.size:
        return ()
    last = (flat.size - 1 - from_end)[groups[::-1]]
    return tuple([dim.reshape(rows.shape) for dim in np.unravel_index(last, rows.shape)])
