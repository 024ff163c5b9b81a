"""`pad_sequence` and `pad`."""

import numpy as np
import pytest
from helpers import grid, host, refused

from tensordict import UnbatchedTensor, lazy_stack, pad, pad_sequence

T, F = True, False


@pytest.fixture
def samples(lib):
    return [
        lib.make({"ids": [5], "sub": {"w": [0.5, 1.5]}, "text": "one"}),
        lib.make({"ids": [6, 7, 8], "sub": {"w": [2.5]}, "text": "two"}),
    ]


def test_each_entry_is_padded_to_its_own_longest(lib, samples):
    td = pad_sequence(samples)
    lib.check(td["ids"], [[5, 0, 0], [6, 7, 8]], "int32")
    lib.check(td["sub", "w"], [[0.5, 1.5], [2.5, 0]], "float32")
    assert (td.batch_size, td["text"], "masks" in td) == ((2,), ["one", "two"], False)


@pytest.mark.parametrize("key", [True, "valid", ("info", "valid")])
def test_masks_mirror_the_structure(lib, samples, key):
    masks = pad_sequence(samples, return_mask=key)["masks" if key is True else key]
    lib.check(masks["ids"], [[T, F, F], [T, T, T]], "bool")
    lib.check(masks["sub", "w"], [[T, T], [T, F]], "bool")


def test_left_padding_goes_before_the_data(lib, samples):
    td = pad_sequence(samples, padding_value=-1, padding_side="left", return_mask=True)
    lib.check(td["ids"], [[-1, -1, 5], [6, 7, 8]])
    lib.check(td["masks", "ids"], [[F, F, T], [T, T, T]])


def test_value_by_key_defaults_to_zero(lib, samples):
    td = pad_sequence(samples, padding_value={("sub", "w"): -0.5})
    lib.check(td["sub", "w"], [[0.5, 1.5], [2.5, -0.5]])
    lib.check(td["ids"], [[5, 0, 0], [6, 7, 8]])


@pytest.mark.parametrize("value", [float("nan"), 0.0])
def test_masks_come_from_lengths_and_not_from_values(lib, value):
    samples = [lib.make({"x": [value]}), lib.make({"x": [1.0, value]})]
    td = pad_sequence(samples, padding_value=value, return_mask=True)
    lib.check(td["x"], [[value, value], [1, value]])
    lib.check(td["masks", "x"], [[T, F], [T, T]])


@pytest.mark.parametrize("dim", [1, -1])
def test_mask_of_a_later_dimension_is_batch_by_length(lib, dim):
    samples = [lib.make({"x": grid(2, n, start=1)}) for n in (1, 2)]
    td = pad_sequence(samples, pad_dim=dim, return_mask=True)
    lib.check(td["x"], [[[1, 0], [2, 0]], [[1, 2], [3, 4]]])
    lib.check(td["masks", "x"], [[T, F], [T, T]])


def test_feature_padding_keeps_the_batch_of_the_samples(lib):
    samples = [lib.make({"x": grid(2, n, start=1), "tag": ["a", "b"]}, [2]) for n in (1, 2)]
    td = pad_sequence(samples, pad_dim=1, return_mask=True)
    assert (td.batch_size, td["tag"]) == ((2, 2), [["a", "b"]] * 2)
    lib.check(td["masks", "x"], [[[T, F]] * 2, [[T, T]] * 2])


def test_negative_dimension_counts_from_the_end_of_each_entry(lib):
    samples = [lib.make({"x": [1] * n, "y": [[2] * n]}) for n in (1, 2)]
    td = pad_sequence(samples, pad_dim=-1)
    lib.check(td["x"], [[1, 0], [1, 1]])
    lib.check(td["y"], [[[2, 0]], [[2, 2]]])


@pytest.mark.parametrize(("side", "step"), [("right", 1), ("left", -1)])
def test_padding_a_batch_dimension_grows_the_batch(lib, side, step):
    td = pad_sequence([lib.rows([7]), lib.rows([8, 9])], return_mask=True, padding_side=side)
    assert (td.batch_size, td["inner", "deep"].batch_size) == ((2, 2), (2, 2, 2))
    assert td["tag"] == [["t7", None][::step], ["t8", "t9"]]
    assert td["split"] == [["train", None][::step], ["train"] * 2]
    lib.check(td["masks", "obs"], [[T, F][::step], [T, T]])
    lib.check_rows(td[td["masks", "id"]], [7, 8, 9])


def test_negative_dimension_that_is_batch_for_only_some_entries(lib):
    def sample(rows, width):
        return lib.make({"x": [1] * rows, "y": [[2] * width] * rows}, [rows])

    td = pad_sequence([sample(2, 1), sample(2, 2)], pad_dim=-1)
    assert td.batch_size == (2, 2)
    lib.check(td["y"], [[[2, 0]] * 2, [[2, 2]] * 2])


def test_such_a_dimension_may_not_outgrow_the_first_batch(lib):
    samples = [lib.make({"x": [1] * n, "y": lib.zeros(n, 2)}, [n]) for n in (1, 2)]
    with pytest.raises(ValueError, match=r"'[xy]'"):
        pad_sequence(samples, pad_dim=-1)


def test_samples_may_be_empty_or_alone(lib):
    empty, full = lib.make({"x": lib.zeros(0)}), lib.make({"x": [1.0]})
    td = pad_sequence([empty, full], return_mask=True)
    lib.check(td["masks", "x"], [[F], [T]])
    lib.check(pad_sequence([empty, empty], return_mask=True)["masks", "x"], np.zeros((2, 0)))
    pad_sequence([full]).zero_()
    lib.check(full["x"], [1])


@pytest.mark.parametrize("order", [1, -1])
def test_mixed_dtypes_are_promoted(lib, order):
    samples = [lib.make({"x": [1]}), lib.make({"x": [1.5, 2.5]})]
    lib.check(pad_sequence(samples[::order])["x"], [[1, 0], [1.5, 2.5]][::order])


def test_many_samples_of_many_lengths(lib):
    lengths = np.random.default_rng(0).integers(0, 40, 200)
    td = pad_sequence([lib.make({"x": grid(n, start=1)}) for n in lengths], return_mask=True)
    valid = np.arange(lengths.max()) < lengths[:, None]
    lib.check(td["masks", "x"], valid)
    assert host(td["x"]).tolist() == (valid * grid(lengths.max(), start=1)).tolist()


@pytest.mark.parametrize(
    ("options", "ids", "w"),
    [
        ({"length": 3}, 3, 3),
        ({"length": 5}, 5, 5),
        ({"pad_to_multiple_of": 1}, 3, 2),
        ({"pad_to_multiple_of": 2}, 4, 2),
        ({"pad_to_multiple_of": 3}, 3, 3),
        ({"length": 4, "pad_to_multiple_of": 2}, 4, 4),
    ],
    ids=str,
)
def test_the_length_can_be_fixed_or_rounded_up(lib, samples, options, ids, w):
    td = pad_sequence(samples, padding_value=-1, return_mask=True, **options)
    lib.check(td["ids"], [[5] + [-1] * (ids - 1), [6, 7, 8] + [-1] * (ids - 3)])
    lib.check(td["masks", "sub", "w"], np.arange(w) < [[2], [1]])


def test_a_fixed_length_pads_a_batch_dimension_on_the_left(lib):
    td = pad_sequence([lib.rows([7]), lib.rows([8, 9])], padding_side="left", length=3)
    assert td["tag"] == [[None, None, "t7"], [None, "t8", "t9"]]
    lib.check_rows(td[1, 1:], [8, 9])


def test_out_receives_the_result(lib, samples):
    out = lib.make({"ids": np.full((2, 3), 9, "int32")}, [2])
    assert pad_sequence(samples, out=out) is out
    lib.check(out["ids"], [[5, 0, 0], [6, 7, 8]])
    lib.check(out["sub", "w"], [[0.5, 1.5], [2.5, 0]])


def test_out_that_is_too_small_is_left_alone(lib, samples):
    out = lib.make({"ids": grid(2, 3), "sub": {"w": lib.zeros(2, 1)}}, [2])
    with refused(out, RuntimeError, "'w'"):
        pad_sequence(samples, out=out)


@pytest.mark.parametrize("place", [0, 1])
def test_key_that_one_sample_lacks_is_named(samples, place):
    del samples[place]["sub", "w"]
    with pytest.raises((KeyError, RuntimeError), match=r"sub.*w"):
        pad_sequence(samples)


@pytest.mark.parametrize(
    ("dtype", "value"), [("bool", -100), ("int32", 0.5), ("int32", float("nan")), ("uint8", -1)]
)
def test_value_that_an_entry_cannot_hold_names_the_form_by_key(lib, dtype, value):
    samples = [lib.make({"w": [1.0] * n, "culprit": np.ones(n, dtype)}) for n in (1, 2)]
    with pytest.raises(ValueError, match=r"culprit.*padding_value=\{"):
        pad_sequence(samples, padding_value=value)
    lib.check(pad_sequence(samples, padding_value={"w": value})["w"], [[1, value], [1, 1]])


@pytest.mark.parametrize("shape", [(2, 3), (2,), (2, 2, 1)])
def test_other_dimensions_must_match(lib, shape):
    with pytest.raises(RuntimeError, match="culprit"):
        pad_sequence([lib.make({"culprit": lib.zeros(*size)}) for size in ((1, 2), shape)])


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"padding_side": "middle"}, ValueError, "middle"),
        ({"padding_value": {"absent": 1}}, KeyError, "absent"),
        ({"padding_value": {"sub": 1}}, KeyError, "sub"),
        ({"padding_value": "zero"}, TypeError, "padding_value"),
        ({"length": 2}, ValueError, "length 3 in entry 'ids'"),
        ({"length": -1}, ValueError, "length"),
        ({"length": 5, "pad_to_multiple_of": 2}, ValueError, "multiple of 2"),
        ({"pad_to_multiple_of": 0}, ValueError, "pad_to_multiple_of"),
        ({"pad_to_multiple_of": 1.5}, TypeError, "pad_to_multiple_of"),
        ({"pad_dim": 1}, IndexError, "ids"),
        ({"pad_dim": -2}, IndexError, "ids"),
        ({"return_mask": ("sub", "w")}, ValueError, "sub"),
    ],
    ids=str,
)
def test_bad_argument_is_named(samples, options, error, match):
    with pytest.raises(error, match=match):
        pad_sequence(samples, **options)


def test_no_samples_is_an_error(lib):
    with pytest.raises(RuntimeError, match="empty"):
        pad_sequence([])


def test_pad_adds_rows_on_both_sides(lib):
    td = pad(lib.grid(2, 3, start=2), [1, 0, 0, 1], value=1)
    lib.check(td["id"], [[1, 1, 1, 1], [2, 3, 4, 1], [5, 6, 7, 1]])
    lib.check_rows(td[1:, :3], grid(2, 3, start=2))
    assert td["tag"][:2] == [[None] * 4, ["t2", "t3", "t4", None]]


def test_negative_pad_cuts(lib):
    lib.check_rows(pad(lib.grid(4), [-1, -1]), [1, 2])


@pytest.mark.parametrize("sizes", [[1], [0, 0, 1, 1], [-3, -2]], ids=str)
def test_pad_refuses_bad_sizes(lib, sizes):
    td = lib.grid(4)
    with refused(td, RuntimeError):
        pad(td, sizes, inplace=True)


def test_pad_refuses_a_value_that_an_entry_cannot_hold(lib):
    td = lib.grid(4)
    with refused(td, ValueError, "odd"):
        pad(td, [1, 1], value=-1, inplace=True)


@pytest.mark.parametrize("dim", [1, -1])
def test_later_batch_dimension_can_be_padded(lib, dim):
    samples = [lib.make({"x": grid(2, n), "tag": [["w"] * n] * 2}, [2, n]) for n in (1, 2)]
    td = pad_sequence(samples, pad_dim=dim, return_mask=True)
    lib.check(td["masks", "x"], [[[T, F]] * 2, [[T, T]] * 2])
    assert (td.batch_size, td["tag"][0]) == ((2, 2, 2), [["w", None]] * 2)


def test_nested_container_may_have_the_length_as_its_batch(lib):
    td = pad_sequence([lib.make({"steps": lib.grid(n, start=1)}) for n in (1, 2)], return_mask=True)
    assert (td.batch_size, td["steps"].batch_size) == ((2,), (2, 2))
    lib.check_rows(td["steps"][td["masks", "steps", "id"]], [1, 1, 2])


def test_unbatched_array_is_not_padded(lib):
    table = UnbatchedTensor(lib.array([1, 2, 3]))
    td = pad_sequence([lib.make({"x": [1] * n, "table": table}, [n]) for n in (1, 2)])
    lib.check(td["table"].data, [1, 2, 3])


def test_names_of_the_samples_are_kept(lib):
    samples = [lib.make({"x": [1] * n}, [n], names=["time"]) for n in (1, 2)]
    td = pad_sequence(samples, return_mask=True)
    assert td.names == td["masks"].names == [None, "time"]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dim", [0, 1])
def test_large_samples_are_padded_like_small_ones(lib, side, dim):
    parts = [np.moveaxis(grid(n, 200_000, start=1), 0, dim) for n in (3, 0, 2)]
    batch = pad_sequence([lib.make({"x": part}) for part in parts], dim, -1, padding_side=side)
    gaps = [(3 - part.shape[dim], 0)[:: 1 if side == "left" else -1] for part in parts]
    widths = [[gap, (0, 0)][:: -1 if dim else 1] for gap in gaps]
    lib.check(batch["x"], [np.pad(p, w, constant_values=-1) for p, w in zip(parts, widths)])


@pytest.mark.parametrize("batched", [False, True])
def test_to_padded_tensor_takes_a_value_for_each_key(lib, batched):
    rows = [lib.make({"ids": x, "labels": x}, [len(x)] * batched) for x in ([1], [2, 3])]
    td = lazy_stack(rows).to_padded_tensor({"labels": -100}, mask_key="valid")
    lib.check(td["ids"], [[1, 0], [2, 3]])
    lib.check(td["labels"], [[1, -100], [2, 3]])
    with pytest.raises(KeyError, match="'label'"):
        lazy_stack(rows).to_padded_tensor({"label": -100})
