"""Functions that need a container say so when they get something else."""

import pytest

from tensordict import group_by, pad


def test_group_by_refuses_a_dict():
    with pytest.raises(TypeError, match="group_by takes a container, got a dict"):
        group_by({"x": [1, 2]}, "x")


def test_pad_refuses_a_dict():
    with pytest.raises(TypeError, match="pad takes a container, got a dict"):
        pad({"x": [1, 2]}, [0, 1])
