"""The interpreter under `--peer-python` has the release that this library follows."""

import os
import subprocess

import tensordict


def test_the_peer_is_another_package_of_the_same_api_level(peer_python, tmp_path):
    code = "import tensordict as t; print(t.__version__); print(t.__file__)"
    env = {**os.environ, "PYTHONPATH": ""}
    output = subprocess.check_output([peer_python, "-c", code], cwd=tmp_path, env=env, text=True)
    version, file = output.splitlines()
    assert version.split(".")[:2] == tensordict.__version__.split(".")[:2]
    assert file != tensordict.__file__
