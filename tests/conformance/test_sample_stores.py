"""Stores that PyTorch's tensordict 0.15.7 wrote, and the values that it put in them."""

import json
import shutil
from fractions import Fraction

import numpy as np
import pytest
from helpers import dtype_name, host
from stores import SAMPLES, files_in

import tensordict
from tensordict import LazyStackedTensorDict, TensorClass
from tensordict.backend import BackendError

EXPECTED = json.loads((SAMPLES / "expected.json").read_text(encoding="utf-8"))
KINDS = {
    "non_tensor": tensordict.NonTensorData,
    "metadata": tensordict.MetaData,
    "non_tensor_stack": tensordict.NonTensorStack,
}


class Point(TensorClass):
    __module__ = "__main__"
    x: np.ndarray
    label: str


def load(sample, folder):
    path = folder / sample["path"]
    if sample["form"] in ("directory", "tdz"):
        return tensordict.load_memmap(path, allow_pickle=sample["path"] == "pickled")
    if sample["form"] == "safetensors":
        pytest.importorskip("safetensors", reason="needs the safetensors library")
    return getattr(tensordict, f"from_{sample['form']}")(path)


def at(td, key):
    for part in key:
        td = td.tensordicts[part] if isinstance(part, int) else tensordict.TensorDict.get(td, part)
    return td


def numbers(values):
    if isinstance(values, list):
        return [numbers(value) for value in values]
    if isinstance(values, dict):
        return complex(values["re"], values["im"])
    return float(values) if isinstance(values, str) else values


def has_dtype(lib, name):
    try:
        return lib.backend.dtype(name) is not None
    except BackendError:
        return False


def check_leaf(lib, td, leaf):
    kind, values = leaf["kind"], leaf["values"]
    if kind == "tensor" and not has_dtype(lib, leaf["dtype"]):
        # The values come in a narrower dtype that holds them, or not at all.
        try:
            entry = at(td, leaf["key"])
        except (BackendError, OverflowError):
            return
        np.testing.assert_array_equal(host(entry), numbers(values))
        return
    entry = at(td, leaf["key"])
    if kind == "tensor":
        assert (dtype_name(entry), list(entry.shape)) == (leaf["dtype"], leaf["shape"])
        found = host(entry) if "float" not in leaf["dtype"] else host(entry).astype(float)
        np.testing.assert_array_equal(
            found, np.array(numbers(values), found.dtype).reshape(found.shape)
        )
    elif kind == "ragged":
        parts = entry.unbind()
        assert [host(part).tolist() for part in parts] == values
        assert dtype_name(parts[0]) == leaf["dtype"]
    elif kind == "unbatched":
        assert isinstance(entry, tensordict.UnbatchedTensor)
        assert host(entry.data).tolist() == values
        assert dtype_name(entry.data) == leaf["dtype"] or not has_dtype(lib, leaf["dtype"])
    elif kind == "pickled":
        assert entry.data == Fraction(1, 3)
    else:
        assert (type(entry), list(entry.batch_size)) == (KINDS[kind], leaf["shape"])
        assert entry.to_dict() == values


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_loads_with_its_values(lib, tmp_path, name):
    sample = EXPECTED[name]
    shutil.copytree(SAMPLES / name, tmp_path / name)
    td = load(sample, tmp_path)
    assert td.backend == lib.name
    for container in sample["containers"]:
        found = at(td, container["key"])
        assert (list(found.batch_size), found.names) == (
            container["batch_size"],
            container["names"],
        )
        assert isinstance(found, LazyStackedTensorDict) == (container["kind"] == "lazy_stack")
        assert isinstance(found, Point) == (container["kind"] == "tensorclass")
    for leaf in sample["leaves"]:
        check_leaf(lib, td, leaf)
    del td, found
    assert files_in(tmp_path / name) == files_in(SAMPLES / name)


def test_a_store_goes_from_a_device_and_back(lib, tmp_path):
    lib.grid(3).save(tmp_path)
    disk = tensordict.load_memmap(tmp_path, lib.device, backend=lib.name)
    lib.check_rows(disk, [0, 1, 2])
    lib.check_rows(disk[[2, 0]], [2, 0])
