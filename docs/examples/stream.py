"""Send minibatches from one process to another with `torch.distributed`.

The receiver learns their structure from the sender, and reuses one container for all of them.
"""

import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

from tensordict import TensorDict


def work(rank: int, rendezvous: str) -> None:
    """Send on rank 0, and receive and print on rank 1."""
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
    data = TensorDict(x=torch.arange(6), tag=list("abcdef"), batch_size=[6])
    if rank == 0:
        data[:2].init_remote(1)
        for batch in data.split(2):
            batch.send(1)
    else:
        batch = TensorDict.from_remote_init(0)
        for _ in range(3):
            batch.recv(0)
            print(batch["x"].tolist(), list(batch["tag"]))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (Path(folder, "rendezvous").as_uri(),), nprocs=2)
