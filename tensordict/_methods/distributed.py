"""Work and messages that span processes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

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
else:  # So that `typing.get_type_hints` can resolve the annotations.
    Executor = Any

T = TypeVar("T")
N = TypeVar("N", bound=Node)


def _joined(results: list[Any], dim: int, are_rows: bool) -> Any:
    """Join the results of `map`: stack them if each is one row, and otherwise concatenate them."""
    if all(isinstance(result, Node) for result in results):
        return Node._stack_class.maybe_dense_stack(results, dim) if are_rows else cat(results, dim)
    boxes: list[Any] = []
    for result in results:
        if not isinstance(result, Ragged) and find_backend(result) is None:
            raise TypeError(
                "map can join the results only if they are all containers or all arrays, but the "
                f"function returned a {type(result).__name__}. Use map_iter for other results."
            )
        boxes.append(Node._plain_class({"result": result}, result.shape[: dim + (not are_rows)]))
    return (stack if are_rows else cat)(boxes, dim)["result"]


class DistributedMethods(Node):
    """The methods that run work in other processes, or exchange containers with them."""

    # Section: Workers.

    @overload
    def map(
        self,
        fn: Callable[[Any], T | None],
        dim: int = 0,
        num_workers: int | None = None,
        *,
        out: None = None,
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
    ) -> T: ...
    @overload
    def map(
        self,
        fn: Callable[[Any], Any],
        dim: int = 0,
        num_workers: int | None = None,
        *,
        out: N,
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
    ) -> N: ...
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
        """Call `fn` on chunks of the batch in parallel, and join the results in order.

        By default, worker processes are started for this call. `fn` must then be defined at the top
        level of a module, and a script needs an `if __name__ == "__main__":` guard.

        If the container is memory-mapped or in shared memory, the workers access its data without a
        copy. If `fn` raises an exception or a worker dies, `map` raises an error that names the
        rows of that chunk.

        Args:
            fn: A function that is called with one chunk. It returns a container, an array, or None
                to contribute nothing to the result.
            dim: The batch dimension to split into chunks.
            num_workers: The number of workers. The default is one for each CPU. With `pool` or
                `executor`, pass the number of workers that it has. At most two chunks for each
                worker are pending at any time.
            out: A container with the same number of rows, into which the results are written.
                Workers write directly into its memory-mapped and shared arrays. After an error,
                `out` may be partly written.
            chunksize: The number of rows in each chunk. With 0, `fn` is called with single rows,
                which do not have the dimension `dim`.
            num_chunks: The maximum number of chunks, as an alternative to `chunksize`. The default
                is one chunk for each worker.
            pool: A `multiprocessing.Pool` to use instead of new processes.
            executor: A `concurrent.futures.Executor` to use instead of new processes. The arguments
                `generator`, `max_tasks_per_child`, `worker_threads` and `mp_start_method` configure
                new processes, so you cannot combine them with `pool` or `executor`.
            generator: A seed, or a NumPy or torch generator. It provides a different seed for each
                chunk, with which the worker seeds its global random generators. The default is
                torch's global generator if torch is imported, and otherwise NumPy's.
            max_tasks_per_child: Replace each worker process after this many chunks.
            worker_threads: The number of threads that torch uses in each worker.
            index_with_generator: Create each chunk just before it is sent, instead of creating all
                the chunks at the start.
            pbar: Show a progress bar. This needs tqdm.
            mp_start_method: How to start the processes. The default is "spawn", because JAX and
                CUDA do not work after a "fork".

        Returns:
            `out` if you passed it, or else the joined results. None if `fn` always returned None.

        Example:
            >>> from concurrent.futures import ThreadPoolExecutor
            >>> td = TensorDict(x=np.arange(5), batch_size=[5])
            >>> with ThreadPoolExecutor(2) as threads:
            ...     doubled = td.map(lambda chunk: chunk * 2, chunksize=2, executor=threads)
            >>> doubled["x"]
            array([0, 2, 4, 6, 8])
        """
        chunks = (dim, num_workers, chunksize, num_chunks, pool, executor, generator)
        how = (max_tasks_per_child, worker_threads, index_with_generator, pbar, mp_start_method)
        job = _parallel.job.Job(self, fn, *chunks, *how, out=out)
        results = [result for result in job.results() if result is not None]
        return _joined(results, job.dim, chunksize == 0) if results else out

    def map_iter(
        self,
        fn: Callable[[Any], T],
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
    ) -> Iterator[T]:
        """Call `fn` on chunks of the batch in parallel, and yield the result for each chunk.

        Unlike in `map`, `fn` can return any value. The workers start when you ask for the first
        result. They stop when the iterator is exhausted, closed or garbage-collected.

        With `shuffle=True`, the rows are assigned to chunks in a random order, which `generator`
        determines. See `map` for the other arguments.

        Example:
            >>> from concurrent.futures import ThreadPoolExecutor
            >>> td = TensorDict(x=np.arange(5), batch_size=[5])
            >>> with ThreadPoolExecutor(2) as threads:
            ...     list(td.map_iter(len, chunksize=2, executor=threads))
            [2, 2, 1]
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
        """Send the values of all the entries to another rank of `torch.distributed`.

        The receiver calls `recv` or `irecv` on a container with the same keys, shapes and dtypes.
        If it has no such container, use `init_remote` instead.

        All the `torch.distributed` methods pickle the description of a container, and its
        non-tensor values. Use them only between ranks that you trust.

        Args:
            dst: The global rank of the receiver.
            group: The process group. By default, the default process group.
            group_dst: The receiver's rank within `group`, as an alternative to `dst`. The group
                then does not have to be registered with `torch.distributed`.
            init_tag: A tag that distinguishes this transfer from others. The receiver must pass the
                same `init_tag`, `pseudo_rand` and `consolidated`.
            pseudo_rand: Use a pseudo-random tag that is computed from `init_tag`.
            consolidated: Send arrays that share one block of memory, as after `consolidate`, in a
                single transfer, however large they are. This is fastest if the receiver's arrays
                have the same layout. The tag is then always 0.
        """
        route = route_for(dst, group, group_dst, init_tag, pseudo_rand, consolidated)
        work, _ = _parallel.values.send(self, route, torch_transport(), is_awaited=True)
        work.wait()

    @overload
    def isend(
        self,
        dst: int | None = None,
        *,
        group: Any = None,
        group_dst: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        return_early: Literal[False] = False,
        consolidated: Literal[False] = False,
    ) -> int: ...
    @overload
    def isend(
        self,
        dst: int | None = None,
        *,
        group: Any = None,
        group_dst: int | None = None,
        init_tag: int = 0,
        pseudo_rand: bool = False,
        return_early: Literal[True],
        consolidated: bool = False,
    ) -> list[Any]: ...
    @overload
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
    ) -> Any: ...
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
        """Send the values of all the entries like `send`, optionally without waiting.

        By default this method waits, and returns the last tag as `recv` does. With
        `return_early=True`, it returns a list of handles immediately. Call `wait()` on each handle
        before you change the container. See `send` for the other arguments.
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
        """Receive the values that another rank sends, and write them into this container.

        If the sender's keys, shapes or dtypes differ from this container's, an error is raised and
        nothing is written. Only the rows of a nested tensor may differ in length.

        `src` and `group_src` identify the sender, as `dst` and `group_dst` identify the receiver in
        `send`. See `send` for the other arguments.

        Returns:
            The last tag, counting one tag for each array from `init_tag`. None with `consolidated`.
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
        """Receive values into this container like `recv`, optionally without waiting.

        By default this method waits, and returns None. With `return_premature=True`, it returns a
        list of handles immediately. Call `wait()` on each handle before you use the container.
        `wait()` raises any error that `recv` would have raised.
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
        """Send the whole container to a rank that does not know its keys and shapes yet.

        The receiver calls `from_remote_init`. After that, you can send new values with `send`.

        Args:
            dst: The global rank of the receiver.
            group: The process group. By default, the default process group.
            device: The GPU to send from, if the process group communicates between GPUs.
            use_broadcast: Send to every other rank of the group, instead of to `dst`.
        """
        transport = torch_transport()
        contents = partial(whole_message, self, is_collective=use_broadcast)
        if use_broadcast:
            transport.broadcast(contents, None, group, native_device(device))
        else:
            transport.Link(dst, group, None, "dst", native_device(device)).send(contents, 0).wait()

    @classmethod
    def from_remote_init(
        cls, src: int, group: Any = None, device: Any = None, use_broadcast: bool = False
    ) -> Any:
        """Receive and return the container that another rank sends with `init_remote`.

        The result has the class of the sender's container. Its arrays share one buffer, which later
        calls of `recv` fill without an extra copy.

        Args:
            src: The global rank of the sender.
            group: The process group. It must be the same as the sender's.
            device: The device of the result.
            use_broadcast: Pass the same value as the sender.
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
        """Return a copy of the container of rank `src`, on every rank.

        Every rank of the group must call this method. The other ranks can call it on any container,
        such as an empty `TensorDict()`, which is not changed.

        Args:
            src: The global rank that has the container.
            group: The process group. By default, the default process group.
            device: The device of the result.
        """
        message = torch_transport().broadcast(
            partial(whole_message, self, is_collective=True), src, group, native_device(device)
        )
        return from_message(message, device)  # type: ignore[no-any-return]

    def all_gather(self, *, group: Any = None) -> list[Self]:
        """Return a list with a copy of every rank's container, on every rank.

        Every rank of `group` must call this method. The containers can differ in keys, shapes and
        dtypes.
        """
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
        """Send one container from rank `src` to each rank, and return this rank's container.

        Every rank of the group must call this method. The container that you call it on is not
        used.

        Args:
            src: The global rank that has the containers.
            tensordicts: On rank `src`, a list with one container for each rank of the group.
            group: The process group. By default, the default process group.
            device: The device of the result.
        """
        nodes = [] if tensordicts is None else tensordicts
        contents = [partial(whole_message, node) for node in nodes]
        message = torch_transport().scatter(contents, src, group, native_device(device))
        return from_message(message, device)  # type: ignore[no-any-return]

    def gather_and_stack(self, dst: int, group: Any = None) -> Self | None:
        """Collect the containers of the other ranks as the rows of the container on rank `dst`.

        Every rank of `group` must call this method. On the global rank `dst`, the container must
        have one row for each other rank. Keys that it lacks are added.

        Returns:
            `self` on rank `dst`, and None on the other ranks.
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
        """Reduce each array across all the ranks, in place. Non-tensor entries are not changed.

        Every rank of the group must call this method. If the keys, shapes or dtypes differ between
        ranks, every rank raises an error and nothing is written.

        Args:
            op: A `torch.distributed.ReduceOp`. The default is the sum.
            group: The process group. By default, the default process group.
            async_op: Return a list of handles as soon as the ranks have compared their keys, shapes
                and dtypes. Call `wait()` on each handle before you use the container.
            bucket_bytes: The maximum size of a message in bytes. A larger array is still sent in
                one message. By default there is one message for each dtype.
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
        """Reduce each array across all the ranks, and write the result on rank `dst` only.

        `dst` is a global rank. This method waits and returns None, unless you pass both `async_op`
        and `return_premature`. It then returns a list of handles. See `all_reduce` for the other
        arguments.
        """
        work = reduce(self, dst, op, group, bucket_bytes)
        if async_op and return_premature:
            return [work]
        work.wait()
        return None
