"""Containers as JAX pytrees."""

from functools import partial
from typing import Any

import jax

from tensordict import pytree


def _flatten_with_keys(container: Any) -> tuple[list[tuple[Any, Any]], pytree.Structure]:
    children, structure = pytree.flatten(container)
    keys = [jax.tree_util.DictKey(key) for key in structure.keys]
    return list(zip(keys, children)), structure


def register(cls: type) -> None:
    """Make JAX's transforms see through a container class."""
    unflatten = partial(pytree.unflatten, cls)
    jax.tree_util.register_pytree_with_keys(cls, _flatten_with_keys, unflatten, pytree.flatten)
