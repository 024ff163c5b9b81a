"""An option that cannot apply to its input is reported."""

import numpy as np
import pytest

from tensordict import (
    NonTensorData,
    TensorClass,
    TensorDict,
    dense_stack_tds,
    from_dataclass,
    lazy_stack,
)


def test_another_dim_for_a_lazy_stack():
    rows = lazy_stack([TensorDict(x=np.zeros(3), batch_size=[3])] * 2)
    assert dense_stack_tds(rows, dim=-2).batch_size == (2, 3)
    with pytest.warns(UserWarning, match="dim=1 is not used"):
        assert dense_stack_tds(rows, dim=1).batch_size == (2, 3)


def test_options_of_a_lazy_stack_for_non_tensor_data():
    with pytest.warns(UserWarning, match=r"\['stack_dim_name'\] are not used"):
        stacked = lazy_stack([NonTensorData("a"), NonTensorData("b")], stack_dim_name="row")
    assert stacked.tolist() == ["a", "b"]


def test_class_options_for_a_class_that_is_a_record_already():
    class Pose(TensorClass):
        q: np.ndarray

    with pytest.warns(UserWarning, match=r"\['frozen'\] are not used, because Pose"):
        assert from_dataclass(Pose, frozen=True) is Pose
