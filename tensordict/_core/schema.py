"""`describe` takes a container apart into a schema and buffers, and `build` reverses that.

Every file format, pickle and message is a codec of this pair. None of them walks a container, or
makes one, by itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import OnDisk, PartsOnDisk, UnbatchedOnDisk
from tensordict._entries.part_stores import Store
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged
from tensordict._entries.schema import (
    Dense,
    Item,
    Level,
    Nested,
    Objects,
    Opaque,
    Stack,
    Unbatched,
)
from tensordict._entries.stored_parts import StoredParts
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._keys import MAX_DEPTH, at_key, too_deep
from tensordict._plan.strides import packed
from tensordict._typing import Path
from tensordict.backend._registry import BY_TYPE


class Description(NamedTuple):
    """A container, or one entry, taken apart.

    Attributes:
        schema: Its structure and its non-tensor values.
        buffers: Its arrays. `describe` gives arrays of any backend, and `OnDisk` entries for
            those that have not been read. A format's reader may give objects of its own.
    """

    schema: Item
    buffers: list[Any]


Replacement = Callable[[Any], Any]
"""Returns what stands for an entry in an `Opaque` item, or None to have the entry described."""


class _Describer:
    def __init__(self, replacement: Replacement | None) -> None:
        self.buffers: list[Any] = []
        self._replacement = replacement
        self._depth = 0

    def buffer(self, array: Any) -> int:
        self.buffers.append(array)
        return len(self.buffers) - 1

    def item(self, entry: Any, path: Path) -> Item:
        if isinstance(entry, Entry):
            return entry._described(self, path)
        return Dense(self.buffer(entry))

    def inner(self, entry: Any, holder: Node, path: Path) -> Item:
        if self._replacement is not None and (other := self._replacement(entry)) is not None:
            return Opaque(other)
        if type(entry) in BY_TYPE:
            return Dense(self.buffer(entry))
        if not isinstance(entry, Node):
            return self.item(entry, path)
        if holder._members is None:
            holder._check_child(path, entry)
        if self._depth == MAX_DEPTH:
            raise too_deep(path)
        self._depth += 1
        item = self.item(entry, path)
        self._depth -= 1
        return item


def describe(entry: Any, replacement: Replacement | None = None, path: Path = ()) -> Description:
    """Take a container or an entry apart. Arrays and text that are on disk stay unread.

    Args:
        entry: What to describe.
        replacement: Is asked about everything inside `entry`, before that is described.
        path: The key of `entry`, for messages.
    """
    describer = _Describer(replacement)
    return Description(describer.item(entry, path), describer.buffers)


def _as_it_is(buffer: Any) -> Any:
    return buffer


class Builder:
    """Makes entries of a schema's items. It checks nothing: a format's reader has done that.

    Args:
        buffers: What the items refer to.
        load: Turns a buffer into an array, or into an `OnDisk` entry.
    """

    def __init__(self, buffers: list[Any], load: Callable[[Any], Any] = _as_it_is) -> None:
        self._buffers = buffers
        self._load = load

    def entry(self, item: Item, path: Path) -> Any:
        """Return what a container stores for an item."""
        match item:
            case Dense():
                return self._array(item.buffer, path)
            case Level():
                return self._level(item, path)
            case Objects():
                return NonTensor(item.store, packed(item.shape), item.role)
            case Nested():
                return _nested(item, self._array(item.buffer, path))
            case Unbatched():
                return _unbatched(item, self._array(item.buffer, path))
            case Stack():
                return self._stack(item, path)
            case Opaque():
                return item.entry

    def _array(self, number: int, path: Path) -> Any:
        try:
            return self._load(self._buffers[number])
        except (TypeError, OverflowError) as error:
            raise at_key(error, path) from error

    def _level(self, item: Level, path: Path) -> Node:
        data = {key: self.entry(inner, (*path, key)) for key, inner in item.entries.items()}
        if item.like is not None:
            return _located(item.like._derive(data, item.shape, item.names), item)
        node: Node = object.__new__(item.cls or Node._plain_class)
        node._data, node._shape, node._names = data, item.shape, item.names
        return _located(node, item)

    def _stack(self, item: Stack, path: Path) -> Node:
        members = [self.entry(member, path) for member in item.members]
        if item.like is not None:
            return _located(item.like._restacked(members), item)
        if members:
            return _located(Node._stack_class._of(members, item.dim, item.name), item)
        node = object.__new__(Node._stack_class)
        node._shape, node._stack_dim, node._stack_name = item.shape, item.dim, item.name
        return _located(node, item)


def _located(node: Node, item: Level | Stack) -> Node:
    if item.location is not None:
        node._location = item.location
    return node


def _nested(item: Nested, values: Any) -> Entry:
    buffer = values.source if isinstance(values, OnDisk) else values
    if item.unchecked is None:
        parts = Parts(buffer, item.sizes, item.dims, item.offsets)
    else:
        parts = StoredParts(buffer, item.sizes, item.dims, item.offsets, item.unchecked)
    entry = Ragged._public_class._over(Store(parts, item.is_fixed), packed(item.shape), item.native)
    if isinstance(values, OnDisk):
        return PartsOnDisk(entry, values.backend, values.device)
    return entry


def _unbatched(item: Unbatched, array: Any) -> Entry:
    if not isinstance(array, OnDisk):
        return UnbatchedTensor._around({"data": array}, item.shape)
    if array.backend.mutable:  # A write goes into such an array, so it must be the same each time.
        return UnbatchedTensor(array._loaded(), item.shape)
    return UnbatchedOnDisk.of(array, item.shape)


def build(description: Description, load: Callable[[Any], Any] = _as_it_is, path: Path = ()) -> Any:
    """Return the container or the entry that has a description. See `Builder` for `load`."""
    return Builder(description.buffers, load).entry(description.schema, path)
