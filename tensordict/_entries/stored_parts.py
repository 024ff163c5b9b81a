"""The parts of a nested tensor whose tables are mapped from files, and read only in part."""

from typing import Any

import numpy as np

from tensordict._entries.parts import Parts, head_of
from tensordict._errors import RESTORE, StoreError
from tensordict._typing import Array, Shape
from tensordict.backend._registry import backend_of


def fits_dims(sizes: Array, dims: Shape) -> bool:
    """Tell whether each row of a table is a shape, with the sizes that `dims` fixes."""
    fixed = [dim for dim, size in enumerate(dims) if size >= 0]
    if fixed and (sizes[:, fixed] != np.take(dims, fixed)).any():
        return False
    return bool(sizes.min(initial=0) >= 0)


def check_rows(
    sizes: Array, starts: Array, stops: Array, dims: Shape, length: int, file: str
) -> None:
    """Raise if the shapes of some parts contradict where they lie in a buffer of `length` rows."""
    is_inside = starts.min(initial=0) >= 0 and stops.max(initial=0) <= length
    agree = np.array_equal(sizes[:, : head_of(dims)].prod(1), stops - starts)
    if not (is_inside and agree and fits_dims(sizes, dims)):
        raise StoreError(f"{file} holds invalid shapes or offsets. {RESTORE}")


class StoredParts(Parts):
    """Parts whose tables are too long to check when their file is opened.

    Each access checks the rows that it uses, and gives ordinary `Parts` with tables in memory.

    Attributes:
        file: What a message calls the tables.
    """

    __slots__ = ("_whole", "file")

    def __init__(self, values: Array, sizes: Array, dims: Shape, offsets: Array, file: str) -> None:
        super().__init__(values, sizes, dims, offsets)
        self.file = file
        self._whole: Parts | None = None

    def _checked(self, rows: Any) -> Array:
        """Return the sizes of some parts, or raise if those contradict their offsets."""
        sizes, starts, stops = self.sizes[rows], self.offsets[:-1][rows], self.offsets[1:][rows]
        check_rows(sizes, starts, stops, self.dims, self.values.shape[0], self.file)
        return sizes

    def sizes_of(self, ids: Array) -> Array:
        return self._checked(ids.ravel()).reshape(*ids.shape, len(self.dims))

    def rows_of(self, ids: Array) -> Array:
        self._checked(ids)
        return super().rows_of(ids)

    def run(self, start: int, stop: int) -> Parts:
        if stop - start == len(self.sizes):
            return self._in_memory()
        sizes, offsets = self._checked(slice(start, stop)), self.offsets[start : stop + 1]
        key = (slice(int(offsets[0]), int(offsets[-1])),)
        (values,) = backend_of(self.values).cut(self.values, [key])
        return Parts(values, sizes.copy(), self.dims, offsets - offsets[0])

    def with_values(self, values: Array) -> Parts:
        return self._in_memory().with_values(values)

    def _in_memory(self) -> Parts:
        if self._whole is None:
            sizes = self._checked(slice(None)).copy()
            self._whole = Parts(self.values, sizes, self.dims, self.offsets.copy())
        return self._whole
