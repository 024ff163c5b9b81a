"""`TypedTensorDict`, under the import path that programs know from PyTorch's tensordict."""

from tensordict._records.public import TypedTensorDict

__all__ = ["TypedTensorDict"]
