"""The example that batches a text file."""

import importlib.util
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tensordict import TensorDict, set_default_backend
from tensordict.backend import BackendError

SCRIPT = Path(__file__).parents[2] / "docs/examples/batch_text.py"
LINES = ["The cat sat.", "  naïve café", "日本語 🙂", "a form\x0cfeed"]
CORPUS = [f"{n} green bottles, hanging on the wall{'!' * (n % 5)}" for n in range(70)]


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("batch_text", SCRIPT)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def write(tmp_path):
    def write(content: bytes) -> Path:
        path = tmp_path / "text.txt"
        path.write_bytes(content)
        return path

    return write


def batches_of(example, lines):
    return example.training_batches(example.make_dataset(lines))


def losses(example, batches):
    return [loss for loss, _ in example.train(batches)]


def run(script, *arguments, cwd, **env):
    command = [sys.executable, "-W", "error", script, *arguments]
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_line_is_an_unpadded_row(example):
    data = example.make_dataset(["é", "abc"])
    assert [row["tokens"].tolist() for row in data] == [[10, 195, 169], [10, 97, 98, 99]]
    assert [row["labels"].tolist() for row in data] == [[195, 169, 10], [97, 98, 99, 10]]
    assert data["text"] == ["é", "abc"]


def test_an_epoch_holds_each_line_once_within_the_budget(example):
    seen = []
    for batch in example.bucketed_batches(example.make_dataset(CORPUS), seed=0):
        assert batch["tokens"].size <= 2048
        assert batch["tokens"].shape[1] == 48
        seen += batch["text"]
        for row in batch:
            assert bytes(row["labels"][row["masks", "labels"]]).decode() == row["text"] + "\n"
    assert sorted(seen) == sorted(CORPUS)


def test_the_seed_fixes_the_order(example):
    data = example.make_dataset(CORPUS)
    first, again, other = (
        [batch["text"] for batch in example.bucketed_batches(data, seed)] for seed in (0, 0, 1)
    )
    assert first == again != other


def test_the_padding_of_each_way_to_batch(example, monkeypatch, capsys):
    sizes = {"BATCH_SIZE": 2, "TOKEN_BUDGET": 16, "MULTIPLE": 4, "MAX_TOKENS": 16}
    for name, value in sizes.items():
        monkeypatch.setattr(example, name, value)
    # Five lines of 3 tokens and one of 15, so the figures are the same in any order.
    example.compare_padding(example.make_dataset(["ab"] * 5 + ["a" * 14]))
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "An epoch of 30 tokens batches shapes padding wasted",
        "2 lines, padded to the file's longest 3 1 60 67%",  # Three of 2 x 15.
        "2 lines, padded to their own longest 3 2 12 29%",  # 2 x 3, 2 x 3 and 2 x 15.
        "By length, up to 16 tokens 3 3 6 17%",  # 4 x 4, 1 x 4 and 1 x 16.
        "Packed into rows of 16 tokens 2 1 2 6%",  # The long line, and the five short ones.
    ]


def test_the_loss_falls_as_it_does_on_numpy(example, lib):
    batches = [batch.to_backend("numpy") for batch in batches_of(example, CORPUS)]
    curve = losses(example, [batch.to_backend(lib.name) for batch in batches])
    assert len(curve) == 60
    assert curve[0] == pytest.approx(math.log(256))
    assert curve[-1] < curve[0] / 3
    np.testing.assert_allclose(curve, losses(example, batches), rtol=1e-4)


def test_padding_does_not_count(example):
    assert {count for _, count in example.train(batches_of(example, ["a", "abc"]))} == {2 + 4}


def test_training_is_stable_on_one_repeated_byte(example):
    curve = losses(example, batches_of(example, ["a" * 200]))
    assert 0 < curve[-1] < 0.1


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n \t\n"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("utf-8", "")]
    + [(name, "\ufeff") for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")],
)
def test_encodings_and_line_endings(example, write, encoding, mark, ending):
    path = write((mark + ending.join(LINES) + ending).encode(encoding))
    assert example.split_lines(example.read_text(path, None)) == LINES


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_a_named_encoding(example, write, encoding):
    assert example.read_text(write("café".encode(encoding)), encoding) == "café"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", [], "no text in .*text.txt"),
        (b"\xef\xbb\xbf \r\n\r\n", [], "no text in .*text.txt"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", [], "binary"),
        ("no mark".encode("utf-16-le"), [], "--encoding utf-16-le"),
        ("tea\ncafé".encode("cp1252"), [], "not utf-8 text: line 2 .*0xe9.*--encoding"),
        ("cut short".encode("utf-16")[:-1], [], "not utf-16 text"),
        (b"tea", ["--encoding", "klingon"], "no text encoding named 'klingon'"),
    ],
)
def test_a_bad_file_gets_a_message(example, write, content, options, message):
    with pytest.raises(SystemExit, match=message):
        example.main([str(write(content)), *options])


@pytest.mark.parametrize("name", ["missing.txt", "."])
def test_an_unreadable_path_gets_a_message(example, tmp_path, name):
    with pytest.raises(SystemExit, match="Cannot read"):
        example.main([str(tmp_path / name)])


def test_a_long_line_is_cut_and_reported(example, write, capsys):
    example.main([str(write(b"short\n" + b"long " * 10_000)), "--backend", "numpy"])
    output = capsys.readouterr().out
    assert "first 256 bytes: 1\n" in output
    assert "An epoch of 262 tokens" in output


def test_an_unusable_backend_is_skipped_unless_asked_for(example, write, capsys, monkeypatch):
    def to_backend(data, name):
        if name == "cupy":
            raise BackendError("no GPU")
        return data

    monkeypatch.setattr(example, "available_backends", lambda: ["cupy", "numpy"])
    monkeypatch.setattr(TensorDict, "to_backend", to_backend)
    path = str(write(b"tea"))
    example.main([path])
    assert "cupy   skipped: no GPU\nnumpy  loss" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="Cannot use cupy: no GPU"):
        example.main([path, "--backend", "cupy"])


def test_the_default_run_trains_on_the_readme_with_each_backend(tmp_path):
    output = run(SCRIPT, cwd=tmp_path)
    assert "Lines in the README" in output
    names = [name for name in ("numpy", "torch", "jax") if importlib.util.find_spec(name)]
    for name in names:
        assert f"{name:<6} loss 5.5452 -> " in output
    if len(names) > 1:
        assert float(output.split()[-1].rstrip(".")) < 1e-3


def test_a_copy_of_the_script_falls_back_on_the_installed_readme(tmp_path):
    copy = shutil.copy(SCRIPT, tmp_path)
    assert "Lines in the README" in run(copy, "--backend", "numpy", cwd=tmp_path)


def test_a_terminal_without_unicode(write, tmp_path):
    path = write("日本語".encode())
    output = run(SCRIPT, path, "--backend", "numpy", cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert "\\u65e5" in output


def test_it_trains_from_a_store_on_another_backend(lib, example, write, tmp_path, capsys):
    arguments = [str(write("\n".join(CORPUS).encode())), "--backend"]
    if lib.name not in example.available_backends():
        pytest.skip("the example offers only the backends that have an adapter")
    with set_default_backend(None):
        example.main([*arguments, "numpy"])
        example.main([*arguments, lib.name, "--store", str(tmp_path / "store")])
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if "tokens/s" in line]
    assert lines[1][0] == lib.name
    assert float(lines[1][4]) == pytest.approx(float(lines[0][4]), abs=1e-3)
