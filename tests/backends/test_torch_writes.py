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
