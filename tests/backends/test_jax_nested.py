"""Nested tensors, uneven lazy stacks and packing under JAX's transforms."""

import pytest

from tensordict import NestedTensor, TensorDict, lazy_stack, nested

jax = pytest.importorskip("jax")
jnp = jax.numpy


def ragged(*lengths):
    return nested.nested_tensor([jnp.arange(1.0, length + 1) for length in lengths])


def test_jit_traces_once_for_each_table_of_shapes():
    traces = []
    run = jax.jit(lambda nt: traces.append(1) or nt[::-1] * 2)
    assert [run(ragged(1, 2)).tolist() for _ in range(2)] == [[[2, 4], [2]]] * 2
    assert len(traces) == 1
    assert run(ragged(2, 1)).tolist() == [[2], [2, 4]]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda nt: (nt * nt).sum().sum(), [[2], [2, 4, 6]]),
        (lambda nt: nt.mean().sum() * 3, [[3], [1, 1, 1]]),
        (lambda nt: nt.max().sum(), [[1], [0, 0, 1]]),
        (lambda nt: nt.to_padded_tensor(9)[:, 1].sum(), [[0], [0, 1, 0]]),
        (lambda nt: nested.cat([nt, nt[[1]]])[2].sum(), [[0], [1, 1, 1]]),
    ],
)
def test_grad_flows_through_a_nested_tensor(loss, expected):
    grads = jax.jit(jax.grad(loss))(ragged(1, 3))
    assert isinstance(grads, NestedTensor)
    assert grads.tolist() == expected


def test_grad_flows_into_the_parts():
    grads = jax.grad(lambda parts: nested.as_nested_tensor(parts).max().sum())
    assert [grad.tolist() for grad in grads([jnp.ones(1), jnp.arange(2.0)])] == [[1], [0, 1]]


@pytest.mark.parametrize("dense", [{}, {"id": [0, 1]}], ids=["alone", "beside an array"])
def test_a_nested_entry_passes_jit_but_not_vmap(dense):
    td = TensorDict({"x": ragged(1, 1), **dense}, [2])

    def write(td):
        td[0] = {"x": jnp.ones(3)}
        return td + 1

    out = jax.jit(write)(td)
    assert (out.batch_size, out["x"].tolist()) == ((2,), [[2, 2, 2], [2]])
    with pytest.raises(RuntimeError, match="to_padded_tensor"):
        jax.vmap(lambda row: row)(td)
    with pytest.raises(RuntimeError, match=r"'x'.*traced index"):
        jax.jit(lambda td, i: td[i])(td, 0)


def test_an_uneven_lazy_stack_passes_jit_and_grad_but_not_vmap():
    def member(*shape):
        return TensorDict(x=jnp.ones(shape), tag=str(shape), batch_size=shape[:1])

    stack = lazy_stack([member(2, 1), member(2, 3)])
    out = jax.jit(lambda td: td[::-1] * 2)(stack)
    assert [x.tolist() for x in out.get("x", as_list=True)] == [[[2] * 3] * 2, [[2]] * 2]
    assert out[0]["tag"] == "(2, 3)"
    grads = jax.grad(lambda td: (td * td).sum(reduce=True))(stack)
    assert grads[1]["x"].tolist() == [[2] * 3] * 2
    with pytest.raises(RuntimeError, match="to_padded_tensor"):
        jax.vmap(lambda row: row)(stack)


def test_a_layout_is_a_static_argument_and_gradients_flow_both_ways():
    td = TensorDict(a=jnp.ones((3, 2)), n={"b": jnp.full(3, 2.0)}, batch_size=[3])
    flat, layout = jax.jit(lambda td: td.pack())(td)
    assert layout == td.pack()[1]
    traces = []

    def loss(flat, layout):
        traces.append(1)
        return (layout.unpack(flat)["n", "b"] ** 2).sum()

    run = jax.jit(jax.grad(loss), static_argnums=1)
    assert [run(*td.pack()).tolist(), run(flat, layout).tolist()] == [[[0, 0, 4]] * 3] * 2
    assert len(traces) == 1
    assert jax.grad(lambda td: td.pack()[0][:, 1].sum())(td)["a"].tolist() == [[0, 1]] * 3
    assert jax.vmap(layout.unpack)(flat).batch_size == (3,)
