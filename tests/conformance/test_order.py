"""`sort_by`, `group_by` and minibatches of similar length."""

import numpy as np
import pytest
from helpers import grid, host

from tensordict import group_by, lazy_stack, length_batches, pad_sequence
from tensordict.nested import nested_tensor

NAN = float("nan")
KEYS = {
    "integers": [2, -1, 2, 0, -1],
    "floats": [NAN, -np.inf, NAN, 0.5, -np.inf],
    "strings": ["b", "A", "b", "a", "A"],
    "rows": [[1, 0], [0, 1], [1, 0], [0, 9], [0, 1]],
}
LENGTHS = [2, 8, 3, 1, 7]


@pytest.fixture(params=["dense", "lazy"])
def keyed(request, lib):
    def build(values):
        td = lib.grid(len(values)).update(lib.make({"sub": {"key": values}}, [len(values)]))
        return td if request.param == "dense" else td.to_lazystack()

    return build


@pytest.mark.parametrize("values", KEYS.values(), ids=KEYS)
def test_sort_by_is_stable_in_both_directions(lib, keyed, values):
    td = keyed(values)
    lib.check_rows(td.sort_by(("sub", "key")), [1, 4, 3, 0, 2])
    lib.check_rows(td.sort_by(("sub", "key"), descending=True), [0, 2, 3, 1, 4])
    lib.check_rows(td, range(5))


@pytest.mark.parametrize("values", KEYS.values(), ids=KEYS)
def test_group_by_gives_the_values_in_order(lib, keyed, values):
    distinct, groups = group_by(keyed(values), ("sub", "key"))
    expected = [values[row] for row in (1, 3, 0)]
    if isinstance(values[0], str):
        assert distinct == expected
    else:
        lib.check(distinct, expected)
    for group, ids in zip(groups, [[1, 4], [3], [0, 2]], strict=True):
        lib.check_rows(group, ids)


def test_booleans_constants_and_further_batch_dimensions(lib):
    lib.check_rows(lib.grid(4).sort_by(("inner", "odd"), True), [1, 3, 0, 2])
    lib.check_rows(lib.grid(2, 2).sort_by("id", True), [[2, 3], [0, 1]])
    values, (group,) = group_by(lib.grid(3), "split")
    assert values == ["train"]
    lib.check_rows(group, range(3))


def test_an_empty_batch(lib):
    td = lib.grid(0)
    lib.check_rows(td.sort_by("obs"), [])
    values, groups = group_by(td, "id")
    assert (values.shape, groups, group_by(td, "tag")) == ((0,), (), ([], ()))
    assert list(td.batches_by_length("id", 4)) == []


@pytest.mark.parametrize("order", [group_by, lambda td, key: td.sort_by(key)])
def test_what_has_no_order_is_named(lib, order):
    td = lib.make({"sub": {"x": [1, 2]}, "complex": [1j, 2j], "mixed": ["a", None]}, [2])
    for key in td.keys():  # noqa: SIM118
        with pytest.raises(TypeError, match=key):
            order(td, key)
    with pytest.raises(KeyError, match="absent"):
        order(td, "absent")
    with pytest.raises(IndexError, match="batch size"):
        order(td[0], ("sub", "x"))


def as_lists(batches):
    return [rows.tolist() for rows in batches]


def test_length_batches_go_from_short_to_long(lib):
    assert as_lists(length_batches(lib.array(LENGTHS), 9)) == [[3, 0, 2], [4], [1]]
    assert as_lists(length_batches(LENGTHS, 9, pad_to_multiple_of=4)) == [[0, 2], [3], [1], [4]]
    assert as_lists(length_batches([0, 0, 0], 2)) == [[0, 1], [2]]


@pytest.mark.parametrize("step", [1, 8])
def test_every_sample_comes_once_within_the_budget_in_a_seeded_order(step):
    lengths = np.random.default_rng(0).integers(0, 60, 300)

    def batches(seed):
        return as_lists(
            length_batches(lengths, 200, shuffle=True, seed=seed, pad_to_multiple_of=step)
        )

    assert batches(1) == batches(1) != batches(2)
    assert sorted(row for rows in batches(1) for row in rows) == list(range(300))
    longest = [-(-lengths[rows].max() // step) * step for rows in batches(1)]
    tokens = [len(rows) * size for rows, size in zip(batches(1), longest)]
    assert max(tokens) <= 200
    assert sum(tokens) < 1.2 * lengths.sum()
    assert longest != sorted(longest)


@pytest.mark.parametrize(
    ("lengths", "options", "match"),
    [
        ([1, 9], {}, "Sample 1 takes 9"),
        ([7], {"pad_to_multiple_of": 5}, "Sample 0 takes 10"),
        ([1], {"pad_to_multiple_of": 0}, "positive"),
        ([-1], {}, "negative"),
        ([1.5], {}, "integer"),
        ([[1]], {}, "integer"),
    ],
)
def test_length_batches_refuses_bad_arguments(lengths, options, match):
    with pytest.raises(ValueError, match=match):
        length_batches(lengths, 8, **options)


@pytest.mark.parametrize("key", ["x", "n"])
@pytest.mark.parametrize("kind", ["lazy", "nested"])
def test_batches_by_length(lib, kind, key):
    td = lazy_stack([lib.make({"x": grid(n), "n": n, "tag": f"t{n}"}) for n in LENGTHS])
    td = td if kind == "lazy" else td.densify()
    batches = list(td[::-1].batches_by_length(key, 9))
    assert [batch["tag"] for batch in batches] == [["t1", "t2", "t3"], ["t7"], ["t8"]]
    lib.check(batches[0].to_padded_tensor(-1)["x"], [[0, -1, -1], [0, 1, -1], [0, 1, 2]])
    shuffled = td.batches_by_length(key, 9, shuffle=True, seed=3)
    expected = [
        [LENGTHS[i] for i in rows] for rows in length_batches(LENGTHS, 9, shuffle=True, seed=3)
    ]
    assert [host(batch["n"]).tolist() for batch in shuffled] == expected


def test_minibatches_of_episodes_can_be_padded(lib):
    td = lazy_stack([lib.grid(n) for n in LENGTHS])
    assert [pad_sequence(b).batch_size for b in td.batches_by_length("obs", 16)] == [(3, 3), (2, 8)]


def test_an_entry_without_lengths_is_named(lib):
    td = lib.grid(2).set("parts", nested_tensor([lib.zeros(1), lib.zeros(2)]))
    for key in ("obs", "tag", "inner"):
        with pytest.raises(TypeError, match=key):
            td.batches_by_length(key, 8)
    with pytest.raises(TypeError, match="parts"):
        td.sort_by("parts")
