"""Writing into existing entries: matching users' values with them, and checking those."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensordict._core.commit import Staged
from tensordict._core.edit import Edit, read_numpy
from tensordict._core.fill import filled, scalar_for
from tensordict._core.join import kind_name
from tensordict._core.lists import is_number, numeric_shape
from tensordict._core.node import Node, Public
from tensordict._core.pieces import cut
from tensordict._core.placement import is_numeric
from tensordict._core.ragged import fit_parts
from tensordict._core.resize import misfit
from tensordict._core.routes import route
from tensordict._core.transform import transform
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import OnDisk, loaded, ragged_in
from tensordict._entries.ragged import is_native
from tensordict._entries.rows import read_positions
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import DataLossError, EntryError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key, missing_key, show, through_leaf, to_path
from tensordict._plan.dims import broadcast_shapes
from tensordict._plan.index import Index, whole
from tensordict._plan.shape import expand
from tensordict._typing import SCALAR_TYPES, Array, Path, Shape
from tensordict.backend._casts import cast_like
from tensordict.backend._registry import backend_of, compiling_backend, find_backend, host_backend

_CAST_FIX = "Cast the value first, or replace the entry with set()."


class Writer(Staged):
    """Collects checked writes at one index, and carries them out together.

    Args:
        root: The container that the user called.
        index: Where to write in each entry.
        edit: Takes the entries for keys that do not exist yet. Without it they are an error.
        add: Add to the arrays instead, and leave non-tensor entries alone.
    """

    def __init__(
        self, root: Node, index: Index, edit: Edit | None = None, add: bool = False
    ) -> None:
        super().__init__(root, index, add)
        self.edit = edit

    def spread(self, source: Any) -> Any:
        """Return a container with the batch size of the selection, broadcast if it has less."""
        region = self.index.shape
        if not isinstance(source, Node) or source._shape == region:
            return source
        shape = source._shape
        is_end = len(shape) < len(region) and region[len(region) - len(shape) :] == shape
        # Without batch dimensions it may also be rows whose batch size was never set.
        if is_end and (shape or self._is_one_element(source)):
            return transform(source, expand(shape, region))
        if not source._has_arrays():
            check_compatible(source, region)  # Otherwise an array shows it, by name.
        return source

    def _is_one_element(self, source: Node) -> bool:
        """Tell whether the arrays of `source` have just the dimensions beyond the batch."""
        ranks = []
        for path, holder, key in source._dense()._locate((), batched=True):
            target = self.root._find(path)
            if target is not None and (type(target) is OnDisk or not isinstance(target, Entry)):
                ranks.append(holder._data[key].ndim == len(target.shape) - self.index.ndim)
        return bool(ranks) and all(ranks)

    def beside(self, root: Node, index: Index) -> "Writer":
        """Return a writer for another index, which is checked and committed with this one."""
        writer = Writer(root, index, self.edit, self.add)
        self._others.append(writer)
        return writer

    def _members(self, node: Node, value: Any, path: Path) -> None:
        """Write into the members of a lazy stack."""
        if not read_positions(self.index):
            rows = node._dense()._shallow()  # Its arrays are new, unless they are immutable.
            writer = Writer(rows, self.index, self.edit and Edit(rows, value), self.add)
            writer.write(rows, value, path)
            writer.commit()
            back = Writer(node, whole(node._shape), self.edit)
            self._others.append(back)
            back.rows(node, rows, path)
            return
        pieces, dims, shape = route(node, self.index)
        if dims and not isinstance(value, (Node, Mapping)) and getattr(value, "shape", ()) != ():
            raise _wrong_kind(path, node, value)
        if isinstance(value, (Node, Mapping)):
            read = (self.edit or Edit(self.root, value)).entry
            values = cut(read, node, value, shape, dims, path, fills=True) if pieces else []
        else:
            values = [value] * len(pieces)
        for (member, index), piece in zip(pieces, values):
            self.beside(member, index if isinstance(index, Index) else whole(member._shape)).write(
                member, piece, path
            )

    def write(self, node: Node, value: Any, path: Path) -> None:
        """Write a container or a mapping by key, or else one number or array into everything."""
        if isinstance(value, (Node, Mapping)):
            self.rows(node, value, path)
        else:
            self.everything(node, value, path)

    def rows(self, node: Node, source: Any, path: Path) -> None:
        """Write the entries of a container or mapping, whose shapes start with the selection's."""
        if node._members is not None:
            self._members(node, source, path)
            return
        if isinstance(source, Node) and source._members is not None:
            source = source._dense()
        ndim, region = self.index.ndim, self.index.shape
        data = node._data
        for key, value in (source._data if isinstance(source, Node) else source).items():
            target: Any = data.get(key)
            if (
                type(value) is type(target)
                and target is not None
                and not isinstance(target, Entry)
                and value.dtype == target.dtype
                and not getattr(value, "is_nested", False)
                and value.shape == region + tuple(target.shape)[ndim:]
            ):
                self._slots.append((node, key))
                self._values.append(value)
                self._paths.append((*path, key))
            elif isinstance(target, Node) and type(value) is type(target):
                self.entry(node, (*path, key), value, aligned=True)
            else:
                self.item(node, to_path(key), value, path)

    def item(self, node: Node, path: Path, value: Any, prefix: Path = ()) -> None:
        """Write one value, whose shape starts with the selection's, at `path` below `node`."""
        if node._members is not None:
            self._members(node, {path: value}, prefix)
            return
        key, here = path[0], (*prefix, path[0])
        if len(path) > 1:
            if key in node._data and not isinstance(node._data[key], Node):
                raise through_leaf(here, prefix + path)
            value = {path[1:]: value}
        if key in node._data:
            self.entry(node, here, value, aligned=True)
        else:
            self._allocate(node, here, value)

    def everything(self, node: Node, value: Any, path: Path) -> None:
        """Write one number or array into every batched array."""
        if node._members is not None:
            self._members(node, value, path)
            return
        for key, target in node._data.items():
            if not isinstance(target, (NonTensor, UnbatchedTensor)):
                self.entry(node, (*path, key), value, aligned=False)

    def entry(self, node: Node, path: Path, value: Any, aligned: bool) -> None:
        """Write into the entry of `node` that is at `path` in the root.

        An `aligned` array starts with the batch dimensions. Any other broadcasts from the right.
        """
        target = node._data[path[-1]]
        if isinstance(value, Entry):
            value = loaded(value._stored())
        if isinstance(target, OnDisk) and self.add:
            raise EntryError(f"Cannot add at an index of {show(path)}, which is on disk. Use set.")
        if type(target) is NonTensor:
            if not self.add:
                self._objects(node, path, value)
        elif isinstance(target, Node):
            node._check_child(path, target)
            if isinstance(value, (Node, Mapping)):
                self.rows(target, value, path)
            elif is_number(value) or not aligned:
                self.everything(target, value, path)
            else:
                raise _wrong_kind(path, target, value)
        elif isinstance(target, UnbatchedTensor):
            data = value.data if isinstance(value, UnbatchedTensor) else value
            if data is not target.data or self.add:
                self.beside(self.root, whole(())).array(target, path, data, False, key="data")
        elif ragged_in(target) is not None:
            self._parts(node, path, value)
        else:
            self.array(node, path, value, aligned)

    def array(
        self, holder: Entry, path: Path, value: Any, aligned: bool, key: str | None = None
    ) -> None:
        """Write into an array, which `holder` has under `key` or else the last part of `path`."""
        target = holder._data[key or path[-1]]
        region = self.index._shape_for(tuple(target.shape))
        if isinstance(target, OnDisk):
            try:
                target._check_write(self.index, value)
            except ENTRY_FAULTS as error:
                raise at_key(error, path) from error
            target, self._has_objects = target.like(), True
        if is_number(value):
            number = value if type(value) in SCALAR_TYPES else value.item()
            self._stage(holder, path, scalar_for(number, target, path, _CAST_FIX), key)
            return
        if numeric_shape(value) is not None:
            compiler = compiling_backend()
            if compiler is None:
                value = host_backend().from_python(value)
            else:
                value = compiler.xp.asarray(value, dtype=target.dtype)
        elif isinstance(value, (list, tuple)):
            scratch = self.root._derive({}, (), None, Public.dense)
            value = Edit(scratch, value).entry(scratch, value, path)
        if isinstance(value, Entry) or is_native(value) or not _is_array(value):
            raise _wrong_kind(path, target, value)
        value = self._broadcastable(value, region, path, aligned)
        if type(value) is not type(target) or value.dtype != target.dtype:
            try:
                value = cast_like(value, target)
            except ENTRY_FAULTS as error:
                raise at_key(error, path, _CAST_FIX * isinstance(error, DataLossError)) from error
        self._stage(holder, path, value, key)

    def _broadcastable(self, value: Array, region: Shape, path: Path, aligned: bool) -> Array:
        """Return `value` with a shape that broadcasts to `region`, or raise."""
        given = shape = tuple(value.shape)
        if aligned:
            batch = self.index.shape
            if shape[: len(batch)] != batch:
                raise misfit(path, shape, batch)
            shape = batch + (1,) * (len(region) - len(shape)) + shape[len(batch) :]
        while not aligned and len(shape) > len(region) and shape[0] == 1:
            shape = shape[1:]
        if broadcast_shapes(shape, region) != region:
            raise ShapeError(
                f"Cannot write a value of shape {list(given)} into {show(path)}, which expects "
                f"{list(region)} there. Reshape the value, or replace the entry with set()."
            )
        return value if shape == given else backend_of(value).reshape([value], len(given), shape)[0]

    def _objects(self, node: Node, path: Path, value: Any) -> None:
        target: NonTensor = node._data[path[-1]]
        region = self.index._shape_for(target._shape)
        if isinstance(value, np.ndarray) and not is_numeric(value):
            value = read_numpy(value)
        elif type(value) is not NonTensor:
            if isinstance(value, Entry) or find_backend(value) is not None:
                raise _wrong_kind(path, target, value)
            if isinstance(value, list) and region:
                value = NonTensor.column(list(value), (len(value),))
            else:
                value = NonTensor.constant(value, ())
        fitted = value._fitted(region)
        if fitted is None:
            raise misfit(path, value._shape, region)
        try:
            target._check_write(self.index, fitted)
        except EntryError as error:
            raise at_key(error, path) from None
        # A copy, because the value may be a view of another entry that is written first.
        self._has_objects = True
        self._stage(node, path, fitted.folded(len(region)).copy())

    def _parts(self, node: Node, path: Path, value: Any) -> None:
        target: Any = ragged_in(node._data[path[-1]])
        if self.add:
            raise EntryError(f"Cannot add at an index of the nested {show(path)}. Use set.")
        try:
            fitted = fit_parts(target, self.index, value)
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error
        self._has_objects = True
        self._stage(node, path, fitted)

    def _allocate(self, node: Node, path: Path, value: Any) -> None:
        """Create the entry at `path`, with `value` in the selected rows and zeros elsewhere."""
        if self.edit is None:
            raise missing_key(path, node._data, "Add it with set() or update(), or leave it out.")
        node._check_unlocked(path)
        index = self.index
        selection = node._derive({}, index._shape_for(node._shape), None, Public.dense)
        value = value._shallow() if isinstance(value, Node) else value
        entry = loaded(self.edit.entry(selection, value, path))
        blank = filled(entry, len(index.shape), node._shape[: index.ndim], 0, path, keep=True)
        self.edit.set(node, path[-1:], blank, path[:-1])
        self.entry(node, path, entry, aligned=True)


def check_compatible(source: Node, shape: Shape) -> None:
    """Raise if the batch size of a container contradicts `shape`."""
    if any(a != b and -1 not in (a, b) for a, b in zip(source._shape, shape)):
        raise ShapeError(
            f"Batch dimension mismatch: the source has batch size {list(source._shape)}, where "
            f"{list(shape)} is expected. Index, reshape or expand it."
        )


def _is_array(value: Any) -> bool:
    return find_backend(value) is not None and is_numeric(value)


def _wrong_kind(path: Path, target: Any, value: Any) -> EntryError:
    known = isinstance(value, Entry) or find_backend(value) is not None
    given = kind_name(value) if known else f"a value of type {type(value).__name__}"
    return EntryError(
        f"Cannot write {given} into {show(path)}, which is {kind_name(target)}. "
        "Replace the entry with set() instead."
    )
