"""The manifest of a single file: the JSON form of a schema.

The JSON refers to arrays by number. Each format stores the arrays in its own way, and adds the
location of each array to the manifest.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensordict._core.schema import Description
from tensordict._entries.json_column import JsonColumn
from tensordict._entries.non_tensor import DATA, META, STACK, Store
from tensordict._entries.schema import Dense, Item, Level, Nested, Objects, Stack, Unbatched
from tensordict._errors import EntryError
from tensordict._io import checks
from tensordict._io.raw import Raw, Stored, Stream
from tensordict._io.serialize import cannot_store, is_json, long_column, with_tuples
from tensordict._io.single.mapped import stored
from tensordict._io.single.version1 import read_version_1
from tensordict._io.store.names import VERSION, check_version
from tensordict._keys import ENTRY_FAULTS, MAX_DEPTH, at_key, show
from tensordict._plan.dims import numel
from tensordict._typing import Array, Path


class Manifest:
    """A description, laid out for the file at `path`.

    Attributes:
        root: The JSON of the schema.
        arrays: What the file has to hold: the buffers, in their order, and then the tables of
            nested tensors and the text of long columns.
        keys: The key path that each of `arrays` belongs to.
    """

    def __init__(self, description: Description, path: str) -> None:
        self._path = path
        self.arrays: list[Any] = list(description.buffers)
        self.keys: list[Path] = [()] * len(self.arrays)
        self.root = self._item(description.schema, ())

    def to_json(self, places: list[Any]) -> dict[str, Any]:
        """Return the manifest, given where the file keeps each of `arrays`."""
        arrays = []
        for array, place in zip(self.arrays, places):
            backend = array.backend.name if isinstance(array, Raw) else ""
            arrays.append([array.dtype, array.shape, backend, place])
        return {"version": VERSION, "root": self.root, "arrays": arrays}

    def add(self, array: Raw | Stream, key: Path) -> int:
        """Add an array to the file, and return its number."""
        self.arrays.append(array)
        self.keys.append(key)
        return len(self.arrays) - 1

    def _buffer(self, number: int, path: Path) -> int:
        try:
            self.arrays[number], self.keys[number] = Raw.of(self.arrays[number]), path
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error
        return number

    def _item(self, item: Item, path: Path) -> dict[str, Any]:
        match item:
            case Dense():
                return {"kind": "array", "array": self._buffer(item.buffer, path)}
            case Unbatched():
                return {"kind": "unbatched", "array": self._buffer(item.buffer, path)}
            case Nested():
                return self._nested(item, path)
            case Objects():
                return self._objects(item, path)
            case Level():
                entries = {k: self._item(inner, (*path, k)) for k, inner in item.entries.items()}
                about = {"shape": item.shape, "names": item.names, "record": item.record}
                return {"kind": "container", **about, "entries": entries}
            case Stack():
                members = [self._item(member, path) for member in item.members]
                along = {"dim": item.dim, "name": item.name}
                return {"kind": "stack", "shape": item.shape, **along, "members": members}
        raise cannot_store(item, path)

    def _nested(self, item: Nested, path: Path) -> dict[str, Any]:
        about: dict[str, Any] = {"kind": "nested", "shape": item.shape, "dims": item.dims}
        about["native"] = item.native
        about["array"] = self._buffer(item.buffer, path)
        about["sizes"] = self.add(Raw.of(item.sizes), path)
        if len(item.sizes) > checks.SHORT_TABLE:
            about["offsets"] = self.add(Raw.of(item.offsets), path)
        return about

    def _objects(self, item: Objects, path: Path) -> dict[str, Any]:
        items = item.store.items if item.is_column else None
        column = None if items is None else long_column(items)
        if column is not None:
            lists = column.as_lists((len(column),))
            text = self.add(Stream(lists.nbytes, lists.chunks), path)
            spans = self.add(Raw.of(lists.spans), path)
            return {"kind": "text", "shape": item.shape, "text": text, "spans": spans}
        tuples: list[Any] = []
        data = item.store.value if items is None else list(items)
        if not is_json(data, (), tuples):
            raise EntryError(
                f"Cannot write {show(path)} to {self._path}: its value is not JSON (str, int, "
                "float, bool, None, list, tuple or dict). Remove the entry with exclude(), or "
                "write a store with save(), which can pickle values."
            )
        about = {"kind": "value", "role": item.role} if items is None else {"kind": "values"}
        return {**about, "shape": item.shape, "data": data, "tuples": tuples}


class _Reader:
    def __init__(self, buffers: list[Stored], path: str) -> None:
        self._buffers, self._path = buffers, path

    def _number(self, number: Any) -> int:
        if type(number) is not int or not 0 <= number < len(self._buffers):
            raise ValueError(f"there is no array {number!r}")
        return number

    def _host(self, number: Any, dtype: str) -> Array:
        array = self._buffers[self._number(number)]
        if array.dtype != dtype:
            raise ValueError(f"array {number} has the dtype {array.dtype}, not {dtype}")
        return array.host()

    def item(self, about: Any, path: Path, depth: int) -> Item:
        if depth > MAX_DEPTH + 1:
            raise ValueError(f"it has more than {MAX_DEPTH} levels")
        match about["kind"]:
            case "array":
                return Dense(self._number(about["array"]))
            case "unbatched":
                return Unbatched(self._number(about["array"]), ())
            case "nested":
                return self._nested(about, path)
            case "value" | "values" | "text":
                return self._objects(about, path)
            case "container":
                entries = {
                    key: self.item(inner, (*path, key), depth + 1)
                    for key, inner in about["entries"].items()
                }
                shape, names, record = about["shape"], about["names"], about["record"]
                return checks.level_item(shape, names, entries, self._buffers, record)
            case "stack":
                members = [self.item(member, path, depth + 1) for member in about["members"]]
                return checks.stack_item(members, about["dim"], about["name"], about["shape"])
        raise ValueError(f"{show(path)} is of an unknown kind")

    def _nested(self, about: Any, path: Path) -> Nested:
        item = checks.nested_item(
            self._number(about["array"]),
            checks.valid_shape(about["shape"]),
            checks.valid_shape(about["dims"], lowest=-1),
            self._host(about["sizes"], "int64"),
            self._host(about["offsets"], "int64") if "offsets" in about else None,
            about["native"],
            f"{show(path)} in {self._path}",
        )
        if self._buffers[item.buffer].shape != item.buffer_shape:
            raise ValueError(f"the parts of {show(path)} do not fill its data")
        return item

    def _objects(self, about: Any, path: Path) -> Objects:
        shape = checks.valid_shape(about["shape"])
        if about["kind"] == "text":
            text, spans = self._host(about["text"], "uint8"), self._host(about["spans"], "int64")
            data = JsonColumn(np.ravel(text), spans.reshape(-1, 2), f"{show(path)} in {self._path}")
        else:
            data = with_tuples(about["data"], about["tuples"])
        if about["kind"] == "value":
            role = about["role"] if about["role"] in (META, STACK) else DATA
            return Objects(shape, Store(numel(shape), data, None), role)
        if not isinstance(data, list | JsonColumn) or len(data) != numel(shape) or not shape:
            raise ValueError(f"{show(path)} lacks a value for each row of {list(shape)}")
        return Objects(shape, Store(len(data), None, data), STACK)


def read_manifest(manifest: Any, memory_at: Callable[[Any], Array], path: str) -> Description:
    """Return the description in a manifest. `memory_at` gives the bytes at an array's place.

    Call it within `interpreting`.
    """
    check_version(manifest["version"], path)
    if manifest["version"] == 1:
        return read_version_1(manifest, memory_at, path)
    buffers = [
        stored(memory_at(place), dtype, shape, backend)
        for dtype, shape, backend, place in manifest["arrays"]
    ]
    root = _Reader(buffers, path).item(manifest["root"], (), 0)
    if not isinstance(root, Level | Stack | Objects):
        raise ValueError("it does not hold a container")
    return Description(root, buffers)
