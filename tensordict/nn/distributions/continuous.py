"""A point mass, and the arguments of normal distributions."""

from tensordict_torch.nn._distributions import Delta
from tensordict_torch.nn._scales import AddStateIndependentNormalScale, NormalParamExtractor

__all__ = ["AddStateIndependentNormalScale", "Delta", "NormalParamExtractor"]
