"""`tensordict.testing`, the typing markers, and the warning about a clashing install."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tensordict

ROOT = Path(__file__).parents[2]
CONFTEST = """
import numpy as np
from tensordict.backend import Backend, register_backend

class Absent(Backend):
    def from_numpy(self, array, device=None, copy=None):
        raise RuntimeError("no device")

register_backend(Absent("absent", np))

from tensordict.testing import backend
"""
TESTS = """
from tensordict import TensorDict, get_default_backend
from tensordict.testing import assert_close

def test_each(backend):
    td = TensorDict(x=[1.0, 2.0], batch_size=[2]).to("float32")
    assert td.backend == get_default_backend() == backend
    assert_close(td + td, td.to_backend("numpy") * 2)

def test_afterwards():
    assert get_default_backend() is None
"""


def python(folder, *arguments):
    environment = {k: v for k, v in os.environ.items() if k != "TENSORDICT_BACKEND"}
    options = {"capture_output": True, "text": True, "timeout": 300}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_fixture_runs_a_users_test_on_each_backend_that_works(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_user.py").write_text(TESTS)
    output = python(tmp_path, "-m", "pytest", "-v", "-rs").stdout
    for name in {"numpy", "torch", "jax"} & set(tensordict.backend.available_backends()):
        assert f"test_each[{name}] PASSED" in output
    assert "test_each[absent] SKIPPED" in output
    assert "absent cannot make arrays on this machine: no device" in output


def test_only_the_fixture_imports_pytest(tmp_path):
    code = (
        "import sys, tensordict; tensordict.testing.assert_close, tensordict.typing.Array\n"
        "print('pytest' in sys.modules)"
    )
    assert python(tmp_path, "-c", code).stdout.strip() == "False"
    assert not hasattr(tensordict.testing, "nonesuch")


def test_every_package_is_marked_as_typed():
    packages = [ROOT / "tensordict", *(ROOT / "backends").glob("tensordict_*")]
    assert [package.name for package in packages if not (package / "py.typed").exists()] == []


@pytest.mark.parametrize(
    ("installed", "warnings"),
    [
        ("tensordict-0.15.7", 1),
        ("tensordict-0.15.7+cpu", 1),
        ("tensordict_nightly-2026.1.1", 1),
        ("tensordict_xp-0.15.7", 0),
        ("tensordict-0.15.7+xp", 0),
    ],
)
def test_import_warns_once_if_the_other_distribution_is_installed(tmp_path, installed, warnings):
    (tmp_path / "site" / "tensordict").mkdir(parents=True)
    (tmp_path / "site" / f"{installed}.dist-info").mkdir()
    code = (
        "import sys; sys.path += ['site', 'absent']; import tensordict, tensordict.testing\n"
        "print('importlib.metadata' in sys.modules)"
    )
    done = python(tmp_path, "-W", "always", "-c", code)
    assert done.stderr.count("is installed beside tensordict-xp") == warnings
    assert done.stderr.count(f"{installed}.dist-info") == warnings
    assert done.stdout.strip() == "False"
