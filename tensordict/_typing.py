"""Type aliases and the marker for arguments that were not given."""

from enum import Enum
from typing import TYPE_CHECKING, Any, TypeAlias

Array: TypeAlias = Any
"""An array of any backend, such as a `numpy.ndarray`, a `torch.Tensor` or a `jax.Array`.

These classes have no common base class, so type checkers see this alias as `Any`.
"""

Scalar: TypeAlias = bool | int | float | complex
"""A Python number or bool."""

Shape: TypeAlias = tuple[int, ...]
"""The shape of an array or a batch, with one size for each dimension."""

Names: TypeAlias = tuple[str | None, ...]
"""The name of each batch dimension, with None for an unnamed dimension."""

Path: TypeAlias = tuple[str, ...]
"""A key as a flat tuple of strings, with one string for each level of nesting."""

if TYPE_CHECKING:
    NestedKey: TypeAlias = str | tuple["NestedKey", ...]
    """The key of an entry, such as `"obs"`, or `("next", "obs")` for a nested entry."""
else:

    class _KeyCheck(type):
        def __instancecheck__(cls, value: object) -> bool:
            if isinstance(value, tuple):
                return len(value) > 0 and all(isinstance(part, cls) for part in value)
            return isinstance(value, str)

    class NestedKey(metaclass=_KeyCheck):
        """The key of an entry, such as `"obs"`, or `("next", "obs")` for a nested entry.

        Use this class in annotations and in `isinstance` checks. Do not instantiate it.
        """


DeviceType: TypeAlias = Any
"""A device object of any backend, a name such as "cuda:0", or the number of a CUDA device."""

IndexType: TypeAlias = Any
"""An index into the batch: an integer, slice, None, `...`, list or array, or a tuple of these."""

SCALAR_TYPES = (bool, int, float, complex)


class _Missing(Enum):  # An enum, because torch.compile takes its members as constants.
    MISSING = 0

    def __repr__(self) -> str:
        return "<not given>"


MISSING: Any = _Missing.MISSING
"""The default of an argument for which None is a meaningful value."""

NO_DEFAULT = MISSING
