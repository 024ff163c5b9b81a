"""Tags for the process groups that ignore them, as NCCL does.

There, messages arrive in the order in which they were sent, whichever tag a receiver asks for.
So each header states its tag, and a message that arrives too early is kept for its receiver.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tensordict_torch._messages import Incoming

WITHOUT_TAGS: tuple[str, ...] = ("nccl", "xccl")


def ignores_tags(group: Any) -> bool:
    """Tell whether a group delivers messages in the order of sending, whatever their tags."""
    return group.name().lower() in WITHOUT_TAGS


class Line:
    """The messages from one other rank."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._is_being_read = False
        self._kept: dict[int, deque[Incoming]] = defaultdict(deque)

    @contextmanager
    def receiving(self, tag: int, read: Callable[[], tuple[int, Incoming]]) -> Iterator[Incoming]:
        """Yield the next message with this tag. No other thread reads until the block ends.

        `read` returns the tag of the next message, and the message. If that tag differs from
        `tag`, `read` must have received the entire message, which is then kept for later.
        """
        while (kept := self._kept_or_turn(tag)) is None:
            try:
                found, message = read()
                if found == tag:
                    yield message
                    return
                with self._changed:
                    self._kept[found].append(message)
            finally:
                with self._changed:
                    self._is_being_read = False
                    self._changed.notify_all()
        yield kept

    def _kept_or_turn(self, tag: int) -> Incoming | None:
        """Wait for a kept message and return it, or for the turn to read and return None."""
        with self._changed:
            self._changed.wait_for(lambda: tag in self._kept or not self._is_being_read)
            if tag not in self._kept:
                self._is_being_read = True
                return None
            message = self._kept[tag].popleft()
            if not self._kept[tag]:
                del self._kept[tag]
            return message
