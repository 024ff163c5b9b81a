"""Carrying out checked writes, all of them or none."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from tensordict._core.dispatch import rows_at, run_on, sole_backend
from tensordict._core.node import Node
from tensordict._core.outside import Write, check_rows_stay_whole, warn_if_lost, write_or_undo
from tensordict._core.views import (
    destinations,
    modify,
    places_by_route,
    rebind,
    resized_part,
    write,
)
from tensordict._core.write_lock import with_write_lock
from tensordict._core.write_values import ready_values
from tensordict._entries.base import Entry
from tensordict._entries.rows import Rows
from tensordict._entries.walks import Slot
from tensordict._errors import ShapeError
from tensordict._keys import show
from tensordict._plan.index import Index
from tensordict._typing import Array, Path
from tensordict.backend._base import Backend
from tensordict.backend._mapping import LOSING_WRITES
from tensordict.backend._registry import backend_of, find_backend, host_backend


def _checked(backend: Backend, arrays: list[Array], values: list[Any]) -> list[Array]:
    backend.check_write(arrays, values)
    return arrays


def paths_at(root: Node, slots: list[Slot]) -> list[Path]:
    """Find the key path of each slot. That takes a pass of its own, so only errors do it."""
    paths = {(id(holder), key): path for path, holder, key in root._locate((), batched=False)}
    return [paths.get((id(holder), key), (key,)) for holder, key in slots]


class Staged:
    """Values that have been checked against their entries, and wait to be written at one index.

    One write can need several indices, as in a lazy stack. Each further index is a stage of its
    own in `_others`, and `commit` checks all the stages before it writes any.

    Args:
        root: The container that is written.
        index: Where to write in each entry.
        add: Add to the arrays instead.

    Attributes:
        reached: The root, or those of its members that are written.
    """

    _has_objects = False
    _has_views = False
    _additions: list[Callable[[], None]] | None = None
    _backend: Backend | None = None
    """After `_check`, the backend of all the targets, if they are all arrays and none a view."""

    def __init__(self, root: Node, index: Index, add: bool) -> None:
        self.root = root
        self.reached = [root]
        self.index = index
        self.add = add
        self._slots: list[Slot] = []
        self._targets: list[Any] = []
        self._values: list[Any] = []
        self._others: list[Staged] = []

    def _stage(self, holder: Entry, key: str, value: Any) -> None:
        self._slots.append((holder, key))
        self._targets.append(holder._data[key])
        self._values.append(value)
        if holder._origin is not None:
            self._has_views = True

    def stage_rows(self, holder: Entry, key: str, value: Any) -> None:
        """Have `commit` pass a checked value to `_write` of the entry at `key`."""
        self._has_objects = True
        self._stage(holder, key, value)

    def after_checks(self, add: Callable[[], None]) -> None:
        """Have `commit` call a function that adds a key, once it has checked all the writes."""
        self._additions = self._additions or []
        self._additions.append(add)

    def _add_keys(self) -> None:
        # The functions refer to this stage, and that cycle would keep its arrays alive.
        additions, self._additions = self._additions, None
        for add in additions or []:
            with_write_lock(add)
        for other in self._others:
            other._add_keys()

    def _check(self) -> bool:
        """Raise if a write would fail. Return whether the arrays have several backends."""
        slots, values = self._slots, self._values
        arrays = self._targets
        if self._has_views:
            arrays = destinations(slots)
            if (stale := resized_part(slots)) is not None:
                raise ShapeError(
                    f"Cannot write into {show(paths_at(self.root, [stale])[0])} of this row: the "
                    "row has changed shape in the nested tensor since you indexed it. "
                    "Index the container again, and write into the new row."
                )
        if self._has_objects:
            places = [place for place, entry in enumerate(arrays) if not isinstance(entry, Rows)]
            arrays, slots, values = rows_at((arrays, slots, values), places)
        backend = sole_backend(arrays)
        run_on(backend, _checked, lambda: paths_at(self.root, slots), arrays, values)
        if not self._has_objects and not self._has_views:
            self._backend = backend
        return backend is None and bool(arrays)

    def _path_at(self, place: int) -> Path:
        return paths_at(self.root, [self._slots[place]])[0]

    def _unshare(self) -> None:
        """Copy the immutable targets that are also used elsewhere, so that they can be donated."""
        if all(backend.mutable for backend in self.root._backends()):
            return  # A compiler would tie its code to the arrays whose `id` is taken.
        uses = Counter([id(array) for array in self.root._models([]) + self._values])
        for holder, key in self._slots:
            target = holder._data[key]
            if isinstance(target, Rows):
                holder._data[key] = target._for_donation(uses)
            elif uses[id(target)] > 1 and not backend_of(target).mutable:
                (holder._data[key],) = backend_of(target).copy([target])

    def _isolate(self) -> None:
        """Copy the values: they may be views of what another stage or backend writes first."""
        for place, value in enumerate(self._values):
            backend = find_backend(value)
            if backend is not None and backend.mutable:
                (self._values[place],) = backend.copy([value])

    def _isolate_from_files(self) -> None:
        """Copy the values that are views of entries on disk, which are written one by one."""
        entries = [
            each for each in self._targets if isinstance(each, Rows) and not each._is_in_memory
        ]
        mapped = [array for entry in entries for array in entry._mapped_arrays()]
        if mapped:
            self._values = host_backend().independent(mapped, self._values)

    def _stages(self) -> list["Staged"]:
        """Return this stage and its `_others`, without the ones that have nothing to write."""
        stages = [self] if self._slots else []
        for other in self._others:
            stages += other._stages()
        return stages

    def _prepare(self, non_blocking: bool, is_alone: bool) -> None:
        """Do all that may fail, and change no entry."""
        index = self.index
        is_mixed = self._check()
        if self._has_objects:
            check_rows_stay_whole(self._targets, self._path_at)
        if LOSING_WRITES:
            warn_if_lost(self._targets)
        if is_mixed or not is_alone:
            self._isolate()
        elif self._has_objects:
            self._isolate_from_files()
        if index.arrays or non_blocking:
            self._values = ready_values(
                self._backend, self._targets, self._values, index, self.add, non_blocking
            )

    def commit(self, non_blocking: bool = False, donate: bool = False) -> None:
        """Carry out the writes."""
        stages, replaces = self._stages(), False
        for stage in stages:
            stage._prepare(non_blocking, is_alone=len(stages) == 1)
            replaces = replaces or stage._backend is None or not stage._backend.mutable
        if self._additions or self._others:
            self._add_keys()
        if replaces:
            with_write_lock(self._replace, stages, donate)
        else:
            for stage in stages:
                stage._write(in_place=True, donate=donate and stage is self)

    def _replace(self, stages: list["Staged"], donate: bool) -> None:
        """Carry out the writes, when some of them replace an entry instead of changing it."""
        # Strings and ragged rows are changed in place only if the container's arrays are too.
        # Otherwise a container that shares them would see new strings with its old arrays.
        has_objects = any(stage._has_objects for stage in stages)
        in_place = not has_objects or all(
            b.mutable for node in self.reached for b in node._backends()
        )
        writes: list[Write] = []
        for stage in stages:
            if stage._has_objects:
                writes += stage._take_fallible()
        if writes:
            rest = [stage for stage in stages if stage._slots]
            write_or_undo(writes, partial(self._replace_all, rest, in_place, donate))
        else:
            self._replace_all(stages, in_place, donate)

    def _take_fallible(self) -> list[Write]:
        """Remove the writes that can fail although they have been checked, and return them."""
        writes = []
        for place in reversed(range(len(self._slots))):
            target = self._targets[place]
            if isinstance(target, Rows) and target._writes_files:
                writes.append((target, self.index, self._values[place]))
                del self._slots[place], self._targets[place], self._values[place]
        return writes[::-1]

    def _replace_all(self, stages: list["Staged"], in_place: bool, donate: bool) -> None:
        for stage in stages:
            if donate and stage is self:
                self._unshare()
            # Another stage or thread may have replaced a target by now.
            stage._targets = [holder._data[key] for holder, key in stage._slots]
            stage._write(in_place, donate and stage is self)

    def _write(self, in_place: bool, donate: bool) -> None:
        index, values, add = self.index, self._values, self.add
        if self._backend is not None:
            results = self._backend.write(self._targets, index, values, add=add, donate=donate)
            if results is not self._targets:
                rebind(self._slots, self._targets, results)
            return
        # Views may overlap, and each is written back whole, so it must see the writes before it.
        routes = places_by_route(self._slots) if self._has_views else [range(len(values))]
        if len(routes) > 1:
            self._isolate()
        for places in routes:
            own = [values[place] for place in places]
            change = partial(
                write, index=index, values=own, in_place=in_place, add=add, donate=donate
            )
            modify([self._slots[place] for place in places], change, in_place)
