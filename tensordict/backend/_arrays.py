"""The half of a backend that describes arrays: their types, devices, dtypes and transfers."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, SupportsIndex, overload

import numpy as np

from tensordict._errors import BackendError
from tensordict._plan.dims import numel
from tensordict._typing import Array, Scalar
from tensordict.backend._dtypes import STANDARD_DTYPES, Bounds
from tensordict.backend._host import is_plain, numbers_to_numpy


class Size(tuple[int, ...]):
    """A batch size: a tuple that also has `numel()`."""

    __slots__ = ()

    def numel(self) -> int:
        """Return the number of elements."""
        return numel(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> "Size": ...
    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(item) is tuple else item  # As a slice of `torch.Size` does.


class ArraySupport:
    """What a backend knows about single arrays. See `Backend`."""

    array_types: tuple[type, ...] = ()
    """The classes of this backend's arrays. Subclasses of them count too."""

    mutable = True
    """Whether arrays can be written in place. If not, `write` returns new arrays.

    Set it to False if slicing returns a copy, because containers write into slices.
    """

    is_lazy = False
    """Whether arrays are task graphs that are computed on each read, as Dask's are.

    If so, also override `evaluate` and `checked`.
    """

    takes_device_indices = False
    """Whether `take` and `write` accept index arrays that are on an accelerator.

    Such an index may contain negative positions. If False, indices are copied to the host first.
    """

    size_type: type[tuple[int, ...]] = Size
    """The type of `batch_size` in a container that holds this backend's arrays."""

    def __init__(self, name: str, xp: Any) -> None:
        self.name = name
        self.xp = xp

    def __repr__(self) -> str:
        return f"<tensordict backend {self.name!r}>"

    def owns(self, value: object) -> bool:
        """Tell whether `value` is an array of this backend.

        The answer must depend only on the type of `value`, because it is cached for each type.
        """
        return isinstance(value, self.array_types)

    def is_concrete(self, array: Array) -> bool:
        """Tell whether the values of `array` can be read now, unlike those of a tracer."""
        return True

    def is_contiguous(self, array: Array) -> bool:
        """Tell whether `array` is stored in row-major order. The default always says so."""
        return True

    def address(self, array: Array, storage: bool) -> int:
        """Return the memory address of the first element of `array`.

        With `storage=True`, return the start of the allocation that `array` is a view of.
        """
        host = self.to_numpy(array, copy=False)
        while storage and isinstance(host.base, np.ndarray):
            host = host.base
        return int(host.ctypes.data)

    def record_stream(self, array: Array, stream: Any) -> None:
        """Keep the memory of `array` from being reused before the work on `stream` is done."""
        raise BackendError(
            f"The {self.name} backend does not support record_stream. Use the torch backend."
        )

    def is_compiling(self) -> bool:
        """Tell whether this backend's compiler is tracing the Python code that is running."""
        return False

    # Devices. A name is "cpu", "cuda:0" or the like, and means the same on every backend.

    def is_device(self, value: object) -> bool:
        """Tell whether `value` is a device object of this backend."""
        return any(type(value) is type(device) for device in self._devices())

    def device(self, name: str) -> Any:
        """Return the device object for a name such as "cuda:0", or raise `BackendError`."""
        devices = {self.device_name(device): device for device in self._devices()}
        if name not in devices:
            raise BackendError(
                f"The {self.name} backend has no device {name!r}. Use one of {list(devices)}."
            )
        return devices[name]

    def device_name(self, device: Any) -> str:
        """Return the name of a device object, such as "cpu" or "cuda:0".

        Unless you override this, the library's default device is called "cpu".
        """
        is_default = device == self.xp.__array_namespace_info__().default_device()
        return "cpu" if is_default else str(device)

    def device_of(self, array: Array) -> Any:
        """Return the device object of `array`, or None if it is not tied to a device."""
        return array.device

    def current_device(self, array: Array) -> Any:
        """Return the device that `array` is on at present, even if `device_of` returns None."""
        return array.device if hasattr(array, "device") else self.device_of(array)

    def is_on_accelerator(self, array: Array) -> bool:
        """Tell whether `array` is concrete and on a single accelerator, such as a GPU."""
        can_tell = hasattr(self.xp, "__array_namespace_info__") and not self.is_lazy
        device = self.device_of(array) if can_tell and self.is_concrete(array) else None
        return device is not None and not self.device_name(device).startswith("cpu")

    def is_capturing(self) -> bool:
        """Tell whether work is being recorded into a graph, such as a CUDA graph.

        Values cannot be read from the device during that time.
        """
        return False

    def on_device(self, device: Any) -> AbstractContextManager[Any]:
        """Return a context manager that makes a device object the library's current device."""
        return nullcontext()

    def counterpart(self, device: str) -> str:
        """Return the name of the backend that arrays get when they are moved to a named device.

        For example, NumPy returns "cupy" for "cuda:0". By default the backend does not change.
        """
        return self.name

    def to_device(self, arrays: list[Array], device: Any, non_blocking: bool | None) -> list[Array]:
        """Move arrays to a device. Arrays that are already there are returned unchanged.

        Args:
            arrays: The arrays to move.
            device: A device object of this backend.
            non_blocking: Whether the method may return before the copies have finished. With None,
                it may do so only if the results are safe to use immediately.
        """
        return [x if self.device_of(x) == device else x.to_device(device) for x in arrays]

    def wait_for(self, arrays: list[Array]) -> None:
        """Block until `shard` or `shard_blocks` has finished making the arrays."""

    def pin_memory(self, arrays: list[Array]) -> list[Array]:
        """Return arrays in page-locked host memory, from which copies to a device are faster."""
        raise BackendError(f"The {self.name} backend cannot pin memory. Use the torch backend.")

    def _devices(self) -> list[Any]:
        return list(self.xp.__array_namespace_info__().devices())

    # Shardings, which spread one array over several devices.

    def is_sharding(self, value: object) -> bool:
        """Tell whether `value` is a sharding, which describes how to spread an array over devices.

        A backend that has shardings must also override `shard` and `shard_blocks`.
        """
        return False

    def is_sharded(self, array: Array) -> bool:
        """Tell whether `array` is spread over several devices, so that a read must gather it."""
        return False

    def shard(self, array: Array, sharding: Any, ndim: int | None) -> Array:
        """Spread the first `ndim` dimensions of `array` over devices, as `sharding` describes.

        If `ndim` is None, every device of the sharding gets the entire array. Raise an error if the
        sharding does not fit the dimensions.
        """
        raise NotImplementedError

    def shard_blocks(
        self,
        read: Callable[[tuple[slice, ...]], Array],
        shape: tuple[int, ...],
        sharding: Any,
        ndim: int | None,
    ) -> Array:
        """Like `shard`, but for an array that is read one block at a time.

        `read(block)` takes a tuple of slices, and returns that part of the array as a NumPy array.
        Read only the blocks that belong on this process's devices.
        """
        raise NotImplementedError

    def outliers(self, array: Array) -> Array:
        """Return the values to read on the host to check whether a dtype can hold all of `array`.

        That is `array` itself if it is on the host, and otherwise only its `extremes`.
        """
        if 0 in array.shape or not (self.is_on_accelerator(array) or self.is_sharded(array)):
            return array
        with self.on_device(self.device_of(array)):
            return self.extremes(array)

    def any_outside(self, arrays: list[Array], bounds: tuple[Bounds, ...]) -> Array | None:
        """Return a 0-d boolean array that is true if any array has a value outside its bounds.

        Return None if the comparison cannot be done on the device.

        Args:
            arrays: Real arrays, all on one accelerator.
            bounds: For each array, `(low, high, must_be_whole)`. If `must_be_whole` is true,
                fractions, infinities and NaN are out of bounds. Otherwise infinities and NaN are
                allowed.
        """
        xp, flags = self.xp, []
        for x, (low, high, must_be_whole) in zip(arrays, bounds):
            is_outside = (x < low) | (x > high)
            if must_be_whole:
                is_outside = is_outside | (xp.trunc(x) != x)  # NaN as well.
            elif isinstance(high, float):
                is_outside = is_outside & ~xp.isinf(x)
            flags.append(xp.any(is_outside))
        return xp.any(xp.stack(flags))

    def extremes(self, array: Array) -> Array:
        """Return a few values of `array`. A dtype that can hold them can hold all of `array`."""
        xp, dtype = self.xp, self.dtype_name(array.dtype) or ""
        if dtype.startswith("complex"):
            real, imag = self.extremes(xp.real(array)), self.extremes(xp.imag(array))
            return xp.concat([xp.astype(real, array.dtype), xp.astype(imag, array.dtype) * 1j])
        found = [xp.min(array), xp.max(array)]
        if "float" in dtype:
            for is_kept in (xp.isfinite(array), xp.trunc(array) != array):
                kept = xp.where(is_kept, array, 0.0)
                found += [xp.min(kept), xp.max(kept)]
            # A maximum over several devices may skip NaN.
            found.append(xp.where(xp.any(xp.isnan(array)), math.nan, found[0]))
        return xp.stack(found)

    # Dtypes. A name is "float32", "bool" or the like.

    def dtype(self, name: str) -> Any:
        """Return the dtype for a name such as "float32", or raise `BackendError`."""
        if name not in STANDARD_DTYPES or not hasattr(self.xp, name):
            raise BackendError(f"The {self.name} backend has no dtype {name!r}. Use another dtype.")
        return getattr(self.xp, name)

    def dtype_name(self, dtype: Any) -> str | None:
        """Return the name of a dtype, or None if it is not a dtype of this backend."""
        for name in STANDARD_DTYPES:
            known = getattr(self.xp, name, None)
            if known is not None and type(known) is type(dtype) and known == dtype:
                return name
        return None

    def default_integer(self) -> str:
        """Return the name of the dtype that the library uses for indices."""
        return "int64"

    # Transfers. `copy` is as in the standard: True always, False never, None where needed.

    def from_python(self, value: Scalar | list[Any], device: Any = None) -> Array:
        """Convert a number or nested lists of numbers to an array of the default dtype."""
        numbers_to_numpy(value)
        return self.xp.asarray(value, device=device)

    def from_numpy(self, array: Array, device: Any = None, copy: bool | None = None) -> Array:
        """Convert a NumPy array. Raise `DataLossError` if that would change a value.

        As in the standard, `copy=True` always copies, False raises an error if a copy is needed,
        and None copies only if needed.
        """
        dtype = self.dtype(array.dtype.name)  # Without it, some libraries narrow the dtype.
        if not is_plain(array):
            if copy is False:
                raise BackendError(
                    f"The strides or byte order of this array cannot be shared with {self.name}. "
                    "Use copy=None to allow a copy."
                )
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        return self.xp.asarray(array, dtype=dtype, device=device, copy=copy)

    def to_numpy(self, array: Array, copy: bool | None = None) -> Array:
        """Convert an array to NumPy. The result is read-only if writing to it would be unsafe.

        `copy` has the same meaning as in `from_numpy`.
        """
        (moved,) = self.to_device([array], self.device("cpu"), False)
        if copy is False and moved is not array:
            raise BackendError("Moving to the CPU needs a copy. Use copy=None to allow it.")
        host = np.from_dlpack(moved)
        return host.copy() if copy else host

    def evaluate(self, arrays: list[Array]) -> list[Array]:
        """Compute lazy arrays into NumPy arrays, all together so that shared work is done once."""
        return [self.to_numpy(x, True) for x in arrays]

    def checked(self, array: Array, check: Callable[[Array], None]) -> Array:
        """Return a lazy array that calls `check` on its values, in NumPy, when it is computed."""
        check(self.to_numpy(array))
        return array

    def for_dlpack(self, array: Array) -> Array:
        """Return `array` in a form that DLPack describes correctly, copying it if necessary.

        Raise an error if there is no such form.
        """
        return array

    def from_dlpack(self, array: Array, copy: bool) -> Array:
        """Convert another backend's array through DLPack, without leaving its accelerator."""
        return self.xp.asarray(self.xp.from_dlpack(array), copy=copy)

    def as_index(self, array: Array) -> Array:
        """Prepare a user's index array, or raise if it has a special meaning in this library."""
        return array

    def nonzero(self, mask: Array) -> tuple[Array, ...]:
        """Return the positions of the true elements of a mask that is not concrete."""
        return tuple(self.xp.nonzero(mask))
