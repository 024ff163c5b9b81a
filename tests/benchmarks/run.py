"""Time this library, PyTorch's tensordict (the peer) and `torch.nested` and plain loops.

Each library has its own process, with one thread if it runs on the CPU. They take turns, and the
least time counts. On JAX the loop is eager `jax.tree.map` where that applies. On JAX and on a
GPU, each call's result is awaited.
A ratio is the other's time over ours, so above 1 we are faster.
"""

import argparse
import json
import math
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from frameworks import FRAMEWORKS, FRAMEWORKS_ON
from workloads import WORKLOADS

Ask = Callable[..., Any]
Contenders = dict[str, tuple[Ask, str]]
"""For each column of the table, a worker and the way that it should time."""
Ratios = dict[str, dict[str, float]]

COLUMNS = {
    "ours": "this library",
    "peer": "PyTorch's tensordict, making the same call",
    "loop": "hand-written code over flat dicts and lists, which checks next to nothing",
    "optree": "optree.tree_map over a flat dict",
    "pytree": "torch.utils._pytree.tree_map over a flat dict",
    "Batch": "tianshou's Batch, making the same call",
    "jagged": "torch.nested, jagged layout; it lacks row indexing, so slices of it are repacked",
    "list": "a Python list of arrays; building copies each, and indexing copies none",
}
GROUPS_ON = {
    "cpu": ["core", "batching", "nested", "storage", "loop"],
    "cuda": ["core", "batching", "nested", "transfer", "loop"],
}
TURN_SECONDS = 0.01
# A shared machine has slow spells that outlast all the turns of one workload. So each group is
# gone through several times.
PASSES = 4
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}
# glibc returns large blocks to the system or not, by a process's history. The page faults that
# follow can take several times as long as the work.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


@contextmanager
def start_worker(python: str, framework: str, device: str) -> Iterator[Ask]:
    """Start a worker, and give a function that calls one of its methods."""
    command = [python, str(Path(__file__).with_name("worker.py")), framework, device]
    pipe, env = subprocess.PIPE, os.environ | KEEP_MEMORY
    if device == "cpu":
        env |= ONE_THREAD
    if python != sys.executable:
        env.pop("PYTHONPATH", None)  # It might lead the peer's Python to this library.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env) as process:

        def ask(*request: Any) -> Any:
            print(json.dumps(request), file=process.stdin, flush=True)
            answer = process.stdout.readline()
            if not answer:
                sys.exit(f"The {framework} worker in {python} failed on {request}.")
            return json.loads(answer)

        yield ask


def measure(name: str, contenders: Contenders, rounds: int) -> dict[str, float]:
    """Check that the contenders agree on a workload, and return the least seconds of each."""
    ways = {ask: ask("prepare", name) for ask in {ask for ask, _ in contenders.values()}}
    contenders = {who: (ask, way) for who, (ask, way) in contenders.items() if way in ways[ask]}
    results = {who: ask("result", way) for who, (ask, way) in contenders.items()}
    for who, result in results.items():
        if different := sorted({path for path, _ in result.items() ^ results["ours"].items()}):
            sys.exit(f"In {name}, the {who}'s result differs from ours at {different}.")

    numbers = dict.fromkeys(contenders, 1)
    for who, (ask, way) in contenders.items():
        while (seconds := ask("time", way, numbers[who])) * numbers[who] < TURN_SECONDS / 2:
            numbers[who] = math.ceil(TURN_SECONDS / seconds)
    least = dict.fromkeys(contenders, math.inf)
    for _ in range(rounds):
        for who, (ask, way) in contenders.items():
            least[who] = min(least[who], ask("time", way, numbers[who]))
    return least


def format_ratio(ratio: float) -> str:
    """Return a ratio with enough digits that a small one does not read as zero."""
    return f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.4f}"


def print_row(label: str, cells: list[str]) -> None:
    """Print one line of the table."""
    print(f"{label:<34}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def print_table(names: list[str], contenders: Contenders, rounds: int, mean_of_all: bool) -> Ratios:
    """Measure the workloads of one group, and print a row for each and the geometric means.

    Returns:
        For each other contender, its ratio in each workload that counts towards the mean.
    """
    counted: Ratios = {who: {} for who in contenders if who != "ours"}
    print_row("", ["ours us"] + [f"{who}/ours" for who in counted])
    passes = [[measure(name, contenders, rounds) for name in names] for _ in range(PASSES)]
    for name, turns in zip(names, zip(*passes)):
        seconds = {who: min(least[who] for least in turns) for who in turns[0]}
        ratios = {who: seconds[who] / seconds["ours"] for who in counted if who in seconds}
        cells = [format_ratio(ratios[who]) if who in ratios else "" for who in counted]
        is_counted = mean_of_all or WORKLOADS[name].on_arrays
        print_row(name if is_counted else f"{name} *", [f"{seconds['ours'] * 1e6:,.2f}", *cells])
        for who, ratio in ratios.items() if is_counted else ():
            counted[who][name] = ratio
    means = [format_ratio(geometric_mean(row.values())) if row else "" for row in counted.values()]
    print_row(f"{WORKLOADS[names[0]].group}: geometric mean", ["", *means])
    if not mean_of_all and not all(WORKLOADS[name].on_arrays for name in names):
        print("* Not an array operation, so left out of the mean.")
    print()
    return counted


def choose_contenders(group: str, framework: str, ours: Ask, peer: Ask | None) -> Contenders:
    """Return the columns of a group's table. `COLUMNS` describes them."""
    contenders = {"ours": (ours, "container")}
    if group == "nested":
        if framework == "torch":
            contenders["jagged"] = (ours, "jagged")
        return contenders | {"list": (ours, "loop")}
    if peer is not None:
        contenders["peer"] = (peer, "container")
    contenders["loop"] = (ours, "loop")
    if peer is not None and group == "core":
        contenders |= {who: (peer, who) for who in ("optree", "pytree", "Batch")}
    return contenders


def run(
    framework: str, device: str, names: list[str], peer_python: str | None, rounds: int
) -> Ratios:
    """Print the tables of one framework, and return the ratios for a chart."""
    panels: Ratios = {}
    with ExitStack() as stack:
        ours, peer = stack.enter_context(start_worker(sys.executable, framework, device)), None
        title = f"{framework} {ours('describe')['framework']} on {device}"
        if framework == "torch" and peer_python is not None:
            peer = stack.enter_context(start_worker(peer_python, framework, device))
            about = peer("describe")
            if about["is_ours"]:
                sys.exit(f"{peer_python} imports this library. Give it PyTorch's tensordict.")
            title += f", against tensordict {about['tensordict']} on torch {about['framework']}"
        print(title)
        for group, members in groupby(names, lambda name: WORKLOADS[name].group):
            contenders = choose_contenders(group, framework, ours, peer)
            ratios = print_table(list(members), contenders, rounds, framework == "torch")
            who = "peer" if peer is not None else "loop"
            if who in ratios and (who == "peer" or group == "core"):
                panels.setdefault(f"{framework}, against the {who}", {}).update(ratios[who])
    return panels


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "filter", nargs="*", help="parts of 'group/workload', such as core or index"
    )
    parser.add_argument("--backend", action="append", choices=FRAMEWORKS, help="may be repeated")
    parser.add_argument("--device", choices=GROUPS_ON, default="cpu")
    parser.add_argument("--peer-python", metavar="PATH", help="a Python with the peer installed")
    parser.add_argument("--rounds", type=int, default=10, help="turns in each pass (default: 10)")
    parser.add_argument("--chart", metavar="PATH", help="draw the ratios in an SVG or PNG file")
    args = parser.parse_args()

    groups, frameworks = GROUPS_ON[args.device], FRAMEWORKS_ON[args.device]
    known = [name for group in groups for name in WORKLOADS if WORKLOADS[name].group == group]
    names = [name for name in known if any(part in name for part in args.filter or [""])]
    if not names:
        parser.error(f"no workload matches {args.filter}. There are: {', '.join(known)}")
    if not set(args.backend or ()) <= set(frameworks):
        parser.error(f"the backends on {args.device} are {', '.join(frameworks)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.peer_python and not shutil.which(args.peer_python):
        parser.error(f"--peer-python {args.peer_python} is not a program")

    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}.")
    turns = PASSES * args.rounds
    print(f"'ours us' is the microseconds that a call takes, the least of {turns} turns.")
    print("'X/ours' is X's time over ours. Above 1, ours is faster. X is one of:")
    for who, meaning in COLUMNS.items():
        print(f"  {who:<8}{meaning}")
    print()
    panels: Ratios = {}
    for framework in args.backend or filter(find_spec, frameworks):
        panels |= run(framework, args.device, names, args.peer_python, args.rounds)
    if args.chart:
        import chart

        chart.draw(panels, args.chart)


if __name__ == "__main__":
    main()
