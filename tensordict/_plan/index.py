"""Index plans: every index form, reduced to steps on which all frameworks agree.

Test an item for being a slice first: `torch.compile` fixes the symbolic bounds of a slice that
is compared with `is`, or whose tuple is tested for truth.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensordict._errors import BadIndexError
from tensordict._plan.dims import broadcast_shapes, to_int
from tensordict._plan.shape import DIMS, Plan, Sources
from tensordict._typing import Array, Shape

if TYPE_CHECKING:
    from tensordict.backend._base import Backend

Basic: TypeAlias = tuple[int | slice | None, ...]
ALL = slice(None)
_INT64 = np.dtype(np.int64)


class Index(Plan):
    """A checked index into the leading dimensions, as up to three steps.

    Frameworks disagree on where the dimensions of array indices go when integers or slices
    stand between them. They agree on each of these steps:

    1. `x[basic]`.
    2. Permute the leading dimensions by `order`, unless it is None.
    3. Index the adjacent dimensions from `at` on with `arrays`, unless there are none.

    Attributes:
        ndim: The number of batch dimensions before indexing.
        shape: The batch size after indexing.
        basic: Non-negative integers, slices and None. A slice is `slice(None)`, or has a start
            and step that are integers, and a stop that is None only if it runs back to 0.
        backwards: Whether a slice has a negative step.
        order: The permutation of step 2.
        at: The first dimension that `arrays` index.
        arrays: Integer arrays that broadcast together. They are int64 NumPy arrays, in range
            and not negative, with two exceptions that stay arrays of their own backend and may
            be negative: an index whose values cannot be read (under a compiler), which is
            unchecked, and one that was left on an accelerator.
        is_unread: Whether an array was left on an accelerator. Code that needs the positions on
            the host calls `read_positions` first.
        picked: With `is_unread`, the batch dimension that each array indexes, and its size.
    """

    # Defaults on the class, which most plans keep, make them quicker to build than slots do.
    backwards = False
    order: Shape | None = None
    at = 0
    arrays: tuple[Array, ...] = ()
    picked: tuple[tuple[int, int], ...] = ()
    _pattern: tuple[str, int, int] | None = None  # What the positions do. See `Backend.reorderer`.

    def __init__(self, ndim: int, shape: Shape, sources: Sources, basic: Basic) -> None:
        self.ndim = ndim
        self.shape = shape
        self.sources = sources
        self.basic = basic

    def _run(self, backend: "Backend", arrays: list[Array]) -> list[Array]:
        return backend.index(arrays, self)

    def _function(self, backend: "Backend", like: Array) -> Callable[[Array], Array] | None:
        return (self._pattern and backend.reorderer(*self._pattern)) or backend.indexer(self, like)


class Picker:
    """An integer array or a mask in an index, with the way to read its positions."""

    ndim: int
    """How many dimensions it consumes."""

    is_unread = False
    """Whether its positions are left on an accelerator."""

    def positions(self, sizes: Shape, dim: int) -> list[Array]:
        """Return one integer array for each consumed dimension, checked against `sizes`."""
        raise NotImplementedError


def out_of_range(position: int, dim: int, size: int) -> BadIndexError:
    """Build the error for a position that a dimension does not have."""
    fix = f"Use an index from {-size} to {size - 1}." if size else "The dimension is empty."
    return BadIndexError(
        f"Index {position} is out of range for dimension {dim} of size {size}. {fix}"
    )


def checked_positions(host: Array, dim: int, size: int) -> Array:
    """Return a NumPy array of positions as `Index.arrays` holds it, or raise if one is outside."""
    low = high = 0
    if host.size:
        # On short vectors, these start several times faster than min and max do.
        low, high = host.item(host.argmin()), host.item(host.argmax())
        if low < -size or high >= size:
            raise out_of_range(low if low < -size else high, dim, size)
    # Always a copy: the index may be one of the entries that a write is about to change.
    rows = host.astype(_INT64, "C")
    return np.where(rows < 0, rows + size, rows) if low < 0 else rows


def _position(position: int, dim: int, size: int) -> int:
    if not -size <= position < size:
        raise out_of_range(position, dim, size)
    return position + size if position < 0 else position


def _bound(bound: Any, default: int, size: int, low: int) -> int:
    if bound is None:
        return default
    position = bound if type(bound) is int else to_int(bound, "A slice bound")
    # Branches, because a compiler is slow to reason about the min and max of symbolic sizes.
    if position < 0:
        return position + size if position + size > low else low
    return position if position < size + low else size + low


def _clip(item: slice, size: int) -> tuple[slice, int]:
    """Return a slice that stays within `size`, and its length.

    `slice.indices` would do, but it turns a compiler's symbolic size into a constant.
    """
    start, stop = item.start, item.stop
    if item.step is None and type(start) is type(stop) is int and 0 <= start < stop <= size:
        return slice(start, stop, 1), stop - start
    step = 1 if item.step is None else to_int(item.step, "A slice step")
    if step == 0:
        raise ValueError("A slice step cannot be zero.")
    if step > 0:
        start, stop = _bound(start, 0, size, 0), _bound(stop, size, size, 0)
        length = (stop - start + step - 1) // step
    else:
        start, stop = _bound(start, size - 1, size, -1), _bound(stop, -1, size, -1)
        length = (start - stop - step - 1) // -step
    if length <= 0:
        return slice(0, 0, 1), 0
    return slice(start, None if stop < 0 else stop, step), length


def whole(shape: Shape) -> Index:
    """Plan the index that selects everything."""
    return Index(len(shape), shape, DIMS[: len(shape)], ())


def everything(count: int) -> tuple[slice, ...]:
    """Return `(ALL,) * count`, which torch 2.11 cannot compile when `count` is symbolic."""
    return tuple([ALL for _ in range(count)])


def select(shape: Shape, dim: int, position: int) -> Index:
    """Plan an integer index on one dimension."""
    ndim = len(shape)
    if not 0 <= position < shape[dim]:
        position = _position(position, dim, shape[dim])
    if not dim:
        return Index(ndim, shape[1:], DIMS[1:ndim], (position,))
    sources = DIMS[:dim] + DIMS[dim + 1 : ndim]
    return Index(ndim, shape[:dim] + shape[dim + 1 :], sources, everything(dim) + (position,))


class Selections:
    """The plan for each position of one dimension, made only when it is asked for."""

    def __init__(self, shape: Shape, dim: int) -> None:
        self.shape = shape
        self.dim = dim
        self.count = shape[dim]

    def at(self, position: int) -> Index:
        """Return the plan for one position."""
        return select(self.shape, self.dim, position)

    def each(self) -> list[Index]:
        """Return the plans for all the positions."""
        return [self.at(position) for position in range(self.count)]


def narrow(shape: Shape, dim: int, item: slice) -> Index:
    """Plan a slice of one dimension."""
    ndim = len(shape)
    item, length = _clip(item, shape[dim])
    if dim:
        result = shape[:dim] + (length,) + shape[dim + 1 :]
        index = Index(ndim, result, DIMS[:ndim], everything(dim) + (item,))
    else:
        index = Index(ndim, (length,) + shape[1:], DIMS[:ndim], (item,))
    if item.step < 0:
        index.backwards = True
    return index


def pick_rows(shape: Shape, rows: Array) -> Index:
    """Plan a vector of checked positions in the first dimension, the most common array index."""
    ndim = len(shape)
    index = Index(ndim, (rows.shape[0], *shape[1:]), DIMS[:ndim], ())
    index.arrays = (rows,)
    return index


def _spell_out(items: list[Any], shape: Shape) -> list[Any]:
    """Replace the ellipsis, or its implied place at the end, with full slices."""
    used, gaps = 0, []
    for place, item in enumerate(items):
        if isinstance(item, slice):
            used += 1
        elif item is Ellipsis:
            gaps.append(place)
        elif item is not None:
            used += item.ndim if isinstance(item, Picker) else 1
    if len(gaps) > 1:
        raise BadIndexError("An index can have only one ellipsis.")
    if used > len(shape):
        raise BadIndexError(
            f"Too many indices: got {used} for batch size {list(shape)}. "
            "Index an entry to reach its other dimensions, or set a longer batch_size."
        )
    place = gaps[0] if gaps else len(items)
    return items[:place] + [ALL] * (len(shape) - used) + items[place + 1 :]


def plan_index(shape: Shape, items: list[Any]) -> Index:
    """Plan an index made of integers, slices, None, an ellipsis and pickers."""
    basic: list[int | slice | None] = []
    sizes: list[int] = []
    sources: list[int | None] = []
    picks: dict[int, Array] = {}
    backwards = is_unread = False
    dim = 0
    for item in _spell_out(items, shape):
        if isinstance(item, slice):
            length = shape[dim]
            if item.start is None and item.stop is None and item.step is None:
                basic.append(ALL)
            else:
                item, length = _clip(item, length)
                backwards = backwards or item.step < 0
                basic.append(item)
            sizes.append(length)
            sources.append(dim)
            dim += 1
        elif item is None:
            basic.append(None)
            sizes.append(1)
            sources.append(None)
        elif isinstance(item, Picker):
            is_unread = is_unread or item.is_unread
            for array in item.positions(shape[dim : dim + item.ndim], dim):
                picks[len(sizes)] = array
                # A 0-d mask consumes nothing: it picks from a new dimension of size 1.
                basic.append(ALL if item.ndim else None)
                sizes.append(shape[dim] if item.ndim else 1)
                sources.append(dim if item.ndim else None)
                dim += min(item.ndim, 1)
        else:
            basic.append(_position(item, dim, shape[dim]))
            dim += 1
    while len(basic) and isinstance(basic[-1], slice) and basic[-1].step is None:
        basic.pop()
    index = Index(len(shape), tuple(sizes), tuple(sources), tuple(basic))
    index.backwards = backwards
    if is_unread:
        index.is_unread = True
        index.picked = tuple([(sources[place] or 0, sizes[place]) for place in picks])
    if picks:
        _add_picks(index, picks)
    return index


def _add_picks(index: Index, picks: dict[int, Array]) -> None:
    """Extend a basic index with the arrays that pick from the dimensions of its result."""
    block: Shape = ()
    for array in picks.values():
        joint = broadcast_shapes(block, tuple(array.shape))
        if joint is None:
            shapes = [list(array.shape) for array in picks.values()]
            raise BadIndexError(
                f"Index arrays of shapes {shapes} do not broadcast. Give them one shape."
            )
        block = joint
    rest = [dim for dim in range(len(index.shape)) if dim not in picks]
    # A traced 0-d array stands for an integer, so it has no say in where the block goes.
    wide = [dim for dim, array in picks.items() if array.ndim] or list(picks)[:1]
    apart = any(wide[0] < dim < wide[-1] for dim in rest)
    at = 0 if apart else len([dim for dim in rest if dim < wide[0]])
    order = rest[:at] + list(picks) + rest[at:]
    named: list[int | None] = [None] * len(block)
    if len(wide) == 1:
        # The name survives if the positions run along one dimension only.
        runs = [dim for dim, size in enumerate(block) if len(block) == 1 or size != 1]
        if len(runs) == 1:
            named[runs[0]] = index.sources[wide[0]]
    sizes, sources = [index.shape[dim] for dim in rest], [index.sources[dim] for dim in rest]
    index.shape = tuple(sizes[:at]) + block + tuple(sizes[at:])
    index.sources = tuple(sources[:at] + named + sources[at:])
    index.order = None if order == sorted(order) else tuple(order)
    index.at = at
    index.arrays = tuple(picks.values())


def composed(first: Index, second: Index) -> Index | None:
    """Return one basic index that does what two do in turn, or None if that is not simple."""
    if second.ndim != len(first.shape) or 0 in second.shape:
        return None
    if any(item is None for item in first.basic + second.basic):
        return None
    later = iter(zip(first.shape, second.basic + (ALL,) * second.ndim))
    basic: list[int | slice | None] = []
    for item in first.basic + (ALL,) * (first.ndim - len(first.basic)):
        if not isinstance(item, slice):
            basic.append(item)
            continue
        size, then = next(later)
        start, step = item.start or 0, item.step or 1
        taken = range(start, start + size * step, step)[then]  # type: ignore[index]
        if isinstance(taken, range):
            stop = taken[-1] + (1 if taken.step > 0 else -1)
            taken = slice(taken.start, None if stop < 0 else stop, taken.step)
        basic.append(taken)
    sources = tuple([None if dim is None else first.sources[dim] for dim in second.sources])
    index = Index(first.ndim, second.shape, sources, tuple(basic))
    index.backwards = any(isinstance(item, slice) and item.step < 0 for item in basic)
    return index
