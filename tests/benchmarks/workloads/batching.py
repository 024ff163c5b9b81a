"""Making batches and taking them apart: padding, packing, lazy stacks, groups and strings."""

import numpy as np
from frameworks import Array, Framework

import tensordict
from tensordict import TensorClass, TensorDict
from workloads.data import KEYS, ROWS, Flat, make_both, make_samples, some_rows
from workloads.registry import Ways, workload

STRINGS = 4096
GROUPS = 8


def make_both_samples(fw: Framework) -> tuple[list[TensorDict], list[Flat]]:
    """Return samples of different lengths, as containers and as dicts."""
    samples = make_samples(fw)
    return [TensorDict(sample, []) for sample in samples], samples


def pad_by_hand(fw: Framework, samples: list[Flat]) -> Flat:
    """Return the padded batch of the samples, with a mask for each entry."""
    batch = {}
    for key in samples[0]:
        column = [sample[key] for sample in samples]
        lengths = np.array([x.shape[0] for x in column])
        batch[key] = fw.pad(column)
        batch[f"masks.{key}"] = fw.array(np.arange(lengths.max()) < lengths[:, None])
    return batch


@workload("batching")
def pad_sequence(fw: Framework) -> Ways:
    tds, samples = make_both_samples(fw)
    return Ways(
        lambda: tensordict.pad_sequence(tds, return_mask=True), lambda: pad_by_hand(fw, samples)
    )


@workload("batching")
def unpad_sequence(fw: Framework) -> Ways:
    tds, samples = make_both_samples(fw)
    td, flat = tensordict.pad_sequence(tds, return_mask=True), pad_by_hand(fw, samples)
    keys = list(samples[0])

    def unpad(batch: Flat) -> list[Flat]:
        columns = [
            [row[:n] for row, n in zip(batch[key], batch[f"masks.{key}"].sum(1).tolist())]
            for key in keys
        ]
        return [dict(zip(keys, row)) for row in zip(*columns)]

    return Ways(
        lambda: tensordict.unpad_sequence(td),
        lambda: unpad(flat),
        # Slicing on the device would compile for every length.
        jax=lambda: fw.device_put(unpad(fw.tree_map(np.asarray, flat))),
    )


@workload("batching")
def collate(fw: Framework) -> Ways:
    tds, samples = make_both_samples(fw)
    pad_keys = dict.fromkeys(samples[0], 0)
    return Ways(
        lambda: tensordict.collate(tds, pad_keys=pad_keys, mask_key="masks"),
        lambda: pad_by_hand(fw, samples),
    )


@workload("batching")
def pack(fw: Framework) -> Ways:
    td, flat = make_both(fw)
    return Ways(lambda: td.pack()[0], lambda: fw.concat([flat[key] for key in sorted(flat)], 1))


@workload("batching")
def unpack(fw: Framework) -> Ways:
    td, _ = make_both(fw)
    packed, layout = td.pack()
    columns = {key: slice(4 * i, 4 * i + 4) for i, key in enumerate(sorted(KEYS))}
    return Ways(
        lambda: layout.unpack(packed), lambda: {key: packed[:, at] for key, at in columns.items()}
    )


@workload("batching", on_arrays=False)
def lazy_stack(fw: Framework) -> Ways:
    tds, samples = make_both_samples(fw)
    return Ways(lambda: tensordict.lazy_stack(tds), lambda: list(samples))


@workload("batching", on_arrays=False)
def lazy_index_32_rows(fw: Framework) -> Ways:
    tds, samples = make_both_samples(fw)
    stack, index = tensordict.lazy_stack(tds), some_rows(fw)
    return Ways(lambda: stack[index], lambda: [samples[i] for i in index.tolist()])


@workload("batching")
def group_by(fw: Framework) -> Ways:
    td, flat = make_both(fw)
    td["group"] = flat["group"] = fw.array(np.random.default_rng(0).integers(GROUPS, size=ROWS))

    def loop() -> tuple[Array, list[Flat]]:
        labels = fw.to_numpy(flat["group"])
        values = np.unique(labels)
        groups = [fw.array(np.flatnonzero(labels == value)) for value in values]
        return fw.array(values), [{key: x[rows] for key, x in flat.items()} for rows in groups]

    return Ways(lambda: tensordict.group_by(td, "group"), loop)


def make_column(fw: Framework) -> tuple[TensorDict, Flat]:
    """Return a container and a dict that hold a column of strings beside their numbers."""
    flat = {"id": fw.array(np.arange(STRINGS)), "text": [f"line {i}" for i in range(STRINGS)]}
    return TensorDict(flat, [STRINGS]), flat


@workload("batching", on_arrays=False)
def strings_construct(fw: Framework) -> Ways:
    _, flat = make_column(fw)
    return Ways(
        lambda: TensorDict(flat, [STRINGS]),
        lambda: {"id": flat["id"], "text": list(flat["text"])},
    )


@workload("batching")
def strings_shuffle(fw: Framework) -> Ways:
    td, flat = make_column(fw)
    order = fw.array(np.random.default_rng(0).permutation(STRINGS))
    ids, text = flat["id"], flat["text"]
    return Ways(
        lambda: td[order], lambda: {"id": ids[order], "text": [text[i] for i in order.tolist()]}
    )


@workload("batching", on_arrays=False)
def strings_read(fw: Framework) -> Ways:
    td, flat = make_column(fw)
    return Ways(lambda: td["text"], lambda: list(flat["text"]))


@workload("batching")
def strings_cat_2(fw: Framework) -> Ways:
    (td, flat), (other_td, other) = make_column(fw), make_column(fw)
    return Ways(
        lambda: tensordict.cat([td, other_td]),
        lambda: {"id": fw.concat([flat["id"], other["id"]]), "text": flat["text"] + other["text"]},
    )


@workload("batching")
def strings_stack_256(fw: Framework) -> Ways:
    rows = [{"id": fw.array(np.array(i)), "text": f"line {i}"} for i in range(256)]
    tds = [TensorDict(row, []) for row in rows]
    return Ways(
        lambda: tensordict.stack(tds),
        lambda: {"id": fw.stack([r["id"] for r in rows]), "text": [r["text"] for r in rows]},
    )


class Step(TensorClass):
    obs: Array
    action: Array
    reward: Array
    done: Array
    task: str = "reach"


def make_step(fw: Framework) -> Flat:
    """Return the array fields of a `Step`."""
    widths = {"obs": 16, "action": 4, "reward": 1, "done": 1}
    return {key: fw.array(np.zeros((ROWS, n), np.float32)) for key, n in widths.items()}


@workload("batching", on_arrays=False)
def tensorclass_construct(fw: Framework) -> Ways:
    flat = make_step(fw)
    return Ways(
        lambda: Step(**flat, batch_size=[ROWS]).obs, lambda: dict(**flat, task="reach")["obs"]
    )


@workload("batching")
def tensorclass_index(fw: Framework) -> Ways:
    flat = make_step(fw)
    step = Step(**flat, batch_size=[ROWS])
    return Ways(lambda: step[3].obs, lambda: {key: x[3] for key, x in flat.items()}["obs"])
