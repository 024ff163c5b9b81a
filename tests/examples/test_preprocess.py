"""The example that preprocesses a store larger than its memory."""

import hashlib
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tensordict import TensorDict

SCRIPT = Path(__file__).parents[2] / "docs/examples/preprocess.py"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The memory limit needs Linux")


def expected_digest(rows):
    """Do the example's work here, without workers or stores."""
    example = runpy.run_path(str(SCRIPT))
    size, side, results = example["CHUNK"], example["SIDE"], []
    for start in range(0, rows, size):
        images = np.zeros((size, side, side), np.uint8)
        chunk = TensorDict(id=np.arange(start, start + size), image=images, batch_size=[size])
        example["fill"](chunk)
        results.append(example["preprocess"](chunk))
    np.testing.assert_allclose(results[-1]["image"].std((1, 2)), 1, rtol=1e-4)
    arrays = TensorDict.cat(results).values(include_nested=True, leaves_only=True)
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def test_both_engines_give_the_right_result_in_less_memory_than_the_store(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Or the import's memory grows with the CPUs.
    command = [sys.executable, SCRIPT, "--store=512", "--memory=256", f"--folder={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    digest = expected_digest(32768)
    assert done.stdout.splitlines()[1:] == [
        "The store does not fit in memory.",
        f"local: {digest}",
        f"dask: {digest}",
    ]
    assert not list(tmp_path.iterdir())
