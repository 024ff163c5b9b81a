"""Making a stream's transfer again, with the same tensors.

A small message takes about as long as a few dozen Python calls with cold caches. So a loop that
sends one container, or receives into one, keeps all that it worked out the last time.
"""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import Tensor, UntypedStorage

from tensordict.backend import MemoryBlock
from tensordict_torch._cargo import Transfers
from tensordict_torch._private import is_view, storage_users
from tensordict_torch._streams import Reading, Stream, StreamEndedError
from tensordict_torch._traffic import Traffic, Work

_MOST_BYTES = 4 * 1024 * 1024
"""A repeat keeps its tensors alive, and gains nothing that counts on a longer transfer."""

_MANY = 8
"""With fewer tensors, a look at each one costs next to nothing."""


class _Inspected:
    """Tells whether tensors are where and what they were, by a look at each."""

    def __init__(self, transfers: Transfers, addresses: list[int]) -> None:
        self._fits, self._tensors = transfers.cargo.fits, transfers.tensors
        self._addresses = addresses

    def are_in_place(self) -> bool:
        tensors = self._tensors
        return self._fits(tensors) and list(map(Tensor.data_ptr, tensors)) == self._addresses


class _Watched:
    """Takes the tensors of a block to stay there, for as long as its owner has as many users.

    `x.data = y`, `x.set_(y)` and `x.share_memory_()` take one away, unless another view of the
    memory of `x` remains or is made. A change of shape or strides in place goes unseen.
    """

    def __init__(self, block: MemoryBlock) -> None:
        self._owner: Any = block.owner()
        is_storage = isinstance(self._owner, UntypedStorage)
        self._count: Callable[[Any], int] = storage_users if is_storage else sys.getrefcount
        self._users = self._users_now()

    def _users_now(self) -> int:
        return self._count(self._owner)

    def are_in_place(self) -> bool:
        return self._users_now() == self._users


class Repeat:
    """One transfer of a stream, which `send` or `receive` makes again.

    They do nothing if the tensors have moved, or the stream or its group has ended.
    """

    def __init__(
        self,
        group: Any,
        traffic: Traffic,
        stream: Stream,
        transfers: Transfers,
        tensors: _Inspected | _Watched,
    ) -> None:
        self._group, self._traffic = weakref.ref(group), traffic
        self._stream, self._transfers, self._tensors = stream, transfers, tensors

    @classmethod
    def of(
        cls, group: Any, traffic: Traffic, stream: Stream, transfers: Transfers, whole: bool
    ) -> "Repeat | None":
        """Return the repeat of a transfer, if it is worth keeping. See `Section` for `whole`."""
        tensors, memories = transfers.tensors, transfers.memories
        is_one = len(memories) == 1 and not transfers.are_packed
        block = MemoryBlock.at(memories[0].data_ptr()) if is_one else None
        # The base of a view goes on using the memory, so nothing would show that the view left.
        if whole and block and len(tensors) >= _MANY and not any(map(is_view, tensors)):
            return cls(group, traffic, stream, transfers, _Watched(block))
        if stream.description.size > _MOST_BYTES:
            return None
        addresses = list(map(Tensor.data_ptr, tensors))
        return cls(group, traffic, stream, transfers, _Inspected(transfers, addresses))

    def _usable_group(self, given: Any) -> Any:
        group = dist.group.WORLD if given is None else given
        return group if group is self._group() and self._tensors.are_in_place() else None

    def send(self, group: Any, is_awaited: bool) -> Work | None:
        """Start sending. Unless the caller waits at once, no packed part can be used again."""
        traffic, stream, transfers = self._traffic, self._stream, self._transfers
        group = self._usable_group(group)
        if group is None or (transfers.are_packed and not is_awaited):
            return None
        with traffic.sending:
            if traffic.outgoing.get(stream.tag) is not stream:
                return None
            if transfers.are_packed:
                transfers.pack()
            return Work(traffic.start(group, transfers.memories, stream.parts_tag))

    def receive(self, group: Any, is_its_turn: bool) -> bool:
        """Receive, and tell whether that happened. Earlier receives must have their turn first."""
        traffic, stream = self._traffic, self._stream
        if traffic.incoming.get(stream.tag) is not stream:
            return False
        group = self._usable_group(group)
        if group is None or not (is_its_turn or stream.tag not in traffic.pending):
            return False
        try:
            self._transfers.fill(Reading(group, traffic.rank, stream, self._transfers.memories))
        except StreamEndedError:
            del traffic.incoming[stream.tag]
            return False
        return True
