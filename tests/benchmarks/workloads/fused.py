"""Fused containers of 16 and of 64 small entries. The peer gets its ordinary container.

Every entry of each result is read, and so is every entry of a container that was written.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from frameworks import Framework

import tensordict
from workloads.data import KEYS, ROWS, Flat, nest
from workloads.registry import WORKLOADS, Ways, Workload

BUFFER_ROWS = 20_000
SHAPES = [(), (4,), (8,), (2, 3)]
DTYPES = ["float32"] * 5 + ["int32", "uint8"]


@dataclass(frozen=True)
class Data:
    """The entries of a workload: the shape and the dtype for each key."""

    fw: Framework
    entries: dict[str, tuple[tuple[int, ...], str]]

    def flat(self, batch: tuple[int, ...], seed: int) -> Flat:
        """Return seeded arrays by their flat keys."""
        rng = np.random.default_rng(seed)
        return {
            key: self.fw.array(np.asarray(100 * rng.random(batch + shape), dtype))
            for key, (shape, dtype) in self.entries.items()
        }

    def both(self, *batch: int, seed: int = 0, fused: bool = True) -> tuple[Any, Flat]:
        """Return a container and a flat dict with equal values."""
        td = tensordict.TensorDict(nest(self.flat(batch, seed)), batch)
        if fused and hasattr(tensordict, "fuse"):
            td = tensordict.fuse(td)
        return td, self.flat(batch, seed)

    def ways(self, container: Callable[[], Any], loop: Callable[[], Flat], **more: Any) -> Ways:
        """Return ways that read every entry of their result."""
        keys = {name: tuple(name.split(".")) if "." in name else name for name in self.entries}

        def read(make: Callable[[], Any], keys: dict[str, Any]) -> Flat:
            result = make()
            return {name: result[key] for name, key in keys.items()}

        names = {name: name for name in keys}
        others = {way: partial(read, make, names) for way, make in {"loop": loop, **more}.items()}
        return Ways(partial(read, container, keys), **others)


def random_rows(data: Data) -> Any:
    """Return distinct rows, so that a loop on a GPU writes what a container does."""
    return data.fw.array(np.random.default_rng(0).permutation(BUFFER_ROWS)[:ROWS])


def sample(data: Data) -> Ways:
    (td, flat), rows = data.both(BUFFER_ROWS), random_rows(data)
    return data.ways(lambda: td[rows], lambda: {key: x[rows] for key, x in flat.items()})


def writing(data: Data, index: Any, batch: tuple[int, ...], fused: bool) -> Ways:
    """Return the ways to write rows into a buffer."""
    (td, flat), (new, new_flat) = data.both(BUFFER_ROWS), data.both(*batch, seed=1, fused=fused)

    def container() -> Any:
        td[index] = new
        return td

    def loop() -> Flat:
        for key, x in flat.items():
            x[index] = new_flat[key]
        return flat

    return data.ways(
        container, loop, jax=lambda: {k: x.at[index].set(new_flat[k]) for k, x in flat.items()}
    )


def write_row(data: Data, fused: bool = True) -> Ways:
    return writing(data, 3, (), fused)


def write_slice(data: Data, fused: bool = True) -> Ways:
    return writing(data, slice(64, 96), (32,), fused)


def write_random(data: Data, fused: bool = True) -> Ways:
    return writing(data, random_rows(data), (ROWS,), fused)


def stack_64(data: Data) -> Ways:
    tds, flats = zip(*[data.both(seed=seed) for seed in range(64)])
    return data.ways(
        lambda: tensordict.stack(list(tds)),
        lambda: {key: data.fw.stack([flat[key] for flat in flats]) for key in data.entries},
    )


def clone(data: Data) -> Ways:
    td, flat = data.both(ROWS)
    return data.ways(td.clone, lambda: {key: data.fw.copy(x) for key, x in flat.items()})


def add(data: Data) -> Ways:
    (td, flat), (other, other_flat) = data.both(ROWS), data.both(ROWS, seed=1)
    return data.ways(lambda: td + other, lambda: {k: x + other_flat[k] for k, x in flat.items()})


def update_(data: Data) -> Ways:
    (td, flat), (other, other_flat) = data.both(ROWS), data.both(ROWS, seed=1)

    def loop() -> Flat:
        for key, x in flat.items():
            x[...] = other_flat[key]
        return flat

    return data.ways(
        lambda: td.update_(other),
        loop,
        jax=lambda: {key: data.fw.copy(x) for key, x in other_flat.items()},
    )


def lerp_(data: Data) -> Ways:
    data = Data(data.fw, {key: (shape, "float32") for key, (shape, _) in data.entries.items()})
    (td, flat), (other, other_flat) = data.both(ROWS), data.both(ROWS, seed=1)

    def loop() -> Flat:
        for key, x in flat.items():
            x += 0.01 * (other_flat[key] - x)
        return flat

    return data.ways(
        lambda: td.lerp_(other, 0.01),
        loop,
        jax=lambda: {key: x + 0.01 * (other_flat[key] - x) for key, x in flat.items()},
    )


def to_gpu(data: Data) -> Ways:
    fw = data.fw
    td, flat = Data(replace(fw, array=fw.host_array), data.entries).both(ROWS)
    return data.ways(lambda: td.to("cuda"), lambda: {k: fw.to_device(x) for k, x in flat.items()})


def register(name: str, prepare: Callable[[Data], Ways], group: str = "fused") -> None:
    """Add a workload for 16 entries that are alike, and one for 64 of many shapes and dtypes."""
    names = [f"{side}a{n}" for side in ("", "left.") for n in range(32)]
    for label, entries in {
        "16": dict.fromkeys(KEYS, ((4,), "float32")),
        "64": dict(zip(names, zip(cycle(SHAPES), cycle(DTYPES)))),
    }.items():
        WORKLOADS[f"{group}/{name}/{label}"] = Workload(
            group, True, False, lambda fw, entries=entries: prepare(Data(fw, entries))
        )


for each in (sample, write_row, write_slice, write_random, stack_64, clone, update_, lerp_, add):
    register(each.__name__, each)
for each in (write_row, write_slice, write_random):
    register(f"{each.__name__}_unfused", partial(each, fused=False))
register("fused_to_gpu", to_gpu, "transfer")
