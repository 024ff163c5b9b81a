"""Reading users' indices, whose arrays may be of any backend."""

from typing import Any

import numpy as np

from tensordict._entries.unbatched import unwrapped
from tensordict._errors import BadIndexError
from tensordict._plan.dims import numel
from tensordict._plan.index import (
    Index,
    Picker,
    checked_positions,
    narrow,
    pick_rows,
    plan_index,
    select,
    whole,
)
from tensordict._typing import Array, Shape
from tensordict.backend._casts import dtype_of
from tensordict.backend._checks import skips_checks
from tensordict.backend._dtypes import BOOL, INTEGER, kind_of
from tensordict.backend._registry import BY_TYPE, backend_of, compiling_backend, find_backend
from tensordict.backend._transfer import peek

_FEWEST_UNREAD = 1 << 14
"""A shorter index is read, checked on the host and uploaded again, which takes fewer calls."""


class Positions(Picker):
    """An integer array. `host` holds its values, if they have been read."""

    ndim = 1

    def __init__(self, array: Array, host: Array | None) -> None:
        self.array = array
        self.host = host

    def positions(self, sizes: Shape, dim: int) -> list[Array]:
        return [self.array if self.host is None else checked_positions(self.host, dim, sizes[0])]


class UnreadPositions(Positions):
    """An integer array that stays on its accelerator. Its check reads only its extremes."""

    is_unread = True

    def __init__(self, array: Array) -> None:
        super().__init__(array, None)

    def positions(self, sizes: Shape, dim: int) -> list[Array]:
        # No kernel can take rows from an empty dimension, so that is an error in any case.
        if not skips_checks(self.array) or not sizes[0]:
            checked_positions(peek(backend_of(self.array).outliers(self.array)), dim, sizes[0])
        return [self.array]


class _PositionsInRange(Positions):
    """An integer array that stays on its accelerator, and needs no check."""

    is_unread = True


def rows_in_range(shape: Shape, rows: Array) -> Index:
    """Plan an index by a vector that the library has made, so that an accelerator can keep it."""
    backend = backend_of(rows)
    if backend.takes_device_indices and backend.is_on_accelerator(rows) and rows.shape[0]:
        return plan_index(shape, [_PositionsInRange(rows, None)])
    return to_index(shape, rows)


class Mask(Picker):
    """A boolean array. `host` holds its values, if they have been read."""

    def __init__(self, array: Array, host: Array | None) -> None:
        self.array = array
        self.host = host
        self.ndim = array.ndim

    def positions(self, sizes: Shape, dim: int) -> list[Array]:
        if tuple(self.array.shape) != sizes:
            raise BadIndexError(
                f"A mask of shape {list(self.array.shape)} does not match the batch dimensions "
                f"{list(sizes)}, which start at dimension {dim}. Give the mask that shape."
            )
        if self.host is None:
            return list(backend_of(self.array).nonzero(self.array if sizes else self.array[None]))
        return list((self.host if sizes else self.host[None]).nonzero())


def arange_like(like: Array, count: int) -> Array:
    """Return the positions up to `count`, on the backend and the device of an array."""
    backend = backend_of(like)
    device = backend.device_of(like)
    with backend.on_device(device):
        return backend.xp.arange(count, device=device)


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
        raise BadIndexError(
            "A list index must be rectangular, but its inner lists differ in length. "
            "Pad or flatten the list."
        ) from error
    return array if array.size else array.astype(np.int64)


def _to_array(item: Any) -> Array:
    item = unwrapped(item)
    if isinstance(item, (list, tuple, range)):
        item = _from_list(item)
    elif isinstance(item, (bool, np.generic)):
        item = np.asarray(item)
    if find_backend(item) is None:
        raise BadIndexError(
            f"Cannot index with {item!r}. Use a key, or integers, slices, None, an ellipsis, "
            "lists, and integer or boolean arrays."
        )
    return item


def _stays_unread(positions: Array) -> bool:
    """Tell whether an integer array that lies on an accelerator is better left there."""
    count = numel(tuple(positions.shape))
    # A 0-d array stands for an integer and gives a view, which needs its value.
    if not positions.ndim or not count:
        return False
    return count >= _FEWEST_UNREAD or skips_checks(positions)


def to_picker(item: Any, computes: bool = True, may_stay: bool = False) -> Positions | Mask:
    """Read a list or an array of integers or booleans.

    Args:
        item: The user's value.
        computes: Read the values even if the array is lazy, sharded or on an accelerator.
        may_stay: Permit `UnreadPositions`.
    """
    if type(item) not in BY_TYPE or not item.ndim:
        item = _to_array(item)
    backend = BY_TYPE[type(item)]
    dtype = backend.dtype_name(item.dtype) or ""
    if dtype != "int64" and kind_of(dtype) not in (BOOL, INTEGER):
        raise BadIndexError(
            f"An index must hold integers or booleans, got {dtype_of(item)}. Cast the index first."
        )
    is_remote = backend.is_on_accelerator(item)
    is_left = not computes and (is_remote or backend.is_lazy or backend.is_sharded(item))
    item = item if is_left else backend.as_index(item)
    may_stay = may_stay and backend.takes_device_indices
    if is_remote and may_stay and dtype != "bool" and _stays_unread(item):
        return UnreadPositions(item)
    is_read = backend.is_concrete(item) and not is_left
    host = backend.to_numpy(item) if is_read else None
    return Mask(item, host) if dtype == "bool" else Positions(item, host)


def index_ranks(item: Any) -> tuple[int, int]:
    """Return how many dimensions an item of a user's index consumes, and how many it gives."""
    if item is None or isinstance(item, slice):
        return int(item is not None), 1
    if type(item) is int:
        return 1, 0
    picker = to_picker(item, computes=False)
    return (picker.ndim, 1) if isinstance(picker, Mask) else (1, picker.array.ndim)


def _to_item(item: Any) -> Any:
    if isinstance(item, slice) or type(item) is int or item is None or item is Ellipsis:
        return item
    if item is True:
        return None
    if not hasattr(item, "shape") and hasattr(item, "__index__") and item is not False:
        return item.__index__()
    picker = to_picker(item, may_stay=True)
    if isinstance(picker, Positions) and picker.host is not None and not picker.host.ndim:
        return int(picker.host)
    return picker


def to_index(shape: Shape, index: Any) -> Index:
    """Plan a user's index into `shape`."""
    if type(index) is tuple and len(index) == 1 and type(index[0]) in BY_TYPE:
        (index,) = index
    if type(index) in BY_TYPE and index.ndim:
        item = to_picker(index, may_stay=True)
    elif shape and type(index) is int:
        return select(shape, 0, index)
    elif shape and type(index) is slice:
        return narrow(shape, 0, index)
    elif index is Ellipsis:
        return whole(shape)
    elif isinstance(index, tuple):
        return plan_index(shape, [_to_item(item) for item in index])
    else:
        item = _to_item(index)
    if shape and type(item) in (Positions, Mask) and item.array.ndim == 1:  # Not an unread one.
        return pick_rows(shape, item.positions(shape[:1], 0)[0])
    return plan_index(shape, [item])


class _AnyPositions(Positions):
    """An integer array of which only the shape matters."""

    def positions(self, sizes: Shape, dim: int) -> list[Array]:
        return [self.array]


def index_shape(shape: Shape, index: Any) -> Shape:
    """Return the shape that a user's index leaves of `shape`, without checking its arrays."""
    items = [_to_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    items = [_AnyPositions(x.array, None) if isinstance(x, Positions) else x for x in items]
    return plan_index(shape, items).shape
