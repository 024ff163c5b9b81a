"""Backends, devices and dtypes of a whole container."""

from __future__ import annotations  # torch.compile cannot evaluate those of inner functions.

from collections.abc import Callable
from typing import Any, TypeVar

from tensordict._core.dispatch import Call, paths_of, run
from tensordict._core.node import Node
from tensordict._core.placement import move, placed
from tensordict._typing import Array, Path
from tensordict.backend._base import Backend
from tensordict.backend._casts import check_casts, dtype_of, find_dtype, one_of_each_dtype
from tensordict.backend._devices import Device, to_device
from tensordict.backend._dtypes import INTEGER, kind_of, may_lose
from tensordict.backend._registry import backend_of, find_backend, host_backend

N = TypeVar("N", bound=Node)
CastFilter = Callable[[Path, Array], bool]


def _cast(backend: Backend, arrays: list[Array], dtype: str) -> list[Array]:
    # A cast from float to integer is meant to truncate, so only integers are checked for overflow.
    def may_wrap(array: Array) -> bool:
        own = dtype_of(array)
        return kind_of(own) == INTEGER and may_lose(own, dtype)

    if dtype != "bool" and any(map(may_wrap, one_of_each_dtype(arrays))):
        arrays = check_casts(arrays, [dtype if may_wrap(x) else dtype_of(x) for x in arrays])
    return backend.astype(arrays, backend.dtype(dtype))


def placed_anew(node: N, call: Call, backend: Backend | None, device: Device | None) -> N:
    """Return a container of the arrays that `call` converts or moves.

    `call` must treat all elements alike. `backend` and `device` are recorded as `placed` does.
    """

    def by_key(own: N, call: Call) -> N:
        return placed(own, run(call, paths_of(own), own._arrays([], spare=True)), backend, device)

    return node._holding.convert(node, call, by_key)


def cast(node: N, dtype: str, cast_filter: CastFilter | None = None) -> N:
    """Cast the arrays to the dtype with this name. With a filter, cast only those that pass it."""
    if cast_filter is None:
        return placed_anew(node, lambda backend, arrays: _cast(backend, arrays, dtype), None, None)
    arrays, paths = node._arrays([], spare=True), paths_of(node)
    chosen = {
        place: path
        for place, (path, array) in enumerate(zip(paths(), arrays))
        if cast_filter(path, array)
    }
    results = run(_cast, chosen.values, [arrays[place] for place in chosen], dtype)
    for place, result in zip(chosen, results):
        arrays[place] = result
    return placed(node, arrays, None, None)


def moved(node: N, device: Device, non_blocking: bool | None) -> N:
    """Return the container with its arrays on `device`."""

    def call(source: Backend, arrays: list[Array]) -> list[Array]:
        is_host_data = source is host_backend() and node._backend is None
        return move(source, arrays, device.backend if is_host_data else None, device, non_blocking)

    result = placed_anew(node, call, None, device)
    device.on(result._home())  # Refuse an unknown device even if there is nothing to move.
    return result


def place_of(array: Array) -> Any:
    """Return the `Device` that an array is committed to, or None if there is none."""
    backend = backend_of(array)
    device = backend.device_of(array)
    return None if device is None else Device(backend.device_name(device), backend, device)


def default_place(array: Array) -> Any:
    """Return the device of an array that is not committed to it."""
    backend = backend_of(array)
    return None if backend.is_sharded(array) else to_device(backend.current_device(array))


def is_attrs(node: Node) -> bool:
    """Tell whether a container is a result of `attrs()`, which holds dtypes and devices."""
    return any(inner._is_attrs for _, inner in node._tree())


def like_attrs(node: N, attrs: Node, non_blocking: bool | None = None) -> N:
    """Give each array the device and the dtype that `attrs` has for its key, if any."""
    arrays = []
    for path, holder, key in node._locate((), batched=False):
        box = node._plain({}, ())
        box._data[path[-1]], wanted = holder._data[key], attrs._find(path)
        if isinstance(wanted, Node) and wanted._is_attrs:
            record: Any = wanted
            box = box.to(
                device=record.tgt_device, dtype=record.tgt_dtype, non_blocking=non_blocking
            )
        arrays.append(box._data[path[-1]])
    result: Any = placed(node, arrays, None, None)
    return result.clear_device_()  # type: ignore[no-any-return]


def moved_back(result: Node, source: Any) -> Node:
    """Undo `to` at the end of a `with` block: restore the devices and dtypes of `source`."""
    return like_attrs(result._dense(), source.attrs(fields=("device", "dtype")))


def read_arguments(args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """Add the positional arguments of `to` to its keywords, telling them apart by their types."""
    found: dict[str, Any]
    for arg in args:
        if isinstance(arg, bool):
            found = {"non_blocking": arg}
        elif isinstance(arg, Node):
            found = {"other": arg}
        elif find_dtype(arg) is not None:
            found = {"dtype": arg}
        elif find_backend(arg) is not None:
            found = {"dtype": dtype_of(arg), "device": place_of(arg)}
        else:
            found = {} if arg is None else {"device": arg}
        for name, value in found.items():
            if named[name] is not None:
                raise TypeError(f"to() got {name} twice. Give it once.")
            named[name] = value
    return named
