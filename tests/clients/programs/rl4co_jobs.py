"""RL4CO: routing and scheduling problems, decoded in several ways, and trained with Lightning."""

from programs.lightning_jobs import QUIET
from rl4co.envs import CVRPEnv, FJSPEnv, TSPEnv
from rl4co.models import POMO, AttentionModel, AttentionModelPolicy
from rl4co.utils import RL4COTrainer
from rl4co.utils.decoding import random_policy, rollout

SMALL = {"embed_dim": 16, "num_heads": 2, "num_encoder_layers": 1, "feedforward_hidden": 16}


def random_rollouts():
    results = {}
    for env in (
        CVRPEnv(generator_params={"num_loc": 6}, seed=0),
        FJSPEnv(generator_params={"num_jobs": 3, "num_machines": 2}, seed=0),
    ):
        reward, state, actions = rollout(env, env.reset(batch_size=[3]), random_policy)
        results[env.name] = {"reward": reward, "state": state, "actions": actions}
    return results


def decoding():
    env = TSPEnv(generator_params={"num_loc": 6}, seed=0)
    policy, start = AttentionModelPolicy(env_name="tsp", **SMALL), env.reset(batch_size=[3])
    ways = ("greedy", "sampling", "multistart_greedy", "beam_search")
    return {way: policy(start.clone(), env, decode_type=way) for way in ways}


def train(algorithm, env, **options):
    policy = AttentionModelPolicy(env_name=env.name, **SMALL)
    sizes = {"train_data_size": 16, "val_data_size": 8, "test_data_size": 8}
    model = algorithm(env, policy=policy, batch_size=8, **sizes, **options)
    trainer = RL4COTrainer(max_epochs=2, accelerator="cpu", precision="32-true", **QUIET)
    trainer.fit(model)
    return {"metrics": dict(trainer.callback_metrics), "weights": policy.state_dict()}


def reinforce():
    return train(AttentionModel, CVRPEnv(generator_params={"num_loc": 6}, seed=0))


def pomo():
    return train(POMO, TSPEnv(generator_params={"num_loc": 6}, seed=0))


PROGRAMS = [random_rollouts, decoding, reinforce, pomo]
