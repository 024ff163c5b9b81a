"""A private import path of PyTorch's tensordict, which TorchRL uses."""

from tensordict._containers.base import TensorCollection

__all__ = ["TensorCollection"]
