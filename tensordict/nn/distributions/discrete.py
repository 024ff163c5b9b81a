"""Categorical samples in one-hot encoding."""

from tensordict_torch.nn._distributions import OneHotCategorical, rand_one_hot

__all__ = ["OneHotCategorical", "rand_one_hot"]
