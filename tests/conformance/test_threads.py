"""Threads that share a container: any number read, and each writes its own rows."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import host

from tensordict import get_default_backend, nested, set_default_backend

THREADS, ROWS = 4, 24


@pytest.fixture(autouse=True)
def _frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def in_threads(work):
    """Call `work(row)` for every row, with threads that start together."""
    barrier = threading.Barrier(THREADS)

    def run(first):
        barrier.wait()
        for row in range(first, ROWS, THREADS):
            work(row)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(THREADS)))


WRITES = {
    "an index": lambda td, row: td.__setitem__(row, {"x": row + 1, "tag": str(row)}),
    "a view": lambda td, row: td[row].update_({"x": row + 1, "tag": str(row)}),
    "arithmetic": lambda td, row: td[row : row + 1].add_(row + 1).set_("tag", str(row)),
}


@pytest.mark.parametrize("way", WRITES)
def test_each_writes_its_own_rows(lib, way):
    td = lib.make({"x": np.zeros(ROWS, "int32"), "tag": ""}, [ROWS])
    in_threads(lambda row: WRITES[way](td, row))
    lib.check(td["x"], np.arange(ROWS) + 1)
    assert td["tag"] == [str(row) for row in range(ROWS)]


@pytest.mark.in_memory
def test_ragged_rows_change_their_lengths(lib):
    td = lib.make({"ids": nested.nested_tensor([lib.array([0])] * ROWS)}, [ROWS])

    def work(row):
        td[row] = {"ids": lib.array([row] * (1 + row % 2))}
        td[row : row + 1].add_(1)
        assert host(td[row]["ids"]).tolist() == [row + 1] * (1 + row % 2)

    in_threads(work)
    assert td["ids"].tolist() == [[row + 1] * (1 + row % 2) for row in range(ROWS)]


def test_new_keys_are_allocated_once(lib):
    td = lib.make({}, [ROWS])
    one = lib.array(1)
    in_threads(lambda row: td.__setitem__(row, {f"k{row // 8}": one, "n": {"y": one}}))
    lib.check(td["n", "y"], np.ones(ROWS))
    for block in range(ROWS // 8):
        lib.check(td[f"k{block}"], np.arange(ROWS) // 8 == block)


def test_map_on_threads_keeps_the_writes_to_its_chunks(lib):
    td = lib.make({"x": np.arange(ROWS, dtype="int32")}, [ROWS])

    def double(chunk):
        chunk.mul_(2)

    with ThreadPoolExecutor(THREADS) as pool:
        td.map(double, chunksize=2, executor=pool)
    lib.check(td["x"], np.arange(ROWS) * 2)


def test_blocks_that_pin_a_backend_may_overlap(lib):
    barrier, seen = threading.Barrier(2), []

    def second():
        barrier.wait()
        with set_default_backend("numpy"):
            barrier.wait()
            barrier.wait()
            seen.append(get_default_backend())

    thread = threading.Thread(target=second)
    thread.start()
    with set_default_backend(None):
        barrier.wait()
        barrier.wait()
        seen.append(get_default_backend())
    barrier.wait()
    thread.join()
    with ThreadPoolExecutor(1) as pool:
        seen.append(pool.submit(get_default_backend).result())
    assert [*seen, get_default_backend()] == [None, "numpy", lib.name, lib.name]


@pytest.mark.in_memory
def test_rows_are_written_while_others_change_their_lengths(lib):
    td = lib.make({"ids": nested.nested_tensor([lib.array([0])] * ROWS)}, [ROWS])

    def work(row):
        if row % 2:
            td[row].add_(row)
        else:
            td["ids"][row] = lib.array([row, row])

    in_threads(work)
    assert td["ids"].tolist() == [[row] * (2 - row % 2) for row in range(ROWS)]


def test_a_write_that_fails_takes_no_new_key_from_another_thread(lib):
    td = lib.make({"x": np.zeros(2, "int32")}, [2])

    class SlowColumn:
        """Lets another thread finish a write while this one is being checked."""

        def __len__(self):
            return 7

        def __array__(self, dtype=None, copy=None):
            thread = threading.Thread(target=td.__setitem__, args=(1, {"new": 5}))
            thread.start()
            thread.join()
            return np.zeros(7, "int32")

    with pytest.raises(RuntimeError, match="'x'"):
        td[0] = {"new": 1, "x": SlowColumn()}
    lib.check(td["new"], [0, 5])
