"""The recipe for TorchRL prints the same on both libraries, and opens the peer's buffer."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PROGRAM = Path(__file__).parents[2] / "docs/recipes/torchrl_project.py"


def run(python, paths, folder):
    env = {name: value for name, value in os.environ.items() if not name.startswith("TENSORDICT_")}
    env |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "OMP_NUM_THREADS": "1"}
    command = [python, PROGRAM, folder]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def losses(output):
    return [float(loss) for loss in re.findall(r"transitions, loss (\S+)", output)]


def test_the_recipe_trains_as_on_the_peer_and_opens_its_buffer(clients, tmp_path):
    installed, peer_python = clients
    torchrl, folder = installed / "torchrl", tmp_path / "buffer"
    our_paths = [torchrl, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    theirs = run(peer_python, [torchrl], folder)
    saved = {path: path.read_bytes() for path in folder.rglob("*.memmap")}
    ours = run(sys.executable, our_paths, folder)

    assert "Running on PyTorch's tensordict" in theirs
    assert "Running on tensordict-xp" in ours
    assert len(losses(ours)) == 3
    assert losses(ours) == pytest.approx(losses(theirs), abs=2e-4)
    assert {path: path.read_bytes() for path in saved} == saved

    episodes = np.frombuffer(saved[folder / "storage/next/done.memmap"], bool)[:120].sum()
    observations = np.frombuffer(saved[folder / "storage/observation.memmap"], np.float32)
    assert f"has 120 transitions and {episodes} finished episodes" in ours
    assert f"The last observation is {observations.reshape(-1, 4)[119].tolist()}" in ours


STRINGS = """
import sys, torch
from tensordict import NonTensorStack, TensorDict
from torchrl.data import LazyMemmapStorage, ReplayBuffer
for folder in (None, sys.argv[1]):
    buffer = ReplayBuffer(storage=LazyMemmapStorage(5, scratch_dir=folder))
    for texts in ("ab", "cd"):
        buffer.extend(TensorDict(x=torch.ones(2), text=NonTensorStack(*texts), batch_size=[2]))
    print("texts:", *buffer[:]["text"])
"""


def test_a_mapped_buffer_keeps_the_string_of_each_row(clients, tmp_path):
    paths = [str(clients[0] / "torchrl"), os.environ.get("PYTHONPATH", "")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    command = [sys.executable, "-c", STRINGS, tmp_path]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.stdout.count("texts: a b c d\n") == 2, done.stdout + done.stderr
