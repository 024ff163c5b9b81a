"""With one seed, the modules and distributions give the peer's draws and log-probabilities."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

PROGRAM = Path(__file__).with_name("nn_program.py")


def results(python, file, **env):
    # -P keeps this folder, whose modules could hide others, off the path.
    subprocess.run([python, "-P", PROGRAM, file], env=os.environ | env, check=True)
    return pickle.loads(file.read_bytes())


def differences(ours, theirs, where):
    if isinstance(theirs, dict) and isinstance(ours, dict) and ours.keys() == theirs.keys():
        for key in theirs:
            yield from differences(ours[key], theirs[key], f"{where}[{key!r}]")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(ours) == len(theirs):
        for place, pair in enumerate(zip(ours, theirs)):
            yield from differences(*pair, f"{where}[{place}]")
    elif isinstance(theirs, np.ndarray) and isinstance(ours, np.ndarray):
        is_alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if not is_alike or not np.allclose(ours, theirs, rtol=1e-5, atol=1e-6, equal_nan=True):
            yield f"{where}: {ours!r}, and there {theirs!r}"
    elif isinstance(theirs, (dict, list)) and type(ours) is type(theirs):
        yield f"{where}: {list(ours)!r:.200}, and there {list(theirs)!r:.200}"
    elif type(ours) is not type(theirs) or ours != theirs:
        yield f"{where}: {ours!r:.200}, and there {theirs!r:.200}"


def test_seeded_cases_agree(peer_python, tmp_path):
    ours = results(sys.executable, tmp_path / "ours")
    theirs = results(peer_python, tmp_path / "theirs", PYTHONPATH="")
    assert "\n".join(differences(ours, theirs, "")) == ""
    errors = {name: result for name, result in ours.items() if isinstance(result, str)}
    assert set(errors.values()) <= {"NotImplementedError"}, errors
    # These ask for the mode of a distribution that has none.
    assert all("-mode-" in name or "squashed-deterministic" in name for name in errors), errors
