"""Time `torch.distributed` transfers in this library and in PyTorch's tensordict (the peer).

Each library runs on its own two gloo processes on loopback, with one thread each. The pairs take
short turns on each case, and the least time counts. A ratio is the peer's time over ours, so above
1 we are faster. The peer has no fused containers, so ours meet its consolidated ones.
"""

import argparse
import json
import math
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
import ranks

ROWS = 64


def flat(count, width):
    """Describe entries of one size, each as its key, its dtype and the length of a row."""
    return [(f"k{n}", "float32", width) for n in range(count)]


CONTAINERS = {
    "1 x 1 kB": flat(1, 4),
    "16 x 1 kB": flat(16, 4),
    "256 x 1 kB": flat(256, 4),
    "64 x 64 kB": flat(64, 256),
    "8 x 4 MB": flat(8, 2**14),
    "mixed": [
        ((f"group {n % 4}", f"k{n}"), ("float32", "int64", "uint8")[n % 3], 8 ** (n % 5) + 1)
        for n in range(24)
    ],
}

TURN_SECONDS = 0.005
TIMEOUT = timedelta(seconds=60)


def calls_for(rank, entries):
    """Return what makes each call to time. A call gives the container to check on rank 1."""
    import torch
    from torch.distributed import ReduceOp

    import tensordict
    from tensordict import TensorDict

    def plain():
        td = TensorDict(batch_size=[ROWS])
        for number, (key, dtype, width) in enumerate(entries):
            td[key] = torch.full((ROWS, width), number % 100 + rank, dtype=getattr(torch, dtype))
        return td

    def consolidated():
        return plain().consolidate(metadata=True)

    def with_string():
        return plain().set("task", "stand").consolidate(metadata=True)

    def fused():
        return tensordict.fuse(plain()) if hasattr(tensordict, "fuse") else consolidated()

    def on(make, call):
        td = make()
        return lambda: call(td)

    def send(td, **options):
        td.recv(0, **options) if rank else td.send(1, **options)
        return td

    def send_whole(td):
        return send(td, consolidated=True)

    def isend(td):
        td.irecv(0) if rank else td.isend(1)
        return td

    def isend_early(td):
        for work in td.irecv(0, return_premature=True) if rank else td.isend(1, return_early=True):
            work.wait()
        return td

    def init_remote(td):
        return TensorDict.from_remote_init(0) if rank else td.init_remote(1)

    def all_reduce(td, **options):
        td.all_reduce(ReduceOp.MIN, **options)
        return td

    cases = {
        "send": (plain, send),
        "isend": (plain, isend),
        "isend, returning early": (plain, isend_early),
        "send, consolidated": (consolidated, send_whole),
        "send, consolidated, a string": (with_string, send_whole),
        "send, fused": (fused, send_whole),
        "init_remote": (plain, init_remote),
        "init_remote, consolidated": (consolidated, init_remote),
        "init_remote, fused": (fused, init_remote),
        "broadcast": (plain, lambda td: td.broadcast(0)),
        "broadcast, consolidated": (consolidated, lambda td: td.broadcast(0)),
        "broadcast, fused": (fused, lambda td: td.broadcast(0)),
        "all_gather": (plain, lambda td: td.all_gather()[0]),
        "scatter": (plain, lambda td: td.scatter(0, [td, td]) if rank == 0 else td.scatter(0)),
        "gather_and_stack": (
            lambda: plain().unsqueeze(0).clone() if rank else plain(),
            lambda td: td.gather_and_stack(1),
        ),
        "all_reduce": (plain, all_reduce),
        "all_reduce, fused": (fused, all_reduce),
        "all_reduce, 1 MB buckets": (plain, lambda td: all_reduce(td, bucket_bytes=2**20)),
        "reduce": (plain, lambda td: (td.reduce(1, ReduceOp.MIN), td)[1]),
    }
    return {name: lambda case=case: on(*case) for name, case in cases.items()}


def work(rank, folder, pair, pairs, rounds, only):
    """Be one rank of a pair, and report the least seconds that each call takes."""
    import torch
    import torch.distributed as dist

    import tensordict

    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=TIMEOUT)
    store = dist.FileStore(str(folder.parent / "store"), 2 * pairs)
    everyone = dist.ProcessGroupGloo(store, 2 * pair + rank, 2 * pairs, TIMEOUT)

    def seconds(call, number):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(number):
            call()
        slowest = torch.tensor((time.perf_counter() - start) / number)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        return slowest.item()

    def least_seconds(call):
        least = seconds(call, 3)
        for turn in range(rounds * pairs):
            everyone.barrier().wait()
            if turn % pairs == pair:
                least = min(least, seconds(call, max(math.ceil(TURN_SECONDS / least), 2)))
        everyone.barrier().wait()
        return least

    report = {"is_ours": hasattr(tensordict, "set_default_backend")}
    for label, entries in CONTAINERS.items():
        for name, make in calls_for(rank, entries).items():
            if not re.search(only, f"{name}: {label}"):
                continue
            call = make()
            result = call()
            if rank and any((result[e[0]] != n % 100).any() for n, e in enumerate(entries)):
                sys.exit(f"{name} gave a wrong result.")
            report[f"{name}: {label}"] = least_seconds(call)
    (folder / f"{rank}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


def times_of(python, folder, pair, *args):
    """Return the times from one pair of processes. Ours is pair 0."""
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    env |= {"PYTHONPATH": ""} if pair else {}
    folder.mkdir()
    results = ranks.run_ranks(
        Path(__file__).resolve(), 2, folder, pair, *args, python=python, **env
    )
    if not all(report for report, _ in results):
        sys.exit("\n".join(output for _, output in results))
    if results[0][0].pop("is_ours") != (pair == 0):
        sys.exit(f"{python} imports the wrong tensordict.")
    return results[0][0]


def main():
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", metavar="PATH", help="a Python with the peer installed")
    parser.add_argument("--rounds", type=int, default=30, help="turns for each (default: 30)")
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows to time")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    pythons = {"ours": sys.executable}
    if args.peer_python:
        pythons["peer"] = os.path.abspath(args.peer_python)
    ranks.SECONDS *= args.rounds
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as threads:
        how = (len(pythons), args.rounds, args.only)
        runs = {
            who: threads.submit(times_of, python, Path(folder, who), pair, *how)
            for pair, (who, python) in enumerate(pythons.items())
        }
        least = {who: run.result() for who, run in runs.items()}

    titles = [f"{who} us" for who in least] + ["peer/ours"] * ("peer" in least)
    print(f"{'call: entries':<44}" + "".join(f"{title:>12}" for title in titles))
    for name, ours in least["ours"].items():
        cells = [f"{times[name] * 1e6:,.0f}" for times in least.values()]
        cells += [f"{least['peer'][name] / ours:.2f}"] if "peer" in least else []
        print(f"{name:<44}" + "".join(f"{cell:>12}" for cell in cells))


if __name__ == "__main__":
    if sys.argv[1:2] in (["0"], ["1"]):
        work(int(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:6]), sys.argv[6])
    else:
        main()
