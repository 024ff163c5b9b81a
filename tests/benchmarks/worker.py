"""A process that times workloads on one framework, with whichever `tensordict` it imports.

It reads one request a line, a method of `Worker` and its arguments as JSON, and answers each with
the method's value or its error.
"""

import inspect
import json
import math
import os
import re
import runpy
import sys
import time
import warnings
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from frameworks import FRAMEWORKS
from jobs import FunctionJob, Job, StatementJob
from leaves import Leaves, flatten, summarize
from workloads import WORKLOADS
from workloads.api import API_WORKLOADS

import tensordict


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


def is_public(cls: type, name: str) -> bool:
    """Return whether an attribute is public, or a special method that the class defines."""
    if not name.startswith("_"):
        return True
    method = getattr(cls, name, None)
    is_special = name.endswith("__") and inspect.isroutine(method)
    return is_special and method is not getattr(object, name, None)


def read_memory(field: str) -> int:
    """Return the bytes in a field of this process's status, on Linux."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024


class Worker:
    """Holds the data of one workload at a time."""

    def __init__(self, name: str, device: str) -> None:
        self.name = name
        self.framework = FRAMEWORKS[name](device)
        self.rivals = rivals() if name == "torch" else {}
        self.jobs: dict[str, Job] = {}
        self.leaves: dict[str, Leaves] = {}

    def describe(self) -> dict[str, Any]:
        """Return the versions in use."""
        return {
            "framework": import_module(self.name).__version__,
            "tensordict": tensordict.__version__,
            "is_ours": hasattr(tensordict, "set_default_backend"),
        }

    def public_names(self) -> list[str]:
        """Return the methods, properties and operators of `TensorDict`, and the functions."""
        cls = tensordict.TensorDict
        members = [name for name in dir(cls) if is_public(cls, name)]
        functions = [
            f"tensordict.{name}"
            for name in tensordict.__all__
            if inspect.isroutine(getattr(tensordict, name, None))
        ]
        return members + functions

    def prepare(self, name: str) -> list[str]:
        """Make the data of a workload, and return the ways that this process can do it."""
        self.jobs, self.leaves = {}, {}
        if name in API_WORKLOADS:
            self.jobs = {"container": StatementJob(API_WORKLOADS[name])}
        else:
            self.jobs = self.make_function_jobs(name)
        return list(self.jobs)

    def make_function_jobs(self, name: str) -> dict[str, Job]:
        """Return a job for each way to do a workload outside the api group."""
        workload, wait = WORKLOADS[name], self.framework.wait
        ways = workload.prepare(self.framework)
        loop = (ways.jax or ways.tree or ways.loop) if self.name == "jax" else ways.loop
        calls = {"container": ways.container, "loop": loop, "jagged": ways.jagged}
        if workload.group == "core":
            for way, change in self.rivals.items():
                if "tree_map" in change or workload.in_batch:
                    theirs = workload.prepare(replace(self.framework, **change))
                    calls[way] = theirs.tree if "tree_map" in change else theirs.container
        calls = {way: call for way, call in calls.items() if call is not None}
        if wait is not None and workload.on_arrays:
            calls = {way: lambda call=call: wait(call()) for way, call in calls.items()}
        return {way: FunctionJob(call, ways.between_turns) for way, call in calls.items()}

    def result(self, way: str) -> dict[str, tuple[str, int]]:
        """Run one way once, and return a summary of each leaf of the result."""
        result = self.jobs[way].result()
        try:
            self.leaves[way] = flatten(result, self.framework.to_numpy)
        except Exception as error:  # The call itself worked, so it can still be timed.
            self.leaves[way] = {"": f"unreadable: {error!r}"}
        return {path: summarize(leaf) for path, leaf in self.leaves[way].items()}

    def values(self, way: str, path: str) -> list[float]:
        """Return the numbers in one leaf of the last result."""
        leaf = np.ravel(self.leaves[way][path])
        if np.iscomplexobj(leaf):
            return leaf.real.tolist() + leaf.imag.tolist()
        return leaf.tolist()

    def calibrate(self, way: str, seconds: float) -> int:
        """Return how many calls take about `seconds`, with their untimed setup."""
        number = 1
        while True:
            start = time.perf_counter()
            self.jobs[way].time(number)
            elapsed = time.perf_counter() - start
            if elapsed >= seconds / 2:
                return number
            number = math.ceil(number * seconds / elapsed)

    def time(self, way: str, number: int) -> float:
        """Return the mean seconds of `number` calls."""
        return self.jobs[way].time(number)

    def peak_memory(self, name: str) -> int:
        """Return how far one call of an api workload raises the resident memory, in bytes."""
        job = StatementJob(API_WORKLOADS[name])
        job.time(1)  # The first call also loads code.
        job.set_up()
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak.
        before = read_memory("VmRSS")
        job.run()
        return max(read_memory("VmHWM") - before, 0)


def main() -> None:
    """Answer requests until the input ends."""
    answers, sys.stdout = sys.stdout, sys.stderr  # A library's prints must not pass for answers.
    framework, device = sys.argv[1:]
    # JAX keeps the threads that its users have. A GPU's driver needs threads of its own.
    if device == "cpu" and framework != "jax" and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    worker = Worker(framework, device)
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            answer = {"value": getattr(worker, method)(*arguments)}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
