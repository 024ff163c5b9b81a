"""The half of a backend that describes arrays: their types, devices, dtypes and transfers."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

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


class ArraySupport:
    """What a backend knows about single arrays. See `Backend`."""

    array_types: tuple[type, ...] = ()
    """The classes of this backend's arrays. Subclasses of them count too."""

    mutable = True
    """Whether arrays can be written in place. If not, `write` returns new arrays.

    It must be False if a slice is a copy, because writes go through slices.
    """

    is_lazy = False
    """Whether arrays are recipes, computed on each read. See `evaluate` and `checked`."""

    takes_device_indices = False
    """Whether an index that `is_on_accelerator` may reach `take` and `write` as it is.

    It can then hold negative positions.
    """

    size_type: type[tuple[int, ...]] = Size
    """The type of `batch_size` in a container that holds this backend's arrays."""

    def __init__(self, name: str, xp: Any) -> None:
        self.name = name
        self.xp = xp

    def __repr__(self) -> str:
        return f"<tensordict backend {self.name!r}>"

    def owns(self, value: object) -> bool:
        """Tell whether `value` is an array of this backend. Asked once for each type."""
        return isinstance(value, self.array_types)

    def is_concrete(self, array: Array) -> bool:
        """Tell whether the values of `array` can be read now, unlike those of a tracer."""
        return True

    def is_contiguous(self, array: Array) -> bool:
        """Tell whether `array` is in row-major order. The standard hides layouts, so it is."""
        return True

    def address(self, array: Array, storage: bool) -> int:
        """Return where the first element of `array`, or of the memory that it views, lies."""
        host = self.to_numpy(array, copy=False)
        while storage and isinstance(host.base, np.ndarray):
            host = host.base
        return int(host.ctypes.data)

    def record_stream(self, array: Array, stream: Any) -> None:
        """Keep the memory of `array` from being reused before the work on `stream` is done."""
        raise BackendError(f"The {self.name} backend records no streams. Use the torch backend.")

    def is_compiling(self) -> bool:
        """Tell whether this backend's compiler is reading the Python code that is running."""
        return False

    # Devices. A name is "cpu", "cuda:0" or the like, and means the same on every backend.

    def is_device(self, value: object) -> bool:
        """Tell whether `value` is a device object of this backend."""
        return any(type(value) is type(device) for device in self._devices())

    def device(self, name: str) -> Any:
        """Return the device object with a name, or raise `BackendError`."""
        devices = {self.device_name(device): device for device in self._devices()}
        if name not in devices:
            raise BackendError(
                f"The {self.name} backend has no device {name!r}. Use one of {list(devices)}."
            )
        return devices[name]

    def device_name(self, device: Any) -> str:
        """Return the name of a device object. By default, the default device is "cpu"."""
        is_default = device == self.xp.__array_namespace_info__().default_device()
        return "cpu" if is_default else str(device)

    def device_of(self, array: Array) -> Any:
        """Return the device object of `array`, or None if it has none yet."""
        return array.device

    def current_device(self, array: Array) -> Any:
        """Return the device that a user sees `array` on, even if `device_of` leaves it open."""
        return array.device if hasattr(array, "device") else self.device_of(array)

    def is_on_accelerator(self, array: Array) -> bool:
        """Tell whether `array` is concrete, and on one device that the host waits for to read."""
        can_tell = hasattr(self.xp, "__array_namespace_info__") and not self.is_lazy
        device = self.device_of(array) if can_tell and self.is_concrete(array) else None
        return device is not None and not self.device_name(device).startswith("cpu")

    def is_capturing(self) -> bool:
        """Tell whether work is being recorded into a graph, so that waiting for it would fail."""
        return False

    def on_device(self, device: Any) -> AbstractContextManager[Any]:
        """Return a context in which a device object is the library's current device."""
        return nullcontext()

    def counterpart(self, device: str) -> str:
        """Return the name of the backend that takes over arrays moved to a named device."""
        return self.name

    def to_device(self, arrays: list[Array], device: Any, non_blocking: bool | None) -> list[Array]:
        """Move arrays to a device object. Those already there are returned as they are.

        `non_blocking=True` permits returning before the copies end, False forbids it, and None
        permits it where the results are safe to use all the same.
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
        """Tell whether `value` is a sharding of this backend. If any is, override `shard*`."""
        return False

    def is_sharded(self, array: Array) -> bool:
        """Tell whether `array` lies on several devices, so that reading it would gather it."""
        return False

    def shard(self, array: Array, sharding: Any, ndim: int | None) -> Array:
        """Spread the first `ndim` dimensions of `array`, or raise if `sharding` does not fit them.

        With None for `ndim`, each of the sharding's devices gets all of the array.
        """
        raise NotImplementedError

    def shard_blocks(
        self,
        read: Callable[[tuple[slice, ...]], Array],
        shape: tuple[int, ...],
        sharding: Any,
        ndim: int | None,
    ) -> Array:
        """Like `shard`, for an array of which `read(block)` gives a part as a NumPy array.

        Read only the blocks that this process's devices hold.
        """
        raise NotImplementedError

    def outliers(self, array: Array) -> Array:
        """Return values such that a dtype that holds them holds all of `array`, or `array` itself.

        They are read on the host, so an array that is elsewhere gives only its `extremes`.
        """
        if 0 in array.shape or not (self.is_on_accelerator(array) or self.is_sharded(array)):
            return array
        with self.on_device(self.device_of(array)):
            return self.extremes(array)

    def any_outside(self, arrays: list[Array], bounds: tuple[Bounds, ...]) -> Array | None:
        """Return a 0-d flag that is true if one of the real arrays has a value out of its bounds.

        The arrays lie on one accelerator. The result is None if they cannot be compared there.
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
        """Return a few elements of an array, such that a dtype that holds them holds the rest."""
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
        """Return the dtype with a name, or raise `BackendError`."""
        if name not in STANDARD_DTYPES or not hasattr(self.xp, name):
            raise BackendError(f"The {self.name} backend has no dtype {name!r}. Use another.")
        return getattr(self.xp, name)

    def dtype_name(self, dtype: Any) -> str | None:
        """Return the name of a dtype, or None if it is not a dtype of this backend."""
        for name in STANDARD_DTYPES:
            known = getattr(self.xp, name, None)
            if known is not None and type(known) is type(dtype) and known == dtype:
                return name
        return None

    def default_integer(self) -> str:
        """Return the name of the dtype that the library gives positions in."""
        return "int64"

    # Transfers. `copy` is as in the standard: True always, False never, None where needed.

    def from_python(self, value: Scalar | list[Any], device: Any = None) -> Array:
        """Make an array of a number or nested lists of numbers, in the default dtype."""
        numbers_to_numpy(value)
        return self.xp.asarray(value, device=device)

    def from_numpy(self, array: Array, device: Any = None, copy: bool | None = None) -> Array:
        """Convert a NumPy array. Raise `DataLossError` sooner than change a value."""
        dtype = self.dtype(array.dtype.name)  # Stated, because some libraries narrow by default.
        if not is_plain(array):
            if copy is False:
                raise BackendError("This memory layout cannot be shared. Use copy=None.")
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        return self.xp.asarray(array, dtype=dtype, device=device, copy=copy)

    def to_numpy(self, array: Array, copy: bool | None = None) -> Array:
        """Return the values on the host, read-only if they must not be written."""
        (moved,) = self.to_device([array], self.device("cpu"), False)
        if copy is False and moved is not array:
            raise BackendError("Leaving the device needs a copy. Use copy=None.")
        host = np.from_dlpack(moved)
        return host.copy() if copy else host

    def evaluate(self, arrays: list[Array]) -> list[Array]:
        """Compute lazy arrays together, so that shared work is done once, into NumPy arrays."""
        return [self.to_numpy(x, True) for x in arrays]

    def checked(self, array: Array, check: Callable[[Array], None]) -> Array:
        """Return a lazy array whose values pass through `check`, on the host, when computed."""
        check(self.to_numpy(array))
        return array

    def for_dlpack(self, array: Array) -> Array:
        """Return `array` if DLPack can describe it, else an equal array that it can, or raise."""
        return array

    def from_dlpack(self, array: Array, copy: bool) -> Array:
        """Convert another backend's array on the accelerator where it lies."""
        return self.xp.asarray(self.xp.from_dlpack(array), copy=copy)

    def as_index(self, array: Array) -> Array:
        """Return a user's index array, or raise if the framework gives it a special meaning."""
        return array

    def nonzero(self, mask: Array) -> tuple[Array, ...]:
        """Return the positions of the true elements of a mask that is not concrete."""
        return tuple(self.xp.nonzero(mask))
