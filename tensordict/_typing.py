"""Type aliases and the marker for arguments that were not given."""

from enum import Enum
from typing import TYPE_CHECKING, Any, TypeAlias

Array: TypeAlias = Any
"""An array of any backend. They share no base class."""

Scalar: TypeAlias = bool | int | float | complex
"""A Python number."""

Shape: TypeAlias = tuple[int, ...]
"""The sizes of some dimensions."""

Names: TypeAlias = tuple[str | None, ...]
Path: TypeAlias = tuple[str, ...]

if TYPE_CHECKING:
    NestedKey: TypeAlias = str | tuple["NestedKey", ...]
    """A string, or a tuple of keys that leads into nested containers."""
else:

    class _KeyCheck(type):
        def __instancecheck__(cls, value: object) -> bool:
            if isinstance(value, tuple):
                return len(value) > 0 and all(isinstance(part, cls) for part in value)
            return isinstance(value, str)

    class NestedKey(metaclass=_KeyCheck):
        """A string, or a tuple of keys that leads into nested containers.

        It is for annotations and `isinstance`, and has no instances of its own.
        """


DeviceType: TypeAlias = Any
"""A device object of any backend, its name, or the number of a CUDA device."""

IndexType: TypeAlias = Any
"""An integer, slice, None, ellipsis, list or array, or a tuple of those."""

SCALAR_TYPES = (bool, int, float, complex)


class _Missing(Enum):  # An enum, because torch.compile takes its members as constants.
    MISSING = 0

    def __repr__(self) -> str:
        return "<not given>"


MISSING: Any = _Missing.MISSING
NO_DEFAULT = MISSING
