"""The primitives for fused containers, which store many arrays as the columns of one buffer."""

from itertools import islice

from tensordict._plan.dims import numel
from tensordict._typing import Array, Shape
from tensordict.backend._primitives import Primitives

Groups = tuple[tuple[Shape, int], ...]
"""The layout of a buffer's last dimension, as pairs `(shape, count)`.

Each pair stands for `count` consecutive arrays that have `shape` after the batch dimensions.
"""


class ColumnSupport(Primitives):
    """The primitives that fused containers need. See `Backend`.

    A buffer has the batch dimensions and one more. That last dimension holds one row of each array,
    flattened, one array after another.
    """

    def can_be_column(self, array: Array) -> bool:
        """Tell whether a fused container may replace `array` with a slice of a larger buffer."""
        return True

    def join_columns(
        self, columns: list[list[Array]], groups: list[Groups], ndim: int
    ) -> list[Array]:
        """Copy each list of arrays into one new buffer, for a fused container.

        The arrays of a list share their first `ndim` dimensions. Their other dimensions are
        flattened, and concatenated to form the last dimension of the buffer. `groups` has the
        layout of each buffer.
        """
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
        """Reverse `join_columns`. If arrays are mutable, the results must be views of the buffers.

        The container caches the results, so they must not depend on a mode or a transform that is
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
        """Return a string that identifies where the buffers are in memory, or an empty string.

        Override this if code that was compiled for views of the buffers depends on their location.
        """
        return ""

    def stand_for_columns(self, buffers: list[Array], columns: list[list[Array]]) -> bool:
        """Tell whether an operation on the buffers has the same effects as on their views.

        If not, a fused container works on the views in `columns` instead.
        """
        return True
