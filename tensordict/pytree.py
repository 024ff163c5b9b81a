"""Containers as pytrees, for adapters to register with their framework's transforms.

`flatten` splits a container into its *children*, which are the entries that hold arrays, and a
`Structure` with everything else. `unflatten` puts them together again.

The structure does not store the batch size, because `vmap` and `scan` change it. It stores how many
dimensions each child has after the batch dimensions, and `unflatten` computes the batch size from
that. A function that is mapped over the leaves is therefore assumed to change only their leading
dimensions. For example, `tree.map(lambda x: x.sum(-1), td)` removes a batch dimension, just as
`x[0]` would.

Keys are sorted, so that their order never causes a new compilation. The structure does not include
the container's lock, or its `backend=` and `device=` settings. `with_device` adds the device.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tensordict._containers.base import CLASS_WATCHERS, TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._containers.external import ExternalTensorDict
from tensordict._containers.linked_dict import LinkedDict
from tensordict._containers.nested import NestedTensor
from tensordict._containers.walkers import flattened_as_stored
from tensordict._core.join import can_stack
from tensordict._core.lazy.node import LazyNode, stacked_shape
from tensordict._core.node import Node
from tensordict._core.static import carried_names, freeze, restore_device, short_names, thaw
from tensordict._entries.base import Entry, loaded
from tensordict._entries.part_stores import OffsetStore
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import EntryError
from tensordict._keys import show
from tensordict._plan.dims import common_prefix, numel, resized
from tensordict._plan.strides import packed
from tensordict._typing import Names, Shape
from tensordict.backend._devices import Device
from tensordict.backend._registry import BY_TYPE, get_backend

__all__ = [
    "Structure",
    "flatten",
    "flatten_as_stored",
    "for_each_container_class",
    "unbatched_keys",
    "unflatten",
    "with_batch_size",
    "with_device",
]


class Structure(NamedTuple):
    """Everything about a container except its children. It is hashable and compares by value.

    The only public field is `keys`, which has the key of each child.
    """

    keys: tuple[str, ...]
    # Dimensions beyond the batch; `-1 - ndim` for an unbatched array; None for a nested tensor.
    ranks: tuple[int | None, ...]
    static: tuple[Any, ...]  # The entries that hold no array.
    names: Names
    fixed_batch: Shape | None  # The batch size, if no child implies it.
    stack: Any  # For a lazy stack or a fused container, how to rebuild it from the children.
    named_batch: Shape  # The batch size, if there are names.
    device: tuple[Any, ...] = ()  # What `with_device` adds.


class _Uncompared(tuple[Any, ...]):
    """A batch size or device that is ignored when structures are compared.

    Compilers already compare the shapes and devices of the leaves.
    """

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple)

    def __ne__(self, other: object) -> bool:
        return not isinstance(other, tuple)

    def __hash__(self) -> int:
        return 0


def _shape_of(child: Any) -> Shape | None:
    """Return the shape of a child, or None for a placeholder that a transform put there."""
    if isinstance(child, Node):
        return child._shape if child._has_batch else None
    shape = getattr(child, "shape", None)
    return shape if isinstance(shape, tuple) else None


def _batch_of(children: Iterable[Any], ranks: tuple[int | None, ...]) -> Shape | None:
    """Return the batch size that the children imply, or None if none of them has a shape."""
    shapes: list[Shape] = []
    last = None
    for child, rank in zip(children, ranks):
        if rank is None or rank < 0:
            continue
        shape = child.shape if type(child) in BY_TYPE else _shape_of(child)
        if shape is not None:
            shape = shape[:-rank] if rank else shape
            if shape != last:
                shapes.append(last := shape)
    if len(shapes) == 1:
        return tuple(shapes[0])
    return tuple(common_prefix(shapes)) if shapes else None


def flatten(container: Any) -> tuple[list[Any], Structure]:
    """Split a container into its children and its structure, one level deep.

    The children are the arrays, and the nested containers that hold arrays, sorted by key.
    Everything else, such as non-tensor data, is part of the structure.

    Example:
        >>> from tensordict.pytree import flatten, unflatten
        >>> children, structure = flatten(TensorDict(x=np.zeros((3, 4)), batch_size=[3]))
        >>> unflatten(TensorDict, structure, [np.zeros((2, 3, 4))]).batch_size
        (2, 3)
    """
    if not isinstance(container, Node):
        if isinstance(container, Ragged):
            return _flatten_nested(container)
        return _flatten_dict(container)
    if isinstance(container, LazyNode):
        return _flatten_lazy(container)
    container, arrangement = container._holding.for_pytree(container)
    if arrangement is not None:
        children, structure = flatten(container)
        return children, structure._replace(stack=("stored", arrangement.sorted()))
    batch, data = container._shape, container._data
    ndim, keys = len(batch), tuple(sorted(data))
    children, ranks = [], []
    for key in keys:
        child = data[key]
        if type(child) in BY_TYPE:
            rank = len(child.shape) - ndim
        elif isinstance(child, Node) and child._has_arrays():
            rank = len(child._shape) - ndim
        else:
            break
        if rank < 0:
            break
        children.append(child)
        ranks.append(rank)
    if keys and len(ranks) == len(keys):
        if container._structure is None and container._names is None:
            # This is twice as fast as the constructor.
            return children, tuple.__new__(
                Structure, (keys, tuple(ranks), (), (), None, None, (), ())
            )
        fields: tuple[Any, ...] = (keys, tuple(ranks), ())
        fixed = None
    else:
        children, fields = _split_entries(data, keys, batch)
        fixed = None if any(rank is not None and rank >= 0 for rank in fields[1]) else batch

    # A container that `unflatten` made of placeholders or reduced leaves has lost its ranks.
    source = container._structure
    if source is not None and source.keys == fields[0]:
        if not container._has_batch:
            return children, source
        if source.ranks != fields[1] and _batch_of(children, source.ranks) == batch:
            fields, fixed = (fields[0], source.ranks, fields[2]), None
    names = short_names(container._names) if container._names else ()
    fields += (names, fixed, None, _Uncompared(batch) if names else (), ())
    return children, tuple.__new__(Structure, fields)


def _split_entries(
    data: Any, order: Iterable[str], batch: Shape
) -> tuple[list[Any], tuple[Any, ...]]:
    """Return the children, and the `keys`, `ranks` and `static`, for entries of any kind."""
    keys, children, static = [], [], []
    ranks: list[int | None] = []
    for key in order:
        child = loaded(data[key])
        if not isinstance(child, Entry):
            ranks.append(max(getattr(child, "ndim", 0) - len(batch), 0))
        elif isinstance(child, UnbatchedTensor):
            child = child.data
            ranks.append(-1 - getattr(child, "ndim", 0))
        elif isinstance(child, Ragged):
            ranks.append(None)
        elif child._has_arrays():
            ranks.append(max(len(child._shape) - len(batch), 0))
        else:
            static.append((key, freeze(child, batch)))
            continue
        keys.append(key)
        children.append(child)
    return children, (tuple(keys), tuple(ranks), tuple(static))


def unflatten(cls: type, structure: Structure, children: Iterable[Any]) -> Any:
    """Rebuild a container from the structure that `flatten` returned, and new children.

    Args:
        cls: The class of the container that was flattened.
        structure: Its structure.
        children: The new children. They may have other shapes than the original ones, or be
            placeholders that are not arrays at all.
    """
    keys, ranks, static, names, fixed, stack, named_batch = structure[:7]
    children = list(children)
    if cls is LinkedDict:
        return dict(zip(keys, children))
    if issubclass(cls, Ragged):
        return _unflatten_nested(cls, static, *children)
    if stack is not None and stack[0] == "stored":
        stored = unflatten(TensorDict, Structure(*structure[:5], None, *structure[6:]), children)
        return stack[1].assemble(object.__new__(cls), stored)
    if stack is not None:
        return _unflatten_lazy(cls, structure, children)
    batch = _batch_of(children, ranks) if fixed is None else fixed
    kind: Any = (cls._dense_class or TensorDict) if issubclass(cls, ExternalTensorDict) else cls
    node: Node = object.__new__(kind)
    node._shape = shape = () if batch is None else batch
    node._data = data = dict(zip(keys, children))
    node._structure = structure
    if batch is None:
        node._has_batch = False
    elif names:
        node._names = carried_names(names, tuple(named_batch), shape)
    for key, rank, child in zip(keys, ranks, children):
        if type(child) in BY_TYPE and rank is not None and rank >= 0:
            continue
        if rank is None:
            if batch is not None and isinstance(child, Ragged) and child._fitted(batch) is None:
                raise _cannot_transform(f"The nested tensor in {show((key,))}")
        elif rank < 0:
            data[key] = _unbatched(key, child, -1 - rank, shape)
        elif isinstance(child, Node) and batch is not None:
            _share_names(node, child)
    for key, record in static:
        data[key] = thaw(record, node, key, checked=batch is not None)
    if len(structure) > 7 and len(structure[7]):  # A structure from JSON may have no device.
        name, owner = structure[7]
        restore_device(node, keys, Device(name, None if owner is None else get_backend(owner)))
    return node


def unbatched_keys(structure: Structure) -> list[str]:
    """Return the keys of the children that are the arrays of `UnbatchedTensor` entries."""
    return [key for key, rank in zip(structure.keys, structure.ranks) if rank and rank < 0]


def with_batch_size(structure: Structure, batch_size: Iterable[int]) -> Structure:
    """Return a structure that makes `unflatten` use `batch_size`, instead of computing one.

    The shape of every child, except for unbatched arrays, must start with that batch size.
    """
    return structure._replace(fixed_batch=tuple(batch_size))


def with_device(container: Any, structure: Structure) -> Structure:
    """Return a structure that also records the container's device.

    `unflatten` restores the device if the new arrays are still on it. The device is ignored when
    structures are compared, so do not use this for a framework that caches structures.
    """
    device = container._device if isinstance(container, Node) else None
    if device is None:
        return structure
    owner = device.backend and device.backend.name
    return Structure(*structure[:7], _Uncompared((device.name, owner)))


def _cannot_transform(what: str) -> EntryError:
    return EntryError(
        f"{what} cannot pass through a transform, such as vmap or scan, that changes the leading "
        "dimensions of its arrays. Pad it first, with to_padded_tensor."
    )


def _flatten_dict(entries: LinkedDict) -> tuple[list[Any], Structure]:
    keys = tuple(sorted(entries))
    return [entries[key] for key in keys], Structure(keys, (), (), (), None, None, ())


def _flatten_nested(entry: Ragged) -> tuple[list[Any], Structure]:
    leaves = entry._leaves()
    if leaves is not None:
        how = (None, None, entry._shape, entry._native)
        return leaves, Structure(("values", "offsets"), (), how, (), None, None, ())
    parts = entry._parts()
    table = (
        parts.sizes[:, : parts.head].tobytes(),
        parts.dims[: parts.head],
        entry._shape,
        entry._native,
    )
    return [parts.values], Structure(("values",), (), table, (), None, None, ())


def _unflatten_nested(cls: Any, table: tuple[Any, ...], values: Any, offsets: Any = None) -> Any:
    sizes, dims, shape, native = table
    if sizes is None:
        if _shape_of(offsets) not in (None, (numel(shape) + 1,)):
            raise _cannot_transform("A nested tensor")
        return cls._over(OffsetStore(values, offsets), packed(shape), native)
    parts = Parts(values, np.frombuffer(sizes, np.int64).reshape(-1, len(dims)), dims)
    own = _shape_of(values)
    if own is not None:
        if own[:1] != (int(parts.offsets[-1]),):
            raise _cannot_transform("A nested tensor")
        parts = parts.with_values(values)
    return cls._of(parts, shape, native)


def _flatten_lazy(node: LazyNode) -> tuple[list[Any], Structure]:
    """Flatten a lazy stack as a dense container, which `vmap` can map, or else member by member."""
    if node._twin is None and not can_stack(node._members):
        members = list(node._members)
        keys = tuple([str(place) for place in range(len(members))])
        how = ("members", node._stack_dim, node._stack_name, node._shape)
        return members, Structure(keys, (), (), (), None, how, ())
    children, structure = flatten(node._dense())
    twin = node._twin
    back = (
        node._stack_dim - len(node._shape) if twin is None or twin._has_batch else node._stack_dim
    )
    return children, Structure(*structure[:5], ("dense", back), structure.named_batch)


def _unflatten_lazy(cls: Any, structure: Structure, children: list[Any]) -> Any:
    if structure.stack[0] == "members":
        _, dim, name, shape = structure.stack
        if issubclass(cls, ExternalTensorDict):  # The result is not in the file.
            cls = cls._dense_class._lazy_class if cls._dense_class else Node._stack_class
        node = object.__new__(cls)
        node._held, node._stack_dim, node._stack_name, node._shape = children, dim, name, shape
        shaped = children and all(
            isinstance(child, Node) and child._has_batch for child in children
        )
        if shaped and stacked_shape(children, dim) != shape:
            raise _cannot_transform("A lazy stack whose members differ")
        return node
    twin = unflatten(
        cls._dense_class or TensorDict,
        Structure(*structure[:5], None, *structure[6:]),
        children,
    )
    dim = structure.stack[1] + len(twin._shape)
    if twin._has_batch and dim < 0:
        return twin  # The transform has removed the stack dimension.
    node = object.__new__(cls)
    node._twin, node._shape, node._stack_dim = twin, twin._shape, dim
    node._has_batch, node._device = twin._has_batch, twin._device
    node._stack_name = resized(twin._names, dim + 1)[dim] if twin._has_batch else None
    return node


def _share_names(node: Node, child: Node) -> None:
    """Give a nested container its parent's dimension names. Each inferred its own separately."""
    if node._names is not None or child._names is not None:
        ndim = len(node._shape)
        names: Names = resized(node._names, ndim) + resized(child._names, len(child._shape))[ndim:]
        if names != resized(child._names, len(child._shape)) and child._has_batch:
            child._rename(names)


def _unbatched(key: str, array: Any, ndim: int, batch: Shape) -> UnbatchedTensor:
    shape = _shape_of(array)
    if shape is not None and len(shape) != ndim:
        raise EntryError(
            f"A transform such as vmap changed the dimensions of the unbatched {show((key,))}. "
            "Take that array out of the container, and pass it as a separate argument."
        )
    return UnbatchedTensor._around({"data": array}, batch)


def flatten_as_stored(container: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """Return the array objects that a container holds, and a function that rebuilds it.

    Use this for a trainer that attaches hooks to the arrays. `flatten` does not suit that, because
    it stacks the members of a lazy stack into new arrays.

    Returns:
        The arrays, and a function that builds a container from other arrays of the same shapes.
        Setting a key in that container also sets it in `container`.
    """
    flattened = flattened_as_stored(container)
    return flattened.arrays, flattened.rebuild


def for_each_container_class(callback: Callable[[type], object]) -> None:
    """Call `callback` with every container class, including classes that are defined later.

    It is also called with `NestedTensor`, and with the dict subclass that a typed record returns
    for a field that holds a dict.
    """
    classes: list[Any] = [TensorDictBase]
    for cls in classes:
        classes += [sub for sub in cls.__subclasses__() if sub not in classes]
    for cls in [NestedTensor, LinkedDict, *classes[1:]]:
        callback(cls)
    CLASS_WATCHERS.append(callback)
