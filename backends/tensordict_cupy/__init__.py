"""The CuPy adapter for tensordict."""

from tensordict.backend import register_backend
from tensordict_cupy._backend import CupyBackend

__all__ = ["CupyBackend"]

register_backend(CupyBackend())
