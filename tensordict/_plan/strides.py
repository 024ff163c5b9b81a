"""Strided layouts, which give a flat Python list the views that an array has."""

import numpy as np

from tensordict._errors import EntryError
from tensordict._plan.dims import numel
from tensordict._plan.index import Basic, Index
from tensordict._plan.shape import Broadcast, Permute, Plan, Reshape, View
from tensordict._typing import Array, Shape


class Layout:
    """Where the elements of a shape lie in a flat sequence."""

    __slots__ = ("offset", "shape", "strides")

    def __init__(self, shape: Shape, strides: Shape, offset: int) -> None:
        self.shape = shape
        self.strides = strides
        self.offset = offset

    def is_packed(self) -> bool:
        """Tell whether the elements are consecutive and in row-major order."""
        expected = 1
        for size, stride in zip(self.shape[::-1], self.strides[::-1]):
            if size != 1 and stride != expected:
                return False
            expected *= size
        return True

    def steps(self) -> list[list[int]]:
        """Return, for each dimension, how far each position moves in the sequence."""
        return [[i * step for i in range(size)] for size, step in zip(self.shape, self.strides)]

    def places(self, index: Index | None = None) -> Array:
        """Return where the elements lie, or those at a concrete index, in a NumPy array.

        The cost is that of the result, whatever the size of the layout.
        """
        if index is None:
            return self.picked(0, ())
        layout = self.index(index.basic)
        if index.order is not None:
            layout = layout.permute(index.order)
        return layout.picked(index.at, index.arrays)

    def picked(self, at: int, arrays: tuple[Array, ...]) -> Array:
        """Like `places`, for integer arrays that index the adjacent dimensions from `at` on."""
        sizes, strides, stop = self.shape, self.strides, at + len(arrays)
        moves = [np.arange(sizes[dim]) * strides[dim] for dim in range(at)]
        if arrays:
            picked = [x if stride == 1 else x * stride for x, stride in zip(arrays, strides[at:])]
            moves.append(sum(picked[1:], picked[0]))
        moves += [np.arange(sizes[dim]) * strides[dim] for dim in range(stop, len(sizes))]
        if not moves:
            return np.array(self.offset, np.int64)
        found = moves[0] + self.offset if self.offset else moves[0]
        for move in moves[1:]:
            found = np.add.outer(found, move)
        return found

    def planned(self, plan: Plan) -> "Layout | None":
        """Return the view that a plan gives, or None if it needs a copy."""
        if isinstance(plan, Index):
            return None if plan.arrays else self.index(plan.basic)
        if isinstance(plan, Permute):
            return self.permute(tuple([dim or 0 for dim in plan.sources]))
        shape = plan._shape_for(self.shape)
        only_ones = isinstance(plan, Broadcast) and numel(shape) == numel(self.shape)
        layout = self.reshape(shape) if isinstance(plan, Reshape) or only_ones else None
        if layout is None and isinstance(plan, View):
            raise EntryError("The memory layout allows no such view. Use reshape.")
        return layout

    def index(self, basic: Basic) -> "Layout":
        """Apply the basic step of an index plan."""
        shape, strides, offset, dim = [], [], self.offset, 0
        for item in basic:
            if not isinstance(item, slice) and item is None:
                shape.append(1)
                strides.append(0)
                continue
            size, stride = self.shape[dim], self.strides[dim]
            dim += 1
            if not isinstance(item, slice):
                offset += item * stride
                continue
            if item.step is not None:
                stop = -1 if item.stop is None else item.stop
                offset += item.start * stride
                size, stride = -((item.start - stop) // item.step), stride * item.step
            shape.append(size)
            strides.append(stride)
        return Layout(tuple(shape) + self.shape[dim:], tuple(strides) + self.strides[dim:], offset)

    def permute(self, order: Shape) -> "Layout":
        """Reorder the leading dimensions."""
        order += tuple(range(len(order), len(self.shape)))
        shape, strides = [self.shape[d] for d in order], [self.strides[d] for d in order]
        return Layout(tuple(shape), tuple(strides), self.offset)

    def reshape(self, shape: Shape) -> "Layout | None":
        """Return the same elements under another shape, or None if no strides reach them."""
        if numel(shape) == 0:
            return packed(shape)
        # Merge the dimensions into evenly spaced runs, then cut the new ones out of the runs.
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides):
            if size != 1:
                if runs and runs[-1][1] == size * stride:
                    size *= runs.pop()[0]
                runs.append((size, stride))
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Layout(shape, tuple(reversed(strides)), self.offset)


def packed(shape: Shape) -> Layout:
    """Return the row-major layout of a shape."""
    strides: Shape = ()
    stride = 1
    for size in reversed(shape):
        strides = (stride,) + strides
        stride *= size
    return Layout(shape, strides, 0)


def positions(offset: int, steps: list[list[int]]) -> list[int]:
    """Return every sum of `offset` and one step per dimension, in row-major order."""
    found = [offset]
    for moves in steps:
        found = moves if found == [0] else [start + move for start in found for move in moves]
    return found
