"""Work inside the rows of nested tensors: extreme values, errors, containers and options."""

import math

import numpy as np
import pytest
from helpers import dtype_name, host

from tensordict import lazy_stack, nested

INF, NAN = math.inf, math.nan


def ragged(lib, rows, dtype=None):
    dtype = dtype or dtype_name(lib.array([value for row in rows for value in row]))
    return nested.nested_tensor([lib.array(row, dtype) for row in rows])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Libraries that run on NumPy warn of NaN.
def test_extreme_values_stay_in_their_row(lib):
    nt = ragged(lib, [[1e30, INF], [1.0, NAN, 3], [-INF, -INF], [1000, 1000], [0.25, 0.5]])
    lib.check(nt.max(), [INF, NAN, -INF, 1000, 0.5])
    lib.check(nt.min(), [1e30, NAN, -INF, 1000, 0.25])
    lib.check(nt.argmax(), [1, 1, 0, 0, 1])
    lib.check(nt.argmin(), [0, 1, 0, 0, 0])
    last = np.logaddexp(0.25, 0.5)
    lib.check(nt.logsumexp(), [INF, NAN, -INF, 1000 + math.log(2), last])
    lib.check(nt.softmax()[3], [0.5, 0.5])
    lib.check(nt.cumsum()[4], [0.25, 0.75])


def test_one_long_row_among_short_ones(lib):
    nt = nested.from_offsets(lib.array(np.full(300_002, 0.1, "float32")), [0, 1, 300_001, 300_002])
    np.testing.assert_allclose(host(nt.sum()), [0.1, 30_000, 0.1], rtol=1e-4)
    np.testing.assert_allclose(host(nt.cumsum()[:, -1]), [0.1, 30_000, 0.1], rtol=3e-3)


def test_no_rows_and_no_elements(lib):
    nt = ragged(lib, [[1.0], []])
    lib.check(nt.logsumexp(), [1, -INF])
    for empty in (nt[:0], nt[1:]):
        rows = [[]] * len(empty)
        lib.check(empty.sum(), [0] * len(empty))
        assert empty.cumsum().tolist() == empty.softmax().tolist() == rows
        assert empty[empty > 0].tolist() == nested.cat([empty, empty], 1).tolist() == rows
        assert empty.positions().tolist() == empty.with_capacity().tolist() == rows
    lib.check(nt[:0].argmax(), np.zeros(0))


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_an_empty_row_has_no_extreme(lib, name):
    for dim in (None, 1):
        with pytest.raises(RuntimeError, match=f"Part 1 is empty, so it has no {name}"):
            getattr(ragged(lib, [[1], []]), name)(dim)


def test_an_error_names_the_row_of_the_tensor_that_was_indexed(lib):
    nt = ragged(lib, [[1, 2], [3, 4], [5, 6], [7]])
    with pytest.raises(IndexError, match="row 3, which has size 1"):
        nt[2:, 1]
    grid = lib.make({"ids": nt}, [4]).reshape(2, 2)["ids"]
    with pytest.raises(IndexError, match=r"row \(1, 1\), which has size 1"):
        grid[:, :, -2]


def test_rows_in_several_dimensions(lib):
    grid = lib.make({"x": ragged(lib, [[1, 2], [3], [4], [6, 5]])}, [4]).reshape(2, 2)["x"]
    lib.check(grid.argmax(-1), [[1, 0], [0, 0]])
    assert (grid - grid.min(2)).tolist() == [[[0, 1], [0]], [[0], [1, 0]]]
    assert nested.cat([grid, grid[..., :1]], 2).tolist() == [
        [[1, 2, 1], [3, 3]],
        [[4, 4], [6, 5, 6]],
    ]
    assert nested.cat([grid, grid], 1).shape == (2, 4, -1)
    assert nested.from_padded(grid.to_padded_tensor(0), grid.lengths()).tolist() == grid.tolist()


def test_a_vector_is_features_whatever_the_number_of_rows(lib):
    points = nested.nested_tensor([lib.zeros(1, 2), lib.zeros(2, 2), lib.zeros(1, 2)])
    assert (points[:2] + lib.array([1.0, 2])).tolist() == [[[1, 2]], [[1, 2], [1, 2]]]
    with pytest.raises(RuntimeError, match=r"shape \[3, 1, 1\] gives one value to each row"):
        points + lib.array([1.0, 2, 3])


def test_a_prompt_is_joined_masked_and_cut(lib):
    prompts, answers = ragged(lib, [[1, 2], [3]]), ragged(lib, [[4], [5, 6, 7]])
    ids = nested.cat([prompts, answers, np.zeros((2, 1), "int32")], dim=1)[:, :4]
    labels = nested.where(ids.positions() < prompts.lengths(), -100, ids)
    assert labels.tolist() == [[-100, -100, 4, 0], [-100, 5, 6, 7]]
    assert dtype_name(labels.values()) == "int32"
    assert nested.where(ids > 3, 1, 0).tolist() == [[0, 0, 1, 0], [0, 1, 1, 1]]
    td = lib.make({"labels": labels}, [2])
    td.set_at_("labels", 9, labels < 0)
    assert td.get_at("labels", ids != 0).tolist() == [[9, 9, 4], [9, 5, 6, 7]]


REFUSED = {
    "Row 0 has shape .2., and its mask has .1.": lambda nt: nt[nt[::-1] > 0],
    "must hold booleans, got int32": lambda nt: nt[nt],
    "mask must have the same number of rows": lambda nt: nt[nt[:1] > 0],
    "they must have the same number of rows": lambda nt: nested.cat([nt, nt[:1]], 1),
    "Row 0 has shape .2, 1. in tensor 0": lambda nt: nested.cat(
        [nt[..., None], nt[::-1][..., None]], 2
    ),
    "different shapes": lambda nt: nested.where(nt > 0, nt, nt[::-1]),
    "condition must hold booleans": lambda nt: nested.where(nt, nt, 0),
    "int32 cannot hold": lambda nt: nested.where(nt > 0, nt, 2**40),
    "other must be a nested tensor": lambda nt: nested.where(nt > 0, nt, "a"),
    "needs a nested tensor": lambda nt: nested.where(nt[0] > 0, nt[0], 0),
    "softmax needs floating-point": lambda nt: nt.softmax(),
    "across its rows": lambda nt: nt.cumsum(0),
    "Row 1 would go from offset 2 back to 1": lambda nt: nested.from_offsets(nt[0], [0, 2, 1]),
    "values have 2 rows": lambda nt: nested.from_offsets(nt[0], [0, 3]),
    "offsets must be integers": lambda nt: nested.from_offsets(nt[0], [0.0, 1.5]),
    "offsets must be a vector": lambda nt: nested.from_offsets(nt[0], []),
    "Row 1 has length 3": lambda nt: nested.from_padded(nt.to_padded_tensor(0), [0, 3]),
    "Sum a mask": lambda nt: nested.from_padded(nt.to_padded_tensor(0), nt.mask()),
    "one length for each row": lambda nt: nested.from_padded(nt.to_padded_tensor(0), [1]),
    "more than capacity=2": lambda nt: nt.with_capacity(2),
    "capacity or multiple_of, not both": lambda nt: nt.with_capacity(4, multiple_of=4),
    "more than length=1": lambda nt: nt.to_padded_tensor(0, length=1),
    "output_size sets the length": lambda nt: nt.to_padded_tensor(0, (2, 4), length=4),
}


def test_bad_input_is_refused(lib):
    nt = ragged(lib, [[1, 2], [3]])
    for message, call in REFUSED.items():
        with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
            call(nt)


def test_a_capacity_outlasts_writes_and_conversions(lib):
    nt = ragged(lib, [[1, 2], [3]])
    assert [nt.with_capacity(multiple_of=n).values().shape[0] for n in (2, 3, 8)] == [4, 3, 8]
    nt = nt.with_capacity(6)
    nt[0] = lib.array([4, 5])
    nt[1] = lib.array([6, 7])
    nt[:, 0] = 0
    for same in (nt, nt.clone(), nt.to("float32"), nt.to_backend("numpy").to_backend(lib.name)):
        assert host(same.values()).tolist() == [0, 5, 0, 7, 0, 0]
        assert same.tolist() == [[0, 5], [0, 7]]
    lib.check(nt[1:].values(), [0, 7])
    nt[0] = lib.array([1] * 7)
    assert nt.tolist() == [[1] * 7, [0, 7]]


def test_only_the_first_dimension_changes_while_lengths_are_data(lib):
    points = nested.from_offsets(lib.zeros(3, 2), [0, 1, 3])
    with pytest.raises(RuntimeError, match="with_static_lengths"):
        points[0] = lib.zeros(2, 3)
    lib.check(points.sizes(), [[1, 2], [2, 2]])


def test_a_write_through_an_alias_reaches_a_buffer_with_spare_rows(lib):
    td = lib.make({"x": nested.from_offsets(lib.array([9.0, 1, 2, 3, 9]), [1, 3, 4])}, [2])
    td.load_state_dict((td * 2).state_dict())
    td.data.add_(1)
    assert td["x"].tolist() == [[3, 5], [7]]


def test_spare_rows_count_for_nothing_in_a_container(lib):
    td = lib.make({"x": nested.from_offsets(lib.array([9.0, 1, 2, 3, 9]), [1, 3, 4])}, [2])
    lib.check(td.mean(reduce=True), 2)
    assert (td < 5).all()
    td.add_(1)
    assert td["x"].tolist() == [[2, 3], [4]]


@pytest.mark.parametrize("options", [{"length": 4}, {"pad_to_multiple_of": 4}], ids=str)
def test_every_way_to_pad_takes_the_same_options(lib, options):
    nt, expected = ragged(lib, [[1, 2], [3]]), [[0, 0, 1, 2], [0, 0, 0, 3]]
    options = {"padding_side": "left", **options}
    lib.check(nested.to_padded_tensor(nt, 0, **options), expected)
    lib.check(nt.mask(**options), np.array(expected) > 0)
    forms = [
        lib.make({"x": nt}, [2]),
        lazy_stack([lib.make({"x": row}) for row in nt]),
        lazy_stack([lib.make({"x": row}, row.shape) for row in nt]),
    ]
    for td in forms:
        lib.check(td.get("x", as_padded_tensor=True, **options), expected)
        padded = td.to_padded_tensor(0, "valid", **options)
        lib.check(padded["x"], expected)
        lib.check(padded["valid"], np.array(expected) > 0)
    even = lib.make({"x": [[1, 2], [0, 3]]}, [2])
    lib.check(even.get("x", as_padded_tensor=True, **options), expected)
    with pytest.raises(RuntimeError, match="pad_keys"):
        even.to_padded_tensor(**options)
