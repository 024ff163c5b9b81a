"""`tensordict.nested`, and `NestedTensor` outside a container."""

import copy
import operator
import pickle

import numpy as np
import pytest
from helpers import dtype_name, grid, host

from tensordict import NestedTensor, nested
from tensordict.backend import get_backend
from tensordict.nested import as_nested_tensor, nested_tensor, to_padded_tensor

T, F = True, False
ROWS = [[1], [2, 3, 4], [], [5, 6]]
WIDE = [grid(3, 2), grid(3, 4, start=10)]
TALL = [grid(1, 2), grid(3, 2, start=10)]
BOTH = [grid(1, 3), grid(2, 2, start=10)]
BUILDERS = pytest.mark.parametrize("build", [nested_tensor, as_nested_tensor])


def ragged(lib, rows=ROWS, dtype="int32"):
    return nested_tensor([lib.array(row, dtype) for row in rows])


def check(lib, nt, rows, dtype=None):
    assert isinstance(nt, NestedTensor)
    assert len(nt) == len(rows)
    for part, row in zip(nt.unbind(), rows, strict=True):
        lib.check(part, row, dtype)


@BUILDERS
@pytest.mark.parametrize("kind", [list, tuple])
def test_parts_go_back_to_back_in_one_buffer(lib, build, kind):
    nt = build(kind(lib.array(row, "int32") for row in ROWS))
    check(lib, nt, ROWS, "int32")
    assert (nt.shape, nt.ndim, nt.backend, nt.is_nested) == ((4, -1), 2, lib.name, True)
    assert nt.tolist() == [host(part).tolist() for part in nt] == ROWS
    lib.check(nt.values(), [1, 2, 3, 4, 5, 6])
    lib.check(nt.offsets(), [0, 1, 4, 4, 6])
    lib.check(nt.lengths(), [1, 3, 0, 2])
    lib.check(nt.mask(), [[T, F, F], [T, T, T], [F, F, F], [T, T, F]], "bool")
    lib.check(nt.mask("left"), [[F, F, T], [T, T, T], [F, F, F], [F, T, T]], "bool")
    assert repr(nt) == f"NestedTensor(shape=[4, -1], dtype=int32, backend={lib.name!r})"


@pytest.mark.parametrize(
    ("parts", "shape", "lengths"),
    [(TALL, (2, -1, 2), [1, 3]), (WIDE, (2, 3, -1), [2, 4]), (BOTH, (2, -1, -1), [1, 2])],
)
def test_parts_may_differ_in_any_dimension(lib, parts, shape, lengths):
    nt = ragged(lib, parts)
    check(lib, nt, parts)
    check(lib, nt[[1, 1, 0]], [parts[1], parts[1], parts[0]])
    assert nt.shape == shape
    lib.check(nt.sizes(), [part.shape for part in parts])
    lib.check(nt.lengths(), lengths)


@BUILDERS
def test_the_dtype_is_that_of_the_first_part_unless_given(lib, build):
    parts = [lib.array([1.5]), lib.array([2, 3])]
    check(lib, build(parts), [[1.5], [2, 3]], "float32")
    check(lib, build(parts, dtype="int32"), [[1], [2, 3]], "int32")
    check(lib, build([parts[1]], dtype=parts[0].dtype), [[2, 3]], "float32")


def test_lists_of_numbers_become_parts(lib):
    nt = nested_tensor([[1], [2.5, 3]])
    assert (nt.backend, nt.tolist()) == (lib.name, [[1], [2.5, 3]])
    check(lib, nested_tensor([lib.array([1]), [2, 3]]), [[1], [2, 3]], "int32")


@pytest.mark.parametrize("rows", [[[1, 2], []], [[], [1, 2]]])
def test_an_empty_list_is_an_empty_part(lib, rows):
    nt = nested_tensor(rows)
    assert nt.tolist() == rows
    assert dtype_name(nt.values()).startswith("int")


@BUILDERS
@pytest.mark.parametrize("count", [1, 2])
def test_a_list_is_always_copied(lib, build, count):
    part = lib.array([1, 2])
    nt = build([part] * count)
    nt[0] = lib.array([8, 9])
    lib.check(part, [1, 2])
    check(lib, nt, [[8, 9], [1, 2]][:count])


def test_a_dense_array_is_shared_and_a_nested_one_returned(lib):
    dense = lib.array(grid(2, 3))
    nt = as_nested_tensor(dense)
    check(lib, nt, grid(2, 3))
    assert as_nested_tensor(nt) is nt
    assert as_nested_tensor(nt, dtype=nt.dtype, device=nt.device) is nt
    check(lib, as_nested_tensor(nt, dtype="float32"), grid(2, 3), "float32")
    nt[1] = 9
    lib.check(dense, [[0, 1, 2], [9, 9, 9]] if lib.mutable else grid(2, 3))


@BUILDERS
def test_bad_parts_and_layouts_are_refused(lib, build):
    with pytest.raises(RuntimeError, match="dimensions"):
        build([lib.zeros(2), lib.zeros(2, 2)])
    with pytest.raises(RuntimeError, match="at least one"):
        build([])
    with pytest.raises(TypeError):
        build(["a", "b"])
    with pytest.raises(RuntimeError, match="layout"):
        build([lib.zeros(2)], layout="jagged")
    check(lib, build([lib.zeros(2)], layout=0), [[0, 0]])


def test_a_vector_has_no_rows_to_nest(lib):
    with pytest.raises(RuntimeError, match="at least two dimensions"):
        as_nested_tensor(lib.zeros(3))


@pytest.mark.parametrize("option", ["requires_grad", "pin_memory"])
def test_an_option_that_the_backend_lacks_is_refused(lib, option):
    if lib.name == "torch":
        pytest.skip("torch has autograd and pinned memory")
    with pytest.raises(RuntimeError, match=lib.name):
        nested_tensor([lib.zeros(2)], **{option: True})


def test_padding_follows_or_precedes_the_data(lib):
    nt = ragged(lib)
    lib.check(to_padded_tensor(nt, -1), [[1, -1, -1], [2, 3, 4], [-1] * 3, [5, 6, -1]], "int32")
    lib.check(nt.to_padded_tensor(padding_side="left"), [[0, 0, 1], [2, 3, 4], [0] * 3, [0, 5, 6]])


@pytest.mark.parametrize("parts", [TALL, WIDE, BOTH])
@pytest.mark.parametrize("size", [(2, 3, 4), (3, 4, 5)])
def test_output_size_may_grow_every_dimension(lib, parts, size):
    expected = np.full(size, -1)
    for row, part in zip(expected, parts):
        row[: part.shape[0], : part.shape[1]] = part
    lib.check(to_padded_tensor(ragged(lib, parts), -1, size), expected)


@pytest.mark.parametrize("size", [(4, 2), (3, 3), (4,), (4, 3, 1)])
def test_too_small_an_output_size_is_refused(lib, size):
    with pytest.raises(RuntimeError, match="output_size"):
        to_padded_tensor(ragged(lib), 0, size)


@pytest.mark.parametrize("value", [0.5, float("nan")])
def test_padding_that_the_dtype_cannot_hold_is_refused(lib, value):
    with pytest.raises((ValueError, RuntimeError), match="int32"):
        to_padded_tensor(ragged(lib), value)


def test_padding_copies_even_when_there_is_none(lib):
    nt = ragged(lib, [[1, 2], [3, 4]])
    dense = to_padded_tensor(nt, 0)
    nt[:] = 7
    lib.check(dense, [[1, 2], [3, 4]])
    with pytest.raises(TypeError, match="nested"):
        to_padded_tensor(dense, 0)


@pytest.mark.parametrize(
    "index",
    [
        *(np.s_[1:3], np.s_[::-1], np.s_[::2], np.s_[:0], ...),
        *([3, -4, 3], [2], [T, F, T, T], [F] * 4, range(1, 3)),
    ],
    ids=str,
)
def test_rows_are_taken_by_any_index(lib, index):
    rows = [ROWS[i] for i in np.arange(4)[index]]
    nt = ragged(lib)
    for form in [index, np.array(index), lib.array(index)] if type(index) is list else [index]:
        check(lib, nt[form], rows)
    lib.check(nt[index].values(), [x for row in rows for x in row])
    lib.check(nt[index].offsets(), np.cumsum([0, *map(len, rows)]))
    lib.check(nt[index].sum(), [sum(row) for row in rows])


def test_one_row_is_a_plain_array(lib):
    nt = ragged(lib)
    for index in (3, -1, np.int64(3), lib.array(3)):
        lib.check(nt[index], [5, 6])
    with pytest.raises(IndexError):
        nt[4]


def test_an_index_of_two_dimensions_gives_a_grid_of_rows(lib):
    nt = ragged(lib)[lib.array([[0, 3], [2, 0]])]
    assert (nt.shape, nt.tolist()) == ((2, 2, -1), [[[1], [5, 6]], [[], [1]]])
    lib.check(nt.to_padded_tensor(), [[[1, 0], [5, 6]], [[0, 0], [1, 0]]])
    lib.check(nt.lengths(), [[1, 2], [0, 1]])
    lib.check(nt.sum(), [[1, 11], [0, 1]])
    lib.check(nt.mask(), [[[T, F], [T, T]], [[F, F], [T, F]]])


def test_rows_can_be_written_with_other_lengths(lib):
    nt = ragged(lib)
    tail = nt[2:]
    nt[0] = lib.array([7, 8])
    tail[0] = [9]
    nt[[3, 1]] = ragged(lib, [[], [4]])
    # Like a slice of an immutable array, one of a nested tensor is independent.
    check(lib, nt, [[7, 8], [4], [9] if lib.mutable else ROWS[2], []], "int32")
    check(lib, tail, [[9], [] if lib.mutable else ROWS[3]])


def test_cat_joins_the_rows(lib):
    nt = ragged(lib)
    check(lib, nested.cat([nt[::-1], nt[:0], lib.array([[7, 8]])]), [*ROWS[::-1], [7, 8]])
    check(lib, nested.cat([ragged(lib, TALL), ragged(lib, WIDE)]), TALL + WIDE)
    check(lib, nested.cat([nt, ragged(lib, [[0.5]], "float32")]), [*ROWS, [0.5]])
    with pytest.raises(RuntimeError, match="dimensions"):
        nested.cat([nt, ragged(lib, TALL)])


def test_casts_keep_the_rows(lib):
    nt = ragged(lib)[::-1]
    check(lib, nt.to("float32"), ROWS[::-1], "float32")
    check(lib, nt.astype("int16"), ROWS[::-1], "int16")
    on_host = nt.to_backend("numpy")
    assert (type(on_host.values()), on_host.tolist()) == (np.ndarray, ROWS[::-1])
    check(lib, on_host.to_backend(lib.name, lib.device), ROWS[::-1], "int32")


@pytest.mark.parametrize(
    "duplicate", [NestedTensor.clone, copy.deepcopy, lambda nt: pickle.loads(pickle.dumps(nt))]
)
def test_a_duplicate_is_ragged_on_the_same_axis_and_shares_nothing(lib, duplicate):
    nt = ragged(lib, WIDE)
    other = duplicate(nt)
    nt[:] = 0
    assert (other.shape, other.backend) == ((2, 3, -1), lib.name)
    assert other.tolist() == [part.tolist() for part in WIDE]


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "mod", "pow", "and_", "or_", "xor", "eq", "lt", "ge"]
)
def test_operators_work_element_by_element(lib, name):
    nt, op = ragged(lib), getattr(operator, name)
    rows = [np.array(row, "int32") for row in ROWS]
    check(lib, op(nt, 2), [op(row, 2) for row in rows])
    check(lib, op(2, nt), [op(2, row) for row in rows])
    check(lib, op(nt[::-1], nt[[3, 2, 1, 0]]), [op(row, row) for row in rows[::-1]])


def test_division_unary_operators_and_map(lib):
    nt = ragged(lib, [[1], [-2, 4]], "float32")
    check(lib, nt / 2, [[0.5], [-1, 2]], "float32")
    check(lib, 2 / nt, [[2], [-1, 0.5]])
    check(lib, -nt, [[-1], [2, -4]])
    check(lib, abs(nt), [[1], [2, 4]])
    check(lib, ~(nt > 0), [[F], [T, F]], "bool")
    check(lib, nt.map(lambda x: x[:, None] * 2), [[[2]], [[-4], [8]]])
    with pytest.raises(RuntimeError, match="3 rows"):
        nt.map(lambda x: x[:1])


def test_an_array_broadcasts_from_the_right(lib):
    nt = ragged(lib, TALL)
    check(lib, nt + lib.array([100, 200]), [part + np.array([100, 200]) for part in TALL])
    check(lib, nt * lib.array([[[2]], [[3]]]), [TALL[0] * 2, TALL[1] * 3])
    check(lib, nt - lib.array(1), [part - 1 for part in TALL])
    check(lib, np.int32(1) - nt, [1 - part for part in TALL])


def test_operands_of_other_lengths_are_refused(lib):
    nt = ragged(lib, [[1], [2, 3]])
    for other in (nt[::-1], nt[[0, 1, 1]], lib.array([1, 2, 3]), lib.array([[1, 2]])):
        with pytest.raises(RuntimeError):
            nt + other
    with pytest.raises(TypeError):
        nt + "a"


def test_reductions_give_a_value_for_each_row(lib):
    nt = ragged(lib, [[-1], [-2, -3, -7], [], [5, 6]], "float32")
    lib.check(nt.sum(), [-1, -12, 0, 11], "float32")
    lib.check(nt.mean(), [-1, -4, np.nan, 5.5], "float32")
    lib.check(nt[[0, 1, 3]].max(), [-1, -2, 6], "float32")
    with pytest.raises(RuntimeError, match="Part 2"):
        nt.max()
    with pytest.raises(RuntimeError, match="float"):
        ragged(lib).mean()


@pytest.mark.parametrize("name", ["sum", "mean", "max"])
def test_reductions_along_a_dimension(lib, name):
    nt, reduce = ragged(lib, TALL, "float32"), getattr(np, name)
    lib.check(getattr(nt, name)(1), [reduce(part, 0) for part in TALL])
    check(lib, getattr(nt, name)(-1), [reduce(part, 1) for part in TALL])
    for parts in (TALL, WIDE, BOTH):
        lib.check(getattr(ragged(lib, parts, "float32"), name)(), [reduce(p) for p in parts])
    with pytest.raises(IndexError):
        getattr(nt, name)(0)


def test_one_row_does_not_spoil_the_reduction_of_another(lib):
    nt = ragged(lib, [[1e30, 1], [1, 2], [np.inf], [np.nan, 1], [3], [-np.inf]], "float32")
    lib.check(nt.sum(), [1e30, 3, np.inf, np.nan, 3, -np.inf])
    lib.check(nt.max(), [1e30, 2, np.inf, np.nan, 3, -np.inf])


def test_narrow_dtypes_do_not_overflow_in_a_reduction(lib):
    lib.check(ragged(lib, [[100, 100], [-5]], "int8").sum(), [200, -5])
    lib.check(ragged(lib, [[100, 100], [-5]], "int8").max(), [100, -5], "int8")
    lib.check((ragged(lib) > 1).sum(), [0, 3, 0, 2])


def test_a_half_precision_mean_does_not_overflow(lib):
    if not hasattr(get_backend(lib.name).xp, "float16"):
        pytest.skip("The array API standard has no float16")
    lib.check(ragged(lib, [[32] * 4096, [1]], "float16").mean(), [32, 1], "float16")


def test_it_does_not_pass_for_one_array(lib):
    nt = ragged(lib)
    with pytest.raises(TypeError, match="to_padded_tensor"):
        np.asarray(nt)
    with pytest.raises(RuntimeError, match="truth value"):
        bool(nt)
    with pytest.raises(TypeError, match="nested_tensor"):
        NestedTensor()


def test_a_long_row_of_16_bit_floats_sums_without_stalling(lib):
    if not hasattr(lib.backend.xp, "float16"):
        pytest.skip("the backend has no 16-bit floats")
    td = lib.make({"x": nested_tensor([lib.array(np.ones((4096, 2), "float16"))])}, [1])
    lib.check(td.sum("feature")["x"], [8192])
