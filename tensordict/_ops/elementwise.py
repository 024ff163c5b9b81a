"""The machinery of element-wise methods."""

from typing import Any, TypeVar

from tensordict._core.commit import check_writable
from tensordict._core.dispatch import dispatch, map_arrays, paths_of, run
from tensordict._core.node import Node
from tensordict._core.pairing import Column, columns, completed, replace_objects, to_operand
from tensordict._core.placement import home_device
from tensordict._core.plain import paired, refilled, zipped
from tensordict._core.views import destinations, modify
from tensordict._core.write import Writer
from tensordict._entries.base import Entry
from tensordict._entries.rows import Rows
from tensordict._entries.values import equal
from tensordict._errors import EntryError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._plan.dims import broadcast_shapes
from tensordict._plan.index import whole
from tensordict._typing import Array, Path
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import FLOAT, INTEGER, fit_scalar, kind_of, kind_of_scalar
from tensordict.backend._formulas import FLOATING
from tensordict.backend._registry import BY_TYPE, backend_of

N = TypeVar("N", bound=Node)

_ON_OBJECTS = {
    "equal": equal,
    "not_equal": lambda a, b: not equal(a, b),
}


def unary(node: N, name: str) -> N:
    """Apply the array API function `name` to every array."""
    result = map_arrays(node, lambda backend, arrays: backend.elementwise(name, arrays))
    return result._locked_like(node)


def either_side(name: str, first: Any, second: Any) -> Any:
    """Like `binary`, for two operands of which either may be the container."""
    if isinstance(first, Node):
        return binary(first, name, second)
    return binary(second, name, first, reflected=True)


def _required(node: Node, other: Any) -> Any:
    operand = to_operand(node, other)
    if operand is None:
        raise TypeError(
            f"The operand must be a container, an array or a number, got {type(other).__name__}."
        )
    return operand


def _scaled(operand: Any, alpha: Any) -> Any:
    return operand if alpha is None else operand * alpha


def _with_defaults(node: N, other: Node, default: Any) -> tuple[N, Node]:
    """Return copies of two containers that have the same keys."""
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
    first, second = first.folded(ndim), second.folded(ndim)
    backend = holder._home()
    device = home_device(holder, backend)
    if first._store.items is None and second._store.items is None:
        flag = bool(function(first.first(), second.first()))
        return backend.full([backend.from_python(flag, device)], [first._shape], [flag])[0]
    flags = [bool(function(a, b)) for a, b in zip(first.flat(), second.flat())]
    array = backend.astype([backend.from_python(flags, device)], backend.dtype("bool"))
    return backend.reshape(array, 1, first._shape)[0]


def _check_number(name: str, arrays: list[Array], number: Any) -> None:
    """Raise for an integer that some frameworks would wrap around to fit an array's dtype."""
    if type(number) is int and name != "divide" and not 0 <= number < 128:
        for array in arrays:
            if kind_of(dtype_of(array)) == INTEGER:
                fit_scalar(number, dtype_of(array))


def _of_plain(node: Node, name: str, other: Node) -> Any:
    """Do `binary` for containers of matching arrays, or else return None."""
    ours: list[Array] = []
    theirs: list[Array] = []
    try:
        result = zipped(node, other, name)
        if result is None:
            kind = paired(node, other, ours, theirs)
            if kind is None or [len(x.shape) for x in ours] != [len(x.shape) for x in theirs]:
                return None
            result = refilled(node, iter(BY_TYPE[kind].elementwise(name, ours, theirs)), kind)
    except ENTRY_FAULTS:
        return None
    return result._lock() if node._locked and name not in _ON_OBJECTS else result


def binary(
    node: N, name: str, other: Any, reflected: bool = False, alpha: Any = None, default: Any = None
) -> N:
    """Apply the array API function `name` to every array and its match in `other`."""
    is_simple = alpha is None and default is None and not reflected
    if is_simple and isinstance(other, Node) and other._shape == node._shape:
        plain: N | None = _of_plain(node, name, other)
        if plain is not None:
            return plain
    operand = _scaled(_required(node, other), alpha)
    source = node
    if default is not None and isinstance(operand, Node):
        node, operand = _with_defaults(node, operand, default)
    node, arrays, column, objects = columns(node, operand, strict=name in _ON_OBJECTS)

    def call(backend: Backend, first: list[Array], second: Column) -> list[Array]:
        _check_number(name, first, second)
        operands = (second, first) if reflected else (first, second)
        return backend.elementwise(name, *operands)

    result = node._mapped(iter(run(call, paths_of(node), arrays, column)), False)
    if name in _ON_OBJECTS:
        # The root decides the backend: a nested container may have no arrays to follow.
        def compare(holder: Node, path: Path, first: Any, second: Any) -> Array:
            return compare_objects(node, len(holder._shape), _ON_OBJECTS[name], first, second)

        replace_objects(node, result, objects, compare)
        return result
    return result._locked_like(source)


def _check_in_place(name: str, array: Array, operand: Any) -> None:
    """Raise if the result for one array would not have its shape and its kind of dtype."""
    if hasattr(operand, "shape"):
        shape = tuple(array.shape)
        if operand.shape != shape and broadcast_shapes(tuple(operand.shape), shape) != shape:
            raise ShapeError(
                f"An operand of shape {list(operand.shape)} does not fit shape {list(shape)} "
                "in place. Use the method without the underscore."
            )
        if operand.dtype == array.dtype and name != "divide":
            return
        kind = kind_of(dtype_of(operand))
    else:
        _check_number(name, [array], operand)
        kind = kind_of_scalar(operand)
    if max(kind, FLOAT if name == "divide" else kind) > kind_of(dtype_of(array)):
        raise _cannot_hold(array)


def _cannot_hold(array: Array) -> EntryError:
    return EntryError(
        f"{dtype_of(array)} cannot hold the result in place. "
        "Cast the entry first, or use the method without the underscore."
    )


def _through_a_copy(node: N, name: str, arrays: list[Array], operands: list[Column]) -> N:
    """Compute and then write, for entries whose arrays are not their own memory."""

    def call(backend: Backend, old: list[Array], *rest: Column) -> list[Array]:
        results = backend.elementwise(name, old, *rest)
        return [backend.astype([new], x.dtype)[0] for x, new in zip(old, results)]

    writer = Writer(node, whole(node._shape))
    writer.rows(node, node._mapped(iter(run(call, paths_of(node), arrays, *operands)), False), ())
    writer.commit()
    return node


def in_place(node: N, name: str, *others: Any, alpha: Any = None) -> N:
    """Write the results of `unary` or `binary` into the arrays."""
    places = list(node._locate((), batched=False))
    targets = [holder._data[key] for _, holder, key in places]
    operands: list[Column] = []
    for (path, _, _), array in zip(places, targets) if name in FLOATING else ():
        if kind_of(dtype_of(array)) < FLOAT:
            raise at_key(_cannot_hold(array), path)
    for other in others:
        grown, _, column, _ = columns(node, _scaled(_required(node, other), alpha))
        if grown is not node:
            raise ShapeError(
                f"In place, batch size {list(node._shape)} cannot become {list(grown._shape)}. "
                "Use the method without the underscore."
            )
        for place, array in enumerate(targets):
            try:
                _check_in_place(name, array, column[place] if type(column) is list else column)
            except ENTRY_FAULTS as error:
                raise at_key(error, places[place][0]) from None
        operands.append(column)
    if any(isinstance(holder, Rows) for _, holder, _ in places):
        return _through_a_copy(node, name, targets, operands)
    slots = [(holder, key) for _, holder, key in places]
    check_writable(destinations(slots), paths_of(node))

    def change(arrays: list[Array]) -> list[Array]:
        try:
            return dispatch(call_in_place, arrays, *operands)
        except ENTRY_FAULTS:
            run(call, paths_of(node), arrays, *operands)
            raise

    def call(backend: Backend, *lists: Any) -> list[Array]:
        return backend.elementwise(name, *lists)

    def call_in_place(backend: Backend, *lists: Any) -> list[Array]:
        return backend.elementwise_in_place(name, *lists)

    if len(node._backends()) > 1:
        # One backend could fail after another has written, so try them all first.
        run(call, paths_of(node), targets, *operands)
    modify(slots, change, True)
    return node
