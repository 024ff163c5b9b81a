"""Two ranks of a group that ignores tags: NCCL, or gloo made to behave like it."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from tensordict import TensorDict, fuse

sys.path.insert(0, str(Path(__file__).parents[2]))
from ranks import run_checks

RANK, LIBRARY = int(sys.argv[1]), sys.argv[3]
DEVICE = "cuda" if LIBRARY == "nccl" else "cpu"


def sample(seed, width=2):
    x = torch.arange(3.0 * width, device=DEVICE).reshape(3, width) + seed
    return TensorDict(
        x=x, n={"id": x[:, 0].long()}, tag=[f"{seed}{c}" for c in "abc"], batch_size=3
    )


def same(td, expected):
    assert (td == expected).all()
    assert td["x"].device.type == DEVICE


def check_send_and_recv():
    td = sample(RANK)
    td.send(1) if RANK == 0 else td.recv(0)
    same(td, sample(0))


def check_messages_of_one_shape_are_told_apart_by_their_tags():
    if RANK == 0:
        for tag in (100, 200, 100):
            sample(tag).send(1, init_tag=tag)
        return
    for tag in (200, 100, 100):
        td = sample(0)
        td.recv(0, init_tag=tag)
        same(td, sample(tag))


def check_concurrent_receives():
    tags = range(100, 900, 100)
    if RANK == 0:
        for tag in reversed(tags):
            sample(tag, width=tag).send(1, init_tag=tag)
        return
    inboxes = {tag: sample(0, width=tag) for tag in tags}
    works = [td.irecv(0, init_tag=tag, return_premature=True) for tag, td in inboxes.items()]
    for (tag, td), (work,) in zip(inboxes.items(), works):
        work.wait()
        same(td, sample(tag, width=tag))


def check_a_kept_message_does_not_land_in_another_container():
    if RANK == 0:
        sample(1).select("x").init_remote(1)
        for tag in (100, 200):
            sample(tag).select("x").send(1, init_tag=tag)
        return
    first, second = TensorDict.from_remote_init(0), sample(0).select("x")
    first.recv(0, init_tag=200)
    second.recv(0, init_tag=100)
    same(first, sample(200).select("x"))
    same(second, sample(100).select("x"))


def check_kept_messages_of_several_parts():
    if RANK == 0:
        for tag in (100, 200):
            fuse(sample(tag, width=20_000)).send(1, init_tag=tag)
        return
    for tag in (200, 100):
        td = fuse(sample(0, width=20_000))
        td.recv(0, init_tag=tag)
        same(td, sample(tag, width=20_000))


def check_collectives():
    same(sample(RANK).broadcast(1), sample(1))
    for rank, td in enumerate(sample(RANK).all_gather()):
        same(td, sample(rank))
    same(sample(0).scatter(0, [sample(5), sample(6)]), sample(5 + RANK))
    rows = sample(0).unsqueeze(0).clone() if RANK == 0 else sample(4)
    if rows.gather_and_stack(0) is not None:
        same(rows[0], sample(4))
    td = sample(RANK).exclude("tag")
    td.all_reduce()
    same(td, sample(0).exclude("tag") + sample(1).exclude("tag"))


def drop_tags():
    """Make gloo send everything with one tag, and pass for NCCL where that decides anything."""
    from tensordict_torch import _untagged

    _untagged.WITHOUT_TAGS += ("gloo",)
    for name in ("send", "recv"):
        call = getattr(dist.ProcessGroup, name)
        setattr(dist.ProcessGroup, name, lambda g, x, rank, tag, call=call: call(g, x, rank, 0))


if __name__ == "__main__":
    if LIBRARY == "nccl":
        # NCCL lets two ranks share a GPU only if it takes them for two hosts.
        os.environ["NCCL_HOSTID"] = f"rank{RANK}"
        torch.cuda.set_device(RANK % torch.cuda.device_count())
    else:
        drop_tags()
    store, timeout = dist.FileStore(str(Path(sys.argv[2], "store")), 2), timedelta(seconds=30)
    dist.init_process_group(LIBRARY, store=store, rank=RANK, world_size=2, timeout=timeout)
    run_checks(globals())
    dist.destroy_process_group()
