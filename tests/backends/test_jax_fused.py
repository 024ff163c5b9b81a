"""Fused containers under JAX's transforms."""

import pytest

from tensordict import TensorDict, func, fuse, is_fused

jax = pytest.importorskip("jax")
jnp = jax.numpy


def make(**options):
    entries = {"b": jnp.arange(3.0), "a": jnp.ones((3, 2)), "n": {"d": jnp.full(3, 2.0)}}
    return fuse(TensorDict(entries, [3]), **options)


def test_the_leaves_are_the_entries_unless_the_user_asks():
    assert [x.shape for x in jax.tree.leaves(make())] == [(3, 2), (3,), (3,)]
    assert [x.shape for x in jax.tree.leaves(make(leaves="buffers"))] == [(3, 4)]


@pytest.mark.parametrize("leaves", ["entries", "buffers"])
def test_transforms(leaves):
    td = make(leaves=leaves)
    results = [
        jax.jit(lambda own: own * own["b"])(td),
        jax.vmap(lambda row: row * row["b"])(td),
        jax.lax.scan(lambda _, row: (None, row * row["b"]), None, td)[1],
        jax.grad(lambda own: (own["n", "d"] ** 2 * td["b"] / 2).sum())(td),
        jax.tree.map(jnp.subtract, td * (td["b"] + 1), td),
    ]
    for result in results:
        assert (result.batch_size, result["n", "d"].tolist()) == ((3,), [0, 2, 4])
        assert is_fused(result) == (leaves == "buffers")


def test_a_carry_of_buffers_keeps_its_structure_through_writes_by_key():
    def step(td, row):
        td.set_("b", td["b"] + 1)
        td["n", "d"] = td["n", "d"] * 2
        return td.at[row].set({"a": jnp.zeros(2)}), None

    td, _ = jax.lax.scan(step, make(leaves="buffers"), jnp.arange(2))
    assert (td["b"].tolist(), td["n", "d"].tolist()) == ([2, 3, 4], [8, 8, 8])
    assert (td["a"][:, 0].tolist(), is_fused(td)) == ([0, 0, 1], True)


def test_a_carry_that_loses_its_buffers_gets_the_error_of_jax():
    with pytest.raises(TypeError, match="same pytree structure"):
        jax.lax.scan(lambda td, _: (td.apply(jnp.sin), None), make(leaves="buffers"), length=2)


def test_leaves_that_are_no_buffers_cannot_be_read_as_entries():
    td = make(leaves="buffers")
    norms = jax.tree.map(jnp.linalg.norm, td)
    assert jax.tree.leaves(norms)[0] == pytest.approx(23**0.5)
    with pytest.raises(RuntimeError, match="leaves='buffers'"):
        norms["a"]
    assert jax.tree.structure(jax.tree.map(lambda _: 0, td)) == jax.tree.structure(td)
    assert jax.tree.leaves(jax.eval_shape(lambda own: own[0], td))[0].shape == (4,)


def test_no_tracer_stays_in_a_container_that_a_transform_reads():
    td, edited = make(), make()
    edited.set_("b", jnp.ones(3))
    with jax.checking_leaks():
        assert jax.jit(lambda row: td["b"][row] + edited[row]["b"])(2) == 3
    assert (td["b"].tolist(), edited[1]["b"]) == ([0, 1, 2], 1)

    @jax.jit
    def outer(own):
        own.set_("b", own["b"] + 1)
        inner = jax.lax.map(lambda row: own[row]["b"] + own["n", "d"][row], jnp.arange(3))
        return inner + own[::-1]["b"]

    assert outer(make(leaves="buffers")).tolist() == [6, 6, 6]


def test_the_neutral_jit_passes_buffers_and_donates_them():
    write = func.jit(lambda td, row: td.at[1].set(row, donate=True), donate_argnums=0)
    td = make()
    (buffer,) = td._holding.buffers.arrays
    td = write(td, make()[2])
    assert (is_fused(td), td["b"].tolist(), buffer.is_deleted()) == (True, [0, 2, 2], True)


def test_donating_spares_the_source_and_the_entries_that_were_read():
    source = TensorDict(x=jnp.ones((3, 2)), batch_size=[3])
    for _ in range(6):  # Later calls are compiled.
        td = fuse(source)
        old = td["x"]
        td.at[0].set(0, donate=True)
        assert (source["x"].sum(), old.sum(), td["x"].sum()) == (6, 6, 4)


def test_prng_keys_ride_beside_the_buffers():
    td = fuse(TensorDict(key=jax.random.split(jax.random.key(0), 3), x=jnp.ones(3), batch_size=[3]))
    assert (is_fused(td[1:]), td[1:]["key"].shape) == (True, (2,))
