"""Messages from one rank to another."""

import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tensordict.backend import BackendError, get_backend
from tensordict_torch._messages import (
    HEADER_BYTES,
    Contents,
    Incoming,
    Outgoing,
    as_one,
    in_body_order,
)
from tensordict_torch._untagged import Arrival, line_to

Targets = Callable[[Any], list[Tensor] | None]
"""Gives, for the note of a message, the tensors that its body may be received into."""

# For each group, rank and tag, the last receive that went to the background.
_PENDING: dict[tuple[Any, int, int], "futures.Future[Any]"] = {}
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
    """Return where the messages of a group must lie. `device` may choose among the GPUs."""
    kind = {"nccl": "cuda", "xccl": "xpu"}.get(group.name().lower(), "cpu")
    if kind == "cpu":
        return torch.device("cpu")
    if device is not None and device.type == kind:
        return device
    return torch.device(kind, torch.accelerator.current_device_index())


class Work:
    """A transfer under way, with the methods of a `torch.distributed.Work` that await one."""

    def __init__(self, works: list[Any], finish: Callable[[], object] | None = None) -> None:
        self._works, self._finish = works, finish

    def is_completed(self) -> bool:
        """Tell whether the transfer is over, and complete it if so."""
        return all(work.is_completed() for work in self._works) and self.wait()

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Block until the transfer is over and the container is written, or raise."""
        while self._works:  # Each only once: gloo takes a second wait for a second message.
            self._works[0].wait(*([timeout] if timeout else []))
            del self._works[0]
        finish, self._finish = self._finish, None
        if finish is not None:
            with torch.no_grad():
                finish()
        return True


class _Background:
    def __init__(self, future: "futures.Future[Any]") -> None:
        self._future = future

    def is_completed(self) -> bool:
        return self._future.done()

    def wait(self, timeout: timedelta | None = None) -> None:
        self._future.result(timeout.total_seconds() if timeout else None)


def _landing(tensors: list[Tensor] | None, device: torch.device) -> Tensor | None:
    """Return the tensors' own memory, if a body can be received straight into it."""
    body = None if tensors is None else as_one(in_body_order(tensors), torch.uint8)
    if tensors is None or body is None or body.device != device:
        return None
    try:
        get_backend("torch").check_writable(tensors)
    except BackendError:
        return None  # The usual write raises again, and names the entry.
    return body


class Link:
    """The way to one other rank.

    Args:
        rank: Its global rank.
        group: The process group, or None for the default one.
        group_rank: In place of `rank`, its rank in `group`.
        name: What the user's call names `rank`.
        device: See `wire_device`.
    """

    def __init__(
        self, rank: Any, group: Any, group_rank: Any, name: str, device: torch.device | None = None
    ) -> None:
        if (rank is None) == (group_rank is None):
            raise ValueError(f"Give exactly one of {name} and group_{name}.")
        if group_rank is not None and group is None:
            raise ValueError(f"group_{name} is a rank in a group. Pass group too.")
        self._group = group = group_or_default(group)
        self._rank = group_rank if rank is None else dist.get_group_rank(group, rank)
        given = group_rank if rank is None else rank
        if not 0 <= self._rank < group.size() or self._rank == group.rank():
            raise ValueError(f"{name} must be another of the {group.size()} ranks, got {given}.")
        self._name, self._device = f"rank {given}", wire_device(group, device)
        self._line = line_to(group, self._rank)

    def send(self, contents: Contents, tag: int) -> Work:
        """Start sending a message."""
        message = Outgoing(contents)
        parts = [message.header(self._device, tag=tag)]
        parts += [message.body(self._device)] if message.size else []
        with nullcontext() if self._line is None else self._line.sending:
            works = [self._group.send([part], self._rank, tag) for part in parts]
        return Work(works, message.check)

    def receive(self, tag: int, targets: Targets | None = None) -> Incoming | None:
        """Return the next message, or None if it went into the `targets` for its note."""
        read = partial(self._read, tag, targets)
        message, body = read() if self._line is None else self._line.receive(tag, read)
        return None if body is None else message.fill(body)

    def _read(self, tag: int, targets: Targets | None) -> Arrival:
        header = torch.empty(HEADER_BYTES, dtype=torch.uint8, device=self._device)
        self._group.recv([header], self._rank, tag).wait()
        message, own = Incoming(header, self._name), None
        try:
            if targets is not None and message.is_readable and message.tag == tag:
                own = _landing(targets(message.note), self._device)
        finally:  # Whatever happens here, the sender is waiting to hand over the body.
            body = header.new_empty(message.size) if own is None else own
            if message.size:
                self._group.recv([body], self._rank, tag).wait()
        if message.tag != tag and not body.is_cpu:  # Its receiver may use another stream.
            torch.accelerator.current_stream(body.device).synchronize()
        return Arrival(message, body if own is None else None)

    def in_turn(self, tag: int, receive: Callable[[], Any], background: bool = False) -> Any:
        """Call `receive` after earlier receives with this tag. Return its result, or a `Work`.

        The size of a body is known only once its header is there, and a sender blocks until the
        body is asked for. So a receive that returns early needs a thread.
        """
        key = (self._group, self._rank, tag)
        future: futures.Future[Any] = futures.Future()
        with _PENDING_LOCK:
            earlier = _PENDING.get(key)
            if background:
                _PENDING[key] = future
        # A new thread has neither the caller's mode nor its stream, on which the writes belong.
        is_inferring = torch.is_inference_mode_enabled()
        stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else nullcontext()  # type: ignore[no-untyped-call]

        def call() -> Any:
            if earlier is not None:
                futures.wait([earlier])
            with torch.inference_mode(is_inferring), torch.no_grad(), stream:
                return receive()

        def run() -> None:
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)
            with _PENDING_LOCK:
                if _PENDING.get(key) is future:
                    del _PENDING[key]

        if not background:
            return call()
        threading.Thread(target=run, name="tensordict-irecv", daemon=True).start()
        return Work([_Background(future)])
