"""The `write` that a backend inherits if its arrays are immutable."""

import numpy as np
import pytest

from tensordict._core.indices import to_index
from tensordict.backend import Backend


class Immutable(Backend):
    mutable = False


@pytest.mark.parametrize("add", [False, True])
@pytest.mark.parametrize(
    "index",
    [
        (),
        1,
        (1, 2, 0),
        slice(0, 0),
        (slice(None, None, -1), None, 2),
        [1, 1, 0],
        (slice(None), [[0], [2]], [1, 0]),
        ([0, 1], slice(1, 3), [1, 0]),
        np.array([[True, False, True], [False, False, True]]),
    ],
    ids=repr,
)
def test_write_gives_what_numpy_does_and_leaves_the_array(index, add):
    array = np.arange(24).reshape(2, 3, 2, 2)
    array.flags.writeable = False
    expected = array.copy()
    value = 100 + np.arange(array[index].size).reshape(array[index].shape)
    if add:
        np.add.at(expected, index, value)
    else:
        expected[index] = value
    backend = Immutable("immutable", np)
    backend.check_writable([array])
    (written,) = backend.write([array], to_index((2, 3, 2), index), [value], add=add)
    np.testing.assert_array_equal(written, expected)
