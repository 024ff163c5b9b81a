"""The base class of all containers, with the protocols that NumPy and torch call on it."""

from collections.abc import Callable, MutableMapping
from typing import Any, ClassVar

from tensordict._core.node import Node
from tensordict._methods.arithmetic import ArithmeticMethods
from tensordict._methods.batching import BatchingMethods
from tensordict._methods.convert import ConversionMethods
from tensordict._methods.distributed import DistributedMethods
from tensordict._methods.formats import FormatMethods
from tensordict._methods.indexing import IndexMethods
from tensordict._methods.inspection import InspectionMethods
from tensordict._methods.keys import KeyMethods
from tensordict._methods.reductions import ReductionMethods
from tensordict._methods.shape import ShapeMethods
from tensordict._methods.tables import TableMethods
from tensordict._methods.training import TrainingMethods
from tensordict._ops import namespace
from tensordict._ops.protocols import (
    LIKE,
    NUMPY_FUNCTIONS,
    RANDOM,
    TORCH_FUNCTIONS,
    UFUNCS,
    each_like,
)
from tensordict.backend._builtin import torch_adapter

CLASS_WATCHERS: list[Callable[[type], object]] = []
"""Called with each new container class, so that frameworks can register it."""


class TensorDictBase(
    ArithmeticMethods,
    ReductionMethods,
    KeyMethods,
    IndexMethods,
    ShapeMethods,
    BatchingMethods,
    ConversionMethods,
    InspectionMethods,
    TrainingMethods,
    FormatMethods,
    TableMethods,
    DistributedMethods,
):
    """The base class of all containers, which defines the methods that they share.

    `TensorDict`, lazy stacks, typed records and containers in files are all subclasses. Use this
    class in `isinstance` checks, and to annotate a parameter that accepts any of them.

    Example:
        >>> isinstance(lazy_stack([TensorDict(x=1), TensorDict(x=2)]), TensorDictBase)
        True
    """

    _takes_flattened: ClassVar[bool] = False
    """Whether the constructor takes the keyword that `_containers/walkers.py` describes."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for callback in CLASS_WATCHERS:
            callback(cls)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        # Without `str`, torch 2.11 cannot compile the look-ups below for operators such as `cond`.
        name, options = str(func.__name__), dict(kwargs or {})
        if not args and "input" in options:
            args = (options.pop("input"),)
        has_torch_options = any(key not in ("dtype", "device", "fill_value") for key in options)
        if name in RANDOM or (name in LIKE and has_torch_options):
            return each_like(func, *args, **options)
        call = TORCH_FUNCTIONS.get(name)
        if call is None:
            return torch_adapter().call_on_containers(func, args, options)
        return call(*args, **options)

    def __class_getitem__(cls, item: Any) -> Any:
        inherited = getattr(super(), "__class_getitem__", None)  # From `Generic`, if it is a base.
        return cls if inherited is None else inherited(item)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """Return a namespace of array API functions that accept whole containers.

        For the functions that accept the container's arrays, use `xp`.
        """
        if api_version is not None and api_version > namespace.__array_api_version__:
            raise ValueError(
                f"Cannot provide version {api_version} of the array API. Containers follow the "
                f"versions {', '.join(namespace.VERSIONS)} of the standard."
            )
        return namespace

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        call = NUMPY_FUNCTIONS.get(func.__name__)
        return NotImplemented if call is None else call(*args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        call = UFUNCS.get(ufunc.__name__)
        return NotImplemented if call is None or method != "__call__" or kwargs else call(*inputs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise TypeError(
            "A container is not one array, so NumPy cannot convert it. Read one entry with "
            "td[key], or convert all the entries with td.numpy()."
        )


# Each call of compiled torch code checks every base class that was searched for an attribute and
# did not have it. Copying these defaults here ends the search before it reaches the mixins.
for _name in (
    "_derive",
    "_names",
    "_device",
    "_backend",
    "_members",
    "_origin",
    "_locked",
    "_links",
):
    setattr(TensorDictBase, _name, getattr(Node, _name))

# Registered, not inherited: ABCMeta would slow every isinstance check against a container class.
MutableMapping.register(TensorDictBase)


TensorCollection = TensorDictBase


def is_tensor_collection(datatype: object) -> bool:
    """Return whether a value is a container, or a class is a container class.

    Example:
        >>> is_tensor_collection(TensorDict())
        True
        >>> is_tensor_collection(dict)
        False
    """
    return issubclass(datatype if isinstance(datatype, type) else type(datatype), TensorDictBase)
