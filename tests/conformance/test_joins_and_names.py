"""Names, locks and copies in joins, array indices and lazy stacks."""

import numpy as np
import pytest
from helpers import grid, refused

from tensordict import LazyStackedTensorDict, cat, lazy_stack, maybe_dense_stack, stack


@pytest.mark.parametrize(
    ("shape", "names"),
    [
        ((1,), ["env"]),
        ((1, 2), [None, "env"]),
        ((2, 1), ["env", None]),
        ((2, 2), [None, None]),
        ((1, 1), [None, None]),
    ],
)
def test_a_name_follows_positions_that_run_along_one_dimension(lib, shape, names):
    td = lib.make({"x": lib.zeros(2, 3)}, [2, 3], names=["env", "time"])
    assert td[np.zeros(shape, "int64")].names == [*names, "time"]


def test_cat_takes_the_first_of_names_that_clash(lib):
    tds = [lib.make({"x": lib.zeros(2)}, [2], names=[name]) for name in ("env", "time")]
    assert cat(tds).names == ["env"]
    assert stack(tds).names == [None, None]


def test_a_stack_of_lazy_stacks_is_a_copy(lib):
    lazy = lazy_stack([lib.make({"x": lib.array([1.0] * size)}) for size in (1, 2)])
    result = stack([lazy, lazy])
    result[0].zero_()
    lib.check(lazy[1]["x"], [1.0, 1.0])
    lib.check(result[1, 1]["x"], [1.0, 1.0])
    lib.check(result[0, 1]["x"], [0.0, 0.0])


@pytest.mark.parametrize(("dim", "stack_dim"), [(0, 2), (1, 2), (2, 1)])
def test_lazy_stacks_are_stacked_member_by_member(lib, dim, stack_dim):
    ids = [grid(2, 3, start=start) for start in (0, 6)]
    result = stack([lib.rows(part).to_lazystack(1) for part in ids], dim)
    assert result.stack_dim == stack_dim
    lib.check_rows(result.contiguous(), np.stack(ids, dim))


def test_a_lazy_stack_is_locked_if_all_its_members_are(lib):
    lazy = lazy_stack([lib.make({"n": {"x": lib.zeros(2)}}) for _ in range(2)])
    assert lazy.lock_()["n"].is_locked
    lazy.is_locked = False
    lazy[0].lock_()
    assert not lazy.is_locked
    lazy[1].lock_()
    assert lazy.is_locked


def test_maybe_dense_stack_of_lazy_and_dense_containers(lib):
    even = lazy_stack([lib.make({"x": lib.zeros(2)}) for _ in range(2)])
    uneven = lazy_stack([lib.make({"x": lib.zeros(size)}) for size in (1, 2)])
    dense = lib.make({"x": lib.zeros(2, 2)}, [2])
    assert not isinstance(maybe_dense_stack([even, dense]), LazyStackedTensorDict)
    assert isinstance(maybe_dense_stack([uneven, dense]), LazyStackedTensorDict)


def test_auto_batch_size_limits_an_empty_nested_container(lib):
    td = lib.make({"x": lib.zeros(2, 3), "n": {}}, [2, 3]).auto_batch_size_(1)
    assert td.batch_size == td["n"].batch_size == (2,)


def test_auto_batch_size_cannot_shorten_a_lazy_stack(lib):
    lazy = lazy_stack([lib.make({"x": lib.zeros(3)}, [3]) for _ in range(2)])
    assert lazy.auto_batch_size_().batch_size == (2, 3)
    with refused(lazy, RuntimeError, "comes from its members"):
        lazy.auto_batch_size_(1)


def test_gather_and_masked_select_copy_from_a_lazy_stack(lib):
    lazy = lazy_stack([lib.make({"x": lib.array([1.0])}) for _ in range(2)])
    lazy.gather(0, lib.array([0])).zero_()
    lazy.masked_select(lib.array([False, True])).zero_()
    lib.check(lazy["x"], [[1.0], [1.0]])
