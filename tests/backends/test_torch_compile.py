"""Containers under `torch.compile`, `torch.func` and `torch.export`."""

import pytest
from stores import run_python

from tensordict import TensorDict, UnbatchedTensor, cat, pad, pad_sequence, stack

torch = pytest.importorskip("torch")

from torch._dynamo.testing import CompileCounter, CompileCounterWithBackend  # noqa: E402

from tensordict.nn import TensorDictModule, TensorDictParams, TensorDictSequential  # noqa: E402


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    counter = CompileCounterWithBackend("aot_eager")
    return torch.compile(function, fullgraph=True, backend=counter, **options), counter


def entry(td, key):
    """Return non-tensor data as an entry. A record's own `get` gives the value."""
    return TensorDict.get(td, key)


def rollout(make, rows=4, start=0):
    obs = torch.arange(start, start + rows * 6.0).reshape(rows, 3, 2)
    entries = {"obs": obs, "next": {"reward": obs[..., 0] + 1}, "task": "reach"}
    return make(entries, [rows, 3], names=["env", "time"])


def summary(td):
    return td.batch_size, td.names, td.to_dict(convert_tensors=True)


def build(td):
    entries = {"x": td["obs"] + 1, ("n", "y"): td["next", "reward"], "task": td["task"] + "!"}
    return TensorDict(entries, td.batch_size, names=td.names).set("ones", [[1] * 3] * len(td))


def write(td):
    td["new"] = td["obs"] * 2
    td["next", "deep", "z"] = td["obs"][..., 0]
    td[0] = td[1]
    td[[2, 3], 1:] = 0
    td[1:].mul_(2)
    td.set_("obs", td["new"]).rename_key_("new", "renamed")
    td[:, 0] = {"allocated": td["obs"][:, 0]}
    return td


PROGRAMS = {
    "build": build,
    "write": write,
    "index": lambda td: td[1:, None][::-1][torch.tensor([0, -1]), ..., [1, 2]],
    "shapes": lambda td: td.permute(1, 0).reshape(2, -1).unsqueeze(0).expand(2, -1, -1).flatten(),
    "join": lambda td: torch.cat([stack(td.unbind(0)), *td.split(3), cat([td, td])]),
    "arithmetic": lambda td: (td + td) * 2 - td / 4 + (-td).abs(),
    "with tensors": lambda td: (td - td["next", "reward"]) / (td["next", "reward"] + td),
    "comparisons": lambda td: (
        (td < td["next", "reward"]).exclude("task") | (td == td).exclude("task")
    ),
    "where and gather": lambda td: td.where(td["next", "reward"] > 5, 0.0).gather(
        1, (td["next", "reward"] % 3).long()
    ),
    "integers with floats": lambda td: cat([td, td.int()]).where(torch.arange(8) > 2, 0.5),
    "masked_fill_": lambda td: td.masked_fill_(td["next", "reward"] > 5, 0),
    "traced repeats": lambda td: td.flip(0).repeat_interleave(
        torch.tensor([2, 0, 1, 3]), 0, output_size=6
    ),
    "keys": lambda td: td.select("obs", "next").flatten_keys().unflatten_keys().pop("next") + 1,
    "apply": lambda td: td.apply(torch.add, td).named_apply(lambda key, x: x * len(key)),
    "update": lambda td: td.clone().update({"next": {"done": td["obs"] > 3}}).update_(td + 1),
    "reduce and cast": lambda td: td.mean(1).to(torch.float64).to("cpu").detach(),
    "at": lambda td: td.at[td["obs"][0, 0, 1].long()].set(td[0]).at[[1, 1]].add(1.0),
    "pad": lambda td: pad_sequence([pad(td[0].exclude("task"), [1, 0]), td[1].exclude("task")]),
    "iterate": lambda td: TensorDict({k: v + 1 for k, v in td.items(True, True)}, td.batch_size),
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_compiled_code_agrees_with_eager_and_does_not_recompile(program):
    run, counter = compiled(program)
    for start in (0, 1):
        given, expected = rollout(TensorDict, start=start), rollout(TensorDict, start=start)
        assert summary(run(given)) == summary(program(expected))
        assert summary(given) == summary(expected)
    assert counter.frame_count == 1


def test_every_kind_goes_in_is_written_and_comes_out(make):
    run, _ = compiled(lambda td: write(td)[1:] + 1)
    out = run(rollout(make))
    assert type(out) is type(rollout(make))
    # By column, because a lazy stack allocates a new key only in the members that are written.
    expected = write(rollout(make))[1:] + 1
    assert (out.batch_size, out.names) == (expected.batch_size, expected.names)
    assert list(map(summary, out.unbind(1))) == list(map(summary, expected.unbind(1)))


@pytest.mark.parametrize(("dynamic", "compilations"), [(None, 2), (True, 1)])
def test_dynamic_batch_sizes(make, dynamic, compilations):
    def program(td):
        td["halved"] = td["obs"] / 2
        td[:-1, 0] = td[1:, 1]
        return cat([td[1:], td[: len(td) // 2, ...], td * 2]).contiguous().reshape(-1)

    run, counter = compiled(program, dynamic=dynamic)
    for rows in (4, 5, 7, 11):
        given = rollout(make, rows).clone()  # torch ties the offset of a view to any equal size.
        assert summary(run(given)) == summary(program(rollout(make, rows)))
    assert counter.frame_count == compilations


def test_another_constant_gives_another_result(make):
    run, _ = compiled(lambda td: td["obs"] * len(entry(td, "task").data))
    assert run(rollout(make))[0, 0, 1] == 5
    assert run(rollout(make).set("task", "go"))[0, 0, 1] == 2


def test_locked_and_unbatched_inputs(make):
    td = rollout(make).set("scale", UnbatchedTensor(torch.tensor([2.0]))).lock_()
    run, _ = compiled(lambda td: (td.reshape(-1) + 1, td[0]["obs"] * td["scale"].data))
    out, scaled = run(td)
    assert (out.is_locked, out["scale"].tolist(), scaled[0].tolist()) == (True, [3], [0, 2])


def test_gradients_flow_through_compiled_code(make):
    td = make({"x": torch.tensor([1.0, 2.0])}, [2]).requires_grad_()
    run, _ = compiled(lambda td: (td * td)[::-1].sum())
    run(td).backward()
    assert td.grad["x"].tolist() == [2, 4]


def test_modules_compile(make):
    policy = TensorDictSequential(
        TensorDictModule(torch.nn.Linear(2, 3), ["obs"], ["hidden"]),
        TensorDictModule(lambda h, r: h.sum(-1) + r, ["hidden", ("next", "reward")], ["value"]),
    )
    run, counter = compiled(policy)
    for start in (0, 1):
        expected = policy(rollout(make, start=start))["value"]
        torch.testing.assert_close(run(rollout(make, start=start))["value"], expected)
    assert counter.frame_count == 1


def test_params_and_to_module_compile():
    model = torch.nn.Linear(2, 1)
    model.extra = TensorDictParams(shift={"b": torch.ones(1)})

    def call(params, x):
        with params.to_module(model):
            return model(x) + model.extra["shift", "b"]

    own = model.weight
    params = (TensorDict.from_module(model).detach() * 0 + 2).requires_grad_()
    assert compiled(call)[0](params, torch.ones(2)).tolist() == [8]
    assert model.weight is own


@pytest.mark.filterwarnings("ignore:.*torch.jit.script_method:DeprecationWarning")
def test_inductor():
    run = torch.compile(lambda td: build(write(td))[1:] * 2, fullgraph=True)
    assert summary(run(rollout(TensorDict))) == summary(build(write(rollout(TensorDict)))[1:] * 2)


@pytest.mark.parametrize(("dim", "inside"), [(0, (3,)), (1, (4,))])
def test_vmap(make, dim, inside):
    td, seen = rollout(make), []

    def total(row):
        seen.append((row.batch_size, entry(row, "task").data))
        row = row.clone()
        row[0] = row[1]
        row += 1
        return (row + row).set("total", row["obs"].sum(-1))

    out = torch.vmap(total, in_dims=dim, out_dims=dim)(td)
    assert seen == [(inside, "reach")]
    expected = stack([total(row) for row in td.unbind(dim)], dim)
    assert (type(out), out.batch_size) == (type(td), (4, 3))
    assert (out.exclude("task") == expected.exclude("task")).all()


def test_vmap_over_an_index(make):
    td = rollout(make)
    out = torch.vmap(lambda row, i: row[i])(td, torch.tensor([2, 0, 1, -1]))
    assert out["obs"].tolist() == td[range(4), [2, 0, 1, 2]]["obs"].tolist()


def test_per_row_strings_cannot_follow_vmap(make):
    with pytest.raises(RuntimeError, match=r"'tag'.*Exclude"):
        torch.vmap(lambda row: row)(make({"x": torch.ones(2), "tag": ["a", "b"]}, [2]))


def test_func_grad_and_per_sample_gradients(make):
    params = make({"w": torch.tensor([1.0, 2.0]), "n": {"b": torch.tensor(3.0)}}, [])
    data = make({"x": torch.eye(2)}, [2])

    def loss(params, sample):
        return (params["w"] @ sample["x"] + params["n", "b"]) ** 2

    assert torch.func.grad(loss)(params, data[0])["w"].tolist() == [8, 0]
    each = torch.vmap(torch.func.grad(loss), in_dims=(None, 0))(params, data)
    assert (each.batch_size, each["n", "b"].tolist()) == ((2,), [8, 10])


def test_functional_call_takes_and_returns_containers(make):
    module = TensorDictModule(torch.nn.Linear(2, 1), ["obs"], ["value"])
    params = TensorDict.from_module(module).detach() * 0 + 1

    def loss(params, td):
        out = torch.func.functional_call(module, dict(params.flatten_keys().items()), (td,))
        return out["value"].sum()

    td = make({"obs": torch.ones(3, 2)}, [3])
    grads, value = torch.func.grad_and_value(loss)(params, td)
    assert (float(value), grads["module", "weight"].tolist()) == (9, [[3, 3]])


@pytest.mark.parametrize("strict", [False, True])
def test_export(make, strict):
    class Program(torch.nn.Module):
        def forward(self, td):
            return (td[1:] * 2).set("total", td["obs"][1:].sum(-1))

    program = torch.export.export(Program(), (rollout(make),), strict=strict).module()
    assert summary(program(rollout(make, start=5))) == summary(Program()(rollout(make, start=5)))
    with pytest.raises((ValueError, RuntimeError), match="obs"):
        program(rollout(make).rename_key_("obs", "other"))


def test_export_with_a_dynamic_batch_size(make_dense):
    module = TensorDictModule(torch.nn.Linear(2, 1), ["obs"], ["value"], inplace="empty")
    example, shapes = rollout(make_dense), torch.export.ShapesCollection()
    for tensor in example.values(True, True):
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(module, (example,), dynamic_shapes=shapes).module()
    out = program(rollout(make_dense, 7))
    assert out.batch_size == (7, 3)
    torch.testing.assert_close(out["value"], module(rollout(make_dense, 7))["value"])


def test_the_first_container_of_a_process_can_be_built_while_compiling():
    program = (
        "import torch; from tensordict import TensorDict\n"
        "build = lambda x: TensorDict(a=x + 1, n={'b': [1, 2]}, tag='t', batch_size=[2])[1]\n"
        "print(torch.compile(build, fullgraph=True, backend='eager')(torch.ones(2)).to_dict())"
    )
    assert run_python(program) == "{'a': tensor(2.), 'n': {'b': tensor(2)}, 'tag': 't'}"


def test_padding_takes_dynamic_lengths():
    def program(*samples):
        batch = pad_sequence(samples, return_mask=True, padding_side="left")
        return pad(batch, [0, 1]).refine_names("sample")

    run, counter = compiled(program, dynamic=True)
    counts = set()
    for lengths in ((2, 3), (4, 7), (5, 6), (9, 4)):
        samples = [TensorDict(x=torch.arange(n)) for n in lengths]
        assert summary(run(*samples)) == summary(program(*samples))
        counts.add(counter.frame_count)
    # The first call may count twice: torch starts again to fix the padding value, a float.
    assert len(counts) == 1


def test_a_list_is_written_in_the_precision_of_its_entry():
    run, _ = compiled(lambda td: td.set_("x", [0.1]))
    assert run(TensorDict(x=torch.zeros(1, dtype=torch.float64)))["x"].tolist() == [0.1]


def test_export_with_keyword_inputs():
    module, x = TensorDictModule(torch.nn.Linear(2, 1), ["obs"], ["value"]), torch.ones(3, 2)
    assert torch.export.export(module, (), {"obs": x}).module()(obs=x).equal(module(obs=x))


def test_attributes_are_assigned_on_a_container_that_compiled_code_makes():
    def program(x):
        td = TensorDict(x=x + 1)
        td.batch_size = [2]
        td.names = ["row"]
        return td

    run, _ = compiled(program)
    result = run(torch.zeros(2, 3))
    assert (result.batch_size, result.names) == ((2,), ["row"])


ALONG_A_DIM = {
    "unbind": lambda td, dim: td.unbind(dim)[1],
    "narrow": lambda td, dim: td.narrow(dim, 1, 2),
    "split": lambda td, dim: td.split(2, dim)[0],
    "flip": lambda td, dim: td.flip(dim),
    "roll": lambda td, dim: td.roll(1, dim),
}


@pytest.mark.parametrize("program", ALONG_A_DIM.values(), ids=ALONG_A_DIM)
def test_a_dim_may_be_a_dynamic_argument(make, program):
    run, _ = compiled(program, dynamic=True)
    assert summary(run(rollout(make), 1)) == summary(program(rollout(make), 1))


def test_to_module_replaces_a_tied_weight_beside_a_submodule_with_two_names():
    model = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1, bias=False) for name in ("a", "tied")})
    model["b"], model.tied.weight = model.a, model.a.weight

    def call(params, x):
        with params.to_module(model):
            return model.tied(x)

    weight = torch.full((1, 1), 7.0, requires_grad=True)
    params = TensorDict(a={"weight": weight}, b={"weight": weight})
    assert compiled(call)[0](params, torch.ones(1)).tolist() == [7]


def with_batch_size_set(x):
    td = TensorDict(x=x)
    td.batch_size = [x.shape[0]]
    return td


SIZED_BY_A_TENSOR = {
    "integer": lambda make, x: make({"x": x, "task": "reach"}, x.shape[0]),
    "list": lambda make, x: make({"x": x, "n": {"y": x}}, [x.size(0)], names=["row"]),
    "shape": lambda make, x: make({"x": x}, x.shape[:1]),
    "another's": lambda make, x: make({"x": x}, make({"x": x}, x.shape[:1]).batch_size),
    "assigned": lambda make, x: with_batch_size_set(x),
    "expand": lambda make, x: make({"x": x[0]}, []).expand(x.shape[0]),
    "reshape": lambda make, x: make({"x": x}, x.shape).view(-1).reshape(x.shape[0], 2),
}


@pytest.mark.parametrize("build", SIZED_BY_A_TENSOR.values(), ids=SIZED_BY_A_TENSOR)
def test_a_batch_size_that_is_read_from_a_tensor_stays_dynamic(make_dense, build):
    class Program(torch.nn.Module):
        def forward(self, x):
            return build(make_dense, x + 1) * 2

    counter, shapes = CompileCounter(), ({0: torch.export.Dim("rows")},)
    programs = [torch.compile(Program(), fullgraph=True, backend=counter)] + [
        torch.export.export(
            Program(), (torch.ones(3, 2),), None, dynamic_shapes=shapes, strict=strict
        ).module()
        for strict in (False, True)
    ]
    for rows in (3, 4, 7):
        x = torch.arange(rows * 2.0).reshape(rows, 2)
        for program in programs:
            assert summary(program(x)) == summary(Program()(x))
    assert counter.frame_count == 2


@pytest.mark.parametrize(
    ("index", "compilations"),
    # torch takes a Python integer for a constant until it has seen a second value.
    [(torch.tensor, 1), (int, 2), (lambda row: slice(row, row + 1), 2)],
    ids=["tensor", "integer", "slice"],
)
def test_donated_writes_do_not_recompile(make_dense, index, compilations):
    run, counter = compiled(lambda buffer, at, row: buffer.at[at].set(row, donate=True))
    buffer = make_dense({"x": torch.zeros(8), "task": "reach"}, [8])
    for row in range(2, 6):
        value = make_dense({"x": torch.full((8,), float(row)), "task": "reach"}, [8])
        assert run(buffer, index(row), value[index(0)].clone()) is buffer
    assert (buffer["x"].tolist(), counter.frame_count) == ([0, 0, 2, 3, 4, 5, 0, 0], compilations)


def stepped(td):
    return (td * 2).set("obs", torch.cat([td[1:], td[:1]])["obs"].sin()).clone()


def looped(td):
    return torch.while_loop(
        lambda count, td: count < 2,
        lambda count, td: (count + 1, stepped(td)),
        (torch.tensor(0), td),
    )[1]


REGION = torch.compiler.nested_compile_region(stepped)
OTHER_REGION = torch.compiler.nested_compile_region(lambda td, *, other: td["obs"] - other["obs"])

HIGHER_ORDER = {
    "while_loop": (looped, lambda td: stepped(stepped(td))),
    "cond": (
        lambda td: torch.cond(td["obs"][0, 0, 0] > 0, stepped, lambda td: td + 1, [td]),
        lambda td: stepped(td) if td["obs"][0, 0, 0] > 0 else td + 1,
    ),
    "nested_compile_region": (
        lambda td: (td + 1).set("obs", OTHER_REGION(REGION(REGION(td)), other=td)),
        lambda td: (td + 1).set("obs", stepped(stepped(td))["obs"] - td["obs"]),
    ),
}


@pytest.mark.parametrize(("program", "plain"), HIGHER_ORDER.values(), ids=HIGHER_ORDER)
def test_higher_order_operators(make, program, plain):
    run, counter = compiled(program)
    for start in (0, 1):
        td = rollout(make, start=start).clone()  # torch refuses operands that share memory.
        out, expected = run(td), plain(td)
        assert (type(out), summary(out)) == (type(expected), summary(expected))
    assert counter.frame_count == 1


@pytest.mark.parametrize(("program", "plain"), HIGHER_ORDER.values(), ids=HIGHER_ORDER)
def test_higher_order_operators_outside_compiled_code(program, plain):
    td = rollout(TensorDict, start=1)
    assert summary(program(td)) == summary(plain(td))


@pytest.mark.parametrize(("program", "plain"), HIGHER_ORDER.values(), ids=HIGHER_ORDER)
def test_gradients_pass_higher_order_operators(program, plain):
    td = rollout(TensorDict, start=1).clone().requires_grad_()
    found, expected = (
        torch.autograd.grad(run(td)["obs"].sum(), td["obs"])
        for run in (compiled(program)[0], plain)
    )
    torch.testing.assert_close(found, expected)


def test_regions_are_told_apart():
    double = torch.compiler.nested_compile_region(lambda td: td["x"] * 2)
    triple = torch.compiler.nested_compile_region(lambda td: td["x"] * 3)
    run, _ = compiled(lambda a, b: [double(a), triple(a), double(b)])
    results = run(TensorDict(x=torch.tensor(1.0)), TensorDict(x=torch.tensor(5.0)))
    assert list(map(float, results)) == [2, 3, 10]


def test_a_branch_that_is_given_no_container_cannot_return_one():
    td = rollout(TensorDict)
    # torch 2.11 reports only the class of an exception in compiled code.
    message = "TypeError" if torch.__version__ < "2.12" else "operands as a list"
    with pytest.raises(RuntimeError, match=message):
        torch.cond(torch.tensor(True), lambda: td + 1, lambda: td + 2)


def test_compiled_code_can_ask_a_record_for_an_attribute_that_it_lacks(make_dense):
    run, _ = compiled(lambda td: td["obs"] + hasattr(td + 1, "missing"))
    assert run(rollout(make_dense)).equal(rollout(make_dense)["obs"])
