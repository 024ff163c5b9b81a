"""What tests/benchmarks/clients.py times. Each function prepares its data, and returns the call."""

from functools import partial

import torch
from programs.torchrl_parts import descend, pendulum_actor, pendulum_critic, short_episodes
from torchrl.collectors import Collector
from torchrl.data import LazyMemmapStorage, LazyTensorStorage, SliceSampler, TensorDictReplayBuffer
from torchrl.envs import SerialEnv
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE


def long_pendulum():
    return short_episodes("Pendulum-v1", 50)


def collect(make_env):
    batches = iter(Collector(make_env(), pendulum_actor(), frames_per_batch=64, total_frames=-1))
    return partial(next, batches)


def collected_steps():
    """Return 256 steps with the keys that a collector gives them."""
    return next(iter(Collector(long_pendulum(), pendulum_actor(), frames_per_batch=256))).clone()


def full_buffer(storage, steps, sampler=None):
    buffer = TensorDictReplayBuffer(storage=storage(16_384), sampler=sampler, batch_size=256)
    for _ in range(64):
        buffer.extend(steps)
    return buffer


def extend(storage):
    steps = collected_steps()
    return partial(full_buffer(storage, steps).extend, steps)


def sample(storage):
    return full_buffer(storage, collected_steps()).sample


def sample_slices():
    sampler = SliceSampler(slice_len=4, traj_key=("collector", "traj_ids"))
    return full_buffer(LazyTensorStorage, collected_steps(), sampler).sample


def advantages():
    estimate = GAE(gamma=0.98, lmbda=0.9, value_network=pendulum_critic())
    steps = collected_steps()
    return torch.no_grad()(lambda: estimate(steps.copy()))


def ppo_step():
    steps = advantages()()
    loss = ClipPPOLoss(pendulum_actor(), pendulum_critic())
    # The weights stay where they are, so that every call does the same arithmetic.
    optimizer = torch.optim.Adam(loss.parameters(), lr=0.0)
    return lambda: descend(loss(steps), optimizer)


WORKLOADS = {
    "collector/one_env": partial(collect, long_pendulum),
    "collector/four_envs": partial(collect, lambda: SerialEnv(4, long_pendulum)),
    "buffer/extend": partial(extend, LazyTensorStorage),
    "buffer/sample": partial(sample, LazyTensorStorage),
    "buffer/sample_slices": sample_slices,
    "buffer/memmap_extend": partial(extend, LazyMemmapStorage),
    "buffer/memmap_sample": partial(sample, LazyMemmapStorage),
    "ppo/advantages": advantages,
    "ppo/step": ppo_step,
}
