"""Containers between the ranks of `torch.distributed`. The torch adapter moves the bytes."""

from functools import partial
from typing import Any, Self

from tensordict import _io
from tensordict._core.node import Node
from tensordict._errors import ShapeError
from tensordict._typing import Array
from tensordict.backend._builtin import torch_adapter
from tensordict.backend._devices import to_device

_TAGS = 2**31 - 1


def _transport() -> Any:
    return torch_adapter().transport()


def _tags(init_tag: int, pseudo_rand: bool, consolidated: bool, count: int) -> tuple[int, int]:
    """Return the tag of a transfer, and the last of the `count` that are set aside for it."""
    if consolidated:
        return 0, 0
    if pseudo_rand:
        tag = (init_tag + 1) * 48271 % _TAGS
        return tag, tag
    return init_tag, init_tag + max(count - 1, 0)


def _whole(node: Any) -> tuple[list[Array], bytes]:
    if not isinstance(node, Node):
        raise TypeError(f"Only containers can be sent, got {type(node).__name__}.")
    return _io.parcel.taken_apart(node, _transport().BACKEND)


def _built(message: Any, device: Any) -> Any:
    if not isinstance(message.note, bytes):
        raise RuntimeError(
            f"{message.sender} called send, which carries only values. Receive them with recv, "
            "or send with init_remote."
        )
    node = _io.parcel.put_together(message.arrays(_native(device)), message.note)
    return node if device is None else node.to(device)


def _native(device: Any) -> Any:
    place = to_device(device)
    return None if place is None else place.on(_transport().BACKEND)


def _count(node: Node) -> int:
    return len(node._models([]))


def _send(node: Node, link: Any, tag: int) -> Any:
    def contents() -> tuple[list[Array], Any]:
        values = _io.parcel.Values(node, _transport().BACKEND)
        return values.arrays, (values.layout, values.places, values.extras)

    return link.send(contents, tag)


def _receive(node: Node, link: Any, tag: int) -> None:
    layout = _io.parcel.layout_of(node)

    def targets(note: Any) -> list[Array] | None:
        """Return the arrays that the sender's may land in, with nothing else left to do."""
        if isinstance(note, bytes) or note[0] != layout or note[2]:
            return None
        own = _io.parcel.Values(node, _transport().BACKEND)
        arrays = dict(zip(own.places, own.arrays))
        return [arrays[place] for place in note[1]] if own.are_own else None

    message = link.receive(tag, targets)
    if message is None:
        return
    if isinstance(message.note, bytes):
        raise RuntimeError(f"{message.sender} called init_remote. Call from_remote_init here.")
    theirs, places, extras = message.note
    _io.parcel.check_layout(layout, theirs, message.sender)
    _io.parcel.write(node, dict(zip(places, message.views())), extras)


def _reduce(node: Node, dst: int | None, op: Any, group: Any, bucket_bytes: int | None) -> Any:
    def contents() -> tuple[Any, ...]:
        values = _io.parcel.Values(node, _transport().BACKEND, with_objects=False)
        arrays = dict(zip(values.places, values.arrays))
        places = sorted(arrays, key=repr)
        layout: dict[Any, Any] = dict(values.layout)
        for place, (sizes, dims) in values.extras.items():
            layout[place] += (sizes.tobytes(), dims)

        def finish(results: list[Array]) -> None:
            _io.parcel.write(node, dict(zip(places, results)), values.extras)

        ordered = {place: layout[place] for place in sorted(layout, key=repr)}
        return [arrays[place] for place in places], ordered, values.are_own, finish

    return _transport().reduce(contents, _io.parcel.check_layout, dst, op, group, bucket_bytes)


def _check_rows(node: Any, rows: dict[str, Any]) -> None:
    """Raise unless each container, named by its sender, can become one row of `node`."""
    first = None
    for number, (sender, row) in enumerate(rows.items()):
        expected = (len(rows), *row._shape)
        if node._shape[:1] != expected[:1] or node[number]._shape != row._shape:
            raise ShapeError(
                f"The batch size is {list(node._shape)}, and {sender} sent {list(row._shape)}. "
                f"Give this container one row for each other rank: {list(expected)}."
            )
        own, theirs = _io.parcel.layout_of(node[number]), _io.parcel.layout_of(row)
        first = theirs if first is None or node._members is not None else first
        for place, (kind, dtype, shape) in _io.parcel.layout_of(node).items():
            found = theirs.get(place)
            if (
                kind == _io.parcel.NESTED
                and found
                and (found[1], len(found[2])) == (dtype, len(shape) - 1)
            ):
                own[place] = found  # A part may have any length.
        _io.parcel.check_layout(first | own, theirs, sender)


class TransportOps(Node):
    """Sending and reducing with `torch.distributed`.

    A container travels as one header and one buffer. Descriptions are pickled, so every rank
    must be trusted.
    """

    def send(
        self,
        dst: int | None = None,
        *,
        group: Any = None,
        group_dst: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        consolidated: bool = False,
    ) -> None:
        """Send the values of all the entries to a rank that calls `recv` or `irecv`.

        Args:
            dst: The global rank of the receiver.
            group: The process group, if not the default one.
            group_dst: In place of `dst`, the rank in `group`, which need not be registered.
            init_tag: Tells transfers apart. This and the next two must match the receiver's.
            pseudo_rand: Use a tag far from `init_tag`, which is derived from it.
            consolidated: Use tag 0, and return no tag. The values are one buffer either way.
        """
        link = _transport().Link(dst, group, group_dst, "dst")
        _send(self, link, _tags(init_tag, pseudo_rand, consolidated, 0)[0]).wait()

    def isend(
        self,
        dst: int | None = None,
        *,
        group: Any = None,
        group_dst: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        return_early: bool = False,
        consolidated: bool = False,
    ) -> Any:
        """Like `send`, but return the last tag as `recv` does.

        With `return_early`, return at once with a list of handles. Call `wait()` on each before
        changing the container.
        """
        tag, last = _tags(init_tag, pseudo_rand, consolidated, _count(self))
        work = _send(self, _transport().Link(dst, group, group_dst, "dst"), tag)
        if return_early:
            return [work]
        work.wait()
        return None if consolidated else last

    def recv(
        self,
        src: int | None = None,
        *,
        group: Any = None,
        group_src: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        consolidated: bool = False,
    ) -> int | None:
        """Write what a rank sends into the entries. The arguments mirror those of `send`.

        If the sender's keys, shapes or dtypes differ, it raises and writes nothing. The parts of
        a nested tensor may have other lengths.

        Returns:
            The last tag, counting one for each array from `init_tag`. None with `consolidated`.
        """
        tag, last = _tags(init_tag, pseudo_rand, consolidated, _count(self))
        link = _transport().Link(src, group, group_src, "src")
        link.in_turn(tag, partial(_receive, self, link, tag))
        return None if consolidated else last

    def irecv(
        self,
        src: int | None = None,
        *,
        group: Any = None,
        group_src: int | None = None,
        return_premature: bool = False,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        consolidated: bool = False,
    ) -> list[Any] | None:
        """Like `recv`, but return None.

        With `return_premature`, return at once with a list of handles. Call `wait()` on each
        before using the container. It raises what `recv` would.
        """
        tag, _ = _tags(init_tag, pseudo_rand, consolidated, 0)
        link = _transport().Link(src, group, group_src, "src")
        work = link.in_turn(tag, partial(_receive, self, link, tag), return_premature)
        return [work] if return_premature else None

    def init_remote(
        self,
        dst: int | None = None,
        group: Any = None,
        device: Any = None,
        use_broadcast: bool = False,
    ) -> None:
        """Send the container to a rank that does not know it, and calls `from_remote_init`.

        Args:
            dst: The global rank of the receiver.
            group: The process group, if not the default one.
            device: The GPU that the message leaves from, in a group that uses GPUs.
            use_broadcast: Send to every other rank of the group, in place of `dst`.
        """
        transport, contents = _transport(), partial(_whole, self)
        if use_broadcast:
            transport.broadcast(contents, None, group, _native(device))
        else:
            transport.Link(dst, group, None, "dst", _native(device)).send(contents, 0).wait()

    @classmethod
    def from_remote_init(
        cls, src: int, group: Any = None, device: Any = None, use_broadcast: bool = False
    ) -> Any:
        """Return the container, of any class, that rank `src` sends with `init_remote`.

        Its arrays share one buffer, which later calls of `recv` fill without a copy. `device`
        is where they go. The other arguments must match the sender's.
        """
        transport = _transport()
        if use_broadcast:
            contents = partial(_whole, None)
            return _built(transport.broadcast(contents, src, group, _native(device)), device)
        link = transport.Link(src, group, None, "src", _native(device))
        return _built(link.in_turn(0, partial(link.receive, 0)), device)

    def broadcast(self, src: int, *, group: Any = None, device: Any = None) -> Self:
        """Return, on every rank, a new container equal to that of the global rank `src`.

        The other ranks may call it on any container. `device` is where the result goes.
        """
        message = _transport().broadcast(partial(_whole, self), src, group, _native(device))
        return _built(message, device)  # type: ignore[no-any-return]

    def all_gather(self, *, group: Any = None) -> list[Any]:
        """Return, on every rank, a copy of each rank's container. They may differ in any way."""
        messages = _transport().gather(partial(_whole, self), None, group)
        return [_built(message, None) for message in messages]

    def scatter(
        self,
        src: int,
        tensordicts: list[Any] | None = None,
        *,
        group: Any = None,
        device: Any = None,
    ) -> Self:
        """Return, on every rank, its own one of the containers that the global rank `src` gives.

        Args:
            src: The rank that has the containers.
            tensordicts: There, one container for each rank of the group.
            group: The process group, if not the default one.
            device: Where the result goes.
        """
        contents = [partial(_whole, node) for node in (() if tensordicts is None else tensordicts)]
        message = _transport().scatter(contents, src, group, _native(device))
        return _built(message, device)  # type: ignore[no-any-return]

    def gather_and_stack(self, dst: int, group: Any = None) -> Self | None:
        """Write the containers of the other ranks into the rows of that of the global rank `dst`.

        Keys that it lacks are added. Returns `self` there, and None on the other ranks.
        """
        messages = _transport().gather(partial(_whole, self), dst, group)
        if messages is None:
            return None
        rows = {message.sender: _built(message, None) for message in messages}
        _check_rows(self, rows)
        for number, row in enumerate(rows.values()):
            self[number] = row  # type: ignore[index]
        return self

    def all_reduce(
        self,
        op: Any = None,
        *,
        group: Any = None,
        async_op: bool = False,
        bucket_bytes: int | None = None,
    ) -> list[Any] | None:
        """Reduce each array over the ranks, in place. Non-tensor entries keep their values.

        If keys, shapes or dtypes differ between ranks, all of them raise and nothing is written.

        Args:
            op: A `torch.distributed.ReduceOp`. The default is the sum.
            group: The process group, if not the default one.
            async_op: Return a list of handles once the ranks have compared their structures.
                Call `wait()` on each before using the container.
            bucket_bytes: The most bytes in a message, unless one array has more. By default
                there is one message for each dtype.
        """
        work = _reduce(self, None, op, group, bucket_bytes)
        if async_op:
            return [work]
        work.wait()
        return None

    def reduce(
        self,
        dst: int,
        op: Any = None,
        async_op: bool = False,
        return_premature: bool = False,
        group: Any = None,
        *,
        bucket_bytes: int | None = None,
    ) -> list[Any] | None:
        """Like `all_reduce`, but only the container of the global rank `dst` is written.

        It returns handles only with both `async_op` and `return_premature`.
        """
        work = _reduce(self, dst, op, group, bucket_bytes)
        if async_op and return_premature:
            return [work]
        work.wait()
        return None
