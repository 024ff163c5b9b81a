"""Making threads take turns at the writes that replace something.

Threads can write different rows of a mutable array at once. But a write into an immutable array,
a ragged entry or a chunk of a file reads the old one and stores a new one, and of two that did so
at once, one would be lost. One lock serves all containers, because views, parents and lazy stacks
reach each other's entries.
"""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from tensordict.backend._registry import compiling_backend

T = TypeVar("T")


class _Shared:
    lock = threading.RLock()


def _renew() -> None:
    _Shared.lock = threading.RLock()  # The thread that held it is not in the child.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew)


def write_lock() -> AbstractContextManager[Any]:
    """Return the lock of `with_write_lock`, for code that is never compiled."""
    return _Shared.lock


def with_write_lock(function: Callable[..., T], *args: Any) -> T:
    """Call a function while no other thread is in such a call."""
    if compiling_backend() is not None:  # It traces on one thread, and cannot trace a lock.
        return function(*args)
    with _Shared.lock:
        return function(*args)
