"""Long columns of strings and ragged rows stay on disk, and act as they do in memory."""

import json
import pickle
import random
import shutil
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib import import_module
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from helpers import host
from stores import content

import tensordict
from tensordict import NonTensorStack, TensorDict, append_memmap, load_memmap, nested
from tensordict.__main__ import main
from tensordict._entries.json_column import JsonColumn, JsonLists
from tensordict._system import system

VALUES = ["", "plain", 'a "quote", a \\ and a ]', "line\nbreak\0", "é日本😀", "\ud800", '","', None]
VALUES += [True, -3, 2**70, 0.5, ', "%shape": [1]}']


@pytest.fixture(autouse=True)
def _smaller_limit(monkeypatch):
    monkeypatch.setattr("tensordict._io.serialize.SHORT_TEXT", 1 << 16)


@pytest.fixture
def indexed(monkeypatch):
    """Give even a few rows an index, and read them in small blocks."""
    monkeypatch.setattr("tensordict._io.serialize.SHORT_TEXT", 0)
    monkeypatch.setattr("tensordict._io.checks.SHORT_TABLE", 0)
    monkeypatch.setattr("tensordict._entries.json_column._BLOCK_ROWS", 5)
    monkeypatch.setattr("tensordict._entries.json_column._BLOCK_BYTES", 40)


def rows_of(lib, rng, shape, width=2):
    count = int(np.prod(shape))
    parts = [np.full((rng.randrange(4), width), rng.randrange(99), "int32") for _ in range(count)]
    td = TensorDict(
        text=NonTensorStack(*rng.choices(VALUES, k=count)),
        parts=nested.nested_tensor(parts),
        batch_size=[count],
        backend=lib.name,
    )
    return td.reshape(shape)


def corpus(count, start=0):
    ids = np.arange(start, start + count, dtype="int32")
    parts = nested.as_nested_tensor(np.stack([ids, -ids], 1))
    text = [f"the text of row {row}" for row in ids]
    return TensorDict(id=ids, text=text, parts=parts, batch_size=[count], backend="numpy")


def some_index(rng, shape):
    def item(size):
        picks = np.array([rng.randrange(size) for _ in range(3)])
        step = rng.choice([1, 2, -1])
        return rng.choice([rng.randrange(size), slice(rng.randrange(size), None, step), picks])

    return tuple([item(size) for size in shape[: rng.randint(1, len(shape))]])


def values_of(td):
    parts = td["parts"]
    return repr(td.get("text").tolist()), parts.tolist() if td.shape else host(parts).tolist()


def saved_as(form, td, path, backend):
    if form == "consolidated":
        td.consolidate(path)
        return tensordict.from_consolidated(path, backend=backend)
    if form == "safetensors":
        pytest.importorskip("safetensors", reason="needs the safetensors library")
        td.to_safetensors(path)
        return tensordict.from_safetensors(path, backend=backend)
    options = {"text_layout": form} if form in ("json", "log") else {"compression": form}
    td.save(path, archive="compression" in options, **options)
    return load_memmap(path, backend=backend, verify=True)


FORMS = ["json", "log", "stored", "deflate", "consolidated", "safetensors"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(13,), (4, 3), (3, 1, 2)])
def test_every_index_reads_what_it_does_in_memory(lib, tmp_path, indexed, form, shape):
    rng = random.Random(0)
    td = rows_of(lib, rng, shape)
    disk = saved_as(form, td, tmp_path / "data", lib.name)
    assert isinstance(disk._data["text"]._store.items, JsonColumn)
    for _ in range(4 if lib.is_slow else 20):
        index = some_index(rng, shape)
        assert values_of(disk[index]) == values_of(td[index])
    assert values_of(pickle.loads(pickle.dumps(disk))) == values_of(td)
    assert values_of(ForkingPickler.loads(ForkingPickler.dumps(disk[1:]))) == values_of(td[1:])
    turned = saved_as(form, disk[::-2].transpose(0, -1), tmp_path / "copy", lib.name)
    assert values_of(turned) == values_of(td[::-2].transpose(0, -1))


@pytest.mark.parametrize("layout", ["json", "log"])
@pytest.mark.parametrize("shape", [(7,), (3, 2)])
def test_appends_and_writes_match_those_in_memory(lib, tmp_path, indexed, layout, shape):
    rng = random.Random(1)
    td = rows_of(lib, rng, shape)
    td.save(tmp_path, text_layout=layout)
    for step in range(8 if lib.is_slow else 30):
        if step < 2 or rng.random() < 0.2:
            # Parts of another width make a second dimension ragged.
            rows = rows_of(lib, rng, (rng.randint(1, 3), *shape[1:]), width=2 + (step > 5))
            widens = step > 5 and td["parts"].shape[-1] == 2
            with pytest.warns(UserWarning, match="was fixed") if widens else nullcontext():
                append_memmap(tmp_path, rows)
            append_memmap(tmp_path, rows[:0])
            td = TensorDict.cat([td, rows])
            writer, reader = (load_memmap(tmp_path, backend=lib.name, verify=True) for _ in "ab")
        else:
            index = some_index(rng, td.shape)
            new = rows_of(lib, rng, td[index].shape).select("text")
            td[index], writer[index] = new, new
        assert values_of(reader) == values_of(td)
        if layout == "json":  # This is all that PyTorch's tensordict reads.
            listed = json.loads((tmp_path / "text/meta.json").read_bytes())["data"]
            assert repr(listed) == values_of(td)[0]
    assert main(["verify", str(tmp_path)]) == 0
    if system.REPLACES_OPEN_FILES:  # Windows keeps the files of a log that has been mapped.
        assert len(list((tmp_path / "text").iterdir())) == (3 if layout == "log" else 2)


@pytest.mark.parametrize(
    "layout", ["json", pytest.param("log", marks=pytest.mark.needs("replacing"))]
)
@pytest.mark.parametrize("odd", [("a", 1), {2}, {"a": [1]}])
def test_any_other_value_is_kept_without_an_index(tmp_path, indexed, layout, odd):
    TensorDict(text=["a", "b"], batch_size=[2]).save(tmp_path, text_layout=layout)
    disk = load_memmap(tmp_path, allow_pickle=True)
    disk["text"][0] = odd
    append_memmap(tmp_path, TensorDict(text=["c"], batch_size=[1]), allow_pickle=True)
    assert load_memmap(tmp_path, allow_pickle=True)["text"] == [odd, "b", "c"]
    disk["text"][0] = "z"
    append_memmap(tmp_path, TensorDict(text=NonTensorStack(odd), batch_size=[1]), allow_pickle=True)
    assert load_memmap(tmp_path, allow_pickle=True)["text"] == ["z", "b", "c", odd]


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.needs("replacing")
@pytest.mark.parametrize("form", [form for form in FORMS if form != "deflate"])
def test_using_a_few_rows_takes_no_memory_for_the_others(lib, tmp_path, form):
    path, rows = tmp_path / "data", corpus(2, 60_000)
    saved_as(form, corpus(60_000), path, lib.name)
    is_single_file = form in ("consolidated", "safetensors")
    load = getattr(tensordict, f"from_{form}") if is_single_file else load_memmap

    def work():
        disk = load(path, backend=lib.name)
        assert disk["text"][-2] == "the text of row 59998"
        assert disk[np.array([7, 3])]["parts"].tolist() == [[7, -7], [3, -3]]
        assert disk[10:][:2]["text"] == ["the text of row 10", "the text of row 11"]
        assert len(ForkingPickler.dumps(disk[5:])) < 10_000 or sys.platform != "linux"
        assert "objects[60000] stored" in repr(disk)
        if form == "log":
            disk[4] = disk[6]
        return disk

    work()  # Modules are imported, and JAX compiles.
    assert peak_of(work) < 300_000
    if form in ("json", "log"):
        import_module("tensordict._io.store.append")  # Compiling it takes a megabyte.
        assert peak_of(lambda: append_memmap(path, rows)) < 300_000
        assert load(path)[-1]["text"] == "the text of row 60001"


def test_a_store_gains_its_indices_as_it_grows(tmp_path):
    corpus(10).save(tmp_path)
    for start in range(10, 6010, 2000):
        append_memmap(tmp_path, corpus(2000, start))
    disk = load_memmap(tmp_path, backend="numpy", verify=True)
    assert content(disk) == content(corpus(6010))
    assert (tmp_path / "parts.%offs.memmap").stat().st_size == 8 * 6011
    assert (tmp_path / "text/%offsets-0.memmap").stat().st_size == 16 * 6011


def test_a_long_column_acts_as_a_list(tmp_path):
    expected = list(corpus(5000)["text"])
    disk = corpus(5000).save(tmp_path)
    text = disk["text"]
    assert isinstance(text, list)
    assert (text == expected, expected == text, text != expected[1:]) == (True, True, True)
    assert (len(text), text[np.int64(-1)], text[9:3:-2]) == (5000, expected[-1], expected[9:3:-2])
    assert (text.index(expected[5]), expected[7] in text) == (5, True)
    assert (["a"] + text, text + text) == (["a", *expected], expected * 2)
    assert ("".join(text), np.array(text).tolist()) == ("".join(expected), expected)
    assert pickle.loads(pickle.dumps(text)) == text.copy() == expected
    assert json.dumps(disk[:100]["text"]) == json.dumps(expected[:100])
    assert TensorDict(again=text, batch_size=[5000])[3]["again"] == expected[3]
    assert "5000 rows" in repr(text)
    with pytest.raises(IndexError):
        text[5000]
    with pytest.raises(TypeError, match="length and order are fixed"):
        text.append("more")
    before, text[1] = disk["text"], "new"
    assert (text[1], load_memmap(tmp_path)[1]["text"], before[1]) == ("new", "new", expected[1])


def test_a_list_of_lists_writes_to_its_store(tmp_path):
    disk = corpus(10_000).select("text").reshape(2, 5000).save(tmp_path)
    disk["text"][1][2] = "new"
    assert disk[1, 1:3]["text"] == ["the text of row 5001", "new"]
    for row in disk["text"]:
        row[0] = "first"
    assert load_memmap(tmp_path)[:, 0]["text"] == ["first", "first"]


def test_a_change_to_a_dict_in_a_long_column_is_saved(tmp_path):
    notes = NonTensorStack(*[{"text": "x" * 20} for _ in range(5000)])
    disk = TensorDict(notes=notes, batch_size=[5000]).save(tmp_path / "first")
    disk[3]["notes"]["seen"] = True
    assert disk.save(tmp_path / "second")[3]["notes"] == {"text": "x" * 20, "seen": True}


@pytest.mark.parametrize("form", ["json", "stored", "consolidated", "safetensors"])
def test_a_log_that_is_written_during_a_save_gives_whole_values(tmp_path, monkeypatch, form):
    log = corpus(5000).select("text").memmap(tmp_path / "log", text_layout="log")
    chunks = JsonLists.chunks

    def after_a_write(self):
        log[1] = {"text": "a value of another length"}
        return chunks(self)

    monkeypatch.setattr(JsonLists, "chunks", after_a_write)
    assert saved_as(form, log, tmp_path / "copy", "numpy")["text"] == corpus(5000)["text"]


@pytest.mark.parametrize("layout", ["json", "log"])
def test_threads_that_read_do_not_part_a_writer_from_its_store(tmp_path, indexed, layout):
    disk, done = corpus(50).memmap(tmp_path, text_layout=layout), threading.Event()

    def read():
        while not done.wait(0.0001):
            assert disk[0]["text"] == "the text of row 0"

    with ThreadPoolExecutor(3) as threads:
        readers = [threads.submit(read) for _ in range(3)]
        try:
            for row in range(1, 50):
                disk[row] = {"text": "new" * row}
        finally:
            done.set()
    assert [reader.result() for reader in readers] == [None] * 3
    assert load_memmap(tmp_path)[1:]["text"] == ["new" * row for row in range(1, 50)]


@pytest.mark.needs("replacing")
def test_a_few_rows_arrive_although_their_store_has_gone(tmp_path):
    disk = corpus(5000).select("text").save(tmp_path / "store")
    few, everything = ForkingPickler.dumps(disk[3:5]), ForkingPickler.dumps(disk)
    shutil.rmtree(tmp_path / "store")
    assert ForkingPickler.loads(few)["text"] == ["the text of row 3", "the text of row 4"]
    with pytest.raises(OSError, match="removed while its container was being sent"):
        ForkingPickler.loads(everything)


def test_a_full_log_is_rewritten_and_does_not_grow(tmp_path, indexed):
    disk = TensorDict(tag="").expand(20).memmap_like(tmp_path, text_layout="log")
    other, sizes = load_memmap(tmp_path), []
    for step in range(300):
        disk[step % 20] = {"tag": f"step {step:04}"}
        assert other[step % 20]["tag"] == f"step {step:04}"
        sizes.append(sum(file.stat().st_size for file in (tmp_path / "tag").iterdir()))
    assert max(sizes[200:]) < 1.1 * max(sizes[:100])


@pytest.mark.needs("replacing")
def test_a_save_over_itself_keeps_a_log_until_told_otherwise(tmp_path):
    disk = corpus(5000).memmap(tmp_path, text_layout="log")
    other = load_memmap(tmp_path)
    for layout, is_log in ((None, True), ("json", False), (None, False), ("log", True)):
        disk.save(tmp_path, text_layout=layout)
        other["text"][0] = str(layout)
        assert disk[0]["text"] == str(layout)
        assert any((tmp_path / "text").glob("%values-*")) == is_log


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.tdz", {}), (None, {}), ("store", {"share_non_tensor": False})],
)
def test_a_log_needs_a_directory_that_is_followed(tmp_path, name, options):
    with pytest.raises(ValueError, match=r"path of a directory|Omit share_non_tensor"):
        corpus(2).memmap(name and tmp_path / name, text_layout="log", **options)
    with pytest.raises(ValueError, match="'json' or 'log'"):
        corpus(2).memmap(tmp_path, text_layout="arrow")


def test_a_private_write_leaves_the_file_alone(tmp_path):
    corpus(5000).save(tmp_path / "store")
    tensordict.pack_memmap(tmp_path / "store", tmp_path / "a.tdz")
    tensordict.unpack_memmap(tmp_path / "a.tdz", tmp_path / "again")
    for name in ("store", "a.tdz", "again"):
        disk = load_memmap(tmp_path / name, backend="numpy", mode="r")
        disk[1] = {"text": "new", "parts": np.arange(3, dtype="int32")}
        assert (disk[1]["text"], disk[1:3]["parts"].tolist()) == ("new", [[0, 1, 2], [2, -2]])
        found = load_memmap(tmp_path / name, backend="numpy", verify=True)
        assert content(found) == content(corpus(5000))


@pytest.mark.parametrize("name", ["store", "a.tdz"])
def test_a_chunk_carries_only_its_rows_of_a_column_without_an_index(tmp_path, name):
    pairs = [(row, "x" * 50) for row in range(2000)]
    TensorDict(pair=NonTensorStack(*pairs), batch_size=[2000]).save(tmp_path / name)
    message = ForkingPickler.dumps(load_memmap(tmp_path / name, mode="r+")[10:16:2])
    chunk = ForkingPickler.loads(message)
    assert (len(message) < 3000, chunk["pair"]) == (True, pairs[10:16:2])
    if name == "store":
        pairs[12] = chunk["pair"][1] = ("new",)
        assert load_memmap(tmp_path / name)["pair"] == pairs
