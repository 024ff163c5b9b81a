"""Looking up backends, and the public names."""

import types

import numpy as np
import pytest

import tensordict
from tensordict import TensorDict
from tensordict.backend import (
    Backend,
    BackendError,
    available_backends,
    get_backend,
    register_backend,
)


def test_backend_is_found_by_name_array_or_itself():
    backend = get_backend("numpy")
    assert get_backend(np.zeros(1)) is get_backend(backend) is backend
    assert "numpy" in available_backends()


def test_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"nonesuch.*numpy"):
        get_backend("nonesuch")


@pytest.mark.parametrize("value", [[1, 2], 3, None], ids=str)
def test_value_that_is_not_an_array_has_no_backend(value):
    with pytest.raises(TypeError, match="array"):
        get_backend(value)


def test_taken_name_is_refused():
    backend = get_backend("numpy")
    with pytest.raises(ValueError, match="replace=True"):
        register_backend(Backend("numpy", np))
    assert get_backend("numpy") is register_backend(backend) is backend


def test_only_an_instance_can_be_registered():
    with pytest.raises(TypeError, match="instance"):
        register_backend(Backend)


@pytest.mark.parametrize("module", [tensordict, tensordict.backend])
def test_every_exported_name_exists(module):
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_version_states_the_api_level():
    assert tuple(map(int, tensordict.__version__.split(".")[:2])) >= (0, 15)


def test_a_library_that_lacks_part_of_the_standard_is_named():
    partial_library = types.ModuleType("partial_library")

    class PartialArray:
        shape, dtype, ndim = (2,), np.dtype("float32"), 1

        def __array_namespace__(self):
            return partial_library

    td = TensorDict(x=PartialArray(), batch_size=[2])
    with pytest.raises(
        BackendError, match=r"partial_library lacks a part of the array API.*reshape"
    ):
        td.reshape(2, 1)


def test_an_array_may_set_its_shape_and_dtype_on_the_instance():
    class PlainArray:
        def __init__(self):
            self.shape, self.dtype, self.ndim = (2,), np.dtype("float32"), 1

        def __array_namespace__(self):
            return types.ModuleType("plain_library")

    assert TensorDict(x=PlainArray(), batch_size=[2]).backend == "plain_library"
