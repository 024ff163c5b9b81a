"""Choosing the batch size of a file that is being opened."""

from typing import Any, NamedTuple

from tensordict._core.node import Node
from tensordict._core.resize import auto_resize, resize
from tensordict._errors import ShapeError, StoreError
from tensordict._plan.dims import common_prefix, compact, to_shape
from tensordict._typing import Path, Shape


class Sizing(NamedTuple):
    """The user's options for the batch size. See `from_h5`.

    Attributes:
        infers: Whether to infer the longest possible batch size for a file that records none.
        nested: Together with `batch_size`, the batch sizes of some nested containers, parents
            first.
    """

    batch_size: Any = None
    auto: bool = False
    batch_dims: int | None = None
    infers: bool = True
    nested: tuple[tuple[Path, Shape], ...] = ()


def settle(node: Any, sizing: Sizing) -> None:
    """Set a container's batch size, and then add the entries that depend on it."""
    group = node._group
    is_requested = sizing.auto or sizing.batch_dims is not None
    is_inferred = is_requested or (sizing.infers and group.stored is None)
    try:
        if sizing.batch_size is not None:
            resize(node, to_shape(sizing.batch_size))
            for path, shape in sizing.nested:
                if isinstance(inner := node._find(path), Node):
                    resize(inner, shape, path)
        elif is_inferred:
            auto_resize(node, sizing.batch_dims, False)
            if group.opening.as_stack:
                _shorten_for_columns(node)
                _size_by_columns(node, sizing.batch_dims)
        for path, inner in list(node._tree()):
            resize(inner, inner._shape, path)
            inner._group.settle(inner._names)
    except ShapeError as error:
        if sizing.batch_size is not None:
            raise
        raise StoreError(f"{group.file} contradicts its own batch size. {error}") from None


def _size_by_columns(node: Node, limit: int | None) -> None:
    """Infer the batch size of a container without numeric arrays from its strings and the like."""
    if node._shape:
        return
    tree: list[Any] = [inner for _, inner in node._tree()]
    leaves = [entry for inner in tree for entry in inner._contents() if not isinstance(entry, Node)]
    shapes = [shape for inner in tree for shape in inner._group.waiting().values() if shape]
    if shapes and all(leaf._longest_batch() is None for leaf in leaves):
        resize(node, common_prefix(shapes)[:limit])
    for _, child in node._children():
        _size_by_columns(child, limit)


def _shorten_for_columns(node: Any) -> int | None:
    """Shorten inferred batch sizes so that arrays of strings and the like also start with them.

    Returns:
        The largest number of batch dimensions that `node` and its ancestors can have, or None if
        there is no limit.
    """
    batch, limits = node._shape, [_shorten_for_columns(child) for _, child in node._children()]
    for shape in node._group.waiting().values():
        limits.append(len(common_prefix([shape, batch])) or None)
    limit = min([each for each in limits if each is not None], default=None)
    if limit is not None and limit < len(batch):
        node._shape = batch[:limit]
        node._names = node._names and compact(node._names[:limit])
    return limit
