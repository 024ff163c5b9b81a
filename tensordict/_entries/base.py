"""The protocol that lets an operation treat all entries alike."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tensordict._entries.facts import Facts
from tensordict._entries.holding import Deferred, Holding
from tensordict._entries.outline import OBJECT, Outline, array_outline
from tensordict._entries.schema import DescribeWalk, Item, Opaque
from tensordict._entries.walks import (
    CompareWalk,
    ExportWalk,
    FillWalk,
    MapWalk,
    ShardWalk,
    WriteWalk,
    ZipWalk,
)
from tensordict._errors import BackendError, EntryError
from tensordict._keys import show
from tensordict._plan.index import Selections
from tensordict._plan.shape import Plan
from tensordict._typing import Array, Path, Shape
from tensordict.backend._registry import BY_TYPE, backend_of, find_backend

if TYPE_CHECKING:
    from tensordict._core.node import Node


class Entry:
    """Anything that a container stores other than a plain array, containers included.

    Each kind of entry is a subclass. The walks of the core ask an entry to read, write, pair and
    join itself, whatever its kind. `tests/core/test_new_kind.py` defines a small one.

    Attributes:
        _data: The arrays and entries that this one holds.
        _shape: The leading dimensions that the entry shares with its container, and any more
            that it treats alike.
        _origin: For a view, the parent to write back to. See `_core/views.py`.
        _holding: How it holds its arrays. Work that treats all elements alike goes through that.
        _kind_name: What messages call it. Entries can be paired or joined if this is equal.
        _takes_numbers: Whether `td[index] = number` and `zero_` write into it.
        _acts_as_array: Whether `apply` calls its function on what `get` gives for it.
        _holds_objects: Whether users know it as non-tensor data.
        _has_rows: Whether it has something of its own for each element of the batch.
        _is_in_memory: Whether `_loaded` returns the entry itself.
    """

    __slots__ = ()

    _data: dict[str, Any]
    _shape: Shape
    _kind_name: ClassVar[str]
    _takes_numbers: ClassVar[bool] = False
    _acts_as_array: ClassVar[bool] = False
    _holds_objects: ClassVar[bool] = False
    _has_rows: ClassVar[bool] = True
    _is_in_memory: ClassVar[bool] = True
    _origin: Any = None
    _holding = Holding()

    # Element-wise work: `_arrays` flattens the entry, and `_mapped` rebuilds it.

    def _arrays(self, found: list[Array], spare: bool = False) -> list[Array]:
        """Append every array, for element-wise work.

        With `spare`, they include memory that holds no data. It is for moving or sharing them.
        """
        for value in self._data.values():
            if type(value) in BY_TYPE or not isinstance(value, Entry):  # The first test is quicker.
                found.append(value)
            else:
                value._arrays(found, spare)
        return found

    def _models(self, found: list[Array]) -> list[Array]:
        """Like `_arrays`, but only backend, device and dtype count, and nothing is read."""
        for value in [*self._sketch().values()]:  # Another thread may be adding a key.
            if type(value) in BY_TYPE or not isinstance(value, Entry):
                found.append(value)
            else:
                value._models(found)
        return found

    def _sketch(self, every_key: bool = False) -> dict[str, Any]:
        """Return `_data` for a look at its kinds, without making an array. See `Deferred`."""
        data: Any = self._data
        is_deferred = type(data) is not dict and isinstance(data, Deferred)
        return data.sketch(every_key) if is_deferred else data  # type: ignore[no-any-return]

    def _first_model(self) -> Array | None:
        """Return the first of `_models`, or None if there is none."""
        models = self._models([])
        return models[0] if models else None

    def _has_arrays(self) -> bool:
        """Tell whether `_arrays` would find any."""
        for value in self._sketch().values():
            if type(value) in BY_TYPE or not isinstance(value, Entry) or value._has_arrays():
                return True
        return False

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Self:
        """Rebuild around new `_arrays`. `share` says that they alias the old ones."""
        raise NotImplementedError

    def _shallow(self) -> Self:
        """Return what a copy of the container holds: the same memory, in new slots."""
        return self

    def _unshared(self) -> Self:
        """Return what a container with other arrays holds, if it keeps this entry unchanged."""
        return self

    def _clone_objects(self) -> None:
        """Replace the Python objects that the entry holds by deep copies."""

    def _sharded(self, walk: ShardWalk) -> Any:
        """Return the entry on several devices. By default, each has all of it."""
        return self._mapped(iter([walk.whole(array) for array in self._arrays([])]), False)

    def _spread(self, operand: Array, found: list[Array], unbatched: Array | None = None) -> None:
        """Append, for each of `_arrays`, an array over the batch that is shaped to match it.

        An array without batch dimensions gets `unbatched`, if that is given.
        """

    def _locate(self, path: Path, batched: bool) -> Iterator[tuple[Path, "Entry", str]]:
        """Yield the key path, holder and slot of each of `_arrays`, or of `_batched`."""
        if not batched:
            for key in self._data:
                yield path, self, key

    def _pair(self, other: Any, walk: ZipWalk, holder: "Node", ndim: int, path: Path) -> None:
        """Give `walk` each of `_arrays` with its match in `other`, which may be of any kind.

        `holder` is the container of this entry, and shares `ndim` dimensions with the other's.
        """
        if kind_name(other) != self._kind_name:
            raise different_kinds(path, self, other)
        if not walk.batched:
            for ours, theirs in zip(self._arrays([]), other._arrays([])):
                walk.arrays(ours, theirs, 0, path)

    def _check_same(self, other: Any, walk: CompareWalk, path: Path) -> None:
        """Give `walk` what must be the same in `other`, an entry of the same kind."""
        for ours, theirs in zip(self._arrays([]), other._arrays([])):
            walk.arrays(ours, theirs, path)

    # The batch dimensions.

    def _batched(self, found: list[Array]) -> list[Array]:
        """Append the arrays that `_walked` hands to its walk."""
        return found

    def _walked(self, walk: MapWalk) -> Any:
        """Return this entry's part of the result of a walk."""
        return self._planned(walk.plan)

    def _planned(self, plan: Plan) -> Any:
        """Return the entry with an index, or another change to the batch dimensions, applied."""
        raise NotImplementedError

    def _unbound(self, columns: Iterator[Any], plans: Selections) -> list[Any]:
        """Return the result of each plan. `columns` has those of each of `_batched`."""
        return [self._planned(plan) for plan in plans.each()]

    def _fitted(self, shape: Shape) -> "Self | None":
        """Return the entry as part of a batch of `shape`, or None if it does not fit."""
        return self if self._shape[: len(shape)] == shape else None

    def _array_shape(self) -> Shape | None:
        """Return the shape of the batched array that this entry stands for, if it is one."""
        return None

    def _full_shape(self) -> Shape:
        """Return the shape that users see, with -1 for a size that varies."""
        shape = self._array_shape()
        return self._shape if shape is None else shape

    def _outline(self) -> Outline:
        """Return the shape and the dtype that users see, reading no data."""
        model = self._first_model()
        dtype = OBJECT if model is None else array_outline(model).dtype
        return Outline(self._full_shape(), dtype, self._has_rows)

    @property
    def _is_constant(self) -> bool:
        """Whether the entry has rows, but holds one value that stands for them all."""
        return False

    def _joinable(self, members: list[Any], ndim: int, path: Path) -> list[Any]:
        """Prepare `members` for `_joined`, or raise. Their holders have `ndim` dimensions."""
        return members

    def _joined(self, members: list[Any], dim: int, stack: bool) -> Self:
        """Stack or concatenate `members`, the first of which is this entry."""
        raise NotImplementedError

    def _filled(self, walk: FillWalk, path: Path) -> Any:
        """Return an entry like this one for rows that nobody has written yet."""
        raise NotImplementedError

    def _longest_batch(self) -> Shape | None:
        """Return the longest batch size that the entry fits, or None if it fits any."""
        return self._shape

    # Writing.

    def _receive(
        self, value: Any, walk: WriteWalk, holder: "Node", path: Path, aligned: bool
    ) -> None:
        """Check a user's value and stage it with `walk`, or raise.

        An `aligned` array starts with the batch dimensions. Any other broadcasts from the right.
        """
        raise cannot_write(path, self, value)

    def _made_alike(self, other: Any) -> Any:
        """Return another form of the same data as this kind, for a join. By default, as it is."""
        return other

    def _may_leave(self, view: Any) -> bool:
        """Tell whether a later write could move this entry away from the memory of a view of it."""
        return False

    def _collect_targets(self, targets: "Targets") -> None:
        """Add `_arrays` to the targets of an element-wise update."""
        self._arrays(targets.arrays)
        if not self._has_rows:
            targets.has_unbatched = True

    def _check_read_exactly(self, path: Path) -> None:
        """Raise if values computed from `_arrays` and written back would lose stored digits."""

    def _follow_views(self, views: list[dict[str, Any]], key: str) -> bool:
        """Prepare what views of arrays that share no memory hold for this entry, under `key`.

        Returns:
            Whether a write into those must be replayed on this entry. See `_core/views.py`.
        """
        return False

    # Passing between users and containers.

    def _stored(self) -> Any:
        """Return what a container stores when a user assigns this object."""
        return self

    @property
    def _gives_copy_of_store(self) -> bool:
        """Whether writes into the entry reach a store, and `+=` on its `_as_value` does not."""
        return False

    def _loaded(self) -> Any:
        """Return the entry in memory."""
        return self

    def _is_dense(self) -> bool:
        """Tell whether the entry is in memory, and holds no lazy stack."""
        return self._is_in_memory

    def _as_value(self, holder: "Node") -> Any:
        """Return what `get` gives users for this entry of the container `holder`."""
        return self

    def _content(self) -> Any:
        """Return the Python values that the entry holds, or else the entry."""
        return self

    def _exported(self, walk: ExportWalk, path: Path) -> Any:
        """Return what `to_dict` gives for the entry."""
        return self._content()

    def _facts(self, facts_of: Callable[[Any], Facts]) -> Facts:
        """Like `_summary`, for a notebook."""
        return Facts(self._shape, self._kind_name)

    def _summary(self, describe: Callable[[Any], str]) -> str:
        """Describe the entry in a `repr`, reading no file. `describe` does that for its parts."""
        return f"{self._kind_name}{list(self._shape)}"

    def _described(self, walk: DescribeWalk, path: Path) -> Item:
        """Return the entry's item of a schema, and hand its arrays to `walk`."""
        return Opaque(self)

    def _value_class(self, holder: "Node") -> type:
        """Return the class of `_as_value`, without reading or stacking an array."""
        return type(self._as_value(holder))


class Targets:
    """The arrays that an element-wise update writes into.

    Attributes:
        has_copies: Whether one of them is a copy of its entry's values, and not their memory.
        has_views: Whether one of their holders writes back to a parent.
        has_unbatched: Whether one of them has no rows.
        may_move: Whether another thread's write could give one of their entries a new buffer.
    """

    has_copies = False
    has_views = False
    has_unbatched = False
    may_move = False

    def __init__(self, root: Entry) -> None:
        self.arrays: list[Array] = []
        root._collect_targets(self)


def kind_name(entry: Any) -> str:
    """Describe the kind of an array or an entry in a message."""
    return entry._kind_name if isinstance(entry, Entry) else "an array"


def holds_objects(entry: Any) -> bool:
    """Tell whether an array or an entry is non-tensor data."""
    return isinstance(entry, Entry) and entry._holds_objects


def content(entry: Any) -> Any:
    """Return the Python values of non-tensor data, and any other entry or array as it is."""
    return entry._content() if isinstance(entry, Entry) else entry


def full_shape(entry: Any) -> Shape:
    """Return the shape that users see for an array or an entry."""
    return entry._full_shape() if isinstance(entry, Entry) else tuple(entry.shape)


def outline_of(entry: Any) -> Outline:
    """Return the outline of an array or an entry."""
    return entry._outline() if isinstance(entry, Entry) else array_outline(entry)


def writes_to_store(entry: Any) -> bool:
    """Tell whether an array is mapped for writing, or an entry keeps such an array unread."""
    if isinstance(entry, Entry):
        return entry._gives_copy_of_store
    mapping = backend_of(entry).mapping_of(entry)
    return mapping is not None and mapping.is_shared


def loaded(entry: Any) -> Any:
    """Return an array or an entry, read into memory if it is on disk."""
    return entry._loaded() if isinstance(entry, Entry) else entry


def array_shape(entry: Any) -> Shape | None:
    """Return the shape of an array, or of the batched array that an entry stands for."""
    return entry._array_shape() if isinstance(entry, Entry) else tuple(entry.shape)


def different_kinds(path: Path, first: Any, second: Any) -> EntryError:
    """Build the error for two operands that hold different kinds of entry under one key."""
    return EntryError(
        f"The containers disagree on {show(path)}: it is {kind_name(first)} in the first and "
        f"{kind_name(second)} in the second. Store the same kind of value in both."
    )


def cannot_write(path: Path, target: Any, value: Any) -> EntryError:
    """Build the error for a value of a kind that its target does not take."""
    known = isinstance(value, Entry) or find_backend(value) is not None
    given = kind_name(value) if known else f"a value of type {type(value).__name__}"
    return EntryError(
        f"Cannot write {given} into {show(path)}, which is {kind_name(target)}. "
        "Replace the entry with set() instead."
    )


def mixed_backends(path: Path, arrays: list[Array]) -> BackendError:
    """Build the error for arrays of one key that belong to several backends."""
    names = sorted({backend_of(array).name for array in arrays})
    return BackendError(
        f"The containers hold {show(path)} on different backends: {names}. "
        "Convert them to one backend with to_backend."
    )
