"""`tensordict.func` and `tensordict.random` with torch's own autograd, compiler and modules."""

import numpy as np
import pytest

from tensordict import (
    TensorDict,
    assert_close,
    func,
    random,
    segment_max,
    segment_mean,
    segment_sum,
)

torch = pytest.importorskip("torch")

from torch._dynamo.testing import CompileCounter  # noqa: E402


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def draws(seed, high, weights):
    key = random.fold_in(random.split(random.key(seed))[1], high)
    rows = TensorDict(weights=weights, batch_size=[len(weights)])
    return TensorDict(
        normal=random.normal(key, 3),
        randint=random.randint(key, 3, -1, high),
        bernoulli=random.bernoulli(key, weights),
        categorical=random.categorical(key, weights),
        permutation=random.permutation(key, 4),
        weighted=random.sample(key, rows, 2, weights="weights")["weights"],
        distinct=random.sample(key, rows, 2, replace=False)["weights"],
    )


def test_draws_are_the_same_compiled_and_mapped():
    seeds, highs, weights = torch.tensor([1, 2]), torch.tensor([9, 99]), torch.rand(2, 3)
    counter = CompileCounter()
    compiled = torch.compile(draws, backend=counter, fullgraph=True)
    mapped = torch.vmap(draws)(seeds, highs, weights)
    for row, arguments in zip(mapped, zip(seeds, highs, weights)):
        assert_close(compiled(*arguments), draws(*arguments))
        assert_close(row, draws(*arguments))
    assert counter.frame_count == 1


def test_numbers_and_batch_sizes_may_be_symbolic():
    def draw(key, td, step, p):
        key = random.fold_in(key, step)
        return TensorDict(
            rows=random.sample(key, td, 2)["x"],
            distinct=random.sample(key, td, 2, replace=False)["x"],
            weighted=random.sample(key, td, 2, weights="x")["x"],
            order=random.permutation(key, len(td)),
            below=random.randint(key, len(td), torch.tensor(-1), step),
            flags=random.bernoulli(key, p, 3),
            choice=random.categorical(key, [0.0, 1.0]),
        )

    compiled, key = torch.compile(draw, backend="eager", fullgraph=True), random.key(0, "torch")
    for size in (5, 6):
        arguments = key, TensorDict(x=torch.rand(size), batch_size=[size]), size + 2, 1 / size
        assert_close(compiled(*arguments), draw(*arguments))


def test_the_formula_for_other_devices_gives_the_same_bits(monkeypatch):
    arguments = torch.tensor(1), torch.tensor(2**31), torch.rand(3)
    expected = draws(*arguments)
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda self: False))
    assert_close(draws(*arguments), expected)


def test_autograd_passes_through_scan():
    def run(scale, xs):
        # The first y needs no gradient, and the later ones do.
        return func.scan(lambda c, x: (c * scale + x, c), torch.ones(2, dtype=xs.dtype), xs)

    inputs = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in (2, (4, 2))]
    assert torch.autograd.gradcheck(run, inputs)


def test_a_compiled_scan_has_gradients():
    def total(xs):
        return func.scan(lambda c, x: (c * x["a"], c), 1, xs)[0]

    xs = TensorDict(a=torch.tensor([2.0, 3.0], requires_grad=True), batch_size=[2])
    torch.compile(total, backend="aot_eager", fullgraph=True)(xs).backward()
    assert xs["a"].grad.tolist() == [3, 2]


def test_jit_compiles_once_and_gives_our_errors():
    counter = CompileCounter()
    options = {"torch": {"backend": counter}}
    double = func.jit(lambda td: td * 2, options=options)
    for value in (1.0, 2.0):
        assert double(TensorDict(x=torch.tensor(value)))["x"] == 2 * value
    assert counter.frame_count == 1
    grow = func.jit(
        lambda td: func.scan(lambda c, _: (c.set("y", c["x"]), None), td, length=1), options=options
    )
    with pytest.raises(TypeError, match=r"carry\['y'\] was missing before this step"):
        grow(TensorDict(x=torch.zeros(())))


def test_each_mapped_function_has_its_own_limit_of_compilations():
    counter = CompileCounter()
    with torch._dynamo.config.patch(recompile_limit=1):
        for f in (torch.sin, torch.cos):
            compiled = func.jit(func.vmap(f), options={"torch": {"backend": counter}})
            assert_close(compiled(torch.ones(2)), f(torch.ones(2)))
    assert counter.frame_count == 2


def test_draws_survive_a_graph_break_and_a_changing_probability():
    def flips(key, p):
        return random.bernoulli(key, p, 4)

    def interrupted(key, p):
        torch._dynamo.graph_break()
        return flips(key, p)

    keys = random.split(random.key(0, "torch"))
    for f in (flips, interrupted):
        mapped = func.vmap(f, (0, None))
        compiled = func.jit(mapped, options={"torch": {"backend": "aot_eager"}})
        for p in (0.9, 0.7, 0.5, 0.3):
            assert_close(compiled(keys, p), mapped(keys, p))


def test_compiled_code_takes_numpy_keys_and_carries():
    key = random.key(0, "numpy")

    def total(xs):
        return func.scan(lambda c, x: (c + x, None), np.float32(1), xs * random.uniform(key))[0]

    found = torch.compile(total, backend="eager", fullgraph=True)(torch.ones(2))
    assert float(found) == pytest.approx(1 + 2 * random.uniform(key))


def test_grad_takes_the_parameters_of_a_module():
    module, x = torch.nn.Linear(2, 1), torch.tensor([2.0, 3.0])

    def output(params):
        with params.to_module(module):
            return module(x).sum()

    for as_module in (False, True):
        grads = func.grad(output)(TensorDict.from_module(module, as_module=as_module))
        assert type(grads) is TensorDict
        assert (grads["weight"].tolist(), grads["bias"].tolist()) == ([[2, 3]], [1])


@pytest.mark.parametrize("reduce", [segment_sum, segment_mean, segment_max])
def test_segments_have_gradients(reduce):
    values = torch.tensor([0.0, -1.0, 3.0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: reduce(x, [0, 0, 2], 3)[::2], values)


def test_traced_ids_out_of_range_are_left_out():
    found = torch.vmap(segment_sum, (0, 0, None))(torch.ones(1, 3), torch.tensor([[-1, 1, 2]]), 2)
    assert found.tolist() == [[0, 1]]
