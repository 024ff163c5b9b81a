"""Measure what `run.py` cannot: importing, compiling, growth with size, and peak memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import JAX_ON_CPU, ONE_THREAD

FRAMEWORKS = ["numpy", "torch", "jax"]
CACHE = tempfile.TemporaryDirectory()


def probe(python: str, *arguments: str) -> Any:
    """Run one function of `probes.py` in a new process, with bytecode cached as by an install."""
    env = (
        os.environ
        | ONE_THREAD
        | JAX_ON_CPU
        | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": CACHE.name}
    )
    if python != sys.executable:
        env.pop("PYTHONPATH", None)
    command = [python, str(Path(__file__).with_name("probes.py")), *arguments]
    return json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)


def in_turns(pythons: dict[str, str], name: str, rounds: int) -> str:
    """Return the least seconds that a probe gives in each library."""
    turns = [{who: probe(python, name) for who, python in pythons.items()} for _ in range(rounds)]
    return ", ".join(f"{who} {min(turn[who] for turn in turns) * 1e3:,.0f} ms" for who in pythons)


def main() -> None:
    """Print the measurements."""
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["import", "compile", "growth", "memory"]
    parser.add_argument("parts", nargs="*", help=f"some of {parts}")
    parser.add_argument("--peer-python", metavar="PATH", help="a Python with the peer installed")
    args = parser.parse_args()
    ours, chosen = sys.executable, args.parts or parts
    pythons = {"ours": ours} | ({"peer": args.peer_python} if args.peer_python else {})

    if "import" in chosen:
        print("import tensordict, after numpy:", in_turns(pythons, "import_time", 6))
    if "compile" in chosen:
        times = probe(ours, "jit_call")
        for result, twin in (("td", "dict"), ("array", "array")):
            td, plain = times[f"td, {result}"], times[f"dict, {twin}"]
            print(f"jit call that returns a {result}: {td * 1e6:.1f} us, {td / plain:.2f} of dicts")
        print("torch.compile, tracing:", in_turns(pythons, "torch_trace", 3))
        for who, python in pythons.items():
            td, plain = probe(python, "torch_compiled").values()
            print(f"torch.compile, a call, {who}: {td * 1e6:.1f} us, {td / plain:.2f} of dicts")
    for framework in FRAMEWORKS[:2] if "growth" in chosen else ():
        for name, (one, ten, hundred) in probe(ours, "growth", framework).items():
            print(f"{framework}, 10 and 100 times the {name}: {ten / one:.1f}, {hundred / one:.0f}")
    for framework in FRAMEWORKS if "memory" in chosen else ():
        jobs = ["stack", "cat", "pad_sequence", "pack", "save"]
        peaks = [f"{job} {probe(ours, 'peak', framework, job):.2f}" for job in jobs]
        print(f"{framework}, peak memory over the 1 GB of output:", ", ".join(peaks))


if __name__ == "__main__":
    main()
