"""Packed sequences under JAX's transforms."""

import pytest

from tensordict import TensorDict, cu_seqlens, pack_sequences, unpack_sequences

jax = pytest.importorskip("jax")


def test_jit_compiles_once_for_all_minibatches():
    traces = []

    @jax.jit
    def step(rows):
        traces.append(rows)
        return rows.set("double", rows["ids"] * 2)

    for ids in ([[1, 2], [3]], [[4], [5], [6, 7]]):
        samples = [TensorDict(ids=part, label=part[0], backend="jax") for part in ids]
        back = unpack_sequences(step(pack_sequences(samples, 5, per_sample="label")))
        assert back["double"].tolist() == [[2 * n for n in part] for part in ids]
        assert back["label"].tolist() == [part[0] for part in ids]
    assert len(traces) == 1
    with pytest.raises(ValueError, match=r"'segment_ids'.*outside jit"):
        jax.jit(cu_seqlens)(pack_sequences(samples, 5, per_sample="label"))
