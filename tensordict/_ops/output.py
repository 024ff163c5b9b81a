"""The `out=` and `inplace=` arguments."""

from typing import Any, TypeVar

from tensordict._core.dispatch import copied
from tensordict._core.node import Node
from tensordict._errors import ShapeError

N = TypeVar("N", bound=Node)


def write_out(result: N, out: Any, update_batch_size: bool = False) -> N:
    """Write `result` into `out` in place, adding new keys, and return `out`.

    If `out` is None, return `result`.
    """
    if out is None:
        return result
    if not isinstance(out, Node):
        raise TypeError(f"out must be a container, got {type(out).__name__}.")
    if not update_batch_size and out._shape != result._shape[: len(out._shape)]:
        raise ShapeError(
            f"out has batch size {list(out._shape)} and the result {list(result._shape)}. "
            "Give out the batch size of the result."
        )
    target: Any = out
    written: N = target.update(result, inplace=True, update_batch_size=update_batch_size)
    return written


def owned(result: N, source: Node) -> N:
    """Make sure that `result`, which is `source` indexed by an array, is a copy.

    Indexing a lazy stack returns its own members, so only that case needs copying.
    """
    return copied(result) if source._has_stacks() else result


def deliver(source: N, result: N, out: Any = None, inplace: bool = False) -> N:
    """Return the result of an operation on `source`, according to `out` and `inplace`."""
    if inplace and out is not None:
        raise ValueError("Pass out or inplace=True, not both.")
    return source._become(result) if inplace else write_out(result, out)
