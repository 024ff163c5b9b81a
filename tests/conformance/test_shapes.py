"""Rearranging and splitting the batch dimensions."""

import numpy as np
import pytest
from helpers import grid, refused

IDS = grid(2, 3)
RESULTS = {
    "reshape": (lambda td: td.reshape(3, 2), IDS.reshape(3, 2)),
    "reshape -1": (lambda td: td.reshape([-1]), IDS.ravel()),
    "view": (lambda td: td.view(3, -1), IDS.reshape(3, 2)),
    "flatten": (lambda td: td.flatten(), IDS.ravel()),
    "flatten part": (lambda td: td[None].flatten(1, -1), IDS.reshape(1, 6)),
    "unflatten": (lambda td: td.unflatten(0, (1, -1)), IDS[None]),
    "unsqueeze": (lambda td: td.unsqueeze(-1), IDS[..., None]),
    "squeeze": (lambda td: td[None].squeeze(), IDS),
    "squeeze dim": (lambda td: td[None].squeeze(0), IDS),
    "squeeze wide dim": (lambda td: td.squeeze(1), IDS),
    "permute": (lambda td: td.permute(-1, 0), IDS.T),
    "transpose": (lambda td: td.transpose(0, -1), IDS.T),
    "reshape transposed": (lambda td: td.transpose(0, 1).reshape(6), IDS.T.ravel()),
    "expand": (lambda td: td.expand(2, -1, 3), np.stack([IDS, IDS])),
    "expand size 1": (lambda td: td[:1].expand(2, 3), IDS[[0, 0]]),
}


@pytest.mark.parametrize("name", RESULTS)
def test_every_entry_is_rearranged_alike(lib, name):
    (operation, expected), td = RESULTS[name], lib.rows(IDS)
    lib.check_rows(operation(td), expected)
    lib.check_rows(td, IDS)


def test_squeeze_leaves_feature_dimensions_alone(lib):
    lib.check(lib.make({"x": [[[7]]]}, [1]).squeeze()["x"], [[7]])


def test_empty_batch_can_be_reshaped(lib):
    lib.check_rows(lib.grid(0, 2).reshape(-1), [])


def test_container_without_batch_can_be_given_one(lib):
    lib.check_rows(lib.rows(2).reshape(1), [2])
    lib.check_rows(lib.rows(2).expand(4), [2] * 4)


def test_view_never_copies_a_mutable_array(lib):
    td = lib.make({"culprit": IDS}, [2, 3])
    if not lib.mutable:
        pytest.skip("Immutable arrays share no writes")
    td.view(6)[4] = 9
    lib.check(td["culprit"], [[0, 1, 2], [3, 9, 5]])
    with pytest.raises(RuntimeError, match="culprit"):
        td.transpose(0, 1).view(6)


MISTAKES = {
    "reshape size": (lambda td: td.reshape(4), RuntimeError),
    "reshape two -1": (lambda td: td.reshape(-1, -1), RuntimeError),
    "reshape negative": (lambda td: td.reshape(-2, -3), RuntimeError),
    "reshape into features": (lambda td: td.reshape(12), RuntimeError),
    "flatten backwards": (lambda td: td.flatten(1, 0), ValueError),
    "unflatten size": (lambda td: td.unflatten(1, (2, 2)), RuntimeError),
    "squeeze dim": (lambda td: td.squeeze(2), IndexError),
    "unsqueeze dim": (lambda td: td.unsqueeze(3), RuntimeError),
    "permute repeat": (lambda td: td.permute(0, 0), ValueError),
    "permute feature": (lambda td: td.permute(0, 2, 1), ValueError),
    "transpose dim": (lambda td: td.transpose(0, 2), ValueError),
    "expand size": (lambda td: td.expand(4, 3), RuntimeError),
    "expand fewer": (lambda td: td.expand(3), RuntimeError),
    "split total": (lambda td: td.split([1, 1], 1), RuntimeError),
    "split negative": (lambda td: td.split([4, -1], 1), RuntimeError),
    "split zero": (lambda td: td.split(0), RuntimeError),
    "chunk zero": (lambda td: td.chunk(0), ValueError),
    "unbind dim": (lambda td: td.unbind(2), IndexError),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_impossible_shape_is_refused(lib, name):
    (operation, error), td = MISTAKES[name], lib.rows(IDS)
    with refused(td, error):
        operation(td)


PARTS = {
    "split": (lambda td: td.split(2, 1), [IDS[:, :2], IDS[:, 2:]]),
    "split sizes": (lambda td: td.split([2, 0, 1], -1), [IDS[:, :2], IDS[:, :0], IDS[:, 2:]]),
    "split oversize": (lambda td: td.split(9), [IDS]),
    "chunk": (lambda td: td.chunk(2, 1), [IDS[:, :2], IDS[:, 2:]]),
    "chunk too many": (lambda td: td.chunk(5), [IDS[:1], IDS[1:]]),
    "unbind": (lambda td: td.unbind(), IDS),
    "unbind last": (lambda td: td.unbind(-1), IDS.T),
    "unbind nothing": (lambda td: td[:0].unbind(), []),
}


@pytest.mark.parametrize("name", PARTS)
def test_parts_cover_the_batch(lib, name):
    operation, expected = PARTS[name]
    for part, ids in zip(operation(lib.rows(IDS)), expected, strict=True):
        lib.check_rows(part, ids)
