"""The options that `from_dataclass` passes on to the class that it creates."""

from dataclasses import dataclass

import numpy as np
import pytest

from tensordict import from_dataclass


@dataclass
class Price:
    amount: np.ndarray

    def __post_init__(self):
        if (self.amount < 0).any():
            raise ValueError("negative price")


def test_post_init_runs_on_results_when_it_is_not_skipped():
    price = from_dataclass(Price(np.ones(2)), skip_post_init_on_rebuild=False)
    assert (price + 5).amount.tolist() == [6, 6]
    with pytest.raises(ValueError, match="negative price"):
        price - 5


def test_post_init_is_skipped_by_default():
    assert (from_dataclass(Price(np.ones(2))) - 5).amount.tolist() == [-4, -4]


def test_options_at_their_default_give_the_same_class():
    assert from_dataclass(Price, frozen=False) is from_dataclass(Price)
