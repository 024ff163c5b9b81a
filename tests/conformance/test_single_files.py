"""Consolidated containers and files, and safetensors."""

import gc
import json
import os
import random
import struct
from fractions import Fraction
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from helpers import host
from stores import SAMPLES, Step, content, everything

import tensordict
from tensordict import NonTensorData, TensorDict, lazy_stack
from tensordict._io.raw import Raw
from tensordict._system import system

ODD_KEYS = [
    "",
    "cls",
    "leaves",
    "a.b",
    "a/b",
    "A/B",
    "%xp",
    "__metadata__",
    "<NJT_VALUES>x",
    "é" * 300,
]


@pytest.fixture(params=["consolidated", "safetensors"])
def form(request):
    """The function that saves in a format, and the one that loads."""
    if request.param == "consolidated":
        return TensorDict.consolidate, tensordict.from_consolidated
    pytest.importorskip("safetensors", reason="needs the safetensors library")
    return tensordict.to_safetensors, tensordict.from_safetensors


def test_every_kind_of_entry_comes_back(lib, tmp_path, form):
    save, load = form
    td = everything(lib)
    td["regular"] = lazy_stack([lib.make({"x": [n, n], "in": {"y": [n]}}) for n in range(3)])
    save(td, tmp_path / "f")
    assert content(load(tmp_path / "f", backend=lib.name, device=lib.device)) == content(td)
    assert type(load(tmp_path / "f", records=False)["step"]) is TensorDict


def test_any_container_may_be_the_root(lib, tmp_path, form):
    save, load = form
    rows = [lib.make({"x": [1.0] * n}) for n in (1, 2, 2)]
    steps = [Step(lib.array([1.0, 2.0]), batch_size=[2]) for _ in range(3)]
    for td in (lazy_stack(rows), lazy_stack(rows[1:]), steps[0], lazy_stack(steps, 1), lib.make()):
        save(td, tmp_path / "f")
        assert content(load(tmp_path / "f", backend=lib.name)) == content(td)


def test_any_string_is_a_key(lib, tmp_path, form):
    save, load = form
    flat = {key: [place] for place, key in enumerate([*ODD_KEYS, "\ud800"])}
    td = lib.make({**flat, "a": {"b": [-1]}, "in": {key: {"x": key} for key in ODD_KEYS}}, [1])
    save(td, tmp_path / "f")
    assert content(load(tmp_path / "f", backend=lib.name)) == content(td)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "complex128", "uint16", "bool"])
def test_dtypes_come_back(tmp_path, form, dtype):
    pytest.importorskip("ml_dtypes")
    save, load = form
    td = TensorDict(odd=np.ones(3, "int8"), x=np.arange(3).astype(dtype), backend="numpy")
    save(td, tmp_path / "f")
    found = load(tmp_path / "f", backend="numpy")["x"]
    assert (found.dtype.name, found.tobytes()) == (dtype, td["x"].tobytes())


def test_loading_maps_the_file_and_writes_stay_private(lib, tmp_path, form):
    save, load = form
    save(lib.grid(4), tmp_path / "f")
    before = (tmp_path / "f").read_bytes()
    td = load(tmp_path / "f", backend=lib.name, device=lib.device)
    if lib.device is None:
        assert Raw.of(td._data["obs"]).mapping().is_at(str(tmp_path / "f"))
    td[0] = td[3]
    lib.check_rows(td[[1, 0]], [1, 3])
    assert (tmp_path / "f").read_bytes() == before


@pytest.mark.needs("replacing")
def test_a_view_is_saved_over_its_own_file(lib, tmp_path, form):
    save, load = form
    save(lib.grid(4), tmp_path / "f")
    old = load(tmp_path / "f", backend=lib.name, device=lib.device)
    save(old[2:], tmp_path / "f")
    lib.check_rows(old, [0, 1, 2, 3])
    lib.check_rows(load(tmp_path / "f", backend=lib.name, device=lib.device), [2, 3])


def test_a_save_that_fails_leaves_the_old_file(lib, tmp_path, form, monkeypatch):
    save, _ = form
    save(lib.grid(2), tmp_path / "f")
    before = (tmp_path / "f").read_bytes()
    with pytest.raises(TypeError, match=r"'third'.*not JSON"):
        save(lib.make({"third": NonTensorData(Fraction(1, 3))}), tmp_path / "f")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        save(lib.grid(3), tmp_path / "f")
    assert (tmp_path / "f").read_bytes() == before
    if not system.REPLACES_OPEN_FILES:  # What the failed save had mapped stays until the next one.
        monkeypatch.undo()
        gc.collect()
        save(lib.grid(3), tmp_path / "f")
    assert os.listdir(tmp_path) == ["f"]


def test_damage_and_later_versions_are_refused_by_name(lib, tmp_path, form):
    save, load = form
    path = tmp_path / "data.bin"
    with pytest.raises(FileNotFoundError, match=r"data\.bin"):
        load(path)
    save(lib.grid(3), path)
    whole = path.read_bytes()
    for damaged in (b"", whole[:5], whole[:-1], whole[: len(whole) // 2], whole[64:]):
        path.write_bytes(damaged)
        with pytest.raises(OSError, match=r"data\.bin"):
            load(path)
    path.write_bytes(whole.replace(b'": 2, ', b'": 7, ', 1))
    with pytest.raises(OSError, match=r"data\.bin.*version 7"):
        load(path)


def _mutate(value, rng):
    """Replace or remove one part of some JSON, which may hold more JSON in a string."""
    if isinstance(value, str) and value.startswith("{"):
        return json.dumps(_mutate(json.loads(value), rng))
    if not isinstance(value, (dict, list)) or not value or rng.random() < 0.1:
        return rng.choice([None, -1, 0, 3, 2**70, 1.5, "", "x", [], [2**40], {}, True])
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = _mutate(value[key], rng)
    return value


@pytest.mark.parametrize("part", ["ours", "common", "sample"])
def test_fuzzed_metadata_loads_or_is_refused(lib, tmp_path, part):
    path, rng, refusals = tmp_path / "data.bin", random.Random(0), []
    everything(lib).consolidate(path)
    whole = (SAMPLES / "consolidated/data.bin" if part == "sample" else path).read_bytes()
    start = len(whole) - 8 - struct.unpack("<q", whole[-8:])[0]
    common = whole[start:-8].decode()
    ours = json.dumps(json.JSONDecoder().raw_decode(common, len('{"cls": '))[0])
    for _ in range(150):
        text = json.dumps(_mutate(json.loads(ours if part == "ours" else common), rng))
        if part == "ours":
            text = f'{{"cls": {text}, {json.dumps(json.loads(common))[1:]}'
        path.unlink()
        path.write_bytes(whole[:start] + text.encode() + struct.pack("<q", len(text)))
        try:
            content(tensordict.from_consolidated(path, backend="numpy"))
        except OSError as error:
            refusals.append(str(error))
    assert len(refusals) > 30
    assert all("data.bin" in message for message in refusals)


def test_another_tools_safetensors_are_split_at_dots(lib, tmp_path):
    library = pytest.importorskip("safetensors.numpy", reason="needs the safetensors library")
    names = ["layers.0.weight", "layers.0.bias", "scale", "scale.inverse"]
    library.save_file(
        {name: np.full(2, n, "int32") for n, name in enumerate(names)}, tmp_path / "f"
    )
    td = tensordict.from_safetensors(tmp_path / "f", backend=lib.name, device=lib.device)
    for n, key in enumerate([("layers", "0", "weight"), ("layers", "0", "bias"), *names[2:]]):
        lib.check(td[key], [n, n], "int32")
    td.to_safetensors(tmp_path / "f")
    assert {k: v[0] for k, v in library.load_file(tmp_path / "f").items()} == {
        name: n for n, name in enumerate(names)
    }


@pytest.mark.parametrize("options", [{}, {"num_threads": 2}, {"share_memory": True}])
def test_consolidating_gives_a_locked_copy(lib, options):
    td = everything(lib)
    result = td.consolidate(**options)
    assert result.is_consolidated()
    assert result.is_locked
    assert not td.is_consolidated()
    assert result.consolidate() is result
    if lib.device is None:
        assert content(result) == content(td)
    assert not result.clone().is_consolidated()
    assert not result.unlock_().is_consolidated()


def test_the_arrays_lie_in_one_block(lib):
    td = lib.make({"a": np.ones(3, "int8"), "n": {"b": np.ones(3, "float32")}})
    assert td.consolidate(inplace=True, num_threads=2, return_early=True).result() is td
    first, second = [
        entry.source if hasattr(entry, "source") else lib.backend.to_memory(entry)
        for entry in (td._data["a"], td["n"]._data["b"])
    ]
    assert td.is_consolidated()
    assert second.ctypes.data - first.ctypes.data == 64


def test_a_shared_block_travels_by_handle(lib):
    td = lib.make({"x": np.zeros((2, 50_000), "float32")}, [2]).consolidate(share_memory=True)
    message = ForkingPickler.dumps(td)
    other = ForkingPickler.loads(message)
    other[1] = 3.0
    assert len(message) < 5000
    assert other.is_consolidated()
    assert host(td["x"])[:, 0].tolist() == [0, 3]


@pytest.mark.parametrize("use_buffer", [False, True])
def test_writes_reach_the_file_unless_it_is_buffered(lib, tmp_path, use_buffer):
    td = lib.make({"x": [1, 2], "tag": "a"}, [2])
    td = td.consolidate(tmp_path / "f", use_buffer=use_buffer, num_threads=2)
    td[0] = 7
    again = tensordict.from_consolidated(tmp_path / "f", backend=lib.name)
    assert host(again["x"]).tolist() == [1 if use_buffer else 7, 2]
    assert td.is_consolidated()
    assert again.is_consolidated()
    again["x"] = lib.array([0, 0])
    assert not again.is_consolidated()


def test_nested_tensors_of_a_store_go_to_safetensors(lib, tmp_path):
    pytest.importorskip("safetensors", reason="needs the safetensors library")
    parts = tensordict.nested.nested_tensor([np.array([1, 2], "int32"), np.array([3], "int32")])
    TensorDict(parts=parts, batch_size=[2]).save(tmp_path / "store")
    stored = tensordict.load(tmp_path / "store", backend=lib.name, device=lib.device)
    stored.to_safetensors(tmp_path / "f")
    assert tensordict.from_safetensors(tmp_path / "f")["parts"].tolist() == [[1, 2], [3]]
