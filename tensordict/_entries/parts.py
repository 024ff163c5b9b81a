"""Arrays of different shapes, packed back to back into one."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from tensordict._errors import ShapeError
from tensordict._plan.dims import common_sizes, numel
from tensordict._plan.spans import positions_in_runs, spans
from tensordict._typing import Array, Scalar, Shape
from tensordict.backend._casts import check_joinable
from tensordict.backend._registry import backend_of


class Parts:
    """A buffer, and the shape of each part in it. Neither attribute is changed once set.

    The dimensions after the last ragged one are the buffer's own, so parts of shape
    `(length, 8)` make a buffer of shape `(total length, 8)`.

    Attributes:
        values: The buffer.
        sizes: A NumPy table with a row for each part, and a column for each of its dimensions.
        dims: The size of each dimension of the parts, or -1 for a ragged one.
        head: The number of dimensions up to and including the last ragged one.
        offsets: The row of the buffer at which each part starts, and then the end.
        is_traced: Whether the lengths are unknown, so that there are no tables.
    """

    __slots__ = ("dims", "head", "offsets", "sizes", "values")

    is_traced: ClassVar[bool] = False

    def __init__(self, values: Array, sizes: Array, dims: Shape, offsets: Array = None) -> None:
        self.values = values
        self.sizes = sizes
        self.dims = dims
        self.head = head_of(dims)
        self.offsets = offsets_of(sizes, self.head) if offsets is None else offsets

    @classmethod
    def of_arrays(cls, arrays: Sequence[Array]) -> "Parts":
        """Copy arrays of one backend, dtype and rank into a buffer."""
        shapes = [tuple(array.shape) for array in arrays]
        for place, shape in enumerate(shapes):
            if not shape:
                raise ShapeError(f"Row {place} has no dimensions. Give each row at least one.")
            if len(shape) != len(shapes[0]):
                raise ShapeError(
                    f"Row 0 has shape {list(shapes[0])} and row {place} has {list(shape)}. "
                    "Give all the rows the same number of dimensions."
                )
        sizes = np.array(shapes, np.int64)
        dims = ragged_dims(sizes)
        return cls(backend_of(arrays[0]).pack(list(arrays), head_of(dims)), sizes, dims)

    @classmethod
    def of_dense(cls, array: Array, ndim: int) -> "Parts":
        """Take the elements of the first `ndim` dimensions as parts, without a copy if possible."""
        shape = tuple(array.shape)
        sizes = np.tile(np.array(shape[ndim:], np.int64), (numel(shape[:ndim]), 1))
        (values,) = backend_of(array).reshape([array], ndim + 1, (numel(shape[: ndim + 1]),))
        return cls(values, sizes, (-1, *shape[ndim + 1 :]))

    @classmethod
    def of_lengths(
        cls, values: Array, lengths: Array | list[int], offsets: Array = None
    ) -> "Parts":
        """Take runs of the rows of a buffer as parts, given their lengths on the host."""
        sizes = np.asarray(lengths, np.int64)[:, None]
        return cls(values, sizes, (-1,), offsets).with_values(values)

    @classmethod
    def joined(cls, members: Sequence["Parts"]) -> "Parts":
        """Return the parts of all the members, which must have one rank, in a new buffer."""
        ranks = sorted({len(member.dims) for member in members})
        if len(ranks) > 1:
            raise ShapeError(
                f"Cannot join nested tensors whose rows have {ranks} dimensions. "
                "Give all the rows the same number of dimensions."
            )
        dims = common_sizes([member.dims for member in members])
        values = [member.with_dims(dims).values for member in members]
        check_joinable(values)
        (buffer,) = backend_of(values[0]).concat([values], 0)
        return cls(buffer, np.concatenate([member.sizes for member in members]), dims)

    def with_values(self, values: Array) -> "Parts":
        """Return parts of the same lengths in another buffer, whose rows may differ in shape."""
        tail = tuple(values.shape[1:])
        sizes, dims = self.sizes, self.dims[: self.head] + tail
        if dims != self.dims:
            rest = np.broadcast_to(np.array(tail, np.int64), (len(sizes), len(tail)))
            sizes = np.concatenate([sizes[:, : self.head], rest], 1)
        return Parts(values, sizes, dims, self.offsets)

    def with_dims(self, dims: Shape) -> "Parts":
        """Return the same parts with more of their dimensions counted as ragged."""
        if dims == self.dims:
            return self
        merged = 1 + head_of(dims) - self.head
        rows = (numel(tuple(self.values.shape[:merged])),)
        return Parts(
            backend_of(self.values).reshape([self.values], merged, rows)[0], self.sizes, dims
        )

    @property
    def count(self) -> int:
        """The number of parts."""
        return len(self.sizes)

    def operand(self) -> Array:
        """Return the buffer for element-wise work, with harmless values in any spare rows."""
        return self.values

    def summable(self) -> Array:
        """Return the buffer, with zeros in any spare rows."""
        return self.values

    def on_device(self, table: Array) -> Array:
        """Return a NumPy array, which it takes over, on the backend and device of the buffer."""
        backend = backend_of(self.values)
        if backend.is_compiling():
            return backend.xp.asarray(table, device=backend.device_of(self.values))
        return backend.from_numpy(table, backend.device_of(self.values))

    def offsets_array(self) -> Array:
        """Return `offsets` as an array on the device of the buffer."""
        return self.on_device(self.offsets.copy())

    def owners(self) -> Array:
        """Return the number of the part that each row of the buffer is in, on its device."""
        return self.on_device(np.repeat(np.arange(self.count), self.counts()))

    def positions(self) -> Array:
        """Return the position in its part of each row of the buffer, on its device."""
        return self.on_device(positions_in_runs(self.counts()))

    def flattened(self) -> "Parts":
        """Return each part as a vector."""
        return self.with_dims((-1,) * len(self.dims))

    def repeated(self, array: Array) -> Array:
        """Return an array that has a row for each part, with one for each row of the buffer."""
        return backend_of(array).repeat_rows(array, self.counts())

    def along(self, name: str, values: Array) -> Array:
        """Do `Backend.along_rows` over each part, for an array with the rows of the buffer."""
        return backend_of(values).along_rows(values, name, self.counts())

    def counts(self) -> Array:
        """Return how many rows of the buffer each part has."""
        return self.offsets[1:] - self.offsets[:-1]

    def sizes_of(self, ids: Array) -> Array:
        """Return the shapes of some parts."""
        return self.sizes[ids]

    def run(self, start: int, stop: int) -> "Parts":
        """Return consecutive parts, as a view of the buffer."""
        if stop - start == self.count:
            return self
        offsets = self.offsets[start : stop + 1]
        key = (slice(int(offsets[0]), int(offsets[-1])),)
        (values,) = backend_of(self.values).cut(self.values, [key])
        return Parts(values, self.sizes[start:stop], self.dims, offsets - offsets[0])

    def rows_of(self, ids: Array) -> Array:
        """Return the rows of the buffer that hold some parts."""
        starts = self.offsets[ids]
        return spans(starts, self.offsets[ids + 1] - starts)

    def take(self, ids: Array) -> "Parts":
        """Copy some parts, given by a NumPy vector, into a new buffer."""
        values = backend_of(self.values).take_rows(self.values, self.rows_of(ids))
        return Parts(values, self.sizes[ids], self.dims)

    def arrays(self) -> list[Array]:
        """Return each part, as a view of the buffer."""
        backend, bounds = backend_of(self.values), self.offsets.tolist()
        keys = [(slice(start, stop),) for start, stop in pairwise(bounds)]
        heads = None if self.head == 1 else [tuple(s) for s in self.sizes[:, : self.head].tolist()]
        return backend.cut(self.values, keys, heads)

    def largest(self) -> Shape:
        """Return the smallest shape that every part fits in."""
        longest = self.sizes.max(0, initial=0).tolist()
        return tuple([top if size < 0 else size for top, size in zip(longest, self.dims)])

    def mask(self, shape: Shape, left: bool = False) -> Array:
        """Return, for each part, which positions of a block of `shape` it fills."""
        valid = None
        for dim, size in enumerate(shape):
            narrow = np.min_scalar_type(size)  # Fewer bytes compare faster.
            steps = np.arange(size, dtype=narrow)
            own = self.sizes[:, dim, None].astype(narrow)
            inside = (steps[::-1].copy() if left else steps) < own
            inside = inside.reshape(self.count, *(1,) * dim, size, *(1,) * (len(shape) - dim - 1))
            valid = inside if valid is None else valid & inside
        return valid

    def mask_array(self, shape: Shape, left: bool) -> Array:
        """Return `mask` as an array on the device of the buffer."""
        return self.on_device(self.mask(shape, left))

    def padded(self, shape: Shape, value: Scalar, left: bool = False) -> Array:
        """Return a new dense array with each part in a block of `shape`."""
        grown = tuple([n if n == size else -1 for n, size in zip(self.dims, shape)])
        parts = self.with_dims(grown)
        valid = parts.mask(shape[: parts.head], left)
        return backend_of(self.values).pad_rows(parts.values, valid, value)

    def has_sizes_of(self, other: Any) -> bool:
        """Tell whether two sets of parts have the same shapes."""
        return self.sizes is other.sizes or np.array_equal(self.sizes, other.sizes)


def ragged_dims(sizes: Array) -> Shape:
    """Return the `dims` for a table of shapes. If they are all equal, the first is ragged."""
    differs = (sizes != sizes[:1]).any(0)
    differs[0] |= not differs.any()
    return tuple(np.where(differs, -1, sizes.max(0, initial=0)).tolist())


def head_of(dims: Shape) -> int:
    """Return the number of dimensions up to and including the last ragged one."""
    return len(dims) - dims[::-1].index(-1)


def offsets_of(sizes: Array, head: int) -> Array:
    """Return the `offsets` for a table of shapes."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes[:, :head].prod(1), out=offsets[1:])
    return offsets


def buffer_shape(sizes: Array, dims: Shape) -> Shape:
    """Return the shape of the buffer that holds parts of these `sizes` and `dims`."""
    head = head_of(dims)
    return (int(sizes[:, :head].prod(1).sum()), *dims[head:])
