"""Arrow, Parquet, pandas, CSV and JSON."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensordict import _io
from tensordict._core.node import Node
from tensordict._ops.tabulate import SHARED, Read, as_table, loaded
from tensordict._typing import NestedKey


def check_options(given: Iterable[str], known: Iterable[str], instead: str = "") -> None:
    for option in given:
        if option not in known:
            hint = instead and f" For the options of pandas, use {instead}."
            raise TypeError(f"There is no option {option!r}. Choose from {sorted(known)}.{hint}")


def check_records(orient: str) -> None:
    if orient != "records":
        raise ValueError(f"orient must be 'records', got {orient!r}. For others, use pandas.")


def of_arrow(
    table: Any, nulls: _io.tables.Nulls, copy: bool | None, dense: _io.tables.Dense
) -> Read:
    shape, names = _io.tables.batch_of(table)
    return _io.tables.from_arrow(table, nulls, copy, dense), shape, names


def from_arrow(
    table: Any,
    *,
    copy: bool | None = None,
    dense: bool | str | Iterable[NestedKey] = False,
    nulls: str = "raise",
    **options: Any,
) -> Any:
    """Convert an Arrow table, a `datasets.Dataset`, or anything with the Arrow protocols.

    Numbers become arrays, lists of numbers nested tensors, structs nested containers, and all
    else non-tensor entries.

    Args:
        table: Anything that `pyarrow.table` takes, a column of structs, or a Hugging Face
            `Dataset`, which gives the rows and columns that indexing it gives. A stream is read
            to its end.
        copy: True copies every column. None shares the memory that Arrow lets be written, and
            False also shares read-only memory. A backend that cannot share safely copies.
        dense: Read lists of numbers as arrays with feature dimensions. True does so for every
            column whose lists have one length. With a list of column names, unequal lengths in
            one of those raise. A field of a struct is named as `(column, field)`.
        nulls: See `TensorDictBase.from_pandas`. Here the default is to raise.
        **options: See `TensorDictBase.from_pandas`.
    """
    check_options(options, SHARED)
    source, lists = _io.tables.as_arrow(table), _io.tables.Dense(dense)
    return loaded(
        Node._plain_class, lambda n: of_arrow(source, n, copy, lists), nulls=nulls, **options
    )


def to_arrow(td: Any) -> Any:
    """Return a `pyarrow.Table` with a row for each element of the batch.

    It shares the memory of contiguous arrays on the CPU. Its metadata has what `from_arrow`
    needs to restore the batch size, the names and the dtypes that Arrow lacks.
    """
    if not isinstance(td, Node) or td._is_non_tensor:
        raise TypeError(f"Expected a container, got {type(td).__name__}.")
    table, shape, names = as_table(td, any_batch=True)
    return _io.tables.to_arrow(table._data, shape, names)
