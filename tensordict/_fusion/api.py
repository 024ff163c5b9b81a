"""The public functions for fused containers."""

from typing import Any, Literal, TypeVar

from tensordict._core.dispatch import map_arrays
from tensordict._core.node import Node
from tensordict._entries.base import loaded
from tensordict._fusion.arrange import fused_copy
from tensordict._fusion.holding import assembled, entries_of
from tensordict.backend._registry import compiling_backend

N = TypeVar("N", bound=Node)


def _container(td: Any, function: str) -> Node:
    if not isinstance(td, Node) or td._is_non_tensor:
        raise TypeError(
            f"{function} takes a container of arrays, got {type(td).__name__}. "
            "Wrap it in a TensorDict first."
        )
    return td


def _in_memory(node: Node) -> Node:
    """Return a dense container with plain dicts, and with what it kept on disk read."""
    data = {
        key: entry._memberwise(_in_memory) if isinstance(entry, Node) else loaded(entry)
        for key, entry in node._data.items()
    }
    return node._derive(data, node._shape, node._names)


def _fused(node: Node, is_for_pytrees: bool) -> Node:
    node = _in_memory(node)
    layout, form = fused_copy(node, is_for_pytrees)
    return assembled(layout, node, form)


def fuse(td: N, *, leaves: Literal["entries", "buffers"] = "entries") -> N:
    """Return a copy whose arrays are the columns of one buffer for each dtype and device.

    Indexing, writing rows, reshaping, stacking, copying and element-wise maths then make one call
    for each buffer, however many keys there are, and their results are fused too. The entries are
    strided views. Entries of more than 2 KiB a row, strings, nested tensors and unbatched arrays
    are kept beside the buffers. A lazy stack has each of its members fused.

    Args:
        td: A container. The result has its class, unless its entries live in a module or a file.
        leaves: What `jax.jit`, `jax.tree.map` and other users of pytrees see. "buffers" is faster
            and gives fused results, but suits only functions that treat all elements alike.

    Example:
        >>> from tensordict import fuse, is_fused
        >>> td = fuse(TensorDict(obs=np.zeros((5, 3)), reward=np.arange(5.0), batch_size=[5]))
        >>> batch = td[[4, 2]]
        >>> batch["reward"], is_fused(batch)
        (array([4., 2.]), True)
    """
    if leaves not in ("entries", "buffers"):
        raise ValueError(f"leaves must be 'entries' or 'buffers', got {leaves!r}.")
    node = _container(td, "fuse")
    if compiling_backend() is not None:  # It joins the calls itself, and cannot trace a layout.
        return unfuse(td)
    result: N = node._memberwise(_fused, leaves == "buffers")
    return result


def is_fused(td: object) -> bool:
    """Tell whether a container's arrays are the columns of buffers, as `fuse` leaves them.

    It is true for each result of `fuse`, also if every entry had to stay beside the buffers, and
    stays true until the last column is removed or replaced. A lazy stack is fused if all its
    members are.
    """
    if not isinstance(td, Node) or compiling_backend() is not None:
        return False
    if td._members is not None:
        return bool(td._members) and all(map(is_fused, td._members))
    return entries_of(td) is not None


def unfuse(td: N) -> N:
    """Return a copy in which each array has contiguous memory of its own.

    Example:
        >>> from tensordict import fuse, unfuse
        >>> td = fuse(TensorDict(obs=np.zeros((5, 3)), reward=np.zeros(5), batch_size=[5]))
        >>> td["obs"].flags.c_contiguous, unfuse(td)["obs"].flags.c_contiguous
        (False, True)
    """
    _container(td, "unfuse")
    return map_arrays(td, lambda backend, arrays: backend.contiguous(backend.copy(arrays)))
