"""One call of `map` or `map_iter`: splitting the batch, scheduling chunks, and ordering results."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._errors import ShapeError, WorkerError
from tensordict._io.optional import require
from tensordict._parallel.borrowed import Borrowed
from tensordict._parallel.envelope import Envelope
from tensordict._parallel.handles import Handles
from tensordict._parallel.pool import LocalPool
from tensordict._parallel.tasks import Failure, Setup, Task, check_fits
from tensordict._plan.dims import to_dim, to_int
from tensordict._typing import Array, Shape
from tensordict.backend._default import get_default_backend
from tensordict.backend._registry import imported_backends

Rows = int | slice | Array

_AHEAD = 2
"""The most unfinished chunks for each worker: one that is running, and one that is queued."""


def _count(value: Any, name: str, least: int = 1) -> int | None:
    """Return an optional integer argument, or raise if it is below `least`."""
    count = None if value is None else to_int(value, name)
    if count is not None and count < least:
        raise ValueError(f"{name} must be at least {least}, got {count}.")
    return count


def _cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _seed(generator: Any) -> int:
    """Draw a seed from the `generator` argument."""
    if type(generator) is int:
        generator = np.random.default_rng(generator)
    for backend in imported_backends():
        seed = backend.draw_seed(generator)
        if seed is not None:
            return seed
    raise TypeError(
        f"generator must be an integer seed or a NumPy or torch generator, got {generator!r}."
    )


def _shown(rows: Rows) -> str:
    if isinstance(rows, slice):
        return f"rows {rows.start}:{rows.stop}"
    return f"row {rows}" if isinstance(rows, int) else f"rows {np.array2string(rows, threshold=32)}"


@dataclass
class Job:
    """One call of `map` or `map_iter`. Creating it checks the arguments; `results` runs it."""

    node: Any
    fn: Callable[[Any], Any]
    dim: int
    num_workers: int | None
    chunksize: int | None
    num_chunks: int | None
    pool: Any
    executor: Any
    generator: Any
    max_tasks_per_child: int | None
    worker_threads: int
    index_with_generator: bool
    pbar: bool
    mp_start_method: str | None
    shuffle: bool = False
    out: Any = None

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"fn must be a function that accepts a chunk, got {self.fn!r}.")
        self.dim = to_dim(self.dim, self.node._shape)
        self._size: int = self.node._shape[self.dim]
        self._borrowed = self._runner()
        known = _count(self.num_workers, "num_workers")
        if known is None and self._borrowed is not None:
            known = self._borrowed.size()
        self._workers = known or _cpus()
        _count(self.max_tasks_per_child, "max_tasks_per_child")
        _count(self.worker_threads, "worker_threads")
        if self.chunksize is not None and self.num_chunks is not None:
            raise ValueError("Either chunksize or num_chunks sets the chunks. Give only one.")
        self._step = _count(self.chunksize, "chunksize", 0)
        if self._step is None:
            chunks = _count(self.num_chunks, "num_chunks") or self._workers
            self._step = max(-(-self._size // chunks), 1)
        # An empty batch becomes one empty chunk, so that the result still has fn's entries.
        self._starts = range(0, self._size or min(self._step, 1), self._step or 1)
        if self.shuffle and not self.index_with_generator:
            raise RuntimeError("shuffle=True needs index_with_generator=True.")
        self._tqdm = require("tqdm.auto", "progress").tqdm if self.pbar else None
        self._seed = _seed(self.generator) if self.shuffle or self._borrowed is None else 0
        if self.out is not None:
            self._check_out()

    def _runner(self) -> Borrowed | None:
        """Validate and wrap the user's pool or executor. None means the default workers."""
        if self.pool is None and self.executor is None:
            return None
        if self.pool is not None and self.executor is not None:
            raise TypeError("Pass either pool or executor, but not both.")
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise TypeError(
                f"executor must be a concurrent.futures.Executor, got {self.executor!r}. Pass a "
                "multiprocessing pool as pool=, and a Dask client as client.get_executor()."
            )
        if self.pool is not None and not hasattr(self.pool, "apply_async"):
            raise TypeError(f"pool must be a multiprocessing pool, got {self.pool!r}.")
        default_worker_options = {
            "generator": self.generator is not None and not self.shuffle,
            "max_tasks_per_child": self.max_tasks_per_child is not None,
            "worker_threads": self.worker_threads != 1,
            "mp_start_method": self.mp_start_method is not None,
        }
        for name, is_given in default_worker_options.items():
            if is_given:
                raise TypeError(
                    f"{name} applies only to the default workers, which map starts itself. It "
                    f"cannot be combined with a pool or an executor. Remove the {name} argument."
                )
        return Borrowed(self.executor if self.pool is None else self.pool)

    def _check_out(self) -> None:
        if not isinstance(self.out, Node):
            raise TypeError(f"out must be a container, got a {type(self.out).__name__}.")
        if self.out._shape[self.dim : self.dim + 1] != (self._size,):
            raise ShapeError(
                f"out has batch size {list(self.out._shape)}, but it needs {self._size} rows "
                f"along dimension {self.dim} to match the source."
            )

    def _at(self, rows: Rows) -> tuple[Any, ...]:
        return (slice(None),) * self.dim + (rows,)

    def _head(self, rows: Rows) -> Shape:
        """Return the leading batch dimensions that the result for some rows of `out` must have."""
        lead: Shape = self.out._shape[: self.dim]
        return (*lead, rows.stop - rows.start) if isinstance(rows, slice) else lead

    def _rows(self) -> Iterator[Rows]:
        order = np.random.default_rng(self._seed).permutation(self._size) if self.shuffle else None
        for start in self._starts:
            rows = slice(start, min(start + self._step, self._size)) if self._step else start
            if order is None:
                yield rows
            else:
                yield order[rows] if self._step else int(order[rows])

    def _tasks(self) -> Iterator[tuple[Rows, Task]]:
        handles, setup = Handles(), None
        # Selecting shuffled rows copies them. For a store, send a handle and let the worker select.
        sends_all = self.shuffle and handles.covers(self.node)
        direct, needs_sharing = (None, False) if self.out is None else handles.writable(self.out)
        if self._borrowed is None:
            needed = [backend.name for backend in self.node._backends()]
            settings = {backend.name: backend.worker_settings() for backend in imported_backends()}
            setup = Setup(0, self.worker_threads, needed, settings, get_default_backend())
        for number, rows in enumerate(self._rows()):
            if sends_all and isinstance(rows, np.ndarray):
                task = Task(self.fn, self.node)
                task.index = self._at(rows)
            else:
                task = Task(self.fn, self.node[self._at(rows)])
            if direct is not None:
                part = direct[self._at(rows)]
                target = Envelope(part, by_handle=True, needs_sharing=needs_sharing)
                task.out = (target, self._head(rows))
            if setup is not None:
                task.setup = setup._replace(seed=(self._seed + number) % 2**32)
            yield rows, task

    def _collected(self, pending: "deque[tuple[Rows, Future[Any]]]") -> Any:
        """Wait for the oldest chunk, and return its result or write it into `out`."""
        rows, future = pending[0]
        where = f"{_shown(rows)} of dimension {self.dim}"
        try:
            if self._borrowed is not None:
                self._borrowed.wait(future)
                # This is the pool's own error. An error in `fn` is returned as a `Failure`.
                if future.exception() is not None:
                    where = self._lost(pending)
            reply = future.result()
            if isinstance(reply, Failure):
                raise reply.raised()
            result = reply.open()
            if self.out is not None and result is not None:
                check_fits(result, self._head(rows))
                self.out.update_at_(result, self._at(rows))
                result = None
        except BrokenExecutor as error:
            raise self._broken(error, pending) from error
        except CancelledError as error:
            raise WorkerError(f"The executor cancelled the work on {where}.") from error
        except WorkerError as error:
            error.args = (f"While working on {where}: {error}",)
            raise
        except Exception as error:
            error.add_note(f"While working on {where}.")
            raise
        pending.popleft()
        return result

    def _lost(self, pending: Iterable[tuple[Rows, "Future[Any]"]]) -> str:
        """Name all unfinished chunks, because a user's pool may fail them all if a worker dies."""
        lost = [_shown(r) for r, f in pending if not f.done() or f.cancelled() or f.exception()]
        return f"{' or '.join(lost)} of dimension {self.dim}" if lost else "no rows of this call"

    def _broken(self, error: Exception, pending: Iterable[tuple[Rows, "Future[Any]"]]) -> Exception:
        return WorkerError(f"A worker died while working on {self._lost(pending)}: {error}")

    def results(self) -> Generator[Any, None, None]:
        """Yield the result of each chunk, in order. Closing the generator ends the work."""
        tasks: Iterator[tuple[Rows, Task]] = self._tasks()
        if not self.index_with_generator:
            tasks = iter(list(tasks))
        pending: deque[tuple[Rows, Future[Any]]] = deque()
        with ExitStack() as stack:
            runner: Borrowed | LocalPool | None = self._borrowed
            if runner is None:
                size = max(min(self._workers, len(self._starts)), 1)
                runner = LocalPool(size, self.mp_start_method or "spawn", self.max_tasks_per_child)
            stack.callback(runner.close)
            stack.callback(lambda: [future.cancel() for _, future in pending])
            bar = None
            if self._tqdm is not None:
                bar = stack.enter_context(self._tqdm(total=len(self._starts), unit="chunk"))
            for _ in self._starts:
                while len(pending) < _AHEAD * self._workers and (item := next(tasks, None)):
                    try:
                        pending.append((item[0], runner.submit(item[1])))
                    except BrokenExecutor as error:
                        raise self._broken(error, pending) from error
                result = self._collected(pending)
                if bar is not None:
                    bar.update()
                yield result
