"""Torch modules and distributions for containers. Import them from `tensordict.nn`."""

from tensordict_torch._params import TensorDictParams
from tensordict_torch.nn._modules import (
    TensorDictModule,
    TensorDictModuleBase,
    TensorDictSequential,
    as_tensordict_module,
)

# Older pickles look these two up here.
from tensordict_torch.nn._modules import _drop_unselected as _drop_unselected
from tensordict_torch.nn._modules import _Step as _Step

__all__ = [
    "TensorDictModule",
    "TensorDictModuleBase",
    "TensorDictParams",
    "TensorDictSequential",
    "as_tensordict_module",
]
