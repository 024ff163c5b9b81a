"""TorchRL on data that is not one block of numbers: strings, changing shapes, unlike agents."""

import torch
from programs.torchrl_parts import cart_pole
from torchrl.collectors import Collector
from torchrl.collectors.utils import split_trajectories
from torchrl.data import LazyMemmapStorage, NestedStorageCheckpointer, ReplayBuffer
from torchrl.data.llm import History
from torchrl.envs import ParallelEnv, SerialEnv, StepCounter, TransformedEnv, step_mdp
from torchrl.modules import MultiAgentMLP
from torchrl.testing.mocking_classes import (
    EnvWithDynamicSpec,
    EnvWithMetadata,
    HeterogeneousCountingEnv,
)


def unlike_agents():
    steps = SerialEnv(2, HeterogeneousCountingEnv).rollout(6, break_when_any_done=False)
    following = step_mdp(steps)
    return {
        "agents": [steps["lazy"][..., agent].contiguous() for agent in range(3)],
        "following": [following["lazy"][..., agent].contiguous() for agent in range(3)],
    }


def rollout_in_workers(make_env, **options):
    workers = ParallelEnv(2, make_env, mp_start_method="fork", **options)
    env = TransformedEnv(workers, StepCounter(3))
    try:
        env.set_seed(1)
        return env.rollout(5, break_when_any_done=False)
    finally:
        env.close()


def strings_from_workers():
    steps = rollout_in_workers(EnvWithMetadata)
    return {"numbers": steps.filter_non_tensor_data(), "objects": steps.get("non_tensor").tolist()}


def changing_shapes_from_workers():
    steps = rollout_in_workers(EnvWithDynamicSpec, use_buffers=False)
    return {"observations": [step["next", "observation"] for step in steps[1]]}


def trajectories_of_different_lengths():
    collector = Collector(cart_pole(), None, frames_per_batch=40, total_frames=40)
    collector.set_seed(1)
    steps = next(iter(collector))
    nested = split_trajectories(steps, as_nested=True)
    buffer = ReplayBuffer(storage=LazyMemmapStorage(50))
    buffer.extend(steps)
    buffer.storage.checkpointer = NestedStorageCheckpointer()
    buffer.dumps("nested")
    buffer.loads("nested")
    return {
        "batch_size": list(nested.batch_size),
        "observations": list(nested["observation"].unbind()),
        "restored": buffer[:].select("observation", "action", "next").clone(),
    }


def network_for_each_agent():
    options = {"n_agent_outputs": 2, "n_agents": 4, "centralized": False, "share_params": False}
    network, lazy = MultiAgentMLP(3, **options), MultiAgentMLP(None, **options)
    observations = torch.randn(5, 4, 3)
    result = network(observations)
    result.square().sum().backward()
    return {
        "result": result,
        "gradients": network.params.grad,
        "lazy": list(lazy(observations).shape),
    }


def chat_history():
    history = History(role="system", content="Be brief.").unsqueeze(0)
    for role, content in (("user", "Hello."), ("assistant", "Hello.")):
        history.append(History(role=role, content=content), inplace=True)
    return {
        "roles": [turn.role for turn in history],
        "contents": [turn.content for turn in history],
    }


PROGRAMS = [
    unlike_agents,
    strings_from_workers,
    changing_shapes_from_workers,
    trajectories_of_different_lengths,
    network_for_each_agent,
    chat_history,
]
