"""In-place arithmetic on NumPy's own kernels: its memory, and what it leaves after an error."""

import tracemalloc
import warnings

import numpy as np
import pytest

from tensordict import TensorDict

ROWS = 100_000


def large(seed):
    random = np.random.default_rng(seed)
    return TensorDict({key: random.random((ROWS, 2)) + 1 for key in "abcd"}, [ROWS])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("add", lambda other: [other]),
        ("pow", lambda other: [2]),
        ("sigmoid", lambda other: []),
        ("lerp", lambda other: [other, 0.25]),
        ("addcdiv", lambda other: [other, other]),
        ("addcmul", lambda other: [other, other["a"][:, 0]]),
    ],
)
def test_it_takes_no_more_extra_memory_than_one_entry(name, arguments):
    td, given = large(0), arguments(large(1))
    expected = getattr(td, name)(*given)
    tracemalloc.start()
    try:
        getattr(td, name + "_")(*given)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * td["a"].nbytes
    for key in "abcd":
        np.testing.assert_array_equal(td[key], expected[key])


def test_a_floating_point_error_in_a_later_entry_changes_nothing():
    td = TensorDict(a=np.ones(2), b=np.zeros(2), batch_size=[2])
    with np.errstate(divide="raise"), pytest.raises(ArithmeticError):
        td.log_()
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        td.log_()
    assert td.to_dict(convert_tensors=True) == {"a": [1, 1], "b": [0, 0]}


def test_a_negative_integer_power_in_a_later_entry_changes_nothing():
    td = TensorDict(a=np.array([2, 3]), b=np.array([2, 3]), batch_size=[2])
    with np.errstate(all="ignore"), pytest.raises((ValueError, RuntimeError), match="'b'"):
        td.pow_({"a": [2, 2], "b": [2, -1]})
    assert td["a"].tolist() == [2, 3]


def test_a_dtype_without_the_operation_in_a_later_entry_changes_nothing():
    td = TensorDict(a=np.ones(2), b=np.ones(2, bool), batch_size=[2])
    with np.errstate(all="ignore"), pytest.raises((TypeError, RuntimeError), match="'b'"):
        td.neg_()
    assert td["a"].tolist() == [1, 1]


def test_an_empty_entry_does_not_hide_a_dtype_without_the_operation():
    td = TensorDict(a=np.ones(1), b=np.ones(1, bool), c=np.ones(0, bool))
    with np.errstate(all="ignore"), pytest.raises((TypeError, RuntimeError), match="'b'"):
        td.neg_()
    assert td["a"].tolist() == [1]


def test_an_element_that_long_windows_share_is_updated_once():
    line = np.full(ROWS, 2.0)
    TensorDict(x=np.lib.stride_tricks.sliding_window_view(line, 2, writeable=True)).pow_(2)
    assert set(line) == {4}
