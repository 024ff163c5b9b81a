"""TorchRL with worker processes, which share containers with their parent."""

import torch
from programs.torchrl_parts import pendulum, pendulum_actor
from torchrl.collectors import MultiSyncCollector
from torchrl.envs import ParallelEnv


def parallel_env():
    env = ParallelEnv(2, pendulum)
    try:
        env.set_seed(1)
        with torch.no_grad():
            steps = env.rollout(10, pendulum_actor(), break_when_any_done=False)
            until_done = env.rollout(10, pendulum_actor())
        only_first = until_done[:, -1].select("observation", "step_count").clone()
        only_first["_reset"] = torch.tensor([[True], [False]])
        return {"steps": steps, "until_done": until_done, "partly_reset": env.reset(only_first)}
    finally:
        env.close()


def multiprocess_collector():
    actor = pendulum_actor()
    collector = MultiSyncCollector([pendulum] * 2, actor, frames_per_batch=20, total_frames=60)
    batches = []
    try:
        collector.set_seed(1)
        for batch in collector:
            # Workers take trajectory numbers from one counter, in whichever order they get there.
            batches.append(batch.exclude("collector").clone())
            with torch.no_grad():
                for parameter in actor.parameters():
                    parameter.mul_(0.5)
            collector.update_policy_weights_()
    finally:
        collector.shutdown()
    return {"batches": batches}


PROGRAMS = [parallel_env, multiprocess_collector]
