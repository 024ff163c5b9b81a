"""accelerate's collectives on two gloo ranks."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate import Accelerator

sys.path.insert(0, str(Path(__file__).parents[2]))
from batches import KINDS, assert_like
from ranks import run_checks

RANK = int(sys.argv[1])


def check_gather(accelerator):
    for make in KINDS.values():
        x = torch.full((2, 3), float(RANK))
        batch = accelerator.gather([make(x, x[:, 0])])[0]
        assert_like(batch, make)
        assert batch["n", "y"].tolist() == [0, 0, 1, 1]


def check_reduce(accelerator):
    for make in KINDS.values():
        x = torch.full((4, 3), RANK + 1.0)
        batch = accelerator.reduce(make(x, x[:, 0]), "sum")
        assert_like(batch, make)
        assert batch["n", "y"].tolist() == [3] * 4


def check_pad_across_processes(accelerator):
    for make in KINDS.values():
        x = torch.ones(3 + RANK, 3)
        batch = accelerator.pad_across_processes(make(x, x[:, 0]))
        assert_like(batch, make)
        assert batch["n", "y"].tolist() == [1, 1, 1, RANK]


if __name__ == "__main__":
    torch.set_num_threads(1)
    ranks = {"RANK": str(RANK), "LOCAL_RANK": str(RANK), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    os.environ.update(ranks, MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    store = dist.FileStore(str(Path(sys.argv[2], "store")), 2)
    timeout = timedelta(seconds=30)
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=2, timeout=timeout)
    run_checks(globals(), Accelerator(cpu=True))
    dist.barrier()
    dist.destroy_process_group()
