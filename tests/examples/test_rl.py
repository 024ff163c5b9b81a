"""The example that trains a policy."""

import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "docs/examples/rl.py"


@pytest.fixture(scope="module")
def train():
    return runpy.run_path(str(SCRIPT))["train"]


def test_the_policy_learns(train):
    rewards = train("numpy", 30)
    assert rewards[0] < -1.5
    assert rewards[-1] > -0.5


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_compiled_backends_agree_with_numpy(train, backend):
    pytest.importorskip(backend)
    assert train(backend, 10) == pytest.approx(train("numpy", 10), rel=1e-4)


def test_the_program_prints_a_line(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["rl.py", "--backend", "numpy", "--iterations", "2"])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert capsys.readouterr().out.startswith("numpy: mean reward -")
