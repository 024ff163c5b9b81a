"""Helpers for the Python objects that non-tensor entries hold."""

import copy
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

from tensordict._keys import MAX_DEPTH
from tensordict._plan.dims import numel
from tensordict._typing import Shape
from tensordict.backend._registry import find_backend
from tensordict.backend._transfer import peek

_ATOMS = frozenset([str, bytes, int, float, bool, complex, type(None)])


class LazyItems:
    """Stands for a list of values that lie in a file, and reads only those that are used."""

    __slots__ = ()

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, place: Any) -> Any:
        """Return one value, or a list for a slice without a step."""
        raise NotImplementedError

    def take(self, places: Any) -> list[Any]:
        """Return the values at a list or a NumPy vector of positions."""
        return [self[int(place)] for place in places]

    def select(self, rows: Any) -> "list[Any] | LazyItems":
        """Return the values at a slice or at a vector of positions, unread if that can be."""
        return self[rows] if isinstance(rows, slice) else self.take(rows)

    def __iter__(self) -> Iterator[Any]:
        values: list[Any] = self[:]
        return iter(values)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


class LiveList(list[Any]):
    """A list whose items belong to a container, and which writes into that container."""

    __slots__ = ()


def detached_items(items: list[Any]) -> list[Any]:
    """Copy a list for storing it. Its rows become plain lists if they are another container's."""
    if not len(items) or not isinstance(items[0], LiveList):
        return list(items)
    return [detached_items(item) if isinstance(item, LiveList) else item for item in items]


def taken(items: list[Any] | LazyItems, places: Any) -> list[Any]:
    """Return the items at a list or a NumPy vector of positions."""
    if isinstance(items, LazyItems):
        return items.take(places)
    return [items[place] for place in (places if isinstance(places, list) else places.tolist())]


def same(first: Any, second: Any) -> bool:
    """Tell whether one value can stand for the other. 1, True and 1.0 cannot."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, (list, tuple)):
        return len(first) == len(second) and all(same(a, b) for a, b in zip(first, second))
    if isinstance(first, dict):
        return same(list(first.items()), list(second.items()))
    return equal(first, second)


def equal(first: Any, second: Any) -> bool:
    """Compare with `==`, and arrays by shape and values."""
    if find_backend(first) is not None and find_backend(second) is not None:
        a, b = peek(first), peek(second)
        if a is None or b is None:
            return first is second
        return a.shape == b.shape and bool((a == b).all())
    try:
        return bool(first == second)
    except (ValueError, RuntimeError, TypeError):  # The comparison has no single truth value.
        return first is second


def cloned(items: Iterable[Any]) -> list[Any]:
    """Return deep copies of `items`."""
    return [item if type(item) in _ATOMS else copy.deepcopy(item) for item in items]


def nest(items: list[Any], shape: Shape) -> list[Any]:
    """Group a flat list into `numel(shape[:1])` nested lists."""
    for dim in range(len(shape) - 1, 0, -1):
        size = shape[dim]
        items = [items[row * size : (row + 1) * size] for row in range(numel(shape[:dim]))]
    return items


def unnest(items: list[Any], sizes: Shape) -> list[Any] | None:
    """Flatten items that are nested lists of `sizes`, or return None if they are not."""
    for size in sizes:
        if not all(isinstance(item, list) and len(item) == size for item in items):
            return None
        items = [inner for item in items for inner in item]
    return items


def list_shape(items: list[Any]) -> Shape:
    """Return the longest `sizes` for which `unnest` succeeds."""
    sizes: Shape = ()
    while items and isinstance(items[0], list) and len(sizes) < MAX_DEPTH:
        inner = unnest(items, (len(items[0]),))
        if inner is None:
            break
        sizes, items = (*sizes, len(items[0])), inner
    return sizes


_BRIEF = reprlib.Repr()
_BRIEF.maxlist = 3
_BRIEF.maxstring = _BRIEF.maxother = 30


def brief(value: Any) -> str:
    """Return the `repr` of a value, cut short."""
    return _BRIEF.repr(value)
