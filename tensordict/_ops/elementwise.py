"""The implementation of element-wise methods and operators, and of their in-place forms.

An operand is first matched with the container's arrays. That gives a `Column`: a list with an
operand for each array, or one number for all of them. The backend then computes on whole lists.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from tensordict._core.dispatch import (
    dispatch,
    map_arrays,
    map_elements,
    paths_of,
    rows_at,
    run,
    run_on,
    sole_backend,
)
from tensordict._core.node import Node
from tensordict._core.outside import warn_if_lost
from tensordict._core.pairing import (
    Column,
    all_columns,
    columns,
    completed,
    replace_objects,
    to_operand,
)
from tensordict._core.placement import home_device
from tensordict._core.views import destinations, modify, rebind, refresh
from tensordict._core.write import Writer
from tensordict._core.write_lock import with_write_lock
from tensordict._entries.base import Entry, Targets, content
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.values import equal
from tensordict._entries.walks import Slot
from tensordict._errors import EntryError, ShapeError
from tensordict._keys import ENTRY_FAULTS, show
from tensordict._plan.dims import broadcast_shapes
from tensordict._plan.index import whole
from tensordict._typing import SCALAR_TYPES, Array, Path, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of, one_of_each_dtype
from tensordict.backend._dtypes import BOOL, FLOAT, INTEGER, fit_scalar, kind_of, kind_of_scalar
from tensordict.backend._formulas import DIVISIONS, FLOATING, PRODUCTS, SCALED
from tensordict.backend._mapping import LOSING_WRITES
from tensordict.backend._registry import BY_TYPE, backend_of

N = TypeVar("N", bound=Node)

_ON_OBJECTS = {
    "equal": equal,
    "not_equal": lambda a, b: not equal(a, b),
}
_ON_FLAGS = {
    **dict.fromkeys(("bitwise_and", "logical_and"), operator.and_),
    **dict.fromkeys(("bitwise_or", "logical_or"), operator.or_),
    **dict.fromkeys(("bitwise_xor", "logical_xor"), operator.xor),
}
_NEED_FLOATS = frozenset((*FLOATING, *DIVISIONS, "lerp"))


def unary(node: N, name: str) -> N:
    """Apply the array API function `name` to every array."""
    result = map_elements(node, lambda backend, arrays: backend.elementwise(name, arrays))
    return result._locked_like(node)


def either_side(name: str, first: Any, second: Any) -> Any:
    """Like `binary`, for two operands of which either may be the container."""
    if isinstance(first, Node):
        return binary(first, name, second)
    return binary(second, name, first, reflected=True)


def _required(node: Node, other: Any) -> Any:
    """Convert a user's value to an operand for `node`, or raise if it cannot be one."""
    if type(other) is type(node) or type(other) in SCALAR_TYPES:
        return other
    operand = to_operand(node, other)
    if operand is None:
        raise TypeError(
            f"The operand must be a container, an array or a number, got {type(other).__name__}."
        )
    return operand


def _is_fusable(operand: Any, alpha: Any) -> bool:
    """Tell whether the kernel should apply `alpha`. For a number or one array, it gains nothing."""
    return isinstance(operand, Node) and type(alpha) in SCALAR_TYPES


def _with_defaults(node: N, other: Node, default: Any) -> tuple[N, Node]:
    """Return shallow copies of two containers, made to have the same keys.

    A missing entry is filled with `default`. With "intersection", the key is dropped instead.
    """
    if isinstance(default, str) and default != "intersection":
        raise ValueError(f"default must be 'intersection', an array or a number, got {default!r}.")

    def make(entry: Any, path: Path) -> Any:
        if isinstance(default, str):
            return None
        if isinstance(entry, Entry):
            return map_arrays(entry, stand_ins)
        return stand_ins(backend_of(entry), [entry])[0]

    def stand_ins(backend: Backend, arrays: list[Array]) -> list[Array]:
        zeros = backend.full(arrays, [tuple(x.shape) for x in arrays], [0] * len(arrays))
        is_flag = isinstance(default, bool)  # The standard adds no booleans.
        return [x | default if is_flag and dtype_of(x) == "bool" else x + default for x in zeros]

    node, other = node._dense()._shallow(), other._dense()._shallow()
    completed(node, other, make)
    return node, other


def compare_objects(holder: Node, batch_dims: int, function: Any, first: Any, second: Any) -> Array:
    """Return the boolean array of `function` on the elements of two non-tensor entries."""
    ndim = min(len(first._shape), len(second._shape))
    if first._shape != second._shape:
        ndim = batch_dims
    first, second = first.snapshot().folded(ndim), second.snapshot().folded(ndim)
    backend = holder._home()
    device = home_device(holder, backend)
    if first._store.items is None and second._store.items is None:
        flag = bool(function(first.first(), second.first()))
        return backend.full([backend.from_python(flag, device)], [first._shape], [flag])[0]
    flags = [bool(function(a, b)) for a, b in zip(first.flat(), second.flat())]
    array = backend.astype([backend.from_python(flags, device)], backend.dtype("bool"))
    return backend.reshape(array, 1, first._shape)[0]


def check_integer(
    name: str, arrays: list[Array], number: int, operands: Sequence[Column] = ()
) -> None:
    """Raise if the integer operand `number` does not fit the dtype of an integer array.

    Some frameworks would wrap it around in silence. `name` is the function that is being computed,
    and `operands` are all its operands after `arrays`.
    """
    if 0 <= number < 128 or name in DIVISIONS:  # Every integer dtype holds 0 to 127.
        return
    if name in PRODUCTS:  # The number multiplies the other operands, not the container's arrays.
        factors = zip(*[column for column in operands if isinstance(column, list)])
        arrays = [backend_of(row[0]).promote(list(row))[0] for row in factors]
    for array in one_of_each_dtype(arrays):
        if kind_of(dtype_of(array)) == INTEGER:
            fit_scalar(number, dtype_of(array))


def binary(
    node: N, name: str, other: Any, reflected: bool = False, alpha: Any = None, default: Any = None
) -> N:
    """Apply the array API function `name` to every array and its match in `other`."""
    operand = _required(node, other)
    if alpha is not None:
        if default is None and _is_fusable(operand, alpha):
            return compound(node, SCALED[name], operand, alpha)
        operand = operand * alpha
    source = node
    if default is not None and isinstance(operand, Node):
        node, operand = _with_defaults(node, operand, default)
    result: N = node._holding.combine(node, [operand], _Binary(name, reflected, node))
    return result if name in _ON_OBJECTS else result._locked_like(source)


class _Binary:
    """A function of two operands, as the `Function` protocol of `_entries/holding.py`."""

    def __init__(self, name: str, reflected: bool, root: Node) -> None:
        self.name = name
        self.reflected = reflected
        # The whole container decides the backend of new arrays, as a nested one may have none.
        self.root = root

    def call(self, backend: Backend, arrays: list[Array], *operands: Column) -> list[Array]:
        (other,) = operands
        if type(other) is int:
            check_integer(self.name, arrays, other)
        if self.reflected:
            return backend.elementwise(self.name, other, arrays)
        return backend.elementwise(self.name, arrays, other)

    def by_key(self, node: N, operands: list[Any]) -> N:
        name, root, (operand,) = self.name, self.root, operands
        if name in _ON_OBJECTS and isinstance(operand, Node):
            node, operand = _without_unset(node, operand), _without_unset(operand, node)
        node, arrays, column, objects = columns(node, operand, strict=name in _ON_OBJECTS)
        result = node._mapped(iter(run(self.call, paths_of(node), arrays, column)), False)
        if name in _ON_OBJECTS:

            def compare(holder: Node, path: Path, first: Any, second: Any) -> Array:
                return compare_objects(root, len(holder._shape), _ON_OBJECTS[name], first, second)

            replace_objects(node, result, objects, compare)
        elif objects and name in _ON_FLAGS:
            combine = partial(_combined_flags, root, _ON_FLAGS[name])
            replace_objects(node, result, _pairs_of_flags(objects), combine)
        return result


def _without_unset(node: N, other: Node) -> N:
    """Drop each None entry of `node` whose key is an unset field of a record in `other`.

    The two then compare equal, although only `node` stores an entry for the None.
    """
    if node._members is not None or other._members is not None:
        return node
    changed: dict[str, Any] = {}
    for key, entry in node._data.items():
        if type(entry) in BY_TYPE:
            continue
        match = other._data.get(key)
        if isinstance(entry, Node) and isinstance(match, Node):
            if (inner := _without_unset(entry, match)) is not entry:
                changed[key] = inner
        elif match is None and key in other._unset() and content(entry) is None:
            changed[key] = None
    if not changed:
        return node
    data = {key: entry for key, entry in {**node._data, **changed}.items() if entry is not None}
    return node._derive(data, node._shape, node._names)


def _are_flags(entry: NonTensor) -> bool:
    return all(
        type(item) is bool for item in ([entry.first()] if entry.is_single else entry.flat())
    )


def _pairs_of_flags(objects: list[Any]) -> list[Any]:
    return [each for each in objects if _are_flags(each[2]) and _are_flags(each[3])]


def _combined_flags(
    root: Node, function: Any, holder: Node, path: Path, first: NonTensor, second: NonTensor
) -> Any:
    """Combine non-tensor booleans. As in PyTorch's tensordict, only "and" keeps them non-tensor."""
    ndim = len(holder._shape)
    if function is not operator.and_:
        return compare_objects(root, ndim, function, first, second)
    return _combined_objects(function, ndim, first, second)


def _combined_objects(function: Any, ndim: int, first: NonTensor, second: NonTensor) -> NonTensor:
    first, second = first.snapshot(), second.snapshot()
    if first.is_single and second.is_single:
        return NonTensor.constant(function(first.first(), second.first()), first._shape, first.role)
    if first._shape != second._shape:
        first, second = first.folded(ndim), second.folded(ndim)
    return NonTensor.column(list(map(function, first.flat(), second.flat())), first._shape)


def _call(backend: Backend, arrays: list[Array], name: str, *operands: Column) -> list[Array]:
    for column in operands:
        if type(column) is int:
            check_integer(name, arrays, column, operands)
    return backend.elementwise(name, arrays, *operands)


def _check_lerp(arrays: list[Array], paths: Callable[[], Iterable[Path]] = tuple) -> None:
    """Raise for integers, whose difference could wrap around."""
    for sample in one_of_each_dtype(arrays):
        dtype = dtype_of(sample)
        if kind_of(dtype) < FLOAT:
            path = next((path for path, x in zip(paths(), arrays) if x is sample), ())
            raise EntryError(
                f"lerp needs floating-point values, and {show(path)} has {dtype}. "
                "Cast the entry to a dtype such as 'float32', or exclude it."
            )


def compound(node: N, name: str, *others: Any) -> N:
    """Like `binary`, for a function of several operands. See `Backend.function`."""
    given = [_required(node, other) for other in others]
    result: N = node._holding.combine(node, given, _Compound(name))
    return result._locked_like(node)


class _Compound:
    """A function of several operands, as the `Function` protocol of `_entries/holding.py`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def call(self, backend: Backend, arrays: list[Array], *operands: Column) -> list[Array]:
        if self.name == "lerp":
            _check_lerp(arrays)
        return _call(backend, arrays, self.name, *operands)

    def by_key(self, node: N, operands: list[Any]) -> N:
        grown, arrays, found = all_columns(node, operands)
        if self.name == "lerp":
            _check_lerp(arrays, paths_of(grown))
        return grown._mapped(iter(run(_call, paths_of(grown), arrays, self.name, *found)), False)


def _check_in_place(
    backend: Backend, arrays: list[Array], name: str, *operands: Column
) -> list[Array]:
    """Raise if a result cannot be stored in its array, because of its shape or kind of dtype."""
    needed = FLOAT if name in _NEED_FLOATS else BOOL
    for column in operands:
        if not isinstance(column, list):
            if type(column) is int:
                check_integer(name, arrays, column, operands)
            needed = max(needed, kind_of_scalar(column))
            continue
        # The last unequal pairs that passed. Neighbouring entries often repeat them.
        shapes = dtypes = None
        for array, operand in zip(arrays, column):
            if operand.shape != array.shape and (operand.shape, array.shape) != shapes:
                shapes = (operand.shape, array.shape)
                _check_broadcasts(tuple(operand.shape), tuple(array.shape))
            if operand.dtype != array.dtype and (operand.dtype, array.dtype) != dtypes:
                dtypes = (operand.dtype, array.dtype)
                _check_holds(array, kind_of(dtype_of(operand)))
    if needed > BOOL:
        for array in one_of_each_dtype(arrays):
            if kind_of(backend.dtype_name(array.dtype) or "") < needed:
                _check_holds(array, needed)
    return arrays


def _check_broadcasts(operand: Shape, shape: Shape) -> None:
    if broadcast_shapes(operand, shape) != shape:
        raise ShapeError(
            f"An operand of shape {list(operand)} does not fit shape {list(shape)} in place, "
            "because it does not broadcast to that shape. Use the form that returns a new "
            "container, such as add or + instead of add_ or +=."
        )


def _check_holds(array: Array, kind: int) -> None:
    if kind > kind_of(dtype_of(array)):
        raise EntryError(
            f"{dtype_of(array)} cannot hold the result in place. "
            "Cast the entry first, or use the form that returns a new container, such as div or / "
            "instead of div_ or /=."
        )


def _check_writable(backend: Backend, arrays: list[Array]) -> list[Array]:
    backend.check_writable(arrays)
    return arrays


def _results_to_write(
    backend: Backend, arrays: list[Array], name: str, *operands: Column
) -> list[Array]:
    results = backend.elementwise(name, arrays, *operands)
    return [backend.astype([result], x.dtype)[0] for x, result in zip(arrays, results)]


def _update(backend: Backend, arrays: list[Array], name: str, *operands: Column) -> list[Array]:
    return backend.elementwise_in_place(name, arrays, *operands)


def _rehearse(backend: Backend, arrays: list[Array], name: str, *operands: Column) -> list[Array]:
    """Compute each result and discard it, to find any error before anything is written."""
    for place in range(len(arrays)):
        backend.elementwise(name, *rows_at((arrays, *operands), [place]))
    return arrays


def _column_in_place(node: Node, operand: Any) -> Column:
    if type(operand) in SCALAR_TYPES:
        return operand  # type: ignore[no-any-return]
    grown, arrays, column, _ = columns(node, operand)
    # A longer batch size is harmless if no array has to change its shape for it.
    if grown is not node and [x.shape for x in arrays] != [x.shape for x in node._arrays([])]:
        raise ShapeError(
            f"In place, batch size {list(node._shape)} cannot become {list(grown._shape)}. "
            "Use the form that returns a new container, such as add or + instead of add_ or +=."
        )
    return column


def in_place(node: N, name: str, *others: Any, alpha: Any = None) -> N:
    """Write the results of `unary`, `binary` or `compound` into the arrays."""
    given = [_required(node, other) for other in others]
    if alpha is not None:
        if _is_fusable(given[0], alpha):
            name, given = SCALED[name], [given[0], alpha]
        else:
            given = [given[0] * alpha]
    node._holding.update(node, given, _InPlace(name))
    return node


class _InPlace:
    """An in-place function, as the `Update` protocol of `_entries/holding.py`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def check(self, backend: Backend, arrays: list[Array], *operands: Column) -> None:
        _check_in_place(backend, arrays, self.name, *operands)
        backend.check_writable(arrays)

    def rehearse(self, backend: Backend, arrays: list[Array], *operands: Column) -> None:
        _rehearse(backend, arrays, self.name, *operands)

    def call(self, backend: Backend, arrays: list[Array], *operands: Column) -> list[Array]:
        return backend.elementwise_in_place(self.name, arrays, *operands)

    def by_key(self, node: Node, operands: list[Any]) -> None:
        update_arrays(node, self.name, lambda: [_column_in_place(node, x) for x in operands])


def logic_in_place(node: N, name: str, other: Any) -> N:
    """Do `in_place` for and, or and xor, which also combine non-tensor booleans."""
    operand, writer = _required(node, other), Writer(node, whole(node._shape))
    grown, _, _, objects = columns(node, operand)
    if grown is node:  # Otherwise `in_place` raises.
        for holder, path, first, second in _pairs_of_flags(objects):
            flags = _combined_objects(_ON_FLAGS[name], len(holder._shape), first, second)
            writer.at_index(whole(holder._shape)).entry(holder, path, flags, aligned=True)
    in_place(node, name, operand)
    writer.commit()
    return node


def update_arrays(node: N, name: str, line_up: Callable[[], list[Column]]) -> N:
    """Apply the function `name` in place. `line_up()` returns its operands, one column each."""
    targets = Targets(node)
    backend = sole_backend(targets.arrays)
    if backend is not None and backend.mutable and not (targets.has_views or targets.may_move):
        return _update_targets(node, targets, backend, name, line_up())

    def update() -> N:
        if targets.has_views:
            refresh(node)
        # Collect the targets again: another thread may have replaced them while this one waited.
        return _update_targets(node, Targets(node), backend, name, line_up())

    return with_write_lock(update)


def _update_targets(
    node: N, targets: Targets, backend: Backend | None, name: str, operands: list[Column]
) -> N:
    arrays, paths = targets.arrays, paths_of(node)
    if name == "lerp":
        _check_lerp(arrays, paths)
    run_on(backend, _check_in_place, paths, arrays, name, *operands)

    if targets.has_copies:  # Some arrays are copies, so the results must be written back.
        node._check_read_exactly(())
        results = run(_results_to_write, paths, arrays, name, *operands)
        writer = Writer(node, whole(node._shape))
        writer.write(node, node._mapped(iter(results), False), ())
        writer.commit()
        return node

    if LOSING_WRITES:
        warn_if_lost(arrays)

    def change(old: list[Array]) -> list[Array]:
        if backend is None:  # One backend could fail after another has written.
            run(_rehearse, paths, old, name, *operands)
            return dispatch(_update, old, name, *operands)
        try:
            return backend.elementwise_in_place(name, old, *operands)
        except ENTRY_FAULTS:
            run(_rehearse, paths, old, name, *operands)  # Raises the error with its key.
            raise

    if targets.has_views:
        slots = _slots_of(node)
        run(_check_writable, paths, destinations(slots))
        modify(slots, change, in_place=True, is_refreshed=True)
    else:
        run_on(backend, _check_writable, paths, arrays)
        results = change(arrays)
        if results is not arrays:
            rebind(_slots_of(node), arrays, results)
    return node


def _slots_of(node: Node) -> list[Slot]:
    return [(holder, key) for _, holder, key in node._locate((), batched=False)]
