"""Entries as raw bytes, which is how every binary format writes them."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensordict._entries.on_disk import OnDisk
from tensordict._plan.dims import numel
from tensordict._plan.index import plan_index
from tensordict._typing import Array, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import itemsize
from tensordict.backend._mapping import MemoryMap
from tensordict.backend._memory import carrier
from tensordict.backend._registry import backend_of

DTYPE_NAME = re.compile(
    r"bool|u?int(2|4|8|16|32|64)|b?float(16|32|64|128)|complex(32|64|128|256)"
    r"|float[468]_\w+|bits(8|16|1x8|2x4|4x2)"
)

_CHUNK = 16 << 20


class Raw(NamedTuple):
    """An array of any backend, in memory or on disk, that is about to be stored.

    Attributes:
        array: The array or the `OnDisk` entry. None stands for zeros.
        dtype: The name of its dtype.
        shape: Its shape.
        backend: Its backend. For an `OnDisk` entry, this is the backend that reading converts to.
    """

    array: Any
    dtype: str
    shape: Shape
    backend: Backend

    @classmethod
    def of(cls, array: Any) -> "Raw":
        """Wrap one of the buffers that `describe` returns."""
        if isinstance(array, OnDisk):
            backend, dtype = array.backend, dtype_of(array.like())
        else:
            backend, dtype = None, dtype_of(array)
        if not DTYPE_NAME.fullmatch(dtype):
            raise TypeError(f"Arrays of dtype {dtype} cannot be stored. Convert them to numbers.")
        return cls(array, dtype, tuple(array.shape), backend or backend_of(array))

    @property
    def nbytes(self) -> int:
        """The total size of the elements, in bytes."""
        return numel(self.shape) * itemsize(self.dtype)

    @property
    def held(self) -> Array | None:
        """The array itself, or the mapped array that an `OnDisk` entry reads from, or None."""
        array = self.array.source if type(self.array) is OnDisk else self.array
        return None if isinstance(array, OnDisk) else array

    def mapping(self) -> MemoryMap | None:
        """Return the file or the shared memory that the array views, if any."""
        array = self.held
        return None if array is None else backend_of(array).mapping_of(array)

    def is_all_of(self, mapping: MemoryMap) -> bool:
        """Tell whether the array, which is a view of `mapping`, covers all of it contiguously."""
        return self.nbytes == mapping.size and backend_of(self.held).is_contiguous(self.held)

    def chunks(self) -> Iterator[Array]:
        """Yield the elements as row-major, little-endian bytes, some megabytes at a time."""
        if self.array is None:
            zeros = np.zeros(min(self.nbytes, _CHUNK), np.uint8)
            yield from (zeros[: self.nbytes - at] for at in range(0, self.nbytes, _CHUNK))
            return
        if self.nbytes:
            for items in blocks(self.shape, itemsize(self.dtype)):
                yield self.read(items)

    def read(self, items: list[Any]) -> Array:
        """Return the elements at a basic index, as row-major, little-endian bytes."""
        index = plan_index(self.shape, items)
        if isinstance(self.array, OnDisk):
            host = self.array.read(index)
        else:
            backend = backend_of(self.array)
            block = backend.index([self.array], index)[0] if items else self.array
            host = backend.to_memory(block)
        ordered = host.dtype.newbyteorder("<") if host.dtype.byteorder == ">" else host.dtype
        return np.ascontiguousarray(host, ordered).reshape(-1).view(np.uint8)

    def copy_to(self, memory: Array) -> None:
        """Write the elements to the start of a NumPy vector of bytes."""
        at = 0
        for chunk in self.chunks():
            memory[at : at + chunk.size] = chunk
            at += chunk.size


class Stream(NamedTuple):
    """Bytes that are generated in chunks as they are written. A writer can use it like a `Raw`."""

    nbytes: int
    chunks: Callable[[], Iterable[Any]]

    @property
    def dtype(self) -> str:
        """The dtype of the bytes, seen as an array."""
        return "uint8"

    @property
    def shape(self) -> Shape:
        """The shape of the bytes, seen as an array."""
        return (self.nbytes,)


class Stored(NamedTuple):
    """An array in an open file. A format's reader returns these as the buffers of a description.

    Attributes:
        memory: A NumPy vector of its bytes, which is mapped if possible.
        dtype: The name of its dtype.
        shape: Its shape.
        backend: The name of the backend that it was saved from.
    """

    memory: Array
    dtype: str
    shape: Shape
    backend: str

    def host(self) -> Array:
        """Return the data as a NumPy array of this shape. See `typed` for its dtype."""
        return typed(self.memory, self.dtype, self.shape)


def blocks(shape: Shape, width: int) -> Iterator[list[Any]]:
    """Yield basic indices that cover `shape` in order, each of at most `_CHUNK` bytes."""
    row = numel(shape[1:]) * width
    if not shape or shape[0] * row <= _CHUNK:
        yield []
    elif row <= _CHUNK:
        yield from ([slice(at, at + _CHUNK // row)] for at in range(0, shape[0], _CHUNK // row))
    else:
        yield from ([at, *rest] for at in range(shape[0]) for rest in blocks(shape[1:], width))


def typed(memory: Array, dtype: str, shape: Shape) -> Array:
    """View a vector of bytes as `dtype`, or as unsigned integers if NumPy lacks that dtype."""
    return memory.view(carrier(dtype)).reshape(shape)
