"""The part of a backend that computes along each variable-length row of a nested tensor."""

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
        """Compute a function separately for each run of consecutive rows of `array`.

        Args:
            array: The runs, one after another along the first dimension.
            name: "cumsum" and "softmax" return a row for each row of `array`. "sum", "mean", "max",
                "min", "argmax", "argmin" and "logsumexp" return a row for each run.
            counts: A NumPy vector with the length of each run. For an empty run, "max" is the
                lowest value of the dtype, "min" is the highest, and "argmax" and "argmin" are -1.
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
        """Like `along_rows`, but run `i` is `array[offsets[i]:offsets[i + 1]]`.

        `offsets` may be traced. Rows that belong to no run are ignored, and their results are
        arbitrary.
        """
        return self.fused(_along_offsets, (name,), array, offsets)

    def guarded(self, integers: Array, holds: Array, message: str) -> Array:
        """Return `integers`, but raise an error with `message` if the 0-d flag `holds` is false.

        The default skips the check if `holds` is traced. A library that compiles functions should
        override this, so that the check runs when the compiled code uses the result.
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
