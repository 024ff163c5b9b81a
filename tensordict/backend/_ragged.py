"""The part of a backend that computes along each part of a nested tensor."""

from typing import Any

from tensordict._errors import ShapeError
from tensordict._typing import Array
from tensordict.backend._grouping import GroupingSupport
from tensordict.backend._runs import (
    KEEP_ROWS,
    CountedRuns,
    OffsetRuns,
    as_column,
    evaluate,
    result_for_no_rows,
)


class RaggedSupport(GroupingSupport):
    """Maths along runs of consecutive rows. See `Backend`."""

    def along_rows(self: Any, array: Array, name: str, counts: Array) -> Array:
        """Compute along each run of rows. The NumPy vector `counts` sizes the runs.

        "cumsum" and "softmax" give a row for each row. "sum", "mean", "max", "min", "argmax",
        "argmin" and "logsumexp" give one for each run. An empty run has the lowest value of the
        dtype as its maximum, the highest as its minimum, and -1 as the position of either.
        """
        has_rows = counts > 0
        is_full = name == "sum" or has_rows.all()
        with self.on_device(self.device_of(array)):
            runs = CountedRuns(self, array, counts if is_full else counts[has_rows])
            result = evaluate(name, runs, array)
        if is_full or name in KEEP_ROWS:
            return result
        filler = result_for_no_rows(name, self.dtype_name(result.dtype))
        return self.pad_rows(result, has_rows, filler)

    def along_offsets(self: Any, array: Array, name: str, offsets: Array) -> Array:
        """Like `along_rows`, for the runs between `offsets`, which may be traced.

        Rows outside the runs count for nothing, and any result stands for theirs.
        """
        return self.fused(_along_offsets, (name,), array, offsets)

    def guarded(self, integers: Array, holds: Array, message: str) -> Array:
        """Return an integer array, whose use fails with `message` unless a 0-d flag is true.

        A library that compiles functions overrides it, to make the check when they run.
        """
        if self.is_concrete(holds) and not self.to_numpy(holds):
            raise ShapeError(message)
        return integers


def _along_offsets(backend: Any, name: str, array: Array, offsets: Array) -> Array:
    runs = OffsetRuns(backend, offsets, array.shape[0])
    result = evaluate(name, runs, array)
    if name in KEEP_ROWS:
        return result
    value = result_for_no_rows(name, backend.dtype_name(result.dtype))
    (filler,) = backend.full([result], [()], [value])
    return backend.xp.where(as_column(runs.counts == 0, result), filler, result)
