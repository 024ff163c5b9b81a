"""Single files, HDF5 and zarr."""

from typing import TYPE_CHECKING, Any, Literal, Self, overload

from tensordict import _io
from tensordict._errors import BackendError
from tensordict._methods.stores import StorageMethods
from tensordict._ops.saving import PathLike, take_over
from tensordict._threads import in_background

if TYPE_CHECKING:
    from tensordict._containers.persistent import PersistentTensorDict
else:  # So that `typing.get_type_hints` can resolve the annotations.
    PersistentTensorDict = Any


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
) -> "PersistentTensorDict":
    if sizing.batch_size is not None and (sizing.auto or sizing.batch_dims is not None):
        raise TypeError(
            "You cannot combine batch_size with auto_batch_size or batch_dims, which infer the "
            "batch size from the file. Pass one or the other."
        )
    file = _io.persistent.access.open_file(kind, source, mode, {}, allow_pickle)
    try:
        result: PersistentTensorDict = _io.persistent.access.container(
            file, file.root, opening, sizing
        )
    except BaseException:
        file.close()
        raise
    return result


class FormatMethods(StorageMethods):
    """The methods that read and write consolidated, safetensors, HDF5 and zarr files."""

    # Section: Other formats.

    @overload
    def consolidate(
        self,
        filename: PathLike | None = None,
        *,
        num_threads: int = 0,
        device: Any = None,
        non_blocking: bool = False,
        inplace: bool = False,
        return_early: Literal[False] = False,
        use_buffer: bool = False,
        share_memory: bool = False,
        pin_memory: bool = False,
        metadata: bool = False,
    ) -> Self: ...
    @overload
    def consolidate(
        self,
        filename: PathLike | None = None,
        *,
        num_threads: int = 0,
        device: Any = None,
        non_blocking: bool = False,
        inplace: bool = False,
        return_early: bool,
        use_buffer: bool = False,
        share_memory: bool = False,
        pin_memory: bool = False,
        metadata: bool = False,
    ) -> Any: ...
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
        """Copy all the arrays into one block of memory or one file, and return a locked container.

        The arrays of the result are views of the block, which is in CPU memory. JAX and CuPy arrays
        cannot be such views, so on those backends an entry is converted when you read it. A
        container that is already consolidated is returned unchanged, unless you ask for a file,
        another device, shared memory or pinned memory.

        Args:
            filename: A file to hold the block. An existing file is replaced atomically. Writing
                into the arrays of the result changes the file. Non-tensor values must be
                serialisable as JSON, and you cannot change them afterwards. With a URL, the file is
                uploaded, and the result is not a usable container unless you pass `use_buffer`.
            num_threads: The number of arrays to copy at the same time.
            device: The device of the result. For NumPy and torch, it must be the CPU.
            non_blocking: Allow copies to `device` to be asynchronous. See `to`.
            inplace: Replace the entries of this container, and return `self`.
            return_early: If `num_threads` is more than 1, work in the background and return a
                `concurrent.futures.Future` of the result.
            use_buffer: Write the file, but return a container in memory that is independent of it.
            share_memory: Put the block in shared memory, so that sending the result to a
                `multiprocessing` worker does not copy the data.
            pin_memory: Put the block in page-locked memory.
            metadata: Has no effect, because the keys and shapes are always stored with the block.
                It is accepted for compatibility with PyTorch's tensordict.

        Example:
            >>> td = TensorDict(x=np.arange(3), y=np.ones(3), batch_size=[3])
            >>> td.consolidate().is_consolidated()
            True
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
                    f"consolidate puts the arrays in one block of host memory, so they cannot be "
                    f"on {device}. Use consolidate(pin_memory=True).to(device)."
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
        """Return True if all the arrays are still in the block that `consolidate` created."""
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
        """Open a file that `consolidate` wrote, without reading its arrays into memory.

        The result has the class that was saved. Writing into it does not change the file. See
        `load_memmap` for `backend`, `device` and `records`.
        """
        with _io.urls.downloaded(filename) as local:
            return _io.single.consolidated.load(local, _io.target.Target(backend, device), records)

    def to_safetensors(self, path: PathLike) -> None:
        """Write the container to a safetensors file. An existing file is replaced atomically.

        The name of each array in the file is its key, with nested keys joined by dots. The nesting,
        the batch size and the non-tensor values are stored in the file's metadata. Non-tensor
        values must be serialisable as JSON.

        Example:
            >>> path = f"{tempfile.mkdtemp()}/weights.safetensors"
            >>> TensorDict(layer={"w": np.ones(2)}).to_safetensors(path)
            >>> TensorDict.from_safetensors(path)["layer", "w"].tolist()
            [1.0, 1.0]
        """
        _io.single.safetensors.save(
            self, _io.location.url_of(path) or _io.location.local_path(path)
        )

    @classmethod
    def from_safetensors(
        cls, path: PathLike, *, device: Any = None, backend: str | None = None, records: bool = True
    ) -> Any:
        """Open a safetensors file, without reading its arrays into memory.

        Writing into the result does not change the file. If another tool wrote the file, a name
        such as "layers.0.weight" becomes the nested key `("layers", "0", "weight")`. See
        `load_memmap` for `backend`, `device` and `records`.
        """
        with _io.urls.downloaded(path) as local:
            return _io.single.safetensors.load(local, _io.target.Target(backend, device), records)

    def to_h5(
        self, filename: Any, *, allow_pickle: bool | None = None, **kwargs: Any
    ) -> "PersistentTensorDict":
        """Write the container to an HDF5 file, and return a container that is backed by the file.

        An existing file is replaced atomically. Writing into the result changes the file. Call
        `close()` on the result when you are done with it.

        Args:
            filename: The path of the file. With a URL, the file is uploaded and the result is
                read-only.
            allow_pickle: With False, the result refuses to read values that had to be pickled.
            **kwargs: Arguments for h5py's `create_dataset`, such as `compression="gzip"`.

        Example:
            >>> path = f"{tempfile.mkdtemp()}/data.h5"
            >>> TensorDict(x=np.arange(3), batch_size=[3]).to_h5(path).close()
            >>> disk = TensorDict.from_h5(path)
            >>> disk[1:]["x"].tolist()
            [1, 2]
            >>> disk.close()
        """
        result: PersistentTensorDict = _io.persistent.access.save(
            self, "h5", filename, kwargs, allow_pickle
        )
        return result

    def to_zarr(
        self, filename: Any, *, allow_pickle: bool | None = None, **kwargs: Any
    ) -> "PersistentTensorDict":
        """Write the container in the zarr format, and return a container that is backed by it.

        Args:
            filename: The path of a directory, a URL, or a zarr store object.
            allow_pickle: With False, the result refuses to read values that had to be pickled.
            **kwargs: Arguments for zarr's `create_array`. For `chunks` and `shards`, give only the
                leading dimensions. By default each chunk holds about one megabyte of whole rows,
                and is not compressed.
        """
        result: PersistentTensorDict = _io.persistent.access.save(
            self, "zarr", filename, kwargs, allow_pickle
        )
        return result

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
    ) -> "PersistentTensorDict":
        """Open an HDF5 file as a `PersistentTensorDict`, which reads data only when you access it.

        Index the result before you read a key. `disk[:10]["x"]` reads ten rows, whereas `disk["x"]`
        reads the whole array.

        Args:
            filename: The path of the file. A URL is downloaded, and `mode` must then be "r".
            mode: "r" opens the file for reading, and "r+" for reading and writing. "a" is like
                "r+", but creates a missing file. "w" replaces the file with an empty one. "x"
                creates a new file, and fails if it exists.
            auto_batch_size: Use the longest shape that all the entries start with as the batch
                size, even if the file records a batch size.
            batch_dims: Like `auto_batch_size`, with at most this many batch dimensions.
            batch_size: The batch size of the result. The default is the batch size that the file
                records, or else the longest shape that all the entries start with.
            non_tensor_as_stack: How to read another tool's arrays of strings, dates, compound
                elements or variable-length vectors. By default such an array has one value for each
                row if its shape starts with the batch size. With False, each such array is one
                value for the whole batch.
            allow_pickle: Allow reading and writing pickled values. Unpickling can run arbitrary
                code, so use this only for files that you trust.
            backend: The backend of the arrays that you read. See `load_memmap` for the default.
            device: The device that entries are moved to when you read them.
            records: Restore the class of a typed record, if your program has defined that class.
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
    ) -> "PersistentTensorDict":
        """Open zarr data as a `PersistentTensorDict`, which reads data only when you access it.

        `filename` is the path of a directory, a URL, or a zarr store object. See `from_h5` for the
        other arguments.
        """
        opening = _io.persistent.opening.Opening.of(backend, device, records, non_tensor_as_stack)
        sizing = _io.persistent.sizing.Sizing(batch_size, auto_batch_size, batch_dims)
        return _opened("zarr", filename, mode, allow_pickle, opening, sizing)


def to_safetensors(data: FormatMethods, path: PathLike) -> None:
    """Write a container to a safetensors file. See `TensorDict.to_safetensors`."""
    FormatMethods.to_safetensors(data, path)


def from_h5(h5_file: Any, **options: Any) -> "PersistentTensorDict":
    """Open an HDF5 file as a container. See `TensorDict.from_h5` for the options."""
    return FormatMethods.from_h5(h5_file, **options)


def from_zarr(zarr_file: Any, **options: Any) -> "PersistentTensorDict":
    """Open zarr data as a container. See `TensorDict.from_zarr` for the options."""
    return FormatMethods.from_zarr(zarr_file, **options)
