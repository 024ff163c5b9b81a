"""Transfers under way, and what is remembered about those with one other rank."""

import os
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from tensordict_torch._background import Background
from tensordict_torch._cargo import Description
from tensordict_torch._messages import NO_TOKEN
from tensordict_torch._streams import Stream, can_stream
from tensordict_torch._untagged import Line, ignores_tags

_MOST_TAGS = 64
"""How many tags a sender remembers. A program may use a new one for each message."""


class Work:
    """A transfer under way, with the methods of a `torch.distributed.Work` that await one."""

    def __init__(self, works: list[Any], finish: Callable[[], object] | None = None) -> None:
        self._works, self._finish = works, finish

    def is_completed(self) -> bool:
        """Tell whether the transfer is over, and complete it if so."""
        return all(work.is_completed() for work in self._works) and self.wait()

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Block until the transfer is over and the container is written, or raise."""
        # Wait for each work only once: with gloo, a second wait would block for another message.
        while self._works:
            self._works[0].wait(*([timeout] if timeout else []))
            del self._works[0]
        finish, self._finish = self._finish, None
        if finish is not None:
            with torch.no_grad():
                finish()
        return True


class Traffic:
    """The messages to and from one rank of a group. It does not keep the group alive.

    Attributes:
        rank: That rank, in the group.
        sending: Held while a message is sent, so that its transfers are not interleaved.
        line: See `_untagged`. None if the group matches tags itself.
        outgoing: The stream that this rank is sending, for each tag that has one.
        incoming: The stream that this rank is receiving, for each tag that has one.
        pending: For each tag, the last receive that went to the background.
    """

    def __init__(self, group: Any, rank: int) -> None:
        self.rank = rank
        self.sending = threading.Lock()
        self.line = Line() if ignores_tags(group) else None
        self.outgoing: dict[int, Stream] = {}
        self.incoming: dict[int, Stream] = {}
        self.pending: dict[int, Background] = {}
        self._can_stream = self.line is None and can_stream(group)
        self._last_sent: dict[int, int] = {}

    def start(self, group: Any, transfers: list[Tensor], tag: int) -> list[Any]:
        """Start sending some transfers."""
        return [group.send([transfer], self.rank, tag) for transfer in transfers]

    def token_for(self, tag: int, descriptions: list[Description]) -> bytes:
        """Record a message with a header. Return a token if it starts a stream, else `NO_TOKEN`."""
        last = self._last_sent.pop(tag, None)
        parts = descriptions[0].parts if len(descriptions) == 1 else []
        if not self._can_stream or not parts or parts[0].size < len(NO_TOKEN):
            return NO_TOKEN
        if last == hash(descriptions[0].encoded) and len(self.outgoing) < _MOST_TAGS:
            self.outgoing[tag] = Stream(descriptions[0], os.urandom(len(NO_TOKEN)), tag)
            return self.outgoing[tag].token
        if len(self._last_sent) == _MOST_TAGS:
            self._last_sent.clear()
        self._last_sent[tag] = hash(descriptions[0].encoded)
        return NO_TOKEN


_TRAFFIC: WeakKeyDictionary[Any, dict[int, Traffic]] = WeakKeyDictionary()


def traffic_with(group: Any, rank: int) -> Traffic:
    """Return the traffic with a rank of a group."""
    ranks = _TRAFFIC.setdefault(group, {})
    return ranks.get(rank) or ranks.setdefault(rank, Traffic(group, rank))
