"""Cutting a value that is meant for a lazy stack into the value for each member."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tensordict._core.node import Node
from tensordict._core.transform import transform, unbind
from tensordict._entries.base import Entry, holds_objects
from tensordict._entries.lists import is_number
from tensordict._entries.stacked import Stacked
from tensordict._keys import misfit, to_path
from tensordict._plan.dims import even_prefix, numel
from tensordict._plan.index import select
from tensordict._plan.shape import Reshape
from tensordict._typing import Path, Shape
from tensordict.backend._registry import backend_of, compiling_backend, find_backend

if TYPE_CHECKING:
    from collections.abc import Callable

    Reader = Callable[[Node, Any, Path], Any]


def cut(
    read: "Reader",
    node: Node,
    value: Any,
    shape: Shape,
    dims: Shape,
    path: Path,
    fills: bool = False,
    key: Path = (),
) -> list[Any]:
    """Return the pieces of `value` along some of the dimensions of a batch, in row-major order.

    Args:
        read: Turns a user's value into an entry, as `Edit.entry` does.
        node: The lazy stack.
        value: Anything that could be stored in a container of batch size `shape`.
        shape: That batch size.
        dims: One dimension, or the leading ones.
        path: Where the value goes.
        fills: Give a number to every piece, as a write does.
        key: The end of `path` that lies in `node`.
    """
    count = numel(tuple([shape[dim] for dim in dims]))
    if not dims or (fills and is_number(value)):
        return [value] * count
    if isinstance(value, Mapping) and not isinstance(value, Node):
        columns = {
            own: cut(read, node, inner, shape, dims, path + to_path(own), fills, key + to_path(own))
            for own, inner in value.items()
        }
        return [{own: column[row] for own, column in columns.items()} for row in range(count)]
    ready = _ready_pieces(value, dims)
    if ready is not None:
        if len(ready) != count:
            raise misfit(path, (*shape[: dims[0]], len(ready)), shape)
        return ready
    lead = even_prefix(shape)
    holder = node._plain({}, lead)
    item = read(holder, value._shallow() if isinstance(value, Node) else value, path)
    if isinstance(value, list) and len(key) > 1 and lead == shape:
        # A nested container may have more batch dimensions, which the inner lists then are.
        deeper = item._fitted(lead + _extra_dims(node, key)) if holds_objects(item) else None
        item = item if deeper is None else deeper
    holder._data["item"] = item
    if len(dims) > 1:
        holder = transform(holder, Reshape(len(dims), (count,), (None,)))
    items = [row._data["item"] for row in _writable_rows(holder, dims[0])]
    return [item._unshared() if isinstance(item, Entry) else item for item in items]


def _extra_dims(node: Node, key: Path) -> Shape:
    """Return the batch dimensions that the holder of a nested key has beyond a lazy stack's."""
    while node._members:
        node = node._members[0]
    holder = node._find(key[:-1])
    return holder._shape[len(node._shape) :] if isinstance(holder, Node) else ()


def _writable_rows(node: Node, dim: int) -> list[Node]:
    """Like `unbind`, whose views autograd cannot write, and a compiler only at fixed sizes."""
    if compiling_backend() or any(backend_of(x).requires_grad(x) for x in node._models([])):
        return [transform(node, select(node._shape, dim, row)) for row in range(node._shape[dim])]
    return unbind(node, dim)


def _ready_pieces(value: Any, dims: Shape) -> list[Any] | None:
    """Return the pieces that a value is already made of, which may differ in shape."""
    if type(value) is Stacked and (value.dim,) == dims:
        return value.entries
    if isinstance(value, Node) and value._members is not None and (value._stack_dim,) == dims:
        return value._members
    if isinstance(value, list) and value and dims == (0,):
        return value if all(find_backend(item) is not None for item in value) else None
    return None
