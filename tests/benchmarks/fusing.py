"""What fusing gains and loses beside our own ordinary container.

    python tests/benchmarks/fusing.py [keys] [floor] [losses] [widths] [kit]

The group `fused` of `run.py` compares with the peer and with loops. The two sides of a ratio take
turns in one process, and the best turn of each counts.
"""

import argparse
from functools import partial
from unittest.mock import patch

import jax
import numpy as np
from neutral import BACKENDS, KIT, best

from tensordict import Spec, TensorDict, func, fuse, random, stack, unfuse
from tensordict.backend import get_backend

ROWS = 100_000


def container(backend, batch, widths):
    """Return an ordinary container with one float32 entry of each width."""
    entries = {f"k{n}": np.ones((*batch, width), "float32") for n, width in enumerate(widths)}
    return TensorDict(entries, batch, backend=backend)


def some_rows(backend, count=ROWS):
    rows = np.random.default_rng(0).integers(count, size=256, dtype="int32")
    return TensorDict(rows=rows, backend=backend)["rows"]


def awaited(function):
    """Return a function that also waits for JAX, and makes no entry for that."""

    def call():
        result = function()
        if isinstance(result, TensorDict):
            result = result._holding.stored(result)[0]._models([])
        jax.block_until_ready(result) if isinstance(result, (list, jax.Array)) else None

    return call


def gain(backend, work, *containers):
    """Return the time of a function on ordinary containers, over its time on fused ones."""
    sides = [partial(work, *containers), partial(work, *map(fuse, containers))]
    ordinary, fused = best(*map(awaited, sides) if backend == "jax" else sides, turns=7)
    return ordinary / fused


def put(td, index, value):
    return td.at[index].set(value, donate=True)


def operations(backend, keys):
    """Return the operations on fused rows of 1,024 numbers under some keys."""
    make = partial(container, backend, widths=[1024 // keys] * keys)
    buffer, batch, other = (fuse(make([size])) for size in (10_000, 256, 256))
    rows, steps = some_rows(backend, 10_000), [fuse(make([])) for _ in range(16)]
    return {
        "sample": lambda: buffer[rows],
        "write a row": lambda: put(buffer, 3, steps[0]),
        "write rows": lambda: put(buffer, rows, batch),
        "stack": lambda: stack(steps),
        "reshape": lambda: batch.reshape(16, 16),
        "clone": batch.clone,
        "lerp_": lambda: batch.lerp_(other, 0.1),
        "+": lambda: batch + other,
    }


def measure_keys():
    print("Time with 256 keys over time with 16, for the same data, with no entry read:")
    for backend in BACKENDS:
        few, many = operations(backend, 16), operations(backend, 256)
        wrap = awaited if backend == "jax" else lambda function: function
        times = {name: best(wrap(few[name]), wrap(many[name]), turns=7) for name in few}
        print(
            f"  {backend:<6}" + ", ".join(f"{name} {b / a:.2f}" for name, (a, b) in times.items())
        )


def measure_floor():
    print("Microseconds on torch: the kernel, the views, and all with each entry read by key:")
    for keys in (16, 64):
        buffer, batch, other = (fuse(container("torch", [n], [4] * keys)) for n in (ROWS, 256, 256))
        big, first, second = (td._holding.buffers.arrays[0] for td in (buffer, batch, other))
        rows, names = some_rows("torch").long(), list(batch.keys())
        cases = {
            "sample": (partial(big.index_select, 0, rows), partial(buffer.__getitem__, rows)),
            "clone": (first.clone, batch.clone),
            "+": (partial(first.add, second), partial(batch.add, other)),
            "update_": (partial(first.copy_, second), partial(batch.update_, other)),
            "lerp_": (partial(first.lerp_, second, 0.1), partial(batch.lerp_, other, 0.1)),
        }
        split = partial(get_backend("torch").split_columns, [first], [(((4,), keys),)])
        for name, (bare, whole) in cases.items():
            times = best(bare, split, lambda f=whole, k=names: list(map(f().__getitem__, k)))
            kernel, views, total = [1e6 * seconds for seconds in times]
            views = 0 if name.endswith("_") else views
            print(f"  {keys} keys, {name:<8}{kernel:6.1f}{views:6.1f}{total:6.1f}")


def read_all(td):
    return list(td.values())


def losing_cases(backend):
    """Return for each case its function and its containers."""
    buffer, rows = container(backend, [ROWS], [4] * 64), some_rows(backend)
    few = container(backend, [256], [4, 4])
    images = container(backend, [2000], [3 * 64 * 64] + [1] * 15)
    picked = some_rows(backend, 2000)
    return {
        "sum one entry of 64, 100,000 rows": (lambda td: td["k0"].sum(), buffer),
        "sample, and read one entry of 64": (lambda td: td[rows]["k0"], buffer),
        "select 2 of 64, and sample": (lambda td: read_all(td.select("k0", "k1")[rows]), buffer),
        "set_ one entry of 64": (lambda td: td.set_("k0", td["k1"])[rows], buffer),
        "apply": (lambda td: td[rows].apply(lambda x: x * x), buffer),
        "add a key, and slice": (lambda td: read_all(td[rows].set("x", rows)[:32]), buffer),
        "clone 2 entries, and read them": (lambda td: read_all(td.clone()), few),
        "sample 48 kB images beside 15 scalars": (lambda td: read_all(td[picked]), images),
    }


def measure_losses():
    print("Ordinary time over fused time:" + " " * 12 + "".join(f"{b:>8}" for b in BACKENDS))
    cases = {backend: losing_cases(backend) for backend in BACKENDS}
    for name in cases["numpy"]:
        print(f"  {name:<40}" + "".join(f"{gain(b, *cases[b][name]):8.3f}" for b in BACKENDS))


def measure_widths():
    print("One wide entry beside 15 scalars, on torch. Time with it outside over time with it in:")
    rows = some_rows("torch", 5000)
    for width in (64, 256, 512, 1024, 4096, 16384):
        td, sides = container("torch", [5000], [width] + [1] * 15), []
        for widest in (4, 1 << 30):
            with patch("tensordict._fusion.arrange.WIDEST_ROW", widest):
                sides.append(fuse(td))
        works = {
            "sample": lambda own: read_all(own[rows]),
            "sample, and sum each": lambda own: [x.sum() for x in own[rows].values()],
            "sum a scalar": lambda own: own["k1"].sum(),
        }
        times = {name: best(*[partial(work, x) for x in sides]) for name, work in works.items()}
        print(
            f"  {4 * width:>6} bytes: "
            + ", ".join(f"{k} {a / b:.2f}" for k, (a, b) in times.items())
        )


def kit_gains(backend, fields, is_compiled):
    """Return the gain of the kit's buffer in adding and in sampling."""
    spec = Spec({f"k{n}": ((4,), "float32") for n in range(fields - 1)}, done=((), "bool"))
    fused = KIT["new_buffer"](spec, 32, 4096, backend=backend)
    fused = fused._replace(size=fused.size + 4096)
    buffers = [
        fused._replace(steps=unfuse(fused.steps), size=fused.size + 0, cursor=fused.cursor + 0),
        fused,
    ]
    rollout, key = spec.zeros([32, 8], backend=backend), random.key(0, backend)
    add, sample = KIT["add"], lambda key, buffer: read_all(KIT["sample"](key, buffer, 64, 4))
    if is_compiled:
        add, sample = func.jit(add, donate_argnums=0), func.jit(sample)

    def adding(side):
        buffers[side] = add(buffers[side], rollout)
        return buffers[side].cursor

    adds = best(partial(adding, 0), partial(adding, 1), turns=7)
    samples = best(*[lambda own=own: sample(key, own)[-1] for own in buffers], turns=7)
    return [ordinary / fused for ordinary, fused in (adds, samples)]


def measure_kit():
    print("The RL kit. Ordinary time over fused time to add, to sample, and to update the target:")
    for backend, is_compiled in [("numpy", 0), ("torch", 0), ("torch", 1), ("jax", 1)]:
        for fields, weights in ((6, 2), (32, 32)):
            params = container(backend, [], [64] * weights)
            update = gain(backend, lambda td, online=params: td.lerp_(online, 0.5), params.clone())
            gains = [*kit_gains(backend, fields, is_compiled), update]
            name = f"{backend}{', jit' if is_compiled else ''}, {fields} fields, {weights} weights"
            print(f"  {name:<42}" + "".join(f"{each:8.2f}" for each in gains))


if __name__ == "__main__":
    parts = {
        "keys": measure_keys,
        "floor": measure_floor,
        "losses": measure_losses,
        "widths": measure_widths,
        "kit": measure_kit,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {list(parts)}")
    for part in parser.parse_args().parts or parts:
        parts[part]()
