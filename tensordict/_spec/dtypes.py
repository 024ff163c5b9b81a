"""The dtypes that a spec can ask for: one by name, or any of a family."""

import re
from typing import Any

import numpy as np

from tensordict._entries.outline import OBJECT
from tensordict._errors import SpecError
from tensordict.backend._casts import native_dtype_name
from tensordict.backend._dtypes import STANDARD_DTYPES
from tensordict.backend._registry import backend_by_library

FAMILIES = {
    "floating": ("float", "bfloat"),
    "integer": ("int", "uint"),
    "signed integer": ("int",),
    "unsigned integer": ("uint",),
    "complex": ("complex",),
    "inexact": ("float", "bfloat", "complex"),
    "numeric": ("int", "uint", "float", "bfloat", "complex"),
}
"""How the names of each family's dtypes start."""

_NAMES = (*STANDARD_DTYPES, *FAMILIES, OBJECT)
_RARE_NAME = re.compile(
    r"float(0|96|128|[468]_e\w+)|complex(32|192|256)|u?int[1-7]|(qu?int|bits)\d\w*|key<\w+>"
)
_CLASSES: dict[type, str] = {
    bool: "bool",
    **dict.fromkeys((int, np.integer), "integer"),
    **dict.fromkeys((float, np.floating), "floating"),
    **dict.fromkeys((complex, np.complexfloating), "complex"),
    np.signedinteger: "signed integer",
    np.unsignedinteger: "unsigned integer",
    np.inexact: "inexact",
    np.number: "numeric",
    **dict.fromkeys((object, str, bytes, np.object_, np.str_, np.bytes_), OBJECT),
}


def to_dtype(dtype: Any) -> str:
    """Return the name of a user's dtype or family, or raise."""
    if isinstance(dtype, type) and dtype in _CLASSES:
        return _CLASSES[dtype]
    if isinstance(dtype, np.dtype) and dtype.kind in "OSUT":
        return OBJECT
    name = dtype if isinstance(dtype, str) else _native_name(dtype)
    if name in _NAMES or _RARE_NAME.fullmatch(name):
        return name
    from difflib import get_close_matches  # Slow to import.

    hints = [f" Did you mean {match!r}?" for match in get_close_matches(name, _NAMES, n=1)]
    raise SpecError(
        f"{dtype!r} is not a dtype. Use a name such as 'float32', a library's dtype, "
        f"{OBJECT!r} for non-tensor data, None for any, or one of {list(FAMILIES)}.{''.join(hints)}"
    )


def _native_name(dtype: Any) -> str:
    backend_by_library(dtype)  # A library without an adapter is only known from here on.
    try:
        return native_dtype_name(dtype) or str(dtype)
    except TypeError:  # One of NumPy's abstract classes.
        return str(dtype)


def dtype_fits(found: str, wanted: str | None) -> bool:
    """Tell whether the dtype named `found` is `wanted`, or of that family."""
    if wanted is None or found == wanted:
        return True
    return wanted in FAMILIES and found.startswith(FAMILIES[wanted])
