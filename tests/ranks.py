"""Running the checks of a program in real processes, started once for all of them."""

import json
import os
import subprocess
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path

from api.calls import record_calls

SECONDS = 240


def checks_in(program):
    """Return the names of a program's checks, without importing it."""
    lines = Path(program).read_text().splitlines()
    return [line[4:].partition("(")[0] for line in lines if line.startswith("def check_")]


def run_ranks(program, count, folder, *args, python=sys.executable, **env):
    """Start `program RANK FOLDER ARGS` `count` times. Return each one's report and output."""
    with ExitStack() as stack:
        processes = []
        for rank in range(count):
            log = stack.enter_context(open(folder / f"{rank}.log", "w"))
            command = [python, str(program), str(rank), str(folder), *map(str, args)]
            process = subprocess.Popen(
                command, env=os.environ | env, stdout=log, stderr=log, cwd=folder
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
        for process in processes:
            try:
                process.wait(SECONDS)
            except subprocess.TimeoutExpired:
                break
    reports = [folder / f"{rank}.json" for rank in range(count)]
    return [
        (
            json.loads(path.read_text()) if path.exists() else {},
            path.with_suffix(".log").read_text(),
        )
        for path in reports
    ]


def assert_passed(results, names):
    """Fail, with every traceback, unless each rank passed all the named checks."""
    faults = []
    for rank, (report, output) in enumerate(results):
        faults += [f"{name}, rank {rank}:\n{fault}" for name, fault in report.items() if fault]
        if missing := [name for name in names if name not in report]:
            faults.append(f"Rank {rank} did not finish {missing[0]}:\n{output}")
    assert names
    assert not faults, "\n".join(faults)


def run_checks(scope, *args):
    """In a started program, call each `check_*` function and report what it raised."""
    record_calls()
    rank, folder = sys.argv[1:3]
    report = {}
    for name, check in list(scope.items()):
        if name.startswith("check_"):
            try:
                check(*args)
                report[name] = None
            except BaseException:  # pytest.raises fails with one that is no Exception.
                report[name] = traceback.format_exc()
            Path(folder, f"{rank}.json").write_text(json.dumps(report))
