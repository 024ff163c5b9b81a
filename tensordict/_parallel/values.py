"""The messages of `send`: the values of one container, for the entries of another.

The last section of such a message has the plain arrays. If there are other leaves, such as strings
and nested tensors, a section before it has those.
"""

import pickle
import weakref
from functools import partial
from typing import Any, NamedTuple

from tensordict._core.node import Node
from tensordict._entries.base import holds_objects
from tensordict._entries.holding import Holding
from tensordict._parallel.inventory import Inventory, Note, Snapshot
from tensordict._parallel.parcel import (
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
    """The arguments of a call of `send` or `recv`. With `whole`, a block is one transfer."""

    rank: int | None
    group: Any
    group_rank: int | None
    tag: int
    whole: bool


class _Known(NamedTuple):
    """A call that can be repeated for as long as its container stays the same."""

    container: "weakref.ref[Node]"
    snapshot: Snapshot
    repeat: Any
    array_count: int


_MOST_KNOWN = 16
_KNOWN: dict[tuple[Any, ...], _Known] = {}


def _key(node: Node, route: Route, is_sent: bool) -> tuple[Any, ...]:
    rank, group, group_rank, tag, whole = route
    return id(node), rank, id(group), group_rank, tag, whole, is_sent


def _remember(key: tuple[Any, ...], node: Node, own: Inventory, repeat: Any) -> None:
    snapshot = None if repeat is None else own.snapshot(node)
    if snapshot is None:
        return
    forget = _KNOWN.pop  # Globals may be gone at exit.
    for oldest in [*_KNOWN][: 1 - _MOST_KNOWN]:
        forget(oldest, None)
    container = weakref.ref(node, lambda _: forget(key, None))
    _KNOWN[key] = _Known(container, snapshot, repeat, own.array_count)


def send(node: Node, route: Route, transport: Any, is_awaited: bool) -> tuple[Any, int]:
    """Start sending the values of a container. Return the work, and the number of its arrays."""
    key = _key(node, route, is_sent=True)
    if (known := _KNOWN.get(key)) is not None:
        work = known.snapshot.is_current(node) and known.repeat.send(route.group, is_awaited)
        if work:
            return work, known.array_count
        _KNOWN.pop(key, None)
    own: Inventory | None = None

    def contents() -> list[Any]:
        nonlocal own
        own = Inventory(node, transport)
        arrays = transport.Section(*own.tensors(), route.whole)
        if not own.others:
            return [arrays]
        others = Values(Leaves(own.others), transport.BACKEND)
        note = Note(others.layout, others.places, {}, pickle.dumps(others.extras))
        return [transport.section(others.arrays, tuple(note)), arrays]

    link = transport.Link(*route[:3], "dst")
    work = link.send(contents, route.tag)
    if own is None:
        return work, 0  # Waiting for it raises.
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
    """Like `receive`, but return the work at once."""
    link = transport.Link(*route[:3], "src")

    def call() -> None:
        if _received_again(node, route, is_its_turn=True) is None:
            _receive(node, route, transport, link)

    return link.in_turn(route.tag, call, background=True)


def _received_again(node: Node, route: Route, is_its_turn: bool) -> int | None:
    key = _key(node, route, is_sent=False)
    known = _KNOWN.get(key)
    if known is None:
        return None
    if known.snapshot.is_current(node) and known.repeat.receive(route.group, is_its_turn):
        return known.array_count
    _KNOWN.pop(key, None)
    return None


def _receive(node: Node, route: Route, transport: Any, link: Any) -> int:
    own = Inventory(node, transport)

    def take(message: Any) -> None:
        """Write a message into the container: all of it, or nothing."""
        *others, arrays = message.check().sections
        note = arrays.description.note
        if isinstance(note, bytes):
            raise RuntimeError(f"{message.sender} called init_remote. Call from_remote_init here.")
        landing = own.landing(note)
        if landing is None:
            with transport.no_grad():
                _write_by_key(node, message.sections, layout_of(node), message.sender)
            return
        if others or own.others:  # These come first, because only their write can still fail.
            with transport.no_grad():
                _write_by_key(node, others, Leaves(own.others).layout, message.sender)
        arrays.write(*landing)

    link.receive(route.tag, take)
    _remember(_key(node, route, is_sent=False), node, own, link.repeat())
    return own.array_count


def _write_by_key(node: Node, sections: list[Any], expected: Layout, sender: str) -> None:
    """Receive sections into memory of their own, and write them as any other values."""
    layout: Layout = {}
    values: dict[Place, Array] = {}
    extras: dict[Place, Any] = {}
    for arriving in sections:
        note = Note(*arriving.description.note)
        layout |= note.layout
        values.update(zip(note.places, arriving.views()))
        for place, description in note.arrangements.items():
            _take_buffers_apart(place, description, layout, values)
        if note.extras is not None:
            extras |= pickle.loads(note.extras)
    check_layout(expected, layout, sender)
    write(node, values, extras)


def _take_buffers_apart(
    place: Place, description: Any, layout: Layout, values: dict[Place, Array]
) -> None:
    """Replace the stored arrays of the container at a place by the entries that they stand for."""
    arrangement = Holding.arrangement_for(description)
    dtypes = {key: layout.pop((*place, key))[1] for key in arrangement.paths}
    entries = arrangement.entries_of({key: values.pop((*place, key)) for key in dtypes})
    for key, paths in arrangement.paths.items():
        for path in paths:
            values[*place, *path] = entries[path]
            layout[*place, *path] = (ARRAY, dtypes[key], tuple(entries[path].shape))


def reducible_as_stored(node: Node, transport: Any) -> tuple[Any, ...] | None:
    """Return the stored arrays of a container for a reduction, unless it has to work by key."""
    if node._holding.stored(node)[1] is None:
        return None
    own = Inventory(node, transport)
    note = own.note._replace(places=sorted(own.note.places, key=repr))
    landing = own.landing(note) if all(holds_objects(entry) for _, entry in own.others) else None
    if landing is None:
        return None
    tensors = list(landing[1])
    layout = [sorted(part.items(), key=repr) for part in (note.layout, note.arrangements)]
    return tensors, layout, True, partial(transport.copy, tensors)
