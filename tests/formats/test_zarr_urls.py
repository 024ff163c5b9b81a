"""Zarr stores that are no local path, and so cannot be replaced in one step."""

import fsspec
import pytest
import zarr
from remotes import interruptions, remote_files, restore

from tensordict import NonTensorData, TensorDict, from_zarr, nested


@pytest.fixture
def url(request):
    yield f"memory://{request.function.__name__}"
    restore({})


def contents(source):
    return from_zarr(source).to_dict(convert_tensors=True)


@pytest.mark.parametrize("kind", ["url", "store", "file"])
def test_a_store_is_saved_over_itself(lib, kind, url, tmp_path):
    sources = {"url": url, "store": zarr.storage.MemoryStore(), "file": (tmp_path / "z").as_uri()}
    source = sources[kind]
    lib.make({"x": [1, 2], "n": {"tag": ["a", "b"]}, "old": [0, 0]}, [2]).to_zarr(source)
    from_zarr(source).exclude("old").to_zarr(source)
    assert contents(source) == {"x": [1, 2], "n": {"tag": ["a", "b"]}}


def test_a_save_that_is_refused_leaves_the_old_store(url):
    TensorDict(x=[1, 2]).to_zarr(url)
    with pytest.raises(RuntimeError, match=r"'code'.*cannot be pickled"):
        TensorDict(code=NonTensorData(lambda: None)).to_zarr(url)
    assert contents(url) == {"x": [1, 2]}


def test_a_nested_tensor_is_read_written_and_replaced_at_a_url(url):
    disk = TensorDict(ids=nested.nested_tensor([[1], [2, 3]]), batch_size=[2]).to_zarr(url)
    disk[1] = {"ids": [4, 5]}
    disk["ids"] = disk[::-1]["ids"]
    assert from_zarr(url)["ids"].tolist() == [[4, 5], [1]]


def test_other_files_under_the_prefix_stay(url):
    system, names = fsspec.filesystem("memory"), [f"{url}/notes.txt", f"{url}/logs/a.txt"]
    system.pipe(dict.fromkeys(names, b"mine"))
    from_zarr(url, mode="a")
    TensorDict(x=[1, 2]).to_zarr(url)
    TensorDict(y=[3]).to_zarr(url)
    assert ([system.cat(name) for name in names], contents(url)) == ([b"mine"] * 2, {"y": [3]})


def test_a_file_url_refuses_a_folder_with_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        TensorDict(x=[1, 2]).to_zarr(tmp_path.as_uri())
    assert (tmp_path / "notes.txt").read_text() == "mine"


INSIDE = ["n/notes.txt", "n/x/notes.txt", "n/2024"]


def test_other_files_inside_a_group_or_an_array_stay(url):
    td, system = TensorDict(n={"x": [1, 2]}), fsspec.filesystem("memory")
    td.to_zarr(url)
    system.pipe({f"{url}/{name}": b"mine" for name in INSIDE})
    del td.to_zarr(url)["n"]
    assert [system.cat(f"{url}/{name}") for name in INSIDE] == [b"mine"] * 3
    assert contents(url) == {}


@pytest.mark.parametrize("name", INSIDE)
def test_a_local_store_with_other_files_inside_is_not_replaced(name, tmp_path):
    td = TensorDict(n={"x": [1, 2]})
    disk = td.to_zarr(tmp_path)
    (tmp_path / name).write_text("mine")
    for change in (lambda: td.to_zarr(tmp_path), lambda: disk.del_("n"), lambda: disk.set("n", 1)):
        with pytest.raises(FileExistsError, match=name.rpartition("/")[2]):
            change()
    assert ((tmp_path / name).read_text(), contents(tmp_path)) == ("mine", {"n": {"x": [1, 2]}})


def test_another_store_under_the_prefix_is_not_adopted(url):
    TensorDict(y=[1]).to_zarr(f"{url}/run")
    with pytest.raises(FileExistsError, match="another zarr store at 'run"):
        TensorDict(x=[2]).to_zarr(url)
    assert contents(f"{url}/run") == {"y": [1]}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_array_or_an_older_format_is_replaced(zarr_format):
    store = zarr.storage.MemoryStore()
    zarr.create_array(store, shape=(2,), dtype="int32", zarr_format=zarr_format)[:] = 1
    TensorDict(x=[2]).to_zarr(store, compressors=zarr.codecs.ZstdCodec())
    assert contents(store) == {"x": [2]}


OLD, NEW = {"x": [1, 2], "gone": {"y": [3]}}, {"x": [5, 6], "more": [7]}


@pytest.mark.parametrize("lasts", [False, True])
def test_an_interrupted_save_loads_whole_and_the_next_one_clears_up(lasts, url):
    fsspec.filesystem("memory").pipe_file(f"{url}/notes.txt", b"mine")
    TensorDict(z=[1]).to_zarr(url)
    tidy, found = set(remote_files()), []
    TensorDict(OLD).to_zarr(url)
    for _ in interruptions(lambda: TensorDict(NEW).to_zarr(url), lasts):
        found.append(contents(url))
        TensorDict(z=[1]).to_zarr(url)
        assert set(remote_files()) == tidy
    at = found.index(NEW)
    assert found == [OLD] * at + [NEW] * (len(found) - at)
    assert at > 0


def test_a_first_save_that_fails_leaves_nothing(url):
    with pytest.raises(RuntimeError, match=r"'code'.*cannot be pickled"):
        TensorDict(x=[1, 2], code=NonTensorData(lambda: None)).to_zarr(url)
    assert remote_files() == {}


def test_a_write_after_an_interrupted_save_lands(url):
    TensorDict(OLD).to_zarr(url)
    for _ in interruptions(lambda: TensorDict(NEW).to_zarr(url), lasts=True):
        expected = contents(url) | {"x": [8, 9]}
        from_zarr(url, mode="a").set_("x", [8, 9])
        assert contents(url) == expected


def test_a_failed_request_is_not_taken_for_a_missing_store(url, monkeypatch):
    def fail(*arguments, **options):
        raise ConnectionError("The server is away.")

    TensorDict(OLD).to_zarr(url)
    with monkeypatch.context() as patch:
        patch.setattr(type(fsspec.filesystem("memory")), "cat_file", fail)
        with pytest.raises(OSError, match="away"):
            from_zarr(url, mode="a")
    assert contents(url) == OLD


def test_an_array_is_not_replaced_by_opening_it(url):
    zarr.create_array(url, shape=(2,), dtype="int32")[:] = 1
    with pytest.raises(OSError, match="Cannot open"):
        from_zarr(url, mode="a")
    assert zarr.open_array(url)[:].tolist() == [1, 1]


def test_names_are_not_taken_for_patterns(url):
    url = f"{url}/v[1]"
    fsspec.filesystem("memory").pipe_file(f"{url}/mine/c/0", b"mine")
    TensorDict({"*": [1], "a[1]": [2]}).to_zarr(url)
    TensorDict(x=[3]).to_zarr(url)
    assert contents(url) == {"x": [3]}
    names = sorted(name.partition("]/")[2] for name in remote_files())
    assert names == ["mine/c/0", "x/c/0", "x/zarr.json", "zarr.json"]


def test_a_store_object_on_disk_is_left_tidy(tmp_path):
    for data in (OLD, NEW):
        TensorDict(data).to_zarr(zarr.storage.LocalStore(tmp_path))
    assert sorted(name for name, _ in zarr.open_group(tmp_path).members()) == ["more", "x"]


def test_a_store_that_cannot_delete_is_written_once(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        TensorDict(OLD).to_zarr(store)
        with pytest.raises(FileExistsError, match="cannot delete"):
            TensorDict(NEW).to_zarr(store)
    assert contents(zarr.storage.ZipStore(tmp_path / "a.zip", mode="r")) == OLD


@pytest.mark.parametrize(
    ("save", "load"),
    [
        ("save", "load"),
        ("consolidate", "from_consolidated"),
        *[
            (f"to_{kind}", f"from_{kind}")
            for kind in ("safetensors", "h5", "csv", "json", "parquet")
        ],
    ],
)
def test_the_other_formats_take_a_file_url_and_no_unknown_protocol(
    save, load, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    td, address = TensorDict(x=[1, 2], batch_size=[2]), (tmp_path / "my data").as_uri()
    getattr(td, save)(address)
    assert getattr(TensorDict, load)(address)["x"].tolist() == [1, 2]
    with pytest.raises(OSError, match="is a URL"):
        getattr(td, save)("MEMORY://runs/1")
    assert [path.name for path in tmp_path.iterdir()] == ["my data"]
