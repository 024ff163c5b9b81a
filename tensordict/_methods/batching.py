"""Making batches: creating, joining, padding, packing and sorting."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, overload

from tensordict._core.dispatch import copied, sole_backend
from tensordict._core.edit import Edit
from tensordict._core.fill import filled, to_scalar
from tensordict._core.join import joined_shape
from tensordict._core.lazy.routes import check_even
from tensordict._core.node import Node
from tensordict._core.placement import home_device
from tensordict._core.transform import unbind
from tensordict._entries.base import Entry, loaded
from tensordict._entries.on_disk import PartsOnDisk
from tensordict._entries.ragged import Ragged
from tensordict._entries.stacked import Stacked
from tensordict._errors import BackendError, EntryError, KeyMismatchError, ShapeError
from tensordict._keys import show, to_key, to_path
from tensordict._methods.dict_api import DictMethods
from tensordict._ops.autograd import detached
from tensordict._ops.combine import N, cat, stack
from tensordict._ops.creation import (
    filled_like,
    finished,
    holding,
    lazy_again,
    without_stacked_entries,
)
from tensordict._ops.densify import densified, shared_mask, with_padded_entries
from tensordict._ops.order import entry_at, length_batches, rows_at, sort_by
from tensordict._ops.pack import PackLayout, check_alike, check_layout, gather_arrays, layout_of
from tensordict._ops.padding import PadOptions, pad, pad_sequence, padding_values
from tensordict._ops.regroup import layout_name
from tensordict._plan.dims import numel, resized, spread, to_dim, to_shape
from tensordict._typing import MISSING, Array, NestedKey, Path, Shape
from tensordict.backend._casts import check_joinable
from tensordict.backend._registry import backend_of, find_backend, host_backend

if TYPE_CHECKING:
    from tensordict._containers.dense import TensorDict
    from tensordict._containers.lazy import LazyStackedTensorDict

Order = bool | Iterable[NestedKey] | None


def _joined(keys: Sequence[NestedKey], arrays: list[Any], dim: int, stack: bool) -> Array:
    """Stack or concatenate `arrays`. An error names the key of the array that does not fit."""
    for key, array in zip(keys, arrays):
        if isinstance(array, Entry):
            raise EntryError(
                f"Cannot join {show(to_path(key))}, which is not a plain array. "
                "Leave out nested containers, non-tensor data, and ragged or unbatched entries."
            )
    backend = sole_backend(arrays)
    if backend is None:
        raise BackendError(
            "Joining entries needs at least one array, and all the arrays must be on one backend. "
            "If they are mixed, convert them with to_backend."
        )
    first = tuple(arrays[0].shape)
    dim = to_dim(dim, first, int(stack))
    for key, array in zip(keys, arrays):
        if array.shape == first:
            continue
        path = to_path(key)
        try:
            joined_shape([first, tuple(array.shape)], dim, stack, path)
        except ShapeError:
            raise ShapeError(
                f"Cannot join {show(to_path(keys[0]))} of shape {list(first)} and {show(path)} "
                f"of shape {list(array.shape)} along dim {dim}. Reshape one, or use pack()."
            ) from None
    check_joinable(arrays)
    return (backend.stack if stack else backend.concat)([arrays], dim)[0]


class BatchingMethods(DictMethods):
    """The methods that build a batch from parts, or arrange its rows."""

    # Section: New containers.

    def _blank(self, shape: Shape, dtype: Any) -> Any:
        """Return a container of zeros with these keys, the batch size `shape`, and `dtype`.

        The zeros are made before the cast, because the real values might not fit in `dtype`.
        """
        blank = filled(self, len(self._shape), shape, 0, (), keep=True)
        return blank if dtype is None else blank.to(dtype=dtype, cast_filter=None)

    def new_full(
        self,
        size: Any,
        fill_value: Any,
        *,
        dtype: Any = None,
        device: Any = MISSING,
        requires_grad: bool = False,
        layout: Any = None,
        pin_memory: bool | None = None,
        empty_lazy: bool = False,
    ) -> Self:
        """Return a container with the same keys and a new batch size, filled with one number.

        Each array keeps its dimensions after the batch dimensions. A non-tensor entry keeps its
        value if all its rows have the same value, and otherwise holds None.

        Args:
            size: The batch size of the result.
            fill_value: The number to fill every array with.
            dtype: The dtype of every array. By default each array keeps its dtype.
            device: The device of the result. By default each array stays on its device.
            requires_grad: Make every array require a gradient.
            layout: Accepted for compatibility with torch. It must be None or `torch.strided`.
            pin_memory: Put the arrays in page-locked memory.
            empty_lazy: Replace each lazy stack with a lazy stack of empty members. You can then
                write rows with different keys and shapes into it.

        Example:
            >>> TensorDict(x=np.ones((5, 2)), batch_size=[5]).new_full([1], 7)["x"]
            array([[7., 7.]])
        """
        if layout is not None and str(layout).rpartition(".")[2] != "strided":
            raise BackendError(f"Only the strided layout is supported, got {layout!r}.")
        shape, value = to_shape(size), to_scalar(fill_value, "fill_value")
        model = without_stacked_entries(self) if empty_lazy else self
        if dtype is not None:
            model = model._blank((0,) * len(self._shape), dtype)
        result = filled_like(model, shape, value)
        if self._names is not None:  # The names go to the last dimensions, as in `expand`.
            result._rename(((None,) * len(shape) + self._names)[len(self._shape) :])
        result = lazy_again(result, self) if empty_lazy else result
        return finished(result, device, requires_grad, pin_memory)  # type: ignore[no-any-return]

    def new_zeros(self, *size: Any, **options: Any) -> Self:
        """Return a container with the same keys and the batch size `size`, filled with zeros.

        Pass the size as separate integers or as one sequence. See `new_full` for the options.

        Example:
            >>> step = TensorDict(obs=np.ones(4))
            >>> step.new_zeros(100)["obs"].shape
            (100, 4)
        """
        return self.new_full(spread(size, None, "size"), 0, **options)

    def new_ones(self, *size: Any, **options: Any) -> Self:
        """Return a container with the same keys and the batch size `size`, filled with ones.

        Pass the size as separate integers or as one sequence. See `new_full` for the options.
        """
        return self.new_full(spread(size, None, "size"), 1, **options)

    def new_empty(self, *size: Any, **options: Any) -> Self:
        """Return a container with the same keys and the batch size `size`.

        This is the same as `new_zeros`. Unlike in torch, the memory is never left uninitialised.
        """
        return self.new_zeros(*size, **options)

    def new_tensor(
        self,
        data: Any,
        *,
        dtype: Any = None,
        device: Any = MISSING,
        requires_grad: bool = False,
        pin_memory: bool | None = None,
    ) -> Self:
        """Return a container with the same keys and dtypes, in which every array copies `data`.

        If `data` is an array, a list or a number, its shape becomes the batch size. If `data` is a
        container, each entry copies the entry of `data` with the same key. See `new_full` for the
        other arguments.
        """
        if isinstance(data, Node):
            data = detached(data._dense())
        else:
            array = host_backend().from_python(data) if find_backend(data) is None else data
            (data,) = backend_of(array).detach([array])
        model = self if dtype is None else self._blank((0,) * len(self._shape), dtype)
        result = copied(holding(model, data, ()))
        return finished(result, device, requires_grad, pin_memory)  # type: ignore[no-any-return]

    # Section: Joining and padding.

    @classmethod
    def stack(cls, input: Iterable[N], dim: int = 0, *, out: N | None = None) -> N:
        """Join containers along a new batch dimension. See `tensordict.stack`."""
        return stack(input, dim, out=out)

    @classmethod
    def cat(cls, input: Iterable[N], dim: int = 0, *, out: N | None = None) -> N:
        """Join containers along an existing batch dimension. See `tensordict.cat`."""
        return cat(input, dim, out=out)

    @overload
    @classmethod
    def lazy_stack(
        cls,
        input: Iterable["TensorDict | LazyStackedTensorDict"],
        dim: int = 0,
        *,
        out: None = None,
        **options: Any,
    ) -> "LazyStackedTensorDict": ...
    @overload
    @classmethod
    def lazy_stack(cls, input: Iterable[Any], dim: int = 0, **options: Any) -> Any: ...
    @classmethod
    def lazy_stack(cls, input: Iterable[Any], dim: int = 0, **options: Any) -> Any:
        """Stack containers without copying their arrays. See `tensordict.lazy_stack`."""
        return Node._stack_class.lazy_stack(input, dim, **options)

    @overload
    @classmethod
    def maybe_dense_stack(
        cls, input: Iterable[N], dim: int = 0, *, out: None = None, **options: Any
    ) -> N: ...
    @overload
    @classmethod
    def maybe_dense_stack(cls, input: Iterable[Any], dim: int = 0, **options: Any) -> Any: ...
    @classmethod
    def maybe_dense_stack(cls, input: Iterable[Any], dim: int = 0, **options: Any) -> Any:
        """Call `stack` if the keys and shapes allow it, and otherwise `lazy_stack`.

        See `tensordict.maybe_dense_stack`.
        """
        return Node._stack_class.maybe_dense_stack(input, dim, **options)

    # Section: Joining entries.

    def _all_joined(self, dim: int, order: Order, out: Any, stack: bool) -> Array:
        """Implement `cat_from_tensordict` and `stack_from_tensordict`."""
        leaves = dict(self.items(True, True, sort=order is True))
        if order is not None and not isinstance(order, bool):
            own, paths = [to_path(key) for key in leaves], [to_path(key) for key in order]
            if sorted(own) != sorted(paths):
                raise KeyMismatchError(
                    f"sorted must list the key of every array exactly once. "
                    f"The keys are {own}, got {paths}."
                )
            leaves = {key: leaves[key] for key in map(to_key, paths)}
        joined = _joined(list(leaves), list(leaves.values()), dim, stack)
        if out is None:
            return joined
        if tuple(out.shape) != tuple(joined.shape):
            raise ShapeError(
                f"out has shape {list(out.shape)}, but the result has shape {list(joined.shape)}. "
                "Pass an array with the shape of the result."
            )
        if not sole_backend([out]).mutable:  # type: ignore[union-attr]
            raise BackendError(
                "Cannot write into out, because the arrays of its backend are immutable. "
                "Omit out, and use the returned array."
            )
        box = self._plain({"out": out}, ())
        box.set_("out", joined)
        return out

    def _replace_joined(
        self, keys: Any, out_key: NestedKey, dim: int, keep: bool, stack: bool
    ) -> Self:
        """Implement `cat_tensors` and `stack_tensors`."""
        paths, target = [to_path(key) for key in keys], to_path(out_key)
        arrays = []
        for path in paths:
            holder = self._holder(path)
            arrays.append(holder._exposed(holder._data[path[-1]]))
        joined = _joined(paths, arrays, dim, stack)
        dropped = [] if keep else [path for path in dict.fromkeys(paths) if path != target]
        for path in dropped:
            self._holder(path)._check_unlocked(path)
        self.set(to_key(target), joined)
        for path in dropped:
            self.pop(path, None)  # The result may have replaced the container that held it.
        return self

    def cat_from_tensordict(self, dim: int = 0, *, sorted: Order = None, out: Any = None) -> Array:
        """Concatenate all the arrays, including the nested ones, and return one array.

        Args:
            dim: The dimension of the arrays to join along. It need not be a batch dimension.
            sorted: The order of the arrays. Pass True for the alphabetical order of the keys, or
                pass a list of all the keys. The default is insertion order.
            out: An array to write the result into. It is then returned.

        Example:
            >>> td = TensorDict(a=np.zeros((2, 3)), b=np.ones((2, 1)), batch_size=[2])
            >>> td.cat_from_tensordict(dim=1).shape
            (2, 4)
        """
        return self._all_joined(dim, sorted, out, stack=False)

    def stack_from_tensordict(
        self, dim: int = 0, *, sorted: Order = None, out: Any = None
    ) -> Array:
        """Stack all the arrays along a new dimension `dim`, and return one array.

        The arrays must have the same shape. See `cat_from_tensordict` for the other arguments.
        """
        return self._all_joined(dim, sorted, out, stack=True)

    def cat_tensors(
        self, *keys: NestedKey, out_key: NestedKey, dim: int = 0, keep_entries: bool = False
    ) -> Self:
        """Concatenate some entries into a new entry of this container, and return `self`.

        Args:
            *keys: The keys of the arrays to join, in order.
            out_key: The key at which to store the result.
            dim: The dimension of the arrays to join along. The result must still start with the
                batch size.
            keep_entries: Keep the entries at `keys`. By default they are removed.

        Example:
            >>> td = TensorDict(pos=np.zeros((2, 3)), vel=np.ones((2, 3)), batch_size=[2])
            >>> td.cat_tensors("pos", "vel", out_key="state", dim=-1)["state"].shape
            (2, 6)
        """
        return self._replace_joined(keys, out_key, dim, keep_entries, stack=False)

    def stack_tensors(
        self, *keys: NestedKey, out_key: NestedKey, dim: int = 0, keep_entries: bool = False
    ) -> Self:
        """Stack some entries into a new entry of this container, and return `self`.

        `dim` is the position of the new dimension. See `cat_tensors` for the other arguments.
        """
        return self._replace_joined(keys, out_key, dim, keep_entries, stack=True)

    # Section: Joining and padding.

    def pad(
        self, pad_size: Iterable[int], value: float = 0.0, inplace: bool = False, safe: bool = True
    ) -> Self:
        """Pad the batch dimensions with `value`. See `tensordict.pad` for the arguments.

        Example:
            >>> TensorDict(x=np.array([1, 2]), batch_size=[2]).pad([0, 2])["x"]
            array([1, 2, 0, 0])
        """
        return pad(self, pad_size, value, inplace, safe)

    # A lazy stack of typed records has both the fields and the methods of a lazy stack. No
    # annotation can express that class.
    @overload
    def to_lazystack(  # type: ignore[misc]
        self: "TensorDict | LazyStackedTensorDict", dim: int = 0
    ) -> "LazyStackedTensorDict": ...
    @overload
    def to_lazystack(self, dim: int = 0) -> Any: ...
    def to_lazystack(self, dim: int = 0) -> Any:
        """Return a lazy stack whose members are the views that `unbind(dim)` returns.

        A container that is already a lazy stack along `dim` is returned unchanged.
        """
        dim = to_dim(dim, self._shape)
        if self._members is not None and dim == self._stack_dim:
            return self
        check_even(self._shape, dim)
        if not self._shape[dim]:
            raise ShapeError(
                f"Dimension {dim} is empty, so a lazy stack along it would have no members, and "
                "would lose the keys. Choose another dimension, or keep this container."
            )
        return Node._stack_class._of(
            unbind(self, dim), dim, resized(self._names, len(self._shape))[dim]
        )

    @overload
    def densify(self: "LazyStackedTensorDict", layout: Any = None) -> "TensorDict": ...  # type: ignore[misc]
    @overload
    def densify(self, layout: Any = None) -> Self: ...
    def densify(self, layout: Any = None) -> Any:
        """Return a container in which every lazy stack is replaced by stacked arrays.

        Arrays that differ in shape between the members become a `NestedTensor`. If a member lacks a
        key, its row is empty, or None for non-tensor data. If the members differ in batch size, the
        batch size of the result ends before the first dimension that differs. A container without
        lazy stacks is returned unchanged.

        Args:
            layout: A torch layout such as `torch.jagged`, to get torch's own nested tensors instead
                of `NestedTensor`.

        Example:
            >>> rows = lazy_stack([TensorDict(x=np.ones(1)), TensorDict(x=np.ones(2))])
            >>> rows.densify()["x"].tolist()
            [[1.0], [1.0, 1.0]]
        """
        native = layout_name(layout)
        if not self._has_stacks():
            return self
        return densified(self, native, ())

    @overload
    def to_padded_tensor(  # type: ignore[misc]
        self: "LazyStackedTensorDict",
        padding: float | Mapping[NestedKey, float] = 0.0,
        mask_key: NestedKey | None = None,
        *,
        padding_side: str = "right",
        length: int | None = None,
        pad_to_multiple_of: int | None = None,
    ) -> "TensorDict": ...
    @overload
    def to_padded_tensor(
        self,
        padding: float | Mapping[NestedKey, float] = 0.0,
        mask_key: NestedKey | None = None,
        *,
        padding_side: str = "right",
        length: int | None = None,
        pad_to_multiple_of: int | None = None,
    ) -> Self: ...
    def to_padded_tensor(
        self,
        padding: float | Mapping[NestedKey, float] = 0.0,
        mask_key: NestedKey | None = None,
        *,
        padding_side: str = "right",
        length: int | None = None,
        pad_to_multiple_of: int | None = None,
    ) -> Any:
        """Pad the entries whose rows differ in length, and return a container of ordinary arrays.

        This pads each `NestedTensor`, and each entry of a lazy stack whose shape differs between
        the members.

        Args:
            padding: The number to pad with. Or a mapping from keys to numbers, in which case the
                other keys are padded with 0.
            mask_key: The key at which to store a boolean mask that is True for data and False for
                padding. All the padded entries must then have the same row lengths.
            padding_side: Where the padding goes. Either "right" or "left".
            length: Pad to this length instead of the length of the longest row. A longer row raises
                an error.
            pad_to_multiple_of: Round the padded length up to a multiple of this number, so that
                compiled code sees fewer different shapes.

        Example:
            >>> rows = lazy_stack([TensorDict(x=np.array([5])), TensorDict(x=np.array([6, 7]))])
            >>> padded = rows.to_padded_tensor(mask_key="mask")
            >>> padded["x"].tolist()
            [[5, 0], [6, 7]]
            >>> padded["mask"].tolist()
            [[True, False], [True, True]]
        """
        options = PadOptions(padding_side, length, pad_to_multiple_of)
        found: list[tuple[Path, Ragged]] = []
        if self._shape.count(-1) == 1 and self._stack_dim == 0 and self._members:
            # The padded dimension is a batch dimension, which non-tensor entries have too.
            dim = self._shape.index(-1) - 1
            result: Any = pad_sequence(
                self._members,
                dim,
                padding,
                padding_side=padding_side,
                length=length,
                pad_to_multiple_of=pad_to_multiple_of,
            )
            lengths = [member._shape[dim] for member in self._members]
            like = result._arrays([])[:1] or [result._home().from_python(0)]
            mask = backend_of(like[0]).length_mask(
                like[0], lengths, dim + 1, result._shape, options.left
            )
        else:
            dense = self.densify()
            value_of = padding_values(padding, dense, "padding")
            result = with_padded_entries(dense, value_of, options, found, ())
            if options.sets_length and not found:
                raise EntryError(
                    "You passed length or pad_to_multiple_of, but no entry has rows of different "
                    "lengths, so it is not clear which entries to pad. Name them in "
                    "collate(pad_keys=...), or use pad_sequence."
                )
            mask = None if mask_key is None else shared_mask(found, options)
        if mask_key is not None:
            path = to_path(mask_key)
            if result._find(path) is not None:
                raise ValueError(f"The mask would replace {show(path)}. Choose another mask_key.")
            with Edit(result, None) as edit:
                edit.placer.keep_backends()
                edit.set(result, path, mask)
        return result

    # Section: Joining entries.

    def pack(self, dim: int = -1, *, layout: PackLayout | None = None) -> tuple[Array, PackLayout]:
        """Flatten all the arrays into one array, and return it with a layout that can undo this.

        The dimensions of each array that come after the batch dimensions are flattened into one.
        The results are concatenated in the sorted order of their keys. All the arrays must have the
        same backend, dtype and device.

        Args:
            dim: The position of the packed dimension in the result. By default it comes after the
                batch dimensions.
            layout: A layout from an earlier call, whose order of keys to use. The keys, the shapes
                and `dim` must match that layout.

        Returns:
            The packed array, and a `PackLayout` whose `unpack` method rebuilds a container.

        Example:
            >>> td = TensorDict(vel=np.ones((2, 3)), mass=np.zeros(2), batch_size=[2])
            >>> flat, layout = td.pack()
            >>> flat.shape
            (2, 4)
            >>> layout.keys
            ('mass', 'vel')
            >>> layout.unpack(flat[0])["vel"]
            array([1., 1., 1.])
        """
        node = self._dense()
        batch, ndim, dim = node._shape, len(node._shape), to_dim(dim, node._shape, 1)
        leaves: dict[Path, Array] = {}
        nested: dict[Path, Node] = {}
        gather_arrays(node, (), leaves, nested)
        if layout is None:
            layout = layout_of(node, dim, leaves, nested)
        else:
            check_layout(layout, leaves, ndim, dim)
        if not leaves:
            backend = node._home()
            empty = backend.from_python([], home_device(node, backend))
            return backend.reshape([empty], 1, (*batch[:dim], 0, *batch[dim:]))[0], layout
        backend = check_alike(leaves)
        columns = []
        for key, shape in zip(layout.keys, layout.shapes):
            array = leaves[to_path(key)]
            if len(shape) != 1:
                (array,) = backend.reshape([array], array.ndim, (*batch, numel(shape)))
            columns.append(array)
        if dim != ndim:
            columns = backend.permute(columns, (*range(dim), ndim, *range(dim, ndim)))
        return backend.contiguous(backend.concat([columns], dim))[0], layout

    # Section: Indexing and splitting.

    def sort_by(self, key: NestedKey, descending: bool = False) -> Self:
        """Return a copy whose rows are sorted by the entry at `key`.

        Rows with equal values keep their order. The entry can hold numbers or strings. If it has
        several values in each row, the rows are compared like tuples. NaN counts as the largest
        value. Sorting by numbers also works on traced arrays, as under `jax.jit`.

        Example:
            >>> td = TensorDict(n=np.array([2, 1, 2]), tag=["a", "b", "c"], batch_size=[3])
            >>> list(td.sort_by("n", descending=True)["tag"])
            ['a', 'c', 'b']
        """
        return sort_by(self, key, descending)

    def batches_by_length(self, key: NestedKey, max_tokens: int, **options: Any) -> Iterator[Self]:
        """Iterate over minibatches whose rows have similar lengths, so they need little padding.

        The minibatches are not padded yet. Pad each with `pad_sequence` or `to_padded_tensor`.

        Args:
            key: The entry that determines the length of each row. This is a `NestedTensor`, an
                entry of a lazy stack, or an integer array that holds the lengths.
            max_tokens: The size limit of a minibatch, counted as its number of rows times its
                padded length.
            **options: `shuffle`, `seed` and `pad_to_multiple_of`. See `tensordict.length_batches`.

        Example:
            >>> data = lazy_stack([TensorDict(ids=np.ones(n)) for n in (2, 8, 3)])
            >>> [pad_sequence(batch)["ids"].shape for batch in data.batches_by_length("ids", 8)]
            [(2, 3), (1, 8)]
        """
        entry, path = entry_at(self, key)
        entry = entry.source if isinstance(entry, PartsOnDisk) else loaded(entry)
        if (
            type(entry) is Stacked
            and entry.dim == 0
            and all(
                getattr(e, "shape", ()) and not isinstance(e, (Node, Ragged)) for e in entry.entries
            )
        ):
            lengths = [part.shape[0] for part in entry.entries]
        elif isinstance(entry, Ragged) and len(entry._shape) == 1:
            parts = entry._store.parts
            lengths = parts.sizes_of(entry._ids())[..., parts.dims.index(-1)]
        else:
            lengths = entry._stored() if isinstance(entry, Entry) else entry
            if isinstance(lengths, Entry) or lengths.ndim != 1:
                raise EntryError(
                    f"Cannot get the length of each row from {show(path)}. The entry must be a "
                    "nested tensor, an entry of a lazy stack, or a 1-D array of lengths. Convert "
                    "lists of numbers with tensordict.nested.nested_tensor(lists)."
                )
        batches = length_batches(lengths, max_tokens, **options)
        return (rows_at(self, rows) for rows in batches)
