"""Taking a result apart, so that two processes can compare theirs."""

import inspect
import numbers
import os
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

import tensordict

Leaves = dict[str, np.ndarray | str]


def list_children(value: Any) -> list[tuple[Any, Any]] | None:
    """Return the keys and the values in a collection, or None for a leaf."""
    if isinstance(value, tensordict.LazyStackedTensorDict):
        return list(enumerate(value.tensordicts))
    if type(value).__name__ == "NestedTensor":  # Ours, or torch's jagged one.
        return list(enumerate(value.unbind()))
    if isinstance(value, (list, tuple)):
        return list(enumerate(value))
    if isinstance(value, np.ndarray) and value.dtype.names:
        return [(name, value[name]) for name in value.dtype.names]
    if tensordict.is_tensor_collection(value) or hasattr(value, "keys"):
        return list(value.items())
    return None


def flatten(value: Any, to_numpy: Callable[[Any], np.ndarray], path: str = "") -> Leaves:
    """Return the arrays of a result and text for the rest, by paths that ignore key nesting."""
    if inspect.isclass(value) or inspect.isroutine(value):
        return {path: "a class or a function"}
    if isinstance(value, (tensordict.NonTensorData, tensordict.NonTensorStack)):
        value = value.tolist()
    children = list_children(value)
    if children is not None:
        leaves: Leaves = {}
        for key, child in children:
            leaves |= flatten(child, to_numpy, f"{path}.{key}" if path else str(key))
        return leaves
    if getattr(value, "is_meta", False):
        return {path: f"meta {value.dtype}{tuple(value.shape)}"}
    if isinstance(value, os.PathLike):
        return {path: "a path"}
    if isinstance(value, numbers.Number) or hasattr(value, "__array__") or hasattr(value, "dtype"):
        return {path: to_numpy(value)}
    return {path: str(value)}


def summarize(leaf: np.ndarray | str) -> tuple[str, int]:
    """Return what must be equal in two leaves, and a checksum of what may be only close."""
    if isinstance(leaf, str):
        return leaf, 0
    return f"{leaf.dtype}{leaf.shape}", zlib.crc32(leaf.tobytes())
