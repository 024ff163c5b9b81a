"""Handing arrays to their backends, and naming the entry when that fails."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tensordict._entries.base import Entry
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._typing import Array, Path
from tensordict.backend._base import Backend
from tensordict.backend._registry import BY_TYPE, backend_of

Call = Callable[..., list[Any]]
E = TypeVar("E", bound=Entry)


def sole_backend(arrays: list[Array]) -> Backend | None:
    """Return the backend of all the arrays, or None if they have several or there are none."""
    if not arrays:
        return None
    backend = BY_TYPE.get(type(arrays[0])) or backend_of(arrays[0])
    cls = type(arrays[0])
    for array in arrays:
        if type(array) is not cls and backend_of(array) is not backend:
            return None
    return backend


def rows_at(columns: tuple[Any, ...], places: list[int]) -> list[Any]:
    """Return the items at `places` of each column that is a list, and the other columns whole."""
    return [[c[place] for place in places] if isinstance(c, list) else c for c in columns]


def dispatch(call: Call, arrays: list[Array], *columns: Any) -> list[Any]:
    """Run `call(backend, arrays, *columns)` once for each backend, and keep the order.

    A column that is a list has one item for each array. Anything else is passed whole.
    """
    backend = sole_backend(arrays)
    if backend is not None:
        return call(backend, arrays, *columns)
    groups: dict[Backend, list[int]] = {}
    for place, array in enumerate(arrays):
        groups.setdefault(backend_of(array), []).append(place)
    results: list[Any] = [None] * len(arrays)
    for backend, places in groups.items():
        for place, result in zip(places, call(backend, *rows_at((arrays, *columns), places))):
            results[place] = result
    return results


def run(
    call: Call, paths: Callable[[], Iterable[Path]], arrays: list[Array], *columns: Any
) -> list[Any]:
    """Dispatch a call that changes nothing. If it fails, find and name the entry at fault."""
    return run_on(sole_backend(arrays), call, paths, arrays, *columns)


def run_on(
    backend: Backend | None,
    call: Call,
    paths: Callable[[], Iterable[Path]],
    arrays: list[Array],
    *columns: Any,
) -> list[Any]:
    """Do `run` for arrays whose `sole_backend` is known."""
    try:
        if backend is None:
            return dispatch(call, arrays, *columns)
        return call(backend, arrays, *columns)
    except ENTRY_FAULTS:
        for place, path in enumerate(paths()):
            try:
                dispatch(call, *rows_at((arrays, *columns), [place]))
            except ENTRY_FAULTS as error:
                raise at_key(error, path) from error
        raise


def paths_of(entry: Entry, batched: bool = False) -> Callable[[], Iterable[Path]]:
    """Return the `paths` argument of `run` for an entry's arrays or batched arrays."""
    return lambda: [path for path, _, _ in entry._locate((), batched)]


def map_arrays(entry: E, call: Call, share: bool = False) -> E:
    """Return `entry` with `call(backend, arrays)` applied to all of its arrays."""
    return entry._mapped(iter(run(call, paths_of(entry), entry._arrays([], spare=share))), share)


def map_elements(entry: E, call: Call) -> E:
    """Like `map_arrays`, for a call that treats all elements alike, whatever array they are in."""
    return entry._holding.map(entry, call, map_arrays)


def copy_arrays(backend: Backend, arrays: list[Array]) -> list[Array]:
    """The `Call` that copies each array."""
    return backend.copy(arrays)


def copied(entry: E) -> E:
    """Return `entry` with a copy of each array."""
    return map_elements(entry, copy_arrays)
