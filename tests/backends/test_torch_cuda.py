"""What only a real GPU shows of torch: waits, races, graphs and compiled kernels."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from ranks import assert_passed, checks_in, run_ranks

from tensordict import TensorDict, cat, nested, pad_sequence, set_device_checks, stack

torch = pytest.importorskip("torch")

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype"),
]

ROWS = 8


def numbers(device="cuda", start=0):
    ids = torch.arange(start, start + ROWS, device=device)
    entries = {"id": ids, "n": {"x": ids[:, None] * torch.ones(3, device=device)}, "split": "train"}
    return TensorDict(entries, [ROWS])


def inputs(device):
    """Return a container, another, an index with repeats and a mask."""
    index = torch.tensor([3, -1, 0, 3, 5, 5, 2, -5], device=device)
    return numbers(device), numbers(device, 100), index, index > 2


def assert_equal(actual, expected):
    assert actual.batch_size == expected.batch_size
    assert (actual.cpu() == expected).all()


def keep_the_stream_busy():
    """Queue about 0.1 s of work, behind which a copy that nothing waits for is still pending."""
    torch.cuda._sleep(200_000_000)


@contextmanager
def no_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def assigned(td, index, value):
    td[index] = value
    return td


# These neither wait nor read the host's memory, so a graph can record them.
ON_THE_DEVICE = {
    "row": lambda td, other, index, mask: td[3],
    "reversed": lambda td, other, index, mask: td[::-1],
    "write a row": lambda td, other, index, mask: assigned(td, 3, other[0]),
    "write a number": lambda td, other, index, mask: assigned(td, slice(2), 7),
    "arithmetic": lambda td, other, index, mask: td * 2 + other,
    "in place": lambda td, other, index, mask: td.add_(other).mul_(3),
    "update_": lambda td, other, index, mask: td.update_(other),
    "zero_": lambda td, other, index, mask: td.zero_(),
    "clone": lambda td, other, index, mask: td.clone().reshape(2, 4),
    "join": lambda td, other, index, mask: cat([stack([td, other])] * 2),
    "sum": lambda td, other, index, mask: td.sum(0),
    "where": lambda td, other, index, mask: td.where(mask, other),
    "masked_fill": lambda td, other, index, mask: td.masked_fill(mask, 1),
    "masked_fill_": lambda td, other, index, mask: td.masked_fill_(mask, 1),
    "flip": lambda td, other, index, mask: td.flip(0).roll(2).repeat_interleave(2),
}
# These wait for a check, unless the checks are off.
CHECKED = {
    "index": lambda td, other, index, mask: td[index],
    "gather": lambda td, other, index, mask: td.gather(0, index),
    "write": lambda td, other, index, mask: assigned(td, index, other),
    "add at": lambda td, other, index, mask: td.at[index].add(other),
    "narrow": lambda td, other, index, mask: td.to(torch.int16),
    "narrowing write": lambda td, other, index, mask: td.update_({"id": other["id"].float()}),
}
# These upload something, without waiting.
FROM_THE_HOST = {
    "list": lambda td, other, index, mask: td[[2, 0, 2]],
    "write at a list": lambda td, other, index, mask: assigned(td, [2, 0, 2], other[:3]),
    "NumPy mask": lambda td, other, index, mask: td[np.arange(ROWS) > 2],
    "list operand": lambda td, other, index, mask: td + list(range(ROWS)),
    "NumPy operand": lambda td, other, index, mask: td + np.arange(ROWS),
    "pad": lambda td, other, index, mask: pad_sequence(
        [TensorDict(x=td["id"][:n]) for n in (2, 5)], return_mask=True
    ),
    "ragged": lambda td, other, index, mask: TensorDict(
        x=nested.nested_tensor([td["id"][:n] for n in (2, 5)])[[1, 0]].to_padded_tensor(0)
    ),
}
OPERATIONS = ON_THE_DEVICE | CHECKED | FROM_THE_HOST


@pytest.mark.parametrize("name", OPERATIONS)
def test_nothing_waits_but_a_check(name):
    arguments = inputs("cuda")
    with no_waits(), set_device_checks(name not in CHECKED):
        result = OPERATIONS[name](*arguments)
    assert all(x.is_cuda for x in result.values(True, True))
    assert_equal(result, OPERATIONS[name](*inputs("cpu")))


@pytest.mark.parametrize("name", ON_THE_DEVICE | CHECKED)
def test_a_graph_replays_on_new_values(name):
    operation, (td, other, index, mask) = OPERATIONS[name], inputs("cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = operation(td, other, index, mask).clone()
    td.add_(10)
    index.copy_(index.flip(0))
    mask.logical_not_()
    expected = operation(td.cpu(), other.cpu(), index.cpu(), mask.cpu())
    graph.replay()
    assert_equal(result, expected)


def test_a_graph_refuses_an_index_on_the_host():
    td = numbers()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        td.add_(1)  # An empty graph warns.
        with pytest.raises(RuntimeError, match="capture"):
            td[[2, 0]]


@pytest.mark.parametrize("write", [False, True])
def test_an_index_is_uploaded_once(write):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Uploads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            flat = torch.utils._pytree.tree_leaves((args, result))
            self.count += {x.device.type for x in flat if torch.is_tensor(x)} == {"cpu", "cuda"}
            return result

    td = TensorDict({key: torch.zeros(ROWS, 2, device="cuda") for key in "abcdef"}, [ROWS])
    with Uploads() as uploads:
        result = assigned(td, [2, 0], td[:2] + 1) if write else td[[2, 0]]
    assert uploads.count == 1
    assert result["f"].sum().item() == 4 * write


@pytest.mark.parametrize("size", [4, 1 << 20])
@pytest.mark.parametrize("way", ["to", "constructor", "set", "update_", "NumPy"])
def test_pinned_memory_can_be_reused_once_a_move_returns(way, size):
    source = torch.ones(size).pin_memory()
    target = TensorDict(x=torch.zeros(size), device="cuda")
    ways = {
        "to": lambda: TensorDict(x=source).to("cuda"),
        "constructor": lambda: TensorDict(x=source, device="cuda"),
        "set": lambda: target.set("x", source),
        "update_": lambda: target.update_({"x": source}),
        "NumPy": lambda: target.set("x", source.numpy()),
    }
    ways[way]()  # The first allocation may wait by itself.
    keep_the_stream_busy()
    moved = ways[way]()
    source.zero_()
    assert moved["x"].all()


def test_a_move_waits_only_for_pinned_memory_and_only_by_default():
    td = TensorDict({key: torch.ones(4) for key in "abcde"})
    pinned = td.pin_memory()
    with no_waits():
        results = [td.to("cuda"), pinned.to("cuda", non_blocking=True)]
    assert all(result.sum(reduce=True).item() == 20 for result in results)


@pytest.mark.parametrize("way", ["to", "update_", "set_at_", "memory_format"])
def test_values_have_arrived_before_the_host_reads_them(way):
    target = TensorDict(x=torch.zeros(2, 3, 4, 5))
    ways = {
        "to": lambda td: td.cpu(),
        "update_": lambda td: target.update_(td, non_blocking=True),
        "set_at_": lambda td: target.set_at_("x", td["x"], slice(None), non_blocking=True),
        "memory_format": lambda td: td.cpu(non_blocking=True, memory_format=torch.channels_last),
    }
    for value in (1.0, 2.0):  # The first allocation may wait by itself.
        source = TensorDict(x=torch.full((2, 3, 4, 5), value, device="cuda"))
        keep_the_stream_busy()
        result = ways[way](source)
        if way != "to":  # The others were asked not to block.
            torch.cuda.synchronize()
        assert (result["x"] == value).all()
        del result


def test_small_tensors_that_move_together_have_memory_of_their_own():
    shapes = [(), (0,), (3,), (2, 2), (1, 5)]
    td = TensorDict({str(shape): torch.rand(shape) for shape in shapes}).to("cuda")
    assert [tuple(x.shape) for x in td.values()] == shapes
    storages = [x.untyped_storage().data_ptr() for x in td.values() if x.numel()]
    assert len(set(storages)) == 4


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # From the compiler's own imports.
def test_compiled_code_makes_its_positions_on_the_device():
    def program(td, index, counts):
        rows = td.gather(0, index).flip(0).repeat_interleave(counts, output_size=ROWS)
        return rows + list(range(ROWS))

    td, _, index, _ = inputs("cuda")
    counts = torch.tensor([2, 0, 1, 1, 3, 0, 0, 1], device="cuda")
    result = torch.compile(program, fullgraph=True)(td, index, counts)
    assert_equal(result, program(td.cpu(), index.cpu(), counts.cpu()))


def test_two_nccl_ranks(tmp_path):
    program = Path(__file__).with_name("programs") / "untagged.py"
    loopback = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket", "NCCL_IB_DISABLE": "1"}
    assert_passed(run_ranks(program, 2, tmp_path, "nccl", **loopback), checks_in(program))
