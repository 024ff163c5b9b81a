"""Normal distributions that are restricted to an interval."""

from tensordict_torch.nn._truncated_normal import TruncatedNormal, TruncatedStandardNormal

__all__ = ["TruncatedNormal", "TruncatedStandardNormal"]
