"""Messages: a header of fixed size, and then the parts that hold the tensors.

A message has one or two sections, each of which is some tensors and a note. The header describes
them. If the descriptions are too long for the header, they are sent right after it.
"""

import pickle
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tensordict_torch._cargo import (
    Awaitable,
    Cargo,
    Description,
    Part,
    Transfers,
    aligned,
    copy,
    decoded,
    empty_bytes,
)

HEADER_BYTES = 8192
_MARK = b"tensdic3"
_FIELDS = struct.Struct("<8sqqqq8s")
_ROOM = HEADER_BYTES - _FIELDS.size
NO_TOKEN = bytes(8)


class Section(NamedTuple):
    """Tensors, with the plans for them. See `Cargo.outgoing` for `whole`."""

    cargo: Cargo
    tensors: Sequence[Tensor]
    whole: bool = False


def section(tensors: Sequence[Tensor], note: Any, is_collective: bool = False) -> Section:
    """Return a section whose plans are used once. See `Cargo` for the arguments."""
    return Section(Cargo(tensors, note, is_collective), tensors, whole=True)


Contents = Callable[[], list[Section]]
"""Returns the sections to send. If it raises, the error is sent instead, so no receiver hangs."""


Read = Callable[[list[Tensor]], Awaitable]
"""Starts receiving the next transfers of a message, one into each tensor."""


def vector(data: bytes) -> Tensor:
    """Return bytes as a tensor."""
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def as_bytes(tensor: Tensor) -> Tensor:
    """Return the memory of a contiguous tensor as a vector of bytes."""
    return tensor.detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


class Outgoing:
    """A message that is ready to be sent.

    Attributes:
        error: The exception that `contents` raised, if any. The message then reports that error.
        descriptions: The description of each section.
    """

    def __init__(self, contents: Contents, device: torch.device) -> None:
        self.error: Exception | None = None
        self._device = device
        try:
            self._sections = contents()
            self._plans = [
                cargo.outgoing(tensors, device, whole) for cargo, tensors, whole in self._sections
            ]
        except Exception as error:
            self.error, self._sections, self._plans = error, [], []
        self.descriptions = [description for description, _ in self._plans]
        self._encoded: bytes | None = None

    def check(self) -> None:
        """Raise `error`, if there is one."""
        if self.error is not None:
            raise self.error

    @property
    def _text(self) -> bytes:
        if self._encoded is None:
            told: str | list[bytes] = [description.encoded for description in self.descriptions]
            if self.error is not None:
                told = f"{type(self.error).__name__}: {self.error}"
            self._encoded = pickle.dumps(told)
        return self._encoded

    @property
    def size(self) -> int:
        """The bytes in `body`."""
        overflow = len(self._text) if len(self._text) > _ROOM else 0
        return sum(description.size for description in self.descriptions) + overflow

    def header(self, size: int = 0, tag: int = 0, token: bytes = NO_TOKEN) -> Tensor:
        """Return the header. `size` is that of a padded `body`, and `_streams` explains `token`."""
        text = self._text
        fields = _FIELDS.pack(_MARK, len(text), self.size, max(size, self.size), tag, token)
        data = fields + text if len(text) <= _ROOM else fields
        return vector(data.ljust(HEADER_BYTES, b"\0")).to(self._device)

    def overflow(self) -> list[Tensor]:
        """Return the transfer that has the descriptions, if the header cannot hold them."""
        return [vector(self._text).to(self._device)] if len(self._text) > _ROOM else []

    def _parts(self) -> Iterator[tuple[Description, Part, Sequence[Tensor], Tensor | None]]:
        """Yield each part, with its section's tensors and their own memory for it, if any."""
        for (_, tensors, _), (description, windows) in zip(self._sections, self._plans):
            for part, window in zip(description.parts, windows):
                yield description, part, tensors, window(tensors)

    def transfers(self) -> list[Transfers]:
        """Return the transfers of each section, packed and ready to be sent."""
        sections = [
            Transfers(cargo, tensors, *plan, self._device)
            for (cargo, tensors, _), plan in zip(self._sections, self._plans)
        ]
        for transfers in sections:
            transfers.pack()
        return sections

    def body(self, size: int = 0, send: Callable[[Tensor], object] | None = None) -> Tensor:
        """Return a copy of all that follows the header, as one buffer of at least `size` bytes.

        `send` is called with each part as soon as it is ready. A part that needs no packing is sent
        before it is copied into the buffer.
        """
        body, at = empty_bytes(max(size, self.size), self._device), 0
        for description, part, tensors, own in self._parts():
            memory = body[at : at + aligned(part.size)]
            if own is None:
                copy(description.views(part, memory), [tensors[number] for number in part.numbers])
            if send is not None:
                send(memory[: part.size] if own is None else own)
            if own is not None:
                memory[: part.size].copy_(as_bytes(own))
            memory[part.size :].zero_()
            at += aligned(part.size)
        for text in self.overflow():
            body[at : self.size] = text
            at = self.size
        body[at:].zero_()
        return body


class Header(NamedTuple):
    """What `Outgoing.header` wrote. `text` is None if the descriptions did not fit."""

    text: bytes | None
    text_size: int
    body_size: int
    padded_size: int
    tag: int
    token: bytes

    @classmethod
    def of(cls, header: Tensor, sender: str) -> "Header":
        """Read a header, or raise if it is something else."""
        data = header.cpu().numpy().tobytes()
        mark, text_size, *rest = _FIELDS.unpack_from(data)
        if mark != _MARK:
            raise RuntimeError(
                f"What {sender} sent is not a container. Make the same calls in the same order "
                "on both ranks, or give the transfers different tags."
            )
        text = data[_FIELDS.size :][:text_size] if text_size <= _ROOM else None
        return cls(text, text_size, *rest)


class Arriving:
    """A section of an incoming message. Receive the sections in order, and each only once.

    Attributes:
        description: The sender's description of the section.
        written: How `write` received the tensors.
    """

    written: Transfers | None = None

    def __init__(self, description: Description, read: Read, device: torch.device) -> None:
        self.description, self._device = description, device
        self._read: Read | None = read

    def body(self) -> Tensor:
        """Return the parts in one buffer of their own."""
        if self._read is not None:
            read, self._read, description = self._read, None, self.description
            self._body = empty_bytes(description.size, self._device)
            places = zip(description.starts, description.parts)
            read([self._body[start : start + part.size] for start, part in places]).wait()
        return self._body

    def keep(self, body: Tensor) -> None:
        """Use a body that has already arrived, as it does in a collective."""
        self._read, self._body = None, body

    def drain(self) -> None:
        """Receive the section unless that has happened already. The sender blocks until then."""
        if self._read is not None:
            self.body()

    def views(self) -> list[Tensor]:
        """Return the tensors as views of the body, on the device that received it."""
        return self.description.tensors(self.body())

    def arrays(self, device: torch.device | None = None) -> list[Tensor]:
        """Return the tensors on `device`, or by default on the type of device they came from."""
        description = self.description
        kinds = {spec[2] for spec in description.specs}
        if device is None and len(kinds) != 1:
            return [x.to(spec[2]) for x, spec in zip(self.views(), description.specs)]
        body = self.body().to(device or kinds.pop())
        description.record_padding(body)
        return description.tensors(body)

    def write(self, cargo: Cargo, tensors: Sequence[Tensor]) -> None:
        """Receive into writable tensors that have the sender's order, dtypes and shapes."""
        description = self.description
        if self._read is None:
            if tensors:
                copy(list(tensors), self.views())
            return
        windows = cargo.incoming(tensors, self._device, description.parts)
        transfers = Transfers(cargo, tensors, description, windows, self._device)
        read, self._read = self._read, None
        transfers.fill(read(transfers.memories))
        self.written = transfers


class Incoming:
    """A message whose descriptions have arrived.

    Attributes:
        sender: Names the rank in errors.
        sections: Empty if the sender failed.
    """

    def __init__(
        self, told: list[Description] | str, sender: str, read: Read, device: torch.device
    ) -> None:
        self.sender = sender
        self._failure = told if isinstance(told, str) else None
        descriptions = [] if isinstance(told, str) else told
        self.sections = [Arriving(description, read, device) for description in descriptions]

    @classmethod
    def after(cls, header: Header, sender: str, read: Read, device: torch.device) -> "Incoming":
        """Return a message that comes as `Outgoing.overflow` and `Outgoing.transfers`."""
        text = header.text
        if text is None:
            overflow = empty_bytes(header.text_size, device)
            read([overflow]).wait()
            text = overflow.cpu().numpy().tobytes()
        return cls(_told(text), sender, read, device)

    def check(self) -> "Incoming":
        """Return `self`, or raise if the sender failed."""
        if self._failure is not None:
            raise RuntimeError(f"{self.sender} could not send its container. {self._failure}")
        return self

    def drain(self) -> "Incoming":
        """Receive all that is still on its way, and return `self`."""
        for arriving in self.sections:
            arriving.drain()
        return self


def _told(text: bytes) -> list[Description] | str:
    told = pickle.loads(text)
    return told if isinstance(told, str) else list(map(decoded, told))


def _has_arrived(transfers: list[Tensor]) -> Awaitable:
    raise AssertionError("The message came as one body.")


def in_body(header: Header, sender: str, body: Tensor) -> Incoming:
    """Return a message that came as `Outgoing.body`, or raise if the sender failed."""
    text = header.text
    if text is None:
        text = body[header.body_size - header.text_size : header.body_size].cpu().numpy().tobytes()
    message, at = Incoming(_told(text), sender, _has_arrived, body.device), 0
    for arriving in message.sections:
        arriving.keep(body[at : at + arriving.description.size])
        at += arriving.description.size
    return message.check()
