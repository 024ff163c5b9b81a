"""Kills, write errors and races leave the old store or the new one."""

import errno
import functools
import itertools
import json
import os
import random
import signal
import sys
import threading
import time

import numpy as np
import pytest
from stores import content, files_in
from writers import (
    CAN_FORK,
    LONG,
    append_rows,
    keep_saving,
    refusing_files_in_use,
    save_often,
    started,
    started_and_ready,
    status,
    version,
)

from tensordict import TensorDict, append_memmap, lazy_stack, load_memmap


@pytest.fixture(autouse=True)
def _smaller_limit(monkeypatch):
    monkeypatch.setattr("tensordict._io.serialize.SHORT_TEXT", LONG)


def loaded(path):
    return content(load_memmap(path, backend="numpy", mode="r", verify=True))


def strikes(step, fault, work):
    """Run `work`, which meets `fault` at one call of the system. False if it is spared."""
    calls, struck = itertools.count(), []

    def watch(frame, event, function):
        owner = (
            getattr(function, "__module__", None)
            or type(getattr(function, "__self__", 0)).__module__
        )
        if (
            event == "c_call"
            and owner in ("posix", "nt", "io", "_io")
            and function.__name__ in CHANGES
            and next(calls) == step
        ):
            sys.setprofile(None)
            struck.append(True)
            fault()

    sys.setprofile(watch)
    try:
        work()
    except OSError:
        if not struck:
            raise
    finally:
        sys.setprofile(None)
    return bool(struck)


CHANGES = {"mkdir", "rmdir", "rename", "replace", "unlink", "link", "write", "fsync", "truncate"}
CHANGES |= {"writelines", "pwrite"}


def killed(step, work):
    child = started(strikes, step, lambda: os.kill(os.getpid(), signal.SIGKILL), work)
    assert status(child) in (0, -signal.SIGKILL)
    return child.exitcode != 0


def failed(step, work):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    return strikes(step, fail, work)


@pytest.mark.parametrize("fault", [pytest.param(killed, marks=pytest.mark.needs("fork")), failed])
@pytest.mark.parametrize(
    ("action", "layout"), [("save", None), ("archive", None), ("append", None), ("append", "log")]
)
def test_a_fault_at_any_step_leaves_one_whole_version(tmp_path, fault, action, layout, monkeypatch):
    monkeypatch.setattr("tensordict._io.checks.SHORT_TABLE", 2)
    path = tmp_path / ("store.tdz" if action == "archive" else "store")
    old, rows = version(0), version(2)
    new = TensorDict.cat([old, rows]) if action == "append" else version(1, rows=4)
    old.save(path, text_layout=layout)
    clean, seen = set(files_in(tmp_path)), []
    for step in itertools.count():
        work = (lambda: append_memmap(path, rows)) if action == "append" else lambda: new.save(path)
        if not fault(step, work):
            break
        before = files_in(tmp_path)
        seen.append([content(old), content(new)].index(loaded(path)))
        assert files_in(tmp_path) == before
        if action == "append" and layout is None and (path / "meta.json").exists():
            # A reader that knows no journal finds valid JSON, of the version that it sees.
            listed = json.loads((path / "n/long/meta.json").read_bytes())["data"]
            assert [len(listed)] == json.loads((path / "meta.json").read_bytes())["shape"]
        old.save(path, atomic=False, text_layout=layout)
        assert set(files_in(tmp_path)) == clean
        assert not [name for name in os.listdir(tmp_path) if name != path.name]
    assert loaded(path) == content(new)
    assert (set(seen), len(seen) > 15) == ({0, 1}, True)


@pytest.mark.needs("fork")
@pytest.mark.parametrize("layout", ["json", "log"])
def test_an_append_follows_one_that_was_killed_at_any_step(tmp_path, layout, monkeypatch):
    monkeypatch.setattr("tensordict._io.checks.SHORT_TABLE", 2)
    expected = version(0).select("n", "r")
    expected.save(tmp_path, text_layout=layout)
    many, one = (version(n, rows=n // 2).select("n", "r") for n in (4, 2))
    for step in itertools.count(0, 3):
        if not killed(step, lambda: append_memmap(tmp_path, many)):
            break
        has_arrived = len(load_memmap(tmp_path, mode="r")) > len(expected)
        append_memmap(tmp_path, one)
        expected = TensorDict.cat([expected, many, one] if has_arrived else [expected, one])
        assert loaded(tmp_path) == content(expected)
    assert step > 15


@pytest.mark.parametrize("fault", [pytest.param(killed, marks=pytest.mark.needs("fork")), failed])
@pytest.mark.parametrize("layout", ["json", "log"])
def test_a_fault_in_a_write_of_strings_leaves_the_old_row_or_the_new(tmp_path, fault, layout):
    old, seen = version(0)["n"], set()
    row = {"y": 7, "tag": "new", "long": "longer" * LONG}
    for step in itertools.count():
        disk = old.save(tmp_path, atomic=False, text_layout=layout)
        is_struck = fault(step, functools.partial(disk.__setitem__, 1, row))
        found = load_memmap(tmp_path, mode="r")
        assert content(found[::2]) == content(old[::2])
        is_new = {key: bool(found[1][key] == value) for key, value in row.items()}
        assert all(is_new[key] or found[1][key] == old[1][key] for key in row)
        if fault is failed:  # An error, unlike a kill, leaves no half of a row.
            assert len(set(is_new.values())) == 1
        seen.add(is_new["long"])
        del disk, found
        if not is_struck:
            break
    assert (seen, all(is_new.values())) == ({False, True}, True)


def test_kills_at_random_moments_lose_nothing(tmp_path):
    versions = [version(n, width=2000) for n in range(4)]
    expected, rng, seen = [content(td) for td in versions], random.Random(0), set()
    versions[0].save(tmp_path)
    start = time.perf_counter()
    versions[1].save(tmp_path)
    duration = min(time.perf_counter() - start, 0.03 if CAN_FORK else 1)

    for seed in range(200 if CAN_FORK else 20):  # Spawning a process takes a second.
        child = started_and_ready(keep_saving, tmp_path, seed)
        time.sleep(rng.uniform(0, 3 * duration))
        child.kill()
        child.join()
        seen.add(expected.index(loaded(tmp_path)))
        if len(seen) == 1:  # On a busy machine, the child may not have got through a save yet.
            duration = min(duration * 1.1, 1)
    assert len(seen) > 1


def test_a_full_disk_raises_and_keeps_the_old_store(tmp_path):
    resource = pytest.importorskip("resource", reason="the system cannot limit a file's size")
    version(0).save(tmp_path / "old")
    before = files_in(tmp_path)

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        for name in ("old", "new", "new.tdz"):
            with pytest.raises(OSError, match="too large"):
                version(1, width=10_000).save(tmp_path / name)

    assert status(started(work)) == 0
    assert (files_in(tmp_path), os.listdir(tmp_path)) == (before, ["old"])


def test_new_data_is_synced_before_it_replaces_old(tmp_path, monkeypatch):
    version(0).save(tmp_path)
    synced, rename = set(), os.rename

    def commit(source, target):
        itself = [""] if os.name == "posix" else []  # Windows cannot sync a directory.
        staged = [f"{at}/{name}" for at, _, names in os.walk(source) for name in itself + names]
        assert {os.stat(path).st_ino for path in staged} <= synced
        synced.add("committed")
        rename(source, target)

    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "rename", commit)
    version(1).save(tmp_path)
    assert "committed" in synced


@pytest.mark.parametrize("name", ["store", "store.tdz"])
def test_concurrent_saves_and_loads_see_whole_versions(tmp_path, name):
    versions, path = [version(n, rows=2 + n) for n in range(4)], tmp_path / name
    expected, errors = [content(td) for td in versions], []
    versions[0].save(path)

    def guarded(n):
        try:
            save_often(path, n)
        except Exception as error:
            errors.append(error)

    children = [started(save_often, path, n) for n in (0, 1)]
    threads = [threading.Thread(target=guarded, args=[n]) for n in (2, 3)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        with refusing_files_in_use():
            assert loaded(path) in expected
        time.sleep(0 if CAN_FORK else 0.2)  # Windows saves only while nobody has the store open.
    assert ([status(child) for child in children], errors) == ([0, 0], [])
    assert loaded(path) in expected


def test_concurrent_appends_all_arrive(tmp_path):
    version(0, rows=1).save(tmp_path)
    children = [started(append_rows, tmp_path, n) for n in (2, 4, 6)]
    assert [status(child) for child in children] == [0, 0, 0]
    td = load_memmap(tmp_path, backend="numpy", verify=True)
    assert sorted(td["n", "y"]) == [0, *[2] * 5, *[4] * 5, *[6] * 5]
    assert td["n", "tag"] == [f"{n}-0" for n in td["n", "y"]]


def test_other_files_are_never_touched(tmp_path):
    lazy_stack([version(0), version(1)]).save(tmp_path)
    others = {"notes.txt": b"a", "1/n/notes.txt": b"b", "stray.memmap": b"c", "7/x": b"d"}
    for name, data in others.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    version(1).save(tmp_path)
    assert files_in(tmp_path).items() >= others.items()
    before = files_in(tmp_path)
    for td in (TensorDict(stray=np.zeros(1)), TensorDict({"notes.txt": {"x": np.zeros(1)}})):
        with pytest.raises(FileExistsError, match=r"stray\.memmap|notes\.txt"):
            td.save(tmp_path)
    assert files_in(tmp_path) == before


def test_another_programs_metadata_is_not_replaced(tmp_path):
    (tmp_path / "meta.json").write_text('{"title": "mine"}')
    with pytest.raises(FileExistsError, match=r"meta\.json"):
        version(0).save(tmp_path)
    assert files_in(tmp_path) == {"meta.json": b'{"title": "mine"}'}


def test_a_damaged_snapshot_can_be_saved_over(tmp_path):
    version(0).save(tmp_path)
    for name in ("meta.json", "n/meta.json"):
        (tmp_path / name).write_text("{")
    version(1).save(tmp_path)
    assert loaded(tmp_path) == content(version(1))


@pytest.mark.needs("symlinks")
def test_the_directory_itself_stays(tmp_path, monkeypatch):
    """So it may be the working directory, a mount point or the target of a symlink."""
    real, link = tmp_path / "real", tmp_path / "link"
    real.mkdir()
    link.symlink_to(real)
    inode = real.stat().st_ino
    monkeypatch.chdir(real)
    for n, path in enumerate([".", link, "."]):
        version(n).save(path)
        assert loaded(".") == loaded(link) == content(version(n))
    assert (real.stat().st_ino, link.is_symlink(), len(os.listdir(tmp_path))) == (inode, True, 2)


@pytest.mark.needs("symlinks")
def test_links_in_a_store_do_not_lead_a_save_outside(tmp_path):
    store, outside = tmp_path / "store", tmp_path / "outside"
    version(0).save(store)
    outside.mkdir()
    for name in ("n", "x.memmap"):
        (store / name).rename(outside / name)
        (store / name).symlink_to(outside / name)
    before = files_in(outside)
    with pytest.raises(FileExistsError, match="symlink"):
        append_memmap(store, version(2))
    version(1).save(store)
    assert (loaded(store), files_in(outside)) == (content(version(1)), before)


def test_appending_spares_a_copy_made_of_hard_links(tmp_path):
    version(0).save(tmp_path / "store")
    os.link(tmp_path / "store/x.memmap", tmp_path / "backup")
    size = (tmp_path / "backup").stat().st_size
    append_memmap(tmp_path / "store", version(2))
    assert (tmp_path / "backup").stat().st_size == size
    assert loaded(tmp_path / "store") == content(TensorDict.cat([version(0), version(2)]))


def test_reading_strings_while_a_save_removes_their_file(tmp_path, monkeypatch):
    mine = TensorDict(tag=["a", "b"], batch_size=[2]).memmap(tmp_path)
    load_memmap(tmp_path)[0] = {"tag": "c"}

    def vanished(self, name, limit=None):
        raise FileNotFoundError(name)

    with monkeypatch.context() as patch:
        patch.setattr("tensordict._io.store.directory.Directory.read", vanished)
        assert mine["tag"] == ["a", "b"]
    assert mine["tag"] == ["c", "b"]
