"""Tokenise a text that is larger than this program's memory limit, and train a model on it.

The text is appended to a store (a directory of memory-mapped files) a few thousand lines at a time.
Each row of the store has one line as a string, and that line's tokens. DataLoader workers then
sample rows from the store to train a small model that predicts the next token.

    python corpus.py                      # 128 MiB of generated text, with a limit of 64 MiB
    python corpus.py --text books.txt     # your own text, with one document on each line
"""

import argparse
import sys
import tempfile
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, RandomSampler

from tensordict import TensorDict, append_memmap, load_memmap, nested

MIB = 1 << 20
VOCABULARY = 512
CONTEXT = 32


def make_text(path: Path, size: int) -> None:
    """Write `size` bytes of text that a model can learn: each word has only two successors."""
    rng = np.random.default_rng(0)
    words = np.array([f"word-number-{n}" for n in range(200)])
    with path.open("w", encoding="utf-8") as file:
        while file.tell() < size:
            chain = words[np.cumsum(rng.integers(1, 3, 20_000)) % len(words)].tolist()
            line_ends = np.cumsum(rng.integers(10, 90, 200)).tolist()
            for start, end in zip([0, *line_ends], line_ends):
                file.write(" ".join(chain[start:end]) + "\n")


def limit_memory(size: int) -> None:
    """On Linux, let this process and each of its workers allocate only `size` more bytes.

    Memory-mapped files do not count towards the limit.
    """
    if sys.platform == "linux":
        import resource

        used = int(Path("/proc/self/status").read_text().split("VmData:")[1].split()[0]) * 1024
        resource.setrlimit(resource.RLIMIT_DATA, (used + size, used + size))


@lru_cache(20_000)
def token_of(word: str) -> int:
    """Hash a word to a token. Token 0 is reserved for padding."""
    return zlib.crc32(word.encode()) % (VOCABULARY - 1) + 1


def tokenised(text: Path) -> Iterator[TensorDict]:
    """Yield the lines of a text with their tokens, about a megabyte at a time."""
    with text.open(encoding="utf-8-sig") as file:
        while block := file.readlines(MIB):
            # Training needs at least two words in a line: an input and a target.
            lines = [line.strip() for line in block if len(line.split(None, 1)) > 1]
            tokens = [np.fromiter(map(token_of, line.split()), np.int32) for line in lines]
            if lines:
                yield TensorDict(
                    text=lines, tokens=nested.nested_tensor(tokens), batch_size=[len(lines)]
                )


def build_store(text: Path, store: Path) -> None:
    """Create the store from the first block of lines, and append each later block."""
    for rows in tokenised(text):
        if store.exists():
            append_memmap(store, rows)
        else:
            rows.save(store)


def pad_batch(rows: TensorDict) -> TensorDict:
    """Pad the tokens of the sampled rows to one length. This runs in a DataLoader worker."""
    tokens = rows["tokens"].to_padded_tensor(0)[:, :CONTEXT].long()
    return TensorDict(tokens=tokens, text=rows["text"], batch_size=rows.batch_size)


def loss_of(model: torch.nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    """Return the cross-entropy of predicting each token from the previous token."""
    logits = model(tokens[:, :-1]).flatten(0, 1)
    return torch.nn.functional.cross_entropy(logits, tokens[:, 1:].flatten(), ignore_index=0)


def run(text: Path, store: Path, allowed: int, steps: int) -> None:
    """Build the store, and train from it."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Embedding(VOCABULARY, 32), torch.nn.Linear(32, VOCABULARY))
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    limit_memory(allowed)

    build_store(text, store)
    corpus = load_memmap(store, backend="torch")
    size = text.stat().st_size
    print(
        f"{len(corpus):,} lines from {size // MIB} MiB of text, with {allowed // MIB} MiB allowed"
    )

    sampler = RandomSampler(corpus, replacement=True, num_samples=32 * steps)
    loader = DataLoader(corpus, 32, sampler=sampler, num_workers=2, collate_fn=pad_batch)
    for step, batch in enumerate(loader, 1):
        loss = loss_of(model, batch["tokens"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step in (1, steps):
            print(f"step {step}: loss {loss.item():.2f} on lines such as {batch['text'][0][:40]!r}")


def main() -> None:
    """Parse the command line, and run the example in a temporary directory."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--text", type=Path, help="a UTF-8 file (default: generated text)")
    parser.add_argument("--memory", type=int, default=64, help="memory limit in MiB, after imports")
    parser.add_argument("--steps", type=int, default=200, help="number of training steps")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text = options.text or Path(folder, "text.txt")
        if options.text is None:
            make_text(text, 2 * options.memory * MIB)
        run(text, Path(folder, "store"), options.memory * MIB, options.steps)


if __name__ == "__main__":
    main()
