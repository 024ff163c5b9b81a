"""Containers as the parameters of modules."""

import copy
import io
import pickle

import pytest

import tensordict
from tensordict import TensorDict, from_module, from_modules

torch = pytest.importorskip("torch")
nn = torch.nn

from tensordict.nn import (  # noqa: E402
    TensorDictModule,
    TensorDictModuleBase,
    TensorDictParams,
    TensorDictSequential,
    dispatch,
)


def network():
    return nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.BatchNorm1d(2))


def tied():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    return model


def test_from_module_holds_the_tensors_themselves():
    model = network()
    params = TensorDict.from_module(model)
    assert [".".join(key) for key in params.keys(True, True)] == list(model.state_dict())
    assert params["0", "weight"] is model[0].weight
    assert params["2", "running_mean"] is model[2].running_mean
    assert (params.is_locked, from_module(model).is_locked) == (False, True)
    assert TensorDict.from_module(model, lock=True)["0"].is_locked
    assert not from_module(model, lock=False).is_locked


@pytest.mark.parametrize("use_state_dict", [False, True])
def test_filter_empty(use_state_dict):
    assert "1" not in from_module(network(), use_state_dict=use_state_dict)
    assert from_module(network(), use_state_dict=use_state_dict, filter_empty=False)["1"].is_empty()


def test_use_state_dict_runs_the_hooks_both_ways():
    model = nn.Linear(1, 1, bias=False)
    model.register_state_dict_post_hook(lambda m, state, *_: state.update(w=state.pop("weight")))
    model.register_load_state_dict_pre_hook(
        lambda m, state, *_: state.update(weight=state.pop("w"))
    )
    params = from_module(model, use_state_dict=True)
    assert list(params.keys()) == ["w"]
    (params * 0 + 3).to_module(model, use_state_dict=True)
    assert model.weight.tolist() == [[3]]


def test_to_module_swaps_and_keeps_parameters_parameters():
    model = network()
    model[0].bias.requires_grad_(False)
    own, order = model[0].weight, [name for name, _ in model.named_parameters()]
    swap = (from_module(model).detach() * 0).to_module(model)
    assert swap["0", "weight"] is own
    assert not model[0].weight.any()
    assert [name for name, _ in model.named_parameters()] == order
    assert [p.requires_grad for p in model.parameters()] == [True, False, True, True]
    assert swap.to_module(model, return_swap=False) is None
    assert model[0].weight is own


@pytest.mark.parametrize("options", [{}, {"inplace": True}, {"preserve_module_state": False}])
def test_the_block_restores_the_module_even_if_it_raises(options):
    model = nn.Linear(2, 1)
    own, values = model.weight, model.weight.tolist()
    ones = from_module(model).detach() * 0 + 1
    with pytest.raises(ZeroDivisionError), ones.to_module(model, **options):  # noqa: PT012
        assert model(torch.ones(2)).tolist() == [3]
        assert (model.weight is own) == ("inplace" in options)
        assert len(list(model.parameters())) == (0 if "preserve_module_state" in options else 2)
        raise ZeroDivisionError
    assert model.weight is own
    assert own.tolist() == values
    assert [name for name, _ in model.named_parameters()] == ["weight", "bias"]


def test_swap_dest_receives_the_old_entries():
    model, dest = nn.Linear(1, 1), TensorDict()
    own = model.weight
    assert from_module(model).detach().to_module(model, swap_dest=dest) is dest
    assert dest["weight"] is own


def test_gradients_reach_swapped_in_tensors():
    model = nn.Linear(2, 1)
    params = from_module(model).detach().clone().requires_grad_()
    with (params * 2).to_module(model):
        model(torch.ones(2)).backward()
    assert (params.grad["weight"].tolist(), model.weight.grad) == ([[2, 2]], None)


def test_an_unknown_key_changes_nothing():
    model = nn.Linear(1, 1)
    own = model.weight
    with pytest.raises(KeyError, match="wieght"):
        TensorDict(weight=torch.ones(1, 1), wieght=torch.ones(1)).to_module(model)
    assert model.weight is own


TIED = {
    "shared": lambda params: params.copy(),
    "detached": lambda params: params.detach(),
    "cloned": lambda params: params.detach().clone(),
    "one name": lambda params: params.detach().select("1") + 1,
    "as module": lambda params: TensorDictParams(params).clone(),
    "cast": lambda params: TensorDictParams(params).to(torch.float64),
    "pickled": lambda params: pickle.loads(pickle.dumps(params)),
}


@pytest.mark.parametrize("derive", TIED.values(), ids=TIED)
def test_tied_weights_stay_tied(derive):
    model = tied()
    own, params = model[0].weight, derive(from_module(model))
    with params.to_module(model):
        assert model[0].weight is model[1].weight
        assert model[0].weight.tolist() == params["1", "weight"].tolist()
    assert model[0].weight is model[1].weight is own


def test_a_submodule_used_twice_is_restored():
    layer = nn.Linear(1, 1)
    model, own = nn.Sequential(layer, layer), layer.weight
    with (from_module(model).detach() + 1).to_module(model):
        assert layer.weight is not own
    assert layer.weight is own


def test_from_modules_runs_an_ensemble_under_vmap():
    models, x = [nn.Linear(2, 1) for _ in range(3)], torch.ones(2)
    params = from_modules(*models)
    assert (params.batch_size, params.is_locked) == ((3,), True)

    def call(member):
        with member.to_module(models[0]):
            return models[0](x)

    out = torch.vmap(call)(params)
    torch.testing.assert_close(out, torch.stack([model(x) for model in models]))
    out.sum().backward()
    assert isinstance(params["bias"], nn.Parameter)
    assert (params.grad["bias"].tolist(), models[0].bias.grad) == ([[1]] * 3, None)


def test_from_modules_options():
    params = TensorDict.from_modules(tied(), tied(), as_module=True, lock=False)
    assert (type(params), params.is_locked) == (TensorDictParams, False)
    assert len(list(params.parameters())) == 1
    stacked = from_modules(tied(), tied(), use_state_dict=True)
    assert stacked["0", "weight"] is stacked["1", "weight"]
    model = nn.Linear(1, 1)
    expanded = from_modules(model, model, expand_identical=True)["weight"]
    assert (expanded.shape, expanded.data_ptr()) == ((2, 1, 1), model.weight.data_ptr())


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        entries = {"w": torch.ones(2), "n": {"b": torch.zeros(2), "steps": torch.arange(2)}}
        self.params = TensorDictParams(TensorDict({**entries, "name": "head"}, [2]))

    def forward(self, x):
        return (self.params["w"] * x + self.params["n", "b"]).sum()


def test_params_are_seen_by_the_module_that_holds_them():
    model = Holder()
    assert tensordict.TensorDictParams is TensorDictParams
    assert [name for name, _ in model.named_parameters()] == ["params.w", "params.n.b"]
    assert [name for name, _ in model.named_buffers()] == ["params.n.steps"]
    model(torch.ones(2)).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert model.params["n", "b"].tolist() == [-1, -1]
    assert model.double().eval().params["w"].dtype == torch.float64
    fresh = Holder()
    fresh.load_state_dict(model.state_dict())
    assert fresh.params["n", "b"].tolist() == [-1, -1]
    assert "TensorDictParams(batch_size=[2]" in repr(model)


def test_params_follow_every_change_of_structure():
    model = Holder()
    model.params["n", "deep", "v"] = torch.ones(2)
    model.params.update({"n": {"b": torch.ones(2)}}).rename_key_("w", "keys")
    del model.params["n", "steps"]
    names = {name for name, _ in model.named_parameters()}
    assert names == {"params.keys", "params.n.b", "params.n.deep.v"}
    assert list(model.buffers()) == []


def test_params_behave_as_a_container():
    params = Holder().params
    row = params[1] * 2
    assert (type(row), row["name"], row["n", "steps"].item()) == (TensorDict, "head", 2)
    assert row["w"].requires_grad
    params.data.zero_()
    assert not params["w"].any()
    assert type(torch.vmap(lambda row: row)(params)) is TensorDict
    with pytest.raises(RuntimeError, match="locked"):
        TensorDictParams(params, lock=True)["n", "new"] = torch.ones(2)


def test_no_convert_gives_buffers():
    params = TensorDictParams(a=torch.ones(1), p=nn.Parameter(torch.ones(1)), no_convert=True)
    params["b"] = torch.ones(1)
    assert [name for name, _ in params.named_buffers()] == ["a", "b"]
    assert [name for name, _ in params.clone().named_parameters()] == ["p"]


def test_from_module_as_module_shares_the_parameters():
    model = network()
    params = from_module(model, as_module=True)
    assert all(a is b for a, b in zip(params.parameters(), model.parameters(), strict=True))
    assert len(list(params.buffers())) == 3


def test_functional_call_reaches_params():
    values = {"params.w": torch.full((2,), 5.0)}
    assert torch.func.functional_call(Holder(), values, torch.ones(2)).item() == 10


class Gains(TensorDictParams):
    pass


def test_a_pickle_keeps_a_subclass_of_params():
    loaded = pickle.loads(pickle.dumps(Gains(gain=torch.ones(2))))
    assert type(loaded) is Gains
    assert [parameter.tolist() for parameter in loaded.parameters()] == [[1.0, 1.0]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_of_the_holder_keep_ties_with_params(duplicate):
    model = Holder()
    model.alias = model.params["w"]
    twin = duplicate(model)
    assert twin.alias is twin.params["w"] is not model.alias
    assert (twin.params.batch_size, twin.params["name"]) == ((2,), "head")
    assert list(twin.state_dict()) == list(model.state_dict())


def test_a_state_dict_loads_into_parameters_and_through_weights_only():
    source, target = network(), network()
    file = io.BytesIO()
    torch.save(from_module(source).state_dict(), file)
    file.seek(0)
    state = torch.load(file, weights_only=True)
    from_module(target).load_state_dict(state)
    assert target[0].weight.equal(source[0].weight)
    assert not state["0.weight"].requires_grad
    assert from_module(source).state_dict(keep_vars=True)["0.weight"] is source[0].weight
    assert not network().load_state_dict(state).missing_keys


def test_modules_register_what_they_wrap():
    linear = nn.Linear(2, 1)
    policy = TensorDictSequential(
        {"net": TensorDictModule(linear, "obs", "out"), "plain": lambda td: td.set("seen", "yes")}
    )
    assert list(policy.state_dict()) == ["module.net.module.weight", "module.net.module.bias"]
    assert policy["net"].weight is linear.weight
    out = policy(TensorDict(obs=torch.ones(3, 2), batch_size=[3]))
    assert out["seen"] == "yes"
    assert out["out"].equal(linear(torch.ones(3, 2)))
    assert policy(obs=torch.ones(2)).equal(linear(torch.ones(2)))
    del policy["net"]
    assert (list(policy.parameters()), policy.in_keys) == ([], [])


def test_a_subclass_of_the_base_can_dispatch_and_select():
    class Both(TensorDictModuleBase):
        in_keys = ("x",)
        out_keys = ("double", "half")

        @dispatch
        def forward(self, tensordict):
            return tensordict.update({"double": tensordict["x"] * 2, "half": tensordict["x"] / 2})

    module, x = Both(), torch.ones(1)
    assert [value.item() for value in module(x)] == [2, 0.5]
    assert list(module.select_out_keys("half")(TensorDict(x=x)).keys()) == ["x", "half"]
    assert module(x=x).item() == 0.5
    assert len(module.reset_out_keys()(TensorDict(x=x)).keys()) == 3


def test_reset_parameters_recursive():
    module = TensorDictModule(nn.Linear(4, 4), "x", "y")
    before = module.weight.clone()
    zeros = from_module(module).detach() * 0
    assert module.reset_parameters_recursive(zeros)["module", "weight"].any()
    assert zeros["module", "weight"].any()
    assert module.weight.equal(before)
    module.reset_parameters_recursive()
    assert not module.weight.equal(before)


@pytest.mark.parametrize("no_convert", [False, True])
def test_writes_into_params_join_no_graph(no_convert):
    online = TensorDictParams(w=torch.ones(2))
    target = TensorDictParams(w=torch.zeros(2), no_convert=no_convert)
    target.update_(online).apply_(lambda own, other: own + other, online)
    assert (target["w"].tolist(), target["w"].grad_fn) == ([2, 2], None)
    assert target.zero_()["w"].tolist() == [0, 0]


def test_params_load_with_weights_only():
    file = io.BytesIO()
    torch.save(Holder().params, file)
    file.seek(0)
    assert len(list(torch.load(file, weights_only=True).parameters())) == 2


def test_gradients_reach_parameters_through_to_tensordict():
    params = TensorDictParams(TensorDict(w=torch.ones(2), inner={"b": torch.ones(1)}))
    (params.to_tensordict() * 3).sum(reduce=True).backward()
    assert (params["w"].grad.tolist(), params["inner", "b"].grad.tolist()) == ([3, 3], [3])


def test_to_module_takes_a_module_whose_child_refers_back_to_it():
    module = torch.nn.Linear(1, 1)
    module.child = torch.nn.Module()
    module.child.owner = module
    TensorDict(weight=torch.full((1, 1), 7.0)).to_module(module)
    assert module.weight.tolist() == [[7]]


def test_to_module_finds_a_tied_weight_under_many_shared_submodules():
    module = innermost = torch.nn.Linear(1, 1)
    for _ in range(20):  # A million paths lead to the innermost one.
        module = torch.nn.ModuleDict({"left": module, "right": module})
    module.weight = innermost.weight
    TensorDict(weight=torch.full((1, 1), 7.0)).to_module(module)
    assert innermost.weight.tolist() == [[7]]


@pytest.mark.parametrize("lock", [False, True])
def test_the_device_of_params_follows_the_module_that_holds_them(lock):
    model = nn.Module()
    source = TensorDict(w=torch.ones(3), inner={"b": torch.ones(3)}, device="cpu")
    model.params = TensorDictParams(source, lock=lock)
    model.to("meta")
    for params in (model.params, model.params.clone(), copy.deepcopy(model).params):
        assert params.device == params["inner"].device == torch.device("meta")
        assert all(x.is_meta for x in params.values(True, True))


def test_running_a_module_leaves_the_store_that_it_was_loaded_from(tmp_path):
    TensorDict.from_module(torch.nn.BatchNorm1d(1)).save(tmp_path)
    module = torch.nn.BatchNorm1d(1)
    TensorDict.load_memmap(tmp_path).to_module(module)
    module(torch.tensor([[4.0], [6.0]]))
    assert module.running_mean.tolist() == [0.5]
    assert TensorDict.load_memmap(tmp_path)["running_mean"].tolist() == [0.0]
