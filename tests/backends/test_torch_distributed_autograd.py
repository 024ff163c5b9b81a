"""Autograd and the calls that receive in place. The checks are in `programs/gloo_autograd.py`."""

from pathlib import Path

import pytest
from ranks import assert_passed, checks_in, run_ranks

pytest.importorskip("torch")

PROGRAM = Path(__file__).with_name("programs") / "gloo_autograd.py"


def test_backward_raises_after_a_saved_tensor_is_overwritten(tmp_path):
    results = run_ranks(PROGRAM, 2, tmp_path, GLOO_SOCKET_IFNAME="lo")
    assert_passed(results, checks_in(PROGRAM))
