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
    """Return whether `index` applies to exactly one dimension."""
    return index is not Ellipsis and not isinstance(index, tuple) and index_ranks(index)[0] == 1


class DictMethods(Node):
    """The methods that a container shares with a dict. A write that raises changes nothing."""

    # Section: Reading and setting.

    def get(self, key: NestedKey, default: Any = MISSING, **options: Any) -> Any:
        """Return the entry at `key`, or `default` if the key is missing.

        For non-tensor data, `get` returns the `NonTensorData` or `NonTensorStack` that wraps the
        values, whereas `td[key]` returns the values themselves.

        Args:
            key: A string, or a tuple of strings for a nested entry.
            default: The value to return if the key is missing. If you omit it, `get` returns None.
            **options: The keywords below. They let you read an entry whose rows differ in shape,
                such as an entry of a lazy stack. Use at most one of the three `as_` keywords.

        Keyword Args:
            as_list: Return a list with one array for each row, or for each member of a lazy stack.
            as_padded_tensor: Return one array, in which the rows are padded to the same shape.
            as_nested_tensor: Return a `NestedTensor`, which holds the rows without padding.
            padding_value: The value that `as_padded_tensor` pads with. The default is 0.
            padding_side: Where `as_padded_tensor` pads. Either "right" (the default) or "left".
            length: With `as_padded_tensor`, pad to this length. A longer row raises an error.
            pad_to_multiple_of: With `as_padded_tensor`, round the padded length up to a multiple of
                this number.
            layout: With `as_nested_tensor`, a torch layout such as `torch.jagged`. The result is
                then one of torch's own nested tensors.

        Example:
            >>> td = TensorDict({"next": {"reward": np.ones(2)}}, batch_size=[2])
            >>> td.get(("next", "reward"))
            array([1., 1.])
            >>> td.get("missing") is None
            True
            >>> rows = lazy_stack([TensorDict(x=np.ones(1)), TensorDict(x=np.ones(2))])
            >>> rows.get("x", as_padded_tensor=True).tolist()
            [[1.0, 0.0], [1.0, 1.0]]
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
        """Store `item` at `key`, and return `self`.

        Missing nested containers are created. What is stored depends on the type of `item`:

        - An array is stored without a copy, unless it has to move to the container's backend or
          device. Its shape must start with the batch size.
        - A number, a list of numbers or a NumPy array becomes an array of the container's backend.
        - A mapping becomes a nested container.
        - Any other list becomes non-tensor data with one object for each row.
        - Any other object becomes non-tensor data with one value for the whole batch.

        Args:
            key: A string, or a tuple of strings for a nested entry.
            item: The value to store.
            inplace: If the key exists, copy `item` into the existing entry, as `set_` does.
            non_blocking: Allow the call to return before a copy to the container's device has
                finished.

        Example:
            >>> td = TensorDict(batch_size=[2])
            >>> _ = td.set(("next", "reward"), np.ones(2))
            >>> td["next"]["reward"]
            array([1., 1.])
        """
        path = (key,) if type(key) is str else to_path(key)
        holder = self if len(path) == 1 else self._find(path[:-1])
        is_open = not inplace and isinstance(holder, Node) and not holder._locked
        # Converting a NumPy array depends on the backend of the whole tree, which a nested
        # container does not know.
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
        """Set `key` to `default` if the key is missing, and then return `get(key)`.

        `inplace` has no effect, because an existing entry is never written.
        """
        if self._find(to_path(key)) is None:
            self.set(key, default, inplace)
        return self.get(key)

    def pop(self, key: NestedKey, default: Any = MISSING) -> Any:
        """Remove the entry at `key`, and return it.

        If the key is missing, return `default`. Without a `default`, a missing key raises
        `KeyError`.

        Example:
            >>> td = TensorDict(x=np.zeros(2), y=np.ones(2))
            >>> td.pop("y")
            array([1., 1.])
            >>> list(td.keys())
            ['x']
        """
        path = to_path(key)
        if default is not MISSING and self._find(path) is None:
            return default
        holder = self._holder(path, "Use one of them, or pass a default.")
        holder._check_unlocked(path)
        value = holder._exposed(holder._data[path[-1]])
        holder._unbind(path[-1])
        return value

    def popitem(self) -> tuple[str, Any]:
        """Remove the entry that was added last, and return it as a `(key, entry)` pair."""
        if not self._data:
            raise BadKeyError("Cannot pop an item from an empty container. Check is_empty() first.")
        key = list(self._data)[-1]
        return key, self.pop(key)

    def del_(self, key: NestedKey) -> Self:
        """Remove the entry at `key`, and return `self`. This is the same as `del td[key]`.

        In a lazy stack, the entry is removed from every member that has it.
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
        """Return a set-like view of the keys, which reflects later changes to the container.

        Args:
            include_nested: Also list the keys inside nested containers, as tuples of strings.
            leaves_only: List only the leaves. By default the leaves are the arrays, so nested
                containers and non-tensor data are left out.
            is_leaf: With `leaves_only`, a function that is called with the class of each entry, and
                returns True for a leaf. Pass `is_leaf_nontensor` to include non-tensor data.
            sort: List the keys in alphabetical order instead of insertion order.

        Example:
            >>> td = TensorDict(a=np.zeros(1), b={"c": np.zeros(1)})
            >>> list(td.keys())
            ['a', 'b']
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
        """Iterate over `(key, entry)` pairs. See `keys` for the arguments.

        Each entry has the form that `get` returns, so non-tensor data is in its wrapper.

        Example:
            >>> td = TensorDict(a=np.zeros(1), b={"c": np.zeros(3)})
            >>> for key, array in td.items(include_nested=True, leaves_only=True):
            ...     print(key, array.shape)
            a (1,)
            ('b', 'c') (3,)
        """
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
        """Iterate over the entries, in the form that `get` returns. See `keys` for arguments."""
        items = self.items(include_nested, leaves_only, is_leaf, sort=sort)
        return (value for _, value in items)

    @property
    def sorted_keys(self) -> list[str]:
        """The top-level keys in alphabetical order."""
        return sorted(self.keys())

    def entry_class(self, key: NestedKey) -> type:
        """Return the class of the value that `get(key)` would return."""
        path = to_path(key)
        return self._holder(path)._class_of(self._find(path))

    def is_empty(self) -> bool:
        """Return True if the container has no entries, or only empty nested containers."""
        return holds_nothing(self)

    def set_non_tensor(self, key: NestedKey, value: Any) -> Self:
        """Store `value` as one Python object for the whole batch, and return `self`.

        Unlike `set`, this method does not convert a number to an array or split a list into rows.

        Example:
            >>> td = TensorDict(batch_size=[2])
            >>> _ = td.set_non_tensor("classes", ["cat", "dog"])
            >>> td[0]["classes"]
            ['cat', 'dog']
        """
        is_entry = isinstance(value, Node) and value._is_non_tensor
        return self.set(key, value if is_entry else NonTensor.constant(value, ()))

    def non_tensor_items(self, include_nested: bool = False) -> tuple[tuple[Any, Any], ...]:
        """Return the `(key, entry)` pairs of the non-tensor entries.

        With `include_nested`, the result also has the non-tensor entries of nested containers.
        """
        return tuple(
            (key, value) for key, value in self.items(include_nested, True, is_non_tensor_class)
        )

    # Section: Writing in place.

    def set_(self, key: NestedKey, item: Any, *, non_blocking: bool = False) -> Self:
        """Copy `item` into the existing entry at `key`, and return `self`.

        The entry keeps its shape and dtype. On backends with mutable arrays it also keeps its
        memory, so views of the entry see the new values. You can call `set_` on a locked container.
        A value that the dtype cannot hold, such as 1.5 in an integer entry, raises an error.

        Args:
            key: The key of an existing entry.
            item: A number, or an array whose shape starts with the batch size.
            non_blocking: Allow the call to return before a copy between devices has finished.

        Example:
            >>> array = np.zeros(2)
            >>> td = TensorDict(x=array, batch_size=[2])
            >>> _ = td.set_("x", np.ones(2))
            >>> array
            array([1., 1.])
        """
        writer = Writer(self, whole(self._shape))
        source = {key if type(key) is str else to_path(key): item}
        writer.write(self, for_writing(source, self, writer.index), ())
        writer.commit(non_blocking)
        return self

    def set_at_(
        self, key: NestedKey, value: Any, index: Any, *, non_blocking: bool = False
    ) -> Self:
        """Write `value` into part of an existing entry, and return `self`.

        This has the effect of `td[key][index] = value`. It also works where that statement does
        not, such as on JAX, in a lazy stack, or in an HDF5 file. See `set_` for the rules on dtypes
        and for `non_blocking`.

        Example:
            >>> td = TensorDict(x=np.zeros(3), batch_size=[3])
            >>> td.set_at_("x", 7.0, 1)["x"]
            array([0., 7., 0.])
        """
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
        """Set every element of the entry at `key` to the number `value`, and return `self`.

        If the entry is a nested container, all its arrays are filled.
        """
        path = to_path(key)
        entry = self._find(path)
        if isinstance(entry, Entry) and is_non_tensor_class(self._holder(path)._class_of(entry)):
            raise EntryError(
                f"Cannot fill {show(path)}, which is non-tensor data. Use set() to replace it."
            )
        return self.set_at_(key, value, ...)

    def zero_(self) -> Self:
        """Fill every array with zeros in place, and return `self`."""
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
        """Add or replace entries from a mapping or a container, and return `self`.

        Unlike `dict.update`, this method merges nested containers key by key. If it raises an
        error, the container is unchanged.

        Args:
            input_dict_or_td: The source, which is a mapping or a container.
            clone: Store copies of the source's arrays, instead of the arrays themselves.
            inplace: Copy values into the entries that already exist, as `set_` does. New keys are
                still added.
            non_blocking: Allow the call to return before copies between devices have finished.
            keys_to_update: Use only these keys of the source.
            is_leaf: A function that is called with the class of a nested container in the source.
                If it returns True, that container replaces the existing entry instead of being
                merged into it.
            update_batch_size: If the batch size of the source conflicts with this container's,
                adopt the source's batch size. The source must then replace every entry.
            ignore_lock: Add and replace entries even if the container is locked.
            **kwargs: More entries to set.

        Example:
            >>> td = TensorDict(next={"obs": np.zeros(2)}, batch_size=[2])
            >>> _ = td.update({"next": {"done": [False, True]}})
            >>> list(td["next"].keys())
            ['obs', 'done']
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
            check_compatible(source, self._shape)  # With arrays, the error names their key.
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
        """Copy values into existing entries, and return `self`.

        Each entry is written as by `set_`. A key that this container does not have raises an error.
        See `update` for the arguments.

        Example:
            >>> td = TensorDict(x=np.zeros(2), y=np.zeros(2), batch_size=[2])
            >>> td.update_({"x": np.ones(2)})["x"]
            array([1., 1.])
        """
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
        """Copy values into some rows of existing entries, and return `self`.

        Unlike `td[idx] = rows`, this method raises an error for a key that the container does not
        have.

        Args:
            input_dict_or_td: The new rows, as a mapping or a container.
            idx: An index into the batch dimensions.
            clone: Copy the source's arrays before writing them.
            non_blocking: Allow the call to return before copies between devices have finished.
            keys_to_update: Use only these keys of the source.
            strict: Also raise an error if the new rows lack one of the container's keys. The rules
                are the same as for `td.at[idx].set(rows, strict=True)`.

        Example:
            >>> td = TensorDict(x=np.zeros(3), batch_size=[3])
            >>> td.update_at_({"x": np.ones(2)}, slice(1, 3))["x"]
            array([0., 1., 1.])
        """
        if strict and keys_to_update is not None:
            raise ValueError(
                "strict=True requires every key to be written, so you cannot combine it with "
                "keys_to_update. Drop strict, or drop keys_to_update."
            )
        writer = Writer(self, to_index(self._shape, idx))
        source = writer.lined_up(self, input_dict_or_td)
        if strict:
            check_same_keys(writer, source)
        source = prepared(source, {}, keys_to_update, clone)
        self._holding.write(self, source, ExistingWrite(self, writer.index, non_blocking))
        return self

    def copy_(self, tensordict: Source, non_blocking: bool = False) -> Self:
        """Copy the values of `tensordict` into existing entries. This is the same as `update_`."""
        return self.update_(tensordict, non_blocking=non_blocking)

    def copy_at_(
        self, tensordict: Source, idx: Any, non_blocking: bool = False, *, fast: bool = False
    ) -> Self:
        """Copy the values of `tensordict` into the rows `idx`. This is the same as `update_at_`.

        With `fast=True`, the source must be a container that holds only ordinary arrays and is not
        a lazy stack. Any other source raises an error.
        """
        if fast and not holds_only_arrays(tensordict):
            raise EntryError(
                "With fast=True, the source must be a container that holds only ordinary arrays "
                "and is not a lazy stack. Pass fast=False."
            )
        return self.update_at_(tensordict, idx, non_blocking=non_blocking)

    def replace(self, *args: Any, **kwargs: Any) -> Self:
        """Return a shallow copy in which some entries are replaced or added.

        Pass the new entries as a mapping or as keywords. The original container is unchanged, and
        shares its other arrays with the copy.

        Example:
            >>> td = TensorDict(x=np.zeros(2), batch_size=[2])
            >>> td.replace(x=np.ones(2))["x"]
            array([1., 1.])
            >>> td["x"]
            array([0., 0.])
        """
        return self._shallow().update(dict(*[entries_of(arg) for arg in args], **kwargs))

    # Section: Any function.

    def apply(
        self,
        fn: Callable[..., Any],
        *others: Any,
        named: bool = False,
        nested_keys: bool = False,
        **options: Any,
    ) -> Self:
        """Call `fn` on every array, and return a container of the results.

        Non-tensor entries are passed to the result unchanged. If `fn` returns None for an entry,
        the result does not have that key. If that leaves no entries at all, `apply` returns None,
        although its type annotation does not say so.

        Args:
            fn: The function. It is called as `fn(array, *entries)`, where `entries` are the entries
                of `others` under the same key.
            *others: More containers, whose entries are passed to `fn`.
            named: Pass the key as the first argument of `fn`. For a nested entry, this is only the
                last string of the key.
            nested_keys: With `named`, pass the full key of a nested entry, as a tuple.
            **options: The keywords below.

        Keyword Args:
            batch_size: The batch size of the result. Pass it if `fn` changes the batch dimensions.
            device: The device of the result. With None, the result has no device.
            names: The dimension names of the result.
            inplace: Copy the results into the existing entries, and return `self`.
            default: The value to pass to `fn` when one of `others` lacks a key. Without it, a
                missing key raises an error.
            filter_empty: True removes all empty nested containers from the result, and False keeps
                them all. By default a nested container is removed only if `fn` returned None for
                all its entries.
            propagate_lock: Lock the result if this container is locked.
            call_on_nested: Call `fn` on each top-level entry, including nested containers and
                non-tensor data, instead of on the arrays at every level.
            is_leaf: A function that is called with the class of each entry. `fn` is called on the
                entries for which it returns True.
            out: A container to store the results in. It is then returned.

        Example:
            >>> td = TensorDict(x=np.array([1.0, 4.0]), batch_size=[2])
            >>> td.apply(np.sqrt)["x"]
            array([1., 2.])
            >>> td.apply(lambda a, b: a + b, td)["x"]
            array([2., 8.])
        """
        key_of = None
        if named:
            key_of = to_key if nested_keys else _last_part
        result: Self = Application(fn, key_of, **options).run(self, others)
        return result

    def apply_(self, fn: Callable[..., Any], *others: Any, **options: Any) -> Self:
        """Call `fn` on every array, copy the results into the entries, and return `self`.

        This is the same as `apply` with `inplace=True`.
        """
        self.apply(fn, *others, inplace=True, **options)
        return self

    def named_apply(
        self, fn: Callable[..., Any], *others: Any, nested_keys: bool = False, **options: Any
    ) -> Self:
        """Call `fn(key, array)` on every array, and return a container of the results.

        For a nested entry, `key` is the last string of its key, or the full tuple if you pass
        `nested_keys=True`. See `apply` for the other arguments.

        Example:
            >>> td = TensorDict(weight=np.ones(2), bias=np.ones(2))
            >>> td.named_apply(lambda key, x: x * 0 if key == "bias" else x).to_dict()
            {'weight': array([1., 1.]), 'bias': array([0., 0.])}
        """
        return DictMethods.apply(self, fn, *others, named=True, nested_keys=nested_keys, **options)
