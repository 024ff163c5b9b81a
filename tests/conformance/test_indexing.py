"""Reading rows."""

import numpy as np
import pytest
from helpers import grid, host

S = np.s_
FORMS = [
    *(1, -1, np.int64(1), S[1:], S[::-1], S[5:9], S[:, ::-2], None, ..., (), S[..., 0], S[1, 2]),
    *(S[None, :, None], [1, 0], [-1, -1], range(2), [True, False], [[0, 1], [1, 0]]),
    *(S[:, [2, 0]], S[[0, 1], [2, 0]], S[[1, 0], 1:], S[:, range(2, 0, -1)]),
]


@pytest.mark.parametrize("index", FORMS, ids=str)
def test_index_reads_the_same_rows_of_every_entry(lib, index):
    lib.check_rows(lib.grid(2, 3)[index], grid(2, 3)[index])


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_integer_array_of_any_width_selects_rows(lib, dtype):
    lib.check_rows(lib.grid(4)[lib.array([3, -4], dtype)], [3, 0])


def test_array_without_dimensions_acts_as_an_integer(lib):
    lib.check_rows(lib.grid(4)[lib.array(2)], 2)


def test_mask_flattens_the_dimensions_that_it_spans(lib):
    td = lib.grid(2, 3)
    lib.check_rows(td[td["inner", "odd"]], [1, 3, 5])


def test_selecting_nothing_keeps_the_entries(lib):
    for index in ([], lib.array([False] * 4), slice(2, 2)):
        lib.check_rows(lib.grid(4)[index], [])


def test_integers_apply_before_arrays(lib):
    lib.check_rows(lib.grid(2, 3, 4)[1, :, [3, 0]], grid(2, 3, 4)[1][:, [3, 0]])


def test_arrays_apart_put_their_dimension_first(lib):
    lib.check_rows(lib.grid(2, 3, 4)[[1, 0], :, [3, 0]], [[15, 19, 23], [0, 4, 8]])


def test_flipping_and_rolling_by_index_keep_strings_with_their_rows(lib):
    td = lib.grid(4)
    assert td[::-1]["tag"] == ["t3", "t2", "t1", "t0"]
    lib.check_rows(td[np.roll(np.arange(4), 1)], [3, 0, 1, 2])


@pytest.mark.parametrize(
    "index", [2, -3, S[0, 3], [0, 2], [-3], S[:, [3]], range(3), 2**32 + 1, [2**32 + 1]], ids=str
)
def test_out_of_range_index_raises(lib, index):
    with pytest.raises(IndexError, match="out of range"):
        lib.grid(2, 3)[index]


def test_out_of_range_array_raises(lib):
    for index in (lib.array([0, 4]), lib.array(4), np.array([2**64 - 1], "uint64"), [2**70]):
        with pytest.raises(IndexError):
            lib.grid(4)[index]


def test_range_is_checked_even_without_entries(lib):
    with pytest.raises(IndexError):
        lib.make({}, [4])[[4]]


@pytest.mark.parametrize(
    "index",
    [S[0, 0, 0], S[..., ...], [True], S[[0, 1], [0, 1, 2]], 1.0, [0.5], [[0], [0, 1]], {0}],
    ids=str,
)
def test_malformed_index_raises(lib, index):
    with pytest.raises(IndexError):
        lib.grid(2, 3)[index]


def test_zero_step_raises(lib):
    with pytest.raises(ValueError, match="step"):
        lib.grid(4)[::0]


def test_container_without_batch_has_no_rows(lib):
    td = lib.rows(2)
    with pytest.raises(IndexError):
        td[0]
    with pytest.raises(TypeError):
        iter(td)
    lib.check_rows(td[None], [2])


def test_iteration_yields_rows(lib):
    rows = list(lib.grid(2, 3))
    assert len(rows) == 2
    for row, ids in zip(rows, grid(2, 3)):
        lib.check_rows(row, ids)


def test_get_at_indexes_one_entry(lib):
    td = lib.grid(4)
    lib.check(td.get_at("obs", (1, 0)), 1.25)
    assert td.get_at(("inner", "tag"), [3, 0]).tolist() == ["n3", "n0"]
    assert td.get_at("absent", 0, "fallback") == "fallback"


def test_gather_picks_along_one_dimension(lib):
    td = lib.grid(2, 3)
    lib.check_rows(td.gather(1, lib.array([[2, 0], [1, 1]])), [[2, 0], [4, 4]])
    lib.check_rows(td.gather(-2, lib.array([[1, 0, 1]])), [[3, 1, 5]])


@pytest.mark.parametrize("index", [[[3], [0]], [0, 1], [[0]] * 3, [[0.0], [1.0]]], ids=str)
def test_gather_refuses_a_bad_index(lib, index):
    with pytest.raises((IndexError, RuntimeError)):
        lib.grid(2, 3).gather(1, lib.array(index))


def ids_of(batches):
    return [host(batch["id"]).tolist() for batch in batches]


def test_batches_cover_the_rows_in_order(lib):
    td = lib.grid(4)
    assert ids_of(td.batches(3)) == [[0, 1, 2], [3]]
    assert ids_of(td.batches(3, drop_last=True)) == [[0, 1, 2]]
    assert ids_of(td.batches(9, drop_last=True)) == ids_of(td[:0].batches(2)) == []


def test_a_seed_gives_one_order_on_every_backend(lib):
    order = np.random.default_rng(7).permutation(12).reshape(3, 4)
    for batch, ids in zip(lib.grid(12).batches(4, shuffle=True, seed=7), order, strict=True):
        lib.check_rows(batch, ids)


def test_unseeded_shuffles_differ_and_lose_no_row(lib):
    td = lib.make({"id": grid(40)}, [40])
    first, second = (ids_of(td.batches(40, shuffle=True))[0] for _ in range(2))
    assert first != second
    assert sorted(first) == list(range(40))


def test_batches_checks_its_arguments_at_the_call(lib):
    with pytest.raises(ValueError, match="positive"):
        lib.grid(4).batches(0)
    with pytest.raises(TypeError):
        lib.grid(4).batches(1.5)
    with pytest.raises(IndexError):
        lib.rows(0).batches(1)
