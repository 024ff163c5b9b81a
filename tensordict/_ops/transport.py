"""Containers between the ranks of `torch.distributed`. The torch adapter moves the bytes."""

from typing import Any

from tensordict import _parallel
from tensordict._core.node import Node
from tensordict._errors import ShapeError
from tensordict._typing import Array
from tensordict.backend._builtin import torch_adapter
from tensordict.backend._devices import to_device

_TAGS = 2**31 - 1


def torch_transport() -> Any:
    return torch_adapter().transport()


def tags(init_tag: int, pseudo_rand: bool, consolidated: bool, count: int) -> tuple[int, int]:
    """Return the tag of a transfer, and the last of the `count` that are set aside for it."""
    if consolidated:
        return 0, 0
    if pseudo_rand:
        tag = (init_tag + 1) * 48271 % _TAGS
        return tag, tag
    return init_tag, init_tag + max(count - 1, 0)


def whole_message(node: Any) -> tuple[list[Array], bytes]:
    if not isinstance(node, Node):
        raise TypeError(f"Only containers can be sent, got {type(node).__name__}.")
    return _parallel.parcel.taken_apart(node, torch_transport().BACKEND)


def from_message(message: Any, device: Any) -> Any:
    if not isinstance(message.note, bytes):
        raise RuntimeError(
            f"{message.sender} called send, which carries only values. Receive them with recv, "
            "or send with init_remote."
        )
    node = _parallel.parcel.put_together(message.arrays(native_device(device)), message.note)
    return node if device is None else node.to(device)


def native_device(device: Any) -> Any:
    place = to_device(device)
    return None if place is None else place.on(torch_transport().BACKEND)


def array_count(node: Node) -> int:
    return len(node._models([]))


def send(node: Node, link: Any, tag: int) -> Any:
    def contents() -> tuple[list[Array], Any]:
        values = _parallel.parcel.Values(_parallel.parcel.Leaves(node), torch_transport().BACKEND)
        return values.arrays, (values.layout, values.places, values.extras)

    return link.send(contents, tag)


def receive(node: Node, link: Any, tag: int) -> None:
    leaves = _parallel.parcel.Leaves(node)
    layout = leaves.layout

    def targets(note: Any) -> list[Array] | None:
        """Return the arrays that the sender's may land in, with nothing else left to do."""
        if isinstance(note, bytes) or note[0] != layout or note[2]:
            return None
        own = _parallel.parcel.Values(leaves, torch_transport().BACKEND)
        arrays = dict(zip(own.places, own.arrays))
        return [arrays[place] for place in note[1]] if own.are_own else None

    message = link.receive(tag, targets)
    if message is None:
        return
    if isinstance(message.note, bytes):
        raise RuntimeError(f"{message.sender} called init_remote. Call from_remote_init here.")
    theirs, places, extras = message.note
    _parallel.parcel.check_layout(layout, theirs, message.sender)
    _parallel.parcel.write(node, leaves, dict(zip(places, message.views())), extras)


def reduce(node: Node, dst: int | None, op: Any, group: Any, bucket_bytes: int | None) -> Any:
    def contents() -> tuple[Any, ...]:
        leaves = _parallel.parcel.Leaves(node)
        values = _parallel.parcel.Values(leaves, torch_transport().BACKEND, with_objects=False)
        arrays = dict(zip(values.places, values.arrays))
        places = sorted(arrays, key=repr)
        layout: dict[Any, Any] = dict(values.layout)
        for place, nested in values.extras.items():
            layout[place] += (nested.sizes.tobytes(), nested.dims)

        def finish(results: list[Array]) -> None:
            _parallel.parcel.write(node, leaves, dict(zip(places, results)), values.extras)

        ordered = {place: layout[place] for place in sorted(layout, key=repr)}
        return [arrays[place] for place in places], ordered, values.are_own, finish

    return torch_transport().reduce(
        contents, _parallel.parcel.check_layout, dst, op, group, bucket_bytes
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
        own, theirs = _parallel.parcel.layout_of(node[number]), _parallel.parcel.layout_of(row)
        first = theirs if first is None or node._members is not None else first
        for place, (kind, dtype, shape) in _parallel.parcel.layout_of(node).items():
            found = theirs.get(place)
            if (
                kind == _parallel.parcel.NESTED
                and found
                and (found[1], len(found[2])) == (dtype, len(shape) - 1)
            ):
                own[place] = found  # A part may have any length.
        _parallel.parcel.check_layout(first | own, theirs, sender)
