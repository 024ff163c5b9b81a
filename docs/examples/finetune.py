"""Fine-tune distilgpt2 on packed questions and answers.

Each question asks what a function of Python's `statistics` module does, and its docstring is the
answer. Nested tensors join each prompt to its answer and hide the prompt from the loss, without a
loop over the samples. Before training, the program shows that the loss on the packed rows equals
the loss on padded rows. It needs torch and transformers, and downloads the model (350 MB) on the
first run.
"""

import argparse
import inspect
import statistics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tensordict import TensorDict, nested, pack_sequences

MODEL = "distilbert/distilgpt2"
MAX_LENGTH = 96
IGNORED = -100  # The label that transformers leaves out of the loss.
LEARNING_RATE = 1e-4


def read_pairs() -> tuple[list[str], list[str]]:
    """Return the prompts, and the first paragraph of each docstring as the answers."""
    names = sorted(statistics.__all__)
    names = [name for name in names if inspect.isfunction(getattr(statistics, name))][:12]
    paragraphs = [inspect.getdoc(getattr(statistics, name)).split("\n\n")[0] for name in names]
    prompts = [f"Q: What does {name} do?\nA:" for name in names]
    return prompts, [" " + " ".join(paragraph.split()) for paragraph in paragraphs]


def make_samples(tokenizer, prompts: list[str], answers: list[str]) -> TensorDict:
    """Join each prompt, its answer and an end token. The loss ignores the prompt's tokens."""
    prompt_ids = nested.nested_tensor(tokenizer(prompts)["input_ids"])
    answer_ids = nested.nested_tensor(tokenizer(answers)["input_ids"])
    ends = torch.full((len(prompts), 1), tokenizer.eos_token_id)
    ids = nested.cat([prompt_ids, answer_ids, ends], dim=1)[:, :MAX_LENGTH]
    is_prompt = ids.positions() < prompt_ids.lengths()[:, None]
    labels = nested.where(is_prompt, IGNORED, ids)
    return TensorDict(input_ids=ids, labels=labels, batch_size=[len(prompts)])


def padded_inputs(samples: TensorDict) -> TensorDict:
    """Return the model's arguments with one sample in each row."""
    ids = samples["input_ids"]
    return TensorDict(
        input_ids=ids.to_padded_tensor(0),
        labels=samples["labels"].to_padded_tensor(IGNORED),
        attention_mask=ids.mask(),
        batch_size=samples.batch_size,
    )


def packed_inputs(packed: TensorDict) -> TensorDict:
    """Return the model's arguments for packed rows, with a mask that keeps the samples apart."""
    segments, positions = packed["segment_ids"], packed["position_ids"]
    may_attend = (segments[:, :, None] == segments[:, None, :]).tril()
    # transformers adds a mask of shape (rows, 1, queries, keys) to the attention scores as it is.
    bias = torch.where(may_attend, 0.0, torch.finfo(torch.float32).min)[:, None]
    # The model predicts each label from the token before it, which for a sample's first label
    # belongs to another sample.
    labels = packed["labels"].masked_fill(positions == 0, IGNORED)
    return packed.select("input_ids", "position_ids").update(
        {"labels": labels, "attention_mask": bias}
    )


def unseparated_inputs(packed: TensorDict) -> TensorDict:
    """Show the mistake to avoid: treat each packed row as one text, so that its samples mix."""
    return packed.select("input_ids", "labels").set("attention_mask", packed["segment_ids"] > 0)


def loss_of(model, inputs: TensorDict) -> torch.Tensor:
    """Return the mean loss over the labelled tokens, in nats."""
    return model(**inputs, use_cache=False).loss


def main(argv: list[str] | None = None) -> None:
    """Run the program."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5, help="steps of training (default: 5)")
    args = parser.parse_args(argv)

    # eval() turns dropout off, which would make any two losses differ.
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    samples = make_samples(AutoTokenizer.from_pretrained(MODEL), *read_pairs())
    packed = pack_sequences(samples, MAX_LENGTH, padding_value={"labels": IGNORED})
    batches = {
        "Padded": padded_inputs(samples),
        "Packed": packed_inputs(packed),
        "Packed, segments ignored": unseparated_inputs(packed),
    }

    title = f"{len(samples)} samples, {len(samples['input_ids'].values())} tokens"
    print(f"{title:<26}{'rows':>6}{'positions':>11}{'loss':>11}")
    for name, inputs in batches.items():
        with torch.no_grad():
            loss = loss_of(model, inputs)
        print(f"{name:<26}{len(inputs):>6}{inputs['input_ids'].numel():>11}{loss:>11.6f}")

    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)
    for step in range(1, args.steps + 1):
        optimizer.zero_grad()
        loss_of(model, batches["Packed"]).backward()
        optimizer.step()
        with torch.no_grad():
            print(f"After step {step} on the packed rows: {loss_of(model, batches['Packed']):.6f}")


if __name__ == "__main__":
    main()
