"""`collate` on real Hugging Face tokenizers and data sets, against the tokenizer's own padding."""

from functools import partial

import datasets
import pytest
import tokenizers
import torch
from helpers import dtype_name, host
from transformers import PreTrainedTokenizerFast

from tensordict import collate, from_arrow

TEXTS = ["a b c a b", "", "c b"]
PADS = {"input_ids": 4, "attention_mask": 0}


@pytest.fixture(scope="module")
def tokenize():
    """A tokenizer that needs no download. It adds no tokens, so an empty text has none."""
    words = {"?": 0, "a": 1, "b": 2, "c": 3, "_": 4}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="?"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    names = list(PADS)
    return PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="_", model_input_names=names)


def check(batch, expected, keys=PADS, dtypes=("int64",)):
    for key in keys:
        assert host(batch[key]).tolist() == expected[key].tolist(), key
        assert dtype_name(batch[key]) in dtypes, key


FORMS = {
    "each": lambda call: [call(text) for text in TEXTS],
    "each np": lambda call: [call(text, return_tensors="np") for text in TEXTS],
    "each pt": lambda call: [call(text, return_tensors="pt") for text in TEXTS],
    "all": lambda call: call(TEXTS),
    "all np": lambda call: call(TEXTS, return_tensors="np"),
    "all padded np": lambda call: call(TEXTS, padding=True, return_tensors="np"),
    "all padded pt": lambda call: call(TEXTS, padding=True, return_tensors="pt"),
}


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_result_is_that_of_the_tokenizers_padding(tokenize, form, side):
    call = partial(tokenize, return_offsets_mapping=True, padding_side=side)
    pads = PADS | {"offset_mapping": 0}
    batch = collate(form(call), pad_keys=pads, padding_side=side, pad_to_multiple_of=4)
    check(batch, call(TEXTS, padding=True, pad_to_multiple_of=4, return_tensors="np"), pads)


@pytest.mark.parametrize("form", ["each", "each np", "all", "all np"])
def test_windows_are_rows(tokenize, form):
    call = partial(tokenize, return_overflowing_tokens=True, truncation=True, max_length=3)
    batch = collate(FORMS[form](partial(call, return_length=True)), pad_keys=PADS)
    expected = call(TEXTS, padding=True, return_tensors="np")
    check(batch, expected, [*PADS, "overflow_to_sample_mapping"])
    assert batch["length"].tolist() == [3, 2, 0, 2]


@pytest.mark.parametrize("form", ["each", "all"])
def test_equal_lengths_need_no_options(tokenize, form):
    call = partial(tokenize, padding="max_length", max_length=6)
    check(collate(FORMS[form](call)), call(TEXTS, return_tensors="np"))


@pytest.mark.parametrize("form", ["each", "each pt", "all", "all np"])
def test_unequal_lengths_name_the_keys(tokenize, form):
    with pytest.raises(ValueError, match=r"pad_keys=\['input_ids', 'attention_mask'\]"):
        collate(FORMS[form](tokenize))


@pytest.mark.parametrize("kind", [None, "numpy", "torch"])
def test_a_dataset_is_batched_by_a_loader_by_a_slice_or_whole(tokenize, kind):
    data = datasets.Dataset.from_dict({"text": TEXTS[::-1], "label": [2, 1, 0]})
    data = data.map(lambda row: tokenize(row["text"])).select([2, 1, 0]).with_format(kind)
    padded = partial(collate, pad_keys=PADS, length=6)
    expected = tokenize(TEXTS, padding="max_length", max_length=6, return_tensors="np")
    (loaded,) = torch.utils.data.DataLoader(data, 3, collate_fn=padded)
    for batch in (loaded, padded(data[:]), padded(from_arrow(data))):
        check(batch, expected, dtypes=("int8", "int32", "int64"))  # Arrow holds narrow ones.
        assert (batch["label"].tolist(), batch["text"]) == ([0, 1, 2], TEXTS)


def test_columns_may_be_jagged_tensors(tokenize):
    jagged = from_arrow(dict(tokenize(TEXTS)), backend="torch")
    batch = collate({key: jagged[key] for key in PADS}, pad_keys=PADS, padding_side="left")
    check(batch, tokenize(TEXTS, padding=True, padding_side="left", return_tensors="np"))
