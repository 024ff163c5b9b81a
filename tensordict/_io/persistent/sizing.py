"""Choosing the batch size of a file that is being opened."""

from typing import Any, NamedTuple

from tensordict._core.node import Node
from tensordict._core.resize import auto_resize, resize
from tensordict._errors import ShapeError, StoreError, warn_user
from tensordict._keys import show
from tensordict._plan.dims import common_prefix, to_shape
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
                _size_by_columns(node, sizing.batch_dims)
        for path, inner in list(node._tree()):
            resize(inner, inner._shape, path)
            if is_inferred and group.opening.as_stack:
                _warn_of_short_columns(inner, path)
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


def _warn_of_short_columns(node: Any, path: Path) -> None:
    batch = node._shape
    for key, shape in node._group.waiting().items():
        shared = len(common_prefix([shape, batch]))
        if 0 < shared < len(batch):
            warn_user(
                f"{show((*path, key))} in {node._group.file} has shape {list(shape)}, and the "
                f"arrays beside it give the batch size {list(batch)}, so every row gets all of it. "
                f"Pass batch_dims={shared} for one value a row, or non_tensor_as_stack=False to "
                "keep it whole."
            )
