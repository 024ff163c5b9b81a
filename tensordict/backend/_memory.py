"""The part of a backend that stores and shared memory need: arrays as plain bytes."""

from functools import lru_cache
from typing import Any

import numpy as np

from tensordict._errors import BackendError
from tensordict._typing import Array
from tensordict.backend._arrays import ArraySupport
from tensordict.backend._dtypes import itemsize
from tensordict.backend._mapping import MemoryMap

_IN_NUMPY = frozenset(np.dtype(code).name for code in "?bBhHiIqQefdgFDG")


@lru_cache(256)
def carrier(dtype: str) -> "np.dtype[Any]":
    """Return the NumPy dtype that holds the bits of the dtype called `dtype`.

    That is the dtype itself if NumPy has it, and otherwise the unsigned integer dtype of the same
    size.

    Example:
        >>> from tensordict.backend import carrier
        >>> carrier("bfloat16")
        dtype('uint16')
    """
    return np.dtype(dtype if dtype in _IN_NUMPY else f"u{itemsize(dtype)}")


class MemorySupport(ArraySupport):
    """Arrays in and out of host memory. See `Backend`."""

    maps_memory = False
    """Whether `from_memory` shares memory with its argument.

    If not, the entries of a memory-mapped store are converted each time that they are read.
    """

    def from_memory(self, host: Array, dtype: str) -> Array:
        """Return an array of the dtype called `dtype`, from the bits in the NumPy array `host`."""
        if dtype not in _IN_NUMPY:
            try:
                import ml_dtypes

                host = host.view(getattr(ml_dtypes, dtype))
            except (ImportError, AttributeError) as error:
                is_missing = isinstance(error, ImportError)
                fix = "Install ml_dtypes" if is_missing else "Use the torch backend"
                raise BackendError(f"The {self.name} backend has no {dtype}. {fix}.") from error
        return self.from_numpy(host, None, None if self.maps_memory else True)

    def to_memory(self, array: Array) -> Array:
        """Return the bits of an array as a NumPy array of the same shape. Its dtype may differ."""
        return self.to_numpy(array)

    def is_plain_memory(self, array: Array) -> bool:
        """Tell whether `to_memory` followed by `from_memory` restores `array` completely."""
        return False

    def mapping_of(self, array: Array) -> MemoryMap | None:
        """Return the mapped file or the shared memory that an array views, if any."""
        if not self.maps_memory or 0 in array.shape or not self.is_plain_memory(array):
            return None
        return MemoryMap.containing(self.address(array, False))

    def share_memory(self, arrays: list[Array]) -> bool:
        """Move arrays in place to the framework's own shared memory. Without any, return False."""
        return False
