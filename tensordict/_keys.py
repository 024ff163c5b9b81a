"""Nested keys. Users write strings or tuples; inside, a key is a flat tuple called a path."""

from collections.abc import Iterable
from typing import Any

from tensordict._errors import (
    BackendError,
    BadKeyError,
    DataLossError,
    EntryError,
    KeyMismatchError,
    KeyThroughLeafError,
    NoElementsError,
    ShapeError,
)
from tensordict._typing import NestedKey, Path, Shape

MAX_DEPTH = 100


def as_path(key: object, depth: int = 0) -> Path | None:
    """Return the path that `key` spells, or None if it is not a key."""
    if isinstance(key, str):
        return (key,)
    if not isinstance(key, tuple) or len(key) == 0:  # See `_plan.index` for why not `not`.
        return None
    for part in key:
        if not isinstance(part, str):
            break
    else:
        return key
    if depth > MAX_DEPTH:
        raise too_deep(())
    path: Path = ()
    for part in key:
        inner = as_path(part, depth + 1)
        if inner is None:
            return None
        path += inner
    return path


def to_path(key: object) -> Path:
    """Return the path that `key` spells, or raise."""
    path = (key,) if type(key) is str else as_path(key)
    if path is None:
        raise BadKeyError(
            f"{key!r} is not a key. Use a string, or a tuple of strings for a nested entry."
        )
    return path


def to_key(path: Path) -> NestedKey:
    """Return a path as users write it."""
    return path[0] if len(path) == 1 else path


def nested_dicts(leaves: dict[Path, Any]) -> dict[Any, Any]:
    """Return values by path as nested dicts, which `update` takes a container at a time.

    Where one path continues another, the later one keeps a tuple as its key. `update` then meets
    both values, in their order.
    """
    tree: dict[Any, Any] = {}
    for path, value in leaves.items():
        level, depth = tree, 0
        for key in path[:-1]:
            if key not in level:
                level[key] = {}
            elif type(level[key]) is not dict:
                break
            level, depth = level[key], depth + 1
        key = path[depth]
        level[path[depth:] if key in level else key] = value
    return tree


def show(path: Path) -> str:
    """Name an entry in a message."""
    return f"entry {to_key(path)!r}" if path else "the container"


def missing_key(path: Path, present: Iterable[str], fix: str = "") -> BadKeyError:
    """Build the error for a path whose last part is not among `present`."""
    keys = sorted(present)
    listed = ", ".join(repr(key) for key in keys[:20]) + (", ..." if len(keys) > 20 else "")
    error = BadKeyError(
        f"Key {to_key(path)!r} not found: {show(path[:-1])} has the keys [{listed}]. "
        + (fix or "Use one of them, or set the key first.")
    )
    error._sought = (path, keys)
    return error


def through_leaf(leaf: Path, path: Path) -> KeyThroughLeafError:
    """Build the error for a `path` that continues past `leaf`."""
    return KeyThroughLeafError(
        f"Key {to_key(path)!r} leads through {show(leaf)}, which is not a container. "
        "Use another key, or remove that entry first."
    )


def misfit(path: Path, shape: Shape, batch: Shape) -> ShapeError:
    """Build the error for an entry whose shape does not start with the batch size."""
    return ShapeError(
        f"Batch dimension mismatch: {show(path)} has shape {list(shape)}, which does not start "
        f"with the batch size {list(batch)}. Reshape the value, or change batch_size."
    )


def too_deep(path: Path) -> ShapeError:
    """Build the error for nesting beyond `MAX_DEPTH`."""
    return ShapeError(
        f"Containers nest at most {MAX_DEPTH} levels deep, and {show(path[:1])} goes deeper. "
        "Flatten the data, and check that it does not contain itself."
    )


def at_key(error: Exception, path: Path, fix: str = "") -> Exception:
    """Return `error` as one that names its entry, with the same type on every backend.

    Applying it again, further from the leaf, extends the path.
    """
    inner, reason = getattr(error, "_about", ((), str(error).strip()))
    kind: Any = DataLossError if isinstance(error, OverflowError) else EntryError
    if isinstance(error, (BackendError, NoElementsError, ShapeError)):
        kind = type(error)
    if fix:
        reason = f"{reason.rstrip('.')}. {fix}"
    named: Exception = kind(f"In {show(path + inner)}: {reason}")
    named._about = (path + inner, reason)  # type: ignore[attr-defined]
    return named


ENTRY_FAULTS = (RuntimeError, TypeError, ValueError, OverflowError)
"""What array libraries raise when an operation does not suit an array."""


def unravel_key_to_tuple(key: object) -> Path:
    """Return a key as a flat tuple, which is empty if it is not a key."""
    return as_path(key) or ()


def unravel_key(key: NestedKey) -> NestedKey:
    """Return a key as a string or a flat tuple, which is empty if a part is not a string."""
    if isinstance(key, str):
        return key
    if not isinstance(key, tuple):
        raise KeyMismatchError(f"{key!r} is not a key. Use a string, or a tuple of strings.")
    return to_key(as_path(key) or ())


def unravel_key_list(keys: list[NestedKey] | tuple[NestedKey, ...]) -> list[NestedKey]:
    """Return each of some keys as a string or a flat tuple."""
    if not isinstance(keys, (list, tuple)):
        raise TypeError(f"Expected a list or a tuple of keys, got {keys!r}.")
    unraveled = []
    for key in keys:
        path = as_path(key)
        if path is None:
            raise KeyMismatchError(f"{key!r} is not a key. Use a string, or a tuple of strings.")
        unraveled.append(to_key(path))
    return unraveled
