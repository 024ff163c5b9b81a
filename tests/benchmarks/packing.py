"""What `pack_sequences` wastes on real text, and how its time grows with the number of samples.

    python tests/benchmarks/packing.py [--backend numpy] [--repeats 3] [--tokenizer NAME]

The text is this manual and Python's standard library. A token is a word or a punctuation mark,
unless --tokenizer names one of transformers. The timed samples have the lengths of the library's
docstrings, drawn at random, and one int32 entry. The best of the repeats counts.
"""

import argparse
import ast
import re
import sysconfig
import time
from functools import partial
from pathlib import Path

import numpy as np

from tensordict import TensorDict, nested, pack_sequences, set_default_backend, unpack_sequences
from tensordict._sequences.best_fit import best_fit_decreasing

MAX_LENGTH = 2048
COUNTS = (10_000, 100_000, 1_000_000)
RNG = np.random.default_rng(0)


def corpora():
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    manual = "\n\n".join(page.read_text(encoding="utf-8") for page in sorted(pages))
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    modules = [file.read_text(encoding="utf-8") for file in files]
    documented = (ast.Module, ast.ClassDef, ast.FunctionDef)
    nodes = [n for text in modules for n in ast.walk(ast.parse(text)) if isinstance(n, documented)]
    return {
        "paragraphs of the manual": [text for text in manual.split("\n\n") if text.strip()],
        "docstrings of the library": list(filter(None, map(ast.get_docstring, nodes))),
        "modules of the library": modules,
    }


def token_counts(texts, tokenizer):
    if tokenizer is None:
        return np.array([len(re.findall(r"\w+|[^\w\s]", text)) for text in texts])
    from transformers import AutoTokenizer

    encoded = AutoTokenizer.from_pretrained(tokenizer)(texts, verbose=False)
    return np.array([len(ids) for ids in encoded["input_ids"]])


def container(lengths):
    tokens = RNG.integers(50_000, size=lengths.sum(), dtype=np.int32)
    ids = nested.from_offsets(tokens, np.concatenate([[0], np.cumsum(lengths)]))
    return TensorDict(ids=ids, batch_size=[len(lengths)])


def best_time(function, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def report_waste(lengths_of):
    print(f"{'Rows of 2,048':<28}{'samples':>9}{'tokens':>11}{'rows':>7}{'least':>7}{'wasted':>8}")
    for name, lengths in lengths_of.items():
        rows = len(pack_sequences(container(lengths), MAX_LENGTH, too_long="split"))
        wasted = 1 - lengths.sum() / (rows * MAX_LENGTH)
        least = -(-lengths.sum() // MAX_LENGTH)
        counts = f"{len(lengths):>9,}{lengths.sum():>11,}{rows:>7,}{least:>7,}"
        print(f"{name:<28}{counts}{wasted:>8.2%}")


def report_times(population, repeats):
    columns = ["container", "containers", "arrays", "lists", "unpacking"]
    print(f"\n{'Seconds':<10}{'tokens':>12}" + "".join(f"{name:>12}" for name in columns))
    pack = partial(pack_sequences, max_length=MAX_LENGTH, too_long="truncate")
    for count in COUNTS:
        lengths = RNG.choice(population, count)
        data = container(lengths)
        # The lists draw on few distinct samples, so that a million of them fit in memory.
        arrays = {len(part): part for part in container(np.unique(lengths))["ids"]}
        forms = [
            {n: TensorDict(ids=part) for n, part in arrays.items()},
            {n: {"ids": part} for n, part in arrays.items()},
            {n: {"ids": part.tolist()} for n, part in arrays.items()},
        ]
        inputs = [data, *[[form[n] for n in lengths.tolist()] for form in forms]]
        times = [best_time(partial(pack, given), repeats) for given in inputs]
        times.append(best_time(partial(unpack_sequences, pack(data)), repeats))
        print(f"{count:<10,}{lengths.sum():>12,}" + "".join(f"{t:>12.3f}" for t in times))


def report_long_rows(repeats):
    print("\nSeconds to choose the rows alone, for lengths drawn evenly up to 131,072")
    for count in COUNTS:
        lengths = RNG.integers(1, 131_073, count)
        seconds = best_time(partial(best_fit_decreasing, lengths, 131_072), repeats)
        print(f"{count:<10,}{seconds:>12.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tokenizer", help="such as distilbert/distilgpt2")
    args = parser.parse_args()
    lengths_of = {name: token_counts(texts, args.tokenizer) for name, texts in corpora().items()}
    with set_default_backend(args.backend):
        report_waste(lengths_of)
        report_times(lengths_of["docstrings of the library"], args.repeats)
    report_long_rows(args.repeats)


if __name__ == "__main__":
    main()
