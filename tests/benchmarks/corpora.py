"""Time a store of text and ragged rows at two sizes, beside pyarrow's mapped IPC file."""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tensordict import TensorDict, append_memmap, from_arrow, load_memmap

SAMPLE = 256
LINE = "A line of plain words, with a comma in it, as long as a sentence."
TEXTS: dict[str, Callable[[int], str]] = {
    "10 bytes": lambda row: f"row {row}",
    "60 bytes": lambda row: f"{row}: {LINE[: 35 + row % 30]}",
    "200 bytes": lambda row: f"{row}: {' '.join([LINE] * (1 + row % 5))}",
    "1 kB of lines": lambda row: "\n".join([str(row), *[LINE] * (7 + row % 17)]),
}


def table(count: int, text: Callable[[int], str]) -> pa.Table:
    """Return rows with a number, a string and up to 16 tokens."""
    offsets = np.append(0, np.cumsum(np.random.default_rng(0).integers(1, 17, count)))
    tokens = pa.LargeListArray.from_arrays(offsets, np.arange(offsets[-1], dtype=np.int32))
    strings = pa.array(map(text, range(count)), pa.large_string())
    return pa.table({"id": np.arange(count), "text": strings, "tokens": tokens})


def write(folder: Path, rows: pa.Table) -> None:
    """Write the same rows as a store of each layout, and as an IPC file."""
    td = from_arrow(rows, backend="numpy")
    td.save(folder / "json")
    td.select("text").memmap(folder / "log", text_layout="log")
    with pa.ipc.new_file(str(folder / "arrow"), rows.schema) as writer:
        writer.write_table(rows)


def open_arrow(folder: Path) -> pa.Table:
    """Map the IPC file."""
    return pa.ipc.open_file(pa.memory_map(str(folder / "arrow"))).read_all()


def private_memory() -> int:
    """Return the bytes that this process has in memory, apart from mapped files."""
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024


def memory_of_opening(folder: Path) -> int:
    """Return what opening the store adds to a new process, with the modules that it imports."""
    before = private_memory()
    disk = load_memmap(folder / "json")
    assert disk["text"][-1]
    return private_memory() - before


def medians(jobs: list[Callable[[], Any]], calls: int) -> list[float]:
    """Time some jobs in turns, after as many calls again that bring their files into memory."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(20):
        for job, own in zip(jobs, times):
            for _ in range(-(-calls // 10)):
                start = time.perf_counter()
                job()
                own.append(time.perf_counter() - start)
    return [statistics.median(own[len(own) // 2 :]) for own in times]


def jobs_on(folder: Path, extra: TensorDict) -> dict[str, tuple[Callable[[], Any], int]]:
    """Return each job, and how often to time it."""
    rng, arrow = np.random.default_rng(0), open_arrow(folder)
    disk, log = load_memmap(folder / "json"), load_memmap(folder / "log")
    text, tokens, count = disk.select("text"), disk.select("tokens"), len(disk)

    def rows() -> Any:
        return rng.integers(count, size=SAMPLE)

    def write_row(store: TensorDict) -> None:
        store.set_at_("text", str(rng.random()), int(rng.integers(count)))

    return {
        "open": (lambda: load_memmap(folder / "json"), 100),
        "open, pyarrow": (lambda: open_arrow(folder), 100),
        "read one string": (lambda: disk["text"][int(rng.integers(count))], 2000),
        "sample strings": (lambda: text[rows()]["text"], 2000),
        "sample strings, pyarrow": (lambda: arrow["text"].take(rows()).to_pylist(), 2000),
        "the same, left in Arrow's form": (lambda: arrow["text"].take(rows()), 2000),
        "sample ragged rows": (lambda: tokens[rows()]["tokens"], 2000),
        "sample ragged rows, pyarrow": (lambda: arrow["tokens"].take(rows()), 2000),
        "append 10 rows": (lambda: append_memmap(folder / "json", extra), 20),
        "write one string, log": (lambda: write_row(log), 200),
        "write one string, json": (lambda: write_row(disk), 1),
    }


def growth(root: Path, sizes: list[int]) -> None:
    """Print each job's time at two sizes of the store."""
    folders = [root / str(size) for size in sizes]
    for folder, size in zip(folders, sizes):
        write(folder, table(size, TEXTS["60 bytes"]))
    extra = from_arrow(table(10, TEXTS["60 bytes"]), backend="numpy")
    jobs = [jobs_on(folder, extra) for folder in folders]
    print(f"{'rows':32}{sizes[0]:>13,}{sizes[1]:>13,}   ratio")
    for name, (_, calls) in jobs[0].items():
        small, large = medians([own[name][0] for own in jobs], calls)
        print(f"{name:32}{small * 1e6:10,.0f} us{large * 1e6:10,.0f} us{large / small:8.2f}")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        small, large = pool.map(memory_of_opening, folders)
    print(f"{'memory that opening adds':32}{small / 1e6:10.1f} MB{large / 1e6:10.1f} MB")


def lengths(root: Path, count: int) -> None:
    """Print the time of sampling strings of several lengths, over pyarrow's."""
    for name, text in TEXTS.items():
        write(root / name, table(count, text))
        jobs = jobs_on(root / name, TensorDict())
        ours, theirs = medians([jobs[f"sample strings{who}"][0] for who in ("", ", pyarrow")], 2000)
        print(
            f"sample strings of {name}: {ours * 1e6:,.0f} us, {ours / theirs:.2f} times pyarrow's"
        )


def main() -> None:
    """Print the measurements. They need Linux, and 3 GB in the temporary directory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="the smaller size")
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        growth(Path(folder), [rows, 10 * rows])
    with tempfile.TemporaryDirectory() as folder:
        lengths(Path(folder), rows)


if __name__ == "__main__":
    main()
