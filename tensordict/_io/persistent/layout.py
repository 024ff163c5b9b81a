"""The names and attributes with which containers and entries are stored in HDF5 and zarr."""

import re
from typing import Any

from tensordict._io.persistent.files import File
from tensordict._io.store.names import FORMAT
from tensordict._typing import Names, Shape

# PyTorch's tensordict reads and writes these attributes too.
LEVEL = "__tensordict__"
STACK, TEXT, ENCODED = "__tensordict_stack__", "__tensordict_str__", "__tensordict_non_tensor__"

# The values of "kind" in the attribute `%xp`. An item with a kind has version 2, and others have 1.
NESTED, UNBATCHED, LAZY_STACK = "nested", "unbatched", "stack"

# The arrays in the group of a nested tensor.
VALUES, SHAPES, OFFSETS = "values", "shapes", "offsets"

DRAFT = "%k-draft"
"""The temporary name of an item that will replace another once it is completely written."""

_UNSAFE = re.compile(r"[\x00/\\\ud800-\udfff]|^\.*$|^(zarr\.json|\.z\w+)$|^%k", re.IGNORECASE)


def name_for(file: File, key: str, taken: set[str]) -> str:
    """Return an unused name for a key in its group: the key itself, if the format allows that."""
    if not _UNSAFE.search(key) and len(key.encode()) <= 255 and file.folded(key) not in taken:
        return key
    number = len(taken)
    while f"%k{number}" in taken:
        number += 1
    return f"%k{number}"


def of_kind(kind: str) -> dict[str, Any]:
    """Return the `%xp` fields for an item of a kind that version 1 readers must reject."""
    return {"version": 2, "kind": kind}


def level_of(shape: Shape, names: Names | None, version: int = FORMAT) -> dict[str, Any]:
    """Return the attribute that records a group's batch size and dimension names."""
    level = {"batch_size": list(shape), "version": version}
    return {LEVEL: level if names is None else level | {"names": list(names)}}
