"""The example that fine-tunes a language model on packed samples."""

import importlib.util
import re
from pathlib import Path

import pytest

from tensordict import TensorDict, pack_sequences

SCRIPT = Path(__file__).parents[2] / "docs/examples/finetune.py"


@pytest.fixture(scope="module")
def example():
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    spec = importlib.util.spec_from_file_location("finetune", SCRIPT)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_packed_loss_is_the_padded_one_unless_the_segments_are_ignored(example, capsys):
    example.main(["--steps=1"])
    output = capsys.readouterr().out
    table = re.findall(r"^(P.*?) +(\d+) +\d+ +(\S+)$", output, re.MULTILINE)
    rows = {name: int(count) for name, count, _ in table}
    losses = {name: float(loss) for name, _, loss in table}
    assert rows["Packed"] < rows["Padded"] / 2
    assert losses["Packed"] == pytest.approx(losses["Padded"], abs=1e-4)
    assert abs(losses["Packed, segments ignored"] - losses["Padded"]) > 0.01
    assert float(output.split()[-1]) < losses["Packed"] - 0.05


def test_only_the_answers_and_their_ends_are_labelled(example):
    tokenizer = example.AutoTokenizer.from_pretrained(example.MODEL)
    prompts, answers = example.read_pairs()
    samples = example.make_samples(tokenizer, prompts, answers)
    for sample, prompt, answer in zip(samples, prompts, answers, strict=True):
        ids, labels = sample["input_ids"], sample["labels"]
        assert tokenizer.decode(ids[labels == -100]) == prompt
        assert tokenizer.decode(labels[labels != -100]) == answer + tokenizer.eos_token


def test_no_sample_predicts_the_first_label_of_the_next(example):
    samples = [TensorDict(input_ids=ids, labels=ids, backend="torch") for ids in ([1, 2], [3, 4])]
    inputs = example.packed_inputs(pack_sequences(samples, 4))
    assert inputs["labels"].tolist() == [[-100, 2, -100, 4]]
