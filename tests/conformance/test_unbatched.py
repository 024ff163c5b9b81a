"""`UnbatchedTensor` as an array, and as an operand."""

import copy
import pickle

import numpy as np
import pytest
from helpers import grid, refused

from tensordict import UnbatchedTensor, assert_close


@pytest.fixture
def td(lib):
    return lib.make({"x": [1.0, 2.0], "table": UnbatchedTensor(lib.array([3.0, 4.0, 5.0]))}, [2])


def test_it_reads_as_its_array(lib):
    table = UnbatchedTensor([3, 4, 5])
    assert (table.shape, int(table[1]), [int(x) for x in table]) == ((3,), 4, [3, 4, 5])
    assert np.asarray(table).tolist() == [3, 4, 5]
    assert repr(table) == f"UnbatchedTensor({table.data!r})"
    one = UnbatchedTensor(lib.array(2.0))
    assert (bool(one), int(one), float(one)) == (True, 2, 2.0)


def test_it_has_the_length_of_its_array(td):
    assert len(td["table"]) == 3
    with pytest.raises(TypeError, match="no length"):
        len(UnbatchedTensor(1.0))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_it_is_copied_with_its_batch_size(td, clone):
    table = clone(td["table"])
    assert (tuple(table.batch_size), np.asarray(table).tolist()) == ((2,), [3, 4, 5])


def test_as_an_operand_it_meets_the_last_dimensions(lib):
    td, scale = lib.make({"x": grid(3, 2)}, [3]), UnbatchedTensor(lib.array([1, 10]))
    for result in (td * scale, scale * td):
        lib.check(result["x"], grid(3, 2) * [1, 10])
    lib.check(td.where([True, False, False], scale)["x"], [[0, 1], [1, 10], [1, 10]])


def test_as_an_index_it_is_its_array(lib):
    lib.check_rows(lib.grid(3)[UnbatchedTensor(lib.array([2, 0]))], [2, 0])


def test_an_operand_may_reach_it_only_without_batch_dimensions(lib, td):
    lib.check((td * lib.array(2.0))["table"].data, [6, 8, 10])
    with refused(td, RuntimeError, "'table'.*has a value for each row"):
        td *= lib.array([2.0, 3.0])


def test_apply_wraps_its_result_again(lib, td):
    result = td.apply(lambda x: lib.array([7.0, 8.0]))
    assert isinstance(result["table"], UnbatchedTensor)
    lib.check(result[0]["table"].data, [7, 8])


def test_apply_with_a_new_batch_size_leaves_it_alone(lib, td):
    result = td.apply(lambda x: x[:1], batch_size=[1])
    lib.check(result["table"].data, [3, 4, 5])
    assert tuple(result["table"].batch_size) == (1,)


def test_writing_rows_of_the_container_itself_keeps_it(lib, td):
    td[:1] = td[1:]
    lib.check(td["x"], [2, 2])
    lib.check(td["table"].data, [3, 4, 5])


def test_assert_close_compares_it(lib, td):
    assert_close(td, td.clone())
    with pytest.raises(AssertionError, match="table"):
        assert_close(td, td.clone().set("table", UnbatchedTensor(lib.array([3.0, 4.0, 6.0]))))
