"""Python objects as entries: one value for the batch, or one for each element."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tensordict._entries.base import Entry, cannot_write, different_kinds
from tensordict._entries.facts import Facts, shortened
from tensordict._entries.json_column import FEW_ROWS, JsonColumn
from tensordict._entries.rows import Rows, check_concrete
from tensordict._entries.schema import DescribeWalk, Objects
from tensordict._entries.values import (
    LazyItems,
    brief,
    cloned,
    detached_items,
    list_shape,
    nest,
    same,
    taken,
    unnest,
)
from tensordict._entries.walks import CompareWalk, FillWalk, WriteWalk, ZipWalk
from tensordict._errors import EntryError
from tensordict._keys import at_key, misfit
from tensordict._plan.dims import numel
from tensordict._plan.index import Index
from tensordict._plan.shape import Broadcast, Plan, Reshape, Unsqueeze
from tensordict._plan.strides import Layout, packed, positions
from tensordict._typing import Array, Path, Shape
from tensordict.backend._host import is_numeric
from tensordict.backend._mapping import MemoryMap
from tensordict.backend._registry import find_backend

if TYPE_CHECKING:
    from tensordict._containers.non_tensor import NonTensorDataBase
    from tensordict._core.node import Node

# What an entry of equal values is to users: NonTensorData, NonTensorStack or MetaData.
DATA, STACK, META = "data", "stack", "meta"

_VARYING = "Non-tensor values that differ from row to row"
_NO_ARRAYS: dict[str, Any] = {}


class Store:
    """`size` objects: `items`, or `value` repeated while `items` is None."""

    __slots__ = ("items", "size", "value")

    is_shared = False

    def __init__(self, size: int, value: Any, items: list[Any] | LazyItems | None) -> None:
        self.size = size
        self.value = value
        self.items = items

    def snapshot(self) -> "Store":
        """Return a store whose `items` and `value` are of one moment.

        Another thread or process may turn one value into a column at any time. Code that finds
        no `items` and then reads `value` must do both on the result of this method.
        """
        return self  # `value` stays as it was when `items` is set.


class NonTensor(Rows):
    """A Python object for each element of the batch.

    Attributes:
        _public_form: Makes the `NonTensorData`, or the like, that shows users an entry of a
            container. The module that defines those classes sets it.
    """

    __slots__ = ("_store", "role")

    if TYPE_CHECKING:  # `typing.get_type_hints` could not resolve these names.
        _public_form: ClassVar[Callable[["NonTensor", Any], NonTensorDataBase]]

    _data = _NO_ARRAYS
    _kind_name = "non-tensor data"
    _holds_objects = True

    def __init__(self, store: Store, layout: Layout, role: str) -> None:
        self._store = store
        self._layout = layout
        self.role = role
        self._shape = layout.shape

    @classmethod
    def constant(cls, value: Any, shape: Shape, role: str = DATA) -> Self:
        """Make an entry with one value in every element."""
        return cls(Store(numel(shape), value, None), packed(shape), role)

    @classmethod
    def column(cls, items: list[Any] | LazyItems, shape: Shape) -> Self:
        """Make an entry that takes over a flat list, in row-major order."""
        return cls(Store(len(items), None, items), packed(shape), STACK)

    @property
    def _is_shared(self) -> bool:
        return self._store.is_shared

    @property
    def _writes_files(self) -> bool:
        return self._store.is_shared

    def _check_beside(self, mappings: list[MemoryMap]) -> None:
        store: Any = self._store
        store.check_beside(mappings)

    @property
    def is_single(self) -> bool:
        """Whether users see one value, as opposed to a list."""
        # torch.compile cannot apply `not` to a tuple of dynamic sizes.
        return len(self._shape) == 0 or (self.role != STACK and self._store.items is None)

    @property
    def _is_constant(self) -> bool:
        return self.is_single

    def snapshot(self) -> Self:
        """Return the entry for reading in several steps, such as `is_uniform` and then `first`.

        If it has one value, the result keeps that value while others write rows of the entry.
        """
        store = self._store.snapshot()
        if store.items is not None:
            return self
        return type(self)(Store(store.size, store.value, None), self._layout, self.role)

    def flat(self) -> list[Any]:
        """Return the objects in row-major order, in a new list."""
        store, layout = self._store.snapshot(), self._layout
        items = store.items
        if items is None:
            return [store.value] * numel(self._shape)
        if layout.is_packed():
            return items[layout.offset : layout.offset + numel(self._shape)]
        return taken(items, positions(layout.offset, layout.steps()))

    def unread(self) -> list[Any] | LazyItems:
        """Like `flat`, but leave in their file the objects that can stay there."""
        items, layout = self._store.items, self._layout
        if not isinstance(items, LazyItems) or 0 in self._shape:
            return self.flat()
        if layout.is_packed():
            return items.select(slice(layout.offset, layout.offset + numel(self._shape)))
        return items.select(layout.places().ravel())

    def first(self) -> Any:
        """Return the first object."""
        store = self._store.snapshot()
        items = store.items
        if items is None or 0 in self._shape:
            return store.value
        return items[self._layout.offset]

    def single(self, default: Any) -> Any:
        """Return the one value that users see, or `default` if they see a list."""
        if len(self._shape) == 0:
            return self.first()
        if self.role == STACK:
            return default
        store = self._store.snapshot()
        return store.value if store.items is None else default

    def tolist(self) -> Any:
        """Return the objects as nested lists, or the one object of an empty shape."""
        return nest(self.flat(), self._shape) if self._shape else self.first()

    def _content(self) -> Any:
        """Return the single value, or else nested lists."""
        value = self.single(default=self)
        return self.tolist() if value is self else value

    def is_uniform(self) -> bool:
        """Tell whether one value stands for all the elements."""
        if self._store.items is None:
            return True
        items = self.flat()
        return all(same(item, items[0]) for item in items)

    def copy(self) -> Self:
        store = self._store.snapshot()
        if store.items is None:
            return self.constant(store.value, self._shape, self.role)
        if not self._shape:
            return self.constant(self.first(), (), self.role)
        return self.column(self.flat(), self._shape)

    def _apart(self) -> Self:
        if isinstance(self._store.items, JsonColumn) and numel(self._shape) > FEW_ROWS:
            return self.column(self.unread(), self._shape)  # A write makes a list of them.
        return self.copy()

    _unshared = _apart

    def _clone_objects(self) -> None:
        store = self._store
        if store.items is None:
            (store.value,) = cloned([store.value])
        else:
            store.items = cloned(store.items)

    def _holds(self, value: "NonTensor") -> bool:
        """Tell, without a look at single elements, that writing `value` would change nothing."""
        other = value._store.snapshot()
        if other.items is not None:
            return False
        mine = self._store.snapshot()
        return mine.items is None and same(mine.value, other.value)

    def _receive(
        self, value: Any, walk: WriteWalk, holder: "Node", path: Path, aligned: bool
    ) -> None:
        if walk.add:
            return
        region = walk.index._shape_for(self._shape)
        if isinstance(value, (np.ndarray, np.generic)) and not is_numeric(np.asarray(value)):
            value = read_numpy(value)
        elif type(value) is not NonTensor:
            if isinstance(value, Entry) or find_backend(value) is not None:
                raise cannot_write(path, self, value)
            if isinstance(value, list) and len(value) == 1 and region and not aligned:
                value = NonTensor.column(value * region[0], region[:1])  # It broadcasts.
            elif isinstance(value, list) and region:
                value = NonTensor.column(detached_items(value), (len(value),))
            else:
                value = NonTensor.constant(detached_items([value])[0], ())
        fitted = value._fitted(region)
        if fitted is None:
            raise misfit(path, value._shape, region)
        try:
            self._check_write(walk.index, fitted)
        except EntryError as error:
            raise at_key(error, path) from None
        # A copy, because the value may be a view of another entry that is written first.
        walk.stage_rows(holder, path[-1], fitted.folded(len(region)).copy())

    def _check_write(self, index: Index, value: "NonTensor") -> None:
        if not self._holds(value):
            check_concrete(index, _VARYING)
            store: Any = self._store
            if store.is_shared:
                store.check_write(self, index, value)

    def _write(self, index: Index, value: "NonTensor") -> None:
        store: Any = self._store
        if self._holds(value):
            return
        if store.is_shared:
            store.write(self, index, value)
            return
        covered = not index.arrays and numel(value._shape) == store.size
        if covered and store.items is None and value.is_single:
            store.value = value.first()
            return
        places = self.places(index)
        if not places:
            return
        if store.items is None:
            store.items = [store.value] * store.size
        elif isinstance(store.items, LazyItems):
            store.items = list(store.items)
        items = store.items
        for place, item in zip(places, value.flat()):
            items[place] = item

    def places(self, index: Index) -> list[int]:
        """Return the positions in the store that `index` selects."""
        if not index.arrays:  # In plain Python, which a compiler can follow.
            layout = self._layout.index(index.basic)
            return positions(layout.offset, layout.steps())
        found: list[int] = self._picked(index).tolist()
        return found

    def _picked(self, index: Index) -> Array:
        check_concrete(index, _VARYING)
        return self._layout.places(index).ravel()

    def folded(self, ndim: int) -> Self:
        """Return the entry with its dimensions from `ndim` on turned into lists."""
        if len(self._shape) == ndim:
            return self
        outer = self._shape[:ndim]
        return self.column(nest(self.flat(), (numel(outer), *self._shape[ndim:])), outer)

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Self:
        return self if share else self._apart()

    def _pair(self, other: Any, walk: ZipWalk, holder: "Node", ndim: int, path: Path) -> None:
        if type(other) is not NonTensor:
            raise different_kinds(path, self, other)
        walk.objects(holder, self, other, path)

    def _check_same(self, other: Any, walk: CompareWalk, path: Path) -> None:
        ours, theirs = self.flat(), other.flat()
        walk.same("the number of values", len(ours), len(theirs), path)
        for first, second in zip(ours, theirs):
            if first is not second:
                walk.same("the value", first, second, path)

    def _chosen(self, other: Self, mask_for: Callable[[Shape], Array], path: Path) -> Self:
        first, second = self.snapshot(), other.snapshot()
        if first.is_single and second.is_single and first._holds(second):
            return first.copy()
        ndim = min(len(self._shape), len(other._shape))
        first, second = first.folded(ndim), second.folded(ndim)
        picks = mask_for(first._shape).flat
        items = [a if pick else b for pick, a, b in zip(picks, first.flat(), second.flat())]
        chosen = self.column(items, first._shape)
        if first.is_single and items and chosen.is_uniform():
            return self.constant(items[0], first._shape)
        return chosen

    def _facts(self, facts_of: Callable[[Any], Facts]) -> Facts:
        if self._is_shared:
            return Facts(self._shape, "objects", "stored")
        if 0 in self._shape:
            return Facts(self._shape, "objects")
        value = self.first()
        # The repr of any other object may read an array that it holds.
        text = repr(shortened(value)) if type(value) is str else type(value).__name__
        return Facts(self._shape, text if self.is_single else f"{text}, ...")

    def _as_value(self, holder: "Node") -> Any:
        return NonTensor._public_form(self, holder)

    def _summary(self, describe: Callable[[Any], str]) -> str:
        if self._is_shared or isinstance(self._store.items, LazyItems):
            return f"objects{list(self._shape)} stored"
        return brief(self._content())

    def _described(self, walk: DescribeWalk, path: Path) -> Objects:
        entry, size = self.snapshot(), numel(self._shape)
        if entry._store.items is None or not self._shape:
            return Objects(self._shape, Store(size, entry.first(), None), self.role, self)
        return Objects(self._shape, Store(size, None, self.unread()), STACK, self)

    def _filled(self, walk: FillWalk, path: Path) -> "NonTensor":
        shape = walk.shape_for(self._shape)
        if walk.keep and (value := self.single(default=self)) is not self:
            return NonTensor.constant(value, shape, self.role)
        return NonTensor.constant(None, shape, STACK)

    def _longest_batch(self) -> Shape | None:
        if not self._shape:
            return None
        return self._shape if self.is_single else self._shape + list_shape(self.flat())

    def _planned(self, plan: Plan) -> Self:
        shape, role = plan._shape_for(self._shape), self.role
        if (
            role == DATA
            and isinstance(plan, (Unsqueeze, Broadcast))
            and len(plan.shape) > plan.ndim
        ):
            role = STACK
        layout = self._layout.planned(plan)
        if layout is not None:
            return self._view(layout, role)
        store = self._store.snapshot()
        items = store.items
        if isinstance(plan, Index):
            if items is not None:
                return self.column(taken(items, self._picked(plan)), shape)
        elif isinstance(plan, Reshape):
            if items is not None:
                return self.column(self.flat(), shape)
        elif isinstance(plan, Broadcast) and items is not None:
            lead = len(shape) - len(self._shape)
            strides = [0 if n == 1 else s for n, s in zip(self._shape, self._layout.strides)]
            layout = Layout(shape, (0,) * lead + tuple(strides), self._layout.offset)
            return self._view(layout, role).copy()
        elif shape == self._shape:
            return self.copy()
        elif items is not None and not self.is_uniform():
            raise EntryError(
                "Non-tensor values that differ from row to row cannot be reduced. "
                "Drop them first with exclude or filter_non_tensor_data."
            )
        return self.constant(store.value if items is None else self.first(), shape, role)

    def _view(self, layout: Layout, role: str) -> Self:
        # One element of a stack is a single value from here on.
        return type(self)(self._store, layout, DATA if role == STACK and not layout.shape else role)

    def _fitted(self, shape: Shape) -> Self | None:
        if self._shape == shape:
            return self
        value = self.single(default=self)
        if value is not self:
            return self.constant(value, shape, self.role)
        ndim = len(self._shape)
        if self._shape[: len(shape)] != shape[:ndim]:
            return None
        if ndim > len(shape):
            return self
        items = unnest(self.flat(), shape[ndim:])
        return None if items is None else self.column(items, shape)

    def _joinable(self, members: list[Any], ndim: int, path: Path) -> list[Any]:
        # Lists of different lengths beyond the batch dimensions are the values of their rows.
        beyond = self._shape[ndim:]
        if any(member._shape[ndim:] != beyond for member in members):
            return [member.folded(ndim) for member in members]
        return members

    def _joined(self, members: list[Any], dim: int, stack: bool) -> Self:
        own = self._shape
        size = len(members) if stack else sum(member._shape[dim] for member in members)
        shape = own[:dim] + (size,) + own[dim if stack else dim + 1 :]
        value = self._store.snapshot().value
        stores = (member._store.snapshot() for member in members)
        if all(store.items is None and same(store.value, value) for store in stores):
            kept = all(m.role == self.role for m in members) and (self.role == META or not stack)
            return self.constant(value, shape, self.role if kept else STACK)
        if not own:
            return self.column([member.first() for member in members], shape)
        parts = [(member.flat(), numel(member._shape[dim:])) for member in members]
        items: list[Any] = []
        for block in range(numel(own[:dim])):
            for part, width in parts:
                items += part if len(part) == width else part[block * width : (block + 1) * width]
        return self.column(items, shape)


def read_numpy(value: Any) -> Any:
    """Return a NumPy array of numbers, or a non-tensor entry for any other dtype."""
    if type(value) is not np.ndarray:
        if type(value).__module__.startswith("numpy.ma"):
            raise TypeError(
                "A masked array would lose its mask. "
                "Store array.filled() and array.mask under two keys."
            )
        if not isinstance(value, np.memmap):
            value = np.asarray(value)
    if is_numeric(value):
        return value
    # tolist() would turn dates into integers.
    items = value.ravel().tolist() if value.dtype.kind in "OSUT" else list(value.ravel().copy())
    return NonTensor.column(items, value.shape) if value.ndim else NonTensor.constant(items[0], ())
