"""The JAX adapter for tensordict."""

import jax

from tensordict import PackLayout, pytree
from tensordict.backend import register_backend, when_imported
from tensordict_jax._backend import JaxBackend
from tensordict_jax._flax import register_with_flax
from tensordict_jax._pytree import register

__all__ = ["JaxBackend"]

register_backend(JaxBackend())
jax.tree_util.register_static(PackLayout)
pytree.for_each_container_class(register)
when_imported("flax.serialization", register_with_flax)
