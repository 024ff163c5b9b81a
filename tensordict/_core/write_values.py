"""The last steps before checked values are written at an index."""

from typing import Any

from tensordict._core.dispatch import dispatch, sole_backend
from tensordict._core.repeats import last_occurrences, with_last_values
from tensordict._entries.base import Entry
from tensordict._entries.rows import read_unless_on_device
from tensordict._plan.index import Index
from tensordict.backend._base import Backend
from tensordict.backend._registry import BY_TYPE, backend_of, find_backend
from tensordict.backend._transfer import are_on_device_of


def ready_values(
    backend: Backend | None,
    targets: list[Any],
    values: list[Any],
    index: Index,
    add: bool,
    non_blocking: bool,
) -> list[Any]:
    """Return the values to write. `backend` is that of all the targets, if it is known."""
    if non_blocking or index.is_unread:  # An index on a GPU needs the values there too.
        values = [_sent_ahead(x, value, non_blocking or None) for x, value in zip(targets, values)]
    if index.is_unread:
        read_unless_on_device(index, [x for x in targets + values if find_backend(x)])
        # The index may be one of the entries that are about to change.
        index.arrays = tuple([backend_of(rows).copy([rows])[0] for rows in index.arrays])
    if index.arrays and not add:
        values = _last_winning(backend, targets, values, index)
    return values


def _sent_ahead(target: Any, value: Any, non_blocking: bool | None) -> Any:
    """Move a value to its target's accelerator."""
    backend = find_backend(value)
    if backend is None or isinstance(target, Entry):
        return value
    # The host does not wait for a copy that it receives, and would write what is not there.
    if backend.is_on_accelerator(target) and not are_on_device_of([value], target):
        return backend.to_device([value], backend.current_device(target), non_blocking)[0]
    return value


def _last_winning(
    backend: Backend | None, targets: list[Any], values: list[Any], index: Index
) -> list[Any]:
    """Make the last value win where the index repeats a row."""
    # Only arrays need this. A number is the same for every row, and non-tensor data and nested
    # tensors handle repeated rows themselves.
    places = [place for place, value in enumerate(values) if type(value) in BY_TYPE]
    arrays = values
    if len(places) < len(values):
        targets, arrays = [targets[p] for p in places], [values[p] for p in places]
    if backend is None and set(map(type, targets)).issubset(BY_TYPE):
        backend = sole_backend(targets)
    if not arrays or (backend is not None and backend.keeps_last_value(targets, index, arrays)):
        return values
    last = last_occurrences(index)
    if last is None:
        return values
    regions = [index._shape_for(tuple(target.shape)) for target in targets]
    winners = dict(zip(places, dispatch(with_last_values, arrays, regions, index.at, last)))
    return [winners.get(place, value) for place, value in enumerate(values)]
