"""The public face of ragged entries."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

from tensordict._containers.dense import TensorDict
from tensordict._containers.nested_operators import (
    KEY,
    call_torch_function,
    call_ufunc,
    operator_method,
)
from tensordict._core.fill import to_scalar
from tensordict._core.pairing import beside
from tensordict._core.pickling import _rebuild, state_of
from tensordict._core.turns import in_turn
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


class NestedTensor(Ragged):
    """Arrays of one rank and different shapes: one packed buffer, and a table of the shapes.

    Make one with `tensordict.nested.nested_tensor` or `as_nested_tensor`. In a container it
    follows every batch operation. Indexing takes rows, in any form that a container accepts; one
    row is a plain array. Integers, slices and nested masks reach inside the rows, as in
    `nt[:, 1:]`, which gives a copy. An operand is a number, a nested tensor of the same lengths, or
    an array. An array broadcasts from the right, with size 1 in the ragged dimensions, unless it
    has the shape of a reduction along them: then each part gets its own row of the array.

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
        """Return a container of this entry alone, whose operations then serve it too."""
        box = object.__new__(TensorDict)
        box._data, box._shape = {KEY: self}, self._shape
        return box

    @property
    def shape(self) -> Shape:
        """The number of rows, then the shape of a part, with -1 for each ragged dimension."""
        return self._shape + self._store.parts.dims

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        """The dtype of the buffer."""
        return self._store.buffer.dtype

    @property
    def device(self) -> Any:
        """The device of the buffer."""
        values = self._store.buffer
        return backend_of(values).current_device(values)

    @property
    def backend(self) -> str:
        """The name of the backend of the buffer."""
        return backend_of(self._store.buffer).name

    @property
    def requires_grad(self) -> bool:
        """Whether the buffer requires a gradient."""
        return bool(self._boxed().requires_grad)

    @property
    def grad(self) -> "NestedTensor | None":
        """The gradient accumulated for the buffer."""
        grads = self._boxed().grad
        return None if grads is None else grads._data[KEY]

    def __len__(self) -> int:
        return self._shape[0]

    def __bool__(self) -> bool:
        raise RuntimeError(
            "A nested tensor has no truth value. Count the true elements with sum()."
        )

    def values(self) -> Array:
        """Return the parts back to back, with their dimensions up to the last ragged one merged.

        It is the buffer or a view of it, unless the rows are stepped, reversed or transposed, or
        the buffer has spare rows. Those are included, as zeros. See `with_capacity`.
        """
        values, leaves = self._parts().summable(), self._leaves()
        return values if leaves is None else with_spare_rows(values, leaves[0].shape[0])

    def offsets(self) -> Array:
        """Return the row of `values()` at which each part starts, and then the end."""
        parts = self._store.parts
        if parts.is_traced:
            return self._parts().offsets_array() + 0
        return parts.beside(offsets_of(parts.sizes_of(self._ids().ravel()), parts.head))

    def sizes(self) -> Array:
        """Return the shape of each part."""
        parts = self._store.parts
        if not parts.is_traced:
            return parts.beside(parts.sizes_of(self._ids()))
        lengths = self.lengths()
        columns = [lengths, *[lengths * 0 + size for size in parts.dims[1:]]]
        return backend_of(lengths).stack([columns], lengths.ndim)[0]

    def lengths(self) -> Array:
        """Return the size of each part in the first ragged dimension."""
        parts = self._store.parts
        if parts.is_traced:
            return self._by_row(TracedParts.of(self._parts()).lengths_array())
        return parts.beside(parts.sizes_of(self._ids())[..., parts.dims.index(-1)].copy())

    def row_ids(self) -> "NestedTensor":
        """Return the number of its row, for each position of the first ragged dimension.

        Example:
            >>> nt = nested.nested_tensor([np.ones((2, 4)), np.ones((0, 4)), np.ones((1, 4))])
            >>> nt.row_ids().values().tolist(), nt.positions().tolist()
            ([0, 0, 2], [[0, 1], [], [0]])
        """
        return coordinates(self, of_rows=True)  # type: ignore[no-any-return]

    def positions(self) -> "NestedTensor":
        """Return 0, 1, 2 and so on along the first ragged dimension of each part."""
        return coordinates(self, of_rows=False)  # type: ignore[no-any-return]

    def with_capacity(self, capacity: int | None = None, *, multiple_of: int | None = None) -> Self:
        """Return it with its lengths as data, in a buffer that has spare rows.

        A function under `jax.jit` or `torch.compile` then compiles once for each capacity and
        number of rows. Only the first dimension of the parts may be ragged.

        Args:
            capacity: The number of rows of the buffer. By default, the next power of two.
            multiple_of: Round the rows in use up to a multiple of this instead.

        Example:
            >>> nt = nested.nested_tensor([[1, 2], [3]]).with_capacity()
            >>> nt.values().tolist(), nt.offsets().tolist(), nt.tolist()
            ([1, 2, 3, 0], [0, 2, 3], [[1, 2], [3]])
        """
        parts = self._parts()
        if parts.head != 1:
            raise ShapeError(
                f"A nested tensor of shape {list(self.shape)} cannot have its lengths as data. "
                "Only the first dimension of its parts may be ragged. Pad it instead."
            )
        size = capacity_for(int(parts.offsets[-1]), capacity, multiple_of)
        return self._over(OffsetStore.holding(parts, size), packed(self._shape), None)

    def with_static_lengths(self) -> Self:
        """Reverse `with_capacity`: compiled code then knows the lengths, and depends on them."""
        parts = self._parts()
        return self._like(Parts(parts.values, parts.sizes, parts.dims, parts.offsets))

    def mask(
        self,
        padding_side: str = "right",
        *,
        length: int | None = None,
        pad_to_multiple_of: int | None = None,
    ) -> Array:
        """Return where `to_padded_tensor` has data, up to the last ragged dimension."""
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
        """Return a new dense array with each part padded. See `nested.to_padded_tensor`."""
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
                "Make it at least that, or leave it out."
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
        """Return the parts as nested lists."""
        return [row.tolist() for row in self.detach().to_backend("numpy").unbind()]

    def __getitem__(self, index: Any) -> Any:
        halves = split_index(self, index)
        if halves is not None:
            return read_inside(self, *halves)
        return self._boxed()[(index,) if isinstance(index, str) else index]._data[KEY]

    def __setitem__(self, index: Any, value: Any) -> None:
        in_turn(self._set_at, index, value)

    def _set_at(self, index: Any, value: Any) -> None:
        box = self._boxed().set_at_(KEY, value, index)
        written = box._data[KEY]  # Another entry, if the buffer is immutable.
        self._store, self._layout = written._store, written._layout

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Call a function once, on the packed buffer of all the parts, and keep the lengths.

        The function must treat each row of the buffer separately, as `exp` or a linear layer
        does. One that works along the first dimension, as a softmax may, would mix the parts.
        """
        old = self._parts().operand()
        new = function(old)
        if find_backend(new) is None or tuple(new.shape[:1]) != tuple(old.shape[:1]):
            raise ShapeError(f"The function must return an array with {old.shape[0]} rows.")
        return self._with_values(new)

    def to(self, *args: Any, **kwargs: Any) -> "NestedTensor":
        """Return it on another device or in another dtype. See `TensorDict.to`."""
        return self._boxed().to(*args, **kwargs)._data[KEY]  # type: ignore[no-any-return]

    def astype(self, dtype: Any) -> "NestedTensor":
        """The same as `to(dtype=dtype)`."""
        return self.to(dtype=dtype)

    def to_backend(
        self, backend: str, device: Any = None, copy: bool | None = None
    ) -> "NestedTensor":
        """Return it on another backend. See `TensorDict.to_backend`."""
        return self._boxed().to_backend(backend, device, copy)._data[KEY]  # type: ignore[no-any-return]

    def clone(self) -> "NestedTensor":
        """Return a copy with its own buffer."""
        return self._boxed().clone()._data[KEY]  # type: ignore[no-any-return]

    def detach(self) -> "NestedTensor":
        """Return it with the same buffer, through which no gradient flows."""
        return self._boxed().detach()._data[KEY]  # type: ignore[no-any-return]

    def to_native(self, layout: Any = "jagged") -> Any:
        """Return it as the framework's own nested tensor, without a copy if the layout allows."""
        entry = self._over(self._store, self._layout, layout_name(layout))
        native = as_native(entry)
        if native is entry:
            raise BackendError(
                f"The {self.backend} backend has no {layout} nested tensor of shape {self.shape}. "
                "Only torch has any, and its jagged ones have one ragged dimension."
            )
        return native

    def sum(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the sum of each part, or that along one of its dimensions.

        Args:
            dim: A dimension of `shape` that the parts have. The result is an array if no ragged
                dimension is left, and otherwise a nested tensor.
            keepdim: Keep the reduced dimensions, with size 1.
        """
        return along_parts(self, "sum", dim, keepdim)

    def mean(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the mean of each part, which is NaN for an empty one. See `sum`."""
        return along_parts(self, "mean", dim, keepdim)

    def max(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the largest value of each part, none of which may be empty. See `sum`."""
        return along_parts(self, "max", dim, keepdim)

    def min(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return the smallest value of each part, none of which may be empty. See `sum`."""
        return along_parts(self, "min", dim, keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return where `max` first occurs: along `dim`, or in each flattened part."""
        return along_parts(self, "argmax", dim, keepdim)

    def argmin(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return where `min` first occurs: along `dim`, or in each flattened part."""
        return along_parts(self, "argmin", dim, keepdim)

    def logsumexp(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """Return `log(sum(exp(part)))` without overflow, or -inf if empty. See `sum`."""
        return along_parts(self, "logsumexp", dim, keepdim)

    def cumsum(self, dim: int | None = None) -> "NestedTensor":
        """Return the running sum of each part along `dim`, by default the first ragged one."""
        return self._along("cumsum", dim)

    def softmax(self, dim: int | None = None) -> "NestedTensor":
        """Return the softmax of each part along `dim`, by default the first ragged one."""
        return self._along("softmax", dim)

    def _along(self, name: str, dim: int | None) -> "NestedTensor":
        return along_parts(self, name, self.shape.index(-1) if dim is None else dim)  # type: ignore[no-any-return]

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Ragged) or find_backend(other) is None:
            return NotImplemented
        if self.shape[-1] < 0 or other.ndim not in (1, 2):
            raise ShapeError(
                f"Cannot multiply a nested tensor of shape {list(self.shape)} by an array of shape "
                f"{list(other.shape)}. It takes a vector or a matrix, and its last dimension must "
                "not be ragged. Multiply each of unbind(), or pad first."
            )
        return self.map(lambda values: values @ beside(backend_of(values), [values], other)[0])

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
    __eq__, __ne__ = operator_method("equal"), operator_method("not_equal")
    __lt__, __le__ = operator_method("less"), operator_method("less_equal")
    __gt__, __ge__ = operator_method("greater"), operator_method("greater_equal")


Ragged._public_class = NestedTensor
