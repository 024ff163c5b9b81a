"""A small reinforcement learning kit that imports no framework, and runs on each of them.

A point on a plane is pushed by a Gaussian policy, and is rewarded for staying near the origin.
Each iteration adds a rollout to a ring buffer, and takes PPO steps on windows drawn from it. One
seed gives the same data on every backend. NumPy has no gradients, so there it only collects.

Usage: python rl.py [--backend NAME] [--iterations N] [--seed N]
"""

import argparse
from typing import Any, NamedTuple

from tensordict import Spec, TensorDict, func, fuse, random
from tensordict.backend import BackendError
from tensordict.typing import Array

ENVS, STEPS, CAPACITY = 32, 8, 20
WINDOWS, WINDOW, UPDATES = 64, 4, 4
END_CHANCE, NOISE = 0.1, 0.3
DISCOUNT, TRACE, CLIP, LEARNING_RATE = 0.9, 0.95, 0.2, 0.02
TARGET_RATE = 0.5

STEP = Spec(
    obs=(("features",), "float32"),
    action=(("actions",), "float32"),
    log_prob=((), "float32"),
    reward=((), "float32"),
    done=((), "bool"),
    next={"obs": (("features",), "float32")},
)


# A ring buffer.


class Buffer(NamedTuple):
    """The latest steps of several environments."""

    steps: TensorDict  # Its batch size is [envs, capacity].
    cursor: Array  # Where the next step goes.
    size: Array  # How many steps it has for each environment.


def new_buffer(spec: Spec, envs: int, capacity: int, **options: Any) -> Buffer:
    """Return an empty buffer. The options are those of `Spec.zeros`."""
    steps = fuse(spec.zeros([envs, capacity], **options))
    counts = Spec(cursor=((), "int32"), size=((), "int32"))
    zeros = counts.zeros([], backend=steps.backend, device=steps.device)
    return Buffer(steps, zeros["cursor"], zeros["size"])


def count_up(buffer: Buffer, count: int) -> Array:
    """Return the integers below `count`, on the device of the buffer. A tracer has none."""
    return buffer.steps.xp.arange(count, device=getattr(buffer.cursor, "device", None))


def add(buffer: Buffer, rollout: TensorDict) -> Buffer:
    """Write steps of batch size [envs, time] over the oldest. Use only the result afterwards."""
    capacity, count = buffer.steps.batch_size[1], rollout.batch_size[1]
    if count > capacity:
        raise ValueError(f"A buffer of capacity {capacity} cannot take {count} steps at once.")
    times = (buffer.cursor + count_up(buffer, count)) % capacity
    steps = buffer.steps.at[:, times].set(rollout, donate=True, strict=True)
    size = steps.xp.clip(buffer.size + count, None, capacity)
    return Buffer(steps, (buffer.cursor + count) % capacity, size)


def sample(key: Array, buffer: Buffer, count: int, length: int) -> TensorDict:
    """Return runs of consecutive steps, with batch size [count, length].

    No run passes from the newest step to the oldest, or into the next episode. After an episode's
    last step, that step repeats and "mask" is false. The buffer must have `length` steps.
    """
    xp, (envs, capacity) = buffer.steps.xp, buffer.steps.batch_size
    picks = random.randint(key, (count, 1), 0, (buffer.size - length + 1) * envs)
    first = buffer.cursor - buffer.size + picks // envs
    steps, offsets = buffer.steps.reshape(-1), count_up(buffer, length)

    def rows(offsets: Array) -> Array:
        return picks % envs * capacity + (first + offsets) % capacity

    last = xp.min(xp.where(steps["done"][rows(offsets)], offsets, length), axis=1, keepdims=True)
    return steps[rows(xp.minimum(offsets, last))].set("mask", offsets <= last)


# Advantages.


def advantages(steps: TensorDict) -> Array:
    """Return the generalised advantage estimates of steps whose last batch dimension is time."""
    xp = steps.xp

    def backwards(later: Array, step: TensorDict) -> tuple[Array, Array]:
        future = xp.where(step["done"], 0.0, step["next", "value"] + TRACE * later)
        advantage = step["reward"] + DISCOUNT * future - step["value"]
        return advantage, advantage

    after_the_last = xp.zeros_like(steps["reward"][..., 0])
    return func.scan(backwards, after_the_last, steps, dim=-1, reverse=True)[1]


# The agent.


def new_params(key: Array) -> TensorDict:
    """Return the weights of a linear policy, and of a quadratic value function."""
    policy, value = random.split(key)
    return TensorDict(
        policy=0.1 * random.normal(policy, (2, 2)), value=0.1 * random.normal(value, (2,))
    )


def log_prob(params: TensorDict, obs: Array, action: Array) -> Array:
    """Return the logarithm of an action's density, up to a constant."""
    return -0.5 * params.xp.sum(((action - obs @ params["policy"]) / NOISE) ** 2, axis=-1)


def value(params: TensorDict, obs: Array) -> Array:
    """Return the expected sum of discounted rewards."""
    return obs**2 @ params["value"]


def act(key: Array, params: TensorDict, obs: Array) -> TensorDict:
    """Draw an action for one observation."""
    action = obs @ params["policy"] + NOISE * random.normal(key, (2,))
    return TensorDict(obs=obs, action=action, log_prob=log_prob(params, obs, action))


def loss(params: TensorDict, target: TensorDict, batch: TensorDict) -> Array:
    """Return the clipped PPO objective plus the error of the value function.

    `target` is a moving average of the parameters, which gives the values of the next steps.
    """
    xp, values = batch.xp, value(params, batch["obs"])
    following = value(target, batch["next", "obs"])
    judged = batch.copy().update({"value": values, "next": {"value": following}}).detach()
    advantage = advantages(judged)
    error = values - (judged["value"] + advantage)
    advantage = (advantage - xp.mean(advantage)) / (xp.std(advantage) + 1e-6)
    ratio = xp.exp(log_prob(params, batch["obs"], batch["action"]) - batch["log_prob"])
    gain = xp.minimum(ratio * advantage, xp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
    return xp.mean(xp.where(batch["mask"], 0.5 * error**2 - gain, 0.0))


@func.jit
def improve(key: Array, params: TensorDict, target: TensorDict, buffer: Buffer) -> TensorDict:
    """Take one gradient step."""
    batch = sample(key, buffer, WINDOWS, WINDOW)
    return params - LEARNING_RATE * func.grad(loss)(params, target, batch)


# The environment.


def play(key: Array, params: TensorDict, obs: Array) -> tuple[Array, TensorDict]:
    """Take one step in one environment. Return what the agent sees next, and the step."""
    xp, (for_action, for_end, for_start) = params.xp, random.split(key, 3)
    step = act(for_action, params, obs)
    step["next", "obs"] = moved = obs + 0.5 * step["action"]
    step["reward"] = -xp.sum(moved**2)
    step["done"] = random.bernoulli(for_end, END_CHANCE)
    return xp.where(step["done"], random.normal(for_start, (2,)), moved), step


@func.jit
def collect(key: Array, params: TensorDict, obs: Array) -> tuple[Array, TensorDict]:
    """Play in all the environments. The rollout has batch size [envs, time]."""
    play_all = func.vmap(play, in_dims=(0, None, 0))
    keys = random.split(key, (len(obs), STEPS))
    obs, rollout = func.scan(lambda obs, keys: play_all(keys, params, obs), obs, keys, dim=1)
    STEP.check(rollout)
    return obs, rollout


def train(
    backend: str, iterations: int, seed: int = 0, updates: int = UPDATES
) -> tuple[TensorDict, Buffer, list[float]]:
    """Return the parameters, the buffer, and the mean reward of each iteration."""
    key, for_params, for_obs = random.split(random.key(seed, backend), 3)
    params, obs = new_params(for_params), random.normal(for_obs, (ENVS, 2))
    buffer = new_buffer(STEP, ENVS, CAPACITY, backend=backend, sizes={"features": 2, "actions": 2})
    target = fuse(params)
    add_in_place, rewards = func.jit(add, donate_argnums=0), []
    for iteration in range(iterations):
        for_rollout, *for_updates = random.split(random.fold_in(key, iteration), 1 + updates)
        obs, rollout = collect(for_rollout, params, obs)
        buffer = add_in_place(buffer, rollout)
        rewards.append(float(rollout.xp.mean(rollout["reward"])))
        for own in for_updates:
            params = improve(own, params, target, buffer)
            target.lerp_(params, TARGET_RATE)
    return params, buffer, rewards


def main() -> None:
    """Train on one backend, and print the first and the last reward."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--iterations", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.iterations < 1:
        parser.error("--iterations must be positive")
    try:
        start = TensorDict(x=random.uniform(random.key(0, options.backend)))
    except BackendError as error:
        parser.error(str(error))
    try:
        func.grad(lambda td: td["x"])(start)
        updates = UPDATES
    except BackendError as error:
        print(f"Collecting without training. {error}")
        updates = 0
    *_, rewards = train(options.backend, options.iterations, options.seed, updates)
    print(f"{options.backend}: mean reward {rewards[0]:.4f} -> {rewards[-1]:.4f}")


if __name__ == "__main__":
    main()
