"""Reading, setting and listing entries by key."""

from collections.abc import Callable, Iterator, Set
from typing import Any

from tensordict._core.node import Node
from tensordict._keys import as_path, to_path
from tensordict._typing import Path
from tensordict.backend._registry import BY_TYPE

IsLeaf = Callable[[type], bool]


def default_is_leaf(cls: type) -> bool:
    """Tell whether entries of this class are arrays, as opposed to containers or non-tensor data.

    This is the default for the `is_leaf` argument of `keys`, `items` and `values`.
    """
    return not issubclass(cls, Node)


def is_leaf_nontensor(cls: type) -> bool:
    """Tell whether entries of this class are arrays or non-tensor data.

    Pass it as `is_leaf` to include strings and other objects among the leaves.

    Example:
        >>> td = TensorDict(x=np.zeros(2), name="a")
        >>> list(td.keys(leaves_only=True))
        ['x']
        >>> list(td.keys(leaves_only=True, is_leaf=is_leaf_nontensor))
        ['x', 'name']
    """
    return not issubclass(cls, Node) or cls._is_non_tensor


def is_leaf_by_member(cls: type) -> bool:
    """Like `is_leaf_nontensor`, but `items` lists each member of a lazy stack under its position.

    Non-tensor data must count, because TorchRL's locked buffers drop the keys that this leaves out.
    """
    return is_leaf_nontensor(cls)


def is_non_tensor_class(cls: type) -> bool:
    return issubclass(cls, Node) and cls._is_non_tensor


def list_entries(
    node: Node, prefix: Path, nested: bool, keep: IsLeaf | None, pending: dict[Any, Node] | None
) -> list[tuple[Any, Any]]:
    """Return `(key, stored entry)` pairs, for the classes of entry that `keep` accepts.

    `keys()` passes None for `pending`. A nested container is then listed after its entries, and
    only the keys of the result are meaningful.

    `items()` passes a dict. A nested container is then listed before its entries. For each entry
    that must be converted before a user sees it, the dict receives its key and its container.
    """
    found: list[tuple[Any, Any]] = []
    entries: Any = node._sketch(every_key=True) if pending is None else node._data
    if keep is is_leaf_by_member and nested and pending is not None and node._members is not None:
        entries = {str(place): member for place, member in enumerate(node._members)}
    for key, entry in entries.items():
        own_key = (*prefix, key) if prefix else key
        if type(entry) in BY_TYPE:
            if keep is None or keep is default_is_leaf or keep(type(entry)):
                found.append((own_key, entry))
            continue
        is_node = isinstance(entry, Node)
        is_wanted = keep is None or keep(type(entry) if is_node else node._class_of(entry))
        if is_wanted and pending is not None:
            found.append((own_key, entry))
            if not is_node:
                pending[own_key] = node
        if nested and is_node:
            found += list_entries(entry, (*prefix, key), nested, keep, pending)
        if is_wanted and pending is None:
            found.append((own_key, entry))
    return found


def exposed_items(
    node: Node, nested: bool, keep: IsLeaf | None, sort: bool
) -> Iterator[tuple[Any, Any]]:
    """Iterate over a snapshot of the keys, with each entry in the form that `get` returns.

    An entry is stacked or read only when the iteration reaches it, as that may be slow or fail.
    """
    pending: dict[Any, Node] = {}
    items = list_entries(node, (), nested, keep, pending)
    if sort:
        items.sort(key=by_key)
    if not pending:
        return iter(items)
    return ((key, pending[key]._exposed(e) if key in pending else e) for key, e in items)


def by_key(item: tuple[Any, ...]) -> str:
    return ".".join(to_path(item[0]))


def unlocked_holders(root: Node, path: Path) -> list[Node]:
    """Return the containers that hold the entry at `path`, or raise if one of them is locked.

    There are several if the path leads through a lazy stack.
    """
    found = [root]
    for depth, key in enumerate(path):
        found = [holder for node in found for holder in node._own_holders() if key in holder._data]
        if depth < len(path) - 1:
            found = [node._data[key] for node in found if isinstance(node._data[key], Node)]
    for holder in found or [root._holder(path)]:
        holder._check_unlocked(path)
    return found


def holds_nothing(node: Node) -> bool:
    """Tell whether a container has no entries apart from empty nested containers."""
    for entry in node._sketch().values() if node._members is None else node._members:
        if not isinstance(entry, Node) or not holds_nothing(entry):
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
        items = list_entries(self._node, (), self._nested, self._keep, None)
        return [key for key, _ in (sorted(items, key=by_key) if self._sort else items)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._list())

    def __len__(self) -> int:
        return len(self._list())

    def __contains__(self, key: object) -> bool:
        path = as_path(key)
        holder = self._node._find(path[:-1]) if path and (self._nested or len(path) == 1) else None
        if not path or not isinstance(holder, Node) or path[-1] not in holder._data:
            return False
        if self._keep is None:
            return True
        return self._keep(self._node._class_of(holder._sketch(every_key=True)[path[-1]]))

    def __repr__(self) -> str:
        return f"Keys({self._list()})"
