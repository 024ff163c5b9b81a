"""Containers in HDF5 and zarr."""

import gc
import os
import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import zarr
from disks import Disk, same
from helpers import grid, host
from stores import Step, everything, files_in

import tensordict
from tensordict import MetaData, NonTensorData, NonTensorStack, PersistentTensorDict, TensorDict
from tensordict._io.persistent.arrays import Handle


@pytest.fixture(params=["h5", "zarr"])
def disk(request, tmp_path, lib):
    return Disk(request.param, tmp_path, lib)


def test_entries_come_back(lib, disk):
    td = everything(lib)
    td["counts"], td["number"] = NonTensorStack(1, 2, 3), NonTensorData(2.5)
    td["nul"], td["none"] = NonTensorStack("a\0", "\ud800", ""), MetaData(None)
    td["small"] = lib.zeros(3, dtype="int8")
    written = disk.save(td)
    assert type(written) is type(written["inner"]) is PersistentTensorDict
    same(written, td)
    written.close()
    with pytest.raises(OSError, match="is closed"):
        written["id"]
    same(disk.load(), td)


def test_a_dtype_that_numpy_lacks_comes_back(disk):
    td = TensorDict(x=np.array([1.5, 2], "bfloat16"), batch_size=[2], backend="numpy")
    written = disk.save(td)
    written[0] = 3
    assert (written["x"].dtype.name, written["x"].tolist()) == ("bfloat16", [3, 2])


def test_records_and_regular_stacks_are_stored_as_dense_containers(lib, disk):
    step = Step(lib.array([1.0, 2.0]), batch_size=[2], device=lib.device)
    written = disk.save(tensordict.lazy_stack([step, step]))
    lib.check(written["obs"], [[1, 2], [1, 2]])
    assert written.get("task").tolist() == [["walk"] * 2] * 2


def test_what_cannot_be_stored_is_named_and_changes_nothing(lib, disk):
    written, td = disk.save(lib.grid(3)), everything(lib).rename(None)
    td["code"] = NonTensorData(lambda: None)
    with pytest.raises(TypeError, match="code"):
        disk.save(td)
    new = {"id": lib.array([7, 8, 9]), "new": td.get("parts"), "tag": td["lazy"]}
    with pytest.raises(TypeError, match="'obs'"):
        written.update(new | {"obs": td.get("code")})
    written.close()
    gc.collect()
    same(disk.load(), lib.grid(3))


def test_any_string_is_a_key(lib, disk):
    keys = ["", ".", "..", "a/b", "a", "A", "zarr.json", "%k1", "\0", "\ud800", "é" * 300, "__x"]
    td = lib.make({key: {key: [place]} for place, key in enumerate(keys)}, [1])
    disk.save(td).close()
    same(disk.load(), td)


INDICES = [
    2,
    slice(None, None, -2),
    [4, 0, 4, 1],
    (slice(None), 1),
    ([3, 0, 3], [2, 1, 0]),
    (None, slice(1, 4), [2, 0]),
    np.array([[4, 0], [1, 1]]),
    grid(5, 3) % 4 == 1,
    slice(0, 0),
]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_any_index_reads_and_writes(lib, disk, index):
    written, ids = disk.save(lib.grid(5, 3)), grid(5, 3)
    lib.check_rows(written[index], ids[index])
    new = grid(*ids[index].shape, start=100)
    written[index], ids[index] = lib.rows(new), new
    written.close()
    lib.check_rows(disk.load(), ids)


def test_views_stay_on_disk(lib, disk):
    written, ids = disk.save(lib.grid(4, 3)), grid(4, 3)
    lib.check_rows(written.transpose(0, 1)[1:][:, [3, 0]], ids.T[1:][:, [3, 0]])
    lib.check_rows(written.unsqueeze(0).reshape(2, 6)[:, 1::2], ids.reshape(2, 6)[:, 1::2])
    written.view(-1)[5:7].update_(lib.rows([50, 60]))
    ids.reshape(-1)[5:7] = [50, 60]
    lib.check_rows(disk.load(), ids)


def test_only_the_selected_rows_are_read(lib, disk, monkeypatch):
    td = lib.make({"x": grid(3000, 2).astype("int32"), "tag": list(map(str, range(3000)))}, [3000])
    disk.save(td).close()
    counts, read = [], Handle.read

    def counted(self, items):
        found = read(self, items)
        counts.append(found.size)
        return found

    monkeypatch.setattr(Handle, "read", counted)
    opened = disk.load()
    assert "on disk" in repr(opened.select("x"))
    assert not counts
    assert host(opened.select("x")[[2999, 5, 700, 5]]["x"])[:, 0].tolist() == [5998, 10, 1400, 10]
    assert sum(counts) == 6
    assert opened[[2999, 5]]["tag"] == ["2999", "5"]
    assert sum(counts) == 6 + 4 + 2
    rows = np.random.default_rng(0).integers(3000, size=2500)
    lib.check(opened[rows]["x"], grid(3000, 2)[rows])


def test_changes_to_the_structure_reach_the_file(lib, disk):
    td = lib.grid(3)
    written = disk.save(td)
    kept = written.select("obs", "tag", "inner")
    for one in (td, written):
        one["obs"] = lib.zeros(3, 5)
        one["more", "x"] = lib.array([1, 2, 3])
        one.rename_key_("id", "number")
        del one["inner"]
        one[1] = {"split": "test", "tag": 5}
        one["more"].add_(1)
        one.names = ["row"]
    same(kept.exclude("tag"), lib.grid(3).select("obs", "inner"))
    written.close()
    same(disk.load(), td)
    del kept, written, one
    gc.collect()
    assert os.listdir(disk.path.parent) == [disk.path.name]


def test_reading_changes_no_file(lib, disk):
    disk.save(lib.grid(3, 2)).close()
    before = files_in(disk.path.parent)
    opened = disk.load()
    for change in (
        opened.zero_,
        lambda: opened.set("x", lib.zeros(3, 2)),
        lambda: opened.pop("id"),
    ):
        with pytest.raises(RuntimeError, match="read-only"):
            change()
    opened.batch_size = [3]
    assert opened[0]["split"] == "train"
    opened.close()
    opened = disk.load(mode="r+", batch_size=[3])
    opened.close()
    assert files_in(disk.path.parent) == before
    opened = disk.load(mode="r+", batch_size=[3])
    opened["x"] = lib.zeros(3)
    assert tuple(disk.load().batch_size) == (3,)


def test_the_entries_cannot_move_elsewhere(lib, disk):
    written = disk.save(lib.grid(2))
    for move in (written.share_memory_, lambda: written.consolidate(inplace=True)):
        with pytest.raises(RuntimeError, match="cannot move"):
            move()
    lib.check_rows(written.consolidate(), [0, 1])


def test_a_view_is_saved_over_its_own_file(lib, disk):
    old = disk.save(lib.grid(4))
    lib.check_rows(disk.save(old[2:]), [2, 3])
    if disk.kind == "h5":
        lib.check_rows(old, [0, 1, 2, 3])
    else:
        with pytest.raises(OSError, match="has been replaced"):
            old["id"]


def test_zarr_leaves_a_directory_with_other_files_alone(lib, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        lib.grid(2).to_zarr(tmp_path)
    assert files_in(tmp_path) == {"notes.txt": b"mine"}


def test_zarr_is_replaced_where_directories_cannot_be_exchanged(lib, tmp_path, monkeypatch):
    monkeypatch.setattr("tensordict._system.system.exchange", lambda *paths: False)
    lib.grid(2).to_zarr(tmp_path / "z")
    lib.check_rows(lib.grid(3).to_zarr(tmp_path / "z", chunks=(2,)), [0, 1, 2])
    assert zarr.open_group(tmp_path / "z")["obs"].chunks[0] == 2
    assert os.listdir(tmp_path) == ["z"]


def test_zarr_takes_store_objects(lib, tmp_path):
    written = lib.grid(2).to_zarr(zarr.storage.MemoryStore())
    written["id"] = written["id"] + 1
    lib.check(written["id"], [1, 2])
    lib.grid(2).to_zarr(zarr.storage.ZipStore(tmp_path / "z.zip", mode="w")).close()
    store = zarr.storage.ZipStore(tmp_path / "z.zip", mode="r")
    opened = tensordict.from_zarr(store, backend=lib.name, device=lib.device)
    lib.check_rows(opened, [0, 1])
    opened.close()


def test_pickled_values_need_permission(lib, disk):
    disk.save(lib.make({"third": NonTensorData(Fraction(1, 3))})).close()
    with pytest.raises(OSError, match=r"third.*allow_pickle=True"):
        disk.load()["third"]
    assert disk.load(allow_pickle=True)["third"] == Fraction(1, 3)


def test_a_pickle_of_an_open_file_names_it(lib, disk):
    written = disk.save(lib.grid(300))
    lib.check_rows(pickle.loads(pickle.dumps(written))[:2], [0, 1])
    written.close()
    message = pickle.dumps(disk.load())
    assert len(message) < 1000
    lib.check_rows(pickle.loads(message)[:2], [0, 1])


def test_another_tools_file_is_read(lib, disk):
    root = disk.raw("w")
    for name, data in [("x", grid(3, 2).astype(">i4")), ("g/y", np.ones((3, 4), "f4"))]:
        (root.create_dataset if disk.kind == "h5" else root.create_array)(name, data=data)
    if disk.kind == "h5":
        root["s"] = [b"a", b"b", b"c"]
    else:
        root.create_array("s", shape=(3,), dtype=str)[...] = np.array(["a", "b", "c"])
    lib.check(
        PersistentTensorDict(group=root, array_backend=lib.name, device=lib.device)["x"], grid(3, 2)
    )
    opened, last = disk.load(), b"c" if disk.kind == "h5" else "c"
    assert (tuple(opened.batch_size), tuple(opened["g"].batch_size)) == ((3,), (3, 4))
    assert opened[2]["s"] == disk.load(non_tensor_as_stack=True)[2]["s"] == last
    assert disk.load(non_tensor_as_stack=False)[0]["s"][2] == last
    with pytest.raises(ValueError, match="Batch dimension mismatch"):
        disk.load(batch_size=[4])


def test_damage_and_later_versions_are_refused_by_name(lib, disk):
    with pytest.raises(FileNotFoundError, match=disk.path.name):
        disk.load()
    for level, message in [({"batch_size": [4]}, "contradicts"), ({"version": 7}, "version 7")]:
        written = disk.save(lib.grid(3))
        written._data.file.annotate(written.file, {"__tensordict__": level})
        written.close()
        with pytest.raises(OSError, match=f"{disk.path.name}.*{message}"):
            disk.load()
    file = disk.path if disk.kind == "h5" else disk.path / "zarr.json"
    file.write_bytes(file.read_bytes()[:50])
    with pytest.raises(OSError, match=disk.path.name):
        disk.load()


def test_constructors_create_files(lib, disk):
    how = {"filename": disk.path, "backend": disk.kind, "array_backend": lib.name}
    made = PersistentTensorDict(batch_size=[2], mode="a", **how)
    made["a", "b"] = lib.zeros(2, 4)
    made["a", "b"] += 1
    made.close()
    assert tuple(PersistentTensorDict(**how).batch_size) == (2,)
    lib.check(disk.load()["a", "b"], np.ones((2, 4)))
    with pytest.raises(FileExistsError):
        PersistentTensorDict(mode="x", **how)
    made = PersistentTensorDict.from_dict({"x": lib.zeros(3, 2)}, disk.path, backend=disk.kind)
    assert (tuple(made.batch_size), list(made.keys())) == ((3, 2), ["x"])


def test_a_schema_takes_neither_memory_nor_room(lib, disk):
    how = {"storage": disk.kind, "filename": disk.path, "backend": lib.name}
    tracemalloc.start()
    buffer = TensorDict.from_schema({"obs": ([1000], "float32")}, batch_size=[10**7], **how)
    assert host(buffer[[9_999_999, 3]]["obs"]).tolist() == [[0] * 1000] * 2
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert sum(map(len, files_in(disk.path.parent).values())) < 1e6


@pytest.mark.parametrize(
    ("save", "load"),
    [("to_h5", "from_h5"), ("to_zarr", "from_zarr"), ("consolidate", "from_consolidated")],
)
def test_the_loaders_are_class_methods_too(lib, save, load, tmp_path):
    saved = getattr(lib.make({"x": [1, 2]}, [2]), save)(tmp_path / "data")
    if save != "consolidate":
        saved.close()
    lib.check(getattr(TensorDict, load)(tmp_path / "data").to(lib.device)[[1, 0]]["x"], [2, 1])
