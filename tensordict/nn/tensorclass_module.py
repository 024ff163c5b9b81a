"""Modules that take and return typed records."""

from tensordict_torch._typed_modules import TensorClassModuleBase, TensorClassModuleWrapper

__all__ = ["TensorClassModuleBase", "TensorClassModuleWrapper"]
