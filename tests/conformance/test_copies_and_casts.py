"""Copies, pickles, dtypes and devices."""

import copy
import pickle

import numpy as np
import pytest
from helpers import device_of, dtype_name, grid, refused, snapshot, value_refused

from tensordict import MetaData, UnbatchedTensor, cat, pad_sequence

DEEP = {
    "clone": lambda td: td.clone(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda td: pickle.loads(pickle.dumps(td)),
}
SHALLOW = {"copy": lambda td: td.copy(), "copy.copy": copy.copy, "clone": lambda x: x.clone(False)}


@pytest.mark.parametrize("how", DEEP)
def test_deep_copy_is_equal_and_independent(lib, how):
    td = lib.grid(4)
    td.names = ["row"]
    td.update({"table": UnbatchedTensor(lib.zeros(3)), "config": MetaData({"sizes": [1]})})
    before, result = snapshot(td), DEEP[how](td)
    assert (snapshot(result), result.device) == (before, td.device)
    assert type(result.get("config")) is MetaData
    result[0] = lib.rows(9)
    result.set_("table", 5)["config"]["sizes"].append(2)
    assert (snapshot(td), td["config"]) == (before, {"sizes": [1]})


@pytest.mark.parametrize("how", DEEP)
def test_deep_copy_of_a_view_is_writable_and_detached(lib, how):
    td = lib.grid(4)
    result = DEEP[how](td[::-1])
    result[0] = lib.rows(9)
    lib.check_rows(result, [9, 2, 1, 0])
    lib.check_rows(td, grid(4))


def test_clone_of_an_expansion_is_writable(lib):
    td = lib.rows(2).expand(4).clone()
    td[0] = lib.rows(9)
    lib.check_rows(td, [9, 2, 2, 2])


@pytest.mark.parametrize("how", SHALLOW)
@pytest.mark.in_memory
def test_shallow_copy_shares_arrays_but_not_structure(lib, how):
    td = lib.grid(4)
    result = SHALLOW[how](td)
    assert result["inner", "odd"] is td["inner", "odd"]
    del result["inner", "odd"]
    lib.check_rows(td, grid(4))


def test_pickle_keeps_the_lock_and_the_backend(lib):
    td = DEEP["pickle"](lib.make({"sub": {}}, [2], lock=True, backend=lib.name))
    assert td["sub"].is_locked
    assert td.backend == lib.name


def test_pickle_of_a_row_holds_only_that_row(lib):
    td = lib.make({"tag": [f"row {i}" for i in range(5000)]}, [5000])
    assert len(pickle.dumps(td[3])) < 2000


def test_cast_takes_a_name_a_dtype_or_a_model(lib):
    td, model = lib.grid(4), lib.zeros(1)
    for target in ("float32", model.dtype, np.float32, model, lib.make({"x": model})):
        result = td.to(target)
        lib.check(result["inner", "odd"], [0, 1, 0, 1], "float32")
        assert (result.dtype, result["tag"]) == (model.dtype, td["tag"])
    assert td.dtype is None


def test_cast_filter_chooses_the_entries(lib):
    result = lib.grid(4).to("int16", cast_filter=lambda key, x: dtype_name(x) == "int32")
    assert (dtype_name(result["id"]), dtype_name(result["obs"])) == ("int16", "float32")


@pytest.mark.parametrize(("value", "dtype"), [(300, "int8"), (-1, "uint8"), (2**20, "int16")])
def test_integer_that_a_cast_cannot_hold_raises(lib, value, dtype):
    td = lib.make({"first": [1], "sub": {"big": [value]}}, [1])
    with value_refused(lib, td, OverflowError, r"sub.*big"):
        td.to(dtype, inplace=True)


def test_wide_integer_is_kept_or_refused(lib):
    big, td = 2**40 + 5, lib.make({}, [1])
    try:
        lib.backend.dtype("int64")
    except TypeError:
        for value in ([big], np.array([big])):
            with refused(td, OverflowError, "big"):
                td["big"] = value
    else:
        assert td.set("big", [big]).to_dict(convert_tensors=True) == {"big": [big]}


@pytest.mark.parametrize("value", [2**70, [2**70], [-1, 2**63]], ids=str)
def test_integer_that_no_dtype_holds_raises(lib, value):
    td = lib.make({})
    with refused(td, OverflowError, "huge"):
        td["huge"] = value


@pytest.mark.parametrize("target", ["float33", "nowhere", 1.5])
def test_unknown_dtype_or_device_raises(lib, target):
    with pytest.raises((RuntimeError, TypeError), match=str(target)):
        lib.grid(4).to(target)


def test_round_trip_through_the_cpu(lib):
    td = lib.grid(4)
    device, on_cpu = device_of(td["id"]), td.cpu()
    assert on_cpu.device == on_cpu["inner"].device == device_of(on_cpu["id"])
    lib.check_rows(on_cpu.to(device), grid(4))


def test_device_applies_to_entries_set_later(lib):
    td = lib.make({}, [2], device=device_of(lib.zeros(1)))
    td["sub", "x"] = lib.make({"x": [1, 2]}, [2]).cpu()["x"]
    lib.check(td["sub", "x"], [1, 2])
    assert td["sub"].device == td[0].device == td.device


def test_container_without_a_device_leaves_arrays_on_theirs(lib):
    td = lib.grid(4, device=None)
    assert td.device is None
    td[[1]] = lib.rows([9], device=None)
    td[0] = {"id": 0, "new": lib.array(5)}
    lib.check(td.pop("new"), [5, 0, 0, 0])
    lib.check_rows(cat([td[[3, 1]], td.where([False] * 4, td)[:2]]), [3, 9, 0, 9])
    padded = pad_sequence([td[:1], td[:2]], return_mask=True)
    lib.check(padded["masks", "id"], [[True, False], [True, True]])
    lib.check((td.select("id") + np.ones(4, "int32"))["id"], [1, 10, 3, 4])
    lib.check((td == td)["tag"], [True] * 4)
