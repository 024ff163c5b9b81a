"""One container with the keys of several."""

from collections.abc import Callable, Mapping
from typing import Any

from tensordict._containers.base import TensorDictBase
from tensordict._core.node import Node
from tensordict._errors import ShapeError
from tensordict._keys import to_path
from tensordict._ops.combine import to_members
from tensordict._typing import NestedKey, Path


def merge_tensordicts(
    *tensordicts: TensorDictBase,
    callback_exist: Callable[..., Any] | Mapping[NestedKey, Callable[..., Any]] | None = None,
) -> Any:
    """Return a container with the entries of all. The first that has a key gives its value.

    Lazy stacks of one length and stack dimension are merged member by member.

    Args:
        *tensordicts: At least two containers. The first gives the batch size.
        callback_exist: Combines the arrays of a key that every container has: one function for
            all keys, or functions by key.

    Example:
        >>> a, b = TensorDict(x=np.ones(1)), TensorDict(x=np.ones(1), y=np.zeros(1))
        >>> merge_tensordicts(a, b, callback_exist=np.add).to_dict()
        {'x': array([2.]), 'y': array([0.])}
    """
    if len(tensordicts) < 2:
        raise ShapeError(
            f"merge_tensordicts needs at least two containers, got {len(tensordicts)}."
        )
    first, *rest = to_members(tensordicts, "merge_tensordicts")
    stacks = {(c._members and (c._stack_dim, len(c._members))) or None for c in tensordicts}
    if len(stacks) == 1 and None not in stacks:
        rows: Any = zip(*[container._members or () for container in tensordicts])
        return first._restacked(
            [merge_tensordicts(*row, callback_exist=callback_exist) for row in rows]
        )
    merged = first.copy()
    for other in rest:
        merged.update(_absent(merged, other))
    shared = [to_path(key) for key in first.keys(True, True) if all(key in other for other in rest)]
    callbacks: dict[Path, Any] = dict.fromkeys(
        shared if callback_exist is not None else (), callback_exist
    )
    if isinstance(callback_exist, Mapping):
        callbacks = {to_path(key): function for key, function in callback_exist.items()}
    for path, function in callbacks.items():
        merged._holder(path, "Use one of them in callback_exist.")
        if path in shared:
            merged.set(path, function(*[container.get(path) for container in tensordicts]))
    return merged


def _absent(node: Node, other: Node) -> dict[str, Any]:
    """Return the entries of `other` that `node` lacks."""
    found = {}
    for key, entry in other._dense_if_lazy()._data.items():
        own = node._data.get(key)
        if own is None:
            found[key] = entry
        elif isinstance(own, Node) and isinstance(entry, Node):
            found[key] = _absent(own, entry)
    return found
