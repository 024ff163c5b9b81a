"""mjlab: its cart-pole, simulated on the CPU, through the wrapper for rsl-rl."""

import torch
import warp
from mjlab.envs import ManagerBasedRlEnv
from mjlab.rl import RslRlVecEnvWrapper
from mjlab.tasks.registry import load_env_cfg

warp.config.kernel_cache_dir = "kernels"  # Not the user's cache.


def wrapper():
    config = load_env_cfg("Mjlab-Cartpole-Balance")
    config.scene.num_envs, config.seed = 3, 0
    env = RslRlVecEnvWrapper(ManagerBasedRlEnv(config, device="cpu"), clip_actions=1.0)
    seen, rewards = [env.reset()[0].clone()], []
    for _ in range(4):
        observations, reward, _, _ = env.step(torch.randn(3, env.num_actions))
        seen.append(observations.clone())
        rewards.append(reward.clone())
    last = env.get_observations()
    env.close()
    return {"seen": torch.stack(seen), "rewards": rewards, "last": last}


PROGRAMS = [wrapper]
