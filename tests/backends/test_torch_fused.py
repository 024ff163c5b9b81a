"""Fused containers under autograd, torch's transforms and its compiler."""

import io
import pickle

import pytest

from tensordict import TensorDict, cat, fuse, is_fused, stack

torch = pytest.importorskip("torch")


def make(requires_grad=False):
    entries = {"a": torch.ones(3, 2), "b": torch.arange(3.0), "c": torch.ones(3, 2, 2)}
    td = TensorDict(entries, [3])
    td["n"] = {"d": torch.full((3,), 2.0)}
    return td.requires_grad_(requires_grad)


def total(td):
    return sum(x.sum() for x in td.values(True, True))


def test_gradients_reach_the_arrays_that_were_fused():
    source = make(requires_grad=True)
    result = stack([fuse(source)[[0, 0, 2]] * 3] * 2)
    assert is_fused(result)
    total(result).backward()
    assert source["b"].grad.tolist() == source["n", "d"].grad.tolist() == [12, 0, 6]


def test_an_entry_requires_a_gradient_only_if_its_source_does():
    source = make()
    source["a"].requires_grad_()
    for td in (fuse(source), fuse(make()) + source):
        assert (td["a"].requires_grad, td["b"].requires_grad) == (True, False)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_entries_that_are_first_read_without_gradients_have_them_later(mode):
    source = make(requires_grad=True)
    td, buffer = fuse(source), fuse(make())
    with mode():
        td["b"], buffer["b"]
    buffer["b"][1:] = td["b"][:2]
    (td["b"].sum() + buffer[2]["b"]).backward()
    assert source["b"].grad.tolist() == [1, 2, 1]


@pytest.mark.parametrize("whole", [True, False])
def test_entries_can_become_leaves(whole):
    td = fuse(make())
    (td if whole else td["b"]).requires_grad_()
    total((td + td)[1:]).backward()
    assert td["b"].grad.tolist() == td.grad["b"].tolist() == [0, 2, 2]
    with pytest.raises(RuntimeError, match=r"'[ab]'.*leaf"):
        td.add_(1)
    with torch.no_grad():
        td.sub_(1)
    assert (is_fused(td), td["b"].is_leaf, td["b"].tolist()) == (True, True, [-1, 0, 1])
    assert pickle.loads(pickle.dumps(td))["b"].is_leaf


def test_an_optimizer_trains_the_entries():
    td = fuse(make()).requires_grad_()
    optimizer = torch.optim.SGD(list(td.values(True, True)), lr=0.5)
    total(td).backward()
    optimizer.step()
    assert td.detach()[1]["b"] == 0.5


def test_rows_with_gradients_are_written_after_entries_were_read():
    td, rows = fuse(make()), make(requires_grad=True)
    held = td["b"]
    td[0], td[1:] = rows[2], fuse(rows)[:2]
    (held * torch.tensor([1.0, 2.0, 3.0])).sum().backward()
    assert rows["b"].grad.tolist() == [2, 3, 1]


@pytest.mark.parametrize("key", ["a", "b", "c", ("n", "d")])
def test_entries_that_were_read_follow_writes_into_a_buffer_with_gradients(key):
    gradients = []
    for form in (fuse, TensorDict.clone):
        source = make(requires_grad=True)
        td = form(source)
        total(td)
        td[0] = 0
        td[key][1] *= 3
        td.mul_(2)
        total(td).backward()
        gradients.append(source.grad)
    assert (gradients[0] == gradients[1]).all()


def test_a_target_network_follows_a_module():
    online = TensorDict.from_module(torch.nn.Linear(40, 30))
    target, module = fuse(online.detach()).zero_(), torch.nn.Linear(40, 30)
    target.to_module(module)
    target.lerp_(online.detach(), 0.25)
    torch.testing.assert_close(module.weight, online["weight"] / 4)


def test_a_view_of_a_column_under_another_key_is_updated_once():
    td = fuse(make())
    td["same"] = td["b"].detach()
    assert td.add_(1)["b"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("leaves", ["entries", "buffers"])
def test_vmap_and_grad(leaves):
    td = fuse(make(), leaves=leaves)
    doubled = torch.vmap(lambda row: row * row["b"])(td)
    assert (doubled["n", "d"].tolist(), is_fused(doubled)) == ([0, 2, 4], leaves == "buffers")
    gradient = torch.func.grad(lambda own: total(own * own))(td)
    assert (gradient.batch_size, gradient["b"].tolist()) == ((3,), [0, 2, 4])


def test_entries_that_are_first_read_inside_a_transform_outlive_it():
    td = fuse(make())
    torch.func.grad(lambda x: (x * td["b"]).sum())(torch.ones(3))
    assert td["b"].numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize("was_read", [False, True])
def test_compiled_code_reads_and_writes_it(was_read):
    torch.compiler.reset()

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(td):
        td[0] = td[2]
        td["e"] = td["b"] + td["n", "d"]
        return td.copy() * 2

    for _ in range(2):
        td = fuse(make())
        if was_read:
            total(td)
        assert step(td)["e"].tolist() == [8, 6, 8]
        assert (is_fused(td), td.add_(1)["b"].tolist()) == (True, [3, 2, 3])
        assert td[1:]["e"].tolist() == [4, 5]


@pytest.mark.parametrize("keys", [("a", "b", "c", "n"), ("b",)])
def test_compiled_code_writes_rows_into_the_buffer_and_not_into_views_of_it(keys):
    torch.compiler.reset()
    td, rows, index, targets = (
        fuse(make()),
        (make()[:2] + 5).select(*keys),
        torch.tensor([2, 0]),
        [],
    )

    def note_targets(graph, _):
        writes = [node for node in graph.graph.nodes if "index_put" in str(node.target)]
        targets.extend(node.args[0].op for node in writes)
        return graph

    total(td)
    torch.compile(
        lambda: td.at[index].set(rows, donate=True), fullgraph=True, backend=note_targets
    )()
    assert (td["b"].tolist(), targets) == ([6, 1, 5], ["placeholder"])
    assert td["a"][:, 0].tolist() == ([6, 1, 6] if "a" in keys else [1, 1, 1])


@pytest.mark.parametrize(
    "step", [lambda td: td.add_(td["b"]), lambda td: td["b"].mul_(td["n", "d"] + td["a"][:, 0])]
)
def test_compiled_code_writes_the_rows_of_each_slice_that_it_is_given(step):
    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    td, expected = fuse(cat([make(), make() + 1])), cat([make(), make() + 1])
    for part, twin in zip(td.split(2), expected.split(2)):
        total(part)
        compiled(part), step(twin)
    assert (td == expected).all()


def test_compiled_code_writes_each_slice_of_a_container_that_has_lost_a_key():
    torch.compiler.reset()
    compiled = torch.compile(lambda td: td.add_(100), fullgraph=True, backend="aot_eager")
    td = fuse(stack([make(), make() + 1], 1))
    del td["a"]
    expected = td + 100
    for part in td.split(1):
        compiled(part)
    assert (td == expected).all()


def test_compiled_code_reads_it_inside_a_transform():
    torch.compiler.reset()
    gradient = torch.func.grad(lambda x, td: (x * td["b"] * td[1:]["n", "d"][0]).sum())
    compiled, td = torch.compile(gradient, fullgraph=True, backend="aot_eager"), fuse(make())
    assert compiled(torch.ones(3), td).tolist() == [0, 2, 4]
    assert td["b"].numpy().tolist() == [0, 1, 2]


def test_an_export_leaves_no_fake_tensor_in_a_container_that_it_reads():
    td = fuse(make())

    class Shift(torch.nn.Module):
        def forward(self, x):
            return x + td["b"]

    program = torch.export.export(Shift(), (torch.ones(3),), strict=False)
    assert program.module()(torch.ones(3)).tolist() == [1, 2, 3]
    assert type(td["b"]) is torch.Tensor


def test_the_safe_loader_reads_it_back_fused():
    torch.save(fuse(make())[1:], file := io.BytesIO())
    td = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert (is_fused(td), td["b"].tolist()) == (True, [1, 2])


def test_wide_rows_keep_every_bit():
    bits = torch.randint(-(2**31), 2**31, (300, 128), generator=torch.Generator().manual_seed(0))
    values = bits.int().view(torch.float32)
    td, rows = TensorDict(x=torch.zeros(400, 128), batch_size=[400]), torch.arange(399, 99, -1)
    td[rows] = {"x": values}
    assert torch.equal(td["x"][rows].view(torch.int32), bits.int())
    grid = TensorDict(x=torch.zeros(3, 100, 128), flag=torch.zeros(3, 100), batch_size=[3, 100])
    grid[:, rows[-100:] - 100] = {"x": values.view(3, 100, 128), "flag": torch.ones(3, 100)}
    assert torch.equal(grid["x"].flip(1).view(torch.int32).flatten(0, 1), bits.int())
    assert grid["flag"].all()
