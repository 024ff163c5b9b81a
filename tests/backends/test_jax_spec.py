"""Specs, strict writes and checked records in JAX's transforms."""

import pytest

from tensordict import Spec, SpecError, TensorClass, TensorDict, lazy_stack

jaxtyping = pytest.importorskip("jaxtyping")
Float, Key = jaxtyping.Float, jaxtyping.Key

jax = pytest.importorskip("jax")
jnp = jax.numpy

SPEC = Spec(obs=(("d",), "float32"), next={"obs": (("d",), "float32")})


def test_a_spec_is_a_static_argument():
    traces = []

    def fill(spec, row):
        traces.append(spec)
        return spec.zeros(3, backend="jax", sizes=spec.check(row)).at[1].set(row, strict=True)

    row, fill = SPEC.zeros((), backend="jax", sizes={"d": 2}) + 1, jax.jit(fill, static_argnums=0)
    for spec in (SPEC, Spec.from_json(SPEC.to_json())):
        assert fill(spec, row)["next", "obs"].tolist() == [[0, 0], [1, 1], [0, 0]]
    assert len(traces) == 1
    with pytest.raises(SpecError, match="'obs': missing"):
        fill(SPEC, row.exclude("obs"))


def test_tracers_and_abstract_arrays_have_the_spec_of_their_arrays():
    td, seen = SPEC.zeros(3, backend="jax", sizes={"d": 2}), []

    def look(td):
        seen.append(Spec.of(td))
        return td

    jax.vmap(look)(td)
    jax.jit(look)(lazy_stack(td.unbind(0)))
    look(jax.eval_shape(look, td))
    assert seen == [Spec.of(td)] * 4


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_strict_write_at_a_traced_index(is_lazy):
    td = SPEC.zeros(3, backend="jax", sizes={"d": 1})
    row = td[0] + 1
    td = lazy_stack(td.unbind(0)) if is_lazy else td
    write = jax.jit(lambda td, i, row: td.at[i].set(row, strict=True), donate_argnums=0)
    with pytest.raises(KeyError, match="'obs': missing"):
        write(td, 2, row.exclude("obs"))
    assert write(td, 2, row)["obs"].tolist() == [[0], [0], [1]]


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_random_keys(impl):
    key = jax.random.key(1, impl=impl)
    spec = Spec.from_json(Spec.of(TensorDict(rng=key)).to_json())
    assert spec == Spec(rng=((), key.dtype))
    td = spec.zeros(2, backend="jax").at[1].set({"rng": key}, strict=True)
    assert spec.check(td) == {}
    assert td["rng"][1] == key
    with pytest.raises(SpecError, match="expected dtype numeric, got key<"):
        Spec(rng=((), "numeric")).check(td)


class State(TensorClass, checked=True):
    x: Float[jax.Array, "batch d"]  # noqa: F722
    rng: Key[jax.Array, "batch"]  # noqa: F821


def test_a_checked_record_is_checked_while_it_is_traced():
    keys = jax.random.split(jax.random.key(0), 2)
    build = jax.jit(lambda x: State(x, keys, batch_size=[2]))
    state = build(jnp.ones((2, 3)))
    with pytest.raises(SpecError, match="'x': expected Float"):
        build(jnp.ones((2, 3), "int32"))
    with pytest.raises(SpecError, match=r"'x': expected jax\.Array, got str"):
        jax.jit(lambda state: state.replace(x="text"))(state)
    # The rows lack the dimension that the annotations name.
    assert jax.vmap(lambda row: row.replace(x=row.x * 2))(state).x.tolist() == [[2] * 3] * 2
