"""HDF5 files and zarr stores that several threads or processes use."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from stores import files_in

import tensordict
from tensordict import NonTensorStack, TensorDict, nested
from tensordict._io.persistent.zarr_keys import check_folder

ROWS, WORKERS = 24, 3
LAYOUTS = {"chunks": {}, "shards": {"chunks": (2,), "shards": (12,)}}


def batch(ids):
    """Return rows in which an entry of each kind holds the row's number, or 0."""
    entries = {
        "x": np.array([[n, n] for n in ids]),
        "parts": nested.nested_tensor([np.full(row % 3, n) for row, n in enumerate(ids)]),
        "text": NonTensorStack(*map(str, ids)),
        "json": NonTensorStack(*ids),
        "constant": NonTensorStack(*map(str, ids)) if any(ids) else "0",
    }
    return TensorDict(entries, [len(ids)], backend="numpy")


def check(disk):
    for key, wanted in batch(range(ROWS)).items():
        assert disk.get(key).tolist() == wanted.tolist(), key


def write_rows(disk, worker, barrier):
    if not tensordict.is_tensor_collection(disk):
        disk = tensordict.from_zarr(disk, mode="r+", backend="numpy")
    rows = batch(range(ROWS))
    barrier.wait(60)
    for row in range(worker, ROWS, WORKERS):
        disk[row] = rows[row]
        assert (disk[row]["x"].tolist(), disk[row]["constant"]) == ([row, row], str(row))


def in_workers(pool, source, barrier):
    jobs = [pool.submit(write_rows, source, worker, barrier) for worker in range(WORKERS)]
    for job in jobs:
        job.result()


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(WORKERS, context) as pool:
        yield pool, manager


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sent", ["container", "path", "store"])
def test_processes_lose_no_rows_of_one_chunk(tmp_path, processes, layout, sent):
    path, (pool, manager) = tmp_path / "z", processes
    disk = batch([0] * ROWS).to_zarr(path, **LAYOUTS[layout])
    source = {"container": disk, "path": path, "store": zarr.storage.LocalStore(path)}[sent]
    in_workers(pool, source, manager.Barrier(WORKERS))
    check(disk)
    check(tensordict.from_zarr(path))
    check_folder(str(path))
    assert not [name for name in files_in(tmp_path) if "lock" in name]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sent", ["container", "source"])
@pytest.mark.parametrize("place", ["memory", "path"])
def test_threads_lose_no_rows_of_one_chunk(tmp_path, place, sent, layout):
    source = zarr.storage.MemoryStore() if place == "memory" else tmp_path / "z"
    disk = batch([0] * ROWS).to_zarr(source, **LAYOUTS[layout])
    with ThreadPoolExecutor(WORKERS) as pool:
        in_workers(pool, disk if sent == "container" else source, multiprocessing.Barrier(WORKERS))
    check(disk)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_rows_of_chunks_and_shards_are_written(tmp_path, layout):
    disk, rows = batch([0] * ROWS).to_zarr(tmp_path / "z", **LAYOUTS[layout]), batch(range(ROWS))
    for index in np.array_split(np.random.default_rng(0).permutation(ROWS), 3):
        disk[index] = rows[index]
    check(disk)
    assert disk[[5, 0, 13, 1]]["x"][:, 0].tolist() == [5, 0, 13, 1]


@pytest.mark.parametrize(
    "index", [([0, 1, 5], 1), (slice(1, None, 2), [0, 1, 3]), ([5, 0, 1],) * 2]
)
def test_any_index_writes_a_sharded_array(tmp_path, index):
    td = TensorDict(x=np.arange(72).reshape(6, 6, 2), batch_size=[6, 6], backend="numpy")
    disk = td.to_zarr(tmp_path / "z", chunks=(2, 2), shards=(4, 4))
    disk[index] = td[index] = td[index] * -1
    assert (disk["x"].tolist(), disk[index]["x"].tolist()) == (
        td["x"].tolist(),
        td[index]["x"].tolist(),
    )


def unchanged(chunk):
    return chunk


@pytest.mark.parametrize("kind", ["h5", "zarr"])
def test_map_sends_each_chunk_its_own_rows_and_fills_out(tmp_path, processes, kind):
    source = getattr(batch(range(ROWS)), f"to_{kind}")(tmp_path / "source")
    out = getattr(batch([0] * ROWS), f"to_{kind}")(tmp_path / "out")
    check(source.map(unchanged, chunksize=5, executor=processes[0]))
    source.map(unchanged, chunksize=5, executor=processes[0], out=out)
    check(out)
    source["text"] = [f"{row:04}" * 1000 for row in range(ROWS)]
    message = multiprocessing.reduction.ForkingPickler.dumps(source[4:6])
    assert 8000 < len(message) < 12000


@pytest.mark.parametrize("kind", ["h5", "zarr"])
@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork:RuntimeWarning", "ignore:.*fork:DeprecationWarning")
def test_a_data_loaders_workers_read_strings(tmp_path, kind, start):
    data = pytest.importorskip("torch.utils.data")
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {start}")
    getattr(batch(range(ROWS)), f"to_{kind}")(tmp_path / "data").close()
    source = getattr(tensordict, f"from_{kind}")(tmp_path / "data")
    options = {"num_workers": 1, "multiprocessing_context": start, "timeout": 120}
    check(tensordict.cat(list(data.DataLoader(source, 5, collate_fn=unchanged, **options))))
