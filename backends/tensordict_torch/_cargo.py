"""How the tensors of a message are cut into parts, each of which is one transfer.

Each large tensor is a separate part, and all the small tensors together are one part. If the
tensors are already laid out in memory as they are in the part, the part is sent from that memory
and received into it. Such memory is called a "window". Otherwise the part is packed into a copy.

A tensor's "number" is its position in the list of tensors.
"""

import pickle
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from tensordict.backend import BackendError, MemoryBlock, get_backend
from tensordict_torch._foreach import ORDINARY_CLASSES, are_resolved
from tensordict_torch._private import any_requires_grad, foreach_copy_, geometry_check

_LARGE = 128 * 1024
"""From this size in bytes, a separate transfer is cheaper than packing and unpacking a tensor."""

_MEDIUM, _MOST_PACKED = 16 * 1024, 4 * 1024 * 1024
"""A packed part over `_MOST_PACKED` bytes is slow to allocate. If the small tensors exceed that
size, those of `_MEDIUM` bytes or more are sent separately too."""

_LARGE_FOR_COLLECTIVES = 2 * 1024 * 1024
"""`_LARGE` for collectives. Their transfers cost more, and the sender must make a copy anyway."""

_ALIGNMENT = 64
_COMPRESSED = range(8000, 128 * 1024)
"""The sizes of the descriptions that may fit into a header once they are compressed."""

Spec = tuple[torch.dtype, tuple[int, ...], str]
"""The dtype, the shape and the kind of device of a tensor."""


class Part(NamedTuple):
    """Some tensors as one vector of `size` bytes: their numbers, and where each one starts."""

    size: int
    numbers: tuple[int, ...]
    offsets: tuple[int, ...]


def aligned(size: int) -> int:
    """Round a number of bytes up, so that a tensor of any dtype can follow."""
    return size + -size % _ALIGNMENT


def empty_bytes(size: int, device: torch.device) -> Tensor:
    """Allocate a vector of bytes."""
    return torch.empty(size, dtype=torch.uint8, device=device)


class Description:
    """What a receiver is told about some tensors.

    Attributes:
        specs: The `Spec` of each tensor.
        parts: How the tensors are grouped into transfers. A tensor without elements is in no part.
        note: The sender's metadata. It holds only built-in values, and must not be modified.
        starts: The offset of each part in a "body", which is one buffer that holds all the parts.
        size: The size of a body in bytes.
    """

    def __init__(self, specs: list[Spec], parts: list[Part], note: Any) -> None:
        self.specs, self.parts, self.note = specs, parts, note
        *self.starts, self.size = accumulate([aligned(part.size) for part in parts], initial=0)

    @cached_property
    def encoded(self) -> bytes:
        """The bytes for `decoded`."""
        state = (self.specs, list(map(tuple, self.parts)), self.note)
        data = pickle.dumps(state, pickle.HIGHEST_PROTOCOL)
        return zlib.compress(data, 1) if len(data) in _COMPRESSED else data

    @cached_property
    def _strides(self) -> list[tuple[int, ...]]:
        known = {
            shape: tuple(accumulate(shape[:0:-1], mul, initial=1))[::-1] if shape else ()
            for shape in {spec[1] for spec in self.specs}
        }
        return [known[spec[1]] for spec in self.specs]

    def views(self, part: Part, memory: Tensor) -> list[Tensor]:
        """Return the tensors of a part, as views of `aligned(part.size)` bytes that hold it."""
        views, typed = [], {}
        start, strides = memory.storage_offset(), self._strides
        for number, offset in zip(part.numbers, part.offsets):
            dtype, shape, _ = self.specs[number]
            if dtype not in typed:
                typed[dtype] = memory.view(dtype)
            first = (start + offset) // dtype.itemsize
            views.append(typed[dtype].as_strided(shape, strides[number], first))
        return views

    def tensors(self, body: Tensor) -> list[Tensor]:
        """Return all the tensors, as views of a body."""
        found: dict[int, Tensor] = {}
        for part, start in zip(self.parts, self.starts):
            memory = body[start : start + aligned(part.size)]
            found.update(zip(part.numbers, self.views(part, memory)))
        # `.data` gives each its own version counter, so a write into one does not affect the rest.
        return [
            found[number].data if number in found else body.new_empty(shape, dtype=dtype)
            for number, (dtype, shape, _) in enumerate(self.specs)
        ]

    @cached_property
    def _spans(self) -> list[tuple[int, int]]:
        sizes = [prod(shape) * dtype.itemsize for dtype, shape, _ in self.specs]
        return [
            (start + offset, start + offset + sizes[number])
            for start, part in zip(self.starts, self.parts)
            for number, offset in zip(part.numbers, part.offsets)
        ]

    def record_padding(self, body: Tensor) -> None:
        """Record the gaps in a body that a container keeps, so it can later be used as one part."""
        storage = body.untyped_storage()
        if self.size and storage.data_ptr() == body.data_ptr():
            MemoryBlock(storage, body.data_ptr(), self._spans)


def _decoded(data: bytes) -> Description:
    is_compressed = not data.startswith(pickle.PROTO)
    specs, parts, note = pickle.loads(zlib.decompress(data) if is_compressed else data)
    return Description(specs, [Part(*part) for part in parts], note)


_recently_decoded = lru_cache(maxsize=8)(_decoded)


def decoded(data: bytes) -> Description:
    """Undo `Description.encoded`. A description that comes again is the same object."""
    return _recently_decoded(data) if len(data) < 1024 * 1024 else _decoded(data)


Window = Callable[[Sequence[Tensor]], Tensor | None]
"""Given the tensors, returns their own memory for one part, or None if the part must be packed."""


def _no_window(tensors: Sequence[Tensor]) -> None:
    return None


class Cargo:
    """The plans for sending some tensors and for receiving into them. It keeps no tensor alive.

    Args:
        tensors: The tensors to plan for. The plans also work for any others for which `fits` holds.
        note: See `Description`.
        is_collective: Whether all the ranks of a group take part in each transfer.
    """

    def __init__(self, tensors: Sequence[Tensor], note: Any, is_collective: bool = False) -> None:
        self._note, self._is_collective = note, is_collective
        self._specs = [(x.dtype, tuple(x.shape), _kind_of_device(x)) for x in tensors]
        self._sizes = [x.nbytes for x in tensors]
        self._plain_on = [_device_if_plain(x) for x in tensors]
        self._is_writable: bool | None = None
        self._geometry: Callable[..., bool] | None = None
        self._outgoing: tuple[Any, Description, list[Window]] | None = None
        self._incoming: tuple[Any, list[Window]] | None = None

    def remember(self, tensors: Sequence[Tensor]) -> None:
        """Record the dtypes, shapes and strides that `fits` compares against."""
        self._geometry = geometry_check(tensors)

    def fits(self, tensors: Sequence[Tensor]) -> bool:
        """Tell whether tensors differ from the remembered ones only in values and addresses."""
        return self._geometry is not None and self._geometry(*tensors)

    def is_writable(self, tensors: Sequence[Tensor]) -> bool:
        """Tell whether `Transfers.fill` can write the tensors, and cannot fail."""
        if self._is_writable is None:
            targets = list(tensors)
            try:
                with torch.no_grad():
                    get_backend("torch").check_writable(targets)
                is_ordinary = ORDINARY_CLASSES.issuperset(map(type, targets))
                self._is_writable = is_ordinary and are_resolved(targets)
            except BackendError:
                self._is_writable = False  # The usual write raises again, and names the entry.
        return self._is_writable

    def outgoing(
        self, tensors: Sequence[Tensor], device: torch.device, whole: bool
    ) -> tuple[Description, list[Window]]:
        """Return the description of the tensors, and a window for each of its parts.

        With `whole`, tensors that are adjacent in memory form one part, even if some are large.
        Without it, large tensors are separate parts, which any receiver can take without a copy.
        """
        addresses, known = list(map(Tensor.data_ptr, tensors)), self._outgoing
        if known is None or known[0] != (addresses, device, whole):
            parts = self._cut(tensors, addresses, device, whole)
            if known is not None and known[1].parts == parts:
                description = known[1]
            else:
                description = Description(self._specs, parts, self._note)
            windows = [self._window(part, addresses, device) for part in parts]
            known = self._outgoing = ((addresses, device, whole), description, windows)
        return known[1:]

    def incoming(
        self, tensors: Sequence[Tensor], device: torch.device, parts: list[Part]
    ) -> list[Window]:
        """Return a window into `tensors` for each of the sender's parts."""
        addresses, known = list(map(Tensor.data_ptr, tensors)), self._incoming
        if known is None or known[0] != (addresses, device, parts):
            windows = [self._window(part, addresses, device) for part in parts]
            known = self._incoming = ((addresses, device, parts), windows)
        return known[1]

    def _cut(
        self, tensors: Sequence[Tensor], addresses: list[int], device: torch.device, whole: bool
    ) -> list[Part]:
        sizes = self._sizes
        numbers = [number for number, size in enumerate(sizes) if size]
        if whole and numbers and (run := self._run(numbers, tensors, addresses, device)):
            return [run]
        limit = _LARGE if sum(size for size in sizes if size < _LARGE) <= _MOST_PACKED else _MEDIUM
        limit = _LARGE_FOR_COLLECTIVES if self._is_collective else limit
        parts = [Part(sizes[n], (n,), (0,)) for n in numbers if sizes[n] >= limit]
        if small := [number for number in numbers if sizes[number] < limit]:
            parts.insert(0, self._run(small, tensors, addresses, device) or self._packed(small))
        return parts

    def _packed(self, numbers: list[int]) -> Part:
        # Wide dtypes come first, which aligns every tensor without padding.
        numbers = sorted(numbers, key=lambda number: -self._specs[number][0].itemsize)
        *offsets, size = accumulate([self._sizes[number] for number in numbers], initial=0)
        return Part(size, tuple(numbers), tuple(offsets))

    def _run(
        self,
        numbers: list[int],
        tensors: Sequence[Tensor],
        addresses: list[int],
        device: torch.device,
    ) -> Part | None:
        """Return a part with the layout that the tensors have in memory, if they are adjacent."""
        numbers = sorted(numbers, key=addresses.__getitem__)
        offsets = tuple([addresses[number] - addresses[numbers[0]] for number in numbers])
        part = Part(offsets[-1] + self._sizes[numbers[-1]], tuple(numbers), offsets)
        if self._window(part, addresses, device)(tensors) is None:
            return None
        is_aligned = not any(at % self._specs[n][0].itemsize for n, at in zip(numbers, offsets))
        return part if is_aligned else None

    def _window(self, part: Part, addresses: list[int], device: torch.device) -> Window:
        first, size = part.numbers[0], part.size
        start, stop = addresses[first], 0
        block = MemoryBlock.at(start)
        for number, offset in zip(part.numbers, part.offsets):
            if self._plain_on[number] != device or addresses[number] != start + offset:
                return _no_window
            if offset != stop and (block is None or block.padding.get(stop) != offset):
                return _no_window
            stop = offset + self._sizes[number]
        if len(part.numbers) == 1 and device.type == "cpu":  # Only GPUs refuse some dtypes.
            return lambda tensors: tensors[first].detach()
        if block is not None:
            return lambda _: _start_of_block(start, block.padding, size, device)
        return lambda tensors: run_from(tensors[first], size)


def _kind_of_device(tensor: Tensor) -> str:
    return "cpu" if tensor.is_cpu else tensor.device.type  # `device.type` is slow.


def _device_if_plain(tensor: Tensor) -> torch.device | None:
    """Return the device of a tensor whose memory holds its values in order, and else None."""
    if type(tensor) not in ORDINARY_CLASSES:  # A subclass may wrap others, and have no memory.
        return None
    is_plain = tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
    return tensor.device if is_plain else None


_BLOCK_VIEWS: WeakValueDictionary[tuple[MemoryBlock, int], Tensor] = WeakValueDictionary()
"""The views of blocks that are in use, so that all the transfers of a block share one view."""


def _start_of_block(
    address: int, padding: dict[int, int], size: int, device: torch.device
) -> Tensor | None:
    """Return the first `size` bytes of the block at `address`, if its gaps match `padding`.

    The check is needed because another block may be at that address since the window was made.
    """
    block = MemoryBlock.at(address)
    if (
        block is None
        or size > block.size
        or not (block.padding is padding or block.padding == padding)
    ):
        return None
    view = _BLOCK_VIEWS.get((block, size))
    if view is None:
        owner: Any = block.owner()
        if isinstance(owner, np.ndarray):
            view = torch.from_numpy(owner[:size])
        else:
            view = empty_bytes(0, device).set_(owner, 0, (size,), (1,))
        _BLOCK_VIEWS[block, size] = view
    return view if view.data_ptr() == address else None  # `share_memory_` moves a storage.


def run_from(first: Tensor, size: int) -> Tensor | None:
    """Return `size` bytes from where a tensor starts, if its storage holds that many."""
    storage = first.untyped_storage()
    offset = first.data_ptr() - storage.data_ptr()
    if offset + size > storage.nbytes():
        return None
    return empty_bytes(0, first.device).set_(storage, offset, (size,), (1,))


def copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Copy tensors into others, without recording the copy in the autograd graph."""
    if not any_requires_grad(targets + sources):  # Changing the mode costs more than the copy.
        foreach_copy_(targets, sources)
        return
    with torch.no_grad():
        foreach_copy_(targets, sources)


class Awaitable(Protocol):
    """Transfers that are under way."""

    def wait(self) -> object:
        """Block until they are over."""


class Transfers:
    """The memory that each part leaves from or arrives in: the tensors' own, or a packed copy.

    Attributes:
        memories: One for each part.
        are_packed: Whether any is a copy.
    """

    def __init__(
        self,
        cargo: Cargo,
        tensors: Sequence[Tensor],
        description: Description,
        windows: list[Window],
        device: torch.device,
    ) -> None:
        self.cargo, self.tensors = cargo, tensors
        self.memories: list[Tensor] = []
        self._packed: list[Tensor] = []
        self._views: list[Tensor] = []
        for part, window in zip(description.parts, windows):
            memory = window(tensors)
            if memory is None:
                memory = empty_bytes(aligned(part.size), device)
                self._packed += [tensors[number] for number in part.numbers]
                self._views += description.views(part, memory)
                memory = memory[: part.size]
            self.memories.append(memory)
        self.are_packed = bool(self._packed)

    def pack(self) -> None:
        """Bring the copies up to date."""
        if self.are_packed:
            copy(self._views, self._packed)

    def fill(self, arrival: Awaitable) -> None:
        """Wait until `memories` have been received, and complete the tensors."""
        arrival.wait()  # If the stream has ended, this raises, and the tensors are unchanged.
        if len(self._packed) < len(self.tensors):
            # Some tensors were received in place, which autograd does not notice by itself.
            increment_version(self.tensors)
        if self.are_packed:
            copy(self._packed, self._views)
