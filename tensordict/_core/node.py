"""The state of a container: entries, batch size, names, placement and lock."""

import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tensordict._core.properties import use_settable_properties
from tensordict._entries.base import (
    Entry,
    Targets,
    cannot_write,
    different_kinds,
    loaded,
    outline_of,
)
from tensordict._entries.facts import Facts, total_size
from tensordict._entries.lists import is_number
from tensordict._entries.outline import Outline
from tensordict._entries.schema import DescribeWalk, Level, Stack, class_name
from tensordict._entries.walks import MapWalk, WriteWalk, ZipWalk
from tensordict._errors import BackendError, DataLossError, EntryError, LockedError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key, missing_key, show, through_leaf
from tensordict._plan.dims import compact, resized
from tensordict._plan.index import Selections
from tensordict._typing import Array, Names, Path, Shape
from tensordict.backend._base import Backend
from tensordict.backend._default import fallback_backend
from tensordict.backend._devices import Device
from tensordict.backend._registry import BY_TYPE, find_backend
from tensordict.backend._transfer import with_rank

if TYPE_CHECKING:
    from tensordict._containers.dense import TensorDict
    from tensordict._containers.lazy import LazyStackedTensorDict
    from tensordict._containers.persistent import PersistentTensorDict
    from tensordict._core.edit import Edit
    from tensordict._core.write import Writer


class Node(Entry):
    """A container without its methods.

    Most attributes keep their class-level default, so that making a node is cheap.

    Attributes:
        _plain_class: `TensorDict`. The core creates the public classes, which are defined above
            it, so each sets its hook here.
        _stack_class: `LazyStackedTensorDict`.
        _persistent_class: `PersistentTensorDict`.
        _ragged_batch: The function that builds a container for a batch size with a -1.
        _dense_class: For a lazy stack of typed records or a record in a file, the records' class.
        _on_exit: Called with this container when a `with` block on it ends.
        _names: The dimension names, or None if no dimension has one.
        _device: The device that new entries are moved to, or None.
        _backend: The backend that new entries are converted to, or None.
        _lockers: The locked containers that hold this one.
        _level: How deeply this container is nested in others, to enforce `MAX_DEPTH`.
        _links: For each key, a token that is shared with the views and the parent whose entries
            stand for the same memory. See `_core/views.py`.
        _location: The store or the shared memory that the entries were put in.
        _structure: The structure that `pytree.unflatten` built this container from.
        _has_batch: False if `pytree.unflatten` was given placeholders that have no shape.
        _members: The containers that a lazy stack is made of. None for any other container.
        _stack_dim: The batch dimension along which the members are stacked.
    """

    if TYPE_CHECKING:  # `typing.get_type_hints` could not resolve these names.
        _plain_class: ClassVar[type[TensorDict]]
        _stack_class: ClassVar[type[LazyStackedTensorDict]]
        _persistent_class: ClassVar[type[PersistentTensorDict]]
        _ragged_batch: ClassVar[Any]

    _kind_name = "a container"
    _takes_numbers = True
    _is_non_tensor: ClassVar[bool] = False
    _is_record: ClassVar[bool] = False
    _is_replaced_whole: ClassVar[bool] = False
    """Whether `update` stores this container in place of a nested one, instead of merging it."""
    _keys_are_stored: ClassVar[bool] = False
    """Whether setting a key changes a file."""
    _is_attrs: ClassVar[bool] = False
    _dense_class: ClassVar[Any] = None
    _on_exit: Callable[[Any], object] | None = None

    _names: Names | None = None
    _device: Device | None = None
    _backend: Backend | None = None
    _locked = False
    _lockers: tuple["weakref.ref[Node]", ...] = ()
    _level = 0
    _links: dict[str, object] | None = None
    _location: Any = None
    _structure: Any = None
    _has_batch = True
    _members: list["Node"] | None = None
    _stack_dim = 0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        use_settable_properties(cls)

    def _derive(
        self, data: dict[str, Any], shape: Shape, names: Names | None, cls: Any = None
    ) -> Self:
        """Make an unlocked container with this one's class and placement, checking nothing."""
        node: Self = object.__new__(cls or type(self))
        node._data = data
        node._shape = shape
        if names is not None:
            node._names = names
        if self._device is not None:
            node._device = self._device
        if self._backend is not None:
            node._backend = self._backend
        return node

    def _plain(
        self, data: dict[str, Any], shape: Shape, names: Names | None = None
    ) -> "TensorDict":
        """Like `_derive`, for a `TensorDict` whatever this container's class is."""
        return self._derive(data, shape, names, Node._plain_class)  # type: ignore[return-value]

    def _child(self) -> "TensorDict":
        """Make an empty container to nest in this one."""
        return self._plain({}, self._shape, self._names)

    def _class_of_stack(self, members: list["Node"]) -> type["LazyStackedTensorDict"]:
        """Return the class for a lazy stack of `members`, the first of which is this container."""
        return Node._stack_class

    def _shallow(self) -> Self:
        data = {**self._data}
        for key, value in data.items():
            if type(value) not in BY_TYPE and isinstance(value, Entry):
                data[key] = value._shallow()
        result = self._derive(data, self._shape, self._names)
        self._holding.lend(result)
        return result

    def _restacked(self, members: list[Any]) -> Self:
        """Make a lazy stack like this one, which must be one, of other members."""
        raise NotImplementedError

    def _dense(self) -> Self:
        """Return the container with its lazy stacks really stacked, and nothing left on disk."""
        if self._is_dense():
            return self
        data = {k: v._dense() if isinstance(v, Node) else loaded(v) for k, v in self._data.items()}
        return self._derive(data, self._shape, self._names)

    def _dense_if_lazy(self) -> Self:
        """Return a container that holds its entries itself. Nested ones may still be lazy."""
        return self

    def _is_dense(self) -> bool:
        for value in self._sketch().values():
            if type(value) in BY_TYPE:
                continue
            if isinstance(value, Entry) and not value._is_dense():
                return False
        return True

    def _has_stacks(self) -> bool:
        """Tell whether this container, or one in it, is a lazy stack."""
        return any(child._has_stacks() for _, child in self._children())

    def _memberwise(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(self, *args)`, or for a lazy stack the stack of that for each member.

        So `function` only ever sees a container that holds its entries itself.
        """
        return function(self, *args)

    def _is_like(self, other: "Node") -> bool:
        """Tell whether both containers are lazy stacks, or neither is."""
        return (self._members is None) == (other._members is None)

    def _spread(self, operand: Array, found: list[Array], unbatched: Array | None = None) -> None:
        shaped, own_ndim = operand, operand.ndim  # Consecutive entries of one rank share a view.
        for key, value in self._data.items():
            if not isinstance(value, Entry):
                if own_ndim and shaped.ndim != value.ndim:
                    shaped = with_rank(operand, own_ndim, value.ndim)
                found.append(shaped)
                continue
            try:
                value._spread(operand, found, unbatched)
            except EntryError as error:
                raise at_key(error, (key,)) from None

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Self:
        data = {**self._data}  # Replacing values takes half as long as inserting them.
        for key, value in data.items():
            if type(value) in BY_TYPE or not isinstance(value, Entry):
                data[key] = next(arrays)
            else:
                data[key] = value._mapped(arrays, share)
        return self._derive(data, self._shape, self._names)

    def _first_model(self) -> Array | None:
        for value in self._sketch().values():
            if type(value) in BY_TYPE or not isinstance(value, Entry):
                return value
            model = value._first_model()
            if model is not None:
                return model
        return None

    def _pair(self, other: Any, walk: ZipWalk, holder: "Node", ndim: int, path: Path) -> None:
        if not isinstance(other, Node):
            raise different_kinds(path, self, other)
        walk.containers(self, other._dense_if_lazy(), path)

    def _collect_targets(self, targets: Targets) -> None:
        if self._origin is not None:
            targets.has_views = True
        arrays = targets.arrays
        for value in self._data.values():
            if type(value) in BY_TYPE or not isinstance(value, Entry):
                arrays.append(value)
            else:
                value._collect_targets(targets)

    def _receive(
        self, value: Any, walk: WriteWalk, holder: "Node", path: Path, aligned: bool
    ) -> None:
        holder._check_child(path, self)
        if aligned and not isinstance(value, (Node, Mapping)) and not is_number(value):
            raise cannot_write(path, self, value)
        walk.write(self, value, path)

    def _write_parts(self, value: Any, writer: "Writer", path: Path) -> None:
        """Hand `writer` what holds this container's entries, each with its part of a value."""
        writer.into_dense(self, value, path)

    def _batched(self, found: list[Array]) -> list[Array]:
        for key, value in self._data.items():
            if type(value) in BY_TYPE or not isinstance(value, Entry):
                found.append(value)
            else:
                self._check_child((key,), value)
                value._batched(found)
        return found

    def _check_child(self, path: Path, child: Entry) -> None:
        """Raise if a nested container was given a batch size that does not start with ours.

        A container does not know its parents, so the assignment itself cannot check that.
        """
        if child._shape[: len(self._shape)] != self._shape and getattr(child, "_has_batch", True):
            raise ShapeError(
                f"The batch size of the nested {show(path)} was changed to {list(child._shape)}, "
                f"which does not start with its container's {list(self._shape)}. "
                "Change the batch size of the outer container instead."
            )

    def _walked(self, walk: MapWalk) -> Any:
        shape, data = self._shape, {**self._data}
        array_class, function = walk.array_class, walk.function
        for key, value in data.items():
            if type(value) is not array_class:
                if isinstance(value, Entry):
                    if value._shape != shape:
                        self._check_child((key,), value)
                    try:
                        data[key] = value._walked(walk)
                    except (EntryError, BackendError, DataLossError) as error:
                        raise at_key(error, (key,)) from None
                    continue
                walk.meet(value)
                array_class, function = walk.array_class, walk.function
            if function is not None:
                try:
                    data[key] = function(value)
                    continue
                except ENTRY_FAULTS:
                    pass  # It need not suit every dtype and device. See `Backend.indexer`.
            walk.deferred.append(value)
            walk.slots.append((data, key))
        if self._origin is not None:
            walk.met_views = True
        plan, names = walk.plan, self._names
        return self._derive(data, plan._shape_for(shape), names and plan._names_for(names))

    def _unbound(self, columns: Iterator[Any], plans: Selections) -> list[Any]:
        model = {**self._data}
        rows = [model.copy() for _ in range(plans.count)]
        for key, value in model.items():
            if type(value) in BY_TYPE or not isinstance(value, Entry):
                column = next(columns)
            else:
                try:
                    column = value._unbound(columns, plans)
                except (EntryError, BackendError, DataLossError) as error:
                    raise at_key(error, (key,)) from None
            for data, item in zip(rows, column):
                data[key] = item
        plan, names = plans.at(0), self._names
        shape, names = plan._shape_for(self._shape), names and plan._names_for(names)
        return [self._derive(data, shape, names) for data in rows]

    def _locate(self, path: Path, batched: bool) -> Iterator[tuple[Path, Entry, str]]:
        for key, value in self._data.items():
            if isinstance(value, Entry):
                yield from value._locate((*path, key), batched)
            else:
                yield (*path, key), self, key

    def _children(self) -> list[tuple[Path, "Node"]]:
        """Return the containers that this one holds, each with the path from here to it."""
        return [
            ((key,), value)
            for key, value in self._sketch().items()
            if type(value) not in BY_TYPE and isinstance(value, Node)
        ]

    def _contents(self) -> Collection[Any]:
        """Return what this container holds: its entries, or the members of a lazy stack."""
        return self._data.values()

    def _own_holders(self) -> list["Node"]:
        """Return the distinct containers in whose `_data` this one's keys really are."""
        return [self]

    def _holders(self, path: Path = ()) -> Iterator[tuple[Path, "Node"]]:
        """Like `_tree`, without the lazy stacks, whose entries are their members'."""
        yield path, self
        for step, child in self._children():
            yield from child._holders(path + step)

    def _clone_objects(self) -> None:
        for entry in self._contents():
            if type(entry) not in BY_TYPE and isinstance(entry, Entry):
                entry._clone_objects()

    def _check_read_exactly(self, path: Path) -> None:
        for inner, holder in self._holders(path):
            for key, entry in holder._data.items():
                if isinstance(entry, Entry) and not isinstance(entry, Node):
                    entry._check_read_exactly((*inner, key))

    def _settle_in_batch(self) -> None:
        """Check again the values that were stored before this container had batch dimensions."""

    def _holds_view(self) -> bool:
        """Tell whether a container in this one writes back to a parent."""
        for entry in [*self._sketch().values()]:  # Another thread may be adding a key.
            if isinstance(entry, Node) and (entry._origin is not None or entry._holds_view()):
                return True
        return False

    def _facts(self, facts_of: Callable[[Any], Facts]) -> Facts:
        return Facts(self._shape, "", "", total_size(list(map(facts_of, self._contents()))))

    def _outline(self) -> Outline:
        data = {**self._data}  # Another thread may be adding a key.
        entries = {key: outline_of(entry) for key, entry in data.items()}
        return Outline(self._shape, "", entries=entries)

    def _described(self, walk: DescribeWalk, path: Path) -> Level | Stack:
        data = {**self._data}  # Another thread may be adding a key.
        entries = {key: walk.inner(entry, self, (*path, key)) for key, entry in data.items()}
        return Level(self._shape, self._names, entries, *self._record_class(), self)

    def _record_class(self) -> tuple[str | None, Any]:
        """Return the stored name and the class of a typed record, or of a lazy stack's records."""
        cls = self._dense_class or type(self)
        return (class_name(cls), cls) if cls._is_record else (None, None)

    def _tree(self, path: Path = ()) -> Iterator[tuple[Path, "Node"]]:
        """Yield this container and all those in it, parents first."""
        yield path, self
        for step, child in self._children():
            yield from child._tree(path + step)

    # Looking up.

    def _find(self, path: Path) -> Any:
        """Return the stored entry at `path`, or None if there is none."""
        entry: Any = self
        for key in path:
            if not isinstance(entry, Node):
                return None
            entry = entry._data.get(key)
        return entry

    def _holder(self, path: Path, fix: str = "") -> "Node":
        """Return the container that holds the entry at `path`, or raise if it is missing."""
        node = entry = self
        for depth, key in enumerate(path):
            if not isinstance(entry, Node):
                raise through_leaf(path[:depth], path)
            node = entry
            if key not in node._data:
                raise missing_key(path[: depth + 1], node._data, fix)
            entry = node._data[key]
        return node

    def _exposed(self, entry: Any) -> Any:
        """Return a stored entry as `get` gives it."""
        return entry._as_value(self) if isinstance(entry, Entry) else entry

    def _class_of(self, entry: Any) -> type:
        """Return the class of `_exposed(entry)`, without stacking any array."""
        return entry._value_class(self) if isinstance(entry, Entry) else type(entry)

    def _unset(self) -> list[str]:
        """Return the fields of a typed record that are None, and so have no entry."""
        return []

    def _backends(self) -> list[Backend]:
        """Return the backends of the arrays, in order of appearance."""
        found: list[Backend] = []
        last = None
        for array in self._models([]):
            if type(array) is not last:
                last, backend = type(array), find_backend(array)
                if backend is not None and backend not in found:
                    found.append(backend)
        return found

    def _held_backends(self) -> list[Backend]:
        """Return the backends of the arrays, or the pinned one while there are none."""
        return self._backends() or ([] if self._backend is None else [self._backend])

    def _home(self) -> Backend:
        """Return the backend that Python numbers take in this container."""
        if self._backend is not None:
            return self._backend
        device = self._device
        if device is None:
            fallback = fallback_backend(numbers=True)
        else:
            fallback = device.backend or device.host_for(fallback_backend(numbers=True))
        if BY_TYPE.get(type(self._first_model())) is fallback:  # The rest cannot change that.
            return fallback
        backends = self._backends()
        return backends[0] if len(backends) == 1 else fallback

    # Changing.

    def _set_entry(self, edit: "Edit", path: Path, value: Any, prefix: Path) -> None:
        """Store a user's value at `path`. This container is at `prefix` in the root of `edit`."""
        edit.set_in_dense(self, path, value, prefix)

    def _bind(self, key: str, entry: Any) -> None:
        """Add or replace an entry, checking nothing."""
        self._data[key] = entry
        if self._links is not None:
            self._links.pop(key, None)

    def _unbind(self, key: str) -> None:
        """Remove an entry, checking nothing."""
        entry = self._data.pop(key)
        if self._links is not None:
            self._links.pop(key, None)
        if isinstance(entry, Node):
            for path, node in entry._tree():
                node._level = len(path)

    def _become(self, other: "Node") -> Self:
        """Take over the state of a container derived from this one, keeping nested identities."""
        self._check_unlocked((), nested=True)
        return self._take_state(other)

    def _take_state(self, other: "Node") -> Self:
        other = other._dense_if_lazy()
        for key in [key for key in self._data if key not in other._data]:
            self._unbind(key)
        for key, entry in other._data.items():
            current = self._data.get(key)
            if current is entry:
                continue
            if isinstance(current, Node) and isinstance(entry, Node) and current._is_like(entry):
                current._take_state(entry)
            else:
                self._bind(key, entry)
        self._shape, self._names = other._shape, other._names
        self._device, self._backend = other._device, other._backend
        other._holding.lend(self)
        self._holding.release(self)
        if self._location is not other._location:
            self._location = other._location
        return self

    def _rename(self, names: Names | None, ndim: int | None = None) -> None:
        """Name the first `ndim` dimensions, by default all, here and in the nested containers."""
        ndim = len(self._shape) if ndim is None else ndim
        lead, own = resized(names, ndim), resized(self._names, len(self._shape))[ndim:]
        self._names = compact([*lead, *[None if name in lead else name for name in own]])
        for _, child in self._children():
            child._rename(names, ndim)

    # Locking.

    def _check_unlocked(self, path: Path, nested: bool = False) -> None:
        """Raise if this container, which holds or is at `path`, or any in it is locked."""
        if self._locked:
            raise LockedError(
                f"Cannot modify locked TensorDict: {show(path)} cannot be added, removed or "
                "replaced. Write into existing entries with set_(), or call unlock_() first."
            )
        if nested:
            for step, child in self._children():
                child._check_unlocked(path + step, nested)

    def _lock(self) -> Self:
        self._locked = True
        for _, child in self._children():
            others = [ref for ref in child._lockers if ref() is not None and ref() is not self]
            child._lockers = (*others, weakref.ref(self))
            child._lock()
        return self

    def _unlock(self) -> None:
        tree = list(self._tree())
        for path, node in tree:
            for ref in node._lockers:
                holder = ref()
                if (
                    holder is not None
                    and holder._locked
                    and any(child is node for _, child in holder._children())
                    and not any(holder is member for _, member in tree)
                ):
                    raise LockedError(
                        f"Cannot unlock {show(path)}, which is part of another locked container. "
                        "Unlock the outer container first, or work on a copy()."
                    )
        for _, node in tree:
            node._locked = False
            if node._location is not None:
                node._location = None  # Its keys may now change, and differ from the store's.

    def _locked_like(self, source: "Node") -> Self:
        return self._lock() if source._locked else self
