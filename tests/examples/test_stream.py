"""The example that sends minibatches between two processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "docs/examples/stream.py"


def test_the_receiver_prints_each_minibatch():
    pytest.importorskip("torch")
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [sys.executable, SCRIPT], env=env, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-3:] == [
        "[0, 1] ['a', 'b']",
        "[2, 3] ['c', 'd']",
        "[4, 5] ['e', 'f']",
    ]
