"""Telling lists of numbers from lists of other things."""

from typing import Any

import numpy as np

from tensordict._errors import ShapeError
from tensordict._keys import MAX_DEPTH
from tensordict._typing import SCALAR_TYPES, Shape

_NUMBERS = frozenset(SCALAR_TYPES)


def is_number(value: Any) -> bool:
    """Tell whether a value is a Python or NumPy number. An enum member or a duration is not."""
    if type(value) in _NUMBERS:
        return True
    return isinstance(value, (np.number, np.bool_)) and not isinstance(value, np.timedelta64)


def numeric_shape(value: Any, depth: int = 0) -> Shape | None:
    """Return the shape of a number or of rectangular nested lists of numbers, else None."""
    if is_number(value):
        return ()
    if type(value) not in (list, tuple):
        return None
    if not value:
        return (0,)
    if depth > MAX_DEPTH:
        raise ShapeError(
            f"Lists nest at most {MAX_DEPTH} levels deep, and this one goes deeper. Check that it "
            "does not contain itself, or store it as one object with NonTensorData."
        )
    inner = numeric_shape(value[0], depth + 1)
    if inner is None:
        return None
    if inner or not {type(item) for item in value} <= _NUMBERS:
        for item in value:
            if numeric_shape(item, depth + 1) != inner:
                return None
    return (len(value), *inner)
