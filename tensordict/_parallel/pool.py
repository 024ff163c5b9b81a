"""The default workers of `map`."""

import multiprocessing
import multiprocessing.connection
import pickle
import queue
import signal
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import (
    Future,
    ThreadPoolExecutor,
)
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any

from tensordict._errors import WorkerError

_SIGKILL = 9
"""The module `signal` lacks it on Windows."""

POLL = 0.1
"""The seconds between two checks that the workers are alive."""


def describe_exit(code: int | None) -> str:
    """Return a sentence about how a worker ended, given its exit code if that is known."""
    if code is None:
        return "A worker process no longer exists."
    if code < 0:
        hint = ", which often means that memory ran out" if code == -_SIGKILL else ""
        return f"A worker was killed by signal {-code}{hint}."
    return f"A worker exited with status {code}."


def _serve(pipe: Any) -> None:
    """Run tasks in a worker, until the parent sends an empty message or exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the parent stops the workers.
    parent: Any = multiprocessing.parent_process()
    pipe.send(None)
    while pipe in multiprocessing.connection.wait([pipe, parent.sentinel]):
        try:
            data = pipe.recv_bytes()
        except EOFError:
            return
        if not data:
            return
        try:
            reply = ForkingPickler.dumps((pickle.loads(data)(), None))
        except Exception:
            reply = ForkingPickler.dumps((None, traceback.format_exc()))
        pipe.send_bytes(reply)


class _Worker:
    def __init__(self, context: Any) -> None:
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        with theirs:
            self.process.start()
        self.is_ready, self.is_busy, self.done = False, False, 0

    def _receive(self) -> Any:
        # A child of the worker may keep the pipe open after the worker has died.
        while not self.pipe.poll(POLL):
            if not self.process.is_alive() and not self.pipe.poll():
                raise EOFError
        return self.pipe.recv()

    def run(self, data: Any) -> Any:
        self.is_busy = True
        try:
            if not self.is_ready:
                self._receive()
                self.is_ready = True
            self.pipe.send_bytes(data)
            result, failure = self._receive()
        except (EOFError, OSError):
            self.process.join(5)
            message = describe_exit(self.process.exitcode)
            if not self.is_ready:
                message += (
                    " It had not finished starting. Each worker imports your script, so put the "
                    "call of map under `if __name__ == '__main__':`."
                )
            raise WorkerError(message) from None
        self.is_busy, self.done = False, self.done + 1
        if failure is not None:
            raise WorkerError(
                "A worker could not unpickle the function or pickle its result. Define functions "
                f"and classes at the top level of a module, or pass a thread executor.\n{failure}"
            )
        return result

    def end(self) -> None:
        if self.is_ready and not self.is_busy:
            with suppress(OSError):
                self.pipe.send_bytes(b"")
            self.process.join(5)  # Let it flush its output and mark its stores as written.
        self.process.kill()
        self.process.join()


class LocalPool:
    """Worker processes on this machine. Each has its own pipe, and a thread that feeds it.

    This class exists because `ProcessPoolExecutor` cannot do these things:

    - Fail only the task that a dead worker had, so that the error names its rows.
    - Notice a worker that is killed while it sends a result. The executor waits forever.
    - Stop busy workers after an error or Ctrl-C (before Python 3.14), or when the caller is killed.
    - Replace workers after some tasks, if they are forked.

    Args:
        size: The number of workers.
        method: The start method of `multiprocessing`.
        lifetime: The number of tasks after which a worker is replaced, or None for never.
    """

    def __init__(self, size: int, method: str, lifetime: int | None) -> None:
        self._context, self._lifetime = multiprocessing.get_context(method), lifetime
        self._threads = ThreadPoolExecutor(size, "tensordict-map")
        self._lock, self._is_closed = threading.Lock(), False
        self._workers: set[_Worker] = set()
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        try:
            for _ in range(size):  # Start them before any thread, which makes a fork unsafe.
                self._idle.put(self._started())
        except BaseException:
            self.close()
            raise

    def _started(self, old: _Worker | None = None) -> _Worker:
        with self._lock:
            if self._is_closed:
                raise WorkerError("The pool is closed.")
            if old is not None:
                old.end()
                old.pipe.close()
                self._workers.remove(old)
            worker = _Worker(self._context)
            self._workers.add(worker)
        return worker

    def _run(self, task: Callable[[], Any]) -> Any:
        try:
            data = ForkingPickler.dumps(task)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            error.add_note(
                "map pickles the function and each chunk to send them to worker processes. Define "
                "the function at the top level of a module, or pass executor=ThreadPoolExecutor()."
            )
            raise
        worker = self._idle.get()
        try:
            if worker.done == self._lifetime:
                worker = self._started(worker)
            return worker.run(data)
        finally:
            self._idle.put(worker)

    def submit(self, task: Callable[[], Any]) -> "Future[Any]":
        """Run a task on the next idle worker."""
        return self._threads.submit(self._run, task)

    def close(self) -> None:
        """End the workers, even in the middle of a task."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._is_closed = True
        for worker in self._workers:
            worker.end()
        self._threads.shutdown()
        for worker in self._workers:
            worker.pipe.close()
