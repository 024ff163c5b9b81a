"""Reversing, rotating and repeating the elements of the batch. The results are copies."""

from typing import Any, Self, TypeVar

import numpy as np

from tensordict._core.dispatch import copied
from tensordict._core.indices import Positions, steps_beside, to_index, to_picker
from tensordict._core.node import Node
from tensordict._core.transform import transform
from tensordict._errors import DimError, ShapeError
from tensordict._ops.blocks import reversible
from tensordict._ops.output import deliver, owned
from tensordict._ops.shape import ShapeOps
from tensordict._plan.dims import spread, to_dim, to_int, to_ints
from tensordict._plan.index import ALL
from tensordict._typing import Array, Shape
from tensordict.backend._checks import skips_checks
from tensordict.backend._registry import backend_of, compiling_backend

N = TypeVar("N", bound=Node)


def _steps(node: Node, count: int) -> Array:
    """Return the positions up to `count`: on the host, unless a graph is being recorded."""
    compiler = compiling_backend()
    for like in node._models([])[:1]:
        if backend_of(like) is compiler or skips_checks(like):
            return steps_beside(like, count)
    return (np if compiler is None else compiler.xp).arange(count)


def _taken(node: N, positions: dict[int, Array]) -> N:
    """Return a copy that has, along each of some dimensions, the elements at its positions."""
    result = node
    for dim, rows in positions.items():
        result = transform(result, to_index(result._shape, (ALL,) * dim + (rows,)))
    if not positions:
        return copied(result)._locked_like(node)
    return owned(result, node)._locked_like(node)


def _distinct(dims: Any, shape: Shape) -> Shape:
    found = tuple([to_dim(dim, shape) for dim in to_ints(dims, "dims")])
    if len(set(found)) != len(found):
        raise DimError(f"The dimensions {list(found)} repeat. Name each one once.")
    return found


def _repeated_rows(node: Node, repeats: Any, size: int, total: int | None) -> Array:
    """Return each of `size` positions of `node` as often as `repeats` says."""
    if type(repeats) is int and repeats >= 0:
        return _steps(node, size * repeats) // max(repeats, 1)
    picker = to_picker([repeats] if type(repeats) is int else repeats)
    shape = tuple(picker.array.shape)
    negative = picker.host is not None and (picker.host < 0).any()
    if not isinstance(picker, Positions) or shape not in ((), (1,), (size,)) or negative:
        raise ShapeError(f"repeats must be one count or {size} of them, and none negative.")
    if picker.host is not None:
        return np.repeat(np.arange(size), picker.host.astype(np.int64))
    if total is None:
        raise ShapeError("Traced repeats give an unknown number of rows. Pass output_size.")
    backend = backend_of(picker.array)
    ends = backend.reduction("cumsum")(backend.xp.broadcast_to(picker.array, (size,)), (0,), False)
    return backend.xp.searchsorted(ends, steps_beside(ends, total), side="right")


class ReorderOps(ShapeOps):
    """The methods that copy elements to other places in the batch."""

    def flip(self, dims: Any) -> Self:
        """Reverse the order along one batch dimension, or several."""
        shape, dims = self._shape, _distinct(dims, self._shape)
        result = _taken(self, {dim: shape[dim] - 1 - _steps(self, shape[dim]) for dim in dims})
        return reversible(self, result, lambda flipped, _: flipped.flip(dims))

    def flipud(self) -> Self:
        """The same as `flip(0)`."""
        return self.flip(0)

    def fliplr(self) -> Self:
        """The same as `flip(1)`."""
        return self.flip(1)

    def rot90(self, k: int = 1, dims: Any = (0, 1)) -> Self:
        """Rotate by `k` quarter turns, from the first of two batch dimensions to the second."""
        plane, turns = _distinct(dims, self._shape), to_int(k, "k") % 4
        if len(plane) != 2:
            raise DimError(f"rot90 needs two dimensions, got {list(plane)}.")
        result = self.flip(((), plane[1], plane, plane[0])[turns])
        result = result.transpose(*plane) if turns % 2 else result
        return reversible(self, result, lambda turned, _: turned.rot90(-turns, plane))

    def roll(self, shifts: Any, dims: Any = None, *, inplace: bool = False) -> Self:
        """Shift elements along `dims`, by default the flattened batch, and wrap them around.

        Example:
            >>> TensorDict(tag=["a", "b", "c"], batch_size=[3]).roll(1)["tag"]
            LinkedList(['c', 'a', 'b'])
        """
        amounts, source = to_ints(shifts, "shifts"), self.flatten() if dims is None else self
        shape = source._shape
        axes = [to_dim(dim, shape) for dim in to_ints(0 if dims is None else dims, "dims")]
        if len(amounts) != len(axes):
            raise ShapeError(f"Got {len(amounts)} shifts for {len(axes)} dims. Give one for each.")
        totals = {dim: sum([n for n, d in zip(amounts, axes) if d == dim]) for dim in axes}
        rows = {
            dim: (_steps(self, shape[dim]) - n) % max(shape[dim], 1) for dim, n in totals.items()
        }
        result = _taken(source, rows)
        if dims is None:
            result = result.reshape(self._shape)
            result._rename(self._names)
        result = deliver(self, result, inplace=inplace)
        return reversible(self, result, lambda rolled, _: rolled.roll([-n for n in amounts], dims))

    def repeat(self, *repeats: Any, inplace: bool = False) -> Self:
        """Repeat the whole batch, with a count for each batch dimension."""
        counts, shape = spread(repeats, None, "repeats"), self._shape
        if len(counts) != len(shape) or any(count < 0 for count in counts):
            raise ShapeError(
                f"Got the repeats {list(counts)} for batch size {list(shape)}. "
                "Give one for each batch dimension, and none negative."
            )
        rows = {
            dim: _steps(self, size * count) % max(size, 1)
            for dim, (size, count) in enumerate(zip(shape, counts))
            if count != 1
        }
        return deliver(self, _taken(self, rows), inplace=inplace)

    def tile(self, dims: Any) -> Self:
        """Like `repeat`, but counts line up with the last dimensions. The result has no names."""
        counts = to_ints(dims, "dims")
        source = self._lifted(len(counts))
        result = source.repeat((1,) * (len(source._shape) - len(counts)) + counts)
        result._rename(None)
        return result

    def repeat_interleave(
        self,
        repeats: Any,
        dim: int | None = None,
        *,
        output_size: int | None = None,
        inplace: bool = False,
    ) -> Self:
        """Repeat each element next to itself.

        Args:
            repeats: One count for all the elements, or a count for each.
            dim: A batch dimension. By default, the batch is flattened first.
            output_size: The sum of the counts, which is needed if they are traced.
            inplace: Replace the entries of this container, and return it.
        """
        source = self.flatten() if dim is None else self._at_least(1)
        dim = to_dim(dim or 0, source._shape)
        rows = _repeated_rows(source, repeats, source._shape[dim], output_size)
        if output_size is not None and output_size != rows.shape[0]:
            raise ShapeError(f"The repeats add up to {rows.shape[0]}. Pass that as output_size.")
        return deliver(self, _taken(source, {dim: rows}), inplace=inplace)
