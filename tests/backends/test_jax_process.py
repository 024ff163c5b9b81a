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


def test_the_device_and_the_arrays_agree_on_a_second_device():
    program = """
        import pickle, jax.numpy as jnp, numpy as np
        from tensordict import TensorDict

        td = TensorDict(x=jnp.arange(4), n={"y": jnp.ones(4)}, batch_size=[4]).to("cpu:1")
        for _ in range(6):  # Shapes that recur are compiled.
            for result in (pickle.loads(pickle.dumps(td)), td[np.zeros(4, bool)], td[:0], td[[]]):
                ids = {array.device.id for array in result.values(True, True)}
                assert ids == {result.device.id}, (ids, result.device)
        print(td[:0].device.id)
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert run(program, **flags) == ["1"]


def test_a_float64_store_is_not_rounded_without_64_bit_types(tmp_path):
    program = """
        import os, numpy as np, pytest
        from tensordict import TensorDict, load_memmap

        path = os.environ["STORE"]
        TensorDict(x=np.array([0.1, 0.2, 0.3]), batch_size=[3]).memmap(path)
        disk = load_memmap(path, backend="jax")
        disk.masked_fill_(np.array([False, True, False]), 5)
        with pytest.raises(OverflowError, match="'x' is stored as float64"):
            disk.add_(1)
        print(load_memmap(path, backend="numpy")["x"].tolist())
    """
    assert run(program, STORE=str(tmp_path), JAX_ENABLE_X64="0") == ["[0.1, 5.0, 0.3]"]


def test_on_an_accelerator_a_batch_of_known_lengths_compiles_only_for_its_result():
    program = """
        import jax, numpy as np
        from tensordict import TensorDict, nested, pad_sequence, unpad_sequence

        compiled = []
        jax.monitoring.register_event_duration_secs_listener(
            lambda name, *args, **kwargs: compiled.append(name.endswith("backend_compile_duration"))
        )
        random = np.random.default_rng(0)
        rows = [jax.device_put(np.arange(n, dtype="f4"), jax.devices()[1]) for n in range(20)]
        for turn in range(4):
            compiled.clear()
            parts = [rows[n] for n in random.permutation(20)[: 20 - turn]]
            padded = pad_sequence([TensorDict(x=x) for x in parts], return_mask=True)
            packed = nested.nested_tensor(parts)
            print(sum(compiled))
            unpadded = [row["x"] for row in unpad_sequence(padded).tensordicts]
            for again in (packed.unbind(), unpadded):
                assert [x.tolist() for x in again] == [x.tolist() for x in parts]
                assert {x.device.id for x in again} == {1}
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    # One for each result, and one for the scratch buffer if its first sample has a new bucket.
    assert set(run(program, **flags)[1:]) <= {"2", "3"}


def test_rows_of_the_host_do_not_take_an_uncommitted_buffer_with_them():
    program = """
        import jax, jax.numpy as jnp
        from tensordict import TensorDict

        jax.config.update("jax_default_device", jax.devices()[1])
        buffer = TensorDict(x=jnp.zeros(3), batch_size=[3])
        buffer[:2] = TensorDict(x=jnp.ones(2), batch_size=[2]).cpu()
        print(buffer["x"].device.id, buffer["x"].tolist())
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert run(program, **flags) == ["1 [1.0, 1.0, 0.0]"]
