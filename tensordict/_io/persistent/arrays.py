"""HDF5 and zarr arrays as entries, which accept any index and read only the selected elements."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from tensordict._entries.on_disk import OnDisk
from tensordict._entries.rows import check_concrete
from tensordict._io.persistent.files import File
from tensordict._plan.dims import numel
from tensordict._plan.index import Index
from tensordict._plan.shape import Plan
from tensordict._plan.strides import Layout, packed
from tensordict._typing import Array, Path, Shape
from tensordict.backend._base import Backend

_MAX_LIST = 1024  # HDF5's time for a list of rows grows faster than the list's length.
_MAX_WRITE = 16 << 20  # The bytes in one write, which bounds the copy of a broadcast value.


def _as_index(positions: Array) -> Any:
    """Convert increasing positions to a slice if they are evenly spaced."""
    steps = np.diff(positions)
    if steps.size and (steps != steps[0]).any():
        return positions
    return slice(int(positions[0]), int(positions[-1]) + 1, int(steps[0]) if steps.size else 1)


def _boxes(coordinates: list[Array], dim: int = 0) -> Iterator[tuple[tuple[Any, ...], Shape]]:
    """Split distinct, sorted points into rectangular selections that h5py and zarr accept.

    Args:
        coordinates: For each dimension, the coordinate of every point.
        dim: The first dimension along which the points may still be split.

    Yields:
        An index made of slices and at most one list, and the shape that it selects.
    """
    axes = [np.unique(axis) for axis in coordinates]
    items, shape = tuple([_as_index(axis) for axis in axes]), tuple(map(len, axes))
    lists = [len(item) for item in items if not isinstance(item, slice)]
    count = len(coordinates[0])
    if numel(shape) == count and len(lists) <= 1 and sum(lists) <= _MAX_LIST:
        yield items, shape
        return
    while shape[dim] == 1:
        dim += 1
    starts = np.searchsorted(coordinates[dim], axes[dim])
    is_only_long = numel(shape) == count and len(lists) == 1 and shape[dim] > _MAX_LIST
    for start, stop in pairwise([*starts[:: _MAX_LIST if is_only_long else 1], count]):
        yield from _boxes([axis[start:stop] for axis in coordinates], dim)


class Handle:
    """One array in a file, or one field of an array that has a compound dtype.

    Attributes:
        array: The h5py or zarr array.
        fields: The path of field names within a compound element, or empty for the entire element.
        shape: The shape of the array, followed by the shape of any sub-array in its dtype.
        dtype: The NumPy dtype in which the elements are read.
        stamp: The result of `File.stamp` when the array was opened.
        keep_alive: An object that must stay alive as long as the array is used.
    """

    def __init__(self, file: File, array: Any, fields: Path = ()) -> None:
        self.file, self.fields = file, fields
        self.attach(array)

    def attach(self, array: Any) -> None:
        """Read from and write to this h5py or zarr array from here on."""
        self.array, self.name = array, "/".join([array.name, *self.fields])
        self.stamp = self.file.stamp(array)
        self.keep_alive: Any = None
        dtype, self._ndim = array.dtype, len(array.shape)
        self.shape: Shape = tuple(array.shape) + dtype.shape
        for field in self.fields:
            dtype = dtype.base[field]
            self.shape += dtype.shape
        dtype = dtype.base
        self.dtype = dtype.newbyteorder("=") if dtype.byteorder in "<>" else dtype

    def detach(self, content: Array) -> None:
        """Switch to a copy in memory, because the array in the file was removed or changed."""
        self.array, self.fields, self.stamp, self._ndim = content, (), None, content.ndim

    def _elements(self, items: tuple[Any, ...]) -> Any:
        """Read elements at an index. Of a compound type, other fields may be omitted."""
        return self.file.selector(self.array, self.fields[:1])[items] if items else self.array[...]

    def _field_of(self, elements: Array) -> Array:
        for field in self.fields:
            elements = elements[field]
        return elements

    def read(self, items: tuple[Any, ...]) -> Array:
        """Read the elements at an index made of slices and at most one increasing list."""
        ndim = self._ndim
        with self.file.reading(self.name), self.file.guarding_read(self.array):
            found = self._field_of(self._elements(items[:ndim]))
            if len(items) > ndim:
                found = found[(slice(None),) * ndim + items[ndim:]]
            return np.asarray(found, self.dtype, order="C")

    def write(self, items: tuple[Any, ...], value: Array) -> None:
        """Write the elements at an index of the form that `read` accepts."""
        ndim = self._ndim
        is_part = bool(self.fields) or len(items) > ndim
        with self.file.guarding_write(self.array, None if is_part else items):
            if is_part:
                elements = np.array(self._elements(items[:ndim]))
                self._field_of(elements)[(slice(None),) * ndim + items[ndim:]] = value
                items, value = items[:ndim], elements
            if items:
                self.file.selector(self.array)[items] = value
            else:
                self.array[...] = value

    def write_element(self, place: Shape, value: Array) -> None:
        """Write one variable-length vector. h5py mistakes several equally long ones for 2-D."""
        if self.fields:
            cell = np.empty((1,) * len(place), object)
            cell[(0,) * len(place)] = value
            self.write(tuple([slice(at, at + 1) for at in place]), cell)
        else:
            self.array[place] = value


class Window:
    """A strided view of an array in a file.

    `layout` describes the view of the first `depth` dimensions. The remaining dimensions are
    included in full.
    """

    def __init__(self, handle: Handle, layout: Layout | None = None, depth: int = 0) -> None:
        self.handle, self.layout, self.depth = handle, layout or packed(()), depth
        self.shape = self.layout.shape + handle.shape[depth:]

    def _spanning(self, ndim: int) -> "Window":
        """Return the same view with at least `ndim` dimensions in its layout."""
        old = self.layout
        more = self.shape[len(old.shape) : ndim]
        strides = tuple([stride * numel(more) for stride in old.strides]) + packed(more).strides
        layout = Layout(old.shape + more, strides, old.offset * numel(more))
        return Window(self.handle, layout, self.depth + len(more))

    def _sliced(self, index: Index) -> "Window":
        window = self._spanning(len([item for item in index.basic if item is not None]))
        return Window(self.handle, window.layout.index(index.basic), window.depth)

    def planned(self, plan: Plan) -> "Window | None":
        """Return the view that a plan gives, or None if it needs a copy."""
        if isinstance(plan, Index):
            return None if plan.arrays else self._sliced(plan)
        window = self._spanning(plan.ndim)
        layout = window.layout.planned(plan)
        return None if layout is None else Window(self.handle, layout, window.depth)

    def _rows(self) -> range | None:
        """Return the range of rows if the view is exactly some consecutive rows, else None."""
        if not self.depth:
            return range(self.handle.shape[0])
        layout, width = self.layout, numel(self.handle.shape[1 : self.depth])
        count = numel(layout.shape)
        if not layout.is_packed() or layout.offset % width or count % width:
            return None
        return range(layout.offset // width, (layout.offset + count) // width)

    def _points(self, index: Index) -> tuple[Array, Shape]:
        """Return the flat positions that an array index selects, and the shape they refer to."""
        at, stop = index.at, index.at + len(index.arrays)
        least = 0 if self.depth else len(self.layout.shape) + 1
        window = self._spanning(max(stop, len(index.order or ()), least))
        points = window.layout.permute(index.order or ()).picked(at, index.arrays)
        return points.ravel(), self.handle.shape[: window.depth]

    def read(self, index: Index) -> Array:
        """Return the elements at a concrete index."""
        handle, shape, window = self.handle, index._shape_for(self.shape), self._sliced(index)
        if 0 in shape:
            return np.empty(shape, handle.dtype)
        if not handle.shape:
            return np.broadcast_to(handle.read(()), shape).copy()
        rows = None if index.arrays else window._rows()
        if rows is not None:
            return handle.read((slice(rows.start, rows.stop),)).reshape(shape)
        points, lead = window._points(index)
        distinct, inverse = np.unique(points, return_inverse=True)
        blocks = [
            handle.read(items).reshape(numel(box), *handle.shape[len(lead) :])
            for items, box in _boxes(list(np.unravel_index(distinct, lead)))
        ]
        return np.concatenate(blocks)[inverse].reshape(shape)

    def write(self, index: Index, value: Array) -> None:
        """Write a value, broadcast to the selection. A repeated row gets its last value."""
        handle, shape, window = self.handle, index._shape_for(self.shape), self._sliced(index)
        if 0 in shape:
            return
        value = np.broadcast_to(value, shape)
        rows = None if index.arrays or not handle.shape else window._rows()
        if not handle.shape:
            handle.write((), value.reshape(-1)[-1:].reshape(()))
        elif rows is not None:
            value = value.reshape(len(rows), *handle.shape[1:])
            step = max(_MAX_WRITE // value[:1].nbytes, 1)
            for at in range(0, len(rows), step):
                block = np.array(value[at : at + step])
                handle.write((slice(rows[at], rows[at] + len(block)),), block)
        else:
            points, lead = window._points(index)
            distinct, last = np.unique(points[::-1], return_index=True)
            tail, at = handle.shape[len(lead) :], 0
            value = value.reshape(len(points), *tail)[::-1][last]
            for items, box in _boxes(list(np.unravel_index(distinct, lead))):
                handle.write(items, value[at : at + numel(box)].reshape(box + tail))
                at += numel(box)
        handle.file.flush()


class Dataset(OnDisk):
    """An entry for a numeric array in a file.

    `like` is an empty array with the entry's dtype. The file stores a dtype that NumPy lacks, such
    as bfloat16, as unsigned integers.
    """

    __slots__ = ("_like",)

    source: Window

    def __init__(self, source: Window, like: Array, backend: Backend, device: Any) -> None:
        super().__init__(source, backend, device)
        self._like = like

    def like(self) -> Array:
        return self._like

    @property
    def _gives_copy_of_store(self) -> bool:
        return self.source.handle.file.writable

    def read(self, index: Index) -> Any:
        return self.source.read(index).view(self._like.dtype)

    def _converted(self, host: Any) -> Any:
        return self.backend.from_numpy(host, self.device, None)  # `host` is already a fresh copy.

    def view(self, plan: Plan) -> OnDisk | None:
        window = self.source.planned(plan)
        return None if window is None else Dataset(window, self._like, self.backend, self.device)

    def _check_write(self, index: Index, value: Any) -> None:
        check_concrete(index, "An entry on disk")
        self.source.handle.file.check(write=True)

    def _write(self, index: Index, value: Any) -> None:
        self.source.handle.file.check(write=True)
        self.source.write(index, np.asarray(value, self._like.dtype).view(self.source.handle.dtype))
