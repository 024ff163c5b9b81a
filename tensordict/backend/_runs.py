"""Formulas that work separately on each *run*, a group of consecutive rows of a buffer.

The formulas are written once, against the interface `Runs`. `CountedRuns` implements it with the
lengths of the runs on the host. `OffsetRuns` needs only an array of offsets, which may be traced.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tensordict._plan.spans import length_groups, positions_in_runs, spans
from tensordict._typing import Array, Scalar
from tensordict.backend._dtypes import FLOAT, integer_range, itemsize, kind_of

if TYPE_CHECKING:
    from tensordict.backend._base import Backend

KEEP_ROWS = ("cumsum", "softmax")
"""The formulas that return a row for each row of the buffer. The others return one for each run."""


def as_column(vector: Array, like: Array) -> Array:
    """Return a vector in the shape that broadcasts along the first dimension of an array."""
    return vector[(..., *[None] * (like.ndim - 1))]


class Runs:
    """What the formulas need to know of the runs.

    Attributes:
        counts: The number of rows in each run, on the backend.
    """

    backend: "Backend"
    counts: Array

    def reduce(self, name: str, array: Array) -> Array:
        """Return the "sum" or the "max" of each run, in the dtype of the array."""
        raise NotImplementedError

    def repeat(self, array: Array) -> Array:
        """Repeat row `i` of `array` once for each row of run `i`."""
        raise NotImplementedError

    def positions(self) -> Array:
        """Return the position of each row of the buffer in its run."""
        raise NotImplementedError

    def cumsum(self, array: Array) -> Array:
        """Return the running sum of each run.

        It is not enough to take one running sum over the buffer and subtract its value at the start
        of each run. That loses precision, and carries an infinity into every later run.
        """
        raise NotImplementedError


class CountedRuns(Runs):
    """Runs that fill a buffer, described by a NumPy vector of lengths. Only sums allow length 0."""

    def __init__(self, backend: "Backend", like: Array, counts: Array) -> None:
        self.backend, self._device, self._counts = backend, backend.device_of(like), counts

    @property
    def counts(self) -> Array:
        return self.backend.from_numpy(self._counts, self._device)

    def reduce(self, name: str, array: Array) -> Array:
        return self.backend.reduce_rows(name, array, self._counts)

    def repeat(self, array: Array) -> Array:
        return self.backend.repeat_rows(array, self._counts)

    def positions(self) -> Array:
        host = positions_in_runs(self._counts)
        return self.backend.from_numpy(host, self._device)

    def cumsum(self, array: Array) -> Array:
        backend, counts = self.backend, self._counts
        starts, new_starts = np.cumsum(counts) - counts, np.empty_like(counts)
        blocks, end = [], 0
        for runs, width in length_groups(counts):
            # A short run is padded with the rows after it, which do not affect its running sums.
            places = starts[runs, None] + np.arange(width)
            np.minimum(places, array.shape[0] - 1, out=places)
            (block,) = backend.reduce("cumsum", backend.take([array], 0, (places,)), ((1,),), False)
            blocks += backend.reshape([block], 2, (places.size,))
            new_starts[runs] = end + width * np.arange(len(runs))
            end += places.size
        return backend.take_rows(backend.concat([blocks], 0)[0], spans(new_starts, counts))


class OffsetRuns(Runs):
    """Runs between offsets, in a buffer of `capacity` rows. No values are read on the host.

    Rows outside all runs are *spare*. Reductions ignore them, and everything else treats them as
    the last row that is in use. A function that is finite on the data is therefore finite on the
    spare rows too, and they add no NaN to a gradient.

    Attributes:
        is_used: Whether each row of the buffer belongs to a run.
        rows: The index of each row of the buffer. A spare row has the index of the last row in use.
    """

    def __init__(self, backend: "Backend", offsets: Array, capacity: int) -> None:
        xp = backend.xp
        self.backend, self._offsets, self._capacity = backend, offsets, capacity
        self.counts = offsets[1:] - offsets[:-1]
        steps = xp.arange(capacity, dtype=offsets.dtype, device=backend.device_of(offsets))
        self.is_used = (steps >= offsets[0]) & (steps < offsets[-1])
        self.rows = xp.where(self.is_used, steps, xp.maximum(offsets[-1] - 1, offsets[-1] * 0))

    def owners(self) -> Array:
        """Return the index of the run that each item of `rows` belongs to."""
        backend, xp, ends = self.backend, self.backend.xp, self._offsets[1:-1]
        (marks,) = backend.reduce_segments("sum", [xp.ones_like(ends)], ends, self._capacity + 1)
        return backend.take([running_sum(backend, marks)], 0, (self.rows,))[0]

    def reduce(self, name: str, array: Array) -> Array:
        count = self.counts.shape[0]
        ids = self.backend.xp.where(
            self.is_used, self.owners(), count
        )  # Spare rows get an extra id.
        return self.backend.reduce_segments(name, [array], ids, count + 1)[0][:count, ...]

    def repeat(self, array: Array) -> Array:
        return take_or_zeros(self.backend, array, self.owners())

    def positions(self) -> Array:
        return self.rows - self.repeat(self._offsets[:-1])

    def cumsum(self, array: Array) -> Array:
        xp, positions, step = self.backend.xp, as_column(self.positions(), array), 1
        while step < self._capacity:  # Each round doubles the number of rows that a sum covers.
            array = xp.where(positions >= step, array + xp.roll(array, step, axis=0), array)
            step *= 2
        return array


def take_or_zeros(backend: "Backend", array: Array, rows: Array) -> Array:
    """Return `array[rows]`, with arbitrary values for positions that are out of range."""
    if not array.shape[0]:
        return backend.full([array], [(rows.shape[0], *array.shape[1:])], [0])[0]
    is_valid = (rows >= 0) & (rows < array.shape[0])
    return backend.take([array], 0, (backend.xp.where(is_valid, rows, 0),))[0]


def running_sum(backend: "Backend", vector: Array) -> Array:
    """Return the running sum of a vector of default integers."""
    return backend.reduce("cumsum", [vector], ((0,),), False)[0]


def _sum(runs: Runs, x: Array) -> Array:
    return runs.reduce("sum", x)


def _mean(runs: Runs, x: Array) -> Array:
    xp, counts = runs.backend.xp, runs.counts
    return _sum(runs, x) / as_column(xp.astype(xp.where(counts == 0, 1, counts), x.dtype), x)


def _max(runs: Runs, x: Array) -> Array:
    return runs.reduce("max", x)


def _reversed(runs: Runs, x: Array) -> Array:
    """Map values so that their order is reversed. Integers use `~`, because `-` can overflow."""
    return -x if kind_of(runs.backend.dtype_name(x.dtype) or "") == FLOAT else ~x


def _min(runs: Runs, x: Array) -> Array:
    return _reversed(runs, _max(runs, _reversed(runs, x)))


def _argmax(runs: Runs, x: Array) -> Array:
    (x,) = runs.backend.detach([x])
    is_top = (x == runs.repeat(_max(runs, x))) | (x != x)  # NaN is the largest, as in `max`.
    return _min(runs, runs.backend.xp.where(is_top, as_column(runs.positions(), x), x.shape[0]))


def _argmin(runs: Runs, x: Array) -> Array:
    return _argmax(runs, _reversed(runs, x))


def _softmax(runs: Runs, x: Array) -> Array:
    (top,) = runs.backend.detach([_max(runs, x)])
    weights = runs.backend.xp.exp(x - runs.repeat(top))
    return weights / runs.repeat(_sum(runs, weights))


def _logsumexp(runs: Runs, x: Array) -> Array:
    xp, (top,) = runs.backend.xp, runs.backend.detach([_max(runs, x)])
    shift = xp.where(xp.isfinite(top), top, 0.0)
    total = _sum(runs, xp.exp(x - runs.repeat(shift)))
    is_zero = total == 0
    return xp.where(is_zero, -math.inf, xp.log(xp.where(is_zero, 1.0, total)) + shift)


_FORMULAS: dict[str, Callable[[Runs, Array], Array]] = {
    "argmax": _argmax,
    "argmin": _argmin,
    "cumsum": lambda runs, x: runs.cumsum(x),
    "logsumexp": _logsumexp,
    "max": _max,
    "mean": _mean,
    "min": _min,
    "softmax": _softmax,
    "sum": _sum,
}


def _working_dtype(backend: "Backend", name: str, array: Array) -> str:
    """Return a dtype that every library supports for the formula, wide enough for sums."""
    dtype = backend.dtype_name(array.dtype) or ""
    if kind_of(dtype) >= FLOAT:
        return dtype if itemsize(dtype) > 2 else "float32"
    if name in ("sum", "cumsum"):
        (total,) = backend.reduce("sum", [array[:0, ...]], ((0,),), False)
        return backend.dtype_name(total.dtype) or ""
    wide = backend.default_integer()
    return wide if itemsize(dtype) < itemsize(wide) and not dtype.startswith("int") else dtype


def evaluate(name: str, runs: Runs, array: Array) -> Array:
    """Compute a formula for each run. The result has the dtype that a dense array would produce."""
    backend, dtype = runs.backend, runs.backend.dtype_name(array.dtype) or ""
    (wide,) = backend.astype([array], backend.dtype(_working_dtype(backend, name, array)))
    result = _FORMULAS[name](runs, wide)
    is_counted = name in ("sum", "cumsum") and kind_of(dtype) < FLOAT
    if is_counted or name.startswith("arg"):
        return result
    return backend.astype([result], array.dtype)[0]


def result_for_no_rows(name: str, dtype: str) -> Scalar:
    """Return the value of a reduction for an empty run. `dtype` is the dtype of its result."""
    if name in ("max", "min"):
        if dtype == "bool":
            return name == "min"
        low, high = (-math.inf, math.inf) if kind_of(dtype) >= FLOAT else integer_range(dtype)
        return low if name == "max" else high
    return {"argmax": -1, "argmin": -1, "logsumexp": -math.inf, "mean": math.nan, "sum": 0}[name]
