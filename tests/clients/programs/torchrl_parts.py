"""Environments, networks and data that the TorchRL programs and their benchmark share."""

import torch
from torch import nn
from torchrl.envs import Compose, DoubleToFloat, GymEnv, InitTracker, StepCounter, TransformedEnv
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator

from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor, TensorDictModule


def short_episodes(name, steps):
    transforms = Compose(DoubleToFloat(), InitTracker(), StepCounter(max_steps=steps))
    env = TransformedEnv(GymEnv(name, categorical_action_encoding=True), transforms)
    env.set_seed(0)
    return env


def pendulum():
    return short_episodes("Pendulum-v1", 7)


def cart_pole():
    return short_episodes("CartPole-v1", 15)


def network(inputs, outputs):
    return MLP(in_features=inputs, out_features=outputs, num_cells=[16, 16])


def pendulum_actor():
    parameters = nn.Sequential(network(3, 2), NormalParamExtractor())
    return ProbabilisticActor(
        TensorDictModule(parameters, in_keys=["observation"], out_keys=["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=TanhNormal,
        distribution_kwargs={"low": -2.0, "high": 2.0},
        return_log_prob=True,
    )


def pendulum_critic():
    return ValueOperator(network(3, 1), in_keys=["observation"])


def transitions(lengths, first_episode=0):
    """Return made-up episodes, end to end."""
    episode = torch.repeat_interleave(torch.tensor(lengths)) + first_episode
    steps = len(episode)
    done = torch.zeros(steps, 1, dtype=torch.bool)
    done[torch.tensor(lengths).cumsum(0) - 1] = True
    after = {
        "observation": torch.randn(steps, 3),
        "reward": torch.randn(steps, 1),
        "done": done,
        "terminated": done.clone(),
    }
    before = {"observation": torch.randn(steps, 3), "action": torch.rand(steps, 1)}
    return TensorDict({**before, "episode": episode, "next": after}, batch_size=[steps])


def descend(losses, optimizer):
    """Take one step on the sum of a loss module's losses, and return all its outputs."""
    optimizer.zero_grad()
    sum(value for key, value in losses.items() if key.startswith("loss")).backward()
    optimizer.step()
    return losses.detach()


def weights(module):
    return {name: parameter.detach().clone() for name, parameter in module.named_parameters()}
