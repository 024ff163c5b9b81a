"""What the benchmark times. To add a workload, write one function under `@workload`.

This package runs in our environment and in the peer's, where `tensordict` is PyTorch's. A
workload prepares its data and returns its `Ways`, whose results must be equal.

The api group is a table of statements instead. See `api.py`.
"""

from workloads import batching, core, fused, loop, nested, storage, transfer
from workloads.registry import WORKLOADS

__all__ = ["WORKLOADS", "batching", "core", "fused", "loop", "nested", "storage", "transfer"]
