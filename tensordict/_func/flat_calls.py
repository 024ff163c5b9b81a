"""Calling a compiler such as `jax.jit` with lists of arrays in place of containers.

If containers were passed as pytrees, their keys would be sorted, and their batch sizes would be
recomputed from the arrays on every call. A hashable *layout* keeps the key order and the batch size
instead, which is also faster. Values of other classes are passed to the compiler unchanged.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensordict._containers.external import ExternalTensorDict
from tensordict._core.node import Node
from tensordict._core.static import freeze, thaw
from tensordict._entries.base import Entry, loaded
from tensordict._entries.holding import Arrangement
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._func.trees import sequence_like
from tensordict.backend._base import Backend
from tensordict.backend._registry import BY_TYPE

Layout = tuple[Any, ...] | None
"""None for a leaf. Otherwise a function that builds the value, followed by its arguments."""


def _flatten(value: Any, leaves: list[Any]) -> Layout:
    """Append the leaves of a value, and return its layout."""
    cls = type(value)
    if cls not in BY_TYPE:
        if isinstance(value, Node) and _holds_its_entries(value):
            return _flatten_container(value, leaves)
        if cls is dict:
            return _dict, tuple(value), tuple([_flatten(item, leaves) for item in value.values()])
        if cls is tuple or cls is list or (isinstance(value, tuple) and hasattr(cls, "_fields")):
            return _sequence, cls, tuple([_flatten(item, leaves) for item in value])
    leaves.append(value)
    return None


def _holds_its_entries(node: Node) -> bool:
    return node._members is None and node._has_batch and not isinstance(node, ExternalTensorDict)


def _flatten_container(node: Node, leaves: list[Any]) -> Layout:
    stored, arrangement = node._holding.stored(node)
    if arrangement is not None:  # A fused container passes its buffers, which are fewer.
        return _arranged, type(node), arrangement, _flatten_container(stored, leaves)
    others: list[tuple[str, Layout]] = []  # The layouts of the entries that are not plain arrays.
    for key, entry in node._data.items():
        if type(entry) in BY_TYPE:
            leaves.append(entry)
            continue
        entry = loaded(entry)
        if isinstance(entry, UnbatchedTensor):
            others.append((key, (_unbatched, entry._shape)))
            leaves.append(entry.data)
        elif isinstance(entry, Entry) and entry._holds_objects:
            others.append((key, (thaw, freeze(entry, node._shape))))
        elif (layout := _flatten(entry, leaves)) is not None:
            others.append((key, layout))
    state = (type(node), node._shape, node._names, node._backend)
    return _container, state, tuple(node._data), tuple(others)


def _build(layout: Layout, leaves: Iterator[Any]) -> Any:
    return next(leaves) if layout is None else layout[0](leaves, *layout[1:])


def _sequence(leaves: Iterator[Any], cls: type, items: tuple[Layout, ...]) -> Any:
    return sequence_like(cls, [_build(item, leaves) for item in items])


def _dict(leaves: Iterator[Any], keys: tuple[Any, ...], items: tuple[Layout, ...]) -> Any:
    return {key: _build(item, leaves) for key, item in zip(keys, items)}


def _unbatched(leaves: Iterator[Any], shape: tuple[int, ...]) -> UnbatchedTensor:
    return UnbatchedTensor(next(leaves), shape)


def _arranged(leaves: Iterator[Any], cls: type, arrangement: Arrangement, stored: Layout) -> Any:
    return arrangement.assemble(object.__new__(cls), _build(stored, leaves))


def _container(
    leaves: Iterator[Any], state: tuple[Any, ...], keys: tuple[str, ...], others: tuple[Any, ...]
) -> Node:
    node: Node = object.__new__(state[0])
    _, node._shape, node._names, node._backend = state
    node._data = data = {}
    layouts = dict(others)
    for key in keys:
        if key not in layouts:
            data[key] = next(leaves)
        elif layouts[key][0] is thaw:
            data[key] = thaw(layouts[key][1], node, key, checked=False)
        else:
            data[key] = _build(layouts[key], leaves)
    return node


def compile_flat(
    backend: Backend, f: Callable[..., Any], donated: tuple[int, ...], options: Mapping[str, Any]
) -> Callable[..., Any]:
    """Like `backend.compile`, but pass each argument and the result as a list of leaves.

    The layouts are passed as the key of a dict, because a pytree compiler treats dict keys as
    static: it compares them to decide whether to compile again, and passes them on unchanged.
    """

    def on_leaves(*arguments: Any) -> dict[Layout, list[Any]]:
        ((layouts, named),) = arguments[-1].items()
        lists = (*arguments[:-1], named)
        *args, kwargs = [_build(layout, iter(own)) for layout, own in zip(layouts, lists)]
        leaves: list[Any] = []
        return {_flatten(f(*args, **kwargs), leaves): leaves}

    on_leaves.__name__ = getattr(f, "__name__", type(f).__name__)
    compiled = backend.compile(on_leaves, donated, options)

    def call(*args: Any, **kwargs: Any) -> Any:
        layouts, lists = [], []
        for value in (*args, kwargs):
            leaves: list[Any] = []
            layouts.append(_flatten(value, leaves))
            lists.append(leaves)
        ((layout, results),) = compiled(*lists[:-1], {tuple(layouts): lists[-1]}).items()
        return _build(layout, iter(results))

    return call
