"""Stacking and concatenating containers."""

from collections.abc import Iterable
from typing import Any, TypeVar

from tensordict._core.join import join
from tensordict._core.node import Node
from tensordict._errors import ShapeError, warn_user
from tensordict._ops.output import write_out
from tensordict._plan.dims import to_dim

N = TypeVar("N", bound=Node)


def to_members(containers: Iterable[N], what: str) -> list[N]:
    """Check a user's sequence of containers, and return it as a list. `what` names the caller."""
    members = list(containers)
    if not members:
        raise ShapeError(f"{what} needs at least one container, and got an empty sequence.")
    if isinstance(members[0], Node) and len(set(map(type, members))) == 1:
        return members
    for place, member in enumerate(members):
        if not isinstance(member, Node) or member._is_non_tensor != members[0]._is_non_tensor:
            raise TypeError(
                f"{what} needs containers of one kind, and item {place} is a "
                f"{type(member).__name__}. Wrap a dict in TensorDict first, or batch dicts with "
                "collate(samples, pad_keys=[...]), naming the keys whose lengths differ."
            )
    return members


def stack(input: Iterable[N], dim: int = 0, *, out: N | None = None) -> N:
    """Join containers along a new batch dimension.

    Args:
        input: Containers that have the same keys and shapes.
        dim: The position of the new dimension.
        out: An existing container to write the result into.

    Example:
        >>> rows = [TensorDict(x=np.zeros(4), tag=tag) for tag in "ab"]
        >>> stack(rows)["tag"]
        LinkedList(['a', 'b'])
    """
    members = to_members(input, "stack")
    return write_out(join(members, to_dim(dim, members[0]._shape, 1), stack=True), out)


def cat(input: Iterable[N], dim: int = 0, *, out: N | None = None) -> N:
    """Join containers along an existing batch dimension.

    Args:
        input: Containers that have the same keys. Their shapes may differ only along `dim`.
        dim: The batch dimension to join along.
        out: An existing container to write the result into.

    Example:
        >>> td = TensorDict(x=np.array([1, 2]), batch_size=[2])
        >>> cat([td, td * 10])["x"]
        array([ 1,  2, 10, 20])
    """
    members = to_members(input, "cat")
    return write_out(join(members, to_dim(dim, members[0]._shape), stack=False), out)


def dense_stack_tds(td_list: Any, dim: int | None = None) -> Any:
    """Stack containers into new arrays, and use a lazy stack only where they differ.

    This calls `maybe_dense_stack`.

    Args:
        td_list: A list of containers, or a lazy stack. Any other container is returned unchanged.
        dim: The position of the new batch dimension, which is required for a list. A lazy stack
            always uses its own `stack_dim`.

    Example:
        >>> rows = lazy_stack([TensorDict(x=np.zeros(3)), TensorDict(x=np.ones(3))])
        >>> dense_stack_tds(rows)
        TensorDict(batch_size=[2], backend='numpy', fields={x: float64[2, 3]})
    """
    if isinstance(td_list, Node):
        if not td_list._members:
            return td_list
        if dim is not None and to_dim(dim, td_list._shape) != td_list._stack_dim:
            warn_user(
                f"dim={dim} is not used, because a lazy stack keeps its stack_dim, "
                f"{td_list._stack_dim}. To stack along {dim}, pass a list of its members."
            )
        result = Node._stack_class.maybe_dense_stack(td_list._members, td_list._stack_dim)
        result._rename(td_list._names)
        return result
    if dim is None:
        raise ValueError("A list of containers needs a dimension to stack along. Pass dim.")
    return Node._stack_class.maybe_dense_stack(td_list, dim)
