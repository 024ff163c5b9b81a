"""A sequence of modules that run in order on one container."""

from tensordict_torch.nn._modules import TensorDictSequential

__all__ = ["TensorDictSequential"]
