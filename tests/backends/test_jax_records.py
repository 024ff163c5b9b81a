"""Typed records that are built and read under JAX's transforms."""

import pytest

from tensordict import TensorClass, TypedTensorDict, lazy_stack, tensorclass

jax = pytest.importorskip("jax")
jnp = jax.numpy


@tensorclass(frozen=True)
class Pose:
    q: jax.Array
    unit: str = "m"


class Step(TensorClass):
    pose: Pose
    reward: jax.Array
    bonus: jax.Array | None = None
    horizon: int = 5

    def __post_init__(self):
        self.reward = self.reward * 10


class State(TypedTensorDict):
    x: jax.Array
    scale: float = 2.0


class Cast(TensorClass, autocast=True):
    x: jax.Array


def step(x):
    return Step(Pose(x + 1, batch_size=x.shape), reward=x, batch_size=x.shape)


def test_jit_builds_a_record_and_runs_post_init_once():
    out = jax.jit(lambda s: s)(jax.jit(step)(jnp.arange(2.0)))
    assert (type(out), type(out.pose), out.batch_size) == (Step, Pose, (2,))
    assert (out.reward.tolist(), out.bonus, out.horizon, out.pose.unit) == ([0, 10], None, 5, "m")


def test_jit_reads_fields_and_retraces_only_for_another_structure():
    traces = []

    @jax.jit
    def total(s):
        traces.append(1)
        return s.pose.q * s.horizon + (0 if s.bonus is None else s.bonus)

    x = jnp.arange(2.0)
    records = [step(x), step(x + 1), step(x).replace(bonus=x), step(x).replace(horizon=1)]
    assert [total(s).tolist() for s in records] == [[5, 10], [10, 15], [5, 11], [1, 2]]
    assert len(traces) == 3


def test_vmap_grad_and_scan_keep_the_class():
    poses = jax.vmap(Pose)(jnp.arange(3.0))
    assert (type(poses), poses.batch_size, poses.unit) == (Pose, (3,), "m")
    grads = jax.grad(lambda p: (p.q**2).sum())(poses)
    assert (type(grads), grads.q.tolist()) == (Pose, [0, 2, 4])
    last, history = jax.lax.scan(lambda c, p: (c.replace(q=c.q + p.q), c), poses[0], poses)
    assert (type(last), float(last.q), history.q.tolist()) == (Pose, 3, [0, 0, 1])


def test_a_typed_tensordict_keeps_its_other_keys():
    out = jax.jit(lambda s: s.set("y", s.x * s.scale))(State(x=jnp.ones(2), batch_size=[2]))
    assert (type(out), out["y"].tolist()) == (State, [2, 2])


def test_a_lazy_stack_of_records_passes_jit_and_vmap():
    stack = lazy_stack([step(jnp.arange(2.0)), step(jnp.ones(2))])
    out = jax.jit(lambda s: s * 2)(stack)
    assert (type(out), out.pose.q.tolist()) == (type(stack), [[2, 4], [4, 4]])
    assert jax.vmap(lambda s: s.reward.sum())(stack).tolist() == [10, 20]


def test_autocast_makes_jax_arrays_and_leaves_tracers():
    assert isinstance(Cast([1, 2]).x, jax.Array)
    assert jax.jit(Cast)(jnp.ones(2)).x.tolist() == [1, 1]


def test_a_dict_field_can_be_passed_to_a_transform():
    class Sample(TensorClass):
        parts: dict

    parts = Sample(parts={"y": jnp.ones(2)}, batch_size=[2]).parts
    assert jax.jit(lambda given: given["y"] + 1)(parts).tolist() == [2, 2]
