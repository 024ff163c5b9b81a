"""Operators, element-wise methods and reductions."""

import operator

import numpy as np
import pytest
from helpers import grid, refused

X, Y = np.array([[1, 2], [4, 8]], "float32"), np.array([2, 3], "float32")
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]


@pytest.fixture
def td(lib):
    return lib.make({"x": X, "sub": {"y": Y}, "tag": ["a", "b"]}, [2])


def check(lib, td, x, y):
    lib.check(td["x"], x)
    lib.check(td["sub", "y"], y)


@pytest.mark.parametrize("name", ARITHMETIC + COMPARISONS)
def test_operator_takes_a_number_on_either_side(lib, td, name):
    op = getattr(operator, name)
    check(lib, op(td, 2), op(X, 2), op(Y, 2))
    check(lib, op(2, td), op(2, X), op(2, Y))


@pytest.mark.parametrize("name", ARITHMETIC + COMPARISONS)
def test_operator_matches_containers_by_key(lib, td, name):
    op, other = getattr(operator, name), {"tag": ["a", "c"], "sub": {"y": Y[::-1]}, "x": X.T}
    check(lib, op(td, lib.make(other, [2])), op(X, X.T), op(Y, Y[::-1]))


@pytest.mark.parametrize("name", ["sub", "truediv", "lt"])
def test_array_operand_spans_the_batch(lib, td, name):
    op = getattr(operator, name)
    for array in (lib.array(Y), Y):
        check(lib, op(td, array), op(X, Y[:, None]), op(Y, Y))
    check(lib, op(Y, td), op(Y[:, None], X), op(Y, Y))


@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.in_memory
def test_augmented_operator_writes_in_place(lib, td, name):
    op, old = getattr(operator, name), td["x"]
    assert getattr(operator, f"i{name}")(td, 2) is td
    check(lib, td, op(X, 2), op(Y, 2))
    lib.check(old, op(X, 2) if lib.mutable else X)


@pytest.mark.parametrize("op", [operator.and_, operator.or_, operator.xor])
def test_logical_operators(lib, op):
    p, q = np.array([True, True, False]), np.array([True, False, False])
    lib.check(op(lib.make({"x": p}, [3]), ~lib.make({"x": q}, [3]))["x"], op(p, ~q), "bool")


def test_methods_match_their_operators(lib, td):
    check(lib, abs(-td), X, Y)
    check(lib, td.add(td, alpha=2).div(3).mul(td).pow(2).sub(1), X**4 - 1, Y**4 - 1)
    check(lib, td.sub_(td, alpha=3).abs_().div_(2).pow_(2), X**2, Y**2)


def test_strings_pass_through_arithmetic_and_are_compared_for_equality(lib, td):
    assert (td + 1)["tag"] == (td * td)["tag"] == ["a", "b"]
    lib.check((td == td.replace(tag=["a", "c"]))["tag"], [True, False], "bool")
    assert (td == td.clone()).all()
    assert (td != td.replace(tag=["a", "c"])).any()


def test_result_does_not_share_its_strings(td):
    (td + 1)["tag"][0] = "new"
    assert td["tag"] == ["a", "b"]


def test_batch_sizes_broadcast(lib):
    td, row = lib.make({"x": grid(2, 3)}, [2, 3]), lib.make({"x": [10, 20, 30]}, [3])
    for result in (td + row, row + td):
        assert result.batch_size == (2, 3)
        lib.check(result["x"], [[10, 21, 32], [13, 24, 35]])
    with refused(row, RuntimeError):
        row.add_(td)
    with pytest.raises(RuntimeError):
        td + lib.make({"x": [1, 2]}, [2])


def test_key_on_one_side_only_is_named(lib, td):
    fewer = td.exclude(("sub", "y"))
    for operation in (lambda: td + fewer, lambda: fewer + td, lambda: td.add_(fewer)):
        with refused(td, KeyError, r"sub.*y"):
            operation()


def test_default_stands_in_for_a_missing_key(lib):
    first, second = lib.make({"u": [1], "v": [2]}, [1]), lib.make({"v": [3], "w": [4]}, [1])
    assert list(first.sub(second, default="intersection").keys()) == ["v"]
    result = first.sub(second, default=10).to_dict(convert_tensors=True)
    assert result == {"u": [-9], "v": [-1], "w": [6]}


@pytest.mark.parametrize("operand", ["word", None, object()], ids=["str", "None", "object"])
def test_operand_must_be_numeric(td, operand):
    with refused(td, TypeError):
        td.add_(operand)


def test_in_place_result_that_an_entry_cannot_hold_writes_nothing(lib):
    td = lib.make({"first": [1.0, 2.0], "count": [1, 2]}, [2])
    for operation in (lambda: td.add_(0.5), lambda: td.div_(2)):
        with refused(td, RuntimeError, "count"):
            operation()
    with refused(td, RuntimeError, "count"):
        td.add_(lib.make({"first": [1.0, 1.0], "count": grid(2, 3)}, [2]))


def test_in_place_failure_in_the_backend_writes_nothing(lib):
    td = lib.make({"first": [1.0, 2.0], "flag": [True, False]}, [2])
    with refused(td, (RuntimeError, TypeError), "flag"):
        td.neg_()


def test_in_place_operand_is_read_before_anything_is_written(lib):
    td = lib.make({"a": [1, 2], "b": [10, 20]}, [2])
    td.add_(td["a"])
    assert td.to_dict(convert_tensors=True) == {"a": [2, 4], "b": [11, 22]}


def test_array_under_two_keys_is_changed_once(lib):
    array = lib.array([1, 2])
    td = lib.make({}, [2]).update({"a": array, "b": array}).add_(10)
    assert td.to_dict(convert_tensors=True) == {"a": [11, 12], "b": [11, 12]}


def test_arithmetic_keeps_arrays_without_dimensions_writable(lib, td):
    row = td[1] + 1
    lib.check(row.add_(1)["sub", "y"], 5)


@pytest.fixture
def table(lib):
    x, y = grid(2, 3, 2).astype("float32"), grid(2, 3).astype("float32")
    return lib.make({"x": x, "sub": {"y": y}, "note": "n"}, [2, 3])


@pytest.mark.parametrize("name", ["sum", "mean"])
@pytest.mark.parametrize(
    ("dim", "axis", "keep"), [(0, 0, False), (-1, 1, True), ((0, 1), (0, 1), False)], ids=str
)
def test_reduction_removes_batch_dimensions(lib, table, name, dim, axis, keep):
    result, model = getattr(table, name)(dim, keep), getattr(np, name)
    x, y = (model(ids, axis, keepdims=keep) for ids in (grid(2, 3, 2), grid(2, 3)))
    check(lib, result, x, y)
    assert (result.batch_size, result["note"]) == (y.shape, "n")


def test_reduction_over_everything_or_over_features(lib, table):
    check(lib, table.sum(), 66, 15)
    check(lib, table.mean("feature"), grid(2, 3, 2).mean(-1), grid(2, 3))
    assert (table.sum().batch_size, table.sum("feature").batch_size) == ((), (2, 3))


def test_reduction_across_entries_weighs_every_element_alike(lib, table):
    lib.check(table.sum(reduce=True), 81)
    lib.check(table.mean(reduce=True), 81 / 18)
    lib.check(table.sum("feature", reduce=True), grid(2, 3, 2).sum(-1) + grid(2, 3))


def test_sum_counts_true_values(lib):
    lib.check(lib.make({"x": [True, False, True]}, [3]).sum(0)["x"], 2)


def test_mean_of_integers_needs_a_dtype(lib):
    td = lib.make({"count": [1, 2]}, [2])
    with pytest.raises(RuntimeError, match="count"):
        td.mean()
    lib.check(td.mean(dtype="float32")["count"], 1.5, "float32")


@pytest.mark.parametrize("dim", [2, -3, (0, 0), "time"], ids=str)
def test_reduction_refuses_a_bad_dimension(table, dim):
    with pytest.raises((IndexError, RuntimeError)):
        table.sum(dim)


def test_all_and_any(lib):
    td = lib.make({"x": [[True, False], [True, True]], "sub": {"y": [[0, 0], [0, 3]]}}, [2, 2])
    assert td.any() is True
    assert td.all() is False
    check(lib, td.all(1), [False, True], [False, False])
    check(lib, td.any(0), [True, True], [False, True])
    assert (td[:0].all(), td[:0].any()) == (True, False)
