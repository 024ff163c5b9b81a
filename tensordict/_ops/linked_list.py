"""Lists in which assigning an item writes to a container."""

from collections.abc import Callable
from typing import Any, NoReturn

from tensordict._entries.non_tensor import NonTensor
from tensordict._typing import Path


class LinkedList(list[Any]):
    """A list of an entry's values, in which assigning an item writes to the container.

    Its length and order are the batch's, so the methods that would change them raise. Take
    `list(td[key])` for a list of your own.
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
        stored: Any
        if is_element and not getattr(value, "_is_non_tensor", False):
            stored = NonTensor.constant(value, ())
        else:
            stored = list(value) if isinstance(value, (tuple, LinkedList)) else value
        self._owner.set_at_(self._path, stored, (*self._rows, index))
        if is_element:
            super().__setitem__(index, self._owner.get_at(self._path, (*self._rows, index)).data)
        else:
            items = self._owner.get_at(self._path, self._rows).tolist()
            fresh = LinkedList(items, self._owner, self._path, self._rows, self._depth)
            super().__setitem__(slice(None), fresh)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "This list follows the rows of a container, so its length and order are fixed. "
            "Index the container, or change a copy made with list()."
        )

    append = extend = insert = pop = remove = clear = sort = reverse = _refuse
    __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return f"LinkedList({super().__repr__()})"


class LinkedRows(LinkedList):
    """What `tolist(as_linked_list=True)` gives: `export` of the container's part at `rows`."""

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
