"""An array of any shape for each element of the batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from tensordict._entries.base import (
    Entry,
    Targets,
    different_kinds,
    mixed_backends,
    writes_to_store,
)
from tensordict._entries.facts import Facts
from tensordict._entries.lists import is_number, numeric_shape
from tensordict._entries.part_stores import GivenStore, Store, store_of
from tensordict._entries.parts import Parts, head_of
from tensordict._entries.rows import Rows, check_concrete
from tensordict._entries.schema import DescribeWalk, Nested
from tensordict._entries.traced_parts import TracedParts
from tensordict._entries.walks import CompareWalk, ExportWalk, FillWalk, MapWalk, WriteWalk, ZipWalk
from tensordict._errors import EntryError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key, show
from tensordict._plan.dims import numel
from tensordict._plan.index import Index, pick_rows, whole
from tensordict._plan.shape import Plan, Recompute
from tensordict._plan.strides import Layout, packed
from tensordict._typing import SCALAR_TYPES, Array, Path, Scalar, Shape
from tensordict.backend._casts import cast_like, dtype_of, promoted
from tensordict.backend._dtypes import fit_scalar
from tensordict.backend._registry import backend_of, find_backend, host_backend
from tensordict.backend._transfer import convert, with_rank

if TYPE_CHECKING:
    from tensordict._containers.nested import NestedTensor
    from tensordict._core.node import Node

_WHAT = "A nested tensor"


class Ragged(Rows):
    """A strided view of packed parts. `NestedTensor` adds the public methods.

    A *part* is the array of one element of the batch. Messages for users call it a row.

    Attributes:
        _public_class: `NestedTensor`, whose module sets it. What a container holds has this class.
        _native: The framework's own layout that users gave this entry in, and get it back in.
    """

    __slots__ = ("_native", "_store")

    if TYPE_CHECKING:  # `typing.get_type_hints` could not resolve these names.
        _public_class: ClassVar[type[NestedTensor]]

    _store: Store
    _native: str | None
    _kind_name = "a nested tensor"
    _takes_numbers = True
    _acts_as_array = True

    @classmethod
    def _over(cls, store: Store, layout: Layout, native: str | None) -> Self:
        entry = object.__new__(cls)
        entry._store, entry._layout, entry._native, entry._shape = (
            store,
            layout,
            native,
            layout.shape,
        )
        return entry

    @classmethod
    def _of(cls, parts: Parts, shape: Shape, native: str | None = None) -> Self:
        """Make an entry that takes over `parts`, in row-major order."""
        return cls._over(store_of(parts), packed(shape), native)

    @classmethod
    def _of_native(cls, value: Any) -> Self:
        """Make an entry of a framework's own nested tensor."""
        store = GivenStore(value)
        return cls._over(store, packed((len(store.parts.sizes),)), store.layout)

    @property
    def _is_shared(self) -> bool:
        return self._store.is_shared

    @property
    def _gives_copy_of_store(self) -> bool:
        return writes_to_store(self._store.parts.values)  # `+=` makes a new nested tensor.

    def _mapped_arrays(self) -> list[Array]:
        return [self._store.parts.values]

    def _like(self, parts: Parts, shape: Shape | None = None) -> Self:
        return self._of(parts, self._shape if shape is None else shape, self._native)

    def _is_whole(self, parts: Parts) -> bool:
        """Tell whether the entry has all the `parts` of its store, in their order."""
        return numel(self._shape) == parts.count and self._layout.is_packed()

    def _leaves(self) -> list[Array] | None:
        """Return the buffer and the offsets, if the entry has its lengths as data."""
        leaves = self._store.leaves()
        if leaves is None or not self._layout.is_packed():
            return None
        # A transform may have put placeholders there.
        count = getattr(leaves[1], "shape", None)
        return leaves if count in (None, (numel(self._shape) + 1,)) else None

    def _with_values(self, values: Array) -> Self:
        """Return parts of the same lengths, in a buffer with the rows of one of `_arrays`."""
        if self._leaves() is not None or self._is_whole(self._store.parts):
            return self._over(self._store.with_values(values), packed(self._shape), self._native)
        parts = self._store.parts
        own = Parts(values, parts.sizes_of(self._ids().ravel()), parts.dims)
        return self._like(own.with_values(values))

    def _of_rows(self, rows: Array, sizes: Array, dims: Shape) -> Any:
        """Return parts of new shapes as a nested tensor, or as an array if no dim is ragged.

        Args:
            rows: The parts back to back, with their leading dimensions merged.
            sizes: A NumPy table of the sizes of those dimensions in each part.
            dims: The same for all parts, with -1 for a ragged dimension.
        """
        if -1 not in dims:
            return self._by_row(rows, dims)
        head = head_of(dims)
        parts = Parts(rows, sizes[:, :head], dims[:head])
        if head < len(dims):
            (rows,) = backend_of(rows).reshape([rows], 1, (int(parts.offsets[-1]), *dims[head:]))
        return self._like(parts.with_values(rows))

    def _by_row(self, array: Array, block: Shape = ()) -> Array:
        """Split the first dimension of an array into the entry's rows, each of shape `block`."""
        shape = self._shape + block
        return array if len(shape) == 1 else backend_of(array).reshape([array], 1, shape)[0]

    def _row_name(self, place: int) -> str:
        """Return what a message calls the row at a position of the row-major order."""
        index = [int(each) for each in np.unravel_index(place, self._shape)]
        return str(index[0] if len(index) == 1 else tuple(index))

    def _ids(self) -> Array:
        """Return the position in the store of each element."""
        return self._layout.places()

    def _parts(self) -> Parts:
        """Return the parts in row-major order: a view if they are consecutive, else a copy."""
        layout, count = self._layout, numel(self._shape)
        if not count or layout.is_packed():
            start = layout.offset if count else 0
            return self._store.parts.run(start, start + count)
        return self._store.parts.take(self._ids().ravel())

    def _selected_ids(self, index: Index) -> Array:
        return self._layout.places(index).ravel()

    def _selection(self, index: Index) -> Parts:
        """Return a copy of the parts at a concrete index."""
        return self._store.parts.take(self._selected_ids(index))

    @property
    def _data(self) -> dict[str, Any]:  # type: ignore[override]
        return {"values": self._parts().operand()}

    def _has_arrays(self) -> bool:
        return True

    def _models(self, found: list[Array]) -> list[Array]:
        found.append(self._store.buffer)
        return found

    def _arrays(self, found: list[Array], spare: bool = False) -> list[Array]:
        is_all = spare and self._leaves() is not None
        found.append(self._store.buffer if is_all else self._parts().operand())
        return found

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Self:
        values = next(arrays)
        return self if share and values is self._store.buffer else self._with_values(values)

    def _may_leave(self, view: Any) -> bool:
        return not isinstance(view, Entry) and not self._is_shared

    def _walked(self, walk: MapWalk) -> Any:
        result = self._planned(walk.plan)
        if self._may_leave(result):
            walk.met_parts = True
        return result

    def _planned(self, plan: Plan) -> Any:
        if isinstance(plan, Recompute):
            return plan.for_ragged(self)
        layout = self._layout.planned(plan)
        if layout is not None:
            result = self._over(self._store, layout, self._native)
        else:
            if isinstance(plan, Index):
                check_concrete(plan, _WHAT)
                ids = self._layout.places(plan)
            else:
                (ids,) = plan._run(host_backend(), [self._ids()])
            result = self._like(self._store.parts.take(ids.ravel()), ids.shape)
        return result if result._shape else result._parts().arrays()[0]

    def _array_shape(self) -> Shape:
        return self._shape + self._store.parts.dims

    def _as_value(self, holder: "Node") -> Any:
        return as_native(self)

    def _exported(self, walk: ExportWalk, path: Path) -> Any:
        public: Any = self
        if walk.arrays == "numpy":
            return public.to_backend(host_backend().name)
        return public.tolist() if walk.arrays else as_native(self)

    def _facts(self, facts_of: Callable[[Any], Facts]) -> Facts:
        parts, count = self._store.parts, numel(self._shape)
        if count and self._layout.is_packed():  # Read two offsets, however large the store is.
            start = self._layout.offset
            rows = parts.offsets[start + count] - parts.offsets[start]
        else:
            ids = self._ids().ravel()
            rows = (parts.offsets[ids + 1] - parts.offsets[ids]).sum()
        buffer = facts_of(parts.values)
        size = buffer.size and buffer.size * int(rows) // buffer.shape[0]
        return Facts(self._array_shape(), f"nested {buffer.dtype}", buffer.device, size)

    def _summary(self, describe: Callable[[Any], str]) -> str:
        return f"nested {dtype_of(self._store.parts.values)}{list(self._array_shape())}"

    def _described(self, walk: DescribeWalk, path: Path) -> Nested:
        parts = self._parts()
        tables = (parts.dims, parts.sizes, parts.offsets)
        return Nested(walk.buffer(parts.values), self._shape, *tables, self._native)

    def _filled(self, walk: FillWalk, path: Path) -> Self:
        """Return empty parts."""
        parts, shape = self._store.parts, walk.shape_for(self._shape)
        sizes = np.tile(np.maximum(parts.dims, 0), (numel(shape), 1))
        backend, no_rows = backend_of(parts.values), (0, *parts.values.shape[1:])
        (values,) = backend.full([parts.values], [no_rows], [0])
        return self._like(Parts(values, sizes, parts.dims), shape)

    def _pair(self, other: Any, walk: ZipWalk, holder: "Node", ndim: int, path: Path) -> None:
        if not isinstance(other, Entry) and not walk.batched:
            walk.arrays(self._parts().operand(), self._repeated(other, path), 1, path)
        elif not isinstance(other, Ragged):
            raise different_kinds(path, self, other)
        elif walk.batched:
            walk.objects(holder, self, other, path)
        else:
            ours, theirs = matching_values(self._parts(), other._parts(), path)
            walk.arrays(ours, theirs, 1, path)

    def _check_same(self, other: Any, walk: CompareWalk, path: Path) -> None:
        ours, theirs = self._parts(), other._parts()
        walk.same("parts of the shapes", ours.sizes.tolist(), theirs.sizes.tolist(), path)
        everywhere = (-1,) * len(ours.dims)
        walk.arrays(ours.with_dims(everywhere).values, theirs.with_dims(everywhere).values, path)

    def _chosen(self, other: Self, mask_for: Callable[[Shape], Array], path: Path) -> Self:
        picks = mask_for(self._shape)
        both = self._joined(self._joinable([self, other], len(self._shape), path), 0, True)
        return self._like(both._parts().take(np.arange(picks.size) + picks.size * ~picks.ravel()))

    def _is_laid_out_like(self, other: "Ragged") -> bool:
        """Tell whether the buffers of the two entries' `_parts` have one dtype and one layout."""
        ours, theirs = self._store.parts, other._store.parts
        if (self._shape, ours.dims) != (other._shape, theirs.dims):
            return False
        is_alike = dtype_of(ours.values) == dtype_of(theirs.values)
        return is_alike and np.array_equal(ours.sizes[self._ids()], theirs.sizes[other._ids()])

    def _joinable(self, members: list[Any], ndim: int, path: Path) -> list[Any]:
        buffers = [member._store.parts.values for member in members]
        if len({backend_of(buffer).name for buffer in buffers}) > 1:
            raise mixed_backends(path, buffers)
        return members

    def _joined(self, members: list[Any], dim: int, stack: bool) -> Self:
        ids, start = [], 0
        for member in members:
            ids.append(np.arange(start, start + numel(member._shape)).reshape(member._shape))
            start += numel(member._shape)
        order = np.stack(ids, dim) if stack else np.concatenate(ids, dim)
        parts = Parts.joined([member._parts() for member in members])
        return self._like(parts.take(order.ravel()) if dim else parts, order.shape)

    def _repeated(self, operand: Array, path: Path) -> Array:
        """Return a dense array with a value for each part, repeated for each row of the buffer."""
        parts, backend, ndim = self._parts(), backend_of(operand), len(self._shape)
        if operand.ndim - ndim >= parts.values.ndim:
            raise ShapeError(
                f"An array of shape {list(operand.shape)} reaches into a ragged dimension of "
                f"{show(path)}. Pass one value for each row, or a nested tensor with the same "
                "row lengths."
            )
        each = backend.broadcast([with_rank(operand, operand.ndim, ndim)], ndim, self._shape)
        (flat,) = backend.reshape(each, ndim, (parts.count,))
        return parts.repeated(flat)

    def _spread(self, operand: Array, found: list[Array], unbatched: Array | None = None) -> None:
        if operand.ndim:
            operand = with_rank(self._repeated(operand, ()), 1, self._store.parts.values.ndim)
        found.append(operand)

    def _locate(self, path: Path, batched: bool) -> Iterator[tuple[Path, Entry, str]]:
        if not batched:
            yield path, self, "values"

    def copy(self) -> Self:
        arrays = self._arrays([], spare=True)
        backend = backend_of(arrays[0])
        return self._with_values((backend.copy(arrays) if backend.mutable else arrays)[0])

    def _collect_targets(self, targets: Targets) -> None:
        values = self._parts().values
        targets.arrays.append(values)
        targets.may_move = True
        is_view = self._layout.is_packed() and backend_of(values).mutable
        if not is_view or self._store.is_fetched or targets.has_views:
            targets.has_copies = True

    def _receive(
        self, value: Any, walk: WriteWalk, holder: "Node", path: Path, aligned: bool
    ) -> None:
        if walk.add:
            raise EntryError(
                f"Cannot add at an index of {show(path)}, which is a nested tensor. "
                "Compute the new rows, and write them with at[index].set()."
            )
        try:
            fitted = self._fit_value(walk.index, value)
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error
        walk.stage_rows(holder, path[-1], fitted)

    def _fit_value(self, index: Index, value: Any) -> Self | Scalar:
        """Return a user's value as a number or as parts of their own for `_write`, or raise."""
        region, like = index._shape_for(self._shape), self._store.parts.values
        backend = backend_of(like)
        if is_number(value):
            self._check_write(index, self)
            return fit_scalar(value.item() if hasattr(value, "item") else value, dtype_of(like))
        parts, shape = _read_parts(value, region)
        if shape != region:
            raise ShapeError(
                f"The value has the batch size {list(shape)}, but the rows to write have "
                f"{list(region)}. Give one array for each row."
            )
        # A copy, because the value may be a view of another entry that is written first.
        values = convert(
            cast_like(parts.values, like), backend, backend.device_of(like), backend.mutable or None
        )
        fitted = self._of(parts.with_values(values), region)
        self._check_write(index, fitted)
        return fitted

    def _check_write(self, index: Index, value: "Ragged") -> None:
        check_concrete(index, _WHAT)
        if self._store.is_fetched:
            raise EntryError(
                "This nested tensor is a copy that was read from disk, so a write would not reach "
                "the file. Write through its container, or into a copy()."
            )
        parts, new = self._store.parts, value._store.parts
        if len(parts.dims) != len(new.dims):
            raise ShapeError(
                f"Each row of the nested tensor has {len(parts.dims)} dimensions, but each row of "
                f"the value has {len(new.dims)}. "
                "Reshape the value, or replace the entry with set()."
            )
        if self._store.leaves() is not None and new.dims != parts.dims:
            raise ShapeError(
                f"The nested tensor has a capacity, so its rows must keep the shape "
                f"{list(parts.dims)}, but the rows of the value have {list(new.dims)}. "
                "Write into the result of with_static_lengths()."
            )
        backend_of(parts.values).check_writable([parts.values])
        if self._is_shared and value is not self:
            sizes = parts.sizes_of(self._selected_ids(index))
            if not np.array_equal(sizes, new.sizes[value._ids().ravel()]):
                raise ShapeError(
                    "The nested tensor is in a file or shared memory, where its rows cannot change "
                    "shape. Write rows of the same shapes, or write into a clone() and save that."
                )

    def _for_donation(self, uses: Mapping[int, int]) -> Self:
        buffer, backend = self._store.buffer, backend_of(self._store.buffer)
        if uses[id(buffer)] < 2 or backend.mutable:
            return self
        own = self._store.with_values(backend.copy([buffer])[0])
        return self._over(own, self._layout, self._native)

    def _overwrite(self, index: Index, value: Any) -> None:
        self._write(index, value, donate=True)

    def _write(self, index: Index, value: Any, donate: bool = False) -> None:
        """Write parts of our dtype: into the buffer if their shapes stay, else into a new one.

        A number fills the parts at the shapes that they have now, which a view may have seen late.
        """
        old = self._store.parts
        if isinstance(value, SCALAR_TYPES):
            new = self._selection(index)
            shape = tuple(new.values.shape)
            new = new.with_values(backend_of(old.values).full([old.values], [shape], [value])[0])
        else:
            new = value._parts() if isinstance(value, Ragged) else Parts.of_dense(value, 0)
        ids = self._selected_ids(index)
        count = len(old.sizes)
        is_in_order = bool((ids[1:] > ids[:-1]).all())
        if not is_in_order:
            distinct, last = np.unique(ids[::-1], return_index=True)
            if len(distinct) < len(ids):  # The last value of a repeated row wins.
                ids, new = distinct, new.take(len(ids) - 1 - last)
        if not np.array_equal(old.sizes_of(ids), new.sizes):
            order = np.arange(count)
            order[ids] = np.arange(len(ids)) + count
            self._store.parts = Parts.joined([old.run(0, count), new]).take(order)
            return
        backend, shape = backend_of(old.values), tuple(old.values.shape)
        is_everything = is_in_order and len(ids) == count
        plan = whole(shape[:1]) if is_everything else pick_rows(shape[:1], old.rows_of(ids))
        (values,) = backend.reshape([new.values], new.values.ndim, plan.shape + shape[1:])
        donate = donate and values is not old.values
        (written,) = backend.write([old.values], plan, [values], donate=donate)
        self._store.parts = old if written is old.values else old.with_values(written)


def pack_parts(arrays: Sequence[Array]) -> Parts:
    """Copy arrays of one backend into a buffer, in the dtype that can hold them all."""
    if len({backend_of(array).name for array in arrays}) > 1:
        raise mixed_backends(("parts",), list(arrays))
    return Parts.of_arrays(promoted(list(arrays)))


def _read_parts(value: Any, region: Shape) -> tuple[Parts, Shape]:
    """Return the parts in a user's value for the rows of `region`, and how they are arranged."""
    if is_native(value):
        value = Ragged._of_native(value)
    if isinstance(value, Ragged):
        return value._parts(), value._shape
    if numeric_shape(value) is not None:
        value = host_backend().from_python(value)
    elif isinstance(value, list) and len(region) == 1:
        rows = [host_backend().from_python(v) if numeric_shape(v) else v for v in value]
        return pack_parts(rows), (len(rows),)
    if isinstance(value, Entry) or find_backend(value) is None or value.ndim <= len(region):
        raise EntryError(
            "To write into a nested tensor, give an array for each row, or one number for all."
        )
    return Parts.of_dense(value, len(region)), tuple(value.shape[: len(region)])


def matching_values(first: Parts, second: Parts, path: Path) -> tuple[Array, Array]:
    """Return the buffers of two nested tensors, whose parts must have the same lengths."""
    if first.is_traced or second.is_traced:
        return first.operand(), TracedParts.of(first).rows_from(TracedParts.of(second))
    head = max(first.head, second.head)
    if first.sizes is not second.sizes and not np.array_equal(
        first.sizes[:, :head], second.sizes[:, :head]
    ):
        raise ShapeError(
            f"The rows of {show(path)} have different shapes in the two operands. "
            "Use nested tensors with the same row lengths, or pad both."
        )
    if first.head == second.head:
        return first.values, second.values
    if not first.has_sizes_of(second):
        raise ShapeError(
            f"The rows of {show(path)} differ in shape between the two operands. "
            "Reshape one operand to match the other."
        )
    backend, shape = backend_of(second.values), tuple(first.values.shape)
    return first.values, backend.reshape([second.values], second.values.ndim, shape)[0]


def is_native(value: Any) -> bool:
    """Tell whether a value is a framework's own nested tensor."""
    return getattr(value, "is_nested", False) is True and not isinstance(value, Entry)


def as_native(entry: Ragged) -> Any:
    """Return an entry in the framework's layout that it came in, if that can hold it."""
    if len(entry._shape) != 1 or entry._native is None:
        return entry
    store: Any = entry._store
    given = store.given()
    if given is not None and entry._is_whole(store.parts) and entry._native == store.layout:
        return given
    parts = entry._parts()
    if parts.is_traced:
        return entry
    native = backend_of(parts.values).to_nested(
        parts.values, parts.sizes, parts.dims, entry._native
    )
    return entry if native is None else native
