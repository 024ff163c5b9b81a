"""Calling a function on chunks of a container, in worker processes or on any executor."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from tensordict import _io
from tensordict._core.node import Node, Public
from tensordict._ops.combine import cat, stack
from tensordict.backend._registry import find_backend

if TYPE_CHECKING:
    from concurrent.futures import Executor


def _joined(results: list[Any], dim: int, are_rows: bool) -> Any:
    if all(isinstance(result, Node) for result in results):
        return Public.lazy.maybe_dense_stack(results, dim) if are_rows else cat(results, dim)
    boxes: list[Any] = []
    for result in results:
        if not isinstance(result, Public.nested) and find_backend(result) is None:
            raise TypeError(
                "map joins containers or arrays, all of one kind, and the function returned a "
                f"{type(result).__name__}. Use map_iter for other results."
            )
        dense: Any = Public.dense
        boxes.append(dense({"result": result}, result.shape[: dim + (not are_rows)]))
    return (stack if are_rows else cat)(boxes, dim)["result"]


class ParallelOps(Node):
    """Work on chunks, in parallel."""

    def map(
        self,
        fn: Callable[[Any], Any],
        dim: int = 0,
        num_workers: int | None = None,
        *,
        out: Any = None,
        chunksize: int | None = None,
        num_chunks: int | None = None,
        pool: Any = None,
        executor: "Executor | None" = None,
        generator: Any = None,
        max_tasks_per_child: int | None = None,
        worker_threads: int = 1,
        index_with_generator: bool = False,
        pbar: bool = False,
        mp_start_method: str | None = None,
    ) -> Any:
        """Call a function on chunks of the batch in parallel, and join the results in order.

        Chunks of a mapped or shared container travel without their data. A worker's exception,
        or its death, is raised here with the rows that it had.

        Args:
            fn: Takes a chunk, and returns a container, an array, or None to add nothing.
            dim: The batch dimension to cut along.
            num_workers: By default, one for each CPU. With a pool or an executor, how many it
                is taken to have. Two chunks for each worker are in flight at most.
            out: A container with as many rows, which takes the results and is returned. Workers
                write its mapped and shared arrays themselves. After an error it is partly written.
            chunksize: Rows in a chunk. With 0, `fn` gets single rows without the dimension.
            num_chunks: The number of chunks at most, instead. By default, one for each worker.
            pool: A `multiprocessing.Pool` to use.
            executor: A `concurrent.futures.Executor` to use. With neither, processes are started
                for this call, and `generator`, `max_tasks_per_child`, `worker_threads` and
                `mp_start_method` set them up.
            generator: A seed, or a generator of NumPy or torch, from which each chunk gets its
                own seed for the global generators. By default the global one, torch's if imported.
            max_tasks_per_child: Replace a worker after this many chunks.
            worker_threads: The number of torch's threads in each worker.
            index_with_generator: Cut each chunk when its turn comes, instead of all at first.
            pbar: Show a progress bar, with tqdm.
            mp_start_method: By default "spawn", since JAX and CUDA do not survive a "fork".

        Example:
            >>> from concurrent.futures import ThreadPoolExecutor
            >>> td = TensorDict(x=np.arange(5), batch_size=[5])
            >>> with ThreadPoolExecutor(2) as threads:
            ...     td.map(lambda chunk: chunk * 2, chunksize=2, executor=threads)["x"]
            array([0, 2, 4, 6, 8])
        """
        chunks = (dim, num_workers, chunksize, num_chunks, pool, executor, generator)
        how = (max_tasks_per_child, worker_threads, index_with_generator, pbar, mp_start_method)
        job = _io.job.Job(self, fn, *chunks, *how, out=out)
        results = [result for result in job.results() if result is not None]
        return _joined(results, job.dim, chunksize == 0) if results else out

    def map_iter(
        self,
        fn: Callable[[Any], Any],
        dim: int = 0,
        num_workers: int | None = None,
        *,
        shuffle: bool = False,
        chunksize: int | None = None,
        num_chunks: int | None = None,
        pool: Any = None,
        executor: "Executor | None" = None,
        generator: Any = None,
        max_tasks_per_child: int | None = None,
        worker_threads: int = 1,
        index_with_generator: bool = True,
        pbar: bool = False,
        mp_start_method: str | None = None,
    ) -> Iterator[Any]:
        """Like `map`, but yield what `fn` returns for each chunk, which may be anything.

        Workers start at the first result, and end when the iterator is exhausted, closed or
        freed. With `shuffle`, chunks take their rows from a permutation that `generator` draws.
        """
        chunks = (dim, num_workers, chunksize, num_chunks, pool, executor, generator)
        how = (max_tasks_per_child, worker_threads, index_with_generator, pbar, mp_start_method)
        return _io.job.Job(self, fn, *chunks, *how, shuffle=shuffle).results()
