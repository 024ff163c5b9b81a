"""The pytest fixture of `tensordict.testing`. No other module imports pytest."""

from collections.abc import Iterator

import numpy as np
import pytest

from tensordict.backend import available_backends, get_backend, set_default_backend


@pytest.fixture(params=available_backends())
def backend(request: pytest.FixtureRequest) -> Iterator[str]:
    """A pytest fixture that runs a test once on each installed backend.

    Its value is the name of the backend. That backend is also the default while the test runs, so
    containers built from numbers and NumPy arrays use it. A backend that cannot make arrays on this
    machine, such as CuPy without a GPU, is skipped.

    Example:
        >>> from tensordict.testing import backend
        >>> def test_default(backend):
        ...     assert TensorDict(x=[1, 2]).backend == backend
    """
    library = get_backend(request.param)
    try:
        library.from_numpy(np.zeros(1, "float32"))
    except RuntimeError as error:
        pytest.skip(f"{library.name} cannot make arrays on this machine: {error}")
    with set_default_backend(library.name):
        yield library.name
