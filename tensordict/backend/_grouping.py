"""The part of a backend that orders rows and reduces groups of them."""

import numpy as np

from tensordict._typing import Array
from tensordict.backend._packing import PackingSupport

_LONGEST_RUN = 16
"""Longer runs are reduced in stages, so that the rounding errors of a sum do not pile up."""


class GroupingSupport(PackingSupport):
    """Sorting, and reductions by segment. See `Backend`."""

    def sort_order(self, vector: Array) -> Array:
        """Return the positions that sort real numbers, with equal ones in order and NaN last."""
        return self.xp.argsort(vector, stable=True)

    def reduce_segments(
        self, name: str, arrays: list[Array], ids: Array, count: int
    ) -> list[Array]:
        """Return the "sum" or "max" of the rows that have each id, in the dtype of each array.

        `ids` is a vector beside the arrays, with values from 0 up to `count`. An id that no row
        has gets a sum of 0, and any maximum. The default reads the ids on the host, so a library
        that traces functions must override it.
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
