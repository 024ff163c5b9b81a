"""Tensors and a pickled note as two vectors of bytes: a header of fixed size, and a body."""

import pickle
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any

import torch
from torch import Tensor

Contents = Callable[[], tuple[list[Tensor], Any]]
"""Gives the tensors and the note. What it raises is passed on, so that nobody waits in vain."""

HEADER_BYTES = 8192
_MARK = b"tensdic2"
_SIZES = struct.Struct("<8sqqqq")
_ROOM = HEADER_BYTES - _SIZES.size


def as_one(tensors: list[Tensor], dtype: torch.dtype) -> Tensor | None:
    """Return a vector that views the tensors, if they lie back to back in one storage."""
    tensors = [x for x in tensors if x.numel()]
    if not tensors:
        return None
    first = tensors[0]
    end = start = first.data_ptr()
    for x in tensors:
        if x.data_ptr() != end or not x.is_contiguous() or x.is_conj() or x.is_neg():
            return None
        end += x.nbytes
    storage = first.untyped_storage()
    offset = start - storage.data_ptr()
    if offset + end - start > storage.nbytes():
        return None
    empty = torch.empty(0, dtype=dtype, device=first.device)
    return empty.set_(storage, offset // dtype.itemsize, ((end - start) // dtype.itemsize,), (1,))


def _order(dtypes: list[torch.dtype]) -> list[int]:
    """Put wide dtypes first, which aligns every tensor without padding."""
    return sorted(range(len(dtypes)), key=lambda number: -dtypes[number].itemsize)


def in_body_order(tensors: list[Tensor]) -> list[Tensor]:
    """Return tensors in the order in which a body holds them."""
    return [tensors[number] for number in _order([x.dtype for x in tensors])]


def _views(body: Tensor, specs: list[Any]) -> list[Tensor]:
    views: list[Any] = [None] * len(specs)
    order = _order([spec[0] for spec in specs])
    sizes = [prod(specs[number][1]) * specs[number][0].itemsize for number in order]
    for number, piece in zip(order, body[: sum(sizes)].split_with_sizes(sizes)):
        dtype, shape, _ = specs[number]
        # A version counter each, or autograd would take a write to one for a write to all.
        views[number] = piece.view(dtype).view(shape).data
    return views


def _dumped(note: Any) -> bytes:
    """Pickle a note, compressed if that may let it into the header."""
    data = pickle.dumps(note, pickle.HIGHEST_PROTOCOL)
    return zlib.compress(data, 1) if _ROOM < len(data) < 16 * _ROOM else data


def _loaded(data: bytes) -> Any:
    return pickle.loads(data if data.startswith(pickle.PROTO) else zlib.decompress(data))


def _vector(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


class Outgoing:
    """A message that is ready to be packed.

    Attributes:
        error: What `contents` raised. The message then tells the receivers of it.
        size: The bytes in the body: the tensors, and then a note too long for the header.
    """

    def __init__(self, contents: Contents) -> None:
        self.error: Exception | None = None
        try:
            self._tensors, note = contents()
            self._specs = [(x.dtype, tuple(x.shape), x.device.type) for x in self._tensors]
            self._note = _dumped((self._specs, note))
        except Exception as error:
            self.error, self._tensors, self._specs = error, [], []
            self._note = _dumped((None, f"{type(error).__name__}: {error}"))
        self._data_size = sum(x.nbytes for x in self._tensors)
        self.size = self._data_size + (len(self._note) if len(self._note) > _ROOM else 0)

    def check(self) -> None:
        """Raise what kept the message from being made."""
        if self.error is not None:
            raise self.error

    def header(self, device: torch.device, size: int = 0, tag: int = 0) -> Tensor:
        """Return the header for a body that is padded to at least `size` bytes."""
        sizes = _SIZES.pack(_MARK, len(self._note), self._data_size, max(size, self.size), tag)
        note = self._note if len(self._note) <= _ROOM else b""
        return _vector((sizes + note).ljust(HEADER_BYTES, b"\0")).to(device)

    @torch.no_grad()
    def body(self, device: torch.device, size: int = 0, share: bool = True) -> Tensor:
        """Return the body. With `share`, it is the tensors' own memory where that can be."""
        size, end = max(size, self.size), self._data_size
        own = as_one(in_body_order(self._tensors), torch.uint8) if share and size == end else None
        if own is not None:
            return own.to(device)
        body = torch.empty(size, dtype=torch.uint8, device=device)
        for view, x in zip(_views(body, self._specs), self._tensors):
            view.copy_(x)
        if size > end:
            body[end:] = 0
        if self.size > end:
            body[end : self.size] = _vector(self._note)
        return body


class Incoming:
    """A message whose header has arrived. `fill` gives it its body.

    Attributes:
        sender: Names the rank in errors.
        size: The bytes in the body.
        tag: The tag that it was sent with.
        note: The sender's note. None until the body is there, if the header could not hold it.
    """

    def __init__(self, header: Tensor, sender: str) -> None:
        data = header.cpu().numpy().tobytes()
        mark, self._note_size, self._data_size, self.size, self.tag = _SIZES.unpack_from(data)
        if mark != _MARK:
            raise RuntimeError(
                f"What {sender} sent is not a container. Make the same calls in the same order "
                "on both ranks, or give the transfers different tags."
            )
        self.sender = sender
        self.note: Any = None
        self._specs: Any = None
        self._data = data[_SIZES.size :]
        if self._note_size <= _ROOM:
            with suppress(Exception):  # `fill` raises it, once the sender is rid of the body.
                self._specs, self.note = _loaded(self._data)

    @property
    def is_readable(self) -> bool:
        """Whether `note` is there, and is not the report of a failure."""
        return self._specs is not None

    def fill(self, body: Tensor) -> "Incoming":
        """Take the body and return `self`, or raise if the sender failed."""
        self._body = body
        if self._note_size > _ROOM:
            data = body[self._data_size : self._data_size + self._note_size]
            self._data = data.cpu().numpy().tobytes()
        if self._specs is None:
            self._specs, self.note = _loaded(self._data)
        if self._specs is None:
            raise RuntimeError(f"{self.sender} could not send its container. {self.note}")
        return self

    def arrays(self, device: torch.device | None = None) -> list[Tensor]:
        """Return the tensors on a device, or else each on the kind of device that it left."""
        kinds = {spec[2] for spec in self._specs}
        if device is not None or len(kinds) == 1:
            return _views(self._body.to(device or kinds.pop()), self._specs)
        return [x.to(spec[2]) for x, spec in zip(self.views(), self._specs)]

    def views(self) -> list[Tensor]:
        """Return the tensors where they arrived."""
        return _views(self._body, self._specs)
