"""Zarr stores that are no local path, and so cannot be replaced in one step."""

import fsspec
import pytest
import zarr

from tensordict import TensorDict, from_zarr, nested


@pytest.fixture
def url(request):
    yield f"memory://{request.function.__name__}"
    fsspec.filesystem("memory").store.clear()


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
    with pytest.raises(RuntimeError, match="nested"):
        TensorDict(ids=nested.nested_tensor([[1], [2, 3]])).to_zarr(url)
    assert contents(url) == {"x": [1, 2]}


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
