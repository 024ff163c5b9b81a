"""Lists in which assigning an item writes to a container."""

import operator
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from tensordict._entries.json_column import FEW_ROWS, JsonColumn
from tensordict._entries.non_tensor import NonTensor, Store
from tensordict._entries.values import LiveList
from tensordict._errors import warn_user
from tensordict._plan.dims import numel
from tensordict._plan.index import narrow, select
from tensordict._typing import Path

_MOST_BYTES = 1 << 20


def linked_values(entry: NonTensor, owner: Any, path: Path, rows: tuple[int, ...] = ()) -> Any:
    """Return the list that `owner[path]` returns for non-tensor data, or its inner list at `rows`.

    A long column on disk becomes a `StoredList`, so that it is not read all at once.
    """
    items, count = entry._store.items, numel(entry._shape)
    if isinstance(items, JsonColumn) and (
        count > FEW_ROWS or (count == len(items) and items.is_longer_than(_MOST_BYTES))
    ):
        return StoredList(entry, owner, path, rows)
    return LinkedList(entry.tolist(), owner, path, rows, len(entry._shape))


def _assign(owner: Any, path: Path, index: tuple[Any, ...], value: Any, is_element: bool) -> None:
    stored: Any
    if is_element and not getattr(value, "_is_non_tensor", False):
        stored = NonTensor.constant(value, ())
    else:
        stored = list(value) if isinstance(value, (tuple, LinkedList)) else value
    owner.set_at_(path, stored, index)


def _refuse(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(
        "This list has one item for each row of a container, so its length and order are fixed. "
        "To change them, index the container, or make a copy with list()."
    )


def _warn_if_compared_by_row(other: object) -> None:
    """Warn about `td[td["name"] == "a"]`, which would index with False and select nothing."""
    if isinstance(other, str):
        warn_user(
            f"Comparing the list of a non-tensor entry with {other!r} gives one boolean, not one "
            f"for each row. For a mask, write [value == {other!r} for value in td[key]]."
        )


class LinkedList(LiveList):
    """The list that `td[key]` returns for non-tensor data with a value for each row.

    Assigning to an item also updates the container. The list must keep one item for each row, so
    methods such as `append` and `sort` raise `TypeError`. Use `list(td[key])` to get an independent
    copy.

    Example:
        >>> td = TensorDict(name=["a", "b"], batch_size=[2])
        >>> td["name"][0] = "z"
        >>> td["name"]
        LinkedList(['z', 'b'])
    """

    __slots__ = ("_depth", "_owner", "_path", "_rows")

    def __init__(self, items: list[Any], owner: Any, path: Path, rows: tuple[int, ...], depth: int):
        if depth > 1:
            items = [
                LinkedList(item, owner, path, (*rows, row), depth - 1)
                for row, item in enumerate(items)
            ]
        super().__init__(items)
        self._owner, self._path, self._rows, self._depth = owner, path, rows, depth

    def __setitem__(self, index: Any, value: Any) -> None:
        is_element = self._depth == 1 and not isinstance(index, slice)
        _assign(self._owner, self._path, (*self._rows, index), value, is_element)
        if is_element:
            super().__setitem__(index, self._owner.get_at(self._path, (*self._rows, index)).data)
        else:
            items = self._owner.get_at(self._path, self._rows).tolist()
            fresh = LinkedList(items, self._owner, self._path, self._rows, self._depth)
            super().__setitem__(slice(None), fresh)

    append = extend = insert = pop = remove = clear = sort = reverse = _refuse
    __delitem__ = __iadd__ = __imul__ = _refuse

    def __eq__(self, other: Any) -> bool:
        _warn_if_compared_by_row(other)
        return super().__eq__(other)

    def __ne__(self, other: Any) -> bool:
        _warn_if_compared_by_row(other)
        return super().__ne__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return f"LinkedList({super().__repr__()})"


class StoredList(Sequence[Any]):
    """A `LinkedList` for a long column on disk, which reads only the items that are asked for.

    `isinstance(values, list)` is true for it, but it is not a real subclass of `list`. C extensions
    read the items of a `list` directly, so they would see a subclass as empty. With this class,
    they raise an error instead.
    """

    __slots__ = ("_entry", "_owner", "_path", "_rows")

    def __init__(self, entry: NonTensor, owner: Any, path: Path, rows: tuple[int, ...]) -> None:
        self._owner, self._path, self._rows = owner, path, rows
        self._hold(entry)

    def _hold(self, entry: NonTensor) -> None:
        """Remember the entry's current values. Later writes show only with text_layout="log"."""
        store = entry._store
        plain = Store(store.size, store.value, store.items)
        self._entry = NonTensor(plain, entry._layout, entry.role)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return LinkedList

    def __len__(self) -> int:
        return self._entry._shape[0]

    def __getitem__(self, index: Any) -> Any:
        shape = self._entry._shape
        if isinstance(index, slice) and len(shape) > 1:  # The inner lists must stay linked.
            return [self[row] for row in range(shape[0])[index]]
        if isinstance(index, slice):
            return self._entry._planned(narrow(shape, 0, index)).tolist()
        row = self._entry._planned(select(shape, 0, operator.index(index)))
        if not row._shape:
            return row.first()
        return linked_values(row, self._owner, self._path, (*self._rows, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        is_element = len(self._entry._shape) == 1 and not isinstance(index, slice)
        _assign(self._owner, self._path, (*self._rows, index), value, is_element)
        self._hold(self._owner.get_at(self._path, self._rows)._stored())

    def __iter__(self) -> Iterator[Any]:
        step = max(FEW_ROWS // numel(self._entry._shape[1:]), 1)
        for start in range(0, len(self), step):
            yield from self[start : start + step]

    def copy(self) -> list[Any]:
        """Read all the values into a list."""
        return list(self)

    def __eq__(self, other: object) -> bool:
        _warn_if_compared_by_row(other)
        if not isinstance(other, list):
            return NotImplemented
        return len(self) == len(other) and all(a is b or a == b for a, b in zip(self, other))

    __hash__ = None  # type: ignore[assignment]

    def __add__(self, other: list[Any]) -> list[Any]:
        return [*self, *other] if isinstance(other, list) else NotImplemented

    def __radd__(self, other: list[Any]) -> list[Any]:
        return [*other, *self] if isinstance(other, list) else NotImplemented

    def __mul__(self, count: int) -> list[Any]:
        return list(self) * count

    __rmul__ = __mul__
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse
    __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return list, (list(self),)

    def __str__(self) -> str:
        return str(list(self))  # Programs write this to files, so nothing is left out.

    def __repr__(self) -> str:
        return f"StoredList([{reprlib.repr(self[0])}, ...], {len(self)} rows)"


class LinkedRows(LinkedList):
    """The result of `tolist(as_linked_list=True)`. Assigning to an item writes a row."""

    __slots__ = ("_export",)

    def __init__(self, owner: Any, rows: tuple[int, ...], export: Callable[[Any], Any]) -> None:
        self._owner, self._rows, self._export = owner, rows, export
        self._read()

    def _read(self) -> None:
        owner, rows = self._owner, self._rows
        if len(rows) + 1 == owner.ndim:
            items = self._export(owner[rows])
        else:
            count = owner.shape[len(rows)]
            items = [LinkedRows(owner, (*rows, row), self._export) for row in range(count)]
        list.__setitem__(self, slice(None), items)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._owner[(*self._rows, index)] = value
        self._read()
