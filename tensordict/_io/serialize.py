"""Storing Python values: as JSON if they survive the round trip, and otherwise as a pickle."""

import pickle
from typing import Any

from tensordict._entries.base import kind_name
from tensordict._entries.json_column import JsonColumn
from tensordict._entries.values import LazyItems
from tensordict._errors import EntryError
from tensordict._keys import MAX_DEPTH, show
from tensordict._typing import Path

SHORT_TEXT = 1 << 20
"""The most bytes of JSON in a column that is read whole when its file is opened."""

_ATOMS = frozenset([str, float, bool, type(None)])


def is_json(value: Any, path: tuple[Any, ...], tuples: list[Any]) -> bool:
    """Tell whether a value survives a round trip through JSON, apart from its tuples.

    JSON turns tuples into lists, so the path of each tuple is appended to `tuples`. `with_tuples`
    uses those paths to restore them.
    """
    kind = type(value)
    if kind in _ATOMS:
        return True
    if kind is int:
        return bool(value.bit_length() < 4096)  # Python limits the digits of an int that it parses.
    if kind not in (list, tuple, dict) or len(path) > MAX_DEPTH:
        return False
    if kind is dict and not all(type(key) is str for key in value):
        return False
    if kind is dict or not _ATOMS.issuperset(map(type, value)):
        for key, item in value.items() if kind is dict else enumerate(value):
            if not is_json(item, (*path, key), tuples):
                return False
    if kind is tuple:
        tuples.append(path)  # Inner tuples come first, to be restored while this is still a list.
    return True


def json_column(items: list[Any] | LazyItems) -> JsonColumn | None:
    """Return strings, numbers and None as a column of JSON, or None if there are other values."""
    if isinstance(items, JsonColumn):
        return items
    values = items if isinstance(items, list) else list(items)
    is_flat = {*_ATOMS, int}.issuperset(map(type, values))
    return JsonColumn.of(values) if is_flat and is_json(values, (), []) else None


def long_column(items: list[Any] | LazyItems) -> JsonColumn | None:
    """Like `json_column`, but also return None for a column that is too short to need an index."""
    column = json_column(items)
    return column if column is not None and column.is_longer_than(SHORT_TEXT) else None


def cannot_store(item: Any, path: Path) -> EntryError:
    """Build the error for an `Opaque` item, which is an entry that no file format can hold."""
    return EntryError(
        f"Cannot write {show(path)}, which is {kind_name(item.entry)}, to a file. "
        "Remove it with exclude() before saving."
    )


def with_tuples(data: Any, paths: Any) -> Any:
    """Turn the lists at the paths that `is_json` collected back into tuples."""
    box = [data]
    for path in paths:
        holder, key = box, 0
        for step in path:
            holder, key = holder[key], step
        holder[key] = tuple(holder[key])
    return box[0]


def pickled(value: Any) -> bytes:
    """Pickle an entry's value. On an error, the caller adds the key with `at_key`."""
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise EntryError(
            f"The value cannot be pickled ({error}), so it cannot be saved. Use a value "
            "that can be pickled, or remove the entry with exclude()."
        ) from error
