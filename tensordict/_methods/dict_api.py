"""Reading, setting, listing and updating entries, and mapping a function over them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from tensordict._core.align import for_writing
from tensordict._core.edit import Edit
from tensordict._core.indices import index_ranks, to_index
from tensordict._core.node import Node
from tensordict._core.placement import goes_as_given, is_host
from tensordict._core.write import Writer, check_compatible
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import ragged_in
from tensordict._entries.rows import Rows
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import BadKeyError, EntryError, KeyMismatchError
from tensordict._keys import ENTRY_FAULTS, as_path, at_key, show, through_leaf, to_key, to_path
from tensordict._ops.apply import Application
from tensordict._ops.indexing import ExistingWrite, NumberWrite
from tensordict._ops.inside import split_index, written_inside
from tensordict._ops.mapping import (
    IsLeaf,
    Keys,
    default_is_leaf,
    exposed_items,
    holds_nothing,
    is_non_tensor_class,
    unlocked_holders,
)
from tensordict._ops.regroup import regrouped
from tensordict._ops.strict import check_same_keys
from tensordict._ops.structure import emptied
from tensordict._ops.update import (
    Merge,
    Source,
    check_covered,
    clashes,
    entries_of,
    holds_only_arrays,
    prepared,
)
from tensordict._plan.index import whole
from tensordict._typing import MISSING, NestedKey, Path


def _last_part(path: Path) -> str:
    return path[-1]


def _takes_one_dim(index: Any) -> bool:
    return index is not Ellipsis and not isinstance(index, tuple) and index_ranks(index)[0] == 1


class DictMethods(Node):
    """The methods that a container shares with a dict. A write changes everything, or nothing."""

    # Section: Reading and setting.

    def get(self, key: NestedKey, default: Any = MISSING, **options: Any) -> Any:
        """Return the entry at `key`, or `default` (None if not given) if there is none.

        Unlike `td[key]`, it gives non-tensor data as a `NonTensorData` or `NonTensorStack`.

        Args:
            key: A string, or a tuple of strings.
            default: What a missing key gives.
            **options: At most one of the forms below, for arrays that may differ in shape between
                the members of a lazy stack, or between the rows of any other container.

        Keyword Args:
            as_list: Give a list of them.
            as_padded_tensor: Give one array, in which they are padded in every dimension.
            as_nested_tensor: Give a `NestedTensor`.
            padding_value: With `as_padded_tensor`. The default is 0.
            padding_side: With `as_padded_tensor`: "right", the default, or "left".
            length: With `as_padded_tensor`: pad to this length. A longer array is an error.
            pad_to_multiple_of: With `as_padded_tensor`: round the length up to a multiple.
            layout: With `as_nested_tensor`: a torch layout, to get torch's own nested tensor.

        Example:
            >>> td = TensorDict({"next": {"reward": np.ones(2)}}, batch_size=[2])
            >>> td.get(("next", "reward")), td.get("missing")
            (array([1., 1.]), None)
        """
        node: Node
        entry: Any
        if type(key) is str:
            node, entry = self, self._data.get(key)
        else:
            node = entry = self
            path = to_path(key)
            for depth, part in enumerate(path):
                if not isinstance(entry, Node):
                    if entry is not None and default is MISSING:
                        raise through_leaf(path[:depth], path)
                    entry = None
                    break
                node, entry = entry, entry._data.get(part)
        if entry is None:
            return None if default is MISSING else default
        if options:
            return regrouped(node, entry, to_path(key), **options)
        return node._exposed(entry) if isinstance(entry, Entry) else entry

    def set(
        self, key: NestedKey, item: Any, inplace: bool = False, *, non_blocking: bool = False
    ) -> Self:
        """Store `item` at `key`, creating nested containers on the way, and return `self`.

        Arrays are stored as given, and must start with the batch size. Numbers, lists of numbers
        and NumPy arrays take the container's backend. A mapping becomes a nested container, any
        other list becomes one object per row, and anything else one object for the batch.

        Args:
            key: A string, or a tuple of strings.
            item: The value.
            inplace: Write into the entry if it exists, as `set_` does.
            non_blocking: Permit a move to the container's device to end later.
        """
        path = (key,) if type(key) is str else to_path(key)
        holder = self if len(path) == 1 else self._find(path[:-1])
        is_open = not inplace and isinstance(holder, Node) and not holder._locked
        # Whether a NumPy array stays one depends on the arrays outside a nested holder too.
        if is_open and goes_as_given(holder, item) and (holder is self or not is_host(item)):
            holder._bind(path[-1], item)
            return self
        if inplace and self._find(path) is not None:
            writer = Writer(self, whole(self._shape))
            writer.write(self, writer.lined_up(self, {to_key(path): item}), ())
            writer.commit(non_blocking)
        else:
            with Edit(self, item, non_blocking) as edit:
                edit.set(self, path, item)
        return self

    def setdefault(self, key: NestedKey, default: Any, inplace: bool = False) -> Any:
        """Return the entry at `key`, after setting it to `default` if it is missing."""
        if self._find(to_path(key)) is None:
            self.set(key, default, inplace)
        return self.get(key)

    def pop(self, key: NestedKey, default: Any = MISSING) -> Any:
        """Remove the entry at `key` and return it, or return `default` if there is none."""
        path = to_path(key)
        if default is not MISSING and self._find(path) is None:
            return default
        holder = self._holder(path, "Use one of them, or pass a default.")
        holder._check_unlocked(path)
        value = holder._exposed(holder._data[path[-1]])
        holder._unbind(path[-1])
        return value

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the key and entry that were added last."""
        if not self._data:
            raise BadKeyError("Cannot pop an item from an empty container. Check is_empty() first.")
        key = list(self._data)[-1]
        return key, self.pop(key)

    def del_(self, key: NestedKey) -> Self:
        """Remove the entry at `key`, and return `self`.

        On a lazy stack, that is from every member that has it.
        """
        for holder in unlocked_holders(self, to_path(key)):
            holder._unbind(to_path(key)[-1])
        return self

    def __delitem__(self, key: NestedKey) -> None:
        self.del_(key)

    def clear(self) -> Self:
        """Remove all entries, and return `self`."""
        keys = [(holder, key) for holder in self._own_holders() for key in holder._data]
        for holder, key in keys:
            holder._check_unlocked((key,))
        for holder, key in keys:
            holder._unbind(key)
        self._holding.release(self)
        return self

    def __contains__(self, key: object) -> bool:
        if type(key) is str:
            return key in self._data
        path = as_path(key)
        if path is None:
            raise KeyMismatchError(
                f"`in` looks for a key, and {key!r} is not one. Use a string or a tuple of strings."
            )
        return self._find(path) is not None

    def keys(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        is_leaf: IsLeaf | None = None,
        *,
        sort: bool = False,
    ) -> Keys:
        """Return a live view of the keys.

        Args:
            include_nested: Also list the entries of nested containers, as tuples.
            leaves_only: List only the entries whose class passes `is_leaf`.
            is_leaf: By default, only arrays pass. `is_leaf_nontensor` adds non-tensor data.
            sort: List them in alphabetical order instead of the order of insertion.

        Example:
            >>> td = TensorDict(a=np.zeros(1), b={"c": np.zeros(1)})
            >>> list(td.keys(include_nested=True, leaves_only=True))
            ['a', ('b', 'c')]
        """
        return Keys(
            self, include_nested, (is_leaf or default_is_leaf) if leaves_only else None, sort
        )

    def items(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        is_leaf: IsLeaf | None = None,
        *,
        sort: bool = False,
    ) -> Iterator[tuple[Any, Any]]:
        """Iterate over keys and entries, as `get` gives them. The flags are those of `keys`."""
        keep = (is_leaf or default_is_leaf) if leaves_only else None
        return exposed_items(self, include_nested, keep, sort)

    def values(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        is_leaf: IsLeaf | None = None,
        *,
        sort: bool = False,
    ) -> Iterator[Any]:
        """Iterate over the entries, as `get` gives them. The flags are those of `keys`."""
        items = self.items(include_nested, leaves_only, is_leaf, sort=sort)
        return (value for _, value in items)

    @property
    def sorted_keys(self) -> list[str]:
        """The top-level keys in alphabetical order."""
        return sorted(self.keys())

    def entry_class(self, key: NestedKey) -> type:
        """Return the class of what `get(key)` gives."""
        path = to_path(key)
        return self._holder(path)._class_of(self._find(path))

    def is_empty(self) -> bool:
        """Tell whether there is nothing here but empty containers."""
        return holds_nothing(self)

    def set_non_tensor(self, key: NestedKey, value: Any) -> Self:
        """Store any value, even a number or a list, as one object for the whole batch."""
        is_entry = isinstance(value, Node) and value._is_non_tensor
        return self.set(key, value if is_entry else NonTensor.constant(value, ()))

    def non_tensor_items(self, include_nested: bool = False) -> tuple[tuple[Any, Any], ...]:
        """Return the keys and entries of the non-tensor data."""
        return tuple(
            (key, value) for key, value in self.items(include_nested, True, is_non_tensor_class)
        )

    # Section: Writing in place.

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
        # Finding a key in a lazy stack visits every member, and the write needs only some.
        is_for_rows = self._members is not None and (len(path) == 1 or _takes_one_dim(index))
        holder, depth = (self, 0) if is_for_rows else (self._holder(path), len(path) - 1)
        if holder._members is not None:
            writer = Writer(self, to_index(holder._shape, index))
            writer.write(holder, {to_key(path[depth:]): value}, path[:depth])
            writer.commit(non_blocking)
            return self
        entry = holder._data[path[-1]]
        nested = ragged_in(entry)
        halves = None if nested is None else split_index(nested, index)
        if nested is not None and halves is not None:
            index, inside = halves
            try:
                value = written_inside(nested, index, inside, value) if inside else value
            except ENTRY_FAULTS as error:
                raise at_key(error, path) from error
        shape = entry._shape if isinstance(entry, (Node, Rows)) else tuple(entry.shape)
        writer = Writer(self, to_index(shape, index))
        writer.fills_unbatched = index is Ellipsis
        if isinstance(entry, UnbatchedTensor):
            entry._receive_inside(value, writer, path)
        else:
            writer.entry(holder, path, value, aligned=False)
        writer.commit(non_blocking)
        return self

    def fill_(self, key: NestedKey, value: Any) -> Self:
        """Write one number into all of an entry, or of a nested container, and return `self`."""
        path = to_path(key)
        entry = self._find(path)
        if isinstance(entry, Entry) and is_non_tensor_class(self._holder(path)._class_of(entry)):
            raise EntryError(f"Cannot fill {show(path)}, which is non-tensor data. Use set.")
        return self.set_at_(key, value, ...)

    def zero_(self) -> Self:
        """Write zeros into every array, and return `self`."""
        self._holding.write(self, 0, NumberWrite(self, whole(self._shape)))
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
        entries = prepared(source, kwargs, keys_to_update, clone)
        if update_batch_size and clashes(self, source):
            resized = self._derive({}, source._shape, source._names)
            if self._members is not None and source._members:
                resized = emptied(source)
            resized.update(entries, non_blocking=non_blocking)
            check_covered(self, resized, ())
            return self._become(resized)
        if isinstance(source, Node) and not source._has_arrays():
            check_compatible(source, self._shape)  # Otherwise an array shows it, by name.
        writer = Writer(self, whole(self._shape)) if inplace else None
        with Edit(self, entries, non_blocking) as edit:
            edit.ignore_lock = ignore_lock
            Merge(edit, writer, is_leaf, update_batch_size).into(self, entries, ())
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
        index = whole(self._shape)
        source = for_writing(input_dict_or_td, self, index)
        source = prepared(source, kwargs, keys_to_update, clone)
        self._holding.write(self, source, ExistingWrite(self, index, non_blocking))
        return self

    def update_at_(
        self,
        input_dict_or_td: Source,
        idx: Any,
        clone: bool = False,
        *,
        non_blocking: bool = False,
        keys_to_update: Iterable[NestedKey] | None = None,
        strict: bool = False,
    ) -> Self:
        """Write into the rows `idx` of existing entries. A key that does not exist is an error.

        With `strict=True`, so is a key that the rows leave out, as in `td.at[idx].set`.
        """
        if strict and keys_to_update is not None:
            raise ValueError("strict=True writes every key. Drop it, or drop keys_to_update.")
        writer = Writer(self, to_index(self._shape, idx))
        source = writer.lined_up(self, input_dict_or_td)
        if strict:
            check_same_keys(writer, source)
        source = prepared(source, {}, keys_to_update, clone)
        self._holding.write(self, source, ExistingWrite(self, writer.index, non_blocking))
        return self

    def copy_(self, tensordict: Source, non_blocking: bool = False) -> Self:
        """The same as `update_`."""
        return self.update_(tensordict, non_blocking=non_blocking)

    def copy_at_(
        self, tensordict: Source, idx: Any, non_blocking: bool = False, *, fast: bool = False
    ) -> Self:
        """The same as `update_at_`. With `fast`, raise unless it only has to copy plain arrays."""
        if fast and not holds_only_arrays(tensordict):
            raise EntryError(
                "fast=True needs a dense container of plain arrays as the source. Pass fast=False."
            )
        return self.update_at_(tensordict, idx, non_blocking=non_blocking)

    def replace(self, *args: Any, **kwargs: Any) -> Self:
        """Return a shallow copy, updated with a mapping or with keywords."""
        return self._shallow().update(dict(*[entries_of(arg) for arg in args], **kwargs))

    # Section: Any function.

    def apply(
        self,
        fn: Callable[..., Any],
        *others: Any,
        named: bool = False,
        nested_keys: bool = False,
        **options: Any,
    ) -> Any:
        """Return a container of `fn(array, *matching entries of others)` for every array.

        An entry for which `fn` returns None is left out, and if nothing remains the result is
        None. Non-tensor data is kept as it is.

        Args:
            fn: The function.
            *others: Containers that are matched by key.
            named: Pass `fn` the last part of the key first.
            nested_keys: With `named`, pass it the whole key.
            **options: The keywords below.

        Keyword Args:
            batch_size: The batch size of the result, if `fn` changes it.
            device: The device of the result. None gives it none.
            names: The dimension names of the result.
            inplace: Write the results into the entries, and return `self`.
            default: Passed to `fn` for an entry that one of `others` lacks.
            filter_empty: True drops all empty nested containers and False keeps them. By
                default only those that `fn` emptied are dropped.
            propagate_lock: Lock the result if this container is locked.
            call_on_nested: Call `fn` on the top-level entries, whatever they are.
            is_leaf: Call `fn` on the entries whose class passes.
            out: A container to set the results in.

        Example:
            >>> td = TensorDict(x=np.array([1.0, 4.0]), batch_size=[2])
            >>> td.apply(lambda x, y: np.sqrt(x) + y, td)["x"]
            array([2., 6.])
        """
        key_of = (to_key if nested_keys else _last_part) if named else None
        return Application(fn, key_of, **options).run(self, others)

    def apply_(self, fn: Callable[..., Any], *others: Any, **options: Any) -> Self:
        """The same as `apply` with `inplace=True`."""
        self.apply(fn, *others, inplace=True, **options)
        return self

    def named_apply(
        self, fn: Callable[..., Any], *others: Any, nested_keys: bool = False, **options: Any
    ) -> Any:
        """Like `apply`, but `fn` first takes the key: its last part, or all with `nested_keys`."""
        return DictMethods.apply(self, fn, *others, named=True, nested_keys=nested_keys, **options)
