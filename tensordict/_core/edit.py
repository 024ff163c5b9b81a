"""Turning users' values into entries and storing them, all or nothing."""

from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

from tensordict._core.join import join
from tensordict._core.lazy.pieces import cut
from tensordict._core.node import Node
from tensordict._core.placement import Placer
from tensordict._core.resize import refitted
from tensordict._entries.base import Entry
from tensordict._entries.columns import check_tuple_of_rows, rows_for, warn_if_rows
from tensordict._entries.lists import numeric_shape
from tensordict._entries.non_tensor import NonTensor, read_numpy
from tensordict._entries.ragged import Ragged, is_native
from tensordict._entries.values import detached_items
from tensordict._errors import KeyTakenError, ShapeError
from tensordict._keys import (
    ENTRY_FAULTS,
    MAX_DEPTH,
    at_key,
    misfit,
    show,
    through_leaf,
    to_path,
    too_deep,
)
from tensordict._plan.dims import resized
from tensordict._typing import MISSING, Names, Path
from tensordict.backend._builtin import HOST
from tensordict.backend._host import is_numeric
from tensordict.backend._registry import BY_TYPE, find_backend


class Edit:
    """Changes to a container's structure, which are undone if the `with` block raises.

    Args:
        root: The container that the user called.
        source: Everything that is about to be stored, so that host data can follow its arrays.
        non_blocking: How arrays move to the container's device.
    """

    __slots__ = ("_bound", "_renamed", "ignore_lock", "placer")

    def __init__(self, root: Node, source: Any, non_blocking: bool | None = None) -> None:
        self.placer = Placer(root, source, non_blocking)
        self.ignore_lock = False
        self._bound: list[tuple[Node, str, Any, Any]] = []
        self._renamed: list[tuple[Node, Names | None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            return
        for node, key, old, token in reversed(self._bound):
            if old is MISSING:
                node._unbind(key)
            else:
                node._data[key] = old
            if node._links is not None and token is not None:
                node._links[key] = token
        for node, names in reversed(self._renamed):
            node._names = names

    def set(self, node: Node, path: Path, value: Any, prefix: Path = ()) -> None:
        """Store `value` at `path` below `node`, which is at `prefix` in the root."""
        node._set_entry(self, path, value, prefix)

    def set_in_dense(self, node: Node, path: Path, value: Any, prefix: Path) -> None:
        """Do `set` for a container that holds its entries itself."""
        key, here = path[0], (*prefix, path[0])
        if len(path) > 1:
            self.child(node, path, prefix)._set_entry(self, path[1:], value, here)
            return
        if node._locked and not self.ignore_lock:
            node._check_unlocked(here)
        self.bind(node, key, self.entry(node, value, here))
        if node._locked:
            node._lock()

    def child(self, node: Node, path: Path, prefix: Path) -> Node:
        """Return the container at the first part of `path`, and create it if it is missing."""
        key = path[0]
        if key not in node._data:
            self.set_in_dense(node, (key,), {}, prefix)
        child = node._data[key]
        if not isinstance(child, Node):
            raise through_leaf((*prefix, key), prefix + path)
        return child

    def descend(self, node: Node, path: Path, prefix: Path) -> tuple[Node, Path, Path]:
        """Follow `path` to its last part or to a lazy stack, and create containers on the way.

        Returns:
            That container, the rest of the path, and the path to the container from the root.
        """
        while len(path) > 1 and node._members is None:
            node, prefix, path = self.child(node, path, prefix), (*prefix, path[0]), path[1:]
        return node, path, prefix

    def for_members(
        self, node: Node, value: Any, path: Path, fills: bool = False, key: Path = ()
    ) -> list[tuple[Node, Any]]:
        """Pair each member of a lazy stack with its piece of a value for the whole stack."""
        if not node._members:
            raise ShapeError(f"An empty lazy stack cannot hold {show(path)}. Append to it first.")
        pieces = cut(self.entry, node, value, node._shape, (node._stack_dim,), path, fills, key)
        return list(zip(node._members, pieces))

    def bind(self, node: Node, key: str, entry: Any) -> None:
        """Store a finished entry."""
        token = None if node._links is None else node._links.get(key)
        old = node._data.get(key, MISSING)
        node._bind(key, entry)
        self._bound.append((node, key, old, token))

    def move(self, holder: Node, old: Path, new: Path) -> None:
        """Move the entry at `old` in the root, which `holder` holds, to `new`."""
        entry = holder._data[old[-1]]
        inside = new[: len(old)] == old
        if inside:
            self.set(holder, old[-1:], {}, old[:-1])
        # A NumPy entry that only moves must not be converted to the other entries' backend.
        self.placer.keep_backends()
        self.set(self.placer.root, new, entry)
        if not inside:
            holder._unbind(old[-1])

    def fill(self, node: Node, source: Mapping[Any, Any], prefix: Path) -> None:
        """Store every item of `source` in a container that nobody else has seen yet."""
        data, unsettled = node._data, self.placer.unsettled(node, source)
        if not unsettled and not data:
            data.update(source)
            return
        for key, value in source.items():
            if key not in unsettled and key not in data:
                data[key] = value
            elif type(key) is not str or key in data:
                self._merge(node, to_path(key), value, prefix)
            elif type(value) is dict:
                data[key] = self.nested(node, value, (*prefix, key))
            else:
                data[key] = self.entry(node, value, (*prefix, key))

    def nested(
        self, node: Node, source: Mapping[Any, Any], path: Path, cls: type[Node] | None = None
    ) -> Node:
        """Return a container of `source` for `node` to hold. By default it is a `TensorDict`."""
        child = node._derive({}, node._shape, node._names, cls or Node._plain_class)
        child._level = self._check_level(node._level + 1, path)
        self.fill(child, source, path)
        return child

    def _merge(self, node: Node, path: Path, value: Any, prefix: Path) -> None:
        """Store a value, and keep what is under its key: a source may have "a" and ("a", "b")."""
        existing = node._find(path)
        if existing is None:
            self.set(node, path, value, prefix)
        elif isinstance(existing, Node) and isinstance(value, Mapping):
            for key, inner in value.items():
                self._merge(existing, to_path(key), inner, prefix + path)
        else:
            raise given_twice(prefix + path)

    def entry(self, node: Node, value: Any, path: Path) -> Any:
        """Return what `node` stores for a user's value."""
        if type(value) is str:
            return NonTensor.constant(value, node._shape)
        if isinstance(value, Entry):
            value = value._stored()
        elif type(value) not in BY_TYPE and isinstance(value, Mapping):
            return self.nested(node, value, path)
        else:
            try:
                value = self._read(node, value, path)
            except ENTRY_FAULTS as error:
                raise at_key(error, path) from error
            if type(value) is dict:
                return self.nested(node, value, path)
        if isinstance(value, Node):
            return self._adopt(node, value, path)
        if isinstance(value, Entry):
            fitted = value._fitted(node._shape)
            if fitted is None:
                raise misfit(path, value._shape, node._shape)
            return self.placer.entry(node, fitted, path) if fitted._has_arrays() else fitted
        # Without batch dimensions the shape is not read: a lazy layer's parameter has none yet.
        if len(node._shape) and value.shape[: len(node._shape)] != node._shape:
            raise misfit(path, value.shape, node._shape)
        return self.placer.array(node, value, path)

    def _read(self, node: Node, value: Any, path: Path) -> Any:
        """Return an array, an entry or a table's columns for a value that is not a mapping."""
        if value is None:  # First, because torch 2.11 cannot compile `hasattr` of its class.
            return NonTensor.constant(None, node._shape)
        backend = find_backend(value)
        if backend is not None and backend.name != HOST:
            return read_nested(value) if is_native(value) else value
        if numeric_shape(value) is not None:
            return self.placer.numbers(node, value)
        if backend is not None:
            return read_numpy(value)
        rows = rows_for(value, node._shape)
        if rows is not None:
            return rows
        if (
            isinstance(value, (list, tuple))
            and value
            and all(_is_stackable(item, value[0]) for item in value)
        ):
            if isinstance(value, tuple):
                check_tuple_of_rows(value, node._shape, path)
            rows = [node._plain({}, node._shape[1:]) for _ in value]
            for row, item in zip(rows, value):
                row._data["item"] = self.entry(row, item, ())
            return join(rows, 0, stack=True)._data["item"]
        if isinstance(value, list):
            return NonTensor.column(detached_items(value), (len(value),))
        warn_if_rows(value, node._shape, path)
        return NonTensor.constant(value, node._shape)

    def _check_level(self, level: int, path: Path) -> int:
        if level > MAX_DEPTH or len(path) > MAX_DEPTH:
            raise too_deep(path)
        return level

    def _adopt(self, node: Node, child: Node, path: Path) -> Node:
        """Return `child` for nesting in `node`: itself if it fits as it is, or else a copy."""
        given, tree = child, [*child._tree()]
        for inner, member in tree:
            if member is node or member is self.placer.root:
                raise ShapeError(
                    f"Cannot set {show(path)}: the container would contain itself. "
                    "Store a copy() or a clone() instead."
                )
            self._check_level(node._level + 1 + len(inner), path + inner)
        if child._shape[: len(node._shape)] != node._shape:
            child = refitted(child, node._shape, path)
        child = self.placer.entry(node, child, path)
        if node._names is not None or child._names is not None:
            self._share_names(node, child, path)
        for inner, member in tree if child is given else child._tree():
            if member._level <= node._level + len(inner):
                member._level = node._level + len(inner) + 1
        return child

    def _share_names(self, node: Node, child: Node, path: Path) -> None:
        """Give the dimensions that a container and its new child share the same names."""
        ndim = len(node._shape)
        own, other = resized(node._names, ndim), resized(child._names, len(child._shape))
        shared = tuple([b if a is None else a for a, b in zip(own, other)])
        named = [name for name in shared + other[ndim:] if name is not None]
        clash = any(b is not None and a != b for a, b in zip(shared, other))
        if clash or len(set(named)) != len(named):
            raise ShapeError(
                f"The names {list(other)} of {show(path)} conflict with the container's "
                f"{list(own)}. Rename the dimensions of one of them."
            )
        for target, old, new in ((node, own, shared), (child, other, shared + other[ndim:])):
            if old != new:
                self._renamed += [(member, member._names) for _, member in target._tree()]
                target._rename(new)


def given_twice(path: Path, fix: str = "Rename one of them.") -> Exception:
    """Build the error for two values that claim one key."""
    return KeyTakenError(
        f"Two values would be stored as {show(path)}, and one would be lost. {fix}"
    )


def _is_stackable(item: Any, first: Any) -> bool:
    if isinstance(item, Node):
        return isinstance(first, Node)
    is_array = all(find_backend(x) is not None and not is_native(x) for x in (item, first))
    return is_array and is_numeric(item) and item.shape == first.shape


def read_nested(value: Any) -> Any:
    """Return the entry for a framework's own nested tensor."""
    return Ragged._public_class._of_native(value)
