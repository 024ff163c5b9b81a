"""JAX's devices, dtypes and transfers."""

import os
from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensordict.backend import (
    Backend,
    BackendError,
    DataLossError,
    check_casts,
    check_lossless,
    get_backend,
    numbers_to_numpy,
)
from tensordict_jax._mesh import axes_of, mesh_of, on

Array = Any

_KEY_IMPLEMENTATIONS = {"key<fry>": "threefry2x32", "key<rbg>": "rbg", "key<urbg>": "unsafe_rbg"}
_X64_FIX = "Enable 64-bit types with jax.config.update('jax_enable_x64', True)."


def is_key(array: Array) -> bool:
    """Tell whether an array holds PRNG keys, which can be moved around but not read."""
    return not isinstance(array.dtype, np.dtype)


def _fitted(sharding: Any, shape: tuple[int, ...], ndim: int | None) -> Any:
    """Adapt a sharding to an array with `ndim` batch dimensions. With None, replicate the array."""
    if not isinstance(sharding, jax.sharding.NamedSharding):
        if not sharding.is_fully_replicated:
            raise BackendError(
                f"{sharding} does not say which dimensions to shard. Use a NamedSharding."
            )
        return sharding
    spec = [] if ndim is None else list(sharding.spec)
    while spec and spec[-1] is None:
        spec.pop()
    if len(spec) > (ndim or 0):
        raise BackendError(
            f"{sharding.spec} shards {len(spec)} dimensions, but the batch size is "
            f"{list(shape[:ndim])}. Shorten the spec, or give the container more batch dimensions."
        )
    for dim, entry in enumerate(spec):
        count = prod(sharding.mesh.shape[axis] for axis in axes_of(entry))
        if shape[dim] % count:
            raise BackendError(
                f"Batch dimension {dim} has size {shape[dim]}, which cannot be split evenly over "
                f"the {count} devices along {entry!r}. Pad or cut the batch to a multiple of "
                f"{count}."
            )
    return sharding.update(spec=on(sharding.mesh, spec).spec)


def _narrowed(array: Array) -> Array:
    """Return a NumPy array in a dtype that JAX has, or raise if that would change a value."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))
    if dtype != array.dtype:
        try:
            check_lossless(array, dtype.name)
        except DataLossError as error:
            raise DataLossError(f"{error} {_X64_FIX}") from None
    # Our own copy: device_put may alias its argument, or read it after returning.
    return np.array(array, dtype=dtype, order="C")


@cache
def _is_host(device: Any) -> bool:
    """Tell whether a device is the first CPU. Further CPU devices are treated as simulated GPUs."""
    return bool(device.platform == "cpu" and device == jax.local_devices(backend="cpu")[0])


@cache
def _replicator(mesh: Any) -> Any:
    return jax.jit(lambda array: array, out_shardings=on(mesh))


class JaxArrays(Backend):
    """The half of the JAX backend that describes arrays."""

    mutable = False
    takes_device_indices = True

    def __init__(self) -> None:
        super().__init__("jax", jnp)
        self._any_outside = jax.jit(super().any_outside, static_argnums=1)
        self._extremes = jax.jit(super().extremes)
        self._last_occurrences = jax.jit(super().last_occurrences, static_argnums=1)

    def owns(self, value: object) -> bool:
        return isinstance(value, (jax.Array, jax.core.Tracer))

    def is_concrete(self, array: Array) -> bool:
        return not isinstance(array, jax.core.Tracer)

    def address(self, array: Array, storage: bool) -> int:
        return int(array.unsafe_buffer_pointer())

    def is_device(self, value: object) -> bool:
        return isinstance(value, jax.Device)

    def device(self, name: str) -> Any:
        platform, _, number = name.partition(":")
        try:
            return jax.local_devices(backend=platform)[int(number or 0)]
        except (RuntimeError, IndexError, ValueError) as error:
            known = [self.device_name(device) for device in jax.local_devices()]
            raise BackendError(
                f"The jax backend has no device {name!r}. Use one of {known}."
            ) from error

    def device_name(self, device: Any) -> str:
        if not isinstance(device, jax.Device):  # A sharded array's device is its sharding.
            return str(device)
        platform = "cuda" if device.platform == "gpu" else device.platform
        number = jax.local_devices(backend=device.platform).index(device)
        return "cpu" if (platform, number) == ("cpu", 0) else f"{platform}:{number}"

    def device_of(self, array: Array) -> Any:
        # Arrays that are made to match an uncommitted array must be uncommitted too.
        if not self.is_concrete(array) or not array.committed:
            return None
        return array.device if isinstance(array.device, jax.Device) else None

    def is_on_accelerator(self, array: Array) -> bool:
        if not self.is_concrete(array):
            return False
        return isinstance(array.device, jax.Device) and not _is_host(array.device)

    def to_device(self, arrays: list[Array], device: Any, non_blocking: bool | None) -> list[Array]:
        away = [x for x in arrays if self.device_of(x) != device]
        arrived = iter(jax.device_put(away, device))  # One call, whose transfers JAX batches.
        moved = [x if self.device_of(x) == device else next(arrived) for x in arrays]
        if non_blocking is False:
            self.wait_for(moved)
        return moved

    def wait_for(self, arrays: list[Array]) -> None:
        jax.block_until_ready([x for x in arrays if self.is_concrete(x)])  # type: ignore[no-untyped-call]

    def is_sharding(self, value: object) -> bool:
        return isinstance(value, jax.sharding.Sharding)

    def is_sharded(self, array: Array) -> bool:
        return self.is_concrete(array) and array.sharding.num_devices > 1

    def shard(self, array: Array, sharding: Any, ndim: int | None) -> Array:
        fitted = _fitted(sharding, array.shape, ndim)
        if self.is_concrete(array):
            return jax.device_put(array, fitted)
        if getattr(getattr(fitted, "mesh", None), "explicit_axes", ()):
            return jax.sharding.reshard(array, fitted)  # type: ignore[no-untyped-call]
        return jax.lax.with_sharding_constraint(array, fitted)  # type: ignore[no-untyped-call]

    def shard_blocks(
        self,
        read: Callable[[tuple[slice, ...]], Array],
        shape: tuple[int, ...],
        sharding: Any,
        ndim: int | None,
    ) -> Array:
        fitted = _fitted(sharding, shape, ndim)
        blocks: dict[str, Array] = {}  # Devices that hold the same block share one read.
        pieces = []
        with jax.ensure_compile_time_eval():
            for device, block in fitted.addressable_devices_indices_map(shape).items():
                first = blocks.get(str(block))
                pieces.append(
                    jax.device_put(_narrowed(read(block)) if first is None else first, device)
                )
                blocks.setdefault(str(block), pieces[-1])
            return jax.make_array_from_single_device_arrays(shape, fitted, pieces)

    def any_outside(self, arrays: list[Array], bounds: tuple[Any, ...]) -> Array:
        flag = self._any_outside(arrays, bounds)
        return flag if self.is_concrete(flag) else None  # Constants in a traced function.

    def extremes(self, array: Array) -> Array:
        return self._extremes(array)

    def outliers(self, array: Array) -> Array:
        found = super().outliers(array)
        # The extremes of a constant in a traced function are traced, but the constant can be read.
        return found if self.is_concrete(found) or self.is_sharded(array) else array

    def last_occurrences(self, positions: list[Array], sizes: tuple[int, ...]) -> Array:
        return self._last_occurrences(positions, sizes)

    def as_index(self, array: Array) -> Array:
        # An index is checked on the host, so every process needs all of it.
        is_whole = mesh_of(array) is None or array.is_fully_addressable or array.is_fully_replicated
        return array if is_whole else _replicator(mesh_of(array))(array)

    def dtype(self, name: str) -> Any:
        if name == "complex32":  # ml_dtypes has it, and XLA fails to compile for it.
            raise BackendError("JAX cannot compute with complex32. Use complex64.")
        if name in _KEY_IMPLEMENTATIONS:
            return jax.random.key_dtype(_KEY_IMPLEMENTATIONS[name])
        dtype = get_backend("numpy").dtype(name)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise BackendError(f"JAX has no {name} in its current configuration. {_X64_FIX}")
        return dtype

    def dtype_name(self, dtype: Any) -> str | None:
        if isinstance(dtype, type(jnp.float32)):
            dtype = dtype.dtype
        return get_backend("numpy").dtype_name(dtype)

    def default_integer(self) -> str:
        return "int64" if jax.config.jax_enable_x64 else "int32"  # type: ignore[attr-defined]

    def from_python(self, value: Any, device: Any = None) -> Array:
        return self.from_numpy(numbers_to_numpy(value), device)

    def from_numpy(self, array: Array, device: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise BackendError(
                "A JAX array is immutable, so it cannot share memory with a writable array. "
                "Use copy=None to allow a copy."
            )
        return jax.device_put(_narrowed(array), device)

    def to_numpy(self, array: Array, copy: bool | None = None) -> Array:
        if not self.is_concrete(array):
            raise BackendError(
                "A traced array cannot leave JAX: inside a transform such as jit, it has no values "
                "to convert. Create the container with backend='jax', or do this outside the "
                "transform."
            )
        if is_key(array):
            raise BackendError(
                "PRNG keys exist only in JAX. Turn them into integers with jax.random.key_data "
                "before you convert them."
            )
        if not (array.is_fully_addressable or array.is_fully_replicated):
            raise BackendError(
                "Other processes hold parts of this array. Replicate it first, by calling "
                "td.to(NamedSharding(mesh, PartitionSpec())) in every process."
            )
        devices = array.devices()
        if copy is False and (len(devices) > 1 or next(iter(devices)).platform != "cpu"):
            raise BackendError("Reading this array on the host needs a copy. Use copy=None.")
        return np.array(array) if copy else np.asarray(array)

    def worker_settings(self) -> Any:
        names = ("jax_enable_x64", "jax_platforms", "jax_default_matmul_precision")
        return {name: getattr(jax.config, name) for name in names}

    def prepare_worker(self, seed: int, threads: int, settings: Any) -> None:
        # Otherwise each worker asks for most of the GPU's memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        for name, value in (settings or {}).items():
            jax.config.update(name, value)  # type: ignore[no-untyped-call]

    def is_plain_memory(self, array: Array) -> bool:
        if not self.is_concrete(array) or is_key(array) or array.weak_type or array.committed:
            return False
        return bool(array.device.platform == "cpu")

    def from_dlpack(self, array: Array, copy: bool) -> Array:
        source = get_backend(array)
        dtype = get_backend("numpy").dtype(source.dtype_name(array.dtype) or "")
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            narrow = jax.dtypes.canonicalize_dtype(dtype).name
            try:
                check_casts([array], [narrow])
            except DataLossError as error:
                raise DataLossError(f"{error} {_X64_FIX}") from None
            (array,) = source.astype([array], source.dtype(narrow))
        # JAX takes only compact layouts, and must own the memory: a flat copy gives both.
        (flat,) = source.copy(source.reshape([array], array.ndim, (-1,)))
        return jnp.from_dlpack(flat).reshape(array.shape)

    def detach(self, arrays: list[Array]) -> list[Array]:
        return [x if self.is_concrete(x) else jax.lax.stop_gradient(x) for x in arrays]

    def nonzero(self, mask: Array) -> tuple[Array, ...]:
        raise BackendError(
            "A traced mask selects an unknown number of rows. Use td.where(mask, other), "
            "or index outside the JAX transform."
        )
