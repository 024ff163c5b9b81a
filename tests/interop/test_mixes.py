"""Containers, indices and values of several backends in one call."""

import pickle

import numpy as np
import pytest
from helpers import grid, host, refused, snapshot

from tensordict import TensorDict, cat, pad_sequence, stack


def test_index_may_be_of_any_backend(source, target):
    td, rows, mask = target.grid(4), source.array([3, -4]), source.array([True, False] * 2)
    target.check_rows(td[rows], [3, 0])
    target.check_rows(td[mask], [0, 2])
    target.check_rows(td[source.array(1)], 1)
    target.check_rows(td.gather(0, source.array([3, 0])), [3, 0])
    target.check_rows(td.where(mask, target.grid(4, start=4)), [0, 5, 2, 7])
    td[rows] = target.rows([8, 9])
    target.check_rows(td, [9, 1, 2, 8])
    with refused(td, IndexError):
        td[source.array([4])] = 0


def test_written_values_take_the_backend_of_the_entry(source, target):
    td = target.grid(4).copy_(source.grid(4, start=4))
    td[[0, 3]] = source.rows([8, 9])
    target.check_rows(td, [8, 5, 6, 9])


def test_lossy_write_from_another_backend_is_refused(source, target):
    td = target.grid(4)
    with refused(td, ValueError, "'id'"):
        td.set_("id", source.array([0.5] * 4))


def test_shuffled_batches_agree(source, target):
    first, second = (lib.grid(4).batches(2, shuffle=True, seed=3) for lib in (source, target))
    assert [batch["tag"] for batch in first] == [batch["tag"] for batch in second]


def test_torch_uint8_index_is_refused_as_ambiguous(on_torch, target):
    with pytest.raises(IndexError, match="uint8"):
        target.grid(4)[on_torch.array([1, 0, 1, 0], "uint8")]


@pytest.fixture
def mixed(on_torch, on_jax):
    entries = {"t": on_torch.array([1, 2, 3]), "sub": {"j": on_jax.array([4, 5, 6])}}
    return TensorDict({**entries, "tag": ["a", "b", "c"]}, [3])


def test_mix_has_no_backend_or_namespace(mixed):
    assert (mixed.backend, mixed["sub"].backend) == (None, "jax")
    assert "torch" in repr(mixed)
    assert "jax" in repr(mixed)
    with pytest.raises(RuntimeError, match="to_backend"):
        _ = mixed.xp
    with pytest.raises(RuntimeError, match="to_backend"):
        mixed.sum(reduce=True)


def test_operations_on_a_mix_keep_each_backend(mixed, on_torch, on_jax):
    mixed[1:][0].add_(10)
    result = (cat([mixed[[1]], mixed[::-1]]) * 2).where([True, True, False, True], 0)
    on_torch.check(result["t"], [24, 6, 0, 2])
    on_jax.check(result["sub", "j"], [30, 12, 0, 8])
    assert result["tag"] == ["b", "c", "b", "a"]
    assert snapshot(pickle.loads(pickle.dumps(mixed))) == snapshot(mixed)


def test_mix_can_be_padded(mixed, on_torch, on_jax):
    td = pad_sequence([mixed[:1], mixed[1:]], return_mask=True)
    on_torch.check(td["t"], [[1, 0], [2, 3]])
    on_jax.check(td["sub", "j"], [[4, 0], [5, 6]])
    assert host(td["masks", "sub", "j"]).tolist() == [[True, False], [True, True]]


def test_mix_converts_to_one_backend(mixed, target):
    result = mixed.to_backend(target.name, target.device)
    target.check(result["t"], [1, 2, 3])
    target.check(result["sub", "j"], [4, 5, 6])


def test_failed_write_into_a_mix_changes_no_backend(mixed):
    with refused(mixed, RuntimeError, "'j'"):
        mixed[0] = {"t": 9, "sub": {"j": np.zeros(5, "int32")}}


@pytest.mark.parametrize("join", [stack, cat, pad_sequence, lambda pair: pair[0] + pair[1]])
def test_one_key_on_two_backends_cannot_be_joined(on_torch, on_jax, join):
    pair = [TensorDict({"culprit": lib.array([1])}, [1]) for lib in (on_torch, on_jax)]
    with pytest.raises(RuntimeError, match=r"culprit.*to_backend"):
        join(pair)


@pytest.mark.parametrize("order", [1, -1])
def test_host_data_follows_the_other_arrays_in_any_order(target, order):
    items = [("n", 1), ("list", [1.5]), ("sub", {"np": grid(2)}), (("a", "x"), target.zeros(1))]
    td = TensorDict(dict(items[::order]))
    td["later", "np"] = grid(2)
    td.update(number=2)
    assert td.backend == target.name


def test_host_data_follows_the_parent_of_an_empty_container(on_jax):
    td = TensorDict({"x": on_jax.zeros(2), "sub": {}}, [2])
    td["sub", "list"] = [1, 2]
    td[0] = {"row": np.float32(1)}
    assert td.backend == "jax"


def test_host_data_follows_a_native_device(target):
    device = target.zeros(1).device
    if isinstance(device, str):
        pytest.skip(f"{target.name} has no device objects")
    target.check(TensorDict(x=grid(2), device=device)["x"], [0, 1])
    target.check(TensorDict(x=grid(2)).to(device)["x"], [0, 1])
    target.check(TensorDict(n=3, device=device)["n"], 3)


def test_batch_size_is_a_torch_size_only_with_torch(on_torch, target):
    torch = pytest.importorskip("torch")
    assert isinstance(target.grid(4).batch_size, torch.Size) == (target.name == "torch")
    assert isinstance(TensorDict({}, [2]).batch_size, torch.Size)
