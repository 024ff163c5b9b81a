"""Writes that could reach only part of a row, or wrap a value around."""

import numpy as np
import pytest
from helpers import grid, host, refused

from tensordict import NonTensorData, pad_sequence


@pytest.mark.parametrize(
    "arrange",
    [
        lambda td: td.transpose(0, 1).clone(),
        lambda td: td.transpose(0, 1).clone().transpose(0, 1),
        lambda td: td.set("obs", td.transpose(0, 1).clone().transpose(0, 1)["obs"]),
    ],
)
def test_a_write_to_a_reshape_reaches_all_of_a_row_or_none(lib, arrange):
    td = arrange(lib.grid(2, 3))
    flat = td.reshape(-1)
    flat[0] = lib.rows(50)
    assert host(flat["id"])[0] == 50
    lib.check_rows(td, host(td["id"]))


def test_different_updates_of_one_array_are_all_made(lib):
    shared = lib.array([0, 0])
    td = lib.make({}, [2]).update(a=shared, b=shared)
    td += lib.make({"a": [1, 1], "b": [10, 10]}, [2])
    lib.check(td["a"], [11, 11] if lib.mutable else [1, 1])


def test_one_element_is_written_to_every_selected_row(lib):
    td = lib.grid(2)
    td[:] = lib.rows(7)
    lib.check_rows(td, [7, 7])


def test_the_last_value_wins_for_every_entry(lib):
    td, rows = lib.grid(3, 2), np.arange(600) % 3
    td[rows, 1] = lib.rows(np.arange(600) + 100)
    lib.check_rows(td, [[0, 697], [2, 698], [4, 699]])


def test_strings_of_another_batch_size_are_refused(lib):
    td, other = lib.grid(3), lib.make({"tag": "q"}, [7])
    with refused(td, RuntimeError, r"\[7\]"):
        td[[0, 1]] = other
    with refused(td, RuntimeError, r"\[7\]"):
        td.update(other)


@pytest.mark.parametrize(
    "use", [lambda td: td.add_(300), lambda td: td + 300, lambda td: td == 300]
)
def test_an_integer_operand_never_wraps_around(lib, use):
    td = lib.make({"x": np.array([44], "uint8")}, [1])
    with refused(td, OverflowError, "'x'"):
        use(td)


def test_an_empty_sample_does_not_turn_integers_into_floats(lib):
    samples = [lib.make({"ids": lib.zeros(0)}), lib.make({"ids": [2**24 + 1]})]
    assert host(pad_sequence(samples)["ids"]).tolist() == [[0], [2**24 + 1]]


def test_equality_notices_missing_strings(lib):
    with pytest.raises(KeyError, match="'tag'"):
        lib.grid(2) == lib.grid(2).exclude("tag")  # noqa: B015


def test_fill_refuses_strings(lib):
    td = lib.grid(2)
    with refused(td, RuntimeError, "'tag'"):
        td.fill_("tag", 0)


def test_the_value_of_non_tensor_data_can_be_set():
    entry = NonTensorData("a", batch_size=[2])
    entry.data = "b"
    assert entry.tolist() == ["b", "b"]


def test_reductions_of_no_rows_and_over_no_dims(lib):
    td = lib.make({"x": grid(3), "tag": list("abc")}, [3])
    lib.check(td[:0].sum()["x"], 0)
    lib.check(td.sum((), reduce=True), 3)
