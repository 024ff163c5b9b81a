"""Element-wise work between a nested tensor and arrays, numbers or other nested tensors."""

from typing import Any

import numpy as np

from tensordict._core.pairing import placed_like
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged, matching_values
from tensordict._errors import EntryError, ShapeError
from tensordict._ops.namespace import ELEMENTWISE
from tensordict._ops.where import choose_arrays
from tensordict._plan.dims import broadcast_shapes, numel
from tensordict._plan.spans import positions_in_runs
from tensordict._typing import Array, Shape
from tensordict.backend._casts import dtype_of
from tensordict.backend._registry import backend_of, find_backend
from tensordict.backend._transfer import with_rank


def _aligned_shape(entry: Ragged, parts: Parts, given: Shape, is_elementwise: bool) -> Shape:
    """Return the shape `given` with 1s inserted to reach the rank of `entry`, or raise.

    An operand normally broadcasts from the right. The exception is an operand whose shape is what
    remains after reducing each part up to its last ragged dimension: it has one value for each row.
    That is never ambiguous, because from the right its rows would fall on a ragged dimension.
    """
    ndim, full = len(entry._shape), entry._full_shape()
    end = ndim + parts.head
    if given[:ndim] == entry._shape and len(given) == len(full) - parts.head:
        shape = given[:ndim] + (1,) * parts.head + given[ndim:]
    else:
        shape = (1,) * (len(full) - len(given)) + given
    fits = len(shape) == len(full)
    if fits and is_elementwise:
        fits = broadcast_shapes(shape[end:], full[end:]) is not None
    if not fits or any(size not in (1, own) for size, own in zip(shape[:end], full)):
        each = [*entry._shape, *[1] * len(parts.dims)]
        raise ShapeError(
            f"An array of shape {list(given)} does not broadcast with a nested tensor of shape "
            f"{list(full)}. The array must have size 1 in each ragged dimension. For example, the "
            f"shape {each} gives one value to each row."
        )
    return shape


def lined_up(entry: Ragged, parts: Parts, array: Array, is_elementwise: bool = True) -> Array:
    """Rearrange an operand of `entry` so that it broadcasts against the buffer of `parts`."""
    backend, ndim = backend_of(array), len(entry._shape)
    shape = _aligned_shape(entry, parts, tuple(array.shape), is_elementwise)
    inside, tail = shape[ndim : ndim + parts.head], shape[ndim + parts.head :]
    if numel(shape[: ndim + parts.head]) == 1:
        return backend.reshape([array], array.ndim, (1, *tail))[0]
    each = backend.reshape([array], array.ndim, shape)
    if shape[:ndim] != entry._shape:
        each = backend.broadcast(each, ndim, entry._shape)
    (rows,) = backend.reshape(each, ndim + parts.head, (numel(entry._shape + inside),))
    if numel(inside) == 1:
        return parts.repeated(rows)
    return backend.take_rows(rows, _places_in(parts, inside))


def _places_in(parts: Parts, shape: Shape) -> Array:
    """For each row of the buffer, return its flat index in an array of shape `(parts, *shape)`."""
    counts = parts.counts()
    rest, owners = positions_in_runs(counts), np.repeat(np.arange(len(counts)), counts)
    places = owners * numel(shape)
    for dim in reversed(range(len(shape))):
        rest, position = np.divmod(rest, parts.sizes[owners, dim])
        if shape[dim] != 1:
            places += position * numel(shape[dim + 1 :])
    return places


def with_array(entry: Ragged, name: str, array: Array, reflected: bool) -> Any:
    """Apply the array API function `name` to a nested tensor and a dense array."""
    parts = entry._parts()
    backend = backend_of(parts.values)
    (array,) = placed_like(backend, [parts.values], array)
    operands = [[parts.operand()], [lined_up(entry, parts, array, name in ELEMENTWISE)]]
    first, second = operands[::-1] if reflected else operands
    return entry._with_values(backend.elementwise(name, first, second)[0])


def where_in_parts(condition: Any, first: Any, second: Any) -> Any:
    """Do `nested.where`, for operands that are nested tensors, arrays or Python numbers."""
    nested = [x for x in (first, second, condition) if isinstance(x, Ragged)]
    if not nested:
        raise TypeError("nested.where needs a nested tensor. For arrays, use the backend's where.")
    ranks = [len(x._full_shape()) for x in nested]
    model = nested[ranks.index(max(ranks))]
    parts = model._parts()
    backend, values = backend_of(parts.values), parts.operand()

    def in_buffer(operand: Any, name: str) -> Any:
        if operand is model:
            return values
        if not isinstance(operand, Ragged):
            if find_backend(operand) is None:
                return operand
            return lined_up(model, parts, placed_like(backend, [values], operand)[0])
        if operand._shape != model._shape:
            raise ShapeError(
                f"The nested tensors have {list(operand._shape)} and {list(model._shape)} rows. "
                "nested.where needs the same number of rows in all its arguments."
            )
        theirs = matching_values(parts, operand._parts(), (name,))[1]
        return with_rank(placed_like(backend, [values], theirs)[0], 1, values.ndim)

    flags = in_buffer(condition, "condition")
    if find_backend(flags) is None or dtype_of(flags) != "bool":
        raise EntryError("The condition must hold booleans. Use a comparison, such as x > 0.")
    first, second = in_buffer(first, "input"), in_buffer(second, "other")
    if find_backend(first) is None and find_backend(second) is not None:
        flags, first, second = ~flags, second, first
    if find_backend(first) is None:
        both = backend.from_python([first, second], backend.device_of(values))  # One dtype.
        first, second = both[:1], both[1:]
    other = second if find_backend(second) is None else [second]
    (result,) = choose_arrays(backend, [with_rank(first, 0, values.ndim)], [flags], other)
    return model._with_values(result)
