"""New containers that take their structure from an existing one."""

from __future__ import annotations  # torch.compile cannot evaluate those of inner functions.

from functools import partial
from typing import Any, TypeVar

from tensordict._core.dispatch import Call
from tensordict._core.fill import filled, to_scalar
from tensordict._core.node import Node
from tensordict._core.transform import unbind
from tensordict._entries.base import Entry, kind_name
from tensordict._errors import EntryError
from tensordict._keys import ENTRY_FAULTS, at_key, missing_key, show
from tensordict._plan.dims import even_prefix
from tensordict._typing import MISSING, Array, Path, Scalar, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import cast_like
from tensordict.backend._registry import backend_of
from tensordict.backend._transfer import convert

N = TypeVar("N", bound=Node)


def full_like(input: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """Return a container with the keys and shapes of `input`, filled with `fill_value`."""
    value = to_scalar(fill_value, "fill_value")
    if dtype is not None:  # Cast zeros, because the old values may not fit the new dtype.
        input = full_like(input, 0).to(dtype=dtype, cast_filter=None)

    def by_key(entry: Entry, _: Call) -> Entry:
        places = entry._locate((), False)
        return entry._mapped(
            iter([filled(h._data[k], 0, (), value, p) for p, h, k in places]), False
        )

    return input._holding.map(input, partial(_constants, 0, (), value), by_key).to(device=device)


def _constants(
    ndim: int, shape: Shape, value: Scalar, backend: Backend, arrays: list[Array]
) -> list[Array]:
    """Fill the buffers of a fused container, as `filled` does for single entries."""
    return [filled(array, ndim, shape, value, ()) for array in arrays]


def filled_like(node: N, shape: Shape, value: Scalar) -> N:
    """Return a container like `node`, of another batch size, that is filled with a number."""
    ndim = len(node._shape)
    call = partial(_constants, ndim, shape, value)
    return node._holding.convert(
        node, call, lambda own, _: filled(own, ndim, shape, value, (), keep=True)
    )


def without_stacked_entries(node: Node) -> Any:
    """Return the container with each lazy stack in it replaced by an empty `TensorDict`."""
    if node._members is not None:
        return node._derive({}, even_prefix(node._shape), None)
    data = {
        key: without_stacked_entries(entry) if isinstance(entry, Node) else entry
        for key, entry in node._data.items()
    }
    return node._derive(data, node._shape, node._names)


def lazy_again(result: Node, source: Node) -> Any:
    """Return `result` with a stack of empty members wherever `source` has a lazy stack.

    A stack keeps its dimension, counted from the front, if the new batch size has it.
    """
    if source._members is None:
        for key, entry in source._data.items():
            if isinstance(entry, Node):
                result._data[key] = lazy_again(result._data[key], entry)
        return result
    dim = min(source._stack_dim, len(result._shape) - 1)
    if dim < 0 or not result._shape[dim]:
        return result
    stack = Node._stack_class._of(unbind(result, dim), dim)
    stack._rename(result._names)
    return stack


def finished(result: Any, device: Any, requires_grad: bool, pin_memory: bool | None) -> Any:
    """Apply the options that the `new_*` methods share."""
    if device is not MISSING:
        result = result.clear_device_() if device is None else result.to(device)
    result = result.pin_memory() if pin_memory else result
    return result.requires_grad_() if requires_grad else result


def _matched(value: Array, like: Array, path: Path) -> Array:
    """Return `value` with the backend, the dtype and the device of `like`."""
    backend = backend_of(like)
    try:
        if type(value) is not type(like) or value.dtype != like.dtype:
            value = cast_like(value, like)
        device = backend.device_of(like)
        return value if backend.device_of(value) == device else convert(value, backend, device)
    except ENTRY_FAULTS as error:
        raise at_key(error, path) from error


def holding(node: Node, source: Any, path: Path) -> Any:
    """Implement `new_tensor`: return the data `source` with the keys and dtypes of `node`.

    `source` is a container with the same keys, or one array that is used for every key.
    """
    node, by_key = node._dense_if_lazy(), isinstance(source, Node)
    shape = source._shape if by_key else tuple(source.shape)
    data = {}
    for key, entry in node._data.items():
        value, here = source._data.get(key) if by_key else source, (*path, key)
        if isinstance(entry, Entry) and not entry._is_in_memory:
            # Only its dtype and device count, so it is not read.
            entry = filled(entry, len(node._shape), (0,) * len(node._shape), 0, here)
        if isinstance(entry, Entry) and not entry._has_arrays():
            data[key] = filled(entry, len(entry._shape), shape, 0, here, keep=True)
        elif value is None:
            raise missing_key(here, source._data, "Add it to the data that you pass to new_tensor.")
        elif isinstance(entry, Node):
            data[key] = holding(entry, value, here)
        elif isinstance(entry, Entry) or isinstance(value, Entry):
            raise EntryError(
                f"new_tensor supports only ordinary arrays, but {show(here)} is "
                f"{kind_name(entry if isinstance(entry, Entry) else value)}. Exclude the entry."
            )
        else:
            data[key] = _matched(value, entry, here)
    return node._derive(data, shape, None)
