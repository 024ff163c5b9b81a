"""Element-wise updates of NumPy arrays that need little extra memory."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tensordict_numpy._like import Array

_BLOCK = 1 << 14
"""The number of elements to process at a time, so that temporary arrays stay in the cache."""


def ufunc_for(name: str) -> np.ufunc | None:
    """Return the ufunc that does the element-wise function `name`, if there is one."""
    # NumPy's `**` picks other kernels than `power` for some exponents.
    function = None if name == "pow" else vars(np).get(name)
    return function if isinstance(function, np.ufunc) else None


def may_fail_on_values(name: str, arrays: list[Array]) -> bool:
    """Tell whether an update can raise an error because of the values, and not just the dtypes."""
    if name == "pow" and any(x.dtype.kind in "iu" for x in arrays):
        return True  # An exponent may be negative.
    modes = set(np.geterr().values())
    if not modes <= {"ignore", "warn", "print"}:
        return True
    return "warn" in modes and any(
        action == "error" and issubclass(RuntimeWarning, category)
        for action, _, category, _, _ in warnings.filters
    )


def update_each(
    ufunc: np.ufunc | None, formula: Callable[..., Array], arrays: list[Array], *operands: Any
) -> None:
    """Update each array in place with `ufunc`, or with `formula` if there is no ufunc."""
    columns = [c if isinstance(c, list) else [c] * len(arrays) for c in operands]
    for row in zip(arrays, *columns):
        x = row[0]
        if not x.size:  # It may be read-only, and must still raise for a wrong dtype.
            x = x.copy()
        # With a strided `out`, the `negative` of NumPy 2.4 reads the wrong elements.
        if ufunc is not None and (ufunc is not np.negative or x.flags.forc):
            ufunc(*row, out=x, casting="unsafe")
        elif x.size <= _BLOCK or not x.flags.forc:  # Its blocks might share elements.
            x[...] = formula(*row)
        else:
            _update_in_blocks(formula, list(row))


def _update_in_blocks(formula: Callable[..., Array], row: list[Any]) -> None:
    places = [place for place, operand in enumerate(row) if isinstance(operand, np.ndarray)]
    access: Any = [["readwrite"]] + [["readonly"]] * (len(places) - 1)
    flags: Any = ["external_loop", "buffered"]
    with np.nditer([row[place] for place in places], flags, access, buffersize=_BLOCK) as blocks:
        for _ in blocks:
            for position, place in enumerate(places):
                row[place] = blocks[position]
            row[0][...] = formula(*row)
