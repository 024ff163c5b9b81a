"""The part of a backend that orders rows and reduces groups of them."""

import numpy as np

from tensordict._typing import Array
from tensordict.backend._packing import PackingSupport

_LONGEST_RUN = 16
"""Longer runs are reduced in stages, so that the rounding errors of a sum do not pile up."""


class GroupingSupport(PackingSupport):
    """Sorting, and reductions by segment. See `Backend`."""

    def sort_order(self, vector: Array) -> Array:
        """Return the indices that sort a real vector. The sort is stable, and puts NaN last."""
        return self.xp.argsort(vector, stable=True)

    def reduce_segments(
        self, name: str, arrays: list[Array], ids: Array, count: int
    ) -> list[Array]:
        """For each array, reduce the rows that have the same id. The results keep the dtype.

        The default reads the ids on the host, so a library that traces functions must override it.

        Args:
            name: "sum" or "max".
            arrays: The arrays to reduce along their first dimension.
            ids: A vector on the device of the arrays, with an id from 0 to `count - 1` for each
                row.
            count: The number of rows of each result. For an id that no row has, the sum is 0 and
                the maximum is arbitrary.
        """
        host = self.to_numpy(ids).astype(np.int64)
        sizes = np.bincount(host, minlength=count)
        if not len(host):
            return self.full(arrays, [(count, *x.shape[1:]) for x in arrays], [0] * len(arrays))
        found = self.take(arrays, 0, (np.argsort(host, kind="stable"),))
        lengths = sizes[sizes > 0]
        while lengths.max() > 1:
            pieces = -(-lengths // _LONGEST_RUN)
            runs = np.full(pieces.sum(), _LONGEST_RUN)
            runs[np.cumsum(pieces) - 1] = (lengths - 1) % _LONGEST_RUN + 1
            found, lengths = [self.reduce_rows(name, x, runs) for x in found], pieces
        return [
            self.pad_rows(self.astype([rows], x.dtype)[0], sizes > 0, 0)
            for rows, x in zip(found, arrays)
        ]
