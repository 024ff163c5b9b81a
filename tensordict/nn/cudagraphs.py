"""Replaying a function as a CUDA graph."""

from tensordict_torch.nn._cuda_graphs import CudaGraphModule

__all__ = ["CudaGraphModule"]
