"""Train a model of containers with DDP and with FSDP, in two processes on this machine's CPU."""

import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

from tensordict import TensorDict, cat, load_memmap

PROCESSES = 2
DEVICE = torch.device("cpu")


def make_data(rows: int = 64) -> TensorDict:
    """Return the same data set in every process."""
    features = torch.randn(rows, 3, generator=torch.Generator().manual_seed(0))
    target = features.sum(-1, keepdim=True)
    names = [f"sample-{row}" for row in range(rows)]
    return TensorDict(features=features, target=target, name=names, batch_size=[rows])


class Model(nn.Module):
    """A small network that accepts a container and returns a new one."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)  # FSDP expects every process to start with the same weights.
        self.body = nn.Sequential(nn.Linear(3, 16), nn.Tanh())
        self.head = nn.Linear(16, 1)

    def forward(self, batch: TensorDict) -> TensorDict:
        prediction = self.head(self.body(batch["features"]))
        return batch.select("name").set("prediction", prediction)


def with_fsdp(model: Model) -> nn.Module:
    """Shard the parameters over the processes, and compute in bfloat16."""
    mesh = init_device_mesh(DEVICE.type, (PROCESSES,))
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    fully_shard(model.body, mesh=mesh, mp_policy=policy)
    fully_shard(model, mesh=mesh, mp_policy=policy)
    return model


def train(model: nn.Module, data: TensorDict) -> None:
    """Train on this process's share of the rows."""
    sampler = DistributedSampler(data)
    loader = DataLoader(data, batch_size=16, sampler=sampler)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(10):
        sampler.set_epoch(epoch)
        for batch in loader:
            batch = batch.to(DEVICE)  # DDP and FSDP do not move a container for you.
            optimizer.zero_grad()
            prediction = model(batch)["prediction"].float()
            nn.functional.mse_loss(prediction, batch["target"]).backward()
            optimizer.step()


@torch.no_grad()
def predict(model: nn.Module, data: TensorDict) -> TensorDict:
    """Predict a share of the rows in each process, and return all the predictions."""
    share = data.chunk(PROCESSES)[dist.get_rank()]
    return cat(model(share.to(DEVICE)).all_gather())


def worker(rank: int, folder: Path) -> None:
    """Run one of the processes. The first process saves the predictions in the folder."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"  # Loopback.
    rendezvous = (folder / "rendezvous").as_uri()
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=PROCESSES)
    data = make_data()
    models = {"DDP": DistributedDataParallel(Model()), "FSDP": with_fsdp(Model())}
    for name, model in models.items():
        train(model, data)
        predictions = predict(model, data)
        if rank == 0:
            predictions.save(folder / name)
    dist.barrier()
    dist.destroy_process_group()


def main(folder: Path) -> None:
    """Run the recipe in an empty folder."""
    torch.multiprocessing.spawn(worker, args=(folder,), nprocs=PROCESSES)
    for name in ("DDP", "FSDP"):
        prediction = load_memmap(folder / name)["prediction"]
        loss = nn.functional.mse_loss(prediction.float(), make_data()["target"])
        print(f"{name}: {len(prediction)} predictions in {prediction.dtype}, loss {loss:.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
