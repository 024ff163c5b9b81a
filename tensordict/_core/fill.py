"""Making constant containers that are laid out like another."""

from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import STACK, NonTensor
from tensordict._entries.on_disk import OnDisk, PartsOnDisk
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged
from tensordict._errors import DataLossError
from tensordict._keys import at_key
from tensordict._plan.dims import compact, numel, resized
from tensordict._typing import SCALAR_TYPES, Array, Path, Scalar, Shape
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import OPAQUE, fit_scalar, kind_of
from tensordict.backend._registry import backend_of, find_backend
from tensordict.backend._transfer import peek


def to_scalar(value: Any, what: str) -> Scalar:
    """Return a number, a NumPy scalar or a 0-d array as a Python number."""
    if not isinstance(value, SCALAR_TYPES) and getattr(value, "shape", None) == ():
        host = peek(value) if find_backend(value) is not None else value
        value = value if host is None else host.item()
    if not isinstance(value, SCALAR_TYPES):
        raise TypeError(f"{what} must be a number, got {value!r}.")
    return value


def fitted_number(value: Scalar, like: Array) -> Scalar:
    """Return a number for writing into the array `like`, or raise if it cannot hold it."""
    dtype = dtype_of(like)
    return 0 if value == 0 and kind_of(dtype) == OPAQUE else fit_scalar(value, dtype)


def scalar_for(value: Scalar, like: Array, path: Path, fix: str) -> Scalar:
    """Like `fitted_number`, with an error that names the entry and the fix."""
    try:
        return fitted_number(value, like)
    except DataLossError as error:
        raise at_key(error, path, fix) from None


def _emptied(entry: Ragged, shape: Shape) -> Ragged:
    parts = entry._store.parts
    sizes = np.tile(np.maximum(parts.dims, 0), (numel(shape), 1))
    values = backend_of(parts.values).full([parts.values], [(0, *parts.values.shape[1:])], [0])
    return entry._like(Parts(values[0], sizes, parts.dims), shape)


def filled(
    entry: Any, ndim: int, shape: Shape, value: Scalar, path: Path, keep: bool = False
) -> Any:
    """Return an entry like `entry`, with `shape` for its first `ndim` dimensions.

    Arrays hold `value`, nested tensors have empty parts, and unbatched arrays stay as they are.
    Non-tensor data holds None, unless it has one value for the whole batch and `keep` is set.
    """
    if isinstance(entry, PartsOnDisk):
        entry = entry._loaded()
    if isinstance(entry, OnDisk) or not isinstance(entry, Entry):
        like = entry._models([])[0] if isinstance(entry, OnDisk) else entry
        number = scalar_for(value, like, path, "Use another value, or exclude the entry.")
        return backend_of(like).full([like], [shape + tuple(entry.shape[ndim:])], [number])[0]
    own = shape + entry._shape[ndim:]
    if isinstance(entry, Ragged):
        return _emptied(entry, own)
    if isinstance(entry, Node):
        if entry._members is not None:
            return filled(entry._dense(), ndim, shape, value, path, keep)
        data = {k: filled(v, ndim, shape, value, (*path, k), keep) for k, v in entry._data.items()}
        names = resized(entry._names, len(entry._shape))
        if len(shape) != ndim:
            names = (None,) * len(shape) + names[ndim:]
        return entry._derive(data, own, compact(names))
    if type(entry) is not NonTensor:
        return entry._fitted(own)
    if keep and entry.is_single:
        return NonTensor.constant(entry.first(), own, entry.role)
    return NonTensor.constant(None, own, STACK)
