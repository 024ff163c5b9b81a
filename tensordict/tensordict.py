"""Containers, under the import path that programs know from PyTorch's tensordict."""

import importlib as _importlib
from typing import Any as _Any

from tensordict._containers.base import TensorDictBase, is_tensor_collection
from tensordict._containers.compare import assert_allclose_td
from tensordict._containers.dense import TensorDict, make_tensordict
from tensordict._containers.lazy import LazyStackedTensorDict
from tensordict._containers.merge import merge_tensordicts
from tensordict._ops.combine import dense_stack_tds
from tensordict._ops.padding import pad, pad_sequence
from tensordict._ops.sets import expand_as_right, expand_right
from tensordict._records.public import is_tensorclass
from tensordict._typing import NO_DEFAULT, NestedKey

__all__ = [
    "NO_DEFAULT",
    "LazyStackedTensorDict",
    "NestedKey",
    "TensorDict",
    "TensorDictBase",
    "assert_allclose_td",
    "dense_stack_tds",
    "expand_as_right",
    "expand_right",
    "is_tensor_collection",
    "is_tensorclass",
    "make_tensordict",
    "merge_tensordicts",
    "pad",
    "pad_sequence",
]


def __getattr__(name: str) -> _Any:
    if name == "MemoryMappedTensor":  # It imports torch, so it loads on first use.
        return _importlib.import_module("tensordict.memmap").MemoryMappedTensor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
