"""Backends, devices and dtypes of a whole container."""

from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

from tensordict._core.dispatch import map_arrays, paths_of, run
from tensordict._core.node import Node, Public
from tensordict._core.placement import move, placed
from tensordict._core.resize import resize
from tensordict._core.sharding import sharded, sharding_backend
from tensordict._errors import BackendError
from tensordict._ops.blocks import reversible
from tensordict._ops.layout import in_format, pinned
from tensordict._plan.dims import to_shape
from tensordict._typing import MISSING, Array, Path
from tensordict.backend._base import Backend
from tensordict.backend._casts import check_cast, dtype_of, find_dtype, one_of_each_dtype, to_dtype
from tensordict.backend._devices import Device, to_device
from tensordict.backend._dtypes import INTEGER, kind_of, may_lose
from tensordict.backend._registry import backend_of, find_backend, get_backend, host_backend

N = TypeVar("N", bound=Node)
CastFilter = Callable[[Path, Array], bool]


def _cast(backend: Backend, arrays: list[Array], dtype: str) -> list[Array]:
    # Asking for integers from floats is asking to truncate. Nobody asks to wrap around.
    def may_wrap(array: Array) -> bool:
        own = dtype_of(array)
        return kind_of(own) == INTEGER and may_lose(own, dtype)

    if dtype != "bool" and any(map(may_wrap, one_of_each_dtype(arrays))):
        arrays = [check_cast(array, dtype) if may_wrap(array) else array for array in arrays]
    return backend.astype(arrays, backend.dtype(dtype))


def cast(node: N, dtype: str, cast_filter: CastFilter | None = None) -> N:
    """Return the container with its arrays, or those that pass the filter, in a named dtype."""
    arrays, paths = node._arrays([]), paths_of(node)
    if cast_filter is None:
        return placed(node, run(_cast, paths, arrays, dtype), None, None)
    chosen = {
        place: path
        for place, (path, array) in enumerate(zip(paths(), arrays))
        if cast_filter(path, array)
    }
    results = run(_cast, chosen.values, [arrays[place] for place in chosen], dtype)
    for place, result in zip(chosen, results):
        arrays[place] = result
    return placed(node, arrays, None, None)


def _moved(node: N, device: Device, non_blocking: bool | None) -> N:
    def call(source: Backend, arrays: list[Array]) -> list[Array]:
        is_host_data = source is host_backend() and node._backend is None
        return move(source, arrays, device.backend if is_host_data else None, device, non_blocking)

    result = placed(node, run(call, paths_of(node), node._arrays([])), None, device)
    device.on(result._home())  # Refuse an unknown device even if there is nothing to move.
    return result


def _place_of(array: Array) -> Any:
    backend = backend_of(array)
    device = backend.device_of(array)
    return None if device is None else Device(backend.device_name(device), backend, device)


def _default_place(array: Array) -> Any:
    """Return the device of an array that is not committed to it."""
    backend = backend_of(array)
    return None if backend.is_sharded(array) else to_device(backend.current_device(array))


def _is_attrs(node: Node) -> bool:
    return any(isinstance(inner, Public.attrs) for _, inner in node._tree())


def _like_attrs(node: N, attrs: Node, non_blocking: bool | None = None) -> N:
    """Give each array the device and the dtype that `attrs` has for its key, if any."""
    arrays = []
    for path, holder, key in node._locate((), batched=False):
        box: Any = node._derive({}, (), None, Public.dense)
        box._data[path[-1]], wanted = holder._data[key], attrs._find(path)
        if isinstance(wanted, Public.attrs):
            box = box.to(
                device=wanted.tgt_device, dtype=wanted.tgt_dtype, non_blocking=non_blocking
            )
        arrays.append(box._data[path[-1]])
    result: Any = placed(node, arrays, None, None)
    return result.clear_device_()  # type: ignore[no-any-return]


def _moved_back(result: Node, source: Any) -> Node:
    return _like_attrs(result._dense(), source.attrs(fields=("device", "dtype")))


def _read_arguments(args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """Sort the positional arguments of `to` into its keywords."""
    found: dict[str, Any]
    for arg in args:
        if isinstance(arg, bool):
            found = {"non_blocking": arg}
        elif isinstance(arg, Node):
            found = {"other": arg}
        elif find_dtype(arg) is not None:
            found = {"dtype": arg}
        elif find_backend(arg) is not None:
            found = {"dtype": dtype_of(arg), "device": _place_of(arg)}
        else:
            found = {} if arg is None else {"device": arg}
        for name, value in found.items():
            if named[name] is not None:
                raise TypeError(f"to() got {name} twice. Give it once.")
            named[name] = value
    return named


class CastOps(Node):
    """Where and how the arrays are stored."""

    _cast_filter: ClassVar[CastFilter | None] = None

    @property
    def backend(self) -> str | None:
        """The name of the backend that all the arrays share, or None if there is none."""
        backends = self._held_backends()
        return backends[0].name if len(backends) == 1 else None

    @property
    def xp(self) -> Any:
        """The array API namespace of the arrays, for code that runs on any backend.

        Example:
            >>> td = TensorDict(x=np.zeros(2), batch_size=[2])
            >>> td.xp.exp(td["x"])
            array([1., 1.])
        """
        backends = self._backends()
        if len(backends) > 1:
            raise BackendError(
                f"The container mixes the backends {[b.name for b in backends]}, so it has no "
                "one namespace. Convert it with to_backend."
            )
        return self._home().xp

    @property
    def device(self) -> Any:
        """The device that entries are moved to, or None if they stay where they are."""
        return None if self._device is None else self._device.on(self._home())

    @property
    def dtype(self) -> Any:
        """The dtype that all the arrays share, or None if there is none."""
        arrays = self._models([])
        names = set(map(dtype_of, one_of_each_dtype(arrays)))
        return arrays[0].dtype if len(names) == 1 else None

    def to(
        self,
        *args: Any,
        device: Any = None,
        dtype: Any = None,
        non_blocking: bool | None = None,
        tensor: Any = None,
        other: Any = None,
        batch_size: Any = None,
        cast_filter: CastFilter | None = MISSING,
        memory_format: Any = None,
        non_blocking_pin: bool = False,
        num_threads: int | None = None,
        inplace: bool = False,
    ) -> Self:
        """Return the container on another device, in another dtype, or both.

        NumPy arrays become CuPy arrays on a CUDA device, and the reverse. An integer that the
        new dtype cannot hold is an error.

        Args:
            *args: A device, a dtype, `non_blocking`, an array or container to match, or
                the result of `attrs`.
            device: A device object, a name such as "cuda:0", or the number of a CUDA device. Or
                a JAX sharding of the batch dimensions, which leaves the result without `device`.
            dtype: A dtype of any backend, or a name such as "bfloat16".
            non_blocking: True permits returning before the copies end, and False forbids it.
                By default it is permitted where the result is safe to use all the same.
            tensor: An array whose device and dtype to take.
            other: A container whose device and dtype to take, where it has them.
            batch_size: The batch size of the result. On its own, it changes this container.
            cast_filter: `cast_filter(key, array)` says which arrays to cast, and None casts all.
                By default all are cast, unless a typed record has a filter of its own.
            memory_format: One of torch's, or a name such as "channels_last". It orders the memory
                of the arrays of its rank, on the backends that expose layouts.
            non_blocking_pin: Call `pin_memory` before moving to a device.
            num_threads: The argument of that call.
            inplace: Replace the entries of this container, and return it.

        Example:
            >>> TensorDict(x=np.zeros(2)).to("float16")["x"].dtype
            dtype('float16')
        """
        named = {"device": device, "dtype": dtype, "non_blocking": non_blocking, "other": other}
        given = _read_arguments(args if tensor is None else (*args, tensor), named)
        if num_threads and not non_blocking_pin:
            raise TypeError("num_threads pins memory. Pass non_blocking_pin=True, or leave it out.")
        result, own = self, self._device
        spreader, dtype, other = sharding_backend(given["device"]), given["dtype"], given["other"]
        target = None if spreader else to_device(given["device"])
        if other is not None and _is_attrs(other):
            result, other = _like_attrs(result, other, given["non_blocking"]), None
        if other is not None:
            target, dtype = target or other._device, other.dtype if dtype is None else dtype
        if dtype is not None:
            chosen = type(self)._cast_filter if cast_filter is MISSING else cast_filter
            result = cast(result, to_dtype(dtype), chosen)
        if spreader is not None:
            result = sharded(result, spreader, given["device"])
            if given["non_blocking"] is False:
                spreader.wait_for(result._models([]))
        elif target is not None and not (own and own.is_like(target, self._home())):
            result = result.pin_memory(num_threads) if non_blocking_pin else result
            # Reordering the memory reads the copies, so they must have arrived.
            is_read_next = memory_format is not None and given["non_blocking"]
            result = _moved(result, target, None if is_read_next else given["non_blocking"])
        if memory_format is not None:
            arrays = run(in_format, paths_of(result), result._arrays([]), memory_format)
            result = placed(result, arrays, None, None)
        if batch_size is not None:
            resize(result, to_shape(batch_size))
        if result is not self:
            result = self._become(result) if inplace else result._locked_like(self)
        return reversible(self, result, _moved_back)

    def auto_device_(self) -> Self:
        """Take as `device` the one that all the arrays are on, or else none, and return `self`."""
        places = [_place_of(array) or _default_place(array) for array in self._models([])]
        names = {place and place.name for place in places}
        return self._set_device(places[0] if len(names) == 1 else None)

    def clear_device_(self) -> Self:
        """Stop moving entries to a device, and return `self`. The arrays stay where they are."""
        return self._set_device(None)

    def _set_device(self, device: Device | None) -> Self:
        for _, node in self._tree():
            node._device = device
        return self

    def record_stream(self, stream: Any) -> Self:
        """Call torch's `record_stream` on every tensor, and return `self`."""
        for array in self._arrays([]):
            backend_of(array).record_stream(array, stream)
        return self

    def cpu(self, **options: Any) -> Self:
        """The same as `to("cpu")`."""
        return self.to("cpu", **options)

    def cuda(self, device: int | None = None, **options: Any) -> Self:
        """The same as `to("cuda")`, or `to` the CUDA device with a number."""
        return self.to("cuda" if device is None else device, **options)

    def pin_memory(self, num_threads: int | None = None, inplace: bool = False) -> Self:
        """Return the container in page-locked memory, from which copies to a GPU are faster.

        Args:
            num_threads: How many threads copy the arrays. By default, only the caller's.
            inplace: Replace the entries of this container, and return it.
        """
        result = map_arrays(self, lambda backend, arrays: pinned(backend, arrays, num_threads))
        return self._become(result) if inplace else result._locked_like(self)

    def to_backend(self, backend: str, device: Any = None, copy: bool | None = None) -> Self:
        """Return the container with every array, now and when set later, on one backend.

        Values and dtypes are kept, or it raises. The exception is JAX without 64-bit types,
        which takes the 32-bit ones if they can hold the values.

        Args:
            backend: A name such as "numpy", "torch", "jax" or "cupy".
            device: The device of the result. By default, arrays stay on theirs if the backend
                has it.
            copy: True always copies, and False raises sooner than copy. By default memory is
                shared when both sides can be written, so that neither can surprise the other.

        Example:
            >>> TensorDict(x=[1, 2]).to_backend("numpy")["x"]
            array([1, 2])
        """
        target = get_backend(backend)
        if target.is_sharding(device):
            if copy is False:
                raise BackendError("Sharding needs a copy. Use copy=None.")
            result = sharded(self, target, device)
            return result.to_backend(backend, copy=copy)._locked_like(self)
        place = to_device(device)
        if place is not None:
            place.on(target)
        arrays = run(move, paths_of(self), self._arrays([]), target, place, None, copy)
        return placed(self, arrays, target, place)._locked_like(self)
