"""The public face of ragged entries."""

import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from tensordict._containers.dense import TensorDict
from tensordict._core.edit import read_nested
from tensordict._core.fill import to_scalar
from tensordict._core.pairing import beside
from tensordict._core.pickling import _rebuild, state_of
from tensordict._core.turns import in_turn
from tensordict._entries.ragged import Ragged, as_native, is_native
from tensordict._errors import BackendError, DimError, EntryError, ShapeError
from tensordict._ops.elementwise import binary
from tensordict._ops.inside import read_inside, split_index
from tensordict._ops.padding import is_left
from tensordict._ops.regroup import layout_name, padded
from tensordict._plan.dims import to_dim, to_ints
from tensordict._typing import Array, Shape
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import FLOAT, kind_of
from tensordict.backend._registry import backend_of, find_backend, host_backend
from tensordict.backend._transfer import with_rank

_KEY = "nested tensor"


def _operator(name: str, reflected: bool = False) -> Callable[["NestedTensor", Any], Any]:
    def method(self: "NestedTensor", other: Any) -> Any:
        operand = self._operand(other)
        if operand is None:
            return NotImplemented
        return binary(self._boxed(), name, operand, reflected)._data[_KEY]

    return method


def _reaches_ragged_dims(signature: str, inputs: tuple[Any, ...]) -> bool:
    """Tell whether a ufunc with a signature such as "(n),(n)->()" goes along a buffer's rows."""
    cores = re.findall(r"\((.*?)\)", signature.partition("->")[0])
    return any(
        len(re.findall(r"\w+", core)) >= value._store.parts.values.ndim
        for core, value in zip(cores, inputs)
        if isinstance(value, Ragged)
    )


class NestedTensor(Ragged):
    """Arrays of one rank and different shapes: one packed buffer, and a table of the shapes.

    Make one with `tensordict.nested.nested_tensor` or `as_nested_tensor`. In a container it
    follows every batch operation. Indexing takes rows, in any form that a container accepts; one
    row is a plain array. Integers and slices also reach inside the rows, as in `nt[:, 1:]`, which
    gives a copy. An operand is a number, a nested tensor of the same lengths, or an array
    that broadcasts from the right, with size 1 in the ragged dimensions.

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
        box._data, box._shape = {_KEY: self}, self._shape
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
        return self._store.parts.values.dtype

    @property
    def device(self) -> Any:
        """The device of the buffer."""
        values = self._store.parts.values
        return backend_of(values).current_device(values)

    @property
    def backend(self) -> str:
        """The name of the backend of the buffer."""
        return backend_of(self._store.parts.values).name

    @property
    def requires_grad(self) -> bool:
        """Whether the buffer requires a gradient."""
        return bool(self._boxed().requires_grad)

    @property
    def grad(self) -> "NestedTensor | None":
        """The gradient accumulated for the buffer."""
        grads = self._boxed().grad
        return None if grads is None else grads._data[_KEY]

    def __len__(self) -> int:
        return self._shape[0]

    def __bool__(self) -> bool:
        raise RuntimeError("A nested tensor has no truth value. Use all() or any() on values().")

    def values(self) -> Array:
        """Return the parts back to back, with their dimensions up to the last ragged one merged.

        It is the buffer or a view of it, unless the rows are stepped, reversed or transposed.
        """
        return self._parts().values

    def _table(self, table: Array, lead: Shape = ()) -> Array:
        """Return a NumPy table, whose first dimension becomes `lead`, beside the buffer."""
        values = self._store.parts.values
        backend = backend_of(values)
        table = table.reshape(lead + table.shape[1:]) if lead else table
        return backend.from_numpy(np.array(table), backend.device_of(values))

    def offsets(self) -> Array:
        """Return the row of `values()` at which each part starts, and then the end."""
        parts = self._store.parts
        counts = parts.sizes_of(self._ids().ravel())[:, : parts.head].prod(1)
        return self._table(np.concatenate([[0], np.cumsum(counts)]))

    def sizes(self) -> Array:
        """Return the shape of each part."""
        return self._table(self._store.parts.sizes_of(self._ids()))

    def lengths(self) -> Array:
        """Return the size of each part in the first ragged dimension."""
        parts = self._store.parts
        return self._table(parts.sizes_of(self._ids())[..., parts.dims.index(-1)])

    def mask(self, padding_side: str = "right") -> Array:
        """Return where `to_padded_tensor` has data, up to the last ragged dimension."""
        parts = self._parts()
        return self._table(
            parts.mask(parts.largest()[: parts.head], is_left(padding_side)), self._shape
        )

    def to_padded_tensor(
        self, padding: float = 0.0, output_size: Any = None, *, padding_side: str = "right"
    ) -> Array:
        """Return a new dense array with each part padded. See `nested.to_padded_tensor`."""
        size, ndim = None, len(self._shape)
        if output_size is not None:
            size, least = to_ints(output_size, "output_size"), self._shape + self._parts().largest()
            if len(size) != len(least) or any(a < b for a, b in zip(size, least)):
                raise ShapeError(
                    f"output_size {list(size)} cannot hold data of size {list(least)}. "
                    "Make it at least that, or leave it out."
                )
        value, left = to_scalar(padding, "padding"), is_left(padding_side)
        entry = self
        if size is not None and size[:ndim] != self._shape:
            amounts = [n for a, b in zip(size, self._shape) for n in (0, a - b)]
            entry = self._boxed().pad(amounts)._data[_KEY]
        return padded(entry, value, left, (_KEY,), None if size is None else size[ndim:])

    def unbind(self, dim: int = 0) -> tuple[Any, ...]:
        """Return the rows, as views of the buffer where the backend has views."""
        if len(self._shape) == 1 and to_dim(dim, self.shape) == 0:
            return tuple(self._parts().arrays())
        return tuple([row._data[_KEY] for row in self._boxed().unbind(dim)])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.unbind())

    def tolist(self) -> list[Any]:
        """Return the parts as nested lists."""
        return [row.tolist() for row in self.detach().to_backend("numpy").unbind()]

    def __getitem__(self, index: Any) -> Any:
        halves = split_index(self, index)
        if halves is not None:
            return read_inside(self, *halves)
        return self._boxed()[(index,) if isinstance(index, str) else index]._data[_KEY]

    def __setitem__(self, index: Any, value: Any) -> None:
        in_turn(self._set_at, index, value)

    def _set_at(self, index: Any, value: Any) -> None:
        box = self._boxed().set_at_(_KEY, value, index)
        written = box._data[_KEY]  # Another entry, if the buffer is immutable.
        self._store, self._layout = written._store, written._layout

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Return the nested tensor of `function(values())`, which must keep the first dimension."""
        old = self.values()
        new = function(old)
        if find_backend(new) is None or tuple(new.shape[:1]) != tuple(old.shape[:1]):
            raise ShapeError(f"The function must return an array with {old.shape[0]} rows.")
        return self._mapped(iter([new]), False)

    def to(self, *args: Any, **kwargs: Any) -> "NestedTensor":
        """Return it on another device or in another dtype. See `TensorDict.to`."""
        return self._boxed().to(*args, **kwargs)._data[_KEY]  # type: ignore[no-any-return]

    def astype(self, dtype: Any) -> "NestedTensor":
        """The same as `to(dtype=dtype)`."""
        return self.to(dtype=dtype)

    def to_backend(
        self, backend: str, device: Any = None, copy: bool | None = None
    ) -> "NestedTensor":
        """Return it on another backend. See `TensorDict.to_backend`."""
        return self._boxed().to_backend(backend, device, copy)._data[_KEY]  # type: ignore[no-any-return]

    def clone(self) -> "NestedTensor":
        """Return a copy with its own buffer."""
        return self._boxed().clone()._data[_KEY]  # type: ignore[no-any-return]

    def detach(self) -> "NestedTensor":
        """Return it with the same buffer, through which no gradient flows."""
        return self._boxed().detach()._data[_KEY]  # type: ignore[no-any-return]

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

    def sum(self, dim: int | None = None) -> Any:
        """Return the sum of each part, or that along one of its dimensions.

        `dim` counts the dimensions of `shape`. Along a ragged one, the result is dense.
        """
        return self._reduced("sum", dim)

    def mean(self, dim: int | None = None) -> Any:
        """Return the mean of each part, which is NaN for an empty one. See `sum`."""
        dtype = dtype_of(self._store.parts.values)
        if kind_of(dtype) < FLOAT:
            raise EntryError("A mean needs floating-point values. Cast it with to('float32').")
        if dtype.endswith("float16"):  # The sum may not fit where the mean does.
            wide = self.to("float32").mean(dim)
            return TensorDict(mean=wide, backend=self.backend).to(dtype)["mean"]
        return self._reduced("mean", dim)

    def max(self, dim: int | None = None) -> Any:
        """Return the largest value of each part, none of which may be empty. See `sum`."""
        return self._reduced("max", dim)

    def _reduced(self, name: str, dim: int | None) -> Any:
        parts, ndim = self._parts(), len(self._shape)
        backend, values, counts = backend_of(parts.values), parts.values, parts.counts()
        axis = None if dim is None else to_dim(dim, self.shape) - ndim
        if axis is not None and axis >= parts.head:
            (values,) = backend.reduce(name, [values], ((axis - parts.head + 1,),), False)
            return self._like(parts.with_values(values))
        if axis is not None and (axis, parts.head) != (0, 1):
            raise DimError(
                f"Cannot reduce dim {dim} of a nested tensor of shape {self.shape} on its own. "
                "Reduce whole parts with dim=None, or pad it first."
            )
        if name == "max" and not (counts.all() and 0 not in values.shape[1:]):
            raise ShapeError(f"Part {counts.argmin()} is empty, so it has no max. Leave it out.")
        if axis is None and values.ndim > 1:
            (values,) = backend.reduce(name, [values], (tuple(range(1, values.ndim)),), False)
        result = backend.reduce_rows("max" if name == "max" else "sum", values, counts)
        if name == "mean":
            divisors = self._table(np.where(counts, counts, np.nan).astype(np.float32))
            wide = backend.promote([result, divisors])
            (result,) = backend.astype([wide[0] / with_rank(wide[1], 1, result.ndim)], result.dtype)
        return result if ndim == 1 else backend.reshape([result], 1, self._shape)[0]

    def _operand(self, other: Any) -> Any:
        """Return `other` as an operand for `_boxed()`, or None if it cannot be one."""
        other = read_nested(other) if is_native(other) else other
        if isinstance(other, NestedTensor):
            return other._boxed()
        if find_backend(other) is None or isinstance(other, np.generic):
            return other if isinstance(other, (int, float, complex, np.number, np.bool_)) else None
        ndim, head, backend = len(self._shape), self._store.parts.head, backend_of(other)
        shape = (1,) * (self.ndim - other.ndim) + tuple(other.shape)
        if len(shape) > self.ndim or any(size != 1 for size in shape[ndim : ndim + head]):
            raise ShapeError(
                f"An array of shape {list(other.shape)} does not broadcast with a nested tensor of "
                f"shape {list(self.shape)}. Give it size 1 up to the last ragged dimension."
            )
        if backend is host_backend():
            values = self._store.parts.values
            backend = backend_of(values)
            (other,) = beside(backend, [values], other)
        each = backend.reshape([other], other.ndim, shape[:ndim] + shape[ndim + head :])
        box = self._boxed()
        return box.set(_KEY, backend.broadcast(each, ndim, self._shape)[0])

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
        if method != "__call__" or kwargs or ufunc.nout != 1:
            return NotImplemented
        if ufunc is np.matmul and inputs[0] is self and not isinstance(inputs[1], Ragged):
            return self @ inputs[1]
        if ufunc.signature is not None and _reaches_ragged_dims(ufunc.signature, inputs):
            raise EntryError(
                f"{ufunc.__name__} works along a ragged dimension here, so it would mix the parts "
                "of a nested tensor. Apply it to each of unbind(), or pad first."
            )
        if len(inputs) == 1:
            return self.map(ufunc)
        name = {"power": "pow"}.get(ufunc.__name__, ufunc.__name__)
        reflected = inputs[0] is not self
        return _operator(name, reflected)(self, inputs[0] if reflected else inputs[1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise TypeError("A nested tensor is not one array. Use to_padded_tensor() or values().")

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, ({**state_of(self._boxed()), "only": _KEY},)

    def __repr__(self) -> str:
        values = self._store.parts.values
        parts = f"shape={list(self.shape)}, dtype={dtype_of(values)}, backend={self.backend!r}"
        return f"NestedTensor({parts})"

    def __neg__(self) -> Self:
        return self.map(operator.neg)

    def __abs__(self) -> Self:
        return self.map(abs)

    def __invert__(self) -> Self:
        return self.map(operator.invert)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


Ragged._public_class = NestedTensor
