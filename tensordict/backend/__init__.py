"""The interface between containers and array libraries.

A *backend* is the object that tells containers how to handle the arrays of one library. A library
that follows the array API standard works with the base class `Backend` as it is. To add devices,
dtypes or faster operations, write a subclass, called an *adapter*. Register it with
`register_backend`, or with an entry point in the group `tensordict.backends`.
"""

from tensordict._errors import BackendError, DataLossError
from tensordict._plan.index import Index
from tensordict.backend._base import Backend
from tensordict.backend._blocks import MemoryBlock
from tensordict.backend._casts import check_casts
from tensordict.backend._columns import Groups
from tensordict.backend._default import get_default_backend, set_default_backend
from tensordict.backend._dtypes import check_lossless
from tensordict.backend._host import is_plain, numbers_to_numpy, overlaps_itself
from tensordict.backend._imports import when_imported
from tensordict.backend._mapping import MemoryMap
from tensordict.backend._memory import carrier
from tensordict.backend._registry import available_backends, get_backend, register_backend
from tensordict.backend._spans import any_overlap, overlaps_any

__all__ = [
    "Backend",
    "BackendError",
    "DataLossError",
    "Groups",
    "Index",
    "MemoryBlock",
    "MemoryMap",
    "any_overlap",
    "available_backends",
    "carrier",
    "check_casts",
    "check_lossless",
    "get_backend",
    "get_default_backend",
    "is_plain",
    "numbers_to_numpy",
    "overlaps_any",
    "overlaps_itself",
    "register_backend",
    "set_default_backend",
    "when_imported",
]
