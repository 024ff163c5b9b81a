"""Several distributions as one."""

from tensordict_torch.nn._composite import CompositeDistribution

__all__ = ["CompositeDistribution"]
