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
    """Return the paths of the non-tensor constants that the block did not change.

    They are not written back, because undoing `unsqueeze` would turn each constant into a list.
    """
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
    """A callback for the end of a `with` block. It is skipped if the block raises an exception."""

    __slots__ = ()


def _write_back(
    held: Any, inverse: Callable[..., Any], args: tuple[Any, ...], result: Node
) -> None:
    """Undo the operation on `result`, and update the source, which `held` refers to weakly."""
    source = held()
    if source is not None and source is not result:
        entries = inverse(result, source, *args)
        same = _same_constants(source, entries)
        source.update(entries.exclude(*same) if same else entries, inplace=source._locked)


def reversible(source: Node, result: N, inverse: Callable[..., Any], *args: Any) -> N:
    """Return `result`, set up for use in a `with` block.

    When the block ends, `source` is updated with `inverse(result, source, *args)`.
    """
    if compiling_backend() is None:  # A compiler cannot return a weak reference.
        # A strong reference would make every result keep its source alive, block or no block.
        result._on_exit = WriteBack(_write_back, weakref.ref(source), inverse, args)
    return result
