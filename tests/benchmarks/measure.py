"""Starting workers, comparing their results, and timing them in turns."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

Ask = Callable[..., Any]
Contenders = dict[str, tuple[Ask, str]]
"""For each column of the table, a worker and the way that it should time."""

TURN_SECONDS = 0.005
# A slow call is its own average, so it gets fewer rounds: as many as fit in this time, or two.
PASS_SECONDS = 0.25
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
JAX_ON_CPU = {"JAX_PLATFORMS": "cpu"}
# glibc returns large blocks to the system or not, by a process's history. The page faults that
# follow can take several times as long as the work.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
# With this, every large block is mapped on its own, so the resident memory follows the live arrays.
RETURN_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**15), "MALLOC_TRIM_THRESHOLD_": str(2**17)}


class WorkerError(Exception):
    """A request raised an error in the worker."""


@dataclass
class Measurement:
    """What is known about one workload. Each dict is by contender.

    Attributes:
        seconds: The least time of a call.
        calls: The number of calls in a turn.
        errors: What the contender raised. Such a contender has no time.
        differences: How the contender's result differs from ours.
        peak_bytes: The extra memory at the peak of a call.
    """

    name: str
    seconds: dict[str, float] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    differences: dict[str, str] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)

    def ratio(self, who: str) -> float | None:
        """Return a contender's time over ours, if both have one."""
        if who in self.seconds and "ours" in self.seconds:
            return self.seconds[who] / self.seconds["ours"]
        return None

    @contextmanager
    def recording_errors(self, who: str) -> Iterator[None]:
        """Take a contender out of this workload if the block raises in its worker."""
        try:
            yield
        except WorkerError as error:
            self.errors[who] = str(error)
            self.calls.pop(who, None)
            self.seconds.pop(who, None)


@contextmanager
def start_worker(
    python: str, framework: str, device: str, malloc: dict[str, str] = KEEP_MEMORY
) -> Iterator[Ask]:
    """Start a worker, and give a function that calls one of its methods."""
    command = [python, str(Path(__file__).with_name("worker.py")), framework, device]
    pipe, env = subprocess.PIPE, os.environ | malloc
    if device == "cpu":
        env |= JAX_ON_CPU if framework == "jax" else ONE_THREAD
    if python != sys.executable:
        env.pop("PYTHONPATH", None)  # It might lead the peer's Python to this library.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env) as process:

        def ask(*request: Any) -> Any:
            print(json.dumps(request), file=process.stdin, flush=True)
            line = process.stdout.readline()
            if not line:
                sys.exit(f"The {framework} worker in {python} failed on {request}.")
            answer = json.loads(line)
            if "error" in answer:
                raise WorkerError(answer["error"])
            return answer["value"]

        yield ask


def prepare(measurement: Measurement, contenders: Contenders) -> Contenders:
    """Have each worker make the workload's data, and return the contenders that can run it."""
    ways: dict[Ask, list[str]] = {}
    ready = {}
    for who, (ask, way) in contenders.items():
        if who in measurement.errors:
            continue
        with measurement.recording_errors(who):
            if ask not in ways:
                ways[ask] = ask("prepare", measurement.name)
            if way in ways[ask]:
                ready[who] = (ask, way)
    return ready


def find_difference(who: str, contenders: Contenders, results: dict[str, Any]) -> str | None:
    """Describe the first leaf in which a contender's result is not close to ours."""
    ours, theirs = results["ours"], results[who]
    for path in ours | theirs:
        our_kind, our_checksum = ours.get(path, ("nothing", 0))
        their_kind, their_checksum = theirs.get(path, ("nothing", 0))
        if our_kind != their_kind:
            return f"at {path!r}, ours has {our_kind[:60]!r} and the {who} has {their_kind[:60]!r}"
        if our_checksum != their_checksum:
            pair = (contenders["ours"], contenders[who])
            values = [ask("values", way, path) for ask, way in pair]
            if not np.allclose(*values, rtol=1e-4, atol=1e-6, equal_nan=True):
                return f"at {path!r}, the values differ"
    return None


def check_and_calibrate(measurement: Measurement, contenders: Contenders) -> None:
    """Compare each contender's result with ours, and choose the number of calls in its turns."""
    results = {}
    for who, (ask, way) in contenders.items():
        with measurement.recording_errors(who):
            results[who] = ask("result", way)
    # Calibrating repeats the writes, and a result may share their memory. So compare first.
    if "ours" in results:
        for who in results:
            if difference := find_difference(who, contenders, results):
                measurement.differences[who] = difference
    for who in results:
        ask, way = contenders[who]
        with measurement.recording_errors(who):
            measurement.calls[who] = ask("calibrate", way, TURN_SECONDS)


def time_in_turns(measurement: Measurement, contenders: Contenders, rounds: int) -> None:
    """Give each contender `rounds` turns, and keep its least time."""
    deadline = time.perf_counter() + PASS_SECONDS
    for finished in range(rounds):
        if finished >= 2 and time.perf_counter() > deadline:
            break
        for who, number in list(measurement.calls.items()):
            ask, way = contenders[who]
            with measurement.recording_errors(who):
                least = measurement.seconds.get(who, math.inf)
                measurement.seconds[who] = min(least, ask("time", way, number))


def measure(
    names: list[str], contenders: Contenders, *, passes: int, rounds: int
) -> list[Measurement]:
    """Check and time workloads.

    A shared machine has slow spells that outlast all the turns of one workload. So the list is
    gone through `passes` times.
    """
    measurements = [Measurement(name) for name in names]
    for finished in range(passes):
        for measurement in measurements:
            show_progress(f"Pass {finished + 1} of {passes}: {measurement.name}")
            ready = prepare(measurement, contenders)
            if finished == 0:
                check_and_calibrate(measurement, ready)
            time_in_turns(measurement, ready, rounds)
    show_progress("")
    return measurements


def measure_memory(measurements: list[Measurement], pythons: dict[str, str]) -> None:
    """Add the peak memory of api workloads, from workers whose malloc would distort timings."""
    for who, python in pythons.items():
        with start_worker(python, "torch", "cpu", RETURN_MEMORY) as ask:
            for measurement in measurements:
                if who in measurement.seconds:
                    show_progress(f"Memory of {who}: {measurement.name}")
                    measurement.peak_bytes[who] = ask("peak_memory", measurement.name)
    show_progress("")


def show_progress(text: str) -> None:
    """Replace the last line of a terminal."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
