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

    Use this to speed up a container of many small entries. Indexing, writing rows, reshaping,
    stacking, copying and element-wise maths then make one framework call per buffer instead of one
    per entry, and their results are fused too. Each entry is a strided view of its buffer.

    Entries of more than 2 KiB per row, strings, nested tensors and unbatched arrays stay in the
    container as ordinary entries. For a lazy stack, each member is fused separately.

    Args:
        td: The container to copy. The result has the same class, except that `TensorDictParams`
            and `PersistentTensorDict` become a `TensorDict`.
        leaves: Whether `jax.jit`, `jax.tree.map` and other pytree functions see the entries or the
            buffers. "buffers" is faster and keeps their results fused, but is correct only for
            functions that treat every element in the same way, such as Adam.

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
    if compiling_backend() is not None:  # torch.compile fuses calls, and cannot trace a layout.
        return unfuse(td)
    result: N = node._memberwise(_fused, leaves == "buffers")
    return result


def is_fused(td: object) -> bool:
    """Tell whether a container's arrays are the columns of buffers, as `fuse` leaves them.

    This is true for every result of `fuse`, even if no entry could be put in a buffer. It becomes
    false when the last entry of the buffers is removed or replaced. A lazy stack is fused if all
    its members are. Under `torch.compile`, this is always false.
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
