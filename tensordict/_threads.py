"""Work in threads. `concurrent.futures` is slow to import, so that waits until it is needed."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

T = TypeVar("T")


def in_threads(count: int, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Return the result of a function for each item, working on `count` at a time."""
    if count <= 1:
        return [function(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, items))


def in_background(work: Callable[[], Any]) -> Any:
    """Start a call in a thread of its own, and return the `Future` of its result."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future


def lock_across_forks() -> AbstractContextManager[Any]:
    """Return a re-entrant lock that a fork waits for, so that no child finds it taken."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock
