"""The part of a backend that updates arrays in place, whatever memory they share."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from tensordict._plan.index import whole
from tensordict._typing import Array, Scalar
from tensordict.backend._primitives import Primitives

_DTYPE = attrgetter("dtype")


def _with_other_dtypes(arrays: list[Array], operands: Sequence[Any]) -> list[int]:
    """Return a place for each combination of dtypes that the first arrays do not have."""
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
        """Return a value that is equal for arrays which are the same view of the same memory."""
        return id(array)

    def may_overlap(self, arrays: list[Array]) -> bool:
        """Tell whether two of the arrays might share memory."""
        return len({id(x) for x in arrays}) < len(arrays)

    def independent(self, arrays: list[Array], values: list[Any]) -> list[Any]:
        """Return `values`, copied where a write to one of `arrays` could change them."""
        return [self.copy([value])[0] if self.owns(value) else value for value in values]

    def elementwise_in_place(
        self, name: str, arrays: list[Array], *operands: list[Array] | Scalar
    ) -> list[Array]:
        """Write the results of `elementwise` into `arrays`, all or none, as `write` does."""
        results = self.elementwise(name, arrays, *operands)
        # The standard cannot see that two views overlap. A masked fill may safely assume it.
        fills_several = name == "masked_fill" and len(arrays) > 1
        if self.mutable and (fills_several or self.may_overlap(arrays)):
            # Each update starts from the result of the last, and one that repeats is made once.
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
        """Do `elementwise_in_place` with a library's own kernel, and little extra memory.

        Args:
            kernel: `kernel(arrays, *operands)` updates the arrays, first to last.
            arrays: The targets, which are mutable.
            operands: As for `elementwise`.
            fails_on_values: Whether the kernel can raise for some values. If not, it must raise
                only for some dtypes, and before it writes.
            overlap: What `may_overlap` says of the targets and the operands together.
        """
        order = None
        if overlap:
            if self.may_overlap(arrays):
                order = self._distinct_updates(arrays, operands)
            operands = [
                self._unshared(arrays, c, order is None) if isinstance(c, list) else c
                for c in operands
            ]
        # Try on a copy whatever could fail after another array has been written.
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
        """Like `independent`. An array may be its own operand if no other update changes it."""
        others = [None if are_apart and value is x else value for x, value in zip(arrays, column)]
        safe = self.independent(arrays, others)
        return [x if value is None else value for x, value in zip(arrays, safe)]

    def _distinct_updates(self, arrays: list[Array], operands: Sequence[Any]) -> list[int]:
        """Return the places of the updates, without those that repeat another exactly."""
        lists = [column for column in (arrays, *operands) if isinstance(column, list)]
        updates = [tuple([self.identity(x) for x in row]) for row in zip(*lists)]
        return list({update: place for place, update in enumerate(updates)}.values())
