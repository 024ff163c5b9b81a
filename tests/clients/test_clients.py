"""Programs that use a client of `tensordict` give the same results here and on the peer.

A client is in neither environment. Both interpreters find it on PYTHONPATH, so they run the same
files, and its installation cannot bring in the other `tensordict`.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import tensordict

RUNNER = Path(__file__).with_name("run.py")
OFFLINE = {
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "JAX_PLATFORMS": "cpu",
    "MPLBACKEND": "agg",
    "MUJOCO_GL": "disable",
    "RAY_USAGE_STATS_ENABLED": "0",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "disabled",
}
REPEATABLE = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}


@dataclass
class Client:
    """What it takes to run one client's programs.

    Attributes:
        programs: A file of `programs/`.
        requirements: Files of `requirements/`. The first to have a package supplies it.
        switches: The environment variables that the client needs on this library.
        older_peer: A file of `requirements/` with the release of the peer to compare with.
    """

    programs: str
    requirements: list[str]
    switches: dict[str, str] = field(default_factory=dict)
    older_peer: str | None = None


TORCHRL = [Client(f"torchrl_{name}", ["torchrl"]) for name in ("jobs", "processes", "uneven")]
OTHERS = [
    Client("agilerl_jobs", ["others"], {"TENSORDICT_BACKEND": "torch"}),
    # MAPPO and MASAC fail on the peer's 0.15, which their TorchRL does not accept.
    Client("benchmarl_jobs", ["benchmarl", "others"], older_peer="older_peer"),
    Client("lightning_jobs", ["others"]),
    Client("mjlab_jobs", ["mjlab", "others"]),
    Client("physicsnemo_jobs", ["others"], {"TENSORDICT_RERUN_POST_INIT": "1"}),
    Client("rl4co_jobs", ["torchrl", "others"]),
    Client("rsl_rl_jobs", ["others"]),
    Client("torchgfn_jobs", ["others"]),
    Client("transfer_queue_jobs", ["others"]),
    Client("verl_jobs", ["others"]),
]


def start(python, client, paths, switches, folder):
    folder.mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith("TENSORDICT_")}
    env |= {**OFFLINE, **REPEATABLE, **switches, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [python, RUNNER, client.programs, folder / "report.json"]
    with (folder / "output.txt").open("wb") as output:
        return subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)


def read_report(process, folder):
    output = (folder / "output.txt").read_text(encoding="utf-8", errors="replace")
    if process.returncode != 0:
        pytest.fail(f"The run in {folder} failed:\n{output[-5000:]}", pytrace=False)
    return json.loads((folder / "report.json").read_text(encoding="utf-8"))


def run_on_both(client, clients, folder):
    """Return the reports of this library and of the peer, which run at the same time."""
    installed, peer_python = clients
    packages = [installed / name for name in client.requirements]
    our_paths = [*packages, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    peer_paths = [installed / client.older_peer, *packages] if client.older_peer else packages
    processes = {
        "ours": start(sys.executable, client, our_paths, client.switches, folder / "ours"),
        "peer": start(peer_python, client, peer_paths, {}, folder / "peer"),
    }
    try:
        for process in processes.values():
            process.wait(timeout=900)
    finally:
        for process in processes.values():
            process.kill()
            process.wait()
    return [read_report(process, folder / who) for who, process in processes.items()]


def agree(ours, theirs):
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return ours == theirs
    if ours["kind"] != theirs["kind"]:
        return False
    if "float" not in ours["kind"]:
        return ours["values"] == theirs["values"]
    return np.allclose(ours["values"], theirs["values"], rtol=1e-5, atol=1e-6, equal_nan=True)


def differences(ours, theirs):
    """Describe each way in which two outcomes of a program differ."""
    for who, outcome in (("here", ours), ("on the peer", theirs)):
        if "error" in outcome:
            return [f"it fails {who}:\n{outcome['error']}"]
    ours, theirs = ours["result"], theirs["result"]
    if not theirs:
        return ["it returns nothing to compare"]
    pairs = {path: (ours.get(path, "absent"), theirs.get(path, "absent")) for path in ours | theirs}
    return [
        f"{path} is {str(here)[:150]} here, and {str(there)[:150]} on the peer"
        for path, (here, there) in pairs.items()
        if not agree(here, there)
    ]


def check(client, clients, folder):
    ours, theirs = run_on_both(client, clients, folder)
    assert ours["library"] == tensordict.__file__ != theirs["library"]
    assert ours["outcomes"].keys() == theirs["outcomes"].keys() != set()
    faults = [
        f"{name}: {difference}"
        for name, outcome in ours["outcomes"].items()
        for difference in differences(outcome, theirs["outcomes"][name])[:10]
    ]
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.parametrize("client", TORCHRL, ids=lambda client: client.programs)
def test_torchrl(client, clients, tmp_path):
    check(client, clients, tmp_path)


@pytest.mark.parametrize("client", OTHERS, ids=lambda client: client.programs)
def test_other(client, clients, tmp_path):
    check(client, clients, tmp_path)


@pytest.mark.parametrize(
    "changed",
    [
        {"result": {"/x": {"kind": "torch.float32[1]", "values": [1.001]}}},
        {"result": {"/x": {"kind": "float32[1]", "values": [1.0]}}},
        {"result": {"/y": {"kind": "torch.float32[1]", "values": [1.0]}}},
        {"error": "Traceback"},
    ],
)
def test_another_value_type_or_key_and_an_error_are_differences(changed):
    outcome = {"result": {"/x": {"kind": "torch.float32[1]", "values": [1.0]}}}
    assert differences(outcome, outcome) == []
    assert differences(changed, outcome) != []
    assert differences(outcome, changed) != []
