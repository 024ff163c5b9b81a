"""The part of a backend that updates arrays in place, even if they share memory."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from tensordict._plan.index import whole
from tensordict._typing import Array, Scalar
from tensordict.backend._primitives import Primitives

_DTYPE = attrgetter("dtype")


def _with_other_dtypes(arrays: list[Array], operands: Sequence[Any]) -> list[int]:
    """Return the position of one key for each combination of dtypes other than the first key's."""
    columns = [arrays, *[column for column in operands if isinstance(column, list)]]
    dtypes = list(map(_DTYPE, chain(*columns)))
    if not dtypes or dtypes.count(dtypes[0]) == len(dtypes):
        return []
    rows = list(zip(*[map(_DTYPE, column) for column in columns]))
    return [place for row, place in dict(zip(rows, range(len(rows)))).items() if row != rows[0]]


def _row(columns: Sequence[Any], place: int) -> list[Any]:
    """Return the operands for one key, in the form that `elementwise` takes."""
    return [[column[place]] if isinstance(column, list) else column for column in columns]


class InPlaceSupport(Primitives):
    """Element-wise updates, and the tests for shared memory that they need. See `Backend`."""

    def identity(self, array: Array) -> Hashable:
        """Return a hashable value that is equal for identical views of the same memory."""
        return id(array)

    def may_overlap(self, arrays: list[Array]) -> bool:
        """Tell whether two of the arrays might share memory."""
        return len({id(x) for x in arrays}) < len(arrays)

    def independent(self, arrays: list[Array], values: list[Any]) -> list[Any]:
        """Return `values`, copying each value that a write to `arrays` could change."""
        return [self.copy([value])[0] if self.owns(value) else value for value in values]

    def elementwise_in_place(
        self, name: str, arrays: list[Array], *operands: list[Array] | Scalar
    ) -> list[Array]:
        """Compute `elementwise(name, arrays, *operands)`, and write the results into `arrays`.

        Like `write`, return the arrays that hold the results. If an error is raised, no array may
        have changed.
        """
        results = self.elementwise(name, arrays, *operands)
        # The standard cannot detect overlapping views. For a masked fill, it is harmless to assume
        # that they overlap, because filling twice has the same result.
        fills_several = name == "masked_fill" and len(arrays) > 1
        if self.mutable and (fills_several or self.may_overlap(arrays)):
            # Apply the updates one after another, and skip exact repeats.
            columns = [self.copy(c) if isinstance(c, list) else c for c in operands]
            for place in self._distinct_updates(arrays, operands):
                self.elementwise_in_place(name, [arrays[place]], *_row(columns, place))
            return arrays
        values = [self.astype([result], x.dtype)[0] for x, result in zip(arrays, results)]
        return self.write(arrays, whole(()), values)

    def update_with(
        self,
        kernel: Callable[..., object],
        arrays: list[Array],
        operands: Sequence[list[Array] | Scalar],
        *,
        fails_on_values: bool,
        overlap: bool,
    ) -> list[Array]:
        """Implement `elementwise_in_place` with the library's own kernel, to save memory.

        Call this from your override. It deals with shared memory, and makes sure that an error
        leaves all the arrays unchanged.

        Args:
            kernel: `kernel(arrays, *operands)` updates the arrays in place, from first to last.
            arrays: The targets, which must be mutable.
            operands: The same as for `elementwise`.
            fails_on_values: Whether the kernel can raise an error because of the values. If False,
                it may raise only because of the dtypes, and only before it writes.
            overlap: The result of `may_overlap` for the targets and the operands together.
        """
        order = None
        if overlap:
            if self.may_overlap(arrays):
                order = self._distinct_updates(arrays, operands)
            operands = [
                self._unshared(arrays, c, order is None) if isinstance(c, list) else c
                for c in operands
            ]
        # An error must leave all arrays unchanged, so first try on a copy each update that could
        # fail after an earlier array has been written.
        trials: Iterable[int] = range(len(arrays))
        if not fails_on_values:
            trials = _with_other_dtypes(arrays, operands) if len(arrays) > 1 else ()
        for place in trials:
            kernel(self.copy([arrays[place]]), *_row(operands, place))
        if order is None:
            kernel(arrays, *operands)
        else:
            for place in order:
                kernel([arrays[place]], *_row(operands, place))
        return arrays

    def _unshared(self, arrays: list[Array], column: list[Array], are_apart: bool) -> list[Array]:
        """Like `independent`, but if the targets do not overlap, `x += x` needs no copy of `x`."""
        others = [None if are_apart and value is x else value for x, value in zip(arrays, column)]
        safe = self.independent(arrays, others)
        return [x if value is None else value for x, value in zip(arrays, safe)]

    def _distinct_updates(self, arrays: list[Array], operands: Sequence[Any]) -> list[int]:
        """Return the positions of the updates, leaving out any that exactly repeats another."""
        lists = [column for column in (arrays, *operands) if isinstance(column, list)]
        updates = [tuple([self.identity(x) for x in row]) for row in zip(*lists)]
        return list({update: place for place, update in enumerate(updates)}.values())
