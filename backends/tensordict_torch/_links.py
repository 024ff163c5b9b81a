"""Messages from one rank to another."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tensordict_torch._background import Background
from tensordict_torch._cargo import Transfers, empty_bytes
from tensordict_torch._messages import (
    HEADER_BYTES,
    NO_TOKEN,
    Contents,
    Header,
    Incoming,
    Outgoing,
    vector,
)
from tensordict_torch._repeats import Repeat
from tensordict_torch._streams import Reading, Stream, StreamEndedError
from tensordict_torch._traffic import Work, traffic_with

T = TypeVar("T")

_PENDING_LOCK = threading.Lock()


def group_or_default(group: Any) -> Any:
    """Return the process group that a call means."""
    if group is None and not dist.is_initialized():
        raise RuntimeError(
            "There is no default process group. Call torch.distributed.init_process_group first, "
            "or pass group."
        )
    return dist.group.WORLD if group is None else group


def wire_device(group: Any, device: torch.device | None = None) -> torch.device:
    """Return the device that a group sends messages from. `device` can select one of the GPUs."""
    kind = {"nccl": "cuda", "xccl": "xpu"}.get(group.name().lower(), "cpu")
    if kind == "cpu":
        return torch.device("cpu")
    if device is not None and device.type == kind:
        return device
    return torch.device(kind, torch.accelerator.current_device_index())


class Link:
    """Sends messages to one other rank, and receives messages from it.

    Args:
        rank: The global rank of the other process.
        group: The process group, or None for the default one.
        group_rank: The rank of the other process within `group`, instead of `rank`.
        name: The name of the user's argument for `rank`, "src" or "dst", for error messages.
        device: See `wire_device`.
    """

    def __init__(
        self, rank: Any, group: Any, group_rank: Any, name: str, device: torch.device | None = None
    ) -> None:
        if (rank is None) == (group_rank is None):
            raise ValueError(f"Pass exactly one of {name} and group_{name}.")
        if group_rank is not None and group is None:
            raise ValueError(f"group_{name} is a rank in a group. Pass group too.")
        self._group = group = group_or_default(group)
        self._rank = group_rank if rank is None else dist.get_group_rank(group, rank)
        given = group_rank if rank is None else rank
        if not 0 <= self._rank < group.size() or self._rank == group.rank():
            raise ValueError(f"{name} must be another of the {group.size()} ranks, got {given}.")
        self._name, self._device = f"rank {given}", wire_device(group, device)
        self._traffic = traffic_with(group, self._rank)
        self._streamed: tuple[Stream, Transfers] | None = None

    def send(self, contents: Contents, tag: int) -> Work:
        """Start sending a message."""
        message, group, traffic = Outgoing(contents, self._device), self._group, self._traffic
        sections = message.transfers()
        parts = [memory for transfers in sections for memory in transfers.memories]
        with traffic.sending:
            works, stream = [], traffic.outgoing.get(tag)
            if stream is not None:
                if stream.continues_with(message.descriptions):
                    self._streamed = (stream, sections[0])
                    return Work(traffic.start(group, parts, stream.parts_tag))
                del traffic.outgoing[tag]
                works = traffic.start(group, [vector(stream.token)], stream.parts_tag)
            header = message.header(tag=tag, token=traffic.token_for(tag, message.descriptions))
            works += traffic.start(group, [header, *message.overflow(), *parts], tag)
        return Work(works, None if message.error is None else message.check)

    def _read(self, tag: int, transfers: list[Tensor]) -> Work:
        return Work([self._group.recv([transfer], self._rank, tag) for transfer in transfers])

    def receive(self, tag: int, take: Callable[[Incoming], T]) -> T:
        """Call `take` with the next message, which may report a failure, and return its result.

        During a stream (see `_streams`), `take` first gets the expected message. If the stream has
        ended, its first request for tensors raises, and `take` is called again with the real
        message. So `take` must not change anything before it asks for tensors.
        """
        streams, line = self._traffic.incoming, self._traffic.line
        if line is not None:
            with line.receiving(tag, partial(self._next_message, tag)) as message:
                return _taken(message, take)
        if (stream := streams.get(tag)) is not None:
            read = partial(Reading, self._group, self._rank, stream)
            message = Incoming([stream.description], self._name, read, self._device)
            try:
                result = _taken(message, take)
            except StreamEndedError:
                del streams[tag]
            else:
                transfers = message.sections[0].written
                self._streamed = None if transfers is None else (stream, transfers)
                return result
        return _taken(self._next_message(tag)[1], take)

    def repeat(self, is_awaited: bool = True) -> Repeat | None:
        """Return a `Repeat` of this link's last message, if that message was part of a stream.

        See `Repeat.send` for `is_awaited`.
        """
        if self._streamed is None or (self._streamed[1].are_packed and not is_awaited):
            return None
        return Repeat.of(self._group, self._traffic, *self._streamed)

    def _next_message(self, tag: int) -> tuple[int, Incoming]:
        """Receive a header. Return the tag that it was sent with, and its message."""
        read, memory = partial(self._read, tag), empty_bytes(HEADER_BYTES, self._device)
        read([memory]).wait()
        header = Header.of(memory, self._name)
        message = Incoming.after(header, self._name, read, self._device)
        if header.token != NO_TOKEN:
            self._traffic.incoming[tag] = Stream(message.sections[0].description, header.token, tag)
        if header.tag != tag:
            message.drain()
            if not memory.is_cpu:  # The thread that wants it may use another CUDA stream.
                torch.accelerator.current_stream(memory.device).synchronize()
        return header.tag, message

    def in_turn(self, tag: int, receive: Callable[[], Any], background: bool = False) -> Any:
        """Call `receive` after earlier receives with this tag. Return its result, or a `Work`.

        The size of a body is known only once its header is there, and a sender blocks until the
        body is asked for. So a receive that returns early needs a thread.
        """
        pending = self._traffic.pending
        if not background:
            if (earlier := pending.get(tag)) is not None:
                earlier.join()
            return receive()
        # The thread must write in the caller's inference mode, and on the caller's CUDA stream.
        is_inferring = torch.is_inference_mode_enabled()
        stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else nullcontext()  # type: ignore[no-untyped-call]

        def call() -> None:
            try:
                if earlier is not None:
                    earlier.join()
                with torch.inference_mode(is_inferring), stream:
                    receive()
            finally:
                with _PENDING_LOCK:
                    if pending.get(tag) is job:
                        del pending[tag]

        job = Background(call)
        with _PENDING_LOCK:
            earlier, pending[tag] = pending.get(tag), job
        job.start()
        return Work([job])


def _taken(message: Incoming, take: Callable[[Incoming], T]) -> T:
    try:
        return take(message)
    finally:  # Even after an error, the sender blocks until the rest has been received.
        message.drain()
