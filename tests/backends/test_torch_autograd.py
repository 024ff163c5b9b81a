"""Gradients through containers."""

import copy

import numpy as np
import pytest

from tensordict import TensorDict, UnbatchedTensor, cat, pad, pad_sequence, stack

torch = pytest.importorskip("torch")

MASK = torch.tensor([True, False, True])


def written(td, index):
    target = td * 2
    target[index] = td[index] ** 2
    return target


def overwritten(td, index, values):
    target = td * 2
    target[index] = values
    return target


def allocated(td):
    buffer = TensorDict(batch_size=[5, 2])
    buffer[1:4] = td
    return buffer


OPERATIONS = {
    "int": lambda td: td[1],
    "reversed": lambda td: td[::-1],
    "array": lambda td: td[[2, 2, 0], [0, 1, 1]],
    "mask": lambda td: td[MASK],
    "shapes": lambda td: td.permute(1, 0).reshape(6).unsqueeze(0).expand(2, 6),
    "parts": lambda td: stack([*td.unbind(0), td.split(2)[1][0]]),
    "gather": lambda td: td.gather(1, torch.tensor([[1], [0], [1]])),
    "cat": lambda td: cat([td, td**2], 1),
    "where": lambda td: td.where(MASK, td * td),
    "arithmetic": lambda td: (1 - td) * td / (td + 9) + abs(-td),
    "in place": lambda td: (td + 1).mul_(td).add_(td, alpha=2).pow_(2),
    "in place on a view": lambda td: (lambda t: (t[::-1][0].mul_(td[1]), t)[1])(td + 1),
    "write a row": lambda td: written(td, 1),
    "write rows": lambda td: written(td, (slice(None), [1])),
    "write reversed": lambda td: written(td, slice(None, None, -2)),
    "write a row twice": lambda td: overwritten(td, [1, 0, 1], td**2),
    "write an element twice": lambda td: overwritten(td, ([[1], [0], [1]], [0, 0]), td**2),
    "allocate": allocated,
    "at": lambda td: td.at[[0, 0]].add(td[1:]),
    "update_": lambda td: (td * 0).update_(td * td),
    "reductions": lambda td: td.mean(0) * td.sum(0),
    "apply": lambda td: td.apply(torch.sin),
    "copies": lambda td: copy.deepcopy(td.clone()).flatten_keys().unflatten_keys(),
    "conversions": lambda td: (
        td.to("cpu").to_backend("torch", copy=True).to(torch.complex128).abs()
    ),
    "pad": lambda td: pad(td, [1, -1, 0, 1]),
    "pad_sequence": lambda td: pad_sequence([td[:1], td], padding_side="left"),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_gradients_match_finite_differences(make, operation):
    def run(x, y):
        return tuple(operation(make({"x": x, "n": {"y": y}}, [3, 2])).values(True, True))

    generator = torch.Generator().manual_seed(0)
    inputs = [
        (torch.rand(shape, dtype=torch.float64, generator=generator) + 1).requires_grad_()
        for shape in ((3, 2), (3, 2, 2))
    ]
    assert all(output.requires_grad for output in run(*inputs))
    assert torch.autograd.gradcheck(run, inputs)


def parameters(make):
    entries = {"w": torch.tensor([1.0, 2.0]), "n": {"b": torch.tensor([3.0, 4.0])}, "tag": "x"}
    return make(entries, [2]).requires_grad_()


def test_an_entry_without_a_gradient_gains_none_from_its_neighbours(make):
    td = make({"a": torch.ones(2, requires_grad=True), "b": torch.ones(2)}, [2])
    assert [value.requires_grad for value in (td + td).values()] == [True, False]


def test_backward_grad_and_zero_grad(make):
    td = parameters(make)
    assert td.requires_grad
    assert td.grad is None
    (td * td).sum().backward()
    assert td.grad.batch_size == (2,)
    assert td.grad.to_dict(convert_tensors=True, retain_none=False) == {
        "w": [2, 4],
        "n": {"b": [6, 8]},
    }
    assert td.zero_grad(set_to_none=False).grad["n", "b"].tolist() == [0, 0]
    assert td.zero_grad().grad is None


def test_backward_with_gradients_and_inputs(make):
    td = parameters(make)
    out = td * 3
    out.backward(td.detach(), retain_graph=True, inputs=td.select("w"))
    assert td.grad.to_dict(convert_tensors=True, retain_none=False) == {"w": [3, 6]}
    with pytest.raises(KeyError, match=r"\('n', 'b'\)"):
        out.backward(td.detach().select("w"))
    with pytest.raises(RuntimeError, match=r"'w'.*gradient"):
        out.backward()
    with pytest.raises(RuntimeError, match="requires_grad_"):
        td.detach().backward()


def test_an_entry_that_was_just_computed_can_be_written(make):
    w, td = torch.ones(2, requires_grad=True), make({"id": torch.arange(2)}, [2])
    td["x"] = w * 2
    td[0] = {"x": w[1] * 5}
    td["x"].sum().backward()
    assert w.grad.tolist() == [0, 7]


def test_an_unbatched_tensor_gets_its_gradient(make):
    td = make({"x": torch.ones(3), "scale": UnbatchedTensor(torch.ones(2))}, [3]).requires_grad_()
    (td[0]["scale"] * 2).sum().backward()
    assert td.grad["scale"].tolist() == [2, 2]


def test_data_and_detach_share_memory_without_a_gradient(make):
    td = parameters(make)
    assert not td.detach().requires_grad
    td.data.add_(1)
    td.detach()[0] = {"w": 9.0, "tag": "y"}
    assert (td["w"].tolist(), td["tag"]) == ([9, 3], ["y", "x"])
    assert all(member["w"].is_leaf for member in getattr(td, "tensordicts", [td]))


def test_requires_grad_changes_all_entries_or_none(make):
    td = make({"x": torch.ones(2), "ids": torch.arange(2)}, [2])
    with pytest.raises(RuntimeError, match="'ids'"):
        td.requires_grad_()
    assert not td.requires_grad
    assert not parameters(make).requires_grad_(False).requires_grad


def test_a_write_into_a_leaf_is_refused_before_anything_changes(make):
    td = make({"a": torch.zeros(2), "w": torch.zeros(2, requires_grad=True)}, [2])
    for write in (lambda: td.__setitem__(0, 1), lambda: td.add_(1), lambda: td[0].add_(1)):
        with pytest.raises(RuntimeError, match=r"'w'.*no_grad"):
            write()
    assert td["a"].tolist() == [0, 0]
    with torch.no_grad():
        td.add_(1)
    assert td["w"].tolist() == [1, 1]


def test_leaving_torch_with_a_gradient_names_detach(make):
    td = parameters(make)
    host = make({"w": np.zeros(2)}, [2])
    for leave in (lambda: td.to_backend("numpy"), td.numpy, lambda: host.set_("w", td["w"])):
        with pytest.raises(RuntimeError, match=r"'w'.*detach"):
            leave()
    assert td.detach().to_backend("numpy")["w"].tolist() == [1, 2]


def test_numpy_arrays_have_no_gradients(make):
    td = make({"x": np.ones(2)}, [2])
    assert (td.requires_grad, td.grad) == (False, None)
    with pytest.raises(RuntimeError, match=r"'x'.*do not store gradients"):
        td.requires_grad_()


def test_a_write_that_autograd_would_refuse_changes_nothing():
    td = TensorDict(a=torch.zeros(2), w=torch.zeros(2), batch_size=[2])
    with pytest.raises(RuntimeError, match="unbind"):
        td.unbind(0)[0].update_({"a": 1.0, "w": torch.ones((), requires_grad=True)})
    assert td["a"].tolist() == [0, 0]


def test_a_float_too_large_for_the_default_dtype_is_refused():
    with pytest.raises(OverflowError, match="'x'"):
        TensorDict(x=[1e300], backend="torch")
