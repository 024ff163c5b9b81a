"""Joining containers key by key."""

from collections.abc import Sequence
from typing import Any, TypeVar

from tensordict._core.dispatch import copied, run, sole_backend
from tensordict._core.node import Node
from tensordict._core.plain import grouped, is_plain, refilled
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import OnDisk, loaded
from tensordict._entries.ragged import Ragged
from tensordict._errors import BackendError, EntryError, KeyMismatchError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key, show
from tensordict._plan.dims import compact, resized
from tensordict._typing import Array, Names, Path, Shape
from tensordict.backend._base import Backend
from tensordict.backend._registry import BY_TYPE, backend_of, compiling_backend

N = TypeVar("N", bound=Node)


def mixed_backends(path: Path, arrays: list[Array]) -> BackendError:
    """Build the error for arrays of one key that belong to several backends."""
    names = sorted({backend_of(array).name for array in arrays})
    return BackendError(
        f"The containers hold {show(path)} on different backends: {names}. "
        "Convert them to one with to_backend."
    )


def kind_name(entry: Any) -> str:
    """Describe the kind of an entry in a message."""
    if isinstance(entry, Node):
        return "a container"
    if isinstance(entry, OnDisk):
        return kind_name(entry.source) if isinstance(entry.source, Ragged) else "an array"
    if isinstance(entry, Entry):
        if isinstance(entry, Ragged):
            return "a nested tensor"
        return "non-tensor data" if type(entry) is NonTensor else "an unbatched array"
    return "an array"


def groups_by_key(nodes: Sequence[Node], path: Path) -> dict[str, list[Any]]:
    """Return the entries of each key, after checking that they are all of one kind."""
    datas = [node._data for node in nodes]
    keys = datas[0].keys()
    for place, data in enumerate(datas):
        if data.keys() != keys:
            key = min(data.keys() ^ keys)
            has, lacks = (0, place) if key in keys else (place, 0)
            raise KeyMismatchError(
                f"Container {has} has {show((*path, key))} and container {lacks} does not. "
                "Give all of them the same keys, or select the shared ones."
            )
    groups = {key: [data[key] for data in datas] for key in keys}
    for key, group in groups.items():
        if len(set(map(type, group))) > 1 or isinstance(group[0], OnDisk):
            group[:] = map(loaded, group)
            kinds = sorted({kind_name(entry) for entry in group})
            if len(kinds) > 1:
                raise EntryError(
                    f"The containers disagree on {show((*path, key))}: it is "
                    f"{' in some and '.join(kinds)} in others. Store the same kind in all."
                )
            if not isinstance(group[0], Entry) and sole_backend(group) is None:
                raise mixed_backends((*path, key), group)
    return groups


def _outline(entry: Any) -> Any:
    if isinstance(entry, Node):
        if entry._members is not None:
            return (
                [_outline(member) for member in entry._members]
                if can_stack(entry._members)
                else object()
            )
        return entry._shape, {key: _outline(inner) for key, inner in entry._data.items()}
    if isinstance(entry, OnDisk) and not isinstance(entry.source, Ragged):
        return entry.shape, entry._models([])[0].dtype
    if isinstance(entry, Entry):
        return kind_name(entry)
    return tuple(entry.shape), entry.dtype


def can_stack(nodes: Sequence[Node]) -> bool:
    """Tell whether containers have the same keys, shapes and dtypes."""
    outlines = [_outline(node) for node in nodes]
    return bool(nodes) and all(outline == outlines[0] for outline in outlines)


def shared_names(nodes: Sequence[Node]) -> Names | None:
    """Return the dimension names, if the containers that have any agree on them."""
    named = [node._names for node in nodes if node._names is not None]
    return named[0] if named and all(names == named[0] for names in named) else None


def joined_shape(shapes: list[Shape], dim: int, stack: bool, path: Path) -> Shape:
    """Return the shape of a join, or raise if `shapes` do not allow one."""
    first = shapes[0]
    before, after = first[:dim], first[dim if stack else dim + 1 :]
    if not compiling_backend() and shapes.count(first) == len(shapes):
        return before + (len(shapes) if stack else len(shapes) * first[dim],) + after
    for place, shape in enumerate(shapes):
        if shape != first and (
            stack or len(shape) != len(first) or (shape[:dim], shape[dim + 1 :]) != (before, after)
        ):
            rule = "match" if stack else f"match outside dimension {dim}"
            raise ShapeError(
                f"Cannot join {show(path)}: it has shape {list(first)} in container 0 and "
                f"{list(shape)} in container {place}. The shapes must {rule}; "
                "pad_sequence batches containers of different lengths."
            )
    size = len(shapes) if stack else sum([shape[dim] for shape in shapes])
    return (*before, size, *after)


def join_entries(group: list[Any], ndim: int, dim: int, stack: bool, path: Path) -> Any:
    """Join entries that are neither arrays nor containers, whose holders have `ndim` dims."""
    if type(group[0]) is NonTensor:
        # Lists of different lengths beyond the batch dimensions are the values of their rows.
        beyond = group[0]._shape[ndim:]
        if any(entry._shape[ndim:] != beyond for entry in group):
            group = [entry.folded(ndim) for entry in group]
    elif isinstance(group[0], Ragged):
        joined_shape([entry._shape for entry in group], dim, stack, path)
        arrays = [entry._store.parts.values for entry in group]
        if sole_backend(arrays) is None:
            raise mixed_backends(path, arrays)
    try:
        joined = group[0]._joined(group, dim, stack)
    except (EntryError, ShapeError) as error:
        raise at_key(error, path) from None
    return joined


class _Join:
    def __init__(self, dim: int, stack: bool) -> None:
        self.dim = dim
        self.stack = stack
        self.slots: list[tuple[dict[str, Any], Path]] = []
        self.groups: list[list[Array]] = []

    def build(self, nodes: Sequence[N], path: Path) -> N:
        """Return the joined container, with the arrays left for later."""
        dim, stack, ndim = self.dim, self.stack, len(nodes[0]._shape)
        for node in nodes:
            if node._members is not None:
                lazy: N = self._build_lazy(nodes, path)
                return lazy
        shape = joined_shape([node._shape for node in nodes], dim, stack, path)
        data: dict[str, Any] = groups_by_key(nodes, path)
        for key, group in list(data.items()):
            if isinstance(group[0], Node):
                nodes[0]._check_child((*path, key), group[0])
                data[key] = self.build(group, (*path, key))
            elif isinstance(group[0], Entry):
                data[key] = join_entries(group, ndim, dim, stack, (*path, key))._fitted(shape)
            else:
                self.slots.append((data, (*path, key)))
                self.groups.append(group)
        names = shared_names(nodes)
        if names is None and not stack:
            names = nodes[0]._names
        if stack and names is not None:
            names = compact([*resized(names, dim), None, *names[dim:]])
        return nodes[0]._derive(data, shape, names)

    def _build_lazy(self, nodes: Sequence[Any], path: Path) -> Any:
        """Join lazy stacks along one dimension into a lazy stack, and any other mix densely."""
        first, dim = nodes[0], self.dim
        if any(node._members is None or node._stack_dim != first._stack_dim for node in nodes):
            return self.build([node._dense() for node in nodes], path)
        if not self.stack and dim == first._stack_dim:
            return first._restacked(
                [member._shallow() for node in nodes for member in node._members]
            )
        joined_shape([node._shape for node in nodes], dim, self.stack, path)
        own = first._stack_dim
        rows = list(zip(*[node._members for node in nodes]))
        if self.stack and not (rows and all(can_stack(members) for members in rows)):
            # Copies, so that a write to the result does not reach the inputs.
            return copied(first._of(list(nodes), dim))
        joined = [join(members, dim - (dim > own), self.stack) for members in rows]
        if self.stack:
            return first._of(joined, own + (dim <= own), first._stack_name)
        return first._restacked(joined)

    def call(self, backend: Backend, _: list[Array], groups: list[list[Array]]) -> list[Array]:
        return backend.stack(groups, self.dim) if self.stack else backend.concat(groups, self.dim)

    def finish(self) -> None:
        paths = [path for _, path in self.slots]
        try:
            results = run(self.call, lambda: paths, [g[0] for g in self.groups], self.groups)
        except EntryError:
            # Shapes are checked only now: the backend has just done it faster.
            for path, group in zip(paths, self.groups):
                joined_shape([tuple(array.shape) for array in group], self.dim, self.stack, path)
            raise
        for (data, path), result in zip(self.slots, results):
            data[path[-1]] = result


def _of_plain(nodes: Sequence[Node], dim: int, stack: bool) -> Any:
    """Do `join` for unnamed containers of matching arrays, or else return None."""
    if len(nodes) > 2 and not is_plain(nodes[0]):  # Sooner than after collecting from all.
        return None
    groups: list[Any] = []
    shapes = [node._shape for node in nodes]
    kind = grouped(nodes, shapes, groups)
    if kind is None:
        return None
    backend, shape = BY_TYPE[kind], joined_shape(shapes, dim, stack, ())
    try:
        arrays = backend.stack(groups, dim) if stack else backend.concat(groups, dim)
    except ENTRY_FAULTS:
        return None
    return refilled(nodes[0], iter(arrays), kind, shape)


def join(nodes: Sequence[N], dim: int, stack: bool) -> N:
    """Stack or concatenate containers along a batch dimension that counts from the front."""
    plain: N | None = _of_plain(nodes, dim, stack)
    if plain is not None:
        return plain
    joining = _Join(dim, stack)
    result = joining.build(nodes, ())
    joining.finish()
    return result
