"""What Windows, macOS and NFS need. Where this system is another, its calls stand in for theirs."""

import errno
import os
import re

import numpy as np
import pytest
from stores import content, files_in
from writers import keep_reading_tags, started_and_ready, version

from tensordict import TensorDict, append_memmap, load_memmap, pack_memmap, unpack_memmap
from tensordict._io.disk import LOCK, locked
from tensordict._system import system
from tensordict.backend._mapping import is_mapped_for_writing

WINDOWS_RESERVES = ["aux", "NUL", "con.txt", "com1", "dot.", "dot", "a:b"]


@pytest.mark.parametrize("name", ["store", "store.tdz", "consolidated"])
def test_saving_over_mapped_files_works_or_is_refused_with_the_old_data_whole(tmp_path, name):
    path, old, new = tmp_path / name, version(0), version(1)
    save, load = TensorDict.save, load_memmap
    if name == "consolidated":
        save, load = TensorDict.consolidate, TensorDict.from_consolidated
    save(old, path)
    held, before = load(path), files_in(tmp_path)
    if not system.REPLACES_OPEN_FILES:
        with pytest.raises(PermissionError, match=r"open or mapped.*save to another path"):
            save(new, path)
        assert (files_in(tmp_path), content(held)) == (before, content(old))
        del held
    save(new, path)
    assert content(load(path)) == content(new)


def test_a_container_that_only_a_cycle_holds_is_not_in_the_way(tmp_path):
    cycle = [version(0).save(tmp_path)]
    cycle.append(cycle)
    del cycle
    assert content(version(1).save(tmp_path)) == content(version(1))


def test_a_file_that_ends_in_the_end_of_text_byte_keeps_it(tmp_path):
    TensorDict(x=np.full(3, 26, "uint8"), batch_size=[3]).save(tmp_path)
    assert load_memmap(tmp_path, backend="numpy", verify=True)["x"].tolist() == [26] * 3


def test_a_busy_reader_of_strings_does_not_fail_a_writer(tmp_path):
    disk = version(0, rows=1).memmap(tmp_path)
    reader = started_and_ready(keep_reading_tags, tmp_path)
    try:
        for _ in range(10):
            append_memmap(tmp_path, version(2, rows=1))
            disk.memmap_refresh_()["n"][-1] = {"y": 7, "tag": "new"}
        assert reader.is_alive()
    finally:
        reader.kill()
        reader.join()
    assert load_memmap(tmp_path)["n", "tag"] == ["0-0", *["new"] * 10]


def test_read_only_files_are_replaced_or_the_save_changes_nothing(tmp_path):
    version(0).save(tmp_path)
    (tmp_path / "meta.json").chmod(0o444)
    before = files_in(tmp_path)
    try:
        version(1).save(tmp_path)
    except PermissionError:
        assert files_in(tmp_path) == before
    else:
        assert content(load_memmap(tmp_path, verify=True)) == content(version(1))


@pytest.mark.parametrize("key", ["other", "s"])
def test_the_lock_file_of_a_nested_container_goes_with_its_folder(tmp_path, key):
    TensorDict({"s.memmap": {"tag": ["a", "b"]}}, [2]).save(tmp_path)
    load_memmap(tmp_path / "s.memmap")[0] = {"tag": "c"}
    TensorDict({key: np.arange(2)}, [2]).save(tmp_path)
    assert not (tmp_path / "s.memmap").is_dir()


def test_keys_that_windows_reserves_come_back(tmp_path):
    entries = {key: {key: np.full(2, n)} for n, key in enumerate(WINDOWS_RESERVES)}
    td = TensorDict(entries, [2], backend="numpy")
    td.save(tmp_path / "store")
    pack_memmap(tmp_path / "store", tmp_path / "store.tdz")
    for name in ("store", "store.tdz"):
        assert content(load_memmap(tmp_path / name, verify=True)) == content(td)


def test_a_file_name_that_the_system_forbids_is_refused_and_its_archive_loads(
    tmp_path, monkeypatch
):
    td = TensorDict(odd=np.arange(2), backend="numpy")
    td.save(tmp_path / "store")
    td.save(tmp_path / "store.tdz")
    monkeypatch.setattr(system, "can_name", lambda path: not re.match(r"odd\b", path))
    with pytest.raises(OSError, match=r"'odd\.memmap'.*pack_memmap"):
        load_memmap(tmp_path / "store")
    with pytest.raises(OSError, match=r"'odd\.memmap'.*load the archive"):
        unpack_memmap(tmp_path / "store.tdz", tmp_path / "unpacked")
    assert not (tmp_path / "unpacked").exists()
    assert content(load_memmap(tmp_path / "store.tdz")) == content(td)


@pytest.fixture
def no_folder_locks(monkeypatch):
    """As on Windows, or between two machines on NFS."""
    monkeypatch.setattr(system, "open_folder", lambda path: None)


@pytest.mark.usefixtures("no_folder_locks")
@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
def test_the_lock_file_alone_keeps_a_writer_apart(tmp_path, first, second):
    version(0).save(tmp_path)
    with locked(tmp_path, exclusive=first), pytest.raises(BlockingIOError):
        locked(tmp_path, exclusive=second, wait=False).__enter__()


def test_readers_share_the_lock(tmp_path):
    version(0).save(tmp_path)
    with locked(tmp_path, exclusive=False), locked(tmp_path, exclusive=False, wait=False):
        assert content(load_memmap(tmp_path)) == content(version(0))


@pytest.mark.usefixtures("no_folder_locks")
def test_a_store_without_a_lock_file_loads_and_a_reader_notices_its_first_writer(tmp_path):
    version(0).save(tmp_path)
    (tmp_path / LOCK).unlink()
    before = files_in(tmp_path)
    assert content(load_memmap(tmp_path, verify=True)) == content(version(0))
    assert files_in(tmp_path) == before
    with pytest.raises(OSError, match="Load it again"), locked(tmp_path, exclusive=False):
        version(1).save(tmp_path)


def test_an_append_that_is_refused_leaves_no_lock_file(tmp_path):
    with pytest.raises(OSError, match="holds no store"):
        append_memmap(tmp_path, version(0))
    assert os.listdir(tmp_path) == []


@pytest.mark.usefixtures("no_folder_locks")
def test_exclusive_locks_are_taken_on_writable_files_as_nfs_requires(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl", reason="the system has no flock")
    flock, refused = fcntl.flock, []

    def as_on_nfs(descriptor, kind):
        is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        if kind & fcntl.LOCK_EX and is_read_only:
            refused.append(descriptor)
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(descriptor, kind)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    version(0).save(tmp_path / "store")
    append_memmap(tmp_path / "store", version(2))
    version(0).save(tmp_path / "store.tdz")
    assert not is_mapped_for_writing(str(tmp_path / "store/x.memmap"))
    assert refused == []


@pytest.mark.parametrize("name", ["store", "store.tdz"])
def test_a_save_empties_the_drives_cache_as_macos_requires(tmp_path, monkeypatch, name):
    fcntl = pytest.importorskip("fcntl", reason="the system has no F_FULLFSYNC")
    version(0).save(tmp_path / name)
    synced = set()

    def control(descriptor, command):
        assert command == fcntl.F_FULLFSYNC
        synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    version(1).save(tmp_path / name)
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != LOCK]
    assert {path.stat().st_ino for path in files} <= synced
