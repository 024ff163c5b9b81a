"""TorchRL in one process: buffers, transforms, rollouts, collectors and training."""

import torch
from programs.torchrl_parts import (
    cart_pole,
    descend,
    network,
    pendulum,
    pendulum_actor,
    pendulum_critic,
    transitions,
    weights,
)
from torchrl import envs
from torchrl.collectors import Collector
from torchrl.collectors.utils import split_trajectories
from torchrl.data import (
    LazyMemmapStorage,
    LazyTensorStorage,
    ListStorage,
    ReplayBuffer,
    SamplerWithoutReplacement,
    SliceSampler,
    TensorDictReplayBuffer,
)
from torchrl.modules import EGreedyModule, LSTMModule, QValueActor, ValueOperator
from torchrl.objectives import ClipPPOLoss, DQNLoss, HardUpdate, SACLoss, SoftUpdate
from torchrl.objectives.value import GAE

from tensordict.nn import TensorDictModule, TensorDictSequential


def sample_slices(make_storage):
    """Fill a buffer past its end, sample it, and do the same with a copy loaded from disk."""

    def make_buffer():
        sampler = SliceSampler(slice_len=4, traj_key="episode")
        return TensorDictReplayBuffer(storage=make_storage(), sampler=sampler, batch_size=12)

    buffer = make_buffer()
    buffer.extend(transitions([6, 9, 5, 8]))
    before_full = buffer.sample()
    buffer.extend(transitions([7, 10], first_episode=4))
    samples = [buffer.sample() for _ in range(3)]
    buffer.dumps("checkpoint")
    loaded = make_buffer()
    loaded.loads("checkpoint")
    restored = loaded[:].clone()
    loaded.extend(transitions([5], first_episode=6))
    return {
        "before_full": before_full,
        "samples": samples,
        "stored": buffer[:].clone(),
        "restored": restored,
        "after_loading": loaded.sample(),
    }


def tensor_buffer():
    return sample_slices(lambda: LazyTensorStorage(40))


def memmap_buffer():
    return sample_slices(lambda: LazyMemmapStorage(40))


def list_buffer():
    buffer = ReplayBuffer(storage=ListStorage(10), batch_size=4)
    for place, step in enumerate(transitions([6]).unbind(0)):
        step["note"] = f"step {place}"
        buffer.add(step)
    sample = buffer.sample()
    return {"notes": list(sample["note"]), "reward": sample["next", "reward"]}


def transforms():
    chain = envs.Compose(
        envs.ObservationNorm(loc=0.5, scale=2.0, in_keys=["observation"]),
        envs.RewardScaling(loc=1.0, scale=0.1),
        envs.RewardSum(),
        envs.CatFrames(N=3, dim=-1, in_keys=["observation"], out_keys=["frames"]),
        envs.RenameTransform(["frames"], [("history", "frames")]),
        envs.VecNormV2(in_keys=["observation"], out_keys=["normalized"]),
        envs.CatTensors(["observation", "normalized"], "both", del_keys=False),
        envs.UnsqueezeTransform(dim=-1, in_keys=["both"]),
    )
    env = envs.TransformedEnv(pendulum(), chain)
    steps = env.rollout(16, break_when_any_done=False)
    envs.check_env_specs(env)
    return {"steps": steps}


def rollout():
    actor = pendulum_actor()
    with torch.no_grad():
        drawn = pendulum().rollout(20, actor)
        with envs.set_exploration_type(envs.ExplorationType.DETERMINISTIC):
            greedy = pendulum().rollout(10, actor, break_when_any_done=False)
        several = envs.SerialEnv(3, cart_pole)
        several.set_seed(1)
        batched = several.rollout(20, break_when_any_done=False)
    return {"drawn": drawn, "greedy": greedy, "batched": batched, "next": envs.step_mdp(drawn)}


def recurrent_rollout():
    lstm = LSTMModule(input_size=3, hidden_size=4, in_key="observation", out_key="memory")
    policy = TensorDictSequential(lstm, TensorDictModule(network(4, 1), ["memory"], ["action"]))
    env = pendulum().append_transform(lstm.make_tensordict_primer())
    with torch.no_grad():
        return {"steps": env.rollout(10, policy, break_when_any_done=False)}


def collect(env, policy, frames, batches):
    collector = Collector(env, policy, frames_per_batch=frames, total_frames=frames * batches)
    try:
        yield from collector
    finally:
        collector.shutdown()


def collector():
    several = envs.SerialEnv(2, pendulum)
    several.set_seed(1)
    batches = [batch.clone() for batch in collect(several, pendulum_actor(), 20, 2)]
    return {"batches": batches, "padded": split_trajectories(batches[0], prefix="collector")}


def ppo():
    actor, critic = pendulum_actor(), pendulum_critic()
    advantage = GAE(gamma=0.98, lmbda=0.9, value_network=critic, average_gae=True)
    loss = ClipPPOLoss(actor, critic, entropy_coeff=0.01)
    optimizer = torch.optim.Adam(loss.parameters(), lr=1e-2)
    sampler = SamplerWithoutReplacement()
    buffer = ReplayBuffer(storage=LazyTensorStorage(32), sampler=sampler, batch_size=16)
    advantages, losses = [], []
    for batch in collect(pendulum(), actor, 32, 3):
        with torch.no_grad():
            advantages.append(advantage(batch)["advantage"].clone())
        buffer.extend(batch)
        losses += [descend(loss(minibatch), optimizer) for minibatch in buffer]
    return {"advantages": advantages, "losses": losses, "weights": weights(loss)}


def train_off_policy(env, policy, loss, target_updater):
    optimizer = torch.optim.Adam(loss.parameters(), lr=1e-2)
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(50), batch_size=16)
    losses = []
    for batch in collect(env, policy, 20, 3):
        buffer.extend(batch)
        for _ in range(3):
            losses.append(descend(loss(buffer.sample()), optimizer))
            target_updater.step()
    return {"losses": losses, "weights": weights(loss), "stored": buffer[:]}


def sac():
    env, actor = pendulum(), pendulum_actor()
    q_value = ValueOperator(network(4, 1), in_keys=["observation", "action"])
    loss = SACLoss(actor, q_value, num_qvalue_nets=2, action_spec=env.action_spec)
    loss.make_value_estimator(gamma=0.98)
    result = train_off_policy(env, actor, loss, SoftUpdate(loss, tau=0.1))
    return {**result, "target": loss.target_qvalue_network_params.to_dict()}


def dqn():
    env = cart_pole()
    actor = QValueActor(network(4, 2), in_keys=["observation"], spec=env.action_spec)
    explore = EGreedyModule(env.action_spec, eps_init=0.5, eps_end=0.1)
    loss = DQNLoss(actor, action_space=env.action_spec, delay_value=True, double_dqn=True)
    loss.make_value_estimator(gamma=0.98)
    updater = HardUpdate(loss, value_network_update_interval=2)
    result = train_off_policy(env, TensorDictSequential(actor, explore), loss, updater)
    restored = DQNLoss(
        QValueActor(network(4, 2), in_keys=["observation"], spec=env.action_spec),
        action_space=env.action_spec,
        delay_value=True,
    )
    restored.load_state_dict(loss.state_dict())
    return {**result, "restored_target": restored.target_value_network_params.to_dict()}


PROGRAMS = [
    tensor_buffer,
    memmap_buffer,
    list_buffer,
    transforms,
    rollout,
    recurrent_rollout,
    collector,
    ppo,
    sac,
    dqn,
]
