"""Writing into existing entries: matching users' values with them, and checking those."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tensordict._callers import is_called_by_torchrl
from tensordict._core.align import for_writing
from tensordict._core.commit import Staged
from tensordict._core.dispatch import rows_at
from tensordict._core.edit import Edit
from tensordict._core.fill import filled, scalar_for
from tensordict._core.node import Node
from tensordict._entries.base import Entry, cannot_write, holds_objects, loaded
from tensordict._entries.columns import length_of, read_rows, warn_if_rows
from tensordict._entries.lists import is_number, numeric_shape
from tensordict._entries.on_disk import on_host
from tensordict._entries.ragged import is_native
from tensordict._errors import DataLossError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key, misfit, missing_key, show, through_leaf, to_path
from tensordict._plan.dims import broadcast_shapes
from tensordict._plan.index import Index, whole
from tensordict._typing import SCALAR_TYPES, Array, Path, Shape
from tensordict.backend._casts import cast_each_like
from tensordict.backend._host import is_numeric
from tensordict.backend._registry import (
    BY_TYPE,
    backend_of,
    compiling_backend,
    find_backend,
    host_backend,
)

_CAST_FIX = "Cast the value first, or replace the entry with set()."


class Writer(Staged):
    """Collects checked writes at one index, and carries them out together.

    Args:
        root: The container that the user called.
        index: Where to write in each entry.
        edit: Adds the keys that do not exist yet. Without an edit, such a key is an error.
        add: Add to the arrays instead, and leave non-tensor entries alone.

    Attributes:
        fills_unbatched: Whether writing one number into everything includes unbatched entries.
        extra_keys: If this is a list, the error for each key that does not exist is appended to
            it instead of raised, and the write goes on.
    """

    fills_unbatched = False
    extra_keys: list[Exception] | None = None

    def __init__(
        self, root: Node, index: Index, edit: Edit | None = None, add: bool = False
    ) -> None:
        super().__init__(root, index, add)
        self.edit = edit
        self._uncast: dict[int, Path] = {}  # The staged values that need a cast, by their place.

    def lined_up(self, node: Node, source: Any) -> Any:
        """Return a user's value for all of `node`, as rows if it is a container. See `align`."""
        if not isinstance(source, (Node, dict)) and length_of(source) is not None:
            source = read_rows(source)
        source = for_writing(source, node, self.index)
        is_other_size = isinstance(source, Node) and source._shape != self.index.shape
        if is_other_size and not source._has_arrays():
            check_compatible(source, self.index.shape)  # With arrays, the error names an entry.
        return source

    def at_index(self, index: Index, *, add: bool | None = None) -> "Writer":
        """Return a writer for another index, which is checked and committed with this one."""
        add = self.add if add is None else add
        last = self._others[-1] if self._others else None
        # The members of a lazy stack that are written whole share one call of the backend.
        if isinstance(last, Writer) and not (add or last.add) and _same_whole(last.index, index):
            return last
        writer = Writer(self.root, index, self.edit, add)
        writer.fills_unbatched, writer.extra_keys = self.fills_unbatched, self.extra_keys
        self._others.append(writer)
        return writer

    def write(self, node: Node, value: Any, path: Path) -> None:
        """Write a container or a mapping by key, or else one number or array into everything.

        The shapes in a container or a mapping start with that of the selection.
        """
        node._write_parts(value, self, path)

    def write_existing(self, node: Node, value: Any) -> None:
        """Do `write` for all of `node`, and raise for a key that it lacks. See `_callers`."""
        errors: list[Exception] = []
        self.extra_keys = errors
        self.write(node, value, ())
        if errors and not (self._stages() and is_called_by_torchrl()):
            raise errors[0]

    def into_dense(self, node: Node, value: Any, path: Path) -> None:
        """Do `write` for a container that holds its entries itself."""
        if node._origin is not None:
            self._has_views = True
        if isinstance(value, Node):
            self._by_key(node, value._dense_if_lazy()._data, path)
        elif type(value) is dict or isinstance(value, Mapping):
            self._by_key(node, value, path)
        else:
            self._into_all(node, value, path)

    def _by_key(self, node: Node, source: Mapping[Any, Any], path: Path) -> None:
        data, slots, targets, values = node._data, self._slots, self._targets, self._values
        ndim, region = self.index.ndim, self.index.shape
        # The last shapes that matched, because comparing is quicker than slicing.
        target_shape = value_shape = None
        for key, value in source.items():
            target: Any = data.get(key)
            cls = type(value)
            if cls in BY_TYPE and (type(target) is cls or _are_siblings(type(target), cls)):
                try:
                    if target.shape != target_shape:
                        target_shape = target.shape
                        value_shape = region + tuple(target_shape)[ndim:]
                    needs_no_fitting = value.shape == value_shape and value.dtype == target.dtype
                except RuntimeError:  # A framework's own nested tensor may have no shape.
                    needs_no_fitting = False
                if needs_no_fitting:
                    slots.append((node, key))
                    targets.append(target)
                    values.append(value)
                    continue
            if target is None:
                self._at_path(node, to_path(key), value, path)
            else:
                self.entry(node, (*path, key), value, aligned=True)

    def _at_path(self, node: Node, path: Path, value: Any, prefix: Path) -> None:
        """Write one value at a key that may be nested or new."""
        key, here = path[0], (*prefix, path[0])
        if len(path) > 1:
            if key in node._data and not isinstance(node._data[key], Node):
                raise through_leaf(here, prefix + path)
            value = {path[1] if len(path) == 2 else path[1:]: value}
        if key in node._data:
            self.entry(node, here, value, aligned=True)
        else:
            self._allocate(node, here, value)

    def _into_all(self, node: Node, value: Any, path: Path) -> None:
        is_scalar = type(value) in SCALAR_TYPES
        dtype = number = None  # The last dtype, and the number for it.
        for key, target in [*node._data.items()]:
            if isinstance(target, Entry):
                if target._takes_numbers or (self.fills_unbatched and not target._has_rows):
                    self.entry(node, (*path, key), value, aligned=False)
            elif is_scalar:
                if number is None or target.dtype is not dtype:
                    dtype, number = target.dtype, scalar_for(value, target, (*path, key), _CAST_FIX)
                self._slots.append((node, key))
                self._targets.append(target)
                self._values.append(number)
            else:
                self.entry(node, (*path, key), value, aligned=False)

    def entry(self, node: Node, path: Path, value: Any, aligned: bool) -> None:
        """Write into the entry of `node` that is at `path` in the root.

        An `aligned` array starts with the batch dimensions. Any other broadcasts from the right.
        """
        target = node._data[path[-1]]
        if isinstance(value, Entry):
            value = value._stored()
            is_between_files = isinstance(target, Entry) and not target._is_in_memory
            value = on_host(value) if is_between_files else loaded(value)
        elif type(value) not in BY_TYPE and (length := length_of(value)) is not None:
            if (length,) == self.index.shape[:1] or not holds_objects(target):
                value = read_rows(value)
            elif self.index.shape:
                warn_if_rows(value, self.index.shape, path)
        if isinstance(target, Entry):
            target._receive(value, self, node, path, aligned)
        else:
            self.array(node, path[-1], value, path, aligned)

    def array(self, holder: Entry, key: str, value: Any, path: Path, aligned: bool) -> None:
        """Write into the array that `holder` has under `key`, and the root at `path`."""
        target = holder._data[key]
        value = self._shaped(value, target, target.shape, path, aligned)
        if _needs_cast(value, target):
            self._uncast[len(self._values)] = path
        self._stage(holder, key, value)

    def whole_array(self, holder: Entry, key: str, value: Any, path: Path) -> None:
        """Like `array`, for all of an array that has no batch dimensions."""
        self.at_index(whole(())).array(holder, key, value, path, aligned=False)

    def fitted_array(self, value: Any, like: Array, shape: Any, path: Path, aligned: bool) -> Any:
        """Return a number or an array for writing into an array of `shape`, or raise.

        `like` has the backend, the device and the dtype of that array.
        """
        value = self._shaped(value, like, shape, path, aligned)
        return _cast_at([value], [like], [path])[0] if _needs_cast(value, like) else value

    def _prepare(self, non_blocking: bool, is_alone: bool) -> None:
        if self._uncast:  # All at once, so that the check waits for a GPU only once.
            values, likes = rows_at((self._values, self._targets), [*self._uncast])
            cast = _cast_at(values, likes, [*self._uncast.values()])
            for place, value in zip(self._uncast, cast):
                self._values[place] = value
        super()._prepare(non_blocking, is_alone)

    def _shaped(self, value: Any, like: Array, shape: Any, path: Path, aligned: bool) -> Any:
        """Do `fitted_array`, but leave an array's backend and dtype as they are."""
        if is_number(value):
            number = value if type(value) in SCALAR_TYPES else value.item()
            return scalar_for(number, like, path, _CAST_FIX)
        if isinstance(value, (list, tuple)):
            value = self._from_list(value, like, path)
        if isinstance(value, Entry) or is_native(value) or not _is_array(value):
            raise cannot_write(path, like, value)
        return self._broadcastable(value, self.index._shape_for(tuple(shape)), path, aligned)

    def _from_list(self, items: Any, like: Array, path: Path) -> Any:
        if numeric_shape(items) is None:
            scratch = self.root._plain({}, ())
            return Edit(scratch, items).entry(scratch, items, path)
        compiler = compiling_backend()
        if compiler is None:
            return host_backend().from_python(items)
        return compiler.xp.asarray(items, dtype=like.dtype)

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
        if shape != region and broadcast_shapes(shape, region) != region:
            raise ShapeError(
                f"Cannot write a value of shape {list(given)} into {show(path)}, which expects "
                f"{list(region)} at this index. Reshape the value, or replace the entry with set()."
            )
        return value if shape == given else backend_of(value).reshape([value], len(given), shape)[0]

    def _allocate(self, node: Node, path: Path, value: Any) -> None:
        """Create the entry at `path`, with `value` in the selected rows and zeros elsewhere."""
        if self.edit is None:
            error = missing_key(path, node._data, "Add it with set() or update(), or leave it out.")
            if self.extra_keys is None:
                raise error
            self.extra_keys.append(error)
            return
        node._check_unlocked(path)
        index = self.index
        selection = node._plain({}, index._shape_for(node._shape))
        value = value._shallow() if isinstance(value, Node) else value
        entry = loaded(self.edit.entry(selection, value, path))
        batch, draft = node._shape[: index.ndim], node._plain({}, node._shape)
        draft._data[path[-1]] = filled(entry, len(index.shape), batch, 0, path, keep=True)
        into_draft = Writer(draft, index)
        into_draft.entry(draft, path, entry, aligned=True)
        into_draft.commit()
        # Another thread could write into the key, so add it only when nothing else can fail.
        self.after_checks(partial(self._add, self.edit, node, path, draft._data[path[-1]], entry))

    def _add(self, edit: Edit, node: Node, path: Path, filled_entry: Any, rows: Any) -> None:
        if path[-1] not in node._data:
            edit.set(node, path[-1:], filled_entry, path[:-1])
        else:  # Another thread was quicker, or another key of this write has the same start.
            writer = Writer(node, self.index, edit)
            writer.entry(node, path, rows, aligned=True)
            writer.commit()


def check_compatible(source: Node, shape: Shape) -> None:
    """Raise if the batch size of a container contradicts `shape`."""
    if any(a != b and -1 not in (a, b) for a, b in zip(source._shape, shape)):
        raise ShapeError(
            f"Batch dimension mismatch: the source has batch size {list(source._shape)}, where "
            f"{list(shape)} is expected. Index, reshape or expand the source."
        )


def _are_siblings(first: type, second: type) -> bool:
    """Tell whether a backend lists both classes as its own, as torch's does for mapped tensors."""
    classes = BY_TYPE[second].array_types
    return first in classes and second in classes


def _needs_cast(value: Any, like: Array) -> bool:
    if type(value) is type(like):
        return bool(value.dtype != like.dtype)
    return type(value) not in SCALAR_TYPES


def _cast_at(values: list[Array], likes: list[Array], paths: list[Path]) -> list[Array]:
    """Do `cast_each_like`, and name the entry if that fails."""
    try:
        return cast_each_like(values, likes)
    except ENTRY_FAULTS:
        for value, like, path in zip(values, likes, paths):
            try:
                cast_each_like([value], [like])
            except ENTRY_FAULTS as error:
                fix = _CAST_FIX if isinstance(error, DataLossError) else ""
                raise at_key(error, path, fix) from error
        raise


def _is_array(value: Any) -> bool:
    return find_backend(value) is not None and is_numeric(value)


def _same_whole(first: Index, second: Index) -> bool:
    """Tell whether two indices both select everything of one batch size."""
    is_partial = len(first.basic) + len(second.basic) + len(first.arrays) + len(second.arrays)
    return not is_partial and first.shape == second.shape
