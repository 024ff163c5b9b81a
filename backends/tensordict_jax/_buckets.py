"""Packing, cutting and padding on an accelerator, with few compilations.

JAX compiles for each combination of shapes, and two batches of samples rarely have the same
combination. Samples are therefore processed one at a time, and padded in between to a *bucket*, a
length that is a power of two. A program then compiles once for each shape of a sample, and once for
each shape of a result.
"""

from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array = Any
Shape = tuple[int, ...]

# A result that needs no value of its array, such as an empty one, must still take its device.
_jit = partial(jax.jit, keep_unused=True)


def _bucket(length: int) -> int:
    """Return the smallest power of two that is at least `length`."""
    return 1 << max(length - 1, 0).bit_length()


@partial(_jit, static_argnums=(1, 2))
def _grown(sample: Array, dim: int, ndim: int) -> tuple[Array, Array]:
    """Return the rows of a sample, with zeros after them up to their bucket, and their count."""
    rows = jnp.moveaxis(sample, dim, 0)
    rows = rows.reshape(prod(rows.shape[:ndim]), *rows.shape[ndim:])
    gaps = [(0, _bucket(len(rows)) - len(rows)), *[(0, 0)] * (rows.ndim - 1)]
    return jnp.pad(rows, gaps), jnp.asarray(len(rows))


@partial(_jit, static_argnums=1)
def _new_buffer(rows: Array, capacity: int) -> tuple[Array, Array]:
    return jnp.zeros((capacity, *rows.shape[1:]), rows.dtype), jnp.asarray(0)


@partial(_jit, donate_argnums=0)
def _appended(buffer: Array, end: Array, rows: Array, count: Array) -> tuple[Array, Array]:
    return lax.dynamic_update_slice_in_dim(buffer, rows, end, 0), end + count


def _buffer_of(samples: list[Array], dim: int, ndim: int, counts: list[int]) -> Array:
    """Return an array that starts with the rows of all the samples.

    The rows of a sample are along `dim`, or along its first `ndim` dimensions.
    """
    capacity = _bucket(sum(counts) + _bucket(max(counts)))
    buffer = end = None
    for sample in samples:
        rows, count = _grown(sample, dim, ndim)
        if buffer is None:
            buffer, end = _new_buffer(rows, capacity)
        buffer, end = _appended(buffer, end, rows, count)
    return buffer


@partial(_jit, static_argnums=(1, 2))
def _trimmed(array: Array, shape: Shape, head: Shape | None) -> Array:
    corner = array[tuple([slice(size) for size in shape])]
    return corner if head is None else corner.reshape(head + corner.shape[1:])


def pack(samples: list[Array], ndim: int) -> Array:
    """Do `Backend.pack`."""
    counts = [prod(sample.shape[:ndim]) for sample in samples]
    return _trimmed(_buffer_of(samples, 0, ndim, counts), (sum(counts),), None)


@partial(_jit, static_argnums=(2, 3))
def _window(array: Array, starts: Array, picked: Shape, runs: tuple[Shape, ...]) -> Array:
    """Index the dimensions `picked`, and read each `(dim, length)` of `runs`, even past the end."""
    for dim in picked:
        array = lax.dynamic_slice_in_dim(array, starts[dim], 1, dim)
    for dim, length in runs:
        array = jnp.take(array, starts[dim] + jnp.arange(length), dim, mode="clip")
    return array.squeeze(picked)


def cut(array: Array, key: tuple[Any, ...], head: Shape | None) -> Array:
    """Return one of the results of `Backend.cut`."""
    starts, picked, runs, shape = [], [], [], []
    for dim, (item, size) in enumerate(zip(key, array.shape)):
        if not isinstance(item, slice):
            starts.append(item % size)
            picked.append(dim)
            continue
        run = range(size)[item]
        starts.append(run.start)
        shape.append(len(run))
        if item != slice(None):
            # An empty run stays empty, because its dimension may have no position to read.
            runs.append((dim, _bucket(len(run)) if run else 0))
    window = _window(array, np.array(starts), tuple(picked), tuple(runs))
    return _trimmed(window, tuple(shape), head)


@partial(_jit, static_argnums=3)
def _spread(rows: Array, valid: Array, value: Array, dim: int) -> Array:
    places = jnp.where(valid, jnp.cumsum(valid).reshape(valid.shape) - 1, len(rows))
    padded = jnp.concatenate([rows, jnp.broadcast_to(value, (1, *rows.shape[1:]))])[places]
    return jnp.moveaxis(padded, 1, dim + 1) if dim else padded


def pad_rows(rows: Array, valid: Array, value: Any) -> Array:
    """Do `Backend.pad_rows`."""
    return _spread(rows, valid, np.asarray(value, rows.dtype), 0)


def pad_stack(
    samples: list[Array], dim: int, lengths: list[int], length: int, value: Any, left: bool
) -> Array:
    """Do `Backend.pad_stack`."""
    valid = np.arange(length) < np.array(lengths)[:, None]
    buffer = _buffer_of(samples, dim, 1, lengths)
    return _spread(buffer, valid[:, ::-1] if left else valid, np.asarray(value, buffer.dtype), dim)
