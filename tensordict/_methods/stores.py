"""Stores and shared memory."""

import os
import pathlib
from collections.abc import Iterable, Mapping
from typing import Any, Self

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


def _zeros(backend: Backend, shape: Any, dtype: Any) -> Any:
    """Return an entry of zeros that takes no memory."""
    return _viewing(None, backend, shape, dtype)


def _viewing(
    memory: Any, backend: Backend, shape: Any, dtype: Any, native: str | None = None
) -> Any:
    """Return an entry over some bytes, or of zeros. A table of shapes gives a nested tensor."""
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
    """The methods that save and load."""

    # Section: Stores and shared memory.

    def memmap(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Write the container to a store, and return a locked copy that is mapped from it.

        The save is atomic, and replaces only the files of the store that is there. Writes into
        the result reach the files, unless they are an archive.

        Args:
            prefix: A directory, or an archive's name that ends in ".tdz". By default the
                directory that the container is mapped in, or else shared memory.
            copy_existing: False refuses to copy an array that is mapped from another file.
            **options: Any of those below.

        Keyword Args:
            num_threads: Write this many files at a time.
            return_early: With several threads, return a `Future` of the result.
            share_non_tensor: False keeps others' writes to non-tensor entries from showing.
            existsok: False refuses to replace a store.
            robust_key: False escapes a key in its file name only where that is unsafe.
            archive: Whether `prefix` is an archive, whatever its suffix.
            compression: For an archive, "deflate", "bzip2" or "lzma". It is then not mapped.
            atomic: False does not wait for the disk. That still survives a killed process,
                but not a power failure.
            progress: Show a progress bar, with tqdm.
            text_layout: "log" stores columns of strings so that writing a row costs the same
                at any size. PyTorch's tensordict can read only "json", the default.
        """
        return stored(self, prefix, copy_existing, "copy", **options)

    def save(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Like `memmap`, but the store is a snapshot: it records checksums.

        A container that is saved over its own store stays mapped in it. If that store is being
        written in place, it gets no checksums.

        `prefix` may be a URL. The store is then uploaded, and the result is no container.

        Example:
            >>> folder = tempfile.mkdtemp()
            >>> _ = TensorDict(x=np.arange(3), tag=["a", "b", "c"], batch_size=[3]).save(folder)
            >>> TensorDict.load(folder, verify=True)[1]["tag"]
            'b'
        """
        return stored(self, prefix, copy_existing, "snapshot", **options)

    dumps = save

    def memmap_(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Like `memmap`, but replace the entries of this container, lock it and return it."""
        if self._is_in(SHARED):
            raise LockedError("The container is in shared memory. Use memmap(), which copies it.")
        if any(backend_of(model).requires_grad(model) for model in self._models([])):
            for path, holder, key in self._locate((), batched=False):
                if backend_of(holder._data[key]).requires_grad(holder._data[key]):
                    raise at_key(BackendError("It would lose its gradient. Use save()."), path)
        return stored(self, prefix, copy_existing, "inplace", **options)

    def memmap_like(
        self, prefix: PathLike | None = None, copy_existing: bool = True, **options: Any
    ) -> Any:
        """Like `memmap`, with zeros for the arrays. In a directory they take no room until written.

        Example:
            >>> row = TensorDict(obs=np.ones(4))
            >>> buffer = row.expand(1_000_000).memmap_like(tempfile.mkdtemp())
            >>> buffer[7] = row
            >>> buffer[6:8]["obs"].sum(1).tolist()
            [0.0, 4.0]
        """
        return stored(self, prefix, copy_existing, "zeros", **options)

    def share_memory_(self) -> Self:
        """Move the entries to shared memory, lock the container and return it.

        A worker that gets it through `multiprocessing` then reads and writes the same data.
        Torch's tensors keep their identity, and those on a GPU stay there. So do entries that
        write to a store. A fused container of NumPy or torch shares its buffers, and stays fused.
        """
        if self._is_in(MAPPED):
            raise LockedError("The container is mapped, and so is shared already. Send it as is.")
        if not self._is_in(SHARED):
            take_over(self, _io.sharing.shared_as_stored(self), lock=True)
        return self

    def _is_in(self, kind: str) -> bool:
        return self._location is not None and self._location.kind == kind

    def is_shared(self) -> bool:
        """Tell whether `share_memory_` has been called since the container was last unlocked."""
        return self._is_in(SHARED)

    def is_memmap(self) -> bool:
        """Tell whether one of the `memmap` methods made the container, and it is still locked."""
        return self._is_in(MAPPED) and self._locked

    @property
    def saved_path(self) -> pathlib.Path | None:
        """The directory that the container is mapped in, or None if it was mapped without one."""
        folder = own_directory(self)
        if folder is None and self._is_in(MAPPED):
            return None
        if folder is None:
            raise AttributeError("The container is not mapped in a directory. Call memmap_(path).")
        return pathlib.Path(folder)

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
        """Open a store without reading its arrays or its long columns of text.

        NumPy arrays and torch tensors are mapped from the files. On any other backend an entry is
        read when it is asked for, and `td[index]` reads only those rows.

        Args:
            prefix: A directory or an archive. From a URL it is downloaded, as with `mode="r"`.
            device: Where the data goes. Arrays that cannot be mapped there are read now.
                With a JAX sharding, each process reads only the rows of its own devices.
            non_blocking: How they move. See `to`.
            backend: By default the pinned one, or else the one that the store was saved from if
                the program has imported it, or else NumPy.
            mode: With "r+" writes reach the files, and with "r" they stay in this process. The
                default is "r+" for a directory that may be written, and otherwise "r".
            out: A container that takes the entries in place of its own, and is returned.
            subpath: Open only this nested container. In a string, "/" separates keys.
            allow_pickle: Load pickled values, which can run any code.
            verify: Read everything now, and raise if a checksum fails.
            records: False gives a `TensorDict` for each typed record, whose class is not needed.
            robust_key: False expects keys in file names as they are, not escaped.
            num_threads: Decompress this many members of an archive at a time, or download as many.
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
        """Replace the entries by those of a store, on the backend they are on, and return `self`.

        A container that is mapped stays so, and stays locked, if the store can be written.
        """
        if not self.is_memmap():
            self._check_unlocked((), nested=True)
        escapes = robust_key is not False
        return self._reopen(
            prefix, True, mode=mode, escapes=escapes, allow_pickle=bool(allow_pickle)
        )

    def _reopen(self, path: PathLike, records: bool, **how: Any) -> Self:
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
        """Open the container's directory again, to see new entries, rows or saves."""
        directory, location, was_locked = own_directory(self), self._location, self._locked
        if directory is None:
            raise StoreError("The container is not mapped in a directory. Call memmap_(path).")
        self._reopen(
            location.root,
            location.records,
            folder=directory[len(location.root) + 1 :],
            mode=None if location.writes or location.is_denied else "r",
            allow_pickle=location.allow_pickle if allow_pickle is None else allow_pickle,
        )
        return self._lock() if was_locked else self

    def _gain(self, key: NestedKey, value: Any, zeros: bool, robust_key: Any, **how: Any) -> Any:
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
            raise StoreError(f"Only a dense container of a directory can gain {show(path)}.")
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
        return (
            None if isinstance(entry, Entry) and not entry._is_in_memory else self._exposed(entry)
        )

    def make_memmap(
        self, key: NestedKey, shape: Any, *, dtype: Any = None, robust_key: bool | None = True
    ) -> Any:
        """Add an entry of zeros to a mapped container and its store, although it is locked.

        `shape` starts with the batch size, or is a table of the shapes of a nested tensor's parts.

        Returns:
            The mapped array, or None on a backend that has none.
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
        """Like `make_memmap`, for a copy of an array, or for zeros like it without `copy_data`.

        `existsok=False` refuses to replace a stray file that has the entry's name.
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
        """Like `make_memmap`, for a torch storage that is already mapped from the entry's file.

        If a save has removed that file, it is written again from the storage.
        """
        mapping = MemoryMap.containing(storage.data_ptr())
        file = storage.filename or (mapping and mapping.path)
        if not file or own_directory(self) is None:
            raise StoreError("The storage has no file in the store. Use make_memmap_from_tensor.")
        native = "strided" if is_called_by_torchrl() else None  # It needs torch's nested tensors.
        if mapping is not None and not os.path.exists(file):
            memory = mapping.bytes()[storage.data_ptr() - mapping.address :]
            values = _viewing(memory, self._home(), shape, dtype, native)
            return self._if_mapped(self._gain(key, values, False, robust_key))
        zeros = _viewing(None, self._home(), shape, dtype, native)
        return self._if_mapped(self._gain(key, zeros, True, robust_key, adopted=file))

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
        """Allocate zeros, in a store without first having them in memory.

        Args:
            schema: For each key, the shape of one element and the dtype.
            batch_size: The batch size of the result.
            storage: None for memory, "shared", "memmap", "h5" or "zarr".
            device: The device, for memory.
            backend: By default the one that numbers take.
            **options: Those of `memmap_like`, such as `prefix`, or of `to_h5` or `to_zarr`.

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
            raise ValueError(
                f"storage={storage!r} does not go with {[*options, *['device'] * bool(device)]}. "
                "Use None or 'shared' with a device, or 'memmap', 'h5' or 'zarr' with options."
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
