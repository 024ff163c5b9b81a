"""Wrappers, ensembles and pickles of modules, and what TorchRL's subclasses rely on."""

import copy
import pickle

import pytest

from tensordict import TensorDict

torch = pytest.importorskip("torch")
nn = torch.nn

from torch.utils._pytree import tree_leaves  # noqa: E402

from tensordict.nn import (  # noqa: E402
    EnsembleModule,
    TensorDictModule,
    TensorDictModuleBase,
    TensorDictModuleWrapper,
    TensorDictSequential,
    WrapModule,
    functional_vmap,
)
from tensordict.nn.functional_modules import _exclude_td_from_pytree  # noqa: E402


def batch():
    return TensorDict(x=torch.arange(6.0).reshape(3, 2), batch_size=[3])


def linear(source="x", target="y"):
    return TensorDictModule(nn.Linear(2, 2), [source], [target])


def test_a_wrapper_acts_as_its_module():
    inner = TensorDictModule(lambda x: (x, -x), "x", ["a", "b"])
    inner._spec = "hidden"
    wrapper = TensorDictModuleWrapper(inner)
    assert (wrapper.in_keys, wrapper._spec, "a" in wrapper(batch())) == (["x"], "hidden", True)
    wrapper.select_out_keys("b")
    assert (wrapper.out_keys, wrapper.out_keys_source) == (["b"], inner.out_keys)
    assert list(wrapper(batch()).keys()) == ["x", "b"]
    assert wrapper(torch.ones(())) == -1
    assert wrapper.reset_out_keys().out_keys == ["a", "b"]


def test_wrap_module_can_update_its_input():
    data = batch()
    step = WrapModule(lambda td: TensorDict(y=td["x"]), inplace=True, out_keys=[("y",)])
    assert (step(data) is data, "y" in data, step.out_keys) == (True, True, ["y"])
    assert isinstance(TensorDictSequential(lambda td: td)[0], WrapModule)


def test_keys_that_a_subclass_sets_are_spelled_one_way():
    module = TensorDictModuleBase()
    assert not module.is_tdmodule_compatible(module)
    module.in_keys, module.out_keys = [("a",), ("next", ("b", "c"))], []
    assert module.in_keys == ["a", ("next", "b", "c")]
    assert module.is_tdmodule_compatible(module)


def test_device_follows_the_parameters_unless_it_is_set():
    steps = TensorDictSequential(linear())
    assert TensorDictModule(abs, "x", "y").device == torch.device("cpu")
    assert steps.to("meta").device == torch.device("meta")
    steps.device = "mine"
    assert steps.device == "mine"


def test_appended_steps_are_registered():
    steps = TensorDictSequential(linear()).append(linear("y", "z"))
    assert (steps.out_keys, len(list(steps.parameters()))) == (["y", "z"], 4)


def test_a_subclass_may_skip_the_constructor_of_the_sequence():
    class Checked(TensorDictModule):
        def __init__(self, module, in_keys, out_keys, spec=None, inplace=True):
            super().__init__(module, in_keys, out_keys, inplace=inplace)
            self.spec = spec

    class CheckedSteps(TensorDictSequential, Checked):
        def __init__(self, *modules):
            in_keys, out_keys = self._compute_in_and_out_keys(modules)
            held = nn.ModuleList(modules)
            super(TensorDictSequential, self).__init__(held, in_keys, out_keys, 1, inplace=None)

    dropping = TensorDictModule(lambda y: (y, y), "y", ["z", "_"])
    steps = CheckedSteps(linear(), dropping)
    assert (steps.in_keys, steps.out_keys, steps.spec) == (["x"], ["y", "z", "_"], 1)
    assert list(steps(batch()).keys()) == ["x", "y", "z"]
    assert (type(steps[:1]), steps[:1].out_keys) == (CheckedSteps, ["y"])
    assert "y" in steps[0]._write_to_tensordict(batch(), (torch.ones(3),), None)


def test_containers_can_be_pytree_leaves_for_a_while():
    data = batch()
    with _exclude_td_from_pytree(), _exclude_td_from_pytree():
        assert tree_leaves([data])[0] is data
    assert tree_leaves([data])[0] is data["x"]


class Scaled(nn.Module):
    """Its lambda refers back to it."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)
        self.steps = TensorDictSequential(
            TensorDictModule(lambda x: self.layer(x) * 2, "x", "y"), lambda td: td.exclude("x")
        )


def test_a_pickled_lambda_still_shares_its_layers_with_the_model():
    cloudpickle = pytest.importorskip("cloudpickle")
    for dumps in (pickle.dumps, cloudpickle.dumps):
        model = pickle.loads(dumps(Scaled()))
        nn.init.ones_(model.layer.bias)
        nn.init.zeros_(model.layer.weight)
        assert (model.steps(batch()) == TensorDict(y=torch.full((3, 2), 2.0), batch_size=[3])).all()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_has_the_same_function(duplicate):
    module = TensorDictModule(lambda x: x, "x", "y")
    assert duplicate(module).module is module.module


def test_older_pickles_find_their_classes():
    def load(name):
        return pickle.loads(f"ctensordict_torch.nn\n{name}\n.".encode())

    assert load("TensorDictSequential") is TensorDictSequential
    assert callable(load("_drop_unselected"))
    step = object.__new__(load("_Step"))
    step.__setstate__(vars(nn.Module()) | {"function": len, "in_keys": [], "out_keys": []})
    assert step(batch()) == 3


def test_an_ensemble_trains_each_copy_by_itself():
    models, data = EnsembleModule(linear(), 4), batch()
    out = models(data)
    weight, bias = models.params_td["module", "weight"], models.params_td["module", "bias"]
    assert (out.batch_size, "y" in data) == ((4, 3), False)
    assert not torch.equal(weight[0], weight[1])
    torch.testing.assert_close(out["y"][2], data["x"] @ weight[2].T + bias[2])
    out["y"][1].sum().backward()
    assert bias.grad[:, 0].tolist() == [0, 3, 0, 0]
    assert EnsembleModule(linear("y", "z"), 4, expand_input=False)(out)["z"].shape == (4, 3, 2)
    with pytest.raises(ValueError, match="params_td"):
        models.reset_parameters_recursive()


@pytest.mark.parametrize("options", [{}, {"loop": True}, {"chunk_size": 2}, {"method": "forward"}])
def test_functional_vmap_equals_calling_each_module(options):
    models, x = [nn.Linear(2, 1) for _ in range(6)], torch.randn(5, 2, 3, 2)
    params = TensorDict.from_modules(*models).reshape(2, 3)
    out = functional_vmap(
        models[0], params=params, kwargs={"input": x}, in_dims={"input": 1}, **options
    )
    torch.testing.assert_close(out[1, 2], models[5](x[:, 1, 2]))
    single = functional_vmap(models[0], params=params[1, 0], args=(x,), **options)
    torch.testing.assert_close(single, models[3](x))


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"in_dims": {"other": 0}}, KeyError, "'other'"),
        ({"in_dims": {"input": 0}}, ValueError, "batch size of params"),
        ({"loop": True, "randomness": "same"}, ValueError, "loop=False"),
    ],
)
def test_functional_vmap_refuses_bad_arguments(options, error, text):
    model = nn.Linear(2, 1)
    params = TensorDict.from_modules(model, nn.Linear(2, 1))
    with pytest.raises(error, match=text):
        functional_vmap(model, params=params, kwargs={"input": torch.ones(3, 2)}, **options)
