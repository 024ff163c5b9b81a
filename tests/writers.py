"""What the tests of stores run in other processes. A process that is spawned imports it."""

import itertools
import multiprocessing
import os
import random
import warnings
from contextlib import nullcontext, suppress

import numpy as np
from stores import content

from tensordict import TensorDict, append_memmap, load_memmap, nested
from tensordict._system import system

LONG = 1000
"""A limit on short columns, which one of the columns of a `version` exceeds."""
CAN_FORK = hasattr(os, "fork")
CONTEXT = multiprocessing.get_context("fork" if CAN_FORK else "spawn")


def started(work, *arguments):
    """Start `work` in another process, which is a copy of this one if the system can fork."""
    child = CONTEXT.Process(target=work, args=arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Threads of other tests' frameworks do not matter here.
        child.start()
    return child


def started_and_ready(work, *arguments):
    """Like `started`, and wait until `work` has sent something on its last argument, a pipe."""
    ours, theirs = CONTEXT.Pipe()
    with ours:
        with theirs:
            child = started(work, *arguments, theirs)
        ours.recv()
    return child


def status(child):
    """Wait for a process, and return its exit status."""
    child.join()
    return child.exitcode


def refusing_files_in_use():
    """Allow the error of a system that cannot replace an open file, on that system only."""
    return nullcontext() if system.REPLACES_OPEN_FILES else suppress(PermissionError)


def version(n, rows=3, width=2):
    """Return one of several containers whose keys, kinds and files collide in every way."""
    td = TensorDict(
        {
            "x": np.full((rows, width), n),
            "n": {"y": np.full(rows, n), "tag": [f"{n}-{row}" for row in range(rows)]},
            "r": nested.nested_tensor([np.full(row + 1, n) for row in range(rows)]),
        },
        [rows],
        backend="numpy",
    )
    td["n", "long"] = [f"{n}é" * LONG for _ in range(rows)]
    td[f"only{n % 2}", "z"] = np.full(rows, n)
    td["a" if n % 2 else ("a.memmap", "inside")] = np.full(rows, n)
    return td


def keep_saving(path, seed, ready):
    rng, versions = random.Random(seed), [version(n, width=2000) for n in range(4)]
    rng.shuffle(versions)
    ready.send(None)
    for td in itertools.cycle(versions):
        td.save(path, atomic=rng.random() < 0.5)


def save_often(path, n):
    td = version(n, rows=2 + n)
    for _ in range(15):
        with refusing_files_in_use():
            assert content(td.save(path, atomic=False)) == content(td)


def keep_reading_tags(path, ready):
    td = load_memmap(path)
    ready.send(None)
    while True:
        assert td[0]["n", "tag"] == "0-0"


def append_rows(path, n):
    for _ in range(5):
        append_memmap(path, version(n, rows=1))
