"""Lazy layers, and a `TensorDictParams` that a module holds or that has hooks."""

import copy
import pickle

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from tensordict import TensorDict, from_module, from_modules  # noqa: E402
from tensordict.nn import TensorDictModule, TensorDictParams, TensorDictSequential  # noqa: E402


def lazy_network():
    return nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d(), nn.LazyLinear(2))


@pytest.mark.parametrize("as_module", [False, True])
def test_the_parameters_of_lazy_layers_are_held_until_they_have_a_shape(as_module):
    network = lazy_network()
    params = from_module(network, as_module=as_module)
    assert "weight: float32[?]" in repr(params)
    network(torch.ones(5, 4))
    assert params["0", "weight"] is network[0].weight
    assert params["0", "weight"].shape == (3, 4)


@pytest.mark.parametrize("preserve", [False, True])
@pytest.mark.parametrize(
    "route", [lambda p: p, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))]
)
def test_stacked_lazy_layers_take_their_shapes_under_vmap(preserve, route):
    torch.manual_seed(0)
    params = route(from_modules(*[lazy_network() for _ in range(3)], as_module=True))
    optimizer = torch.optim.SGD(params.parameters(), lr=1.0)
    network, x = lazy_network(), torch.randn(5, 4)

    def call(member):
        with member.to_module(network, preserve_module_state=preserve):
            return network(x)

    result = torch.vmap(call, randomness="same")(params)
    weights = params["0", "weight"].detach().clone()
    assert weights.shape == (3, 3, 4)
    assert not weights[0].equal(weights[1])
    assert 0.25 < weights.abs().max() <= 0.5  # A layer with four inputs draws from +-0.5.
    for member in range(3):
        torch.testing.assert_close(result[member], call(params[member].detach().clone()))
    params.zero_grad()
    torch.vmap(call)(params)[:, 0].sum().backward()
    optimizer.step()
    assert not params["0", "weight"].equal(weights)


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.held = TensorDictParams(TensorDict({"n": {"w": torch.ones(2)}, "tag": "x"}, [2]))

    def forward(self):
        return self.held["n", "w"].sum()


@pytest.mark.parametrize("preserve", [False, True])
def test_held_parameters_are_read_and_swapped_with_their_structure(preserve):
    module = Holder()
    params, own = from_module(module), module.held["n", "w"]
    assert (params["held"].batch_size, params["held", "tag"]) == ((2,), "x")
    assert (params["held", "n", "w"] is own, module.held.is_locked) == (True, False)
    with (params * 3).to_module(module, preserve_module_state=preserve):
        module().backward()
    assert module.held["n", "w"] is own
    assert (own.grad.tolist(), list(module.parameters())) == ([3, 3], [own])


def test_without_conversion_plain_tensors_are_buffers():
    plain, computed = torch.ones(2), torch.ones(2, requires_grad=True) * 2
    params = TensorDictParams({"a": plain, "tied": plain, "b": computed}, no_convert=True)
    assert isinstance(params["a"], nn.Buffer)
    assert (params["a"] is params["tied"], params["b"] is computed) == (True, True)
    assert params["a"].data_ptr() == plain.data_ptr()


def test_a_hook_changes_what_is_read_and_not_what_is_stored():
    params = TensorDictParams({"a": torch.ones(1), "n": {"b": torch.ones(1)}})
    params.register_get_post_hook(lambda holder, leaf: leaf * 2)
    params.register_get_post_hook(lambda holder, leaf: None)
    read = [params["a"], params.get(("n", "b")), *params.values(True, True)]
    assert [leaf.item() for leaf in read] == [2] * 4
    assert [leaf.item() for leaf in params.parameters()] == [1, 1]
    assert params.get("absent") is None
    with pytest.raises(ValueError, match="callable"):
        params.register_get_post_hook(None)


def test_parameters_load_a_state_dict_that_holds_settings():
    params = TensorDictParams({"a": torch.zeros(1)})
    params.load_state_dict({"a": torch.ones(1), "__batch_size": torch.Size([]), "__device": None})
    assert params["a"].item() == 1


def test_a_nested_sequence_with_a_constructor_of_its_own_is_selected_whole():
    class Pair(TensorDictSequential):
        def __init__(self, first, second, unused):
            super().__init__(first, second)

    def step(source, target):
        return TensorDictModule(nn.Identity(), [source], [target])

    inner = Pair(step("x", "h"), step("h", "a"), None)
    chosen = TensorDictSequential(inner, step("x", "y")).select_subsequence(out_keys=["a"])
    assert list(chosen) == [inner]


def test_a_tensor_whose_data_was_assigned_gives_a_new_buffer():
    tensor = torch.zeros(2)
    params = TensorDictParams({"x": tensor}, no_convert=True)
    tensor.data = torch.ones(2)
    params["x"] = tensor
    assert params["x"].tolist() == [1, 1]


def test_held_parameters_are_read_and_written_in_compiled_code():
    module = Holder()
    module.held["count"] = torch.zeros(2, dtype=torch.int64)

    @torch.compile(fullgraph=True, backend="eager")
    def step():
        module.held["count"] = module.held["count"] + 1
        params = TensorDict.from_module(module)
        return sum(x.sum() for x in params.values(True, True))

    assert (step().item(), module.held["count"].tolist()) == (4, [1, 1])


def test_a_module_resets_its_parameters_after_its_layers_have():
    class Filled(nn.Sequential):
        def reset_parameters(self):
            nn.init.constant_(self[0].weight, 7)

    network = Filled(nn.Linear(1, 1))
    TensorDictModule(network, ["a"], ["b"]).reset_parameters_recursive()
    assert network[0].weight.item() == 7


def test_compiled_code_reads_the_batch_size_of_buffers():
    holder = nn.ModuleDict(
        {"p": TensorDictParams(TensorDict(x=torch.ones(2), batch_size=[2]), no_convert=True)}
    )
    read = torch.compile(lambda x: x * holder["p"].batch_size[0], fullgraph=True, backend="eager")
    assert read(torch.ones(())).item() == 2
