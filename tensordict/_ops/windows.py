"""Sliding windows and cumulative sums along a batch dimension."""

from typing import TypeVar

import numpy as np

from tensordict._core.indices import Positions, arange_like
from tensordict._core.transform import transform
from tensordict._errors import ShapeError
from tensordict._ops.by_rows import as_batch, back_from_batch, narrowed_like, widened
from tensordict._ops.reductions import Reduction
from tensordict._plan.dims import to_dim, to_int
from tensordict._plan.index import everything, narrow, plan_index
from tensordict._typing import Array, Shape
from tensordict.backend._base import Backend
from tensordict.backend._registry import compiling_backend

T = TypeVar("T")


def windows(input: T, size: int, *, step: int = 1, dim: int = 0) -> T:
    """Return every run of `size` consecutive rows along a batch dimension, as a copy.

    Dimension `dim` is replaced by two dimensions: the index of the window, and the position within
    the window. If `dim` has a name, the second of the two gets that name.

    Args:
        input: A container, or an array.
        size: The length of a window.
        step: The distance between the starts of consecutive windows. Rows at the end that do not
            fill a window are dropped.
        dim: The batch dimension to slide along.

    Example:
        >>> td = TensorDict(t=np.arange(5), batch_size=[5])
        >>> windows(td, 3, step=2)["t"]
        array([[0, 1, 2],
               [2, 3, 4]])
    """
    node = as_batch(input, "windows")
    dim, size, step = to_dim(dim, node._shape), to_int(size, "size"), to_int(step, "step")
    length = node._shape[dim]
    if not 0 < size <= length or step < 1:
        raise ShapeError(
            f"Dimension {dim} of size {length} has no windows of size {size} with step {step}. "
            f"Use a size from 1 to {length}, and a positive step."
        )
    count, like = (length - size) // step + 1, node._first_model()
    if compiling_backend() is None or like is None:
        rows = np.arange(count)[:, None] * step + np.arange(size)
        picker = Positions(rows, rows)
    else:  # torch.compile would trace the NumPy calls, so use the container's own backend.
        rows = arange_like(like, count)[:, None] * step + arange_like(like, size)
        picker = Positions(rows, None)
    plan = plan_index(node._shape, [*everything(dim), picker])
    plan.sources = (*range(dim), None, *range(dim, len(node._shape)))
    return back_from_batch(transform(node, plan), input)


class _CumulativeSum(Reduction):
    def __init__(self, reverse: bool) -> None:
        super().__init__("cumsum")
        self._reverse = reverse

    def on_arrays(self, backend: Backend, arrays: list[Array], dims: list[Shape]) -> list[Array]:
        wide = self._turned(backend, [widened(backend, x) for x in arrays], dims[0][0])
        sums = self._turned(backend, super().on_arrays(backend, wide, dims), dims[0][0])
        return [narrowed_like(backend, total, x) for total, x in zip(sums, arrays)]

    def _turned(self, backend: Backend, arrays: list[Array], dim: int) -> list[Array]:
        if not self._reverse:
            return arrays
        shape = tuple(arrays[0].shape[: dim + 1])
        return backend.index(arrays, narrow(shape, dim, slice(None, None, -1)))


def cumsum(input: T, dim: int = 0, *, reverse: bool = False) -> T:
    """Return the running sums along a batch dimension. Non-tensor entries stay as they are.

    Args:
        input: A container, or an array.
        dim: The batch dimension to sum along.
        reverse: Sum each row and all the rows after it, as for returns in reinforcement learning.

    Example:
        >>> td = TensorDict(reward=np.array([1, 0, 2]), batch_size=[3])
        >>> cumsum(td, reverse=True)["reward"]
        array([3, 2, 2])
    """
    node = as_batch(input, "cumsum")
    found = _CumulativeSum(bool(reverse)).per_entry(node, to_dim(dim, node._shape))
    return back_from_batch(found, input)
