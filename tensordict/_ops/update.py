"""Writing many entries, or into existing ones."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from tensordict._core.align import for_writing
from tensordict._core.dispatch import copied
from tensordict._core.edit import Edit
from tensordict._core.indices import to_index
from tensordict._core.node import Node
from tensordict._core.write import Writer, check_compatible
from tensordict._entries.base import Entry
from tensordict._entries.rows import Rows
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import EntryError, KeyMismatchError
from tensordict._keys import MAX_DEPTH, show, to_path, too_deep
from tensordict._ops.mapping import IsLeaf
from tensordict._plan.index import whole
from tensordict._typing import NestedKey, Path
from tensordict.backend._registry import BY_TYPE, find_backend

Source = Any
"""A container, or a mapping whose keys may be nested."""


def _entries(source: Source) -> dict[Any, Any]:
    if isinstance(source, Node):
        return dict(source._dense_if_lazy()._data)
    if not isinstance(source, Mapping):
        raise TypeError(f"Expected a container or a mapping, got {type(source).__name__}.")
    return {
        key: value._stored() if type(value) not in BY_TYPE and isinstance(value, Entry) else value
        for key, value in source.items()
    }


def _cloned(value: Any, path: Path = ()) -> Any:
    if len(path) > MAX_DEPTH + 1:
        raise too_deep(path)
    if isinstance(value, Entry):
        return copied(value)
    if isinstance(value, Mapping):
        return {key: _cloned(inner, path + to_path(key)) for key, inner in value.items()}
    backend = find_backend(value)
    return value if backend is None else backend.copy([value])[0]


def _restricted(source: Source, wanted: list[Path], prefix: Path = ()) -> dict[Any, Any]:
    kept = {}
    for key, value in _entries(source).items():
        path = prefix + to_path(key)
        if any(path[: len(want)] == want for want in wanted):
            kept[key] = value
        elif isinstance(value, Mapping) and any(want[: len(path)] == path for want in wanted):
            inner = _restricted(value, wanted, path)
            if inner:
                kept[key] = inner
    return kept


def _prepared(
    source: Source, more: dict[str, Any], keys: Iterable[NestedKey] | None, clone: bool
) -> Any:
    """Return the entries that the common arguments of the update methods describe."""
    if isinstance(source, Node) and source._members is not None and not more:
        lazy: Any = source  # Its members may differ, so it cannot be taken apart by key.
        lazy = lazy if keys is None else lazy.select(*keys, strict=False)
        return _cloned(lazy) if clone else lazy
    if isinstance(source, Node) and keys is None and not more and not clone:
        return source
    entries = {**_entries({} if source is None else source), **more}
    if keys is not None:
        entries = _restricted(
            entries, [to_path(k) for k in ([keys] if type(keys) is str else keys)]
        )
    return _cloned(entries) if clone else entries


def _clashes(node: Node, source: Any) -> bool:
    """Tell whether `source` is a container whose batch size contradicts that of `node`."""
    return isinstance(source, Node) and any(a != b for a, b in zip(node._shape, source._shape))


def _is_plain(source: Any) -> bool:
    if not isinstance(source, Node) or source._members is not None:
        return False
    return all(_is_plain(entry) for entry in source._data.values() if isinstance(entry, Entry))


def _check_covered(node: Node, source: Node, prefix: Path) -> None:
    for path, member in node._tree():
        for key in member._data:
            if source._find((*path, key)) is None:
                raise KeyMismatchError(
                    "The batch size cannot change, because the source lacks "
                    f"{show((*prefix, *path, key))}. Add it to the source, or remove it here."
                )


class _Merge:
    """One call of `update`."""

    def __init__(
        self, edit: Edit, writer: Writer | None, is_leaf: IsLeaf | None, resize: bool
    ) -> None:
        self.edit = edit
        self.writer = writer
        self.is_leaf = is_leaf
        self.resize = resize

    def into(self, node: Node, source: Source, prefix: Path) -> None:
        if len(prefix) > MAX_DEPTH:
            raise too_deep(prefix)
        if node._members is not None:
            for member, piece in self.edit.for_members(
                node, source, prefix, self.writer is not None
            ):
                writer = self.writer and self.writer.beside(whole(member._shape))
                _Merge(self.edit, writer, self.is_leaf, self.resize).into(member, piece, prefix)
            return
        entries = _entries(source)
        is_open = self.writer is None and not node._locked
        unsettled = self.edit.placer.unsettled(node, entries) if is_open else entries
        for key, value in entries.items():
            if key not in unsettled:
                self.edit.bind(node, key, value)
                continue
            here = prefix + to_path(key)
            holder, path, above = self.edit.descend(node, to_path(key), prefix)
            if holder._members is not None:
                self.into(holder, {path: value}, above)
                continue
            existing = holder._data.get(path[-1])
            if isinstance(existing, Node) and isinstance(value, Mapping):
                if self.resize and _clashes(existing, value):
                    _check_covered(existing, value, here)  # type: ignore[arg-type]
                    existing = None
                elif not (self.is_leaf and self.is_leaf(type(value))):
                    self.into(existing, value, here)
                    continue
            if existing is not None and self.writer is not None:
                self.writer.entry(holder, here, value, aligned=True)
            else:
                value = value._shallow() if isinstance(value, Node) else value
                self.edit.set(holder, path[-1:], value, here[:-1])


class UpdateOps(Node):
    """The methods that write. Each changes everything it was asked to, or raises and nothing."""

    def set_(self, key: NestedKey, item: Any, *, non_blocking: bool = False) -> Self:
        """Write `item` into the existing entry at `key`, and return `self`.

        The entry keeps its shape, dtype and, where arrays are mutable, its memory. This works on
        a locked container. A value that the dtype cannot hold is an error.
        """
        writer = Writer(self, whole(self._shape))
        source = {key if type(key) is str else to_path(key): item}
        writer.write(self, for_writing(source, self, writer.index), ())
        writer.commit(non_blocking)
        return self

    def set_at_(
        self, key: NestedKey, value: Any, index: Any, *, non_blocking: bool = False
    ) -> Self:
        """Do `td[key][index] = value` on any backend, and return `self`."""
        path = to_path(key)
        holder = self._holder(path)
        if holder._members is not None:
            writer = Writer(self, to_index(holder._shape, index))
            writer.write(holder, {path[-1]: value}, path[:-1])
            writer.commit(non_blocking)
            return self
        entry = holder._data[path[-1]]
        shape = entry._shape if isinstance(entry, (Node, Rows)) else tuple(entry.shape)
        writer = Writer(self, to_index(shape, index))
        if isinstance(entry, UnbatchedTensor):
            writer.array(entry, "data", value, path, aligned=False)
        else:
            writer.entry(holder, path, value, aligned=False)
        writer.commit(non_blocking)
        return self

    def fill_(self, key: NestedKey, value: Any) -> Self:
        """Write one number into all of an entry, or of a nested container, and return `self`."""
        path = to_path(key)
        if (
            issubclass(cls := self._holder(path)._class_of(self._find(path)), Node)
            and cls._is_non_tensor
        ):
            raise EntryError(f"Cannot fill {show(path)}, which is non-tensor data. Use set.")
        return self.set_at_(key, value, ...)

    def zero_(self) -> Self:
        """Write zeros into every batched array, and return `self`."""
        writer = Writer(self, whole(self._shape))
        writer.write(self, 0, ())
        writer.commit()
        return self

    def update(
        self,
        input_dict_or_td: Source = None,
        clone: bool = False,
        inplace: bool = False,
        *,
        non_blocking: bool = False,
        keys_to_update: Iterable[NestedKey] | None = None,
        is_leaf: IsLeaf | None = None,
        update_batch_size: bool = False,
        ignore_lock: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Set the entries of a mapping or container here, merging nested ones, and return `self`.

        Args:
            input_dict_or_td: The entries.
            clone: Store copies of the arrays.
            inplace: Write into the entries that exist, as `set_` does.
            non_blocking: Permit moves between devices to end later.
            keys_to_update: Take only these keys.
            is_leaf: Nested containers whose class passes replace ours, and are not merged.
            update_batch_size: Take the batch size of a source that contradicts ours. The source
                must then replace every entry.
            ignore_lock: Add and replace entries even if the container is locked.
            **kwargs: More entries.

        Example:
            >>> td = TensorDict(next={"obs": np.zeros(2)}, batch_size=[2])
            >>> sorted(td.update({"next": {"done": [False, True]}})["next"].keys())
            ['done', 'obs']
        """
        source = input_dict_or_td
        if inplace:
            source = for_writing(source, self, whole(self._shape))
            clone = clone or source is not input_dict_or_td  # A broadcast cannot be written.
        entries = _prepared(source, kwargs, keys_to_update, clone)
        if update_batch_size and _clashes(self, source):
            resized = self._derive({}, source._shape, source._names)
            resized.update(entries, non_blocking=non_blocking)
            _check_covered(self, resized, ())
            return self._become(resized)
        if isinstance(source, Node) and not source._has_arrays():
            check_compatible(source, self._shape)  # Otherwise an array shows it, by name.
        writer = Writer(self, whole(self._shape)) if inplace else None
        with Edit(self, entries, non_blocking) as edit:
            edit.ignore_lock = ignore_lock
            _Merge(edit, writer, is_leaf, update_batch_size).into(self, entries, ())
            if writer is not None:
                writer.commit(non_blocking)
        return self

    def update_(
        self,
        input_dict_or_td: Source = None,
        clone: bool = False,
        *,
        non_blocking: bool = False,
        keys_to_update: Iterable[NestedKey] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Write into existing entries, as `set_` does for one. A missing key is an error."""
        writer = Writer(self, whole(self._shape))
        source = for_writing(input_dict_or_td, self, writer.index)
        writer.write(self, _prepared(source, kwargs, keys_to_update, clone), ())
        writer.commit(non_blocking)
        return self

    def update_at_(
        self,
        input_dict_or_td: Source,
        idx: Any,
        clone: bool = False,
        *,
        non_blocking: bool = False,
        keys_to_update: Iterable[NestedKey] | None = None,
    ) -> Self:
        """Write into the rows `idx` of existing entries. A missing key is an error."""
        writer = Writer(self, to_index(self._shape, idx))
        source = writer.lined_up(self, input_dict_or_td)
        writer.write(self, _prepared(source, {}, keys_to_update, clone), ())
        writer.commit(non_blocking)
        return self

    def copy_(self, tensordict: Source, non_blocking: bool = False) -> Self:
        """The same as `update_`."""
        return self.update_(tensordict, non_blocking=non_blocking)

    def copy_at_(
        self, tensordict: Source, idx: Any, non_blocking: bool = False, *, fast: bool = False
    ) -> Self:
        """The same as `update_at_`. With `fast`, raise unless it only has to copy plain arrays."""
        if fast and not _is_plain(tensordict):
            raise EntryError(
                "fast=True needs a dense container of plain arrays as the source. Pass fast=False."
            )
        return self.update_at_(tensordict, idx, non_blocking=non_blocking)

    def replace(self, *args: Any, **kwargs: Any) -> Self:
        """Return a shallow copy, updated with a mapping or with keywords."""
        return self._shallow().update(dict(*[_entries(arg) for arg in args], **kwargs))
