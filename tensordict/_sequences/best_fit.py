"""Best-fit decreasing, on plain NumPy arrays of lengths.

Each item, from the longest on, goes into the fullest row that has room for it. A row that takes an
item stays the best fit until it has no room for another of that length. So the loop need not visit
items: it hands all those of one length to blocks of neighbouring rows that are equally full.
"""

import heapq
from typing import NamedTuple

import numpy as np

from tensordict._plan.spans import spans
from tensordict._typing import Array


class _Block(NamedTuple):
    """Consecutive rows that each have `room` free positions."""

    room: int
    first_row: int
    rows: int


class _OpenRows:
    """The blocks that have room, for items that come in decreasing order of length."""

    def __init__(self, unused: _Block) -> None:
        self._fitting = [unused]  # A stack, with the best fit on top.
        self._too_full: list[tuple[int, int, _Block]] = []  # A heap, with the most room first.

    def add(self, block: _Block) -> None:
        if block.room and block.rows:
            heapq.heappush(self._too_full, (-block.room, -block.first_row, block))

    def pop_best(self, length: int) -> _Block:
        """Remove the block with the least room for `length`, and of those the earliest."""
        # The heap has only blocks that fit better than those on the stack, once they fit at all.
        while self._too_full and self._too_full[0][2].room >= length:
            self._fitting.append(heapq.heappop(self._too_full)[2])
        return self._fitting.pop()


def best_fit_decreasing(lengths: Array, capacity: int) -> Array:
    """Return the row of each item. Its length must be from 1 to `capacity`.

    Of equal items the earlier goes first, and of equally full rows the earlier is chosen.
    """
    distinct, counts = np.unique(lengths, return_counts=True)
    open_rows = _OpenRows(_Block(capacity, 0, len(lengths)))
    steps = []  # For each: the first row, how many rows, and how many items each row takes.
    for length, waiting in zip(distinct[::-1].tolist(), counts[::-1].tolist()):
        while waiting:
            block = open_rows.pop_best(length)
            each = min(block.room // length, waiting)
            rows = min(block.rows, waiting // each)
            steps.append((block.first_row, rows, each))
            waiting -= rows * each
            open_rows.add(_Block(block.room, block.first_row + rows, block.rows - rows))
            open_rows.add(_Block(block.room - each * length, block.first_row, rows))

    first_rows, row_counts, per_row = np.array(steps, np.int64).reshape(-1, 3).T
    filled = spans(first_rows, row_counts)
    row_of = np.empty(len(lengths), np.int64)
    row_of[np.argsort(-lengths, kind="stable")] = np.repeat(filled, np.repeat(per_row, row_counts))
    return row_of
