"""Both parts of a complex number must fit its dtype."""

import numpy as np
import pytest

from tensordict import TensorDict


@pytest.mark.parametrize("value", [1e300j, complex("nan-1e300j"), np.array([1j, 1e300j])])
def test_an_imaginary_part_that_would_overflow_is_refused(lib, value):
    td = TensorDict(z=np.ones(2, "complex64"), backend=lib.name, device=lib.device)
    with pytest.raises(OverflowError, match=r"'z'.*complex64 cannot hold"):
        td.set_("z", value)
    lib.check(td["z"], [1, 1], "complex64")
    td.set_("z", np.array([2.0**100 * 1j, 2]))
    lib.check(td["z"], [2.0**100 * 1j, 2], "complex64")
