"""The base class of all containers."""

from collections.abc import Callable, MutableMapping
from typing import Any

from tensordict._core.node import Node
from tensordict._ops.apply import ApplyOps
from tensordict._ops.batch import BatchOps
from tensordict._ops.blend import BlendOps
from tensordict._ops.columns import ColumnOps
from tensordict._ops.combine import CombineOps
from tensordict._ops.converting import ConvertOps
from tensordict._ops.creation import CreationOps
from tensordict._ops.densify import DensifyOps
from tensordict._ops.describe import DescribeOps
from tensordict._ops.dtypes import DtypeOps
from tensordict._ops.extremes import ExtremeOps
from tensordict._ops.formats import FormatOps
from tensordict._ops.indexing import IndexOps
from tensordict._ops.loading import LoadOps
from tensordict._ops.modules import ModuleOps
from tensordict._ops.nesting import NestingOps
from tensordict._ops.notebook import NotebookOps
from tensordict._ops.order import OrderOps
from tensordict._ops.pack import PackOps
from tensordict._ops.padding import PaddingOps
from tensordict._ops.parallel import ParallelOps
from tensordict._ops.partition import PartitionOps
from tensordict._ops.pointwise import PointwiseOps
from tensordict._ops.protocols import ProtocolOps
from tensordict._ops.reduce import ReduceOps
from tensordict._ops.reorder import ReorderOps
from tensordict._ops.state_dict import StateDictOps
from tensordict._ops.tables import TableOps
from tensordict._ops.transport import TransportOps
from tensordict._ops.unary import UnaryOps
from tensordict._ops.where import WhereOps

CLASS_WATCHERS: list[Callable[[type], object]] = []
"""Called with each new container class, so that frameworks can register it."""


class TensorDictBase(
    PointwiseOps,
    UnaryOps,
    BlendOps,
    IndexOps,
    BatchOps,
    PartitionOps,
    ExtremeOps,
    ColumnOps,
    StateDictOps,
    ReorderOps,
    CombineOps,
    WhereOps,
    PaddingOps,
    DensifyOps,
    PackOps,
    OrderOps,
    ReduceOps,
    ApplyOps,
    DtypeOps,
    ConvertOps,
    CreationOps,
    DescribeOps,
    ProtocolOps,
    NotebookOps,
    ModuleOps,
    NestingOps,
    ParallelOps,
    LoadOps,
    FormatOps,
    TableOps,
    TransportOps,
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
