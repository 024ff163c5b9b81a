"""Seeded random programs give the same results here and on the peer, or differ as documented."""

import os
import pickle
import subprocess
from functools import cache
from pathlib import Path

import pytest
from parity.known import RULES
from parity.program import Raised, Recording
from parity.replay import MODULES, replay

# JAX compiles for each new shape, so it runs one program in this many.
JAX_STRIDE = 20
MIGRATION = Path(__file__).parents[2] / "docs" / "migration.md"


@pytest.fixture(scope="module")
def recordings(request, peer_python, tmp_path_factory) -> list[Recording]:
    file = tmp_path_factory.mktemp("parity") / "recordings.pickle"
    count = str(request.config.getoption("--programs"))
    # The path must not lead to this package. The peer iterates over sets of keys.
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONHASHSEED": "0"}
    subprocess.run([peer_python, "-P", "-m", "parity.record", count, file], env=env, check=True)
    return pickle.loads(file.read_bytes())


@pytest.fixture(scope="module")
def replays(recordings):
    """Gives the replays on a backend, which run once."""

    @cache
    def on(backend):
        pytest.importorskip(backend)
        stride = JAX_STRIDE if backend == "jax" else 1
        return [replay(recording, backend) for recording in recordings[::stride]]

    return on


@pytest.mark.parametrize("backend", MODULES)
def test_every_difference_is_known(replays, backend):
    unknown = [
        f"Seed {run.recording.seed}, on {case.td}:\n  {case}"
        for run in replays(backend)
        for case in run.cases
        if not any(rule.covers(case) for rule in RULES)
    ]
    assert not unknown, f"{len(unknown)} differences. The first:\n" + "\n".join(unknown[:5])


@pytest.mark.parametrize("backend", MODULES)
def test_known_differences_hide_little(replays, backend):
    runs = replays(backend)
    cut_short = sum(run.steps < len(run.recording.steps) for run in runs)
    differing = sum(len({id(case.step) for case in run.cases}) for run in runs)
    assert cut_short <= 0.12 * len(runs)
    assert differing <= 0.06 * sum(run.steps for run in runs)


def test_most_steps_are_valid(recordings):
    raised = [isinstance(out.result, Raised) for one in recordings for out in one.outcomes]
    assert 0.02 < sum(raised) / len(raised) < 0.25


def test_every_known_difference_still_occurs(replays):
    cases = [case for name in MODULES for run in replays(name) for case in run.cases]
    unused = [(n, rule.row) for n, rule in enumerate(RULES) if not any(map(rule.covers, cases))]
    assert unused == []


def test_every_known_difference_is_a_row_of_the_migration_page():
    lines = MIGRATION.read_text().splitlines()
    rows = {line.split(" | ")[0].removeprefix("| ") for line in lines if line.startswith("| ")}
    assert {rule.row for rule in RULES} - rows == set()
