"""Tags for the process groups that ignore them, as NCCL does.

There, messages arrive in the order in which they were sent, whichever tag a receiver asks for.
So each header states its tag, and a message that arrives too early is kept for its receiver.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor

from tensordict_torch._messages import Incoming

WITHOUT_TAGS: tuple[str, ...] = ("nccl", "xccl")


class Arrival(NamedTuple):
    """A whole message. `body` is None if it went straight into the receiver's tensors."""

    message: Incoming
    body: Tensor | None


class Line:
    """The traffic with one other rank.

    Attributes:
        sending: Held while a message is sent, so that no other gets between its header and body.
    """

    def __init__(self) -> None:
        self.sending = threading.Lock()
        self._changed = threading.Condition()
        self._is_being_read = False
        self._kept: dict[int, deque[Arrival]] = defaultdict(deque)

    def receive(self, tag: int, read: Callable[[], Arrival]) -> Arrival:
        """Return the next message that has a tag. `read` returns the next one of any tag."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: tag in self._kept or not self._is_being_read)
                if tag in self._kept:
                    return self._take(tag)
                self._is_being_read = True
            try:
                arrival = read()
                if arrival.message.tag == tag:
                    return arrival
                with self._changed:
                    self._kept[arrival.message.tag].append(arrival)
            finally:
                with self._changed:
                    self._is_being_read = False
                    self._changed.notify_all()

    def _take(self, tag: int) -> Arrival:
        arrival = self._kept[tag].popleft()
        if not self._kept[tag]:
            del self._kept[tag]
        return arrival


_LINES: WeakKeyDictionary[Any, dict[int, Line]] = WeakKeyDictionary()


def line_to(group: Any, rank: int) -> Line | None:
    """Return the line to a rank of a group, or None if the group matches tags itself."""
    if group.name().lower() not in WITHOUT_TAGS:
        return None
    return _LINES.setdefault(group, {}).setdefault(rank, Line())
