"""Modules that sample from distributions."""

from tensordict._compat.nn import _use_generator as _use_generator
from tensordict_torch.nn._interaction import InteractionType, interaction_type, set_interaction_type
from tensordict_torch.nn._probabilistic import ProbabilisticTensorDictModule
from tensordict_torch.nn._probabilistic_sequence import ProbabilisticTensorDictSequential

__all__ = [
    "InteractionType",
    "ProbabilisticTensorDictModule",
    "ProbabilisticTensorDictSequential",
    "interaction_type",
    "set_interaction_type",
]
