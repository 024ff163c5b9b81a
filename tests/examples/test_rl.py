"""The reinforcement learning kit."""

import ast
import runpy
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tensordict import Spec, TensorDict, assert_close, func, random

SCRIPT = Path(__file__).parents[2] / "docs/examples/rl.py"
BACKENDS = ["numpy", "torch", "jax"]

# torch's own, when it first loads its default compiler.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script_method:DeprecationWarning")


@pytest.fixture(scope="module")
def kit():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def quickly(backend):
    """Return a context in which torch traces as ever, and leaves out a minute of C++."""
    module = pytest.importorskip(backend)
    if backend != "torch":
        return nullcontext()
    return module.compiler.set_stance(force_backend="aot_eager")


def test_it_names_no_framework():
    text = SCRIPT.read_text(encoding="utf-8")
    imports = [
        node for node in ast.walk(ast.parse(text)) if isinstance(node, (ast.Import, ast.ImportFrom))
    ]
    modules = {getattr(node, "module", None) or node.names[0].name for node in imports}
    assert {name.partition(".")[0] for name in modules} == {"argparse", "typing", "tensordict"}
    assert "torch" not in text
    assert "jax" not in text


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_one_seed_collects_the_same_data(kit, backend):
    with quickly(backend):
        _, buffer, _ = kit.train(backend, 3, seed=5, updates=0)
    _, expected, _ = kit.train("numpy", 3, seed=5, updates=0)
    assert buffer.steps.backend == backend
    assert (int(buffer.cursor), int(buffer.size)) == (4, 20)
    assert_close(buffer.steps, expected.steps, rtol=1e-4, atol=1e-4)


def test_torch_and_jax_learn_the_same_parameters(kit):
    with quickly("torch"):
        on_torch, _, rewards = kit.train("torch", 20)
    with quickly("jax"):
        on_jax, _, _ = kit.train("jax", 20)
    assert_close(on_torch, on_jax, rtol=1e-3, atol=1e-4)
    assert rewards[0] < -1.5
    assert rewards[-1] > -0.5


@pytest.mark.parametrize("backend", BACKENDS)
def test_windows_stay_within_an_episode_and_the_data(kit, backend):
    pytest.importorskip(backend)
    buffer = kit.new_buffer(Spec(time=((), "int32"), done=((), "bool")), 2, 7, backend=backend)
    for start in (0, 5):
        time = np.int32([[0], [100]]) + np.arange(start, start + 5, dtype="int32")
        rollout = TensorDict(time=time, done=time == 5, batch_size=[2, 5], backend=backend)
        buffer = kit.add(buffer, rollout)
    found = kit.sample(random.key(0, backend), buffer, 200, 3).to_backend("numpy")
    runs = {(*time, sum(mask)) for time, mask in zip(found["time"], found["mask"])}
    cut = {(3, 4, 5, 3), (4, 5, 5, 2), (5, 5, 5, 1)}
    assert runs == cut | {(at, at + 1, at + 2, 3) for at in (6, 7, *range(103, 108))}
    with pytest.raises(KeyError, match="'done'"):
        kit.add(buffer, rollout.exclude("done"))


@pytest.mark.parametrize("backend", BACKENDS)
def test_advantages(kit, backend):
    pytest.importorskip(backend)
    entries = {"reward": [1, 2, 4], "value": [0.5, 1, 1], ("next", "value"): [1, 9, 2]}
    steps = TensorDict({key: np.float32(x) for key, x in entries.items()}, [3], backend=backend)
    steps["done"] = np.array([False, True, False])
    expected = [1 + 0.9 * (1 + 0.95 * 1) - 0.5, 2 - 1, 4 + 0.9 * 2 - 1]
    assert kit.advantages(steps).tolist() == pytest.approx(expected)


def test_jax_compiles_one_step_for_any_number(kit):
    jax = pytest.importorskip("jax")
    spec = Spec(
        dict.fromkeys(("reward", "value", ("next", "value")), ((), "float32")), done=((), "bool")
    )
    compiled = func.jit(kit.advantages)
    texts = [
        jax.jit(compiled).lower(spec.zeros([4, n], backend="jax")).as_text() for n in (8, 1024)
    ]
    assert texts[0].count("\n") == texts[1].count("\n")


def test_the_program_prints_a_line(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["rl.py", "--backend", "numpy", "--iterations", "2"])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1].startswith("numpy: mean reward -")
