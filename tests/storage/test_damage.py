"""Damaged and hostile stores are refused, by name."""

import json
import os
import random
import shutil
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from stores import content, edit_json, everything, files_in, run_python

from tensordict import NonTensorData, TensorDict, load_memmap
from tensordict.__main__ import main
from tensordict._system import system


@pytest.fixture
def store(host_lib, tmp_path):
    everything(host_lib).save(tmp_path / "store")
    return tmp_path / "store"


@pytest.mark.parametrize(
    "name", ["obs.memmap", "parts.memmap", "parts.shape.memmap", "inner/meta.json", "tag/meta.json"]
)
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 5)])
def test_a_missing_or_short_file_is_named(store, capsys, name, damage):
    damage(store / name)
    before = files_in(store)
    with pytest.raises(RuntimeError, match=name):
        load_memmap(store)
    assert (main(["verify", str(store)]), name in capsys.readouterr().err) == (1, True)
    assert files_in(store) == before


@pytest.mark.parametrize(("member", "recorded"), [("2", True), ("1", True), ("1", False)])
def test_a_missing_member_is_named(store, member, recorded):
    if not recorded:
        edit_json(store / "lazy/meta.json", lambda meta: meta.pop("%xp"))
    shutil.rmtree(store / "lazy" / member)
    with pytest.raises(FileNotFoundError, match=f"lazy/{member}/meta.json"):
        load_memmap(store)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("", lambda m: m["id"].update(shape=[2]), r"id\.memmap.*batch size"),
        ("", lambda m: m["obs"].update(shape=[3, 10**12]), r"obs\.memmap has 24 bytes"),
        ("", lambda m: m["obs"].update(shape=[3, 10**30]), "invalid shape"),
        ("", lambda m: m["obs"].update(dtype="torch.object"), "unknown dtype"),
        ("", lambda m: m.update(_format_version=2), "version 2.*Upgrade"),
        ("", lambda m: m["%xp"].update(version=7), "version 7.*Upgrade"),
        ("", lambda m: m["obs"]["%xp"].update(file="../secret"), "out of the store"),
        ("", lambda m: m["obs"]["%xp"].update(file="id"), "two entries"),
        ("", lambda m: m.update({"../secret": m["id"]}), r"\.\.%2Fsecret\.memmap is missing"),
        ("empty", lambda m: m.update(shape=[2, 5]), r"empty/meta\.json.*batch size"),
        ("tag", lambda m: m["data"].pop(), r"tag/meta\.json lacks a value"),
        ("", lambda m: m["%xp"].update(order="id"), "invalid %xp field"),
        ("", lambda m: m["%xp"].update(entries={"id": 1}), "does not describe its entry 'id'"),
        ("lazy", lambda m: m["%xp"].update(count=0, shape=[3]), "lazy stack without members"),
        ("lazy", lambda m: m.update(stack_dim=1), "do not stack"),
        ("", lambda m: m["parts"]["%xp"].update(dims=[-1, 5]), "does not match its metadata"),
    ],
)
def test_metadata_that_contradicts_itself_is_refused(store, name, change, message):
    (store.parent / "secret.memmap").write_bytes(bytes(100))
    edit_json(store / name / "meta.json", change)
    with pytest.raises(ValueError, match=message):
        load_memmap(store)


def test_a_newer_store_is_not_saved_over(store):
    edit_json(store / "meta.json", lambda meta: meta.update(_format_version=2))
    with pytest.raises(FileExistsError):
        TensorDict().save(store)


@pytest.mark.parametrize("name", ["%committed/%journal.json", "%checksums.json"])
def test_a_list_of_files_cannot_remove_one_outside(store, name):
    (store.parent / "secret").write_text("mine")
    (store / name).parent.mkdir(exist_ok=True)
    lists = {"move": [], "remove": ["../secret"], "crc32": {"../secret": [4, 0]}}
    (store / name).write_text(json.dumps(lists))
    with pytest.raises(ValueError, match=name):
        load_memmap(store, verify=True)
    if "journal" in name:
        shutil.rmtree(store / "%committed")
    TensorDict().save(store)
    assert (store.parent / "secret").read_text() == "mine"


def test_a_named_backend_is_not_imported(store):
    edit_json(store / "meta.json", lambda meta: meta["id"]["%xp"].update(backend="torch"))
    code = """
        import sys, tensordict
        print(tensordict.load(sys.argv[1], records=False).backend, "torch" in sys.modules)
    """
    assert run_python(code, store) == "numpy False"


def test_metadata_past_the_limits_is_refused(tmp_path):
    level = json.dumps(
        {"_type": "<class 'tensordict._td.TensorDict'>", "n": {"type": "TensorDict"}}
    )
    (tmp_path / "meta.json").write_text(level)
    (tmp_path / "n").symlink_to(".")
    with pytest.raises(OSError, match=r"missing|100 levels"):
        load_memmap(tmp_path)
    with zipfile.ZipFile(tmp_path / "deep.tdz", "w") as archive:
        for depth in range(200):
            archive.writestr("n/" * depth + "meta.json", level)
    with pytest.raises(ValueError, match="100 levels"):
        load_memmap(tmp_path / "deep.tdz")
    (tmp_path / "meta.json").write_text("[" * 100_000)
    with pytest.raises(ValueError, match="not valid JSON"):
        load_memmap(tmp_path)
    with open(tmp_path / "meta.json", "wb") as file:
        system.extend(file.fileno(), 10**11)
    with pytest.raises(ValueError, match="100,000,000 bytes"):
        load_memmap(tmp_path)


def test_values_past_the_limit_have_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr("tensordict._io.store.values.MAX_METADATA", 1000)
    td = TensorDict(text=[("x" * 600,), "y" * 600], one=NonTensorData("z" * 2000), batch_size=[2])
    td.save(tmp_path)
    assert (tmp_path / "text/meta.json").stat().st_size < 1000
    assert content(load_memmap(tmp_path, verify=True)) == content(td)


@pytest.mark.parametrize("compression", ["deflate", "bzip2", "lzma"])
def test_a_member_that_expands_too_far_is_refused_in_bounded_memory(tmp_path, compression):
    TensorDict(x=np.zeros(8, "uint8")).save(tmp_path / "small")
    path = tmp_path / "bomb.tdz"
    method = {"deflate": 8, "bzip2": 12, "lzma": 14}[compression]
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("x.memmap", bytes(30_000_000))
        archive.write(tmp_path / "small/meta.json", "meta.json")
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 30_000_000), struct.pack("<I", 8)))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"x\.memmap expands past its declared size"):
            load_memmap(path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_a_member_that_expands_too_far_is_refused_though_its_start_has_the_checksum(tmp_path):
    TensorDict(x=np.zeros(8, "uint8")).save(tmp_path / "small")
    with zipfile.ZipFile(tmp_path / "long.tdz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.memmap", bytes(1000))
        archive.write(tmp_path / "small/meta.json", "meta.json")
        info = archive.getinfo("x.memmap")
        info.file_size, info.CRC = 8, zlib.crc32(bytes(8))
    with pytest.raises(ValueError, match=r"x\.memmap expands past its declared size"):
        load_memmap(tmp_path / "long.tdz")


def test_threads_do_not_take_a_whole_archive_for_a_damaged_one(tmp_path):
    rng = np.random.default_rng(0)
    td = TensorDict(
        {f"x{place}": rng.integers(256, size=20_000, dtype="u1") for place in range(200)}
    )
    td.save(tmp_path / "store")
    with zipfile.ZipFile(tmp_path / "a.tdz", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in [*(tmp_path / "store").glob("*.memmap"), tmp_path / "store/meta.json"]:
            # As for a large array, the header gets an extra field that a reader has to skip.
            with archive.open(file.name, "w", force_zip64=True) as member:
                member.write(file.read_bytes())
    for _ in range(5):
        assert (load_memmap(tmp_path / "a.tdz", backend="numpy", num_threads=8) == td).all()


def flip(path, at=0):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def test_checksums_find_a_changed_byte(store, capsys):
    load_memmap(store)[0]
    assert main(["verify", str(store)]) == 0
    assert "sizes and checksums" in capsys.readouterr().out
    flip(store / "obs.memmap")
    flip(store / "tag/meta.json", -4)
    assert main(["verify", str(store)]) == 1
    assert capsys.readouterr().err.count("fails its checksum") == 2
    with pytest.raises(RuntimeError, match=r"obs\.memmap fails its checksum"):
        load_memmap(store, verify=True)


def test_checksums_find_a_changed_byte_in_an_archive(tmp_path):
    path = tmp_path / "a.tdz"
    TensorDict(x=np.frombuffer(b"needle", "uint8")).save(path)
    assert path.read_bytes().index(b"needle") % 64 == 0
    flip(path, path.read_bytes().index(b"needle"))
    assert main(["verify", str(path)]) == 1
    with pytest.raises(RuntimeError, match=r"x\.memmap fails its checksum"):
        load_memmap(path, verify=True)


@pytest.mark.parametrize(("name", "mode"), [("store", None), ("store", "r+"), ("a.tdz", "r+")])
def test_a_store_that_was_written_in_place_is_not_damaged(tmp_path, name, mode):
    path = tmp_path / name
    TensorDict(x=np.zeros(3), batch_size=[3]).save(path)
    disk = load_memmap(path, backend="numpy", mode=mode)
    disk["x"][0] = 1
    assert "is whole" in run_python(
        "import runpy; runpy.run_module('tensordict', run_name='__main__')", "verify", path
    )
    del disk
    assert load_memmap(path, backend="numpy", verify=True)["x"].tolist() == [1, 0, 0]


def test_show_prints_the_tree_without_loading(store, capsys):
    TensorDict({"a\nb": NonTensorData({1}), "n": {"x": np.zeros((2, 500))}}, [2]).save(store)
    assert main(["show", str(store)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[:2] for row in rows[:3]] == [
        [".", "TensorDict[2]"],
        ["'a\\nb'", "pickled"],
        ["n", "TensorDict[2]"],
    ]
    assert rows[3] == ["x", "float64[2,", "500]", "8", "kB"]
    assert main(["show", str(store / "nowhere")]) == 1
    assert "no store" in capsys.readouterr().err


def test_show_lists_every_kind(store, capsys):
    assert main(["show", str(store)]) == 0
    text = capsys.readouterr().out
    for kind in ("nested int32[3, -1, 2]", "unbatched float32", "lazy stack[3]", "stores.Step[3]"):
        assert kind in text


JUNK = [
    None,
    True,
    -1,
    0,
    1,
    2,
    10**20,
    1.5,
    "",
    "..",
    "x",
    [],
    [[]],
    [-1],
    [3],
    [0, 10**17],
    {},
    {"type": 1},
]


def mutated(value, rng):
    """Return JSON with one part replaced or removed."""
    if not value or not isinstance(value, (dict, list)) or rng.random() < 0.1:
        return rng.choice(JUNK)
    value, key = (
        value.copy(),
        rng.choice(list(value) if isinstance(value, dict) else range(len(value))),
    )
    if rng.random() < 0.2:
        del value[key]
    else:
        value[key] = mutated(value[key], rng)
    return value


def opens_or_is_refused(path):
    main(["show", str(path)]), main(["verify", str(path)])
    try:
        td = load_memmap(path, mode="r")
    except OSError as error:
        if str(path) not in str(error):
            raise
        return False
    repr(td), content(td.clone())
    return True


ROUNDS = int(os.environ.get("TENSORDICT_FUZZ_ROUNDS", "300"))


def test_fuzzed_metadata(store):
    rng, files, outcomes = random.Random(0), sorted(store.rglob("*.json")), set()
    for _ in range(ROUNDS):
        file = rng.choice(files + [store / "meta.json"] * 10)
        text = file.read_text()
        file.write_text(json.dumps(mutated(json.loads(text), rng)))
        outcomes.add(opens_or_is_refused(store))
        file.write_text(text)
    assert outcomes == {True, False}


@pytest.mark.parametrize("compression", ["stored", "deflate", "bzip2", "lzma"])
def test_fuzzed_archives(host_lib, tmp_path, compression):
    path, rng, outcomes = tmp_path / "a.tdz", random.Random(0), set()
    everything(host_lib).select("id", "tag", "parts").save(path, compression=compression)
    whole = path.read_bytes()
    for number in range(ROUNDS):
        data = bytearray(whole[: rng.randrange(len(whole))] if rng.random() < 0.1 else whole)
        for _ in range(rng.randint(1, 3) if data else 0):
            data[rng.randrange(len(data))] = rng.choice([0, 255, rng.randrange(256)])
        (tmp_path / f"{number}.tdz").write_bytes(data)
        outcomes.add(opens_or_is_refused(tmp_path / f"{number}.tdz"))
    assert outcomes == {True, False}


def test_negative_sizes_of_parts_are_refused(store):
    (store / "parts.shape.memmap").write_bytes(np.full(6, -1, "<i8").tobytes())
    with pytest.raises(ValueError, match=r"parts\.shape\.memmap holds invalid shapes"):
        load_memmap(store)
