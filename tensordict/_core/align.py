"""The rule that lines up two containers when one has fewer batch dimensions than the other.

Call the container with fewer dimensions the operand, and the other the target. The operand can be
read in two ways. With a target of batch size [3] whose entry "x" has the shape [3, 2]:

1. The operand is a set of rows if each of its arrays has the rank of the target's array under the
   same key, and starts with the target's batch size: its "x" has the shape [3, 2] or [3, 1].
2. Otherwise it is one element, which is broadcast to every row: its "x" has the shape [2].
3. If it does not broadcast that way either, but its arrays start with the target's batch size, it
   is a set of rows after all: its "x" has the shape [3], and each value applies to a whole row.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from tensordict._core.node import Node
from tensordict._core.resize import refitted
from tensordict._core.transform import transform
from tensordict._entries.base import Entry, array_shape
from tensordict._errors import ShapeError
from tensordict._keys import to_path
from tensordict._plan.dims import broadcast_shapes
from tensordict._plan.index import Index
from tensordict._plan.shape import expand
from tensordict._typing import Shape
from tensordict.backend._registry import BY_TYPE

N = TypeVar("N", bound=Node)
Match = tuple[Shape, Shape]
"""The shape of an operand's array, and the shape of its match beyond the batch dimensions."""

_UNEVEN = -2
"""A size in which the members of a lazy stack differ. Unlike ragged parts, they keep theirs."""


def _matches(operand: Node, target: Node, ndim: int) -> list[Match]:
    found: list[Match] = []
    for key, entry in operand._data.items():
        match = target._data.get(key)
        if isinstance(entry, Node) and isinstance(match, Node):
            found += _matches(entry, match, ndim)
        elif match is not None:
            own, theirs = array_shape(entry), array_shape(match)
            if own is None or theirs is None:
                continue
            if isinstance(match, Entry) and not match._acts_as_array:
                theirs = tuple([_UNEVEN if size == -1 else size for size in theirs])
            found.append((own, theirs[ndim:]))
    return found


def _broadcasts(shape: Shape, to: Shape, may_grow: bool) -> bool:
    """Tell whether one shape broadcasts to another. A ragged size, which is -1, fits any."""
    if len(shape) > len(to) and not may_grow:
        return False
    return all(
        own in (1, -1, size) or size == -1 or (may_grow and size == 1)
        for own, size in zip(reversed(shape), reversed(to))
    )


def _is_element(own_batch: Shape, batch: Shape, matches: list[Match], may_grow: bool) -> bool:
    """Tell whether the rule reads an operand as one element, and it fits as one.

    With `may_grow`, its matches broadcast to it as well.
    """
    if _are_plainly_rows(batch, matches) or not _broadcasts(own_batch, batch, may_grow):
        return False
    return all(
        _broadcasts(shape[len(own_batch) :], element, may_grow) for shape, element in matches
    )


def _start_with(batch: Shape, matches: list[Match]) -> bool:
    return all(shape[: len(batch)] == batch for shape, _ in matches)


def _are_plainly_rows(batch: Shape, matches: list[Match]) -> bool:
    """Tell whether each array has the rank of its match and starts with the batch size."""
    has_ranks = all(len(shape) == len(batch) + len(element) for shape, element in matches)
    return has_ranks and _start_with(batch, matches)


def _in_batch_of(operand: N, target: Node) -> N:
    """Return `operand` with the batch size of `target` if it is a set of rows, else as it is."""
    batch = target._shape
    if len(operand._shape) >= len(batch):
        return operand
    matches = _matches(operand, target, len(batch))
    could_be_rows = bool(matches) and _start_with(batch, matches)
    if could_be_rows and not _is_element(operand._shape, batch, matches, may_grow=True):
        return refitted(operand._dense_if_lazy(), batch, ())
    return operand


def broadcast_with(node: N, shape: Shape) -> N:
    """Return `node` with the batch size that it and `shape` broadcast to."""
    joint = broadcast_shapes(node._shape, shape)
    if joint is None:
        raise ShapeError(
            f"Batch size {list(node._shape)} does not broadcast with the operand's "
            f"{list(shape)}. An operand is matched with the batch dimensions only, from the right. "
            "If it comes from a reduction, pass keepdim=True there. To match an array with the "
            "other dimensions of each entry, use apply()."
        )
    return node if joint == node._shape else transform(node, expand(node._shape, joint))


def lined_up(first: N, second: Node) -> tuple[N, Node]:
    """Return the two operands of an element-wise function with one batch size."""
    first, second = _in_batch_of(first, second), _in_batch_of(second, first)
    first = broadcast_with(first, second._shape)
    return first, broadcast_with(second, first._shape)


def lined_up_with(operand: Node, target: Node) -> Node:
    """Return an operand with the batch size of `target`, which does not grow."""
    operand = _in_batch_of(operand, target)
    if operand._shape == target._shape:
        return operand
    return transform(operand, expand(operand._shape, target._shape))


def for_writing(source: Any, target: Node, index: Index) -> Any:
    """Return a user's value for `target` at an index, with the containers in it turned into rows.

    A value that needs no change is returned itself. The arrays of a mapping are always rows.
    """
    if isinstance(source, Node):
        return _as_rows(source, target, index)
    changed = {}
    if type(source) is dict or isinstance(source, Mapping):
        for key, value in source.items():
            if type(value) not in BY_TYPE and isinstance(value, Mapping):
                match = target._find(to_path(key))
                rows = for_writing(value, match, index) if isinstance(match, Node) else value
                if rows is not value:
                    changed[key] = rows
    return {**source, **changed} if changed else source


def _as_rows(source: Node, target: Node, index: Index) -> Node:
    """Broadcast one element. If `source` fits neither way, the write names the entry at fault."""
    own, batch = source._shape, index.shape
    if len(own) >= len(batch) or batch[len(batch) - len(own) :] != own:
        return source
    matches = _matches(source, target, index.ndim)
    # New keys have no match. They are rows if they have no batch dimensions.
    is_element = _is_element(own, batch, matches, may_grow=False) if matches else bool(own)
    return transform(source, expand(own, batch)) if is_element else source
