"""Applying an `Index` inside `jax.jit`.

An index is split into a hashable `Form` and the numbers that may change between calls, so that
`td[3]` and `td[4]`, or two slices of the same length, share their compiled code.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from tensordict.backend import Index

Array = Any
ALL = slice(None)
_IN_RANGE = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Form(NamedTuple):
    """What compiled code for an index depends on.

    Attributes:
        lengths: For each indexed dimension, the length of its window, or None for all of it.
        inner: The basic index into the window, with each slice as a tuple.
        order: As in `Index`.
        at: As in `Index`.
        rows: The number of integer arrays.
        checked: Whether those are known to be in range and not negative, which is faster.
    """

    lengths: tuple[int | None, ...]
    inner: tuple[Any, ...]
    order: tuple[int, ...] | None
    at: int
    rows: int
    checked: bool


def split(index: Index) -> tuple[Form, Array]:
    """Return the form of an index, and where its window starts in each dimension."""
    lengths: list[int | None] = []
    inner: list[Any] = []
    starts = []
    key: Any
    for item in index.basic:
        if item is None:
            inner.append(None)
            continue
        if not isinstance(item, slice):
            start, length, key = item, 1, 0
        elif item.step is None:
            start, length, key = 0, None, (None,)
        elif item.step > 0:
            start, length, key = item.start, item.stop - item.start, (None, None, item.step)
        else:
            start = 0 if item.stop is None else item.stop + 1
            length, key = item.start + 1 - start, (None, None, item.step)
        starts.append(start)
        lengths.append(length)
        inner.append(key)
    offsets = np.array(starts, np.int64 if max(starts) >= 2**31 else np.int32) if starts else None
    rows = index.arrays
    form = (tuple(lengths), tuple(inner), index.order, index.at, len(rows), are_checked(rows))
    return tuple.__new__(Form, form), offsets


def are_checked(rows: tuple[Array, ...]) -> bool:
    """Tell whether the arrays of an index could be read, and so have been checked."""
    return not rows or {*map(type, rows)} == {np.ndarray}


def _window(x: Array, form: Form, starts: Array) -> Array:
    for dim, length in enumerate(form.lengths):
        if length is not None:
            x = lax.dynamic_slice_in_dim(x, starts[dim], length, dim, allow_negative_indices=False)
    return x


def _inner(form: Form) -> tuple[Any, ...]:
    return tuple(slice(*item) if isinstance(item, tuple) else item for item in form.inner)


def _permuted(x: Array, order: Any) -> Array:
    return x if order is None else jnp.transpose(x, (*order, *range(len(order), x.ndim)))


def read(arrays: list[Array], starts: Array, rows: tuple[Array, ...], form: Form) -> list[Array]:
    """Index each array."""
    results = [_permuted(_window(x, form, starts)[_inner(form)], form.order) for x in arrays]
    how = _IN_RANGE if form.checked else {}
    return [x.at[(ALL,) * form.at + rows].get(**how) for x in results] if rows else results


def read_dims(shape: tuple[int, ...], result: tuple[int, ...], form: Form) -> list[list[int]]:
    """The sharding rule of `read`: for each dimension, the result's dimensions that it becomes."""
    kept: list[int | None] = []
    dim = 0
    for item in form.inner:
        if not isinstance(item, int):
            kept.append(None if item is None else dim)
        if item is not None:
            dim += 1
    kept += range(dim, len(shape))
    if form.order is not None:
        kept = [kept[place] for place in form.order] + kept[len(form.order) :]
    targets: list[list[int]] = [[] for _ in shape]
    extra, stop = len(result) - len(kept), form.at + form.rows
    for place, source in enumerate(kept):
        if source is not None and form.at <= place < stop:
            targets[source] = list(range(form.at, stop + extra))
        elif source is not None:
            targets[source] = [place + extra if place >= stop else place]
    return targets


def _update(x: Array, key: Any, value: Array, add: bool) -> Array:
    if add:
        return x.at[key].max(value) if x.dtype == bool else x.at[key].add(value)
    return x.at[key].set(value)


def write(
    arrays: list[Array],
    values: list[Array],
    starts: Array,
    rows: tuple[Array, ...],
    form: Form,
    add: bool,
) -> list[Array]:
    """Return each array with its value written, or added, at the index."""
    results = []
    inner = _inner(form)
    for x, value in zip(arrays, values):
        window = _window(x, form, starts)
        if rows:
            part = _permuted(window[inner], form.order)
            part = _update(part, (ALL,) * form.at + rows, value, add)
            part = _permuted(part, form.order and tuple(np.argsort(form.order).tolist()))
            window = window.at[inner].set(part) if inner else part
        else:
            window = _update(window, inner, value, add)
        if starts is not None:
            corner = [*starts, *[np.zeros((), starts.dtype)] * (x.ndim - len(starts))]
            window = lax.dynamic_update_slice(x, window, corner, allow_negative_indices=False)
        results.append(window)
    return results
