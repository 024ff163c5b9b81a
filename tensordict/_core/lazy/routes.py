"""Splitting a plan for a lazy stack into which members it takes, and what it does to each."""

from typing import Any, NamedTuple

from tensordict._core.indices import Mask, Positions, index_ranks, to_index, to_picker
from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import ShapeError
from tensordict._plan import shape as plans
from tensordict._plan.dims import common_sizes, numel
from tensordict._plan.index import ALL, Index, everything, plan_index
from tensordict._typing import Shape


class Route(NamedTuple):
    """How to make the result of a plan from the members.

    Attributes:
        pieces: Members, each with its own plan, or None if it is taken whole.
        dims: The dimensions of the result along which the pieces lie, in row-major order. There
            are none for one member, one for a stack, and all of them for single elements.
        shape: The batch size of the result.
    """

    pieces: list[tuple[Node, plans.Plan | None]]
    dims: Shape
    shape: Shape


class Routed(Index):
    """An index into members of different batch sizes, which each of them has read for itself."""

    __slots__ = ("route",)

    def __init__(self, ndim: int, sources: plans.Sources, found: Route) -> None:
        super().__init__(ndim, found.shape, sources, (ALL,))
        self.route = found


def uneven_index(node: Node, index: Any) -> Index:
    """Plan a user's index into a container whose batch size may have a -1."""
    shape, members, dim = node._shape, node._members, node._stack_dim
    items = list(index) if isinstance(index, tuple) else [index]
    if not members or -1 not in shape or 0 in shape:
        return to_index(shape, index)
    gaps = [place for place, item in enumerate(items) if item is Ellipsis]
    spare = len(shape) - sum([index_ranks(item)[0] for item in items if item is not Ellipsis])
    if spare < 0 or len(gaps) > 1:
        return to_index(shape, index)
    gap = gaps[0] if gaps else len(items)
    items[gap : gap + 1] = [ALL] * spare
    ranks = [index_ranks(item) for item in items]
    owners = [place for place, (used, _) in enumerate(ranks) for _ in range(used)]
    if all(_is_whole(items[place]) for place, size in zip(owners, shape) if size < 0):
        return to_index(shape, index)

    place = owners[dim]
    picks = [p for p, item in enumerate(items) if ranks[p][1] and not _is_basic(item)]
    is_paired = len(picks) > 1
    if ranks[place] not in ((1, 0), (1, 1)) or (
        is_paired and (picks[0] or place or any(ranks[p] != (1, 1) for p in picks))
    ):
        raise _uneven(shape, "be indexed with this combination of arrays")
    rows = _chosen(len(members), items[place])
    rests = [_without(tuple(items), place) for _ in rows]
    for p in picks[1:]:  # Each member takes one position of the other arrays.
        positions = to_picker(items[p])
        if (
            isinstance(positions, Mask)
            or positions.host is None
            or len(positions.host) != len(rows)
        ):
            raise _uneven(shape, "be indexed with this combination of arrays")
        for rest, position in zip(rests, positions.host.tolist()):
            rest[p - 1] = position
    if not rows:
        raise _uneven(shape, "be indexed within members when none is selected")

    each = [uneven_index(members[row], tuple(rest)) for row, rest in zip(rows, rests)]
    sizes = list(common_sizes([plan.shape for plan in each]))
    sources = [s if s is None else s + (s >= dim) for s in each[0].sources]
    dims: Shape = ()
    if ranks[place][1]:  # The stack dimension stays, unless an integer took one member.
        at = sum([given for _, given in ranks[:place]])
        dims = (at,)
        sizes.insert(at, len(rows))
        sources.insert(at, dim)
    found = Route([(members[row], plan) for row, plan in zip(rows, each)], dims, tuple(sizes))
    return Routed(len(shape), tuple(sources), found)


def _is_basic(item: Any) -> bool:
    return item is None or isinstance(item, slice)


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _chosen(count: int, item: Any) -> list[int]:
    """Return the members that one item of a user's index takes."""
    places = NonTensor.column(list(range(count)), (count,))
    rows: list[int] = places._planned(to_index((count,), item)).flat()
    return rows


def _uneven(shape: Shape, what: str) -> ShapeError:
    return ShapeError(
        f"The members of this lazy stack differ in batch size, {list(shape)}, so the stack cannot "
        f"{what}. Pad it first, with to_padded_tensor."
    )


def check_even(shape: Shape, dim: int) -> None:
    """Raise if the members of a lazy stack differ in the size of a dimension."""
    if shape[dim] < 0:
        raise _uneven(shape, f"be split along dimension {dim}")


def _without(items: tuple[object, ...], place: int) -> list[object]:
    return [*items[:place], *items[place + 1 :]]


def _indexed(members: list[Node], items: list[object]) -> list[tuple[Node, plans.Plan | None]]:
    if all(isinstance(item, slice) and item.step is None for item in items):
        return [(member, None) for member in members]
    # Not a comprehension: `torch.compile` fixes the bounds of the slices in a closure.
    pieces: list[tuple[Node, plans.Plan | None]] = []
    for member in members:
        pieces.append((member, plan_index(member._shape, items)))
    return pieces


def _route_index(members: list[Node], dim: int, plan: Index, shape: Shape) -> Route | None:
    items = plan.basic + everything(dim + 1)
    places = [
        place for place, item in enumerate(items) if isinstance(item, slice) or item is not None
    ]
    place = places[dim]
    item, rest = items[place], _without(plan.basic, place)
    # Where the stack dimension is in the result of the basic step.
    at = len([i for i in items[:place] if isinstance(i, slice) or i is None])
    if not isinstance(item, slice):
        return None if plan.arrays else Route(_indexed([members[item]], rest), (), shape)  # type: ignore[index]
    chosen = members if _is_whole(item) else members[item]
    if plan.arrays:
        if len(plan.arrays) > 1 or plan.arrays[0].ndim != 1:
            return None
        if plan.at == at:
            chosen = [chosen[row] for row in plan.arrays[0].tolist()]
        else:
            rest = _with_rows(rest, plan.at - (plan.at > at), plan)
            if not rest:
                return None
    return Route(_indexed(chosen, rest), (at,), shape)


def _with_rows(basic: list[object], at: int, plan: Index) -> list[object]:
    """Put an index's one array back among basic items, if it has a whole dimension to itself."""
    items = basic + [ALL] * (at + 1)
    place = [p for p, item in enumerate(items) if isinstance(item, slice) or item is None][at]
    items = items[: max(place + 1, len(basic))]
    items[place] = Positions(plan.arrays[0], plan.arrays[0])
    return items


def _route_reshape(members: list[Node], dim: int, plan: plans.Reshape, own: Shape) -> Route | None:
    shape = plan._shape_for(own)
    for at, size in enumerate(shape):
        if size == own[dim] and numel(shape[:at]) == numel(own[:dim]) and numel(shape):
            inner = shape[:at] + shape[at + 1 :]
            if inner == members[0]._shape:
                return Route([(member, None) for member in members], (at,), shape)
            each = type(plan)(len(own) - 1, inner, (None,) * len(inner))
            return Route([(member, each) for member in members], (at,), shape)
    return None


def _route_elements(members: list[Node], dim: int, plan: plans.Plan, own: Shape) -> Route:
    """Take the elements one by one, for a plan that mixes the stack dimension with others."""
    ids = NonTensor.column(list(range(numel(own))), own)._planned(plan)
    pieces = []
    for place in ids.flat():
        position: list[object] = []
        for size in reversed(own):
            position.insert(0, place % size)
            place //= size
        pieces += _indexed([members[position.pop(dim)]], position)  # type: ignore[call-overload]
    return Route(pieces, tuple(range(len(ids._shape))), ids._shape)


def route(node: Node, plan: plans.Plan) -> Route:
    """Split a plan whose index arrays, if it has any, are concrete."""
    if isinstance(plan, Routed):
        return plan.route
    members, dim, own = node._members or [], node._stack_dim, node._shape
    shape = plan._shape_for(own)
    found = None
    each: plans.Plan | None
    if isinstance(plan, Index):
        used = [item for item in plan.basic if isinstance(item, slice) or item is not None]
        if -1 not in own or all(_is_whole(item) for item, size in zip(used, own) if size < 0):
            found = _route_index(members, dim, plan, shape)
    elif isinstance(plan, plans.Unsqueeze) and -1 in own:
        at = plan.sources.index(None)
        pieces: list[tuple[Node, plans.Plan | None]] = [
            (member, plans.unsqueeze(member._shape, at - (at > dim))) for member in members
        ]
        found = Route(pieces, (dim + (at <= dim),), shape)
    elif isinstance(plan, plans.Permute) and -1 not in own:
        order = [*plan.sources, *range(plan.ndim, len(own))]
        inner = tuple([d - (d > dim) for d in order if d is not None and d != dim])
        each = plans.permute(members[0]._shape, inner) if inner != tuple(sorted(inner)) else None
        found = Route([(member, each) for member in members], (order.index(dim),), shape)
    elif isinstance(plan, plans.Reshape) and -1 not in own:
        found = _route_reshape(members, dim, plan, own)
    elif isinstance(plan, plans.Broadcast) and -1 not in own:
        at = dim + len(shape) - len(own)
        each = plans.expand(members[0]._shape, shape[:at] + shape[at + 1 :])
        repeated = members * shape[at] if len(members) == 1 else members
        found = Route([(member, each) for member in repeated], (at,), shape)
    if found is None and -1 in own:
        raise _uneven(own, "be rearranged in this way")
    return found or _route_elements(members, dim, plan, own)
