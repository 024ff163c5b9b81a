"""What happens at the end of a `with` block on the result of a reversible operation."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._typing import Path
from tensordict.backend._registry import compiling_backend

N = TypeVar("N", bound=Node)


def _same_constants(source: Node, entries: Node) -> list[Path]:
    """Return the single values that a block left alone. `unsqueeze` would make each a list."""
    return [
        (*path, key)
        for path, node in source._tree()
        for key, old in node._data.items()
        if type(old) is NonTensor
        and type(new := entries._find((*path, key))) is NonTensor
        and old._store.items is new._store.items is None
        and old.first() is new.first()
    ]


class WriteBack(partial[None]):
    """The end of a block that is skipped if the block raises."""

    __slots__ = ()


def _write_back(
    held: Any, inverse: Callable[..., Any], args: tuple[Any, ...], result: Node
) -> None:
    """Update a container with the entries of one derived from it."""
    source = held()
    if source is not None and source is not result:
        entries = inverse(result, source, *args)
        same = _same_constants(source, entries)
        source.update(entries.exclude(*same) if same else entries, inplace=source._locked)


def reversible(source: Node, result: N, inverse: Callable[..., Any], *args: Any) -> N:
    """Return `result`, after a block on which `inverse(result, source, *args)` updates `source`."""
    if compiling_backend() is None:  # A compiler cannot return a weak reference.
        # Weak, because few results are used in a block and all would keep their source alive.
        result._on_exit = WriteBack(_write_back, weakref.ref(source), inverse, args)
    return result
