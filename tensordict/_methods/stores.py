"""Stores and shared memory."""

import os
import pathlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

import numpy as np

from tensordict import _io
from tensordict._callers import is_called_by_torchrl
from tensordict._core.edit import Edit
from tensordict._core.node import Node
from tensordict._core.schema import Description, build
from tensordict._core.sharding import sharding_backend
from tensordict._entries.base import Entry, loaded
from tensordict._entries.parts import head_of, offsets_of, ragged_dims
from tensordict._entries.schema import Nested
from tensordict._errors import BackendError, KeyMismatchError, LockedError, StoreError
from tensordict._io.location import LOADED, MAPPED, SHARED
from tensordict._keys import at_key, show, through_leaf, to_path
from tensordict._ops.saving import PathLike, own_directory, stored, take_over
from tensordict._plan.dims import to_shape
from tensordict._typing import Array, NestedKey, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of, to_dtype
from tensordict.backend._default import fallback_backend
from tensordict.backend._mapping import MemoryMap
from tensordict.backend._memory import carrier
from tensordict.backend._registry import backend_of, get_backend
from tensordict.backend._transfer import peek

if TYPE_CHECKING:
    from tensordict._containers.dense import TensorDict
    from tensordict._containers.persistent import PersistentTensorDict
    from tensordict._records.public import TensorClass, TypedTensorDict

R = TypeVar("R", bound="TensorClass | TypedTensorDict")


def _zeros(backend: Backend, shape: Any, dtype: Any) -> Any:
    """Return an entry of zeros that allocates no memory, because all its strides are 0."""
    return _viewing(None, backend, shape, dtype)


def _viewing(
    memory: Any, backend: Backend, shape: Any, dtype: Any, native: str | None = None
) -> Any:
    """Return an entry that views the bytes in `memory`, or holds zeros if `memory` is None.

    If `shape` is a 2-D array with the shape of each row, the entry is a nested tensor.
    """
    name = dtype_of(backend.from_python(0.0)) if dtype is None else to_dtype(dtype)
    target, item = _io.target.Target(backend.name, None), None
    if getattr(shape, "ndim", 1) == 2:
        sizes = np.array(peek(shape), np.int64)
        dims = ragged_dims(sizes)
        item = Nested(0, (len(sizes),), dims, sizes, offsets_of(sizes, head_of(dims)), native)
        shape = item.buffer_shape
    shape = to_shape(shape)
    if memory is None:
        host = np.ndarray(shape, carrier(name), np.zeros(32, np.uint8), 0, (0,) * len(shape))
    else:
        host = np.ndarray(shape, carrier(name), memory)
    values = target.array(host, name, backend.name)
    return values if item is None else build(Description(item, [values]))


def _allocated(backend: Backend, layouts: list[tuple[Shape, Any]]) -> list[Array]:
    """Return an array of zeros in memory for each shape and dtype."""
    dtypes = {id(dtype): dtype for _, dtype in layouts}  # Not every backend's can be hashed.
    models = {key: loaded(_zeros(backend, (0,), dtype)) for key, dtype in dtypes.items()}
    like = [models[id(dtype)] for _, dtype in layouts]
    return backend.full(like, [shape for shape, _ in layouts], [0] * len(like))


class StorageMethods(Node):
    """The methods for stores, which are folders of memory-mapped files, and for shared memory."""

    # Section: Stores and shared memory.

    @overload
    def memmap(
        self,
        prefix: PathLike | None = None,
        copy_existing: bool = True,
        *,
        return_early: Literal[False] = False,
        **options: Any,
    ) -> Self: ...
    @overload
    def memmap(
        self,
        prefix: PathLike | None = None,
        copy_existing: bool = True,
        *,
        return_early: bool,
        **options: Any,
    ) -> Any: ...
    def memmap(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Write the container to disk, and return a locked copy that is memory-mapped from there.

        The files form a *store*, which `load_memmap` opens. Writing into the arrays of the result
        changes the files, unless the store is an archive. The save is atomic: if it fails, an
        existing store at that path is left intact. Files that do not belong to the store are never
        replaced.

        Args:
            prefix: The path of a directory, or of a single-file archive that ends in ".tdz". By
                default a container that is already mapped is saved to its own directory, and any
                other container is copied to shared memory.
            copy_existing: With False, an array that is already mapped from another file raises an
                error instead of being copied.
            **options: The keywords below.

        Keyword Args:
            num_threads: The number of files to write at the same time.
            return_early: If `num_threads` is more than 1, save in the background and return a
                `concurrent.futures.Future` of the result.
            share_non_tensor: With False, the result does not see what other processes write into
                its non-tensor entries.
            existsok: With False, an existing store at `prefix` raises an error.
            robust_key: With False, a key is used as its file name without escaping, unless that
                would be unsafe.
            archive: Whether to write an archive. By default the suffix of `prefix` decides.
            compression: "deflate", "bzip2" or "lzma", to compress an archive. A compressed archive
                cannot be memory-mapped.
            atomic: With False, do not wait until the data is on the disk. The store then survives a
                killed process, but may not survive a power failure.
            progress: Show a progress bar. This needs tqdm.
            text_layout: How to store columns of strings. With "log", the time to write one row does
                not grow with the column. PyTorch's tensordict can read only "json", the default.

        Example:
            >>> folder = tempfile.mkdtemp()
            >>> mapped = TensorDict(x=np.zeros(3), batch_size=[3]).memmap(folder)
            >>> mapped[0] = {"x": 5.0}
            >>> TensorDict.load_memmap(folder)["x"].tolist()
            [5.0, 0.0, 0.0]
        """
        return stored(self, prefix, copy_existing, "copy", **options)

    @overload
    def save(
        self,
        prefix: PathLike | None = None,
        copy_existing: bool = True,
        *,
        return_early: Literal[False] = False,
        **options: Any,
    ) -> Self: ...
    @overload
    def save(
        self,
        prefix: PathLike | None = None,
        copy_existing: bool = True,
        *,
        return_early: bool,
        **options: Any,
    ) -> Any: ...
    def save(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Save the container to disk with checksums, and return a locked, memory-mapped copy.

        This is `memmap` plus checksums, which `load(path, verify=True)` checks. See `memmap` for
        the arguments.

        `prefix` can also be a URL. The store is then uploaded, and the result is a placeholder that
        you cannot use as a container.

        If you save a mapped container over its own store, the container stays mapped to that store.
        No checksums are recorded if that store is being written in place.

        Example:
            >>> folder = tempfile.mkdtemp()
            >>> td = TensorDict(x=np.arange(3), tag=["a", "b", "c"], batch_size=[3])
            >>> _ = td.save(folder)
            >>> TensorDict.load(folder, verify=True)[1]["tag"]
            'b'
        """
        return stored(self, prefix, copy_existing, "snapshot", **options)

    dumps = save

    @overload
    def memmap_(
        self,
        prefix: PathLike | None = None,
        copy_existing: bool = True,
        *,
        return_early: Literal[False] = False,
        **options: Any,
    ) -> Self: ...
    @overload
    def memmap_(
        self,
        prefix: PathLike | None = None,
        copy_existing: bool = True,
        *,
        return_early: bool,
        **options: Any,
    ) -> Any: ...
    def memmap_(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Write the container to disk, and replace its entries with memory-mapped arrays.

        This is the in-place form of `memmap`, and has the same arguments. It locks the container,
        and returns `self`.
        """
        if self._is_in(SHARED):
            raise LockedError("The container is in shared memory. Use memmap(), which copies it.")
        if any(backend_of(model).requires_grad(model) for model in self._models([])):
            for path, holder, key in self._locate((), batched=False):
                if backend_of(holder._data[key]).requires_grad(holder._data[key]):
                    message = (
                        "The array would lose its gradient if memmap_() replaced it. "
                        "Use save(), which leaves this container unchanged."
                    )
                    raise at_key(BackendError(message), path)
        return stored(self, prefix, copy_existing, "inplace", **options)

    @overload
    def memmap_like(
        self,
        prefix: PathLike | None = None,
        copy_existing: bool = True,
        *,
        return_early: Literal[False] = False,
        **options: Any,
    ) -> Self: ...
    @overload
    def memmap_like(
        self,
        prefix: PathLike | None = None,
        copy_existing: bool = True,
        *,
        return_early: bool,
        **options: Any,
    ) -> Any: ...
    def memmap_like(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Create a store of zeros with this container's keys, shapes and dtypes, and return it.

        The values of the arrays are not copied. In a directory, the zeros use no disk space until
        you write them, so you can allocate a large buffer from one expanded row. See `memmap` for
        the arguments.

        Example:
            >>> row = TensorDict(obs=np.ones(4))
            >>> buffer = row.expand(1_000_000).memmap_like(tempfile.mkdtemp())
            >>> buffer[7] = row
            >>> buffer[6:8]["obs"].sum(1).tolist()
            [0.0, 4.0]
        """
        return stored(self, prefix, copy_existing, "zeros", **options)

    def share_memory_(self) -> Self:
        """Move the entries to shared memory, lock the container, and return `self`.

        If you then send the container to a `multiprocessing` worker, both processes read and write
        the same data.

        Torch tensors remain the same Python objects. Tensors on a GPU are not moved, and neither
        are entries that write to a store on disk. A fused container of NumPy arrays or torch
        tensors stays fused, and its buffers are shared.
        """
        if self._is_in(MAPPED):
            raise LockedError(
                "The container is memory-mapped, so it is shared already. "
                "Send it to other processes without calling share_memory_()."
            )
        if not self._is_in(SHARED):
            take_over(self, _io.sharing.shared_as_stored(self), lock=True)
        return self

    def _is_in(self, kind: str) -> bool:
        return self._location is not None and self._location.kind == kind

    def is_shared(self) -> bool:
        """Return True if `share_memory_` was called and the container has stayed locked since."""
        return self._is_in(SHARED)

    def is_memmap(self) -> bool:
        """Return True if the container is from a `memmap` method or `save`, and still locked."""
        return self._is_in(MAPPED) and self._locked

    @property
    def saved_path(self) -> pathlib.Path | None:
        """The directory of the store that this container is mapped from.

        The value is None if you called `memmap` without a path. For a container that is not mapped,
        reading this property raises `AttributeError`.
        """
        folder = own_directory(self)
        if folder is None and self._is_in(MAPPED):
            return None
        if folder is None:
            raise AttributeError(
                "The container is not mapped from a directory, so it has no saved_path. "
                "Call memmap_(path) first."
            )
        return pathlib.Path(folder)

    # Unless `cls` is a record class, the files decide the class of the result.
    @overload
    @classmethod
    def load_memmap(  # type: ignore[misc]
        cls: type[R],
        prefix: PathLike,
        device: Any = None,
        non_blocking: bool = False,
        *,
        backend: str | None = None,
        mode: str | None = None,
        out: None = None,
        subpath: NestedKey | None = None,
        allow_pickle: bool | None = False,
        verify: bool = False,
        records: bool = True,
        robust_key: bool | None = True,
        num_threads: int = 0,
    ) -> R: ...
    @overload
    @classmethod
    def load_memmap(
        cls,
        prefix: PathLike,
        device: Any = None,
        non_blocking: bool = False,
        *,
        backend: str | None = None,
        mode: str | None = None,
        out: Any = None,
        subpath: NestedKey | None = None,
        allow_pickle: bool | None = False,
        verify: bool = False,
        records: bool = True,
        robust_key: bool | None = True,
        num_threads: int = 0,
    ) -> Any: ...
    @classmethod
    def load_memmap(
        cls,
        prefix: PathLike,
        device: Any = None,
        non_blocking: bool = False,
        *,
        backend: str | None = None,
        mode: str | None = None,
        out: Any = None,
        subpath: NestedKey | None = None,
        allow_pickle: bool | None = False,
        verify: bool = False,
        records: bool = True,
        robust_key: bool | None = True,
        num_threads: int = 0,
    ) -> Any:
        """Open a store that `save` or `memmap` wrote, without reading its data into memory.

        NumPy arrays and torch tensors are memory-mapped from the files. On other backends, an entry
        is read when you access it, and `td[index]` reads only those rows. Long columns of text are
        also read on demand.

        The result has the class that was saved, which can be a `TensorDict`, a lazy stack or a
        typed record. If you call this method on a record class, the result has that class.

        Args:
            prefix: The path of a directory or an archive. A URL is downloaded, and then opened as
                with `mode="r"`.
            device: The device of the result. Arrays that cannot be memory-mapped on that device are
                read immediately. With a JAX sharding, each process reads only the rows that belong
                to its own devices.
            non_blocking: Allow the call to return before copies to `device` have finished.
            backend: The backend of the result. The default is the one from `set_default_backend`.
                If that is not set, it is the backend that the store was saved from, provided that
                your program has imported it, and otherwise NumPy.
            mode: With "r+", writing into the container changes the files. With "r", your writes are
                visible only in this process. The default is "r+" for a directory that you have
                permission to write, and otherwise "r".
            out: A container whose entries are replaced with those of the store. It is then
                returned.
            subpath: The key of a nested container, to open only that part of the store. In a
                string, "/" separates nested keys.
            allow_pickle: Allow loading pickled values. Unpickling can run arbitrary code, so use
                this only for stores that you trust.
            verify: Read all the data immediately, and raise an error if a checksum does not match.
            records: With False, each typed record is loaded as a `TensorDict`, so your program does
                not need to define its class.
            robust_key: With False, expect file names in which the keys are not escaped.
            num_threads: The number of files to decompress or to download at the same time.

        Example:
            >>> folder = tempfile.mkdtemp()
            >>> _ = TensorDict(x=np.arange(5), batch_size=[5]).save(folder)
            >>> TensorDict.load_memmap(folder, mode="r")[3:]["x"].tolist()
            [3, 4]
        """
        spreader, sharding = sharding_backend(device), device
        if spreader is not None:
            if backend not in (None, spreader.name):
                raise ValueError(f"A sharding needs backend={spreader.name!r}, got {backend!r}.")
            device, backend, mode = None, spreader.name, mode or "r"
        if out is not None:
            out._check_unlocked((), nested=True)
            if device is not None and out._device is not None and out.to(device) is not out:
                raise ValueError(f"out is on {out.device}, not on {device}. Leave device out.")
            device = out._device if device is None else device
            backend = backend or (out._backend and out._backend.name)
        kind: Any = cls if out is None else type(out)
        keys = tuple(filter(None, subpath.split("/"))) if isinstance(subpath, str) else subpath
        result = _io.store.load.load(
            prefix,
            _io.target.Target(backend, device, non_blocking=non_blocking),
            mode=mode,
            subpath=to_path(keys) if keys else (),
            escapes=robust_key is not False,
            allow_pickle=bool(allow_pickle),
            verify=verify,
            records=(kind._dense_class or kind) if kind._is_record else records,
            threads=num_threads,
        )
        if spreader is not None:
            result = result.to(sharding, non_blocking=non_blocking)
        return result if out is None else take_over(out, result, lock=False)

    load = load_memmap

    def load_memmap_(
        self,
        prefix: PathLike,
        robust_key: bool | None = True,
        *,
        allow_pickle: bool | None = False,
        mode: str | None = None,
    ) -> Self:
        """Replace this container's entries with the entries of a store, and return `self`.

        The container keeps its backend. If it was memory-mapped and the store is writable, it stays
        mapped and locked. See `load_memmap` for the arguments.
        """
        if not self.is_memmap():
            self._check_unlocked((), nested=True)
        escapes = robust_key is not False
        return self._reopen(
            prefix, True, mode=mode, escapes=escapes, allow_pickle=bool(allow_pickle)
        )

    def _reopen(self, path: PathLike, records: bool, **how: Any) -> Self:
        """Replace the entries with those of the store at `path`, keeping backend and device."""
        was_mapped, held = self.is_memmap(), self._held_backends()
        target = _io.target.Target(None, self._device, as_saved=len(held) > 1)
        target.pinned, target.chosen = self._backend, held[0] if len(held) == 1 else target.chosen
        cls = (self._dense_class or type(self)) if self._is_record else records
        result = _io.store.load.load(
            path, target, records=cls, kind=MAPPED if was_mapped else LOADED, **how
        )
        take_over(self, result, lock=result._is_in(MAPPED))
        return self

    def memmap_refresh_(self, *, allow_pickle: bool | None = None) -> Self:
        """Reopen the container's store to see changes by other processes, and return `self`.

        Call this after another process has added entries, appended rows or saved over the store.

        Args:
            allow_pickle: Allow loading pickled values. The default is the setting that the store
                was opened with.
        """
        directory, location, was_locked = own_directory(self), self._location, self._locked
        if directory is None:
            raise StoreError(
                "The container is not mapped from a directory, so there is nothing to refresh. "
                "Call memmap_(path) first."
            )
        self._reopen(
            location.root,
            location.records,
            folder=directory[len(location.root) + 1 :],
            mode=None if location.writes or location.is_denied else "r",
            allow_pickle=location.allow_pickle if allow_pickle is None else allow_pickle,
        )
        return self._lock() if was_locked else self

    def _gain(self, key: NestedKey, value: Any, zeros: bool, robust_key: Any, **how: Any) -> Any:
        """Add a new entry to this mapped container and to its store, and return the entry."""
        path, holder, depth = to_path(key), self, 0
        if self._location is None or self._location.kind not in (MAPPED, LOADED):
            raise StoreError("The container is not mapped. Call memmap_() first, or use set().")
        while path[depth] in holder._data and holder._members is None:
            holder, depth = holder._data[path[depth]], depth + 1
            if depth == len(path):
                raise KeyMismatchError(f"{show(path)} exists. Write into it with set_().")
            if not isinstance(holder, Node):
                raise through_leaf(path[:depth], path)
        location = holder._location
        if (
            holder._members is not None
            or location is None
            or (location.root and not location.directory)
        ):
            raise StoreError(
                f"Cannot add {show(path)} to the store. You can add an entry only to a container "
                "that is mapped from a directory, and not to an archive or a lazy stack."
            )
        if not location.writes:
            raise StoreError("The store is open for reading. Load it with mode='r+' to add to it.")
        scratch, name = holder._plain({}, holder._shape, holder._names), path[depth]
        edit = Edit(self, value)
        edit.set(scratch, path[depth:], value, path[:depth])
        holder._shallow()._bind(name, scratch._data[name])  # A record may refuse the key.
        if location.root is None:
            entry = _io.sharing.in_shared_memory(scratch, location, zeros)._data[name]
        else:
            entry = _io.store.extend.add_entry(
                holder,
                path[: depth + 1],
                scratch._data[name],
                zeros,
                robust_key is not False,
                **how,
            )
        holder._bind(name, entry)
        if holder._locked:
            holder._lock()
        return self._find(path)

    def _if_mapped(self, entry: Any) -> Any:
        """Return `entry` as `get` would, or None if that would mean reading it from disk."""
        return (
            None if isinstance(entry, Entry) and not entry._is_in_memory else self._exposed(entry)
        )

    def make_memmap(
        self, key: NestedKey, shape: Any, *, dtype: Any = None, robust_key: bool | None = True
    ) -> Any:
        """Add an entry of zeros to a memory-mapped container and to its store.

        This works even though the container is locked.

        Args:
            key: The new key. An existing key raises an error.
            shape: The shape of the entry, which must start with the batch size. For a nested
                tensor, pass a 2-D integer array that holds the shape of each row.
            dtype: The dtype of the entry. The default is the backend's default floating-point
                dtype.
            robust_key: With False, do not escape the key in its file name unless that is unsafe.

        Returns:
            The memory-mapped array, or None on a backend that cannot map files, such as JAX.

        Example:
            >>> mapped = TensorDict(x=np.zeros(3), batch_size=[3]).memmap(tempfile.mkdtemp())
            >>> mapped.make_memmap("y", (3, 2), dtype="float32").shape
            (3, 2)
        """
        return self._if_mapped(
            self._gain(key, _zeros(self._home(), shape, dtype), True, robust_key)
        )

    def make_memmap_from_tensor(
        self,
        key: NestedKey,
        tensor: Any,
        *,
        copy_data: bool = True,
        existsok: bool = True,
        robust_key: bool | None = True,
    ) -> Any:
        """Add a copy of an array to a memory-mapped container and to its store.

        Args:
            key: The new key. An existing key raises an error.
            tensor: The array to copy.
            copy_data: With False, store zeros with the shape and dtype of `tensor`.
            existsok: With False, raise an error if the directory already has a file with the name
                that the new entry needs. By default that file is replaced.
            robust_key: With False, do not escape the key in its file name unless that is unsafe.

        Returns:
            The memory-mapped array, or None on a backend that cannot map files, such as JAX.
        """
        return self._if_mapped(
            self._gain(key, tensor, not copy_data, robust_key, existsok=existsok)
        )

    def make_memmap_from_storage(
        self,
        key: NestedKey,
        storage: Any,
        shape: Any,
        *,
        dtype: Any = None,
        robust_key: bool | None = True,
    ) -> Any:
        """Add an entry to a memory-mapped container from a torch storage, without copying it.

        `storage` must already be mapped from the file that the store would use for `key`. If a save
        has since removed that file, the file is written again from `storage`. See `make_memmap` for
        the other arguments and the result.
        """
        mapping = MemoryMap.containing(storage.data_ptr())
        file = storage.filename or (mapping and mapping.path)
        if not file or own_directory(self) is None:
            raise StoreError(
                "The storage is not mapped from a file in this container's directory. "
                "Use make_memmap_from_tensor to copy its data into the store."
            )
        native = "strided" if is_called_by_torchrl() else None  # TorchRL needs torch's own class.
        if mapping is not None and not os.path.exists(file):
            memory = mapping.bytes()[storage.data_ptr() - mapping.address :]
            values = _viewing(memory, self._home(), shape, dtype, native)
            return self._if_mapped(self._gain(key, values, False, robust_key))
        zeros = _viewing(None, self._home(), shape, dtype, native)
        return self._if_mapped(self._gain(key, zeros, True, robust_key, adopted=file))

    @overload
    @classmethod
    def from_schema(
        cls,
        schema: Mapping[Any, tuple[Iterable[int], Any]],
        *,
        batch_size: Iterable[int] | int | None = None,
        storage: Literal["shared", "memmap"] | None = None,
        device: Any = None,
        backend: str | None = None,
        **options: Any,
    ) -> "TensorDict": ...
    @overload
    @classmethod
    def from_schema(
        cls,
        schema: Mapping[Any, tuple[Iterable[int], Any]],
        *,
        batch_size: Iterable[int] | int | None = None,
        storage: Literal["h5", "zarr"],
        device: Any = None,
        backend: str | None = None,
        **options: Any,
    ) -> "PersistentTensorDict": ...
    @overload
    @classmethod
    def from_schema(
        cls,
        schema: Mapping[Any, tuple[Iterable[int], Any]],
        *,
        batch_size: Iterable[int] | int | None = None,
        storage: str | None,
        device: Any = None,
        backend: str | None = None,
        **options: Any,
    ) -> Any: ...
    @classmethod
    def from_schema(
        cls,
        schema: Mapping[Any, tuple[Iterable[int], Any]],
        *,
        batch_size: Iterable[int] | int | None = None,
        storage: str | None = None,
        device: Any = None,
        backend: str | None = None,
        **options: Any,
    ) -> Any:
        """Create a container of zeros from shapes and dtypes, in memory or directly on disk.

        With "memmap", "h5" or "zarr" storage, the zeros are never held in memory, so the container
        can be larger than RAM.

        Args:
            schema: A mapping from each key to a `(shape, dtype)` pair. The shape does not include
                the batch dimensions.
            batch_size: The batch size of the result.
            storage: Where to put the data. Pass None for ordinary memory, "shared" for shared
                memory, or "memmap", "h5" or "zarr" for files.
            device: The device of the result. You cannot combine it with storage in files.
            backend: The backend of the result. The default is the one from `set_default_backend`.
                If that is not set, it is torch if your program has imported torch, and otherwise
                NumPy.
            **options: Those of `memmap_like`, such as `prefix`, for "memmap" storage. For "h5" and
                "zarr", the arguments of `to_h5` and `to_zarr`, such as `filename`.

        Example:
            >>> schema = {"obs": ([4], "float32"), ("next", "done"): ([], "bool")}
            >>> TensorDict.from_schema(schema, batch_size=[9], backend="numpy")["obs"].shape
            (9, 4)
        """
        owner = fallback_backend(numbers=True) if backend is None else get_backend(backend)
        batch: Shape = to_shape(batch_size)
        is_stored = storage in ("memmap", "h5", "zarr") and device is None
        layouts = [(batch + to_shape(own), dtype) for own, dtype in schema.values()]
        if not is_stored and (storage not in (None, "shared") or options):
            given = list(options) if device is None else [*options, "device"]
            others = f" with the arguments {given}" if given else ""
            raise ValueError(
                f"Cannot use storage={storage!r}{others}. storage must be None or 'shared', which "
                "accept a device, or 'memmap', 'h5' or 'zarr', which accept options for files."
            )
        arrays = (
            [_zeros(owner, *each) for each in layouts] if is_stored else _allocated(owner, layouts)
        )
        entries = dict(zip(schema, arrays))
        model: Any = _io.target.Target(None, None).node({}, batch, None)
        model._backend = None if backend is None else owner
        Edit(model, entries).fill(model, entries, ())
        if is_stored:
            store = model.memmap_like if storage == "memmap" else getattr(model, f"to_{storage}")
            return store(**options)
        result = model if device is None else model.to(device)
        return result if storage is None else result.share_memory_()
