"""Two gloo ranks. These checks also pass on PyTorch's tensordict."""

import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from tensordict import TensorDict, lazy_stack, tensorclass

sys.path.insert(0, str(Path(__file__).parents[2]))
from ranks import run_checks

RANK = int(sys.argv[1])
TIMEOUT = timedelta(seconds=30)


@tensorclass
class Step:
    x: torch.Tensor
    label: str


def sample(seed):
    entries = {
        "a": torch.arange(6.0).reshape(3, 2) + seed,
        "n": {"b": torch.arange(3) * seed, "c": torch.full((3,), seed, dtype=torch.float64)},
    }
    return TensorDict(entries, [3], names=["row"])


def same(td, expected):
    assert td.batch_size == expected.batch_size
    assert set(td.keys(True, True)) == set(expected.keys(True, True))
    assert (td == expected).all()


def wait(works):
    assert isinstance(works, list)
    for work in works:
        work.wait()


def check_send_writes_in_place_and_returns_the_last_tag():
    td = sample(RANK + 1)
    held = td["a"]
    if RANK == 0:
        assert td.send(1, init_tag=5) is None
        assert td.isend(1, init_tag=5) == 7
    else:
        assert td.recv(0, init_tag=5) == 7
        assert td.irecv(0, init_tag=5) is None
    same(td, sample(1))
    assert td["a"] is held


def check_both_ranks_post_before_they_wait():
    inbox = sample(0)
    works = inbox.irecv(1 - RANK, return_premature=True, init_tag=10 * RANK)
    sample(RANK + 1).send(1 - RANK, init_tag=10 * (1 - RANK))
    wait(works)
    same(inbox, sample(2 - RANK))


def check_tags_keep_transfers_apart():
    for pseudo_rand in (False, True):
        if RANK == 0:
            sent = {tag: sample(tag) for tag in (20, 30)}
            options = {"return_early": True, "pseudo_rand": pseudo_rand}
            wait([w for tag in sent for w in sent[tag].isend(1, init_tag=tag, **options)])
            continue
        for tag in (30, 20):
            td = sample(0)
            td.recv(0, init_tag=tag, pseudo_rand=pseudo_rand)
            same(td, sample(tag))


def check_a_group_that_is_not_registered():
    store = dist.FileStore(str(Path(sys.argv[2], "apart")), 2)
    group, td = dist.ProcessGroupGloo(store, 1 - RANK, 2, TIMEOUT), sample(RANK)
    if RANK == 1:
        td.send(group=group, group_dst=1)
    else:
        td.recv(group=group, group_src=0)
    same(td, sample(1))


def check_init_remote_and_later_batches():
    if RANK == 0:
        assert sample(4).init_remote(1) is None
        sample(5).send(1, consolidated=True)
        assert sample(6).isend(1, consolidated=True) is None
        sample(7).init_remote(use_broadcast=True)
        return
    td = TensorDict.from_remote_init(0)
    same(td, sample(4))
    assert td.names == ["row"]
    assert td.recv(0, consolidated=True) is None
    same(td, sample(5))
    wait(td.irecv(0, consolidated=True, return_premature=True))
    same(td, sample(6))
    same(TensorDict.from_remote_init(0, use_broadcast=True), sample(7))


def check_consolidated_containers():
    td = sample(RANK + 1).consolidate(metadata=True)
    td.send(1, consolidated=True) if RANK == 0 else td.recv(0, consolidated=True)
    same(td, sample(1))
    assert td.is_consolidated()
    same(td.broadcast(0), sample(1))


def check_a_record_keeps_its_class():
    if RANK == 0:
        Step(torch.ones(2), "go", batch_size=[2]).init_remote(1)
    else:
        step = TensorDict.from_remote_init(0)
        assert (type(step), step.label, step.x.tolist()) == (Step, "go", [1, 1])


def check_broadcast():
    td = sample(3) if RANK == 1 else TensorDict()
    result = td.broadcast(1, device="cpu")
    same(result, sample(3))
    assert result is not td


def check_all_gather_of_different_containers():
    parts = [sample(1), TensorDict(z=torch.ones(5, dtype=torch.bool), batch_size=[5])]
    results = parts[RANK].all_gather()
    assert len(results) == 2
    for result, part in zip(results, parts):
        same(result, part)


def check_scatter():
    parts = [sample(1)[:1], sample(2)]
    same(TensorDict().scatter(0, parts if RANK == 0 else None), parts[RANK])


def check_gather_and_stack():
    for out in (sample(0).unsqueeze(0).clone(), TensorDict(batch_size=[1, 3])):
        if RANK == 0:
            assert out.gather_and_stack(0) is out
            same(out[0], sample(8))
        else:
            assert sample(8).gather_and_stack(0) is None


def check_all_reduce():
    for bucket_bytes in (None, 1, 1000):
        td = sample(RANK + 1)
        assert td.all_reduce(bucket_bytes=bucket_bytes) is None
        same(td, sample(1) + sample(2))
        td = sample(RANK + 1)
        wait(td.all_reduce(dist.ReduceOp.MAX, async_op=True, bucket_bytes=bucket_bytes))
        same(td, sample(2))


def check_reduce():
    first, second = sample(RANK + 1), lazy_stack([sample(RANK + 1), sample(RANK + 1)])
    assert first.reduce(1, async_op=True) is None
    wait(second.reduce(1, dist.ReduceOp.MIN, async_op=True, return_premature=True))
    if RANK == 1:
        same(first, sample(1) + sample(2))
        same(second[1], sample(1))


def check_a_group_of_one():
    group = dist.new_group([1], timeout=TIMEOUT)
    if RANK == 1:
        td = sample(2)
        td.all_reduce(group=group)
        same(td.broadcast(1, group=group), sample(2))
        same(td.scatter(1, td.all_gather(group=group), group=group), sample(2))


def main(scope):
    torch.set_num_threads(1)
    store = dist.FileStore(str(Path(sys.argv[2], "store")), 2)
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=2, timeout=TIMEOUT)
    run_checks(scope)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(globals())
