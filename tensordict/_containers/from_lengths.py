"""Building a nested tensor from one array and the offsets or lengths of its rows."""

from typing import Any

import numpy as np

from tensordict._containers.dense import TensorDict
from tensordict._containers.nested import NestedTensor
from tensordict._entries.lists import numeric_shape
from tensordict._entries.part_stores import OffsetStore
from tensordict._entries.parts import Parts
from tensordict._entries.traced_parts import TracedParts, guarded
from tensordict._errors import EntryError, ShapeError
from tensordict._plan.dims import numel
from tensordict._plan.spans import spans
from tensordict._plan.strides import packed
from tensordict._typing import Array
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import INTEGER, kind_of
from tensordict.backend._operands import for_compiler, on_one_device
from tensordict.backend._registry import backend_of, compiling_backend, find_backend, host_backend
from tensordict.backend._transfer import peek


def _read(values: Any, integers: Any, names: tuple[str, str]) -> tuple[Array, Array, bool]:
    """Return the values and the integers as arrays, and whether the integers are traced.

    Integers that can be read are returned as a NumPy array. Traced integers are moved to the
    device of the values, and cast to the backend's default integer dtype.
    """
    if isinstance(integers, (list, tuple, range)):
        home = compiling_backend() or host_backend()
        integers = home.from_python(list(integers)) if len(integers) else np.zeros(0, np.int64)
    if numeric_shape(values) is not None:
        values = TensorDict(values=values, integers=integers)["values"]
    for name, value in zip(names, (values, integers)):
        if find_backend(value) is None or getattr(value, "is_nested", False):
            raise TypeError(f"{name} must be a dense array, got {type(value).__name__}.")
    values, integers = for_compiler(values), for_compiler(integers)
    if kind_of(dtype_of(integers)) != INTEGER:
        fix = "Sum a mask along its rows" if dtype_of(integers) == "bool" else "Cast them"
        raise EntryError(f"{names[1]} must be integers, got {dtype_of(integers)}. {fix} first.")
    host = peek(integers)
    if host is not None:
        return values, host, False
    backend, (values, integers) = on_one_device([values, integers], "A nested tensor")
    return values, backend.astype([integers], backend.dtype(backend.default_integer()))[0], True


def between_offsets(values: Any, offsets: Any) -> NestedTensor:
    """Implement `nested.from_offsets`."""
    values, offsets, is_traced = _read(values, offsets, ("values", "offsets"))
    if not values.ndim or offsets.ndim != 1 or not offsets.shape[0]:
        raise ShapeError(
            f"Got values of shape {list(values.shape)} and offsets of shape {list(offsets.shape)}. "
            "The values need at least one dimension, and the offsets must be a vector that is "
            "not empty, such as [0, 2, 5]."
        )
    if is_traced:
        xp = backend_of(offsets).xp
        ends = xp.full_like(offsets[:1], values.shape[0])
        steps = xp.concat([offsets, ends]) - xp.concat([offsets[:1] * 0, offsets])
        message = "Offsets must never fall, and must lie between 0 and the number of values."
        store = OffsetStore(values, guarded(offsets, steps >= 0, message))
    else:
        store = OffsetStore.between(values, offsets)
    return NestedTensor._over(store, packed((offsets.shape[0] - 1,)), None)


def without_padding(array: Any, lengths: Any, left: bool) -> NestedTensor:
    """Implement `nested.from_padded`."""
    array, lengths, is_traced = _read(array, lengths, ("array", "lengths"))
    shape, ndim = tuple(lengths.shape), lengths.ndim
    if not ndim or array.ndim <= ndim or tuple(array.shape[:ndim]) != shape:
        raise ShapeError(
            f"Got lengths of shape {list(shape)} for an array of shape {list(array.shape)}. "
            "Give one length for each row: an array of shape [32, 512] needs lengths of shape [32]."
        )
    backend, count, width = backend_of(array), numel(shape), array.shape[ndim]
    (rows,) = backend.reshape([array], ndim + 1, (count * width,))
    if is_traced:
        (counts,) = backend.reshape([lengths], ndim, (count,))
        message = f"Lengths must lie between 0 and the padded length, {width}."
        counts = guarded(counts, (counts >= 0) & (counts <= width), message)
        steps = backend.xp.arange(count + 1, dtype=counts.dtype, device=backend.device_of(counts))
        starts = width - counts if left else counts * 0
        return NestedTensor._of(TracedParts(rows, steps * width).strided(starts, counts, 1), shape)
    misfits = (lengths < 0) | (lengths > width)
    if misfits.any():
        row = np.argwhere(misfits)[0].tolist()
        raise ShapeError(
            f"Row {row[0] if ndim == 1 else tuple(row)} has length {lengths[tuple(row)]}, and the "
            f"array is padded to {width}. Keep the lengths between 0 and {width}."
        )
    counts = lengths.astype(np.int64).ravel()
    starts = np.arange(count) * width + (width - counts if left else 0)
    values = backend.take_rows(rows, spans(starts, counts))
    return NestedTensor._of(Parts.of_lengths(values, counts), shape)
