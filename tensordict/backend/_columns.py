"""The primitives for arrays that lie side by side, as the columns of one buffer."""

from itertools import islice

from tensordict._plan.dims import numel
from tensordict._typing import Array, Shape
from tensordict.backend._primitives import Primitives

Groups = tuple[tuple[Shape, int], ...]
"""The arrays in a buffer's last dimension, as runs: a shape, and how many neighbours have it."""


class ColumnSupport(Primitives):
    """What fused containers need. See `Backend`.

    The last dimension of a buffer holds the elements that each array has in one row.
    """

    def can_be_column(self, array: Array) -> bool:
        """Tell whether a part of a buffer can stand for an array."""
        return True

    def join_columns(
        self, columns: list[list[Array]], groups: list[Groups], ndim: int
    ) -> list[Array]:
        """Return a new buffer for each list of arrays, which share `ndim` leading dimensions."""
        buffers = []
        for arrays, runs in zip(columns, groups):
            lead, rest, parts = tuple(arrays[0].shape[:ndim]), iter(arrays), []
            for shape, count in runs:
                run = list(islice(rest, count))
                if len(shape) != 1:
                    run = self.reshape(run, ndim + len(shape), (*lead, numel(shape)))
                parts += run
            buffers += self.concat([parts], ndim)
        return buffers

    def split_columns(self, buffers: list[Array], groups: list[Groups]) -> list[list[Array]]:
        """Reverse `join_columns`, with views if arrays are mutable.

        The container keeps the results, so they must not depend on a mode or a transform that is
        active during the call.
        """
        columns = []
        for buffer, runs in zip(buffers, groups):
            lead, start, arrays = tuple(buffer.shape[:-1]), 0, []
            for shape, count in runs:
                width = numel(shape)
                starts = range(start, start + count * width, width)
                run = [buffer[..., first : first + width] for first in starts]
                arrays += run if len(shape) == 1 else self.reshape(run, buffer.ndim, lead + shape)
                start += count * width
            columns.append(arrays)
        return columns

    def place_for_compiler(self, buffers: list[Array]) -> str:
        """Say where buffers lie, if code that was compiled for their views depends on that."""
        return ""

    def stand_for_columns(self, buffers: list[Array], columns: list[list[Array]]) -> bool:
        """Tell whether computing on buffers does all that computing on their views would."""
        return True
