"""Nested tensors, lazy stacks and packing on torch: its own nested tensors, and gradients."""

import pickle

import numpy as np
import pytest

from tensordict import (
    NestedTensor,
    TensorDict,
    cat,
    collate,
    from_modules,
    lazy_stack,
    length_batches,
    nested,
    pad,
    pad_sequence,
    unpad_sequence,
)

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


def numbered(*shapes):
    parts = [torch.arange(float(np.prod(shape))).reshape(shape) for shape in shapes]
    return [part + 100 * place for place, part in enumerate(parts)]


def jagged(parts):
    return torch.nested.nested_tensor(parts, layout=torch.jagged)


def with_gaps():
    values = torch.arange(16.0).reshape(8, 2)
    offsets, lengths = torch.tensor([0, 2, 6, 8]), torch.tensor([1, 3, 2])
    return torch.nested.nested_tensor_from_jagged(values, offsets, lengths)


NATIVE = {
    "jagged": lambda: jagged(numbered((1, 2), (3, 2), (2, 2))),
    "jagged on the last axis": lambda: jagged(numbered((2, 3), (4, 3), (1, 3))).transpose(1, 2),
    "jagged with gaps": with_gaps,
    "jagged with an empty row": lambda: jagged(numbered((0,), (2,), (2,))),
    "strided": lambda: torch.nested.nested_tensor(numbered((3, 2), (3, 4), (3, 1))),
    "strided on two axes": lambda: torch.nested.nested_tensor(numbered((1, 2), (3, 4), (2, 1))),
}
OPERATIONS = {
    "get": (lambda td: td, [0, 1, 2]),
    "reversed": (lambda td: td[::-1], [2, 1, 0]),
    "one row": (lambda td: td[1:2], [1]),
    "list": (lambda td: td[[2, 2, 0]], [2, 2, 0]),
    "mask": (lambda td: td[td["id"] != 1], [0, 2]),
    "cat": (lambda td: cat([td[2:], td]), [2, 0, 1, 2]),
    "reshape": (lambda td: td.expand(2, 3).transpose(0, 1).flatten(), [0, 0, 1, 1, 2, 2]),
    "write": (lambda td: td.at[:2].set(td[1:]), [1, 2, 2]),
    "where": (lambda td: td.where(td["id"] > 0, td[::-1]), [2, 1, 2]),
    "arithmetic": (lambda td: (td + td) / 2, [0, 1, 2]),
    "apply": (lambda td: td.apply(torch.clone), [0, 1, 2]),
    "pickle": (lambda td: pickle.loads(pickle.dumps(td)), [0, 1, 2]),
    "round trip": (lambda td: td.to_backend("numpy").to_backend("torch"), [0, 1, 2]),
}


def ragged_axes(tensor):
    return [dim for dim, size in enumerate(tensor.shape) if type(size) is not int]


@pytest.mark.parametrize("build", NATIVE.values(), ids=NATIVE)
@pytest.mark.parametrize(("operation", "rows"), OPERATIONS.values(), ids=OPERATIONS)
def test_a_native_nested_tensor_comes_back_native(build, operation, rows):
    given = build()
    out = operation(TensorDict(id=torch.arange(3), x=given, batch_size=[3]))["x"]
    assert isinstance(out, torch.Tensor)
    assert (out.is_nested, out.layout) == (True, given.layout)
    assert [part.tolist() for part in out.unbind()] == [given.unbind()[r].tolist() for r in rows]
    if given.layout == torch.jagged:
        assert ragged_axes(out) == ragged_axes(given)


@pytest.mark.parametrize("name", ["jagged", "strided"])
def test_conversions_share_memory(name):
    given = NATIVE[name]()
    ours = nested.as_nested_tensor(given)
    assert isinstance(ours, NestedTensor)
    assert ours.values().data_ptr() == given.values().data_ptr()
    assert ours.to_native(given.layout).values().data_ptr() == given.values().data_ptr()


def test_jagged_entries_of_equal_lengths_still_combine():
    a = NATIVE["jagged"]()
    td = TensorDict(a=a, b=a * 2, batch_size=[3])[[2, 0]]
    assert (td["a"] + td["b"]).values().tolist() == (td["a"] * 3).values().tolist()


def test_a_native_value_can_be_written_and_padded():
    td = TensorDict(x=nested.nested_tensor([[1.0], [2.0], [3.0]]), batch_size=[3])
    td[1:] = {"x": jagged(numbered((2,), (0,)))}
    assert td["x"].tolist() == [[1], [0, 1], []]
    assert nested.to_padded_tensor(jagged(numbered((2,), (1,))), -1).tolist() == [[0, 1], [100, -1]]


def test_what_torch_cannot_represent_is_refused_or_stays_ours():
    two_axes = nested.nested_tensor(numbered((1, 2), (3, 4)))
    with pytest.raises(RuntimeError, match="one ragged dimension"):
        two_axes.to_native(torch.jagged)
    with pytest.raises(RuntimeError, match="Only torch"):
        two_axes.to_backend("numpy").to_native("strided")
    td = TensorDict(x=NATIVE["jagged"](), batch_size=[3])
    assert isinstance(td.expand(2, 3)["x"], NestedTensor)
    assert isinstance(td.to_backend("numpy")["x"], NestedTensor)


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_a_layout_asks_a_lazy_stack_for_a_native_tensor(layout):
    stack = lazy_stack([TensorDict(x=part) for part in numbered((1,), (2,))])
    for out in (stack.get("x", as_nested_tensor=True, layout=layout), stack.densify(layout)["x"]):
        assert (out.layout, [part.tolist() for part in out.unbind()]) == (layout, [[0], [100, 101]])


def test_as_nested_tensor_keeps_the_history_and_nested_tensor_starts_one():
    parts = [torch.ones(n, requires_grad=True) for n in (1, 2)]
    (nested.as_nested_tensor(parts) * 3).sum().sum().backward()
    assert parts[1].grad.tolist() == [3, 3]
    assert not nested.nested_tensor(parts).requires_grad
    leaf = nested.nested_tensor(parts, requires_grad=True)
    leaf.to_padded_tensor(0)[:, 0].sum().backward()
    assert (leaf.grad.tolist(), parts[1].grad.tolist()) == ([[1], [1, 0]], [3, 3])


def test_pin_memory_pins_the_buffer(monkeypatch):
    # Real pinning needs an accelerator, so a copy that is marked stands in for it.
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor + 100)
    assert nested.nested_tensor([[1], [2, 3]], pin_memory=True).tolist() == [[101], [102, 103]]


def boxed(parts):
    return TensorDict(x=nested.as_nested_tensor(parts), batch_size=[len(parts)])


def samples(parts):
    return [TensorDict(x=part) for part in parts]


def packed(parts):
    flat, layout = TensorDict(a=parts[0], n={"b": parts[2]}).pack()
    return layout.unpack(flat**2)["n", "b"] * flat[0]


def edited(nt):
    nt = nested.cat([nt[:, ::-1], nested.where(nt > 2.01, nt, nt.mean(1))], 1)
    nt[:, 0] = nt[:, -1] ** 2
    return nt[nt.positions() != 1]


DIFFERENTIABLE = {
    "index": lambda parts: nested.as_nested_tensor(parts)[[2, 2, 0]].values(),
    "padding": lambda parts: nested.as_nested_tensor(parts).to_padded_tensor(0, (4, 5, 3)),
    "sum": lambda parts: nested.as_nested_tensor(parts).sum(1),
    "mean": lambda parts: nested.as_nested_tensor(parts).mean(),
    "max": lambda parts: nested.as_nested_tensor(parts).max(1),
    "min": lambda parts: nested.as_nested_tensor(parts).min(1),
    "logsumexp": lambda parts: nested.as_nested_tensor(parts).logsumexp(),
    "scans": lambda parts: nested.as_nested_tensor(parts).softmax().cumsum().values(),
    "inside": lambda parts: edited(nested.as_nested_tensor(parts)).values(),
    "unpadded": lambda parts: nested.from_padded(parts[1], [1, 0, 2]).values(),
    "arithmetic": lambda parts: (boxed(parts) ** 2 * parts[1][:, 0])["x"].values(),
    "write": lambda parts: pad(boxed(parts).at[0].set({"x": parts[1] ** 2}), [1, 0])["x"].values(),
    "native": lambda parts: nested.as_nested_tensor(parts).to_native().sin().values(),
    "lazy": lambda parts: (lazy_stack(samples(parts)) * 2).get("x", as_padded_tensor=True),
    "unpad": lambda parts: unpad_sequence(pad_sequence(samples(parts), return_mask=True))[2]["x"],
    "pack": packed,
}


@pytest.mark.parametrize("function", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
def test_gradients_match_finite_differences(function):
    parts = [(part / 50).double().requires_grad_() for part in numbered((1, 2), (3, 2), (2, 2))]
    assert function(parts).requires_grad
    assert torch.autograd.gradcheck(lambda *given: function(list(given)), parts)


def test_a_layout_is_a_constant_to_the_compiler():
    from torch._dynamo.testing import CompileCounterWithBackend

    td = TensorDict(a=torch.ones(3, 2), n={"b": torch.zeros(3)}, batch_size=[3])
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(fullgraph=True, backend=counter)
    def step(flat, layout):
        state = layout.unpack(flat)
        state["n", "b"] = state["a"].sum(-1)
        return state.pack(layout=layout)[0], state.pack()[0]

    for _ in range(2):
        assert [out.tolist() for out in step(*td.pack())] == [[[1, 1, 2]] * 3] * 2
    assert counter.frame_count == 1
    assert td.pack()[1].shapes == (torch.Size([2]), torch.Size([]))


def test_a_loader_takes_length_batches_and_collate():
    data = [TensorDict(ids=torch.ones(n), text="x" * n) for n in (4, 1, 2)]
    loader = torch.utils.data.DataLoader(
        data,
        batch_sampler=length_batches([4, 1, 2], max_tokens=4),
        collate_fn=lambda rows: collate(rows, pad_keys={"ids": 0}),
    )
    batches = [(batch["ids"].tolist(), batch["text"]) for batch in loader]
    assert batches == [([[1, 0], [1, 1]], ["x", "xx"]), ([[1, 1, 1, 1]], ["xxxx"])]


def test_a_lazy_stack_of_modules_sends_gradients_to_their_own_parameters():
    models = [torch.nn.Linear(2, 1) for _ in range(2)]
    params = from_modules(*models, lazy_stack=True)
    (params["bias"] * torch.tensor([[1.0], [2.0]])).sum().backward()
    assert [model.bias.grad.tolist() for model in models] == [[1], [2]]
    assert params[1]["weight"] is models[1].weight
