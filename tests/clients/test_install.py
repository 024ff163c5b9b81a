"""The commands of docs/clients.md put this library beside TorchRL, with pip and with uv."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from email.parser import BytesParser
from pathlib import Path

import pytest

import tensordict

ROOT = Path(__file__).parents[2]
TORCHRL = "torchrl==0.15.0"
SOURCES = {
    "clone": "./backends/drop-in",
    "git": f"git+{ROOT.as_uri()}#subdirectory=backends/drop-in",
}
USE_TORCHRL = """
import importlib.metadata, warnings
with warnings.catch_warnings(action="error"):
    import tensordict
from torchrl.envs import PendulumEnv
print(importlib.metadata.version("tensordict"), PendulumEnv().rollout(3).backend)
"""


def run(*command, cwd=ROOT):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def site_packages(python):
    return Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:  # The folders are on two file systems.
        shutil.copy2(source, target)


@pytest.fixture
def environment(tmp_path):
    """The interpreter of a new, empty environment."""
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    yield tmp_path / "env" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    shutil.rmtree(tmp_path / "env")  # It may hold a copy of torch.


def borrow_packages(python, peer_python, *, with_peer):
    """Give an environment the packages of the peer's, which saves downloading torch."""
    # The benchmarks add tianshou to that environment without its requirements.
    left_out = ("torchrl", "tianshou") if with_peer else ("torchrl", "tianshou", "tensordict")
    source = site_packages(peer_python)

    def ignore(folder, names):
        return [name for name in names if Path(folder) == source and name.startswith(left_out)]

    target = site_packages(python)
    shutil.copytree(source, target, ignore=ignore, copy_function=link_or_copy, dirs_exist_ok=True)


def check_install(installer, source, start, python, clients):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    installed, peer_python = clients
    pip = [sys.executable, "-m", "pip", "--python", python]
    installs = {
        "pip": [*pip, "install"],
        "uv": [installed / "uv/bin/uv", "pip", "install", "--python", python],
    }
    borrow_packages(python, peer_python, with_peer=start == "swap")
    if start == "swap":
        run(*installs[installer], TORCHRL)
        run(*installs[installer], SOURCES[source])
    else:
        run(*installs[installer], SOURCES[source], TORCHRL)

    run(*pip, "check")
    output = run(python, "-c", USE_TORCHRL, cwd=python.parent)
    assert output.split()[-2:] == [f"{tensordict.__version__}+xp", "torch"]
    # None of the peer's files is left, and a later install of the client keeps this library.
    run(*installs[installer], TORCHRL)
    package = site_packages(python) / "tensordict"
    modules = [path.relative_to(package) for path in package.rglob("*.py")]
    assert [path for path in modules if not (ROOT / "tensordict" / path).exists()] == []


QUICK = [("pip", "clone", "swap"), ("uv", "git", "fresh")]
WAYS = [(a, b, c) for a in ("pip", "uv") for b in SOURCES for c in ("fresh", "swap")]


@pytest.mark.parametrize("way", QUICK, ids="-".join)
def test_install(way, environment, clients):
    check_install(*way, environment, clients)


@pytest.mark.parametrize("way", [way for way in WAYS if way not in QUICK], ids="-".join)
def test_other_install(way, environment, clients):
    check_install(*way, environment, clients)


def read_wheel(project, folder):
    """Build a project, and return its files and its metadata."""
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={folder}", project)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    about = {Path(name).name: files.pop(name) for name in list(files) if ".dist-info/" in name}
    metadata = BytesParser().parsebytes(about["METADATA"])
    fields = ("Requires-Dist", "Requires-Python", "Provides-Extra")
    declared = {field: metadata.get_all(field) for field in fields}
    return files, declared, about["entry_points.txt"], about["LICENSE"]


@pytest.mark.usefixtures("clients")  # Building downloads hatchling, as installing does.
def test_both_distributions_have_the_same_files_and_requirements(tmp_path):
    assert read_wheel(SOURCES["clone"], tmp_path / "drop-in") == read_wheel(".", tmp_path / "main")
