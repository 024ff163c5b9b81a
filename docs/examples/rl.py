"""A small reinforcement learning kit that imports no array framework, and runs on any backend.

A Gaussian policy pushes a point on a plane, and is rewarded for keeping it near the origin. Each
iteration adds a rollout to a ring buffer, and then takes PPO steps on windows of consecutive steps
from that buffer. The same seed produces the same data on every backend. NumPy has no gradients, so
on NumPy the program collects data but does not train.

Usage: python rl.py [--backend NAME] [--iterations N] [--seed N]
"""

import argparse
from typing import Any, NamedTuple

from tensordict import Spec, TensorDict, func, fuse, random
from tensordict.backend import BackendError
from tensordict.typing import Array

ENVS = 32  # Environments that run in parallel.
STEPS = 8  # Steps in one rollout.
CAPACITY = 20  # Steps that the buffer holds for each environment.
WINDOWS = 64  # Windows in one training batch.
WINDOW = 4  # Steps in one window.
UPDATES = 4  # Gradient steps after each rollout.
END_CHANCE = 0.1  # The probability that an episode ends at a step.
NOISE = 0.3  # The standard deviation of the policy.
DISCOUNT = 0.9
TRACE = 0.95  # The lambda of generalised advantage estimation.
CLIP = 0.2  # How far PPO lets a probability ratio move from 1.
LEARNING_RATE = 0.02
TARGET_RATE = 0.5  # How far the target network moves towards the parameters in one update.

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
    cursor: Array  # The position in time at which the next step is written.
    size: Array  # The number of steps stored for each environment.


def new_buffer(spec: Spec, envs: int, capacity: int, **options: Any) -> Buffer:
    """Return an empty buffer. The options are passed to `Spec.zeros`."""
    steps = fuse(spec.zeros([envs, capacity], **options))
    counts = Spec(cursor=((), "int32"), size=((), "int32"))
    zeros = counts.zeros([], backend=steps.backend, device=steps.device)
    return Buffer(steps, zeros["cursor"], zeros["size"])


def count_up(buffer: Buffer, count: int) -> Array:
    """Return the integers from 0 to `count - 1`, on the device of the buffer."""
    device = getattr(buffer.cursor, "device", None)  # A traced array has no device.
    return buffer.steps.xp.arange(count, device=device)


def add(buffer: Buffer, rollout: TensorDict) -> Buffer:
    """Overwrite the oldest steps with a rollout of batch size [envs, time].

    This reuses the memory of `buffer`, so use only the returned buffer afterwards.
    """
    capacity = buffer.steps.batch_size[1]
    count = rollout.batch_size[1]
    if count > capacity:
        raise ValueError(f"A buffer of capacity {capacity} cannot hold a rollout of {count} steps.")
    times = (buffer.cursor + count_up(buffer, count)) % capacity
    steps = buffer.steps.at[:, times].set(rollout, donate=True, strict=True)
    size = steps.xp.clip(buffer.size + count, None, capacity)
    return Buffer(steps, (buffer.cursor + count) % capacity, size)


def sample(key: Array, buffer: Buffer, count: int, length: int) -> TensorDict:
    """Return `count` windows of consecutive steps, with batch size [count, length].

    A window never wraps from the newest step to the oldest. If an episode ends inside a window,
    its last step is repeated to fill the window, and "mask" is false for the repeats. The buffer
    must hold at least `length` steps.
    """
    xp = buffer.steps.xp
    envs, capacity = buffer.steps.batch_size
    # One random number selects both the environment and the start of a window.
    picks = random.randint(key, (count, 1), 0, (buffer.size - length + 1) * envs)
    start = buffer.cursor - buffer.size + picks // envs
    flat_steps = buffer.steps.reshape(-1)
    offsets = count_up(buffer, length)

    def flat_rows(offsets: Array) -> Array:
        return picks % envs * capacity + (start + offsets) % capacity

    is_done = flat_steps["done"][flat_rows(offsets)]
    last_offset = xp.min(xp.where(is_done, offsets, length), axis=1, keepdims=True)
    windows = flat_steps[flat_rows(xp.minimum(offsets, last_offset))]
    return windows.set("mask", offsets <= last_offset)


# Advantages.


def advantages(steps: TensorDict) -> Array:
    """Return the generalised advantage estimates of steps whose last batch dimension is time."""
    xp = steps.xp

    def step_back(next_advantage: Array, step: TensorDict) -> tuple[Array, Array]:
        future = xp.where(step["done"], 0.0, step["next", "value"] + TRACE * next_advantage)
        advantage = step["reward"] + DISCOUNT * future - step["value"]
        return advantage, advantage

    zeros = xp.zeros_like(steps["reward"][..., 0])
    _, estimates = func.scan(step_back, zeros, steps, dim=-1, reverse=True)
    return estimates


# The agent.


def new_params(key: Array) -> TensorDict:
    """Return the weights of a linear policy, and of a quadratic value function."""
    policy_key, value_key = random.split(key)
    return TensorDict(
        policy=0.1 * random.normal(policy_key, (2, 2)),
        value=0.1 * random.normal(value_key, (2,)),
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

    `target` is a moving average of the parameters, used to estimate the next steps' values.
    """
    xp = batch.xp
    values = value(params, batch["obs"])
    next_values = value(target, batch["next", "obs"])
    with_values = batch.copy().update({"value": values, "next": {"value": next_values}}).detach()
    advantage = advantages(with_values)
    error = values - (with_values["value"] + advantage)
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
    """Take one step in one environment. Return the next observation, and the step's data."""
    xp = params.xp
    action_key, end_key, reset_key = random.split(key, 3)
    step = act(action_key, params, obs)
    moved = obs + 0.5 * step["action"]
    step["next", "obs"] = moved
    step["reward"] = -xp.sum(moved**2)
    step["done"] = random.bernoulli(end_key, END_CHANCE)
    next_obs = xp.where(step["done"], random.normal(reset_key, (2,)), moved)
    return next_obs, step


@func.jit
def collect(key: Array, params: TensorDict, obs: Array) -> tuple[Array, TensorDict]:
    """Run all environments. Return the last observations, and a rollout of [envs, time] steps."""
    play_all = func.vmap(play, in_dims=(0, None, 0))
    keys = random.split(key, (len(obs), STEPS))
    obs, rollout = func.scan(lambda obs, keys: play_all(keys, params, obs), obs, keys, dim=1)
    STEP.check(rollout)
    return obs, rollout


def train(
    backend: str, iterations: int, seed: int = 0, updates: int = UPDATES
) -> tuple[TensorDict, Buffer, list[float]]:
    """Return the parameters, the buffer, and the mean reward of each iteration."""
    key, params_key, obs_key = random.split(random.key(seed, backend), 3)
    params = new_params(params_key)
    obs = random.normal(obs_key, (ENVS, 2))
    buffer = new_buffer(STEP, ENVS, CAPACITY, backend=backend, sizes={"features": 2, "actions": 2})
    target = fuse(params)
    add_in_place = func.jit(add, donate_argnums=0)
    rewards = []
    for iteration in range(iterations):
        rollout_key, *update_keys = random.split(random.fold_in(key, iteration), 1 + updates)
        obs, rollout = collect(rollout_key, params, obs)
        buffer = add_in_place(buffer, rollout)
        rewards.append(float(rollout.xp.mean(rollout["reward"])))
        for update_key in update_keys:
            params = improve(update_key, params, target, buffer)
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
    try:  # Is the backend installed?
        probe = TensorDict(x=random.uniform(random.key(0, options.backend)))
    except BackendError as error:
        parser.error(str(error))
    try:  # Does it have gradients?
        func.grad(lambda td: td["x"])(probe)
        updates = UPDATES
    except BackendError as error:
        print(f"Collecting without training. {error}")
        updates = 0
    *_, rewards = train(options.backend, options.iterations, options.seed, updates)
    print(f"{options.backend}: mean reward {rewards[0]:.4f} -> {rewards[-1]:.4f}")


if __name__ == "__main__":
    main()
