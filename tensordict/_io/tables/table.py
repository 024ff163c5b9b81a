"""Building tables, and converting between nested keys and column names with a separator."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import EntryError
from tensordict._keys import MAX_DEPTH, show, to_key, too_deep
from tensordict._typing import Array, Path


def table_of(columns: dict[str, Any], rows: int) -> Node:
    """Make a table from entries, without validating them."""
    table = object.__new__(Node._plain_class)
    table._data, table._shape = columns, (rows,)
    return table


def objects_of(items: list[Any]) -> NonTensor:
    """Make a column of Python objects."""
    return NonTensor.column(items, (len(items),))


def widened(array: Array) -> Array:
    """Convert an array, without loss, to a built-in NumPy dtype in native byte order."""
    if array.dtype.type.__module__.startswith("ml_dtypes"):
        return array.astype(np.float32 if "float" in array.dtype.name else np.int8)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def leaves(table: Node, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the key path and the value of each entry that is not a container, at any depth."""
    for key, entry in table._data.items():
        if isinstance(entry, Node):
            yield from leaves(entry, (*path, key))
        else:
            yield (*path, key), entry


def assembled(columns: Iterable[tuple[Path, Any]], rows: int) -> Node:
    """Make a table with each column at its key path, or raise if two key paths conflict."""
    table = table_of({}, rows)
    for path, entry in columns:
        if len(path) > MAX_DEPTH:
            raise too_deep(path)
        node = table
        for depth, key in enumerate(path, 1):
            last = depth == len(path)
            if key in node._data and (last or not isinstance(node._data[key], Node)):
                raise ValueError(
                    f"Two columns need the key {to_key(path[:depth])!r}. Rename one of them."
                )
            node = node._data.setdefault(key, entry if last else table_of({}, rows))
    return table


def split(path: Path, separator: str | None) -> Path:
    """Split the first key of a column's path at `separator`, if one is given."""
    return path if separator is None else (*path[0].split(_checked(separator)), *path[1:])


def joined(table: Node, separator: str | None) -> dict[str, Any]:
    """Return the entries by column name, with nested keys joined by `separator`."""
    if separator is None:
        for key, entry in table._data.items():
            if isinstance(entry, Node):
                raise EntryError(
                    f"This format has no nested columns, and {show((key,))} is a container. "
                    "Pass separator='.' to join the keys."
                )
        return dict(table._data)
    paths: dict[str, Path] = {}
    for path, _ in leaves(table):
        name = _checked(separator).join(path)
        if paths.setdefault(name, path) != path:
            raise EntryError(
                f"Both {show(paths[name])} and {show(path)} would become the column {name!r}. "
                "Rename one, or choose another separator."
            )
    return {name: table._find(path) for name, path in paths.items()}


def _checked(separator: str) -> str:
    if not isinstance(separator, str) or not separator:
        raise ValueError(f"separator must be a string that is not empty, got {separator!r}.")
    return separator
