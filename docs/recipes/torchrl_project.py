"""Train DQN with TorchRL, and open a saved replay buffer. It runs on either tensordict library.

    python torchrl_project.py [FOLDER]

If FOLDER does not exist, the program saves its buffer there. It then opens the buffer in FOLDER.
"""

import sys
import tempfile
from pathlib import Path

import torch
from torchrl.collectors import Collector
from torchrl.data import LazyMemmapStorage, TensorDictReplayBuffer
from torchrl.envs import GymEnv
from torchrl.modules import MLP, EGreedyModule, QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate

import tensordict
from tensordict import TensorDict
from tensordict.nn import TensorDictSequential


def library() -> str:
    """Say which library `import tensordict` found. Both report the same `__version__`."""
    return "tensordict-xp" if hasattr(tensordict, "get_default_backend") else "PyTorch's tensordict"


def make_buffer() -> TensorDictReplayBuffer:
    """Return an empty replay buffer."""
    return TensorDictReplayBuffer(storage=LazyMemmapStorage(1000), batch_size=32)


def train() -> TensorDictReplayBuffer:
    """Train on CartPole for a few steps, and return the buffer of transitions."""
    torch.manual_seed(0)
    env = GymEnv("CartPole-v1")
    env.set_seed(0)
    network = MLP(in_features=4, out_features=2, num_cells=[32])
    actor = QValueActor(network, in_keys=["observation"], spec=env.action_spec)
    policy = TensorDictSequential(actor, EGreedyModule(env.action_spec, eps_init=0.5))
    loss_module = DQNLoss(actor, action_space=env.action_spec)
    target_updater = SoftUpdate(loss_module, tau=0.1)
    optimizer = torch.optim.Adam(loss_module.parameters(), lr=0.01)

    buffer = make_buffer()
    collector = Collector(
        env, policy, frames_per_batch=40, total_frames=120, auto_register_policy_transforms=False
    )
    for batch in collector:
        buffer.extend(batch)
        optimizer.zero_grad()
        loss = loss_module(buffer.sample())["loss"]
        loss.backward()
        optimizer.step()
        target_updater.step()
        print(f"{len(buffer)} transitions, loss {loss.item():.4f}")
    collector.shutdown()
    return buffer


def open_saved(folder: Path) -> None:
    """Open what `buffer.dumps(folder)` saved, first with TorchRL and then without it."""
    buffer = make_buffer()
    buffer.loads(folder)
    episodes = int(buffer[:]["next", "done"].sum())
    print(f"The saved buffer has {len(buffer)} transitions and {episodes} finished episodes.")

    store = TensorDict.load_memmap(folder / "storage")
    last = store[len(buffer) - 1]["observation"]
    print(f"Its store has {len(store)} rows. The last observation is {last.tolist()}.")


def main(folder: Path) -> None:
    """Run the recipe."""
    print(f"Running on {library()}, from {Path(tensordict.__file__).parent}")
    buffer = train()
    if not folder.exists():
        buffer.dumps(folder)
    open_saved(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(temporary, "buffer"))
