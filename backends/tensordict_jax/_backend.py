"""JAX's primitives: one cached, jitted call for all of a container's arrays."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensordict.backend import BackendError, Index
from tensordict_jax import _indexing
from tensordict_jax._arrays import Array, JaxArrays, is_key
from tensordict_jax._columns import JaxColumns
from tensordict_jax._func import JaxFunc
from tensordict_jax._fused import Primitive, fused, has_one_device
from tensordict_jax._mesh import elementwise_dims, joined_dims, mesh_of, reshaped_dims, same_dims
from tensordict_jax._packing import JaxPacking
from tensordict_jax._rare import is_rare, on_host

Shape = tuple[int, ...]
_SCALARS = frozenset([bool, int, float, complex])

# Compile time grows faster than the number of arguments and results, so long runs go in blocks.
_BLOCK = 64
_UNBIND_BLOCK = 16
_LARGE = 1 << 17


class _Traced(JaxArrays):
    """The array API defaults, which run only while a primitive is being compiled."""

    def special(self, name: str, on_number: Any) -> Any:
        from jax.scipy import special

        return getattr(special, name)


_TRACED = _Traced()


@jax.tree_util.register_static
class _Axes(tuple[int, ...]):
    """A tuple of dimensions or sizes that `jax.jit` treats as static, even inside a list."""


def _joint_dtype(arrays: list[Array]) -> Any:
    """Return JAX's dtype for a join, unless that would wrap unsigned integers around."""
    dtypes = {x.dtype for x in arrays}
    if len(dtypes) == 1:
        return arrays[0].dtype
    dtype = jnp.result_type(*dtypes)
    if dtype.kind == "i" and not all(np.can_cast(own, dtype) for own in dtypes):
        raise BackendError(
            f"Without 64-bit types, JAX has no dtype that can hold all of "
            f"{sorted(map(str, dtypes))}. Cast the arrays to one dtype first."
        )
    return dtype


def _join_each(groups: list[list[Array]], dim: int, stack: bool) -> list[Array]:
    results = []
    for group in groups:
        dtype = _joint_dtype(group)
        parts = [x if x.dtype == dtype else x.astype(dtype) for x in group]
        # jnp's own functions join sixteen at a time, and so copy twice.
        parts = [jax.lax.expand_dims(x, [dim]) for x in parts] if stack else parts
        results.append(jax.lax.concatenate(parts, dim))
    return results


def _reduce_each(arrays: list[Array], dims: list[_Axes], name: str, *how: Any) -> list[Array]:
    keep, args = how
    return _TRACED.reduce(name, arrays, tuple([tuple(axes) for axes in dims]), keep, *args)


def _full_each(like: list[Array], shapes: list[_Axes], values: list[Array]) -> list[Array]:
    return [
        jnp.zeros(shape, x.dtype) if is_key(x) else jnp.full(shape, value, x.dtype)
        for x, shape, value in zip(like, shapes, values)
    ]


def _unbind_each(arrays: list[Array], start: Array, count: int, dim: int) -> list[Array]:
    return [
        jnp.unstack(jax.lax.dynamic_slice_in_dim(x, start, count, dim), axis=dim) for x in arrays
    ]


_unbind = fused(_unbind_each, 2, 3)
_reshape = fused(_TRACED.reshape, 1, 2, rule=reshaped_dims)
_permute = fused(_TRACED.permute, 1)
_broadcast = fused(_TRACED.broadcast, 1, 2)
_astype = fused(_TRACED.astype, 1)
_elementwise = fused(_TRACED.elementwise, 0, rule=elementwise_dims)
_power = fused(lambda arrays, exponent: [x**exponent for x in arrays], 1)
_copy = fused(lambda arrays: [x.copy() for x in arrays])
_read = fused(_indexing.read, 3, rule=_indexing.read_dims)
_write = fused(_indexing.write, 4, 5, rule=same_dims)
_overwrite = fused(_indexing.write, 4, 5, rule=same_dims, donate=True)
_join = fused(_join_each, 1, 2, rule=joined_dims)
_full = fused(_full_each, rule=same_dims)
_reduce = fused(_reduce_each, 2, 3, 4)


def _sample(arrays: list[Any]) -> Any:
    """Return a cheap summary of the shapes, which is enough to tell most calls apart."""
    return (len(arrays), arrays[0].shape, arrays[-1].shape) if arrays else ()


def _moved(name: str, compiled: Primitive, arrays: list[Array], *args: Any) -> list[Array]:
    """Run a primitive that only moves elements: in NumPy if its shapes are rare, else compiled."""
    is_small = name != "broadcast" or math.prod(args[1]) < _LARGE
    is_first = is_small and is_rare((name, args, _sample(arrays)))
    results = on_host(name, arrays, *args) if is_first else None
    return compiled(arrays, *args) if results is None else results


class JaxBackend(JaxPacking, JaxColumns, JaxFunc):
    """The backend of JAX arrays and tracers."""

    def reshape(self, arrays: list[Array], ndim: int, shape: Shape) -> list[Array]:
        return _moved("reshape", _reshape, arrays, ndim, shape)

    view = reshape

    def permute(self, arrays: list[Array], order: Shape) -> list[Array]:
        return _moved("permute", _permute, arrays, order)

    def broadcast(self, arrays: list[Array], ndim: int, shape: Shape) -> list[Array]:
        return _moved("broadcast", _broadcast, arrays, ndim, shape)

    def index(self, arrays: list[Array], index: Index) -> list[Array]:
        form, starts = _indexing.split(index)
        if arrays and form.checked and is_rare((form, index.shape, _sample(arrays))):
            share = math.prod(index.shape) / max(math.prod(arrays[0].shape[: index.ndim]), 1)
            results = on_host("index", arrays, index, share=share)
            if results is not None:
                return results
        return _read(arrays, starts, index.arrays, form)

    def take(self, arrays: list[Array], at: int, positions: tuple[Array, ...]) -> list[Array]:
        form = _indexing.Form((), (), None, at, len(positions), _indexing.are_checked(positions))
        return _read(arrays, None, positions, form)

    def unbind(self, arrays: list[Array], dim: int) -> list[Any]:
        columns: list[list[Array]] = [[] for _ in arrays]
        count = arrays[0].shape[dim]
        for start in range(0, count, _UNBIND_BLOCK):
            block = _unbind(arrays, start, min(_UNBIND_BLOCK, count - start), dim)
            for column, rows in zip(columns, block):
                column += rows
        return columns

    def check_writable(self, arrays: list[Array]) -> None:
        """Do nothing: a write makes new arrays."""

    def write(
        self,
        arrays: list[Array],
        index: Index,
        values: list[Any],
        *,
        add: bool = False,
        donate: bool = False,
    ) -> list[Array]:
        if not has_one_device() or not _SCALARS.isdisjoint(map(type, values)):
            values = self._values_for(arrays, values)
        form, starts = _indexing.split(index)
        return (_overwrite if donate else _write)(arrays, values, starts, index.arrays, form, add)

    def _values_for(self, arrays: list[Array], values: list[Any]) -> list[Array]:
        """Convert the values of a write to arrays on the devices of their targets."""
        found = []
        uploads: dict[tuple[int, Any, Any], Array] = {}  # Upload a repeated number only once.
        for x, value in zip(arrays, values):
            if hasattr(value, "shape"):
                found.append(self._beside(x, value))
            elif is_key(x):
                found += self.full([x], [()], [value])
            elif has_one_device() or not self.is_on_accelerator(x):
                found.append(np.asarray(value, x.dtype))
            else:
                key = (id(value), x.dtype, self.device_of(x))
                if key not in uploads:
                    uploads[key] = jax.device_put(np.asarray(value, x.dtype), key[2])
                found.append(uploads[key])
        return found

    def _beside(self, x: Array, value: Array) -> Array:
        """Return `value` on the device of `x`."""
        if has_one_device() or not self.is_concrete(value) or not self.is_concrete(x):
            return value
        device = self.device_of(x)
        if device is None and self.device_of(value) not in (None, x.device):
            # A value that is committed elsewhere would take an uncommitted target with it.
            device = x.device if isinstance(x.device, jax.Device) else None
        return value if device is None else self.to_device([value], device, None)[0]

    def _joined(self, groups: list[list[Array]], dim: int, stack: bool) -> list[Array]:
        count = len(groups[0])
        if is_rare((dim, stack, len(groups), _sample(groups[0]))):
            results = on_host("stack" if stack else "concat", groups, dim)
            if results is not None:
                return results
        # Blocks need the memory twice, which matters more than compiling does for large arrays.
        if count <= (_BLOCK if groups[0][0].size < _LARGE else 16 * _BLOCK):
            return _join(groups, dim, stack)
        blocks = [
            _join([group[start : start + _BLOCK] for group in groups], dim, stack)
            for start in range(0, count, _BLOCK)
        ]
        return self._joined([list(parts) for parts in zip(*blocks)], dim, False)

    def stack(self, groups: list[list[Array]], dim: int) -> list[Array]:
        return self._joined(groups, dim, True)

    def concat(self, groups: list[list[Array]], dim: int) -> list[Array]:
        return self._joined(groups, dim, False)

    def promote(self, arrays: list[Array]) -> list[Array]:
        dtype = _joint_dtype(arrays)
        if not (self._are_plain(arrays) and self._are_on_host(arrays)):
            return [x if x.dtype == dtype else _astype([x], dtype)[0] for x in arrays]
        # On the host: these are samples of many lengths, and each cast would compile.
        return [
            x
            if x.dtype == dtype
            else self.from_numpy(np.asarray(x).astype(dtype), self.device_of(x))
            for x in arrays
        ]

    def full(self, like: list[Array], shapes: list[Shape], values: list[Any]) -> list[Array]:
        arrays = []
        for x, shape, value in zip(like, shapes, values):
            if mesh_of(x):
                arrays += _full(
                    [x], [_Axes(shape)], [0 if is_key(x) else np.asarray(value, x.dtype)]
                )
            elif is_key(x):
                arrays.append(jnp.zeros(shape, x.dtype, device=self.device_of(x)))
            else:
                number = np.asarray(value, x.dtype)
                arrays.append(jnp.full(shape, number, x.dtype, device=self.device_of(x)))
        return arrays

    def copy(self, arrays: list[Array]) -> list[Array]:
        return _moved("copy", _copy, arrays)

    def astype(self, arrays: list[Array], dtype: Any) -> list[Array]:
        if any(is_key(x) and x.dtype != dtype for x in arrays):
            raise BackendError("PRNG keys cannot be cast. Exclude them, or pass a cast_filter.")
        return arrays if all(x.dtype == dtype for x in arrays) else _astype(arrays, dtype)

    def elementwise(self, name: str, *operands: Any) -> list[Array]:
        if name == "pow" and type(operands[1]) is int:
            return _power(*operands)  # A constant exponent keeps integers exact and bases signed.
        return _elementwise(name, *operands)

    def elementwise_in_place(self, name: str, arrays: list[Array], *operands: Any) -> list[Array]:
        results = self.elementwise(name, arrays, *operands)
        return [y if y.dtype == x.dtype else y.astype(x.dtype) for x, y in zip(arrays, results)]

    def reinterpret(self, arrays: list[Array], dtype: Any) -> list[Array]:
        return [x.view(dtype) for x in arrays]

    def reduce(
        self, name: str, arrays: list[Array], dims: tuple[Shape, ...], keep: bool, *args: Any
    ) -> list[Array]:
        return _reduce(arrays, [_Axes(axes) for axes in dims], name, keep, args)

    def reduce_segments(
        self, name: str, arrays: list[Array], ids: Array, count: int
    ) -> list[Array]:
        if name == "max":
            return [jax.ops.segment_max(x, ids, count) for x in arrays]
        # Added one after another, a million terms would be 1% off. Each bucket has its own sums.
        bucket = max(4096, 8 * count) if len(ids) else None
        return [jax.ops.segment_sum(x, ids, count, bucket_size=bucket) for x in arrays]
