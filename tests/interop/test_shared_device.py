"""Conversions between torch and JAX on one GPU, for which the CPU poses here."""

import numpy as np
import pytest
from helpers import grid, refused

from tensordict import TensorDict, set_device_checks
from tensordict.backend import DataLossError


@pytest.fixture
def reads(on_torch, on_jax, monkeypatch):
    """Have both backends call their device "cuda:0", and record the size of what they read."""
    sizes = []
    for lib in (on_torch, on_jax):
        cls, cpu = type(lib.backend), lib.backend.device("cpu")

        def recording(backend, array, copy=None, to_numpy=cls.to_numpy):
            sizes.append(int(np.prod(tuple(array.shape))))
            return to_numpy(backend, array, copy)

        monkeypatch.setattr(cls, "device_name", lambda backend, device: "cuda:0")
        monkeypatch.setattr(cls, "device", lambda backend, name, cpu=cpu: cpu)
        monkeypatch.setattr(cls, "is_on_accelerator", cls.is_concrete)
        monkeypatch.setattr(cls, "to_numpy", recording)
    return sizes


@pytest.fixture
def without_x64(on_jax):
    import jax

    with jax.enable_x64(False):
        yield


def test_arrays_cross_without_the_host(on_torch, on_jax, reads):
    td = on_jax.make({"x": grid(3, 2)}, [3])  # Without a GPU, it is not committed to a device.
    there = td.to_backend("torch")
    back = there.to_backend("jax")
    assert reads == []
    on_torch.check(there["x"], grid(3, 2))
    on_jax.check(back["x"], grid(3, 2))


@pytest.mark.parametrize(("dtype", "culprit"), [("int64", 2**31), ("float64", 1e39)])
def test_jax_narrows_on_the_device(on_torch, on_jax, reads, without_x64, dtype, culprit):
    td = TensorDict(x=on_torch.array(grid(100), dtype))
    narrow = td.to_backend("jax")
    with set_device_checks(False):
        td.to_backend("jax")
    assert reads == [1]
    on_jax.check(narrow["x"], grid(100), dtype.replace("64", "32"))
    td["x"][7] = culprit
    with pytest.raises(DataLossError, match=r"'x'.*jax_enable_x64"):
        td.to_backend("jax")


def test_a_write_from_another_framework_stays_on_the_device(on_torch, on_jax, reads, without_x64):
    ours, theirs = on_jax.make({"x": [0.0, 0.0]}, [2]), on_torch.make({"x": np.array([1, 2**40])})
    ours.update_({"x": theirs["x"]})
    assert reads == []
    on_jax.check(ours["x"], [1, 2**40], "float32")
    reads.clear()
    theirs.update_({"x": on_jax.array([3.0, 4.0])})
    assert reads == [1]
    on_torch.check(theirs["x"], [3, 4], "int64")
    with refused(theirs, DataLossError, "'x'"):
        theirs.update_({"x": on_jax.array([3.5, 4.0])})


def test_a_negated_view_crosses_with_its_sign(on_torch, on_jax, reads, monkeypatch):
    negated = on_torch.array([1 + 2j]).conj().imag
    # As CuPy does, take the tensor without a copy of its own.
    monkeypatch.setattr(
        type(on_jax.backend), "from_dlpack", lambda _, x, copy: on_jax.array(np.from_dlpack(x))
    )
    on_jax.check(TensorDict(x=negated).to_backend("jax")["x"], [-2])


def test_where_wraps_no_integer_that_it_chooses(on_jax, without_x64):
    large = on_jax.make({"x": np.array([2**32 - 1, 5], "uint32")}, [2])
    signed = on_jax.make({"x": [-1, -2]}, [2])
    on_jax.check(large.where([False, True], signed)["x"], [-1, 5])
    with pytest.raises(DataLossError, match="'x'"):
        large.where([True, False], signed)
