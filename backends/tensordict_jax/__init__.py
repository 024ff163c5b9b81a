"""The JAX adapter for tensordict."""

import jax

from tensordict import PackLayout, pytree
from tensordict.backend import register_backend
from tensordict_jax._backend import JaxBackend
from tensordict_jax._pytree import register

__all__ = ["JaxBackend"]

register_backend(JaxBackend())
jax.tree_util.register_static(PackLayout)
pytree.for_each_container_class(register)
