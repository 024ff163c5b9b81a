"""Converting nested lists, tuples and dicts to containers, and back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, overload

from tensordict._core.node import Node
from tensordict._entries.base import content
from tensordict._entries.non_tensor import NonTensor
from tensordict._keys import MAX_DEPTH, too_deep
from tensordict._typing import Path

if TYPE_CHECKING:
    from tensordict._containers.dense import TensorDict

_TYPE = "_pytree_type"
_KEYS = "_pytree_keys"


def _as_dicts(tree: Any, path: Path) -> Any:
    if not isinstance(tree, (list, tuple, dict)):
        return tree
    if len(path) > MAX_DEPTH:
        raise too_deep(path)
    extra: dict[str, Any] = {_TYPE: type(tree)}
    keys = list(tree) if isinstance(tree, dict) else getattr(tree, "_fields", None)
    if keys is None or not all(type(key) is str and key not in (_TYPE, _KEYS) for key in keys):
        if keys is not None:
            extra[_KEYS] = tuple(keys)
        keys = [str(place) for place in range(len(tree))]
    values = tree.values() if isinstance(tree, dict) else tree
    return {
        **{key: _as_dicts(value, (*path, key)) for key, value in zip(keys, values)},
        **{key: NonTensor.constant(value, ()) for key, value in extra.items()},
    }


def as_tree(entry: Any) -> Any:
    """Reverse `from_pytree`, using the classes and keys that it recorded."""
    if not isinstance(entry, Node) or _TYPE not in entry._data:
        return content(entry)
    data = dict(entry._data)
    cls = data.pop(_TYPE).first()
    if not isinstance(cls, type):
        raise TypeError(
            f"to_pytree needs the class that from_pytree stored in the entry {_TYPE!r}, got "
            f"{cls!r}. To allocate a container that keeps the classes, use td.new_zeros(size)."
        )
    keys = data.pop(_KEYS).first() if _KEYS in data else None
    items = {key: as_tree(value) for key, value in data.items()}
    if hasattr(cls, "_fields"):
        return cls(**items)
    if keys is not None or not issubclass(cls, dict):
        # By position: a transform may have sorted the keys as text.
        values = [items[key] for key in sorted(items, key=int)]
        if keys is None:
            return cls(values)
        items = dict(zip(keys, values, strict=True))
    return cls(None, items) if issubclass(cls, defaultdict) else cls(items)


@overload
def from_pytree(
    pytree: list[Any] | tuple[Any, ...] | dict[Any, Any],
    *,
    batch_size: Iterable[int] | int | None = None,
    auto_batch_size: bool = False,
    batch_dims: int | None = None,
) -> TensorDict: ...
@overload
def from_pytree(
    pytree: Any,
    *,
    batch_size: Iterable[int] | int | None = None,
    auto_batch_size: bool = False,
    batch_dims: int | None = None,
) -> Any: ...
def from_pytree(
    pytree: Any,
    *,
    batch_size: Iterable[int] | int | None = None,
    auto_batch_size: bool = False,
    batch_dims: int | None = None,
) -> Any:
    """Convert nested lists, tuples, named tuples and dicts to a container.

    Each list, tuple or dict becomes a nested container, which records the original class in its
    entry "_pytree_type". `to_pytree` uses that entry to restore the structure. The items of a list
    get the keys "0", "1" and so on.

    Args:
        pytree: The structure to convert. An array or a container is returned unchanged.
        batch_size: The batch size of the result.
        auto_batch_size: Infer the batch size from the arrays, unless `batch_size` is given.
        batch_dims: Infer at most this many batch dimensions.

    Example:
        >>> td = from_pytree({"pair": (np.zeros(3), np.ones(3))}, batch_size=[3])
        >>> td[0].to_pytree()
        {'pair': (array(0.), array(1.))}
    """
    if not isinstance(pytree, (list, tuple, dict)):
        return pytree
    options: Any = {"batch_size": batch_size, "batch_dims": batch_dims}
    return Node._plain_class.from_dict(
        _as_dicts(pytree, ()), auto_batch_size=auto_batch_size or None, **options
    )
