"""Writing a described container (a schema and its buffers) to an HDF5 or zarr group."""

from typing import Any

import numpy as np

from tensordict._core.schema import Description, describe
from tensordict._entries.schema import Dense, Item, Level, Nested, Objects, Stack, Unbatched
from tensordict._io.persistent import layout
from tensordict._io.persistent.files import File
from tensordict._io.persistent.layout import level_of, name_for, of_kind
from tensordict._io.persistent.objects import prepared, put
from tensordict._io.raw import Raw, blocks
from tensordict._io.regular import is_regular
from tensordict._io.serialize import cannot_store
from tensordict._io.store.names import FORMAT, OURS
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._plan.dims import compact
from tensordict._plan.index import plan_index
from tensordict._typing import Path
from tensordict.backend._dtypes import itemsize
from tensordict.backend._memory import carrier
from tensordict.backend._registry import backend_of

_BY_ROWS = ("chunks", "shards", "maxshape")
"""The options that count rows of the batch, and so apply only to ordinary batched arrays."""


def as_stored(description: Description, path: Path = ()) -> Description:
    """Return the description to store: a lazy stack whose members match is stored densely."""
    item, buffers = description
    if isinstance(item, Stack) and item.like is not None and is_regular(item, buffers):
        return describe(item.like._dense(), path=path)
    return description


def key_fields(key: str, name: str, place: int) -> dict[str, Any]:
    """Return the `%xp` fields that record a key's position, and the key if `name` differs."""
    ours: dict[str, Any] = {"version": FORMAT, "place": place}
    return ours if name == key else ours | {"key": key}


def group_attributes(item: Any, ours: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a container's group. `item` must come from `as_stored`."""
    if isinstance(item, Stack):
        ours = ours | of_kind(layout.LAZY_STACK) | {"dim": item.dim, "members": len(item.members)}
        names = compact([item.name if dim == item.dim else None for dim in range(len(item.shape))])
        return level_of(item.shape, names, ours["version"]) | {OURS: ours}
    if item.record is not None:
        ours = ours | {"record": item.record}
    return level_of(item.shape, item.names) | ({OURS: ours} if ours else {})


def fill_group(file: File, group: Any, description: Description, path: Path) -> None:
    """Write the entries of a container, or the members of a lazy stack, to an empty group."""
    item: Any
    item, buffers = description
    if isinstance(item, Stack):
        for place, member in enumerate(item.members):
            ours = {"version": FORMAT, "place": place}
            write_item(file, group, str(place), Description(member, buffers), ours, path)
        return
    taken: set[str] = set()
    for place, (key, inner) in enumerate(item.entries.items()):
        name = name_for(file, key, taken)
        taken.add(file.folded(name))
        ours = key_fields(key, name, place)
        write_item(file, group, name, Description(inner, buffers), ours, (*path, key))


def write_item(
    file: File, group: Any, name: str, description: Description, ours: dict[str, Any], path: Path
) -> None:
    """Add an item called `name` to a group. Its `%xp` attribute includes the fields `ours`."""
    description = as_stored(description, path)
    item, buffers = description
    if isinstance(item, Level | Stack):
        inner = file.create_group(group, name, group_attributes(item, ours))
        fill_group(file, inner, description, path)
        return
    if not isinstance(item, Dense | Unbatched | Nested | Objects):
        raise cannot_store(item, path)
    try:
        _write_leaf(file, group, name, item, buffers, ours)
    except ENTRY_FAULTS as error:
        raise at_key(error, path) from error


def _write_leaf(
    file: File, group: Any, name: str, item: Item, buffers: list[Any], ours: dict[str, Any]
) -> None:
    unshaped = {option: value for option, value in file.options.items() if option not in _BY_ROWS}
    match item:
        case Dense():
            _write_array(file, group, name, buffers[item.buffer], ours, file.options)
        case Unbatched():
            ours = ours | of_kind(layout.UNBATCHED)
            _write_array(file, group, name, buffers[item.buffer], ours, unshaped)
        case Objects():
            data, attributes = prepared(file, item)
            put(file, group, name, data, attributes | {OURS: attributes[OURS] | ours})
        case Nested():
            about = {"shape": list(item.shape), "dims": list(item.dims), "native": item.native}
            inner = file.create_group(group, name, {OURS: ours | of_kind(layout.NESTED) | about})
            _write_array(file, inner, layout.VALUES, buffers[item.buffer], {}, unshaped)
            for table_name, table in ((layout.SHAPES, item.sizes), (layout.OFFSETS, item.offsets)):
                _write_array(file, inner, table_name, np.asarray(table, np.int64), {}, {})


def _write_array(
    file: File, group: Any, name: str, buffer: Any, ours: dict[str, Any], options: dict[str, Any]
) -> None:
    raw = Raw.of(buffer)
    dtype, ours = carrier(raw.dtype), ours | {"backend": raw.backend.name, "dtype": raw.dtype}
    array = file.create(group, name, raw.shape, dtype, {OURS: ours}, options)
    # Both formats read unwritten elements as zeros, unless the user has set another fill value.
    is_sparse = not options.keys() & {"fillvalue", "fill_value", "fill_time"}
    if not raw.nbytes or (is_sparse and _is_one_zero(raw)):
        return
    for items, chunk in zip(blocks(raw.shape, itemsize(raw.dtype)), raw.chunks()):
        array[tuple(items) or ...] = chunk.view(dtype).reshape(plan_index(raw.shape, items).shape)


def _is_one_zero(raw: Raw) -> bool:
    """Tell whether an array in host memory is a broadcast zero."""
    array = raw.held
    if array is None:
        return False
    backend = backend_of(array)
    if not (backend.maps_memory and backend.is_plain_memory(array)):
        return False
    host = backend.to_memory(array)
    return not any(host.strides) and not any(host.flat[:1].tobytes())
