"""A container taken by integers and slices writes back to its parent, on every backend."""

import numpy as np
import pytest
from helpers import grid, refused

S = np.s_
WRITES = {
    "copy_": lambda view, value: view.copy_(value),
    "update_": lambda view, value: view.update_(value),
    "update": lambda view, value: view.update(value, inplace=True),
    "update_at_": lambda view, value: view.update_at_(value, ...),
    "setitem": lambda view, value: view.__setitem__(..., value),
}
EDITS = {
    "set_": (lambda view: view.set_("x", 9), 9),
    "set": (lambda view: view.set("x", 9, inplace=True), 9),
    "set_at_": (lambda view: view.set_at_("x", 9, [0, 1]), 9),
    "fill_": (lambda view: view.fill_("x", 9), 9),
    "zero_": (lambda view: view.zero_(), 0),
    "add_": (lambda view: view.add_(4), 9),
    "neg_": (lambda view: view.neg_(), -5),
    "apply_": (lambda view: view.apply_(lambda x: x * 2), 10),
}


@pytest.mark.parametrize("index", [1, S[1:3], S[::-1]], ids=str)
@pytest.mark.parametrize("write", WRITES)
def test_rows_written_into_a_view_reach_the_parent(lib, write, index):
    td, ids = lib.grid(4), grid(4)
    ids[index] += 101
    view = td[index]
    WRITES[write](view, lib.rows(ids[index]))
    lib.check_rows(view, ids[index])
    lib.check_rows(td, ids)


@pytest.mark.parametrize("name", EDITS)
def test_in_place_method_of_a_view_reaches_the_parent(lib, name):
    td, (edit, value) = lib.make({"x": [5, 5, 5, 5]}, [4]), EDITS[name]
    edit(td[1:3])
    lib.check(td["x"], [5, value, value, 5])


def test_chain_of_views_writes_to_the_root(lib):
    td = lib.grid(2, 3)
    td[1][::-1][:2][0] = lib.rows(9)
    lib.check_rows(td, [[0, 1, 2], [3, 4, 9]])


def test_nested_container_of_a_view_writes_to_the_root(lib):
    td = lib.grid(4)
    td[1]["inner"].update_(lib.rows(8)["inner"])
    td["inner"][2]["deep"][1].set_("z", 77)
    lib.check(td["inner", "deep", "z"], [[0, 0], [8, -8], [2, 77], [3, -3]])
    assert td["inner", "tag"] == ["n0", "n8", "n2", "n3"]


def test_sibling_views_keep_each_others_writes(lib):
    td = lib.grid(4)
    left, right = td[:3], td[1:]
    left[1] = lib.rows(8)
    right[2] = lib.rows(9)
    lib.check_rows(td, [0, 8, 2, 9])


def test_write_through_an_old_view_keeps_newer_rows_of_the_parent(lib):
    td = lib.grid(4)
    view = td[:2]
    td[0] = lib.rows(8)
    view[1] = lib.rows(9)
    lib.check_rows(td, [8, 9, 2, 3])


def test_arithmetic_on_an_old_view_starts_from_the_current_values(lib):
    td = lib.make({"x": [1, 1, 1, 1]}, [4])
    view = td[:2]
    td.add_(10)
    view.mul_(2)
    lib.check(td["x"], [22, 22, 11, 11])


@pytest.mark.parametrize(
    "parts",
    [iter, lambda td: td.unbind(), lambda td: td.split(2), lambda td: td.batches(2)],
    ids=["iter", "unbind", "split", "batches"],
)
def test_parts_write_back(lib, parts):
    td = lib.grid(4)
    for part in parts(td):
        part.copy_(lib.rows(np.full(part.batch_size, 9)))
    lib.check_rows(td, [9] * 4)


def test_string_set_in_a_view_reaches_the_parent(lib):
    td = lib.grid(4)
    td[1:]["tag"][0] = "first"
    td[2].set_("tag", "second")
    td[3].set_("split", "val")
    assert td["tag"] == ["t0", "first", "second", "t3"]
    assert td["split"] == ["train", "train", "train", "val"]


@pytest.mark.parametrize("index", [[1, 2], [False, True, True, False], range(1, 3)], ids=str)
def test_rows_taken_by_an_array_are_a_copy(lib, index):
    td = lib.grid(4)
    td[index].copy_(lib.grid(2, start=8))
    lib.check_rows(td, grid(4))


def test_clone_of_a_view_is_detached(lib):
    td = lib.grid(4)
    td[1:3].clone().copy_(lib.grid(2, start=8))
    lib.check_rows(td, grid(4))


def test_replacing_an_entry_of_a_view_leaves_the_parent_alone(lib):
    td = lib.grid(4)
    view = td[1:3]
    view["id"], view["tag"], view["new"] = lib.array([8, 9]), ["a", "b"], lib.zeros(2)
    view.set_("id", 7).set_("tag", ["c", "d"])
    lib.check_rows(td, grid(4))
    assert "new" not in td


def test_view_does_not_write_into_an_entry_that_replaced_its_own(lib):
    td = lib.make({"x": [0, 1, 2, 3]}, [4])
    view = td[1:3]
    td["x"] = lib.array([5, 6, 7, 8])
    view.zero_()
    lib.check(td["x"], [5, 6, 7, 8])
    lib.check(view["x"], [0, 0])


def test_view_of_a_locked_parent_writes_back(lib):
    td = lib.grid(4).lock_()
    td[1].copy_(lib.rows(9))
    lib.check_rows(td, [0, 9, 2, 3])


def test_failed_write_into_a_view_leaves_the_parent_alone(lib):
    td = lib.grid(4)
    with refused(td, RuntimeError, "obs"):
        td[1].update_({"id": 9, "tag": "new", "obs": lib.zeros(3)})


def test_long_chain_of_views_writes_back(lib):
    view = td = lib.make({"x": [0, 1, 2, 3]}, [4])
    for _ in range(1500):
        view = view[0:4]
    view[1] = 9
    lib.check(td["x"], [0, 9, 2, 3])


@pytest.mark.parametrize("row", [lambda td: td[0], lambda td: td.unbind(0)[0], lambda td: td[:1]])
def test_a_reversed_view_writes_back_from_inside_another_container(lib, row):
    td = lib.make({"x": [1, 2, 3]}, [3])
    outer = lib.make({"y": [4, 5, 6]}, [3]).set("n", td[::-1])
    row(outer).zero_()
    lib.check(td["x"], [1, 2, 0])
    lib.check(outer["n", "x"], [0, 2, 1])
    lib.check(outer["y"], [0, 5, 6])
