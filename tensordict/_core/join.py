"""Joining containers key by key."""

from collections.abc import Sequence
from typing import Any, TypeVar

from tensordict._core.dispatch import copied, run, sole_backend
from tensordict._core.node import Node
from tensordict._entries.base import Entry, array_shape, kind_name, loaded, mixed_backends
from tensordict._errors import DataLossError, EntryError, KeyMismatchError, ShapeError
from tensordict._keys import at_key, show
from tensordict._plan.dims import compact, resized
from tensordict._typing import Array, Names, Path, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import check_joinable
from tensordict.backend._registry import BY_TYPE, compiling_backend

N = TypeVar("N", bound=Node)


def _columns(nodes: Sequence[Node], path: Path) -> list[list[Any]]:
    """Return the entries of each key of the first container, which all must have."""
    first = nodes[0]._data
    keys, rows = [*first], []
    for place, node in enumerate(nodes):
        data = node._data
        if [*data] == keys:
            rows.append(data.values())
        elif data.keys() == first.keys():
            rows.append({key: data[key] for key in keys}.values())
        else:
            key = min(data.keys() ^ first.keys())
            has, lacks = (0, place) if key in first else (place, 0)
            raise KeyMismatchError(
                f"Container {has} has {show((*path, key))} and container {lacks} does not. "
                "Give all of them the same keys, or select the shared ones."
            )
    return [[*column] for column in zip(*rows)]


def _of_one_kind(group: list[Any], path: Path) -> list[Any]:
    """Return the entries of one key in memory, or raise if they cannot be joined."""
    group = [loaded(entry) for entry in group]
    for model in {type(entry): entry for entry in group if isinstance(entry, Entry)}.values():
        group = [model._made_alike(entry) for entry in group]
    kinds = sorted({kind_name(entry) for entry in group})
    if len(kinds) > 1:
        fix = "Store the same kind of value in all."
        if kinds == ["a nested tensor", "an array"]:
            fix += " nested.as_nested_tensor(array) makes a nested tensor of an array's rows."
        raise EntryError(
            f"The containers disagree on {show(path)}: it is "
            f"{' in some and '.join(kinds)} in others. {fix}"
        )
    if not isinstance(group[0], Entry) and sole_backend(group) is None:
        raise mixed_backends(path, group)
    return group


def groups_by_key(nodes: Sequence[Node], path: Path) -> dict[str, list[Any]]:
    """Return the entries of each key, after checking that they are all of one kind."""
    groups = dict(zip(nodes[0]._data, _columns(nodes, path)))
    for key, group in groups.items():
        first = group[0]
        cls = type(first)
        for entry in group:
            if type(entry) is not cls:
                break
        else:
            if cls in BY_TYPE or not isinstance(first, Entry) or first._is_in_memory:
                continue
        groups[key] = _of_one_kind(group, (*path, key))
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
    if kind_name(entry) != "an array":
        return kind_name(entry)
    model: Any = entry._first_model() if isinstance(entry, Entry) else entry
    return array_shape(entry), model.dtype


def can_stack(nodes: Sequence[Node]) -> bool:
    """Tell whether containers have the same keys, shapes and dtypes."""
    outlines = [_outline(node) for node in nodes]
    return len(nodes) > 0 and all(outline == outlines[0] for outline in outlines)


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
                f"{list(shape)} in container {place}. The shapes must {rule}. "
                "To batch containers of different lengths, use pad_sequence."
            )
    size = len(shapes) if stack else sum([shape[dim] for shape in shapes])
    return (*before, size, *after)


def join_entries(group: list[Any], ndim: int, dim: int, stack: bool, path: Path) -> Any:
    """Join entries that are neither arrays nor containers, whose holders have `ndim` dims."""
    group = group[0]._joinable(group, ndim, path)
    joined_shape([entry._shape for entry in group], dim, stack, path)
    try:
        joined = group[0]._joined(group, dim, stack)
    except (EntryError, ShapeError, DataLossError) as error:
        raise at_key(error, path) from None
    return joined


class _Join:
    """One call of `join`. It is a `Joining`."""

    slots: list[tuple[dict[str, Any], str, Path]]
    groups: list[list[Array]]

    def __init__(self, dim: int, stack: bool) -> None:
        self.dim = dim
        self.stack = stack

    def batch(self, nodes: Sequence[Node], path: Path = ()) -> tuple[Shape, Names | None]:
        dim, stack, names = self.dim, self.stack, shared_names(nodes)
        if names is None and not stack:
            names = nodes[0]._names
        if stack and names is not None:
            names = compact([*resized(names, dim), None, *names[dim:]])
        return joined_shape([node._shape for node in nodes], dim, stack, path), names

    def by_key(self, nodes: Sequence[N]) -> N:
        self.slots, self.groups = [], []
        result = self.build(nodes, ())
        self.finish()
        return result

    def build(self, nodes: Sequence[N], path: Path) -> N:
        """Return the joined container, with the arrays left for later."""
        dim, stack, ndim = self.dim, self.stack, len(nodes[0]._shape)
        for node in nodes:
            if node._members is not None:
                lazy: N = self._build_lazy(nodes, path)
                return lazy
        shape, names = self.batch(nodes, path)
        data: dict[str, Any] = groups_by_key(nodes, path)
        for key, group in data.items():
            first = group[0]
            if type(first) in BY_TYPE or not isinstance(first, Entry):
                self.slots.append((data, key, path))
                self.groups.append(group)
            elif isinstance(first, Node):
                nodes[0]._check_child((*path, key), first)
                data[key] = self.build(group, (*path, key))
            else:
                data[key] = join_entries(group, ndim, dim, stack, (*path, key))._fitted(shape)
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
        for group in groups:
            dtype = group[0].dtype
            for array in group:
                if array.dtype is not dtype:
                    check_joinable(group)
                    break
        return backend.stack(groups, self.dim) if self.stack else backend.concat(groups, self.dim)

    def paths(self) -> list[Path]:
        return [(*path, key) for _, key, path in self.slots]

    def finish(self) -> None:
        try:
            results = run(self.call, self.paths, [g[0] for g in self.groups], self.groups)
        except EntryError:
            # Shapes are checked only now: the backend has just done it faster.
            for path, group in zip(self.paths(), self.groups):
                joined_shape([tuple(array.shape) for array in group], self.dim, self.stack, path)
            raise
        for (data, key, _), result in zip(self.slots, results):
            data[key] = result


def join(nodes: Sequence[N], dim: int, stack: bool) -> N:
    """Stack or concatenate containers along a batch dimension that counts from the front."""
    result: N = nodes[0]._holding.join(nodes, _Join(dim, stack))
    return result
