"""The NumPy adapter for tensordict."""

from tensordict.backend import register_backend
from tensordict_numpy._backend import NumpyBackend
from tensordict_numpy._like import NumpyLikeBackend

__all__ = ["NumpyBackend", "NumpyLikeBackend"]

register_backend(NumpyBackend())
