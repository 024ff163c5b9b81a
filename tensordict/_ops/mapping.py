"""Reading, setting and listing entries by key."""

from collections.abc import Callable, Iterator, Set
from typing import Any

from tensordict._core.node import Node
from tensordict._keys import as_path, to_path
from tensordict._typing import Path
from tensordict.backend._registry import BY_TYPE

IsLeaf = Callable[[type], bool]


def default_is_leaf(cls: type) -> bool:
    """Tell whether entries of a class are arrays: not containers and not non-tensor data."""
    return not issubclass(cls, Node)


def is_leaf_nontensor(cls: type) -> bool:
    """Tell whether entries of a class are arrays or non-tensor data."""
    return not issubclass(cls, Node) or cls._is_non_tensor


def is_leaf_by_member(cls: type) -> bool:
    """Like `default_is_leaf`, but `items` gives each member of a lazy stack under its position."""
    return default_is_leaf(cls)


def is_non_tensor_class(cls: type) -> bool:
    return issubclass(cls, Node) and cls._is_non_tensor


def list_entries(
    node: Node, prefix: Path, nested: bool, keep: IsLeaf | None, pending: dict[Any, Node] | None
) -> list[tuple[Any, Any]]:
    """Return the keys and the entries.

    Given `pending`, a container comes before its entries, and the key of each entry that `get`
    gives in another form is added there with its holder. Otherwise a container comes after them,
    and only the keys are of use.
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
    """Iterate over the keys that there are now, with the entries as `get` gives them.

    An entry is stacked or read only when its turn comes: that may be slow, or raise.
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
    """Return the unlocked containers that hold an entry: one, or some members of a lazy stack."""
    found = [root]
    for depth, key in enumerate(path):
        found = [holder for node in found for holder in node._own_holders() if key in holder._data]
        if depth < len(path) - 1:
            found = [node._data[key] for node in found if isinstance(node._data[key], Node)]
    for holder in found or [root._holder(path)]:
        holder._check_unlocked(path)
    return found


def holds_nothing(node: Node) -> bool:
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
