"""Entries that stay in a store, because their backend's arrays cannot view it."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from tensordict._entries.base import Entry, Targets, writes_to_store
from tensordict._entries.facts import Facts
from tensordict._entries.outline import Outline
from tensordict._entries.ragged import Ragged
from tensordict._entries.rows import Rows, check_concrete
from tensordict._entries.schema import Dense, DescribeWalk, Item, Nested
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._entries.values import equal
from tensordict._entries.walks import FillWalk, ShardWalk, WriteWalk
from tensordict._errors import BackendError, DataLossError, EntryError
from tensordict._keys import ENTRY_FAULTS, at_key, show
from tensordict._plan.dims import numel
from tensordict._plan.index import Index, whole
from tensordict._plan.shape import Plan, Reshape, View
from tensordict._typing import Array, Path, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import cast_like, dtype_of
from tensordict.backend._registry import host_backend
from tensordict.backend._transfer import with_rank

if TYPE_CHECKING:
    from tensordict._core.node import Node

_WHAT = "An entry on disk"
_MODELS: dict[Any, Array] = {}


class OnDisk(Rows):
    """An array that is indexed where it is stored, and converted afterwards.

    Views of it stay on disk, and writes go there. Any other operation works on `_loaded()`.

    Attributes:
        source: What holds the data. For this class it is a mapped NumPy array.
        backend: The backend that users get the data on.
        device: The device object that they get it on, or None for the default one.
    """

    __slots__ = ("backend", "device", "source")

    _kind_name = "an array"
    _takes_numbers = True
    _acts_as_array = True
    _is_in_memory = False

    def __init__(self, source: Any, backend: Backend, device: Any = None) -> None:
        self.source = source
        self.backend = backend
        self.device = device
        self._shape = self._source_shape()

    # What a kind of source overrides.

    def _source_shape(self) -> Shape:
        return tuple(self.source.shape)

    def like(self) -> Array:
        """Return a NumPy array without elements, of the dtype that is stored."""
        return self.source.reshape(-1)[:0] if not self._shape else self.source[:0]

    def read(self, index: Index) -> Any:
        """Return the elements at a concrete index, on the host."""
        return host_backend().index([self.source], index)[0]

    def view(self, plan: Plan) -> "OnDisk | None":
        """Return the result of a plan as an entry on disk, or None if it has to be read."""
        if isinstance(plan, Reshape) and not isinstance(plan, View):
            try:
                return self.view(View(plan.ndim, plan.shape, plan.sources))
            except BackendError:
                return None
        return OnDisk(plan._run(host_backend(), [self.source])[0], self.backend, self.device)

    def _check_write(self, index: Index, value: Any) -> None:
        check_concrete(index, _WHAT)
        host_backend().check_writable([self.source])

    def _write(self, index: Index, value: Any) -> None:
        """Write a number, or a NumPy array of the stored dtype that broadcasts to the selection."""
        host_backend().write([self.source], index, [value])

    # The rest follows from those.

    def _mapped_arrays(self) -> list[Array]:
        return [self.source] if isinstance(self.source, np.ndarray) else []

    @property
    def _is_shared(self) -> bool:
        return True

    @property
    def _gives_copy_of_store(self) -> bool:
        return any(map(writes_to_store, self._mapped_arrays()))

    @property
    def shape(self) -> Shape:
        """The shape of the array, with -1 for a ragged dimension."""
        return tuple(self.source.shape)

    def _converted(self, host: Any) -> Any:
        return self.backend.from_numpy(host, self.device, True)

    def _loaded(self) -> Any:
        return self._converted(self.read(whole(())))

    @property
    def _data(self) -> dict[str, Any]:  # type: ignore[override]
        return {"array": self._loaded()}

    def _has_arrays(self) -> bool:
        return True

    def _models(self, found: list[Array]) -> list[Array]:
        like = self.like()
        key = (self.backend, self.device if self.device is None else repr(self.device), like.dtype)
        if key not in _MODELS:
            try:
                _MODELS[key] = self.backend.from_numpy(np.zeros(0, like.dtype), self.device, True)
            except BackendError:  # It lacks the dtype, which matters once the entry is read.
                _MODELS[key] = self.backend.from_numpy(np.zeros(0, bool), self.device, True)
        found.append(_MODELS[key])
        return found

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Any:
        array = next(arrays)
        return self if share and array.dtype == self._models([])[0].dtype else array

    def _spread(self, operand: Array, found: list[Array], unbatched: Array | None = None) -> None:
        ndim = len(self._shape) if operand.ndim else 0
        found.append(with_rank(operand, operand.ndim, ndim))

    def _locate(self, path: Path, batched: bool) -> Iterator[tuple[Path, Entry, str]]:
        if not batched:
            yield path, self, "array"

    def _planned(self, plan: Plan) -> Any:
        if isinstance(plan, Index):
            check_concrete(plan, _WHAT)
        view = None if isinstance(plan, Index) and plan.arrays else self.view(plan)
        if view is not None:
            return view
        if isinstance(plan, Index):
            return self._converted(self.read(plan))
        return plan._run(self.backend, [self._loaded()])[0]

    def _array_shape(self) -> Shape:
        return self.shape

    def _outline(self) -> Outline:
        read = dtype_of(self._models([])[0])
        # The model is of booleans also if the backend lacks the dtype.
        return Outline(self.shape, dtype_of(self.like()) if read == "bool" else read)

    def _as_value(self, holder: "Node") -> Any:
        return self._loaded()

    def _value_class(self, holder: "Node") -> type:
        return type(self._models([])[0])

    def _summary(self, describe: Callable[[Any], str]) -> str:
        return f"{dtype_of(self.like())}{list(self.shape)} on disk"

    def _facts(self, facts_of: Callable[[Any], Facts]) -> Facts:
        like = self.like()
        return Facts(self.shape, dtype_of(like), "disk", numel(self.shape) * like.itemsize)

    def _described(self, walk: DescribeWalk, path: Path) -> Item:
        return Dense(walk.buffer(self))

    def _sharded(self, walk: ShardWalk) -> Any:
        return walk.in_blocks(self.shape, self.read)

    def _filled(self, walk: FillWalk, path: Path) -> Any:
        return walk.array(self._models([])[0], self.shape, path)

    def _collect_targets(self, targets: Targets) -> None:
        self._arrays(targets.arrays)
        targets.has_copies = True

    def _check_read_exactly(self, path: Path) -> None:
        stored, read = self.like().dtype, dtype_of(self._models([])[0])
        if stored.kind not in "fc" or stored.name == read:
            return  # An integer that does not fit raises when it is read.
        host = on_host(self)
        values = host._parts().values if isinstance(host, Ragged) else host
        with np.errstate(over="ignore"):
            narrowed = values.astype(read)
        if not np.array_equal(narrowed, values, equal_nan=True):
            raise DataLossError(
                f"The {show(path)} is stored as {stored.name} and read as {read}, so updating it "
                "in place would round its values on disk. Enable 64-bit types, or load it with "
                "backend='numpy'."
            )

    def _receive(
        self, value: Any, walk: WriteWalk, holder: "Node", path: Path, aligned: bool
    ) -> None:
        _refuse_adding(walk, path)
        try:
            self._check_write(walk.index, value)
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error
        fitted = walk.fitted_array(value, self.like(), self.shape, path, aligned)
        walk.stage_rows(holder, path[-1], fitted)


def _refuse_adding(walk: WriteWalk, path: Path) -> None:
    if walk.add:
        raise EntryError(
            f"Cannot add at an index of {show(path)}, which is on disk. "
            "Compute the new rows, and write them with at[index].set()."
        )


class PartsOnDisk(OnDisk):
    """A nested tensor on disk. Its source is one whose buffer is a mapped NumPy array."""

    __slots__ = ()

    source: Ragged
    _kind_name = Ragged._kind_name

    def _source_shape(self) -> Shape:
        return self.source._shape

    def _mapped_arrays(self) -> list[Array]:
        return self.source._mapped_arrays()

    def like(self) -> Array:
        return self.source._store.parts.values[:0]

    def read(self, index: Index) -> Any:
        return self.source._planned(index)

    def view(self, plan: Plan) -> OnDisk | None:
        result = self.source._planned(plan)
        kind = PartsOnDisk if isinstance(result, Ragged) else OnDisk
        return kind(result, self.backend, self.device)

    def _check_write(self, index: Index, value: Any) -> None:
        self.source._check_write(index, value)

    def _write(self, index: Index, value: Any) -> None:
        self.source._write(index, value)

    def _converted(self, host: Any) -> Any:
        if not isinstance(host, Ragged):
            return super()._converted(host)
        return host._mapped(iter([super()._converted(host._parts().values)]), False)

    @property
    def _data(self) -> dict[str, Any]:  # type: ignore[override]
        return {"array": self._loaded()._store.parts.values}

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Any:
        values = super()._mapped(arrays, share)
        return self if values is self else self.source._mapped(iter([values]), False)

    def _spread(self, operand: Array, found: list[Array], unbatched: Array | None = None) -> None:
        self.source._spread(operand, found, unbatched)

    def _as_value(self, holder: "Node") -> Any:
        entry = self._loaded()
        entry._store.is_fetched = True
        return entry._as_value(holder)

    def _value_class(self, holder: "Node") -> type:
        return type(self.source)

    def _summary(self, describe: Callable[[Any], str]) -> str:
        return f"{describe(self.source)} on disk"

    def _facts(self, facts_of: Callable[[Any], Facts]) -> Facts:
        return facts_of(self.source)._replace(device="disk")

    def _described(self, walk: DescribeWalk, path: Path) -> Item:
        parts = self.source._parts()
        buffer = walk.buffer(OnDisk(parts.values, self.backend, self.device))
        tables = (parts.dims, parts.sizes, parts.offsets)
        return Nested(buffer, self._shape, *tables, self.source._native)

    def _sharded(self, walk: ShardWalk) -> Any:
        return self.source._sharded(walk)

    def _filled(self, walk: FillWalk, path: Path) -> Any:
        return self._loaded()._filled(walk, path)

    def _receive(
        self, value: Any, walk: WriteWalk, holder: "Node", path: Path, aligned: bool
    ) -> None:
        _refuse_adding(walk, path)
        self.source._receive(value, walk, holder, path, aligned)


class _Through(Mapping[str, Any]):
    """The slot of an unbatched array on disk: each look reads it, and rebinding it writes it."""

    def __init__(self, entry: OnDisk) -> None:
        self.entry = entry

    def __getitem__(self, key: str) -> Array:
        return self.entry._loaded()

    def __setitem__(self, key: str, array: Array) -> None:
        if not equal(array, self[key]):  # The backend may have narrowed what it read.
            self.entry._write(whole(()), cast_like(array, self.entry.like()))

    def __iter__(self) -> Iterator[str]:
        return iter(["data"])

    def __len__(self) -> int:
        return 1


class UnbatchedOnDisk(UnbatchedTensor):
    """An unbatched array on disk. Every container that has it writes to the same place.

    It is for backends whose arrays are immutable: only their writes rebind the slot.
    """

    __slots__ = ()

    @classmethod
    def of(cls, entry: OnDisk, shape: Shape) -> Self:
        """Make one for a container of batch size `shape`."""
        made = object.__new__(cls)
        made._data, made._shape = cast(dict[str, Any], _Through(entry)), shape
        return made

    @property
    def stored(self) -> OnDisk:
        """The array, unread."""
        return cast(_Through, self._data).entry

    def _models(self, found: list[Array]) -> list[Array]:
        return self.stored._models(found)

    @classmethod
    def _around(cls, data: dict[str, Any], shape: Shape) -> Any:
        return UnbatchedTensor._around(dict(data), shape)

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Self:
        result = super()._mapped(arrays, share)
        return self if share and result.dtype == self.stored._models([])[0].dtype else result

    def _shallow(self) -> Self:
        return self

    def _check_read_exactly(self, path: Path) -> None:
        self.stored._check_read_exactly(path)

    def _planned(self, plan: Plan) -> Self:
        if isinstance(plan, Index) and plan.arrays:
            return super()._planned(plan)  # The other entries of this result are copies too.
        return self._fitted(plan._shape_for(self._shape))

    def _fitted(self, shape: Shape) -> Self:
        return self.of(self.stored, shape)

    def _unread(self) -> OnDisk:
        return self.stored

    def __reduce__(self) -> tuple[Any, ...]:
        return UnbatchedTensor, (self.data, self._shape)


def ragged_in(entry: Any) -> Ragged | None:
    """Return the nested tensor that an entry is or keeps on disk, or None for any other."""
    source = entry.source if isinstance(entry, OnDisk) else entry
    return source if isinstance(source, Ragged) else None


def on_host(entry: Any) -> Any:
    """Like `loaded`, but leave what was on disk in NumPy, which has every dtype that is stored."""
    return entry.read(whole(())) if isinstance(entry, OnDisk) else entry
