"""`map` on real processes: its own, the standard library's and a Dask cluster's."""

import faulthandler
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.pool import ThreadPool
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from helpers import Library, grid, host
from scale import jobs
from stores import content, everything

from tensordict import TensorDict, fuse, is_fused, load_memmap

SPAWN = multiprocessing.get_context("spawn")
NUMPY = Library("numpy")


@pytest.fixture(autouse=True)
def _bounded():
    faulthandler.dump_traceback_later(180, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@contextmanager
def started(kind, workers=1):
    """Yield the arguments that make `map` use one kind of worker."""
    if kind == "default":
        yield {"num_workers": workers}
    elif kind == "threads":
        with ThreadPoolExecutor(workers) as executor:
            yield {"executor": executor}
    elif kind == "processes":
        with ProcessPoolExecutor(workers, SPAWN) as executor:
            yield {"executor": executor}
    elif kind == "pool":
        with SPAWN.Pool(workers) as pool:
            yield {"pool": pool}
    else:
        distributed = pytest.importorskip("distributed")
        import dask

        address = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
        # The scheduler serves its health page even without a dashboard, by default on port 8787.
        scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with (
            dask.config.set({"distributed.scheduler.allowed-failures": 0}),
            distributed.LocalCluster(
                n_workers=workers, threads_per_worker=1, scheduler_kwargs=scheduler, **address
            ) as cluster,
            distributed.Client(cluster, set_as_default=False) as client,
        ):
            yield {"executor": client.get_executor(), "num_workers": workers}


@pytest.fixture(scope="module", params=["threads", "processes", "pool", "dask"])
def workers(request):
    with started(request.param, 2 if request.param == "threads" else 1) as options:
        yield {"chunksize": 2, **options}


@pytest.fixture(params=["numpy", "torch", "jax"])
def library(request):
    pytest.importorskip(request.param)
    return Library(request.param)


def placed(td, place, path):
    return {"memory": td.clone, "shared": td.share_memory_, "mapped": lambda: td.memmap(path)}[
        place
    ]()


@pytest.mark.parametrize("place", ["memory", "shared", "mapped"])
def test_every_kind_of_entry_goes_and_returns(library, workers, tmp_path, place):
    expected = everything(library)
    chunks = placed(everything(library), place, tmp_path).map_iter(jobs.same, **workers)
    assert [content(chunk) for chunk in chunks] == [content(expected[:2]), content(expected[2:])]


@pytest.mark.parametrize("place", ["memory", "shared", "mapped"])
def test_results_land_in_out(library, workers, tmp_path, place):
    out = placed(library.grid(6, start=50), place, tmp_path)
    assert library.grid(6).map(jobs.same, out=out, **workers) is out
    library.check_rows(out, grid(6))
    if place == "mapped":
        library.check_rows(load_memmap(tmp_path, backend=library.name), grid(6))


def test_fused_chunks_go_and_return_as_buffers(library, workers):
    td, out = fuse(library.grid(4)), fuse(library.grid(4, start=50)).share_memory_()
    assert list(td.map_iter(is_fused, **workers)) == [True, True]
    result = td.map(jobs.same, **workers)
    td.map(jobs.same, out=out, **workers)
    assert (is_fused(result), is_fused(out)) == (True, library.backend.maps_memory)
    for each in (result, out):
        library.check_rows(each, grid(4))


def test_a_privately_mapped_out_takes_the_results_and_its_file_does_not(workers, tmp_path):
    NUMPY.grid(4, start=50).save(tmp_path)
    out = NUMPY.grid(4).map(jobs.same, out=load_memmap(tmp_path, mode="r"), **workers)
    NUMPY.check_rows(out, grid(4))
    NUMPY.check_rows(load_memmap(tmp_path), grid(4, start=50))


def test_workers_write_into_the_chunks_of_a_store(library, workers, tmp_path):
    td = library.grid(4).memmap(tmp_path)
    assert list(td.map_iter(jobs.first_id, **workers)) == [0, 2]
    assert td.map(jobs.mark, **workers) is None
    assert host(td["id"]).tolist() == [7] * 4
    assert list(td.map_iter(jobs.first_id, **workers)) == [7, 7]


def test_an_exception_arrives_with_its_rows(workers):
    with pytest.raises(ZeroDivisionError, match=r"(?s)a bad row.*rows 2:4"):
        NUMPY.grid(4).map(jobs.raises, **workers)
    for job in (jobs.raises_what_does_not_pickle, jobs.raises_what_does_not_unpickle):
        with pytest.raises(Exception, match="very odd") as caught:
            NUMPY.grid(2).map(job, **workers)
        assert caught.match("rows 0:2")
    with pytest.raises(RuntimeError, match=r"rows 0:2.*sys.exit\(3\)"):
        NUMPY.grid(2).map(jobs.exits, **workers)


@pytest.mark.parametrize("dumps", [pickle.dumps, ForkingPickler.dumps])
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_data_of_stores_does_not_travel(library, tmp_path, dumps, shuffle):
    sizes = []

    class Measuring(ThreadPoolExecutor):
        def submit(self, task):
            sent = dumps(task)
            reply = dumps(pickle.loads(sent)())
            sizes.extend([len(sent), len(reply)])
            return super().submit(pickle.loads, reply)

    td = library.make({"id": grid(4), "sub": {"x": library.zeros(4, 50_000) + 1}}, [4])
    td, out = td.memmap(tmp_path / "in"), td.memmap_like(tmp_path / "out")
    with Measuring(2) as executor:
        if shuffle:
            assert list(td.map_iter(len, shuffle=True, executor=executor)) == [2, 2]
        else:
            assert content(td.map(jobs.same, out=out, executor=executor)) == content(td)
    assert (len(sizes), max(sizes) < 4000) == (4, True)


def test_a_worker_on_another_machine_leaves_out_to_the_caller(tmp_path, monkeypatch):
    out, seen = NUMPY.grid(2).memmap_like(tmp_path), []

    class Elsewhere(ThreadPoolExecutor):
        def submit(self, task):
            monkeypatch.setattr("platform.node", lambda: "elsewhere")
            reply = pickle.loads(pickle.dumps(task))()
            seen.append(out["id"].tolist())
            return super().submit(pickle.loads, pickle.dumps(reply))

    with Elsewhere(1) as executor:
        NUMPY.check_rows(NUMPY.rows([5, 6]).map(jobs.same, out=out, executor=executor), [5, 6])
    assert seen == [[0, 0]]


@pytest.mark.parametrize("kind", ["default", "processes", "pool", "dask"])
def test_a_death_arrives_with_its_rows(kind):
    before = set(multiprocessing.active_children())
    with started(kind) as options, pytest.raises(Exception, match="rows 2:4"):
        NUMPY.grid(4).map(jobs.dies, chunksize=2, **options)
    assert set(multiprocessing.active_children()) <= before


def test_a_death_in_the_middle_of_a_reply_arrives_too():
    with pytest.raises(RuntimeError, match=r"rows 0:2.*signal 9"):
        NUMPY.grid(2).map(jobs.dies_while_replying, num_workers=1)


@pytest.mark.parametrize("kind", ["processes", "pool"])
def test_a_death_in_the_middle_of_a_reply_arrives_from_borrowed_workers(kind):
    # Neither can be shut down afterwards, so they get a process of their own.
    program = f"""
import multiprocessing, os
from scale import jobs, test_map_workers as tests
with tests.started({kind!r}) as options:
    try:
        tests.NUMPY.grid(2).map(jobs.dies_while_replying, **options)
    except RuntimeError as error:
        print(error, flush=True)
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(0)
"""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=env)
    assert "rows 0:2" in done.stdout


@pytest.mark.parametrize("lifetime", [None, 1])
@pytest.mark.parametrize(
    "job", [jobs.dies, jobs.exits_quietly, jobs.is_terminated, jobs.DoesNotUnpickle()]
)
def test_any_death_in_a_pool_arrives_beside_another_pool(job, lifetime):
    with (
        SPAWN.Pool(1),
        SPAWN.Pool(1, maxtasksperchild=lifetime) as pool,
        pytest.raises(RuntimeError, match=r"worker died.*rows 2:4"),
    ):
        NUMPY.grid(4).map(job, chunksize=2, pool=pool)


@pytest.mark.parametrize("kind", ["processes", "pool"])
def test_the_end_of_other_processes_is_no_death(kind, tmp_path):
    with SPAWN.Pool(1) as other, started(kind) as options:
        stranger = SPAWN.Process(target=time.sleep, args=(600,), daemon=True)
        stranger.start()
        job = partial(jobs.waits_for, tmp_path / "go")
        results = NUMPY.grid(2).map_iter(job, chunksize=1, **options)
        assert next(results) == 0
        stranger.kill()
        stranger.join()
        stranger.close()
        other.apply_async(os._exit, (1,))
        (tmp_path / "go").touch()
        assert list(results) == [1]


def test_a_pool_may_replace_its_workers_and_no_file_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with SPAWN.Pool(1, maxtasksperchild=1) as pool:
        assert len(set(NUMPY.grid(3).map_iter(jobs.pid, chunksize=1, pool=pool))) == 3
    assert not list(tmp_path.glob("tensordict*"))


@pytest.mark.parametrize("start", [ThreadPool, partial(SPAWN.Pool, maxtasksperchild=1)])
def test_a_pool_gets_a_chunk_for_each_worker(start):
    with start(3) as pool:
        for _ in range(3):
            assert list(NUMPY.grid(6).map_iter(len, pool=pool)) == [2, 2, 2]


def test_the_default_workers_serve_every_backend(lib, tmp_path):
    td = lib.grid(4).memmap(tmp_path / "in")
    host(td["id"] + 1)  # The framework is running, which a fork would not survive.
    out = td.map(jobs.same, num_workers=1, chunksize=2, out=td.memmap_like(tmp_path / "out"))
    assert content(out) == content(lib.grid(4))


def test_closing_an_iterator_ends_busy_workers():
    before = set(multiprocessing.active_children())
    results = NUMPY.grid(4).map_iter(jobs.stalls, num_workers=2, chunksize=1)
    assert next(results) is None
    assert len(set(multiprocessing.active_children()) - before) == 2
    results.close()
    assert set(multiprocessing.active_children()) <= before


def test_workers_are_replaced_and_a_bar_counts_chunks(capsys):
    pytest.importorskip("tqdm")
    options = {"num_workers": 1, "chunksize": 1, "max_tasks_per_child": 2, "pbar": True}
    first, second, third = NUMPY.grid(3).map_iter(jobs.pid, **options)
    assert first == second != third
    assert "3/3" in capsys.readouterr().err


def test_each_chunk_has_its_own_repeatable_seed():
    def draws(seed, count):
        options = {"num_workers": count, "chunksize": 1, "generator": np.random.default_rng(seed)}
        return list(NUMPY.grid(3).map_iter(jobs.draws, **options))

    first = draws(0, 1)
    assert first == draws(0, 2)
    assert len({number for pair in first + draws(1, 1) for number in pair}) == 12


def test_torch_takes_its_threads_and_seeds():
    torch = pytest.importorskip("torch")
    generator = torch.Generator().manual_seed(0)
    before, options = generator.get_state(), {"worker_threads": 3, "generator": generator}
    first, second = (
        Library("torch").grid(2).map_iter(jobs.torch_state, 0, 1, chunksize=1, **options)
    )
    assert (first[0], second[0], first[1] != second[1]) == (3, 3, True)
    assert not torch.equal(generator.get_state(), before)


def test_jax_keeps_64_bits_or_says_why_not():
    jax = pytest.importorskip("jax")
    if jax.config.jax_enable_x64:
        pytest.skip("Workers inherit 64-bit types from the environment")
    with jax.enable_x64():
        td = TensorDict(x=np.array([1 + 1e-12]), batch_size=[1], backend="jax")
        assert host(td.map(jobs.same)["x"]).tolist() == [1 + 1e-12]
        with started("processes") as options, pytest.raises(TypeError, match="JAX_ENABLE_X64"):
            td.map(jobs.same, **options)


def test_a_lambda_is_refused_with_the_fix():
    with pytest.raises(Exception, match="top level"):
        NUMPY.grid(2).map(lambda chunk: chunk, num_workers=1)


SCRIPT = """
import sys
import tempfile
import time
import numpy as np
from tensordict import TensorClass

class Point(TensorClass):
    x: np.ndarray

def double(chunk):
    return Point(chunk.x * 2, batch_size=chunk.batch_size)

if __name__ == "__main__" or sys.argv[1] == "unguarded":
    method = "fork" if sys.argv[1] == "fork" else None
    result = Point(np.arange(3), batch_size=[3]).map(double, num_workers=2, mp_start_method=method)
    print(type(result).__name__, result.x)
"""


@pytest.mark.parametrize("how", ["spawn", "fork", "unguarded"])
def test_a_script_uses_its_own_classes_or_learns_of_the_guard(tmp_path, how):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", how]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    if how == "unguarded":
        assert "put the call of map under" in done.stderr
    else:
        assert (done.stdout, done.stderr) == ("Point [0 2 4]\n", "")
