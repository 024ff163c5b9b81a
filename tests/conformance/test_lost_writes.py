"""A write to a store reaches it whole, or says that it does not."""

import os
import shutil

import numpy as np
import pytest
from helpers import host
from stores import Step

from tensordict import TensorDict, append_memmap, lazy_stack, load_memmap, nested


def rows(count=2):
    x = np.arange(count, dtype="float32")
    return TensorDict(x=x, s=["a" * 600_000] * count, batch_size=[count], backend="numpy")


def first_row(path):
    row = load_memmap(path, backend="numpy", mode="r")[0]
    return float(row["x"]), row["s"][0]


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("is_locked", [False, True])
def test_adding_to_a_key_reaches_the_store(lib, tmp_path, is_lazy, is_locked):
    td = TensorDict(
        x=np.zeros((2, 2), "float32"), n={"y": np.ones((2, 2), "int32")}, batch_size=[2]
    )
    (lazy_stack(td.unbind(0)) if is_lazy else td).save(tmp_path)
    disk = load_memmap(tmp_path, backend=lib.name)
    disk = disk.lock_() if is_locked else disk
    disk["x"] += 1
    disk["n", "y"] *= 3
    disk["n"]["y"] -= 1
    disk[0] = {"x": 7.0}
    found = load_memmap(tmp_path, backend="numpy")
    assert (found["x"].tolist(), found["n", "y"].tolist()) == ([[7, 7], [1, 1]], [[2, 2], [2, 2]])


def test_adding_to_a_nested_tensor_reaches_the_store(lib, tmp_path):
    parts = nested.nested_tensor([np.zeros(count, "int32") for count in (1, 2)])
    rows().set("parts", parts).save(tmp_path)
    disk = load_memmap(tmp_path, backend=lib.name)
    disk["parts"] += 1
    disk[0] = {"parts": [9]}
    assert load_memmap(tmp_path)["parts"].tolist() == [[9], [1, 1]]


def test_adding_to_a_field_reaches_the_store(lib, tmp_path):
    Step(np.zeros(2, "float32"), batch_size=[2]).save(tmp_path)
    disk = load_memmap(tmp_path, backend=lib.name)
    disk.obs += 1
    assert host(load_memmap(tmp_path).obs).tolist() == [1, 1]


def test_assigning_a_key_leaves_the_store_alone(lib, tmp_path):
    rows().save(tmp_path)
    disk, private = (load_memmap(tmp_path, backend=lib.name, mode=mode) for mode in (None, "r"))
    disk["x"] = disk["x"] + 1
    private["x"] += 1
    assert host(disk["x"]).tolist() == host(private["x"]).tolist() == [1, 2]
    assert first_row(tmp_path) == (0, "a")


def test_a_result_of_another_dtype_does_not_go_into_the_store(lib, tmp_path):
    lazy_stack([TensorDict(x=np.array([255], "uint8"))] * 2).save(tmp_path)
    disk = load_memmap(tmp_path, backend=lib.name)
    if not lib.mutable:
        with pytest.warns(UserWarning, match="different dtype or shape from entry 'x'"):
            disk["x"] *= lib.array([2], "int32")
        assert host(disk["x"]).tolist() == [[510], [510]]
    assert host(load_memmap(tmp_path)["x"]).tolist() == [[255], [255]]


@pytest.mark.needs("replacing")
def test_an_array_that_has_left_the_store_does_not_stop_writes(lib, tmp_path):
    rows().save(tmp_path)
    disk = load_memmap(tmp_path, backend=lib.name)
    before = disk.copy()
    disk.exclude("x", inplace=True).save(tmp_path)
    disk[0] = {"s": "z"}
    with pytest.raises(RuntimeError, match="only a part of a row"):
        before[0] = {"x": 1.0, "s": "y"}
    assert load_memmap(tmp_path)[0]["s"] == "z"


def add_to_key(disk):
    disk["x"] += 1


WRITES = {
    "key": add_to_key,
    "row": lambda disk: disk.__setitem__(0, {"x": 5.0}),
    "view": lambda disk: disk[:1].select("x").add_(5.0),
    "string": lambda disk: disk.set_at_("s", "z", 0),
    "parts": lambda disk: disk.select("parts").zero_(),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_without_permission_warns(lib, tmp_path, monkeypatch, write):
    rows().set("parts", nested.nested_tensor([np.ones(1, "int32")] * 2)).save(tmp_path)
    monkeypatch.setattr(os, "access", lambda *args: False)  # Root may write any file.
    disk = load_memmap(tmp_path, backend=lib.name)
    with pytest.warns(UserWarning, match="no write permission.*mode='r'"):
        WRITES[write](disk)
    WRITES[write](load_memmap(tmp_path, backend=lib.name, mode="r"))
    WRITES[write](disk.clone())
    assert first_row(tmp_path) == (0, "a")


@pytest.mark.needs("replacing")
@pytest.mark.parametrize("is_replaced", [False, True])
def test_no_half_row_reaches_a_store_that_has_moved(lib, tmp_path, is_replaced):
    rows().save(tmp_path / "store")
    disk = load_memmap(tmp_path / "store", backend=lib.name)
    os.rename(tmp_path / "store", tmp_path / "moved")
    if is_replaced:
        rows().save(tmp_path / "store")
    with pytest.raises(RuntimeError, match=r"'s'.*moved away"):
        disk[0] = {"x": 1.0, "s": "z"}
    assert first_row(tmp_path / "moved") == (0, "a")


@pytest.mark.needs("replacing")
@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="only Linux tells it from moved")
def test_a_store_that_was_deleted_is_still_memory(lib, tmp_path):
    rows().save(tmp_path / "store")
    disk = load_memmap(tmp_path / "store", backend=lib.name)
    shutil.rmtree(tmp_path / "store")
    disk[0] = {"x": 1.0, "s": "z"}
    assert (host(disk["x"]).tolist(), disk[0]["s"]) == ([1, 1], "z")


@pytest.mark.needs("replacing")
@pytest.mark.parametrize("layout", ["json", "log"])
def test_no_half_row_follows_an_append_beside_hard_links(lib, tmp_path, layout):
    store, backup = tmp_path / "store", tmp_path / "backup"
    rows().save(store, text_layout=layout)
    disk = load_memmap(store, backend=lib.name)
    shutil.copytree(store, backup, copy_function=os.link)
    append_memmap(store, rows(1))
    with pytest.raises(RuntimeError, match=r"'s'.*memmap_refresh_"):
        disk[0] = {"x": 1.0, "s": "z"}
    with pytest.warns(UserWarning, match=r"x\.memmap was a link.*memmap_refresh_"):
        disk[1] = {"x": 1.0}
    assert first_row(store) == (0, "a")
    disk.memmap_refresh_()[0] = {"x": 1.0, "s": "z"}
    assert (first_row(store), first_row(backup)) == ((1, "z"), (0, "a"))
    assert len(load_memmap(backup, verify=True)) == 2
