"""Train a policy with one piece of code on NumPy, under `torch.compile` and under `jax.jit`.

A point on a plane is pushed by a linear Gaussian policy, and is rewarded for staying near the
origin. Each iteration rolls out into a preallocated container, works out advantages, and takes
a policy gradient step on each shuffled minibatch. All noise comes from NumPy, so the backends
print the same rewards.

Usage: python rl.py [--backend NAME] [--iterations N]
"""

import argparse
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

from tensordict import TensorDict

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


def compiler(backend: str, torch_backend: str) -> Callable[[Any], Any]:
    """Return the decorator that compiles a function for a backend."""
    if backend == "torch":
        import torch

        return lambda function: torch.compile(function, fullgraph=True, backend=torch_backend)
    if backend == "jax":
        import jax

        return jax.jit
    return lambda function: function


def train(backend: str, iterations: int, torch_backend: str = "aot_eager") -> list[float]:
    """Return the mean reward of each iteration."""
    compiled = compiler(backend, torch_backend)
    run_rollout, run_improve = compiled(rollout), compiled(improve)
    random = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, dtype=np.float32)

    policy = TensorDict(weight=np.zeros((2, 2), np.float32), backend=backend)
    buffer = TensorDict(batch_size=[STEPS, ENVS], names=["time", "env"], backend=backend)
    buffer["position"] = np.zeros((STEPS, ENVS, 2), np.float32)
    buffer["advantage"] = np.zeros((STEPS, ENVS), np.float32)
    buffer["next", "reward"] = np.zeros((STEPS, ENVS), np.float32)

    rewards = []
    for iteration in range(iterations):
        start = TensorDict(position=normal(ENVS, 2), batch_size=[ENVS], backend=backend)
        buffer["noise"] = normal(STEPS, ENVS, 2)
        buffer = run_rollout(policy, start, buffer)
        rewards.append(float(buffer["next"].mean(reduce=True)))
        for batch in buffer.flatten().batches(MINIBATCH, shuffle=True, seed=iteration):
            policy = run_improve(policy, batch)
    return rewards


def main() -> None:
    """Train on the chosen backends, and print the first and last reward of each."""
    installed = [name for name in ("numpy", "torch", "jax") if find_spec(name)]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", choices=installed, help="default: each of them")
    parser.add_argument("--iterations", type=int, default=30)
    options = parser.parse_args()
    if options.iterations < 1:
        parser.error("--iterations must be positive")
    for backend in [options.backend] if options.backend else installed:
        rewards = train(backend, options.iterations)
        print(f"{backend:>5}: mean reward {rewards[0]:.4f} -> {rewards[-1]:.4f}")


if __name__ == "__main__":
    main()
