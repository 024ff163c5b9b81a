"""The container whose entries live in an HDF5 file or a zarr store."""

from collections.abc import Mapping
from typing import Any, Self

from tensordict import _io
from tensordict._containers.dense import TensorDict
from tensordict._containers.external import ExternalTensorDict
from tensordict._core.node import Node
from tensordict._errors import EntryError


def _reopened(kind: str, path: str, group: str, options: dict[str, Any], state: Any) -> Any:
    mode, allow_pickle, backend, device, shape, names = state
    file = _io.persistent.access.open_file(kind, path, mode, options, allow_pickle)
    top = file.root[group] if group.strip("/") else file.root
    node = _io.persistent.access.container(file, top, _io.target.Target(backend, device), shape)
    writable, file.writable = file.writable, False
    node._rename(names)
    file.writable = writable
    return node


class PersistentTensorDict(ExternalTensorDict):
    """A container in an HDF5 file or a zarr store. `from_h5` and `to_h5` are the usual way to one.

    Each read of an entry gives a new array, and `td[index]` reads only those rows. Writes through
    the container, new keys and removals change the file. Other results are `TensorDict`s.

    Args:
        batch_size: By default the one that the file records, or else empty.
        filename: A path, or a zarr store object.
        group: An open group of h5py or zarr, instead of `filename`.
        mode: See `from_h5`. A `group` can be written if it was opened so.
        backend: The format, "h5" or "zarr".
        device: Where entries go when they are read.
        validate_batch_size: Changes nothing: the shapes are always read, and so always checked.
        non_tensor_as_stack: See `from_h5`.
        allow_pickle: See `from_h5`.
        array_backend: The backend of the arrays. See `backend` in `load_memmap`.
        **kwargs: For each new array. See `to_h5` and `to_zarr`.
    """

    _data: Any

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
        non_tensor_as_stack: bool = False,
        allow_pickle: bool | None = None,
        array_backend: str | None = None,
        **kwargs: Any,
    ) -> None:
        if (filename is None) == (group is None):
            raise ValueError("Give either filename or group.")
        target = _io.target.Target(array_backend, device)
        if group is None:
            file = _io.persistent.access.open_file(
                _format(backend), filename, mode, kwargs, allow_pickle
            )
        else:
            file = _io.persistent.access.around(group, kwargs, bool(allow_pickle))
        how = {"as_stack": non_tensor_as_stack, "infers": False, "node": self}
        _io.persistent.access.container(file, file.root, target, batch_size, **how)  # type: ignore[arg-type]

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
    ) -> Any:
        """Write nested dicts or a container to a new file, and return it opened for writing.

        Without `batch_size`, dicts get the longest that fits, up to `batch_dims` dimensions, and
        a container keeps its own unless `auto_batch_size` is set.
        """
        source: Any = input_dict
        if not isinstance(source, Node) or batch_size is not None or auto_batch_size:
            source = TensorDict.from_dict(
                source, auto_batch_size=True, batch_size=batch_size, batch_dims=batch_dims
            )
        write = getattr(source if device is None else source.to(device), f"to_{_format(backend)}")
        return write(filename, allow_pickle=allow_pickle, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        changes = name in ("_shape", "_names") and getattr(self, name) != value
        super().__setattr__(name, value)
        if changes:
            self._data.describe(self._shape, self._names)

    def _take_state(self, other: Node) -> Self:
        if other._location is not None:
            raise EntryError(
                f"The entries live in {self._data.file}, and cannot move. Work on a clone()."
            )
        return super()._take_state(other)

    @property
    def file(self) -> Any:
        """The group of h5py or zarr that holds the entries."""
        return self._data.group

    @property
    def filename(self) -> str | None:
        """The path of the file, if it was opened by one."""
        return self._data.file.path  # type: ignore[no-any-return]

    def close(self) -> None:
        """Close the file, for every container that reads from it."""
        self._data.file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        file = self._data.file
        # No other process can open an HDF5 file while it is being written.
        if file.path is None or (file.writable and file.kind == "h5"):
            return self._shallow().__reduce__()
        file.check()
        held = self._held_backends()
        backend = held[0].name if len(held) == 1 else None
        how = ("r+" if file.writable else "r", file.allow_pickle, backend)
        state = (*how, self._device and self._device.name, self._shape, self._names)
        return _reopened, (file.kind, file.path, self.file.name, file.options, state)


def _format(backend: str) -> str:
    if backend not in ("h5", "zarr"):
        raise ValueError(
            f"backend is the format here, 'h5' or 'zarr', got {backend!r}. Use array_backend."
        )
    return backend


Node._persistent_class = PersistentTensorDict
