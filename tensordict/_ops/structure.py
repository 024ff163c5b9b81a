"""Choosing, moving and renaming keys. The leaves are shared, never copied."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from tensordict._core.edit import Edit, given_twice
from tensordict._core.node import Node, Public
from tensordict._core.resize import resize
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import BadKeyError
from tensordict._keys import nested_dicts, show, to_path
from tensordict._ops.blocks import reversible
from tensordict._ops.mapping import IsLeaf
from tensordict._plan.dims import to_names, to_shape
from tensordict._typing import MISSING, NestedKey, Path
from tensordict.backend._devices import to_device
from tensordict.backend._registry import BY_TYPE

Tree = dict[str, "Tree | None"]
"""Keys by their parts. None stands for a whole entry."""


def _tree_of(paths: Iterable[Path]) -> Tree:
    tree: Tree = {}
    for path in paths:
        level: Tree | None = tree
        for key in path[:-1]:
            level = None if level is None else level.setdefault(key, {})
        if level is not None:
            level[path[-1]] = None
    return tree


def _emptied(node: Node) -> Any:
    if node._members is not None:
        return node._restacked([_emptied(member) for member in node._members])
    return node._derive({}, node._shape, node._names)


def _share(source: Node, target: Node, path: Path) -> bool:
    """Give `target`, which began as `_emptied(source)`, an entry. Tell whether there is one."""
    if source._members is not None:
        pairs = zip(source._members, target._members or ())
        return {_share(member, twin, path) for member, twin in pairs} == {True}
    key = path[0]
    entry = source._data.get(key)
    if len(path) > 1:
        if not isinstance(entry, Node):
            return False
        if key not in target._data:
            target._data[key] = _emptied(entry)
        return _share(entry, target._data[key], path[1:])
    if entry is not None:
        is_node = type(entry) not in BY_TYPE and isinstance(entry, Node)
        target._data[key] = entry._shallow() if is_node else entry
    return entry is not None


def _excluded(node: Node, tree: Tree) -> Any:
    if node._members is not None:
        return node._restacked([_excluded(member, tree) for member in node._members])
    data = {**node._data}
    for key, inner in tree.items():
        if inner is None:
            data.pop(key, None)
    for key, entry in data.items():
        if type(entry) not in BY_TYPE and isinstance(entry, Node):
            data[key] = _excluded(entry, tree.get(key) or {})
    return node._derive(data, node._shape, node._names)


def _filtered(node: Node, non_tensor: bool) -> Any:
    """Return the containers, with either their non-tensor entries or all their other ones."""
    if node._members is not None:
        return node._restacked([_filtered(member, non_tensor) for member in node._members])
    data = {}
    for key, entry in node._data.items():
        if isinstance(entry, Node):
            data[key] = _filtered(entry, non_tensor)
        elif (type(entry) is NonTensor) == non_tensor:
            data[key] = entry.copy() if non_tensor else entry
    return node._derive(data, node._shape, node._names)


def _flatten(
    root: Node,
    node: Node,
    prefix: str,
    separator: str,
    is_leaf: IsLeaf | None,
    flat: dict[str, Any],
) -> None:
    for key, entry in (node if node._members is None else node._dense())._data.items():
        name = prefix + key if prefix else key
        if type(entry) in BY_TYPE and name not in flat:
            flat[name] = entry
        elif isinstance(entry, Node) and not (is_leaf and is_leaf(type(entry))):
            _flatten(root, entry, name + separator, separator, is_leaf, flat)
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


def _keyed_back(result: Any, source: Any, separator: str, nest: bool) -> Any:
    """Give each entry the key that it has in `source`, and a new one a nested or a flat key."""
    if result._members is not None:
        pairs = zip(result._members, source._members, strict=True)
        return result._restacked([_keyed_back(*pair, separator, nest) for pair in pairs])
    paths = {separator.join(path): path for path in _by_path(source, (), {})}
    entries = {}
    for own, entry in _by_path(result, (), {}).items():
        if not isinstance(entry, Node):
            name = separator.join(own)
            path = paths.get(name) or (tuple(name.split(separator)) if nest else (name,))
            entries[path] = entry
    keyed: Any = result._derive({}, result._shape, result._names, Public.dense)
    return keyed.update(nested_dicts(entries))


def _unflatten(root: Node, separator: str) -> None:
    """Move the entries of a dense container whose keys hold `separator` into nested ones."""
    # Neighbours usually go to one container, which is then found and consulted once.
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


def _check_separator(separator: str) -> None:
    if not isinstance(separator, str) or not separator:
        raise ValueError(f"The separator must be a non-empty string, got {separator!r}.")


class StructureOps(Node):
    """The methods that rearrange keys."""

    def _each(self, function: Callable[[Any], Any]) -> Self:
        """Apply a function to the members of a lazy stack."""
        return self._restacked([function(member) for member in self._members or ()])

    def select(
        self,
        *keys: NestedKey,
        inplace: bool = False,
        strict: bool = True,
        as_tensordict: bool = False,
    ) -> Self:
        """Return a container with only the entries at `keys`.

        Args:
            keys: The key of a nested container keeps all of it.
            inplace: Remove the other entries from this container, and return it.
            strict: Raise if a key is missing.
            as_tensordict: Give a plain `TensorDict` for a typed record.

        Example:
            >>> td = TensorDict(a=np.zeros(1), b={"c": np.zeros(1), "d": np.zeros(1)})
            >>> list(td.select("a", ("b", "d")).keys(True, True))
            ['a', ('b', 'd')]
        """
        result: Self = _emptied(self)
        for key in keys:
            path = (key,) if type(key) is str else to_path(key)
            if not _share(self, result, path) and strict:
                self._holder(path, "Use one of them, or pass strict=False.")
        if as_tensordict:
            if inplace:
                raise ValueError("as_tensordict gives a new container. Drop inplace=True.")
            dense = result._dense()
            return dense._derive(dense._data, dense._shape, dense._names, Public.dense)
        return self._become(result) if inplace else result

    def exclude(self, *keys: NestedKey, inplace: bool = False) -> Self:
        """Return a container without the entries at `keys`. Missing keys are ignored."""
        result: Self = _excluded(self, _tree_of([to_path(key) for key in keys]))
        return self._become(result) if inplace else result

    def filter_non_tensor_data(self) -> Self:
        """Return a container without the non-tensor entries."""
        result: Self = _filtered(self, non_tensor=False)
        return result

    filter_non_tensor = filter_non_tensor_data

    def empty(
        self,
        recurse: bool = False,
        *,
        batch_size: Iterable[int] | int | None = None,
        device: Any = MISSING,
        names: Iterable[str | None] | None = None,
    ) -> Self:
        """Return a container like this one that has no arrays.

        Args:
            recurse: Keep the nested containers and the non-tensor data.
            batch_size: Replaces this container's.
            device: Replaces this container's. None gives no device.
            names: Replace this container's.
        """
        result: Self = _filtered(self, non_tensor=True) if recurse else _emptied(self)
        if batch_size is not None:
            resize(result, to_shape(batch_size))
        if names is not None:
            result._rename(to_names(names, result._shape))
        if device is not MISSING:
            for _, node in result._tree():
                node._device = to_device(device)
        return result

    def rename_key_(self, old_key: NestedKey, new_key: NestedKey, safe: bool = False) -> Self:
        """Move an entry to another key, and return `self`.

        An entry at `new_key` is replaced, unless `safe` is set, which makes that an error.
        """
        old, new = to_path(old_key), to_path(new_key)
        holder = self._holder(old)
        holder._check_unlocked(old)
        if old == new:
            return self
        if safe and new[: len(old)] != old and self._find(new) is not None:
            raise BadKeyError(
                f"Cannot rename {show(old)}: {show(new)} exists. "
                "Choose another key, or pass safe=False to replace it."
            )
        with Edit(self, None) as edit:
            edit.move(holder, old, new)
        return self

    def flatten_keys(
        self, separator: str = ".", inplace: bool = False, is_leaf: IsLeaf | None = None
    ) -> Self:
        """Return a container with every leaf at the top, under its joined key.

        Args:
            separator: Joins the parts of a key. Keys that become equal are an error.
            inplace: Change this container, and return it.
            is_leaf: Keeps whole the nested containers whose class passes.

        Example:
            >>> list(TensorDict(next={"obs": np.zeros(1)}).flatten_keys().keys())
            ['next.obs']
        """
        _check_separator(separator)
        if self._members is not None:
            result = self._each(lambda member: member.flatten_keys(separator, False, is_leaf))
        else:
            flat: dict[str, Any] = {}
            _flatten(self, self, "", separator, is_leaf, flat)
            result = self._derive(flat, self._shape, self._names)
        result = self._become(result) if inplace else result
        return reversible(self, result, _keyed_back, separator, True)

    def unflatten_keys(self, separator: str = ".", inplace: bool = False) -> Self:
        """Return a container with the top-level keys split into nested ones at `separator`."""
        _check_separator(separator)
        if self._members is not None:
            result = self._each(lambda member: member.unflatten_keys(separator))
        else:
            result = self._shallow()
            _unflatten(result, separator)
        result = self._become(result) if inplace else result
        return reversible(self, result, _keyed_back, separator, False)
