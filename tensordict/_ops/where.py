"""Choosing between two containers by a condition."""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensordict._core.dispatch import paths_of, run
from tensordict._core.edit import Edit
from tensordict._core.fill import filled, fitted_number
from tensordict._core.indices import Mask, to_picker
from tensordict._core.node import Node
from tensordict._core.pairing import (
    Column,
    Pairs,
    all_columns,
    completed,
    each_placed_like,
    over_batch,
    placed_like,
    replace_objects,
    to_operand,
)
from tensordict._core.transform import recomputed
from tensordict._core.views import link, may_meet_in_ancestors
from tensordict._entries.base import Entry, Targets, content, holds_objects
from tensordict._entries.ragged import Ragged
from tensordict._entries.rows import Rows
from tensordict._entries.unbatched import unwrapped
from tensordict._entries.walks import Slot
from tensordict._errors import DataLossError, EntryError, ShapeError
from tensordict._keys import at_key
from tensordict._ops.copying import is_on_disk
from tensordict._ops.elementwise import check_integer, update_arrays
from tensordict._ops.indexing import write_rows
from tensordict._ops.output import write_out
from tensordict._plan.dims import broadcast_shapes
from tensordict._plan.index import select, whole
from tensordict._plan.shape import reduce
from tensordict._typing import SCALAR_TYPES, Array, Path, Scalar, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import check_casts, check_integers_kept, dtype_of, one_of_each_dtype
from tensordict.backend._dtypes import INTEGER, kind_of, may_lose
from tensordict.backend._registry import backend_of
from tensordict.backend._transfer import are_on_device_of, with_rank

N = TypeVar("N", bound=Node)

_NOT_BOOLEAN = "The condition must be boolean. Use a comparison, such as x > 0."


class Filling(NamedTuple):
    """A number that takes the dtype of each array that it goes into."""

    number: Scalar


def _as_arrays(backend: Backend, arrays: list[Array], numbers: list[Scalar]) -> list[Array]:
    """Return each number as a 0-d array with the dtype and device of its array."""
    found: list[Array] = []
    last = dtype = device = None  # Neighbouring entries can often share one 0-d array.
    for array, number in zip(arrays, numbers):
        own: Any = backend.device_of(array)
        if own is None and backend.is_on_accelerator(array):
            own = ("uncommitted", backend.current_device(array))
        if number is last and array.dtype is dtype and own is not None and own == device:
            found.append(found[-1])
            continue
        last, dtype, device = number, array.dtype, own
        try:
            found += backend.full([array], [()], [fitted_number(number, array)])
        except DataLossError as error:
            raise DataLossError(f"{error} Use another value, or exclude the entry.") from None
    return found


_NUMBERS = (*SCALAR_TYPES, Filling)


def _check_chosen_integers(mask: Array, first: Array, second: Array, result: Array) -> None:
    """Raise if promoting the two choices to one dtype has changed an integer that was chosen."""
    backend, dtype = backend_of(result), dtype_of(result)
    for choice, operands in ((first, ([first], 0)), (second, (0, [second]))):
        if kind_of(dtype_of(choice)) == INTEGER and choice.dtype != result.dtype:
            if kind_of(dtype) > INTEGER:
                check_integers_kept(backend.elementwise("where", [mask], *operands), dtype)
            elif may_lose(dtype_of(choice), dtype):  # JAX may have no dtype that holds both.
                check_casts(backend.elementwise("where", [mask], *operands), [dtype])


def choose_arrays(
    backend: Backend, arrays: list[Array], masks: list[Array], other: Any
) -> list[Array]:
    """Take each array where its mask is true, and elsewhere a number or its match in a list."""
    if isinstance(other, Filling):
        other = _as_arrays(backend, arrays, [other.number] * len(arrays))
    if type(other) is int:
        check_integer("where", arrays, other)
    chosen = backend.elementwise("where", masks, arrays, other)
    for place, (array, result) in enumerate(zip(arrays, chosen)):
        second = other[place] if isinstance(other, list) else array
        if array.dtype != result.dtype or second.dtype != result.dtype:
            _check_chosen_integers(masks[place], array, second, result)
        if result.ndim != array.ndim:
            raise ShapeError(
                f"The shape {list(array.shape)} would become {list(result.shape)}. "
                "Use a condition and an `other` with no more dimensions than the entries."
            )
    return chosen


def _on_host(mask: Mask) -> Array | None:
    """Return a condition as a NumPy array, or None if it is traced. This may wait for a device."""
    return to_picker(mask.array).host if mask.host is None else mask.host


def to_condition(condition: Any, shape: Shape) -> Mask:
    """Check that a user's condition is boolean and fits the batch size `shape`."""
    mask = to_picker(condition, computes=False)
    own = tuple(mask.array.shape)[: len(shape)]
    if not isinstance(mask, Mask):
        raise EntryError(_NOT_BOOLEAN)
    if broadcast_shapes(own, shape[: len(own)]) != shape[: len(own)]:
        raise ShapeError(
            f"A condition of shape {list(mask.array.shape)} does not match the leading "
            f"dimensions of batch size {list(shape)}. Reshape the condition to match them."
        )
    return mask


def _chosen_rows(first: Rows, second: Rows, mask: Mask, path: Path) -> Rows:
    def mask_for(shape: Shape) -> Array:
        host = _on_host(mask)
        if host is None:
            problem = f"where cannot apply a traced condition, as under jit, to {first._kind_name}."
            raise at_key(EntryError(f"{problem} Exclude the entry."), path)
        return np.broadcast_to(with_rank(host, mask.ndim, len(shape)), shape)

    return first._chosen(second, mask_for, path)


def _where_in_members(node: N, mask: Mask, operand: Any, pad: Scalar | None) -> N:
    members, edit = node._members or [], Edit(node, None)
    flags = mask.array if mask.host is None else mask.host
    (flags,) = backend_of(flags).broadcast(
        [with_rank(flags, flags.ndim, node._stack_dim + 1)],
        node._stack_dim + 1,
        node._shape[: node._stack_dim + 1],
    )
    plans = [select(tuple(flags.shape), node._stack_dim, place) for place in range(len(members))]
    masks = [to_picker(backend_of(flags).index([flags], plan)[0], False) for plan in plans]
    others = [operand] * len(members)
    if isinstance(operand, Node):
        others = [piece for _, piece in edit.for_members(node, operand, ())]
    return node._restacked([chosen_by_mask(*row, pad) for row in zip(members, masks, others)])  # type: ignore[arg-type]


def chosen_by_mask(node: N, mask: Mask, operand: Any, pad: Scalar | None) -> N:
    """Implement `node.where`. `pad` stands in for an entry that only one container has."""
    if node._members is not None and isinstance(operand, (Node, *_NUMBERS)):
        return _where_in_members(node, mask, operand, pad)
    node, objects, plan = node._dense(), [], reduce(node._shape, (), keep=True)
    other = unwrapped(operand)
    if isinstance(other, Node):
        other = other._dense()
        if pad is not None:
            node, other = node._shallow(), other._shallow()
            completed(node, other, lambda entry, path: filled(entry, 0, (), pad, path))
        pairs = Pairs(node, other, batched=True, strict=True)
        arrays, column, objects = pairs.first, pairs.second, pairs.others
    else:
        arrays, column = node._batched([]), other
        if not isinstance(other, _NUMBERS):
            column = run(placed_like, paths_of(node, True), arrays, other)
    host = None if are_on_device_of(arrays, mask.array) else _on_host(mask)
    flags = mask.array if host is None else host
    masks = over_batch(node, arrays, flags, batched=True)

    def in_buffer(entry: Ragged, rest: Any) -> Ragged:
        (values,) = entry._arrays([])
        rows: list[Array] = []
        entry._spread(flags, rows)
        backend = backend_of(values)
        rest = rest if isinstance(rest, _NUMBERS) else placed_like(backend, [values], rest)
        return entry._mapped(
            iter(choose_arrays(backend, [values], placed_like(backend, [values], rows[0]), rest)),
            False,
        )

    def for_ragged(entry: Ragged) -> Ragged:
        return entry if isinstance(other, Node) else in_buffer(entry, other)

    def choose(holder: Node, path: Path, first: Any, second: Any) -> Any:
        # If the lengths of the result are known, the mask need not be read.
        is_known = isinstance(first, Ragged) and first._is_laid_out_like(second)
        if is_known and are_on_device_of(second._models(first._models([])), flags):
            return in_buffer(first, second._arrays([])[0])
        return _chosen_rows(first, second, mask, path)

    plan.for_ragged = for_ragged
    result = recomputed(node, plan, run(choose_arrays, paths_of(node, True), arrays, masks, column))
    replace_objects(node, result, objects, choose)
    return result


def _must_spare_other_rows(node: Node, targets: Targets) -> bool:
    """Tell whether `masked_fill_` must write only the selected rows, instead of full arrays.

    Writing full arrays would rewrite a whole file for entries on disk. For entries that overlap, it
    would undo what was just written through the other entry.
    """
    mutable = [backend.mutable for backend in node._backends()]
    if any(mutable) and (targets.has_copies or targets.has_views):
        return True
    if all(mutable) or is_on_disk(node):
        return targets.has_copies
    # Immutable arrays overlap only if a container is reached twice, or through its views.
    holders = [holder for _, holder in node._holders()]
    if len(set(map(id, holders))) < len(holders):
        return True
    slots: list[Slot] = [(holder, key) for holder in holders for key in _batched_keys(holder)]
    return targets.has_views and may_meet_in_ancestors(slots)


def _batched_keys(holder: Node) -> list[str]:
    """Return the keys of the arrays and the nested tensors that have rows."""
    entries = holder._data.items()
    return [key for key, x in entries if not isinstance(x, Entry) or isinstance(x, Ragged)]


def _without_unbatched(node: Node, targets: Targets) -> Node:
    """Return a view of a container that has only the entries with rows."""
    result = node._shallow()
    if targets.has_views or not all(backend.mutable for backend in node._backends()):
        link(node, [result], [whole(node._shape)], hold=True)
    for _, holder in result._holders():
        for key, entry in [*holder._data.items()]:
            if isinstance(entry, Entry) and not entry._has_rows:
                del holder._data[key]
    return result


def fill_where(node: N, mask: Mask, number: Scalar) -> N:
    """Write a number into the batched arrays where `mask` is true."""
    targets = Targets(node)
    is_row_mask = mask.ndim <= len(node._shape) and -1 not in node._shape
    if is_row_mask and _must_spare_other_rows(node, targets):
        rows = _on_host(mask)
        if rows is not None:
            write_rows(node, np.broadcast_to(rows, node._shape[: mask.ndim]), number)
            return node
    target: Node = node
    if targets.has_unbatched and not is_on_disk(node):
        target = _without_unbatched(node, targets)  # They may be parameters, which refuse a write.
    update_arrays(target, "masked_fill", lambda: _masks_and_numbers(target, mask, number))
    return node


def _masks_and_numbers(node: Node, mask: Mask, number: Scalar) -> list[Column]:
    """Return a mask and the number for each array of a container."""
    models, paths = node._models([]), paths_of(node)
    host = None if are_on_device_of(models, mask.array) else _on_host(mask)
    flags = mask.array if host is None else host
    backend = backend_of(flags)
    masks: list[Array] = []
    (nowhere,) = backend.full([flags], [()], [False])
    node._spread(flags, masks, unbatched=nowhere)
    # An unbatched array stays as it is, so it need not be able to hold the number.
    numbers = [0 if own is nowhere else number for own in masks]
    return [run(each_placed_like, paths, models, masks), run(_as_arrays, paths, models, numbers)]


def _objects_in(node: Node) -> dict[Path, Any]:
    return {
        (*path, key): entry
        for path, holder in node._dense()._holders()
        for key, entry in holder._data.items()
        if holds_objects(entry)
    }


def _check_objects_agree(condition: Node, choices: list[Any]) -> None:
    """Raise if a choice has other non-tensor values than `condition`, which the result copies."""
    own = _objects_in(condition)
    for choice in [each for each in choices if isinstance(each, Node)]:
        for path, entry in _objects_in(choice).items():
            if path not in own or content(own[path]) != content(entry):
                error = EntryError(
                    "If the condition is a container, where cannot choose between different "
                    "non-tensor values. Exclude the entry, or use a boolean array as the condition."
                )
                raise at_key(error, path)


def _chosen_by_key(condition: Node, first: Any, second: Any) -> Any:
    """Choose each element by the element of `condition` that has the same key and position."""
    operands = [to_operand(condition, first), to_operand(condition, second)]
    if any(operand is None for operand in operands):
        raise TypeError("The two choices must be containers, arrays or numbers.")

    def call(backend: Backend, masks: list[Array], *choices: Any) -> list[Array]:
        if any(dtype_of(mask) != "bool" for mask in one_of_each_dtype(masks)):
            raise EntryError(_NOT_BOOLEAN)
        for number, arrays in (choices, choices[::-1]):
            if type(number) is int and isinstance(arrays, list):
                check_integer("where", arrays, number)
        if not any(isinstance(choice, list) for choice in choices):  # The standard needs an array.
            devices = map(backend.device_of, masks)
            choices = ([backend.from_python(choices[0], device) for device in devices], choices[1])
        return backend.elementwise("where", masks, *choices)

    _check_objects_agree(condition, operands)
    grown, masks, choices = all_columns(condition, operands)
    return grown._mapped(iter(run(call, paths_of(grown), masks, *choices)), False)


def choose(condition: Any, input: Any, other: Any, *, out: Any = None) -> Any:
    """The function `where`, in which either of the two choices may be the container."""
    if isinstance(condition, Node):
        return write_out(_chosen_by_key(condition, input, other), out)
    if isinstance(input, Node):
        return input.where(condition, other, out=out)  # type: ignore[attr-defined]
    return other.where(~to_picker(condition, computes=False).array, input, out=out)
