"""Reading, setting and listing entries by key."""

from collections.abc import Callable, Iterator, Set
from operator import itemgetter
from typing import Any, Self

from tensordict._core.edit import Edit
from tensordict._core.node import Node
from tensordict._core.placement import goes_as_given, is_host
from tensordict._core.write import Writer
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import BadKeyError, KeyMismatchError
from tensordict._keys import as_path, through_leaf, to_key, to_path
from tensordict._ops.regroup import regrouped
from tensordict._plan.index import whole
from tensordict._typing import MISSING, NestedKey, Path
from tensordict.backend._registry import BY_TYPE

IsLeaf = Callable[[type], bool]


def default_is_leaf(cls: type) -> bool:
    """Tell whether entries of a class are arrays: not containers and not non-tensor data."""
    return not issubclass(cls, Node)


def is_leaf_nontensor(cls: type) -> bool:
    """Tell whether entries of a class are arrays or non-tensor data."""
    return not issubclass(cls, Node) or cls._is_non_tensor


def _is_non_tensor(cls: type) -> bool:
    return issubclass(cls, Node) and cls._is_non_tensor


def _walk(
    node: Node, prefix: Path, nested: bool, keep: IsLeaf | None, exposed: bool
) -> list[tuple[Any, Any]]:
    """Return the keys and the entries.

    With `exposed`, the entries are as `get` gives them, and a container comes before its entries.
    Otherwise they are as stored, and it comes after them.
    """
    found: list[tuple[Any, Any]] = []
    for key, entry in node._data.items():
        own_key = (*prefix, key) if prefix else key
        if type(entry) in BY_TYPE:
            if keep is None or keep is default_is_leaf or keep(type(entry)):
                found.append((own_key, entry))
            continue
        is_wanted = keep is None or keep(node._class_of(entry))
        if is_wanted and exposed:
            found.append((own_key, node._exposed(entry)))
        if nested and isinstance(entry, Node):
            found += _walk(entry, (*prefix, key), nested, keep, exposed)
        if is_wanted and not exposed:
            found.append((own_key, entry))
    return found


def _by_key(item: tuple[Any, ...]) -> str:
    return ".".join(to_path(item[0]))


def _holders(root: Node, path: Path) -> list[Node]:
    """Return the unlocked containers that hold an entry: one, or some members of a lazy stack."""
    found: list[Node] = []
    pending = [(root, path)]
    for node, rest in pending:
        if node._members is not None:
            pending += [(member, rest) for member in {id(m): m for m in node._members}.values()]
        elif len(rest) == 1:
            found += [node] if rest[0] in node._data else []
        elif isinstance(node._data.get(rest[0]), Node):
            pending.append((node._data[rest[0]], rest[1:]))
    for holder in found or [root._holder(path)]:
        holder._check_unlocked(path)
    return found


def _is_empty(node: Node) -> bool:
    for entry in node._data.values() if node._members is None else node._members:
        if not isinstance(entry, Node) or not _is_empty(entry):
            return False
    return True


class Keys(Set[Any]):
    """A live view of a container's keys."""

    def __init__(self, node: Node, nested: bool, keep: IsLeaf | None, sort: bool) -> None:
        self._node = node
        self._nested = nested
        self._keep = keep
        self._sort = sort

    @classmethod
    def _from_iterable(cls, keys: Any) -> set[Any]:
        return set(keys)

    def _list(self) -> list[Any]:
        if not self._nested and self._keep is None and not self._sort:
            return list(self._node._data)
        items = _walk(self._node, (), self._nested, self._keep, exposed=False)
        return [key for key, _ in (sorted(items, key=_by_key) if self._sort else items)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._list())

    def __len__(self) -> int:
        return len(self._list())

    def __contains__(self, key: object) -> bool:
        path = as_path(key)
        entry = self._node._find(path) if path and (self._nested or len(path) == 1) else None
        if entry is None:
            return False
        return self._keep is None or self._keep(self._node._class_of(entry))

    def __repr__(self) -> str:
        return f"Keys({self._list()})"


class MappingOps(Node):
    """The methods that a container shares with a dict."""

    def get(self, key: NestedKey, default: Any = MISSING, **options: Any) -> Any:
        """Return the entry at `key`, or `default` (None if not given) if there is none.

        Unlike `td[key]`, it gives non-tensor data as a `NonTensorData` or `NonTensorStack`.

        Args:
            key: A string, or a tuple of strings.
            default: What a missing key gives.
            **options: At most one of the forms below, for arrays that may differ in shape between
                the members of a lazy stack, or between the rows of any other container.

        Keyword Args:
            as_list: Give a list of them.
            as_padded_tensor: Give one array, in which they are padded in every dimension.
            as_nested_tensor: Give a `NestedTensor`.
            padding_value: With `as_padded_tensor`. The default is 0.
            padding_side: With `as_padded_tensor`: "right", the default, or "left".
            layout: With `as_nested_tensor`: a torch layout, to get torch's own nested tensor.

        Example:
            >>> td = TensorDict({"next": {"reward": np.ones(2)}}, batch_size=[2])
            >>> td.get(("next", "reward")), td.get("missing")
            (array([1., 1.]), None)
        """
        node: Node
        entry: Any
        if type(key) is str:
            node, entry = self, self._data.get(key)
        else:
            node = entry = self
            path = to_path(key)
            for depth, part in enumerate(path):
                if not isinstance(entry, Node):
                    if entry is not None and default is MISSING:
                        raise through_leaf(path[:depth], path)
                    entry = None
                    break
                node, entry = entry, entry._data.get(part)
        if entry is None:
            return None if default is MISSING else default
        if options:
            return regrouped(node, entry, to_path(key), **options)
        return node._exposed(entry) if isinstance(entry, Entry) else entry

    def set(
        self, key: NestedKey, item: Any, inplace: bool = False, *, non_blocking: bool = False
    ) -> Self:
        """Store `item` at `key`, creating nested containers on the way, and return `self`.

        Arrays are stored as given, and must start with the batch size. Numbers, lists of numbers
        and NumPy arrays take the container's backend. A mapping becomes a nested container, any
        other list becomes one object per row, and anything else one object for the batch.

        Args:
            key: A string, or a tuple of strings.
            item: The value.
            inplace: Write into the entry if it exists, as `set_` does.
            non_blocking: Permit a move to the container's device to end later.
        """
        path = (key,) if type(key) is str else to_path(key)
        holder = self if len(path) == 1 else self._find(path[:-1])
        is_open = not inplace and isinstance(holder, Node) and not holder._locked
        # Whether a NumPy array stays one depends on the arrays outside a nested holder too.
        if is_open and goes_as_given(holder, item) and (holder is self or not is_host(item)):
            holder._bind(path[-1], item)
            return self
        if inplace and self._find(path) is not None:
            writer = Writer(self, whole(self._shape))
            writer.write(self, writer.lined_up(self, {to_key(path): item}), ())
            writer.commit(non_blocking)
        else:
            with Edit(self, item, non_blocking) as edit:
                edit.set(self, path, item)
        return self

    def setdefault(self, key: NestedKey, default: Any, inplace: bool = False) -> Any:
        """Return the entry at `key`, after setting it to `default` if it is missing."""
        if self._find(to_path(key)) is None:
            self.set(key, default, inplace)
        return self.get(key)

    def pop(self, key: NestedKey, default: Any = MISSING) -> Any:
        """Remove the entry at `key` and return it, or return `default` if there is none."""
        path = to_path(key)
        if default is not MISSING and self._find(path) is None:
            return default
        holder = self._holder(path, "Use one of them, or pass a default.")
        holder._check_unlocked(path)
        value = holder._exposed(holder._data[path[-1]])
        holder._unbind(path[-1])
        return value

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the key and entry that were added last."""
        if not self._data:
            raise BadKeyError("Cannot pop an item from an empty container. Check is_empty() first.")
        key = list(self._data)[-1]
        return key, self.pop(key)

    def del_(self, key: NestedKey) -> Self:
        """Remove the entry at `key`, and return `self`.

        On a lazy stack, that is from every member that has it.
        """
        for holder in _holders(self, to_path(key)):
            holder._unbind(to_path(key)[-1])
        return self

    def __delitem__(self, key: NestedKey) -> None:
        self.del_(key)

    def clear(self) -> Self:
        """Remove all entries, and return `self`."""
        holders = [self] if self._members is None else [n for p, n in self._tree() if not p]
        keys = [
            (holder, key) for holder in holders if holder._members is None for key in holder._data
        ]
        for holder, key in keys:
            holder._check_unlocked((key,))
        for holder, key in keys:
            if key in holder._data:  # A member may be in the stack twice.
                holder._unbind(key)
        return self

    def __contains__(self, key: object) -> bool:
        if type(key) is str:
            return key in self._data
        path = as_path(key)
        if path is None:
            raise KeyMismatchError(
                f"`in` looks for a key, and {key!r} is not one. Use a string or a tuple of strings."
            )
        return self._find(path) is not None

    def keys(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        is_leaf: IsLeaf | None = None,
        *,
        sort: bool = False,
    ) -> Keys:
        """Return a live view of the keys.

        Args:
            include_nested: Also list the entries of nested containers, as tuples.
            leaves_only: List only the entries whose class passes `is_leaf`.
            is_leaf: By default, only arrays pass. `is_leaf_nontensor` adds non-tensor data.
            sort: List them in alphabetical order instead of the order of insertion.

        Example:
            >>> td = TensorDict(a=np.zeros(1), b={"c": np.zeros(1)})
            >>> list(td.keys(include_nested=True, leaves_only=True))
            ['a', ('b', 'c')]
        """
        return Keys(
            self, include_nested, (is_leaf or default_is_leaf) if leaves_only else None, sort
        )

    def items(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        is_leaf: IsLeaf | None = None,
        *,
        sort: bool = False,
    ) -> Iterator[tuple[Any, Any]]:
        """Iterate over keys and entries, as `get` gives them. The flags are those of `keys`."""
        keep = (is_leaf or default_is_leaf) if leaves_only else None
        items = _walk(self, (), include_nested, keep, exposed=True)
        return iter(sorted(items, key=_by_key) if sort else items)

    def values(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        is_leaf: IsLeaf | None = None,
        *,
        sort: bool = False,
    ) -> Iterator[Any]:
        """Iterate over the entries, as `get` gives them. The flags are those of `keys`."""
        items = self.items(include_nested, leaves_only, is_leaf, sort=sort)
        return map(itemgetter(1), items)

    @property
    def sorted_keys(self) -> list[str]:
        """The top-level keys in alphabetical order."""
        return sorted(self.keys())

    def entry_class(self, key: NestedKey) -> type:
        """Return the class of what `get(key)` gives."""
        path = to_path(key)
        return self._holder(path)._class_of(self._find(path))

    def is_empty(self) -> bool:
        """Tell whether there is nothing here but empty containers."""
        return _is_empty(self)

    def set_non_tensor(self, key: NestedKey, value: Any) -> Self:
        """Store any value, even a number or a list, as one object for the whole batch."""
        is_entry = isinstance(value, Node) and value._is_non_tensor
        return self.set(key, value if is_entry else NonTensor.constant(value, ()))

    def non_tensor_items(self, include_nested: bool = False) -> tuple[tuple[Any, Any], ...]:
        """Return the keys and entries of the non-tensor data."""
        return tuple(
            (key, value) for key, value in self.items(include_nested, True, _is_non_tensor)
        )
