"""Nested tensors whose lengths are data, under torch's compiler."""

import pytest
from traced_lengths import (
    OFFSETS,
    WITH_EMPTY_ROWS,
    assert_same,
    buffer_for,
    loss,
    on_any_rows,
    on_filled_rows,
)

from tensordict import TensorDict, nested

torch = pytest.importorskip("torch")


def arrays_for(offsets):
    return torch.from_numpy(buffer_for(offsets)), torch.tensor(offsets)


def compiled(function, backend="eager"):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    return torch.compile(function, fullgraph=True, backend=counter), counter


@pytest.mark.parametrize(
    ("function", "cases"),
    [(on_any_rows, OFFSETS + WITH_EMPTY_ROWS), (on_filled_rows, OFFSETS)],
    ids=["any rows", "filled rows"],
)
def test_one_compilation_serves_all_lengths(function, cases):
    run, counter = compiled(lambda *arrays: function(nested.from_offsets(*arrays)))
    for arrays in map(arrays_for, cases):
        assert_same(run(*arrays), function(nested.from_offsets(*arrays).with_static_lengths()))
    assert counter.frame_count == 1


def test_spare_rows_and_empty_parts_leave_gradients_finite():
    def of_arrays(values, weights, offsets):
        return loss(nested.from_offsets(values, offsets), weights)

    run, _ = compiled(of_arrays, "aot_eager")
    for values, offsets in map(arrays_for, OFFSETS + WITH_EMPTY_ROWS):
        inputs = [values.requires_grad_(), torch.ones(2, 2, requires_grad=True)]
        found, expected = [
            torch.autograd.grad(f(*inputs, offsets), inputs) for f in (run, of_arrays)
        ]
        assert all(grad.isfinite().all() for grad in found)
        assert_same(list(found), list(expected))


def test_a_container_with_a_capacity_goes_in_and_out_of_one_compiled_function():
    step, counter = compiled(lambda td: td["x"] + td["y"])
    for rows in ([[1, 2], [3]], [[], [4, 5, 6, 7]], [[1], []]):
        x = nested.nested_tensor(rows).with_capacity(4)
        td = TensorDict(x=x, y=x * 2, batch_size=[2]).to_backend("torch")
        td["x"] = step(td)
        assert step(td).tolist() == [[5 * n for n in row] for row in rows]
    assert counter.frame_count == 1


def test_operators_with_a_tensor_keep_their_order_under_the_compiler():
    def operators(nt, each):
        arithmetic = [nt - each, each - nt, nt / each, each / nt, nt**each, each**nt, each % nt]
        return [
            *arithmetic,
            nt < each,
            each < nt,
            nt == each,
            torch.exp(nt),
            torch.clamp(nt, max=2),
        ]

    nt, each = nested.from_offsets(torch.tensor([1.0, 2, 3]), [0, 1, 3]), torch.tensor([4.0, 2])
    expected = [x.tolist() for x in operators(nt.values(), torch.tensor([4.0, 2, 2]))]
    for run in (operators, compiled(operators)[0]):
        assert [x.values().tolist() for x in run(nt, each)] == expected
    with pytest.raises(TypeError, match="flip"):
        torch.flip(nt, [0])


def test_a_part_that_is_too_long_fails_when_the_function_runs():
    run, _ = compiled(lambda nt: nt.to_padded_tensor(0, length=2), "aot_eager")
    assert run(nested.from_offsets(torch.ones(4), [0, 1, 3])).tolist() == [[1, 0], [1, 1]]
    with pytest.raises(RuntimeError, match="longer than length=2"):
        run(nested.from_offsets(torch.ones(4), [0, 1, 4]))


def test_the_buffer_is_the_leaf_that_gets_gradients():
    nt = nested.from_offsets(torch.ones(4), [1, 2, 3])
    td = TensorDict(x=nt, batch_size=[2]).requires_grad_()
    for run in (lambda nt: nt.sum(), compiled(lambda nt: nt.sum())[0]):
        assert td.zero_grad().grad is None
        (run(td["x"]).sum() + td["x"].values().sum()).backward()
        td.data.sub_(td.grad)
    assert td["x"].tolist() == [[-3], [-3]]
    with pytest.raises(TypeError, match="relu"):
        torch.nn.functional.relu(nt, inplace=True)


def test_static_lengths_compile_too():
    run, _ = compiled(lambda nt: nt.sum())
    assert run(nested.nested_tensor([torch.ones(2), torch.ones(0)])).tolist() == [2, 0]


def test_a_read_without_gradients_does_not_cut_later_ones_off():
    values = torch.ones(4, requires_grad=True)
    with torch.no_grad():
        nt = nested.from_offsets(values, [0, 1, 3])
    nt.sum().sum().backward()
    assert values.grad.tolist() == [1, 1, 1, 0]
