"""Repeating a transfer of a stream (see `_streams`) with the same tensors.

A small message takes about as long as a few dozen Python calls with cold caches. So a loop that
sends the same container, or receives into it, reuses the plan of the previous transfer.
"""

import weakref
from typing import Any

import torch.distributed as dist
from torch import Tensor

from tensordict_torch._cargo import Transfers
from tensordict_torch._streams import Reading, Stream, StreamEndedError
from tensordict_torch._traffic import Traffic, Work

_MOST_BYTES = 4 * 1024 * 1024
"""Larger transfers are not cached: the gain is negligible, and a `Repeat` keeps tensors alive."""


class Repeat:
    """One transfer of a stream, which `send` or `receive` makes again.

    Those methods do nothing if the tensors have moved, or the stream or its group has ended.
    """

    def __init__(self, group: Any, traffic: Traffic, stream: Stream, transfers: Transfers) -> None:
        self._group, self._traffic = weakref.ref(group), traffic
        self._stream, self._transfers = stream, transfers
        self._addresses = list(map(Tensor.data_ptr, transfers.tensors))

    @classmethod
    def of(
        cls, group: Any, traffic: Traffic, stream: Stream, transfers: Transfers
    ) -> "Repeat | None":
        """Return the repeat of a transfer, if it is worth keeping."""
        is_long = stream.description.size > _MOST_BYTES
        return None if is_long else cls(group, traffic, stream, transfers)

    def _usable_group(self, given: Any) -> Any:
        """Return the group if it, and the address and layout of each tensor, are unchanged."""
        group, tensors = dist.group.WORLD if given is None else given, self._transfers.tensors
        if group is not self._group() or not self._transfers.cargo.fits(tensors):
            return None
        return group if list(map(Tensor.data_ptr, tensors)) == self._addresses else None

    def send(self, group: Any, is_awaited: bool) -> Work | None:
        """Start sending, or return None if the transfer cannot be repeated.

        `is_awaited` says that the caller will wait at once. Only then can packed parts be reused,
        because a later send would overwrite them while they are still being sent.
        """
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
        """Receive, or return False if the transfer cannot be repeated.

        Without `is_its_turn`, that includes the case where an earlier receive is still pending.
        """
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
