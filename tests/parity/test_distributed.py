"""The two-process program that this library passes also passes on the peer."""

from pathlib import Path

from ranks import assert_passed, checks_in, run_ranks

PROGRAM = Path(__file__).parents[1] / "backends" / "programs" / "gloo_basics.py"


def test_the_peer_passes_the_basic_checks(peer_python, tmp_path):
    env = {"PYTHONPATH": "", "GLOO_SOCKET_IFNAME": "lo"}
    assert_passed(run_ranks(PROGRAM, 2, tmp_path, python=peer_python, **env), checks_in(PROGRAM))
