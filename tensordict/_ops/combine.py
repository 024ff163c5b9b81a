"""Stacking and concatenating containers."""

from collections.abc import Iterable
from typing import Any, TypeVar

from tensordict._core.join import join
from tensordict._core.node import Node
from tensordict._errors import ShapeError
from tensordict._ops.output import write_out
from tensordict._plan.dims import to_dim

N = TypeVar("N", bound=Node)


def to_members(containers: Iterable[N], what: str) -> list[N]:
    """Return a user's sequence of containers as a list, or raise."""
    members = list(containers)
    if not members:
        raise ShapeError(f"{what} needs at least one container, and got an empty sequence.")
    is_alike = isinstance(members[0], Node) and len(set(map(type, members))) == 1
    for place, member in () if is_alike else enumerate(members):
        if not isinstance(member, Node) or member._is_non_tensor != members[0]._is_non_tensor:
            raise TypeError(
                f"{what} needs containers of one kind, and item {place} is a "
                f"{type(member).__name__}. Wrap a dict in TensorDict first, or batch dicts with "
                "collate(samples, pad_keys=[...]), naming the keys whose lengths differ."
            )
    return members


def stack(input: Iterable[N], dim: int = 0, *, out: N | None = None) -> N:
    """Join containers of the same keys and shapes along a new batch dimension.

    Example:
        >>> rows = [TensorDict(x=np.zeros(4), tag=tag) for tag in "ab"]
        >>> stack(rows)["tag"]
        LinkedList(['a', 'b'])
    """
    members = to_members(input, "stack")
    return write_out(join(members, to_dim(dim, members[0]._shape, 1), stack=True), out)


def cat(input: Iterable[N], dim: int = 0, *, out: N | None = None) -> N:
    """Join containers of the same keys along an existing batch dimension."""
    members = to_members(input, "cat")
    return write_out(join(members, to_dim(dim, members[0]._shape), stack=False), out)


def dense_stack_tds(td_list: Any, dim: int | None = None) -> Any:
    """Call `maybe_dense_stack` on a list of containers, or on the members of a lazy stack."""
    if isinstance(td_list, Node):
        if not td_list._members:
            return td_list
        result = Node._stack_class.maybe_dense_stack(td_list._members, td_list._stack_dim)
        result._rename(td_list._names)
        return result
    if dim is None:
        raise ValueError("A list of containers needs a dimension to stack along. Pass dim.")
    return Node._stack_class.maybe_dense_stack(td_list, dim)
