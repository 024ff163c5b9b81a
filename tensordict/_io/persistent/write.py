"""Writing entries to a group of HDF5 or zarr."""

import re
from typing import Any

from tensordict._core.node import Node
from tensordict._core.schema import describe
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import ragged_in
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import EntryError
from tensordict._io.persistent.files import File
from tensordict._io.persistent.objects import prepared, put
from tensordict._io.raw import Raw, blocks
from tensordict._io.regular import is_regular
from tensordict._io.store.names import FORMAT, OURS
from tensordict._keys import ENTRY_FAULTS, at_key, show
from tensordict._plan.index import plan_index
from tensordict._typing import Names, Path, Shape
from tensordict.backend._dtypes import itemsize
from tensordict.backend._memory import carrier
from tensordict.backend._registry import backend_of

LEVEL = "__tensordict__"

_UNSAFE = re.compile(r"[\x00/\\\ud800-\udfff]|^\.*$|^(zarr\.json|\.z\w+)$|^%k", re.IGNORECASE)


def name_for(file: File, key: str, taken: set[str]) -> str:
    """Return a free name for a key's item: the key itself, if the format can have that."""
    if not _UNSAFE.search(key) and len(key.encode()) <= 255 and file.folded(key) not in taken:
        return key
    number = len(taken)
    while f"%k{number}" in taken:
        number += 1
    return f"%k{number}"


def level_of(shape: Shape, names: Names | None) -> dict[str, Any]:
    """Return the attributes of a container's group."""
    level = {"batch_size": list(shape), "version": FORMAT}
    return {LEVEL: level if names is None else level | {"names": list(names)}}


def write_entries(file: File, group: Any, node: Node, path: Path) -> None:
    """Fill an empty group."""
    if node._members is not None and not is_regular(*describe(node)):
        raise EntryError(
            f"Cannot write {show(path)}: HDF5 and zarr hold a lazy stack only if its members have "
            "the same keys, shapes and dtypes. Use save()."
        )
    taken: set[str] = set()
    for place, (key, entry) in enumerate(node._dense_if_lazy()._data.items()):
        if isinstance(entry, Node):
            node._check_child((*path, key), entry)
        name = name_for(file, key, taken)
        taken.add(file.folded(name))
        write_entry(file, group, name, name, entry, (*path, key), place)


def write_entry(
    file: File, group: Any, name: str, final: str, entry: Any, path: Path, place: int
) -> None:
    """Add an item called `name`, which will be read as `final`, in `place` among the keys."""
    ours: dict[str, Any] = {"version": FORMAT, "place": place}
    if final != path[-1]:
        ours["key"] = path[-1]
    if isinstance(entry, Node):
        inner = file.create_group(group, name, level_of(entry._shape, entry._names) | {OURS: ours})
        write_entries(file, inner, entry, path)
        return
    try:
        if isinstance(entry, NonTensor):
            data, attributes = prepared(file, entry)
            put(file, group, name, data, attributes | {OURS: attributes[OURS] | ours})
        elif isinstance(entry, UnbatchedTensor) or ragged_in(entry) is not None:
            raise EntryError("HDF5 and zarr cannot hold a nested or unbatched tensor. Use save().")
        else:
            _write_array(file, group, name, Raw.of(entry), ours)
    except ENTRY_FAULTS as error:
        raise at_key(error, path) from error


def _write_array(file: File, group: Any, name: str, raw: Raw, ours: dict[str, Any]) -> None:
    dtype, ours = carrier(raw.dtype), ours | {"backend": raw.backend.name, "dtype": raw.dtype}
    array = file.create(group, name, raw.shape, dtype, {OURS: ours})
    # Both formats read what was never written as zeros, unless the user has asked otherwise.
    is_sparse = not file.options.keys() & {"fillvalue", "fill_value", "fill_time"}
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
