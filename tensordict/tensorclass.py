"""Typed records, under the import path that programs know from PyTorch's tensordict."""

from tensordict._containers.non_tensor import (
    MetaData,
    NonTensorData,
    NonTensorDataBase,
    NonTensorStack,
    is_non_tensor,
)
from tensordict._records.converting import from_dataclass, tensorclass
from tensordict._records.public import TensorAttrs, TensorClass, is_tensorclass

__all__ = [
    "MetaData",
    "NonTensorData",
    "NonTensorDataBase",
    "NonTensorStack",
    "TensorAttrs",
    "TensorClass",
    "from_dataclass",
    "is_non_tensor",
    "is_tensorclass",
    "tensorclass",
]
