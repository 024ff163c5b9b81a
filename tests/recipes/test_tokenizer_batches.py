"""The recipe that fine-tunes a language model on padded batches."""

import re

import pytest
import torch


@pytest.fixture(scope="module")
def tokenizer(recipe):
    return recipe.AutoTokenizer.from_pretrained(recipe.MODEL)


def test_batches_are_the_tokenizers_own_padding_with_labels_on_the_answers(recipe, tokenizer):
    tokenizer.pad_token = end = tokenizer.eos_token
    answers, seen = dict(recipe.PAIRS), []
    for batch in recipe.make_loader(tokenizer, batch_size=3):
        texts = [f"Q: {question}\nA: {answers[question]}{end}" for question in batch["question"]]
        expected = tokenizer(texts, padding=True, pad_to_multiple_of=8)
        assert batch["input_ids"].tolist() == expected["input_ids"]
        assert batch["attention_mask"].tolist() == expected["attention_mask"]
        for row in batch:
            labelled = row["labels"] != -100
            assert row["labels"][labelled].equal(row["input_ids"][labelled])
            assert tokenizer.decode(row["labels"][labelled]) == f" {answers[row['question']]}{end}"
        seen += batch["question"]
    assert sorted(seen) == sorted(answers)


def test_the_loss_of_a_batch_is_that_of_its_samples_without_padding(recipe, tokenizer):
    model = recipe.AutoModelForCausalLM.from_pretrained(recipe.MODEL).requires_grad_(False)
    losses = []
    for question, answer in recipe.PAIRS:
        start = len(tokenizer.encode(f"Q: {question}\nA:"))
        ids = torch.tensor(tokenizer.encode(f"Q: {question}\nA: {answer}{tokenizer.eos_token}"))
        logits = model(ids[None]).logits[0, start - 1 : -1]
        losses.append(torch.nn.functional.cross_entropy(logits, ids[start:], reduction="none"))
    (batch,) = recipe.make_loader(tokenizer, batch_size=len(recipe.PAIRS))
    torch.testing.assert_close(recipe.loss_of(model, batch), torch.cat(losses).mean())


def test_training_lowers_the_loss(recipe, capsys):
    recipe.main()
    losses = [float(loss) for loss in re.findall(r"loss (\S+)  \(2, ", capsys.readouterr().out)]
    assert len(losses) == 4
    assert max(losses[2:]) < min(losses[:2]) - 1
