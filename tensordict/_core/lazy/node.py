"""The node of a lazy stack: a list of containers that acts as their stack."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Self

from tensordict._callers import is_called_by_torchrl
from tensordict._core.dispatch import copied
from tensordict._core.edit import Edit
from tensordict._core.join import join
from tensordict._core.lazy.pieces import cut
from tensordict._core.lazy.routes import route
from tensordict._core.node import Node
from tensordict._core.transform import transform, unbind
from tensordict._core.write import Writer
from tensordict._entries.base import Entry, Targets, cannot_write, different_kinds
from tensordict._entries.outline import Outline, stacked_outline
from tensordict._entries.rows import read_positions
from tensordict._entries.schema import DescribeWalk, Stack
from tensordict._entries.stacked import Stacked
from tensordict._entries.walks import MapWalk, ZipWalk
from tensordict._errors import KeyMismatchError, ShapeError, warn_user
from tensordict._keys import MAX_DEPTH, show
from tensordict._plan.dims import compact, numel, resized
from tensordict._plan.index import Index, Selections, select, whole
from tensordict._plan.shape import Plan, expand
from tensordict._typing import Array, Names, Path, Shape
from tensordict.backend._registry import backend_of


def stacked_shape(members: list[Node], dim: int) -> Shape:
    """Return the batch size of a stack, with -1 where the members differ."""
    first = shape = members[0]._shape
    if len(first) >= MAX_DEPTH:
        raise ShapeError(
            f"Lazy stacks nest at most {MAX_DEPTH} levels deep. Stack all the members at once."
        )
    for place, member in enumerate(members):
        own = member._shape
        if own != first:
            if len(own) != len(first) or own[:dim] != first[:dim]:
                raise ShapeError(
                    f"Member 0 has batch size {list(first)} and member {place} has {list(own)}. "
                    "They may differ only in sizes that come after the stack dimension."
                )
            shape = tuple([a if a == b else -1 for a, b in zip(shape, own)])
    return (*shape[:dim], len(members), *shape[dim:])


class Columns(Mapping[str, Any]):
    """The keys that all the members have. A nested container is a lazy stack again."""

    def __init__(self, node: "LazyNode") -> None:
        self._node = node
        self._datas = [member._data for member in node._members]

    def __contains__(self, key: object) -> bool:
        for data in self._datas:
            if key not in data:
                return False
        return bool(self._datas)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        node, entries = self._node, [data[key] for data in self._datas]
        if isinstance(entries[0], Node) and all(isinstance(entry, Node) for entry in entries):
            return node._restacked(entries)
        return Stacked(entries, node._stack_dim, lambda: node._stacked(key, entries))

    def __iter__(self) -> Iterator[str]:
        keys = [*self._datas[0]] if self._datas else []
        for data in self._datas:
            if [*data] != keys:
                keys = [key for key in keys if key in data]
        return iter(keys)

    def __len__(self) -> int:
        return len(list(iter(self)))


def _joined(members: Sequence[Node], dim: int) -> Any:
    """Stack containers densely, over the batch dimensions that they share."""
    for member in members:
        member._data = {
            k: v._stored() if type(v) is Stacked else v for k, v in member._data.items()
        }
    try:
        return join(members, dim, stack=True)
    except ShapeError as error:
        raise ShapeError(
            # TorchRL knows an uneven entry by the first sentence.
            f"Failed to stack tensors within a tensordict. {error} To read such an entry of a lazy "
            "stack, pass as_list, as_padded_tensor or as_nested_tensor to get()."
        ) from None


def _drop_unshared_keys(members: list[Node], path: Path) -> None:
    """Remove the keys that only some of these dense containers have, and say so."""
    for key in dict.fromkeys([key for member in members for key in member._data]):
        entries = [member._data[key] for member in members if key in member._data]
        if len(entries) < len(members):
            warn_user(
                f"Dropped {show((*path, key))}, which only some members of a lazy stack have."
            )
            for member in members:
                member._data.pop(key, None)
        elif all(isinstance(entry, Node) for entry in entries):
            _drop_unshared_keys(entries, (*path, key))


def without_keys(node: Node, keys: list[str]) -> Node:
    """Return a dense container without some of its own keys, for reading."""
    data = {**node._data}
    for key in keys:
        del data[key]
    return node._derive(data, node._shape, node._names)


class LazyNode(Node):
    """A container whose entries live in its members.

    `_data` is a read-only view for finding and listing keys. What changes entries goes to the
    members instead, and what needs whole arrays works on `_dense()`.

    Attributes:
        _twin: The same data as a dense container, if a transform such as `vmap` built this stack
            from stacked arrays. It is split into members when they are first needed.
    """

    _held: list[Node] | None = None
    _twin: Node | None = None
    _stack_name: str | None = None

    @classmethod
    def _of(cls, members: list[Node], dim: int, name: str | None = None) -> Self:
        is_typed = cls._is_record or members[0]._is_record
        node: Any = object.__new__(members[0]._class_of_stack(members) if is_typed else cls)
        node._hold(members, dim)
        node._stack_name = name
        return node  # type: ignore[no-any-return]

    def _hold(self, members: list[Node], dim: int) -> None:
        self._shape = stacked_shape(members, dim)
        if self._is_record or members[0]._is_record:
            cls = members[0]._class_of_stack(members)
            if cls is not type(self):  # torch.compile cannot follow the assignment.
                self.__class__ = cls
        self._held, self._twin, self._stack_dim = members, None, dim
        self._device, self._backend = members[0]._device, members[0]._backend

    @property
    def _members(self) -> list[Node]:  # type: ignore[override]
        if self._held is None:
            if self._is_abstract():
                return []
            self._held = [] if self._twin is None else unbind(self._twin, self._stack_dim)
            self._twin = None
        return self._held

    @property
    def _data(self) -> Any:  # type: ignore[override]
        return self._dense()._data if self._is_abstract() else Columns(self)

    def _is_abstract(self) -> bool:
        """Tell whether a transform put placeholders for the arrays, which cannot be taken apart."""
        twin = self._twin
        return twin is not None and twin._has_arrays() and not twin._backends()

    @property
    def _names(self) -> Names | None:
        if self._twin is not None:
            return self._twin._names
        members, dim = self._members, self._stack_dim
        own = members[0]._names if members else None
        if own is None and self._stack_name is None:
            return None
        inner = resized(own, len(self._shape) - 1)
        return (*inner[:dim], self._stack_name, *inner[dim:])

    @_names.setter
    def _names(self, names: Names | None) -> None:
        self._stack_name = resized(names, len(self._shape))[self._stack_dim]

    def _rename(self, names: Names | None, ndim: int | None = None) -> None:
        full = list(resized(self._names, len(self._shape)))
        ndim = len(full) if ndim is None else ndim
        full[:ndim] = resized(names, ndim)
        self._stack_name = full.pop(self._stack_dim)
        for member in self._members:
            member._rename(compact(full))

    def _derive(
        self, data: dict[str, Any], shape: Shape, names: Names | None, cls: Any = None
    ) -> Any:
        return super()._derive(data, shape, names, cls or Node._plain_class)

    def _restacked(self, members: list[Any]) -> Self:
        if members:
            return self._of(members, self._stack_dim, self._stack_name)
        empty = object.__new__(type(self))
        empty._shape, empty._stack_dim, empty._stack_name = (
            self._shape,
            self._stack_dim,
            self._stack_name,
        )
        return empty

    def _outline(self) -> Outline:
        if self._twin is not None:
            return self._twin._outline()
        members = [member._outline() for member in self._members]
        if not members:
            return Outline(self._shape, "", entries={})
        return stacked_outline(members, self._stack_dim, len(members))

    def _described(self, walk: DescribeWalk, path: Path) -> Stack:
        members: list[Any] = [walk.inner(member, self, path) for member in self._members]
        dim = self._stack_dim
        name = resized(self._names, len(self._shape))[dim]
        return Stack(self._shape, dim, name, members, *self._record_class(), self)

    def _stacked(self, key: str, entries: list[Any]) -> Any:
        """Return the entry that users get for the members' `entries` under one key."""
        rows = [m._plain({key: e}, m._shape) for m, e in zip(self._members, entries)]
        return _joined(rows, self._stack_dim)._data[key]

    def _dense(self) -> Any:
        if self._twin is not None:
            return self._twin
        if not self._members:
            return self._derive({}, self._shape, self._names)
        members = [member._dense()._shallow() for member in self._members]
        try:
            dense = _joined(members, self._stack_dim)
        except KeyMismatchError:
            if not is_called_by_torchrl():
                raise
            _drop_unshared_keys(members, ())
            dense = _joined(members, self._stack_dim)
        dense._rename(self._names)
        return dense

    def _dense_if_lazy(self) -> Any:
        try:
            return self._dense()
        except (ShapeError, KeyMismatchError):
            nested = {key: entry for key, entry in self._data.items() if isinstance(entry, Node)}
            if not nested:
                raise
        # Only the nested stacks whose members differ have to stay lazy.
        dense = self._memberwise(without_keys, list(nested))._dense()
        for key, stack in nested.items():
            try:
                dense._data[key] = stack._dense_if_lazy()
            except (ShapeError, KeyMismatchError):
                dense._data[key] = copied(stack)
        dense._data = {key: dense._data[key] for key in self._data}
        return dense

    def _is_dense(self) -> bool:
        return False

    def _holds_view(self) -> bool:
        return any(member._origin is not None or member._holds_view() for member in self._members)

    def _has_stacks(self) -> bool:
        return True

    def _memberwise(self, function: Callable[..., Any], *args: Any) -> Self:
        return self._restacked([member._memberwise(function, *args) for member in self._members])

    def _contents(self) -> Collection[Any]:
        return self._members

    def _own_holders(self) -> list[Node]:
        holders = [holder for member in self._members for holder in member._own_holders()]
        return list({id(holder): holder for holder in holders}.values())

    def _holders(self, path: Path = ()) -> Iterator[tuple[Path, Node]]:
        for member in self._members:
            yield from member._holders(path)

    def _children(self) -> list[tuple[Path, Node]]:
        return [((), member) for member in self._members]

    def _arrays(self, found: list[Array], spare: bool = False) -> list[Array]:
        for member in self._members:
            member._arrays(found, spare)
        return found

    def _models(self, found: list[Array]) -> list[Array]:
        for member in self._members:
            member._models(found)
        return found

    def _first_model(self) -> Array | None:
        for member in self._members:
            model = member._first_model()
            if model is not None:
                return model
        return None

    def _has_arrays(self) -> bool:
        return any(
            node._has_arrays()
            for node in ([self._twin] if self._twin is not None else self._members)
        )

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Self:
        return self._restacked([member._mapped(arrays, share) for member in self._members])

    def _shallow(self) -> Self:
        return self._restacked([member._shallow() for member in self._members])

    def _locate(self, path: Path, batched: bool) -> Iterator[tuple[Path, Entry, str]]:
        if not batched:
            for member in self._members:
                yield from member._locate(path, batched)

    def _batched(self, found: list[Array]) -> list[Array]:
        return found

    def _spread(self, operand: Array, found: list[Array], unbatched: Array | None = None) -> None:
        dim, backend = self._stack_dim, backend_of(operand)
        for place, member in enumerate(self._members):
            piece = operand
            if operand.ndim > dim:
                index = select(tuple(operand.shape), dim, place if operand.shape[dim] > 1 else 0)
                (piece,) = backend.index([operand], index)
            member._spread(piece, found, unbatched)

    def _pair(self, other: Any, walk: ZipWalk, holder: Node, ndim: int, path: Path) -> None:
        if not isinstance(other, Node):
            raise different_kinds(path, self, other)
        pieces = cut(Edit(self, None).entry, self, other, self._shape, (self._stack_dim,), path)
        for member, piece in zip(self._members, pieces):
            member._pair(piece, walk, holder, ndim, path)

    def _collect_targets(self, targets: Targets) -> None:
        for member in self._members:
            member._collect_targets(targets)

    def _write_parts(self, value: Any, writer: Writer, path: Path) -> None:
        if not read_positions(writer.index):  # No member can be chosen, so all are rewritten.
            rows = self._dense()._shallow()  # Its arrays are new, unless they are immutable.
            into_rows = Writer(rows, writer.index, writer.edit and Edit(rows, value), writer.add)
            into_rows.write(rows, value, path)
            into_rows.commit()
            writer.at_index(whole(self._shape), add=False).write(self, rows, path)
            return
        pieces, dims, shape = route(self, writer.index)
        # Nothing below looks at the other members, so the cost does not grow with them.
        if self is writer.root:
            writer.reached = [member for member, _ in pieces]
        if isinstance(value, (Node, Mapping)):
            if not pieces:
                return
            read = Edit(pieces[0][0] if self is writer.root else writer.root, value).entry
            values = cut(read, self, value, shape, dims, path, fills=True)
        elif dims and getattr(value, "shape", ()) != ():
            raise cannot_write(path, self, value)
        else:
            values = [value] * len(pieces)
        for (member, index), piece in zip(pieces, values):
            if not isinstance(index, Index):
                index = whole(member._shape)
            writer.at_index(index).write(member, piece, path)

    def _walked(self, walk: MapWalk) -> Any:
        walk.met_views = True
        return self._planned(walk.plan)

    def _unbound(self, columns: Iterator[Any], plans: Selections) -> list[Any]:
        return [self._planned(plan) for plan in plans.each()]

    def _planned(self, plan: Plan) -> Any:
        if isinstance(plan, Index) and not read_positions(plan):
            return transform(self._dense(), plan)
        shape = plan._shape_for(self._shape)
        names = None if self._names is None else plan._names_for(self._names)
        if 0 in shape and (0 in self._shape or not route(self, plan).pieces):
            return self._emptied(plan, shape, names)
        pieces, dims, shape = route(self, plan)
        members = [member if each is None else transform(member, each) for member, each in pieces]
        for dim in reversed(dims):
            size, at = shape[dim], dim if len(dims) == 1 else 0
            name = resized(names, len(shape))[dim]
            members = [
                self._of(members[i : i + size], at, name) for i in range(0, len(members), size)
            ]
        result = members[0]
        if names is not None and result._names != names:
            result = result._shallow()
            result._rename(names)
        return result

    def _emptied(self, plan: Plan, shape: Shape, names: Names | None) -> Any:
        """Return a result that has no elements. It is dense, so that it can keep the keys."""
        if not self._members:
            return self._derive({}, shape, names)
        one = self._restacked(self._members[:1])._dense()
        sizes = tuple([a if b < 0 else b for a, b in zip(one._shape, self._shape)])
        full = transform(one, expand(one._shape, sizes))
        plan.shape = tuple(
            [sizes[s] if n < 0 and s is not None else n for n, s in zip(plan.shape, plan.sources)]
        )
        # A copy, because a broadcast cannot be written.
        return copied(transform(full, plan))

    def _check_unlocked(self, path: Path, nested: bool = False) -> None:
        super()._check_unlocked(path, nested)
        if not nested:  # Otherwise the members have just been checked, as children.
            for member in self._members:
                member._check_unlocked(path)

    def _set_entry(self, edit: Edit, path: Path, value: Any, prefix: Path) -> None:
        if not edit.ignore_lock and len(path) == 1:
            self._check_unlocked(prefix + path)
        for member, piece in edit.for_members(self, value, prefix + path, key=path):
            member._set_entry(edit, path, piece, prefix)

    def _unbind(self, key: str) -> None:
        for holder in self._own_holders():
            if key in holder._data:
                holder._unbind(key)

    def _take_state(self, other: Node) -> Self:
        members, dim = other._members, other._stack_dim
        if members is None:
            dim = min(self._stack_dim, len(other._shape) - 1)
            members = unbind(other, dim)
        if dim == self._stack_dim and len(members) == len(self._members):
            members = [
                own._take_state(new) if own is not new and own._is_like(new) else new
                for own, new in zip(self._members, members)
            ]
        if members:
            self._hold(list(members), dim)
        self._rename(other._names)
        self._location = other._location
        return self


def element_count(node: Node) -> int:
    """Return the number of elements of a batch, also where its members differ in size."""
    if -1 not in node._shape:
        return numel(node._shape)
    return sum(element_count(member) for member in node._members or ())
