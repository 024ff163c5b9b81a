"""`stack`, `cat` and `where`."""

import numpy as np
import pytest
from helpers import grid, refused

from tensordict import cat, stack

JOINS = pytest.mark.parametrize("join", [stack, cat])


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize(("join", "model"), [(stack, np.stack), (cat, np.concatenate)])
def test_join_orders_every_entry_alike(lib, join, model, dim):
    parts = [grid(2, 3), grid(2, 3, start=6)]
    lib.check_rows(join([lib.rows(ids) for ids in parts], dim), model(parts, dim))


def test_stack_takes_many_rows(lib):
    lib.check_rows(stack(lib.rows(row) for row in range(70)), grid(70))


def test_cat_takes_uneven_and_empty_parts(lib):
    lib.check_rows(cat([lib.rows([7]), lib.rows([]), lib.rows([8, 9, 1])]), [7, 8, 9, 1])


def test_join_matches_by_key(lib):
    first, second = lib.make({"u": [1], "w": [2]}, [1]), lib.make({"w": [4], "u": [3]}, [1])
    lib.check(cat([first, second])["u"], [1, 3])


def test_join_promotes_instead_of_truncating(lib):
    first, second = lib.make({"x": [1]}, [1]), lib.make({"x": [1.5]}, [1])
    lib.check(cat([first, second])["x"], [1, 1.5])
    lib.check(stack([first, second])["x"], [[1], [1.5]])


def test_cat_of_different_constants_gives_one_value_a_row(lib):
    parts = [lib.make({"split": "train"}, [1]), lib.make({"split": "val"}, [2])]
    assert cat(parts)["split"] == ["train", "val", "val"]


@JOINS
def test_join_of_one_container_copies_it(lib, join):
    td = lib.grid(4)
    joined = join([td])
    joined[...] = lib.rows(np.full(joined.batch_size, 9))
    lib.check_rows(td, grid(4))


def test_join_writes_into_out(lib):
    out = lib.grid(4)
    assert cat([lib.rows([9, 8]), lib.rows([7, 6])], out=out) is out
    lib.check_rows(out, [9, 8, 7, 6])
    with refused(out, RuntimeError):
        stack([lib.rows(1), lib.rows(2)], out=out)


@JOINS
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", [{}, {"odd": [[1, 2]]}, {"odd": "word"}, {"odd": {"x": [1]}}])
def test_entry_that_differs_between_members_is_named(lib, join, other, order):
    members = [lib.make({"sub": {"odd": [1]}}, [1]), lib.make({"sub": other}, [1])]
    with pytest.raises(RuntimeError, match=r"sub.*odd"):
        join(members[::order])


@JOINS
def test_join_refuses_bad_members(lib, join):
    with pytest.raises(RuntimeError):
        join([])
    with pytest.raises(TypeError):
        join([lib.grid(4), {"id": 1}])
    with pytest.raises(RuntimeError):
        join([lib.grid(2, 3), lib.grid(2, 2)])
    with pytest.raises(IndexError):
        join([lib.grid(4)], 2)


def test_where_picks_whole_rows(lib):
    td, other = lib.grid(2, 3), lib.grid(2, 3, start=10)
    lib.check_rows(td.where(td["inner", "odd"], other), [[10, 1, 12], [3, 14, 5]])
    lib.check_rows(td.where(lib.array([False, True]), other), [[10, 11, 12], [3, 4, 5]])


def test_where_with_a_number_keeps_dtypes_and_strings(lib):
    td = lib.make({"x": [[1, 2], [3, 4]], "tag": ["a", "b"]}, [2])
    result = td.where([True, False], 0)
    lib.check(result["x"], [[1, 2], [0, 0]], "int32")
    assert result["tag"] == ["a", "b"]


def test_where_pads_keys_that_one_side_lacks(lib):
    first, second = lib.make({"u": [1, 2]}, [2]), lib.make({"w": [3, 4]}, [2])
    with pytest.raises(KeyError, match=r"'[uw]'"):
        first.where([True, False], second)
    result = first.where([True, False], second, pad=9)
    lib.check(result["u"], [1, 9])
    lib.check(result["w"], [9, 4])
    assert "w" not in first


def test_where_can_write_into_its_own_operand(lib):
    td = lib.grid(4)
    assert td.where(td["inner", "odd"], lib.grid(4, start=11), out=td) is td
    lib.check_rows(td, [11, 1, 13, 3])


@pytest.mark.parametrize("condition", [[1, 0, 1, 0], [True, False]], ids=str)
def test_where_needs_a_boolean_condition_over_the_batch(lib, condition):
    with pytest.raises(RuntimeError):
        lib.grid(4).where(lib.array(condition), lib.grid(4))


def test_where_never_wraps_a_number_around(lib):
    td = lib.make({"small": lib.array([1, 2], "uint8")}, [2])
    with pytest.raises((OverflowError, RuntimeError), match="small"):
        td.where([True, False], 300)
