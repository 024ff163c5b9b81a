"""The implementation of `update`, `update_` and `update_at_`."""

from collections.abc import Iterable, Mapping
from typing import Any

from tensordict._core.dispatch import copied
from tensordict._core.edit import Edit
from tensordict._core.node import Node
from tensordict._core.resize import refitted
from tensordict._core.transform import unbind
from tensordict._core.write import Writer
from tensordict._entries.base import Entry, array_shape
from tensordict._errors import KeyMismatchError
from tensordict._keys import MAX_DEPTH, show, to_path, too_deep
from tensordict._ops.mapping import IsLeaf
from tensordict._ops.structure import Tree, emptied, key_tree, paths_in
from tensordict._plan.index import whole
from tensordict._typing import NestedKey, Path
from tensordict.backend._registry import BY_TYPE, find_backend

Source = Any
"""A container, or a mapping whose keys may be nested."""


def entries_of(source: Source) -> dict[Any, Any]:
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


def _restricted(source: Source, wanted: Tree) -> dict[Any, Any]:
    """Return the entries of `source` that are among the wanted keys, or lead to them."""
    kept = {}
    for key, value in entries_of(source).items():
        below: Tree | None = wanted
        for part in (key,) if type(key) is str else to_path(key):
            below = below and below.get(part, {})
        if below is None:
            kept[key] = value
        elif below and isinstance(value, Mapping):
            chosen: Any = value
            if isinstance(value, Node) and value._members is not None:
                chosen = chosen.select(*paths_in(below), strict=False)
            if _is_uneven(chosen):  # It cannot be taken apart by key.
                kept[key] = chosen
            elif inner := _restricted(chosen, below):
                kept[key] = inner
    return kept


def prepared(
    source: Source, more: dict[str, Any], keys: Iterable[NestedKey] | None, clone: bool
) -> Any:
    """Return the entries to write: `source` and the keywords `more`, restricted to `keys`."""
    if isinstance(source, Node) and source._members is not None and not more:
        lazy: Any = source  # Its members may differ, so it cannot be taken apart by key.
        lazy = lazy if keys is None else lazy.select(*keys, strict=False)
        return _cloned(lazy) if clone else lazy
    if isinstance(source, Node) and keys is None and not more and not clone:
        return source
    entries = {**entries_of({} if source is None else source), **more}
    if keys is not None:
        wanted = key_tree(map(to_path, [keys] if type(keys) is str else keys))
        entries = _restricted(entries, wanted)
    return _cloned(entries) if clone else entries


def clashes(node: Node, source: Any) -> bool:
    """Tell whether `source` is a container whose batch size contradicts that of `node`."""
    return isinstance(source, Node) and any(a != b for a, b in zip(node._shape, source._shape))


def holds_only_arrays(source: Any) -> bool:
    if not isinstance(source, Node) or source._members is not None:
        return False
    return all(
        holds_only_arrays(entry) for entry in source._data.values() if isinstance(entry, Entry)
    )


def check_covered(node: Node, source: Node, prefix: Path) -> None:
    """Raise unless `source` replaces every entry, which a change of batch size requires."""
    given = {(*path, key) for path, holder in source._holders() for key in holder._data}
    for path, holder in node._holders():
        for key in holder._data:
            if (*path, key) not in given:
                raise KeyMismatchError(
                    "The batch size cannot change, because the source lacks "
                    f"{show((*prefix, *path, key))}. Add that entry to the source, or remove it "
                    "from the container that you are updating."
                )


def _is_uneven(value: Any) -> bool:
    """Tell whether a value is a lazy stack whose members differ in their own keys or shapes."""
    if not isinstance(value, Node) or not value._members:
        return False
    outlines = [
        {key: None if isinstance(e, Node) else array_shape(e) for key, e in member._data.items()}
        for member in value._members
    ]
    return -1 in value._shape or any(outline != outlines[0] for outline in outlines)


class Merge:
    """The state of one call of `update`. There is a `writer` only for `inplace=True`."""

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
                writer = self.writer and self.writer.at_index(whole(member._shape))
                Merge(self.edit, writer, self.is_leaf, self.resize).into(member, piece, prefix)
            return
        entries = entries_of(source)
        if self.writer is not None:
            entries = self._write_arrays(self.writer, node, entries, prefix)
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
                if self.resize and clashes(existing, value):
                    check_covered(existing, value, here)  # type: ignore[arg-type]
                    existing = None
                elif self.writer is None and isinstance(value, Node) and value._is_replaced_whole:
                    existing = None
                elif not (self.is_leaf and self.is_leaf(type(value))):
                    if existing._members is None and _is_uneven(value):
                        existing = self._made_lazy(holder, existing, value, here)
                    self.into(existing, value, here)
                    continue
            if existing is not None and self.writer is not None:
                self.writer.entry(holder, here, value, aligned=True)
            else:
                value = value._shallow() if isinstance(value, Node) else value
                self.edit.set(holder, path[-1:], value, here[:-1])

    def _made_lazy(self, holder: Node, dense: Node, like: Any, path: Path) -> Node:
        """Turn a nested container into a lazy stack, so that it can hold the members of `like`."""
        if not dense._data:
            lazy = emptied(like)
        else:
            rows = unbind(refitted(dense, like._shape, path), like._stack_dim)
            lazy = Node._stack_class._of(rows, like._stack_dim)
        self.edit.set(holder, path[-1:], lazy, path[:-1])
        stored: Node = holder._data[path[-1]]
        return stored

    def _write_arrays(
        self, writer: Writer, node: Node, entries: dict[Any, Any], prefix: Path
    ) -> dict[Any, Any]:
        """Hand `writer` the values for the arrays of a dense `node` at once. Return the others."""
        data, for_arrays, others = node._data, {}, {}
        for key, value in entries.items():
            # A tuple key may name the same entry as a later key, whose value must win. So stop
            # batching here, and write the remaining keys in order.
            if type(key) is not str:
                data = {}
            if type(data.get(key)) in BY_TYPE:
                for_arrays[key] = value
            else:
                others[key] = value
        writer.into_dense(node, for_arrays, prefix)
        return others
