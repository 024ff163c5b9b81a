"""The PyTorch adapter for tensordict."""

from types import ModuleType

from tensordict.backend import register_backend
from tensordict_torch._backend import TorchBackend
from tensordict_torch._integration import integrate
from tensordict_torch._mapped import MemoryMappedTensor
from tensordict_torch._modules import read_module, stack_modules, swap_into
from tensordict_torch._overrides import call_on_containers
from tensordict_torch._params import TensorDictParams

__all__ = [
    "MemoryMappedTensor",
    "TensorDictParams",
    "TorchBackend",
    "call_on_containers",
    "read_module",
    "stack_modules",
    "swap_into",
    "transport",
]


def transport() -> ModuleType:
    """Return the module that moves containers with `torch.distributed`, loading it on first use."""
    from tensordict_torch import _distributed

    return _distributed


register_backend(TorchBackend())
integrate()
