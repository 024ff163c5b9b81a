"""Fine-tune distilgpt2 on padded batches, with a loss on the answers only.

It needs torch and transformers, and downloads the model (350 MB) on the first run.
"""

from functools import partial

import torch
from torch.utils.data import DataLoader
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from tensordict import TensorDict, collate

MODEL = "distilbert/distilgpt2"
IGNORED = -100  # transformers leaves this label out of the loss.
PAIRS = [
    ("The opposite of hot?", "cold"),
    ("The plural of mouse?", "mice"),
    ("Which three colours does a screen mix?", "red, green and blue"),
    ("Two plus two?", "four"),
]


def encode(tokenizer: PreTrainedTokenizerBase, question: str, answer: str) -> TensorDict:
    """Return one sample, in which only the answer and the end token have labels."""
    prompt_ids = tokenizer.encode(f"Q: {question}\nA:")
    answer_ids = tokenizer.encode(f" {answer}", add_special_tokens=False)
    answer_ids.append(tokenizer.eos_token_id)
    return TensorDict(
        input_ids=prompt_ids + answer_ids,
        labels=[IGNORED] * len(prompt_ids) + answer_ids,
        attention_mask=[1] * (len(prompt_ids) + len(answer_ids)),
        question=question,
        backend="torch",
    )


def make_loader(tokenizer: PreTrainedTokenizerBase, batch_size: int) -> DataLoader[TensorDict]:
    """Return a loader of shuffled, padded batches."""
    samples = [encode(tokenizer, question, answer) for question, answer in PAIRS]
    # GPT-2 has no padding token. Any token will do, because the mask and the labels hide it.
    padding = {"input_ids": tokenizer.eos_token_id, "labels": IGNORED, "attention_mask": 0}
    pad_batch = partial(collate, pad_keys=padding, pad_to_multiple_of=8)
    return DataLoader(samples, batch_size=batch_size, shuffle=True, collate_fn=pad_batch)


def loss_of(model: PreTrainedModel, batch: TensorDict) -> torch.Tensor:
    """Return the mean loss over the labelled tokens of a batch."""
    inputs = batch.exclude("question").to(model.device)
    return model(**inputs).loss


def train(model: PreTrainedModel, loader: DataLoader[TensorDict], epochs: int) -> None:
    """Train the model in place, and print each step."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    model.train()
    for epoch in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            loss = loss_of(model, batch)
            loss.backward()
            optimizer.step()
            shape = tuple(batch["input_ids"].shape)
            print(f"epoch {epoch}  loss {loss.item():.2f}  {shape}  {batch[0]['question']}")


def main() -> None:
    """Run the recipe."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    train(model, make_loader(tokenizer, batch_size=2), epochs=2)


if __name__ == "__main__":
    main()
