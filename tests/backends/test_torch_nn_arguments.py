"""Arguments of torch modules: one key in place of a list, and `set_` on parameters."""

import pytest

from tensordict import TensorDict

torch = pytest.importorskip("torch")
nn = pytest.importorskip("tensordict.nn")


@pytest.mark.parametrize("key", ["w", ("n", "b")])
def test_set_writes_into_a_parameter_without_no_grad(key):
    params = nn.TensorDictParams(w=torch.ones(2), n={"b": torch.ones(2)})
    parameter = params[key]
    assert params.set_(key, torch.full((2,), 3.0, requires_grad=True)) is params
    assert params[key] is parameter
    assert parameter.tolist() == [3, 3]
    assert parameter.is_leaf
    assert parameter.requires_grad


def test_a_wrapped_function_takes_one_key_as_a_string():
    step = nn.WrapModule(lambda td: td.set("out", td["obs"]), in_keys="obs", out_keys="out")
    assert (step.in_keys, step.out_keys) == (["obs"], ["out"])


@pytest.mark.parametrize("name", ["TensorDictSequential", "ProbabilisticTensorDictSequential"])
def test_a_sequence_selects_one_key_given_as_a_string(name):
    sequence = getattr(nn, name)(
        nn.TensorDictModule(torch.neg, "obs", "param"),
        nn.ProbabilisticTensorDictModule("param", "action"),
        selected_out_keys="action",
    )
    result = sequence(TensorDict(obs=torch.ones(2)))
    assert list(result.keys()) == ["obs", "action"]
    assert result["action"].tolist() == [-1, -1]
