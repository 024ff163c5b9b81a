"""The container whose entries live in an HDF5 file or a zarr store."""

from collections.abc import Mapping
from typing import Any, Self

from tensordict import _io
from tensordict._containers.dense import TensorDict
from tensordict._containers.external import ExternalTensorDict
from tensordict._containers.lazy import LazyStackedTensorDict
from tensordict._core.lazy.node import stacked_shape
from tensordict._core.node import Node
from tensordict._errors import EntryError
from tensordict._typing import Names, Path, Shape


def _reopened(
    kind: str,
    path: str,
    group: str,
    options: dict[str, Any],
    state: Any,
    key: Path = (),
    reading: tuple[bool, bool] = (True, True),
    nested: tuple[tuple[Path, Shape], ...] = (),
) -> Any:
    """Open a pickled container's file again. Pickles refer to this function by name."""
    mode, allow_pickle, backend, device, shape, names = state
    file = _io.persistent.access.open_file(kind, path, mode, options, allow_pickle)
    top = file.root[group] if group.strip("/") else file.root
    opening = _io.persistent.opening.Opening.of(backend, device, *reading)
    sizing = _io.persistent.sizing.Sizing(None if -1 in shape else shape, nested=nested)
    node = _io.persistent.access.container(file, top, opening, sizing)
    writable, file.writable = file.writable, False
    node._rename(names)
    file.writable = writable
    return node._find(key)


class PersistentTensorDict(ExternalTensorDict):
    """A container whose entries stay in an HDF5 file or a zarr store.

    You usually get one from `from_h5`, `to_h5`, `from_zarr` or `to_zarr`. Each read of an entry
    returns a new array, and `td[index]` reads only the selected rows. Writing through the
    container, adding a key and removing a key all change the file. Operations that return a new
    container return a `TensorDict`.

    Args:
        batch_size: The default is the batch size saved in the file, or else no batch dimensions.
        filename: A path, or a zarr store object.
        group: An open group of h5py or zarr, instead of `filename`.
        mode: See `from_h5`. A `group` is writable if it was opened for writing.
        backend: The file format, "h5" or "zarr". For the array library, see `array_backend`.
        device: The device to move entries to when they are read.
        validate_batch_size: Has no effect, because the shapes are always checked.
        non_tensor_as_stack: See `from_h5`.
        allow_pickle: See `from_h5`.
        array_backend: The array library of the entries. See `backend` in `load_memmap`.
        records: See `from_h5`. It applies to the nested containers.
        **kwargs: Options for each array that is created in the file. See `to_h5` and `to_zarr`.
    """

    _data: Any
    _group: Any

    _keys_are_stored = True

    def __init__(
        self,
        *,
        batch_size: Any = None,
        filename: Any = None,
        group: Any = None,
        mode: str = "r",
        backend: str = "h5",
        device: Any = None,
        validate_batch_size: bool = True,
        non_tensor_as_stack: bool | None = None,
        allow_pickle: bool | None = None,
        array_backend: str | None = None,
        records: bool = True,
        **kwargs: Any,
    ) -> None:
        if (filename is None) == (group is None):
            raise ValueError("Give either filename or group.")
        opening = _io.persistent.opening.Opening.of(
            array_backend, device, records, non_tensor_as_stack
        )
        if group is None:
            file = _io.persistent.access.open_file(
                _format(backend), filename, mode, kwargs, allow_pickle
            )
        else:
            file = _io.persistent.access.around(group, kwargs, bool(allow_pickle))
        sizing = _io.persistent.sizing.Sizing(batch_size, infers=False)
        _io.persistent.access.container(file, file.root, opening, sizing, self)

    @staticmethod
    def _class_for(record: Any, is_stack: bool) -> type:
        """Return the class of a container in a file. `record` is a record class, or None."""
        if record is None:
            return PersistentStack if is_stack else PersistentTensorDict
        if is_stack:
            return record._variant("_stack_in_file", (), (PersistentStack,))  # type: ignore[no-any-return]
        return record._variant("_in_file", (_PersistentRecord,), ())  # type: ignore[no-any-return]

    @classmethod
    def from_dict(
        cls,
        input_dict: Mapping[Any, Any] | Node,
        filename: Any,
        *,
        auto_batch_size: bool = False,
        batch_size: Any = None,
        device: Any = None,
        backend: str = "h5",
        batch_dims: int | None = None,
        allow_pickle: bool | None = None,
        **kwargs: Any,
    ) -> "PersistentTensorDict":
        """Write nested dicts or a container to a new file, and return the file open for writing.

        If you pass dicts without `batch_size`, the longest batch size that fits is used, with at
        most `batch_dims` dimensions. A container keeps its batch size, unless you pass
        `batch_size` or `auto_batch_size=True`. The other arguments are as in the constructor.
        """
        source: Any = input_dict
        if not isinstance(source, Node) or batch_size is not None or auto_batch_size:
            source = TensorDict.from_dict(
                source, auto_batch_size=True, batch_size=batch_size, batch_dims=batch_dims
            )
        write = getattr(source if device is None else source.to(device), f"to_{_format(backend)}")
        result: PersistentTensorDict = write(filename, allow_pickle=allow_pickle, **kwargs)
        return result

    def __setattr__(self, name: str, value: Any) -> None:
        changes = name in ("_shape", "_names") and getattr(self, name) != value
        super().__setattr__(name, value)
        if changes:
            self._group.describe(self._shape, self._names)

    def _take_state(self, other: Node) -> Self:
        if other._location is not None:
            raise EntryError(
                f"The entries live in {self._group.file}, and cannot move. Work on a clone()."
            )
        return super()._take_state(other)

    @property
    def file(self) -> Any:
        """The h5py or zarr group that holds the entries."""
        return self._group.group

    @property
    def filename(self) -> str | None:
        """The path of the file, or None if the file was not opened from a path."""
        return self._group.file.path  # type: ignore[no-any-return]

    def close(self) -> None:
        """Close the file, for every container that reads from it."""
        self._group.file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        file = self._group.file
        # No other process can open an HDF5 file while it is being written.
        if file.path is None or (file.writable and file.kind == "h5"):
            return self._shallow().__reduce__()
        file.check()
        held = self._held_backends()
        backend = held[0].name if len(held) == 1 else None
        how = ("r+" if file.writable else "r", file.allow_pickle, backend)
        state = (*how, self._device and self._device.name, self._shape, self._names)
        (name, key), opening = self._group.address(), self._group.opening
        reading = (opening.records, opening.as_stack)
        # Which of another tool's arrays have rows depends on the batch sizes that were inferred.
        tree: list[Any] = [*self._tree()]
        inferred = [(path, inner._shape) for path, inner in tree if inner._group.stored is None]
        nested = tuple([(path, shape) for path, shape in inferred if shape != self._shape])
        return _reopened, (file.kind, file.path, name, file.options, state, key, reading, nested)


class _PersistentRecord(PersistentTensorDict):
    """The mixin for a record in a file. It comes before the record's class among the bases.

    The fields stay readable as attributes. Access by key works as for any container in a file, so
    keys that are not fields can be added.
    """

    _schema: Any
    _is_closed: bool

    get = PersistentTensorDict.get
    get_at = PersistentTensorDict.get_at
    set = PersistentTensorDict.set
    update = PersistentTensorDict.update
    _bind = PersistentTensorDict._bind

    def _derive(
        self, data: dict[str, Any], shape: Shape, names: Names | None, cls: Any = None
    ) -> Any:
        return self._dense_class._derive(self, data, shape, names, cls)

    def _record_class(self) -> tuple[str | None, Any]:
        if self._is_closed and not self._schema.keys.issuperset(self._data):
            return None, None
        return super()._record_class()


class PersistentStack(LazyStackedTensorDict, PersistentTensorDict):  # type: ignore[misc]
    """A lazy stack in a file. You can write to its members, but not add or replace members."""

    _own_name: str | None

    @property
    def _stack_name(self) -> str | None:
        return self._own_name

    @_stack_name.setter
    def _stack_name(self, name: str | None) -> None:
        if name != self._own_name:
            self._own_name = name
            self._group.describe(self._shape, self._names)

    @classmethod
    def _of(cls, members: list[Node], dim: int, name: str | None = None) -> Any:
        return LazyStackedTensorDict._of(members, dim, name)

    def _restacked(self, members: list[Any]) -> Any:
        if members:
            return super()._restacked(members)
        dim, name = self._stack_dim, self._stack_name
        inner = self._shape[:dim] + self._shape[dim + 1 :]
        return LazyStackedTensorDict(stack_dim=dim, batch_size=inner, stack_dim_name=name)

    def _refusal(self) -> EntryError:
        return EntryError(
            f"The members of the lazy stack {self._group.group.name} live in {self._group.file}, "
            "and cannot be added to or rearranged. Change a copy(), and set or save that."
        )

    def _hold(self, members: list[Node], dim: int) -> None:
        if dim != self._stack_dim or [*map(id, members)] != [*map(id, self._members)]:
            raise self._refusal()
        self._shape = stacked_shape(members, dim)

    def _add(self, index: int, new: list[Any]) -> None:
        raise self._refusal()


def _format(backend: str) -> str:
    if backend not in ("h5", "zarr"):
        raise ValueError(
            f"The backend of a PersistentTensorDict is its file format, 'h5' or 'zarr', got "
            f"{backend!r}. To choose the array library, use array_backend."
        )
    return backend


Node._persistent_class = PersistentTensorDict
