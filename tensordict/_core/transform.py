"""Applying a plan to a container."""

from typing import TypeVar

from tensordict._core.dispatch import dispatch, run, sole_backend
from tensordict._core.node import Node
from tensordict._core.views import link, link_parts
from tensordict._core.write_lock import with_write_lock
from tensordict._entries.rows import read_unless_on_device
from tensordict._entries.walks import MapWalk
from tensordict._plan.index import Index, Selections, whole
from tensordict._plan.shape import Plan, Recompute
from tensordict._typing import Array, Path
from tensordict.backend._registry import backend_of

N = TypeVar("N", bound=Node)


def transform(node: N, plan: Plan) -> N:
    """Return the container with `plan` applied to every entry."""
    if plan.is_unread and isinstance(plan, Index):
        read_unless_on_device(plan, node._models([]))
    walk = MapWalk(plan)
    result = node._holding.walk(node, walk, _walked)
    met_views = walk.met_views or node._origin is not None
    if not (walk.deferred or walk.keyless or met_views or walk.met_parts) and walk.array_class:
        return result  # A backend's function gives views that share memory.
    if isinstance(plan, Index) and not plan.arrays:
        if _needs_link(node, [*walk.keyless, *walk.deferred], plan):
            _link(node, [result], [plan])
        elif walk.met_parts or (met_views and node._members is None):
            with_write_lock(link_parts, node, [result], [plan])
    return result


def _walked(node: N, walk: MapWalk) -> N:
    result: N = node._walked(walk)
    if walk.deferred:
        walk.fill(run(walk.plan._run, lambda: _paths_of(node, walk.deferred), walk.deferred))
    return result


def transformed_array(array: Array, plan: Plan) -> Array:
    """Do `transform` for one array, all of whose dimensions the plan may reach."""
    if plan.is_unread and isinstance(plan, Index):
        read_unless_on_device(plan, [array])
    return plan._run(backend_of(array), [array])[0]


def _paths_of(node: Node, arrays: list[Array]) -> list[Path]:
    by_array = {id(holder._data[key]): path for path, holder, key in node._locate((), True)}
    return [by_array[id(array)] for array in arrays]


def recomputed(node: N, plan: Recompute, arrays: list[Array]) -> N:
    """Return a dense container with `plan` applied, and `arrays` in place of its `_batched`."""
    walk = MapWalk(plan)
    result: N = node._walked(walk)
    walk.fill(arrays)
    return result


def unbind(node: N, dim: int) -> list[N]:
    """Return the view at each position of a batch dimension."""
    if node._members is not None and dim == node._stack_dim:
        return list(node._members)  # type: ignore[arg-type]
    if not node._shape[dim]:
        return []
    plans, (stored, _) = Selections(node._shape, dim), node._holding.stored(node)
    views, arrays = node._holding.unbind(node, plans, _unbound), stored._batched([])
    if _needs_link(node, arrays, plans.at(0)):
        _link(node, views, plans.each())
    elif node._origin is not None or node._holds_view() or len(arrays) < len(stored._models([])):
        with_write_lock(link_parts, node, views, plans.each())
    return views


def _unbound(node: N, plans: Selections) -> list[N]:
    columns = dispatch(lambda backend, own: backend.unbind(own, plans.dim), node._batched([]))
    return node._unbound(iter(columns), plans)


def alias(node: N, same: N) -> N:
    """Return `same`, a container of the same arrays as `node`, as a view of it."""
    index, (stored, _) = whole(node._shape), node._holding.stored(node)
    if _needs_link(node, stored._batched([]), index):
        _link(node, [same], [index])
    elif node._origin is not None or node._holds_view():
        with_write_lock(link_parts, node, [same], [index])
    return same


def _needs_link(node: Node, arrays: list[Array], index: Index) -> bool:
    if _is_a_copy(node):
        return True
    if node._members is not None and len(index.basic) + len(index.arrays):
        return False
    arrays = arrays or node._models([])[:1]
    backend = sole_backend(arrays)
    backends = map(backend_of, arrays) if backend is None else [backend]
    if not all(each.shares_memory(index) for each in backends):
        return True
    return node._holds_view() and any(_is_a_copy(holder) for _, holder in node._holders())


def _is_a_copy(node: Node) -> bool:
    """Tell whether a container is a view that reaches its parent only by writing back."""
    return node._origin is not None and not node._origin.shares_memory


def _link(node: Node, views: list[N], indices: list[Index]) -> None:
    with_write_lock(
        link, node, views, indices, any(backend.mutable for backend in node._backends())
    )
