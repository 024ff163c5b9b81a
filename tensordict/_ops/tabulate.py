"""What all table formats share: containers as tables, and tables as containers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tensordict import _io
from tensordict._core.node import Node
from tensordict._core.resize import auto_resize, resize
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import EntryError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key, show
from tensordict._ops.copying import untyped
from tensordict._plan.dims import numel, to_shape
from tensordict._typing import Array, Names, NestedKey, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import cast_like, to_dtype
from tensordict.backend._default import fallback_backend
from tensordict.backend._devices import to_device
from tensordict.backend._registry import get_backend, host_backend

Read = tuple[Node, Shape | None, Names | None]
"""A table that was read, and its original batch size and names if the format records them."""


def as_table(source: Any, any_batch: bool = False) -> tuple[Any, Shape, Names | None]:
    """Return a NumPy container with one batch dimension, and the original batch size and names."""
    try:
        dense = source._dense()
    except ShapeError as error:
        raise ShapeError(f"{error} For a table with list columns, call densify() first.") from None
    for path, entry in _io.tables.leaves(dense):
        if isinstance(entry, Entry) and not entry._has_rows:
            raise EntryError(
                f"A table has a value for each row, and {show(path)} is unbatched. Exclude it."
            )
    host = untyped(dense).detach().to_backend(host_backend().name, "cpu")
    if not host._shape:
        auto_resize(host, 1, True)
    if len(host._shape) > 1 and not any_batch:
        raise ShapeError(
            f"This format has one dimension of rows, and the batch size is {list(host._shape)}. "
            "Call reshape(-1) first, or use to_parquet, which keeps the batch size."
        )
    table = host if len(host._shape) == 1 else host.reshape(numel(host._shape))
    for path, entry in _io.tables.leaves(dense):  # Restore constants that `reshape` expanded.
        if type(entry) is NonTensor and (value := entry.single(default=entry)) is not entry:
            holder = table._holder(path)
            shape = holder._data[path[-1]]._shape
            holder._data[path[-1]] = NonTensor.constant(value, shape, entry.role)
    return table, host._shape, host._names


def _cast(table: Node, dtype: str, backend: Backend) -> Node:
    """Cast and convert in one step: `backend` may lack the old dtypes, and NumPy the new one."""
    host = host_backend()
    (like,) = backend.astype([backend.from_numpy(host.from_python(False))], backend.dtype(dtype))
    arrays: list[Array] = []
    for path, holder, slot in table._locate((), False):
        try:
            arrays.append(cast_like(holder._data[slot], like))
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error
    return table._mapped(iter(arrays), False)


def loaded(
    cls: Any,
    read: Callable[[_io.tables.Nulls], Read],
    *,
    auto_batch_size: bool = False,
    batch_dims: int | None = None,
    batch_size: Iterable[int] | int | None = None,
    separator: str | None = None,
    dtype: Any = None,
    device: Any = None,
    backend: str | None = None,
    nulls: str = "keep",
    mask_key: NestedKey | None = None,
) -> Any:
    """Read a table, and apply the options that all loaders share."""
    if batch_size is not None and (auto_batch_size or batch_dims is not None):
        raise ValueError("Give batch_size, or auto_batch_size and batch_dims, not both.")
    place, missing = to_device(device), _io.tables.Nulls(nulls, mask_key)
    if backend is not None:
        target = get_backend(backend)
    else:
        target = fallback_backend(numbers=True)
        target = target if place is None else place.backend or place.host_for(target)
    table, shape, names = read(missing)
    if dtype is not None:
        table = _cast(table, to_dtype(dtype), target)
    columns = [(_io.tables.split((key,), separator), entry) for key, entry in table._data.items()]
    result: Any = _io.tables.assembled(columns, table._shape[0])
    if missing.masks:
        if result._find(missing.mask_key) is not None:
            raise ValueError(
                f"The masks of missing values would replace {show(missing.mask_key)}, which is a "
                "column of the table. Pass another key as mask_key."
            )
        masks = [
            (missing.mask_key + _io.tables.split(p, separator), x) for p, x in missing.masks.items()
        ]
        result = _io.tables.assembled(
            [*[((k,), v) for k, v in result._data.items()], *masks], len(result)
        )
    if shape is not None and shape != result._shape:
        result = result.reshape(shape)
    if names is not None:
        result.names = names
    if batch_size is not None:
        resize(result, to_shape(batch_size))
    elif auto_batch_size or batch_dims is not None:
        auto_resize(result, batch_dims, False)
    result = result.to_backend(target.name, place)
    if backend is None:
        for _, node in result._tree():
            node._backend = None
    record = cls._dense_class or cls
    if record._is_record:
        return record.from_tensordict(result)
    result.__class__ = record if issubclass(record, Node._plain_class) else Node._plain_class
    return result


SHARED = frozenset(loaded.__kwdefaults__ or ())


def parted(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options that all loaders share, and the rest."""
    shared = {key: value for key, value in options.items() if key in SHARED}
    return shared, {key: value for key, value in options.items() if key not in SHARED}
