"""Two gloo ranks: which memory a message leaves from and lands in, and streams of messages."""

import gc
import sys
import tempfile
import weakref
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from gloo_basics import RANK, Step, same, wait
from torch.testing._internal.two_tensor import TwoTensor

from tensordict import TensorDict, fuse, is_fused, lazy_stack
from tensordict._fusion.buffers import Buffers
from tensordict.nested import nested_tensor

LARGE = 20_000
"""The floats in each row of an entry that goes by itself."""


def mixed(seed, large=0):
    """Return entries whose sizes leave padding in a block."""
    td = TensorDict(n={}, batch_size=[3])
    for n in range(12):
        dtype = (torch.float32, torch.int64, torch.uint8)[n % 3]
        values = torch.arange(3 * (n + 1)).reshape(3, n + 1) + seed
        td[("n", f"k{n}") if n % 2 else f"k{n}"] = values.to(dtype)
    for n in range(large):
        td[f"large{n}"] = torch.arange(3.0 * LARGE).reshape(3, LARGE) + seed + n
    return td


def backwards(td):
    return TensorDict(dict(reversed(list(td.items(True, True)))), td.batch_size)


def transfer(td, **options):
    td.send(1, **options) if RANK == 0 else td.recv(0, **options)


def transfers(td, times=1, **options):
    """Send a container, and return the address and the size of each transfer of the last time."""
    group = mock.Mock(wraps=dist.group.WORLD)
    for _ in range(times):
        group.reset_mock()
        if RANK == 0:
            td.send(group=group, group_dst=1, **options)
        else:
            td.recv(group=group, group_src=0, **options)
    calls = group.send.call_args_list + group.recv.call_args_list
    return [(call.args[0][0].data_ptr(), call.args[0][0].nbytes) for call in calls]


def span(td):
    """Return where the memory of a container's arrays starts, and its size."""
    arrays = list(td.values(True, True))
    start = min(x.data_ptr() for x in arrays)
    return start, max(x.data_ptr() + x.nbytes for x in arrays) - start


@contextmanager
def no_views():
    with mock.patch.object(Buffers, "made", side_effect=AssertionError("views were made")):
        yield


def check_large_entries_go_as_they_are():
    forms = [lambda td: td, backwards, TensorDict.consolidate, lambda td: td.to_backend("numpy")]
    for forms_of_ranks in zip(forms, forms[1:] + forms[:1]):
        td = forms_of_ranks[RANK](mixed(RANK + 1, large=2))
        found = transfers(td)
        td = td.to_backend("torch", copy=False)
        assert set(found[2:]) == {span(td.select(f"large{n}")) for n in range(2)}
        same(td, mixed(1, large=2))


def check_strided_entries_of_any_size():
    td = mixed(RANK + 1, large=1).apply(lambda x: x.T.contiguous().T)
    for _ in range(3):
        transfer(td)
    same(td, mixed(1, large=1))


def check_conjugated_and_negated_entries_are_written():
    def entries(seed):
        values = torch.full((3,), seed * 1j)
        return TensorDict(conjugated=values.conj(), negated=values.clone().conj().imag)

    td = entries(RANK + 1)
    for _ in range(4):
        transfer(td)
    same(td, entries(1))


def check_a_large_tensor_that_wraps_others():
    values = torch.full((3 * LARGE,), RANK + 1.0)
    transfer(TensorDict(x=TwoTensor(values, values.clone()) if RANK == 1 else values))
    assert (values == 1).all()


def check_a_block_is_one_transfer():
    forms = [
        TensorDict.consolidate,
        lambda td: td.consolidate(share_memory=True),
        lambda td: td.consolidate(Path(sys.argv[2], f"block{RANK}")),
        lambda td: td.broadcast(0),
        lambda td: td.consolidate().broadcast(0),
    ]
    for form in forms:
        td = form(mixed(0, large=1))
        td.update_(mixed(RANK + 1, large=1))
        assert transfers(td, consolidated=True)[1:] == [span(td)]
        same(td, mixed(1, large=1))


def check_a_stream_needs_no_header():
    td = mixed(RANK + 1).consolidate()
    found = transfers(td, times=3, consolidated=True)
    assert found[-1] == span(td)
    assert len(found) == (1 if sys.platform == "linux" else 2)


def check_each_message_of_a_stream_has_its_own_values():
    for form in (TensorDict.copy, TensorDict.consolidate, fuse, backwards):
        for is_early in (False, True):
            td = (TensorDict.copy if form is backwards and RANK == 0 else form)(mixed(0))
            for step in range(1, 6):
                if RANK == 0:
                    works = td.update_(mixed(step)).isend(
                        1, consolidated=True, return_early=is_early
                    )
                else:
                    works = td.irecv(0, consolidated=True, return_premature=is_early)
                wait(works or [])
                same(td, mixed(step))


def check_a_repeated_call_sees_new_keys():
    for form in (TensorDict.copy, fuse):
        td = form(mixed(RANK + 1))
        for _ in range(4):
            transfer(td)
        td["n", "new"] = torch.full((3,), RANK + 7)
        transfer(td)
        assert td["n", "new"].tolist() == [7] * 3


def check_a_repeated_receive_waits_for_earlier_ones():
    first, second = mixed(0), mixed(0)
    for _ in range(4):
        transfer(second)
    if RANK == 0:
        mixed(1).send(1)
        mixed(2).send(1)
        return
    works = first.irecv(0, return_premature=True)
    second.recv(0)
    wait(works)
    same(first, mixed(1))
    same(second, mixed(2))


def check_a_block_spares_the_entries_that_are_left_out():
    td = mixed(RANK + 1).consolidate()
    transfer(td.exclude("k2"), consolidated=True)
    same(td, mixed(1).set("k2", mixed(RANK + 1)["k2"]))


def check_an_entry_that_has_left_its_block():
    def replace(td, new):
        td.unlock_().set("k0", new).lock_()

    def rebind(td, new):
        td["k0"].data = new

    def share(td, new):
        td["k0"].share_memory_().copy_(new)

    def in_a_file(td):
        return td.consolidate(Path(sys.argv[2], f"left{RANK}"))

    for form in (TensorDict.consolidate, in_a_file, lambda td: td.broadcast(0), TensorDict.copy):
        for change in (replace, rebind, share):
            if (form, change) == (in_a_file, share):
                continue  # Its tensors are shared already.
            for changed in (0, 1):
                td = form(mixed(1))
                for _ in range(4):
                    transfer(td, consolidated=True)
                if changed == RANK:
                    change(td, torch.full((3, 1), 9.0))
                transfer(td, consolidated=True)
                same(td, mixed(1) if changed else mixed(1).set("k0", torch.full((3, 1), 9.0)))


def check_an_entry_that_was_transposed_in_place():
    for whole in (False, True):
        td = TensorDict(x=torch.arange(4.0).reshape(2, 2), rest=mixed(1)).consolidate()
        for _ in range(4):
            transfer(td, consolidated=whole)
        if RANK == 0:
            td["x"].t_()
        transfer(td, consolidated=whole)
        assert td["x"].tolist() == [[0, 2], [1, 3]]


def check_a_stream_ends_without_a_trace():
    def start(large):
        td = mixed(1, large).consolidate()
        for _ in range(4):
            transfer(td, consolidated=True)
        return td.update_(mixed(RANK + 2, large))

    for large in (0, 1):
        td = start(large)
        if RANK == 0:
            transfer(td.exclude("k0"), consolidated=True)
        else:
            with pytest.raises(RuntimeError, match=r"'k0' is .* here, and missing"):
                transfer(td, consolidated=True)
            same(td, mixed(3, large))
    td = start(0)
    if RANK == 0:
        transfer(td, consolidated=True)
    else:
        with pytest.raises(RuntimeError, match="'k0' is missing here"):
            transfer(td.exclude("k0"), consolidated=True)
        same(td, mixed(3))
    transfer(td, consolidated=True)
    same(td, mixed(2))
    other = TensorDict(z=torch.full((2,), RANK))
    transfer(other)
    assert other["z"].tolist() == [0, 0]
    start(0)
    mixed(5).init_remote(1) if RANK == 0 else same(TensorDict.from_remote_init(0), mixed(5))


def check_streams_in_both_directions_at_once():
    inbox = mixed(0, large=1)
    for step in range(6):
        large = int(step < 4)
        inbox = inbox if large else mixed(0)
        works = inbox.irecv(1 - RANK, return_premature=True)
        mixed(step + RANK, large).send(1 - RANK)
        wait(works)
        same(inbox, mixed(step + 1 - RANK, large))


def check_more_tags_than_are_remembered():
    td = TensorDict(x=torch.zeros(4))
    group = dist.new_group()
    for tag in range(70):
        for step in range(3):
            transfer(td.fill_("x", step * (1 - RANK)), init_tag=tag, group=group)
            assert td["x"][0] == step


def check_a_refused_string_keeps_the_arrays_out():
    td = mixed(RANK + 1, large=1)
    td["name"] = ["a", "b", "c"] if RANK == 0 else "one"
    if RANK == 0:
        td.send(1)
        return
    with tempfile.TemporaryDirectory() as folder:
        td = td.consolidate(f"{folder}/data")  # Strings in a single file cannot change.
        with pytest.raises(RuntimeError, match="'name'"):
            td.recv(0)
        same(td.exclude("name"), mixed(2, large=1))


def check_autograd_learns_of_a_landing():
    td, weight = mixed(RANK, large=1), torch.ones((), requires_grad=True)
    loss = (td["large0"] * weight).sum()
    transfer(td)
    if RANK == 1:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def check_autograd_ignores_a_refused_message_after_a_stream():
    td, weight = TensorDict(x=torch.ones(3)), torch.ones((), requires_grad=True)
    for _ in range(5):
        transfer(td)
    loss = (td["x"] * weight).sum()
    if RANK == 0:
        TensorDict(y=torch.ones(3)).send(1)
    else:
        with pytest.raises(RuntimeError, match="Nothing was written"):
            td.recv(0)
    loss.backward()


def check_a_large_parameter_stays_a_leaf():
    weight = torch.nn.Parameter(torch.full((3 * LARGE,), RANK + 1.0))
    transfer(TensorDict(w=weight))
    assert (weight.is_leaf, weight.requires_grad, weight.max()) == (True, True, 1)


def check_a_reversed_view_writes_back():
    td = TensorDict(x=torch.arange(3.0) * (1 - RANK), batch_size=[3])
    transfer(td[::-1])
    assert td["x"].tolist() == [0, 1, 2]


def check_nothing_is_kept_alive():
    td = mixed(RANK).consolidate()
    for _ in range(3):
        transfer(td, consolidated=True)
    entry = weakref.ref(td["k0"])
    del td
    gc.collect()
    assert entry() is None


def check_fused_buffers_go_as_they_are():
    def floats(seed):
        return mixed(seed).float().expand(100, 3).reshape(300).repeat(3)

    for backend in ("torch", "numpy"):
        td = fuse((backwards if RANK else TensorDict.copy)(floats(RANK + 1)).to_backend(backend))
        with no_views():
            found = transfers(td)
            tag = td.isend(1, init_tag=5) if RANK == 0 else td.recv(0, init_tag=5)
        assert (tag, is_fused(td)) == (5 + 11, True)
        td = td.to_backend("torch", copy=False)
        assert found[1:] == [(td["k0"].data_ptr(), floats(0).bytes())]
        same(td, floats(1))


def with_riders(seed):
    td = mixed(seed, large=1)
    td["step"] = Step(torch.ones(3) * seed, f"step {seed}", batch_size=[3])
    td["n", "ragged"] = nested_tensor([torch.ones(n + seed) for n in range(3)])
    return td


def same_with_riders(td, seed):
    td = td.to_backend("torch")
    same(td.exclude(("n", "ragged")), with_riders(seed).exclude(("n", "ragged")))
    assert [len(part) for part in td["n", "ragged"].unbind()] == [seed, seed + 1, seed + 2]
    assert (type(td["step"]), td["step"].label) == (Step, f"step {seed}")


def check_fused_containers_meet_any_others():
    def partly(td):
        return fuse(td.exclude("k0")).set("k0", td["k0"])

    def narrowed(td):
        return fuse(td.set("extra", torch.ones(3, 2))).exclude("extra")

    def inside(td):
        return td.set("n", fuse(td["n"]))

    forms = [TensorDict.copy, fuse, partly, narrowed, inside]
    for sent in forms:
        for received in forms:
            td = (sent, received)[RANK](with_riders(RANK + 1))
            was_fused = is_fused(td), is_fused(td["n"])
            transfer(td)
            assert (is_fused(td), is_fused(td["n"])) == was_fused
            same_with_riders(td, 1)


def check_a_stack_of_fused_members():
    td = fuse(lazy_stack([mixed(RANK + 1), mixed(RANK + 2)]))
    with no_views():
        transfer(td)
    assert is_fused(td)
    same(td[1], mixed(2))


def check_a_fused_receiver_on_jax():
    if find_spec("jax") is None:
        return
    td = fuse(mixed(RANK + 1).float())
    td = fuse(td.to_backend("jax")) if RANK == 1 else td
    transfer(td)
    assert is_fused(td)
    same(td.to_backend("torch"), mixed(1).float())


def check_a_fused_mismatch_names_the_entry():
    for change in (lambda td: td.set("k0", torch.ones(3, 2)), lambda td: td.double()):
        td = mixed(RANK + 1).exclude("n").float()
        td = fuse(change(td) if RANK else td)
        before = td.clone()
        if RANK == 0:
            td.send(1)
        else:
            with pytest.raises(RuntimeError, match=r"'k0' is an array float\d+\[3, [12]\] here"):
                td.recv(0)
        with pytest.raises(RuntimeError, match="'k0' is an array"):
            td.all_reduce()
        same(td, before)


def check_new_containers_arrive_fused():
    td = fuse(with_riders(RANK + 1))
    with no_views():
        results = [td.broadcast(0), td.all_gather()[0], td.scatter(0, [td, td])]
        if RANK == 0:
            td.init_remote(1)
        else:
            results.append(TensorDict.from_remote_init(0))
    for result in results:
        assert is_fused(result)
        same_with_riders(result, 1)


def check_autograd_learns_of_a_fused_reduction():
    td, weight = fuse(mixed(RANK)), torch.ones((), requires_grad=True)
    loss = (td["k0"] * weight).sum()
    td.all_reduce()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def check_fused_reductions():
    td = fuse(mixed(RANK + 1).set("name", f"rank {RANK}"))
    with no_views():
        td.all_reduce()
    assert (is_fused(td), td["name"]) == (True, f"rank {RANK}")
    same(td.exclude("name"), mixed(1) + mixed(2))
    td = fuse(mixed(1)) if RANK == 0 else mixed(2)
    td.all_reduce()
    same(td, mixed(1) + mixed(2))
