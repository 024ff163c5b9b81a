"""verl: the batches that its trainer and its workers exchange."""

import os
import pickle
from unittest import mock

import numpy as np
import torch
from verl import protocol
from verl.protocol import DataProto
from verl.utils import tensordict_utils


def prompts():
    tensors = {"ids": torch.randint(100, (6, 4)), "score": torch.randn(6)}
    names = np.array(list("abcdef"), dtype=object)
    return DataProto.from_dict(tensors, {"name": names}, meta_info={"temperature": 0.7})


def contents(data):
    return {"batch": data.batch, "other": data.non_tensor_batch, "meta": data.meta_info}


def data_proto():
    data = prompts()
    padded, padding = protocol.pad_dataproto_to_divisor(data, 4)
    joined = DataProto.concat(padded.chunk(4)[::-1])
    joined.reorder(torch.randperm(8))
    extra = DataProto.from_dict({"value": torch.randn(6), "score": data.batch["score"]})
    folded = protocol.fold_batch_dim(prompts(), 2)
    results = {
        "unpadded": protocol.unpad_dataproto(padded, padding),
        "joined": joined,
        "repeated": data.repeat(2, interleave=True),
        "uneven": data.sample_level_repeat([1, 0, 2, 1, 1, 3]),
        "chosen": data[np.array([4, 1])],
        "item": data[2],
        "union": prompts().select(["ids"]).union(extra).rename("value", "baseline"),
        "popped": prompts().pop(["score"], ["name"]),
        "folded": folded,
        "unfolded": protocol.unfold_batch_dim(folded),
    }
    minibatches = [contents(part) for part in data.make_iterator(3, epochs=1, seed=0)]
    return {"minibatches": minibatches, **{key: contents(data) for key, data in results.items()}}


def serialization():
    data = prompts()
    data.save_to_disk("data.pkl")
    with mock.patch.dict(os.environ, VERL_DATAPROTO_SERIALIZATION_METHOD="numpy"):
        through_numpy = pickle.loads(pickle.dumps(data))
    plain = data.to_tensordict()
    return {
        "loaded": contents(DataProto.load_from_disk("data.pkl")),
        "through_numpy": contents(through_numpy),
        "plain": plain,
        "from_plain": contents(DataProto.from_tensordict(plain)),
    }


def ragged_batches():
    lengths = (3, 1, 4, 2)
    ids = [torch.randint(100, (length,)) for length in lengths]
    positions = [torch.randint(9, (3, length)) for length in lengths]
    columns = {
        "ids": tensordict_utils.nested_tensor_from_tensor_list(ids),
        "positions": tensordict_utils.nested_tensor_from_tensor_list(positions, ragged_idx=2),
        "score": torch.randn(4),
        "turns": [[{"role": "user"}], [], [{"role": "tool"}, {"role": "user"}], []],
    }
    batch = tensordict_utils.get_tensordict(columns, {"temperature": 0.7})
    chunks = tensordict_utils.chunk_tensordict(batch, 2)
    return {
        "ragged_dim": batch["positions"]._ragged_idx,
        "chunks": chunks,
        "joined": tensordict_utils.concat_tensordict(chunks[::-1]),
        "chosen": tensordict_utils.index_select_tensor_dict(batch, [2, 0]),
        "padded": tensordict_utils.pad_to_divisor(batch.select("score", "temperature"), 3),
        "turns": tensordict_utils.get(batch, "turns"),
        "temperature": tensordict_utils.pop(batch, "temperature"),
    }


PROGRAMS = [data_proto, serialization, ragged_batches]
