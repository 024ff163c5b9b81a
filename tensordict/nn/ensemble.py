"""Calling one module with many sets of parameters."""

from tensordict_torch.nn._ensemble import EnsembleModule, functional_vmap

__all__ = ["EnsembleModule", "functional_vmap"]
