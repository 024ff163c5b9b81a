"""Measurements that each need a new process. `overheads.py` runs them: `probes.py NAME ARGS`.

Each prints JSON, and runs with whichever `tensordict` it imports.
"""

import gc
import json
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np


def least(calls: dict[str, Callable[[], Any]], number: int, rounds: int) -> dict[str, float]:
    """Return the least seconds of each call, which take turns."""
    times = [
        {name: timeit.timeit(call, number=number) / number for name, call in calls.items()}
        for _ in range(rounds + 1)
    ]
    return {name: min(turn[name] for turn in times[1:]) for name in calls}


def import_time() -> float:
    start = time.perf_counter()
    import tensordict  # noqa: F401

    return time.perf_counter() - start


def both(framework: str) -> tuple[Any, dict[str, Any]]:
    """Return the 16 entries of the core workloads, as a container and as nested dicts."""
    from frameworks import FRAMEWORKS
    from workloads.data import make_both, nest

    td, flat = make_both(FRAMEWORKS[framework]("cpu"))
    return td, nest(flat)


def jit_call() -> dict[str, float]:
    import jax

    td, plain = both("jax")
    double = jax.jit(lambda tree: jax.tree.map(lambda x: 2 * x, tree))
    pick = jax.jit(lambda tree: tree["a0"] @ tree["left"]["b0"].T)
    calls = {"td, td": lambda: double(td), "dict, dict": lambda: double(plain)}
    calls |= {"td, array": lambda: pick(td), "dict, array": lambda: pick(plain)}
    return least(calls, 100, 50)


def on_container(td: Any) -> Any:
    rows = td[32:64]
    rows["sum"] = rows["a0"] + rows["left", "b0"]
    return (rows * 2).reshape(4, 8)


def on_dicts(tree: dict[str, Any]) -> dict[str, Any]:
    def each(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: each(inner) for key, inner in value.items()}
        return (value[32:64] * 2).reshape(4, 8, 4)

    return each({**tree, "sum": tree["a0"] + tree["left"]["b0"]})


def torch_trace() -> float:
    import torch

    td, plain = both("torch")
    torch.compile(on_dicts, backend="eager", fullgraph=True)(plain)  # Starts the compiler.
    start = time.perf_counter()
    torch.compile(on_container, backend="eager", fullgraph=True)(td)
    return time.perf_counter() - start


def torch_compiled() -> dict[str, float]:
    import torch

    td, plain = both("torch")
    ours, theirs = (torch.compile(f, fullgraph=True) for f in (on_container, on_dicts))
    return least({"td": lambda: ours(td), "dict": lambda: theirs(plain)}, 100, 30)


def growth(framework: str) -> dict[str, list[float]]:
    """Return the seconds of some jobs at 1, 10 and 100 times a size."""
    from frameworks import FRAMEWORKS

    from tensordict import TensorDict, pad_sequence, stack

    fw = FRAMEWORKS[framework]("cpu")

    def table(entries: int, rows: int) -> Any:
        source = {f"k{n}": fw.array(np.ones((rows, 4), "f4")) for n in range(entries)}
        return TensorDict({**source, "tag": [f"t{row}" for row in range(rows)]}, [rows])

    def round_of(td: Any) -> Callable[[], Any]:
        order = np.arange(len(td))[::-1]
        return lambda: stack([TensorDict(td.to_dict(), td.batch_size)[order] + td, td.clone()])

    def stored(td: Any) -> Callable[[], Any]:
        def job() -> None:
            with tempfile.TemporaryDirectory() as folder:
                td.save(folder)

        return job

    def padded(count: int) -> Callable[[], Any]:
        samples = [TensorDict(x=fw.array(np.ones(1 + n % 64)), tag=f"t{n}") for n in range(count)]
        return lambda: pad_sequence(samples, return_mask=True)

    jobs = {
        "entries: build, index, add, clone, stack": lambda n: round_of(table(16 * n, 64)),
        "rows: the same": lambda n: round_of(table(16, 256 * n)),
        "entries: save": lambda n: stored(table(16 * n, 64)),
        "samples: pad_sequence": lambda n: padded(256 * n),
    }
    return {
        name: list(least({str(n): make(n) for n in (1, 10, 100)}, 1, 5).values())
        for name, make in jobs.items()
    }


def resident(field: str) -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


def peak(framework: str, job: str) -> float:
    """Return the most memory that a job on 1 GB adds to the process, over 1 GB."""
    from frameworks import FRAMEWORKS

    import tensordict

    fw, total = FRAMEWORKS[framework]("cpu"), 10**9

    def part(*shape: int) -> Any:
        arrays = {key: fw.array(np.ones(shape, "f4")) for key in "ab"}
        (fw.wait or id)(arrays)
        return tensordict.TensorDict(arrays, shape[:1])

    def run(width: int) -> Callable[[], Any]:
        if job in ("pack", "save"):
            td = part(1000, 10 * width)
            return td.pack if job == "pack" else lambda: td.save(folder.name)
        # The samples of pad_sequence are 91 to 100 long.
        parts = [part(100 - n % 10 * (job == "pad_sequence"), width) for n in range(100)]
        return lambda: getattr(tensordict, job)(parts)

    folder = tempfile.TemporaryDirectory()
    run(1)()
    call = run(total // (100 * 100 * 8))
    time.sleep(0.5)
    gc.collect()  # Only now does JAX free the NumPy arrays that it has copied.
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # Resets the peak.
    before = resident("VmRSS")
    (fw.wait or id)(call() if job != "save" else call().batch_size)
    folder.cleanup()
    return (resident("VmHWM") - before) / total


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
