"""Selecting, renaming, flattening and splitting keys."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from tensordict._core.edit import Edit, given_twice
from tensordict._core.node import Node
from tensordict._core.resize import resize
from tensordict._errors import BadKeyError
from tensordict._keys import show, to_path
from tensordict._methods.dict_api import DictMethods
from tensordict._ops.blocks import reversible
from tensordict._ops.mapping import IsLeaf, is_leaf_nontensor
from tensordict._ops.nesting import as_tree, from_pytree
from tensordict._ops.structure import (
    check_separator,
    emptied,
    excluded,
    filtered,
    key_tree,
    keyed_back,
    share,
    with_flat_keys,
    with_nested_keys,
)
from tensordict._plan.dims import to_names, to_shape
from tensordict._typing import MISSING, NestedKey, Path
from tensordict.backend._devices import to_device
from tensordict.backend._registry import BY_TYPE

KeySet = Iterable[NestedKey] | Mapping[NestedKey, NestedKey] | Callable[[Path, Any], bool]


def _pruned(node: Node, only: list[Path] | None = None, path: Path = ()) -> Any:
    """Return `node` without its empty containers, or those of them on the way to `only`."""
    return node._memberwise(_pruned_dense, only, path)


def _pruned_dense(node: Node, only: list[Path] | None, path: Path) -> Node:
    data = {**node._data}
    for key, entry in node._data.items():
        if type(entry) in BY_TYPE or not isinstance(entry, Node):
            continue
        here = (*path, key)
        if only is None or any(p[: len(here)] == here for p in only):
            data[key] = inner = _pruned(entry, only, here)
            if not inner._data and inner.is_empty():
                del data[key]
    return node._derive(data, node._shape, node._names)


def _count_entries(node: Node) -> int:
    """Count the entries at any depth, containers included."""
    held = node._contents()
    count = len(held)
    for entry in held:
        if type(entry) not in BY_TYPE and isinstance(entry, Node):
            count += _count_entries(entry)
    return count


def _place(node: Node, entries: list[tuple[Path, Any]]) -> None:
    """Store entries that came from the same container, under keys that must be free."""
    with Edit(node, None) as edit:
        edit.placer.keep_backends()
        for path, entry in entries:
            if node._find(path) is not None:
                raise given_twice(path, "Choose another key, or rename that entry too.")
            edit.set(node, path, entry._shallow() if isinstance(entry, Node) else entry)


def _renamed(node: "KeyMethods", mapping: Mapping[Any, NestedKey]) -> Node:
    sources = node._present(mapping, strict=False)
    targets = {to_path(old): to_path(new) for old, new in mapping.items()}
    moved = []
    for path in sources:
        entry = node._find(path)
        inside = [other[len(path) :] for other in sources if other[: len(path)] == path != other]
        moved.append((targets[path], _pruned(entry.exclude(*inside), inside) if inside else entry))
    result: Node = _pruned(node.exclude(*sources), sources)
    _place(result, moved)
    return result


class KeyMethods(DictMethods):
    """The methods that change which entries there are, and where."""

    # Section: Choosing and renaming.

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
        result: Self = emptied(self)
        for key in keys:
            path = (key,) if type(key) is str else to_path(key)
            if not share(self, result, path) and strict:
                self._holder(path, "Use one of them, or pass strict=False.")
        self._holding.lend(result)
        if as_tensordict:
            if inplace:
                raise ValueError("as_tensordict gives a new container. Drop inplace=True.")
            dense = result._dense()
            plain = dense._plain(dense._data, dense._shape, dense._names)
            self._holding.lend(plain)
            return plain  # type: ignore[return-value]
        return self._become(result) if inplace else result

    def exclude(self, *keys: NestedKey, inplace: bool = False) -> Self:
        """Return a container without the entries at `keys`. Missing keys are ignored."""
        result: Self = self._memberwise(excluded, key_tree([to_path(key) for key in keys]))
        if inplace and _count_entries(result) == _count_entries(self):
            return self  # Nothing changes, so a lock is no obstacle.
        return self._become(result) if inplace else result

    def filter_non_tensor_data(self) -> Self:
        """Return a container without the non-tensor entries."""
        result: Self = self._memberwise(filtered, False)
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
        result: Self = self._memberwise(filtered, True) if recurse else emptied(self)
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
        check_separator(separator)
        result: Self = self._memberwise(with_flat_keys, separator, is_leaf)
        result = self._become(result) if inplace else result
        return reversible(self, result, keyed_back, separator, True)

    def unflatten_keys(self, separator: str = ".", inplace: bool = False) -> Self:
        """Return a container with the top-level keys split into nested ones at `separator`."""
        check_separator(separator)
        result: Self = self._memberwise(with_nested_keys, separator)
        result = self._become(result) if inplace else result
        return reversible(self, result, keyed_back, separator, False)

    def create_nested(self, key: NestedKey) -> Self:
        """Store an empty container at `key`, and return `self`."""
        with Edit(self, None) as edit:
            edit.set(self, to_path(key), {})
        return self

    def filter_empty_(self) -> Self:
        """Remove the nested containers that have no leaves, and return `self`."""
        pruned = _pruned(self)
        return self if _count_entries(pruned) == _count_entries(self) else self._become(pruned)

    def _present(self, keys: Iterable[Any], strict: bool) -> list[Path]:
        paths = [to_path(key) for key in keys]
        for path in paths if strict else ():
            self._holder(path, "Use one of them, or pass strict=False.")
        return [path for path in paths if self._find(path) is not None]

    def rename_keys(self, mapping: Mapping[Any, NestedKey], *, strict: bool = True) -> Self:
        """Return a container with the keys of `mapping` renamed all at once, so that swaps work.

        A nested container that this empties is dropped. Replacing an entry is an error.

        Args:
            mapping: The new key for each old one.
            strict: Raise if an old key is missing.

        Example:
            >>> TensorDict(a=np.zeros(1)).rename_keys({"a": ("next", "a")}).to_dict()
            {'next': {'a': array([0.])}}
        """
        self._present(mapping, strict)
        result: Self = self._memberwise(_renamed, mapping)
        return result

    def split_keys(
        self,
        *key_sets: KeySet,
        inplace: bool = False,
        default: Any = MISSING,
        strict: bool = True,
        reproduce_struct: bool = False,
    ) -> tuple[Self, ...]:
        """Return a container for each set of keys, and a last one with what they leave.

        Args:
            *key_sets: Each takes from what the earlier ones left. It is a list of keys; a dict,
                which also renames them; or a function of the key path and the array.
            inplace: Remove the entries from this container, which is then the last one.
            default: With `strict=False`, stands in for a missing key, unless it is None.
            strict: Raise if a key is missing.
            reproduce_struct: Give every result all the nested containers, even if empty.

        Example:
            >>> td = TensorDict(a=np.zeros(1), b=np.zeros(1), c=np.zeros(1))
            >>> [list(part.keys()) for part in td.split_keys(["c"], {"a": "x"})]
            [['c'], ['x'], ['b']]
        """
        rest, parts = self._shallow(), []
        for keys in key_sets:
            if callable(keys):
                keys = [key for key, value in rest.items(True, True) if keys(to_path(key), value)]
            elif not isinstance(keys, Mapping):
                keys = [keys] if isinstance(keys, str) else list(keys)
            paths = rest._present(keys, strict)
            part = rest.select(*paths)
            for key in keys if default is not MISSING and default is not None else ():
                part.setdefault(key, default)
            parts.append(
                part.rename_keys(keys, strict=False) if isinstance(keys, Mapping) else part
            )
            rest = rest.exclude(*paths)
        if reproduce_struct:
            leaves = list(self.keys(True, True, is_leaf_nontensor))
            outline: Any = self.exclude(*leaves)
            parts = [outline.copy().update(part) for part in parts]
            rest = outline.update(rest)
        else:
            rest = _pruned(rest)
        return (*parts, self._become(rest) if inplace else rest)

    def separates(
        self,
        *keys: NestedKey,
        default: Any = MISSING,
        strict: bool = True,
        filter_empty: bool = True,
    ) -> Self:
        """Remove the entries at `keys`, and return them in a new container.

        Args:
            *keys: The keys.
            default: Stands in for a missing key.
            strict: Raise if a key is missing and there is no `default`.
            filter_empty: Also remove the nested containers that have no leaves left.
        """
        paths = self._present(keys, strict and default is MISSING)
        taken, rest = self.select(*paths), self.exclude(*paths)
        for key in keys if default is not MISSING else ():
            taken.setdefault(key, default)
        self._become(_pruned(rest) if filter_empty else rest)
        return taken

    # Section: Python structures.

    @classmethod
    def from_pytree(cls, pytree: Any, **options: Any) -> Any:
        """The same as `tensordict.from_pytree`."""
        return from_pytree(pytree, **options)

    def to_pytree(self) -> Any:
        """Rebuild the structure that `from_pytree` converted. Any other container gives itself."""
        return as_tree(self)
