"""Reversing, rotating, repeating and moving the elements of the batch."""

import numpy as np
import pytest
from helpers import grid, refused

from tensordict import lazy_stack, nested
from tensordict.utils import expand_as_right, expand_right, isin, remove_duplicates

IDS = grid(2, 3)
NAMED, SWAPPED = ["env", "time"], ["time", "env"]
RESULTS = {
    "flip": (lambda td: td.flip(dims=(0, -1)), IDS[::-1, ::-1], NAMED),
    "flipud": (lambda td: td.flipud(), IDS[::-1], NAMED),
    "fliplr": (lambda td: td.fliplr(), IDS[:, ::-1], NAMED),
    "rot90": (lambda td: td.rot90(), np.rot90(IDS), SWAPPED),
    "rot180": (lambda td: td.rot90(k=2), np.rot90(IDS, 2), NAMED),
    "rot270": (lambda td: td.rot90(dims=(1, 0)), np.rot90(IDS, -1), SWAPPED),
    "roll": (lambda td: td.roll(shifts=(1, -4), dims=(0, 1)), np.roll(IDS, (1, -4), (0, 1)), NAMED),
    "roll flat": (lambda td: td.roll(1), np.roll(IDS, 1), NAMED),
    "repeat": (lambda td: td.repeat(1, 2), np.tile(IDS, 2), NAMED),
    "tile": (lambda td: td.tile((1, 1, 2)), np.tile(IDS, (1, 1, 2)), [None] * 3),
    "interleave": (lambda td: td.repeat_interleave(2, dim=1), IDS.repeat(2, 1), NAMED),
    "interleave flat": (lambda td: td.repeat_interleave(1), IDS.ravel(), [None]),
    "interleave each": (
        lambda td: td.repeat_interleave(np.array([1, 0, 2]), 1, output_size=3),
        IDS[:, [0, 2, 2]],
        NAMED,
    ),
    "movedim": (lambda td: td.movedim(0, -1), IDS.T, SWAPPED),
    "moveaxis": (lambda td: td.moveaxis(source=(0, 1), destination=(1, 0)), IDS.T, SWAPPED),
    "swapaxes": (lambda td: td.swapaxes(0, 1), IDS.T, SWAPPED),
    "swapdims": (lambda td: td.swapdims(0, 1), IDS.T, SWAPPED),
    "1d": (lambda td: td[1, 1].atleast_1d(), [4], [None]),
    "2d": (lambda td: td.atleast_2d(), IDS, NAMED),
    "3d": (lambda td: td.atleast_3d(), IDS[None], [None, *NAMED]),
    "broadcast_to": (lambda td: td.broadcast_to((1, 2, 3)), IDS[None], [None, *NAMED]),
    "expand_as": (lambda td: td[:1].expand_as(td["id"]), IDS[[0, 0]], NAMED),
    "narrow": (lambda td: td.narrow(1, 1, 2), IDS[:, 1:], NAMED),
    "tensor_split": (lambda td: td.tensor_split(2, dim=1)[0], IDS[:, :2], NAMED),
    "split at": (lambda td: td.tensor_split([1], 1)[1], IDS[:, 1:], NAMED),
}


def named(lib):
    return lib.rows(IDS).rename(*NAMED)


@pytest.mark.parametrize("name", RESULTS)
def test_every_entry_is_reordered_alike(lib, name):
    (operation, expected, names), td = RESULTS[name], named(lib)
    result = operation(td)
    lib.check_rows(result, expected)
    assert result.names == names
    lib.check_rows(td, IDS)


@pytest.mark.parametrize("name", ["flip", "rot90", "roll flat", "repeat", "interleave each"])
def test_lazy_stack_is_reordered_into_a_copy(lib, name):
    (operation, expected, _), td = RESULTS[name], lazy_stack([lib.rows(ids) for ids in IDS])
    result = operation(td)
    lib.check_rows(result.contiguous(), expected)
    result.zero_()
    lib.check_rows(td.contiguous(), IDS)


def test_nested_tensor_is_reordered_by_row(lib):
    td = lib.make({"x": nested.nested_tensor([lib.array([1, 2]), lib.array([3])])}, [2])
    result = td.flip(0).repeat_interleave(2).roll(1, 0)
    assert result["x"].tolist() == [[1, 2], [3], [3], [1, 2]]


def test_in_place_forms_replace_the_entries(lib):
    td = lib.rows(IDS)
    assert td.roll(1, 1, inplace=True) is td.repeat(1, 2, inplace=True) is td
    assert td.reshape(12, inplace=True) is td.repeat_interleave(1, inplace=True) is td
    lib.check_rows(td, np.tile(np.roll(IDS, 1, 1), 2).ravel())
    assert td.unflatten(0, (2, 6), inplace=True) is td.flatten(inplace=True) is td


def test_empty_batch(lib):
    assert lib.grid(0).roll(1, 0).flip(0).repeat(2).shape == (0,)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda td: td.flip((0, -2)), IndexError),
        (lambda td: td.flip(2), IndexError),
        (lambda td: td.rot90(1, (0,)), IndexError),
        (lambda td: td.roll((1, 1), 0, inplace=True), RuntimeError),
        (lambda td: td.repeat(2, inplace=True), RuntimeError),
        (lambda td: td.repeat_interleave(np.array([1, -1]), 0), RuntimeError),
        (lambda td: td.repeat_interleave(2, 0, output_size=5), RuntimeError),
    ],
)
def test_bad_arguments_are_refused(lib, call, error):
    td = lib.rows(IDS)
    with refused(td, error):
        call(td)


def test_expand_as_a_container_goes_by_key(lib):
    td = lib.make({"x": [[1], [2]]}, [2]).expand_as(lib.make({"x": lib.zeros(1, 2, 2)}, [1, 2]))
    lib.check(td["x"], [[[1, 1], [2, 2]]])


def test_broadcasting_from_the_left(lib):
    lib.check(expand_as_right(lib.array([1, 2]), lib.zeros(2, 2)), [[1, 1], [2, 2]])
    lib.check_rows(expand_right(lib.grid(2), (2, 3)), [[0] * 3, [1] * 3])


@pytest.mark.parametrize("key", ["id", "obs", "tag"])
def test_rows_as_a_set(lib, key):
    td = lib.rows([4, 2, 4])
    lib.check(isin(td, lib.rows([5, 4, 6]), key), [True, False, True])
    distinct, places = remove_duplicates(td, key, return_indices=True)
    lib.check_rows(distinct, [2, 4])
    lib.check(places, [1, 0, 1])
