"""Send minibatches from one process to another with `torch.distributed`.

The sender first sends one batch with `init_remote`, so that the receiver can create a container
with the right keys, shapes and dtypes. The receiver then reuses that container for every batch.
"""

import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

from tensordict import TensorDict


def work(rank: int, rendezvous: str) -> None:
    """Send three batches from rank 0, and print them on rank 1."""
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
    data = TensorDict(x=torch.arange(6), tag=list("abcdef"), batch_size=[6])
    if rank == 0:
        batches = data.split(2)
        batches[0].init_remote(dst=1)  # Tell rank 1 the keys, shapes and dtypes.
        for batch in batches:
            batch.send(dst=1)
    else:
        batch = TensorDict.from_remote_init(src=0)
        for _ in range(3):
            batch.recv(src=0)  # Overwrite the values in place.
            print(batch["x"].tolist(), list(batch["tag"]))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rendezvous = Path(folder, "rendezvous").as_uri()  # The ranks find each other by this file.
        torch.multiprocessing.spawn(work, args=(rendezvous,), nprocs=2)
