"""Choosing, moving and renaming keys. The leaves are shared, never copied."""

from collections.abc import Iterable
from typing import Any

from tensordict._core.edit import Edit, given_twice
from tensordict._core.node import Node
from tensordict._entries.base import Entry, holds_objects
from tensordict._keys import nested_dicts
from tensordict._ops.mapping import IsLeaf
from tensordict._typing import Path
from tensordict.backend._registry import BY_TYPE

Tree = dict[str, "Tree | None"]
"""A set of nested keys, as nested dicts. None selects an entry and everything inside it."""


def key_tree(paths: Iterable[Path]) -> Tree:
    """Convert paths to a `Tree`: `[("a", "b")]` becomes `{"a": {"b": None}}`."""
    tree: Tree = {}
    for path in paths:
        level: Tree | None = tree
        for key in path[:-1]:
            level = None if level is None else level.setdefault(key, {})
        if level is not None:
            level[path[-1]] = None
    return tree


def paths_in(tree: Tree) -> list[Path]:
    """Reverse `key_tree`."""
    return [
        (key, *rest)
        for key, inner in tree.items()
        for rest in ([()] if inner is None else paths_in(inner))
    ]


def _rekeyed(node: Node, data: dict[str, Any]) -> Node:
    """Return a container like `node` that holds `data`: some of its entries, perhaps renamed."""
    result = node._derive(data, node._shape, node._names)
    node._holding.lend(result)
    return result


def _blank(node: Node) -> Node:
    return node._derive({}, node._shape, node._names)


def emptied(node: Node) -> Any:
    """Return a container like `node` without entries. A lazy stack gets empty members."""
    return node._memberwise(_blank)


def share(source: Node, target: Node, path: Path) -> bool:
    """Add the entry at `path` of `source` to `target`, and return whether the entry exists.

    `target` must have started as `emptied(source)`.
    """
    if source._members is not None:
        pairs = zip(source._members, target._members or ())
        return {share(member, twin, path) for member, twin in pairs} == {True}
    key = path[0]
    entry = source._data.get(key)
    if len(path) > 1:
        if not isinstance(entry, Node):
            return False
        if key not in target._data:
            target._data[key] = emptied(entry)
        return share(entry, target._data[key], path[1:])
    if entry is not None:
        is_node = type(entry) not in BY_TYPE and isinstance(entry, Node)
        target._data[key] = entry._shallow() if is_node else entry
    return entry is not None


def excluded(node: Node, tree: Tree) -> Any:
    """Return a dense container without the keys in `tree`. Call it through `_memberwise`."""
    data = {**node._data}
    for key, inner in tree.items():
        if inner is None:
            data.pop(key, None)
    for key, entry in data.items():
        if type(entry) not in BY_TYPE and isinstance(entry, Node):
            data[key] = entry._memberwise(excluded, tree.get(key) or {})
    return _rekeyed(node, data)


def filtered(node: Node, non_tensor: bool) -> Any:
    """Like `excluded`, keeping either the non-tensor entries or all the other ones."""
    data = {}
    for key, entry in node._data.items():
        if isinstance(entry, Node):
            data[key] = entry._memberwise(filtered, non_tensor)
        elif holds_objects(entry) == non_tensor:
            data[key] = entry._unshared() if non_tensor else entry
    return _rekeyed(node, data)


def with_flat_keys(node: Node, separator: str, is_leaf: IsLeaf | None) -> Node:
    """Return a dense container with every leaf at the top, under its joined key."""
    flat: dict[str, Any] = {}
    _flatten_keys(node, node, "", separator, is_leaf, flat)
    return _rekeyed(node, flat)


def _flatten_keys(
    root: Node,
    node: Node,
    prefix: str,
    separator: str,
    is_leaf: IsLeaf | None,
    flat: dict[str, Any],
) -> None:
    for key, entry in node._dense_if_lazy()._data.items():
        name = prefix + key if prefix else key
        if type(entry) in BY_TYPE and name not in flat:
            flat[name] = entry
        elif isinstance(entry, Node) and not (is_leaf and is_leaf(type(entry))):
            _flatten_keys(root, entry, name + separator, separator, is_leaf, flat)
        elif name in flat:
            raise given_twice((name,), "Rename one of them, or use another separator.")
        elif isinstance(entry, Node):
            flat[name] = entry._shallow()
        else:
            flat[name] = entry._fitted(root._shape) if isinstance(entry, Entry) else entry


def _by_path(node: Node, prefix: Path, found: dict[Path, Any]) -> dict[Path, Any]:
    """Add every entry at any depth, each container after its own entries."""
    for key, entry in node._data.items():
        path = (*prefix, key)
        if type(entry) not in BY_TYPE and isinstance(entry, Node):
            _by_path(entry, path, found)
        found[path] = entry
    return found


def keyed_back(result: Any, source: Any, separator: str, nest: bool) -> Any:
    """Undo `flatten_keys` or `unflatten_keys` at the end of a `with` block.

    An entry that `source` has gets its original key back. The key of a new entry is split at
    `separator` if `nest` is true, and joined otherwise.
    """
    if result._members is not None:
        pairs = zip(result._members, source._members, strict=True)
        return result._restacked([keyed_back(*pair, separator, nest) for pair in pairs])
    paths = {separator.join(path): path for path in _by_path(source, (), {})}
    entries = {}
    for own, entry in _by_path(result, (), {}).items():
        if not isinstance(entry, Node):
            name = separator.join(own)
            path = paths.get(name) or (tuple(name.split(separator)) if nest else (name,))
            entries[path] = entry
    keyed = result._plain({}, result._shape, result._names)
    return keyed.update(nested_dicts(entries))


def with_nested_keys(node: Node, separator: str) -> Node:
    """Return a dense container with the keys that hold `separator` split into nested ones."""
    root = node._shallow()
    # Consecutive keys usually have the same parent, so group them and look it up once.
    runs: list[tuple[Path, dict[str, Any]]] = []
    for key in [key for key in root._data if separator in key]:
        path = tuple(key.split(separator))
        if not runs or runs[-1][0] != path[:-1]:
            runs.append((path[:-1], {}))
        runs[-1][1][path[-1]] = root._data.pop(key)
    with Edit(root, None) as edit:
        edit.placer.keep_backends()
        for parent, entries in runs:
            holder, _, _ = edit.descend(root, (*parent, next(iter(entries))), ())
            is_dense = holder._members is None
            unsettled = edit.placer.unsettled(holder, entries) if is_dense else entries
            for key, entry in entries.items():
                if key not in unsettled and key not in holder._data:
                    holder._bind(key, entry)
                elif root._find((*parent, key)) is None:
                    edit.set(root, (*parent, key), entry)
                else:
                    raise given_twice(
                        (*parent, key), "Rename one of them, or use another separator."
                    )
    return root


def check_separator(separator: str) -> None:
    if not isinstance(separator, str) or not separator:
        raise ValueError(f"The separator must be a non-empty string, got {separator!r}.")
