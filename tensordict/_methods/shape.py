"""Batch size, dimension names, locking, and the operations that rearrange the batch."""

from collections.abc import Callable, Iterable
from types import EllipsisType, TracebackType
from typing import Any, NamedTuple, Self, TypeVar, overload

import numpy as np

from tensordict._core.dispatch import copied, map_arrays
from tensordict._core.indices import Positions, arange_like, to_index, to_picker
from tensordict._core.lazy.node import element_count
from tensordict._core.node import Node
from tensordict._core.resize import auto_resize, resize
from tensordict._core.transform import transform
from tensordict._entries.base import Entry
from tensordict._entries.rows import Rows
from tensordict._errors import BackendError, DimError, EntryError, ShapeError
from tensordict._keys import at_key, missing_key
from tensordict._ops.blocks import WriteBack, reversible
from tensordict._ops.output import deliver, owned
from tensordict._plan import shape as plans
from tensordict._plan.dims import resized, spread, to_dim, to_int, to_ints, to_names, to_shape
from tensordict._plan.index import everything
from tensordict._typing import Array, Path, Shape
from tensordict.backend._arrays import Size
from tensordict.backend._casts import find_dtype
from tensordict.backend._checks import skips_checks
from tensordict.backend._registry import BY_TYPE, backend_of, compiling_backend, find_backend
from tensordict.backend._transfer import with_rank


def _rearranged_back(result: Any, source: Node, plan: plans.Plan) -> Any:
    """Undo a reshape or a permutation, at the end of a `with` block."""
    if isinstance(plan, plans.Permute):
        return result.permute([plan.sources.index(dim) for dim in range(plan.ndim)])
    return result.reshape(source._shape)


def _expanded_like(node: Any, model: Node, path: Path) -> Any:
    """Broadcast each array to the shape of its match in `model`."""
    result = (node if node._shape == model._shape else node.broadcast_to(model._shape))._shallow()
    for key, entry in result._data.items():
        other = model._data.get(key)
        if isinstance(entry, Entry) and not entry._has_arrays():
            continue
        if other is None:
            raise missing_key((*path, key), model._data, "Give the other container that key.")
        if isinstance(entry, Node) and isinstance(other, Node):
            # A container with batch dimensions of its own may have to broadcast those too.
            inner = entry if entry._shape == other._shape else node._data[key]
            result._data[key] = _expanded_like(inner, other, (*path, key))
        elif not isinstance(entry, Entry) and entry.shape != other.shape:
            array = with_rank(entry, len(model._shape), other.ndim)
            try:
                plan = plans.expand(tuple(array.shape), tuple(other.shape))
            except ShapeError as error:
                raise at_key(error, (*path, key)) from None
            (result._data[key],) = plan._run(backend_of(array), [array])
    return result


N = TypeVar("N", bound=Node)


class Pattern(NamedTuple):
    """The operation that the positions given to `_taken` implement, such as "flip" or "roll".

    A backend that has a kernel for the operation can use that kernel instead of indexing.
    """

    name: str
    amounts: dict[int, int]


def _steps(node: Node, count: int) -> Array:
    """Return `arange(count)`, for use as an index into `node`.

    The result is a NumPy array, except while a compiler or a CUDA graph is recording.
    """
    compiler = compiling_backend()
    like = node._first_model()
    if like is not None:
        backend = backend_of(like)
        if backend is compiler or (backend.is_on_accelerator(like) and backend.is_capturing()):
            return arange_like(like, count)
    return (np if compiler is None else compiler.xp).arange(count)


def _taken(node: N, positions: dict[int, Array], pattern: Pattern | None = None) -> N:
    """Return a copy of `node`, indexed along each dimension in `positions` by its index array."""
    result = node
    for dim, rows in positions.items():
        plan = to_index(result._shape, everything(dim) + (rows,) if dim else rows)
        if pattern is not None:
            plan._pattern = (pattern.name, dim, pattern.amounts.get(dim, 0))
        result = transform(result, plan)
    if not positions:
        return copied(result)._locked_like(node)
    return owned(result, node)._locked_like(node)


def _distinct(dims: Any, shape: Shape) -> Shape:
    """Return `dims` as non-negative dimensions, and raise an error if one is listed twice."""
    found = tuple([to_dim(dim, shape) for dim in to_ints(dims, "dims")])
    if len(set(found)) != len(found):
        raise DimError(f"The dimensions {list(found)} repeat. Name each one once.")
    return found


def _repeated_rows(node: Node, repeats: Any, size: int, total: int | None) -> Array:
    """Return the index array for `repeat_interleave` along a dimension of length `size`."""
    if type(repeats) is int and repeats >= 0:
        return _steps(node, size * repeats) // max(repeats, 1)
    may_stay = total is not None and find_backend(repeats) is not None and skips_checks(repeats)
    picker = to_picker([repeats] if type(repeats) is int else repeats, computes=not may_stay)
    shape = tuple(picker.array.shape)
    negative = picker.host is not None and (picker.host < 0).any()
    if not isinstance(picker, Positions) or shape not in ((), (1,), (size,)) or negative:
        raise ShapeError(
            f"repeats must be one integer, or {size} integers with one for each row. "
            "They cannot be negative."
        )
    if picker.host is not None:
        return np.repeat(np.arange(size), picker.host.astype(np.int64))
    if total is None:
        raise ShapeError(
            "repeats is a traced array, so the number of rows in the result is unknown. "
            "Pass output_size, which is the sum of the repeats."
        )
    backend = backend_of(picker.array)
    ends = backend.reduction("cumsum")(backend.xp.broadcast_to(picker.array, (size,)), (0,), False)
    return backend.xp.searchsorted(ends, arange_like(ends, total), side="right")


class ShapeMethods(Node):
    """The methods that describe or change the batch dimensions.

    They never change the dimensions of an entry that come after the batch dimensions.
    """

    # Section: Batch size, names and locks.

    _exits: tuple[Callable[[Any], object], ...] = ()

    @property
    def batch_size(self) -> Size:
        """The leading dimensions that all the entries share.

        You can assign any shape that all the entries start with. The value is a `torch.Size` if the
        container holds torch tensors. Otherwise it is a tuple that also has a `numel()` method.

        Example:
            >>> td = TensorDict(x=np.zeros((4, 3, 8)), batch_size=[4])
            >>> td.batch_size = [4, 3]
            >>> td[0].batch_size
            (3,)
        """
        first = BY_TYPE.get(type(self._first_model()))
        if first is not None and first.size_type is not Size:  # No need to look at other arrays.
            return first.size_type(self._shape)  # type: ignore[return-value]
        for backend in self._backends() or [self._home()]:
            if backend.size_type is not Size:
                return backend.size_type(self._shape)  # type: ignore[return-value]
        return Size(self._shape)

    @batch_size.setter
    def batch_size(self, value: Iterable[int] | int) -> None:
        resize(self, to_shape(value))

    @property
    def shape(self) -> Size:
        """The batch size. This is a read-only alias of `batch_size`."""
        return self.batch_size

    @property
    def batch_dims(self) -> int:
        """The number of batch dimensions."""
        return len(self._shape)

    ndim = batch_dims

    def dim(self) -> int:
        """Return the number of batch dimensions."""
        return len(self._shape)

    ndimension = dim

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Any:
        """Return the batch size, or the size of the batch dimension `dim`."""
        return self.batch_size if dim is None else self._shape[to_dim(dim, self._shape)]

    def numel(self) -> int:
        """Return the number of elements in the batch, which is the product of the batch size.

        To count the elements of the arrays, use `param_count`.
        """
        return element_count(self)

    def __len__(self) -> int:
        return self._shape[0] if self._shape else 0

    def __bool__(self) -> bool:
        raise RuntimeError(
            "A container has no truth value. Use all(), any(), is_empty() or `is not None`."
        )

    def auto_batch_size_(
        self, batch_dims: int | None = None, keep_compliant_size: bool = False
    ) -> Self:
        """Set the batch size to the longest shape that all entries start with, and return `self`.

        The batch size of each nested container is set in the same way.

        Args:
            batch_dims: The maximum number of batch dimensions.
            keep_compliant_size: Do not change a nested container that already has at least
                `batch_dims` batch dimensions.

        Example:
            >>> td = TensorDict(a=np.zeros((3, 4)), b=np.zeros((3, 5)))
            >>> td.auto_batch_size_().batch_size
            (3,)
        """
        if batch_dims is not None and batch_dims < 0:
            raise ShapeError(f"batch_dims cannot be negative, got {batch_dims}.")
        auto_resize(self, batch_dims, keep_compliant_size)
        return self

    @property
    def names(self) -> list[str | None]:
        """The name of each batch dimension, with None for an unnamed dimension.

        Assigning names also sets them in the nested containers. Assign None to remove all names.

        Example:
            >>> td = TensorDict(batch_size=[4, 3], names=["env", "time"])
            >>> td[0].names
            ['time']
        """
        return list(resized(self._names, len(self._shape)))

    @names.setter
    def names(self, value: Iterable[str | None] | None) -> None:
        self._rename(to_names(value, self._shape))

    def rename_(self, *names: str | None, **rename_map: str | None) -> Self:
        """Rename the batch dimensions in place, and return `self`.

        Pass one name for each dimension, or pass `old="new"` keywords. `rename_(None)` removes all
        the names. To rename entries, use `rename_key_` or `rename_keys`.

        Example:
            >>> td = TensorDict(batch_size=[4, 3], names=["env", "time"])
            >>> td.rename_(time="step").names
            ['env', 'step']
        """
        if (names and rename_map) or (self._shape and not names and not rename_map):
            raise ValueError("Give the new names either in order, or as old='new' keywords.")
        unknown = [name for name in rename_map if name not in self.names]
        if unknown:
            raise ValueError(f"No dimension is named {unknown[0]!r}. The names are {self.names}.")
        if rename_map:
            self.names = [name and rename_map.get(name, name) for name in self.names]
        else:
            self.names = None if names == (None,) else names
        return self

    def rename(self, *names: str | None, **rename_map: str | None) -> Self:
        """Return a shallow copy with new dimension names. See `rename_` for the arguments."""
        return self._shallow().rename_(*names, **rename_map)

    def refine_names(self, *names: str | EllipsisType | None) -> Self:
        """Name the unnamed batch dimensions in place, and return `self`.

        Pass one name for each dimension, or use `...` for dimensions that you leave unchanged.
        Giving a different name to a dimension that already has a name raises an error.

        Example:
            >>> TensorDict(batch_size=[4, 3]).refine_names(..., "time").names
            [None, 'time']
        """
        current = self.names
        wanted: list[Any] = list(names)
        if Ellipsis in wanted:
            at = wanted.index(Ellipsis)
            wanted[at : at + 1] = current[at : at + max(len(current) - len(wanted) + 1, 0)]
        if any(old is not None and old != new for old, new in zip(current, wanted)):
            raise ShapeError(
                f"Cannot refine the names {current} to {wanted}, because refine_names only names "
                "unnamed dimensions. Use rename_ to change a name."
            )
        self.names = wanted
        return self

    @property
    def is_locked(self) -> bool:
        """Whether the container is locked. See `lock_`. You can also assign to this property."""
        return self._locked

    @is_locked.setter
    def is_locked(self, value: bool) -> None:
        if value:
            self._lock()
        else:
            self._unlock()

    def lock_(self) -> Self:
        """Lock this container and its nested containers, and return `self`.

        You cannot add, remove or replace the entries of a locked container. You can still write
        into its arrays, for example with `set_` or `+=`. In a `with` statement, the previous state
        is restored when the block ends.

        Example:
            >>> td = TensorDict(a=np.zeros(3), batch_size=[3])
            >>> with td.lock_():
            ...     td.is_locked
            True
            >>> td.is_locked
            False
        """
        self._on_exit = Node._lock if self._locked else Node._unlock
        return self._lock()

    def unlock_(self) -> Self:
        """Unlock this container and its nested containers, and return `self`.

        In a `with` statement, the previous state is restored when the block ends.
        """
        restore = Node._lock if self._locked else Node._unlock
        self._unlock()
        self._on_exit = restore
        return self

    def __enter__(self) -> Self:
        if self._on_exit is None:
            raise RuntimeError(
                "This container has nothing to undo after a `with` block. "
                "Use the result of lock_(), to_module(), to() or a reversible shape method."
            )
        self._exits, self._on_exit = (*self._exits, self._on_exit), None
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        undo, self._exits = self._exits[-1], self._exits[:-1]
        if kind is None or not isinstance(undo, WriteBack):
            undo(self)

    # Section: Reshaping.

    def _arranged(self, plan: plans.Plan) -> Self:
        """Apply a shape plan. The result keeps the lock, and can undo the plan after `with`."""
        if isinstance(plan, plans.Reshape) and self._holds_rows() and not compiling_backend():
            result = self._with_whole_rows(plan)
        else:
            result = transform(self, plan)
        if isinstance(plan, plans.Broadcast):
            return result._locked_like(self)
        return reversible(self, result._locked_like(self), _rearranged_back, plan)

    def _holds_rows(self) -> bool:
        """Return whether there is a non-tensor or ragged entry at any depth."""
        if self._members is not None:
            return False
        for value in self._sketch().values():
            if type(value) in BY_TYPE:
                continue
            if isinstance(value, Rows) or (isinstance(value, ShapeMethods) and value._holds_rows()):
                return True
        return False

    def _with_whole_rows(self, plan: plans.Reshape) -> Self:
        """Reshape so that either all the entries are views of the original, or none is.

        Otherwise, writing a row of the result could change the original's strings but not its
        arrays.
        """
        general = plans.Reshape(plan.ndim, plan.shape, plan.sources)
        if not all(backend.mutable for backend in self._backends()):
            return transform(self, general if type(plan) is plans.View else plan)
        if type(plan) is not plans.Reshape:
            return transform(self, plan)
        try:
            return transform(self, plans.View(plan.ndim, plan.shape, plan.sources))
        except (BackendError, EntryError):
            return transform(copied(self), plan)

    def _resized(self, plan: plans.Plan) -> Self:
        """Like `_arranged`, but return `self` if the batch size does not change."""
        if plan.shape == self._shape:
            return reversible(self, self, _rearranged_back, plan)
        return self._arranged(plan)

    def _at_least(self, ndim: int) -> Self:
        return self._resized(plans.at_least(self._shape, ndim))

    def _lifted(self, ndim: int) -> Self:
        """Like `_at_least`, but do not turn a `NonTensorData` into a `NonTensorStack`."""
        plan = plans.at_least(self._shape, ndim)
        return self._resized(plans.Reshape(plan.ndim, plan.shape, plan.sources))

    def reshape(
        self, *sizes: Any, shape: Any = None, size: Any = None, inplace: bool = False
    ) -> Self:
        """Return a container with the same elements and a different batch size.

        The arrays share memory with the originals where no copy is needed. The dimension names are
        dropped if the batch size changes.

        You can use the result in a `with` block. When the block ends, the operation is undone and
        your changes are copied into the original container, unless the block raised an exception.
        This also works with `view`, `flatten`, `unflatten`, `squeeze`, `unsqueeze`, `permute`,
        `transpose`, `movedim`, `flip`, `roll` and `rot90`.

        Args:
            *sizes: The new batch size, as separate integers or as one sequence. One size can be -1,
                and is then computed from the others.
            shape: The new batch size, as a keyword.
            size: Another name for `shape`.
            inplace: Replace the entries of this container, and return `self`.

        Example:
            >>> td = TensorDict(x=np.zeros((6, 5)), batch_size=[6])
            >>> td.reshape(2, -1)["x"].shape
            (2, 3, 5)
            >>> with td.reshape(2, 3) as grid:
            ...     grid["y"] = np.ones((2, 3))
            >>> td["y"].shape
            (6,)
        """
        if size is not None:
            shape = spread(() if shape is None else (shape,), size, "the shape")
        result = self._resized(plans.reshape(self._shape, spread(sizes, shape, "the shape")))
        return self._become(result) if inplace and result is not self else result

    def view(self, *shape: Any, size: Any = None, batch_size: Any = None) -> Self:
        """Reshape the batch without copying, or reinterpret the arrays as another dtype.

        With a shape, this is like `reshape`, but it raises an error if a mutable array would have
        to be copied. With a dtype, as in `td.view("int32")`, the bytes of each array are read as
        that dtype.

        Args:
            *shape: The new batch size, or one dtype.
            size: The new batch size, as a keyword.
            batch_size: With a dtype only, the batch size of the result. Pass it if the new dtype
                changes the size of a batch dimension.
        """
        dtype = find_dtype(shape[0]) if len(shape) == 1 and type(shape[0]) is not int else None
        if dtype is not None:
            result = map_arrays(self, lambda b, xs: b.reinterpret(xs, b.dtype(dtype)), share=True)
            resize(result, self._shape if batch_size is None else to_shape(batch_size))
            return result._locked_like(self)
        if batch_size is not None:
            raise TypeError(
                "view accepts batch_size only together with a dtype. "
                "To change the shape, call view(*shape) without batch_size."
            )
        target = spread(shape, size, "the shape")
        return self._resized(plans.reshape(self._shape, target, plans.View))

    def flatten(
        self, start_dim: int | None = None, end_dim: int | None = None, *, inplace: bool = False
    ) -> Self:
        """Merge consecutive batch dimensions into one dimension.

        Args:
            start_dim: The first dimension to merge. The default is the first batch dimension.
            end_dim: The last dimension to merge. The default is the last batch dimension.
            inplace: Replace the entries of this container, and return `self`.

        Example:
            >>> td = TensorDict(x=np.zeros((2, 3, 5)), batch_size=[2, 3])
            >>> td.flatten()["x"].shape
            (6, 5)
        """
        plan = plans.flatten(self._shape, start_dim or 0, -1 if end_dim is None else end_dim)
        return deliver(self, self._arranged(plan), inplace=inplace)

    def unflatten(self, dim: int, unflattened_size: Any, *, inplace: bool = False) -> Self:
        """Split one batch dimension into several dimensions.

        Args:
            dim: The batch dimension to split.
            unflattened_size: The sizes of the new dimensions. One size can be -1.
            inplace: Replace the entries of this container, and return `self`.

        Example:
            >>> TensorDict(x=np.zeros(6), batch_size=[6]).unflatten(0, (2, -1)).batch_size
            (2, 3)
        """
        plan = plans.unflatten(self._shape, dim, unflattened_size)
        return deliver(self, self._arranged(plan), inplace=inplace)

    def squeeze(self, dim: int | None = None) -> Self:
        """Remove the batch dimension `dim` if its size is 1.

        Without `dim`, remove every batch dimension of size 1.

        Example:
            >>> TensorDict(x=np.zeros((1, 3, 1)), batch_size=[1, 3]).squeeze()["x"].shape
            (3, 1)
        """
        return self._resized(plans.squeeze(self._shape, dim))

    def unsqueeze(self, dim: int) -> Self:
        """Insert a batch dimension of size 1 at position `dim`.

        A negative `dim` counts from the end of the batch size, not from the end of each array.

        Example:
            >>> TensorDict(x=np.zeros((3, 5)), batch_size=[3]).unsqueeze(-1)["x"].shape
            (3, 1, 5)
        """
        return self._arranged(plans.unsqueeze(self._shape, dim))

    def permute(self, *order: Any, dims: Any = None) -> Self:
        """Return a view with the batch dimensions in a new order.

        Pass the order as separate integers, as one sequence, or as the keyword `dims`.

        Example:
            >>> TensorDict(x=np.zeros((2, 3, 4)), batch_size=[2, 3, 4]).permute(2, 0, 1).batch_size
            (4, 2, 3)
        """
        return self._arranged(plans.permute(self._shape, spread(order, dims, "the dimensions")))

    def transpose(self, dim0: int, dim1: int) -> Self:
        """Return a view in which two batch dimensions are swapped.

        Example:
            >>> td = TensorDict(x=np.zeros((2, 3, 5)), batch_size=[2, 3])
            >>> td.transpose(0, 1)["x"].shape
            (3, 2, 5)
        """
        return self._arranged(plans.transpose(self._shape, dim0, dim1))

    def swapaxes(self, axis0: int, axis1: int) -> Self:
        """Swap two batch dimensions. This is the same as `transpose`."""
        return self.transpose(axis0, axis1)

    swapdims = swapaxes

    def movedim(self, source: Any, destination: Any) -> Self:
        """Return a view in which the batch dimension `source` is at position `destination`.

        Both arguments can also be sequences. The other dimensions keep their order.
        """
        return self._arranged(plans.move(self._shape, source, destination))

    moveaxis = movedim

    def atleast_1d(self) -> Self:
        """Add a batch dimension of size 1 if the container has no batch dimensions."""
        return self._at_least(1)

    def atleast_2d(self) -> Self:
        """Add leading batch dimensions of size 1 until there are at least two."""
        return self._at_least(2)

    def atleast_3d(self) -> Self:
        """Add leading batch dimensions of size 1 until there are at least three."""
        return self._at_least(3)

    def expand(self, *sizes: Any, shape: Any = None) -> Self:
        """Broadcast the container to a larger batch size, without copying the arrays.

        You can add dimensions at the front, and enlarge dimensions of size 1. A size of -1 keeps a
        dimension as it is. The rows of the result share memory, so call `clone()` before you write
        into them.

        Args:
            *sizes: The new batch size, as separate integers or as one sequence.
            shape: The new batch size, as a keyword.

        Example:
            >>> row = TensorDict(x=np.zeros(4))
            >>> row.expand(3)["x"].shape
            (3, 4)
        """
        return self._resized(plans.expand(self._shape, spread(sizes, shape, "the shape")))

    def broadcast_to(self, shape: Any) -> Self:
        """Broadcast the container to the batch size `shape`, without copying the arrays.

        This differs from `expand` only when it adds dimensions: `expand` turns a `NonTensorData`
        into a `NonTensorStack`, and `broadcast_to` keeps it as one value.
        """
        target = plans.expand(self._shape, to_ints(shape, "shape")).shape
        return self._lifted(len(target)).expand(target)

    def expand_as(self, other: Any) -> Self:
        """Broadcast the container to match an array or another container.

        If `other` is an array, its shape becomes the batch size. If `other` is a container, each
        array is broadcast to the shape of the entry that `other` has under the same key.
        """
        if not isinstance(other, Node):
            return self.broadcast_to(tuple(other.shape))
        result: Self = _expanded_like(self._dense(), other._dense(), ())
        return result

    # Section: Reordering and repeating.

    def flip(self, dims: Any) -> Self:
        """Return a copy in reverse order along `dims`, which is one or more batch dimensions.

        Example:
            >>> TensorDict(x=np.arange(3), batch_size=[3]).flip(0)["x"]
            array([2, 1, 0])
        """
        shape, dims = self._shape, _distinct(dims, self._shape)
        rows = {dim: shape[dim] - 1 - _steps(self, shape[dim]) for dim in dims}
        result = _taken(self, rows, Pattern("flip", {}))
        return reversible(self, result, lambda flipped, _: flipped.flip(dims))

    def flipud(self) -> Self:
        """Reverse the first batch dimension. This is the same as `flip(0)`."""
        return self.flip(0)

    def fliplr(self) -> Self:
        """Reverse the second batch dimension. This is the same as `flip(1)`."""
        return self.flip(1)

    def rot90(self, k: int = 1, dims: Any = (0, 1)) -> Self:
        """Return a copy that is rotated by `k` times 90 degrees, as in `numpy.rot90`.

        `dims` is a pair of batch dimensions. The rotation goes from the first toward the second.
        """
        plane, turns = _distinct(dims, self._shape), to_int(k, "k") % 4
        if len(plane) != 2:
            raise DimError(f"rot90 needs two dimensions, got {list(plane)}.")
        result = self.flip(((), plane[1], plane, plane[0])[turns])
        result = result.transpose(*plane) if turns % 2 else result
        return reversible(self, result, lambda turned, _: turned.rot90(-turns, plane))

    def roll(self, shifts: Any, dims: Any = None, *, inplace: bool = False) -> Self:
        """Return a copy in which the rows are shifted, and wrap around at the end.

        Args:
            shifts: The number of positions to shift by, or one such number for each of `dims`.
            dims: One or more batch dimensions. By default the batch is flattened, shifted, and
                restored to its shape.
            inplace: Replace the entries of this container, and return `self`.

        Example:
            >>> TensorDict(x=np.arange(3), batch_size=[3]).roll(1)["x"]
            array([2, 0, 1])
        """
        amounts, source = to_ints(shifts, "shifts"), self.flatten() if dims is None else self
        shape = source._shape
        axes = [to_dim(dim, shape) for dim in to_ints(0 if dims is None else dims, "dims")]
        if len(amounts) != len(axes):
            raise ShapeError(f"Got {len(amounts)} shifts for {len(axes)} dims. Give one for each.")
        totals = {dim: sum([n for n, d in zip(amounts, axes) if d == dim]) for dim in axes}
        rows = {
            dim: (_steps(self, shape[dim]) - n) % max(shape[dim], 1) for dim, n in totals.items()
        }
        result = _taken(source, rows, Pattern("roll", totals))
        if dims is None:
            result = result.reshape(self._shape)
            result._rename(self._names)
        result = deliver(self, result, inplace=inplace)
        return reversible(self, result, lambda rolled, _: rolled.roll([-n for n in amounts], dims))

    def repeat(self, *repeats: Any, inplace: bool = False) -> Self:
        """Return a copy in which the whole batch is repeated, as `torch.Tensor.repeat` does.

        To repeat each row next to itself, as `numpy.repeat` does, use `repeat_interleave`.

        Args:
            *repeats: The number of repetitions along each batch dimension.
            inplace: Replace the entries of this container, and return `self`.

        Example:
            >>> TensorDict(x=np.array([1, 2]), batch_size=[2]).repeat(2)["x"]
            array([1, 2, 1, 2])
        """
        counts, shape = spread(repeats, None, "repeats"), self._shape
        if len(counts) != len(shape) or any(count < 0 for count in counts):
            raise ShapeError(
                f"Got the repeats {list(counts)} for batch size {list(shape)}. "
                "Pass one count for each batch dimension. The counts cannot be negative."
            )
        rows = {
            dim: _steps(self, size * count) % max(size, 1)
            for dim, (size, count) in enumerate(zip(shape, counts))
            if count != 1
        }
        result = _taken(self, rows, Pattern("repeat", dict(enumerate(counts))))
        return deliver(self, result, inplace=inplace)

    def tile(self, dims: Any) -> Self:
        """Return a copy in which the whole batch is repeated, as `numpy.tile` does.

        `dims` holds the numbers of repetitions. Unlike in `repeat`, its length can differ from the
        number of batch dimensions. Fewer numbers apply to the last batch dimensions, and more
        numbers add dimensions at the front. The result has no dimension names.
        """
        counts = to_ints(dims, "dims")
        source = self._lifted(len(counts))
        result = source.repeat((1,) * (len(source._shape) - len(counts)) + counts)
        result._rename(None)
        return result

    def repeat_interleave(
        self,
        repeats: Any,
        dim: int | None = None,
        *,
        output_size: int | None = None,
        inplace: bool = False,
    ) -> Self:
        """Return a copy in which each row is repeated next to itself, as `numpy.repeat` does.

        Args:
            repeats: The number of repetitions. Pass one integer for all the rows, or one for each
                row.
            dim: The batch dimension to repeat along. By default the batch is flattened first.
            output_size: The sum of the repetitions. It is required if `repeats` is a traced array,
                as under `jax.jit`. With `set_device_checks(False)`, it also avoids reading
                `repeats` from a GPU.
            inplace: Replace the entries of this container, and return `self`.

        Example:
            >>> TensorDict(x=np.array([1, 2]), batch_size=[2]).repeat_interleave(2)["x"]
            array([1, 1, 2, 2])
        """
        source = self.flatten() if dim is None else self._at_least(1)
        dim = to_dim(dim or 0, source._shape)
        rows = _repeated_rows(source, repeats, source._shape[dim], output_size)
        if output_size is not None and output_size != rows.shape[0]:
            raise ShapeError(
                f"The repeats add up to {rows.shape[0]}, but output_size is {output_size}. "
                "Pass their sum, or omit output_size."
            )
        return deliver(self, _taken(source, {dim: rows}), inplace=inplace)
