"""Merging the entries of several containers into one."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from tensordict._containers.base import TensorDictBase
from tensordict._core.node import Node
from tensordict._errors import ShapeError
from tensordict._keys import to_path
from tensordict._ops.combine import to_members
from tensordict._typing import Path

Container = TypeVar("Container", bound=TensorDictBase)
Callbacks = Callable[..., Any] | Mapping[Any, Callable[..., Any]] | None


@overload
def merge_tensordicts(
    first: Container, /, *others: TensorDictBase, callback_exist: Callbacks = None
) -> Container: ...
@overload
def merge_tensordicts(*tensordicts: Container, callback_exist: Callbacks = None) -> Container: ...
def merge_tensordicts(*tensordicts: TensorDictBase, callback_exist: Callbacks = None) -> Any:
    """Return a new container with the entries of all the given containers.

    If several containers have a key, the first of them provides the value. Lazy stacks with the
    same length and stack dimension are merged member by member.

    Args:
        *tensordicts: At least two containers. The result has the batch size of the first.
        callback_exist: A function that combines the values of a key that every container has. It
            receives one value from each container. Pass a dict to choose a function for each key.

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
    layouts = {(c._stack_dim, len(c._members)) if c._members else None for c in tensordicts}
    if len(layouts) == 1 and None not in layouts:
        rows: Any = zip(*[container._members or () for container in tensordicts])
        return first._restacked(
            [merge_tensordicts(*row, callback_exist=callback_exist) for row in rows]
        )
    merged = first.copy()
    for other in rest:
        merged.update(_absent(merged, other))
    shared = [to_path(key) for key in first.keys(True, True) if all(key in other for other in rest)]
    callbacks: dict[Path, Callable[..., Any]] = {}
    if isinstance(callback_exist, Mapping):
        callbacks = {to_path(key): function for key, function in callback_exist.items()}
    elif callback_exist is not None:
        callbacks = dict.fromkeys(shared, callback_exist)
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
