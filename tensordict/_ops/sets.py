"""Functions of `tensordict.utils`: `isin`, `remove_duplicates` and `expand_right`."""

from typing import Any, Literal, TypeVar, overload

import numpy as np

from tensordict._core.node import Node
from tensordict._core.placement import home_device
from tensordict._core.transform import transform
from tensordict._errors import ShapeError
from tensordict._ops.combine import cat
from tensordict._ops.order import rank_rows
from tensordict._plan import shape as plans
from tensordict._plan.dims import to_dim, to_shape
from tensordict._typing import Array, NestedKey
from tensordict.backend._registry import backend_of

N = TypeVar("N", bound=Node)


def _column(node: Any, key: NestedKey, dim: int) -> Any:
    """Return a container of one entry, with `dim` as its first dimension."""
    return node.select(key).contiguous().movedim(dim, 0)


def _on_backend_of(node: Node, values: Array) -> Array:
    """Convert a NumPy array to the backend and the device of a container."""
    backend = node._home()
    return backend.from_numpy(values, home_device(node, backend))


def isin(input: Any, reference: Any, key: NestedKey, dim: int = 0) -> Array:
    """Tell which rows of `input` have a value at `key` that also occurs in `reference`.

    Args:
        input: The container to test.
        reference: A container with the same number of batch dimensions.
        key: The entry to compare, which both containers must have.
        dim: The batch dimension along which the rows are taken.

    Returns:
        A boolean vector with an element for each position of `input` along `dim`.

    Example:
        >>> from tensordict.utils import isin
        >>> first = TensorDict(tag=["a", "b"], batch_size=[2])
        >>> second = TensorDict(tag=["b", "c"], batch_size=[2])
        >>> isin(first, second, "tag").tolist()
        [False, True]
    """
    if len(input._shape) != len(reference._shape):
        raise ShapeError(
            "isin needs containers with the same number of batch dimensions, got the batch sizes "
            f"{list(input._shape)} and {list(reference._shape)}. Reshape one of them."
        )
    ours = _column(input, key, dim)
    ranks, _ = rank_rows(cat([ours, _column(reference, key, dim)]), key)
    return _on_backend_of(input, np.isin(ranks[: len(ours)], ranks[len(ours) :]))


@overload
def remove_duplicates(
    input: N, key: NestedKey, dim: int = 0, *, return_indices: Literal[False] = False
) -> N: ...
@overload
def remove_duplicates(
    input: N, key: NestedKey, dim: int = 0, *, return_indices: Literal[True]
) -> tuple[N, Array]: ...
@overload
def remove_duplicates(input: Any, key: NestedKey, dim: int = 0, *, return_indices: bool) -> Any: ...
def remove_duplicates(
    input: Any, key: NestedKey, dim: int = 0, *, return_indices: bool = False
) -> Any:
    """Keep only the first row for each distinct value at `key`. The result is sorted by that value.

    Args:
        input: The container.
        key: The entry whose values are compared.
        dim: The batch dimension along which the rows are taken.
        return_indices: Also return a vector that has, for each row of `input`, the index of the
            row of the result with the same value.

    Example:
        >>> from tensordict.utils import remove_duplicates
        >>> td = TensorDict(x=np.arange(3), tag=["b", "a", "b"], batch_size=[3])
        >>> remove_duplicates(td, "tag")["x"]
        array([1, 0])
    """
    ranks, _ = rank_rows(_column(input, key, dim), key)
    result = input[
        (slice(None),) * to_dim(dim, input._shape) + (np.unique(ranks, return_index=True)[1],)
    ]
    return (result, _on_backend_of(input, ranks)) if return_indices else result


def expand_right(tensor: Any, shape: Any) -> Any:
    """Broadcast an array or a container to `shape`, adding the new dimensions on the right.

    Ordinary broadcasting adds them on the left.

    Example:
        >>> from tensordict.utils import expand_right
        >>> expand_right(np.array([1, 2]), (2, 3)).tolist()
        [[1, 1, 1], [2, 2, 2]]
    """
    own, target = tuple(tensor.shape), to_shape(shape)
    padded = own + (1,) * (len(target) - len(own))
    if isinstance(tensor, Node):
        return transform(
            transform(tensor, plans.reshape(own, padded)), plans.expand(padded, target)
        )
    backend = backend_of(tensor)
    if len(padded) > len(own) or padded == target:  # The result is a view in any case.
        (tensor,) = backend.reshape([tensor], len(own), padded)
    return tensor if padded == target else plans.expand(padded, target)._run(backend, [tensor])[0]


def expand_as_right(tensor: Any, dest: Any) -> Any:
    """Broadcast an array or a container to the shape of `dest`, as `expand_right` does."""
    return expand_right(tensor, tuple(dest.shape))
