"""Where host data goes when there is nothing to follow."""

import numpy as np
import pytest

from tensordict import TensorDict, get_default_backend, set_default_backend


@pytest.fixture(autouse=True)
def _nothing_pinned():
    with set_default_backend(None):
        yield


def test_numbers_become_torch_once_it_is_imported(on_torch):
    assert TensorDict(n=1, values=[1.5]).backend == "torch"


def test_numpy_arrays_stay_and_numbers_follow_them(on_torch):
    array = np.zeros(2)
    td = TensorDict(n=1, x=array)
    assert td["x"] is array
    assert td.backend == "numpy"


def test_pinned_default_takes_numbers_and_numpy_arrays(target):
    with set_default_backend(target.name):
        assert get_default_backend() == target.name
        assert TensorDict(n=1).backend == TensorDict(x=np.zeros(2)).backend == target.name
    assert get_default_backend() is None


def test_arrays_and_the_backend_argument_outrank_the_default(on_torch, on_jax):
    with set_default_backend("jax"):
        assert TensorDict(n=1, x=on_torch.zeros(2)).backend == "torch"
        assert TensorDict(n=1, backend="numpy").backend == "numpy"


def test_default_does_not_convert_what_operations_return(on_numpy, on_jax):
    td = on_numpy.grid(4)
    with set_default_backend("jax"):
        results = [td[1:], td.clone(), td == td, td.apply(np.copy), td.pad([1, 0])]
        results += [td.flatten_keys().unflatten_keys(), td.copy().rename_key_("id", ("a", "b"))]
    assert [result.backend for result in results] == ["numpy"] * len(results)


def test_plain_call_pins_until_the_next(on_jax):
    set_default_backend("jax")
    with pytest.raises(KeyError), set_default_backend("numpy"):
        TensorDict()["absent"]
    with pytest.raises(ValueError, match="nonesuch"):
        set_default_backend("nonesuch")
    assert get_default_backend() == "jax"


@pytest.mark.parametrize("options", [{}, {"filter_empty": False}])
def test_apply_keeps_numpy_under_another_default(options):
    td = TensorDict(x=np.ones(2), batch_size=[2], device="cpu")
    with set_default_backend("torch"):
        assert td.apply(lambda x: x + 1, **options).backend == "numpy"
