"""Opening a single file, whose arrays are parts of one mapping."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from tensordict._core.schema import Description
from tensordict._errors import RESTORE, MissingFileError, StoreError
from tensordict._io.checks import valid_shape
from tensordict._io.raw import DTYPE_NAME, Stored
from tensordict._io.records import find_classes
from tensordict._io.target import Target
from tensordict._plan.dims import numel
from tensordict._typing import Array
from tensordict.backend._builtin import REFERENCE
from tensordict.backend._dtypes import itemsize
from tensordict.backend._mapping import MemoryMap


@contextmanager
def interpreting(path: str, kind: str) -> Iterator[None]:
    """Report any error from parsing a file's metadata as a `StoreError` about a damaged file."""
    try:
        yield
    except StoreError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        reason = f"{type(error).__name__}: {str(error)[:200]}"
        raise StoreError(f"{path} is damaged, or is not {kind} ({reason}). {RESTORE}") from None


def open_file(path: str) -> IO[bytes]:
    """Open a file for reading."""
    if not os.path.isfile(path):
        raise MissingFileError(f"There is no file at {path}. Check the path.")
    return open(path, "rb")


def mapped(file: IO[bytes], path: str, is_shared: bool = False) -> Array:
    """Return all of an open file as a vector of bytes. Writes change the file only if shared."""
    size = os.fstat(file.fileno()).st_size
    if not size:
        return np.zeros(0, np.uint8)
    return MemoryMap.of_file(file.fileno(), size, os.path.realpath(path), is_shared).bytes()


def span(memory: Array, start: Any, stop: Any, what: str) -> Array:
    """Return a range of a file's bytes, named `what` in errors. Call this within `interpreting`."""
    if type(start) is not int or type(stop) is not int or not 0 <= start <= stop <= memory.size:
        raise ValueError(f"the data of {what} lies outside the file")
    return memory[start:stop]


def stored(memory: Array, dtype: Any, shape: Any, backend: Any = REFERENCE) -> Stored:
    """Describe the array that fills `memory` exactly. Call this within `interpreting`."""
    if not DTYPE_NAME.fullmatch(dtype) or not isinstance(backend, str):
        raise ValueError(f"the dtype {dtype[:40]!r} is unknown")
    array = Stored(memory, dtype, valid_shape(shape), backend)
    if memory.size != numel(array.shape) * itemsize(dtype):
        raise ValueError(f"{memory.size} bytes do not make a {dtype} array of shape {shape}")
    return array


def container(description: Description, path: str, target: Target, records: bool) -> Any:
    """Build the container that a single file describes. It has a device only if `target` does."""
    find_classes(description.schema, path, records)
    result = target.built(description)
    if target.device is None:
        for _, node in result._tree():
            node._device = None
    return result
