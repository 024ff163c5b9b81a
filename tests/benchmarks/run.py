"""Time this library, PyTorch's tensordict (the peer), `torch.nested` and plain loops.

Each library has its own process. They take turns, and the least time counts. On the CPU, torch and
NumPy have one thread. JAX has its default settings, and its loop is eager `jax.tree.map` where
that applies. On JAX and on a GPU, each call's result is awaited.
A ratio is the other's time over ours, so above 1 we are faster.

The api group times every public name that both libraries have, on torch. Without a peer it runs
only on request. The run fails if a name has no workload, or if a result differs for no known
reason. A missed target does not fail it.
"""

import argparse
import json
import platform
import shutil
import sys
from contextlib import ExitStack
from dataclasses import asdict
from fnmatch import fnmatchcase
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import report
from frameworks import FRAMEWORKS, FRAMEWORKS_ON
from measure import Ask, Contenders, Measurement, measure, measure_memory, start_worker
from workloads import WORKLOADS
from workloads.api import API_WORKLOADS, CONTAINERS, FAMILIES, without_a_case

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
    "cpu": ["api", "core", "fused", "batching", "nested", "storage", "loop"],
    "cuda": ["core", "fused", "batching", "nested", "transfer", "loop"],
}
PEER_API = Path(__file__).parents[1] / "api/peer_api.txt"


def group_of(name: str) -> str:
    """Return the group of a workload."""
    return name.partition("/")[0]


def matches(name: str, pattern: str) -> bool:
    """Return whether a filter selects a workload. The name of a group selects only that group."""
    if any(pattern in groups for groups in GROUPS_ON.values()):
        return group_of(name) == pattern
    return fnmatchcase(name, f"*{pattern}*")


def choose_workloads(args: argparse.Namespace) -> list[str]:
    """Return the names of the workloads to run, by group."""
    groups = list(GROUPS_ON[args.device])
    if "api" in groups and not (args.peer_python or args.filter or args.family or args.all):
        groups.remove("api")  # It is long, and would have nothing to compare with.
    names = []
    for name in [*API_WORKLOADS, *WORKLOADS]:
        if group_of(name) not in groups:
            continue
        if args.filter and not any(matches(name, pattern) for pattern in args.filter):
            continue
        workload = API_WORKLOADS.get(name)
        if args.family and (workload is None or workload.family not in args.family):
            continue
        if workload is None or workload.is_default or args.all or name in args.filter:
            names.append(name)
    return sorted(names, key=lambda name: groups.index(group_of(name)))


def read_peer_names() -> set[str]:
    """Return the peer's recorded names, spelled as by `Worker.public_names`, less operators."""
    prefixes = {"[TensorDict]": "", "[tensordict]": "tensordict."}
    names, section = set(), None
    for line in PEER_API.read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            section = line
        elif line and section in prefixes:
            names.add(prefixes[section] + line.split()[0])
    return names


def check_coverage(ours: Ask, peer: Ask | None) -> None:
    """Exit if a public name of both libraries has no workload."""
    theirs = read_peer_names() if peer is None else set(peer("public_names"))
    if missing := without_a_case(theirs.intersection(ours("public_names"))):
        sys.exit(
            f"These public names have no workload: {', '.join(missing)}. In workloads/api.py, add "
            "a case for each, or give the reason in NOT_TIMED."
        )


def choose_contenders(group: str, framework: str, ours: Ask, peer: Ask | None) -> Contenders:
    """Return the columns of a group's table. `COLUMNS` describes them."""
    contenders = {"ours": (ours, "container")}
    if group == "nested":
        if framework == "torch":
            contenders["jagged"] = (ours, "jagged")
        return contenders | {"list": (ours, "loop")}
    if peer is not None:
        contenders["peer"] = (peer, "container")
    if group != "api":
        contenders["loop"] = (ours, "loop")
    if peer is not None and group == "core":
        contenders |= {who: (peer, who) for who in ("optree", "pytree", "Batch")}
    return contenders


def run(framework: str, names: list[str], args: argparse.Namespace) -> list[Measurement]:
    """Measure workloads on one framework, and print a table for each group."""
    pythons = {"ours": sys.executable}
    if framework == "torch" and args.peer_python:
        pythons["peer"] = args.peer_python
    results = []
    with ExitStack() as stack:
        workers = {
            who: stack.enter_context(start_worker(python, framework, args.device))
            for who, python in pythons.items()
        }
        ours, peer = workers["ours"], workers.get("peer")
        title = f"{framework} {ours('describe')['framework']} on {args.device}"
        if peer is not None:
            about = peer("describe")
            if about["is_ours"]:
                sys.exit(f"{args.peer_python} imports this library. Give it PyTorch's tensordict.")
            title += f", against tensordict {about['tensordict']} on torch {about['framework']}"
        if framework == "torch":
            check_coverage(ours, peer)
        print(title, flush=True)
        for group, members in groupby(names, group_of):
            contenders = choose_contenders(group, framework, ours, peer)
            measured = measure(list(members), contenders, passes=args.passes, rounds=args.rounds)
            large = report.under("api/large", measured)
            if large and sys.platform == "linux":
                measure_memory(large, pythons)
            report.print_table(measured, [who for who in contenders if who != "ours"], framework)
            results += measured
    return results


def draw_chart(results: dict[str, list[Measurement]], path: str) -> None:
    """Draw the ratios against the peer, or else those of the core against the loop."""
    import chart

    panels = {}
    for framework, measurements in results.items():
        drawn = [
            m
            for m in measurements
            if m.name in WORKLOADS and report.counts_in_mean(m.name, framework)
        ]
        if ratios := report.ratios_of(drawn, "peer"):
            panels[f"{framework}, against the peer"] = ratios
        elif ratios := report.ratios_of(report.under("core", drawn), "loop"):
            panels[f"{framework}, against the loop"] = ratios
    if not panels:
        sys.exit("There is nothing to draw. The chart leaves out the api group.")
    chart.draw(panels, path)


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    """Return the options, and the names of the workloads that they select."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("filter", nargs="*", help="parts of names, such as core, api/lazy or 'api/*/add_'")
    add("--family", action="append", choices=FAMILIES, help="of the api group; may be repeated")
    add("--all", action="store_true", help="run every api case on every container, not a sample")
    add("--backend", action="append", choices=FRAMEWORKS, help="may be repeated")
    add("--device", choices=GROUPS_ON, default="cpu")
    add("--peer-python", metavar="PATH", help="a Python with the peer installed")
    add("--passes", type=int, help="times to go through each group (default: 4)")
    add("--rounds", type=int, help="turns in each pass (default: 10)")
    add("--quick", action="store_true", help="default to 2 passes of 2 rounds")
    add("--json", metavar="PATH", type=Path, help="save the measurements")
    add("--chart", metavar="PATH", help="draw the ratios in an SVG or PNG file")
    args = parser.parse_args()
    if args.passes is None:
        args.passes = 2 if args.quick else 4
    if args.rounds is None:
        args.rounds = 2 if args.quick else 10

    names = choose_workloads(args)
    if not names:
        parser.error(
            f"no workload matches {args.filter}. The groups are {', '.join(GROUPS_ON[args.device])}"
            ". With --all, every api case runs on every container."
        )
    if not set(args.backend or ()) <= set(FRAMEWORKS_ON[args.device]):
        parser.error(f"the backends on {args.device} are {', '.join(FRAMEWORKS_ON[args.device])}")
    if args.backend and "torch" not in args.backend and set(names) <= API_WORKLOADS.keys():
        parser.error("the api group runs on torch only")
    if args.rounds < 1 or args.passes < 1:
        parser.error("--rounds and --passes must be at least 1")
    if args.peer_python and not shutil.which(args.peer_python):
        parser.error(f"--peer-python {args.peer_python} is not a program")
    return args, names


def print_legend(names: list[str], turns: int) -> None:
    """Say what the tables hold."""
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}.")
    print(f"'ours us' is the microseconds that a call takes, the least of up to {turns} turns.")
    print("'X/ours' is X's time over ours. Above 1, ours is faster. X is one of:")
    for who, meaning in COLUMNS.items():
        print(f"  {who:<8}{meaning}")
    if not API_WORKLOADS.keys().isdisjoint(names):
        print("'X peak' is the extra memory at the peak of a call, in entries. The containers are:")
        for container, meaning in CONTAINERS.items():
            print(f"  {container:<13}{meaning}")
    print()


def main() -> None:
    """Run the benchmark."""
    args, names = parse_arguments()
    print_legend(names, args.passes * args.rounds)
    results = {}
    for framework in args.backend or filter(find_spec, FRAMEWORKS_ON[args.device]):
        chosen = [name for name in names if framework == "torch" or name in WORKLOADS]
        if chosen:
            results[framework] = run(framework, chosen, args)
    if args.json:
        raw = {framework: list(map(asdict, found)) for framework, found in results.items()}
        args.json.write_text(json.dumps(raw, indent=1), encoding="utf-8")

    failures = [
        f"{framework}, {line}"
        for framework, measurements in results.items()
        for line in report.list_failures(measurements)
    ]
    report.print_list("Only ours raises:", report.list_our_errors(results.get("torch", [])))
    report.print_list("Unexpected results:", failures)
    if args.device == "cpu":
        report.print_summary(results)
    if args.chart:
        draw_chart(results, args.chart)
    if failures:
        sys.exit("Some results were unexpected. They are listed above.")


if __name__ == "__main__":
    main()
