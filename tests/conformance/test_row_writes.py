"""Writing rows, by assignment and through `at`."""

import numpy as np
import pytest
from helpers import grid, refused, value_refused

S = np.s_


@pytest.mark.parametrize(
    "index",
    [1, S[1:], S[:, ::-2], ..., None, S[1, 2], [1, 0], range(1), [True, False], S[[0, 1], [2, 0]]],
    ids=str,
)
def test_write_changes_the_same_rows_of_every_entry(lib, index):
    td, ids = lib.grid(2, 3), grid(2, 3)
    ids[index] += 101
    td[index] = lib.rows(ids[index])
    lib.check_rows(td, ids)


def test_one_row_broadcasts_over_the_selection(lib):
    td = lib.grid(2, 3)
    td[:] = lib.rows([7, 8, 9])
    lib.check_rows(td, [[7, 8, 9]] * 2)


def test_mapping_writes_only_its_keys(lib):
    td = lib.grid(4)
    td[1] = {"id": 9, ("inner", "tag"): "new"}
    lib.check(td["id"], [0, 9, 2, 3])
    assert (td["inner", "tag"], td["tag"][1]) == (["n0", "new", "n2", "n3"], "t1")


def test_number_goes_into_every_array_and_spares_strings(lib):
    td = lib.grid(4)
    td[td["inner", "odd"]] = 0
    lib.check(td["inner", "deep", "z"], [[0, 0], [0, 0], [2, -2], [0, 0]], "int32")
    lib.check(td["inner", "odd"], [False] * 4, "bool")
    assert td["tag"] == ["t0", "t1", "t2", "t3"]


def test_new_key_is_allocated_with_zeros(lib):
    td = lib.make({}, [4])
    td[1] = lib.make({"x": [1.5, 2.5], "sub": {"flag": lib.array(True)}})
    td[[3]] = lib.make({"x": [[3.5, 4.5]]}, [1])
    lib.check(td["x"], [[0, 0], [1.5, 2.5], [0, 0], [3.5, 4.5]], "float32")
    lib.check(td["sub", "flag"], [False, True, False, False], "bool")


def test_empty_container_fills_row_by_row(lib):
    td = lib.make({}, [4])
    for row in range(4):
        td[row] = lib.rows(row)
    lib.check_rows(td, grid(4))


def test_locked_container_takes_rows_but_no_new_key(lib):
    td = lib.grid(4).lock_()
    td[0] = lib.rows(9)
    lib.check_rows(td, [9, 1, 2, 3])
    with refused(td, RuntimeError, "lock"):
        td[0] = {"id": 5, "new": 1}


@pytest.mark.parametrize(
    ("target", "source"), [(S[1:], S[:-1]), (S[:-1], S[1:]), (S[:], S[::-1]), ([1, 0], S[:2])]
)
def test_overlapping_rows_are_read_before_they_are_written(lib, target, source):
    td, ids = lib.grid(4), grid(4)
    td[target] = td[source]
    ids[target] = ids[source].copy()
    lib.check_rows(td, ids)


def test_two_entries_can_swap_rows(lib):
    td = lib.make({"a": [1, 2], "b": [3, 4]}, [2])
    td[:] = {"a": td["b"], "b": td["a"]}
    lib.check(td["a"], [3, 4])
    lib.check(td["b"], [1, 2])


def test_index_may_be_an_entry_that_the_write_changes(lib):
    td = lib.make({"next": [1, 1, 0], "x": [5, 6, 7]}, [3])
    td[td["next"]] = 2
    lib.check(td["x"], [2, 2, 7])


def test_augmented_assignment_applies_once(lib):
    td = lib.make({"x": [0, 1, 2, 3]}, [4])
    td[1:3] += 10
    td[[0, 1]] *= 2
    lib.check(td["x"], [0, 22, 12, 3])


def test_write_keeps_the_dtype_of_the_entry(lib):
    td = lib.make({"f": [0.5, 0.5], "i": [1, 1]}, [2])
    td[0] = {"f": lib.array(3), "i": lib.array(4.0)}
    lib.check(td["f"], [3, 0.5], "float32")
    lib.check(td["i"], [4, 1], "int32")


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_float_entry_takes_nan_and_infinity(lib, value):
    td = lib.make({"x": [1.0, 2.0]}, [2])
    td[0] = value
    lib.check(td["x"], [value, 2])


def test_wrong_shape_in_a_later_entry_writes_nothing(lib):
    td = lib.grid(4)
    other = lib.make({"id": lib.array(9), "tag": "new", "fresh": [1], "obs": lib.zeros(3)})
    with refused(td, RuntimeError, "obs"):
        td[0] = other


@pytest.mark.parametrize("value", [0.5, float("nan"), 300, -129, 1j, "word", {"x": 1}], ids=str)
def test_value_that_the_entry_cannot_hold_writes_nothing(lib, value):
    td = lib.make({"first": [1, 2], "sub": {"small": lib.array([1, 2], "int8")}}, [2])
    with refused(td, (RuntimeError, TypeError, ValueError), "small"):
        td[0] = {"first": 9, "sub": {"small": value}}


@pytest.mark.parametrize("values", [[1.0, 0.5], [1, 300]], ids=str)
def test_array_that_the_entry_cannot_hold_writes_nothing(lib, values):
    td = lib.make({"first": [1, 2], "small": lib.array([1, 2], "int8")}, [2])
    with value_refused(lib, td, ValueError, "small"):
        td[:] = {"first": lib.array([8, 9]), "small": lib.array(values)}


def test_number_that_one_entry_cannot_hold_writes_nothing(lib):
    td = lib.grid(4)
    with refused(td, ValueError, "odd"):
        td[0] = 7


@pytest.mark.parametrize("index", [4, -5, [0, 4], [2**32 + 1], [True, False]], ids=str)
def test_out_of_range_write_raises(lib, index):
    td = lib.grid(4)
    with refused(td, IndexError):
        td[index] = 0
    with refused(td, IndexError):
        td.at[index].set(0)


def test_wrong_number_of_rows_writes_nothing(lib):
    td = lib.grid(4)
    with refused(td, RuntimeError):
        td[:3] = lib.grid(2, start=8)
    with refused(td, RuntimeError, "tag"):
        td[:3] = {"id": 9, "tag": ["a", "b"]}


def test_write_into_an_expanded_entry_is_whole_or_refused(lib):
    td = lib.make({"first": grid(2, 3)}, [2, 3])
    td.update(lib.make({"wide": [[1], [2]]}, [2, 1]).expand(2, 3))
    if lib.mutable:
        with refused(td, (RuntimeError, ValueError), "wide"):
            td[:] = 9
    else:
        td[0, 0] = 9
        lib.check(td["wide"], [[9, 1, 1], [2, 2, 2]])


def test_at_set_returns_an_independent_copy(lib):
    td = lib.grid(4)
    updated = td.at[1].set(lib.rows(9))
    updated[0] = lib.rows(8)
    lib.check_rows(updated, [8, 9, 2, 3])
    lib.check_rows(td, grid(4))


def test_at_on_a_view_leaves_its_parent_alone(lib):
    td = lib.grid(4)
    lib.check_rows(td[1:3].at[0].set(lib.rows(9)), [9, 2])
    lib.check_rows(td, grid(4))


def test_at_add_counts_repeated_rows(lib):
    td = lib.make({"x": [0, 0, 0, 0]}, [4])
    lib.check(td.at[[1, 1, 3]].add(lib.make({"x": [1, 2, 4]}, [3]))["x"], [0, 3, 0, 4])
    lib.check(td["x"], [0, 0, 0, 0])


def test_donated_write_updates_the_container_itself(lib):
    td = lib.grid(4)
    assert td.at[1].set(lib.rows(9), donate=True) is td
    lib.check_rows(td, [0, 9, 2, 3])


def test_at_needs_exactly_one_index(lib):
    with pytest.raises(TypeError):
        lib.grid(4).at.set(0)
    with pytest.raises(TypeError):
        lib.grid(2, 3).at[0][1]


def test_array_broadcasts_into_every_entry(lib):
    td = lib.make({"a": grid(2, 3), "sub": {"b": grid(2, 3)}}, [2])
    td[1] = lib.array([7, 8, 9])
    lib.check(td["sub", "b"], [[0, 1, 2], [7, 8, 9]])


def test_repeated_row_takes_all_its_entries_from_one_value(lib):
    td = lib.grid(4)
    td[[1, 1, 1]] = lib.rows([7, 8, 9])
    lib.check_rows(td, [0, 9, 2, 3])


def test_new_nested_key_keeps_its_own_batch_dimensions(lib):
    td = lib.make({}, [2, 3])
    td[:, [2, 0]] = lib.rows([[2, 0], [5, 3]])
    td[td["id"] == 0] = lib.rows([0, 1, 4])
    lib.check_rows(td, grid(2, 3))


def test_at_works_on_a_locked_container_and_can_add_keys(lib):
    td = lib.grid(4).lock_()
    lib.check(td.at[1].set({"new": lib.array(5)})["new"], [0, 5, 0, 0])
    assert "new" not in td
