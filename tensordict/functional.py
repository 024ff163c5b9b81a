"""Functions for batching, exported here because PyTorch's tensordict has this import path."""

from tensordict._containers.collate import collate
from tensordict._containers.dense import make_tensordict
from tensordict._containers.merge import merge_tensordicts
from tensordict._containers.unpad import unpad_sequence
from tensordict._ops.combine import dense_stack_tds
from tensordict._ops.order import group_by
from tensordict._ops.padding import pad, pad_sequence

__all__ = [
    "collate",
    "dense_stack_tds",
    "group_by",
    "make_tensordict",
    "merge_tensordicts",
    "pad",
    "pad_sequence",
    "unpad_sequence",
]
