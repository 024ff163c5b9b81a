"""The buffers of a fused container, and the entries that are made from them on first use."""

import weakref
from collections.abc import Callable, Iterator
from operator import is_
from typing import Any, ClassVar

from tensordict._core.dispatch import dispatch
from tensordict._core.node import Node
from tensordict._core.turns import in_turn
from tensordict._core.views import keep_places
from tensordict._entries.holding import Deferred, Holding
from tensordict._errors import EntryError
from tensordict._fusion.layout import Layout, Level
from tensordict._keys import show
from tensordict._typing import Array
from tensordict.backend._base import Backend
from tensordict.backend._columns import Groups
from tensordict.backend._registry import BY_TYPE, backend_of, find_backend


def _split(backend: Backend, buffers: list[Array], groups: list[Groups]) -> list[list[Array]]:
    return backend.split_columns(buffers, groups)


class Buffers:
    """The arrays of a `Layout`. Containers that share them share their columns too.

    Attributes:
        columns: For each buffer, the arrays that users get. None until one is needed.
        in_order: The same, in one list.
        holding_class: The holding of a container that has some of those. Its module sets it.
    """

    columns: list[list[Array]] | None = None
    in_order: list[Array]
    holding_class: ClassVar[Callable[["Buffers"], Holding]]

    def __init__(self, layout: Layout, arrays: list[Array]) -> None:
        self.layout = layout
        self.arrays = arrays

    def borrowed(self) -> Holding:
        """Return the holding for a container that has some of the columns."""
        return Buffers.holding_class(self)

    def keep(self, columns: list[list[Array]]) -> None:
        """Remember the arrays that each buffer stands for."""
        self.in_order = columns[0] if len(columns) == 1 else [x for own in columns for x in own]
        self.columns = columns

    def made(self) -> list[Array]:
        """Return `in_order`, and make the columns if they are not there yet."""
        if self.columns is None:
            self._check_widths()
            self.keep(dispatch(_split, self.arrays, self.layout.groups))
        return self.in_order

    def _check_widths(self) -> None:
        for array, buffer in zip(self.arrays, self.layout.buffers):
            if not _is_array(array) or array.shape[-1:] != (buffer.width,):
                raise EntryError(
                    f"Cannot read {show(buffer.paths[0])}: its buffer was replaced by a leaf that "
                    f"is not an array whose last dimension has size {buffer.width}. To map a "
                    "function over the entries, fuse without leaves='buffers'."
                )

    def are_traced(self) -> bool:
        """Tell whether a transform is tracing a buffer that columns can be made from."""
        for array, buffer in zip(self.arrays, self.layout.buffers):
            backend = BY_TYPE.get(type(array)) or find_backend(array)
            if backend is None or backend.is_concrete(array):
                continue
            return _is_array(array) and array.shape[-1:] == (buffer.width,)
        return False

    def stand_for_columns(self) -> bool:
        """Tell whether computing on the buffers does all that computing on the columns would."""
        for array, own in zip(self.arrays, self.columns or ()):
            if not backend_of(array).stands_for_columns(array, own):
                return False
        return True


def _is_array(value: Any) -> bool:
    return type(value) in BY_TYPE or find_backend(value) is not None


def state_of(node: Node) -> tuple[Any, ...]:
    """Return all that a layout or a stored form records of a container, beside its entries."""
    return node._shape, node._names, node._device, node._backend, type(node)


class Entries(Deferred):
    """The entries of one level.

    It is the `_data` of its container until it has made them, and then puts a dict in its place.
    From there on it only remembers what it has put into that dict.

    Attributes:
        stored: The level's container in the stored form, or else the nearest above it.
        beside: The riders and the nested containers, once one was needed.
        nested: Each of those containers, with its own `Entries` and its `state_of`.
        made: The dict.
        seen: The values that were put into it.
    """

    beside: dict[str, Any] | None = None
    nested: dict[str, tuple[Node, "Entries", tuple[Any, ...]]]
    made: dict[str, Any] | None = None
    seen: list[Any]
    owner: "weakref.ref[Node]"  # A cycle would keep the buffers alive until a collection.

    def __init__(self, level: Level, buffers: Buffers, stored: Node) -> None:
        self.level = level
        self.buffers = buffers
        self.stored = stored

    # Making the entries.

    def _open(self) -> dict[str, Any]:
        if self.beside is None:
            level, stored = self.level, self.stored
            self.nested = {key: self._new_child(key, own) for key, own in level.children.items()}
            self.beside = {key: stored._data[key] for key in level.riders}
            for key, (child, _, _) in self.nested.items():
                self.beside[key] = child
        return self.beside

    def _new_child(self, key: str, level: Level) -> tuple[Node, "Entries", tuple[Any, ...]]:
        model = self.stored._data[key] if level.is_stored else self.stored
        if level.extra and not level.is_stored:
            names = model._names and model._names + (None,) * len(level.extra)
            model = model._plain({}, model._shape + level.extra, names)
        entries: Any = Entries(level, self.buffers, model)
        cls = None if level.is_stored else Node._plain_class
        child = model._derive(entries, model._shape, model._names, cls)
        child._holding, entries.owner = self.buffers.borrowed(), weakref.ref(child)
        return child, entries, state_of(child)

    def _make(self) -> dict[str, Any]:
        if self.made is not None:
            return self.made
        level = self.level
        made = dict.fromkeys(level.keys)
        if level.columns:
            columns = self.buffers.made()
            made.update(zip(level.columns, [columns[place] for place in level.places]))
        made.update(self._open())
        self.adopt(made)
        return made

    def adopt(self, made: dict[str, Any]) -> None:
        """Take a dict that holds the level's entries, and give it to the container."""
        self.seen, self.made = [*made.values()], made
        node = self.owner()
        if node is None:
            return
        if node._data is self:  # type: ignore[comparison-overlap]
            node._data = made
        for key in self.level.firsts:
            if not backend_of(made[key]).mutable:  # A write will then store another array.
                keep_places(node, self.level.columns)
                break

    def entries(self) -> dict[str, Any]:
        """Return the dict, and make it if it is not there yet."""
        return in_turn(self._make) if self.made is None else self.made

    def make_all(self) -> None:
        """Make the entries at every depth."""
        self.entries()
        for _, entries, _ in self.nested.values():
            entries.make_all()

    def sketch(self) -> dict[str, Any]:
        if self.made is not None or self.buffers.columns is not None:
            return self.entries()
        arrays = self.buffers.arrays
        stand_ins = {key: arrays[number] for key, number in self.level.firsts.items()}
        if not self.level.riders and not self.level.children:
            return stand_ins
        return {**stand_ins, **(in_turn(self._open) if self.beside is None else self.beside)}

    # Following changes.

    def are_unchanged(self, node: Node) -> bool:
        """Tell whether a container holds exactly what was put into it, at every depth."""
        data: Any = node._data
        made = self.made
        if made is None:
            if data is not self:
                return False
            if self.beside is None:
                return True
        else:
            is_same = (data is made or data is self) and (*made,) == self.level.keys
            if not is_same or not all(map(is_, made.values(), self.seen)):
                return False
        for child, entries, state in self.nested.values():
            if state_of(child) != state or not entries.are_unchanged(child):
                return False
        return True

    def renewed(self, node: Node, buffers: Buffers) -> "Entries":
        """Have a container take its entries again, after a write replaced some stored ones."""
        fresh: Any = Entries(self.level, buffers, self.stored)
        fresh.owner = weakref.ref(node)
        if self.beside is not None:  # Users may hold the nested containers, so those stay.
            fresh.beside = {**self.beside, **{k: self.stored._data[k] for k in self.level.riders}}
            fresh.nested = {}
            for key, (child, entries, state) in self.nested.items():
                fresh.nested[key] = (child, entries.renewed(child, buffers), state)
                child._holding = buffers.borrowed()
        node._data = fresh
        if self.made is not None:
            self._pass_on_edits(self.made, fresh)
        return fresh  # type: ignore[no-any-return]

    def _pass_on_edits(self, made: dict[str, Any], fresh: "Entries") -> None:
        """Repeat what another thread has set or removed during the write."""
        seen = dict(zip(self.level.keys, self.seen))
        for key in seen.keys() - made.keys():
            del fresh[key]
        for key, entry in [*made.items()]:
            if seen.get(key) is not entry:
                fresh[key] = entry

    # The mapping. Keys, riders and nested containers are known without making an array.

    def __getitem__(self, key: str) -> Any:
        level = self.level
        if self.made is None and level.columns and (key in level.children or key in level.riders):
            return in_turn(self._open)[key]
        return self.entries()[key]

    def __contains__(self, key: object) -> bool:
        return key in (self.level.key_set if self.made is None else self.made)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401  This is that method.

    def __iter__(self) -> Iterator[str]:
        return iter(self.level.keys if self.made is None else self.made)

    def __len__(self) -> int:
        return len(self.level.keys if self.made is None else self.made)

    def __setitem__(self, key: str, entry: Any) -> None:
        self.entries()[key] = entry

    def __delitem__(self, key: str) -> None:
        del self.entries()[key]

    def items(self) -> Any:
        return self.entries().items()

    def values(self) -> Any:
        return self.entries().values()

    def copy(self) -> dict[str, Any]:
        """Return a new dict of the entries."""
        return self.entries().copy()
