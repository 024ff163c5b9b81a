"""Packing sequences on torch: its own nested tensors, autograd and attention."""

import itertools

import numpy as np
import pytest

from tensordict import TensorDict, cu_seqlens, pack_sequences, unpack_sequences
from tensordict.backend import BackendError

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("layout", ["jagged", "strided"])
@pytest.mark.filterwarnings("ignore:.*nested tensors is in prototype")
def test_its_own_nested_tensors(layout):
    parts = [torch.tensor(ids) for ids in ([1], [2, 3, 4], [5, 6])]
    ids = torch.nested.nested_tensor(parts, layout=getattr(torch, layout))
    packed = pack_sequences(TensorDict(ids=ids, batch_size=[3]), 4)
    assert packed["ids"].tolist() == [[2, 3, 4, 1], [5, 6, 0, 0]]


def test_autograd_reaches_the_tokens_that_were_kept():
    parts = [torch.ones(n, requires_grad=True) for n in (1, 3)]
    packed = pack_sequences([{"x": x} for x in parts], 2, too_long="truncate")
    packed["y"] = packed["x"] * (packed["position_ids"] + 2)
    unpack_sequences(packed)["y"].values().sum().backward()
    assert [x.grad.tolist() for x in parts] == [[2], [2, 3, 0]]


def test_attention_between_the_offsets_is_that_of_each_sample():
    def attend(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    generator = torch.Generator().manual_seed(0)
    parts = [torch.randn(n, 4, generator=generator) for n in (2, 4, 1, 3, 1)]
    packed = pack_sequences([{"x": x} for x in parts], 5)
    flat, bounds = packed["x"].flatten(0, 1), itertools.pairwise(cu_seqlens(packed).tolist())
    packed["y"] = torch.cat([attend(flat[start:stop]) for start, stop in bounds]).view(3, 5, 4)
    torch.testing.assert_close(list(unpack_sequences(packed)["y"]), list(map(attend, parts)))


def test_lists_follow_the_tensors_beside_them():
    packed = pack_sequences([{"ids": [1], "x": torch.ones(1), "w": np.ones(1), "p": [0.5]}], 2)
    assert packed.backend == "torch"
    assert (packed["ids"].dtype, packed["p"].dtype) == (torch.int64, torch.float32)


def test_samples_on_two_backends_are_refused():
    with pytest.raises(BackendError, match="'ids' on different backends"):
        pack_sequences([TensorDict(ids=np.ones(1)), TensorDict(ids=torch.ones(1))], 5)
