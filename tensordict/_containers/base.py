"""The base class of all containers."""

from collections.abc import Callable, MutableMapping
from typing import Any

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
    """The methods that every container has. Use it in `isinstance` checks and annotations."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for callback in CLASS_WATCHERS:
            callback(cls)


# On each call, compiled torch code checks every class in which it looked for an attribute in vain.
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
    """Tell whether a value or a class is a container."""
    return issubclass(datatype if isinstance(datatype, type) else type(datatype), TensorDictBase)
