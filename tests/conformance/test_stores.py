"""Saving and loading: what comes back."""

import gc
import os
from fractions import Fraction

import numpy as np
import pytest
from helpers import Library, host
from stores import Step, content, edit_json, everything

import tensordict
from tensordict import (
    NonTensorData,
    NonTensorStack,
    TensorDict,
    TypedTensorDict,
    from_pytree,
    lazy_stack,
    load_memmap,
    nested,
)


@pytest.fixture(scope="module")
def lib(request):
    """A store loads to the backend's default device."""
    return Library(request.param.name)


class Open(TypedTensorDict):
    x: np.ndarray


@pytest.mark.parametrize("name", ["store", "store.tdz"])
@pytest.mark.parametrize("method", ["save", "memmap", "dumps"])
def test_every_kind_of_entry_comes_back(lib, tmp_path, method, name):
    td = everything(lib)
    result = getattr(td, method)(tmp_path / name)
    assert content(result) == content(td)
    assert content(load_memmap(tmp_path / name, verify=True)) == content(td)


@pytest.mark.parametrize("compression", ["deflate", "bzip2", "lzma"])
def test_a_compressed_archive_comes_back(lib, tmp_path, compression):
    td = lib.make({"x": np.zeros(3_000_000, "int8"), "tag": "t"})
    td.save(tmp_path / "a", archive=True, compression=compression)
    assert (tmp_path / "a").stat().st_size < 30_000
    loaded = TensorDict.load(tmp_path / "a", num_threads=2)
    assert (host(loaded["x"]).size, host(loaded["x"]).any(), loaded["tag"]) == (3e6, False, "t")
    with pytest.raises(ValueError, match="compressed"):
        load_memmap(tmp_path / "a", mode="r+")


@pytest.mark.parametrize(
    "make",
    [
        lambda lib: lazy_stack([lib.grid(2), lib.grid(2, start=5)], 1, stack_dim_name="m"),
        lambda lib: lazy_stack([lib.grid(2), lib.grid(3)]),
        lambda lib: lazy_stack([Step(lib.zeros(n)) for n in (1, 2)]),
        lambda lib: Step(lib.zeros(2), note="n", batch_size=[2]),
        lambda lib: Open(x=lib.zeros(2), batch_size=[2]).set("more", lib.zeros(2)),
        lambda lib: lib.grid(4, 3)[::-1, 1:].transpose(0, 1),
        lambda lib: lib.grid(2).expand(3, 2),
        lambda lib: lib.grid(3)[:0].exclude("tag", ("inner", "tag")),
        lambda lib: lib.grid(3)[1],
        lambda lib: everything(lib).exclude("lazy").expand(2, 3).clone(),
        lambda lib: NonTensorStack("a", ("b",)),
        lambda lib: NonTensorData("a", batch_size=[2]),
        lambda lib: from_pytree({"a": (lib.zeros(1), [lib.zeros(2)])}),
    ],
)
def test_every_kind_of_container_comes_back(lib, tmp_path, make):
    td = make(lib)
    tensordict.save(td, tmp_path)
    assert content(tensordict.load(tmp_path)) == content(td)


def test_a_column_without_rows_comes_back(lib, tmp_path):
    lib.grid(3)[:0].save(tmp_path)
    lib.check_rows(load_memmap(tmp_path), [])


def test_parts_stay_ragged_on_their_axis(lib, tmp_path):
    parts = nested.nested_tensor([lib.zeros(3, 2), lib.zeros(3, 4) + 1])
    lib.make({"r": parts}, [2]).save(tmp_path)
    loaded = load_memmap(tmp_path)
    assert (loaded["r"].shape, loaded["r"].tolist()) == ((2, 3, -1), parts.tolist())
    lib.check(loaded[1]["r"], np.ones((3, 4)))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "float32", "complex64"])
def test_dtypes_come_back(lib, tmp_path, dtype):
    lib.make({"x": lib.array([0, 1], dtype)}).save(tmp_path)
    lib.check(load_memmap(tmp_path)["x"], [0, 1], dtype)


KEYS = [
    *["shape", "device", "_type", "_class", "_names", "_format_version", "%xp", "type", "dtype"],
    *["a/b", "..", ".", "", "../../x", "/etc/x", "meta.json", "A", "a", "a.memmap", "r.shape"],
    *["%k1", "%committed", "_tensordict", "é", "e\u0301", "\ud800", "\0", "k" * 300, "日" * 99],
]


@pytest.mark.parametrize("name", ["store", "store.tdz"])
@pytest.mark.parametrize("kind", ["array", "container", "string"])
def test_any_string_is_a_key(lib, tmp_path, kind, name):
    td = lib.make({"r": nested.nested_tensor([lib.array([7])])}, [1], names=["n"])
    for n, key in enumerate(KEYS):
        array = lib.array([n])
        td[key] = {"array": array, "container": {key: array}, "string": f"s{n}"}[kind]
    td["a"] = lib.array([-1])
    td.save(tmp_path / "deep" / name)
    assert content(load_memmap(tmp_path / "deep" / name)) == content(td)
    assert [os.listdir(tmp_path), os.listdir(tmp_path / "deep")] == [["deep"], [name]]


def test_long_keys_nest_to_the_limit(lib, tmp_path):
    key = ("k" * 200,) * 100
    lib.make({key: [1]}).save(tmp_path)
    lib.check(load_memmap(tmp_path)[key], [1])


def test_robust_key_false_keeps_safe_keys_as_file_names(lib, tmp_path):
    td = lib.make({"a b": [1], "../c": [2]})
    td.save(tmp_path, robust_key=False)
    assert (tmp_path / "a b.memmap").exists()
    assert content(load_memmap(tmp_path)) == content(td)
    assert content(load_memmap(tmp_path, robust_key=False, subpath="")) == content(td)


def test_a_directory_packs_and_unpacks(lib, tmp_path):
    td = everything(lib)
    td.save(tmp_path / "in")
    archive = tensordict.pack_memmap(tmp_path / "in", tmp_path / "a", compression="deflate")
    assert tensordict.is_memmap_archive(archive)
    assert not any(map(tensordict.is_memmap_archive, [tmp_path, tmp_path / "in/id.memmap"]))
    assert content(load_memmap(tensordict.unpack_memmap(archive, tmp_path / "out"))) == content(td)


def test_a_shorter_lazy_stack_replaces_a_longer(lib, tmp_path):
    lib.grid(4).to_lazystack().save(tmp_path)
    lib.grid(2).to_lazystack().save(tmp_path)
    lib.check_rows(load_memmap(tmp_path).contiguous(), [0, 1])
    assert not (tmp_path / "2").exists()


def test_loading_into_a_container(lib, tmp_path):
    lib.grid(2, start=4).save(tmp_path)
    out = lib.grid(2).set("gone", lib.zeros(2))
    inner = out["inner"]
    assert load_memmap(tmp_path, out=out) is out
    assert ("gone" in out, out["inner"] is inner) == (False, True)
    lib.check_rows(out, [4, 5])
    lib.check_rows(lib.grid(2).load_memmap_(tmp_path), [4, 5])
    with pytest.raises(RuntimeError, match="locked"):
        lib.grid(2).lock_().load_memmap_(tmp_path)


def test_a_subpath_opens_only_its_files(lib, tmp_path):
    everything(lib).save(tmp_path)
    (tmp_path / "id.memmap").unlink()
    for subpath in ("inner/deep", ("inner", "deep")):
        assert list(load_memmap(tmp_path, subpath=subpath).keys()) == ["z"]
    lib.check(load_memmap(tmp_path, subpath="lazy/1")["x"], [1, 1])
    with pytest.raises(ValueError, match="no container at 'obs'"):
        load_memmap(tmp_path, subpath="obs")


def test_pickled_values_need_permission(lib, tmp_path):
    td = lib.make({"one": NonTensorData(Fraction(1, 3)), "each": NonTensorStack({1}, {2: 3})}, [2])
    assert content(td.save(tmp_path)) == content(td)
    with pytest.raises(RuntimeError, match=r"other\.pickle.*allow_pickle=True"):
        load_memmap(tmp_path)
    assert content(load_memmap(tmp_path, allow_pickle=True)) == content(td)
    with pytest.raises(RuntimeError, match=r"'f'.*pickled"):
        lib.make({"f": NonTensorData(lambda: 0)}).save(tmp_path)


def test_a_record_class_is_never_imported(lib, tmp_path):
    Step(lib.zeros(2), batch_size=[2]).save(tmp_path)
    edit_json(tmp_path / "meta.json", lambda meta: meta.update(_type="<class 'this.Zen'>"))
    with pytest.raises(RuntimeError, match=r"this\.Zen.*records=False"):
        load_memmap(tmp_path)
    assert type(load_memmap(tmp_path, records=False)) is TensorDict
    assert Step.load_memmap(tmp_path).task == "walk"
    with pytest.raises(RuntimeError, match="lacks"):
        Step.load_memmap(lib.grid(2).save(tmp_path).saved_path)


def test_options_of_a_save(lib, tmp_path):
    td = lib.grid(3)
    disk = td.save(tmp_path / "a", num_threads=3, return_early=True, atomic=False).result()
    lib.check_rows(disk, [0, 1, 2])
    with pytest.raises(FileExistsError, match="existsok"):
        td.memmap(tmp_path / "a", existsok=False)
    with pytest.raises(RuntimeError, match="copy_existing"):
        disk.save(tmp_path / "b", copy_existing=False)
    with pytest.raises(ValueError, match="compression"):
        td.save(tmp_path / "b", compression="deflate")
    with pytest.raises(TypeError, match="threads"):
        td.save(tmp_path / "b", threads=2)
    assert os.listdir(tmp_path) == ["a"]


def test_the_backend_of_a_load(lib, tmp_path):
    lib.grid(2).save(tmp_path)
    disk = load_memmap(tmp_path, backend="numpy")
    assert (disk.backend, disk.set("new", lib.zeros(2)).backend) == ("numpy", "numpy")
    with tensordict.set_default_backend(None):
        assert load_memmap(tmp_path).backend == lib.name


@pytest.mark.parametrize("storage", [None, "shared", "memmap"])
def test_a_schema_allocates_zeros(lib, tmp_path, storage):
    options = {"prefix": tmp_path} if storage == "memmap" else {}
    schema = {"obs": ([2], "float32"), ("next", "done"): ([], "bool")}
    td = TensorDict.from_schema(schema, batch_size=[3], storage=storage, **options)
    td[1] = {"obs": lib.array([1.0, 2.0])}
    assert (td.is_memmap(), td.is_shared()) == (storage == "memmap", storage == "shared")
    assert host(td["obs"]).tolist() == [[0, 0], [1, 2], [0, 0]]
    assert (td.backend, host(td["next", "done"]).tolist()) == (lib.name, [False] * 3)
    with pytest.raises(ValueError, match="redis"):
        TensorDict.from_schema(schema, storage="redis")


def test_a_damaged_snapshot_is_not_packed(lib, tmp_path):
    lib.make({"x": lib.array([1, 2], "int8")}).save(tmp_path / "in")
    gc.collect()  # While a file is mapped for writing, a change is not damage.
    (tmp_path / "in/x.memmap").write_bytes(b"\7\7")
    with pytest.raises(RuntimeError, match=r"x\.memmap fails its checksum"):
        tensordict.pack_memmap(tmp_path / "in", tmp_path / "a.tdz")
