"""The option `dense=`, which reads columns of equally long Arrow lists as ordinary arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensordict._entries.ragged import Ragged
from tensordict._errors import ShapeError
from tensordict._io.tables.arrow_arrays import is_any_list, storage_of, valid
from tensordict._io.tables.arrow_write import arrow
from tensordict._keys import to_key, to_path
from tensordict._typing import Array, NestedKey, Path


class Dense:
    """Applies one `dense=` option to the columns of a table."""

    def __init__(self, option: bool | str | Iterable[NestedKey] = False) -> None:
        self._every = option is True
        if isinstance(option, bool):
            option = []
        elif isinstance(option, str):
            option = [option]
        elif isinstance(option, dict) or not isinstance(option, Iterable):
            raise TypeError(f"dense must be True, False or a list of columns, got {option!r}.")
        self._named = list(map(to_path, option))
        self._found: dict[Path, bool] = {}

    def lists(self, array: Any, path: Path) -> Any:
        """Convert a list column to fixed-size lists if the option selects it."""
        if not self._every and path not in self._named:
            return array
        try:
            return _fixed(array, np.arange(len(array)), path)
        except ShapeError:
            if self._every:
                return array
            raise

    def parts(self, entry: Any, path: Path) -> Any:
        """Convert a nested tensor to an array if the option selects its column.

        This is for a column that was saved from a nested tensor. Its Arrow lists may be flattened,
        so the shapes of its rows are known only after it has been read.
        """
        if not isinstance(entry, Ragged) or not (self._every or path in self._named):
            return entry
        parts = entry._parts()
        shape = parts.sizes[0].tolist() if len(parts.sizes) else [max(n, 0) for n in parts.dims]
        odd = np.flatnonzero((parts.sizes != shape).any(1))
        if not len(odd):
            return parts.values.reshape(*entry._shape, *shape)
        if self._every:
            return entry
        row = np.unravel_index(odd[0], entry._shape)[0]
        raise _uneven(
            path, f"shape {shape} in row 0 and {parts.sizes[odd[0]].tolist()} in row {row}"
        )

    def note(self, path: Path, entry: Any) -> None:
        """Record whether a column was read as an array, for `check`."""
        self._found[path] = isinstance(entry, np.ndarray)

    def check(self) -> None:
        """Raise unless every named column has become an array."""
        for path in self._named:
            if path not in self._found:
                raise ValueError(
                    f"dense names {to_key(path)!r}, but the table has the columns "
                    f"{list(map(to_key, self._found))}."
                )
            if not self._found[path]:
                raise ValueError(
                    f"dense names {to_key(path)!r}, which cannot become an array. Only columns "
                    "with lists of numbers or booleans can. To name a field of a struct, write "
                    "(column, field). If the column has nulls, pass nulls='fill' or nulls='mask'."
                )


def _fixed(array: Any, rows: Array, path: Path) -> Any:
    """Convert lists to fixed-size lists at every depth, or raise if their lengths differ.

    `rows` has the table row of each list, for the error message.
    """
    pa, array = arrow(), storage_of(array)
    if not is_any_list(array.type):
        return array
    given = valid(array)
    lengths, rows = array.value_lengths().drop_null().to_numpy(), rows[given]
    size = int(lengths[0]) if len(lengths) else getattr(array.type, "list_size", 0)
    if len(odd := np.flatnonzero(lengths != size)):
        found = f"{size} in row {rows[0]} and {lengths[odd[0]]} in row {rows[odd[0]]}"
        raise _uneven(path, f"a list of length {found}")
    if not size and array.null_count:  # An array without elements could not show the nulls.
        raise _uneven(path, "null lists, and no list with a value")
    values = storage_of(array.flatten())
    if is_any_list(values.type):
        values = _fixed(values, np.repeat(rows, size), path)
    kind = pa.list_(values.type, size)
    lists = pa.Array.from_buffers(kind, len(lengths), [None], children=[values])
    return lists.take(pa.array(np.cumsum(given) - 1, mask=~given)) if array.null_count else lists


def _uneven(path: Path, found: str) -> ShapeError:
    return ShapeError(
        f"The column {to_key(path)!r} cannot be dense, because it has {found}. Remove it from "
        "dense, or pass dense=True to convert only the columns whose lists are equally long."
    )
