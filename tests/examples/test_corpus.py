"""The example that tokenises a text larger than its memory, and trains from the store."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "docs/examples/corpus.py"


def test_it_trains_on_more_text_than_it_may_hold():
    pytest.importorskip("torch")
    command = [sys.executable, SCRIPT, "--steps=60"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "from 128 MiB of text, with 64 MiB allowed" in done.stdout
    first, last = map(float, re.findall(r"loss (\S+)", done.stdout))
    assert last < first / 3
