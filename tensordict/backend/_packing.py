"""The primitives for arrays of many different shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensordict._plan.dims import numel
from tensordict._plan.index import ALL, plan_index
from tensordict._plan.spans import length_groups
from tensordict._typing import Array, Scalar, Shape
from tensordict.backend._primitives import Primitives

_LARGE_SAMPLE = 1 << 16
"""Larger samples are written into the result one by one, to avoid a temporary copy of them all."""


def _length_mask(lengths: list[int], length: int, left: bool) -> Array:
    valid = np.arange(length) < np.asarray(lengths)[:, None]
    return valid[:, ::-1] if left else valid


class PackingSupport(Primitives):
    """Packing, cutting and padding. See `Backend`.

    The shapes in these methods depend on the data, so a backend that compiles for each new shape
    should override them.
    """

    def pack(self, arrays: list[Array], ndim: int) -> Array:
        """Merge the first `ndim` dimensions of each array, and concatenate them in new memory."""
        if ndim > 1:
            arrays = [self.reshape([x], ndim, (numel(tuple(x.shape[:ndim])),))[0] for x in arrays]
        return self.concat([arrays], 0)[0]

    def cut(
        self, array: Array, keys: list[tuple[Any, ...]], heads: list[Shape] | None = None
    ) -> list[Array]:
        """Return `array[key]` for each key, as a view if possible.

        A key is a tuple of integers and slices with positive steps. If `heads` is given, the first
        dimension of each result is reshaped to the matching item of `heads`.
        """
        pieces = [array[(*key, ...)] for key in keys]
        return (
            pieces if heads is None else [self.reshape([x], 1, h)[0] for x, h in zip(pieces, heads)]
        )

    def take_rows(self, array: Array, rows: Array) -> Array:
        """Index the first dimension with a NumPy vector, whose length depends on the data."""
        return self.take([array], 0, (rows,))[0]

    def repeat_rows(self, array: Array, counts: Array) -> Array:
        """Repeat each row as often as the NumPy vector `counts` says."""
        return self.take_rows(array, np.repeat(np.arange(len(counts)), counts))

    def pad_rows(self, rows: Array, valid: Array, value: Scalar) -> Array:
        """Put `rows`, in order, where the NumPy mask `valid` is true, and `value` elsewhere."""
        filler = self.full([rows], [(1, *rows.shape[1:])], [value])
        places = np.full(valid.shape, rows.shape[0])
        places[valid] = np.arange(rows.shape[0])
        return self.take(self.concat([[rows, *filler]], 0), 0, (places,))[0]

    def pad_stack(
        self,
        arrays: list[Array],
        dim: int,
        lengths: list[int],
        length: int,
        value: Scalar,
        left: bool,
    ) -> Array:
        """Pad arrays of one dtype with `value`, and stack them along a new first dimension.

        Each array has its item of `lengths` as its size along `dim`, and is padded to `length`. If
        `left` is true, the padding goes before the data.
        """
        first = tuple(arrays[0].shape)
        if self.mutable and numel((*first[:dim], length, *first[dim + 1 :])) > _LARGE_SAMPLE:
            shape = (len(arrays), *first[:dim], length, *first[dim + 1 :])
            result = self.full(arrays[:1], [shape], [value])
            for place, (array, own) in enumerate(zip(arrays, lengths)):
                part = slice(length - own, None) if left else slice(own)
                self.write(result, plan_index(shape, [place, *[ALL] * dim, part]), [array])
            return result[0]
        rows = self.concat([arrays], dim)
        if dim:
            rows = self.permute(rows, (dim, *range(dim)))
        padded = self.pad_rows(rows[0], _length_mask(lengths, length, left), value)
        return self.copy(self.permute([padded], (0, *range(2, dim + 2), 1)))[0] if dim else padded

    def length_mask(
        self, like: Array, lengths: list[int], dim: int, shape: Shape, left: bool
    ) -> Array:
        """Return a mask for the result of `pad_stack` that is true for data and false for padding.

        The mask has `shape`, and is on the device of `like`. The first dimension of `shape` is the
        number of samples, and dimension `dim` is the padded one.
        """
        valid = _length_mask(lengths, shape[dim], left)
        spread = [size if d in (0, dim) else 1 for d, size in enumerate(shape)]
        mask = np.broadcast_to(valid.reshape(spread), shape)
        return self.from_numpy(mask.copy(), self.device_of(like))

    def reduce_rows(self, name: str, array: Array, counts: Array) -> Array:
        """Return the "sum" or "max" of each run of consecutive rows.

        `counts` is a NumPy vector with the length of each run. For "max", no length is 0.
        """
        starts, groups, results = np.cumsum(counts) - counts, length_groups(counts), []
        (zeros,) = self.full([array], [(1, *array.shape[1:])], [0])
        rows = self.concat([[array, zeros]], 0)
        for runs, width in groups:
            steps, firsts = np.arange(width), starts[runs, None]
            # A short run is filled up with zeros for a sum, and with its first row for a maximum.
            fillers = array.shape[0] if name == "sum" else firsts
            places = np.where(steps < counts[runs, None], firsts + steps, fillers)
            results += self.reduce(name, self.take(rows, 0, (places,)), ((1,),), False)
        if len(groups) == 1:
            return results[0]
        order = np.argsort(np.concatenate([runs for runs, _ in groups]))
        return self.take_rows(self.concat([results], 0)[0], order)

    def from_nested(self, value: Any) -> tuple[Array, Array, Shape, str]:
        """Unpack one of the framework's own nested tensors, a value whose `is_nested` is True.

        Returns:
            A tuple `(values, sizes, dims, layout)`. `values` is the concatenation of the parts,
            with each part's dimensions merged up to the last ragged one. `sizes` is a NumPy table
            with the shape of each part. `dims` has the size of each dimension of the parts, or -1
            where it varies. `layout` is a name that is passed back to `to_nested`.
        """
        raise NotImplementedError

    def watch_nested(self, value: Any, values: Array) -> Callable[[bool], str | None] | None:
        """Return a function that detects writes which make a nested tensor and its buffer differ.

        `value` is the framework's nested tensor, and `values` is its buffer from `from_nested`. The
        function returns "values" if only the buffer was written, "nested" if only `value` was
        written, and otherwise None. Its argument says whether it may read their elements.

        If this method returns None, users get a new nested tensor each time they read the entry.
        """
        return None

    def to_nested(self, values: Array, sizes: Array, dims: Shape, layout: str) -> Any:
        """Reverse `from_nested`, or return None if the framework has no such nested tensor."""
        return None
