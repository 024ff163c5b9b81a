"""`map` and `map_iter` on threads. tests/scale has processes and clusters."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import grid, host
from stores import content, everything

from tensordict import TensorDict, load_memmap, nested


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


def same(chunk):
    return chunk


@pytest.mark.parametrize(
    ("options", "sizes"),
    [({}, [3, 2]), ({"chunksize": 2}, [2, 2, 1]), ({"num_chunks": 9}, [1] * 5)],
)
def test_chunks_cover_the_rows_in_order(lib, threads, options, sizes):
    td = lib.grid(5)
    assert list(td.map_iter(len, executor=threads, **options)) == sizes
    lib.check_rows(td.map(same, executor=threads, **options), grid(5))


@pytest.mark.parametrize("chunksize", [0, 2])
def test_any_dimension_is_cut_and_joined(lib, threads, chunksize):
    td, options = lib.grid(2, 4), {"dim": -1, "chunksize": chunksize, "executor": threads}
    shapes = {tuple(chunk.batch_size) for chunk in td.map_iter(same, **options)}
    assert shapes == {(2, 2) if chunksize else (2,)}
    lib.check_rows(td.map(same, **options), grid(2, 4))
    lib.check(td.map(lambda chunk: chunk["id"], **options), grid(2, 4))
    out = lib.grid(2, 4, start=50)
    assert td.map(same, out=out, **options) is out
    lib.check_rows(out, grid(2, 4))


def test_results_may_be_ragged_fewer_or_none(lib, threads):
    td = lib.make({"x": [0, 1, 2, 3]}, [4])
    td["parts"] = nested.nested_tensor([lib.array([7] * n) for n in (1, 2, 3, 1)])
    parts = td.map(lambda chunk: chunk.get("parts"), executor=threads)
    assert parts.tolist() == td.get("parts").tolist()
    lib.check(td.map(lambda chunk: chunk[1:], executor=threads)["x"], [1, 3])
    assert td.map(lambda chunk: None, executor=threads) is None
    assert tuple(td[:0].map(same, executor=threads)["x"].shape) == (0,)
    with pytest.raises(TypeError, match="map_iter"):
        td.map(len, executor=threads)


def test_results_land_in_a_store(lib, threads, tmp_path):
    out = lib.grid(4, start=50).memmap_like(tmp_path)
    lib.grid(4).map(same, out=out, chunksize=2, executor=threads)
    assert content(out) == content(load_memmap(tmp_path)) == content(lib.grid(4))


def test_every_kind_of_entry_reaches_the_function(lib, threads):
    td = everything(lib)
    chunks = td.map_iter(content, chunksize=2, executor=threads)
    assert list(chunks) == [content(td[:2]), content(td[2:])]


def test_order_is_kept_when_a_later_chunk_ends_first(lib, threads):
    second_is_done = threading.Event()

    def work(row):
        if host(row["x"]) == 0:
            assert second_is_done.wait(30)
        second_is_done.set()
        return row

    lib.check(lib.make({"x": [0, 1]}, [2]).map(work, chunksize=0, executor=threads)["x"], [0, 1])


def test_few_chunks_are_in_flight(lib):
    class Counting(ThreadPoolExecutor):
        submitted = 0

        def submit(self, task):
            self.submitted += 1
            return super().submit(task)

    with Counting(2) as executor:
        chunks = lib.make({"x": lib.zeros(9)}, [9]).map_iter(same, chunksize=1, executor=executor)
        assert [executor.submitted for _ in chunks] == [4, 5, 6, 7, 8, 9, 9, 9, 9]


@pytest.mark.parametrize("stored", [False, True])
def test_a_shuffle_has_each_row_once(lib, threads, tmp_path, stored):
    td = lib.grid(8).memmap(tmp_path) if stored else lib.grid(8)

    def order(seed):
        options = {"shuffle": True, "chunksize": 4, "generator": seed, "executor": threads}
        chunks = list(td.map_iter(same, **options))
        ids = np.concatenate([host(chunk["id"]) for chunk in chunks]).tolist()
        assert [tag for chunk in chunks for tag in chunk["tag"]] == [f"t{i}" for i in ids]
        return ids

    assert order(0) == order(0) != order(1)
    assert sorted(order(0)) == list(range(8))


def test_an_exception_names_its_rows(lib, threads):
    def work(chunk):
        return 1 // (int(host(chunk["x"])[0]) - 2)

    results = lib.make({"x": [0, 1, 2, 3]}, [4]).map_iter(work, executor=threads)
    assert next(results) == -1
    with pytest.raises(ZeroDivisionError, match="rows 2:4 of dimension 0"):
        next(results)


@pytest.mark.parametrize("stored", [False, True])
def test_a_result_that_does_not_fit_out_is_refused(lib, threads, tmp_path, stored):
    td = lib.make({"x": [1, 2, 3, 4]}, [4])
    out = td.memmap_like(tmp_path) if stored else td.clone()
    for work, error, text in [
        (lambda chunk: chunk[0], RuntimeError, "one row for each row"),
        (lambda chunk: chunk["x"], TypeError, "container"),
        (lambda chunk: chunk.rename_keys({"x": "y"}), KeyError, "'y'"),
    ]:
        with pytest.raises(error, match=f"(?s){text}.*rows 0:2"):
            td.map(work, out=out, executor=threads)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"chunksize": 1, "num_chunks": 2}, ValueError, "only one"),
        ({"chunksize": -1}, ValueError, "chunksize"),
        ({"num_workers": 0}, ValueError, "num_workers"),
        ({"dim": 1}, IndexError, "1"),
        ({"shuffle": True, "index_with_generator": False}, RuntimeError, "index_with_generator"),
        ({"shuffle": True, "generator": "seed"}, TypeError, "generator"),
        ({"mp_start_method": "fork"}, TypeError, "mp_start_method"),
        ({"executor": object()}, TypeError, "get_executor"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(threads, options, error, text):
    with pytest.raises(error, match=text):
        TensorDict(batch_size=[4]).map_iter(same, **{"executor": threads, **options})
