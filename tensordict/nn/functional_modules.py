"""A path that programs written for PyTorch's tensordict import."""

from tensordict._compat.nn import _exclude_td_from_pytree as _exclude_td_from_pytree

__all__ = []
