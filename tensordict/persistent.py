"""Containers in files, under the import path that programs know from PyTorch's tensordict."""

from tensordict._containers.persistent import PersistentTensorDict

__all__ = ["PersistentTensorDict"]
