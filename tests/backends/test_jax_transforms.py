"""Containers under JAX's transforms."""

import numpy as np
import pytest

from tensordict import MetaData, TensorDict, UnbatchedTensor, cat, pad, pad_sequence, stack

jax = pytest.importorskip("jax")
jnp = jax.numpy


def entry(td, key):
    """Return non-tensor data as an entry. A record's own `get` gives the value."""
    return TensorDict.get(td, key)


def rollout(make, shape=(2, 3), **options):
    count = int(np.prod(shape))
    obs = jnp.arange(count * 4.0).reshape(*shape, 4)
    reward = jnp.arange(count * 1.0).reshape(shape)
    return make({"obs": obs, "next": {"reward": reward}, "task": "reach"}, shape, **options)


def test_leaves_come_with_key_paths_in_sorted_order(make):
    pairs, _ = jax.tree_util.tree_flatten_with_path(rollout(make))
    assert [jax.tree_util.keystr(path) for path, _ in pairs] == ["['next']['reward']", "['obs']"]


def test_jit_keeps_batch_size_names_and_constants(make):
    td = rollout(make, names=["env", "time"])
    seen = []

    @jax.jit
    def double(td):
        seen.append((td.batch_size, td.names, entry(td, "task").data, td["next"].batch_size))
        return td * 2

    out = double(td)
    assert seen == [((2, 3), ["env", "time"], "reach", (2, 3))]
    assert type(out) is type(td)
    assert (out.batch_size, out.names, entry(out, "task").data) == (
        (2, 3),
        ["env", "time"],
        "reach",
    )
    assert out["next"].names == ["env", "time"]
    assert out["next", "reward"].tolist() == [[0, 2, 4], [6, 8, 10]]


def test_numpy_leaves_are_traced(make):
    out = jax.jit(lambda td: td + 1)(make({"x": np.zeros(3, np.float32)}, [3]))
    assert (out.backend, out["x"].tolist()) == ("jax", [1, 1, 1])


def test_the_same_shapes_never_retrace_whatever_the_key_order(make):
    traces = []
    run = jax.jit(lambda td: traces.append(1) or td["a"] - td["b"])
    a, b = jnp.full(3, 5.0), jnp.ones(3)
    results = [
        run(make({"a": a, "b": b, "cfg": {"sizes": MetaData([1, 2])}}, [3])),
        run(make({"cfg": {"sizes": MetaData([1, 2])}, "b": b, "a": a}, [3])),
        run(make({"b": b, "a": a, "cfg": {"sizes": MetaData([1, 2])}}, [3], backend="jax")),
    ]
    assert [result.tolist() for result in results] == [[4, 4, 4]] * 3
    assert len(traces) == 1


def test_another_batch_size_over_the_same_arrays_retraces(make):
    run = jax.jit(lambda td: td.sum("feature"))
    x = jnp.ones((2, 3))
    assert run(make({"x": x}, [2]))["x"].shape == (2,)
    assert run(make({"x": x}, [2, 3]))["x"].shape == (2, 3)


def test_constants_that_compare_equal_are_told_apart(make):
    identity = jax.jit(lambda td: td)
    for value in (1, True, 1.0):
        out = identity(make({"x": jnp.ones(2)}, [2]).set_non_tensor("flag", value))
        assert type(entry(out, "flag").data) is type(value)


def test_a_mutated_constant_is_seen_and_results_do_not_share_it(make):
    identity = jax.jit(lambda td: td)
    sizes = [1]
    td = make({"x": jnp.ones(2)}, [2]).set_non_tensor("sizes", sizes)
    entry(identity(td), "sizes").data.append("spoilt")
    assert entry(identity(td), "sizes").data == [1]
    sizes.append(2)
    assert entry(identity(td), "sizes").data == [1, 2]


@pytest.mark.parametrize(("axis", "inside"), [(0, (3,)), (1, (2,))])
def test_vmap_over_any_axis(make, axis, inside):
    td, seen = rollout(make), []

    def total(row):
        seen.append((row.batch_size, row["next"].batch_size, entry(row, "task").batch_size))
        return row.set("total", row["obs"].sum(-1))

    out = jax.vmap(total, in_axes=axis, out_axes=axis)(td)
    assert seen == [(inside, inside, inside)]
    assert (out.batch_size, entry(out, "task").data) == ((2, 3), "reach")
    assert out["total"].tolist() == td["obs"].sum(-1).tolist()


def test_nested_vmap_reaches_single_elements(make):
    seen = []
    out = jax.vmap(jax.vmap(lambda e: seen.append(e.batch_size) or e.unsqueeze(0)))(rollout(make))
    assert (seen, out.batch_size) == ([()], (2, 3, 1))


def test_vmap_takes_a_container_of_axes(make):
    td = rollout(make, names=["env", "time"])
    axes = jax.tree.map(lambda _: 1, td)
    assert jax.vmap(lambda column: column["obs"], in_axes=(axes,))(td).shape == (3, 2, 4)


@pytest.mark.parametrize(
    ("shape", "axis", "inside"),
    [((2, 3), 0, ["time"]), ((2, 3), 1, ["env"]), ((3, 3), 0, [None]), ((3, 3), 1, [None])],
)
def test_vmap_drops_a_name_sooner_than_misplace_it(make, shape, axis, inside):
    seen = []
    td = rollout(make, shape, names=["env", "time"])
    out = jax.vmap(lambda row: seen.append(row.names) or row, in_axes=axis)(td)
    assert seen == [inside]
    assert out.names == out["next"].names == [None, *inside]


def test_a_nested_container_without_arrays_follows_the_batch(make):
    td = make({"x": jnp.ones((2, 3)), "info": {"task": "reach"}, "bare": {}}, [2, 3])
    out = jax.vmap(lambda row: row.unsqueeze(0))(td)
    assert out["info"].batch_size == out["bare"].batch_size == (2, 1, 3)


def test_a_root_without_arrays_keeps_its_batch_size(make):
    assert jax.jit(lambda td: td)(make({"task": "reach"}, [4])).batch_size == (4,)


def test_a_nested_container_keeps_its_longer_batch(make):
    td = make({"x": jnp.ones(2), "agents": make({"y": jnp.ones((2, 5, 1))}, [2, 5])}, [2])
    seen = []
    out = jax.vmap(lambda row: seen.append(row["agents"].batch_size) or row)(td)
    assert (seen, out["agents"].batch_size) == ([(5,)], (2, 5))


def test_grad_and_jacobian(make):
    params = make({"w": jnp.array([1.0, 2.0]), "b": {"c": jnp.array([3.0, 4.0])}}, [2])
    grads = jax.grad(lambda p: (p * p).sum(reduce=True))(params)
    assert (grads.batch_size, grads["w"].tolist(), grads["b", "c"].tolist()) == (
        (2,),
        [2, 4],
        [6, 8],
    )
    for jacobian in (jax.jacrev, jax.jacfwd):
        out = jacobian(lambda p: (p["w"] * p["b", "c"])[:1])(params)
        assert (out.batch_size, out["w"].tolist()) == ((1, 2), [[3, 0]])


def test_scan_with_containers_as_carry_and_xs(make):
    seen = []

    def step(carry, row):
        seen.append((carry.batch_size, row.batch_size))
        carry = carry + row
        return carry, carry

    xs = rollout(make)
    last, history = jax.lax.scan(step, xs[0] * 0, xs)
    assert seen == [((3,), (3,))]
    assert (last.batch_size, history.batch_size) == ((3,), (2, 3))
    assert history["next", "reward"].tolist() == [[0, 1, 2], [3, 5, 7]]


def test_while_loop_writes_rows_at_a_traced_index(make):
    def body(state):
        row, buffer = state
        buffer[row] = {"x": row * 10.0, "task": "reach"}
        return row + 1, buffer

    start = make({"x": jnp.zeros(3), "task": "reach"}, [3])
    _, out = jax.lax.while_loop(lambda state: state[0] < 3, body, (0, start))
    assert (out["x"].tolist(), start["x"].tolist()) == ([0, 10, 20], [0, 0, 0])


def test_cond_returns_containers_built_in_either_order(make):
    def choose(flag):
        x = jnp.ones(2)
        return jax.lax.cond(
            flag, lambda: make({"a": x, "b": x * 2}, [2]), lambda: make({"b": x, "a": x * 3}, [2])
        )

    assert [jax.jit(choose)(flag)["a"].tolist() for flag in (True, False)] == [[1, 1], [3, 3]]


def test_eval_shape(make):
    out = jax.eval_shape(lambda td: td.reshape(-1), rollout(make))
    assert (out.batch_size, out["obs"].shape) == ((6,), (6, 4))
    assert "batch_size=[6]" in repr(out)


def test_tree_map_follows_the_leaves(make):
    td = rollout(make)
    assert jax.tree.map(lambda x: x[0], td).batch_size == (3,)
    assert jax.tree.map(lambda *xs: jnp.stack(xs), td, td, td, td).batch_size == (4, 2, 3)
    assert jax.tree.map(jnp.sum, td).batch_size == ()


def test_reduced_leaves_keep_the_structure(make_dense):
    td = rollout(make_dense)
    sums = jax.tree.map(jnp.sum, td)
    scaled = jax.tree.map(lambda x, total: x / total, td, sums)
    assert scaled.batch_size == (2, 3)
    assert float(scaled["obs"].sum()) == pytest.approx(1)


ROWS = np.array([1, 0])
METHODS = {
    "int": lambda td, i: td[i],
    "int and array apart": lambda td, i: td.unsqueeze(2)[i, :, ROWS * 0],
    "array": lambda td, i: td[jnp.stack([i, i - 2])],
    "list": lambda td, i: td[[i, i - 1]],
    "slices": lambda td, i: td[::-1, 1:],
    "concrete mask": lambda td, i: td[np.array([True, False])],
    "gather": lambda td, i: td.gather(1, jnp.zeros((2, 1), int) + i),
    "where": lambda td, i: td.where(td["next", "reward"] > i, 0.0),
    "shapes": lambda td, i: td.permute(1, 0).reshape(6).expand(2, 6).squeeze(),
    "joins": lambda td, i: cat([stack(td.unbind(0)), *td.split(1)]),
    "at": lambda td, i: td.at[i].set(td[0]).at[i, 1].add(1.0),
    "write through a view": lambda td, i: (td[1].copy_(td[0]), td[:, 0].mul_(i), td)[2],
    "new key": lambda td, i: td.__setitem__(i, {"flag": jnp.ones(3, bool)}) or td,
    "update": lambda td, i: td.update_(td + i).set("host", np.ones((2, 3), np.float32)),
    "reductions": lambda td, i: td.mean(1).to("float16").clone(),
    "pad": lambda td, i: pad(td, [0, 1], 7),
    "pad_sequence": lambda td, i: pad_sequence([td[0, :1], td[1]], return_mask=True),
}


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_methods_give_the_same_on_tracers(make, method):
    traced, eager = jax.jit(method)(rollout(make), 1), method(rollout(make), 1)
    assert traced.batch_size == eager.batch_size
    assert traced.to_dict(convert_tensors=True) == eager.to_dict(convert_tensors=True)


def test_gradients_flow_through_padding(make):
    def loss(x):
        return (pad_sequence([make({"x": x[:1]}, []), make({"x": x}, [])])["x"] ** 2).sum()

    assert jax.grad(loss)(jnp.array([1.0, 2.0])).tolist() == [4, 4]


def test_detach_stops_gradients(make):
    grads = jax.grad(lambda td: (td * td.detach()).sum(reduce=True))(make({"x": jnp.ones(1)}, []))
    assert grads["x"].tolist() == [1]


def test_a_traced_mask_says_what_to_do(make):
    with pytest.raises(RuntimeError, match="where"):
        jax.jit(lambda td: td[td["next", "reward"] > 0])(rollout(make))


def test_per_row_strings_pass_jit_but_not_vmap_or_a_traced_index(make):
    td = make({"x": jnp.arange(2), "n": {"tag": ["a", "b"]}}, [2])
    assert jax.jit(lambda td: td[::-1])(td)["n", "tag"] == ["b", "a"]
    with pytest.raises(RuntimeError, match=r"\('n', 'tag'\).*Exclude"):
        jax.vmap(lambda row: row)(td)
    with pytest.raises(RuntimeError, match=r"\('n', 'tag'\).*Exclude"):
        jax.jit(lambda td, i: td[i])(td, 0)


def test_an_unbatched_array_passes_jit_and_grad_but_not_vmap(make):
    td = make({"x": jnp.ones(2), "table": UnbatchedTensor(jnp.arange(2.0))}, [2])
    out = jax.jit(lambda td: td[0] * 2)(td)
    assert (out.batch_size, out["table"].data.tolist()) == ((), [0, 2])
    assert jax.grad(lambda td: td["table"].data.sum())(td)["table"].data.tolist() == [1, 1]
    with pytest.raises(RuntimeError, match=r"'table'.*separate argument"):
        jax.vmap(lambda row: row)(td)


def test_optax_trains_a_container_of_parameters(make):
    optax = pytest.importorskip("optax")
    params = make({"w": jnp.zeros(2), "head": {"b": jnp.zeros(())}}, [])
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1, weight_decay=1e-6))
    state = optimizer.init(params)

    @jax.jit
    def step(params, state):
        grads = jax.grad(lambda p: ((p - 3) ** 2).sum(reduce=True))(params)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    for _ in range(200):
        params, state = step(params, state)
    assert [*params["w"].tolist(), float(params["head", "b"])] == pytest.approx([3] * 3, abs=0.02)


def test_prng_keys_and_bfloat16_are_entries(make):
    keys = jax.random.split(jax.random.key(0), 4)
    td = make({"key": keys, "x": jnp.arange(4, dtype=jnp.bfloat16)}, [4])
    moved = cat([td[2:], td[[0, 1]]]).reshape(2, 2).transpose(0, 1).clone()
    moved[0, 0] = td[1]
    moved = stack(moved.where(np.array([True, False]), moved[::-1]).unbind(0))
    assert moved["x"].dtype == jnp.bfloat16
    assert moved["x"].tolist() == [[1, 0], [1, 0]]
    assert bool((moved["key"] == keys[np.array([[1, 0], [1, 0]])]).all())
    draws = jax.vmap(lambda row: jax.random.uniform(row["key"]))(td)
    assert draws.tolist() == jax.vmap(jax.random.uniform)(keys).tolist()
    buffer = TensorDict(batch_size=[2])
    buffer[1] = td[3]
    assert bool(buffer["key"][1] == keys[3])
    assert ("each key<fry>[]" if hasattr(td, "stack_dim") else "key<fry>[4]") in repr(td)
    with pytest.raises(RuntimeError, match=r"'key'.*key_data"):
        td.to_backend("numpy")


def test_donation_reuses_the_buffer(make_dense):
    buffer = make_dense({"x": jnp.zeros((1000, 4)), "tag": [None] * 1000}, [1000])
    old = buffer["x"]
    address = old.unsafe_buffer_pointer()
    rows = make_dense({"x": jnp.ones((2, 4)), "tag": ["a", "b"]}, [2])
    assert buffer.at[np.array([5, 7])].set(rows, donate=True) is buffer
    buffer.at[8:10].add(rows, donate=True)
    assert old.is_deleted()
    assert buffer["x"].unsafe_buffer_pointer() == address
    assert buffer["x"][:10, 0].tolist() == [0, 0, 0, 0, 0, 1, 0, 1, 1, 1]
    assert buffer["tag"][5:9] == ["a", None, "b", None]


def test_donation_copes_with_one_array_under_two_keys(make):
    zeros = jnp.zeros(3)
    buffer = make({"a": zeros, "b": zeros}, [3])
    buffer.at[0].set({"a": 1.0, "b": 2.0}, donate=True)
    assert (buffer["a"].tolist(), buffer["b"].tolist()) == ([1, 0, 0], [2, 0, 0])


def test_donation_keeps_an_array_that_another_entry_still_holds(make):
    zeros = jnp.zeros(3)
    buffer = make({"a": zeros, "b": zeros}, [3])
    buffer.at[0].set({"a": 1.0}, donate=True)
    assert (buffer["a"].tolist(), buffer["b"].tolist()) == ([1, 0, 0], [0, 0, 0])


def test_a_plain_write_leaves_the_old_array_alone(make):
    td = make({"x": jnp.zeros(3)}, [3])
    old, copy = td["x"], td.copy()
    td[0] = 1
    assert old.tolist() == copy["x"].tolist() == [0, 0, 0]


def test_a_subclass_is_registered_and_kept():
    class Batch(TensorDict):
        pass

    assert type(jax.jit(lambda td: td[0])(Batch(x=jnp.ones(2), batch_size=[2]))) is Batch


def test_writing_rows_of_a_container_that_is_held_twice():
    x, row = jnp.zeros(3), TensorDict(x=jnp.ones(()))

    def write(index):
        inner = TensorDict(x=x, batch_size=[3])
        td = TensorDict(a=inner, b=inner, batch_size=[3])
        td[index] = TensorDict(a=row, b=row)
        return td["a", "x"]

    assert jax.jit(write)(1).tolist() == [0, 1, 0]


def test_writing_rows_of_objects_that_a_tree_map_made():
    td = TensorDict(x=np.arange(4).reshape(2, 2), batch_size=[2])
    td = jax.tree.map(lambda x: x.astype(object), td)
    td[[0]] = td[[1]]
    assert td["x"].tolist() == [[2, 3], [2, 3]]
