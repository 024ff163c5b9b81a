"""`tensordict.func` and `tensordict.random` beside JAX's own generator and transforms."""

import dataclasses
from typing import Any

import numpy as np
import pytest

from tensordict import TensorDict, assert_close, cumsum, func, random, segment_sum

jax = pytest.importorskip("jax")
jnp = jax.numpy


def test_keys_are_those_of_jax():
    theirs = jax.random.key(123)
    expected = jax.random.key_data(jax.random.split(theirs, (2, 3)))
    for key in (random.key(123, "numpy"), jax.random.key_data(theirs)):
        assert np.array_equal(np.asarray(random.split(key, (2, 3))).view("uint32"), expected)
    with pytest.raises(TypeError, match="key_data"):
        random.split(theirs)


def test_traced_draws_are_those_of_numpy():
    def draws(seed, high, weights):
        key = random.fold_in(random.key(seed), high)
        rows = TensorDict(weights=weights, batch_size=[3])
        return TensorDict(
            randint=random.randint(key, 3, -1, high, dtype="int32"),
            bernoulli=random.bernoulli(key, weights),
            categorical=random.categorical(key, weights, dtype="int32"),
            weighted=random.sample(key, rows, 2, weights="weights")["weights"],
        )

    arguments = np.int32([1, -2]), np.int32([9, 2**31 - 1]), np.float32([[0.2, 0, 0.7]] * 2)
    assert_close(jax.jit(jax.vmap(draws))(*arguments), func.vmap(draws)(*arguments))


def test_what_cannot_be_checked_has_a_fixed_result():
    key = random.key(0, "jax")
    assert jax.jit(lambda high: random.randint(key, 2, 5, high))(3).tolist() == [5, 5]
    sums = jax.jit(lambda ids: segment_sum(jnp.ones(3), ids, 2))(jnp.array([-1, 1, 2]))
    assert sums.tolist() == [0, 1]
    with pytest.raises(TypeError, match="shape cannot be traced"):
        jax.jit(lambda size: random.uniform(key, (size,)))(3)


def test_jit_traces_again_only_for_other_constants():
    traces = []

    @func.jit
    def scaled(td, scale, count):
        traces.append(count)
        return td[:count] * scale

    td = TensorDict(x=jnp.ones(9), batch_size=[9])
    for scale, count in [(0.5, 1), (2.0, 1), (2.0, 2), (3.0, 1)]:
        assert scaled(td, scale, count)["x"].tolist() == [scale] * count
    assert traces == [1, 2]
    with pytest.warns(UserWarning, match="compiled scaled 8 times"):
        assert [len(scaled(td, 1.0, count)) for count in range(9)] == list(range(9))


def test_jit_donates_and_passes_the_users_pytrees():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class State:
        rows: Any

    before = jnp.zeros(4)
    state = State(TensorDict(x=before, batch_size=[4]))
    written = func.jit(lambda state: State(state.rows.at[1].set(2.0)), donate_argnums=0)(state)
    assert written.rows["x"].tolist() == [0, 2, 0, 0]
    assert before.is_deleted()
    with pytest.raises(TypeError, match="neither an array nor hashable"):
        func.jit(lambda x, tags: x)(jnp.zeros(1), {"a"})


def test_jit_sees_an_attribute_change_and_loses_no_integer():
    class Scaler:
        scale = 1.0

        @func.jit
        def __call__(self, x, shift):
            return x * self.scale + shift

    scaler = Scaler()
    assert scaler(jnp.ones(()), np.int64(0)) == 1
    for scale in (2.0, jnp.array(3.0)):
        scaler.scale = scale
        assert scaler(jnp.ones(()), np.int64(0)) == scale
    with jax.enable_x64(False), pytest.raises(OverflowError, match="int32 cannot hold"):
        scaler(jnp.ones(()), np.int64(2**40))


def test_numpy_and_jax_add_up_a_long_vector_alike():
    tenths = np.full(10**6, 0.1, "float32")
    assert_close(cumsum(tenths), cumsum(jnp.asarray(tenths)), rtol=1e-5, atol=0)
