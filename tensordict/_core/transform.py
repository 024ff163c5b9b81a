"""Applying a plan to a container."""

from typing import TypeVar

from tensordict._core.dispatch import paths_of, run, sole_backend
from tensordict._core.node import Node
from tensordict._core.plain import fused, is_plain, swept, unbound
from tensordict._core.views import link
from tensordict._entries.rows import read_unless_beside
from tensordict._keys import ENTRY_FAULTS
from tensordict._plan.index import Index, select, whole
from tensordict._plan.shape import Plan
from tensordict._typing import Array
from tensordict.backend._registry import backend_of

N = TypeVar("N", bound=Node)


def transform(node: N, plan: Plan) -> N:
    """Return the container with `plan` applied to every entry."""
    if plan.is_unread and isinstance(plan, Index):
        read_unless_beside(plan, node._models([]))
    try:
        result: N | None = swept(node, plan, plan._shape_for(node._shape))
    except ENTRY_FAULTS:
        result = None
    if result is not None:
        return result
    arrays: list[Array] = []
    view = plan if isinstance(plan, Index) and not plan.arrays else None
    result = fused(node, arrays, plan)
    if result is None:
        arrays = node._batched([])
        result = node._planned(iter(run(plan._run, paths_of(node, True), arrays)), plan)
        if view is not None and _needs_link(node, arrays, view):
            _link(node, [result], [view])
    elif view is not None and _needs_link(node, arrays[:1], view):
        link(node, [result], [view], backend_of(arrays[0]).mutable)
    return result


def unbind(node: N, dim: int) -> list[N]:
    """Return the view at each position of a batch dimension."""
    if node._members is not None and dim == node._stack_dim:
        return list(node._members)  # type: ignore[arg-type]
    shape, arrays = node._shape, node._batched([])
    backend, count = sole_backend(arrays), shape[dim]
    if backend is None or not count:
        if count and not node._data and node._members is None and node._origin is None:
            return unbound(node, iter(()), select(shape, dim, 0), count)
        return [transform(node, select(shape, dim, place)) for place in range(count)]
    columns, first = backend.unbind(arrays, dim), select(shape, dim, 0)
    if is_plain(node):
        views = unbound(node, iter(columns), first, count)
    else:
        rows = enumerate(zip(*columns))
        views = [node._planned(iter(row), select(shape, dim, place)) for place, row in rows]
    if _needs_link(node, arrays, first):
        _link(node, views, [select(shape, dim, place) for place in range(count)])
    return views


def alias(node: N, same: N) -> N:
    """Return `same`, a container of the same arrays as `node`, as a view of it."""
    index = whole(node._shape)
    if _needs_link(node, node._batched([]), index):
        _link(node, [same], [index])
    return same


def _needs_link(node: Node, arrays: list[Array], index: Index) -> bool:
    if node._origin is not None:
        return True
    if node._members is not None and len(index.basic) + len(index.arrays):
        return False
    arrays = arrays or node._models([])[:1]
    backend = sole_backend(arrays)
    backends = map(backend_of, arrays) if backend is None else [backend]
    if not all(each.shares_memory(index) for each in backends):
        return True
    return any(inner._origin is not None for _, inner in node._tree())


def _link(node: Node, views: list[N], indices: list[Index]) -> None:
    link(node, views, indices, any(backend.mutable for backend in node._backends()))
