"""Reading and writing rows, by index or by mask."""

from collections.abc import Iterator
from typing import Any, Self, overload

import numpy as np

from tensordict._callers import is_called_by_torchrl
from tensordict._core.align import lined_up_with
from tensordict._core.edit import read_nested
from tensordict._core.fill import to_scalar
from tensordict._core.indices import Positions, arange_like, to_index, to_picker
from tensordict._core.node import Node
from tensordict._core.pairing import to_operand
from tensordict._core.placement import goes_as_given
from tensordict._core.transform import transform, transformed_array, unbind
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import ragged_in
from tensordict._entries.ragged import is_native
from tensordict._entries.unbatched import unwrapped
from tensordict._errors import BadIndexError, ShapeError
from tensordict._keys import as_path, to_path
from tensordict._methods.dict_api import DictMethods
from tensordict._ops.augmented import written_back
from tensordict._ops.indexing import At, write_rows
from tensordict._ops.inside import read_inside, split_index
from tensordict._ops.linked_list import linked_values
from tensordict._ops.output import deliver, owned, write_out
from tensordict._ops.where import Filling, chosen_by_mask, fill_where, to_condition
from tensordict._plan.dims import to_dim, to_int, to_ints
from tensordict._plan.index import narrow, plan_index, select
from tensordict._plan.shape import split_sizes
from tensordict._typing import MISSING, NestedKey
from tensordict.backend._registry import BY_TYPE, compiling_backend
from tensordict.backend._transfer import with_rank


def _is_torchrls_whole(index: slice) -> bool:
    """Return whether TorchRL is evaluating `td[:]`.

    TorchRL sets keys on the result and expects them to appear in `td`, so it must get `td` itself.
    """
    is_whole = index.start is None and index.stop is None and index.step is None
    return is_whole and compiling_backend() is None and is_called_by_torchrl()


class IndexMethods(DictMethods):
    """The methods that select along the batch dimensions."""

    # Section: Indexing and splitting.

    @overload
    def __getitem__(self, index: NestedKey) -> Any: ...
    @overload
    def __getitem__(self, index: object) -> Self: ...
    def __getitem__(self, index: Any) -> Any:
        """Return the entry at a key, or a container of the rows at an index.

        A string or a tuple of strings is a key. Anything else is an index into the batch
        dimensions. Integers and slices return views. Index arrays and masks return copies.

        Example:
            >>> td = TensorDict(x=np.arange(4), batch_size=[4])
            >>> td[1:3]["x"]
            array([1, 2])
            >>> td[td["x"] > 2]["x"]
            array([3])
        """
        entry: Any
        if type(index) is str:
            try:
                entry = self._data[index]
            except KeyError:
                entry = None
            if type(entry) in BY_TYPE:
                return entry
        elif (kind := type(index)) is tuple:
            entry = self
            for key in index:
                if type(key) is not str or (entry is not self and not isinstance(entry, Node)):
                    break
                entry = entry._data.get(key)
            else:
                if type(entry) in BY_TYPE:
                    return entry
        elif kind is int and self._shape:
            return transform(self, select(self._shape, 0, index))
        elif kind is slice and self._shape:
            if index.stop is None and _is_torchrls_whole(index):
                return self
            return transform(self, narrow(self._shape, 0, index))
        path = as_path(index)
        if path is None:
            return transform(self, to_index(self._shape, index))
        entry = self._find(path)
        if entry is None:
            self._holder(path)
        if isinstance(entry, Entry):
            entry = entry._stored()
        if type(entry) is not NonTensor:
            return self._exposed(entry)
        value = entry.single(default=entry)
        return linked_values(entry, self, path) if value is entry else value

    def __getitems__(self, indices: Any) -> Self:
        """Return the rows at `indices` as one container. Torch's `DataLoader` calls this."""
        rows: Self = self[indices]
        return rows

    def __setitem__(self, index: Any, value: Any) -> None:
        """Set the entry at a key, or write into the rows at an index.

        With an index, `value` can be a container or a mapping. If it has a new key, that entry is
        created, with zeros in the other rows. `value` can also be a number or an array, which is
        written into every array.

        Example:
            >>> td = TensorDict(x=np.zeros(3), batch_size=[3])
            >>> td[1] = {"x": 5.0}
            >>> td["x"]
            array([0., 5., 0.])
        """
        is_simple = type(index) is str and type(self) is Node._plain_class and not self._locked
        # A subclass may have its own `set`.
        if is_simple and self._location is None and goes_as_given(self, value):
            self._bind(index, value)
        elif (path := as_path(index)) is None:
            write_rows(self, index, value)
        elif not written_back(self, path, value):
            # `td[key] += 1` has written into the array already, and sets it back.
            is_back = self._locked and value is not None and self._find(path) is value
            if not is_back:
                self.set(index, value)

    @property
    def at(self) -> At[Self]:
        """A helper for writes that return an updated copy, in the style of JAX.

        `td.at[index].set(rows)` returns a copy in which the rows at `index` are replaced.
        `td.at[index].add(rows)` returns a copy in which `rows` is added to them. Both work on every
        backend, and leave `td` unchanged.

        Example:
            >>> td = TensorDict(x=np.zeros(3), batch_size=[3])
            >>> td.at[1].set({"x": 5.0})["x"]
            array([0., 5., 0.])
            >>> td["x"]
            array([0., 0., 0.])
        """
        return At(self)

    def get_at(self, key: NestedKey, index: Any, default: Any = None) -> Any:
        """Return `get(key)[index]`, or `default` if the key is missing.

        If the entry is stored in a file, only the rows at `index` are read.
        """
        entry = self._find(to_path(key))
        if isinstance(entry, Entry):
            halves = None if ragged_in(entry) is None else split_index(entry, index)
            if halves is not None:
                return self._exposed(read_inside(entry, *halves))
            if not entry._is_in_memory:
                return self._exposed(entry._planned(to_index(entry._shape, index)))
            entry = unwrapped(self.get(key))
            entry = read_nested(entry) if is_native(entry) else entry
        if entry is None:
            return default
        if isinstance(entry, Entry):
            return self._exposed(entry[index])  # type: ignore[index]
        return transformed_array(entry, to_index(tuple(entry.shape), index))

    def get_non_tensor(self, key: NestedKey, default: Any = MISSING) -> Any:
        """Return the Python value of a non-tensor entry, as `td[key]` does.

        If the key is missing, return `default`. Without a `default`, a missing key raises
        `KeyError`.
        """
        path = to_path(key)
        return default if default is not MISSING and self._find(path) is None else self[path]

    def __iter__(self) -> Iterator[Self]:
        if not self._shape:
            raise TypeError(
                "Cannot iterate over a container without batch dimensions. "
                "Use keys(), values() or items() for its entries."
            )
        return (self[row] for row in range(self._shape[0]))

    def unbind(self, dim: int = 0) -> tuple[Self, ...]:
        """Remove the batch dimension `dim`, and return a view for each position along it.

        Example:
            >>> td = TensorDict(x=np.array([[1, 2], [3, 4]]), batch_size=[2, 2])
            >>> [column["x"].tolist() for column in td.unbind(1)]
            [[1, 3], [2, 4]]
        """
        return tuple(unbind(self, to_dim(dim, self._shape)))

    def split(
        self, split_size: int | list[int] | tuple[int, ...], dim: int = 0
    ) -> tuple[Self, ...]:
        """Split a batch dimension into consecutive parts, and return a view of each part.

        Args:
            split_size: The size of every part, in which case the last part may be smaller. Or a
                list with the size of each part.
            dim: The batch dimension to split.

        Example:
            >>> td = TensorDict(x=np.arange(5), batch_size=[5])
            >>> train, test = td.split([4, 1])
            >>> train["x"]
            array([0, 1, 2, 3])
        """
        dim = to_dim(dim, self._shape)
        parts, start = [], 0
        for size in split_sizes(self._shape[dim], split_size):
            parts.append(self._sliced(dim, start, start + size))
            start += size
        return tuple(parts)

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Self, ...]:
        """Split the batch dimension `dim` into at most `chunks` parts, and return views.

        All the parts have the same size, except that the last may be smaller. As in torch, this can
        give fewer than `chunks` parts. Use `tensor_split` to get an exact number.

        Example:
            >>> td = TensorDict(x=np.arange(5), batch_size=[5])
            >>> [part["x"].tolist() for part in td.chunk(2)]
            [[0, 1, 2], [3, 4]]
        """
        length = self._shape[to_dim(dim, self._shape)]
        if to_int(chunks, "chunks") < 1:
            raise ShapeError(f"chunks must be positive, got {chunks}.")
        return self.split(-(-length // chunks) if length else [0] * chunks, dim)

    def narrow(self, dim: int, start: int, length: int) -> Self:
        """Return a view of `length` positions along the batch dimension `dim`, from `start`.

        `td.narrow(0, 2, 3)` is `td[2:5]`, except that a range that does not fit raises an error.
        """
        dim = to_dim(dim, self._shape)
        start, length = to_int(start, "start"), to_int(length, "length")
        size = self._shape[dim]
        first = start + size if start < 0 else start
        if not 0 <= first <= first + length <= size:
            raise BadIndexError(
                f"Cannot narrow dimension {dim} of size {size} to start={start} and "
                f"length={length}. The range must lie within the dimension."
            )
        return self._sliced(dim, first, first + length)

    def _sliced(self, dim: int, start: int, stop: int) -> Self:
        return transform(self, narrow(self._shape, dim, slice(start, stop)))._locked_like(self)

    def tensor_split(self, indices_or_sections: Any, dim: int = 0) -> tuple[Self, ...]:
        """Split a batch dimension into a number of parts or at given positions, and return views.

        Args:
            indices_or_sections: The number of parts, whose sizes then differ by at most 1. Or a
                sequence of the positions at which to split.
            dim: The batch dimension to split.

        Example:
            >>> td = TensorDict(x=np.arange(4), batch_size=[4])
            >>> [part["x"].tolist() for part in td.tensor_split(3)]
            [[0, 1], [2], [3]]
        """
        dim, given = to_dim(dim, self._shape), indices_or_sections
        size, bounds = self._shape[dim], to_ints(given, "indices_or_sections")
        if not isinstance(given, (list, tuple, range)) and not getattr(given, "ndim", 0):
            (count,) = bounds
            if count < 1:
                raise ShapeError(f"The number of sections must be positive, got {count}.")
            bounds = tuple([n * (size // count) + min(n, size % count) for n in range(1, count)])
        return tuple([self._sliced(dim, a, b) for a, b in zip((0, *bounds), (*bounds, size))])

    def gather(self, dim: int, index: Any, out: Any = None, *, inplace: bool = False) -> Self:
        """Pick elements along a batch dimension by their positions, as `torch.gather` does.

        With two batch dimensions and `dim=1`, `result[i, j]` is a copy of `td[i, index[i, j]]`.

        Args:
            dim: The batch dimension that `index` refers to.
            index: An integer array with as many dimensions as the batch size. Its shape becomes the
                batch size of the result.
            out: A container to write the result into. It is then returned.
            inplace: Replace the entries of this container, and return `self`.

        Example:
            >>> td = TensorDict(x=np.array([[1, 2], [3, 4]]), batch_size=[2, 2])
            >>> td.gather(1, [[1], [0]])["x"].tolist()
            [[2], [3]]
        """
        dim, picker = to_dim(dim, self._shape), to_picker(index, may_stay=True)
        shape = tuple(picker.array.shape)
        if (
            not isinstance(picker, Positions)
            or len(shape) != len(self._shape)
            or any(d != dim and size > self._shape[d] for d, size in enumerate(shape))
        ):
            raise BadIndexError(
                f"gather needs an integer index with as many dimensions as the batch size "
                f"{list(self._shape)}. Except along dim {dim}, the index cannot be larger than "
                f"the batch size. Got an index of shape {list(shape)}."
            )
        items = [picker] * len(shape)
        for other, size in enumerate(shape):
            if other != dim:
                steps = arange_like(picker.array if picker.host is None else picker.host, size)
                steps = with_rank(steps, 1, len(shape) - other)
                items[other] = Positions(steps, None if picker.host is None else steps)
        plan = plan_index(self._shape, items)
        plan.sources = tuple(range(len(shape)))
        return deliver(self, owned(transform(self, plan), self), out, inplace)

    def batches(
        self, size: int, *, shuffle: bool = False, seed: int | None = None, drop_last: bool = False
    ) -> Iterator[Self]:
        """Iterate over minibatches along the first batch dimension.

        Args:
            size: The number of rows in each minibatch.
            shuffle: Visit the rows in random order. The minibatches are then copies, not views.
            seed: The seed for `shuffle`. A seed gives the same order on every backend.
            drop_last: Skip the last minibatch if it has fewer than `size` rows.

        Example:
            >>> td = TensorDict(x=np.arange(5), batch_size=[5])
            >>> [batch["x"].tolist() for batch in td.batches(2)]
            [[0, 1], [2, 3], [4]]
        """
        length = self._shape[to_dim(0, self._shape)]
        if to_int(size, "size") < 1:
            raise ShapeError(f"The minibatch size must be positive, got {size}.")
        starts = range(0, length - length % size if drop_last else length, size)
        if not shuffle:
            return (self[start : start + size] for start in starts)
        order = np.random.default_rng(seed).permutation(length)
        return (self[order[start : start + size]] for start in starts)

    # Section: Choosing by a mask.

    def where(
        self,
        condition: Any,
        other: Any,
        *,
        out: Any = None,
        pad: float | None = None,
        update_batch_size: bool = False,
    ) -> Self:
        """Take elements from this container where `condition` is true, and otherwise from `other`.

        Args:
            condition: A boolean array of any backend. Its dimensions correspond to the leading
                batch dimensions.
            other: A container, which is matched by key. Or a number or an array, which is used for
                every entry.
            out: A container to write the result into. It is then returned.
            pad: A number to use in place of an entry that only one of the two containers has.
            update_batch_size: Allow the batch size of `out` to change. See `update`.

        Example:
            >>> td = TensorDict(x=np.array([1, 2, 3]), batch_size=[3])
            >>> td.where(td["x"] > 1, 0)["x"]
            array([0, 2, 3])
        """
        mask, operand = to_condition(condition, self._shape), to_operand(self, other)
        if operand is None:
            raise TypeError(f"other must be a container, an array or a number, got {other!r}.")
        if isinstance(operand, Node) and operand._shape != self._shape:
            operand = lined_up_with(operand, self)
        number = None if pad is None else to_scalar(pad, "pad")
        result = chosen_by_mask(self, mask, operand, number)
        # When TorchRL resets an environment, earlier steps still share the arrays of `out`, so
        # replace those arrays instead of writing into them. Only the reset passes this option.
        if update_batch_size and out is not None and is_called_by_torchrl():
            return out.update(result, update_batch_size=update_batch_size)  # type: ignore[no-any-return]
        return write_out(result, out, update_batch_size)

    def masked_fill(self, mask: Any, value: Any) -> Self:
        """Return a copy in which every array holds the number `value` wherever `mask` is true.

        `mask` is a boolean array whose dimensions correspond to the leading batch dimensions.

        Example:
            >>> td = TensorDict(x=np.ones((2, 2)), batch_size=[2])
            >>> td.masked_fill(np.array([True, False]), 0)["x"].tolist()
            [[0.0, 0.0], [1.0, 1.0]]
        """
        is_kept = to_condition(~to_condition(mask, self._shape).array, self._shape)
        return chosen_by_mask(self, is_kept, Filling(to_scalar(value, "value")), None)

    def masked_fill_(self, mask: Any, value: Any) -> Self:
        """Apply `masked_fill` in place, and return `self`."""
        return fill_where(self, to_condition(mask, self._shape), to_scalar(value, "value"))

    def masked_select(self, mask: Any, *, inplace: bool = False) -> Self:
        """Return a copy of the rows where the boolean array `mask` is true, like `td[mask]`.

        With `inplace=True`, this container keeps only those rows, and is returned.
        """
        selected = transform(self, to_index(self._shape, to_condition(mask, self._shape).array))
        return deliver(self, owned(selected, self), inplace=inplace)
