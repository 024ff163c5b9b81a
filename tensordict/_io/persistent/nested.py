"""Nested tensors that stay in HDF5 or zarr, which are read and written a few rows at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensordict._core.indices import to_index
from tensordict._core.node import Node
from tensordict._entries.facts import Facts
from tensordict._entries.on_disk import OnDisk, PartsOnDisk
from tensordict._entries.part_stores import Store
from tensordict._entries.parts import Parts, head_of
from tensordict._entries.ragged import Ragged
from tensordict._entries.schema import DescribeWalk, Item, Nested
from tensordict._entries.stored_parts import check_rows
from tensordict._entries.walks import FillWalk, ShardWalk, WriteWalk
from tensordict._io.persistent.arrays import Dataset, Handle, Window
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._plan.dims import numel
from tensordict._plan.index import Index, pick_rows, whole
from tensordict._plan.shape import Plan
from tensordict._plan.strides import Layout, packed
from tensordict._typing import SCALAR_TYPES, Array, Path, Shape


class Table:
    """The shapes or the offsets of a nested tensor's parts, read from the file when indexed."""

    def __init__(self, handle: Handle) -> None:
        self._window, self.shape = Window(handle), handle.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        return self._window.read(to_index(self.shape, index))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self[:]


class FileParts(Parts):
    """The parts (rows) of a nested tensor in a file. `run` and `take` read some into memory.

    `values` is empty, and only supplies the dtype and the trailing dimensions. Unlike ordinary
    `Parts`, this class has no `sizes` or `offsets` in memory.
    """

    __slots__ = ("handle",)

    def __init__(self, handle: Handle, like: Array, dims: Shape) -> None:
        self.handle, self.dims, self.head = handle, dims, head_of(dims)
        self.values = like.reshape(0, *dims[self.head :])

    def run(self, start: int, stop: int) -> Parts:
        return self.take(np.arange(start, stop))

    def window(self, number: int) -> Window:
        """Return one part as a view of the file."""
        raise NotImplementedError

    def write(self, ids: Array, values: Array) -> None:
        """Write the concatenated `values` of the parts `ids`, which are distinct and sorted."""
        raise NotImplementedError

    def buffer(self, start: int, stop: int) -> tuple[Window, Array, Array] | None:
        """Return a view of consecutive parts with their sizes and offsets, if supported."""
        return None


class PackedParts(FileParts):
    """Parts in our own layout: one array of values, and tables of shapes and offsets."""

    __slots__ = ("_offsets", "_sizes")

    def __init__(self, handle: Handle, like: Array, item: Nested) -> None:
        super().__init__(handle, like, item.dims)
        self._sizes, self._offsets = item.sizes, item.offsets

    def _bounds(self, ids: Array) -> tuple[Array, Array, Array]:
        """Return the sizes of some parts, and where they start and stop in the buffer."""
        sizes, handle = self._sizes[ids], self.handle
        starts, stops = self._offsets[np.concatenate([ids, ids + 1])].reshape(2, len(ids))
        where = f"{handle.name} in {handle.file}"
        check_rows(sizes, starts, stops, self.dims, handle.shape[0], where)
        return sizes, starts, stops

    def sizes_of(self, ids: Array) -> Array:
        return self._bounds(ids.ravel())[0].reshape(*ids.shape, len(self.dims))

    def _indices(self, starts: Array, stops: Array) -> list[Any]:
        """Return the indices that cover increasing runs of the buffer's rows."""
        starts, stops = starts[stops > starts], stops[stops > starts]
        if not len(starts):
            return []
        gaps = starts[1:] != stops[:-1]
        return self.handle.file.indices_for(starts[np.r_[True, gaps]], stops[np.r_[gaps, True]])

    def take(self, ids: Array) -> Parts:
        distinct, inverse = np.unique(ids, return_inverse=True)
        sizes, starts, stops = self._bounds(distinct)
        blocks = [self.handle.read((index,)) for index in self._indices(starts, stops)]
        blocks = [block.view(self.values.dtype) for block in blocks] or [self.values]
        parts = Parts(blocks[0] if len(blocks) == 1 else np.concatenate(blocks), sizes, self.dims)
        return parts if np.array_equal(ids, distinct) else parts.take(inverse)

    def _rows(self, start: int, shape: Shape) -> Window:
        return Window(self.handle, Layout(shape, packed(shape).strides, start), 1)

    def window(self, number: int) -> Window:
        sizes, starts, _ = self._bounds(np.array([number]))
        return self._rows(int(starts[0]), tuple(sizes[0, : self.head].tolist()))

    def write(self, ids: Array, values: Array) -> None:
        values, at = values.view(self.handle.dtype), 0
        for index in self._indices(*self._bounds(ids)[1:]):
            count = index.stop - index.start if isinstance(index, slice) else len(index)
            self.handle.write((index,), values[at : at + count])
            at += count

    def buffer(self, start: int, stop: int) -> tuple[Window, Array, Array]:
        sizes, starts, stops = self._bounds(np.arange(start, stop))
        offsets = np.append(starts[0], stops) - starts[0]
        return self._rows(int(starts[0]), (int(offsets[-1]),)), sizes, offsets


class VectorParts(FileParts):
    """An HDF5 array of variable-length vectors. A vector's length is known only by reading it."""

    __slots__ = ("_count", "_flat")

    def __init__(self, handle: Handle, like: Array) -> None:
        super().__init__(handle, like, (-1,))
        self._count = numel(handle.shape)
        self._flat = Window(handle, packed((self._count,)), len(handle.shape))

    def sizes_of(self, ids: Array) -> Array:
        return self.take(ids.ravel()).sizes.reshape(*ids.shape, 1)

    def take(self, ids: Array) -> Parts:
        vectors = self._flat.read(pick_rows((self._count,), ids))
        sizes = np.array([len(vector) for vector in vectors], np.int64).reshape(-1, 1)
        values = np.concatenate([self.values, *vectors], dtype=self.values.dtype, casting="unsafe")
        return Parts(values, sizes, self.dims)

    def window(self, number: int) -> Window:
        return Window(_Vector(self, number))

    def write(self, ids: Array, values: Array) -> None:
        vectors = self.take(ids).with_values(values).arrays()
        for number, vector in zip(ids.tolist(), vectors):
            if len(vector):
                place = tuple(map(int, np.unravel_index(number, self.handle.shape)))
                self.handle.write_element(place, np.array(vector))


class _Vector(Handle):
    """One element of `VectorParts`, as an array of its own."""

    def __init__(self, parts: VectorParts, number: int) -> None:
        self._parts, self._ids = parts, np.array([number])
        self.file, self.name, self.dtype = parts.handle.file, parts.handle.name, parts.values.dtype
        self.shape = self.read(()).shape

    def read(self, items: tuple[Any, ...]) -> Array:
        return self._parts.take(self._ids).values[items]

    def write(self, items: tuple[Any, ...], value: Array) -> None:
        vector = self.read(())
        vector[items] = value
        self._parts.write(self._ids, vector)


class NestedDataset(PartsOnDisk):
    """A nested tensor whose `source` is a view of `FileParts`."""

    __slots__ = ()

    @classmethod
    def of(cls, item: Nested, values: Dataset) -> "NestedDataset":
        """Return the entry for a schema item. An item without `sizes` is an array of vectors."""
        handle, like = values.source.handle, values.like()
        parts = VectorParts(handle, like) if item.sizes is None else PackedParts(handle, like, item)
        store = Store(parts, is_shared=True)
        source = Ragged._public_class._over(store, packed(item.shape), item.native)
        return cls(source, values.backend, values.device)

    @property
    def _stored_parts(self) -> Any:
        return self.source._store.parts

    def _dataset(self, window: Window) -> Dataset:
        return Dataset(window, self.like().reshape(0), self.backend, self.device)

    def _mapped_arrays(self) -> list[Array]:
        return []

    def read(self, index: Index) -> Any:
        result = self.source._planned(index)
        is_view = isinstance(result, Ragged) and result._store is self.source._store
        return result._like(result._parts()) if is_view else result

    def view(self, plan: Plan) -> OnDisk | None:
        source = self.source
        layout = source._layout.planned(plan)
        if layout is None:
            return None
        if not layout.shape:
            return self._dataset(self._stored_parts.window(layout.offset))
        view = source._over(source._store, layout, source._native)
        return NestedDataset(view, self.backend, self.device)

    def _planned(self, plan: Plan) -> Any:
        if isinstance(plan, Index):
            return super()._planned(plan)
        view = self.view(plan)
        return self._loaded()._planned(plan) if view is None else view

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Any:
        values = OnDisk._mapped(self, arrays, share)
        if values is self:
            return self
        parts = self._stored_parts
        sizes = parts.sizes_of(self.source._ids().ravel())
        return self.source._like(Parts(values, sizes, parts.dims).with_values(values))

    def _facts(self, facts_of: Callable[[Any], Facts]) -> Facts:
        return Facts(self.shape, f"nested {facts_of(self.like()).dtype}", "disk")

    def _described(self, walk: DescribeWalk, path: Path) -> Item:
        layout, count, found = self.source._layout, numel(self._shape), None
        if count and layout.is_packed():
            found = self._stored_parts.buffer(layout.offset, layout.offset + count)
        if found is None:
            return super()._described(walk, path)
        window, sizes, offsets = found
        buffer, dims = walk.buffer(self._dataset(window)), self._stored_parts.dims
        return Nested(buffer, self._shape, dims, sizes, offsets, self.source._native)

    def _sharded(self, walk: ShardWalk) -> Any:
        return self.read(whole(()))._sharded(walk)

    def _filled(self, walk: FillWalk, path: Path) -> Any:
        return self._converted(self.source._filled(walk, path))

    def _check_write(self, index: Index, value: Any) -> None:
        self._stored_parts.handle.file.check(write=True)
        super()._check_write(index, value)

    def _receive(
        self, value: Any, walk: WriteWalk, holder: Node, path: Path, aligned: bool
    ) -> None:
        try:
            self._stored_parts.handle.file.check(write=True)
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error
        super()._receive(value, walk, holder, path, aligned)

    def _write(self, index: Index, value: Any) -> None:
        parts, ids = self._stored_parts, self.source._selected_ids(index)
        parts.handle.file.check(write=True)
        distinct, last = np.unique(ids[::-1], return_index=True)  # A row's last value wins.
        count = int(parts.sizes_of(distinct)[:, : parts.head].prod(1).sum())
        shape = (count, *parts.values.shape[1:])
        if isinstance(value, SCALAR_TYPES):
            values = np.full(shape, value, parts.values.dtype)
        else:
            values = value._parts().take(len(ids) - 1 - last).values.reshape(shape)
        parts.write(distinct, values)
        parts.handle.file.flush()
