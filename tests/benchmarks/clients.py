"""Time TorchRL's collector, replay buffer and PPO step on this library and on the peer.

Each library has its own process, with one thread. They take turns, and the least time counts.
A ratio is the peer's time over ours, so above 1 we are faster. `nox -s clients` checks that the
results agree.
"""

import argparse
import cProfile
import functools
import math
import os
import pstats
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from measure import KEEP_MEMORY, ONE_THREAD, show_progress

CLIENT_TESTS = Path(__file__).parents[1] / "clients"
TURN_SECONDS = 0.05


def workloads() -> dict:
    """Return the functions that make each workload's call. Only a worker can import them."""
    sys.path.append(str(CLIENT_TESTS))
    from programs.torchrl_workloads import WORKLOADS

    return WORKLOADS


def serve() -> None:
    """Print the names of the workloads. Then, for each name that is read, print a call's time."""
    answers, sys.stdout = sys.stdout, sys.stderr  # TorchRL logs to the standard output.
    makers = workloads()
    print(*makers, file=answers, flush=True)

    @functools.cache
    def prepared(name: str):
        call = makers[name]()
        for _ in range(3):  # The first calls allocate storage and fill caches.
            call()
        return call

    for line in sys.stdin:
        call, calls = prepared(line.strip()), 0
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < TURN_SECONDS:
            call()
            calls += 1
        print(elapsed / calls, file=answers, flush=True)


def profile(name: str) -> None:
    """Print where a workload spends its time in this process."""
    call = workloads()[name]()
    call()
    with cProfile.Profile() as profiler:
        deadline = time.perf_counter() + 3
        while time.perf_counter() < deadline:
            call()
    pstats.Stats(profiler).sort_stats("cumulative").print_stats(70)


def start_worker(python: str, paths: list[str], folder: str) -> subprocess.Popen:
    """Start a process that serves times."""
    env = os.environ | ONE_THREAD | KEEP_MEMORY
    env |= {"PYTHONPATH": os.pathsep.join(paths), "RL_LOGGING_LEVEL": "WARNING"}
    pipe, command = subprocess.PIPE, [python, str(Path(__file__).absolute()), "--serve"]
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env, cwd=folder)


def read_answer(who: str, worker: subprocess.Popen) -> str:
    """Return a worker's next line."""
    return worker.stdout.readline() or sys.exit(f"The worker for {who} failed.")


def time_in_turns(workers: dict, names: list[str], rounds: int) -> dict:
    """Return the times of each turn, by workload and then by worker."""
    times = {name: {who: [] for who in workers} for name in names}
    for finished in range(rounds):
        show_progress(f"Round {finished + 1} of {rounds}")
        order = list(workers) if finished % 2 else list(workers)[::-1]
        for name in names:
            for who in order:
                print(name, file=workers[who].stdin, flush=True)
                times[name][who].append(float(read_answer(who, workers[who])))
    show_progress("")
    return times


def print_table(times: dict) -> None:
    """Print the least times and their ratio. The median over the rounds shows how steady it is."""
    print("| Workload | Ours, µs | Peer, µs | Ratio | Median ratio |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name, turns in times.items():
        ours, peer = min(turns["ours"]), min(turns["peer"])
        median = statistics.median(b / a for a, b in zip(turns["ours"], turns["peer"]))
        ratios.append(peer / ours)
        print(
            f"| {name} | {ours * 1e6:,.0f} | {peer * 1e6:,.0f} | {ratios[-1]:.2f} | {median:.2f} |"
        )
    print(f"\nGeometric mean of the ratios: {math.prod(ratios) ** (1 / len(ratios)):.2f}")


def compare(args: argparse.Namespace) -> None:
    """Time the chosen workloads on both libraries."""
    torchrl = [str(args.torchrl.absolute())]
    inherited = list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        workers = {
            "ours": stack.enter_context(start_worker(sys.executable, torchrl + inherited, folder)),
            "peer": stack.enter_context(start_worker(args.peer_python, torchrl, folder)),
        }
        known, _ = (read_answer(who, worker).split() for who, worker in workers.items())
        names = [name for name in known if args.filter in name]
        if not names:
            sys.exit(f"No workload has {args.filter!r} in its name. There are {', '.join(known)}.")
        print_table(time_in_turns(workers, names, args.rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="Part of the workloads' names.")
    parser.add_argument("--peer-python", help="A Python with PyTorch's tensordict.")
    parser.add_argument("--torchrl", type=Path, help="The folder that TorchRL is installed in.")
    parser.add_argument("--rounds", type=int, default=30, help="The turns that each library gets.")
    parser.add_argument("--profile", metavar="WORKLOAD", help="Profile one, on this library only.")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve()
    elif args.torchrl is None or not (args.profile or args.peer_python):
        parser.error("Pass --torchrl and --peer-python, or run nox -s clients_bench.")
    elif args.profile:
        sys.path.append(str(args.torchrl))
        profile(args.profile)
    else:
        compare(args)


if __name__ == "__main__":
    main()
