"""`from_arrow` and `to_arrow`, and the checks of options that all table formats share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tensordict import _io
from tensordict._core.node import Node
from tensordict._ops.tabulate import SHARED, Read, as_table, loaded
from tensordict._typing import NestedKey

if TYPE_CHECKING:
    from tensordict._containers.dense import TensorDict
else:  # So that `typing.get_type_hints` can resolve the annotations.
    TensorDict = Node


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
) -> TensorDict:
    """Convert an Arrow table or a Hugging Face `Dataset` to a `TensorDict`.

    A column of numbers becomes an array, a column of lists of numbers becomes a nested tensor, and
    a column of structs becomes a nested container. Any other column becomes non-tensor data.

    Args:
        table: Anything that `pyarrow.table` accepts, a column of structs, or a `datasets.Dataset`.
            For a `Dataset`, you get the same rows and columns as by indexing it. A stream is read
            to its end.
        copy: True copies every column. None shares memory with the table where Arrow allows writing
            to it. False also shares read-only memory. A backend that cannot share memory safely
            always copies.
        dense: Which columns of lists to read as ordinary arrays with extra dimensions, instead of
            nested tensors. True selects every column whose lists all have the same length. You can
            also list column names, and unequal lengths in such a column then raise an error. Name a
            field of a struct as `(column, field)`.
        nulls: What to do with missing values: see `TensorDictBase.from_pandas`. Here the default is
            to raise an error.
        **options: The other options of `TensorDictBase.from_pandas`.
    """
    check_options(options, SHARED)
    source, lists = _io.tables.as_arrow(table), _io.tables.Dense(dense)
    result: TensorDict = loaded(
        Node._plain_class, lambda n: of_arrow(source, n, copy, lists), nulls=nulls, **options
    )
    return result


def to_arrow(td: Any) -> Any:
    """Convert a container to a `pyarrow.Table`, with a row for each element of the batch.

    The table shares memory with contiguous arrays on the CPU. Its metadata records the batch size,
    the dimension names and any dtypes that Arrow lacks, so that `from_arrow` can restore them.
    """
    if not isinstance(td, Node) or td._is_non_tensor:
        raise TypeError(f"Expected a container, got {type(td).__name__}.")
    table, shape, names = as_table(td, any_batch=True)
    return _io.tables.to_arrow(table._data, shape, names)
