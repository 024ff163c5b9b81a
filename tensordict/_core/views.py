"""Making `td[0]` write through to `td` where the arrays of the two share no memory.

A container taken by a basic index writes through to its parent. Most arrays do that by sharing
memory. For the others (immutable arrays, or torch's reversed slices) the view remembers how it
was taken, and a write is replayed on every ancestor that is still alive.

A row of a nested tensor is a plain view of a buffer, which a later write may replace. So a row
remembers how it was taken too, for that entry alone.

An entry of a view and the same entry of its parent hold one token in their `_links`, which stands
for the memory that they would share. Replacing either entry drops its token.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tensordict._core.dispatch import dispatch
from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.rows import Rows
from tensordict._entries.walks import Slot
from tensordict._plan.index import Index, composed, whole
from tensordict.backend._registry import BY_TYPE


class _Token:
    __slots__ = ()


class Origin:
    """How a view was taken.

    Attributes:
        shares_memory: Whether the view shares all its memory, and is linked by `link_parts`.
    """

    __slots__ = ("above", "held", "index", "parent", "shares_memory")

    def __init__(self, parent: Node, index: Index, hold: bool, shares_memory: bool = False) -> None:
        self.shares_memory = shares_memory
        self.parent = weakref.ref(parent)
        self.held = parent if hold else None
        self.index = index
        self.above: Origin | None = parent._origin
        if self.above is not None:
            self.above.skip_the_dead()

    def skip_the_dead(self) -> None:
        """Go past the ancestors that are gone, so that `d = d[1:]` in a loop keeps no chain."""
        while self.parent() is None and self.above is not None:
            index = composed(self.above.index, self.index)
            if index is None:
                return
            above = self.above
            self.parent, self.held, self.index, self.above = (
                above.parent,
                above.held,
                index,
                above.above,
            )


def _copied_members(
    stack: Node, views: Sequence[Node], indices: Sequence[Index]
) -> list[tuple[Node, Node]]:
    """Pair the members of a lazy stack with their stand-ins in the views of all of it."""
    return [
        (member, same)
        for view, index in zip(views, indices)
        if not index.basic
        for member, same in zip(stack._members or (), view._members or ())
        if same is not member
    ]


def link(parent: Node, views: Sequence[Node], indices: Sequence[Index], hold: bool) -> None:
    """Make each of `views`, which is `parent` at one of `indices`, write back to `parent`.

    `hold` keeps the parent alive. That is needed if its memory may be another container's too,
    and otherwise would only make a row keep a whole buffer from being freed.
    """
    if parent._members is not None:  # Its members link themselves when they are indexed.
        for member, same in _copied_members(parent, views, indices):
            link(member, [same], [whole(member._shape)], hold)
        return
    if parent._links is None:
        parent._links = {}
    links = parent._links
    sketch = parent._sketch()
    for key in [*parent._data]:
        entry = sketch.get(key)
        if key in links and (entry is None or type(entry) in BY_TYPE):
            continue
        if key not in views[0]._data:  # Another thread has added it since the views were taken.
            continue
        if isinstance(entry, Node):
            link(entry, [view._data[key] for view in views], indices, hold)
            continue
        if isinstance(entry, Entry) and not entry._follow_views([v._data for v in views], key):
            continue
        if key not in links:
            links[key] = _Token()
    for view, index in zip(views, indices):
        view._links = links.copy()
        view._origin = Origin(parent, index, hold)


def link_parts(parent: Node, views: Sequence[Node], indices: Sequence[Index]) -> None:
    """Do `link` for views that share memory, and only for their arrays that are ragged parts."""
    if parent._members is not None:
        for member, same in _copied_members(parent, views, indices):
            link_parts(member, [same], [whole(member._shape)])
        return
    inherited = {} if parent._origin is None else parent._links
    keys, sketch = [], parent._sketch()
    for key in [*parent._data]:
        entry = sketch.get(key)
        if not isinstance(entry, Entry):
            if inherited and key in inherited:
                keys.append(key)
        elif key not in views[0]._data:
            continue
        elif isinstance(entry, Node):
            link_parts(entry, [view._data[key] for view in views], indices)
        elif entry._may_leave(views[0]._data[key]):
            keys.append(key)
    if keys:
        links = parent._links = parent._links or {}
        tokens = {key: links.setdefault(key, _Token()) for key in keys}
        for view, index in zip(views, indices):
            view._links = tokens.copy()
            view._origin = Origin(parent, index, hold=True, shares_memory=True)


def keep_places(node: Node, keys: Sequence[str]) -> None:
    """Give entries a token, by which a write into one can later be told from its replacement."""
    if node._links is None:
        node._links = {}
    token = _Token()
    for key in keys:  # In place, because `link` may be at work on this dict.
        node._links.setdefault(key, token)


def _route(holder: Any, key: str) -> list[tuple[Node | None, Index]]:
    """Return the ancestors of an entry with the index taken from each, the furthest first.

    An ancestor that is gone, or no longer has the entry, is None. The first never is.
    """
    origin = holder._origin
    token = None if origin is None else holder._links.get(key)
    route: list[tuple[Node | None, Index]] = []
    while token is not None and origin is not None:
        parent = origin.parent()
        linked = parent is not None and parent._links.get(key) is token
        route.append((parent if linked else None, origin.index))
        origin = origin.above
    while route and route[-1][0] is None:
        route.pop()
    return route[::-1]


def destinations(slots: list[Slot]) -> list[Any]:
    """Return the entries at `slots`, or for a view the array that it writes back to."""
    entries = []
    for holder, key in slots:
        route: Any = holder._origin and _route(holder, key)
        above = route[0][0]._data[key] if route else None
        entries.append(above if type(above) in BY_TYPE else holder._data[key])
    return entries


def resized_part(slots: list[Slot]) -> Slot | None:
    """Find a row's part of a nested tensor that has another shape in its ancestors by now."""
    for holder, key in slots:
        held, route = holder._data[key], holder._origin and _route(holder, key)
        if route and not isinstance(held, Entry) and isinstance(route[0][0]._data[key], Rows):  # type: ignore[union-attr]
            (present,) = _present_values([held], _grouped([(holder, key)]))
            if present.shape != held.shape:
                return holder, key
    return None


def _on_arrays(
    entries: list[Any], call: Callable[..., Any], other: Any, *columns: Any
) -> list[Any]:
    """Dispatch `call` on the arrays among `entries`, and call `other` on each of the rest."""
    if set(map(type, entries)).issubset(BY_TYPE):
        return dispatch(call, entries, *columns)
    places = [place for place, entry in enumerate(entries) if not isinstance(entry, Rows)]
    rows = [[column[place] for place in places] for column in (entries, *columns)]
    results = iter(dispatch(call, *rows))
    return [
        other(*row) if isinstance(row[0], Rows) else next(results) for row in zip(entries, *columns)
    ]


def read(entries: list[Any], index: Index) -> list[Any]:
    """Index arrays, and take copies of the same elements of other entries."""

    def read_rows(entry: Rows) -> Any:
        result = entry._planned(index)
        return result.copy() if isinstance(result, Rows) else result

    return _on_arrays(entries, index._run, read_rows)


def write(
    entries: list[Any], index: Index, values: list[Any], in_place: bool, **options: bool
) -> list[Any]:
    """Write into arrays and other entries. The latter are copied first unless `in_place`."""

    def write_rows(entry: Rows, value: Any) -> Rows:
        entry = entry if in_place or entry._is_shared else entry.copy()
        (entry._overwrite if options.get("donate") else entry._write)(index, value)
        return entry

    return _on_arrays(
        entries,
        lambda backend, arrays, new: backend.write(arrays, index, new, **options),
        write_rows,
        values,
    )


def rebind(slots: list[Slot], old: list[Any], new: list[Any]) -> None:
    """Store the results of a write. Mutable arrays come back as they were, and stay in place."""
    for (holder, key), before, after in zip(slots, old, new):
        if after is not before:
            holder._data[key] = after


class _Group:
    """The slots of a write that were taken from their ancestors by the same indices.

    Attributes:
        places: The position of each among all the slots.
        ancestors: For each, its key and the containers that `steps` were applied to.
    """

    def __init__(self, steps: tuple[Index, ...]) -> None:
        self.steps = steps
        self.places: list[int] = []
        self.ancestors: list[tuple[str, list[Any]]] = []

    def levels(self, count: int) -> list[list[Any]]:
        """Return the entries of the furthest ancestors, and after each of `count` steps."""
        levels = [[nodes[0]._data[key] for key, nodes in self.ancestors]]
        for index in self.steps[:count]:
            levels.append(read(levels[-1], index))
        return levels

    def write_back(self, entries: list[Any], in_place: bool) -> None:
        """Write the views' new entries into every ancestor."""
        # Read them again: another group may have replaced the arrays of the same parent.
        levels = self.levels(len(self.steps) - 1)
        for depth in reversed(range(len(self.steps))):
            entries = write(levels[depth], self.steps[depth], entries, in_place)
            for (key, nodes), entry in zip(self.ancestors, entries):
                if nodes[depth] is not None and nodes[depth]._data[key] is not entry:
                    nodes[depth]._data[key] = entry


def _grouped(slots: list[Slot]) -> list[_Group]:
    """Group the slots that have ancestors. A slot's ancestors among them come before it."""
    groups: dict[tuple[tuple[Index, ...], int | None], _Group] = {}
    for place, (holder, key) in enumerate(slots):
        route: Any = holder._origin and _route(holder, key)
        if route:
            steps = tuple([index for _, index in route])
            # Mutable arrays may share memory, and a view is written back whole. So each is a group
            # of its own, which reads its ancestor only after the one before it has been written.
            backend = BY_TYPE.get(type(route[0][0]._data[key]))
            alone = place if backend is not None and backend.mutable else None
            group = groups.setdefault((steps, alone), _Group(steps))
            group.places.append(place)
            group.ancestors.append((key, [node for node, _ in route]))
    return sorted(groups.values(), key=lambda group: len(group.steps))


def places_by_route(slots: list[Slot]) -> list[list[int]]:
    """Group the positions of slots by the indices that they were taken with, ancestors first."""
    linked = [group.places for group in _grouped(slots)]
    others = sorted(set(range(len(slots))).difference(*linked))
    return [others, *linked] if others else linked


def may_meet_in_ancestors(slots: list[Slot]) -> bool:
    """Tell whether writing one slot back could change what another of them stands for."""
    if len(places_by_route(slots)) > 1:
        return True
    ends = [(id(nodes[0]), key) for group in _grouped(slots) for key, nodes in group.ancestors]
    return len(set(ends)) < len(ends)


def _present_values(held: list[Any], groups: list[_Group]) -> list[Any]:
    """Read entries again from their ancestors, which may have been written in the meantime."""
    entries = list(held)
    for group in groups:
        for place, entry in zip(group.places, group.levels(len(group.steps))[-1]):
            entries[place] = entry
    return entries


def refresh(node: Node) -> None:
    """Give the views in a container the values that their ancestors have now."""
    slots: list[Slot] = [(holder, key) for _, holder in node._holders() for key in holder._data]
    held = [holder._data[key] for holder, key in slots]
    rebind(slots, held, _present_values(held, _grouped(slots)))


def modify(
    slots: list[Slot],
    change: Callable[[list[Any]], list[Any]],
    in_place: bool,
    *,
    is_refreshed: bool = False,
) -> None:
    """Replace the entries at `slots` by `change(entries)`, here and in their ancestors."""
    held, groups = [holder._data[key] for holder, key in slots], _grouped(slots)
    changed = change(list(held) if is_refreshed else _present_values(held, groups))
    rebind(slots, held, changed)
    for group in groups:
        group.write_back([changed[place] for place in group.places], in_place)
