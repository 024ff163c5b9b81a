"""Functions of a nested tensor that must work with its lengths traced, and data for them."""

import numpy as np
from helpers import host

from tensordict import NestedTensor, TensorDict, nested

CAPACITY, WIDTH = 12, 2
OFFSETS = [[0, 3, 4, 8], [0, 5, 6, 12], [2, 3, 5, 6]]
WITH_EMPTY_ROWS = [[0, 0, 4, 4], [1, 4, 4, 9], [3, 3, 3, 3]]


def buffer_for(offsets):
    """Return positive values, with NaN in the spare rows."""
    values = np.random.default_rng(sum(offsets)).uniform(0.5, 2, (CAPACITY, WIDTH))
    values[: offsets[0]] = values[offsets[-1] :] = np.nan
    return values.astype("float32")


def on_any_rows(nt):
    first = nt[..., 0]
    td = TensorDict(x=nt, batch_size=[3])
    return {
        "operators": 1 - nt * nt / nt.sum(1, keepdim=True) + first,
        "map": nt.map(lambda values: values**0.5).to("float16"),
        "product": nt @ nt.sum(1).T,
        "where": nested.where(nt.positions() < nt.lengths() - 1, nt, -1),
        "sums": [nt.sum(), nt.sum(1), nt.sum(2), nt.mean(1), nt.logsumexp(), (first > 1).sum()],
        "scans": [nt.cumsum(), nt.softmax(), nt.softmax(2)],
        "tables": [nt.lengths(), nt.sizes(), nt.row_ids(), nt.mask(length=6)],
        "padded": [nt.to_padded_tensor(-1, (3, 6, 2)), first.to_padded_tensor(length=7)],
        "unpadded": nested.from_padded(
            nt.to_padded_tensor(0, length=6, padding_side="left"), nt.lengths(), padding_side="left"
        ),
        "slices": [nt[:, 1:], nt[:, :2, 0], nt[:, ::-2], nt[:, :-1] * nt[:, 1:]],
        "mask": nt[first > 1],
        "cat": [
            nested.cat([nt, nt[:, :1]], 1),
            nested.cat([nt, nt], 2),
            nested.cat([nt, nt.sum(1, True)], 1),
        ],
        "container": [(td * 2 + td)["x"], td.sum(reduce=True)],
        "padded container": td.to_padded_tensor(0, "valid", length=6).to_dict(),
    }


def on_filled_rows(nt):
    return {"extremes": [nt.max(1), nt.min(), nt.argmax(), nt.argmin(1)], "last": nt[:, -1]}


def loss(nt, weights):
    """Return a number whose gradient is NaN if a spare row or an empty part leaks into it."""
    scores = (nt @ weights).map(lambda values: 1 / values**0.5)
    shares = (scores / scores.sum(1)).softmax().cumsum()
    return (shares * scores).sum().sum() + scores.to_padded_tensor(0, length=6).sum()


def assert_same(actual, expected, name=""):
    if isinstance(expected, dict):
        for key in expected:
            assert_same(actual[key], expected[key], key)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, name)
    elif isinstance(expected, NestedTensor):
        assert_same(actual.sizes(), expected.sizes(), name)
        assert_same(actual.with_static_lengths().values(), expected.values(), name)
    else:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
        np.testing.assert_allclose(host(actual), host(expected), 1e-4, 1e-5, err_msg=name)
