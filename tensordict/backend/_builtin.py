"""The adapters that ship with the package. No other module of the core names a backend.

An adapter registers itself when imported. The imports are statements because `torch.compile`
cannot trace `importlib.import_module`.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any


def _numpy() -> ModuleType:
    import tensordict_numpy

    return tensordict_numpy


def _torch() -> ModuleType:
    import tensordict_torch

    return tensordict_torch


def _jax() -> ModuleType:
    import tensordict_jax

    return tensordict_jax


def _cupy() -> ModuleType:
    import tensordict_cupy

    return tensordict_cupy


ADAPTERS: dict[str, Callable[[], ModuleType]] = {
    "numpy": _numpy,
    "torch": _torch,
    "jax": _jax,
    "cupy": _cupy,
}
"""Keyed by the name of the backend, which is also the name of its framework's module."""

HOST = "numpy"
"""The backend of NumPy arrays, through which data passes between the other backends."""

REFERENCE = "torch"
"""The backend for Python numbers, if the program has imported it and nothing else decides."""

WITH_TRANSFORMS = ("torch", "jax")
"""The frameworks whose adapters must register containers before any array is seen."""

DATACLASS_WALKERS = ("torch.distributed", "torch.nn.parallel")
"""The packages that find a container's arrays only if it is a dataclass."""

REBUILDERS = ("accelerate", "lightning_utilities")
"""The packages that map over a container as over any `Mapping`, and call its class with a dict."""


def torch_adapter() -> Any:
    """Return the torch adapter's module, for torch-only features such as `to_module`."""
    return _torch()
