"""Making constant containers that are laid out like another."""

from typing import Any

from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._errors import DataLossError
from tensordict._keys import at_key
from tensordict._plan.dims import compact, resized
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


class _Fill:
    """One call of `filled`."""

    def __init__(self, ndim: int, shape: Shape, value: Scalar, keep: bool) -> None:
        self.ndim = ndim
        self.shape = shape
        self.value = value
        self.keep = keep
        self._dtype: Any = None
        self._number: Scalar = 0  # The value for that dtype.

    def shape_for(self, shape: Shape) -> Shape:
        return self.shape + tuple(shape)[self.ndim :]

    def array(self, like: Array, shape: Shape, path: Path) -> Array:
        if like.dtype is not self._dtype:
            fix = "Use another value, or exclude the entry."
            self._dtype, self._number = like.dtype, scalar_for(self.value, like, path, fix)
        return backend_of(like).full([like], [self.shape_for(shape)], [self._number])[0]

    def entry(self, entry: Any, path: Path) -> Any:
        if not isinstance(entry, Entry):
            return self.array(entry, entry.shape, path)
        if not isinstance(entry, Node):
            return entry._filled(self, path)
        node = entry._dense_if_lazy()
        data = {key: self.entry(inner, (*path, key)) for key, inner in node._data.items()}
        names = resized(node._names, len(node._shape))
        if len(self.shape) != self.ndim:
            names = (None,) * len(self.shape) + names[self.ndim :]
        return node._derive(data, self.shape_for(node._shape), compact(names))


def filled(
    entry: Any, ndim: int, shape: Shape, value: Scalar, path: Path, keep: bool = False
) -> Any:
    """Return an entry like `entry`, with `shape` for its first `ndim` dimensions.

    Arrays hold `value`, nested tensors have empty parts, and unbatched arrays stay as they are.
    Non-tensor data holds None, unless it has one value for the whole batch and `keep` is set.
    """
    return _Fill(ndim, shape, value, keep).entry(entry, path)
