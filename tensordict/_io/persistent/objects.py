"""Non-tensor values in HDF5 and zarr: strings as such, and others as JSON or a pickle."""

import json
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from tensordict._entries.non_tensor import NonTensor, Store
from tensordict._entries.shared import SharedStore
from tensordict._entries.values import LazyItems, nest, unnest
from tensordict._errors import EntryError, StoreError
from tensordict._io.persistent.arrays import Handle, Window
from tensordict._io.persistent.files import File
from tensordict._io.serialize import is_json, pickled, with_tuples
from tensordict._io.store.names import OURS
from tensordict._plan.dims import numel
from tensordict._plan.index import Index, narrow, pick_rows
from tensordict._plan.strides import packed
from tensordict._typing import Shape

STACK, TEXT, ENCODED = "__tensordict_stack__", "__tensordict_str__", "__tensordict_non_tensor__"

_BLOCK = 256
_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}


def _are_text(values: list[Any]) -> bool:
    """Tell whether both libraries keep all the values as strings."""
    if not all(type(value) is str and "\0" not in value for value in values):
        return False
    return all(v.isascii() or v.encode(errors="ignore").decode() == v for v in values)


def prepared(file: File, entry: NonTensor) -> tuple[Any, dict[str, Any]]:
    """Return the array that stands for an entry, and its attributes."""
    is_column = not entry.is_single and 0 not in entry._shape
    values = entry.flat() if is_column else [entry.first()]
    shape = entry._shape if is_column else ()
    ours: dict[str, Any] = {"role": entry.role}
    attributes: dict[str, Any] = {OURS: ours} | ({STACK: list(shape)} if is_column else {})
    if _are_text(values) and (is_column or file.kind == "h5"):
        return np.array(values, object).reshape(shape), attributes | ({} if shape else {TEXT: True})
    kinds = set(map(type, values))
    if file.kind == "h5" and len(kinds) == 1 and kinds <= _NUMBERS.keys():
        numbers = np.array(values)
        if numbers.dtype == _NUMBERS[kinds.pop()]:
            return numbers.reshape(shape), attributes
    data, ours["tuples"] = nest(values, shape) if shape else values[0], []
    if is_json(data, (), ours["tuples"]):
        encoding, payload = "json", json.dumps(data).encode()
    elif not file.allow_pickle:
        raise EntryError("Its value needs a pickle. Open the file with allow_pickle=True.")
    else:
        encoding, payload = "pickle", pickled(data)
    return np.frombuffer(payload, np.uint8), attributes | {ENCODED: {"encoding": encoding}}


def put(file: File, group: Any, name: str, data: Any, attributes: dict[str, Any]) -> None:
    """Add the result of `prepared` to a group."""
    dtype = str if data.dtype == object else data.dtype
    array = file.create(group, name, data.shape, dtype, attributes, plain=True)
    array[...] = data if dtype is str else data.view(array.dtype)


class _Items(LazyItems):
    """Stands for the list of a column during one operation, and reads the parts that are used."""

    def __init__(self, read: Callable[[int, int], list[Any]], size: int, block: int) -> None:
        self._read, self._size, self._block = read, size, block
        self._blocks: dict[int, list[Any]] = {}

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return self._read(*place.indices(self._size)[:2])
        start = place - place % self._block
        if start not in self._blocks:
            self._blocks[start] = self._read(start, min(start + self._block, self._size))
        return self._blocks[start][place - start]


class ValueStore(SharedStore):
    """The values of one entry, which are read from the file whenever they are needed.

    Attributes:
        shape: The batch size that they cover.
        replace: Stores an entry in place of this one, and has it `attach` to the new array.
    """

    __slots__ = ("_as_text", "_encoding", "_tuples", "handle", "is_column", "replace", "shape")

    def __init__(self, shape: Shape, replace: Callable[["ValueStore", Store], None]) -> None:
        self.shape, self.replace = shape, replace

    def attach(self, file: File, array: Any) -> None:
        """Take an array as the source."""
        self.handle, attributes = Handle(file, array), array.attrs
        self.is_column = STACK in attributes
        self._encoding = file.attribute(array, ENCODED).get("encoding")
        self._tuples = file.attribute(array, OURS).get("tuples", [])
        self._as_text = array.dtype.kind in "OT" and (STACK in attributes or TEXT in attributes)
        if STACK in attributes:
            self.shape = tuple([int(size) for size in attributes[STACK]])
            if self._encoding is None and self.handle.shape[: len(self.shape)] != self.shape:
                raise ValueError(f"it lacks a value for each row of {list(self.shape)}")

    def _decoded(self) -> Any:
        handle = self.handle
        if self._encoding == "pickle" and not handle.file.allow_pickle:
            raise StoreError(
                f"{handle.name} in {handle.file} is a pickle, and loading one can run any code. "
                "If you trust the file, pass allow_pickle=True."
            )
        with handle.file.reading(handle.name):
            payload = handle.read(()).tobytes()
            if self._encoding == "pickle":
                return pickle.loads(payload)
            return with_tuples(json.loads(payload), self._tuples)

    def _listed(self, array: Any) -> list[Any]:
        """Return the rows of an array as Python values."""
        if array.ndim > 1 or array.dtype.kind in "VMm":
            return list(array)
        values: list[Any] = array.tolist()
        if not self._as_text:
            return values
        with self.handle.file.reading(self.handle.name):
            return [value.decode() if type(value) is bytes else value for value in values]

    def _flat(self) -> Window:
        return Window(self.handle, packed((self.size,)), len(self.shape))

    def _read(self, start: int, stop: int) -> list[Any]:
        if self._encoding is None:
            return self._listed(self._flat().read(narrow((self.size,), 0, slice(start, stop))))
        with self.handle.file.reading(self.handle.name):
            items = unnest([self._decoded()], self.shape)
            if items is None:
                raise ValueError(f"it lacks a value for each row of {list(self.shape)}")
        return items[start:stop]

    @property
    def size(self) -> int:  # type: ignore[override]
        return numel(self.shape)

    @property
    def value(self) -> Any:
        if self.is_column:
            return None
        if self._encoding is not None:
            return self._decoded()
        return self._listed(self.handle.read(())[None])[0]

    @property
    def items(self) -> Any:  # type: ignore[override]
        block = _BLOCK if self._encoding is None else self.size
        return _Items(self._read, self.size, block) if self.is_column else None

    def current(self) -> Store:
        return Store(self.size, self.value, self._read(0, self.size) if self.is_column else None)

    def check(self, new: Store, value: NonTensor) -> None:
        self.handle.file.check(write=True)
        prepared(self.handle.file, value)

    def publish(self, new: Store) -> None:
        self.replace(self, new)

    def _takes_in_place(self, value: NonTensor) -> bool:
        is_text = self.handle.dtype.kind in "OT" and self.handle.shape == self.shape
        return self.is_column and is_text and _are_text(value.flat())

    def check_write(self, entry: NonTensor, index: Index, value: NonTensor) -> None:
        self.handle.file.check(write=True)
        if not self._takes_in_place(value):
            super().check_write(entry, index, value)

    def write(self, entry: NonTensor, index: Index, value: NonTensor) -> None:
        if self._takes_in_place(value):
            rows = pick_rows((self.size,), np.array(entry.places(index), np.int64))
            self._flat().write(rows, np.array(value.flat(), object))
        else:
            super().write(entry, index, value)
