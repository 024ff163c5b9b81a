"""A point mass, and modules that compute the parameters of a normal distribution."""

from tensordict_torch.nn._distributions import Delta
from tensordict_torch.nn._scales import AddStateIndependentNormalScale, NormalParamExtractor

__all__ = ["AddStateIndependentNormalScale", "Delta", "NormalParamExtractor"]
