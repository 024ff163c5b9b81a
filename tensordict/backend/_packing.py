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
"""Samples of more elements are written one by one, which needs no second copy of them all."""


def _length_mask(lengths: list[int], length: int, left: bool) -> Array:
    valid = np.arange(length) < np.asarray(lengths)[:, None]
    return valid[:, ::-1] if left else valid


class PackingSupport(Primitives):
    """Packing, cutting and padding. See `Backend`.

    Their shapes change with the data, so a backend that compiles for each shape overrides them.
    """

    def pack(self, arrays: list[Array], ndim: int) -> Array:
        """Merge the first `ndim` dimensions of each array, and concatenate them in new memory."""
        if ndim > 1:
            arrays = [self.reshape([x], ndim, (numel(tuple(x.shape[:ndim])),))[0] for x in arrays]
        return self.concat([arrays], 0)[0]

    def cut(
        self, array: Array, keys: list[tuple[Any, ...]], heads: list[Shape] | None = None
    ) -> list[Array]:
        """Return `array[key]` for keys of integers and forward slices, as views if possible.

        With `heads`, the first dimension of each result takes that shape.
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
        """Return an array that has `rows`, in order, where the NumPy mask `valid` is true."""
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
        """Pad arrays of one dtype along `dim` from their `lengths` to `length`, and stack them.

        `left` puts the padding before the data.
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
        """Return the mask of the data that `pad_stack` keeps, on the device of `like`.

        `shape` starts with the number of samples, and its dimension `dim` is the padded one.
        """
        valid = _length_mask(lengths, shape[dim], left)
        spread = [size if d in (0, dim) else 1 for d, size in enumerate(shape)]
        mask = np.broadcast_to(valid.reshape(spread), shape)
        return self.from_numpy(mask.copy(), self.device_of(like))

    def reduce_rows(self, name: str, array: Array, counts: Array) -> Array:
        """Return the "sum" or "max" of each run of rows. The NumPy vector `counts` sizes them.

        No run is empty for "max".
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
        """Take apart the framework's own nested tensor, a value whose `is_nested` is True.

        Returns:
            The parts back to back, with their dimensions up to the last ragged one merged; a
            NumPy table of their shapes; their size in each dimension, -1 where it is ragged; and
            a name for the layout, which `to_nested` receives.
        """
        raise NotImplementedError

    def watch_nested(self, value: Any, values: Array) -> Callable[[bool], str | None] | None:
        """Return a function that tells whether `value` and its `from_nested` buffer have parted.

        That function returns "values" after a write into the buffer alone, "nested" after one into
        `value` alone, and otherwise None. Its argument permits it to read their elements. Without
        such a function, users get a new nested tensor on each read.
        """
        return None

    def to_nested(self, values: Array, sizes: Array, dims: Shape, layout: str) -> Any:
        """Reverse `from_nested`, or return None if the framework has no such nested tensor."""
        return None
