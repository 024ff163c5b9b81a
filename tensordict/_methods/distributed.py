"""Work and messages that span processes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from tensordict import _parallel
from tensordict._core.node import Node
from tensordict._entries.ragged import Ragged
from tensordict._ops.combine import cat, stack
from tensordict._ops.transport import (
    check_rows,
    from_message,
    last_tag,
    native_device,
    reduce,
    route_for,
    torch_transport,
    whole_message,
)
from tensordict.backend._registry import find_backend

if TYPE_CHECKING:
    from concurrent.futures import Executor


def _joined(results: list[Any], dim: int, are_rows: bool) -> Any:
    if all(isinstance(result, Node) for result in results):
        return Node._stack_class.maybe_dense_stack(results, dim) if are_rows else cat(results, dim)
    boxes: list[Any] = []
    for result in results:
        if not isinstance(result, Ragged) and find_backend(result) is None:
            raise TypeError(
                "map joins containers or arrays, all of one kind, and the function returned a "
                f"{type(result).__name__}. Use map_iter for other results."
            )
        boxes.append(Node._plain_class({"result": result}, result.shape[: dim + (not are_rows)]))
    return (stack if are_rows else cat)(boxes, dim)["result"]


class DistributedMethods(Node):
    """The methods that reach other processes.

    With `torch.distributed`, descriptions of containers are pickled, so every rank must be
    trusted.
    """

    # Section: Workers.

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
        job = _parallel.job.Job(self, fn, *chunks, *how, out=out)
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
        return _parallel.job.Job(self, fn, *chunks, *how, shuffle=shuffle).results()

    # Section: torch.distributed.

    def send(
        self,
        dst: int | None = None,
        *,
        group: Any = None,
        group_dst: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        consolidated: bool = False,
    ) -> None:
        """Send the values of all the entries to a rank that calls `recv` or `irecv`.

        Args:
            dst: The global rank of the receiver.
            group: The process group, if not the default one.
            group_dst: In place of `dst`, the rank in `group`, which need not be registered.
            init_tag: Tells transfers apart. This and the next two must match the receiver's.
            pseudo_rand: Use a tag far from `init_tag`, which is derived from it.
            consolidated: Use tag 0, and return no tag. Arrays that lie in one block go in one
                transfer, also the large ones. That suits a receiver whose arrays lie alike.
        """
        route = route_for(dst, group, group_dst, init_tag, pseudo_rand, consolidated)
        work, _ = _parallel.values.send(self, route, torch_transport(), is_awaited=True)
        work.wait()

    def isend(
        self,
        dst: int | None = None,
        *,
        group: Any = None,
        group_dst: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        return_early: bool = False,
        consolidated: bool = False,
    ) -> Any:
        """Like `send`, but return the last tag as `recv` does.

        With `return_early`, return at once with a list of handles. Call `wait()` on each before
        changing the container.
        """
        route = route_for(dst, group, group_dst, init_tag, pseudo_rand, consolidated)
        work, count = _parallel.values.send(self, route, torch_transport(), not return_early)
        if return_early:
            return [work]
        work.wait()
        return last_tag(route, count, pseudo_rand)

    def recv(
        self,
        src: int | None = None,
        *,
        group: Any = None,
        group_src: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        consolidated: bool = False,
    ) -> int | None:
        """Write what a rank sends into the entries. The arguments mirror those of `send`.

        If the sender's keys, shapes or dtypes differ, it raises and writes nothing. The parts of
        a nested tensor may have other lengths.

        Returns:
            The last tag, counting one for each array from `init_tag`. None with `consolidated`.
        """
        route = route_for(src, group, group_src, init_tag, pseudo_rand, consolidated)
        count = _parallel.values.receive(self, route, torch_transport())
        return last_tag(route, count, pseudo_rand)

    def irecv(
        self,
        src: int | None = None,
        *,
        group: Any = None,
        group_src: int | None = None,
        return_premature: bool = False,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        consolidated: bool = False,
    ) -> list[Any] | None:
        """Like `recv`, but return None.

        With `return_premature`, return at once with a list of handles. Call `wait()` on each
        before using the container. It raises what `recv` would.
        """
        route = route_for(src, group, group_src, init_tag, pseudo_rand, consolidated)
        if return_premature:
            return [_parallel.values.start_receiving(self, route, torch_transport())]
        _parallel.values.receive(self, route, torch_transport())
        return None

    def init_remote(
        self,
        dst: int | None = None,
        group: Any = None,
        device: Any = None,
        use_broadcast: bool = False,
    ) -> None:
        """Send the container to a rank that does not know it, and calls `from_remote_init`.

        Args:
            dst: The global rank of the receiver.
            group: The process group, if not the default one.
            device: The GPU that the message leaves from, in a group that uses GPUs.
            use_broadcast: Send to every other rank of the group, in place of `dst`.
        """
        transport, contents = (
            torch_transport(),
            partial(whole_message, self, is_collective=use_broadcast),
        )
        if use_broadcast:
            transport.broadcast(contents, None, group, native_device(device))
        else:
            transport.Link(dst, group, None, "dst", native_device(device)).send(contents, 0).wait()

    @classmethod
    def from_remote_init(
        cls, src: int, group: Any = None, device: Any = None, use_broadcast: bool = False
    ) -> Any:
        """Return the container, of any class, that rank `src` sends with `init_remote`.

        Its arrays share one buffer, which later calls of `recv` fill without a copy. `device`
        is where they go. The other arguments must match the sender's.
        """
        transport = torch_transport()
        if use_broadcast:
            contents = partial(whole_message, None)
            return from_message(
                transport.broadcast(contents, src, group, native_device(device)), device
            )
        link = transport.Link(src, group, None, "src", native_device(device))
        return link.in_turn(0, partial(link.receive, 0, partial(from_message, device=device)))

    def broadcast(self, src: int, *, group: Any = None, device: Any = None) -> Self:
        """Return, on every rank, a new container equal to that of the global rank `src`.

        The other ranks may call it on any container. `device` is where the result goes.
        """
        message = torch_transport().broadcast(
            partial(whole_message, self, is_collective=True), src, group, native_device(device)
        )
        return from_message(message, device)  # type: ignore[no-any-return]

    def all_gather(self, *, group: Any = None) -> list[Any]:
        """Return, on every rank, a copy of each rank's container. They may differ in any way."""
        messages = torch_transport().all_gather(partial(whole_message, self), group)
        return [from_message(message, None) for message in messages]

    def scatter(
        self,
        src: int,
        tensordicts: list[Any] | None = None,
        *,
        group: Any = None,
        device: Any = None,
    ) -> Self:
        """Return, on every rank, its own one of the containers that the global rank `src` gives.

        Args:
            src: The rank that has the containers.
            tensordicts: There, one container for each rank of the group.
            group: The process group, if not the default one.
            device: Where the result goes.
        """
        contents = [
            partial(whole_message, node) for node in (() if tensordicts is None else tensordicts)
        ]
        message = torch_transport().scatter(contents, src, group, native_device(device))
        return from_message(message, device)  # type: ignore[no-any-return]

    def gather_and_stack(self, dst: int, group: Any = None) -> Self | None:
        """Write the containers of the other ranks into the rows of that of the global rank `dst`.

        Keys that it lacks are added. Returns `self` there, and None on the other ranks.
        """
        messages = torch_transport().gather(partial(whole_message, self), dst, group)
        if messages is None:
            return None
        rows = {message.sender: from_message(message, None) for message in messages}
        check_rows(self, rows)
        for number, row in enumerate(rows.values()):
            self[number] = row  # type: ignore[index]
        return self

    def all_reduce(
        self,
        op: Any = None,
        *,
        group: Any = None,
        async_op: bool = False,
        bucket_bytes: int | None = None,
    ) -> list[Any] | None:
        """Reduce each array over the ranks, in place. Non-tensor entries keep their values.

        If keys, shapes or dtypes differ between ranks, all of them raise and nothing is written.

        Args:
            op: A `torch.distributed.ReduceOp`. The default is the sum.
            group: The process group, if not the default one.
            async_op: Return a list of handles once the ranks have compared their structures.
                Call `wait()` on each before using the container.
            bucket_bytes: The most bytes in a message, unless one array has more. By default
                there is one message for each dtype.
        """
        work = reduce(self, None, op, group, bucket_bytes)
        if async_op:
            return [work]
        work.wait()
        return None

    def reduce(
        self,
        dst: int,
        op: Any = None,
        async_op: bool = False,
        return_premature: bool = False,
        group: Any = None,
        *,
        bucket_bytes: int | None = None,
    ) -> list[Any] | None:
        """Like `all_reduce`, but only the container of the global rank `dst` is written.

        It returns handles only with both `async_op` and `return_premature`.
        """
        work = reduce(self, dst, op, group, bucket_bytes)
        if async_op and return_premature:
            return [work]
        work.wait()
        return None
