"""The check for `strict=True`: the value to write must have exactly the keys of its target."""

from collections.abc import Mapping
from typing import Any

from tensordict._core.edit import Edit
from tensordict._core.lazy.pieces import cut
from tensordict._core.lazy.routes import route
from tensordict._core.near_misses import key_problems, listed
from tensordict._core.node import Node
from tensordict._core.write import Writer
from tensordict._entries.base import Entry, content, holds_objects
from tensordict._entries.rows import read_positions
from tensordict._errors import KeyMismatchError
from tensordict._keys import MAX_DEPTH, to_path, too_deep
from tensordict._plan.index import Index, whole
from tensordict._typing import Path


def check_same_keys(writer: Writer, rows: Any) -> None:
    """Raise unless `rows`, a result of `writer.lined_up`, has the keys of the writer's target."""
    if not _has_keys(rows):
        raise TypeError(
            f"strict=True compares keys, and a value of type {type(rows).__name__} has none. "
            "Pass a container or a dict, or drop strict to write one value into every array."
        )
    walk = _Comparison(writer.add)
    walk.compare(writer.root, rows, writer.index, (), in_stack=False)
    if walk.missing or walk.extra:
        raise KeyMismatchError(
            listed(
                "The rows do not have the keys of the container",
                key_problems(list(walk.missing), list(walk.extra)),
                "Give the rows exactly the container's keys, or drop strict=True.",
            )
        )


def _has_keys(value: Any) -> bool:
    return not value._is_non_tensor if isinstance(value, Node) else isinstance(value, Mapping)


def _by_first_key(source: Mapping[Any, Any]) -> dict[str, Any]:
    """Group a mapping by the first part of each key: `{("a", "b"): x}` becomes `{"a": {...}}`."""
    items: dict[str, Any] = {}
    for key, value in source.items():
        first, *rest = to_path(key)
        if rest:
            value = {tuple(rest): value}
        if first in items and _has_keys(items[first]) and _has_keys(value):
            paths = _leaves(items[first], ()) + _leaves(value, ())
            value = dict.fromkeys([path for path in paths if path])
        items[first] = value
    return items


def _leaves(value: Any, path: Path) -> list[Path]:
    """Return the paths of all that is in a user's value. An empty container is a leaf."""
    if len(path) > MAX_DEPTH:
        raise too_deep(path)
    found: list[Path] = []
    for level in _levels(value):
        for key, inner in level.items():
            found += _leaves(inner, (*path, key))
    return found or [path]


def _levels(value: Any) -> list[Mapping[str, Any]]:
    """Return the top-level items of a user's value: for a lazy stack, those of each member."""
    if not _has_keys(value):
        return [{}]
    if isinstance(value, Node):
        return [holder._data for holder in value._own_holders()]
    return [_by_first_key(value)]


class _Comparison:
    """One pass over a target and its rows, which pairs them as the write will."""

    def __init__(self, add: bool) -> None:
        self.add = add
        # Sets that keep their order. The members of a lazy stack report the same keys.
        self.missing: dict[Path, None] = {}
        self.extra: dict[Path, None] = {}

    def compare(self, node: Node, rows: Any, index: Index, path: Path, in_stack: bool) -> None:
        if node._members is not None:
            for member, own_index, piece in _for_members(node, rows, index, path):
                self.compare(member, piece, own_index, path, in_stack=True)
            return
        sketch = node._sketch()  # It may omit arrays, for which `get` below returns None.
        for given in _levels(rows):
            for key in node._data:
                entry = sketch.get(key)
                if isinstance(entry, Node):
                    inner = given.get(key)
                    # A record without batch dimensions keeps a dict as one object.
                    inner = content(inner) if holds_objects(inner) else inner
                    self.compare(entry, inner, index, (*path, key), in_stack)
                elif key not in given and self._is_needed(entry, in_stack):
                    self.missing[(*path, key)] = None
            for key in given:
                if key not in node._data:
                    self.extra.update(dict.fromkeys(_leaves(given[key], (*path, key))))

    def _is_needed(self, entry: Any, in_stack: bool) -> bool:
        """Tell whether omitting `entry` from the write would leave stale values in the rows."""
        if not isinstance(entry, Entry):
            return True
        if self.add and entry._holds_objects:
            return False
        # A constant of one member is still a value for each row of the whole stack.
        return entry._has_rows and (in_stack or not entry._is_constant)


def _for_members(stack: Node, rows: Any, index: Index, path: Path) -> list[tuple[Node, Index, Any]]:
    """Return the members that a write reaches, each with its index and its part of the rows."""
    if not read_positions(index):
        return [(stack._dense(), index, rows)]
    pieces, dims, shape = route(stack, index)
    values = [rows] * len(pieces)
    # Only a lazy stack can have other keys for each member.
    if pieces and _holds_stack(rows):
        values = cut(Edit(stack, rows).entry, stack, rows, shape, dims, path, fills=True)
    return [
        (member, own if isinstance(own, Index) else whole(member._shape), value)
        for (member, own), value in zip(pieces, values)
    ]


def _holds_stack(value: Any) -> bool:
    if isinstance(value, Node):
        return value._has_stacks()
    return isinstance(value, Mapping) and any(map(_holds_stack, value.values()))
