"""Each library reads the stores that the other writes, and changes them in place."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("store_program.py")


def run(python, *arguments):
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" or python == sys.executable}
    command = [python, PROGRAM, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("writer", ["ours", "peer"])
def test_stores_cross_over(peer_python, tmp_path, writer):
    first, second = (sys.executable, peer_python)[:: 1 if writer == "ours" else -1]
    written = run(first, "write", tmp_path)
    read, changed = run(second, "change", tmp_path)
    assert read == written
    assert changed != written
    assert run(first, "read", tmp_path) == changed
