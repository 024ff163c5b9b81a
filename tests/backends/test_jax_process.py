"""What depends on how a JAX process starts: import order, devices and compilation counts."""

import importlib.util
import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")


def run(program, **env):
    command = [sys.executable, "-W", "error", "-c", textwrap.dedent(program)]
    done = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


BUILD = "import numpy, tensordict; td = tensordict.TensorDict(x=numpy.ones(2), batch_size=[2])"


@pytest.mark.parametrize(
    "steps", [(BUILD, "import jax"), ("import jax", BUILD), ("import tensordict_jax, jax", BUILD)]
)
def test_containers_are_pytrees_whichever_is_imported_first(steps):
    assert run("\n".join([*steps, "print(jax.tree.leaves(td))"])) == ["[array([1., 1.])]"]


def test_two_devices():
    program = """
        import jax, jax.numpy as jnp, numpy as np
        from jax.sharding import Mesh, PartitionSpec as P
        from tensordict import TensorDict

        td = TensorDict(x=jnp.arange(8.0).reshape(4, 2), n={"y": jnp.arange(4)}, batch_size=[4])
        mesh = Mesh(np.array(jax.devices()), ("rows",))

        def shard(part):
            print(part.batch_size)
            return part + part.sum(0, keepdim=True)

        out = jax.shard_map(shard, mesh=mesh, in_specs=P("rows"), out_specs=P("rows"))(td)
        print(out.batch_size, out["n", "y"].tolist())

        second = td.to("cpu:1")
        second["z"] = [1, 2, 3, 4]
        second[0] = td.to("cpu")[1]
        print({array.device.id for array in (second + 1)[1:].values(True, True)})

        split = TensorDict(a=second["z"], b=td.to("cpu")["x"], batch_size=[4])
        split[0] = 7
        print([array.device.id for array in split[[0, 1]].values()], split["a"].tolist())
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert run(program, **flags) == ["(2,)", "(4,) [1, 2, 7, 8]", "{1}", "[1, 0] [7, 2, 3, 4]"]


def test_compilations_depend_on_shapes_alone():
    program = """
        import jax, jax.numpy as jnp, numpy as np
        from tensordict import TensorDict, pad_sequence

        compiled = []
        jax.monitoring.register_event_duration_secs_listener(
            lambda name, *args, **kwargs: compiled.append(name.endswith("backend_compile_duration"))
        )

        def count(action):
            compiled.clear()
            action()
            print(sum(compiled))

        td = TensorDict({key: np.zeros((9, 2), "f4") for key in "abcd"}, [9], backend="jax")
        count(lambda: [td[row] for row in range(9)])
        count(lambda: [td[row : row + 2] for row in range(7)])
        count(lambda: [td[[row, 0, 1]] for row in range(9)])
        count(lambda: [td.__setitem__(row, row) for row in range(9)])
        count(lambda: [td + float(number) for number in range(9)])
        samples = [TensorDict(x=np.ones(n, "f4"), backend="jax") for n in range(1, 9)]
        count(lambda: [pad_sequence(samples[:n], return_mask=True) for n in range(1, 9)])
    """
    assert run(program) == ["1", "1", "1", "1", "1", "0"]
