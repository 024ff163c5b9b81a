"""Work in threads. `concurrent.futures` is slow to import, so that waits until it is needed."""

from collections.abc import Callable, Iterable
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
