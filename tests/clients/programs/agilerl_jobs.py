"""AgileRL: its replay buffers, DQN and PPO."""

import gymnasium
import numpy as np
from agilerl.algorithms.dqn import DQN
from agilerl.algorithms.ppo import PPO
from agilerl.components.data import Transition
from agilerl.components.replay_buffer import (
    MultiStepReplayBuffer,
    PrioritizedReplayBuffer,
    ReplayBuffer,
)
from agilerl.rollouts import collect_rollouts

from tensordict import TensorDict

ENVS = 2


def cart_poles():
    env = gymnasium.make_vec("CartPole-v1", ENVS, vectorization_mode="sync")
    return env, env.reset(seed=0)[0]


def buffers():
    """Fill each kind of buffer with NumPy arrays, as an environment gives them."""
    results = {}
    for kind in (ReplayBuffer, MultiStepReplayBuffer, PrioritizedReplayBuffer):
        buffer = kind(max_size=10)
        for _ in range(8):
            step = {key: np.random.rand(ENVS, 3) for key in ("obs", "next_obs")}
            step |= {key: np.random.rand(ENVS) for key in ("action", "reward")}
            buffer.add(TensorDict({**step, "done": np.zeros(ENVS)}, batch_size=[ENVS]))
        results[kind.__name__] = {"stored": buffer.storage, "sample": buffer.sample(4)}
    return results


def dqn():
    env, seen = cart_poles()
    agent = DQN(env.single_observation_space, env.single_action_space, batch_size=8, lr=1e-2)
    buffer, losses = ReplayBuffer(max_size=30), []
    for _ in range(20):
        action = agent.get_action(seen, epsilon=0.3)
        after, reward, done, _, _ = env.step(action)
        step = Transition(obs=seen, action=action, reward=reward, next_obs=after, done=done)
        step = step.to_tensordict()
        step.batch_size = [ENVS]
        buffer.add(step)
        seen = after
        if len(buffer) >= 8:
            losses.append(agent.learn(buffer.sample(8)))
    return {"losses": losses, "stored": buffer.storage, "weights": agent.actor.state_dict()}


def ppo():
    env, _ = cart_poles()
    spaces = (env.single_observation_space, env.single_action_space)
    agent = PPO(*spaces, num_envs=ENVS, learn_step=32, batch_size=16, lr=1e-2)
    losses = []
    for _ in range(2):
        collect_rollouts(agent, env)
        losses.append(agent.learn())
    return {"losses": losses, "weights": agent.actor.state_dict()}


PROGRAMS = [buffers, dqn, ppo]
