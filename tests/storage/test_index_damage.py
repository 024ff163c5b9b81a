"""Damage to the files of a long column gives the right values, or an error that names a file."""

import os
import random

import numpy as np
import pytest
from stores import content, edit_json

from tensordict import TensorDict, append_memmap, load_memmap, nested
from tensordict.__main__ import main

INDEX, OFFSETS = "text/%offsets-0.memmap", "parts.%offs.memmap"


@pytest.fixture(autouse=True)
def _smaller_limit(monkeypatch):
    monkeypatch.setattr("tensordict._io.serialize.SHORT_TEXT", 1 << 16)


def corpus(count=5000):
    parts = nested.as_nested_tensor(np.arange(2 * count).reshape(count, 2))
    text = [f"the text of row {row}" for row in range(count)]
    return TensorDict(text=text, parts=parts, batch_size=[count], backend="numpy")


def loaded(path):
    return load_memmap(path, backend="numpy")


def overwrite(path, at, data):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(data)


HARMS = [os.unlink, lambda path: os.truncate(path, 999), lambda path: overwrite(path, 0, b"12345")]


@pytest.mark.parametrize("name", [INDEX, OFFSETS])
@pytest.mark.parametrize("harm", HARMS)
def test_a_store_without_a_usable_index_is_read_whole(tmp_path, capsys, name, harm):
    corpus().save(tmp_path)
    harm(tmp_path / name)
    assert content(loaded(tmp_path)) == content(corpus())
    assert (main(["verify", str(tmp_path)]), name in capsys.readouterr().err) == (1, True)
    append_memmap(tmp_path, corpus(1))
    assert main(["verify", str(tmp_path)]) == 0
    assert content(loaded(tmp_path)) == content(TensorDict.cat([corpus(), corpus(1)]))


@pytest.mark.parametrize("name", [INDEX, "text/%values-0.memmap", "text/meta.json"])
@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 99)])
def test_a_missing_or_short_file_of_a_log_is_named(tmp_path, name, harm):
    corpus().memmap(tmp_path, text_layout="log")
    harm(tmp_path / name)
    with pytest.raises(OSError, match=name):
        loaded(tmp_path)


def test_a_short_list_is_named(tmp_path):
    corpus().memmap(tmp_path)
    os.truncate(tmp_path / "text/meta.json", 100_000)
    with pytest.raises(OSError, match=r"text/meta\.json"):
        loaded(tmp_path)


def test_a_list_that_another_program_has_edited_counts(tmp_path):
    corpus().memmap(tmp_path)
    edit_json(tmp_path / "text/meta.json", lambda meta: meta["data"].reverse())
    assert loaded(tmp_path)[0]["text"] == "the text of row 4999"
    corpus(3).memmap(tmp_path)
    assert os.listdir(tmp_path / "text") == ["meta.json"]


@pytest.mark.parametrize(
    ("name", "at", "message"),
    [
        (INDEX, 16 * 101, r"text/meta\.json or its index of offsets is garbled"),
        ("parts.shape.memmap", 8 * 100, r"parts\.shape\.memmap holds invalid shapes"),
        (OFFSETS, 8 * 100, r"parts\.shape\.memmap holds invalid shapes or offsets"),
    ],
)
@pytest.mark.parametrize("number", [-1, 0, 7, 2**60])
def test_a_garbled_row_is_refused_when_it_is_read(tmp_path, name, at, message, number):
    corpus().memmap(tmp_path)
    overwrite(tmp_path / name, at, np.array(number, "<i8").tobytes())
    disk = loaded(tmp_path)
    assert content(disk[:50]) == content(corpus(50))
    for index in (100, slice(100, 102), [3, 100]):
        with pytest.raises(OSError, match=message):
            content(disk[index])
    assert main(["verify", str(tmp_path)]) == 1


@pytest.mark.parametrize("layout", ["json", "log"])
def test_fuzzed_ends_of_the_metadata(tmp_path, layout):
    corpus().select("text").memmap(tmp_path, text_layout=layout)
    rng, path, outcomes = random.Random(0), tmp_path / "text/meta.json", set()
    whole = path.read_bytes()
    for _ in range(200):
        data = bytearray(whole)
        data[rng.randrange(-20, 250)] = rng.choice(b'019-"[]{}, x')
        path.write_bytes(data)
        try:
            outcomes.add(loaded(tmp_path)[2500]["text"])
        except OSError as error:
            outcomes.add(str(tmp_path) in str(error))
    assert outcomes == {"the text of row 2500", True}
