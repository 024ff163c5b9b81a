"""Non-tensor data in HDF5 and zarr, stored as strings, numbers, JSON or a pickle."""

import json
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensordict._core.schema import describe
from tensordict._entries.non_tensor import NonTensor, Store
from tensordict._entries.schema import Objects
from tensordict._entries.shared import SharedStore
from tensordict._entries.values import LazyItems, nest, taken, unnest
from tensordict._errors import EntryError, StoreError
from tensordict._io.persistent.arrays import Handle, Window
from tensordict._io.persistent.cells import are_text, cells_for, is_encoded_text, values_of
from tensordict._io.persistent.files import File
from tensordict._io.persistent.layout import ENCODED, STACK, TEXT
from tensordict._io.serialize import is_json, pickled, with_tuples
from tensordict._io.store.names import OURS
from tensordict._plan.dims import numel
from tensordict._plan.index import Index, narrow, pick_rows
from tensordict._plan.strides import packed
from tensordict._typing import Array, Shape

_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}


def prepared(file: File, item: Objects) -> tuple[Any, dict[str, Any]]:
    """Encode non-tensor data as the array to store, and return it with its attributes."""
    # Store a stack of equal values as a column too, so that single rows can be written later.
    entry = NonTensor(item.store, packed(item.shape), item.role)
    is_column = not entry.is_single and 0 not in item.shape
    values = entry.flat() if is_column else [entry.first()]
    shape = item.shape if is_column else ()
    ours: dict[str, Any] = {"role": item.role}
    attributes: dict[str, Any] = {OURS: ours}
    if is_column:
        attributes[STACK] = list(shape)
    if are_text(values) and (is_column or file.kind == "h5"):
        if not shape:
            attributes[TEXT] = True
        return np.array(values, object).reshape(shape), attributes
    kinds = set(map(type, values))
    if file.kind == "h5" and len(kinds) == 1 and kinds <= _NUMBERS.keys():
        numbers = np.array(values)
        if numbers.dtype == _NUMBERS[kinds.pop()]:
            return numbers.reshape(shape), attributes
    data = nest(values, shape) if shape else values[0]
    ours["tuples"] = []  # `is_json` adds the positions of tuples, which JSON stores as lists.
    if is_json(data, (), ours["tuples"]):
        encoding, payload = "json", json.dumps(data).encode()
    elif not file.allow_pickle:
        raise EntryError(
            "The value is not JSON-serializable, so it can be stored only as a pickle. Open the "
            "file with allow_pickle=True."
        )
    else:
        encoding, payload = "pickle", pickled(data)
    return np.frombuffer(payload, np.uint8), attributes | {ENCODED: {"encoding": encoding}}


def put(file: File, group: Any, name: str, data: Any, attributes: dict[str, Any]) -> None:
    """Add the result of `prepared` to a group."""
    dtype = str if data.dtype == object else data.dtype
    array = file.create(group, name, data.shape, dtype, attributes, None)
    array[...] = data if dtype is str else data.view(array.dtype)


class _Items(LazyItems):
    """A list-like view of a column, which reads values from the file when they are accessed."""

    def __init__(self, read: Callable[[slice | Array], list[Any]], size: int) -> None:
        self._read, self._size = read, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return self._read(place)
        return self._read(slice(place, place + 1))[0]

    def take(self, places: Any) -> list[Any]:
        return self._read(np.asarray(places, np.int64))


class ValueStore(SharedStore):
    """The values of one non-tensor entry, which are read from the file on each access.

    Args:
        handle: The array that holds the values.
        group: The h5py or zarr group that holds the array.
        shape: The batch size of the entry. The array's attributes override it.
        is_column: Whether the array has one value for each row. Its attributes override this too.

    Attributes:
        replace: Stores new values in place of this entry, and returns the new array. It is None for
            a field of a compound dtype, which cannot be replaced.
    """

    __slots__ = (
        "_encoding",
        "_group",
        "_is_text",
        "_tuples",
        "handle",
        "is_column",
        "replace",
        "shape",
    )

    def __init__(self, handle: Handle, group: Any, shape: Shape, is_column: bool = False) -> None:
        self.handle, self._group, self.shape, self.is_column = handle, group, shape, is_column
        self.replace: Callable[[ValueStore, Store], Any] | None = None
        self._read_attributes()

    def _read_attributes(self) -> None:
        handle = self.handle
        file, attributes = handle.file, handle.array.attrs
        self._encoding = file.attribute(handle.array, ENCODED).get("encoding")
        self._tuples = file.attribute(handle.array, OURS).get("tuples", [])
        is_marked = handle.dtype.kind in "OT" and (STACK in attributes or TEXT in attributes)
        self._is_text = is_marked or is_encoded_text(handle.dtype)
        if STACK in attributes:
            self.is_column, self.shape = True, tuple([int(size) for size in attributes[STACK]])
            if self._encoding is None and handle.shape[: len(self.shape)] != self.shape:
                raise ValueError(f"it lacks a value for each row of {list(self.shape)}")
        elif self._encoding is not None or not handle.shape:
            self.is_column = False

    def _attach(self, array: Any) -> None:
        self.handle.attach(array)
        self._read_attributes()

    @property
    def _has_cells(self) -> bool:
        """Whether each value is one element of the array."""
        return self.is_column and self._encoding is None and self.handle.shape == self.shape

    @contextmanager
    def _up_to_date(self, exclusive: bool = False) -> Iterator[None]:
        """Lock the group, and reopen the array if another writer has replaced it."""
        handle, file = self.handle, self.handle.file
        with file.guarding_members(self._group, exclusive):
            if handle.stamp is not None:
                may_be_stale = file.stamp(handle.array) != handle.stamp
            else:  # A remote store needs a request to check, so plain reads of a column skip it.
                may_be_stale = file.writable and (exclusive or not self._has_cells)
            if may_be_stale:
                with file.reading(handle.name):
                    if (array := file.reopened(handle.array)) is not handle.array:
                        self._attach(array)
            yield

    def _read_whole(self) -> Any:
        """Read and decode the entire array as one Python value."""
        handle, encoding = self.handle, self._encoding
        if encoding == "pickle" and not handle.file.allow_pickle:
            raise StoreError(
                f"{handle.name} in {handle.file} is a pickle, and loading one can run any code. "
                "If you trust the file, pass allow_pickle=True."
            )
        array = handle.read(())
        with handle.file.reading(handle.name):
            if encoding is None:
                return values_of(array[None], self._is_text)[0]
            if encoding == "pickle":
                return pickle.loads(array.tobytes())
            return with_tuples(json.loads(array.tobytes()), self._tuples)

    def _flat(self) -> Window:
        return Window(self.handle, packed((self.size,)), len(self.shape))

    def _read(self, rows: slice | Array) -> list[Any]:
        """Return the values at a slice, or at a vector of positions."""
        with self._up_to_date():
            if self._encoding is None:
                shape = (self.size,)
                index = narrow(shape, 0, rows) if type(rows) is slice else pick_rows(shape, rows)
                return values_of(self._flat().read(index), self._is_text)
            with self.handle.file.reading(self.handle.name):
                items = unnest([self._read_whole()], self.shape)
                if items is None:
                    raise ValueError(f"it lacks a value for each row of {list(self.shape)}")
        return items[rows] if type(rows) is slice else taken(items, rows)

    @property
    def size(self) -> int:  # type: ignore[override]
        return numel(self.shape)

    @property
    def items(self) -> Any:  # type: ignore[override]
        if not self.is_column:  # Another writer may have turned the value into a column.
            with self._up_to_date():
                if not self.is_column:
                    return None
        return _Items(self._read, self.size)

    def snapshot(self) -> Store:
        if not self.is_column:
            with self._up_to_date():
                if not self.is_column:
                    return Store(self.size, self._read_whole(), None)
        return Store(self.size, None, _Items(self._read, self.size))

    def current(self) -> Store:
        with self._up_to_date():
            if self.is_column:
                return Store(self.size, None, self._read(slice(None)))
            return Store(self.size, self._read_whole(), None)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._up_to_date(exclusive=True):
            yield

    def check(self, new: Store, value: NonTensor) -> None:
        self.handle.file.check(write=True)
        if self.replace is None:
            raise EntryError(
                f"The value does not fit the dtype {self.handle.dtype}, and a field of a compound "
                "type cannot change its dtype. Write a value that fits, or replace the entire "
                "compound entry with set()."
            )
        item: Any = describe(value).schema
        prepared(self.handle.file, item)  # This raises if the value cannot be stored.

    def publish(self, new: Store) -> None:
        assert self.replace is not None
        self._attach(self.replace(self, new))

    def _cells(self, value: NonTensor) -> Array | None:
        """Convert values to elements of the existing array, or return None if they do not fit."""
        if not self._has_cells:
            return None
        return cells_for(value.flat(), self.handle.dtype, self._is_text)

    def check_write(self, entry: NonTensor, index: Index, value: NonTensor) -> None:
        self.handle.file.check(write=True)
        if self._cells(value) is None:
            super().check_write(entry, index, value)

    def write(self, entry: NonTensor, index: Index, value: NonTensor) -> None:
        with self.locked():
            cells = self._cells(value)
            if cells is None:
                super().write(entry, index, value)
            else:
                rows = pick_rows((self.size,), np.array(entry.places(index), np.int64))
                self._flat().write(rows, cells)
