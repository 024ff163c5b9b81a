"""`with` on the result of a reversible operation, which writes back at the end."""

import numpy as np
import pytest
from helpers import grid, refused

from tensordict import lazy_stack

IDS = grid(2, 3)
OPERATIONS = {
    "transpose": lambda td: td.transpose(0, 1),
    "permute": lambda td: td.permute(1, 0),
    "movedim": lambda td: td.movedim(0, 1),
    "reshape": lambda td: td.reshape(3, 2),
    "view": lambda td: td.view(-1),
    "flatten": lambda td: td.flatten(),
    "unflatten": lambda td: td.unflatten(0, (1, 2)),
    "unsqueeze": lambda td: td.unsqueeze(0),
    "squeeze": lambda td: td.squeeze(),
    "flip": lambda td: td.flip(1),
    "roll": lambda td: td.roll(1, 1),
    "roll flat": lambda td: td.roll(2),
    "rot90": lambda td: td.rot90(),
    "flatten_keys": lambda td: td.flatten_keys(),
    "unflatten_keys": lambda td: td.unflatten_keys(),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_new_entries_come_back_in_the_shape_of_the_source(lib, name):
    td = lib.rows(IDS).rename("env", "time")
    keys = set(td.keys(True))
    with OPERATIONS[name](td) as inside:
        inside["twice"], inside["label"] = inside["id"] * 2, inside.get("tag")
    lib.check_rows(td, IDS)
    lib.check(td["twice"], 2 * IDS)
    assert (td["label"], td["split"]) == (td["tag"], "train")
    assert set(td.keys(True)) == keys | {"twice", "label"}
    assert td.names == td["inner"].names == ["env", "time"]


@pytest.mark.parametrize("name", ["transpose", "flip", "flatten_keys", "unflatten_keys"])
def test_locked_source_is_written_in_place(lib, name):
    td = lib.make({"inner": {"id": IDS}}, [2, 3]).lock_()
    with OPERATIONS[name](td) as inside:
        inside.mul_(2)
    lib.check(td["inner", "id"], 2 * IDS)
    assert td.is_locked


@pytest.mark.parametrize("name", ["transpose", "flatten", "flip", "flatten_keys"])
def test_members_of_a_lazy_stack_get_the_entries(lib, name):
    members = [lib.rows(ids) for ids in IDS]
    td = lazy_stack(members)
    with OPERATIONS[name](td) as inside:
        inside["twice"] = inside["id"] * 2
    lib.check(members[1]["twice"], 2 * IDS[1])
    lib.check_rows(members[1], IDS[1])


def test_keys_that_exist_keep_their_form(lib):
    td = lib.make({"a.b": [1], "c": {"d": [2]}})
    with td.flatten_keys() as flat:
        flat.update({"c.d": flat["c.d"] + 1, "e.f": flat["a.b"]})
    with td.unflatten_keys() as deep:
        deep.update({("a", "b"): deep["a", "b"] + 5, ("g", "h"): deep["c", "d"]})
    expected = {"a.b": [6], "c": {"d": [3]}, "e": {"f": [1]}, "g.h": [3]}
    assert td.to_dict(convert_tensors=True) == expected


def test_cast_is_undone(lib):
    td = lib.make({"n": np.array([1, 2], "int8")}, [2])
    with td.to("float32") as floats:
        floats["n"], floats["half"] = floats["n"] * 2, floats["n"] / 2
    lib.check(td["n"], [2, 4], "int8")
    lib.check(td["half"], [0.5, 1], "float32")


def test_block_that_raises_writes_nothing(lib):
    td = lib.rows(IDS)
    with refused(td, KeyError), td.flip(0) as inside:
        inside.set("new", inside["id"])["missing"]


def test_result_that_cannot_be_undone_is_refused(lib):
    td = lib.rows(IDS)
    for result in (td.repeat(1, 2), td.flatten().clear_refs_for_compile_()):
        with pytest.raises(RuntimeError, match="nothing to undo"), result:
            pass


def test_changed_strings_come_back(lib):
    td = lib.make({"x": [1, 2], "all": "a", "one": "b"}, [2])
    with td.unsqueeze(0) as inside:
        inside["all"] = "c"
        inside[0, 1] = {"one": "d"}
    assert (td.get("all").tolist(), td["one"]) == (["c", "c"], ["b", "d"])
