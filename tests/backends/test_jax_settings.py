"""The environment variables that the JAX adapter reads when it is imported."""

import importlib.util
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")

PROGRAM = """
import numpy, tensordict, jax
print(jax.tree.leaves(tensordict.TensorDict(x=numpy.ones(2), batch_size=[2])))
"""


@pytest.mark.parametrize(("setting", "warns"), [("never", True), ("", False)])
def test_containers_stay_pytrees_if_compile_after_is_not_a_number(setting, warns):
    env = {**os.environ, "TENSORDICT_JAX_COMPILE_AFTER": setting}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[array([1., 1.])]"], done.stderr
    assert ("TENSORDICT_JAX_COMPILE_AFTER must be an integer" in done.stderr) == warns
