"""Carrying out checked writes, all of them or none."""

from collections import Counter
from typing import Any

from tensordict._core.dispatch import dispatch, run, sole_backend
from tensordict._core.node import Node
from tensordict._core.repeats import last_occurrences, with_last_values
from tensordict._core.views import destinations, modify, rebind, write
from tensordict._entries.base import Entry
from tensordict._entries.rows import Rows, read_unless_beside
from tensordict._entries.walks import Slot
from tensordict._plan.index import Index
from tensordict._typing import Array, Path
from tensordict.backend._base import Backend
from tensordict.backend._registry import BY_TYPE, backend_of, find_backend


def _checked(backend: Backend, arrays: list[Array], values: list[Any] | None) -> list[Array]:
    if values is None:
        backend.check_writable(arrays)
    else:
        backend.check_write(arrays, values)
    return arrays


def check_writable(arrays: list[Array], paths: Any, values: list[Any] | None = None) -> None:
    """Raise, naming the entry, if one of the arrays cannot be written, or not with its value."""
    run(_checked, paths, arrays, values)


def paths_at(root: Node, slots: list[Slot]) -> list[Path]:
    """Find the key path of each slot. That takes a pass of its own, so only errors do it."""
    paths = {(id(holder), key): path for path, holder, key in root._locate((), batched=False)}
    return [paths.get((id(holder), key), (key,)) for holder, key in slots]


class Staged:
    """Values that are ready to be written at one index.

    Args:
        root: The container that is written.
        index: Where to write in each entry.
        add: Add to the arrays instead.
    """

    _has_objects = False
    _has_views = False

    def __init__(self, root: Node, index: Index, add: bool) -> None:
        self.root = root
        self.index = index
        self.add = add
        self._slots: list[Slot] = []
        self._values: list[Any] = []
        self._others: list[Staged] = []

    def _stage(self, holder: Entry, key: str, value: Any) -> None:
        self._slots.append((holder, key))
        self._values.append(value)
        if holder._origin is not None:
            self._has_views = True

    def stage_rows(self, holder: Entry, key: str, value: Any) -> None:
        """Have `commit` pass a checked value to `_write` of the entry at `key`."""
        self._has_objects = True
        self._stage(holder, key, value)

    def _targets(self) -> list[Any]:
        return [holder._data[key] for holder, key in self._slots]

    def _check(self, targets: list[Any]) -> None:
        """Raise if a write would fail."""
        slots, values = self._slots, self._values
        arrays = destinations(slots) if self._has_views else targets
        if self._has_objects:
            places = [place for place, entry in enumerate(arrays) if not isinstance(entry, Rows)]
            arrays, slots, values = ([c[p] for p in places] for c in (arrays, slots, values))
        check_writable(arrays, lambda: paths_at(self.root, slots), values)
        if arrays and sole_backend(arrays) is None:
            self._isolate()

    def _send_ahead(self) -> None:
        """Start moving the values to their targets' devices, without waiting."""
        for place, ((holder, key), value) in enumerate(zip(self._slots, self._values)):
            backend = find_backend(value)
            device = backend and backend.device_of(holder._data[key])
            # The host does not wait for a copy that it receives, and would write what is not there.
            if backend and device is not None and backend.is_on_accelerator(holder._data[key]):
                (self._values[place],) = backend.to_device([value], device, True)

    def _settle_repeats(self, targets: list[Any]) -> None:
        """Make the last value win where the index repeats a row."""
        index, values = self.index, self._values
        # Numbers are the same for every row, and non-tensor and nested entries settle their own.
        places = [place for place, value in enumerate(values) if type(value) in BY_TYPE]
        arrays, written = [values[p] for p in places], [targets[p] for p in places]
        if not arrays:
            return
        if BY_TYPE.keys() >= set(map(type, written)):
            backend = sole_backend(written)
            if backend is not None and backend.keeps_last_value(written, index, arrays):
                return
        last = last_occurrences(index)
        if last is None:
            return
        regions = [index._shape_for(tuple(target.shape)) for target in written]
        for place, value in zip(
            places, dispatch(with_last_values, arrays, regions, index.at, last)
        ):
            values[place] = value

    def _settle_unread(self, targets: list[Any]) -> None:
        """Prepare an index that was left on an accelerator."""
        index = self.index
        read_unless_beside(index, [x for x in targets + self._values if find_backend(x)])
        # The index may be one of the entries that are about to change.
        index.arrays = tuple([backend_of(rows).copy([rows])[0] for rows in index.arrays])

    def _unshare(self) -> None:
        """Copy the immutable targets that are needed elsewhere, so that they can be given away."""
        uses = Counter([id(array) for array in self.root._models([]) + self._values])
        for holder, key in self._slots:
            target = holder._data[key]
            if uses[id(target)] > 1 and not backend_of(target).mutable:
                (holder._data[key],) = backend_of(target).copy([target])

    def _isolate(self) -> None:
        """Copy the values: they may be views of what another stage or backend writes first."""
        for place, value in enumerate(self._values):
            backend = find_backend(value)
            if backend is not None and backend.mutable:
                (self._values[place],) = backend.copy([value])

    def _stages(self) -> list["Staged"]:
        """Return this stage and those beside it, without the ones that have nothing to write."""
        stages = [self] if self._slots else []
        for other in self._others:
            stages += other._stages()
        return stages

    def _prepare(self, non_blocking: bool) -> None:
        """Do all that may fail, and change no entry."""
        index, targets = self.index, self._targets()
        self._check(targets)
        if non_blocking:
            self._send_ahead()
        if index.is_unread:
            self._settle_unread(targets)
        if index.arrays and not self.add:
            self._settle_repeats(targets)

    def commit(self, non_blocking: bool = False, donate: bool = False) -> None:
        """Carry out the writes."""
        stages, has_objects = self._stages(), False
        for stage in stages:
            stage._prepare(non_blocking)
            if len(stages) > 1:
                stage._isolate()
            has_objects = has_objects or stage._has_objects
        # Rows must be shared with other containers exactly when the arrays beside them are.
        in_place = not has_objects or all(backend.mutable for backend in self.root._backends())
        for stage in stages:
            stage._write(in_place, donate and stage is self)

    def _write(self, in_place: bool, donate: bool) -> None:
        if donate:
            self._unshare()

        def change(old: list[Any]) -> list[Any]:
            return write(old, self.index, self._values, in_place, add=self.add, donate=donate)

        if self._has_views:
            modify(self._slots, change, in_place)
        else:
            targets = self._targets()
            rebind(self._slots, targets, change(targets))
