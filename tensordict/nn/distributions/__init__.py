"""Distributions, and modules that compute their arguments."""

from tensordict.nn.distributions import composite as composite
from tensordict.nn.distributions import continuous, discrete
from tensordict.nn.distributions import truncated_normal as truncated_normal
from tensordict_torch.nn._composite import CompositeDistribution
from tensordict_torch.nn._distributions import Delta, OneHotCategorical, rand_one_hot
from tensordict_torch.nn._interaction import InteractionType, set_interaction_type
from tensordict_torch.nn._scales import (
    AddStateIndependentNormalScale,
    NormalParamExtractor,
    add_custom_mapping,
    mappings,
)
from tensordict_torch.nn._truncated_normal import TruncatedNormal

__all__ = [
    "AddStateIndependentNormalScale",
    "CompositeDistribution",
    "Delta",
    "InteractionType",
    "NormalParamExtractor",
    "OneHotCategorical",
    "TruncatedNormal",
    "add_custom_mapping",
    "continuous",
    "discrete",
    "mappings",
    "rand_one_hot",
    "set_interaction_type",
]
