"""The public class for ragged entries.

In this module, a "part" is the array of one row.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

from tensordict._containers.dense import TensorDict
from tensordict._containers.nested_operators import (
    KEY,
    call_torch_function,
    call_ufunc,
    operator_method,
)
from tensordict._core.fill import to_scalar
from tensordict._core.pairing import placed_like
from tensordict._core.pickling import _rebuild, state_of
from tensordict._core.write_lock import with_write_lock
from tensordict._entries.part_stores import OffsetStore, capacity_for, with_spare_rows
from tensordict._entries.parts import Parts, offsets_of
from tensordict._entries.ragged import Ragged, as_native
from tensordict._entries.traced_parts import TracedParts
from tensordict._errors import BackendError, ShapeError
from tensordict._ops.inside import read_inside, split_index
from tensordict._ops.padding import PadOptions
from tensordict._ops.part_maths import along_parts, coordinates
from tensordict._ops.regroup import layout_name, padded, padding_mask
from tensordict._plan.dims import to_dim, to_ints
from tensordict._plan.strides import packed
from tensordict._typing import Array, Shape
from tensordict.backend._casts import dtype_of
from tensordict.backend._registry import backend_of, find_backend

_Operator = Callable[[Any, Any], "NestedTensor"]


class NestedTensor(Ragged):
    """A batch of arrays that differ in shape, such as sequences of different lengths.

    Each array is one row of the batch. The rows have the same number of dimensions, and are stored
    one after another in a single buffer. A dimension whose size differs between rows is called
    ragged, and has size -1 in `shape`.

    Create a nested tensor with `tensordict.nested.nested_tensor` or `as_nested_tensor`. You can
    store it in a container, where it supports every batch operation.

    The first index selects rows, and can be any index that a container accepts. A single row is an
    ordinary array. Further integers and slices select inside the rows, as in `nt[:, 1:]`, and so
    does a nested tensor of booleans. Selecting inside the rows returns a copy.

    The other operand of an operator can be a number, a nested tensor with the same lengths, or an
    array. An array broadcasts from the right, and needs size 1 in the ragged dimensions. You can
    also pass an array with the shape of a reduction over the ragged dimensions. Each row is then
    combined with its own row of the array, so `nt - nt.mean(1)` centres every row.

    Example:
        >>> nt = nested.nested_tensor([np.array([1, 2]), np.array([3])])
        >>> nt.shape, (nt[::-1] * 10).tolist(), nt.sum().tolist()
        ((2, -1), [[30], [10, 20]], [3, 3])
    """

    __slots__ = ()

    is_nested = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("Make a NestedTensor with tensordict.nested.nested_tensor.")

    def _boxed(self) -> Any:
        """Return a container that holds only this entry, to reuse the container's operations."""
        box = object.__new__(TensorDict)
        box._data, box._shape = {KEY: self}, self._shape
        return box

    @property
    def shape(self) -> Shape:
        """The number of rows, then the shape of a row, with -1 for each ragged dimension."""
        return self._shape + self._store.parts.dims

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        """The dtype of the values."""
        return self._store.buffer.dtype

    @property
    def device(self) -> Any:
        """The device of the values."""
        values = self._store.buffer
        return backend_of(values).current_device(values)

    @property
    def backend(self) -> str:
        """The name of the array library that holds the values."""
        return backend_of(self._store.buffer).name

    @property
    def requires_grad(self) -> bool:
        """Whether the values require a gradient."""
        return bool(self._boxed().requires_grad)

    @property
    def grad(self) -> "NestedTensor | None":
        """The accumulated gradient of the values, or None."""
        grads = self._boxed().grad
        return None if grads is None else grads._data[KEY]

    def __len__(self) -> int:
        return self._shape[0]

    def __bool__(self) -> bool:
        raise RuntimeError(
            "A nested tensor has no truth value. Count the true elements with sum()."
        )

    def values(self) -> Array:
        """Return the rows concatenated into one array.

        The dimensions of each row, up to its last ragged dimension, are flattened into one. The
        result shares memory with the nested tensor, unless the rows were selected with a step,
        reversed or transposed, or the buffer has spare capacity (see `with_capacity`). Spare
        capacity appears as zeros at the end.

        Example:
            >>> nested.nested_tensor([[1, 2], [3]]).values().tolist()
            [1, 2, 3]
        """
        values, leaves = self._parts().summable(), self._leaves()
        return values if leaves is None else with_spare_rows(values, leaves[0].shape[0])

    def offsets(self) -> Array:
        """Return the index in `values()` at which each row starts, followed by the last row's end.

        Example:
            >>> nested.nested_tensor([[1, 2], [3]]).offsets().tolist()
            [0, 2, 3]
        """
        parts = self._store.parts
        if parts.is_traced:
            return self._parts().offsets_array() + 0
        return parts.on_device(offsets_of(parts.sizes_of(self._ids().ravel()), parts.head))

    def sizes(self) -> Array:
        """Return an integer array with the shape of each row."""
        parts = self._store.parts
        if not parts.is_traced:
            return parts.on_device(parts.sizes_of(self._ids()))
        lengths = self.lengths()
        columns = [lengths, *[lengths * 0 + size for size in parts.dims[1:]]]
        return backend_of(lengths).stack([columns], lengths.ndim)[0]

    def lengths(self) -> Array:
        """Return an integer array with the size of each row in the first ragged dimension."""
        parts = self._store.parts
        if parts.is_traced:
            return self._by_row(TracedParts.of(self._parts()).lengths_array())
        return parts.on_device(parts.sizes_of(self._ids())[..., parts.dims.index(-1)].copy())

    def row_ids(self) -> "NestedTensor":
        """Return, for each position along the first ragged dimension, the index of its row.

        Example:
            >>> nt = nested.nested_tensor([np.ones((2, 4)), np.ones((0, 4)), np.ones((1, 4))])
            >>> nt.row_ids().tolist()
            [[0, 0], [], [2]]
        """
        return coordinates(self, of_rows=True)  # type: ignore[no-any-return]

    def positions(self) -> "NestedTensor":
        """Return 0, 1, 2 and so on along the first ragged dimension of each row.

        Example:
            >>> nested.nested_tensor([[7, 8], [9]]).positions().tolist()
            [[0, 1], [0]]
        """
        return coordinates(self, of_rows=False)  # type: ignore[no-any-return]

    def with_capacity(self, capacity: int | None = None, *, multiple_of: int | None = None) -> Self:
        """Return the same rows in a buffer of fixed size, so that new lengths do not recompile.

        `jax.jit` and `torch.compile` normally treat the lengths of the rows as constants. The
        result holds its lengths in an array instead, so a function compiles once for each capacity
        and number of rows. Only the first dimension of the rows may be ragged.

        Args:
            capacity: The length of the buffer. The default is the total length of the rows,
                rounded up to a power of two.
            multiple_of: Round the total length up to a multiple of this number instead.

        Example:
            >>> nt = nested.nested_tensor([[1, 2], [3]]).with_capacity()
            >>> nt.values().tolist()
            [1, 2, 3, 0]
            >>> nt.tolist()
            [[1, 2], [3]]
        """
        parts = self._parts()
        if parts.head != 1:
            raise ShapeError(
                f"with_capacity does not support a nested tensor of shape {list(self.shape)}. "
                "Only the first dimension of its rows may be ragged. Pad it instead."
            )
        size = capacity_for(int(parts.offsets[-1]), capacity, multiple_of)
        return self._over(OffsetStore.holding(parts, size), packed(self._shape), None)

    def with_static_lengths(self) -> Self:
        """Undo `with_capacity`, so that compiled code treats the lengths as constants again."""
        parts = self._parts()
        return self._like(Parts(parts.values, parts.sizes, parts.dims, parts.offsets))

    def mask(
        self,
        padding_side: str = "right",
        *,
        length: int | None = None,
        pad_to_multiple_of: int | None = None,
    ) -> Array:
        """Return a boolean array that is True where `to_padded_tensor` has data, not padding.

        The mask has the dimensions up to the last ragged one. The arguments are as in
        `to_padded_tensor`.

        Example:
            >>> nested.nested_tensor([[1, 2], [3]]).mask().tolist()
            [[True, True], [True, False]]
        """
        return padding_mask(self, PadOptions(padding_side, length, pad_to_multiple_of), ())

    def to_padded_tensor(
        self,
        padding: float = 0.0,
        output_size: Any = None,
        *,
        padding_side: str = "right",
        length: int | None = None,
        pad_to_multiple_of: int | None = None,
    ) -> Array:
        """Return a new array with the rows padded to one shape. See `nested.to_padded_tensor`."""
        value, ndim = to_scalar(padding, "padding"), len(self._shape)
        options = PadOptions(padding_side, length, pad_to_multiple_of)
        if output_size is None:
            return padded(self, value, options, (KEY,))
        if options.sets_length:
            raise ValueError(
                "output_size sets the length. Leave out length and pad_to_multiple_of."
            )
        parts, size = self._parts(), to_ints(output_size, "output_size")
        least = self._shape + (parts.dims if parts.is_traced else parts.largest())
        if len(size) != len(least) or any(a < b for a, b in zip(size, least)):
            raise ShapeError(
                f"output_size {list(size)} cannot hold data of size {list(least)}. "
                "Make it at least that large in every dimension, or leave it out."
            )
        entry = self
        if size[:ndim] != self._shape:
            amounts = [n for a, b in zip(size, self._shape) for n in (0, a - b)]
            entry = self._boxed().pad(amounts)._data[KEY]
        return padded(entry, value, options, (KEY,), size[ndim:])

    def unbind(self, dim: int = 0) -> tuple[Any, ...]:
        """Return the rows, as views of the buffer where the backend has views."""
        if len(self._shape) == 1 and to_dim(dim, self.shape) == 0:
            return tuple(self._parts().arrays())
        return tuple([row._data[KEY] for row in self._boxed().unbind(dim)])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.unbind())

    def tolist(self) -> list[Any]:
        """Return the rows as nested Python lists."""
        return [row.tolist() for row in self.detach().to_backend("numpy").unbind()]

    def __getitem__(self, index: Any) -> Any:
        halves = split_index(self, index)
        if halves is not None:
            return read_inside(self, *halves)
        return self._boxed()[(index,) if isinstance(index, str) else index]._data[KEY]

    def __setitem__(self, index: Any, value: Any) -> None:
        with_write_lock(self._set_at, index, value)

    def _set_at(self, index: Any, value: Any) -> None:
        box = self._boxed().set_at_(KEY, value, index)
        written = box._data[KEY]  # A new entry, if the backend cannot write in place.
        self._store, self._layout = written._store, written._layout

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function to the values of all the rows in one call, and keep the lengths.

        The function receives the concatenated rows. It must treat each position along the first
        dimension separately, as `exp` or a linear layer does. A function that works along that
        dimension, such as `cumsum`, would mix values from different rows.

        Example:
            >>> nested.nested_tensor([[1, 2], [3]]).map(lambda values: values**2).tolist()
            [[1, 4], [9]]
        """
        old = self._parts().operand()
        new = function(old)
        if find_backend(new) is None or tuple(new.shape[:1]) != tuple(old.shape[:1]):
            raise ShapeError(f"The function must return an array with {old.shape[0]} rows.")
        return self._with_values(new)

    def to(self, *args: Any, **kwargs: Any) -> "NestedTensor":
        """Move the values to another device, or cast them to another dtype. See `TensorDict.to`."""
        return self._boxed().to(*args, **kwargs)._data[KEY]  # type: ignore[no-any-return]

    def astype(self, dtype: Any) -> "NestedTensor":
        """Cast the values to another dtype, as `to(dtype=dtype)` does."""
        return self.to(dtype=dtype)

    def to_backend(
        self, backend: str, device: Any = None, copy: bool | None = None
    ) -> "NestedTensor":
        """Convert the values to another array library. See `TensorDict.to_backend`."""
        return self._boxed().to_backend(backend, device, copy)._data[KEY]  # type: ignore[no-any-return]

    def clone(self) -> "NestedTensor":
        """Return a copy with its own buffer."""
        return self._boxed().clone()._data[KEY]  # type: ignore[no-any-return]

    def detach(self) -> "NestedTensor":
        """Return a nested tensor that shares this one's memory, but does not track gradients."""
        return self._boxed().detach()._data[KEY]  # type: ignore[no-any-return]

    def to_native(self, layout: Any = "jagged") -> Any:
        """Convert to one of torch's nested tensors, without a copy if `layout` allows that."""
        entry = self._over(self._store, self._layout, layout_name(layout))
        native = as_native(entry)
        if native is entry:
            raise BackendError(
                f"The {self.backend} backend has no {layout} nested tensor of shape {self.shape}. "
                "Only torch has nested tensors, and its jagged layout allows one ragged dimension."
            )
        return native

    def sum(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the sum of each row, or the sums along one dimension of the rows.

        The result is an array if no ragged dimension is left, and a nested tensor otherwise.

        Args:
            dim: The dimension to sum over, as an index into `shape`. It cannot be a batch
                dimension. By default, all the values of each row are summed.
            keepdim: Keep the reduced dimensions, with size 1.

        Example:
            >>> nested.nested_tensor([[1, 2], [4]]).sum().tolist()
            [3, 4]
        """
        return along_parts(self, "sum", dim, keepdim)

    def mean(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the mean of each row, or NaN for an empty row. The arguments are as in `sum`."""
        return along_parts(self, "mean", dim, keepdim)

    def max(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the maximum of each row. No row may be empty. The arguments are as in `sum`."""
        return along_parts(self, "max", dim, keepdim)

    def min(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the minimum of each row. No row may be empty. The arguments are as in `sum`."""
        return along_parts(self, "min", dim, keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the index of the first maximum along `dim`, or in each flattened row."""
        return along_parts(self, "argmax", dim, keepdim)

    def argmin(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the index of the first minimum along `dim`, or in each flattened row."""
        return along_parts(self, "argmin", dim, keepdim)

    def logsumexp(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return `log(sum(exp(row)))` without overflow, or -inf for an empty row. See `sum`."""
        return along_parts(self, "logsumexp", dim, keepdim)

    def cumsum(self, dim: int | None = None) -> "NestedTensor":
        """Return the running sum of each row along `dim`, by default the first ragged one."""
        return self._along("cumsum", dim)

    def softmax(self, dim: int | None = None) -> "NestedTensor":
        """Return the softmax of each row along `dim`, by default the first ragged one."""
        return self._along("softmax", dim)

    def _along(self, name: str, dim: int | None) -> "NestedTensor":
        return along_parts(self, name, self.shape.index(-1) if dim is None else dim)  # type: ignore[no-any-return]

    def __matmul__(self, other: Any) -> Self:
        if isinstance(other, Ragged) or find_backend(other) is None:
            return NotImplemented
        if self.shape[-1] < 0 or other.ndim not in (1, 2):
            raise ShapeError(
                f"Cannot multiply a nested tensor of shape {list(self.shape)} by an array of shape "
                f"{list(other.shape)}. The array must be a vector or a matrix, and the nested "
                "tensor's last dimension must not be ragged. Multiply the rows from unbind() one "
                "by one, or pad first."
            )
        return self.map(lambda values: values @ placed_like(backend_of(values), [values], other)[0])

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return call_ufunc(self, ufunc, method, inputs, kwargs)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return call_torch_function(func, args, kwargs or {})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise TypeError("A nested tensor is not one array. Use to_padded_tensor() or values().")

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, ({**state_of(self._boxed()), "only": KEY},)

    def __repr__(self) -> str:
        values = self._store.buffer
        parts = f"shape={list(self.shape)}, dtype={dtype_of(values)}, backend={self.backend!r}"
        return f"NestedTensor({parts})"

    def __neg__(self) -> Self:
        return self.map(operator.neg)

    def __abs__(self) -> Self:
        return self.map(abs)

    def __invert__(self) -> Self:
        return self.map(operator.invert)

    __add__, __radd__ = operator_method("add"), operator_method("add", True)
    __sub__, __rsub__ = operator_method("subtract"), operator_method("subtract", True)
    __mul__, __rmul__ = operator_method("multiply"), operator_method("multiply", True)
    __truediv__, __rtruediv__ = operator_method("divide"), operator_method("divide", True)
    __floordiv__, __rfloordiv__ = (
        operator_method("floor_divide"),
        operator_method("floor_divide", True),
    )
    __mod__, __rmod__ = operator_method("remainder"), operator_method("remainder", True)
    __pow__, __rpow__ = operator_method("pow"), operator_method("pow", True)
    __and__, __rand__ = operator_method("bitwise_and"), operator_method("bitwise_and", True)
    __or__, __ror__ = operator_method("bitwise_or"), operator_method("bitwise_or", True)
    __xor__, __rxor__ = operator_method("bitwise_xor"), operator_method("bitwise_xor", True)
    # Without the annotations, pyright keeps the `bool` that `object` declares.
    __eq__: ClassVar[_Operator] = operator_method("equal")  # type: ignore[assignment]
    __ne__: ClassVar[_Operator] = operator_method("not_equal")  # type: ignore[assignment]
    __lt__, __le__ = operator_method("less"), operator_method("less_equal")
    __gt__, __ge__ = operator_method("greater"), operator_method("greater_equal")


Ragged._public_class = NestedTensor
