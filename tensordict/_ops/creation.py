"""New containers that take their structure from an existing one."""

from typing import Any, Self, TypeVar

from tensordict._core.dispatch import copied
from tensordict._core.fill import filled, to_scalar
from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.on_disk import OnDisk
from tensordict._errors import BackendError, EntryError
from tensordict._keys import ENTRY_FAULTS, at_key, missing_key, show
from tensordict._ops.autograd import detached
from tensordict._plan.dims import spread, to_shape
from tensordict._typing import MISSING, Array, Path, Shape
from tensordict.backend._casts import cast_like
from tensordict.backend._registry import backend_of, find_backend, host_backend
from tensordict.backend._transfer import convert

N = TypeVar("N", bound=Node)


def full_like(input: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """Return a container like `input` in which every array holds one number."""
    value = to_scalar(fill_value, "fill_value")
    if dtype is not None:  # Through zeros, so that no old value has to fit the new dtype.
        input = full_like(input, 0).to(dtype=dtype, cast_filter=None)
    arrays = [filled(h._data[k], 0, (), value, path) for path, h, k in input._locate((), False)]
    return input._mapped(iter(arrays), False).to(device=device)


def _without_stacked_entries(node: Node) -> Any:
    if node._members is not None:
        return node._derive({}, node._shape, node._names)
    data = {
        key: _without_stacked_entries(entry) if isinstance(entry, Node) else entry
        for key, entry in node._data.items()
    }
    return node._derive(data, node._shape, node._names)


def _finished(result: Any, device: Any, requires_grad: bool, pin_memory: bool | None) -> Any:
    if device is not MISSING:
        result = result.clear_device_() if device is None else result.to(device)
    result = result.pin_memory() if pin_memory else result
    return result.requires_grad_() if requires_grad else result


def _matched(value: Array, like: Array, path: Path) -> Array:
    """Return `value` with the backend, the dtype and the device of `like`."""
    backend = backend_of(like)
    try:
        if type(value) is not type(like) or value.dtype != like.dtype:
            value = cast_like(value, like)
        device = backend.device_of(like)
        return value if backend.device_of(value) == device else convert(value, backend, device)
    except ENTRY_FAULTS as error:
        raise at_key(error, path) from error


def _holding(node: Node, source: Any, path: Path) -> Any:
    """Return a container like `node` whose arrays are `source`, or its entries."""
    node, by_key = node._dense_if_lazy(), isinstance(source, Node)
    shape = source._shape if by_key else tuple(source.shape)
    data = {}
    for key, entry in node._data.items():
        value, here = source._data.get(key) if by_key else source, (*path, key)
        if isinstance(entry, OnDisk):  # Only its dtype and device count, so it is not read.
            entry = filled(entry, len(node._shape), (0,) * len(node._shape), 0, here)
        if isinstance(entry, Entry) and not entry._has_arrays():
            data[key] = filled(entry, len(entry._shape), shape, 0, here, keep=True)
        elif value is None:
            raise missing_key(here, source._data, "Give the data an entry for it.")
        elif isinstance(entry, Node):
            data[key] = _holding(entry, value, here)
        elif isinstance(entry, Entry) or isinstance(value, Entry):
            raise EntryError(
                f"new_tensor copies plain arrays, and {show(here)} is none. Exclude it."
            )
        else:
            data[key] = _matched(value, entry, here)
    return node._derive(data, shape, None)


class CreationOps(Node):
    """The `new_*` methods."""

    def _blank(self, shape: Shape, dtype: Any) -> Any:
        """Return zeros of a batch size, made so that no old value has to fit `dtype`."""
        blank = filled(self, len(self._shape), shape, 0, (), keep=True)
        return blank if dtype is None else blank.to(dtype=dtype, cast_filter=None)

    def new_full(
        self,
        size: Any,
        fill_value: Any,
        *,
        dtype: Any = None,
        device: Any = MISSING,
        requires_grad: bool = False,
        layout: Any = None,
        pin_memory: bool | None = None,
        empty_lazy: bool = False,
    ) -> Self:
        """Return a container of batch size `size`, with these keys and one number in every array.

        A non-tensor entry keeps a value that all its rows share, and otherwise holds None.

        Args:
            size: The batch size.
            fill_value: The number.
            dtype: The dtype of every array. By default each keeps its own.
            device: The device of the result. By default each array keeps its own.
            requires_grad: Make every array require a gradient.
            layout: None or torch's strided layout.
            pin_memory: Put the arrays in page-locked memory.
            empty_lazy: Give an empty container for each lazy stack.

        Example:
            >>> TensorDict(x=np.ones((5, 2)), batch_size=[5]).new_full([1], 7)["x"]
            array([[7., 7.]])
        """
        if layout is not None and str(layout).rpartition(".")[2] != "strided":
            raise BackendError(f"Only the strided layout is supported, got {layout!r}.")
        shape, value = to_shape(size), to_scalar(fill_value, "fill_value")
        model = _without_stacked_entries(self) if empty_lazy else self
        if dtype is not None:
            model = model._blank((0,) * len(self._shape), dtype)
        result = filled(model, len(self._shape), shape, value, (), keep=True)
        if self._names is not None:  # They line up with the last dimensions, as in `expand`.
            result._rename(((None,) * len(shape) + self._names)[len(self._shape) :])
        return _finished(result, device, requires_grad, pin_memory)  # type: ignore[no-any-return]

    def new_zeros(self, *size: Any, **options: Any) -> Self:
        """The same as `new_full` with 0. The size may be given one integer at a time."""
        return self.new_full(spread(size, None, "size"), 0, **options)

    def new_ones(self, *size: Any, **options: Any) -> Self:
        """The same as `new_full` with 1. The size may be given one integer at a time."""
        return self.new_full(spread(size, None, "size"), 1, **options)

    def new_empty(self, *size: Any, **options: Any) -> Self:
        """The same as `new_zeros`, so that no stale memory can be read."""
        return self.new_zeros(*size, **options)

    def new_tensor(
        self,
        data: Any,
        *,
        dtype: Any = None,
        device: Any = MISSING,
        requires_grad: bool = False,
        pin_memory: bool | None = None,
    ) -> Self:
        """Return a container with these keys and dtypes, in which every array is a copy of `data`.

        The shape of `data` is the batch size. A container is matched by key. See `new_full`.
        """
        if isinstance(data, Node):
            data = detached(data._dense())
        else:
            array = host_backend().from_python(data) if find_backend(data) is None else data
            (data,) = backend_of(array).detach([array])
        model = self if dtype is None else self._blank((0,) * len(self._shape), dtype)
        result = copied(_holding(model, data, ()))
        return _finished(result, device, requires_grad, pin_memory)  # type: ignore[no-any-return]
