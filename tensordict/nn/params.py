"""A container of parameters that is also a module."""

from tensordict_torch._params import TensorDictParams

__all__ = ["TensorDictParams"]
