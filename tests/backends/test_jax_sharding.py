"""Containers on a mesh. The checks are in `programs/jax_mesh.py`."""

import socket
from pathlib import Path

import numpy as np
import pytest
from ranks import assert_passed, checks_in, run_ranks

from tensordict import TensorDict

jax = pytest.importorskip("jax")

PROGRAM = Path(__file__).with_name("programs") / "jax_mesh.py"


def devices(count):
    flags = f"--xla_force_host_platform_device_count={count}"
    quick = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    return {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu", "TENSORDICT_BACKEND": "numpy", **quick}


def test_four_devices(tmp_path):
    assert_passed(run_ranks(PROGRAM, 1, tmp_path, **devices(4)), checks_in(PROGRAM))


def test_two_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    results = run_ranks(PROGRAM, 2, tmp_path, address, GLOO_SOCKET_IFNAME="lo", **devices(2))
    assert_passed(results, checks_in(PROGRAM))


def test_an_explicit_mesh_of_one_device():
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Explicit,))
    td = TensorDict(x=np.arange(4), batch_size=[4])
    td = td.to(jax.NamedSharding(mesh, jax.P("rows")))
    td[[0, 1]] = td[[3, 2]]
    assert (td["x"].tolist(), td["x"].sharding.mesh) == ([3, 2, 2, 3], mesh)
    assert td[3]["x"] == 3
