"""Batch the lines of a text file and fit a bigram model, on each installed backend.

Each line becomes a sample that holds its bytes as tokens, their labels, and the line as a string.
The samples are kept unpadded in a lazy stack, which is a list of containers that acts as one batch.
The program prints how much padding four ways of batching need. It then trains on minibatches of
lines of similar length, with the same function for NumPy, torch, JAX and CuPy. With --store, it
saves the minibatches from NumPy, and each backend loads them from disk. Only NumPy is required.
"""

import argparse
import codecs
import io
import itertools
import re
import sys
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensordict import (
    LazyStackedTensorDict,
    TensorDict,
    lazy_stack,
    load,
    pack_sequences,
    pad_sequence,
)
from tensordict.backend import available_backends

VOCABULARY = 256  # A token is one byte of UTF-8.
MAX_TOKENS = 256  # Longer lines are cut, so that any line fits in a minibatch.
TOKEN_BUDGET = 2048  # The limit on rows times padded length in a minibatch.
MULTIPLE = 16  # Padded lengths are rounded up to this, because JAX compiles for each new shape.
BATCH_SIZE = 32  # The number of rows in the fixed-size minibatches, for comparison.
STEPS = 60
LEARNING_RATE = 3.0


def make_sample(line: str) -> TensorDict:
    """Return a line's bytes as tokens, each labelled with the byte that follows it."""
    data = np.frombuffer(f"\n{line}\n".encode(), dtype=np.uint8)[: MAX_TOKENS + 1]
    return TensorDict(tokens=data[:-1], labels=data[1:], text=line)


def make_dataset(lines: list[str]) -> LazyStackedTensorDict:
    """Return one container with a row for each line. Nothing is copied or padded yet."""
    return lazy_stack([make_sample(line) for line in lines])


def bucketed_batches(data: LazyStackedTensorDict, seed: int) -> Iterator[TensorDict]:
    """Yield one shuffled epoch of padded minibatches, of many short lines or a few long ones."""
    # Both calls get the multiple, so that the budget counts the padding that rounding adds.
    for rows in data.batches_by_length(
        "tokens", TOKEN_BUDGET, shuffle=True, seed=seed, pad_to_multiple_of=MULTIPLE
    ):
        yield pad_sequence(rows, return_mask=True, pad_to_multiple_of=MULTIPLE)


def fixed_size_batches(
    data: LazyStackedTensorDict, seed: int, length: int | None = None
) -> Iterator[TensorDict]:
    """Yield one shuffled epoch of minibatches, each padded to `length` or to its longest line."""
    for rows in data.batches(BATCH_SIZE, shuffle=True, seed=seed):
        yield pad_sequence(rows, return_mask=True, length=length)


def packed_batches(data: LazyStackedTensorDict, seed: int) -> Iterator[TensorDict]:
    """Yield one shuffled epoch of minibatches whose rows hold several lines, end to end."""
    packed = pack_sequences(data.exclude("text"), MAX_TOKENS)
    packed["masks", "tokens"] = packed["segment_ids"] > 0
    yield from packed.batches(TOKEN_BUDGET // MAX_TOKENS, shuffle=True, seed=seed)


class Cost(NamedTuple):
    """The work that one epoch of padded minibatches causes for a model.

    Attributes:
        batches: The number of minibatches.
        shapes: The number of different shapes. A compiler such as jax.jit compiles once for each.
        tokens: The number of positions that hold text.
        padding: The number of positions that hold padding. The model computes on those too.
    """

    batches: int
    shapes: int
    tokens: int
    padding: int


def cost_of(batches: Iterable[TensorDict]) -> Cost:
    """Count the text and the padding in the masks of minibatches."""
    masks = [batch["masks", "tokens"] for batch in batches]
    tokens = sum(int(mask.sum()) for mask in masks)
    padding = sum(mask.size for mask in masks) - tokens
    return Cost(len(masks), len({mask.shape for mask in masks}), tokens, padding)


def compare_padding(data: LazyStackedTensorDict) -> None:
    """Print what an epoch costs with each of four ways to batch."""
    longest = max(len(tokens) for tokens in data.get("tokens", as_list=True))
    bucketed = cost_of(bucketed_batches(data, seed=0))
    costs = {
        f"{BATCH_SIZE} lines, padded to the file's longest": cost_of(
            fixed_size_batches(data, seed=0, length=longest)
        ),
        f"{BATCH_SIZE} lines, padded to their own longest": cost_of(
            fixed_size_batches(data, seed=0)
        ),
        f"By length, up to {TOKEN_BUDGET:,} tokens": bucketed,
        f"Packed into rows of {MAX_TOKENS} tokens": cost_of(packed_batches(data, seed=0)),
    }
    title = f"An epoch of {bucketed.tokens:,} tokens"
    print(f"{title:<40}{'batches':>8}{'shapes':>8}{'padding':>12}{'wasted':>8}")
    for name, (batches, shapes, tokens, padding) in costs.items():
        wasted = padding / (tokens + padding)
        print(f"{name:<40}{batches:>8,}{shapes:>8,}{padding:>12,}{wasted:>8.0%}")


def training_batches(data: LazyStackedTensorDict) -> list[TensorDict]:
    """Return a minibatch for each step, from as many epochs as that takes."""
    epochs = (bucketed_batches(data, seed=epoch) for epoch in itertools.count())
    return list(itertools.islice(itertools.chain.from_iterable(epochs), STEPS))


def train(batches: list[TensorDict]) -> Iterator[tuple[float, int]]:
    """Learn to predict each byte from the one before, on whichever backend holds `batches`.

    Yields:
        For each step, the loss in nats per token, and the number of tokens.
    """
    xp, device = batches[0].xp, batches[0]["tokens"].device
    vocabulary = xp.arange(VOCABULARY, device=device)
    logits = xp.zeros((VOCABULARY, VOCABULARY), dtype=xp.float32, device=device)

    for batch in batches:
        # One-hot encode the tokens and the labels, with zeros for padding. apply() passes each
        # entry to the function together with the mask that has the same key.
        one_hot = batch.select("tokens", "labels").apply(
            lambda ids, mask: xp.reshape(
                (ids[..., None] == vocabulary) & mask[..., None], (-1, VOCABULARY)
            ),
            batch["masks"],
            batch_size=[],
        )
        one_hot = one_hot.to("float32")
        pairs = one_hot["tokens"].T @ one_hot["labels"]  # How often each byte follows each other.
        seen = xp.sum(pairs, axis=1, keepdims=True)

        log_probs = logits - xp.log(xp.sum(xp.exp(logits), axis=1, keepdims=True))
        gradient = seen * xp.exp(log_probs) - pairs
        # Scaling each row by its count lets rare bytes learn as fast as common ones.
        logits = logits - LEARNING_RATE * gradient / (seen + 1)

        count = int(xp.sum(seen))
        yield float(-xp.sum(pairs * log_probs)) / count, count


def report(batches: list[TensorDict]) -> list[float]:
    """Train, print the loss and the throughput, and return the loss of each step."""
    one_of_each_shape = {batch["tokens"].shape: batch for batch in batches}
    list(train(list(one_of_each_shape.values())))  # Warm up, so that compiling is not timed.
    start = time.perf_counter()
    losses, counts = zip(*train(batches))
    speed = sum(counts) / (time.perf_counter() - start)
    name = batches[0].backend
    print(f"{name:<6} loss {losses[0]:.4f} -> {losses[-1]:.4f} {speed:>12,.0f} tokens/s")
    return list(losses)


def read_text(path: Path, encoding: str | None) -> str:
    """Return a file's text, or exit with an explanation.

    If no encoding is given, a byte order mark decides it. Without one, UTF-8 is assumed.
    """
    try:
        raw = path.read_bytes()
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error.strerror}.")
    if encoding is None:
        encoding = "utf-8"
        if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            encoding = "utf-32"
        elif raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
    try:
        if "\0" in raw.decode(encoding, errors="replace"):
            sys.exit(
                f"{path} holds NUL bytes, so it is binary, or UTF-16 without a byte order mark. "
                "Give a text file, or pass --encoding utf-16-le or utf-16-be."
            )
        return raw.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        sys.exit(f"There is no text encoding named {encoding!r}. Try utf-8 or cp1252.")
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding, errors="replace").count("\n") + 1
        sys.exit(
            f"{path} is not {encoding} text: line {line} has the byte {raw[error.start]:#04x}. "
            "Name its encoding, as in --encoding cp1252."
        )


def read_readme() -> str:
    """Return the README of the checkout, or the installed copy if this script was moved."""
    folder = Path(__file__).resolve().parent
    readme = folder.parent.parent / "README.md"
    if folder.parts[-2:] == ("docs", "examples") and readme.is_file():
        return read_text(readme, None)
    return metadata("tensordict-xp")["Description"]


def split_lines(text: str) -> list[str]:
    """Return the lines that are not blank, whichever line endings they have."""
    return [line for line in re.split("[\r\n]", text) if line.strip()]


def main(argv: list[str] | None = None) -> None:
    """Run the program."""
    # Dask computes lazily, which does not suit a training loop.
    installed = [name for name in available_backends() if name != "dask"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a text file (default: the README)")
    parser.add_argument("--backend", choices=installed, help="default: each that is installed")
    parser.add_argument("--encoding", help="default: UTF-8, or what a byte order mark says")
    parser.add_argument("--store", type=Path, help="a directory or .tdz file for the minibatches")
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal shows every text.

    source = args.file or "the README"
    lines = split_lines(read_text(args.file, args.encoding) if args.file else read_readme())
    if not lines:
        sys.exit(f"There is no text in {source}. Give a file with a line that is not blank.")
    data = make_dataset(lines)
    print(f"Lines in {source}: {len(data):,}")
    if cut := sum(len(line.encode()) > MAX_TOKENS for line in lines):
        print(f"Lines cut to their first {MAX_TOKENS} bytes: {cut:,}")
    print()
    compare_padding(data)

    batches = training_batches(data)
    print(f"\nThe first minibatch by length is {batches[0]}")
    row = batches[0][0]
    print(f"\nStrings are shuffled with their arrays. The first row is {row['text'][:40]!r},")
    print(f"and its labels start with {row['labels'][:8].tolist()}.\n")

    if args.store:
        try:
            lazy_stack(batches).save(args.store)  # A lazy stack, because their shapes differ.
        except OSError as error:
            sys.exit(f"Cannot save to {args.store}: {error}")
        print(f"Saved {len(batches)} minibatches from {batches[0].backend} to {args.store}.\n")

    curves = []
    for name in [args.backend] if args.backend else installed:
        try:
            if args.store:  # clone() reads each minibatch now, so training never waits for disk.
                converted = [batch.clone() for batch in load(args.store, backend=name)]
            else:
                converted = [batch.to_backend(name) for batch in batches]
        except RuntimeError as error:  # Installed but unusable, as CuPy is without a GPU.
            if args.backend:
                sys.exit(f"Cannot use {name}: {error}")
            print(f"{name:<6} skipped: {error}")
        else:
            curves.append(report(converted))
    if len(curves) > 1:
        gap = np.ptp(curves, axis=0).max()
        print(f"\nOver {STEPS} steps, the backends' losses differ by at most {gap:.1e}.")


if __name__ == "__main__":
    main()
