"""TransferQueue: a batch's way into storage and back, in one process.

The queue itself needs a Ray cluster, which listens on the network. So these programs call the steps
that handle containers: describing, splitting among storage units, encoding and merging.
"""

import torch
from transfer_queue.metadata import extract_field_schema
from transfer_queue.storage.managers.simple_storage_manager import AsyncSimpleStorageManager
from transfer_queue.storage.simple_storage import StorageUnitData
from transfer_queue.utils.serial_utils import decode, encode

from tensordict import NonTensorStack, TensorDict


def responses():
    tokens = [torch.randint(100, (length,)) for length in (3, 1, 4, 2)]
    fields = {
        "tokens": torch.nested.as_nested_tensor(tokens, layout=torch.jagged),
        "scores": torch.randn(4, 2),
        "reward": torch.randn(4),
        "prompt": NonTensorStack("a", "bb", "ccc", "dddd"),
        "tools": NonTensorStack({"calls": 1}, {"calls": 0}, {"calls": 2}, {"calls": 5}),
    }
    return TensorDict(fields, batch_size=[4])


def schema():
    described = extract_field_schema(responses())
    return {key: {fact: str(value) for fact, value in described[key].items()} for key in described}


def messages():
    batch = responses()
    batch["nested"] = TensorDict(mask=torch.rand(4, 3) > 0.5, batch_size=[4])
    return {
        "whole": decode(encode({"data": batch})),
        "tensors": decode(encode(batch.select("scores", "nested")[1:3])),
    }


def split_and_merge():
    manager, unit = AsyncSimpleStorageManager, StorageUnitData()
    sent = responses()
    for rows in ([3, 0], [1, 2]):
        part = {key: manager._select_by_positions(column, rows) for key, column in sent.items()}
        unit.put_data(part, rows)
    stored = unit.get_data(list(sent.keys()), [2, 3, 0])
    merged = {key: manager._pack_field_values(values) for key, values in stored.items()}
    batch = TensorDict(merged, batch_size=3)
    return {"batch": batch, "row": batch[2]}


PROGRAMS = [schema, messages, split_and_merge]
