"""Running the tasks of `map` on a user's pool or executor, without hanging if a worker dies."""

import multiprocessing
import multiprocessing.connection
import os
import re
import shutil
import signal
import tempfile
import time
import weakref
from collections.abc import Callable
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from contextlib import suppress
from functools import partial
from multiprocessing.pool import Pool, ThreadPool
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from tensordict._parallel.pool import POLL, describe_exit


def _present_size(pool: Any) -> int | None:
    """Return a `multiprocessing` pool's current number of workers. Only its `repr` exposes it."""
    found = re.search(r"\bpool_size=(\d+)", repr(pool))
    return None if found is None else int(found[1])


_SIZES: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()


def _full_size(pool: Any) -> int | None:
    """Return how many workers a pool has when none is being replaced."""
    size = _present_size(pool)
    if size is None:
        return None
    if pool not in _SIZES:
        # With `maxtasksperchild`, a pool is short of workers for a moment after each task.
        for _ in range(10):
            time.sleep(POLL / 10)
            size = max(size, _present_size(pool) or 0)
    _SIZES[pool] = max(size, _SIZES.get(pool, 0))
    return _SIZES[pool]


def _run_signed_in(folder: str, task: Callable[[], Any]) -> Any:
    """Run a task in a worker. Its file in `folder` is non-empty while the task is running."""
    file = Path(folder, str(os.getpid()))
    with suppress(OSError):  # The call of `map` may be over, or on another machine.
        file.write_text("busy")
    try:
        return task()
    finally:
        with suppress(OSError):
            os.truncate(file, 0)


def _living_children() -> dict[int, BaseProcess]:
    found = {}
    for child in multiprocessing.active_children():
        with suppress(ValueError):  # Another thread has just closed it.
            found[child.pid or 0] = child
    return found


def _status(child: BaseProcess) -> int | None:
    """Return the exit status of a child process, or None while it runs."""
    try:
        return child.exitcode
    except ValueError:  # Its owner has closed it, which pools do not.
        return 0


def _is_gone(pid: int) -> bool:
    if os.name != "posix":  # On Windows, signal 0 is Ctrl-C.
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


class _Watch:
    """Detects the death of a worker process in a user's pool or executor.

    A `Pool` replaces a dead worker and never finishes its task. A `ProcessPoolExecutor` waits
    forever if a worker dies while it sends a result. Neither has a public list of its processes, so
    each worker "signs in" by creating a file that is named after its pid.

    A pool's worker can also die before it signs in, for example when a task fails to unpickle.
    Every child process that is named like a pool worker is therefore watched too, until it is known
    to belong to another pool.

    Attributes:
        death: A sentence about how the first worker died, or None if none has died.
    """

    def __init__(self, runner: Any) -> None:
        is_pool = isinstance(runner, Pool) and not isinstance(runner, ThreadPool)
        self._pool = runner if is_pool else None
        self.death: str | None = None
        # Remember children while they are alive, because `active_children` omits dead ones.
        self._children: dict[int, BaseProcess] = {}
        self._own: set[int] = set()  # The pids that are known to work for `runner`.
        self._unsure: set[int] = set()  # Pool workers that may belong to another pool.
        self._folder: str | None = None
        with suppress(OSError):  # Without a temporary directory, workers do not sign in.
            self._folder = tempfile.mkdtemp(prefix="tensordict-map-")
        self.poll()

    def signing_in(self, task: Callable[[], Any]) -> Callable[[], Any]:
        """Wrap a task so that its worker signs in before running it."""
        return task if self._folder is None else partial(_run_signed_in, self._folder, task)

    def poll(self) -> None:
        """Record the processes that have ended or started since the last call."""
        self._note_ended()
        self._note_living()

    def _note_living(self) -> None:
        alive = _living_children()
        self._children |= alive
        if self._pool is None:
            return
        size = _present_size(self._pool) or 0
        named = {pid for pid, child in alive.items() if "PoolWorker" in child.name}
        if len(named) <= size:  # The program has no other pool.
            self._own |= named
        if len(self._own & alive.keys()) < size:
            self._unsure |= named
        else:
            self._unsure -= named

    def _note_ended(self) -> None:
        # Read before the files are listed, so that a dead worker's file is among them.
        codes = {pid: _status(child) for pid, child in self._children.items()}
        signed = self._signed_in()
        self._own |= signed
        ended = [pid for pid, code in codes.items() if code is not None]
        ended += [pid for pid in signed if pid not in codes and _is_gone(pid)]
        for pid in ended:
            code, was_busy = codes.get(pid), False
            if pid in signed:
                file = Path(self._folder or "", str(pid))
                was_busy = file.stat().st_size > 0
                file.unlink()
            # An idle worker that exits with status 0 has only reached `maxtasksperchild`.
            is_death = pid in self._own and (was_busy or bool(code))
            # `terminate`, which ends a `with` block, stops another pool's workers by SIGTERM.
            may_be_death = pid in self._unsure and code not in (None, 0, -signal.SIGTERM)
            if self.death is None and (is_death or may_be_death):
                self.death = describe_exit(code)
            self._children.pop(pid, None)
            self._own.discard(pid)
            self._unsure.discard(pid)

    def _signed_in(self) -> set[int]:
        if self._folder is not None:
            with suppress(FileNotFoundError):  # The system clears old temporary files.
                return {int(name) for name in os.listdir(self._folder)}
        return set()

    def close(self) -> None:
        """Remove the workers' files."""
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)


class Borrowed:
    """A user's `concurrent.futures.Executor` or `multiprocessing.Pool`."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._watch: _Watch | None = None

    def size(self) -> int | None:
        """Return the number of workers, if it is known."""
        if isinstance(self._runner, Executor):
            return getattr(self._runner, "_max_workers", None)
        return _full_size(self._runner)

    def submit(self, task: Callable[[], Any]) -> "Future[Any]":
        """Submit a task, and return its future."""
        if isinstance(self._runner, Executor) and not isinstance(self._runner, ProcessPoolExecutor):
            return self._runner.submit(task)
        self._watch = self._watch or _Watch(self._runner)
        task = self._watch.signing_in(task)
        if isinstance(self._runner, Executor):
            future = self._runner.submit(task)
        else:
            future = Future()
            future.set_running_or_notify_cancel()
            self._runner.apply_async(task, (), {}, future.set_result, future.set_exception)
        self._watch.poll()  # An executor starts its workers on demand.
        return future

    def wait(self, future: "Future[Any]") -> None:
        """Wait for a task, or raise `BrokenExecutor` if a worker dies unnoticed by its pool."""
        while not future.done():
            if not wait([future], POLL).done and self._watch is not None:
                self._watch.poll()
                if self._watch.death is not None:
                    raise BrokenExecutor(self._watch.death)

    def close(self) -> None:
        """Stop watching the workers. They belong to the user, and keep running."""
        if self._watch is not None:
            self._watch.close()
