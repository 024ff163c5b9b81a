"""The faults of a store do not depend on the backend, so these tests use NumPy."""

import pytest
from helpers import Library

from tensordict import set_default_backend


@pytest.fixture
def host_lib():
    with set_default_backend("numpy"):
        yield Library("numpy")
