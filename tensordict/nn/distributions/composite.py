"""A distribution that combines one distribution for each key."""

from tensordict_torch.nn._composite import CompositeDistribution

__all__ = ["CompositeDistribution"]
