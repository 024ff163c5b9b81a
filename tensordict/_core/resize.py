"""Changing which leading dimensions count as the batch."""

from typing import Any, TypeVar

from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._errors import ShapeError
from tensordict._keys import misfit, show
from tensordict._plan.dims import common_prefix, compact, even_prefix, resized
from tensordict._typing import Path, Shape

N = TypeVar("N", bound=Node)
Change = tuple[Node, Shape, dict[str, Any]]


def _plan(node: Node, shape: Shape, path: Path, changes: list[Change]) -> None:
    """Collect what must change for `node` to have the batch size `shape`."""
    if node._members is not None:
        if shape != node._shape:
            raise ShapeError(
                f"Cannot change the batch size of {show(path)} from {list(node._shape)} to "
                f"{list(shape)}: it is a lazy stack, whose batch size comes from its members. "
                "Use contiguous() or densify() first."
            )
        return
    entries = {}
    for key, entry in node._data.items():
        if isinstance(entry, Node):
            if entry._shape[: len(shape)] != shape:
                _plan(entry, shape, (*path, key), changes)
        elif isinstance(entry, Entry):
            entries[key] = entry._fitted(shape)
            if entries[key] is None:
                raise misfit((*path, key), entry._shape, shape)
        elif entry.shape[: len(shape)] != shape:
            raise misfit((*path, key), entry.shape, shape)
    changes.append((node, shape, entries))


def resize(node: Node, shape: Shape, path: Path = ()) -> None:
    """Set the batch size, and that of the nested containers which do not start with it."""
    changes: list[Change] = []
    _plan(node, shape, path, changes)
    for member, size, entries in changes:
        gains_rows = not member._shape and len(size) > 0
        member._shape = size
        member._names = compact(resized(member._names, len(size)))
        member._data.update(entries)
        if gains_rows and entries:
            member._settle_in_batch()


def refitted(node: N, shape: Shape, path: Path) -> N:
    """Return a shallow copy with another batch size."""
    copy = node._shallow()
    resize(copy, shape, path)
    return copy


def _largest(node: Node, limit: int | None, keep: bool, found: list[tuple[Node, Shape]]) -> Any:
    """Return the longest batch size that the entries allow, or None if they do not say."""
    if node._members is not None:
        return even_prefix(node._shape)
    shapes = []
    for entry in node._data.values():
        if isinstance(entry, Node):
            kept = keep and limit is not None and len(entry._shape) >= limit
            shape = entry._shape if kept else _largest(entry, limit, keep, found)
            if shape is not None:
                shapes.append(shape)
        elif not isinstance(entry, Entry):
            shapes.append(tuple(entry.shape))
        elif (longest := entry._longest_batch()) is not None:
            shapes.append(longest)
    if not shapes:
        found.append((node, node._shape[:limit]))
        return None
    shape = common_prefix(shapes)[:limit]
    found.append((node, shape))
    return shape


def auto_resize(node: Node, limit: int | None, keep: bool) -> None:
    """Give each container the longest batch size, up to `limit` dimensions, that fits."""
    found: list[tuple[Node, Shape]] = []
    if node._members is not None:
        resize(node, node._shape[:limit])
    else:
        _largest(node, limit, keep, found)
    for member, shape in found:
        resize(member, shape)
