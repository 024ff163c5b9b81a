"""Torch modules that read and write containers. Importing this module imports torch."""

from tensordict._containers.dense import make_tensordict
from tensordict.routing import dispatch
from tensordict_torch._typed_modules import TensorClassModuleBase, TensorClassModuleWrapper
from tensordict_torch.nn import (
    TensorDictModule,
    TensorDictModuleBase,
    TensorDictParams,
    TensorDictSequential,
    as_tensordict_module,
)

__all__ = [
    "TensorClassModuleBase",
    "TensorClassModuleWrapper",
    "TensorDictModule",
    "TensorDictModuleBase",
    "TensorDictParams",
    "TensorDictSequential",
    "as_tensordict_module",
    "dispatch",
    "make_tensordict",
]
