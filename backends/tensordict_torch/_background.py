"""Calls that run in another thread. A caller that waits before one has started runs it itself."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from datetime import timedelta
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECONDS = 1.0
"""How long a thread waits for another call. Starting one takes longer than a small message."""


class Background:
    """A call that has been started. It has the methods of a `torch.distributed.Work` to await it.

    Args:
        call: The function. It may block indefinitely, so each running call has its own thread.
    """

    def __init__(self, call: Callable[[], Any]) -> None:
        self._calls = [call]
        self._future: Future[Any] = Future()

    def start(self) -> None:
        """Hand the call to a thread."""
        try:
            _IDLE.pop().put(self)
        except IndexError:
            threading.Thread(
                target=_serve, args=([self],), name="tensordict-irecv", daemon=True
            ).start()

    def run(self) -> None:
        """Make the call here, unless another thread has taken it."""
        try:
            call = self._calls.pop()
        except IndexError:
            return
        try:
            self._future.set_result(call())
        except BaseException as error:  # `wait` raises it.
            self._future.set_exception(error)

    def join(self) -> None:
        """Block until the call is over, however it ends."""
        self.run()
        self._future.exception()

    def is_completed(self) -> bool:
        """Tell whether the call is over."""
        return self._future.done()

    def wait(self, timeout: timedelta | None = None) -> None:
        """Block until the call is over, and raise what it raised."""
        if not timeout:
            self.run()
        self._future.result(timeout.total_seconds() if timeout else None)


_IDLE: list[SimpleQueue[Background]] = []
"""The inbox of each thread that waits for a call."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_IDLE.clear)


def _serve(first: list[Background]) -> None:
    """Run calls until the thread is idle. `first` is a list, so that its call can be freed."""
    first.pop().run()
    inbox: SimpleQueue[Background] = SimpleQueue()
    while True:
        _IDLE.append(inbox)
        try:
            inbox.get(timeout=_IDLE_SECONDS).run()
        except Empty:
            try:
                _IDLE.remove(inbox)
            except ValueError:  # Someone has just taken the inbox, and is about to fill it.
                inbox.get().run()
            else:
                return
