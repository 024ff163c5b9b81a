"""Python values in files: as JSON where that gives them back, and else as a pickle."""

import pickle
from typing import Any

from tensordict._errors import EntryError
from tensordict._keys import MAX_DEPTH

_ATOMS = frozenset([str, float, bool, type(None)])


def is_json(value: Any, path: tuple[Any, ...], tuples: list[Any]) -> bool:
    """Tell whether JSON keeps a value, apart from the tuples in it, whose paths are collected."""
    kind = type(value)
    if kind in _ATOMS or kind is int:
        return kind is not int or value.bit_length() < 4096
    if kind not in (list, tuple, dict) or len(path) > MAX_DEPTH:
        return False
    if kind is dict and not all(type(key) is str for key in value):
        return False
    if kind is dict or not _ATOMS.issuperset(map(type, value)):
        for key, item in value.items() if kind is dict else enumerate(value):
            if not is_json(item, (*path, key), tuples):
                return False
    if kind is tuple:
        tuples.append(path)  # After those inside it, which can then be replaced first.
    return True


def with_tuples(data: Any, paths: Any) -> Any:
    """Return parsed JSON with tuples again at the paths that `is_json` collected."""
    box = [data]
    for path in paths:
        holder, key = box, 0
        for step in path:
            holder, key = holder[key], step
        holder[key] = tuple(holder[key])
    return box[0]


def pickled(value: Any) -> bytes:
    """Return the pickle of an entry's value, or raise an error for `at_key`."""
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise EntryError(f"Its value cannot be pickled ({error}). Exclude it.") from error
