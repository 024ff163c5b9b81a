"""Two gloo ranks: the basic checks, and then every kind of entry and every kind of mistake."""

import sys
from pathlib import Path
from unittest import mock

import gloo_basics
import gloo_buffers
import numpy as np
import pytest
import torch
import torch.distributed as dist
from gloo_basics import RANK, Step, same, sample, wait

from tensordict import NonTensorStack, TensorDict, UnbatchedTensor, lazy_stack
from tensordict.nested import nested_tensor
from tensordict.nn import TensorDictParams


def parts(seed, lengths=None):
    return [torch.full((n, 2), float(seed + n)) for n in lengths or (seed, 2, 0)]


def rich(seed):
    td = sample(seed)
    td["turned"] = (torch.arange(12.0).reshape(4, 3) * seed).T
    td["half"] = torch.full((3,), seed, dtype=torch.bfloat16)
    td["flag"] = torch.tensor([True, seed > 1, False])
    td["wave"] = torch.full((3,), 1j * seed)
    td["nothing"] = torch.zeros(3, 0)
    td["table"] = UnbatchedTensor(torch.full((5,), seed, dtype=torch.int16))
    td["ragged"] = nested_tensor(parts(seed))
    td["task"] = f"task {seed}"
    td["words"] = NonTensorStack(*[f"{seed}{row}" * 10**seed * 400 for row in range(3)])
    td["step"] = Step(torch.ones(3) * seed, f"step {seed}", batch_size=[3])
    rows = [TensorDict({f"k{row}": torch.ones(row + 1) * seed}) for row in range(3)]
    td["lazy"] = lazy_stack(rows)
    return td


def plain(td):
    """Return all that a result of `rich` holds, as built-in values."""
    keys = ["a", ("n", "b"), ("n", "c"), "turned", "half", "flag", "wave", "nothing", "table"]
    return [
        [(td[key].dtype, td[key].tolist()) for key in keys],
        [part.tolist() for part in td["ragged"].unbind()],
        (td["task"], td["words"], type(td["step"]), td["step"].label, td["step"].x.tolist()),
        [{key: x.tolist() for key, x in row.items()} for row in td["lazy"].tensordicts],
    ]


def check_every_kind_of_entry_arrives():
    td = rich(RANK + 1).lock_()
    assert [plain(each) for each in td.all_gather()] == [plain(rich(1)), plain(rich(2))]
    assert plain(td.broadcast(1)) == plain(rich(2))
    assert plain(td.scatter(0, [rich(2), rich(1)])) == plain(rich(2 - RANK))
    if RANK == 1:
        td.send(0)
        td.init_remote(0)
    else:
        td.recv(1)
        assert plain(TensorDict.from_remote_init(1)) == plain(rich(2))
    assert plain(td) == plain(rich(2))


def check_gathered_rows_may_be_ragged():
    if RANK == 1:
        TensorDict(x=torch.ones(4, 2), name="one").gather_and_stack(0)
    else:
        out = TensorDict(x=nested_tensor([torch.zeros(1, 2)]), name="none", batch_size=[1])
        out.gather_and_stack(0)
        assert (out[0]["x"].tolist(), out[0]["name"]) == ([[1, 1]] * 4, "one")


def check_key_order_and_backend_do_not_matter():
    td = sample(RANK + 1)
    if RANK == 1:
        td = TensorDict(n=td["n"], a=td["a"], batch_size=[3]).to_backend("numpy")
    td.all_reduce()
    same(td.to_backend("torch"), sample(1) + sample(2))
    sample(9).send(1) if RANK == 0 else td.recv(0)
    result = td.broadcast(1)
    assert isinstance(result["a"], np.ndarray)
    same(result.to_backend("torch"), sample(9))


def check_a_store_receives():
    if RANK == 0:
        sample(3).send(1)
    else:
        sample(0).memmap(Path(sys.argv[2], "data")).recv(0)
        same(TensorDict.load_memmap(Path(sys.argv[2], "data")), sample(3))


def check_parameters_and_tied_entries():
    for bucket_bytes in (None, 1):
        weight = torch.nn.Parameter(torch.full((2,), RANK + 1.0))
        td = TensorDict(a=weight, b=weight)
        td.all_reduce(bucket_bytes=bucket_bytes)
        assert weight.tolist() == [3, 3]
    (td * 2).send(1) if RANK == 0 else td.recv(0)
    assert (weight.tolist(), weight.is_leaf) == ([3 + 3 * RANK] * 2, True)


def check_a_module_of_parameters():
    params = TensorDictParams(sample(RANK + 1).float())
    same(params.broadcast(1), sample(2).float())
    params.all_reduce()
    assert params["a"].requires_grad
    same(params.data, (sample(1) + sample(2)).float())


def check_one_buffer_is_sent_and_filled_without_a_copy():
    td = TensorDict({f"k{n}": torch.full((2,), n) for n in range(300)}).broadcast(0)
    td["k7"].fill_(RANK)
    group = mock.Mock(wraps=dist.group.WORLD)
    td.send(group=group, group_dst=1) if RANK == 0 else td.recv(group=group, group_src=0)
    (body,) = (group.send.call_args or group.recv.call_args).args[0]
    assert (body.data_ptr(), td["k7"].tolist()) == (td["k0"].data_ptr(), [0, 0])


def check_reductions_cover_ragged_entries_and_spare_the_rest():
    td = TensorDict(r=nested_tensor(parts(RANK, (1, 2))), name=f"rank {RANK}", batch_size=[2])
    td["x"] = torch.ones(2)
    td.reduce(0)
    assert td["name"] == f"rank {RANK}"
    assert td["x"].tolist() == [2 - RANK] * 2
    assert [part[0, 0] for part in td["r"].unbind()] == [[3, 5], [2, 3]][RANK]


def check_received_entries_are_apart_for_autograd():
    td = sample(1).float().broadcast(0)
    weight = torch.ones((), requires_grad=True)
    loss = (td["a"] * weight).sum()
    td["n", "c"].zero_()
    loss.backward()
    assert weight.grad == sample(1)["a"].sum()


def check_the_number_of_messages_does_not_grow():
    td = TensorDict({f"k{n}": torch.ones(2, dtype=[torch.int32, None][n % 2]) for n in range(300)})
    group = mock.Mock(wraps=dist.group.WORLD)
    td.send(group=group, group_dst=1) if RANK == 0 else td.recv(group=group, group_src=0)
    assert group.send.call_count + group.recv.call_count == 2
    for bucket_bytes, count in [(None, 2), (400, 6)]:
        with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as spy:
            td.all_reduce(bucket_bytes=bucket_bytes)
        assert spy.call_count == count


def check_receives_with_one_tag_keep_their_order():
    inboxes = [sample(0) for _ in range(3)]
    if RANK == 1:
        works = [w for td in inboxes[:2] for w in td.irecv(0, return_premature=True)]
        assert not works[0].is_completed()
    dist.barrier()
    if RANK == 0:
        works = [w for seed in range(3) for w in sample(seed + 1).isend(1, return_early=True)]
    else:
        inboxes[2].recv(0)
        for seed, td in enumerate(inboxes):
            same(td, sample(seed + 1))
    wait(works + works)
    assert all(work.is_completed() for work in works)


def check_another_structure_is_refused():
    changes = [
        (lambda td: td.set("a", torch.zeros(3, 7)), r"'a' is an array float32\[3, [27]\] here"),
        (lambda td: td.set("a", td["a"].int()), "'a' is an array (int|float)32"),
        (lambda td: td.rename_key_(("n", "b"), ("n", "z")), r"\('n', '[bz]'\) is an array"),
        (lambda td: td.exclude("a"), "'a' is .*missing"),
    ]
    for change, text in changes:
        td = change(sample(1)) if RANK == 1 else sample(2)
        before = td.clone()
        if RANK == 0:
            for _ in range(2):
                td.send(1)
        else:
            with pytest.raises(RuntimeError, match=text):
                td.recv(0)
            with pytest.raises(RuntimeError, match=text):
                wait(td.irecv(0, return_premature=True))
        with pytest.raises(RuntimeError, match=text):
            td.all_reduce()
        with pytest.raises(RuntimeError, match=text):
            td.reduce(0)
        if RANK == 1:
            td.gather_and_stack(0)
        else:
            with pytest.raises(RuntimeError, match=text):
                td.unsqueeze(0).gather_and_stack(0)
        same(td, before)


def check_other_lengths_cannot_be_reduced():
    td = TensorDict(r=nested_tensor(parts(0, [(1, 2), (2, 1)][RANK])), batch_size=[2])
    with pytest.raises(RuntimeError, match=r"'r' is a nested tensor .* parts of other shapes"):
        td.all_reduce()
    with pytest.raises(ValueError, match="different values of dst or bucket_bytes"):
        sample(1).float().all_reduce(bucket_bytes=[1, None][RANK])


def check_an_entry_that_cannot_be_written():
    if RANK == 0:
        sample(1).send(1)
        return
    td = sample(0).set(("n", "c"), torch.zeros((), dtype=torch.float64).expand(3))
    with pytest.raises(RuntimeError, match=r"\('n', 'c'\).*share memory"):
        td.recv(0)
    same(td, sample(0))


def check_a_failure_of_the_sender_reaches_the_others():
    bad = TensorDict(x=torch.eye(2).to_sparse())
    td = bad if RANK == 0 else TensorDict(x=torch.eye(2))
    calls = [
        lambda: td.send(1) if RANK == 0 else td.recv(0),
        lambda: td.broadcast(0),
        lambda: td.scatter(0, [sample(0), bad]),
        td.all_gather,
        td.all_reduce,
    ]
    for call in calls:
        with pytest.raises(RuntimeError, match="rank 0 could not send" * RANK + ".*'x'.*dense"):
            call()
    with pytest.raises((ValueError, RuntimeError), match="each of 2 ranks, got 1"):
        td.scatter(0, [sample(0)])


def check_a_value_that_the_receiver_cannot_unpickle():
    td = sample(RANK).set("note", None)
    if RANK == 0:
        gloo_basics.Only = type("Only", (), {"__module__": "gloo_basics"})
        td.set("note", gloo_basics.Only()).send(1)
    else:
        with pytest.raises(AttributeError, match="Only"):
            td.recv(0)
        same(td.exclude("note"), sample(1))


def check_calls_that_do_not_pair_up():
    if RANK == 0:
        sample(1).send(1)
        sample(1).init_remote(1)
        sample(1).gather_and_stack(1)
        return
    with pytest.raises(RuntimeError, match="Receive them with recv"):
        TensorDict.from_remote_init(0)
    with pytest.raises(RuntimeError, match="Call from_remote_init"):
        sample(0).recv(0)
    with pytest.raises(RuntimeError, match=r"one row for each other rank: \[1, 3\]"):
        sample(0).gather_and_stack(1)


def check_bad_ranks():
    td = sample(0)
    calls = {
        "exactly one of dst and group_dst": td.send,
        "Pass group too": lambda: td.recv(group_src=0),
        "another of the 2 ranks": lambda: td.isend(RANK),
        "Rank 2 is not in the group": lambda: td.broadcast(2),
    }
    for text, call in calls.items():
        with pytest.raises(ValueError, match=text):
            call()


if __name__ == "__main__":
    gloo_basics.main(vars(gloo_basics) | vars(gloo_buffers) | globals())
