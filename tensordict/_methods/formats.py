"""Single files, HDF5 and zarr."""

from typing import Any

from tensordict import _io
from tensordict._errors import BackendError
from tensordict._methods.stores import StorageMethods
from tensordict._ops.saving import PathLike, take_over
from tensordict._threads import in_background


def _consolidated(node: Any, path: str | None, threads: int, how: dict[str, bool]) -> Any:
    if path is not None:
        is_url = _io.location.url_of(path) is not None
        opens = not how["use_buffer"] and not is_url
        result = _io.single.consolidated.save(node, path, threads, opens=opens)
        if is_url and not how["use_buffer"]:
            return _io.urls.Uploaded(path, "from_consolidated")
        if result is not None:
            return result._lock()
    return _io.single.block.in_one_block(
        node, threads, how["share_memory"], how["pin_memory"]
    )._lock()


def _opened(
    kind: str,
    source: Any,
    mode: str,
    allow_pickle: bool | None,
    opening: "_io.persistent.opening.Opening",
    sizing: "_io.persistent.sizing.Sizing",
) -> Any:
    if sizing.batch_size is not None and (sizing.auto or sizing.batch_dims is not None):
        raise TypeError("Give batch_size, or else auto_batch_size and batch_dims.")
    file = _io.persistent.access.open_file(kind, source, mode, {}, allow_pickle)
    try:
        return _io.persistent.access.container(file, file.root, opening, sizing)
    except BaseException:
        file.close()
        raise


class FormatMethods(StorageMethods):
    """The methods that write a container in a format other than a store's, and read it back."""

    # Section: Other formats.

    def consolidate(
        self,
        filename: PathLike | None = None,
        *,
        num_threads: int = 0,
        device: Any = None,
        non_blocking: bool = False,
        inplace: bool = False,
        return_early: bool = False,
        use_buffer: bool = False,
        share_memory: bool = False,
        pin_memory: bool = False,
        metadata: bool = False,
    ) -> Any:
        """Return a locked copy whose arrays are views of one block of host memory, or of a file.

        Where arrays cannot view the block, as on JAX and CuPy, they are converted when read. A
        container that is consolidated is returned as it is, unless another place is asked for.

        Args:
            filename: A file to hold the block, which is replaced atomically. Writes into the
                arrays reach it. Its non-tensor values must be JSON, and cannot change. For a URL
                the result is no container, except with `use_buffer`.
            num_threads: Copy this many arrays at a time.
            device: The device of the result. For NumPy and torch it must be the CPU.
            non_blocking: How entries move to `device`. See `to`.
            inplace: Replace the entries of this container, and return it.
            return_early: With several threads, return a `Future` of the result.
            use_buffer: Write the file, and keep the result apart from it, in memory.
            share_memory: Put the block in shared memory, so that workers get it by handle.
            pin_memory: Put the block in page-locked memory.
            metadata: Changes nothing, because the structure always goes with the block.

        Example:
            >>> td = TensorDict(x=np.arange(3), y=np.ones(3), batch_size=[3]).consolidate()
            >>> td.is_consolidated(), td.is_locked
            (True, True)
        """
        url = _io.location.url_of(filename)
        if url is not None and (inplace or share_memory) and not use_buffer:
            fix = "Pass use_buffer=True to upload the file and keep the container in memory."
            raise _io.urls.not_in_place(url, "a container that views its file", fix)
        path = None if filename is None else url or _io.location.local_path(filename)
        if pin_memory and (share_memory or (path is not None and not use_buffer)):
            raise ValueError("A file or shared memory cannot be pinned. Leave pin_memory out.")
        node: Any = self
        if device is not None:
            node = node.to(device, non_blocking=non_blocking)
            is_host = node._device.name.partition(":")[0] == "cpu"
            if not is_host and any(backend.maps_memory for backend in node._held_backends()):
                raise BackendError(
                    f"The block is host memory, which arrays on {device} cannot view. "
                    "Use consolidate(pin_memory=True).to(device)."
                )
        how = {"use_buffer": use_buffer, "share_memory": share_memory, "pin_memory": pin_memory}
        stays = node is self and path is None and not share_memory and not pin_memory

        def work() -> Any:
            if stays and self.is_consolidated():
                return self
            result = _consolidated(node, path, num_threads, how)
            return take_over(self, result, lock=True) if inplace else result

        return in_background(work) if return_early and num_threads > 1 else work()

    def is_consolidated(self) -> bool:
        """Tell whether the arrays are all still in the block that `consolidate` put them in."""
        return _io.single.block.is_one_block(self)

    @classmethod
    def from_consolidated(
        cls,
        filename: PathLike,
        *,
        backend: str | None = None,
        device: Any = None,
        records: bool = True,
    ) -> Any:
        """Open a file that `consolidate` wrote, without reading its arrays. Writes do not reach it.

        See `load_memmap` for the options.
        """
        with _io.urls.downloaded(filename) as local:
            return _io.single.consolidated.load(local, _io.target.Target(backend, device), records)

    def to_safetensors(self, path: PathLike) -> None:
        """Write a safetensors file, atomically. Each array is named by its key, joined with dots.

        The structure goes in the file's metadata, with the non-tensor values, which must be JSON.
        """
        _io.single.safetensors.save(
            self, _io.location.url_of(path) or _io.location.local_path(path)
        )

    @classmethod
    def from_safetensors(
        cls, path: PathLike, *, device: Any = None, backend: str | None = None, records: bool = True
    ) -> Any:
        """Open a safetensors file, without reading its arrays. Writes do not reach it.

        The names in a file from another tool, such as a model's weights, are split at their
        dots. See `load_memmap` for the options.
        """
        with _io.urls.downloaded(path) as local:
            return _io.single.safetensors.load(local, _io.target.Target(backend, device), records)

    def to_h5(self, filename: Any, *, allow_pickle: bool | None = None, **kwargs: Any) -> Any:
        """Write an HDF5 file, atomically, and return a `PersistentTensorDict` that writes to it.

        Args:
            filename: The path of the file. For a URL it is uploaded, and the result only reads.
            allow_pickle: False keeps the result from reading the values that were pickled.
            **kwargs: For h5py's `create_dataset`, such as `compression="gzip"`.
        """
        return _io.persistent.access.save(self, "h5", filename, kwargs, allow_pickle)

    def to_zarr(self, filename: Any, *, allow_pickle: bool | None = None, **kwargs: Any) -> Any:
        """Like `to_h5`, for a directory, a URL or a zarr store object.

        `kwargs` are for zarr's `create_array`. `chunks` and `shards` give the leading dimensions
        only. By default a chunk is about a megabyte of whole rows, without compression.
        """
        return _io.persistent.access.save(self, "zarr", filename, kwargs, allow_pickle)

    @classmethod
    def from_h5(
        cls,
        filename: Any,
        *,
        mode: str = "r",
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        batch_size: Any = None,
        non_tensor_as_stack: bool | None = None,
        allow_pickle: bool | None = None,
        backend: str | None = None,
        device: Any = None,
        records: bool = True,
    ) -> Any:
        """Open an HDF5 file as a `PersistentTensorDict`, without reading its data.

        Args:
            filename: The path of the file. From a URL it is downloaded, and `mode` must be "r".
            mode: "r" to read, "r+" to write too, "a" to create the file if it is missing, "w" to
                replace it with an empty one, or "x" to create it.
            auto_batch_size: Take the longest batch size that fits, although the file records one.
            batch_dims: Take the longest of at most this many dimensions.
            batch_size: By default the recorded one, or else the longest that fits.
            non_tensor_as_stack: Another tool's strings, dates, compound elements and vectors are
                read as one for each row where they start with the batch size. False makes each
                such array one value for the whole batch.
            allow_pickle: Read pickled values, which can run any code, and write them.
            backend: See `load_memmap`.
            device: Where entries go when they are read.
            records: Give a typed record its class, if the program has defined that.
        """
        opening = _io.persistent.opening.Opening.of(backend, device, records, non_tensor_as_stack)
        sizing = _io.persistent.sizing.Sizing(batch_size, auto_batch_size, batch_dims)
        return _opened("h5", filename, mode, allow_pickle, opening, sizing)

    @classmethod
    def from_zarr(
        cls,
        filename: Any,
        *,
        mode: str = "r",
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        batch_size: Any = None,
        non_tensor_as_stack: bool | None = None,
        allow_pickle: bool | None = None,
        backend: str | None = None,
        device: Any = None,
        records: bool = True,
    ) -> Any:
        """Like `from_h5`, for a directory, a URL or a zarr store object."""
        opening = _io.persistent.opening.Opening.of(backend, device, records, non_tensor_as_stack)
        sizing = _io.persistent.sizing.Sizing(batch_size, auto_batch_size, batch_dims)
        return _opened("zarr", filename, mode, allow_pickle, opening, sizing)


def to_safetensors(data: FormatMethods, path: PathLike) -> None:
    """The same as `data.to_safetensors(path)`."""
    FormatMethods.to_safetensors(data, path)


def from_h5(h5_file: Any, **options: Any) -> Any:
    """The same as `TensorDict.from_h5`."""
    return FormatMethods.from_h5(h5_file, **options)


def from_zarr(zarr_file: Any, **options: Any) -> Any:
    """The same as `TensorDict.from_zarr`."""
    return FormatMethods.from_zarr(zarr_file, **options)
