"""Matching a container's arrays with an operand, by key and by batch dimension."""

from collections.abc import Callable, Mapping
from operator import is_
from typing import Any, TypeVar

import numpy as np

from tensordict._core.align import broadcast_with, lined_up
from tensordict._core.dispatch import map_arrays, paths_of, run
from tensordict._core.edit import Edit
from tensordict._core.node import Node
from tensordict._core.placement import home_device
from tensordict._entries.base import Entry, different_kinds, loaded, mixed_backends
from tensordict._entries.lists import numeric_shape
from tensordict._entries.ragged import Ragged, is_native
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import BackendError, KeyMismatchError
from tensordict._keys import show
from tensordict._typing import SCALAR_TYPES, Array, Path, Scalar
from tensordict.backend._base import Backend
from tensordict.backend._host import is_numeric
from tensordict.backend._registry import BY_TYPE, backend_of, find_backend, host_backend
from tensordict.backend._transfer import are_on_device_of, convert, with_rank

N = TypeVar("N", bound=Node)
Column = list[Array] | Scalar
Objects = tuple[Node, Path, Any, Any]
"""A container, the path of an entry in it, that entry, and its match in another container."""


def to_operand(node: Node, value: Any) -> Any:
    """Return a number, an array or a container for `value`, or None if it is none of them."""
    if isinstance(value, (Node, *SCALAR_TYPES)) and not isinstance(value, np.generic):
        return value
    if isinstance(value, (np.number, np.bool_)):
        return value.item()
    if isinstance(value, UnbatchedTensor):
        return value
    if isinstance(value, Ragged) or is_native(value):
        return None
    if isinstance(value, Mapping):
        return _on_device_of(node, Edit(node, None).entry(node, value, ()))
    if find_backend(value) is not None:
        return value if is_numeric(value) else None
    if numeric_shape(value) is None:
        return None
    backend = node._home()
    return backend.from_python(value, home_device(node, backend))


def _on_device_of(node: Node, operand: Node) -> Node:
    """Move an operand to the accelerator that all the arrays of a container lie on, if any."""
    models = node._models([])
    if not models:
        return operand
    home = backend_of(models[0])
    device = home.device_of(models[0]) if home.is_on_accelerator(models[0]) else None
    if device is None or not are_on_device_of(models, models[0]):
        return operand

    def moved(backend: Backend, arrays: list[Array]) -> list[Array]:
        return backend.to_device(arrays, device, None) if backend is home else arrays

    return map_arrays(operand, moved)


def placed_like(backend: Backend, arrays: list[Array], operand: Array) -> list[Array]:
    """Return `operand` once for each array. Host data takes their backend and devices."""
    source = backend_of(operand)
    if source is backend:
        return [operand] * len(arrays)
    if source is not host_backend():
        raise BackendError(
            f"The operand is a {source.name} array and the entry a {backend.name} array. "
            "Convert one of them, for example with to_backend."
        )
    copies: list[tuple[Any, Array]] = []
    found = []
    for array in arrays:
        device = backend.device_of(array)
        if not copies or copies[-1][0] != device:
            copies.append((device, convert(operand, backend, device)))
        found.append(copies[-1][1])
    return found


def each_placed_like(backend: Backend, arrays: list[Array], operands: list[Array]) -> list[Array]:
    """Like `placed_like`, with an operand for each array. A repeated operand is converted once."""
    found: list[Array] = []
    start = 0
    for place, operand in enumerate(operands, 1):
        if place == len(operands) or operands[place] is not operand:
            found += placed_like(backend, arrays[start:place], operand)
            start = place
    return found


def _with_ranks_of(arrays: list[Array], operands: list[Array]) -> list[Array]:
    """Give each operand trailing dimensions of size 1, up to the rank of its array."""
    found: list[Array] = []
    last = ndim = shaped = None  # Consecutive arrays of one rank share a view.
    for array, operand in zip(arrays, operands):
        if operand is not last or array.ndim != ndim:
            last, ndim = operand, array.ndim
            shaped = with_rank(operand, operand.ndim, ndim)
        found.append(shaped)
    return found


def over_batch(node: Node, arrays: list[Array], operand: Array, batched: bool) -> list[Array]:
    """Return an array of the batch dimensions, shaped to broadcast against each of `arrays`."""
    if batched:
        column = run(placed_like, paths_of(node, batched), arrays, operand)
        return _with_ranks_of(arrays, column) if operand.ndim else column
    column = []
    node._spread(operand, column)
    return run(each_placed_like, paths_of(node), arrays, column)


class Pairs:
    """The arrays of two containers, in the order of the first, with ranks made equal.

    Args:
        first: A container.
        second: Another.
        batched: Take only the arrays that have the batch dimensions.
        strict: Require the keys that lead to no array to match as well.

    Attributes:
        others: The non-tensor entries that both hold, and with `batched` the nested tensors.
    """

    def __init__(
        self, first: Node, second: Node, batched: bool = False, strict: bool = False
    ) -> None:
        self.first: list[Array] = []
        self.second: list[Array] = []
        self.others: list[Objects] = []
        self.batched = batched
        self._strict = strict
        first._pair(second, self, first, 0, ())

    def containers(self, first: Node, second: Node, path: Path) -> None:
        """Match the entries of two dense containers by key."""
        ours, theirs = first._data, second._data
        if ours.keys() != theirs.keys():
            for key in sorted(ours.keys() ^ theirs.keys()):
                entry = ours[key] if key in ours else theirs[key]
                if self._strict or not isinstance(entry, Entry) or entry._has_arrays():
                    raise key_mismatch((*path, key), key in ours)
        ndim, firsts, seconds = min(len(first._shape), len(second._shape)), self.first, self.second
        for key, a in ours.items():
            b: Any = theirs.get(key)
            cls = type(a)
            if type(b) is cls and cls in BY_TYPE and a.ndim == b.ndim:
                firsts.append(a)
                seconds.append(b)
            elif isinstance(a, Node) and isinstance(b, Node):
                a._pair(b, self, first, ndim, (*path, key))
            elif b is not None:
                self._entries(first, loaded(a), loaded(b), ndim, (*path, key))

    def _entries(self, holder: Node, first: Any, second: Any, ndim: int, path: Path) -> None:
        if isinstance(first, Entry):
            first._pair(second, self, holder, ndim, path)
        elif isinstance(second, Entry):
            raise different_kinds(path, first, second)
        else:
            self.arrays(first, second, ndim, path)

    def arrays(self, first: Array, second: Array, ndim: int, path: Path) -> None:
        """Take two arrays whose first `ndim` dimensions line up."""
        if backend_of(first) is not backend_of(second):
            raise mixed_backends(path, [first, second])
        self.first.append(with_rank(first, ndim, second.ndim))
        self.second.append(with_rank(second, ndim, first.ndim))

    def objects(self, holder: Node, first: Any, second: Any, path: Path) -> None:
        """Leave two entries for the operation to combine by itself."""
        self.others.append((holder, path, first, second))


def replace_objects(
    node: Node, result: Node, objects: list[Objects], make: Callable[..., Any]
) -> None:
    """Store `make(holder, path, first, second)` for each of `objects` in a copy of `node`."""
    if objects:
        pending = list(zip([own for _, own in node._tree()], [new for _, new in result._tree()]))
        for source, path, first, second in objects:
            for own, holder in pending:
                if own is source:
                    holder._data[path[-1]] = make(holder, path, first, second)


def key_mismatch(path: Path, in_first: bool) -> KeyMismatchError:
    """Build the error for an entry that only one of two operands has."""
    return KeyMismatchError(
        f"Only the {'first' if in_first else 'second'} container has {show(path)}. "
        "Give both the same keys, or select the shared ones."
    )


def columns(
    node: N, operand: Any, strict: bool = False
) -> tuple[N, list[Array], Column, list[Objects]]:
    """Line up a container and the result of `to_operand`.

    Returns:
        The container after broadcasting, its arrays, the operand for each of them, and the
        non-tensor entries that both sides hold.
    """
    if isinstance(operand, Node):
        if operand._shape != node._shape:
            node, operand = lined_up(node, operand)
        pairs = Pairs(node, operand, strict=strict)
        return node, pairs.first, pairs.second, pairs.others
    if isinstance(operand, SCALAR_TYPES):
        return node, node._arrays([]), operand, []
    if isinstance(operand, UnbatchedTensor):
        arrays = node._arrays([])
        return node, arrays, run(placed_like, paths_of(node), arrays, operand.data), []
    if operand.ndim:
        node = broadcast_with(node, tuple(operand.shape))
        operand = with_rank(operand, 0, len(node._shape))
    arrays = node._arrays([])
    return node, arrays, over_batch(node, arrays, operand, batched=False), []


def all_columns(node: N, operands: list[Any]) -> tuple[N, list[Array], list[Column]]:
    """Like `columns`, for several operands that all broadcast together."""
    node, arrays, first, _ = columns(node, operands[0])
    found = [first]
    for operand in operands[1:]:
        grown, own, column, _ = columns(node, operand)
        found.append(column)
        if grown is not node:  # The earlier operands must grow as well.
            return all_columns(grown, operands)
        if not all(map(is_, own, arrays)) and any(x.ndim != y.ndim for x, y in zip(own, arrays)):
            widest = [x if x.ndim > y.ndim else y for x, y in zip(own, arrays)]
            return all_columns(node._mapped(iter(widest), True), operands)
    return node, arrays, found


def completed(first: Node, second: Node, make: Callable[[Any, Path], Any], path: Path = ()) -> None:
    """Give each of two scratch containers `make(entry, path)` for the keys only the other has.

    If `make` returns None, the entry is dropped instead.
    """
    for ours, theirs in ((first._data, second._data), (second._data, first._data)):
        for key in [key for key in ours if key not in theirs]:
            entry = make(ours[key], (*path, key))
            if entry is None:
                del ours[key]
            else:
                theirs[key] = entry
    for key, entry in first._data.items():
        if isinstance(entry, Node) and isinstance(second._data[key], Node):
            completed(entry, second._data[key], make, (*path, key))
