"""rsl-rl: PPO on groups of observations, with a plain and with a recurrent policy."""

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner

from tensordict import TensorDict


class Drift(VecEnv):
    """Points that are pushed about, and rewarded for staying near the origin."""

    def __init__(self):
        self.num_envs, self.num_actions, self.max_episode_length = 4, 2, 5
        self.device, self.cfg = "cpu", {}
        self.episode_length_buf = torch.arange(4)
        self.position = torch.randn(4, 2)

    def get_observations(self):
        groups = {"position": self.position, "clock": self.episode_length_buf[:, None] / 5}
        return TensorDict(groups, batch_size=[self.num_envs])

    def step(self, actions):
        moved = self.position + 0.1 * actions
        done = self.episode_length_buf + 1 >= self.max_episode_length
        self.episode_length_buf = torch.where(done, 0, self.episode_length_buf + 1)
        self.position = torch.where(done[:, None], torch.randn(4, 2), moved)
        return self.get_observations(), -moved.norm(dim=-1), done.long(), {"time_outs": done}


def train(model):
    model = {**model, "hidden_dims": [8], "obs_normalization": True}
    config = {
        "num_steps_per_env": 8,
        "obs_groups": {"actor": ["position"], "critic": ["position", "clock"]},
        "algorithm": {"class_name": "PPO", "num_learning_epochs": 2, "num_mini_batches": 2},
        "actor": {**model, "distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": model,
    }
    runner = OnPolicyRunner(Drift(), config, log_dir=None)
    runner.learn(3)
    return {"observations": runner.alg.storage.observations, "actor": runner.alg.actor.state_dict()}


def ppo():
    return train({"class_name": "MLPModel"})


def recurrent_ppo():
    return train({"class_name": "RNNModel", "rnn_hidden_dim": 8})


PROGRAMS = [ppo, recurrent_ppo]
