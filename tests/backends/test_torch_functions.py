"""Torch's own functions and objects, given containers."""

import pytest
import torch

from tensordict import TensorDict

X = torch.tensor([[1.0, 4.0], [9.0, 16.0]])


def sample():
    return TensorDict(inner={"x": X.clone()}, tag="a", batch_size=[2, 2])


@pytest.mark.parametrize(
    "call",
    [
        torch.sqrt,
        torch.sigmoid,
        lambda x: torch.add(x, x, alpha=2),
        lambda x: torch.sub(X, x, alpha=2),
        lambda x: X / x,
        lambda x: torch.clamp(x, 2, 10),
        lambda x: torch.std(x, dim=1, keepdim=True),
        lambda x: torch.roll(x, 1, 0),
        lambda x: torch.flip(input=x, dims=(1,)),
        lambda x: torch.where(X > 2, x, 0.0),
        lambda x: torch.full_like(x, 3, dtype=torch.int8),
        lambda x: torch.ones_like(x, requires_grad=True),
        lambda x: torch.zeros_like(x, device="cpu", memory_format=torch.preserve_format),
    ],
)
def test_function_gives_for_a_container_what_it_gives_for_a_tensor(call):
    result, expected = call(sample()), call(X)
    torch.testing.assert_close(result["inner", "x"], expected)
    assert (result["inner", "x"].requires_grad, result["tag"]) == (expected.requires_grad, "a")


@pytest.mark.parametrize("draw", [torch.rand_like, torch.randn_like])
def test_random_values_follow_the_seed(draw):
    torch.manual_seed(0)
    result = draw(sample(), dtype=torch.float64)
    torch.manual_seed(0)
    assert torch.equal(result["inner", "x"], draw(X, dtype=torch.float64))


def test_memory_format_object():
    td = TensorDict(image=torch.rand(2, 3, 4, 5)).to(memory_format=torch.channels_last)
    assert td["image"].is_contiguous(memory_format=torch.channels_last)


def test_maths_and_reductions_pass_gradients():
    td = sample().requires_grad_()
    td.sqrt().flip(0).sum(reduce=True).backward()
    torch.testing.assert_close(td["inner", "x"].grad, 0.5 / X.sqrt())


def test_maths_and_reductions_compile():
    def step(td):
        return td.sqrt().sign().lerp(td, 0.5).roll(1, 0).reshape(4).amax(0)["inner", "x"]

    assert torch.compile(step, backend="eager", fullgraph=True)(sample()) == 8.5


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.uint16, torch.complex64])
def test_rows_of_any_dtype_are_indexed_and_written(dtype):
    td = TensorDict(a=torch.zeros(3), b=torch.zeros(3).to(dtype), batch_size=[3])
    td[torch.tensor([2])] = TensorDict(a=torch.ones(1), b=torch.ones(1).to(dtype), batch_size=[1])
    rows = td[torch.tensor([2, 0])]
    assert rows["a"].tolist() == rows["b"].tolist() == [1, 0]


def test_a_tensor_that_cannot_be_written_stops_a_write_of_rows_before_it_starts():
    with torch.inference_mode():
        frozen = torch.zeros(3)
    leaf, expanded = torch.zeros(3, requires_grad=True), torch.zeros(1).expand(3)
    for last in (frozen, leaf, expanded, torch.zeros(3).to_sparse()):
        td = TensorDict(first=torch.zeros(3), last=last, batch_size=[3])
        with pytest.raises(RuntimeError, match="last"):
            td[[1]] = TensorDict(first=torch.ones(1), last=torch.ones(1), batch_size=[1])
        assert not td["first"].any()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_nested_tensor_after_a_dense_one_stays_ragged(layout):
    nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=layout)
    dense = TensorDict(a=torch.zeros(2), b=torch.zeros(2), batch_size=[2])
    applied = dense.apply(lambda x: nested if x is dense["b"] else x)
    for td in (TensorDict(a=torch.zeros(2), b=nested, batch_size=[2]), applied):
        assert [row.tolist() for row in td[[1, 0]]["b"].unbind()] == [[1, 1], [1]]


def test_tree_map_keeps_the_device_unless_the_function_moves_the_tensors():
    td = TensorDict(x=torch.ones(2), inner={"y": torch.ones(2)}, batch_size=[2], device="cpu")
    same = torch.utils._pytree.tree_map(torch.neg, td)
    assert same.device == same["inner"].device == torch.device("cpu")
    moved = torch.utils._pytree.tree_map(lambda x: x.to("meta"), td)
    assert moved["x"].is_meta
    assert moved.device != torch.device("cpu")


def test_a_tree_spec_with_a_device_can_be_saved_and_changes_no_other_container():
    tree = torch.utils._pytree
    td = TensorDict(x=torch.ones(2), batch_size=[2], device="cpu")
    spec = tree.treespec_loads(tree.treespec_dumps(tree.tree_structure(td)))
    assert tree.tree_unflatten([torch.zeros(2)], spec).device == torch.device("cpu")
    assert tree.tree_map(torch.neg, td.to_lazystack(0)).device == torch.device("cpu")
    other = TensorDict(y=torch.ones(2), batch_size=[2])
    tree.tree_map(lambda _: other, td)
    assert other.device is None


def test_a_masked_fill_of_float8():
    td = TensorDict(x=torch.ones(2).to(torch.float8_e4m3fn), batch_size=[2])
    assert td.masked_fill_(torch.tensor([True, False]), 3)["x"].float().tolist() == [3, 1]
