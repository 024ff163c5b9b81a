"""Carrying out checked writes, all of them or none."""

from collections import Counter
from typing import Any

from tensordict._core.dispatch import run, sole_backend
from tensordict._core.node import Node
from tensordict._core.plain import paired, refill
from tensordict._core.repeats import last_occurrences, with_last_values
from tensordict._core.views import Slot, destinations, modify, write
from tensordict._entries.base import Entry
from tensordict._entries.rows import Rows, read_unless_beside
from tensordict._keys import ENTRY_FAULTS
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


def write_plain(node: Node, index: Index, source: Node) -> bool:
    """Write rows that match the arrays exactly, or else do nothing and return False."""
    targets: list[Array] = []
    values: list[Array] = []
    if node._origin is not None or source._shape != index.shape or index.is_unread:
        return False
    kind = paired(node, source, targets, values)
    backend = BY_TYPE.get(kind)
    if backend is None or (index.arrays and last_occurrences(index) is not None):
        return False
    whole = part = None  # The last shapes that matched.
    for target, value in zip(targets, values):
        if target.dtype != value.dtype:
            return False
        if target.shape != whole or value.shape != part:
            whole, part = target.shape, value.shape
            if part != index.shape + whole[index.ndim :]:
                return False
    if backend.mutable:
        return backend.try_write(targets, index, values)
    try:
        backend.check_writable(targets)
        results = backend.write(targets, index, values)
    except ENTRY_FAULTS:
        return False
    refill(node, iter(results), kind)
    return True


class Staged:
    """Values that are ready to be written at one index.

    Args:
        root: The container that is written.
        index: Where to write in each entry.
        add: Add to the arrays instead.
    """

    def __init__(self, root: Node, index: Index, add: bool) -> None:
        self.root = root
        self.index = index
        self.add = add
        self._slots: list[Slot] = []
        self._values: list[Any] = []
        self._paths: list[Path] = []
        self._has_objects = False
        self._others: list[Staged] = []

    def _stage(self, holder: Entry, path: Path, value: Any, key: str | None = None) -> None:
        self._slots.append((holder, key or path[-1]))
        self._values.append(value)
        self._paths.append(path)

    def _check(self) -> list[Array]:
        """Raise if a write would fail, and return the arrays that the writes end up in."""
        arrays, paths, values = destinations(self._slots), self._paths, self._values
        if self._has_objects:
            places = [place for place, entry in enumerate(arrays) if not isinstance(entry, Rows)]
            arrays, paths, values = ([c[p] for p in places] for c in (arrays, paths, values))
        check_writable(arrays, lambda: paths, values)
        return arrays

    def _send_ahead(self) -> None:
        """Start moving the values to their targets' devices, without waiting."""
        for place, ((holder, key), value) in enumerate(zip(self._slots, self._values)):
            backend = find_backend(value)
            device = backend and backend.device_of(holder._data[key])
            # The host does not wait for a copy that it receives, and would write what is not there.
            if backend and device is not None and backend.is_on_accelerator(holder._data[key]):
                (self._values[place],) = backend.to_device([value], device, True)

    def _settle_repeats(self) -> None:
        """Make the last value win where the index repeats a row."""
        index = self.index
        last = last_occurrences(index)
        if last is None:
            return
        for place, (holder, key) in enumerate(self._slots):
            value = self._values[place]
            if find_backend(value) is not None:
                region = index._shape_for(tuple(holder._data[key].shape))
                self._values[place] = with_last_values(value, region, index.at, last)

    def _settle_unread(self) -> None:
        """Prepare an index that was left on an accelerator."""
        index = self.index
        targets = [holder._data[key] for holder, key in self._slots]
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
        return [self, *[stage for other in self._others for stage in other._stages()]]

    def commit(self, non_blocking: bool = False, donate: bool = False) -> None:
        """Carry out the writes."""
        stages = [stage for stage in self._stages() if stage._slots] if self._others else [self]
        for stage in stages:
            arrays = stage._check()
            if len(stages) > 1 or (arrays and sole_backend(arrays) is None):
                stage._isolate()
            if non_blocking:
                stage._send_ahead()
            if stage.index.is_unread:
                stage._settle_unread()
            if stage.index.arrays and not stage.add:
                stage._settle_repeats()
        # Rows must be shared with other containers exactly when the arrays beside them are.
        has_objects = any(stage._has_objects for stage in stages)
        in_place = not has_objects or all(backend.mutable for backend in self.root._backends())
        for stage in stages:
            stage._write(in_place, donate and stage is self)

    def _write(self, in_place: bool, donate: bool) -> None:
        if donate:
            self._unshare()

        def change(old: list[Any]) -> list[Any]:
            return write(old, self.index, self._values, in_place, add=self.add, donate=donate)

        modify(self._slots, change, in_place)
