"""Rearranging dicts into columns: for each key, the values of all the samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeGuard

import numpy as np

from tensordict._containers.collate import tokens
from tensordict._core.edit import given_twice
from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.lists import is_number
from tensordict._errors import ShapeError
from tensordict._keys import MAX_DEPTH, to_key, to_path, too_deep
from tensordict._typing import MISSING, SCALAR_TYPES, Array, Path
from tensordict.backend._registry import find_backend

Columns = dict[Path, Any]
"""A column is a list with an item for each sample, or an array with a row for each sample."""


def is_plain_mapping(value: Any) -> TypeGuard[Mapping[Any, Any]]:
    """Tell whether a value is a mapping other than a container."""
    return isinstance(value, Mapping) and not isinstance(value, Node)


def of_samples(samples: list[Any], path: Path = ()) -> Columns:
    """Return the columns of a list of dicts. They hold `MISSING` where a sample lacks a key."""
    if len(path) > MAX_DEPTH:
        raise too_deep(path)
    columns: Columns = {}
    for key in dict.fromkeys(chain.from_iterable(samples)):
        here, column = path + to_path(key), [sample.get(key, MISSING) for sample in samples]
        if all(is_plain_mapping(value) and value for value in column):
            _add(columns, of_samples(tokens.as_rows(column, may_add_rows=False), here))
        else:
            _add(columns, {here: column})
    return columns


def _add(columns: Columns, new: Columns) -> None:
    repeated = columns.keys() & new.keys()
    if repeated:
        raise given_twice(min(repeated))
    columns.update(new)


def of_batch(batch: Mapping[Any, Any]) -> tuple[Columns, int]:
    """Return the columns of a dict that has a row for each sample, and the number of rows."""
    values = _leaves(batch, ())
    counts = {path: _length(value) for path, value in values.items()}
    sized = {path: count for path, count in counts.items() if count is not None}
    first, rows = next(iter(sized.items()), ((), 1))
    columns: Columns = {}
    for path, value in values.items():
        if path not in sized:
            columns[path] = [value] * rows
        elif sized[path] != rows:
            raise ShapeError(
                f"{to_key(first)!r} has {rows} rows and {to_key(path)!r} has {sized[path]}. Give "
                "each key of a dict an item for every sample, or pass one sample as [sample]."
            )
        elif isinstance(value, Node):
            columns[path] = list(value.unbind(0))  # type: ignore[attr-defined]
        elif isinstance(value, Sequence) or tokens.is_object_array(value):
            column = list(value)
            if column and all(is_plain_mapping(item) and item for item in column):
                _add(columns, of_samples(tokens.as_rows(column, may_add_rows=False), path))
            else:
                columns[path] = column
        else:
            columns[path] = value
    return columns, rows


def _leaves(batch: Mapping[Any, Any], path: Path) -> dict[Path, Any]:
    if len(path) > MAX_DEPTH:
        raise too_deep(path)
    leaves: dict[Path, Any] = {}
    for key, value in batch.items():
        here = path + to_path(key)
        _add(leaves, _leaves(value, here) if is_plain_mapping(value) else {here: value})
    return leaves


def _length(value: Any) -> int | None:
    """Return the number of rows, or None for a value that every row gets."""
    if isinstance(value, (str, bytes)) or is_number(value):
        return None
    if isinstance(value, Entry) or find_backend(value) is not None:
        return tokens.row_count(value) if value.shape else None
    return len(value) if hasattr(value, "__len__") else None


@dataclass
class Numbers:
    """A column of Python numbers, or of lists of them, which becomes an array in one call.

    Attributes:
        flat: All the numbers, sample after sample.
        sizes: A NumPy table of shapes with a row for each sample. Only its first column varies.
    """

    flat: list[Any]
    sizes: Array

    @property
    def is_even(self) -> bool:
        """Whether all the samples have one shape."""
        return bool((self.sizes == self.sizes[0]).all())


def read_numbers(column: list[Any]) -> Numbers | None:
    """Return a column as `Numbers`, or None if it cannot become one array.

    The numbers must have one type, and only the outermost lists may differ in length. An empty
    list fits any type and any inner lengths.
    """
    items, kinds, sizes = column, set(map(type, column)), list[Any]()
    while kinds and kinds <= {list, tuple}:
        lengths = list(map(len, items))
        if len(sizes) > MAX_DEPTH or (sizes and len(set(lengths)) > 1):
            return None
        sizes.append(lengths[0] if sizes else lengths)
        items = list(chain.from_iterable(items))
        kinds = set(map(type, items))
    if len(kinds) > 1 or not kinds <= set(SCALAR_TYPES):
        return None
    table = np.empty((len(column), len(sizes)), np.int64)
    for dim, size in enumerate(sizes):
        table[:, dim] = size
    return Numbers(items, table)
