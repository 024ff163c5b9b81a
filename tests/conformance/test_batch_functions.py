"""Windows, cumulative sums, reductions by segment and sorting, eager and traced."""

import math
from typing import Any

import numpy as np
import pytest
from helpers import dtype_name, grid, host

from tensordict import (
    TensorClass,
    UnbatchedTensor,
    cumsum,
    func,
    lazy_stack,
    segment_max,
    segment_mean,
    segment_sum,
    sort_by,
    windows,
)
from tensordict.backend import BackendError
from tensordict.nested import nested_tensor

QUICK = {"torch": {"backend": "aot_eager", "fullgraph": True}}


def test_windows_take_every_kind_of_entry_along(lib):
    lib.check_rows(windows(lib.grid(6), 3, step=2), [[0, 1, 2], [2, 3, 4]])
    named = windows(lib.grid(2, 3).refine_names("env", "time"), 2, dim=-1)
    lib.check_rows(named, [[[0, 1], [1, 2]], [[3, 4], [4, 5]]])
    assert named.names == ["env", None, "time"]
    lib.check_rows(windows(lazy_stack([lib.rows(at) for at in range(3)]), 2), [[0, 1], [1, 2]])
    lib.check(windows(lib.array(grid(2, 2)), 2, dim=1), [[[0, 1]], [[2, 3]]])
    parts = nested_tensor([lib.zeros(size) for size in (1, 2, 3)])
    lib.check(windows(lib.make({"parts": parts}, [3]), 2)[1, 1]["parts"], [0, 0, 0])


def test_windows_are_copies(lib):
    td = lib.grid(3)
    found = windows(td, 2)
    found[0, 1] = lib.rows(9)
    lib.check_rows(found, [[0, 9], [1, 2]])
    lib.check_rows(td, [0, 1, 2])


@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum(lib, reverse):
    found = cumsum(lib.grid(2, 3), 1, reverse=reverse)
    lib.check(found["id"], [[3, 3, 2], [12, 9, 5]] if reverse else [[0, 1, 3], [3, 7, 12]])
    lib.check(found["inner", "odd"][1, :], [2, 1, 1] if reverse else [1, 1, 2])
    assert found["tag"] == lib.grid(2, 3)["tag"]
    small = cumsum(lib.array([100, 100], "int8"), reverse=reverse)
    lib.check(small, [200, 100] if reverse else [100, 200])
    lib.check(cumsum(lib.zeros(0, 2), reverse=reverse), np.zeros((0, 2)))


def test_half_precision_is_added_in_32_bits(lib):
    try:
        ones = lib.array(np.ones(3000, "float16"))
    except BackendError:
        pytest.skip(f"{lib.name} has no float16")
    ids = lib.zeros(3000, dtype="int32")
    lib.check(cumsum(ones)[-1:], [3000], "float16")
    lib.check(segment_sum(ones, ids, 1), [3000], "float16")
    lib.check(segment_mean(ones, ids, 1), [1], "float16")


def test_long_sums_stay_accurate(lib):
    tenths = lib.array(np.full(100_000, 0.1, "float32"))
    mean = segment_mean(tenths, lib.zeros(100_000, dtype="int32"), 1)
    np.testing.assert_allclose(host(mean), [0.1], rtol=5e-5)


def test_segments(lib):
    source = {
        "ids": [2, 0, 2, 2],
        "x": [[1.0, -1.0], [2.0, -2.0], [4.0, -4.0], [7.0, -7.0]],
        "n": {"small": lib.array([100, -3, 100, 5], "int8"), "flag": [True, False, False, True]},
        "task": "walk",
        "table": UnbatchedTensor(lib.array([9.0])),
    }
    td = lib.make(source, [4])
    sums, largest = segment_sum(td, "ids", 3), segment_max(td, "ids", 3)
    assert (tuple(sums["n"].batch_size), "ids" in sums, sums["task"]) == ((3,), False, "walk")
    lib.check(sums["table"].data, [9])
    lib.check(sums["x"], [[2, -2], [0, 0], [12, -12]], "float32")
    lib.check(sums["n", "small"], [-3, 0, 205])
    lib.check(sums["n", "flag"], [0, 0, 2])
    lib.check(largest["x"], [[2, -2], [-math.inf, -math.inf], [7, -1]], "float32")
    lib.check(largest["n", "small"], [-3, -128, 100], "int8")
    assert host(largest["n", "flag"]).tolist() == [False, False, True]
    assert dtype_name(largest["n", "flag"]) == "bool"
    lib.check(segment_mean(td["x"], td["ids"], 3), [[2, -2], [0, 0], [4, -4]], "float32")
    lib.check(segment_mean(td["x"], [2, 0, 2, 2], 3, empty=math.nan)[1, :], [math.nan] * 2)
    lib.check(segment_max(td["n", "small"], np.array([2, 0, 2, 2]), 3, empty=7), [-3, 7, 100])


def test_ids_can_span_several_dimensions_and_be_uneven(lib):
    rng = np.random.default_rng(0)
    ids = np.minimum(rng.geometric(0.7, (20, 30)) - 1, 5).astype("int32")
    values = rng.integers(-99, 99, (20, 30, 2)).astype("float32")
    values[ids == 2] = [math.nan, 1]
    td = lib.make({"x": values}, [20, 30, 2], names=["a", "b", "c"])
    for function, reduce, empty in ((segment_sum, np.sum, 0), (segment_max, np.max, -math.inf)):
        found = function(td, lib.array(ids), 7)
        expected = [reduce(values[ids == at], 0, initial=empty) for at in range(7)]
        lib.check(found["x"], expected)
        assert found.names == [None, "c"]
    lib.check(segment_mean(lib.zeros(0, 2), lib.zeros(0, dtype="int32"), 2), np.zeros((2, 2)))


BAD_CALLS = [
    ("windows(td, 4)", ValueError, "size from 1 to 3"),
    ("windows(td, 2, step=0)", ValueError, "positive step"),
    ("windows(td, 2, dim=1)", IndexError, "out of range"),
    ("windows([1, 2], 2)", TypeError, "container or an array"),
    ("cumsum(lib.grid())", TypeError, "Set batch_size"),
    ("segment_sum(td, [0, 1, 0], 2)", ValueError, "'tag'"),
    ("segment_sum(td['id'], lib.array([0, 1, 2]), 2)", IndexError, "from 0 to 2"),
    ("segment_sum(td['id'], [0, -1, 1], 2)", IndexError, "from -1 to 1"),
    ("segment_sum(td['id'], [0, 1], 2)", ValueError, "one id for each row"),
    ("segment_sum(td['id'], lib.zeros(3), 2)", IndexError, "integers"),
    ("segment_sum(td, ('inner', 'odd'), 2)", IndexError, "got booleans"),
    ("segment_sum(td, 'tag', 2)", TypeError, "array at entry 'tag'"),
    ("segment_sum(td, 'id', -1)", ValueError, "cannot be negative"),
    ("segment_mean(td.select('obs', 'id'), [0, 1, 0], 2)", TypeError, "'id'.*floating-point"),
    ("segment_max(td.select('id'), [0, 1, 0], 2, empty=0.5)", ValueError, "'id'.*cannot hold"),
    ("segment_max(lib.array([1j]), [0], 1)", TypeError, "no maximum"),
    ("segment_sum(ragged, [0, 0], 1)", TypeError, "'parts'.*Pad it"),
    ("sort_by(td['id'], 'id')", TypeError, "takes a container"),
]


@pytest.mark.parametrize(("call", "error", "match"), BAD_CALLS)
def test_bad_calls_are_refused(lib, call, error, match):
    ragged = lib.make({"parts": nested_tensor([lib.zeros(1), lib.zeros(2)])}, [2])
    with pytest.raises(error, match=match):
        eval(call, globals(), {"lib": lib, "td": lib.grid(3), "ragged": ragged})


class Rows(TensorClass):
    x: Any
    ids: Any
    sort_by: Any
    windows: Any = None
    cumsum: Any = None
    segment_sum: Any = None


def everything(rows):
    values = rows.select("x")
    return {
        "windows": windows(values, 2).x,
        "cumsum": cumsum(values, reverse=True).x,
        "sum": segment_sum(values, rows.ids, 3).x,
        "mean": segment_mean(values, rows.ids, 3).x,
        "max": segment_max(values, rows.ids, 3).x,
        "up": sort_by(rows, "sort_by").x,
        "down": sort_by(rows, "sort_by", descending=True).x,
    }


def test_traced_results_equal_eager_ones(lib):
    ranks = [[1, math.nan], [0.0, 5], [1, 2], [-0.0, 5]]
    arrays = [lib.array(each) for each in ([1.0, 2.0, 4.0, 8.0], [2, 0, 2, 0], ranks)]
    rows = Rows(*arrays, batch_size=[4])
    eager = everything(rows)
    lib.check(eager["up"], [2, 8, 4, 1])
    lib.check(eager["down"], [1, 4, 2, 8])
    compiled, mapped = func.jit(everything, options=QUICK)(rows), func.vmap(everything)(rows[None])
    for name, expected in eager.items():
        lib.check(compiled[name], host(expected))
        lib.check(mapped[name], host(expected)[None])
