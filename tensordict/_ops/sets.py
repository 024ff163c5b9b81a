"""Rows as members of a set, and broadcasting from the left."""

from typing import Any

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


def _column(node: Any, key: NestedKey, dim: int) -> Any:
    """Return a container of one entry, with `dim` as its first dimension."""
    return node.select(key).contiguous().movedim(dim, 0)


def _beside(node: Node, values: Array) -> Array:
    backend = node._home()
    return backend.from_numpy(values, home_device(node, backend))


def isin(input: Any, reference: Any, key: NestedKey, dim: int = 0) -> Array:
    """Return which positions of `input` along `dim` have a value at `key` that `reference` has.

    Example:
        >>> from tensordict.utils import isin
        >>> first, second = (TensorDict(tag=list(s), batch_size=[2]) for s in ("ab", "bc"))
        >>> isin(first, second, "tag").tolist()
        [False, True]
    """
    if len(input._shape) != len(reference._shape):
        raise ShapeError("The containers differ in their number of batch dimensions. Reshape one.")
    ours = _column(input, key, dim)
    ranks, _ = rank_rows(cat([ours, _column(reference, key, dim)]), key)
    return _beside(input, np.isin(ranks[: len(ours)], ranks[len(ours) :]))


def remove_duplicates(
    input: Any, key: NestedKey, dim: int = 0, *, return_indices: bool = False
) -> Any:
    """Keep the first position along `dim` for each value at `key`, in the order of the values.

    With `return_indices`, also return the place in the result of each position's value.
    """
    ranks, _ = rank_rows(_column(input, key, dim), key)
    result = input[
        (slice(None),) * to_dim(dim, input._shape) + (np.unique(ranks, return_index=True)[1],)
    ]
    return (result, _beside(input, ranks)) if return_indices else result


def expand_right(tensor: Any, shape: Any) -> Any:
    """Broadcast an array or a container to `shape`, with the new dimensions on the right."""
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
    """The same as `expand_right(tensor, dest.shape)`."""
    return expand_right(tensor, tuple(dest.shape))
