"""Modules that run in turn."""

from tensordict_torch.nn._modules import TensorDictSequential

__all__ = ["TensorDictSequential"]
