"""The public classes for non-tensor data.

Each class is a container with one hidden entry, which is the internal `NonTensor`. Every container
method therefore works on these classes, without a second implementation.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from tensordict._containers.base import TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._containers.rebuilders import IMPORTED_REBUILDERS, take_rebuilt
from tensordict._core.align import broadcast_with
from tensordict._core.node import Node
from tensordict._entries.non_tensor import DATA, META, NonTensor
from tensordict._entries.values import equal, list_shape, unnest
from tensordict._errors import BadKeyError
from tensordict._keys import as_path
from tensordict._ops.combine import stack
from tensordict._ops.elementwise import compare_objects
from tensordict._ops.mapping import Keys
from tensordict._plan.dims import resized, to_names, to_shape
from tensordict._typing import Names, Shape
from tensordict.backend._base import Backend
from tensordict.backend._devices import to_device

_KEY = "data"


class NonTensorDataBase(TensorDictBase):
    """The base class of `NonTensorData`, `NonTensorStack` and `MetaData`."""

    _is_non_tensor = True
    _role = DATA
    _owner: Node | None = None

    def __init__(
        self,
        data: Any,
        *,
        batch_size: Iterable[int] | int | None = None,
        device: Any = None,
        names: Iterable[str | None] | None = None,
    ) -> None:
        if IMPORTED_REBUILDERS and take_rebuilt(self, data):
            return
        value = data.data if isinstance(data, NonTensorDataBase) else data
        self._shape = to_shape(batch_size)
        self._data = {_KEY: NonTensor.constant(value, self._shape, self._role)}
        self._names = to_names(names, self._shape)
        self._device = to_device(device)

    def _stored(self) -> NonTensor:
        entry: NonTensor = self._data[_KEY]
        return entry

    def _derive(
        self, data: dict[str, Any], shape: Shape, names: Names | None, cls: Any = None
    ) -> Any:
        entry = data.get(_KEY)
        if cls is None and type(entry) is NonTensor:
            cls = _class_of(entry)
        result = super()._derive(data, shape, names, cls)
        result._owner = self._owner
        return result

    def _home(self) -> Backend:
        return super()._home() if self._owner is None else self._owner._home()

    def _settle(self) -> None:
        """Switch to the class that matches the values, which a write may have changed."""
        cls = _class_of(self._stored())
        if not isinstance(self, cls):
            self.__class__ = cls

    @property
    def data(self) -> Any:
        """The value that all the elements share. If they differ, reading it raises an error."""
        entry = self._stored().snapshot()
        if not entry.is_uniform():
            raise AttributeError("The elements hold different values. Read them with tolist().")
        return entry.first()

    @data.setter
    def data(self, value: Any) -> None:
        self[...] = NonTensorData(value)

    def tolist(self) -> Any:  # type: ignore[override]
        """Return the values as nested lists shaped like the batch."""
        return self._stored().tolist()

    def to_dict(self) -> Any:  # type: ignore[override]
        """Return the value of a `NonTensorData` or `MetaData`, or the lists of a stack."""
        return self._stored()._content()

    def keys(self, *args: Any, **kwargs: Any) -> Keys:
        """Return an empty view of keys, because non-tensor data has no entries."""
        return TensorDict().keys(*args, **kwargs)

    def items(self, *args: Any, **kwargs: Any) -> Iterator[tuple[Any, Any]]:
        """Return an empty iterator, because non-tensor data has no entries."""
        return TensorDict().items(*args, **kwargs)

    def set(self, key: Any, *args: Any, **kwargs: Any) -> Self:
        """Raise `KeyError`, because non-tensor data has no entries."""
        raise BadKeyError(f"Non-tensor data has no entry {key!r}. Set it in a TensorDict.")

    def __setitem__(self, index: Any, value: Any) -> None:
        if as_path(index) is not None:
            self.set(index, value)
        self.set_at_(_KEY, value, index)
        self._settle()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the stored value, which must be callable."""
        return self.data(*args, **kwargs)

    def where(self, condition: Any, other: Any, *, out: Any = None, **options: Any) -> Any:
        """Return this object's values where `condition` is true, and `other`'s elsewhere.

        If `other` is not non-tensor data, the values are returned unchanged. A result with one
        value for each element is written to `out` only if `out` is a `NonTensorStack`, so always
        use the returned object.
        """
        chosen = super().where(condition, other if is_non_tensor(other) else self, **options)
        chosen._settle()
        if out is None or (
            isinstance(chosen, NonTensorStack) and not isinstance(out, NonTensorStack)
        ):
            return chosen
        out[...] = chosen
        return out

    def _compare(self, other: Any, function: Callable[[Any, Any], Any]) -> Any:
        if not isinstance(other, NonTensorDataBase):
            return self._derive({}, self._shape, self._names, TensorDict)
        first = broadcast_with(self, other._shape)
        second = broadcast_with(other, first._shape)
        return compare_objects(
            first, len(first._shape), function, first._stored(), second._stored()
        )

    def __eq__(self, other: object) -> Any:
        return self._compare(other, equal)

    def __ne__(self, other: object) -> Any:
        return self._compare(other, lambda a, b: not equal(a, b))

    def __xor__(self, other: Any) -> Any:
        return self._compare(other, operator.xor)

    def __or__(self, other: Any) -> Any:
        return self._compare(other, operator.or_)

    def __repr__(self) -> str:
        entry = self._stored().snapshot()
        content = f"data={entry.first()}" if entry.is_single else repr(entry.tolist())
        name = type(self).__name__
        return f"{name}({content}, batch_size={self.batch_size}, device={self.device})"


class NonTensorData(NonTensorDataBase):
    """An entry that holds one Python object, which every element of the batch shares.

    A container creates a `NonTensorData` when you assign a value such as a string. The entry
    becomes a `NonTensorStack` when you stack it, or write another value into some of its rows.

    Args:
        data: The value. Only `clone` and `copy.deepcopy` copy it.
        batch_size: The batch size. A container sets it when it stores the entry.
        device: The device that the entry reports. The value is not moved.
        names: The dimension names.

    Example:
        >>> td = TensorDict(x=np.zeros(2), split="train", batch_size=[2])
        >>> td["split"], td.get("split")
        ('train', NonTensorData(data=train, batch_size=(2,), device=None))
    """


class MetaData(NonTensorDataBase):
    """An entry with one Python object for the batch as a whole, such as a configuration.

    Unlike a `NonTensorData`, it stays one value after `unsqueeze`, `expand`, and stacking with
    equal values. `MetaData[cls](value)` also checks that the value is an instance of `cls`. The
    arguments are the same as for `NonTensorData`.

    Example:
        >>> td = TensorDict(unit=MetaData("cm"))
        >>> stack([td, td])["unit"]
        'cm'
    """

    _role = META

    def __class_getitem__(cls, kind: Any) -> type["MetaData"]:
        if not isinstance(kind, type):
            return cls

        def check(self: MetaData, data: Any, **options: Any) -> None:
            MetaData.__init__(self, data, **options)
            if not isinstance(self.data, kind):
                raise TypeError(f"{type(self).__name__} needs a {kind.__name__}, got {data!r}.")

        if kind not in _TYPED:
            _TYPED[kind] = type(f"MetaData[{kind.__name__}]", (MetaData,), {"__init__": check})
        return _TYPED[kind]


_TYPED: dict[type, type[MetaData]] = {}


class NonTensorStack(NonTensorDataBase):
    """An entry with a Python object for each element of the batch.

    A container creates a `NonTensorStack` when you assign a list that is not all numbers.

    Args:
        *items: The values, or non-tensor entries to stack.
        stack_dim: The position of the new batch dimension, if the items have batch dimensions.

    Example:
        >>> NonTensorStack("a", "b", "c")[::2].tolist()
        ['a', 'c']
    """

    def __init__(self, *items: Any, stack_dim: int = 0) -> None:
        if IMPORTED_REBUILDERS and len(items) == 1 and take_rebuilt(self, items[0]):
            return
        if any(is_non_tensor(item) for item in items) or stack_dim:
            members = [item if is_non_tensor(item) else NonTensorData(item) for item in items]
            joined = stack(members, stack_dim)._stored()
            entry = NonTensor.column(joined.flat(), joined._shape)
        else:
            entry = NonTensor.column(list(items), (len(items),))
        self._data, self._shape = {_KEY: entry}, entry._shape

    @classmethod
    def from_list(cls, items: list[Any]) -> Self:  # type: ignore[override]
        """Build a stack from nested lists, with a batch dimension for each level of equal lengths.

        Example:
            >>> tuple(NonTensorStack.from_list([["a", "b", "c"], ["d", "e", "f"]]).batch_size)
            (2, 3)
        """
        result = cls(*items)
        entry = result._stored()
        flat = entry.flat()
        inner = list_shape(flat)
        result._shape = entry._shape + inner
        result._data = {_KEY: NonTensor.column(unnest(flat, inner) or [], result._shape)}
        return result


def is_non_tensor(data: object) -> bool:
    """Return whether a value is a `NonTensorData`, a `NonTensorStack` or a `MetaData`."""
    return isinstance(data, NonTensorDataBase)


def _class_of(entry: NonTensor) -> type[NonTensorDataBase]:
    if not entry.is_single:
        return NonTensorStack
    return MetaData if entry.role == META else NonTensorData


def _expose(entry: NonTensor, owner: Node) -> NonTensorDataBase:
    """Wrap an internal entry of `owner` in its public class, as `owner.get` returns it."""
    names = owner._names and resized(owner._names, len(entry._shape))
    wrapper: Any = owner._derive({_KEY: entry}, entry._shape, names, _class_of(entry))
    wrapper._owner = owner
    return wrapper  # type: ignore[no-any-return]


NonTensor._public_form = _expose
