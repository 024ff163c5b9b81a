"""Stores and single files at URLs."""

import json
import pickle
import re
import sys
import tracemalloc
from contextlib import nullcontext
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from remotes import MEMORY, clean_url, failing, interruptions, remote_files, restore
from stores import SAMPLES, Step, content, everything, files_in, run_python

import tensordict
from tensordict import PersistentTensorDict, TensorDict, load_memmap
from tensordict.__main__ import main
from tensordict.memmap import (
    append_memmap,
    is_memmap_archive,
    pack_memmap,
    refresh_archive_checksums,
    unpack_memmap,
)

FORMATS = {
    "store": ("save", "load"),
    "a.tdz": ("save", "load"),
    "a.bin": ("consolidate", "from_consolidated"),
    "a.safetensors": ("to_safetensors", "from_safetensors"),
    "a.h5": ("to_h5", "from_h5"),
    "a.parquet": ("to_parquet", "from_parquet"),
    "a.csv": ("to_csv", "from_csv"),
    "a.csv.gz": ("to_csv", "from_csv"),
    "a.json": ("to_json", "from_json"),
}
every_format = pytest.mark.parametrize("name", FORMATS)


@pytest.fixture
def url(tmp_path, monkeypatch):
    with clean_url(tmp_path, monkeypatch) as address:
        yield address


def old():
    return TensorDict(x=np.arange(2), tag=["a", "b"], gone={"y": np.ones(2)}, batch_size=[2])


def new():
    return TensorDict(x=np.arange(2) + 5, tag=["c", "d"], more={"z": np.ones(2)}, batch_size=[2])


def table(start=0):
    return TensorDict(x=np.arange(2) + start, tag=["a", "b"], batch_size=[2])


def values(td):
    return td.to_dict(convert_tensors=True)


def save(td, name, path):
    return getattr(td, FORMATS[name][0])(path)


def load(name, path):
    return getattr(TensorDict, FORMATS[name][1])(path)


# Every format.


@every_format
@pytest.mark.parametrize("folder", ["", "/v[1] *"])
def test_a_format_goes_to_a_url_and_back(name, folder, url):
    address = f"{url}{folder}/{name}"
    save(table(), name, address)
    first, names = load(name, address), set(remote_files())
    save(table(5), name, address)
    assert (values(first), values(load(name, address))) == (values(table()), values(table(5)))
    assert set(remote_files()) == names


@pytest.mark.parametrize("name", ["store", "a.tdz", "a.bin", "a.safetensors"])
def test_every_kind_of_entry_arrives(lib, name, url, tmp_path):
    td = everything(lib).exclude("config")
    for place in (f"{url}/{name}", tmp_path / name):
        save(td, name, place)
    assert content(load(name, f"{url}/{name}")) == content(load(name, tmp_path / name))


@every_format
@pytest.mark.parametrize("lasts", [False, True])
def test_a_failed_save_leaves_the_old_data_or_the_new(name, lasts, url):
    address, found = f"{url}/{name}", []
    save(table(), name, address)
    for _ in interruptions(lambda: save(table(5), name, address), lasts):
        found.append(values(load(name, address)))
    assert found[0] == values(table())
    assert all(each in (values(table()), values(table(5))) for each in found)


@every_format
def test_a_failed_upload_is_cleared_away(name, url):
    save(table(), name, f"{url}/{name}")
    before = remote_files()
    with failing(1, lasts=False), pytest.raises(ConnectionError):
        save(table(5), name, f"{url}/{name}")
    assert remote_files() == before


@every_format
def test_a_missing_or_damaged_file_is_named_by_its_url(name, url):
    address = f"{url}/{name}"
    with pytest.raises(FileNotFoundError, match=address):
        load(name, address)
    MEMORY.pipe_file(address, b"\x1f\x8b not a file of this format")
    with pytest.raises((OSError, ValueError), match=address):
        load(name, address)


@pytest.mark.parametrize("name", [*FORMATS, "a.zarr"])
def test_a_url_that_cannot_work_says_why(name, url, monkeypatch):
    monkeypatch.setitem(FORMATS, "a.zarr", ("to_zarr", "from_zarr"))
    for call in (lambda path: save(table(), name, path), lambda path: load(name, path)):
        with pytest.raises(OSError, match="Protocol not known: made_up"):
            call(f"made_up://runs/{name}")
        for path in (Path(f"{url}/{name}"), Path("memory://")):
            with pytest.raises(OSError, match="Pass it as a string"):
                call(path)
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "fsspec", None)
            with pytest.raises(ImportError, match=re.escape("tensordict-xp[urls]")):
                call(f"{url}/{name}")


@every_format
def test_a_file_system_that_only_reads_says_so(name, url, monkeypatch):
    def refuse(*arguments, **options):
        raise NotImplementedError

    monkeypatch.setattr(MemoryFileSystem, "put_file", refuse)
    with pytest.raises(OSError, match="cannot write, move or remove"):
        save(table(), name, f"{url}/{name}")


@every_format
def test_a_file_system_that_can_rename_is_asked_to(name, url, monkeypatch):
    def rename(self, path, target):
        self.store[target] = self.store.pop(path)

    monkeypatch.setattr(MemoryFileSystem, "mv", rename)
    monkeypatch.delattr(MemoryFileSystem, "cp_file")
    save(table(), name, f"{url}/{name}")
    assert values(load(name, f"{url}/{name}")) == values(table())


def test_a_file_and_a_folder_do_not_replace_each_other(url):
    table().save(f"{url}/store")
    table().to_csv(f"{url}/file")
    before = remote_files()
    with pytest.raises(IsADirectoryError):
        table().to_csv(f"{url}/store")
    with pytest.raises(IsADirectoryError):
        TensorDict.from_csv(f"{url}/store")
    with pytest.raises(NotADirectoryError):
        table().save(f"{url}/file")
    assert remote_files() == before


def test_a_file_url_needs_no_fsspec(tmp_path):
    code = """
        import sys
        sys.modules["fsspec"] = None
        from tensordict import *
        from tensordict.memmap import refresh_archive_checksums
        url, td = sys.argv[1], TensorDict(x=[1, 2], batch_size=[2])
        td.memmap(f"{url}/a")[0] = {"x": 7}
        append_memmap(f"{url}/a", td)
        assert pack_memmap(f"{url}/a", f"{url}/a.tdz").is_file()
        assert is_memmap_archive(f"{url}/a.tdz")
        refresh_archive_checksums(f"{url}/a.tdz")
        load(unpack_memmap(f"{url}/a.tdz", f"{url}/b")).to_csv(f"{url}/b.csv")
        print(from_csv(f"{url}/b.csv")["x"].tolist())
    """
    assert run_python(code, tmp_path.as_uri()) == "[7, 2, 1, 2]"


# Stores.


def test_a_store_at_a_url_has_the_files_of_a_local_one(url, tmp_path):
    new().save(url + "/", num_threads=2, return_early=True).result()
    new().save(tmp_path / "a")
    names = set(files_in(tmp_path / "a")) - {"%lock"}
    assert set(remote_files()) == {f"/runs/1/{name}" for name in names}
    assert values(load_memmap(url, verify=True, num_threads=2)) == values(new())


def test_other_containers_keep_their_class(url):
    step = Step(np.ones(2), batch_size=[2])
    for td in (step, tensordict.lazy_stack([step, step]), tensordict.lazy_stack([old(), new()])):
        td.save(url)
        assert content(load_memmap(url)) == content(td)


def test_only_the_files_of_the_old_store_go(url):
    others = {"/runs/1/notes.txt": b"a", "/runs/1/gone/mine": b"b", "/runs/10/meta.json": b"c"}
    restore(others)
    new().save(url)
    expected = set(remote_files())
    old().save(url)
    new().save(url)
    assert set(remote_files()) == expected
    assert others.items() <= remote_files().items()


@pytest.mark.parametrize("name", ["meta.json", "x.memmap", "more", "x.memmap/mine"])
def test_another_file_is_not_overwritten(name, url):
    restore({f"/runs/1/{name}": b"{}"})
    with pytest.raises(FileExistsError, match=f"{url}/{name}"):
        new().save(url)
    assert remote_files() == {f"/runs/1/{name}": b"{}"}


def test_a_file_of_the_store_may_become_a_folder_and_back(url):
    for td in [table(), TensorDict({"x.memmap": {"y": [1]}})] * 2:
        td.save(url)
        assert values(load_memmap(url)) == values(td)


@pytest.mark.parametrize("name", ["store", "a.tdz"])
def test_existsok(name, url):
    old().save(f"{url}/{name}", existsok=False)
    with pytest.raises(FileExistsError, match="existsok"):
        new().save(f"{url}/{name}", existsok=False)
    assert values(load_memmap(f"{url}/{name}")) == values(old())


@pytest.mark.parametrize("lasts", [False, True])
def test_an_interrupted_save_loads_whole_and_the_next_one_clears_up(lasts, url, tmp_path):
    MEMORY.pipe_file(f"{url}/notes.txt", b"mine")
    table().save(url)
    tidy, found = set(remote_files()), []
    old().save(url)
    for _ in interruptions(lambda: new().save(url), lasts):
        found.append(values(load_memmap(url, verify=True)))
        MEMORY.get("/runs/1", str(tmp_path / f"copy{len(found)}"), recursive=True)
        if not remote_files().get("/runs/1/%committed/%journal.json", b"}").endswith(b"]"):
            assert values(load_memmap(tmp_path / f"copy{len(found)}")) == found[-1]
        table().save(url)
        assert set(remote_files()) == tidy
    at = found.index(values(new()))
    assert found == [values(old())] * at + [values(new())] * (len(found) - at)
    assert at > 0


def test_an_interrupted_first_save_leaves_no_store_or_a_whole_one(url):
    for _ in interruptions(lambda: new().save(url), lasts=True):
        if main(["verify", url]):
            with pytest.raises(FileNotFoundError, match="no store"):
                load_memmap(url)
        else:
            assert values(load_memmap(url)) == values(new())


@pytest.mark.parametrize("name", ["store", "a.tdz"])
def test_a_store_is_saved_over_itself(lib, name, url):
    old().save(f"{url}/{name}")
    loaded = load_memmap(f"{url}/{name}", backend=lib.name)
    warning = pytest.warns(UserWarning, match="is a URL.*mode='r'")
    with warning if name == "store" else nullcontext():
        loaded[0] = {"x": 9, "tag": "z"}
    loaded.exclude("gone").save(f"{url}/{name}")
    assert values(load_memmap(f"{url}/{name}")) == {"x": [9, 1], "tag": ["z", "b"]}


def _once_before(monkeypatch, method, ending, action):
    """Run `action` before the first call of a method that names a file with this ending."""
    original, waiting = getattr(MemoryFileSystem, method), [action]

    def call(self, *paths, **options):
        if waiting and any(path.endswith(ending) for path in paths):
            waiting.pop()()
        return original(self, *paths, **options)

    monkeypatch.setattr(MemoryFileSystem, method, call)


@pytest.mark.parametrize("other", [new, lambda: old().set("x", np.ones(2, int))])
def test_a_load_that_overlaps_a_save_raises(other, url, monkeypatch):
    old().save(url)
    _once_before(monkeypatch, "get_file", "x.memmap", lambda: other().save(url))
    with pytest.raises(OSError, match="Load it again"):
        load_memmap(url)


def test_a_save_that_another_overtakes_raises(url, monkeypatch):
    _once_before(monkeypatch, "put_file", "x.memmap", lambda: new().save(url))
    with pytest.raises(OSError, match="one process at a time"):
        old().save(url)
    assert values(load_memmap(url, verify=True)) == values(new())


def test_a_journal_cannot_lead_outside(url):
    old().save(url)
    journal = json.dumps({"move": [], "remove": ["../2/meta.json"]}).encode()
    MEMORY.pipe_file(f"{url}/%committed/%journal.json", journal)
    for call in (load_memmap, new().save):
        with pytest.raises(OSError, match="outside the store"):
            call(url)


def test_only_what_is_needed_is_downloaded(url, monkeypatch, capsys):
    old().save(url)
    _once_before(monkeypatch, "get_file", "x.memmap", pytest.fail)
    assert values(load_memmap(url, subpath="gone")) == {"y": [1, 1]}
    assert main(["show", url]) == 0
    assert "int64[2]" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["store", "a.tdz"])
def test_a_download_is_not_held_in_memory(name, url):
    TensorDict(x=np.ones(32 << 20, np.uint8)).save(f"{url}/{name}")
    tracemalloc.start()
    try:
        loaded = load_memmap(f"{url}/{name}")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (peak < 16 << 20, loaded["x"][-1]) == (True, 1)


@pytest.mark.parametrize("name", ["store", "a.tdz", "a.bin", "a.h5"])
def test_what_was_downloaded_goes_to_workers(name, url):
    save(table(), name, f"{url}/{name}")
    sent = ForkingPickler.dumps(load(name, f"{url}/{name}"))
    assert values(pickle.loads(sent)) == values(table())


@pytest.mark.parametrize("name", ["store", "a.tdz"])
def test_verify_finds_damage(name, url, capsys):
    TensorDict(x=np.full(8, 7, np.uint8)).save(f"{url}/{name}")
    assert main(["verify", f"{url}/{name}"]) == 0
    assert "sizes and checksums" in capsys.readouterr().out
    restore({path: data.replace(b"\7" * 8, b"\0" * 8) for path, data in remote_files().items()})
    assert main(["verify", f"{url}/{name}"]) == 1
    assert f"{url}/{name}/x.memmap fails its checksum" in capsys.readouterr().err
    with pytest.raises(OSError, match="checksum"):
        load_memmap(f"{url}/{name}", verify=True)


@pytest.mark.parametrize("sample", [p for p in sorted(SAMPLES.iterdir()) if p.is_dir()], ids=str)
def test_a_store_that_another_tool_uploaded_is_read(sample, url, capsys):
    restore({f"/runs/1/{name}": data for name, data in files_in(sample).items()})
    remote = main(["show", url]), capsys.readouterr().out
    assert remote == (main(["show", str(sample)]), capsys.readouterr().out)


def test_packing_and_unpacking_take_a_url_on_either_side(url, tmp_path):
    old().save(f"{url}/a")
    assert pack_memmap(f"{url}/a", f"{url}/a.tdz", compression="deflate") == f"{url}/a.tdz"
    assert unpack_memmap(f"{url}/a.tdz", tmp_path / "b") == tmp_path / "b"
    new().save(f"{url}/c")
    assert unpack_memmap(pack_memmap(tmp_path / "b", tmp_path / "b.tdz"), f"{url}/c") == f"{url}/c"
    assert values(load_memmap(f"{url}/c")) == values(old())
    found = [is_memmap_archive(f"{url}/{name}") for name in ("a.tdz", "a", "a/meta.json", "no")]
    assert found == [True, False, False, False]


def test_the_upload_shows_progress(url, capsys):
    new().save(url, progress=True)
    assert len(re.findall(r"100%[^\r]*\n", capsys.readouterr().err)) == 2


def test_parquet_takes_columns_folders_and_a_file_system(url):
    for part in range(2):
        table(2 * part).to_parquet(f"{url}/{part}.parquet")
    assert values(TensorDict.from_parquet(url, columns=["x"])) == {"x": [0, 1, 2, 3]}
    assert len(TensorDict.from_parquet("/runs/1/0.parquet", filesystem=MEMORY)) == 2


# No write vanishes.

SCHEMA = {"x": ([], "int64")}
IN_PLACE = {
    "memmap": lambda url: table().memmap(url),
    "memmap_": lambda url: table().memmap_(url),
    "memmap_like": lambda url: table().memmap_like(url),
    "from_schema": lambda url: TensorDict.from_schema(SCHEMA, storage="memmap", prefix=url),
    "r+": lambda url: load_memmap(url, mode="r+"),
    "load_memmap_": lambda url: table().load_memmap_(url, mode="r+"),
    "append": lambda url: append_memmap(url, table()),
    "refresh": lambda url: refresh_archive_checksums(url),
    "consolidate": lambda url: table().consolidate(f"{url}/a", inplace=True),
    "h5 r+": lambda url: tensordict.from_h5(f"{url}/a.h5", mode="r+"),
    "h5 a": lambda url: tensordict.from_h5(f"{url}/a.h5", mode="a"),
    "h5 w": lambda url: PersistentTensorDict(filename=f"{url}/a.h5", mode="w"),
}


@pytest.mark.parametrize("case", IN_PLACE)
def test_a_call_that_writes_in_place_refuses_a_url(case, url):
    table().save(url)
    table().to_h5(f"{url}/a.h5")
    before = remote_files()
    with pytest.raises(OSError, match=r"is a URL, and .* needs a local path"):
        IN_PLACE[case](url)
    assert remote_files() == before


@pytest.mark.parametrize("name", ["store", "a.tdz", "a.bin", "a.h5"])
def test_a_write_into_what_a_save_returns_raises(name, url):
    saved = save(table(), name, f"{url}/{name}")
    writes = [
        lambda: saved.__setitem__(0, {"x": 9}),
        lambda: saved.__setitem__("new", np.ones(2)),
        lambda: saved.__delitem__("x"),
        lambda: saved.set_("x", np.ones(2, int)),
        lambda: saved.zero_(),
    ]
    for write in writes:
        with pytest.raises(RuntimeError, match=FORMATS[name][1]):
            write()
    assert f"{url}/{name}" in repr(saved) or values(saved) == values(table())


def test_a_downloaded_store_does_not_pass_for_a_mapped_one(url):
    table().save(url)
    loaded = load_memmap(url)
    for call in (lambda: loaded.make_memmap("y", [2]), loaded.memmap_refresh_):
        with pytest.raises(OSError, match="not mapped"):
            call()


def test_consolidate_can_upload_and_keep_the_block_in_memory(url):
    assert table().consolidate(url, use_buffer=True).is_consolidated()
    assert values(TensorDict.from_consolidated(url)) == values(table())


def test_parquet_takes_a_file_url_with_escapes(tmp_path):
    url = (tmp_path / "a é.parquet").as_uri()
    TensorDict(x=np.arange(2), batch_size=[2]).to_parquet(url)
    assert TensorDict.from_parquet(url)["x"].tolist() == [0, 1]
