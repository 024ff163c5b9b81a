"""Choosing the batch size of a file that is being opened."""

from typing import Any, NamedTuple

from tensordict._core.node import Node
from tensordict._core.resize import auto_resize, resize
from tensordict._errors import ShapeError, StoreError
from tensordict._plan.dims import common_prefix, compact, to_shape
from tensordict._typing import Path, Shape


class Sizing(NamedTuple):
    """What the user has said about the batch size. See `from_h5`.

    Attributes:
        infers: Whether a file that records none gets the longest that fits.
        nested: With `batch_size`, those of some nested containers, parents first.
    """

    batch_size: Any = None
    auto: bool = False
    batch_dims: int | None = None
    infers: bool = True
    nested: tuple[tuple[Path, Shape], ...] = ()


def settle(node: Any, sizing: Sizing) -> None:
    """Give a container its batch size, and then the entries that depend on that."""
    group = node._group
    is_inferred = sizing.auto or sizing.batch_dims is not None
    is_inferred = is_inferred or (sizing.infers and group.stored is None)
    is_inferred = is_inferred and sizing.batch_size is None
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
    """Infer from strings and the like the batch size that no array of numbers has a say in."""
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
    """Cut inferred batch sizes where strings and the like have only their first dimensions.

    Returns:
        The most batch dimensions that `node`, and so each container above it, can have.
    """
    batch, limits = node._shape, [_shorten_for_columns(child) for _, child in node._children()]
    for shape in node._group.waiting().values():
        limits.append(len(common_prefix([shape, batch])) or None)
    limit = min([each for each in limits if each is not None], default=None)
    if limit is not None and limit < len(batch):
        node._shape = batch[:limit]
        node._names = node._names and compact(node._names[:limit])
    return limit
