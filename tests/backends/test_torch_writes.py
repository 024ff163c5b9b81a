"""Writes that torch alone could get wrong, or leave half done."""

import numpy as np
import pytest
from helpers import refused

from tensordict import TensorDict, lazy_stack

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("index", [slice(None), [0, 1, 2, 3]])
def test_tensors_made_from_one_numpy_array_may_overlap(index):
    source = TensorDict(x=np.arange(5.0), batch_size=[5], backend="numpy")
    source[1:].to_backend("torch")[index] = source[:-1].to_backend("torch")
    assert source["x"].tolist() == [0, 0, 1, 2, 3]


def test_overlapping_entries_are_updated_in_turn_as_on_numpy():
    results = []
    for wrap in (torch.from_numpy, np.asarray):
        memory = np.arange(4.0)
        TensorDict(a=wrap(memory[:-1]), b=wrap(memory[1:]), batch_size=[3]).add_(10)
        results.append(memory.tolist())
    assert results == [[10, 21, 22, 13]] * 2


def test_a_value_may_view_an_entry_of_another_backend():
    mixed = TensorDict(a=np.arange(2.0), batch_size=[2]).set("b", torch.zeros(2).double())
    assert mixed.backend is None
    mixed[:] = {"a": np.full(2, 7.0), "b": torch.from_numpy(mixed["a"])}
    assert (mixed["a"].tolist(), mixed["b"].tolist()) == ([7, 7], [0, 1])


@pytest.mark.parametrize("write", [lambda td: td.apply_(torch.ones_like), lambda td: td.add_(1)])
@pytest.mark.parametrize("fixed", [torch.zeros(3, requires_grad=True), torch.zeros(1).expand(3)])
def test_a_reversed_view_checks_what_it_writes_back_to(fixed, write):
    td = TensorDict(a=torch.zeros(3), b=fixed, batch_size=[3])
    with pytest.raises(RuntimeError, match=r"'b'.*clone"):
        write(td[::-1])
    assert td["a"].tolist() == [0, 0, 0]


def test_no_member_is_written_if_autograd_refuses_one():
    members = [
        TensorDict(a=torch.zeros(())),
        *TensorDict(a=torch.zeros(1), batch_size=[1]).unbind(0),
    ]
    with refused(members[0], RuntimeError, r"'a'.*Autograd cannot record"):
        lazy_stack(members)[:] = TensorDict(a=torch.ones(2, requires_grad=True), batch_size=[2])


def test_a_value_that_was_resized_in_place_is_refused():
    td = TensorDict(a=torch.zeros(3), b=torch.zeros(3, 2), batch_size=[3])
    rows = td[:2] + 1
    rows["b"].resize_(1, 2)
    with refused(td, RuntimeError, "'b'"):
        td[[0, 1]] = rows


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("width", [1, 4096])
def test_the_last_value_wins_on_any_number_of_threads(threads, width):
    index = torch.randint(8, (512,), generator=torch.Generator().manual_seed(0))
    td = TensorDict(x=torch.zeros(8, width), batch_size=[8])
    rows = TensorDict(x=torch.arange(512.0)[:, None].repeat(1, width), batch_size=[512])
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        td[index] = rows
    finally:
        torch.set_num_threads(before)
    last = {row: place for place, row in enumerate(index.tolist())}
    assert td["x"].tolist() == [[last[row]] * width for row in range(8)]


@pytest.mark.parametrize(
    ("later", "update"),
    [
        (torch.ones(2, dtype=torch.bool), lambda td: td.neg_()),
        (torch.ones(2, dtype=torch.float16), lambda td: td.clamp_min_(1e10)),
        (torch.tensor([1, 0]), lambda td: td.__ifloordiv__(td.clone())),
        (torch.ones(2, dtype=torch.complex64), lambda td: td.maximum_(td * 2)),
    ],
)
def test_a_kernel_that_fails_on_a_later_entry_changes_nothing(later, update):
    td = TensorDict(a=torch.tensor([2.0, 3.0]), b=later.clone(), batch_size=[2])
    with pytest.raises(RuntimeError, match="'b'"):
        update(td)
    assert td["a"].tolist() == [2, 3]
    assert torch.equal(td["b"], later)


def test_an_in_place_operand_may_be_the_targets_in_another_order():
    td = TensorDict(a=torch.tensor([1.0, 2.0]), b=torch.tensor([10.0, 20.0]), batch_size=[2])
    td.lerp_(TensorDict(a=td["b"], b=td["a"], batch_size=[2]), 1.0)
    assert td.to_dict(convert_tensors=True) == {"a": [10, 20], "b": [1, 2]}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("number", [65536, 1e-8, 0.99])
def test_half_precision_does_not_round_a_number_before_using_it(dtype, number):
    x = torch.tensor([0, 0.01, 0.7, 1e4], dtype=dtype)
    td = TensorDict(x=x, y=x.clone())
    assert torch.equal(td.clone().mul_(number)["x"], x * number)
    assert torch.equal((td * 0).add_(td, alpha=number)["x"], x * number)


@pytest.mark.parametrize(
    "write",
    [TensorDict.add_, TensorDict.copy_, lambda td, new: td.update_at_(new, torch.tensor([0, 1]))],
)
def test_views_of_one_buffer_take_values_that_require_gradients(write):
    buffer, weight = torch.zeros(2, 2), torch.ones(2, requires_grad=True)
    td = TensorDict(a=buffer[0], b=buffer[1], batch_size=[2])
    write(td, TensorDict(a=weight * 2, b=weight * 3, batch_size=[2]))
    buffer.sum().backward()
    assert buffer.tolist() == [[2, 2], [3, 3]]
    assert weight.grad.tolist() == [5, 5]


def test_an_element_that_windows_share_is_updated_once():
    line = torch.arange(4.0)
    TensorDict(x=line.unfold(0, 2, 1), batch_size=[3]).add_(1)
    assert line.tolist() == [1, 2, 3, 4]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_writes_carry_forward_mode_tangents():
    dual = torch.autograd.forward_ad
    with dual.dual_level():
        td = TensorDict(x=dual.make_dual(torch.tensor([3.0]), torch.tensor([1.0])))
        copy = TensorDict(x=torch.zeros(1)).copy_(td.mul_(td))
        assert dual.unpack_dual(copy["x"]).tangent.tolist() == [6]


def test_a_step_along_a_sparse_gradient():
    td = TensorDict(w=torch.ones(2, 2)).add_(TensorDict(w=torch.eye(2).to_sparse()), alpha=-0.5)
    assert td["w"].tolist() == [[0.5, 1], [1, 0.5]]


def test_a_conjugated_view_is_written():
    td = TensorDict(x=torch.tensor([1 + 2j]).conj())
    assert td.add_(td.clone())["x"].tolist() == [2 - 4j]
    assert td.copy_(TensorDict(x=torch.tensor([3j])))["x"].tolist() == [3j]
    assert td.zero_()["x"].tolist() == [0]


def test_negative_zero_keeps_its_sign_beside_an_integer_entry():
    td = TensorDict(i=torch.tensor([1]), f=torch.tensor([1.0]), batch_size=[1])
    td[:] = -0.0
    assert td["f"].signbit().item()
