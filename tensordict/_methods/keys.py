"""Selecting, renaming, flattening and splitting keys."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, overload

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

if TYPE_CHECKING:
    from tensordict._containers.dense import TensorDict

KeySet = Iterable[NestedKey] | Mapping[NestedKey, NestedKey] | Callable[[Path, Any], bool]


def _pruned(node: Node, only: list[Path] | None = None, path: Path = ()) -> Any:
    """Return `node` without its empty nested containers.

    If `only` is given, an empty container is removed only if it is on one of those key paths.
    """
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
    """Store entries of `node` under new keys, and raise an error if a key is already in use."""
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
    """The methods that select, remove, rename and regroup entries."""

    # Section: Choosing and renaming.

    def select(
        self,
        *keys: NestedKey,
        inplace: bool = False,
        strict: bool = True,
        as_tensordict: bool = False,
    ) -> Self:
        """Return a container with only the entries at `keys`. The arrays are not copied.

        Args:
            *keys: The keys to keep. The key of a nested container keeps all its entries.
            inplace: Remove the other entries from this container, and return `self`.
            strict: Raise `KeyError` if a key is missing. With False, missing keys are ignored.
            as_tensordict: Return a `TensorDict` even if this container is a typed record.

        Example:
            >>> td = TensorDict(a=np.zeros(1), b={"c": np.zeros(1), "d": np.zeros(1)})
            >>> td.select("a", ("b", "d")).to_dict()
            {'a': array([0.]), 'b': {'d': array([0.])}}
        """
        result: Self = emptied(self)
        for key in keys:
            path = (key,) if type(key) is str else to_path(key)
            if not share(self, result, path) and strict:
                self._holder(path, "Use one of them, or pass strict=False.")
        self._holding.lend(result)
        if as_tensordict:
            if inplace:
                raise ValueError(
                    "as_tensordict=True returns a new container, so you cannot combine it with "
                    "inplace=True."
                )
            dense = result._dense()
            plain = dense._plain(dense._data, dense._shape, dense._names)
            self._holding.lend(plain)
            return plain  # type: ignore[return-value]
        return self._become(result) if inplace else result

    def exclude(self, *keys: NestedKey, inplace: bool = False) -> Self:
        """Return a container without the entries at `keys`. The arrays are not copied.

        Args:
            *keys: The keys to leave out. Missing keys are ignored.
            inplace: Remove the entries from this container, and return `self`.

        Example:
            >>> td = TensorDict(a=np.zeros(1), b=np.zeros(1))
            >>> list(td.exclude("a").keys())
            ['b']
        """
        result: Self = self._memberwise(excluded, key_tree([to_path(key) for key in keys]))
        if inplace and _count_entries(result) == _count_entries(self):
            return self  # Nothing changes, so a lock is no obstacle.
        return self._become(result) if inplace else result

    def filter_non_tensor_data(self) -> Self:
        """Return a container without the non-tensor entries. The arrays are not copied."""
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
        """Return a container with the same batch size, names and device, but no entries.

        Args:
            recurse: Keep the nested containers and the non-tensor data, and leave out only the
                arrays.
            batch_size: A different batch size for the result.
            device: A different device for the result. With None, the result has no device.
            names: Different dimension names for the result.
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
        """Move the entry at `old_key` to `new_key`, and return `self`.

        An existing entry at `new_key` is replaced. Pass `safe=True` to get a `KeyError` instead.

        Example:
            >>> td = TensorDict(obs=np.zeros(1))
            >>> td.rename_key_("obs", ("next", "obs")).to_dict()
            {'next': {'obs': array([0.])}}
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
        """Return a container without nesting, in which each nested key is joined into a string.

        The arrays are not copied. If you use the result in a `with` block, your changes are copied
        into the original container when the block ends.

        Args:
            separator: The string that joins the parts of a key. If two keys become equal, an error
                is raised.
            inplace: Change this container, and return `self`.
            is_leaf: A function that is called with the class of a nested container. If it returns
                True, that container stays one entry and is not flattened.

        Example:
            >>> td = TensorDict(next={"obs": np.zeros(1)})
            >>> list(td.flatten_keys().keys())
            ['next.obs']
        """
        check_separator(separator)
        result: Self = self._memberwise(with_flat_keys, separator, is_leaf)
        result = self._become(result) if inplace else result
        return reversible(self, result, keyed_back, separator, True)

    def unflatten_keys(self, separator: str = ".", inplace: bool = False) -> Self:
        """Split the top-level keys at `separator`, and return the resulting nested container.

        This reverses `flatten_keys`, and has the same `inplace` argument and `with` support.

        Example:
            >>> TensorDict({"next.obs": np.zeros(1)}).unflatten_keys().to_dict()
            {'next': {'obs': array([0.])}}
        """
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
        """Remove the empty nested containers, at any depth, and return `self`."""
        pruned = _pruned(self)
        return self if _count_entries(pruned) == _count_entries(self) else self._become(pruned)

    def _present(self, keys: Iterable[Any], strict: bool) -> list[Path]:
        """Return the paths of the keys that exist. With `strict`, a missing key raises."""
        paths = [to_path(key) for key in keys]
        if strict:
            for path in paths:
                self._holder(path, "Use one of them, or pass strict=False.")
        return [path for path in paths if self._find(path) is not None]

    def rename_keys(self, mapping: Mapping[Any, NestedKey], *, strict: bool = True) -> Self:
        """Return a container in which several keys are renamed. The arrays are not copied.

        All the keys are renamed at once, so you can swap two keys. A nested container that loses
        all its entries is removed. A new key that would overwrite another entry raises an error.

        Args:
            mapping: A mapping from old keys to new keys.
            strict: Raise `KeyError` if an old key is missing. With False, it is ignored.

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
        """Divide the entries among several containers. The arrays are not copied.

        Args:
            *key_sets: The entries for each result. A key set is a list of keys, or a dict from old
                keys to new keys, or a function `f(key_tuple, array)` that returns True for the
                arrays to include. Each set chooses among the entries that earlier sets did not
                take.
            inplace: Remove the chosen entries from this container, and return `self` as the last
                result.
            default: With `strict=False`, the value to store for a missing key. If you omit it or
                pass None, missing keys are skipped.
            strict: Raise `KeyError` if a key is missing.
            reproduce_struct: Give every result all the nested containers, even if they are empty.

        Returns:
            One container for each key set, followed by a container with the remaining entries.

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
            if default is not MISSING and default is not None:
                for key in keys:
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
        """Remove the entries at `keys` from this container, and return them in a new container.

        Args:
            *keys: The keys to remove.
            default: The value to store in the result for a missing key.
            strict: Raise `KeyError` if a key is missing and you gave no `default`.
            filter_empty: Also remove the nested containers that are empty afterwards.

        Example:
            >>> td = TensorDict(image=np.zeros(1), label=np.zeros(1))
            >>> list(td.separates("label").keys())
            ['label']
            >>> list(td.keys())
            ['image']
        """
        paths = self._present(keys, strict and default is MISSING)
        taken, rest = self.select(*paths), self.exclude(*paths)
        if default is not MISSING:
            for key in keys:
                taken.setdefault(key, default)
        self._become(_pruned(rest) if filter_empty else rest)
        return taken

    # Section: Python structures.

    @overload
    @classmethod
    def from_pytree(
        cls, pytree: dict[Any, Any] | list[Any] | tuple[Any, ...], **options: Any
    ) -> "TensorDict": ...
    @overload
    @classmethod
    def from_pytree(cls, pytree: object, **options: Any) -> Any: ...
    @classmethod
    def from_pytree(cls, pytree: Any, **options: Any) -> Any:
        """Convert nested lists, tuples and dicts to a container. See `tensordict.from_pytree`."""
        return from_pytree(pytree, **options)

    def to_pytree(self) -> Any:
        """Rebuild the lists, tuples and dicts that `from_pytree` converted to this container.

        A container that did not come from `from_pytree` is returned unchanged.
        """
        return as_tree(self)
