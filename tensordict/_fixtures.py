"""The pytest fixture of `tensordict.testing`. No other module imports pytest."""

from collections.abc import Iterator

import numpy as np
import pytest

from tensordict.backend import available_backends, get_backend, set_default_backend


@pytest.fixture(params=available_backends())
def backend(request: pytest.FixtureRequest) -> Iterator[str]:
    """Run a test once on each installed backend, and give it the backend's name.

    The backend is the default while the test runs, so containers built from numbers and NumPy
    arrays are on it. One that cannot make an array here, as CuPy without a GPU, is skipped.
    """
    library = get_backend(request.param)
    try:
        library.from_numpy(np.zeros(1, "float32"))
    except RuntimeError as error:
        pytest.skip(f"{library.name} cannot make arrays on this machine: {error}")
    with set_default_backend(library.name):
        yield library.name
