"""A user's program for mypy and pyright. It is also run, so the calls in it are real.

Each `type: ignore` names an error that both checkers must report on that line.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, assert_type

import numpy as np
from numpy.typing import NDArray

from tensordict import (
    LazyStackedTensorDict,
    PersistentTensorDict,
    TensorClass,
    TensorDict,
    TensorDictBase,
    collate,
    func,
    pad_sequence,
    stack,
)
from tensordict.typing import NestedKey

Floats = NDArray[np.float64]


class Rollout(TensorDict):
    def total_reward(self) -> float:
        return float(self["next", "reward"].sum())


class Pose(TensorClass):
    q: Floats


class Pair(NamedTuple):
    a: Floats
    b: Floats


@dataclass
class Sample:
    q: Floats


def collect() -> Rollout:
    reward = np.arange(12.0).reshape(4, 3)
    return Rollout(obs=np.ones((4, 3, 2)), next={"reward": reward}, batch_size=[4, 3])


def normalise(data: TensorDict) -> TensorDict:
    return (data - data.mean(0)) / (data.std(0) + 1e-8)


def count_rows(data: TensorDictBase) -> int:
    return data.size(0)


def index(data: Rollout, key: NestedKey) -> None:
    mask: NDArray[np.bool_] = np.array([True, False, True, False])
    assert_type(data["obs"], Any)
    assert_type(data["next", "reward"], Any)
    assert_type(data[key], Any)
    assert_type(data[0], Rollout)
    assert_type(data[1:].total_reward(), float)
    assert_type(data[:, -1], Rollout)
    assert_type(data[..., None], Rollout)
    assert_type(data[[0, 2]], Rollout)
    assert_type(data[mask], Rollout)
    assert_type(data.at[0].set(data[1]), Rollout)
    assert_type(data.batches(2, shuffle=True), Iterator[Rollout])
    assert_type(data.size().numel(), int)
    assert_type(data.size(1), int)
    assert_type(stack([data, data]).flatten(0, 1), Rollout)


def compute(data: Rollout, flag: bool) -> None:
    assert_type(data.mean(), Rollout)
    assert_type(data.mean(0), Rollout)
    assert_type(data.sum((0, 1), keepdim=True), Rollout)
    assert_type(data.prod("feature"), Rollout)
    assert_type(data.nansum(0).nanmean(0), Rollout)
    assert_type(data.var(0, correction=0).std(0), Rollout)
    assert_type(data.quantile(0.5, 0), Rollout)
    assert_type(data.amax(0).amin(0).norm(), Rollout)
    assert_type(data.mean(reduce=True), Any)  # An array of any backend.
    assert_type(data.mean(reduce=flag), Any)

    values, indices = data.max(1)
    assert_type(values, Rollout)
    assert_type(indices, Rollout)
    assert_type(data.max(), Rollout)
    assert_type(data.min(1).indices, Rollout)
    assert_type(data.min(1, return_indices=False), Rollout)
    assert_type(data.min(1, return_indices=flag), Any)
    assert_type(data.max(reduce=True), Any)
    assert_type(data.max("feature", reduce=True).values, Any)
    assert_type(data.cummax(1).values, Rollout)
    assert_type(data.cummin(1, return_indices=False), Rollout)

    assert_type(data == data.clone(), Rollout)
    assert_type((data != 0).any(), bool)
    assert_type((data > 0).all(0), Rollout)
    assert_type(data.apply(np.sqrt), Rollout)
    assert_type(data.named_apply(lambda key, array: array), Rollout)


def convert(data: Rollout) -> None:
    pair = Pair(np.zeros(2), np.ones(2))
    assert_type(data.to("float32").contiguous(), Rollout)
    assert_type(data.float().int().bool(), Rollout)
    assert_type(data.to_tensordict(), TensorDict)
    assert_type(data.to_dict(), dict[str, Any])
    assert_type(data.numpy(), dict[str, Any])
    assert_type(data.state_dict(), OrderedDict[str, Any])
    assert_type(data.to_struct_array(), NDArray[np.void])
    assert_type(data.attrs(), TensorDict)
    assert_type(TensorDict.from_namedtuple(pair).to_namedtuple(Pair), Pair)
    assert_type(TensorDict.from_any({"x": [1, 2]}), TensorDict)
    assert_type(TensorDict.from_pytree([1, 2]), TensorDict)
    assert_type(Rollout.fromkeys(["obs"]), Rollout)
    assert_type(TensorDict.from_dataclass(Sample(pair.a)), TensorDict)
    assert_type(TensorDict.from_dataclass(Sample(pair.a), dest_cls=Pose), Pose)
    assert_type(TensorDict.from_list([{"x": 1}, {"x": 2}]), TensorDict)


def transform(data: TensorDict) -> None:
    def count(total: TensorDict, row: TensorDict) -> tuple[TensorDict, None]:
        return total + 1, None

    def double(row: TensorDict) -> TensorDict:
        return row * 2

    assert_type(func.scan(count, TensorDict(n=0), data)[0], TensorDict)
    assert_type(func.vmap(double)(data), TensorDict)


def pad_episodes() -> None:
    episodes = TensorDict.from_list([{"x": np.ones(1)}, {"x": np.ones(2)}], lazy=True)
    assert_type(episodes, LazyStackedTensorDict)
    assert_type(TensorDict.lazy_stack([collect(), collect()]), LazyStackedTensorDict)
    assert_type(TensorDict.maybe_dense_stack([collect(), collect()]), Rollout)
    assert_type(episodes.densify(), TensorDict)
    assert_type(pad_sequence(episodes), TensorDict)
    assert_type(collate([collect(), collect()]), Rollout)
    assert_type(episodes.to_padded_tensor(mask_key="mask"), TensorDict)
    assert_type(collect().to_lazystack(), LazyStackedTensorDict)
    assert_type(collect().to_lazystack().contiguous(), TensorDict)
    assert_type(Pose(np.ones(2), batch_size=[2]).densify().q, Floats)


def store(data: TensorDict, folder: Path) -> None:
    assert_type(data.save(folder / "saved"), TensorDict)
    assert_type(data.memmap_like(folder / "zeros", num_threads=2), TensorDict)
    assert_type(data.consolidate(), TensorDict)
    data.memmap(folder / "early", num_threads=2, return_early=True).result()
    assert_type(TensorDict.from_schema({"x": ([2], "int8")}, batch_size=[3]), TensorDict)
    with_file = assert_type(data.to_h5(folder / "data.h5"), PersistentTensorDict)
    with_file.close()
    assert_type(TensorDict.from_h5(folder / "data.h5"), PersistentTensorDict).close()

    Pose(np.ones(2), batch_size=[2]).save(folder / "pose")
    assert_type(Pose.load_memmap(folder / "pose"), Pose)
    assert_type(Pose.load(folder / "pose"), Pose)
    # The files decide the class, so a program may use the result as a record.
    assert TensorDict.load(folder / "pose").q.shape == (2,)


def main(folder: Path) -> None:
    data = collect()
    assert count_rows(normalise(data)) == 4
    index(data, "obs")
    compute(data, flag=True)
    convert(data)
    pad_episodes()
    transform(TensorDict(x=np.ones(3), batch_size=[3]))
    store(data.to_tensordict(), folder)


def in_other_processes(data: TensorDict, out: Rollout, module: object) -> None:
    """These calls need workers, ranks or torch, so they are checked and not run."""
    assert_type(data.map(normalise), TensorDict)
    assert_type(data.map(normalise, out=out), Rollout)
    assert_type(data.map_iter(count_rows), Iterator[int])
    assert_type(data.all_gather(), list[TensorDict])
    assert_type(data.isend(1), int)
    assert_type(data.isend(1, return_early=True), list[Any])
    with TensorDict.from_module(module).to_module(module) as previous:
        assert_type(previous, TensorDict)


def mistakes(data: TensorDict) -> None:
    data.mean(0).total_reward()  # type: ignore[attr-defined]
    data.mean(axis=0)  # type: ignore[call-overload]
    data.max(0).clone()  # type: ignore[attr-defined]
    data.to_dict().clone()  # type: ignore[attr-defined]
    data[:, 0].batchsize()  # type: ignore[attr-defined]
