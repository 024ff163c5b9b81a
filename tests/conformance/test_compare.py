"""`assert_close` on arrays."""

import numpy as np
import pytest

from tensordict import assert_close


def test_an_array_is_compared_with_one_of_any_backend(lib):
    array = lib.array([1.0, 2.0])
    assert assert_close(array, np.float32([1, 2]))
    with pytest.raises(AssertionError, match=r"first at \[1\]: 2.0 should be 3.0"):
        assert_close(array, np.float32([1, 3]))
    with pytest.raises(AssertionError, match="dtype"):
        assert_close(array, np.int32([1, 2]))
    with pytest.raises(TypeError, match="got a list"):
        assert_close(array, [1.0, 2.0])
    with pytest.raises(TypeError, match="container with an array"):
        assert_close(lib.make({"x": array}), array)
