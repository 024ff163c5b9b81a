"""A mesh of four CPU devices, in one process or in two. Each check runs for both axis types."""

import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import tensordict
from tensordict import TensorClass, TensorDict, UnbatchedTensor, lazy_stack
from tensordict._entries.on_disk import OnDisk
from tensordict.nested import nested_tensor

sys.path.insert(0, str(Path(__file__).parents[2]))
from ranks import run_checks

RANK, FOLDER, COORDINATOR = int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]
ROWS = P("rows")


class Step(TensorClass):
    x: jax.Array


def sample():
    entries = {
        "x": np.arange(48, dtype="f4").reshape(8, 2, 3),
        "n": {"y": np.arange(16, dtype="i4").reshape(8, 2)},
    }
    return TensorDict(entries, [8, 2])


def on_each_mesh(check):
    def run():
        for kind in (AxisType.Auto, AxisType.Explicit):
            check(Mesh(np.array(jax.devices()), ("rows",), (kind,)))

    return run


@contextmanager
def staying_on_devices():
    """Fail on implicit transfers. The guard lets CPU arrays be read, so watch that apart."""
    kind = type(jnp.zeros(()))
    value = kind._value

    def read(array):
        assert array.is_fully_replicated, "A sharded array was gathered to the host."
        return value.fget(array)

    # Across processes, numbers and indices reach jit as they are.
    guard = jax.transfer_guard_device_to_host if COORDINATOR else jax.transfer_guard
    with guard("disallow"), mock.patch.object(kind, "_value", property(read)):
        yield


def same(array, expected, mesh, spec):
    """Check the sharding of an array, and the values that this process holds."""
    assert (array.shape, array.sharding.mesh) == (expected.shape, mesh)
    wanted = NamedSharding(mesh, spec)
    assert array.sharding.is_equivalent_to(wanted, array.ndim), (array.sharding.spec, spec)
    for shard in array.addressable_shards:
        np.testing.assert_allclose(shard.data, expected[shard.index], rtol=1e-6)


def compare(mesh, cases, spec=ROWS):
    """Run each function on a sharded container and on NumPy. Its result must have its spec."""
    for number, (function, wanted) in enumerate(cases):
        td, expected = sample().to(NamedSharding(mesh, spec)), function(sample())
        try:
            with staying_on_devices():
                result = function(td)
            assert result.batch_size == expected.batch_size
            for key, array in expected.items(True, True):
                same(result[key], array, mesh, wanted)
        except Exception as error:
            error.add_note(f"Case {number}, line {function.__code__.co_firstlineno}, on {mesh}")
            raise


def written(index, value):
    def write(td):
        td[index] = value(td)
        return td

    return write


@on_each_mesh
def check_to_shards_the_batch_of_every_entry(mesh):
    host = sample().set("table", UnbatchedTensor(np.ones(5, "f4"))).set("task", "go")
    host["step"] = Step(np.ones((8, 2, 4), "f4"), batch_size=[8, 2, 4])
    sources = [host, host.to_backend("jax"), host.to_backend("numpy", "cpu")]
    sources.append(lazy_stack(host.unbind(1), 1))
    for source in sources:
        td = source.to(NamedSharding(mesh, P("rows", None, None)), non_blocking=False)
        assert (td.backend, td.device, td.batch_size) == ("jax", None, (8, 2))
        for key in ("x", ("n", "y"), ("step", "x")):
            same(td[key], host[key], mesh, ROWS)
        same(td["table"].data, np.ones(5), mesh, P())
        assert (type(td["step"]), td[0, 0]["task"]) == (Step, "go")
    assert td.auto_device_().device is None
    same(host.to_backend("jax", NamedSharding(mesh, ROWS))["x"], host["x"], mesh, ROWS)
    whole = td.to(NamedSharding(mesh, P()), "float16").to_backend("numpy")
    assert (whole["x"].dtype, whole["x"].tolist()) == ("float16", host["x"].tolist())


@on_each_mesh
def check_a_sharding_that_does_not_fit(mesh):
    rows = NamedSharding(mesh, ROWS)
    with pytest.raises(ValueError, match=r"'x'.*size 6, .* over the 4 devices.*multiple of 4"):
        sample()[:6].to(rows)
    with pytest.raises(ValueError, match=r"'x'.*shards 3 dimensions.*\[8, 2\]. Shorten the spec"):
        sample().to(NamedSharding(mesh, P(None, None, "rows")))
    with pytest.raises(ValueError, match=r"call to\(sharding\)"):
        TensorDict(device=rows)
    with jax.enable_x64(False), pytest.raises(OverflowError, match="'big'"):
        TensorDict(big=np.full(4, 2**40), batch_size=[4]).to(rows)


@on_each_mesh
def check_indexing(mesh):
    cases = [
        (lambda td: td[5], P()),
        (lambda td: td[2:6], ROWS),
        (lambda td: td[1:4], P()),
        (lambda td: td[::-1, 1], ROWS),
        (lambda td: td[None], P(None, "rows")),
        (lambda td: td[[7, 0, 3, 3]], ROWS),
        (lambda td: td[:, [1, 0, 1]], ROWS),
        (lambda td: td[np.arange(8) % 2 == 0], ROWS),
        (lambda td: td.unbind(1)[1], ROWS),
    ]
    compare(mesh, cases)


@on_each_mesh
def check_a_sharded_index(mesh):
    td, host = sample().to(NamedSharding(mesh, ROWS)), sample()
    order = TensorDict(i=np.arange(8)[::-1], batch_size=[8]).to(NamedSharding(mesh, ROWS))["i"]
    same(td[order]["x"], host["x"][::-1], mesh, ROWS)
    same(td[(td > 7)["n", "y"]]["x"], host["x"][4:].reshape(8, 3), mesh, ROWS)
    with pytest.raises(IndexError):
        td[:4][order]


@on_each_mesh
def check_writes(mesh):
    cases = [
        written(3, lambda td: td[0]),
        written(slice(1, 4), lambda td: sample()[:3]),
        written([6, 1, 1, 2], lambda td: td[4:]),
        written(slice(None), lambda td: 7),
        lambda td: td.at[2].add(td[5]),
        lambda td: td.at[2:4].set(1, donate=True),
        lambda td: (td[2:6].zero_(), td)[1],
        lambda td: td.update_(sample() * 2),
    ]
    compare(mesh, [(case, ROWS) for case in cases])


@on_each_mesh
def check_lossy_casts_are_refused_on_every_process(mesh):
    rows = NamedSharding(mesh, ROWS)
    td = TensorDict(x=np.zeros(4, "i1"), batch_size=[4]).to(rows)
    for last in (300, 0.5, np.nan, 1j):
        value = TensorDict(x=np.array([0, 1, -2, last]), batch_size=[4]).to(rows)
        with pytest.raises(OverflowError, match=r"'x'.*int8 cannot hold"), staying_on_devices():
            td.update_(value)


@on_each_mesh
def check_donation_and_keys(mesh):
    td = sample().to(NamedSharding(mesh, ROWS)).clone()
    old = td["x"]
    td.at[[1]].set(0, donate=True)
    with pytest.raises(RuntimeError, match=r"deleted|donated"):
        np.asarray(old.addressable_shards[0].data)
    if not COORDINATOR:
        keys = jax.random.split(jax.random.key(0), 8)
        td = TensorDict(key=keys, batch_size=[8]).to(NamedSharding(mesh, ROWS))
        same(jax.random.key_data(td[4:]["key"]), jax.random.key_data(keys[4:]), mesh, ROWS)


@on_each_mesh
def check_shapes_and_joins(mesh):
    cases = [
        (lambda td: td.reshape(16), ROWS),
        (lambda td: td.reshape(2, 4, 2), P(None, "rows")),
        (lambda td: td.permute(1, 0), P(None, "rows")),
        (lambda td: td.expand(3, 8, 2), P(None, "rows")),
        (lambda td: tensordict.stack([td, td]), P(None, "rows")),
        (lambda td: tensordict.cat([td, td[:4]]), ROWS),
        (lambda td: tensordict.cat([td[:4].float(), td[4:]]), ROWS),
        (lambda td: tensordict.cat([td, td], 1), ROWS),
    ]
    compare(mesh, cases)


@on_each_mesh
def check_maths(mesh):
    cases = [
        (lambda td: (td + td) * 2 - 1, ROWS),
        (lambda td: td + np.ones((8, 2), "i4"), ROWS),
        (lambda td: td.clone().add_(1), ROWS),
        (lambda td: (td.float() / 50).erf(), ROWS),
        (lambda td: td.to("int8"), ROWS),
        (lambda td: td.sum(1), ROWS),
        (lambda td: td.float().mean(0), P()),
        (lambda td: td.amax(0), P()),
        (lambda td: td.where((td > 4)["n", "y"], 0), ROWS),
        (lambda td: td.where(np.arange(8) > 2, -td), ROWS),
        (lambda td: td.masked_fill((td > 4)["n", "y"], 3), ROWS),
        (lambda td: np.zeros_like(td), ROWS),
        (lambda td: td.new_ones(4, 2), ROWS),
    ]
    compare(mesh, cases)


@on_each_mesh
def check_padding_and_batches(mesh):
    cases = [
        (lambda td: tensordict.pad(td, [1, 3]), ROWS),
        (lambda td: tensordict.pad(td, [0, 0, 0, 1], 5), ROWS),
        (lambda td: tensordict.pad_sequence([td, td[:, :1]], 1), P(None, "rows")),
        (lambda td: list(td.batches(4))[1], ROWS),
        (lambda td: next(iter(td.batches(4, shuffle=True, seed=0))), ROWS),
        (lambda td: td.chunk(2)[1], ROWS),
    ]
    compare(mesh, cases)
    td = sample().to(NamedSharding(mesh, ROWS))
    with staying_on_devices():
        assert "x: float32[8, 2, 3]" in repr(td)


@on_each_mesh
def check_two_axes(mesh):
    grid = Mesh(mesh.devices.reshape(2, 2), ("rows", "time"), mesh.axis_types * 2)
    cases = [
        (lambda td: td, P("rows", "time")),
        (lambda td: td[3], P("time")),
        (lambda td: td.flatten(), P(("rows", "time"))),
    ]
    compare(grid, cases, P("rows", "time"))


@on_each_mesh
def check_transforms_and_a_current_mesh(mesh):
    rows, host = NamedSharding(mesh, ROWS), sample()
    td = host.to(rows)
    same(jax.jit(lambda td: (td * 2).sum(1))(td)["x"], host["x"].sum(1) * 2, mesh, ROWS)
    whole = td.to(NamedSharding(mesh, P()))
    same(jax.jit(lambda td: td.to(rows))(whole)["x"], host["x"], mesh, ROWS)
    with jax.set_mesh(mesh):
        if not COORDINATOR:  # There, JAX refuses closures over sharded arrays.
            assert jax.jit(lambda: (td + td)["x"])().tolist() == (host["x"] * 2).tolist()
        same(host.to(rows)[[1, 2, 3, 4]]["x"], host["x"][1:5], mesh, ROWS)


@on_each_mesh
def check_ragged_and_non_tensor_entries_follow(mesh):
    host = TensorDict(x=np.arange(4, dtype="f4"), batch_size=[4])
    host["r"] = nested_tensor([np.full(n, n, "f4") for n in (1, 2, 3, 4)])
    host["s"] = tensordict.NonTensorStack(*"abcd")
    td = host.to(NamedSharding(mesh, ROWS))
    picked = td.where((td.select("x") > 1)["x"], td[::-1])
    assert picked["s"] == list("dccd")
    same(picked[1]["r"], np.full(3, 3), mesh, P())


@on_each_mesh
def check_a_store_is_read_by_rows(mesh):
    host, path = sample().set("task", "go"), FOLDER / f"store-{RANK}"
    host["table"] = UnbatchedTensor(np.ones(5, "f4"))
    parts = nested_tensor([np.ones(n % 3, "f4") for n in range(16)])
    host.update(TensorDict(r=parts, batch_size=[16]).reshape(8, 2))
    host.save(path)
    read, seen = OnDisk.read, []

    def spy(entry, index):
        block = read(entry, index)
        seen.extend(block[:, 0, 0] // 6 if entry.shape == (8, 2, 3) else [])
        return block

    with mock.patch.object(OnDisk, "read", spy):
        td = TensorDict.load_memmap(path, device=NamedSharding(mesh, ROWS), backend="jax")
    assert seen == list(range(4 * RANK, 4 * RANK + 4) if COORDINATOR else range(8))
    same(td["x"], host["x"], mesh, ROWS)
    same(td["n", "y"], host["n", "y"], mesh, ROWS)
    same(td["table"].data, np.ones(5), mesh, P())
    same(td[2, 1]["r"], np.ones(2), mesh, P())
    assert (td["task"], td.is_memmap()) == ("go", False)
    part = TensorDict.load_memmap(path, backend="jax")[4:].to(NamedSharding(mesh, ROWS))
    same(part["x"], host["x"][4:], mesh, ROWS)
    with pytest.raises(ValueError, match="needs backend='jax'"):
        TensorDict.load_memmap(path, device=NamedSharding(mesh, ROWS), backend="numpy")


@on_each_mesh
def check_leaving_the_mesh(mesh):
    td = sample().to(NamedSharding(mesh, ROWS))
    if COORDINATOR:
        with pytest.raises(ValueError, match=r"'x'.*Other processes hold parts"):
            td.to_backend("numpy")
    else:
        assert (td.to_backend("numpy") == sample()).all()
        with pytest.raises(AssertionError, match="gathered"), staying_on_devices():
            td.to_backend("numpy")
        assert td.to("cpu:2")["x"].device == jax.devices()[2]


if __name__ == "__main__":
    if COORDINATOR:
        jax.distributed.initialize(
            COORDINATOR[0],
            num_processes=2,
            process_id=RANK,
            cluster_detection_method="deactivate",
            coordinator_bind_address=COORDINATOR[0],
            initialization_timeout=120,
        )
        # JAX has no option for the address of its collectives, and would take the host name's.
        jaxlib = jax._src.lib._jax
        on_loopback = partial(jaxlib.make_gloo_tcp_collectives, hostname="127.0.0.1")
        with mock.patch.object(jaxlib, "make_gloo_tcp_collectives", on_loopback):
            jax.devices()
    run_checks(globals())
