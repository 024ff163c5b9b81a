"""The cost of `func` and `random` beside each framework's own, and of a buffer beside flashbax.

    python tests/benchmarks/neutral.py [random] [scan] [buffer]

The two sides of a ratio take turns in one process, and the best turn of each counts.
"""

import argparse
import sys
import time
from functools import partial
from importlib import import_module
from itertools import cycle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch

from tensordict import TensorDict, func, random

sys.path.append(str(Path(__file__).parents[2] / "docs/examples"))
KIT = vars(import_module("rl"))  # torch.compile needs it to be a module.
BACKENDS = ("numpy", "torch", "jax")
MILLION = 10**6


def best(*functions, turns=15, seconds=0.02):
    """Return the least time of a call of each function."""
    least = [float("inf")] * len(functions)
    for _ in range(turns):
        for at, function in enumerate(functions):
            calls, start = 0, time.perf_counter()
            while time.perf_counter() - start < seconds:
                result = function()
                if hasattr(result, "block_until_ready"):
                    result.block_until_ready()
                calls += 1
            least[at] = min(least[at], (time.perf_counter() - start) / calls)
    return least


def our_draws(backend, count):
    key = random.key(0, backend)
    logits = random.normal(key, (count, 4))
    return {
        "uniform": lambda: random.uniform(key, count),
        "normal": lambda: random.normal(key, count),
        "randint": lambda: random.randint(key, count, 0, 1000),
        "randint, 2**30 wide": lambda: random.randint(key, count, 1, 2**30),
        "bernoulli": lambda: random.bernoulli(key, 0.3, count),
        "categorical of 4": lambda: random.categorical(key, logits),
        "permutation": lambda: random.permutation(key, count),
    }


def own_draws(backend, count):
    """Return the framework's way to each of `our_draws`, in the same order."""
    if backend == "numpy":
        rng = np.random.default_rng(0)
        logits = rng.standard_normal((count, 4), np.float32)
        return [
            lambda: rng.random(count, np.float32),
            lambda: rng.standard_normal(count, np.float32),
            lambda: rng.integers(0, 1000, count),
            lambda: rng.integers(1, 2**30, count),
            lambda: rng.random(count, np.float32) < 0.3,
            lambda: (logits + rng.gumbel(size=logits.shape)).argmax(-1),
            lambda: rng.permutation(count),
        ]
    if backend == "torch":
        logits = torch.randn(count, 4)
        return [
            lambda: torch.rand(count),
            lambda: torch.randn(count),
            lambda: torch.randint(0, 1000, (count,)),
            lambda: torch.randint(1, 2**30, (count,)),
            lambda: torch.rand(count) < 0.3,
            lambda: torch.multinomial(logits.softmax(-1), 1),
            lambda: torch.randperm(count),
        ]
    key = jax.random.key(0)
    logits = jax.random.normal(key, (count, 4))
    return [
        lambda: jax.random.uniform(key, (count,)),
        lambda: jax.random.normal(key, (count,)),
        lambda: jax.random.randint(key, (count,), 0, 1000),
        lambda: jax.random.randint(key, (count,), 1, 2**30),
        lambda: jax.random.bernoulli(key, 0.3, (count,)),
        lambda: jax.random.categorical(key, logits),
        lambda: jax.random.permutation(key, count),
    ]


def measure_random():
    print("Microseconds for 32 values, and our time for a million over the framework's own:")
    for backend in BACKENDS:
        small, large = our_draws(backend, 32), our_draws(backend, MILLION)
        for name, own in zip(small, own_draws(backend, MILLION)):
            (quick,), (ours, theirs) = best(small[name]), best(large[name], own, turns=7)
            print(f"  {backend:6}{name:22}{quick * 1e6:5.0f} us {ours / theirs:6.1f}x")


def measure_scan():
    print("Advantages of 1,024 steps of 64 environments:")
    entries = {
        key: np.ones((64, 1024), "float32") for key in ("reward", "value", ("next", "value"))
    }
    steps = TensorDict({**entries, "done": np.zeros((64, 1024), bool)}, [64, 1024])
    on_jax = steps.to_backend("jax")
    start = time.perf_counter()
    func.jit(KIT["advantages"])(on_jax).block_until_ready()
    print(f"  jax    {time.perf_counter() - start:.2f} s to compile and run")

    def by_hand(steps):
        xp, done, reward = steps.xp, steps["done"], steps["reward"]
        value, following = steps["value"], steps["next", "value"]
        result, later = xp.empty_like(reward), xp.zeros_like(reward[:, 0])
        for at in reversed(range(1024)):
            future = xp.where(done[:, at], 0.0, following[:, at] + KIT["TRACE"] * later)
            result[:, at] = later = reward[:, at] + KIT["DISCOUNT"] * future - value[:, at]
        return result

    for backend in ("numpy", "torch"):
        own = steps.to_backend(backend)
        ours, theirs = best(partial(KIT["advantages"], own), partial(by_hand, own))
        extra = (ours - theirs) / 1024 * 1e6
        print(
            f"  {backend:7}{ours / theirs:.1f}x a loop over bare arrays, {extra:.0f} us more a step"
        )

    short, traced = steps[:, :64].to_backend("torch"), {"torch": {"backend": "eager"}}
    func.jit(lambda td: td + 1, options=traced)(short.select("reward"))  # This loads the compiler.
    start = time.perf_counter()
    func.jit(KIT["advantages"], options=traced)(short)
    print(f"  torch  {(time.perf_counter() - start) / 64 * 1e3:.0f} ms a step to trace, of 64")


def first_leaf(batch):
    return getattr(batch, "experience", batch)["obs"]


def threaded(add, state, rollout):
    """Return a function that adds to a buffer, whose state it holds."""

    def call():
        nonlocal state
        state = add(state, rollout)
        return state.cursor if hasattr(state, "cursor") else state.current_index

    return call


def compare_buffers(capacity, envs, features, added, count, length):
    """Return our times over flashbax's: to add, to sample, and for 100 of both in one program."""
    import flashbax

    spec = KIT["STEP"]
    options = {"backend": "jax", "sizes": {"features": features, "actions": 4}}
    rollout = spec.zeros([envs, added], **options)
    as_dict = rollout.to_dict()
    theirs = flashbax.make_trajectory_buffer(
        envs, count, length, 1, length, max_length_time_axis=capacity
    )

    def full_ours():
        buffer = KIT["new_buffer"](spec, envs, capacity, **options)
        return buffer._replace(size=jnp.int32(capacity))

    def full_theirs():
        return theirs.init(rollout[0, 0].to_dict()).replace(is_full=jnp.array(True))

    def our_sample(buffer, key):
        return KIT["sample"](key, buffer, count, length)

    def both(add, sample):
        def run(state, inputs):
            rows, keys = inputs

            def step(state, key):
                state = add(state, rows)
                return state, sum(leaf.sum() for leaf in jax.tree.leaves(sample(state, key)))

            return jax.lax.scan(step, state, keys)

        compiled = jax.jit(run, donate_argnums=0)
        return lambda state, inputs: compiled(state, inputs)[0]

    adds = best(
        threaded(func.jit(KIT["add"], donate_argnums=0), full_ours(), rollout),
        threaded(jax.jit(theirs.add, donate_argnums=0), full_theirs(), as_dict),
    )
    our_keys = random.split(random.key(0, "jax"), 100)
    their_keys = jax.random.split(jax.random.key(0), 100)
    draws = [
        (partial(func.jit(our_sample), full_ours()), cycle(list(our_keys))),
        (partial(jax.jit(theirs.sample), full_theirs()), cycle(list(their_keys))),
    ]
    samples = best(
        *[lambda draw=draw, keys=keys: first_leaf(draw(next(keys))) for draw, keys in draws]
    )
    loops = best(
        threaded(both(KIT["add"], our_sample), full_ours(), (rollout, our_keys)),
        threaded(
            both(theirs.add, theirs.sample),
            full_theirs(),
            (as_dict, their_keys),
        ),
    )
    return [f"{a / b:.2f}x ({a * 1e6:.0f} us)" for a, b in (adds, samples, loops)]


def measure_buffer():
    print("The kit's buffer over flashbax's trajectory buffer: add, sample, and 100 of both:")
    for sizes in [
        (4096, 16, 8, 1, 32, 8),
        (4096, 64, 32, 32, 256, 16),
        (1024, 32, 1024, 16, 64, 32),
    ]:
        names = ("capacity", "envs", "features", "added", "windows", "length")
        print("  " + ", ".join(f"{name} {size}" for name, size in zip(names, sizes)))
        print("    " + "   ".join(compare_buffers(*sizes)))


if __name__ == "__main__":
    parts = {"random": measure_random, "scan": measure_scan, "buffer": measure_buffer}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {list(parts)}")
    for part in parser.parse_args().parts or parts:
        parts[part]()
