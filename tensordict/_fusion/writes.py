"""Writing into the buffers and the riders of a fused container, all or nothing.

First all is checked for the buffers. Then the riders take their values or raise, and then the
buffers take theirs. Each function returns the arrays that now hold the buffers' data, or None if
it has changed nothing and the write has to go by key.
"""

from operator import is_
from typing import Any

from tensordict._core.write_values import ready_values
from tensordict._entries.holding import Update, Write
from tensordict._errors import BadKeyError
from tensordict._fusion.entries import Entries
from tensordict._fusion.operands import for_function, for_write
from tensordict._keys import ENTRY_FAULTS
from tensordict._typing import Array
from tensordict.backend._registry import backend_of

REFUSALS = (*ENTRY_FAULTS, BadKeyError)
"""The errors that have to name an entry. A buffer has no key, so the work is done again by key."""


def updated(entries: Entries, operands: list[Any], function: Update) -> list[Array] | None:
    """Write the results of an element-wise function."""
    backend, arrays, riders = entries.buffers.backend, entries.buffers.arrays, entries.riders
    try:
        parts = for_function(entries, operands)
        if parts is None:
            return None
        columns, others = parts
        function.check(backend, arrays, *columns)
        if riders is not None:
            columns = [_apart_from_riders(entries, column) for column in columns]
            if riders._has_arrays():
                function.rehearse(backend, arrays, *columns)
            function.by_key(riders, others)
    except REFUSALS:
        return None
    try:
        return function.call(backend, arrays, *columns)
    except ENTRY_FAULTS:
        try:
            function.rehearse(backend, arrays, *columns)
        except ENTRY_FAULTS:
            return None  # The dtypes or the values are at fault, so nothing has changed.
        raise


def written(entries: Entries, value: Any, write: Write) -> list[Array] | None:
    """Write a user's value at an index."""
    backend, arrays, riders = entries.buffers.backend, entries.buffers.arrays, entries.riders
    index, add = write.index, write.add
    try:
        parts = for_write(entries.buffers, value, write)
        if parts is None:
            return None
        values, other = parts
        backend.check_write(arrays, values)
        if index.arrays or write.non_blocking:
            values = ready_values(backend, arrays, values, index, add, write.non_blocking)
        if riders is not None:
            values = _apart_from_riders(entries, values)
            write.by_key(riders, other)
    except REFUSALS:
        return None
    donate = write.donate and not any(map(is_, arrays, values))
    return backend.write(arrays, index, values, add=add, donate=donate)


def _apart_from_riders(entries: Entries, column: Any) -> Any:
    """Copy the values for the buffers that writing the riders could change."""
    backend = entries.buffers.backend
    if not isinstance(column, list) or not backend.mutable:
        return column
    models = entries.riders._models([])
    targets = [x for x in models if backend_of(x) is backend and backend.can_be_column(x)]
    return backend.independent(targets, column) if targets else column
