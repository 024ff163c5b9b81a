"""One policy gradient iteration, uncompiled: a rollout, its advantages and four updates."""

import numpy as np
from frameworks import Array, Framework

from tensordict import TensorDict
from workloads.registry import Ways, workload

STEPS, ENVS, MINIBATCH = 8, 64, 128
NOISE, DISCOUNT, LEARNING_RATE = 0.3, 0.9, 0.05


def collect(policy: TensorDict, start: TensorDict, buffer: TensorDict) -> TensorDict:
    """Fill a buffer of batch size [time, env], whose entry "noise" is already drawn."""
    xp, position = buffer.xp, start["position"]
    for step in range(STEPS):
        action = position @ policy["weight"] + NOISE * buffer["noise"][step]
        following = position + 0.5 * action
        reward = -xp.sum(following**2, axis=-1)
        buffer[step] = {"position": position, "next": {"reward": reward}}
        position = following
    return buffer


def add_advantages(buffer: TensorDict) -> TensorDict:
    """Store how much better each discounted return is than the others of its time step."""
    xp, future = buffer.xp, 0.0
    for step in reversed(range(STEPS)):
        future = buffer["next", "reward"][step] + DISCOUNT * future
        buffer[step] = {"advantage": (future - xp.mean(future)) / (xp.std(future) + 1e-6)}
    return buffer


def rollout(policy: TensorDict, start: TensorDict, buffer: TensorDict) -> TensorDict:
    """Collect experience and judge it."""
    return add_advantages(collect(policy, start, buffer))


def improve(policy: TensorDict, batch: TensorDict) -> TensorDict:
    """Take one policy gradient step."""
    score = batch["advantage"][:, None] * batch["noise"] / NOISE
    gradient = TensorDict(weight=batch["position"].T @ score / len(batch))
    return policy + LEARNING_RATE * gradient


@workload("loop")
def rl_iteration(fw: Framework) -> Ways:
    rng, size = np.random.default_rng(0), (STEPS, ENVS)
    if not hasattr(TensorDict, "xp"):  # The one thing here that the peer lacks.
        from array_api_compat import torch as xp

        TensorDict.xp = xp

    def normal(*shape: int) -> Array:
        return fw.array(rng.standard_normal(shape, dtype=np.float32))

    policy = TensorDict(weight=normal(2, 2) * 0.1)
    start = TensorDict(position=normal(size[1], 2), batch_size=size[1:])
    entries = {"position": normal(*size, 2), "noise": normal(*size, 2), "advantage": normal(*size)}
    buffer = TensorDict({**entries, "next": {"reward": normal(*size)}}, size)
    order = rng.permutation(size[0] * size[1]).reshape(-1, MINIBATCH)
    minibatches = [fw.array(rows) for rows in order]

    def iteration() -> TensorDict:
        rows, improved = rollout(policy, start, buffer).reshape(-1), policy
        for index in minibatches:
            improved = improve(improved, rows[index])
        return improved

    return Ways(iteration)
