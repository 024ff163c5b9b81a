"""Reducing the rows that have the same id, into a fixed number of segments."""

import math
from typing import Any, TypeVar

from tensordict._core.dispatch import paths_of, run
from tensordict._core.fill import to_scalar
from tensordict._core.indices import Positions, to_picker
from tensordict._core.node import Node
from tensordict._core.transform import recomputed
from tensordict._errors import BadIndexError, EntryError, ShapeError
from tensordict._keys import as_path
from tensordict._ops.by_rows import as_batch, back_from_batch, narrowed_like, widened
from tensordict._ops.order import array_at
from tensordict._plan.dims import numel, to_int
from tensordict._plan.shape import Recompute
from tensordict._typing import Array, NestedKey, Scalar
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of
from tensordict.backend._checks import skips_checks
from tensordict.backend._dtypes import (
    FLOAT,
    INTEGER,
    fit_scalar,
    integer_range,
    itemsize,
    kind_of,
)
from tensordict.backend._registry import backend_of, find_backend
from tensordict.backend._transfer import convert, peek, with_rank

T = TypeVar("T")


def segment_sum(input: T, segment_ids: Array | NestedKey, num_segments: int) -> T:
    """Add up the rows that have the same id. Row `i` of the result is the sum for id `i`.

    Booleans and integers are summed in the backend's default integer dtype. A non-tensor entry must
    have the same value in all rows, and the result keeps that value.

    Args:
        input: A container, or an array.
        segment_ids: An integer for each row, in any order. You can pass an array, or the key of an
            entry, which the result then omits. The ids may span several leading batch dimensions,
            which are all replaced by one of size `num_segments`. An id that is out of range raises
            an error. Traced ids cannot be checked, so a row with such an id is ignored instead.
        num_segments: The number of rows of the result, as a Python integer.

    Example:
        >>> td = TensorDict(reward=np.array([1.0, 2.0, 4.0]), episode=[0, 2, 0], batch_size=[3])
        >>> segment_sum(td, "episode", 3)["reward"]
        array([5., 0., 2.])
    """
    return _by_segment("sum", input, segment_ids, num_segments, None)  # type: ignore[no-any-return]


def segment_mean(
    input: T, segment_ids: Array | NestedKey, num_segments: int, *, empty: float = 0.0
) -> T:
    """Average the rows that have the same id. The arrays must hold floating-point values.

    The result for an id that no row has is `empty`. See `segment_sum` for the other arguments.

    Example:
        >>> segment_mean(np.array([1.0, 2.0, 4.0]), np.array([0, 2, 0]), num_segments=3)
        array([2.5, 0. , 2. ])
    """
    return _by_segment("mean", input, segment_ids, num_segments, to_scalar(empty, "empty"))  # type: ignore[no-any-return]


def segment_max(
    input: T, segment_ids: Array | NestedKey, num_segments: int, *, empty: float | None = None
) -> T:
    """Take the maximum of the rows that have the same id.

    The result for an id that no row has is `empty`. By default that is the lowest value of the
    dtype, such as `-inf`. See `segment_sum` for the other arguments.

    Example:
        >>> segment_max(np.array([1.0, 2.0, 4.0]), np.array([0, 2, 0]), num_segments=3)
        array([  4., -inf,   2.])
    """
    filler = None if empty is None else to_scalar(empty, "empty")
    return _by_segment("max", input, segment_ids, num_segments, filler)  # type: ignore[no-any-return]


def _by_segment(name: str, value: Any, ids: Any, count: Any, empty: Scalar | None) -> Any:
    node, count = as_batch(value, f"segment_{name}"), to_int(count, "num_segments")
    if count < 0:
        raise ShapeError(f"num_segments cannot be negative, got {count}.")
    path = as_path(ids) if isinstance(value, Node) else None
    if path is not None:
        ids, node = array_at(node, path), value.exclude(path)
    node, ids = node._dense(), _checked_ids(ids, node, count)

    def reduce(backend: Backend, arrays: list[Array]) -> list[Array]:
        if not arrays:
            return []
        own_ids = convert(ids, backend, backend.device_of(arrays[0]))
        fillers = tuple([_filler(name, dtype_of(x), empty) for x in arrays])
        return backend.fused(_reduced, (name, count, fillers), own_ids, arrays)  # type: ignore[no-any-return]

    plan = Recompute(ids.ndim, (count,), (None,))
    plan.for_ragged = _refuse_ragged
    arrays = run(reduce, paths_of(node, True), node._batched([]))
    return back_from_batch(recomputed(node, plan, arrays), value)


def _refuse_ragged(entry: Any) -> Array:
    raise EntryError("A nested tensor cannot be reduced by segment. Pad it, or exclude it.")


def _checked_ids(ids: Any, node: Node, count: int) -> Array:
    is_known = find_backend(ids) is not None or isinstance(ids, (list, range))
    picker = to_picker(ids, computes=False) if is_known else None
    if not isinstance(picker, Positions):
        got = "booleans" if is_known else f"a {type(ids).__name__}"
        raise BadIndexError(f"segment_ids must be an array of integers, got {got}.")
    ids, shape = picker.array, tuple(picker.array.shape)
    if not shape or node._shape[: len(shape)] != shape:
        raise ShapeError(
            f"segment_ids has shape {list(shape)}, and the batch size {list(node._shape)} does not "
            "start with that. Give one id for each row."
        )
    known = None if skips_checks(ids) or 0 in shape else peek(backend_of(ids).outliers(ids))
    if known is not None and not 0 <= known.min() <= known.max() < count:
        raise BadIndexError(
            f"segment_ids go from {known.min()} to {known.max()}, and must be at least 0 and below "
            f"num_segments={count}. To ignore some rows, give them an extra id, and drop that row "
            "of the result."
        )
    return ids


def _filler(name: str, dtype: str, empty: Scalar | None) -> Scalar:
    """Return the result for an empty segment, or raise if the dtype has no such reduction."""
    kind = kind_of(dtype)
    if name == "mean" and kind < FLOAT:
        raise EntryError(
            f"A mean needs floating-point values, got {dtype}. "
            "Cast to a dtype such as 'float32', or exclude the entry."
        )
    if name == "max" and kind > FLOAT:
        raise EntryError(f"Values of {dtype} have no maximum. Exclude the entry.")
    if name == "max" and empty is None:
        empty = -math.inf if kind == FLOAT else integer_range(dtype)[0]
    return fit_scalar(empty or 0, dtype)


def _computable(backend: Backend, name: str, array: Array) -> Array:
    """Return an array in a dtype that every backend reduces, and that a sum does not overflow."""
    dtype = dtype_of(array)
    if kind_of(dtype) > INTEGER:
        return widened(backend, array)
    wanted = backend.default_integer()
    if itemsize(dtype) >= itemsize(wanted) or (name == "max" and dtype.startswith("int")):
        return array
    return backend.astype([array], backend.dtype(wanted))[0]


def _reduced(
    backend: Backend,
    name: str,
    count: int,
    fillers: tuple[Scalar, ...],
    ids: Array,
    arrays: list[Array],
) -> list[Array]:
    xp, length = backend.xp, numel(tuple(ids.shape))
    flat = backend.reshape([_computable(backend, name, x) for x in arrays], ids.ndim, (length,))
    ids = xp.reshape(xp.astype(ids, backend.dtype(backend.default_integer())), (length,))
    ids = xp.where((ids >= 0) & (ids < count), ids, count)  # Bad ids go to an extra segment.
    kernel = "max" if name == "max" else "sum"
    found = [x[:count, ...] for x in backend.reduce_segments(kernel, flat, ids, count + 1)]
    if name == "sum":
        return [narrowed_like(backend, total, x) for total, x in zip(found, arrays)]
    sizes = backend.reduce_segments("sum", [xp.ones_like(ids)], ids, count + 1)[0][:count]
    results = []
    for x, own, filler in zip(arrays, found, fillers):
        is_empty = with_rank(sizes == 0, 1, own.ndim)
        if name == "mean":
            own = own / xp.astype(xp.where(is_empty, 1, with_rank(sizes, 1, own.ndim)), own.dtype)
        (filled,) = backend.full([own], [()], [int(filler) if isinstance(filler, bool) else filler])
        results.append(backend.astype([xp.where(is_empty, filled, own)], x.dtype)[0])
    return results
