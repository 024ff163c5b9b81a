"""Helpers for NumPy arrays, through which data passes from one backend to another."""

from typing import Any

import numpy as np

from tensordict._errors import DataLossError
from tensordict._typing import Array


def numbers_to_numpy(value: Any) -> Array:
    """Convert a number or nested lists of numbers to a NumPy array.

    Raises:
        DataLossError: If the values are integers that no integer dtype can hold.
    """
    array = np.asarray(value)
    # NumPy answers integers beyond 64 bits with objects, and a mix of signs with floats.
    if array.dtype.kind == "O" or (
        array.dtype.kind == "f"
        and array.size
        and np.abs(array).max() >= 2.0**63
        and all(isinstance(item, int) for item in np.asarray(value, dtype=object).flat)
    ):
        raise DataLossError(
            "No integer dtype can hold these values. Store them as non-tensor data."
        )
    return array


def is_plain(array: Array) -> bool:
    """Tell whether other libraries can share the memory of a NumPy array.

    That requires native byte order, aligned data, and strides that are non-negative multiples of
    the item size.
    """
    regular = all(step >= 0 and step % array.itemsize == 0 for step in array.strides)
    return bool(regular and array.flags.aligned and array.dtype.isnative)


def overlaps_itself(array: Array) -> bool:
    """Tell whether several elements of an array share one address, as after a broadcast.

    The array must have a `strides` attribute like NumPy's.
    """
    steps = zip(array.strides, array.shape)
    return bool(array.size) and any(step == 0 and size > 1 for step, size in steps)


def is_numeric(array: Array) -> bool:
    """Tell whether an array holds numbers, as opposed to NumPy's strings, dates or objects."""
    if not isinstance(array, np.ndarray):
        return True
    dtype = array.dtype
    return dtype.kind in "biufc" or dtype.type.__module__.startswith("ml_dtypes")
