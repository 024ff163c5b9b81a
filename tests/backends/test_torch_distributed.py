"""`torch.distributed`, on two gloo processes. The checks are in `programs/`."""

import subprocess
import sys
from pathlib import Path

import pytest
from ranks import assert_passed, checks_in, run_ranks

from tensordict import TensorDict

pytest.importorskip("torch")

PROGRAMS = Path(__file__).with_name("programs")
CHECKS = [
    name
    for topic in ("basics", "buffers", "all")
    for name in checks_in(PROGRAMS / f"gloo_{topic}.py")
]


def test_two_ranks(tmp_path):
    # One test, because parallel test workers would each start the processes again.
    results = run_ranks(PROGRAMS / "gloo_all.py", 2, tmp_path, GLOO_SOCKET_IFNAME="lo")
    assert_passed(results, CHECKS)


def test_two_ranks_of_a_group_that_ignores_tags(tmp_path):
    results = run_ranks(PROGRAMS / "untagged.py", 2, tmp_path, "gloo", GLOO_SOCKET_IFNAME="lo")
    assert_passed(results, checks_in(PROGRAMS / "untagged.py"))


def test_there_must_be_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        TensorDict().all_reduce()


def test_the_transport_loads_on_first_use():
    program = "import sys, torch, tensordict; assert 'tensordict_torch._links' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_models_of_containers_train_under_fsdp_and_ddp(tmp_path):
    results = run_ranks(PROGRAMS / "gloo_training.py", 2, tmp_path, GLOO_SOCKET_IFNAME="lo")
    assert_passed(results, checks_in(PROGRAMS / "gloo_training.py"))
