"""Sending containers between `torch.distributed` ranks. The torch adapter moves the bytes."""

from functools import cache
from typing import Any

from tensordict import _parallel
from tensordict._core.node import Node
from tensordict._errors import ShapeError
from tensordict._typing import Array
from tensordict.backend._builtin import torch_adapter
from tensordict.backend._devices import to_device

_TAGS = 2**31 - 1


@cache
def torch_transport() -> Any:
    return torch_adapter().transport()


def route_for(
    rank: int | None,
    group: Any,
    group_rank: int | None,
    init_tag: int,
    pseudo_rand: bool,
    consolidated: bool,
) -> "_parallel.values.Route":
    """Return where the values of a container go, or come from."""
    tag = (init_tag + 1) * 48271 % _TAGS if pseudo_rand else init_tag
    return _parallel.values.Route(rank, group, group_rank, 0 if consolidated else tag, consolidated)


def last_tag(route: "_parallel.values.Route", count: int, pseudo_rand: bool) -> int | None:
    """Return the last of the tags that are set aside for a transfer of `count` arrays."""
    if route.whole:
        return None
    return route.tag if pseudo_rand else route.tag + max(count - 1, 0)


def whole_message(node: Any, is_collective: bool = False) -> list[Any]:
    """Encode a container with its structure, so that a receiver needs no container of its own."""
    if not isinstance(node, Node):
        raise TypeError(f"Only containers can be sent, got {type(node).__name__}.")
    transport = torch_transport()
    arrays, rest = _parallel.message.serialize(node, transport.BACKEND)
    return [transport.section(arrays, rest, is_collective)]


def from_message(message: Any, device: Any) -> Any:
    """Rebuild the container that `whole_message` encoded."""
    arriving = message.check().sections[-1]
    note = arriving.description.note
    if not isinstance(note, bytes):
        raise RuntimeError(
            f"{message.sender} called send, which carries only values and not the structure of a "
            "container. Receive them with recv, or make the sender call init_remote."
        )
    node = _parallel.message.deserialize(arriving.arrays(native_device(device)), note)
    return node if device is None else node.to(device)


def native_device(device: Any) -> Any:
    place = to_device(device)
    return None if place is None else place.on(torch_transport().BACKEND)


def reduce(node: Node, dst: int | None, op: Any, group: Any, bucket_bytes: int | None) -> Any:
    """Reduce a container over the ranks into rank `dst`, or into every rank if `dst` is None."""

    def by_key() -> tuple[Any, ...]:
        leaves = _parallel.message.Leaves([((), node)])
        values = _parallel.message.Values(leaves, torch_transport().BACKEND, with_objects=False)
        arrays = dict(zip(values.places, values.arrays))
        places = sorted(arrays, key=repr)
        layout: dict[Any, Any] = dict(values.layout)
        for place, nested in values.extras.items():
            layout[place] += (nested.sizes.tobytes(), nested.dims)

        def finish(results: list[Array]) -> None:
            _parallel.message.write(node, dict(zip(places, results)), values.extras)

        ordered = {place: layout[place] for place in sorted(layout, key=repr)}
        return [arrays[place] for place in places], ordered, values.are_own, finish

    def as_stored() -> tuple[Any, ...]:
        return _parallel.values.reducible_as_stored(node, torch_transport()) or by_key()

    return torch_transport().reduce(
        [as_stored, by_key], _parallel.message.check_layout, dst, op, group, bucket_bytes
    )


def check_rows(node: Any, rows: dict[str, Any]) -> None:
    """Raise unless each container, named by its sender, can become one row of `node`."""
    first = None
    for number, (sender, row) in enumerate(rows.items()):
        expected = (len(rows), *row._shape)
        if node._shape[:1] != expected[:1] or node[number]._shape != row._shape:
            raise ShapeError(
                f"The batch size is {list(node._shape)}, and {sender} sent {list(row._shape)}. "
                f"Give this container one row for each other rank: {list(expected)}."
            )
        own, theirs = _parallel.message.layout_of(node[number]), _parallel.message.layout_of(row)
        first = theirs if first is None or node._members is not None else first
        for place, (kind, dtype, shape) in _parallel.message.layout_of(node).items():
            found = theirs.get(place)
            if (
                kind == _parallel.message.NESTED
                and found
                and (found[1], len(found[2])) == (dtype, len(shape) - 1)
            ):
                own[place] = found  # A part may have any length.
        _parallel.message.check_layout(first | own, theirs, sender)
