"""`send` and `recv`: copying the values of one container into a container on another rank.

The last section of a message has the ordinary arrays. If there are other leaves, such as strings
and nested tensors, they are in a section before it.
"""

import pickle
import weakref
from functools import partial
from typing import Any, NamedTuple

from tensordict._core.node import Node
from tensordict._entries.base import holds_objects
from tensordict._entries.holding import Holding
from tensordict._parallel.inventory import Header, Inventory, Snapshot
from tensordict._parallel.message import (
    ARRAY,
    Layout,
    Leaves,
    Place,
    Values,
    check_layout,
    layout_of,
    write,
)
from tensordict._typing import Array


class Route(NamedTuple):
    """The arguments of `send` or `recv`. `whole` sends a consolidated block as one transfer."""

    rank: int | None
    group: Any
    group_rank: int | None
    tag: int
    whole: bool


class _CachedCall(NamedTuple):
    """A prepared transfer, which can be repeated while its container holds the same arrays."""

    container: "weakref.ref[Node]"
    snapshot: Snapshot
    repeat: Any
    array_count: int


_MAX_CACHED = 16
_CACHE: dict[tuple[Any, ...], _CachedCall] = {}


def _key(node: Node, route: Route, is_sent: bool) -> tuple[Any, ...]:
    rank, group, group_rank, tag, whole = route
    return id(node), rank, id(group), group_rank, tag, whole, is_sent


def _remember(key: tuple[Any, ...], node: Node, own: Inventory, repeat: Any) -> None:
    snapshot = None if repeat is None else own.snapshot(node)
    if snapshot is None:
        return
    forget = _CACHE.pop  # Globals may be gone at exit.
    for oldest in [*_CACHE][: 1 - _MAX_CACHED]:
        forget(oldest, None)
    container = weakref.ref(node, lambda _: forget(key, None))
    _CACHE[key] = _CachedCall(container, snapshot, repeat, own.array_count)


def send(node: Node, route: Route, transport: Any, is_awaited: bool) -> tuple[Any, int]:
    """Start sending a container's values. Return a handle to wait on, and the number of arrays."""
    key = _key(node, route, is_sent=True)
    if (cached := _CACHE.get(key)) is not None:
        work = cached.snapshot.is_current(node) and cached.repeat.send(route.group, is_awaited)
        if work:
            return work, cached.array_count
        _CACHE.pop(key, None)
    own: Inventory | None = None

    def contents() -> list[Any]:
        nonlocal own
        own = Inventory(node, transport)
        arrays = transport.Section(*own.tensors(), route.whole)
        if not own.others:
            return [arrays]
        others = Values(Leaves(own.others), transport.BACKEND)
        header = Header(others.layout, others.places, {}, pickle.dumps(others.extras))
        return [transport.section(others.arrays, tuple(header)), arrays]

    link = transport.Link(*route[:3], "dst")
    work = link.send(contents, route.tag)
    if own is None:
        return work, 0  # Describing the container failed, and `work.wait()` raises the error.
    _remember(key, node, own, link.repeat(is_awaited))
    return work, own.array_count


def receive(node: Node, route: Route, transport: Any) -> int:
    """Write the next message into a container, and return the number of its arrays."""
    count = _received_again(node, route, is_its_turn=False)
    if count is not None:
        return count
    link = transport.Link(*route[:3], "src")
    return link.in_turn(route.tag, partial(_receive, node, route, transport, link))  # type: ignore[no-any-return]


def start_receiving(node: Node, route: Route, transport: Any) -> Any:
    """Like `receive`, but receive in the background and return a handle to wait on."""
    link = transport.Link(*route[:3], "src")

    def call() -> None:
        if _received_again(node, route, is_its_turn=True) is None:
            _receive(node, route, transport, link)

    return link.in_turn(route.tag, call, background=True)


def _received_again(node: Node, route: Route, is_its_turn: bool) -> int | None:
    """Repeat a cached receive and return its number of arrays, or None if that is impossible."""
    key = _key(node, route, is_sent=False)
    cached = _CACHE.get(key)
    if cached is None:
        return None
    if cached.snapshot.is_current(node) and cached.repeat.receive(route.group, is_its_turn):
        return cached.array_count
    _CACHE.pop(key, None)
    return None


def _receive(node: Node, route: Route, transport: Any, link: Any) -> int:
    own = Inventory(node, transport)

    def take(message: Any) -> None:
        """Write a message into the container: all of it, or nothing."""
        *others, arrays = message.check().sections
        header = arrays.description.note
        if isinstance(header, bytes):
            raise RuntimeError(
                f"{message.sender} called init_remote, which recv cannot receive. Call "
                "from_remote_init on this rank."
            )
        targets = own.receive_targets(header)
        if targets is None:
            with transport.no_grad():
                _write_by_key(node, message.sections, layout_of(node), message.sender)
            return
        if others or own.others:  # Write these first: only their write can still fail.
            with transport.no_grad():
                _write_by_key(node, others, Leaves(own.others).layout, message.sender)
        arrays.write(*targets)

    link.receive(route.tag, take)
    _remember(_key(node, route, is_sent=False), node, own, link.repeat())
    return own.array_count


def _write_by_key(node: Node, sections: list[Any], expected: Layout, sender: str) -> None:
    """Receive sections into temporary memory, then copy them in with an ordinary write."""
    layout: Layout = {}
    values: dict[Place, Array] = {}
    extras: dict[Place, Any] = {}
    for arriving in sections:
        header = Header(*arriving.description.note)
        layout |= header.layout
        values.update(zip(header.places, arriving.views()))
        for place, description in header.arrangements.items():
            _take_buffers_apart(place, description, layout, values)
        if header.extras is not None:
            extras |= pickle.loads(header.extras)
    check_layout(expected, layout, sender)
    write(node, values, extras)


def _take_buffers_apart(
    place: Place, description: Any, layout: Layout, values: dict[Place, Array]
) -> None:
    """Replace the buffers of the fused container at `place` by its individual entries."""
    arrangement = Holding.arrangement_for(description)
    dtypes = {key: layout.pop((*place, key))[1] for key in arrangement.paths}
    entries = arrangement.entries_of({key: values.pop((*place, key)) for key in dtypes})
    for key, paths in arrangement.paths.items():
        for path in paths:
            values[*place, *path] = entries[path]
            layout[*place, *path] = (ARRAY, dtypes[key], tuple(entries[path].shape))


def reducible_as_stored(node: Node, transport: Any) -> tuple[Any, ...] | None:
    """Prepare to reduce a fused container's buffers in place, or return None if impossible."""
    if node._holding.stored(node)[1] is None:
        return None
    own = Inventory(node, transport)
    header = own.header._replace(places=sorted(own.header.places, key=repr))
    if not all(holds_objects(entry) for _, entry in own.others):
        return None
    targets = own.receive_targets(header)
    if targets is None:
        return None
    tensors = list(targets[1])
    layout = [sorted(part.items(), key=repr) for part in (header.layout, header.arrangements)]
    return tensors, layout, True, partial(transport.copy, tensors)
