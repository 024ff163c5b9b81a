"""The option `dense=`, which reads Arrow lists that have one length as arrays."""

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
        """Return a column as fixed-size lists if it is to be dense, and else as it is."""
        if not self._every and path not in self._named:
            return array
        try:
            return _fixed(array, np.arange(len(array)), path)
        except ShapeError:
            if self._every:
                return array
            raise

    def parts(self, entry: Any, path: Path) -> Any:
        """The same for what was written as a nested tensor, whose lists do not show its shapes."""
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
        """Note what a column has become."""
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
                    f"dense names {to_key(path)!r}, which cannot become an array. Name only lists "
                    "of numbers or truth values, and a field of a struct as (column, field). If "
                    "the column has nulls, pass nulls='fill' or nulls='mask'."
                )


def _fixed(array: Any, rows: Array, path: Path) -> Any:
    """Give lists a fixed size at every depth. `rows` has the table's row for each list."""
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
        f"The column {to_key(path)!r} cannot be dense, because it has {found}. Leave it out of "
        "dense, or pass dense=True to convert only the columns whose lists have one length."
    )
