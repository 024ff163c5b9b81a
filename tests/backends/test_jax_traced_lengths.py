"""Nested tensors whose lengths are data, under JAX's transforms."""

import numpy as np
import pytest
from traced_lengths import (
    OFFSETS,
    WITH_EMPTY_ROWS,
    assert_same,
    buffer_for,
    loss,
    on_any_rows,
    on_filled_rows,
)

from tensordict import TensorDict, func, nested, set_device_checks

jax = pytest.importorskip("jax")
jnp = jax.numpy


def arrays_for(offsets):
    return jnp.asarray(buffer_for(offsets)), jnp.asarray(offsets)


def static(offsets):
    return nested.from_offsets(*arrays_for(offsets)).with_static_lengths()


@pytest.mark.parametrize(
    ("function", "cases"),
    [(on_any_rows, OFFSETS[2:] + WITH_EMPTY_ROWS), (on_filled_rows, OFFSETS)],
    ids=["any rows", "filled rows"],
)
def test_one_compilation_serves_all_lengths(function, cases):
    traces = []
    run = jax.jit(lambda *arrays: traces.append(1) or function(nested.from_offsets(*arrays)))
    for offsets in cases:
        expected = function(static(offsets).to_backend("numpy"))
        assert_same(run(*arrays_for(offsets)), jax.tree.map(jnp.asarray, expected))
    assert len(traces) == 1


def test_spare_rows_and_empty_parts_leave_gradients_finite():
    def of_arrays(values, weights, offsets):
        return loss(nested.from_offsets(values, offsets), weights)

    traced, weights = jax.jit(jax.grad(of_arrays, (0, 1))), jnp.ones((2, 2))
    for offsets in WITH_EMPTY_ROWS[1:2]:
        values, bounds = arrays_for(offsets)
        known = jax.jit(jax.grad(lambda *args, rows=offsets: of_arrays(*args, rows), (0, 1)))
        found = list(traced(values, weights, bounds))
        assert all(np.isfinite(grad).all() and grad.any() for grad in found)
        assert_same(found, list(known(values, weights)))


def test_a_container_with_a_capacity_goes_in_and_out_of_one_compiled_function():
    traces = []

    @jax.jit
    def step(td):
        traces.append(1)
        return td.set("x", td["x"] + td["y"])

    for rows in ([[1, 2], [3]], [[], [4, 5, 6, 7]]):
        x = nested.nested_tensor(rows).with_capacity(4)
        td = TensorDict(x=x, y=x * 2, batch_size=[2]).to_backend("jax")
        assert step(step(td))["x"].tolist() == [[5 * n for n in row] for row in rows]
    assert len(traces) == 1


def test_empty_parts_get_the_identity_of_a_traced_reduction():
    def extremes(nt):
        return [nt.max(), nt.min(), nt.argmax()]

    found = jax.jit(extremes)(nested.from_offsets(jnp.array([1.0, 2]), [0, 0, 2]))
    assert [x.tolist() for x in found] == [[-np.inf, 2], [np.inf, 1], [-1, 1]]


def test_vmap_scan_and_grad():
    values, offsets = jnp.arange(8.0).reshape(2, 4), jnp.array([[0, 1, 4], [0, 3, 3]])
    sums = jax.vmap(lambda *arrays: nested.from_offsets(*arrays).sum())(values, offsets)
    assert sums.tolist() == [[0, 6], [15, 0]]
    nt = nested.from_offsets(values[1], offsets[0]).with_capacity(6)
    doubled, _ = jax.lax.scan(lambda carry, _: (carry * 2, None), nt, length=2)
    assert doubled.tolist() == [[16], [20, 24, 28]]
    grad = func.grad(lambda nt: (nt * nt).sum().sum())
    assert grad(nt).tolist() == func.jit(grad)(nt).tolist() == [[8], [10, 12, 14]]


FAILURES = {
    "longer than length=2": lambda nt: nt.to_padded_tensor(0, length=2),
    "Index 1 is out of range": lambda nt: nt[:, 1],
    "different lengths": lambda nt: (nt + nt[:, 1:]).sum(),
    "must never fall": lambda nt: nested.from_offsets(nt.values(), nt.offsets()[::-1]).sum(),
}


@pytest.mark.parametrize("message", FAILURES)
def test_lengths_that_do_not_fit_fail_when_the_function_runs(message):
    nt = nested.from_offsets(jnp.arange(4.0), [0, 1, 4])
    with pytest.raises((RuntimeError, ValueError), match=message):
        jax.jit(FAILURES[message])(nt).block_until_ready()
    with set_device_checks(False):
        assert "callback" not in str(jax.make_jaxpr(lambda nt: FAILURES[message](nt))(nt))


def written(nt):
    nt[:, 0] = 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda nt: nt[0], "with_static_lengths"),
        (lambda nt: nt[1:].sum(), "with_static_lengths"),
        (lambda nt: nt.to_padded_tensor(0), "Pass the length"),
        (lambda nt: TensorDict(x=nt, batch_size=[2]).mean(reduce=True), "own methods"),
        (written, "nested.where"),
    ],
)
def test_what_needs_the_lengths_says_so(function, message):
    with pytest.raises(RuntimeError, match=message):
        jax.jit(function)(nested.from_offsets(jnp.arange(4.0), [0, 1, 4]))


def test_a_result_can_be_donated_without_its_source():
    nt = nested.from_offsets(jnp.ones(3), [0, 1, 3])
    double = jax.jit(lambda tree: [x * 2 for x in tree], donate_argnums=0)
    assert double([nt + 1, nt * 3])[1].tolist() == [[6], [6, 6]]
    assert jax.jit(lambda other: nt[other > 0].sum())(nt).tolist() == [1, 2]


def test_a_donated_write_reuses_the_buffer_unless_another_key_has_it():
    nt = nested.nested_tensor([jnp.zeros(2), jnp.zeros(3)])
    td = TensorDict(x=nt, same=nt, batch_size=[2])
    td.at[0].set({"x": jnp.ones(2)}, donate=True)
    old = td["x"].values()
    td.at[1].set({"x": jnp.ones(3)}, donate=True)
    assert old.is_deleted()
    assert (td["x"].tolist(), td["same"].tolist()) == ([[1] * 2, [1] * 3], [[0] * 2, [0] * 3])
