"""Reading a spec as users write it, and writing it back in that form."""

from collections.abc import Iterable, Mapping
from typing import Any

from tensordict._core.node import Node
from tensordict._errors import SpecError
from tensordict._keys import MAX_DEPTH, as_path, to_key
from tensordict._spec.entry import SpecEntry
from tensordict._typing import Path


def parse(items: Iterable[tuple[Any, Any]], path: Path) -> dict[str, SpecEntry]:
    """Return the entries for the keys and values of one level, which is at `path`."""
    if len(path) > MAX_DEPTH:
        raise SpecError(f"A spec nests at most {MAX_DEPTH} levels deep. Flatten it.")
    spellings: dict[str, list[Any]] = {}
    for key, value in items:
        own = as_path(key)
        if own is None:
            raise SpecError(f"{key!r} is not a key. Use a string, or a tuple of strings.")
        spellings.setdefault(own[0], []).append({own[1:]: value} if len(own) > 1 else value)
    return {key: _entry(values, (*path, key)) for key, values in spellings.items()}


def has_items(value: Any) -> bool:
    """Tell whether a value is a spec or a dict. A container is a mapping too, but of data."""
    return isinstance(value, (Mapping, SpecEntry._spec_class)) and not isinstance(value, Node)


def _entry(values: list[Any], path: Path) -> SpecEntry:
    """Return the entry for all that was given under one key."""
    if all(has_items(value) for value in values):
        return SpecEntry((), parse([item for value in values for item in value.items()], path))
    value, name = values[0], repr(to_key(path))
    if len(values) > 1:
        raise SpecError(f"The spec has the key {name} twice. Give it once.")
    if isinstance(value, SpecEntry):
        return value
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        given = repr(value) if isinstance(value, (tuple, list, str)) else type(value).__name__
        raise SpecError(
            f"{name} needs a pair (shape, dtype), a Spec.Entry, a dict or a Spec, got {given}. "
            "To describe data, use Spec.of."
        )
    shape, dtype = value
    if has_items(dtype):
        dtype = parse(dtype.items(), path)
    try:
        return SpecEntry(shape, dtype)
    except SpecError as error:
        raise SpecError(f"In {name}: {error}") from None


def shortest(entry: SpecEntry) -> Any:
    """Return just the nested `Spec` if the entry adds no shape or flag, and else the entry."""
    is_plain = entry._nested is not None and not entry.shape and not entry.optional
    return entry._nested if is_plain else entry


def written(entries: Mapping[str, SpecEntry]) -> dict[str, Any]:
    """Return the dict that a user would write for some entries."""
    return {key: _written(entry) for key, entry in entries.items()}


def _written(entry: SpecEntry) -> Any:
    if entry._flags:
        return entry
    if entry._nested is None:
        return entry.shape, entry.dtype
    inner = written(entry._nested._entries)
    return (entry.shape, inner) if entry.shape else inner
