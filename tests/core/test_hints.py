"""Libraries such as pydantic resolve the annotations of a class and of all its bases."""

import typing

import pytest

import tensordict

CLASSES = [name for name in tensordict.__all__ if name.endswith(("TensorDict", "Tensor", "Data"))]


@pytest.mark.parametrize("name", sorted(set(CLASSES) - {"MemoryMappedTensor"}))
def test_the_annotations_of_a_public_class_resolve(name):
    assert "_shape" in typing.get_type_hints(getattr(tensordict, name))
