"""The position of each sample in the packed rows, and the keys of the entries that record it."""

from typing import Any, NamedTuple

import numpy as np

from tensordict._entries.base import Entry
from tensordict._plan.spans import positions_in_runs
from tensordict._sequences.best_fit import best_fit_decreasing
from tensordict._typing import Array, Path

POSITION_IDS = "position_ids"
SEGMENT_IDS = "segment_ids"

INFO = "packing_info"
"""The key of a nested container with what unpacking needs besides `segment_ids`, if anything."""

# The keys inside that container.
PER_SAMPLE = "per_sample"  # The paths of the entries that have one value for each sample, as JSON.
EMPTY_IDS = "empty_ids"  # The id of each empty sample, at a position of padding that it reserves.
STARTS = "starts"  # For split samples: where in its sample each token's segment starts,
LENGTHS = "lengths"  # and how long that sample is.


def is_within(path: Path, paths: list[Path]) -> bool:
    """Tell whether `path` is one of `paths`, or is nested under one of them."""
    return any(path[: len(other)] == other for other in paths)


def is_shared_by_all(entry: Any) -> bool:
    """Tell whether an entry is one array or object for the whole batch, which packing keeps."""
    return isinstance(entry, Entry) and (entry._is_constant or not entry._has_rows)


class Segments(NamedTuple):
    """Runs of tokens, each from one sample and in one row. Every field is a NumPy vector.

    Attributes:
        samples: The number of the sample.
        starts: Where the run starts in the sample.
        lengths: How many tokens it has. That is 0 for an empty sample.
        places: Where it starts in the flattened rows.
    """

    samples: Array
    starts: Array
    lengths: Array
    places: Array

    def picked(self, index: Array) -> "Segments":
        """Return some of the segments, or all in another order."""
        return Segments(*[field[index] for field in self])


class Layout:
    """The rows that best-fit decreasing makes of samples, which are split where they must be.

    Attributes:
        shape: The number of rows, and their length.
        segments: The segments, in the order of their positions in the rows.
        segment_ids: The entry "segment_ids", as a NumPy array.
        is_token: Which positions are not padding.
    """

    def __init__(self, sample_lengths: Array, max_length: int) -> None:
        pieces = np.maximum(-(-sample_lengths // max_length), 1)
        samples = np.repeat(np.arange(len(pieces)), pieces)
        starts = positions_in_runs(pieces) * max_length
        lengths = np.minimum(sample_lengths[samples] - starts, max_length)

        # An empty sample reserves one position, so that some row records it. It is placed last.
        widths = np.maximum(lengths, 1)
        by_length = np.argsort(-lengths, kind="stable")
        rows = best_fit_decreasing(widths[by_length], max_length)
        by_row = np.argsort(rows, kind="stable")
        order, rows = by_length[by_row], rows[by_row]
        widths = widths[order]

        self._row_ends = np.cumsum(np.bincount(rows))
        gaps = max_length - np.bincount(rows, widths).astype(np.int64)
        self._runs = np.insert(widths, self._row_ends, gaps)
        places = (np.cumsum(widths) - widths) + (np.cumsum(gaps) - gaps)[rows]

        self.shape = (len(gaps), max_length)
        self.segments = Segments(samples[order], starts[order], lengths[order], places)
        self.segment_ids = self.spread((self.segments.samples + 1) * (self.segments.lengths > 0))
        self.is_token = self.segment_ids > 0

    def spread(self, numbers: Array) -> Array:
        """Return int32 rows that have each segment's number at its positions, and 0 elsewhere."""
        with_gaps = np.insert(numbers.astype(np.int32), self._row_ends, 0)
        return np.repeat(with_gaps, self._runs).reshape(self.shape)

    def position_ids(self) -> Array:
        """Return the entry "position_ids", as a NumPy array."""
        max_length = self.shape[1]
        positions = self.spread(-(self.segments.places % max_length))
        positions += np.arange(max_length, dtype=np.int32)
        positions *= self.is_token
        return positions
