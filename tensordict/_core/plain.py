"""Short ways through containers that hold little but arrays.

Each gives up, with None and having changed nothing, on anything that it does not expect. The
general code then does the work, and raises any error. A result starts as a copy of the source's
dict, because replacing values takes half as long as inserting them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from numpy import ndarray

from tensordict._core.node import Node, Public
from tensordict._core.placement import stays_alone
from tensordict._entries.non_tensor import NonTensor
from tensordict._keys import ENTRY_FAULTS, MAX_DEPTH
from tensordict._plan.shape import Plan
from tensordict._typing import Array, Shape
from tensordict.backend._registry import BY_TYPE

_NOTHING: Any = iter(())


def adopted(node: Node, source: Any, kind: Any = None, fitting: Any = None) -> Any:
    """Give a new container nested dicts of arrays that it stores as given, and return their class.

    `fitting` is the last shape that did: comparing is quicker than slicing.
    """
    data, shape = source.copy(), node._shape
    for key, value in source.items():
        if type(key) is not str:
            return None
        if type(value) is not kind:
            if type(value) is dict and node._level < MAX_DEPTH:
                data[key] = child = node._derive({}, shape, node._names, Public.dense)
                child._level = node._level + 1
                kind = adopted(child, value, kind, fitting)
                if kind is None:
                    return None
                continue
            if kind is not None or not stays_alone(node, value):
                return None
            kind = type(value)
        if kind is ndarray and value.dtype.kind not in "biufc":
            return None
        try:
            own = value.shape
        except RuntimeError:  # A framework's own nested tensor may have none.
            return None
        if own != fitting:
            if own[: len(shape)] != shape:
                return None
            fitting = own
    node._data = data
    return kind


def swept(node: Node, plan: Plan, shape: Shape, kind: Any = None, function: Any = None) -> Any:
    """Apply a plan in one pass, if the backend has a function that does it to one array.

    `shape` is the batch size of the result, and `function` is for arrays of the class `kind`.
    """
    if node._members is not None or node._origin is not None:
        return None
    if type(source := node._data) is not dict:
        return None
    data = source.copy()
    for key, value in source.items():
        if type(value) is kind:
            data[key] = function(value)
        elif isinstance(value, Node):
            if value._shape == node._shape:
                own = shape
            elif value._shape[: len(node._shape)] == node._shape:
                own = plan._shape_for(value._shape)
            else:
                return None
            data[key] = inner = swept(value, plan, own, kind, function)
            if inner is None:
                return None
        elif type(value) in BY_TYPE:
            kind = type(value)
            function = plan._function(BY_TYPE[kind], value)
            if function is None:
                return None
            data[key] = function(value)
        elif type(value) is NonTensor:
            data[key] = value._planned(_NOTHING, plan)
        else:
            return None
    names = node._names
    return node._derive(data, shape, names and plan._names_for(names))


def zipped(first: Node, second: Node, name: str, kind: Any = None, function: Any = None) -> Any:
    """Like `swept`, for an element-wise function of two containers of matching arrays."""
    source, other = first._data, second._data
    if type(source) is not dict or type(other) is not dict or len(source) != len(other):
        return None
    data = source.copy()
    for key, value in source.items():
        match: Any = other.get(key)
        if not type(value) is kind is type(match):
            if isinstance(value, Node) and isinstance(match, Node):
                is_alike = value._shape == match._shape == first._shape
                data[key] = inner = zipped(value, match, name, kind, function) if is_alike else None
                if inner is None:
                    return None
                continue
            kind = type(value)
            if type(match) is not kind or kind not in BY_TYPE:
                return None
            function = BY_TYPE[kind].combiner(name, value)
        if function is None or not 0 < value.ndim == match.ndim:
            return None
        data[key] = function(value, match)
    return first._derive(data, first._shape, first._names)


def gathered(node: Node, arrays: list[Array], plan: Plan | None = None, kind: Any = None) -> Any:
    """Collect the arrays of a container that has one class of them, and return a shallow copy.

    The containers in it must all have its batch size and its placement. The copy has the
    batch size and the names that `plan` gives.
    """
    if node._members is not None or type(source := node._data) is not dict or not source:
        return None
    data = source.copy()
    for key, value in source.items():
        if type(value) is kind:
            arrays.append(value)
        elif isinstance(value, Node):
            is_placed = value._device is node._device and value._backend is node._backend
            is_alike = is_placed and value._shape == node._shape
            data[key] = inner = gathered(value, arrays, plan, kind) if is_alike else None
            if inner is None:
                return None
            kind = type(arrays[0])
        elif kind is None and type(value) in BY_TYPE:
            kind = type(value)
            arrays.append(value)
        else:
            return None
    if plan is None:
        return node._derive(data, node._shape, node._names)
    names = node._names
    return node._derive(data, plan._shape_for(node._shape), names and plan._names_for(names))


def refill(node: Node, arrays: Iterator[Array], kind: type) -> Any:
    """Put new arrays in place of those that `gathered` or `paired` found, of the class `kind`."""
    data = node._data
    for key, value in data.items():
        # A container that is held under two keys has new arrays the second time.
        is_array = type(value) is kind or not isinstance(value, Node)
        data[key] = next(arrays) if is_array else refill(value, arrays, kind)
    return node


def paired(
    first: Node, second: Node, ours: list[Array], theirs: list[Array], kind: Any = None
) -> Any:
    """Collect the arrays of two containers with the same keys, and return their one class.

    The keys must be in one order, which decides the result of writing into arrays that overlap.
    """
    data, other = first._data, second._data
    if type(data) is not dict or type(other) is not dict or [*data] != [*other]:
        return None
    for value, match in zip(data.values(), other.values()):
        if type(value) is kind is type(match):
            ours.append(value)
            theirs.append(match)
        elif isinstance(value, Node) and isinstance(match, Node):
            if value._shape != first._shape or match._shape != second._shape:
                return None
            kind = paired(value, match, ours, theirs, kind) if value._origin is None else None
            if kind is None:
                return None
        elif kind is None and type(value) is type(match) and type(value) in BY_TYPE:
            kind = type(value)
            ours.append(value)
            theirs.append(match)
        else:
            return None
    return kind


def grouped(nodes: Sequence[Any], shapes: list[Shape], groups: list[Any], kind: Any = None) -> Any:
    """Like `paired`, with a list for each key, for unnamed containers that all have `shapes`."""
    if nodes[0]._members is not None or type(nodes[0]._data) is not dict:
        return None
    rows, cls, keys = [], type(nodes[0]), [*nodes[0]._data]
    for node, shape in zip(nodes, shapes):
        if type(node) is not cls or node._names is not None or node._shape != shape:
            return None
        data = node._data
        if [*data] != keys:
            return None
        rows.append(data.values())
    for group in zip(*rows):
        if type(group[0]) is not kind:
            if isinstance(group[0], Node):
                kind = grouped(group, shapes, groups, kind)
                if kind is None:
                    return None
                continue
            if kind is not None or type(group[0]) not in BY_TYPE:
                return None
            kind = type(group[0])
        for array in group:
            if type(array) is not kind:
                return None
        groups.append([*group])
    return kind


def refilled(node: Node, arrays: Iterator[Array], kind: type, shape: Shape | None = None) -> Any:
    """Rebuild a container that `paired` or `grouped` has accepted around new arrays.

    `kind` is the class of the old ones, and `shape` replaces every batch size.
    """
    data = node._data.copy()
    for key, value in node._data.items():
        data[key] = next(arrays) if type(value) is kind else refilled(value, arrays, kind, shape)
    return node._derive(data, node._shape if shape is None else shape, node._names)


def can_replace(node: Node, old: list[Array], new: list[Any]) -> bool:
    """Tell that a container would store `new` as given, in place of its `gathered` arrays."""
    kind, shape, fitting = type(old[0]), node._shape, None
    try:
        for value in new:
            if type(value) is not kind or (kind is ndarray and value.dtype.kind not in "biufc"):
                return False
            if value.shape != fitting:
                fitting = value.shape
                if fitting[: len(shape)] != shape:
                    return False
    except RuntimeError:  # See `adopted`.
        return False
    device_of = BY_TYPE[kind].device_of
    return node._device is None or list(map(device_of, new)) == list(map(device_of, old))


def fused(node: Node, arrays: list[Array], plan: Plan | None) -> Any:
    """Apply a plan, or else copy, in one call of the backend. `arrays` gets the old arrays."""
    result = gathered(node, arrays, plan)
    if result is None:
        return None
    kind = type(arrays[0])
    try:
        new = BY_TYPE[kind].copy(arrays) if plan is None else plan._run(BY_TYPE[kind], arrays)
    except ENTRY_FAULTS:
        return None
    return refill(result, iter(new), kind)


def is_plain(entry: Any) -> bool:
    """Tell whether an entry is an array, or a dense container of nothing else."""
    if isinstance(entry, Node):
        return entry._members is None and all(map(is_plain, entry._data.values()))
    return type(entry) in BY_TYPE


def unbound(node: Node, columns: Iterator[Sequence[Array]], plan: Plan, count: int) -> list[Any]:
    """Return `count` containers like a plain one, from a sequence for each of its arrays."""
    model = dict(node._data)
    datas = [model.copy() for _ in range(count)]
    for key, value in model.items():
        column = unbound(value, columns, plan, count) if isinstance(value, Node) else next(columns)
        for data, item in zip(datas, column):
            data[key] = item
    shape, names = plan._shape_for(node._shape), node._names and plan._names_for(node._names)
    return [node._derive(data, shape, names) for data in datas]
