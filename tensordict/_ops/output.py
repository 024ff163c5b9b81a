"""The `out=` and `inplace=` arguments."""

from typing import Any, TypeVar

from tensordict._core.dispatch import copied
from tensordict._core.node import Node
from tensordict._errors import ShapeError

N = TypeVar("N", bound=Node)


def write_out(result: N, out: Any, update_batch_size: bool = False) -> N:
    """Return `result`, or else `out` with it written into its entries and new ones added."""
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
    """Return an array index of `source` as a copy. A lazy stack would give its own members."""
    return copied(result) if source._has_stacks() else result


def deliver(source: N, result: N, out: Any = None, inplace: bool = False) -> N:
    """Return the result of an operation on `source` the way that the caller asked for."""
    if inplace and out is not None:
        raise ValueError("Pass out or inplace=True, not both.")
    return source._become(result) if inplace else write_out(result, out)
