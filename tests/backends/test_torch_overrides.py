"""torch's losses and `autograd.grad` on containers, and tensors that keep their identity."""

import pickle

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402

from tensordict import TensorDict, lazy_stack  # noqa: E402


def batch(scale):
    entries = {"a": torch.arange(2.0) * scale, "n": {"b": torch.full((2, 3), scale)}, "tag": "x"}
    return TensorDict(entries, [2])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("mse_loss", {}), ("l1_loss", {}), ("smooth_l1_loss", {"beta": 3}), ("huber_loss", {})],
)
@pytest.mark.parametrize("form", [TensorDict.copy, TensorDict.to_lazystack])
def test_a_loss_is_that_of_each_entry(name, options, reduction, form):
    loss, first, second = getattr(functional, name), batch(1.0), batch(3.0)
    result = loss(form(first), form(second), reduction=reduction, **options)
    assert result.batch_size == ((2,) if reduction == "none" else ())
    for key in ("a", ("n", "b")):
        assert result[key].equal(loss(first[key], second[key], reduction=reduction, **options))


def test_a_loss_names_the_key_that_the_target_lacks():
    with pytest.raises(KeyError, match="'a'"):
        functional.mse_loss(batch(1.0), batch(1.0).exclude("a"))


def test_the_gradient_of_a_container_is_a_container():
    x = batch(2.0).requires_grad_()
    seeds = TensorDict({"n": {"b": torch.full((2, 3), 2.0)}, "a": torch.ones(2)}, [2])
    gradient = torch.autograd.grad(x * x, x, seeds)
    assert gradient.batch_size == (2,)
    assert (gradient["a"].tolist(), gradient["n", "b"].unique().tolist()) == ([0, 4], [8])


def test_gradients_of_containers_and_tensors_together():
    x, scale = batch(2.0).requires_grad_(), torch.tensor(3.0, requires_grad=True)
    of_x, of_scale = torch.autograd.grad((x["a"] * scale).sum(), [x, scale], allow_unused=True)
    assert (of_x["a"].tolist(), of_scale.item(), ("n", "b") in of_x) == ([3, 3], 2, False)


def test_the_gradient_of_a_lazy_stack_reaches_its_members():
    x = lazy_stack([TensorDict(a=torch.ones(n, requires_grad=True)) for n in (1, 2)])
    gradient = torch.autograd.grad(x * 2, x, x * 5)
    assert [row["a"].tolist() for row in gradient] == [[10], [10, 10]]


def test_detach_in_place_acts_on_the_tensors_themselves():
    own = torch.ones(2, requires_grad=True) * 2
    view = (own * 2)[:]
    td = TensorDict(own=own, view=view).detach_()
    assert (td["own"] is own, own.requires_grad, td["view"].requires_grad) == (True, False, False)


def test_torchs_in_place_functions_take_containers():
    td = batch(2.0)
    assert torch.neg_(td) is td
    assert td["a"].tolist() == [0, -2]


def jagged(dim):
    values = torch.arange(10.0).reshape(5, 2)
    offsets = torch.tensor([0, 2, 5])
    values = values if dim == 1 else values.T.contiguous()
    return torch.nested.nested_tensor_from_jagged(values, offsets, jagged_dim=dim)


@pytest.mark.parametrize("dim", [1, 2])
def test_a_jagged_tensor_comes_back_as_the_same_object(dim):
    given = jagged(dim)
    td = TensorDict(x=given, batch_size=[2])
    assert td["x"] is td.copy()["x"] is given
    assert td[[1, 0]]["x"]._ragged_idx == dim
    given.values().mul_(2)
    assert td[1]["x"].equal(jagged(dim).unbind()[1] * 2)
    td.add_(1)
    assert td["x"].values().equal(jagged(dim).values() * 2 + 1)


def test_a_jagged_tensor_is_let_go_when_a_part_changes_shape():
    given = jagged(1)
    td = TensorDict(x=given, batch_size=[2])
    td[0] = {"x": torch.zeros(4, 2)}
    assert [len(part) for part in td["x"].unbind()] == [4, 3]
    assert given.values().equal(jagged(1).values())


def test_a_ragged_batch_gives_torchs_nested_tensors():
    td = TensorDict(n={"x": jagged(1)}, batch_size=[2, -1])
    for each in (td, td.clone(), td[:2]):
        assert each["n", "x"].layout == torch.jagged
        assert each["n", "x"].values().equal(jagged(1).values())


@pytest.mark.parametrize("rows", [[1, 2, 3], [1, 3, 2], [1, 1, 3], [3, 2, 1], [2]])
def test_consecutive_positions_are_written_like_any_others(rows):
    td = TensorDict(x=torch.zeros(5, 2), batch_size=[5]).memmap()
    values, expected = torch.arange(1.0, len(rows) + 1)[:, None].expand(-1, 2), torch.zeros(5, 2)
    td[torch.tensor(rows)] = {"x": values}
    for row, value in zip(rows, values):
        expected[row] = value
    assert td["x"].equal(expected)


def test_a_storage_whose_file_a_save_removed_is_written_again(tmp_path):
    old = TensorDict(x=torch.arange(6.0), batch_size=[6]).memmap(tmp_path)
    td = TensorDict(batch_size=[2]).memmap_(tmp_path)
    td.make_memmap_from_storage("x", old["x"].untyped_storage(), (2, 3), dtype=torch.float32)
    assert TensorDict.load(tmp_path)["x"].tolist() == [[0, 1, 2], [3, 4, 5]]


def with_gaps():
    starts, lengths = torch.tensor([0, 1]), torch.tensor([2, 3])
    return torch.nested.narrow(torch.ones(2, 4), 1, starts, lengths, layout=torch.jagged)


@pytest.mark.parametrize("make", [lambda: jagged(1), lambda: jagged(2), with_gaps])
def test_a_write_that_autograd_does_not_count_shows_in_a_jagged_tensor(make):
    td = TensorDict(x=make(), batch_size=[2])
    td.data.zero_()
    assert not any(part.any() for part in td["x"].unbind())


def test_a_ragged_batch_shares_memory_with_its_nested_tensors():
    td = TensorDict(n={"x": jagged(1)}, batch_size=[2, -1])
    td["n", "x"].mul_(2)
    assert td[1]["n", "x"].equal(jagged(1).unbind()[1] * 2)
    assert pickle.loads(pickle.dumps(td))["n", "x"].layout == torch.jagged
