"""Mistakes that are easy to make while adapting a recipe give errors that name the fix."""

import pickle

import numpy as np
import polars as pl
import pytest

from tensordict import Spec, TensorDict, collate, from_pandas, from_pytree


def test_a_tokenizer_without_a_padding_token():
    samples = [TensorDict(input_ids=np.ones(length, int)) for length in (1, 2)]
    with pytest.raises(TypeError, match=r"pad_keys\['input_ids'\] must be a number, got None"):
        collate(samples, pad_keys={"input_ids": None})


def test_a_polars_frame_in_from_pandas():
    with pytest.raises(TypeError, match=r"got a polars DataFrame\. Use from_arrow"):
        from_pandas(pl.DataFrame({"x": [1]}))


def test_a_pytree_that_was_allocated_from_a_spec():
    action = from_pytree((np.ones(2), np.ones(2)), batch_size=[2])
    with pytest.raises(TypeError, match=r"'_pytree_type', got None.*new_zeros"):
        Spec.of(action).zeros([3]).to_pytree()
    assert [array.tolist() for array in action.new_zeros(3).to_pytree()] == [[0, 0, 0]] * 2


def test_a_pickle_of_pytorchs_tensordict():
    first_instruction = b"ctensordict._reductions\n_make_td\n."
    with pytest.raises(pickle.UnpicklingError, match=r"PyTorch's tensordict.*td\.save\(folder\)"):
        pickle.loads(first_instruction)
