"""Gradients of the functions that are written as formulas."""

import jax
import jax.numpy as jnp
import pytest

from tensordict import TensorDict


@pytest.mark.parametrize(("name", "slope"), [("norm", 0), ("sigmoid", 0.25), ("logsumexp", 0.5)])
def test_gradient_at_zero(name, slope):
    gradient = jax.grad(lambda td: getattr(td, name)().sum(reduce=True))
    assert gradient(TensorDict(x=jnp.zeros(2), batch_size=[2]))["x"].tolist() == [slope] * 2
