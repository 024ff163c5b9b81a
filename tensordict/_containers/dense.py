"""The container that most programs use."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from tensordict._containers.base import TensorDictBase
from tensordict._containers.rebuilders import IMPORTED_REBUILDERS, take_rebuilt
from tensordict._containers.walkers import FLATTENED, let_take_flattened, take_flattened
from tensordict._core.edit import Edit
from tensordict._core.node import Node
from tensordict._entries.columns import with_columns_read
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import ShapeError
from tensordict._keys import MAX_DEPTH
from tensordict._plan.dims import ragged_shape, to_names, to_shape
from tensordict.backend._devices import to_device
from tensordict.backend._registry import get_backend


class TensorDict(TensorDictBase):
    """A nested dict of arrays that share their leading dimensions, and act as one array.

    The shared dimensions are the batch dimensions. A string or a tuple of strings in brackets
    selects an entry. Any other index applies to the batch dimensions of all the entries.

    Args:
        source: A mapping with the entries. A key is a string, or a tuple of strings for a nested
            entry. `set` describes how each kind of value is stored.
        batch_size: The sizes that the shape of every entry starts with. The default is no batch
            dimensions. To infer the batch size from the data, call `auto_batch_size_`.
        device: The device to move every entry to, including entries that you set later.
        names: A name, or None, for each batch dimension.
        non_blocking: Whether entries may be copied to `device` asynchronously. See `to`.
        lock: Lock the container, so that keys cannot be added, removed or replaced. See `lock_`.
        backend: The array library to convert every entry to, including entries that you set
            later, such as "torch" or "jax". By default, arrays are stored as they are, except that
            numbers and NumPy arrays are converted to the library of the other arrays.
        **kwargs: The entries, as an alternative to `source`.

    Example:
        >>> td = TensorDict(obs=np.zeros((3, 4)), next={"done": [0, 0, 1]}, batch_size=[3])
        >>> td[1:]["next", "done"]
        array([0, 1])
    """

    _takes_flattened = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        let_take_flattened(cls)

    def __init__(
        self,
        source: Mapping[Any, Any] | TensorDictBase | None = None,
        batch_size: Iterable[int] | int | None = None,
        device: Any = None,
        names: Iterable[str | None] | None = None,
        non_blocking: bool | None = None,
        lock: bool = False,
        *,
        backend: str | None = None,
        **kwargs: Any,
    ) -> None:
        if batch_size is None:
            if FLATTENED in kwargs:
                take_flattened(self, kwargs)
                return
            if IMPORTED_REBUILDERS and take_rebuilt(self, source):
                return
        entries: Any = source
        if source is None:
            entries = kwargs
        elif kwargs:
            raise ValueError(
                f"Give the entries as source or as keywords, not both. Move {list(kwargs)} into "
                "the source, or check their spelling."
            )
        elif type(source) is not dict:
            if isinstance(source, Node):
                entries = source._dense_if_lazy()._shallow()._data
            elif not isinstance(source, Mapping):
                raise ValueError(f"source must be a mapping, got {type(source).__name__}.")
        self._data = {}
        try:
            self._shape = to_shape(batch_size)
        except ShapeError:
            shape = ragged_shape(batch_size)
            if shape is None or type(self) is not TensorDict:
                raise
            rows = TensorDict(entries, shape[:1], device, None, non_blocking, backend=backend)
            ragged = Node._ragged_batch(rows, shape, names)
            self.__class__, self.__dict__ = type(ragged), ragged.__dict__
            self.is_locked = lock
            return
        if names is not None:
            self._names = to_names(names, self._shape)
        if backend is not None:
            self._backend = get_backend(backend)
        if device is not None:
            self._device = to_device(device)
        if entries:
            Edit(self, entries, non_blocking).fill(self, entries, ())
        if self._device is not None:
            self._device.on(self._home())  # Refuse an unknown device even if nothing has moved.
        if lock:
            self._lock()

    @classmethod
    def from_dict(
        cls,
        input_dict: Mapping[Any, Any] | TensorDictBase,
        *,
        auto_batch_size: bool | None = None,
        batch_size: Iterable[int] | int | None = None,
        device: Any = None,
        batch_dims: int | None = None,
        names: Iterable[str | None] | None = None,
        backend: str | None = None,
    ) -> Self:
        """Build a container from nested dicts, such as the result of `to_dict`.

        Unlike the constructor, this method can infer the batch size. If you pass a `batch_size`
        with at least one dimension, Python numbers are stored as non-tensor data.

        Args:
            input_dict: The entries.
            auto_batch_size: Infer the batch size from the data, unless `batch_size` is given.
            batch_size: As in the constructor.
            device: As in the constructor.
            batch_dims: Infer the batch size from the data, with at most this many dimensions.
            names: As in the constructor.
            backend: As in the constructor.

        Example:
            >>> TensorDict.from_dict({"x": np.zeros((3, 4))}, batch_dims=1).batch_size
            (3,)
        """
        if batch_size is not None and batch_dims is not None:
            raise ValueError("Give batch_size or batch_dims, not both.")
        if batch_dims is not None and auto_batch_size is False:
            raise ValueError(
                "batch_dims infers the batch size from the data, which auto_batch_size=False "
                "forbids. Drop auto_batch_size."
            )
        shape = to_shape(batch_size)
        source = _numbers_as_objects(input_dict) if shape else input_dict
        finds_batch = batch_size is None and (auto_batch_size or batch_dims is not None)
        if finds_batch:
            source = with_columns_read(source)
        result = cls(source, shape, device, backend=backend)
        if finds_batch:
            result.auto_batch_size_(batch_dims)
        if names is not None:
            result.names = names
        return result


def _numbers_as_objects(value: Any, depth: int = 0) -> Any:
    if type(value) in (bool, int, float):
        return NonTensor.constant(value, ())
    if isinstance(value, Node) or not isinstance(value, Mapping) or depth > MAX_DEPTH:
        return value
    return {key: _numbers_as_objects(inner, depth + 1) for key, inner in value.items()}


def from_dict(d: Mapping[Any, Any] | TensorDictBase, **options: Any) -> TensorDict:
    """Build a `TensorDict` from nested dicts. See `TensorDict.from_dict` for the options."""
    return TensorDict.from_dict(d, **options)


def make_tensordict(
    input_dict: Mapping[Any, Any] | None = None,
    batch_size: Iterable[int] | int | None = None,
    device: Any = None,
    auto_batch_size: bool | None = None,
    **kwargs: Any,
) -> TensorDict:
    """Build a `TensorDict` from a dict, from keyword arguments, or from both.

    If a key is in both, the value in `input_dict` is used. The other arguments are as in
    `TensorDict.from_dict`.

    Example:
        >>> make_tensordict({"x": np.zeros(3)}, y=np.ones(3), auto_batch_size=True).batch_size
        (3,)
    """
    entries = {**kwargs, **({} if input_dict is None else input_dict)}
    return from_dict(entries, batch_size=batch_size, device=device, auto_batch_size=auto_batch_size)


from_any = TensorDict.from_any
from_namedtuple = TensorDict.from_namedtuple
from_struct_array = TensorDict.from_struct_array
from_tuple = TensorDict.from_tuple
fromkeys = TensorDict.fromkeys


Node._plain_class = TensorDict
