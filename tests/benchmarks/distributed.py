"""Time `torch.distributed` transfers in this library and in PyTorch's tensordict (the peer).

Each library runs on its own two gloo processes on loopback, with one thread each. They take
turns, and the least time counts. A ratio is the peer's time over ours, so above 1 we are faster.
"""

import argparse
import json
import math
import os
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from ranks import run_ranks

SIZES = {"16 x 1 kB": (16, 256), "256 x 1 kB": (256, 256), "8 x 4 MB": (8, 2**20)}
"""The number of entries, and the number of floats in each."""

TURN_SECONDS = 0.1


def calls_for(rank, count, size):
    """Return the calls to time. Each gives the container to compare on rank 1."""
    import torch
    from torch.distributed import ReduceOp

    from tensordict import TensorDict

    def make():
        return TensorDict({f"k{n}": torch.full((size,), n + rank + 0.0) for n in range(count)})

    def in_place(call, td=None):
        td = make() if td is None else td
        return lambda: (call(td), td)[1]

    td, rows = make(), make().unsqueeze(0).clone()
    packed = td.broadcast(0)
    return {
        "send": in_place(lambda x: x.recv(0) if rank else x.send(1)),
        "isend": in_place(lambda x: x.irecv(0) if rank else x.isend(1)),
        "send, consolidated": in_place(
            lambda x: x.recv(0, consolidated=True) if rank else x.send(1, consolidated=True), packed
        ),
        "init_remote": lambda: TensorDict.from_remote_init(0) if rank else td.init_remote(1),
        "broadcast": lambda: td.broadcast(0),
        "all_gather": lambda: td.all_gather()[0],
        "scatter": lambda: td.scatter(0, [td, td]),
        "gather_and_stack": lambda: (rows if rank else td).gather_and_stack(1),
        "all_reduce": in_place(lambda x: x.all_reduce(ReduceOp.MIN)),
        "all_reduce, 1 MB buckets": in_place(
            lambda x: x.all_reduce(ReduceOp.MIN, bucket_bytes=2**20)
        ),
        "reduce": in_place(lambda x: x.reduce(1, ReduceOp.MIN)),
    }


def work(rank, folder):
    """Be one rank, and report the seconds that each call takes."""
    import torch
    import torch.distributed as dist

    import tensordict

    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(0, 60))

    def seconds(call, number):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(number):
            call()
        slowest = torch.tensor((time.perf_counter() - start) / number)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        return slowest.item()

    report = {"is_ours": hasattr(tensordict, "set_default_backend")}
    for label, (count, size) in SIZES.items():
        for name, call in calls_for(rank, count, size).items():
            result = call()
            if rank and not all((result[f"k{n}"] == n).all() for n in range(count)):
                sys.exit(f"{name} gave a wrong result.")
            report[f"{name}: {label}"] = seconds(call, math.ceil(TURN_SECONDS / seconds(call, 1)))
    (folder / f"{rank}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


def turn(python, is_ours):
    """Return the times from one pair of processes."""
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    env |= {} if is_ours else {"PYTHONPATH": ""}
    with tempfile.TemporaryDirectory() as folder:
        results = run_ranks(Path(__file__).resolve(), 2, Path(folder), python=python, **env)
    if not all(report for report, _ in results):
        sys.exit("\n".join(output for _, output in results))
    if results[0][0].pop("is_ours") != is_ours:
        sys.exit(f"{python} imports the wrong tensordict.")
    return results[0][0]


def main():
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", metavar="PATH", help="a Python with the peer installed")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each (default: 3)")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    pythons = {"ours": sys.executable}
    if args.peer_python:
        pythons["peer"] = os.path.abspath(args.peer_python)
    least = {who: {} for who in pythons}
    for _ in range(args.rounds):
        for who, python in pythons.items():
            for name, seconds in turn(python, who == "ours").items():
                least[who][name] = min(seconds, least[who].get(name, math.inf))

    titles = [f"{who} us" for who in least] + ["peer/ours"] * ("peer" in least)
    print(f"{'call: entries':<40}" + "".join(f"{title:>12}" for title in titles))
    for name, ours in least["ours"].items():
        cells = [f"{times[name] * 1e6:,.0f}" for times in least.values()]
        cells += [f"{least['peer'][name] / ours:.2f}"] if "peer" in least else []
        print(f"{name:<40}" + "".join(f"{cell:>12}" for cell in cells))


if __name__ == "__main__":
    if sys.argv[1:2] in (["0"], ["1"]):
        work(int(sys.argv[1]), Path(sys.argv[2]))
    else:
        main()
