"""Changing a store: what reaches its files, and who sees it."""

import os
import sys
from fractions import Fraction

import numpy as np
import pytest
from helpers import Library, host, refused
from stores import Step, everything, files_in

import tensordict
from tensordict import (
    NonTensorData,
    NonTensorStack,
    TensorDict,
    UnbatchedTensor,
    load_memmap,
    nested,
)


@pytest.fixture(scope="module")
def lib(request):
    """A store loads to the backend's default device."""
    return Library(request.param.name)


def test_rows_written_to_a_loaded_store_reach_its_files(lib, tmp_path):
    lib.grid(6).save(tmp_path)
    disk, other = load_memmap(tmp_path), load_memmap(tmp_path)
    disk[[4, 0]] = lib.rows([40, 10])
    disk[1].update_(lib.rows(11))
    disk.reshape(2, 3)[0, 2] = lib.rows(12)
    disk[::-1][:1] = lib.rows([15])
    for seen in (disk, other, load_memmap(tmp_path)):
        lib.check_rows(seen, [10, 11, 12, 3, 40, 15])
    lib.check_rows(disk[[5, 3]], [15, 3])
    lib.check(disk.get_at("id", 4), 40)
    disk.select("id").add_(1)
    lib.check(load_memmap(tmp_path)["id"], [11, 12, 13, 4, 41, 16])


def test_a_refused_write_leaves_the_files(lib, tmp_path):
    disk = lib.grid(2).memmap(tmp_path)
    before = files_in(tmp_path)
    with refused(disk, RuntimeError, "'obs'"):
        disk[0] = {"tag": "new", "id": 5, "obs": lib.zeros(9)}
    with refused(disk, RuntimeError, "'tag'.*allow_pickle"):
        disk[0] = {"id": 5, "tag": Fraction(1, 2)}
    assert files_in(tmp_path) == before


def test_stored_parts_keep_their_shapes(lib, tmp_path):
    def rows(*parts):
        return lib.make({"r": nested.nested_tensor([lib.array(p) for p in parts])}, [len(parts)])

    disk = rows([1], [2, 3]).memmap(tmp_path)
    disk[[1, 1]] = rows([4, 5], [6, 7])
    with pytest.raises(RuntimeError, match=r"'r'.*cannot change shape"):
        disk[:1] = rows([8, 9])
    assert load_memmap(tmp_path)["r"].tolist() == [[1], [6, 7]]


def test_one_stored_value_can_become_a_column(lib, tmp_path):
    td = lib.make({"val": NonTensorData(0)}, [3]).memmap_(tmp_path)
    td.update_(TensorDict({"val": NonTensorData(1)}, [3]))
    assert load_memmap(tmp_path)["val"] == 1
    td[1] = {"val": NonTensorData((2, 3))}
    assert load_memmap(tmp_path)["val"] == [1, (2, 3), 1]


def test_share_non_tensor_false_does_not_follow_other_writers(lib, tmp_path):
    mine = lib.grid(2).memmap(tmp_path, share_non_tensor=False)
    load_memmap(tmp_path)[0] = {"tag": "theirs"}
    assert mine["tag"] == ["t0", "t1"]
    mine[1] = {"tag": "mine"}
    assert load_memmap(tmp_path)["tag"] == ["theirs", "mine"]


@pytest.mark.parametrize("name", ["store", "store.tdz"])
def test_mode_r_keeps_writes_private(lib, tmp_path, name):
    lib.grid(2).save(tmp_path / name)
    before = files_in(tmp_path)
    disk = load_memmap(tmp_path / name, mode="r")
    disk[0] = lib.rows(9)
    lib.check_rows(disk, [9, 1])
    del disk
    assert files_in(tmp_path) == before
    with pytest.raises(ValueError, match="mode"):
        load_memmap(tmp_path / name, mode="w")


def test_an_archive_is_written_in_place_with_mode_r_plus(lib, tmp_path):
    disk = lib.grid(2).memmap_like(tmp_path / "a.tdz")
    disk[1] = {"id": 7}
    with refused(disk, RuntimeError, "'tag'.*single file"):
        disk[0] = lib.rows(9)
    lib.check(load_memmap(tmp_path / "a.tdz", verify=True)["id"], [0, 7])
    assert tensordict.refresh_archive_checksums(tmp_path / "a.tdz") == tmp_path / "a.tdz"
    tensordict.unpack_memmap(tmp_path / "a.tdz", tmp_path / "out")
    lib.check(load_memmap(tmp_path / "out")["id"], [0, 7])


def test_memmap_in_place_locks_and_keeps_nested_containers(lib, tmp_path):
    td = lib.grid(2)
    inner = td["inner"]
    assert not td.is_memmap()
    assert td.memmap_(tmp_path) is td
    assert (td.is_memmap(), td.is_locked, td["inner"] is inner) == (True, True, True)
    assert (td.saved_path, inner.saved_path) == (tmp_path, tmp_path / "inner")
    other = load_memmap(tmp_path)
    td.memmap_()  # The arrays stay in the files that they are in.
    td[0] = lib.rows(7)
    lib.check(other["id"], [7, 1])
    assert not td.unlock_().is_memmap()
    assert not hasattr(td, "saved_path")


@pytest.mark.needs("replacing")
def test_memmap_like_gives_zeros_in_a_used_directory(lib, tmp_path):
    disk = lib.grid(3, start=1).memmap(tmp_path)
    lib.check(disk.memmap_like(tmp_path)["id"], [0, 0, 0])
    lib.check(load_memmap(tmp_path)["id"], [0, 0, 0])
    lib.check(disk["id"], [1, 2, 3])
    lib.check(disk.memmap_like()["id"], [0, 0, 0])


@pytest.mark.parametrize("name", ["store", "store.tdz"])
@pytest.mark.needs("replacing")
def test_a_view_saves_over_its_own_store(lib, tmp_path, name):
    lib.grid(4).save(tmp_path / name)
    old = load_memmap(tmp_path / name)
    old[1:].save(tmp_path / name)
    lib.check_rows(load_memmap(tmp_path / name), [1, 2, 3])
    lib.check_rows(old, [0, 1, 2, 3])
    old[1] = lib.rows(9)
    lib.check_rows(old, [0, 9, 2, 3])
    lib.check_rows(load_memmap(tmp_path / name, verify=True), [1, 2, 3])


def test_a_mapped_container_gains_entries(lib, tmp_path):
    td = lib.grid(2).memmap_(tmp_path)
    other = load_memmap(tmp_path)
    made = td.make_memmap(("new", "x"), (2, 3), dtype="int16")
    assert (made is not None) == lib.backend.maps_memory
    td.make_memmap("r", lib.array([[1, 2], [3, 2]]))
    td.make_memmap_from_tensor(("inner", "y"), lib.array([5, 6]))
    td.make_memmap_from_tensor("shape", lib.array([5, 6]), copy_data=False)
    td.set_at_(("new", "x"), 4, 1)
    assert "new" not in other
    lib.check(other.memmap_refresh_()["new", "x"], [[0] * 3, [4] * 3], "int16")
    assert (other["r"].shape, td["new"].is_locked) == ((2, -1, 2), True)
    lib.check(other["inner", "y"], [5, 6])
    lib.check(other["shape"], [0, 0])
    with pytest.raises(RuntimeError, match="'id' exists"):
        td.make_memmap("id", (2,))
    with pytest.raises(RuntimeError, match="'bad'"):
        td.make_memmap("bad", (3,))
    with pytest.raises(RuntimeError, match="memmap_"):
        lib.grid(2).make_memmap("x", (2,))
    unnamed = lib.grid(2).memmap_()
    unnamed.make_memmap_from_tensor("y", lib.array([5, 6]))
    lib.check(unnamed["y"], [5, 6])


def test_a_file_in_the_store_can_become_an_entry(lib, tmp_path):
    class Storage:
        filename = str(tmp_path / "y.memmap")

        def data_ptr(self):
            return 0

    td = lib.grid(2).memmap_(tmp_path)
    np.array([5, 6], "int16").tofile(Storage.filename)
    with pytest.raises(RuntimeError, match="not the file"):
        td.make_memmap_from_storage("z", Storage(), (2,), dtype="int16")
    td.make_memmap_from_storage("y", Storage(), (2,), dtype="int16")
    lib.check(load_memmap(tmp_path)["y"], [5, 6])


def test_rows_are_appended(lib, tmp_path):
    def rows(ids, split):
        parts = nested.nested_tensor([lib.array([i] * (i % 3), "int32") for i in ids])
        table = UnbatchedTensor(lib.array([1]))
        return lib.rows(ids).update({"r": parts, "kind": split, "table": table})

    old = rows([0, 1], "train").save(tmp_path)
    tensordict.append_memmap(tmp_path, rows([2, 3, 4], "val"))
    new = load_memmap(tmp_path, verify=True)
    lib.check_rows(new, range(5))
    assert new["r"].tolist() == [[], [1], [2, 2], [], [4]]
    assert new["kind"] == ["train"] * 2 + ["val"] * 3
    lib.check_rows(old, [0, 1])
    old[:] = {"split": "train", "tag": ["a", "b"]}
    assert new["tag"] == ["a", "b", "t2", "t3", "t4"]
    assert len(old.memmap_refresh_()) == 5


def test_rows_are_appended_to_an_empty_store(lib, tmp_path):
    lib.grid(2)[:0].save(tmp_path)
    tensordict.append_memmap(tmp_path, lib.grid(2))
    lib.check_rows(load_memmap(tmp_path, verify=True), [0, 1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lib, td: td.exclude("obs"), "'obs'"),
        (lambda lib, td: td.set("more", lib.zeros(2)), "'more'"),
        (lambda lib, td: td.set("obs", lib.zeros(2, 3)), "'obs'"),
        (lambda lib, td: td.set("id", lib.array([0.5, 1.0])), "'id'"),
        (lambda lib, td: td.set("tag", lib.zeros(2)), "'tag'"),
        (lambda lib, td: td[0], "first dimension"),
    ],
)
def test_rows_that_do_not_fit_are_not_appended(lib, tmp_path, change, message):
    lib.grid(2).save(tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(RuntimeError, match=message):
        tensordict.append_memmap(tmp_path, change(lib, lib.grid(2)))
    assert files_in(tmp_path) == before


def test_rows_that_need_a_pickle_are_appended_only_with_permission(lib, tmp_path):
    lib.grid(2).save(tmp_path)
    rows = lib.grid(1).set("tag", NonTensorStack(Fraction(1, 2)))
    with pytest.raises(RuntimeError, match=r"'tag'.*allow_pickle"):
        tensordict.append_memmap(tmp_path, rows)
    lib.check_rows(load_memmap(tmp_path, verify=True), [0, 1])
    tensordict.append_memmap(tmp_path, rows, allow_pickle=True)
    assert load_memmap(tmp_path, allow_pickle=True)["tag"] == ["t0", "t1", Fraction(1, 2)]


@pytest.mark.parametrize("first", ["memmap", "save"])
@pytest.mark.parametrize("again", ["memmap", "memmap_", "save"])
def test_a_container_saved_over_its_own_store_stays_in_it(lib, tmp_path, first, again):
    disk = getattr(lib.grid(3), first)(tmp_path)
    other = load_memmap(tmp_path)
    result = getattr(disk, again)()
    assert (tmp_path / "%checksums.json").exists() == (first == again == "save")
    lib.check_rows(load_memmap(tmp_path, verify=True), [0, 1, 2])
    disk[0], other[1], result[2] = lib.rows(7), lib.rows(8), lib.rows(9)
    for seen in (disk, other, result, load_memmap(tmp_path, verify=True)):
        lib.check_rows(seen, [7, 8, 9])


def test_a_save_without_a_path_does_not_drop_appended_rows(lib, tmp_path):
    disk = lib.grid(2).memmap(tmp_path)
    tensordict.append_memmap(tmp_path, lib.rows([2]))
    with pytest.raises(RuntimeError, match="memmap_refresh_"):
        disk.save()
    lib.check_rows(disk.memmap_refresh_().save(), [0, 1, 2])


@pytest.mark.needs("replacing")
def test_a_stale_container_saved_by_path_parts_from_the_store_as_a_whole(lib, tmp_path):
    disk = lib.grid(2).memmap(tmp_path)
    tensordict.append_memmap(tmp_path, lib.rows([2]))
    disk.memmap(tmp_path)
    disk[0] = lib.rows(9)
    lib.check_rows(load_memmap(tmp_path), [0, 1])


def test_a_reader_follows_the_store_and_never_writes_to_it(lib, tmp_path):
    writer = lib.grid(2).memmap(tmp_path)
    reader = load_memmap(tmp_path, mode="r").lock_()
    writer[0] = lib.rows(7)
    if sys.platform == "linux":  # Elsewhere a private mapping need not follow its file.
        lib.check_rows(reader, [7, 1])
    tensordict.append_memmap(tmp_path, lib.rows([2]))
    lib.check_rows(reader.memmap_refresh_(), [7, 1, 2])
    assert (reader.is_locked, reader.is_memmap()) == (True, False)
    before = files_in(tmp_path)
    reader[1] = lib.rows(9)
    lib.check_rows(reader.save(), [7, 9, 2])
    with pytest.raises(RuntimeError, match="open for reading"):
        reader.make_memmap("new", (3,))
    assert files_in(tmp_path) == before


def test_a_refresh_opens_the_store_as_it_was_opened(lib, tmp_path):
    lib.make({"step": Step(lib.zeros(2), batch_size=[2])}, [2]).save(tmp_path)
    assert type(load_memmap(tmp_path, records=False).memmap_refresh_()["step"]) is TensorDict
    step = load_memmap(tmp_path, subpath="step").memmap_refresh_()
    step[0] = {"task": "run"}
    assert load_memmap(tmp_path, verify=True)["step"].task == ["run", "walk"]


def test_versions_of_a_column_differ_in_their_file_times(lib, tmp_path):
    disk, path = lib.grid(2).memmap(tmp_path), tmp_path / "tag/meta.json"
    ahead = path.stat().st_mtime_ns + 10**12  # As if the clock did not move between writes.
    os.utime(path, ns=(ahead, ahead))
    disk[0] = {"tag": "t7"}
    assert path.stat().st_mtime_ns > ahead


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda td, new: td.set_("table", new["table"]), [5, 6]),
        (lambda td, new: td.update_(new), [5, 6]),
        (lambda td, new: td[1:].update_(new[1:]), [5, 6]),
        (lambda td, new: td.select("table").add_(1), [2, 3]),
        (lambda td, new: td.apply_(lambda x: x * 2), [2, 4]),
        (lambda td, new: td.fill_("table", 3), [3, 3]),
        (lambda td, new: td.clone().add_(1), [1, 2]),
        (lambda td, new: (td + 1).add_(1), [1, 2]),
    ],
)
def test_writes_to_an_unbatched_array_reach_its_file(lib, tmp_path, write, expected):
    if lib.backend.mutable and not lib.backend.maps_memory:
        pytest.skip("this backend changes arrays in place, and they cannot view a file")

    def make(table):
        return lib.make({"x": [0, 0], "table": UnbatchedTensor(lib.array(table))}, [2])

    disk, other = make([1, 2]).memmap(tmp_path), load_memmap(tmp_path)
    write(disk, make([5, 6]))
    for seen in (disk, other, load_memmap(tmp_path)):
        lib.check(seen["table"].data, expected)


@pytest.mark.parametrize("method", ["memmap_", "share_memory_"])
def test_sharing_a_loaded_container_leaves_it_in_its_store(lib, tmp_path, method):
    everything(lib).save(tmp_path)
    disk = load_memmap(tmp_path).set("more", lib.zeros(3))
    getattr(disk, method)()
    disk[0] = {"id": 9, "tag": "x", "parts": lib.array([[8, 8]]), "more": 1}
    seen = load_memmap(tmp_path)
    assert (host(seen["id"])[0], seen["tag"][0], seen["parts"].tolist()[0]) == (9, "x", [[8, 8]])
    assert (host(disk["more"]).tolist(), "more" in seen) == ([1, 0, 0], False)


def test_an_append_needs_a_store(lib, tmp_path):
    with pytest.raises(RuntimeError, match="Write the first rows"):
        tensordict.append_memmap(tmp_path, lib.grid(2))
    assert os.listdir(tmp_path) == []


def test_a_write_after_contiguous_reaches_all_of_a_stored_row_or_none(lib, tmp_path):
    lib.grid(2).memmap(tmp_path).contiguous()[0] = lib.rows(9)
    lib.check_rows(load_memmap(tmp_path), [9 if lib.backend.maps_memory else 0, 1])
