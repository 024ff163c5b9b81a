"""Messages without a header, for a stream of containers that are all alike.

A header is a transfer of its own, and so doubles the time of a small message. When a sender finds
that it describes the same tensors twice in a row, it puts a random token into the header. From
then on it sends only the parts, and the receiver uses the description that it has.

To send anything else, the sender first ends the stream: it sends the token in place of the next
first part. A receiver that was waiting with a container's own memory gets those 8 bytes and no
more, and puts back what they overwrote. This needs a group that lets a short message into a long
buffer, as gloo does over TCP.
"""

import ctypes
import os
import sys
from typing import Any

from torch import Tensor

from tensordict_torch._cargo import Description
from tensordict_torch._messages import NO_TOKEN

_Start = ctypes.c_char * len(NO_TOKEN)


class StreamEndedError(Exception):
    """The next message has a header. Nothing has been written."""


class Stream:
    """What the messages with one tag hold, until the sender sends the token.

    Attributes:
        parts_tag: The tag for the parts. It differs from `tag`, so that an unrelated tensor that is
            sent with `tag` is not mistaken for a part.
    """

    def __init__(self, description: Description, token: bytes, tag: int) -> None:
        self.description, self.token, self.tag = description, token, tag
        self.parts_tag = tag ^ 0x5EED5EED

    def continues_with(self, descriptions: list[Description]) -> bool:
        """Tell whether a message with these descriptions is one of the stream."""
        return len(descriptions) == 1 and descriptions[0].encoded == self.description.encoded


def can_stream(group: Any) -> bool:
    """Tell whether a group is known to let a short message into a long buffer."""
    is_tcp = sys.platform == "linux" and os.environ.get("GLOO_DEVICE_TRANSPORT", "TCP") == "TCP"
    return is_tcp and group.name().lower() == "gloo"


class Reading:
    """Receives the parts of a stream's next message from a rank of a group."""

    def __init__(self, group: Any, rank: int, stream: Stream, transfers: list[Tensor]) -> None:
        self._start = _Start.from_address(transfers[0].data_ptr())
        self._before = self._start.raw
        self._first = group.recv(transfers[:1], rank, stream.parts_tag)
        self._group, self._rank, self._stream, self._transfers = group, rank, stream, transfers

    def wait(self) -> None:
        """Block until they have arrived, or raise `StreamEndedError`."""
        self._first.wait()
        if self._start.raw == self._stream.token:
            self._start.raw = self._before
            raise StreamEndedError
        if len(self._transfers) > 1:
            receive, tag = self._group.recv, self._stream.parts_tag
            for work in [receive([each], self._rank, tag) for each in self._transfers[1:]]:
                work.wait()
