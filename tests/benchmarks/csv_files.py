"""The time and peak memory of `from_csv`, as multiples of those of `pandas.read_csv`.

    python tests/benchmarks/csv_files.py [--rows 1000000] [--repeats 3] [FILE ...]

Each read runs in a new process, and the best of the repeats counts. pandas may use several threads,
so there is the CPU time beside the elapsed time. Memory is the peak resident size, as Linux
reports it: that of the whole process, and what the read adds to the imports.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

PROGRAM = """
import io, json, re, sys, time
from {module} import {function} as read

def peak():
    with open("/proc/self/status") as status:
        return int(re.search(r"VmHWM:\\s*(\\d+)", status.read())[1]) / 1024

read(io.StringIO("a,b\\n1,x"))
before, start, cpu = peak(), time.perf_counter(), time.process_time()
table = read(sys.argv[1])
times = [time.perf_counter() - start, time.process_time() - cpu]
print(json.dumps([*times, peak(), peak() - before]))
"""
RNG = np.random.default_rng(0)
WORDS = np.array(["the", "robot", "picks", "up", "a", "red", "block,", "and", "waits"], object)


def ints(rows):
    return RNG.integers(-(10**6), 10**6, rows)


def floats(rows):
    return RNG.normal(size=rows)


def short_floats(rows):
    return floats(rows).round(4)


def bools(rows):
    return RNG.random(rows) < 0.5


def labels(rows):
    return RNG.choice(["train", "valid", "test"], rows)


def ids(rows):
    return [f"user{number}" for number in RNG.permutation(rows)]


def long_text(rows):
    return [" ".join(words) for words in RNG.choice(WORDS, (rows, 40))]


def quoted(rows):
    return [f'"{a}" said {b},\nline {n}' for n, (a, b) in enumerate(RNG.choice(WORDS, (rows, 2)))]


def dates(rows):
    return pd.to_datetime(RNG.integers(0, 2 * 10**9, rows), unit="s")


def with_gaps(make):
    return lambda rows: pd.Series(make(rows), dtype=object).mask(RNG.random(rows) < 0.1)


MIXED = [ints, floats, short_floats, bools, labels, ids]
FILES = {
    "mixed.csv": MIXED,
    "mixed.csv.gz": MIXED,
    "ints.csv": [ints] * 5,
    "short_floats.csv": [short_floats] * 5,
    "floats.csv": [floats] * 5,
    "bools.csv": [bools] * 5,
    "labels.csv": [labels] * 5,
    "ids.csv": [ints, ids],
    "long_text.csv": [ints, long_text],
    "quoted.csv": [ints, quoted],
    "missing.csv": [with_gaps(make) for make in MIXED],
    "dates.csv": [ints, dates],
    "wide.csv": MIXED * 100,
}


def write(path, rows):
    """Write a file as pandas does. A wide one has fewer rows, and as many cells as a mixed one."""
    columns = FILES[path.name]
    rows = min(rows, rows * len(MIXED) // len(columns))
    frame = pd.DataFrame({f"c{place}": make(rows) for place, make in enumerate(columns)})
    frame.to_csv(path, index=False)


def measure(module, function, path):
    """Return the elapsed and CPU seconds, the peak MiB and the added MiB of one read."""
    command = [sys.executable, "-c", PROGRAM.format(module=module, function=function), path]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def report(path, repeats):
    runs = [
        [measure("tensordict", "from_csv", path), measure("pandas", "read_csv", path)]
        for _ in range(repeats)
    ]
    ours, theirs = np.min(runs, axis=0)
    ratios = ours / np.maximum(theirs, 1e-6)
    elapsed, cpu, peak, added = zip(ours, theirs, ratios)
    print(
        f"{path.name:18}",
        *("{:6.2f} /{:5.2f} s ={:5.1f}x".format(*seconds) for seconds in (elapsed, cpu)),
        *("{:7.0f} /{:4.0f} MiB ={:4.1f}x".format(*memory) for memory in (peak, added)),
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", metavar="FILE", help=f"any of {', '.join(FILES)}")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"from_csv / pandas {pd.__version__}: elapsed, CPU time, peak memory, added memory")
    for name in options.files or FILES:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, name), options.rows)
            report(Path(folder, name), options.repeats)


if __name__ == "__main__":
    main()
