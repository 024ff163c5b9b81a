"""`td.pack()`, which flattens all the arrays of a container into the columns of one array."""

from dataclasses import dataclass, field
from typing import Any

from tensordict._core.dispatch import sole_backend
from tensordict._core.node import Node
from tensordict._entries.base import Entry, kind_name
from tensordict._errors import BackendError, EntryError, KeyMismatchError, ShapeError
from tensordict._keys import show, to_key, to_path
from tensordict._plan.dims import numel, to_shape
from tensordict._plan.index import ALL, Index
from tensordict._typing import Array, NestedKey, Path, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of
from tensordict.backend._default import fallback_backend
from tensordict.backend._devices import Device, to_device
from tensordict.backend._registry import BY_TYPE, backend_of


@dataclass(frozen=True)
class PackLayout:
    """A record of which columns of a packed array belong to which key. `td.pack()` returns one.

    A layout is immutable, hashable and picklable, and compares by value. `torch.compile` treats it
    as a constant, and you can pass it to `jax.jit` as a static argument.

    Attributes:
        keys: The keys of the arrays, in the order of their columns.
        shapes: The shape of each array, without the batch dimensions.
        dim: The position of the packed dimension. `pack` stores it as a negative number.
        nested: A tuple for each nested container. It has the key, the sizes of any batch dimensions
            that the root lacks, and the record class, which is None for a `TensorDict`.
        device: The name of the container's device, if it had one.
        cls: The class to unpack into, or None for `TensorDict`.
        offsets: The first column of each array.
        numel: The total number of columns.

    Example:
        >>> flat, layout = TensorDict(a=np.zeros(2), b=np.ones(3)).pack()
        >>> layout.offsets
        (0, 2)
        >>> layout.unpack(flat * 5)["b"]
        array([5., 5., 5.])
    """

    keys: tuple[NestedKey, ...]
    shapes: tuple[Shape, ...]
    dim: int = -1
    nested: tuple[tuple[NestedKey, Shape, type | None], ...] = ()
    device: Any = None
    cls: type | None = None
    offsets: tuple[int, ...] = field(init=False)
    numel: int = field(init=False)

    def __post_init__(self) -> None:
        keys = tuple([to_key(to_path(key)) for key in self.keys])
        if len(keys) != len(self.shapes) or len(set(keys)) != len(keys):
            raise ValueError(f"Give one shape for each key, and each key once. Got {list(keys)}.")
        nested = [(to_path(key), to_shape(extra), cls) for key, extra, cls in self.nested]
        self._complete(keys, [to_shape(shape) for shape in self.shapes], nested, self.device)

    def _complete(self, keys: Any, shapes: list[Any], nested: list[Any], device: Any) -> None:
        """Store the fields in a normalised form, and compute `offsets` and `numel`."""
        size, offsets = fallback_backend(numbers=True).size_type, [0]
        for shape in shapes:
            offsets.append(offsets[-1] + numel(shape))
        place = to_device(device)
        for name, value in (
            ("keys", keys),
            ("shapes", tuple([size(shape) for shape in shapes])),
            ("nested", tuple([(to_key(path), size(extra), cls) for path, extra, cls in nested])),
            ("device", place and place.name),
            ("offsets", tuple(offsets[:-1])),
            ("numel", offsets[-1]),
        ):
            object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        # Plain tuples, so that reading it needs no framework.
        shapes = [tuple(shape) for shape in self.shapes]
        nested = [(key, tuple(shape), cls) for key, shape, cls in self.nested]
        return PackLayout, (self.keys, shapes, self.dim, nested, self.device, self.cls)

    def unpack(self, flat: Array) -> Any:
        """Split a packed array into a container, whose arrays are views if the backend has views.

        Args:
            flat: An array of any backend, with `numel` columns along `dim`. Its other dimensions
                become the batch size of the result.
        """
        backend, shape = backend_of(flat), tuple(flat.shape)
        if not -len(shape) <= self.dim < len(shape) or shape[self.dim] != self.numel:
            raise ShapeError(
                f"Expected {self.numel} columns along dim {self.dim}, got shape {list(shape)}. "
                "Pass an array that was packed with this layout."
            )
        dim = self.dim % len(shape)
        batch = shape[:dim] + shape[dim + 1 :]
        if dim != len(batch):
            (flat,) = backend.permute([flat], (*range(dim), *range(dim + 1, len(shape)), dim))
        root: Node = object.__new__(self.cls or Node._plain_class)
        root._data, root._shape = {}, batch
        native = None if self.device is None else backend.device_of(flat)
        if native is not None:
            root._device = Device(backend.device_name(native), backend, native)
        for key, extra, cls in self.nested:
            path = to_path(key)
            child = root._derive({}, batch + tuple(extra), None, cls or Node._plain_class)
            _holder_for(root, path)._data[path[-1]] = child
        ndim, lead = len(shape), (ALL,) * len(batch)
        for key, own, start in zip(self.keys, self.shapes, self.offsets):
            width = numel(own)
            columns = (*lead, slice(start, start + width, 1))
            arrays = backend.index([flat], Index(ndim, (*batch, width), (), columns))
            if len(own) != 1:
                arrays = backend.reshape(arrays, ndim, batch + tuple(own))
            if isinstance(key, str):
                root._data[key] = arrays[0]
            else:
                path = to_path(key)
                _holder_for(root, path)._data[path[-1]] = arrays[0]
        return root


PackLayout.__module__ = "tensordict"  # Pickles name it by its public path.


def _holder_for(root: Node, path: Path) -> Node:
    node = root
    for key in path[:-1]:
        if key not in node._data:
            node._data[key] = node._child()
        node = node._data[key]
    return node


def _record_class(node: Node) -> type | None:
    return type(node) if node._is_record else None


def gather_arrays(
    node: Node, prefix: Path, leaves: dict[Path, Array], nested: dict[Path, Node]
) -> None:
    """Add the arrays of a container to `leaves`, and its nested containers to `nested`."""
    for key, entry in node._data.items():
        if type(entry) in BY_TYPE or not isinstance(entry, Entry):
            leaves[prefix + (key,)] = entry
        elif isinstance(entry, Node):
            nested[prefix + (key,)] = entry
            gather_arrays(entry, prefix + (key,), leaves, nested)
        else:
            raise EntryError(
                f"Cannot pack {show((*prefix, key))}, which is {kind_name(entry)}. "
                "Drop it first, with exclude or filter_non_tensor_data."
            )


def layout_of(node: Node, dim: int, leaves: dict[Path, Array], nested: Any) -> PackLayout:
    paths, ndim = [path for _, path in sorted([(".".join(p), p) for p in leaves])], len(node._shape)
    layout = object.__new__(PackLayout)  # The constructor would check what is known to be right.
    object.__setattr__(layout, "dim", dim - ndim - 1)
    object.__setattr__(layout, "cls", _record_class(node))
    layout._complete(
        tuple([to_key(path) for path in paths]),
        [leaves[path].shape[ndim:] for path in paths],
        [(p, nested[p]._shape[ndim:], _record_class(nested[p])) for p in sorted(nested)],
        node._device,
    )
    return layout


def check_layout(layout: PackLayout, leaves: dict[Path, Array], ndim: int, dim: int) -> None:
    paths = [to_path(key) for key in layout.keys]
    for path in [*paths, *leaves]:
        if (path in leaves) != (path in paths):
            raise KeyMismatchError(
                f"Only the {'container' if path in leaves else 'layout'} has {show(path)}. "
                "Select the layout's keys, or pack without a layout."
            )
    for path, shape in zip(paths, layout.shapes):
        if tuple(leaves[path].shape[ndim:]) != tuple(shape):
            raise ShapeError(
                f"The layout has shape {list(shape)} for {show(path)}, and the container "
                f"{list(leaves[path].shape[ndim:])}. Reshape it, or pack without a layout."
            )
    if layout.dim not in (dim, dim - ndim - 1):
        raise ShapeError(f"The layout packs along dim {layout.dim}. Pass that as dim.")


def check_alike(leaves: dict[Path, Array]) -> Backend:
    """Return the backend of the arrays, or raise unless they share a backend, dtype and device."""
    (first, model), *rest = leaves.items()
    if sole_backend(list(leaves.values())) is None:
        raise BackendError("Cannot pack arrays of several backends. Use to_backend first.")
    backend = backend_of(model)
    dtype, device = model.dtype, backend.device_of(model)
    for path, array in rest:
        if array.dtype != dtype:
            raise EntryError(
                f"Cannot pack {show(first)} of {dtype_of(model)} with {show(path)} of "
                f"{dtype_of(array)}. Cast them to one dtype with to()."
            )
        if device is not None and backend.device_of(array) not in (device, None):
            raise EntryError(
                f"Cannot pack {show(path)}, which is on another device than {show(first)}. "
                "Move them to one device with to()."
            )
    return backend
