"""Gradients, for frameworks whose arrays carry them."""

from typing import Any, TypeVar

from tensordict._core.dispatch import Call, map_arrays
from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict.backend._registry import backend_of

N = TypeVar("N", bound=Node)


def detached(node: N) -> N:
    """Return `node` without autograd history, for reading only.

    On a backend with immutable arrays, a write to the result does not update `node`.
    """
    return aliased(node, lambda backend, arrays: backend.detach(arrays))


def aliased(node: N, call: Call) -> N:
    """Map `call` over the arrays. Each array that it returns must share its input's memory."""
    return node._holding.map(node, call, lambda own, call: map_arrays(own, call, share=True))


def gradients_of(node: Node) -> Any:
    """Return the container of the gradients that exist, or None if none does."""
    if node._members is not None:
        grads = [gradients_of(member) for member in node._members]
        if all(grad is None for grad in grads):
            return None
        blanks = [member._derive({}, member._shape, member._names) for member in node._members]
        return node._restacked([b if g is None else g for g, b in zip(grads, blanks)])
    data = {}
    for key, entry in node._data.items():
        if isinstance(entry, Node):
            found = gradients_of(entry)
        else:
            arrays = entry._arrays([], spare=True) if isinstance(entry, Entry) else [entry]
            found = backend_of(arrays[0]).grad(arrays[0]) if arrays else None
            if found is not None and isinstance(entry, Entry):
                found = entry._mapped(iter([found]), False)
        if found is not None:
            data[key] = found
    return node._derive(data, node._shape, node._names) if data else None
