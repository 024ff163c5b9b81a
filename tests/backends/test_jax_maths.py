"""Gradients of the functions that are written as formulas."""

import jax
import jax.numpy as jnp
import pytest

import tensordict
from tensordict import TensorDict


@pytest.mark.parametrize(("name", "slope"), [("norm", 0), ("sigmoid", 0.25), ("logsumexp", 0.5)])
def test_gradient_at_zero(name, slope):
    gradient = jax.grad(lambda td: getattr(td, name)().sum(reduce=True))
    assert gradient(TensorDict(x=jnp.zeros(2), batch_size=[2]))["x"].tolist() == [slope] * 2


def test_a_join_with_float8_keeps_an_integer_or_refuses():
    parts = [TensorDict(x=jnp.array([1000], "int32")), TensorDict(x=jnp.ones(1, "float8_e4m3fn"))]
    with pytest.raises(OverflowError, match="would change 1000"):
        tensordict.stack(parts)
