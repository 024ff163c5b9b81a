"""A process that times workloads on one framework, with whichever `tensordict` it imports.

It reads one request a line, a method of `Worker` and its arguments as JSON, and answers each.
"""

import hashlib
import json
import os
import runpy
import sys
import timeit
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from frameworks import FRAMEWORKS
from workloads import WORKLOADS

import tensordict


def fingerprint(
    value: Any, to_numpy: Callable[[Any], np.ndarray], path: str = ""
) -> dict[str, str]:
    """Return a digest of each leaf of a result, by a path that ignores how keys are nested."""
    if isinstance(value, tensordict.LazyStackedTensorDict):
        value = value.tensordicts
    elif type(value).__name__ == "NestedTensor":  # Ours, or torch's jagged one.
        value = value.unbind()
    if isinstance(value, (list, tuple)):
        if all(isinstance(item, str) for item in value):
            return {path: hashlib.sha256(repr(list(value)).encode()).hexdigest()}
        children = list(enumerate(value))
    elif hasattr(value, "keys"):
        children = [(key, value[key]) for key in value.keys()]  # noqa: SIM118 (iter gives rows)
    else:
        array = to_numpy(value)
        return {path: f"{array.dtype}{array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"}
    leaves = {}
    for key, child in children:
        leaves |= fingerprint(child, to_numpy, f"{path}.{key}" if path else str(key))
    return leaves


def rivals() -> dict[str, dict[str, Any]]:
    """Return, for each other library that is installed, what it changes in the framework."""
    from torch.utils import _pytree

    found: dict[str, dict[str, Any]] = {"pytree": {"tree_map": _pytree.tree_map}}
    if find_spec("optree"):
        import optree

        found["optree"] = {"tree_map": optree.tree_map}
    if package := find_spec("tianshou"):
        # The one file, because the package imports a simulator and much else.
        batch = runpy.run_path(str(Path(package.origin).parent / "data/batch.py"))["Batch"]
        found["Batch"] = {"container": lambda entries, batch_size: batch(entries)}
    return found


class Worker:
    """Holds the data of one workload at a time."""

    def __init__(self, name: str, device: str) -> None:
        self.name = name
        self.framework = FRAMEWORKS[name](device)
        self.rivals = rivals() if name == "torch" else {}
        self.calls: dict[str, Callable[[], Any]] = {}

    def describe(self) -> dict[str, Any]:
        """Return the versions in use."""
        return {
            "framework": import_module(self.name).__version__,
            "tensordict": tensordict.__version__,
            "is_ours": hasattr(tensordict, "set_default_backend"),
        }

    def prepare(self, name: str) -> list[str]:
        """Make the data of a workload, and return the ways that this process can do it."""
        workload, wait = WORKLOADS[name], self.framework.wait
        ways = workload.prepare(self.framework)
        self.between_turns = ways.between_turns
        loop = (ways.jax or ways.tree or ways.loop) if self.name == "jax" else ways.loop
        calls = {"container": ways.container, "loop": loop, "jagged": ways.jagged}
        for way, change in self.rivals.items() if workload.group == "core" else ():
            if "tree_map" in change or workload.in_batch:
                theirs = workload.prepare(replace(self.framework, **change))
                calls[way] = theirs.tree if "tree_map" in change else theirs.container
        self.calls = {way: call for way, call in calls.items() if call is not None}
        if wait is not None and workload.on_arrays:
            self.calls = {way: lambda f=f: wait(f()) for way, f in self.calls.items()}
        return list(self.calls)

    def result(self, way: str) -> dict[str, str]:
        """Run one way once, which also warms it up, and return the result's fingerprint."""
        return fingerprint(self.calls[way](), self.framework.to_numpy)

    def time(self, way: str, number: int) -> float:
        """Return the mean seconds of `number` calls."""
        self.between_turns()
        return timeit.timeit(self.calls[way], number=number) / number


def main() -> None:
    """Answer requests until the input ends."""
    answers, sys.stdout = sys.stdout, sys.stderr  # A library's prints must not pass for answers.
    framework, device = sys.argv[1:]
    # XLA keeps a thread pool whatever its flags say. A GPU's driver needs threads of its own.
    if device == "cpu" and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    worker = Worker(framework, device)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
