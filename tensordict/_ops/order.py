"""Ordering, grouping and batching rows by the values of an entry."""

from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from tensordict._core.indices import rows_in_range, steps_beside, to_index
from tensordict._core.node import Node
from tensordict._core.transform import transform
from tensordict._entries.base import Entry, kind_name, loaded
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import EntryError, ShapeError
from tensordict._keys import show, to_path
from tensordict._plan.dims import numel, to_dim, to_int
from tensordict._typing import Array, NestedKey, Path
from tensordict.backend._base import Backend
from tensordict.backend._casts import dtype_of
from tensordict.backend._checks import skips_checks
from tensordict.backend._dtypes import COMPLEX, kind_of
from tensordict.backend._registry import backend_of, find_backend
from tensordict.backend._transfer import peek

N = TypeVar("N", bound=Node)


def entry_at(node: Node, key: NestedKey) -> tuple[Any, Path]:
    """Return the stored entry at a key, and its path. The container needs a batch dimension."""
    path = to_path(key)
    to_dim(0, node._shape)
    return node._holder(path)._data[path[-1]], path


def array_at(node: Node, key: NestedKey) -> Array:
    """Return the entry at a key, which must be an array with the batch dimensions."""
    entry, path = _stored_at(node, key)
    if isinstance(entry, Entry):
        raise EntryError(f"Expected an array at {show(path)}, got {kind_name(entry)}.")
    return entry


def _stored_at(node: Node, key: NestedKey) -> tuple[Any, Path]:
    entry, path = entry_at(node, key)
    return loaded(entry._stored()) if isinstance(entry, Entry) else entry, path


def _on_host(array: Array, path: Path) -> Array:
    values = peek(array)
    if values is None:
        raise EntryError(
            f"This function has to read the values of {show(path)}, but they are traced. "
            "Call it outside the transform, such as jit or vmap."
        )
    return values if values.dtype.kind in "biufc" else values.astype(np.float64)


def rank_rows(node: Node, key: NestedKey) -> tuple[Array, Any]:
    """Return the rank of each row's value among the distinct ones, and the entry.

    A row with several values is compared as a tuple. NaN comes last, and equals NaN.
    """
    entry, path = _stored_at(node, key)
    return _ranks(entry, path), entry


def _check_ordered(entry: Any, path: Path) -> None:
    if isinstance(entry, Entry) or kind_of(dtype_of(entry)) >= COMPLEX:
        found = kind_name(entry) if isinstance(entry, Entry) else f"an array of {dtype_of(entry)}"
        raise EntryError(
            f"Cannot order by {show(path)}, because it is {found}. "
            "Use an entry of real numbers, booleans or strings."
        )


def _ranks(entry: Any, path: Path) -> Array:
    if type(entry) is NonTensor:
        rows = _row_values(entry)
        try:
            rank = {value: place for place, value in enumerate(sorted(set(rows)))}
        except TypeError as error:
            raise EntryError(
                f"The values of {show(path)} cannot be sorted ({error}). Use another key."
            ) from error
        return np.array([rank[value] for value in rows], np.int64)
    _check_ordered(entry, path)
    values = _on_host(entry, path)
    ranks = np.zeros(len(values), np.int64)
    for column in values.reshape(len(values), numel(values.shape[1:])).T:
        distinct, inner = np.unique(column, return_inverse=True)
        ranks = (
            np.unique(ranks * len(distinct) + inner, return_inverse=True)[1]
            if ranks.any()
            else inner
        )
    return ranks


def _row_values(entry: NonTensor) -> list[Any]:
    width, items = numel(entry._shape[1:]), entry.flat()
    if len(entry._shape) == 1:
        return items
    return [tuple(items[row * width : (row + 1) * width]) for row in range(entry._shape[0])]


def rows_at(node: N, index: Any) -> N:
    return transform(node, to_index(node._shape, index))


def picked_rows(node: N, rows: Array) -> N:
    """Like `rows_at`, for a vector that is known to be in range, and so need not be read."""
    return transform(node, rows_in_range(node._shape, rows))


def _sorted_rows(backend: Backend, descending: bool, values: Array) -> Array:
    """Return the order of an array's rows, with one stable sort for each of its columns."""
    xp, length = backend.xp, values.shape[0]
    columns = xp.reshape(values, (length, numel(tuple(values.shape[1:]))))
    if dtype_of(columns) == "bool":
        columns = xp.astype(columns, xp.int8)
    order = steps_beside(values, length)
    # Sorting the reversed rows, and reversing the result, keeps equal rows in their order.
    order = xp.flip(order, axis=0) if descending else order
    for column in range(columns.shape[1] - 1, -1, -1):
        order = order[backend.sort_order(columns[:, column][order])]
    return xp.flip(order, axis=0) if descending else order


def sort_by(tensordict: N, key: NestedKey, descending: bool = False) -> N:
    """Return a copy of a container with its rows sorted by the values of one entry.

    The sort is stable: rows with equal values keep their order. If the entry holds numbers, this
    function works under `jit` and `vmap`.

    Args:
        tensordict: The container, which is sorted along its first batch dimension.
        key: The entry to sort by. It may hold numbers or strings. If each row has several values,
            they are compared like a tuple. NaN is larger than any number.
        descending: Put the largest values first.

    Example:
        >>> td = TensorDict(n=np.array([3, 1, 2]), tag=["a", "b", "c"], batch_size=[3])
        >>> sort_by(td, "n")["tag"]
        LinkedList(['b', 'c', 'a'])
    """
    if not isinstance(tensordict, Node):
        raise TypeError(f"sort_by takes a container, got a {type(tensordict).__name__}.")
    if isinstance(key, list) or isinstance(descending, (str, tuple)):
        raise TypeError(
            "sort_by takes one key. To sort by several, sort by the least important key first, "
            "as in td.sort_by('time').sort_by('user')."
        )
    entry, path = _stored_at(tensordict, key)
    if isinstance(entry, Entry) or (
        backend_of(entry).is_concrete(entry) and not skips_checks(entry)
    ):
        ranks = _ranks(entry, path)
        return rows_at(tensordict, np.argsort(-ranks if descending else ranks, kind="stable"))
    _check_ordered(entry, path)
    backend = backend_of(entry)
    order = backend.fused(_sorted_rows, (bool(descending),), *backend.detach([entry]))
    return picked_rows(tensordict, order)


def group_by(tensordict: N, key: NestedKey) -> tuple[Any, tuple[N, ...]]:
    """Split the rows into groups that have the same value at `key`.

    This function reads the values on the CPU, so it does not work under `jit`.

    Returns:
        A pair `(values, groups)`. `values` has the distinct values in increasing order, as an
        array, or as a list for non-tensor data. `groups[i]` is a container of the rows that have
        `values[i]`, in their original order.

    Example:
        >>> td = TensorDict(x=np.arange(3), lang=["fr", "en", "fr"], batch_size=[3])
        >>> values, groups = group_by(td, "lang")
        >>> values
        ['en', 'fr']
        >>> [group["x"].tolist() for group in groups]
        [[1], [0, 2]]
    """
    if not isinstance(tensordict, Node):
        raise TypeError(f"group_by takes a container, got a {type(tensordict).__name__}.")
    ranks, entry = rank_rows(tensordict, key)
    order = np.argsort(ranks, kind="stable")
    bounds = [0, *np.cumsum(np.bincount(ranks)).tolist()]
    ordered, firsts = rows_at(tensordict, order), order[bounds[:-1]]
    groups = tuple([rows_at(ordered, slice(a, b)) for a, b in pairwise(bounds)])
    if type(entry) is NonTensor:
        rows = _row_values(entry)
        return [rows[row] for row in firsts], groups
    return backend_of(entry).take_rows(entry, firsts), groups


def length_batches(
    lengths: Any,
    max_tokens: int,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    pad_to_multiple_of: int = 1,
) -> list[Array]:
    """Divide samples into minibatches of similar length, and return the indices of each minibatch.

    Each minibatch gets as many samples as fit in `max_tokens` after padding. You can use the result
    as the `batch_sampler` of a `DataLoader`.

    Args:
        lengths: The length of each sample.
        max_tokens: The limit on the number of samples times their padded length in a minibatch.
        shuffle: Shuffle the minibatches, and the samples that have the same padded length. By
            default, the minibatches are ordered from short samples to long ones.
        seed: The seed for shuffling.
        pad_to_multiple_of: The value that you will pass to `pad_sequence`, so that the limit
            accounts for the extra padding.

    Returns:
        A NumPy vector of sample indices for each minibatch.

    Example:
        >>> [rows.tolist() for rows in length_batches([2, 8, 3, 1, 7], max_tokens=9)]
        [[3, 0, 2], [4], [1]]
    """
    sizes = np.asarray(_on_host(lengths, ("lengths",)) if find_backend(lengths) else lengths)
    budget = to_int(max_tokens, "max_tokens")
    step = to_int(pad_to_multiple_of, "pad_to_multiple_of")
    if budget < 1 or step < 1:
        raise ValueError(
            f"max_tokens and pad_to_multiple_of must be positive, got {budget} and {step}."
        )
    if sizes.ndim != 1 or (sizes.size and (sizes.dtype.kind not in "iu" or sizes.min() < 0)):
        raise ValueError("The lengths must be one integer for each sample, none of them negative.")
    sizes = -(-sizes.astype(np.int64) // step) * step
    if sizes.max(initial=0) > budget:
        raise ShapeError(
            f"Sample {sizes.argmax()} takes {sizes.max()} tokens, more than max_tokens={budget}. "
            "Truncate the sample, or increase max_tokens."
        )
    random = np.random.default_rng(seed)
    order = random.permutation(len(sizes)) if shuffle else np.arange(len(sizes))
    order = order[np.argsort(sizes[order], kind="stable")]
    batches, start = [], 0
    for place, size in enumerate(sizes[order].tolist()):
        if (place + 1 - start) * max(size, 1) > budget:
            batches.append(order[start:place])
            start = place
    if len(order):
        batches.append(order[start:])
    return [batches[i] for i in random.permutation(len(batches))] if shuffle else batches
