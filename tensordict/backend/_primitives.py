"""The primitives that every operation is built from, written against the array API standard."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensordict._errors import BackendError
from tensordict._plan.dims import numel
from tensordict._plan.index import Index, select
from tensordict._typing import Array, Scalar, Shape
from tensordict.backend._dtypes import kind_of
from tensordict.backend._maths import MathSupport
from tensordict.backend._scatter import Scatter, Upload


class Primitives(MathSupport):
    """The operations on a list of arrays. See `Backend`."""

    # Shapes.

    def reshape(self, arrays: list[Array], ndim: int, shape: Shape) -> list[Array]:
        """Reshape the first `ndim` dimensions of each array to `shape`, copying only if needed."""
        return [self.xp.reshape(x, shape + tuple(x.shape[ndim:])) for x in arrays]

    def view(self, arrays: list[Array], ndim: int, shape: Shape) -> list[Array]:
        """Like `reshape`, but raise `BackendError` if a copy is needed."""
        try:
            return [self.xp.reshape(x, shape + tuple(x.shape[ndim:]), copy=False) for x in arrays]
        except (AttributeError, ValueError) as error:
            raise BackendError(
                "The array's memory layout does not allow a view of this shape. "
                "Use reshape, which copies when it has to."
            ) from error

    def permute(self, arrays: list[Array], order: Shape) -> list[Array]:
        """Put the first `len(order)` dimensions of each array into the given order."""
        return [self.xp.permute_dims(x, order + tuple(range(len(order), x.ndim))) for x in arrays]

    def broadcast(self, arrays: list[Array], ndim: int, shape: Shape) -> list[Array]:
        """Broadcast the first `ndim` dimensions of each array to `shape`."""
        return [self.xp.broadcast_to(x, shape + tuple(x.shape[ndim:])) for x in arrays]

    # Reading and writing by index.

    def index(self, arrays: list[Array], index: Index) -> list[Array]:
        """Read the elements that `index` selects."""
        key = (*index.basic, ...)
        if index.basic:
            arrays = [x[key] for x in arrays]
        if index.order is not None:
            arrays = self.permute(arrays, index.order)
        return self.take(arrays, index.at, index.arrays) if index.arrays else arrays

    def take(self, arrays: list[Array], at: int, positions: tuple[Array, ...]) -> list[Array]:
        """Index with integer arrays, and return copies.

        `positions` has one integer array for each of the dimensions `at`, `at + 1`, and so on. For
        example, with `at=1` and two of them, each result is `x[:, positions[0], positions[1]]`.
        """
        xp, stop, taken = self.xp, at + len(positions), []
        rows = np.asarray(np.ravel_multi_index(positions, arrays[0].shape[at:stop]))
        flat_rows = Upload(self, rows.reshape(-1))
        for x in arrays:
            flat = xp.reshape(x, (*x.shape[:at], numel(x.shape[at:stop]), *x.shape[stop:]))
            picked = xp.take(flat, flat_rows.on_device(x), axis=at)
            taken.append(xp.reshape(picked, (*x.shape[:at], *rows.shape, *x.shape[stop:])))
        return taken

    def last_occurrences(self, positions: list[Array], sizes: Shape) -> Array:
        """For each element of an index, return the flat position of the last element equal to it.

        For example, the index `[4, 7, 4]` results in `[2, 1, 2]`. Containers use this so that the
        last value wins when a write repeats a position.

        Args:
            positions: Integer arrays on an accelerator, which broadcast together.
            sizes: The size of the dimension that each of them indexes.
        """
        xp = self.xp
        with self.on_device(self.device_of(positions[0])):
            dtype = xp.__array_namespace_info__().default_dtypes()["indexing"]
            rows = is_inside = None
            for array, size in zip(positions, sizes):
                own = xp.astype(array, dtype)
                fits = (own >= -size) & (own < size)
                rows = own % size if rows is None else rows * size + own % size
                is_inside = fits if is_inside is None else is_inside & fits
            # Unchecked positions may be out of range, and must not count as repeats of others.
            rows = xp.where(is_inside, rows, -1)
            flat = xp.reshape(rows, (-1,))
            order = xp.argsort(flat, stable=True)
            ends = xp.searchsorted(flat[order], flat, side="right")
            return xp.reshape(order[ends - 1], rows.shape)

    def unbind(self, arrays: list[Array], dim: int) -> list[Sequence[Array]]:
        """Split each array into its slices along `dim`, which has a size of at least 1."""
        shape = tuple(arrays[0].shape[: dim + 1])
        return list(zip(*[self.index(arrays, select(shape, dim, at)) for at in range(shape[dim])]))

    def shares_memory(self, index: Index) -> bool:
        """Tell whether an index without arrays returns views, through which a write is possible."""
        return self.mutable

    def check_writable(self, arrays: list[Array]) -> None:
        """Raise an error if `write` would fail on one of the arrays. Do not change any array."""
        if not self.mutable:
            return
        for x in arrays:
            # Assigning an empty slice to itself fails only if the array is read-only.
            nothing = (slice(0, 0), ...) if x.ndim else ...
            x[nothing] = x[nothing]

    def check_write(self, arrays: list[Array], values: list[Array | Scalar]) -> None:
        """Like `check_writable`, for a library in which a write can fail because of its value."""
        self.check_writable(arrays)

    def write(
        self,
        arrays: list[Array],
        index: Index,
        values: list[Array | Scalar],
        *,
        add: bool = False,
        donate: bool = False,
    ) -> list[Array]:
        """Write one value into each array, and return the arrays that hold the result.

        A mutable backend writes in place and returns `arrays`. An immutable one returns new arrays.

        Args:
            arrays: The targets.
            index: Where to write.
            values: Numbers, or arrays of their target's dtype that broadcast to the selection. They
                may be on another device, and may share memory with any target.
            add: Whether to add the values instead. An element that is selected several times is
                added to each time.
            donate: Whether the memory of immutable targets may be reused for the results.
        """
        values = [
            self.xp.asarray(value, dtype=x.dtype, device=self.device_of(x), copy=True)
            for x, value in zip(arrays, values)
        ]
        if not self.mutable:
            return self._replaced(arrays, index, values, add)
        targets = [x[(*index.basic, ...)] for x in arrays]
        if index.order is not None:
            targets = self.permute(targets, index.order)
        if index.arrays and arrays:
            sizes = tuple(targets[0].shape[index.at : index.at + len(index.arrays)])
            scatter = Scatter(self, index.at, index.arrays, sizes, add)
        for target, value in zip(targets, values):
            if index.arrays:
                target[...] = scatter.applied(target, value)
            else:
                target[...] = target + value if add else value
        return arrays

    def _replaced(
        self, arrays: list[Array], index: Index, values: list[Array], add: bool
    ) -> list[Array]:
        """Do `write` for immutable arrays, by turning the index into flat positions."""
        if not arrays:
            return []
        lead = tuple(arrays[0].shape[: index.ndim])
        places = np.arange(numel(lead)).reshape(lead)[(*index.basic, ...)]
        if index.order is not None:
            places = places.transpose(index.order + tuple(range(len(index.order), places.ndim)))
        rows = places[(*[slice(None)] * index.at, *index.arrays, ...)]
        scatter = Scatter(self, 0, (rows,), (numel(lead),), add)
        flats = self.reshape(arrays, index.ndim, (numel(lead),))
        return [
            self.xp.reshape(scatter.applied(flat, value), x.shape)
            for x, flat, value in zip(arrays, flats, values)
        ]

    # Joining.

    def stack(self, groups: list[list[Array]], dim: int) -> list[Array]:
        """Stack the arrays of each group along a new `dim`. A group is the arrays of one key."""
        return [self.xp.stack(self.promote(group), axis=dim) for group in groups]

    def concat(self, groups: list[list[Array]], dim: int) -> list[Array]:
        """Concatenate the arrays of each group along `dim`. A group is the arrays of one key."""
        return [self.xp.concat(self.promote(group), axis=dim) for group in groups]

    def promote(self, arrays: list[Array]) -> list[Array]:
        """Cast arrays to a common dtype, even for mixes that the standard leaves undefined.

        For example, integers and floats together become floats.
        """
        dtypes = list({x.dtype for x in arrays})
        if len(dtypes) == 1:
            return arrays
        kinds = [kind_of(self.dtype_name(dtype) or "") for dtype in dtypes]
        try:
            dtype = self.xp.result_type(*dtypes)
        except TypeError:
            dtype = self.xp.result_type(*[d for d, k in zip(dtypes, kinds) if k == max(kinds)])
        return self.astype(arrays, dtype)

    # Values.

    def full(self, like: list[Array], shapes: list[Shape], values: list[Scalar]) -> list[Array]:
        """Make constant arrays, each with the dtype and device of the matching array in `like`."""
        return [
            self.xp.full(shape, value, dtype=x.dtype, device=self.device_of(x))
            for x, shape, value in zip(like, shapes, values)
        ]

    def copy(self, arrays: list[Array]) -> list[Array]:
        """Copy arrays into new, writable memory."""
        return [self.xp.asarray(x, copy=True) for x in arrays]

    def contiguous(self, arrays: list[Array]) -> list[Array]:
        """Return the arrays stored in row-major order. The default returns them unchanged."""
        return arrays

    def reinterpret(self, arrays: list[Array], dtype: Any) -> list[Array]:
        """View the bytes of each array as another dtype.

        If the item size differs, the size of the last dimension changes.
        """
        host = np.dtype(self.dtype_name(dtype))
        return [self.from_numpy(self.to_numpy(x).view(host), self.device_of(x)) for x in arrays]

    def compact(self, array: Array) -> Array:
        """Return an equal array that pickles only its own elements, not a larger buffer."""
        return array

    def for_process(self, array: Array) -> Array:
        """Like `compact`, but for `multiprocessing`, which may send a handle instead of data."""
        return self.compact(array)

    def astype(self, arrays: list[Array], dtype: Any) -> list[Array]:
        """Cast arrays to `dtype`. Arrays that already have that dtype are returned unchanged."""
        return [x if x.dtype == dtype else self.xp.astype(x, dtype) for x in arrays]

    def elementwise(self, name: str, *operands: list[Array] | Scalar) -> list[Array]:
        """Call the element-wise `function(name)` once for each key, and return the results.

        Each operand is either a list with one array for each key, or one number for all keys.
        """
        function = self.function(name)
        if len(operands) < 3 and type(operands[0]) is list and type(operands[-1]) is list:
            return list(map(function, *operands))  # type: ignore[arg-type]
        count = max([len(column) for column in operands if isinstance(column, list)])
        columns = [c if isinstance(c, list) else [c] * count for c in operands]
        return [function(*row) for row in zip(*columns)]

    def reduce(
        self, name: str, arrays: list[Array], dims: tuple[Shape, ...], keep: bool, *args: Any
    ) -> list[Array]:
        """Call `reduction(name)` on each array.

        `dims` has the dimensions to reduce for each array, `keep` is `keepdims`, and `args` are the
        parameters of the reduction.
        """
        function = self.reduction(name)
        return [function(x, axes, keep, *args) for x, axes in zip(arrays, dims)]
