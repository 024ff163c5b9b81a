"""`tensordict.func`: the same results and the same errors on every backend."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from helpers import dtype_name, grid, host, snapshot

from tensordict import (
    TensorClass,
    TensorDict,
    UnbatchedTensor,
    assert_close,
    func,
    lazy_stack,
    random,
    segment_sum,
)
from tensordict.backend import Backend, BackendError, get_backend
from tensordict.nested import nested_tensor

# torch's default compiler takes many seconds for each function.
QUICK = {"torch": {"backend": "aot_eager", "fullgraph": True}}


class Pair(NamedTuple):
    first: Any
    second: Any


class Step(TensorClass):
    x: Any
    windows: Any = None


def numbers(lib, *shape):
    """Return `lib.grid` without the strings that differ from row to row."""
    return lib.grid(*shape).exclude("tag", ("inner", "tag"))


def same(found, expected):
    assert tuple(found.batch_size) == tuple(expected.batch_size)
    assert found.names == expected.names
    assert found.to_dict(convert_tensors=True) == expected.to_dict(convert_tensors=True)


@pytest.fixture
def differentiable(lib):
    if type(lib.backend).value_and_grad is Backend.value_and_grad:
        pytest.skip(f"{lib.name} has no automatic differentiation")


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_carries_a_tree(lib, reverse):
    def step(carry, x):
        state, (count, label) = carry
        total = state["total"] + x["td"]["id"] * x["scale"]
        # The keys come back in another order.
        state = TensorDict(last=x["td"]["id"], total=total)
        return (state, Pair(count + 1, label)), [total, None]

    start = (lib.make({"total": 0, "last": -1}).int(), Pair(0, "label"))
    xs = {"td": numbers(lib, 3), "scale": lib.array([1, 10, 100])}
    (state, pair), (totals, nothing) = func.scan(step, start, xs, reverse=reverse)
    lib.check(totals, [210, 210, 200] if reverse else [0, 10, 210], "int32")
    lib.check(state["last"], 0 if reverse else 2)
    lib.check(pair.first, 3, "int32")
    assert (pair.second, nothing) == ("label", None)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_rows_keep_their_batch_sizes_and_names(lib, dim):
    td = numbers(lib, 2, 2).refine_names("env", "time")  # The sizes cannot tell the names apart.

    def look(row):
        assert row.names == ["env" if dim else "time"]
        assert tuple(row["inner", "deep"].batch_size) == (2, 2)
        assert row["split"] == "train"
        return row

    same(func.scan(lambda carry, row: (carry, look(row)), None, td, dim=dim)[1], td)
    same(func.vmap(look, dim, dim)(td), td)


def test_a_result_with_few_dimensions_gets_the_scanned_one_last(lib):
    xp = lib.backend.xp
    _, sums = func.scan(lambda _, x: (None, xp.max(x)), None, lib.array(grid(2, 3)), dim=1)
    lib.check(sums, [3, 4, 5])


def test_a_number_in_the_carry_takes_the_dtype_of_the_steps(lib):
    total, before = func.scan(lambda c, x: (x if c is None else x * 2, c), 0, lib.array([1.5, 2.0]))
    lib.check(total, 4, "float32")
    assert type(total) is type(before)  # Not one of NumPy's scalars, which cannot be written.
    lib.check(before, [0, 3], "float32")
    last, ones = func.scan(lambda c, x: (2, 1.0), lib.array(0.5), length=2)
    lib.check(last, 2, "float32")
    lib.check(ones, [1, 1], "float32")


def test_a_step_may_write_into_its_carry(lib):
    def step(carry, x):
        carry[x] = {"seen": 1.0}
        return carry, carry

    start = lib.make({"seen": [0.0, 0.0, 0.0]}, [3])
    last, all_steps = func.scan(step, start, lib.array([2, 0]))
    lib.check(all_steps["seen"], [[0, 0, 1], [1, 0, 1]])
    lib.check(last["seen"], [1, 0, 1])
    lib.check(start["seen"], [0, 0, 0])


def test_a_write_in_a_step_reaches_nothing_else(lib):
    def step(carry, x):
        carry["a"] += 1
        carry["b"] += 10
        x += 100
        carry["reset"] += x
        return TensorDict(a=carry["a"], b=carry["a"], reset=fixed), None

    xs, fixed = lib.array([1, 2, 3]), lib.array(0)
    last, _ = func.scan(step, lib.make({"a": fixed, "b": fixed, "reset": fixed}), xs)
    lib.check(last["b"], 3)
    lib.check(xs, [1, 2, 3])
    lib.check(fixed, 0)
    mapped = func.vmap(lambda row: TensorDict(a=row, b=row))(xs)
    mapped.set_at_("a", 9, 0)
    lib.check(mapped["b"], [1, 2, 3])
    lib.check(xs, [1, 2, 3])


def test_no_rows_give_empty_results(lib):
    carry, ys = func.scan(lambda c, x: (c + 1, x), lib.array(5), numbers(lib, 0, 2))
    lib.check(carry, 5)
    for found in (ys, func.vmap(lambda x: x)(numbers(lib, 0, 2))):
        assert tuple(found.batch_size) == (0, 2)
        lib.check(found["obs"], np.zeros((0, 2, 2)), "float32")


def test_records_and_lazy_stacks_pass(lib):
    rows = [Step(x=lib.array([at, 1.0]), batch_size=[]) for at in range(3)]
    total, ys = func.scan(lambda c, x: (c + x, x), rows[0], lazy_stack(rows))
    assert type(total) is type(ys) is type(func.vmap(lambda row: row * 2)(ys)) is Step
    lib.check(total.x, [3, 4])
    lib.check(ys.x, [[0, 1], [1, 1], [2, 1]])


def test_an_unbatched_entry_passes_whole(lib):
    td = lib.make({"x": [1, 2], "table": UnbatchedTensor(lib.array([5, 6, 7]))}, [2])

    def look_up(row):
        return row.set("x", row["x"] * row["table"].data[2])

    for found in (func.vmap(look_up)(td), func.scan(lambda c, x: (c, look_up(x)), (), td)[1]):
        lib.check(found["x"], [7, 14])
        lib.check(found["table"].data, [5, 6, 7])
    with pytest.raises(ValueError, match=r"result\['table'\] is an unbatched array"):
        func.vmap(lambda row: row + row)(td)


def test_a_carry_can_hold_what_rows_cannot(lib):
    parts = nested_tensor([lib.array([1.0]), lib.array([2.0, 3.0])])
    start = lib.make({"parts": parts, "tag": ["a", "b"], "u": UnbatchedTensor(lib.array(1.0))}, [2])
    last, _ = func.scan(lambda c, _: (c * 2, None), start, length=2)
    lib.check(last[1]["parts"], [8, 12])
    lib.check(last["u"].data, 4)
    assert last["tag"] == ["a", "b"]
    with pytest.raises(TypeError, match=r"carry\['parts'\]"):
        func.scan(lambda c, _: (c[::-1], None), start.select("parts"), length=2)
    for key, match in (("parts", "Pad it"), ("tag", "filter_non_tensor_data")):
        with pytest.raises(ValueError, match=rf"xs\['{key}'\].*{match}"):
            func.scan(lambda c, x: (c, None), None, start.select(key))
        with pytest.raises(ValueError, match=rf"args\[0\]\['{key}'\].*{match}"):
            func.vmap(lambda x: x)(start.select(key))


CHANGES = [
    ("td.set('new', td['a'])", r"carry\[0\]\['new'\] was missing before this step"),
    ("td.exclude(('n', 'b'))", r"carry\[0\]\['n'\]\['b'\] was an array, but f returned no such"),
    ("td.rename_key_('a', 'A')", r"carry\[0\]\['a'\] was an array, .* 'A' in its place"),
    ("td.set('a', td['a'][:, None])", r"\['a'\] was float32 of shape \[2\], .* shape \[2, 1\]"),
    ("td.set(('n', 'b'), td['a'] > 0)", r"\['n'\]\['b'\] was int32 of shape \[2\], .* bool"),
    ("td.set('n', td['a'])", r"carry\[0\]\['n'\] was a TensorDict, but f returned an array"),
    ("td.set('task', 'run')", r"changed carry\[0\]\['task'\]"),
    (
        "TensorDict(td.to_dict())",
        r"batch size \[2\], but f returned a container of batch size \[\]",
    ),
    ("td.to_dict()", r"carry\[0\] was a TensorDict, but f returned a dict"),
    ("None", r"carry\[0\] was a TensorDict, but f returned None"),
]


@pytest.mark.parametrize(("change", "match"), CHANGES)
def test_a_carry_that_changes_is_refused(lib, change, match):
    td = lib.make({"a": [1.0, 2.0], "n": {"b": [3, 4]}, "task": "walk"}, [2])
    before = snapshot(td)
    with pytest.raises(TypeError, match=match):
        func.scan(lambda c, _: ((eval(change, globals(), {"td": c[0]}),), None), (td,), length=1)
    assert snapshot(td) == before


BAD_CALLS = [
    ("func.scan(lambda c, x: c, x, x)", TypeError, r"pair \(carry, y\)"),
    ("func.scan(lambda c, x: (x, x), 0.0, lib.zeros(3, 2))", TypeError, r"shape \[\], .* \[2\]"),
    ("func.scan(lambda c, x: ((c[0],), x), (x, x), x)", TypeError, "a tuple of 2, .* of 1"),
    ("func.scan(keep, x, (x, lib.zeros(4)))", ValueError, r"xs\[1\] has 4 rows .* xs\[0\] has 3"),
    ("func.scan(keep, x, x, length=2)", ValueError, "length is 2"),
    ("func.scan(keep, x)", ValueError, "number of steps"),
    ("func.scan(keep, x, lib.make({'x': x}))", IndexError, "only the batch dimensions"),
    ("func.scan(keep, x, x, dim=1)", IndexError, "xs has no dimension 1"),
    ("func.scan(keep, {'a': object()}, x)", TypeError, r"carry\['a'\] is a object"),
    ("func.scan(x, keep, x)", TypeError, "must be a function"),
    ("func.vmap(keep)(x, 2.0)", IndexError, r"args\[1\] has no dimension 0"),
    ("func.vmap(keep)(x, lib.zeros(1))", ValueError, r"args\[1\] has 1 rows"),
    ("func.vmap(keep, (0,))(x, x)", ValueError, "do not match args, a tuple of 2"),
    ("func.vmap(keep, None)(x, x)", ValueError, "nothing to map"),
    ("func.vmap(keep, (0, 'a'))", TypeError, r"in_dims\[1\] must be an integer or None"),
    ("func.vmap(keep, 0, 1)(x, x)", IndexError, r"result\[0\] has no dimension 1"),
    ("func.jit(keep, options={'fullgraph': True})", TypeError, "dict of keywords"),
    ("func.jit(keep, options={'troch': {}})", ValueError, "Did you mean 'torch'"),
    ("func.jit(keep, donate_argnums=1)(x, x=x)", TypeError, "2 positional arguments"),
    ("func.grad(keep)(lib.make({'n': [1]}), x)", TypeError, r"args\[0\]\['n'\] is int32"),
    ("func.grad(keep)(c=x, x=x)", TypeError, "by position"),
]


@pytest.mark.parametrize(("call", "error", "match"), BAD_CALLS)
def test_bad_calls_are_refused(lib, call, error, match):
    names = {"lib": lib, "x": lib.zeros(3), "keep": lambda c, x: (c, x)}
    with pytest.raises(error, match=match):
        eval(call, {**globals(), **names})


def test_vmap_takes_dims_for_each_argument_and_result(lib):
    def combine(pair, options, *, shift):
        total = pair[0]["id"] + pair[1] * options["scale"] + shift
        return {"total": total, "fixed": pair[2]}

    mapped = func.vmap(combine, ((0, 1, None), None), {"total": 1, "fixed": 0})
    arguments = (numbers(lib, 2), lib.array(grid(3, 2)), lib.array([7])), {"scale": 10, "f": len}
    found = mapped(*arguments, shift=100)
    lib.check(found["total"], grid(3, 2) * 10 + [100, 101])
    fixed = lib.make({"x": found["fixed"]}, [2])
    fixed[0] = 1
    lib.check(fixed["x"], [[1], [7]])


def test_vmap_maps_a_batch_size_without_arrays(lib):
    found = func.vmap(lambda row, x: row.set("x", x), (0, None))(lib.make({}, [2]), lib.array(3))
    lib.check(found["x"], [3, 3])


def test_transforms_nest_and_draw_random_numbers(lib):
    def walk(key, high):
        def step(key, _):
            key, own = (random.split(key)[at, :] for at in (0, 1))
            return key, random.randint(own, (), 0, high)

        return func.scan(step, key, length=2)[1]

    def walks(keys, highs):
        return func.vmap(func.vmap(walk, (None, 0)), (0, None))(keys, highs)

    keys, highs = random.split(random.key(0, "numpy")), np.int32([10, 2**31 - 1])
    expected = [[walk(key, int(high)) for high in highs] for key in keys]
    if lib.is_lazy:  # Each step would add hundreds of tasks to the graph.
        lib.check(walk(lib.array(keys[0]), 10), expected[0][0])
    else:
        assert (
            host(walks(lib.array(keys), lib.array(highs))).tolist() == np.array(expected).tolist()
        )


def test_numpy_arrays_follow_the_others(lib):
    total, _ = func.scan(lambda c, x: (c + x, None), np.float32(1), lib.array([1.0, 2.0]))
    lib.check(total, 4, "float32")

    def backends(x, pair):
        assert get_backend(pair[0]) is get_backend(pair[1]["x"]) is lib.backend
        return x

    hosts = np.ones(2, "float32"), TensorDict(x=np.arange(2), backend="numpy")
    for transform in (
        func.vmap(backends, (0, None)),
        func.jit(backends, options={"torch": {"backend": "eager"}}),
    ):
        lib.check(transform(lib.zeros(2), hosts), [0, 0])


def test_host_data_follows_the_arrays_in_a_closure(lib):
    table = lib.array([1.0, 2.0])
    lib.check(func.vmap(lambda at: table * 2)(np.arange(3)), [[2, 4]] * 3)
    total, _ = func.scan(lambda c, x: (table[1], None), 0, np.arange(3))
    lib.check(total, 2, "float32")


def test_jit_takes_constants_beside_arrays(lib):
    def head(td, count, *, key, scale):
        return {"rows": td[:count].select(key) * scale, "key": key, "count": count}

    compiled = func.jit(head, options=QUICK)
    assert compiled.__name__ == "head"
    for count in (1, 2):
        found = compiled(numbers(lib, 3), count, key="obs", scale=0.5)
        lib.check(found["rows"]["obs"], (grid(count)[:, None] + [0.25, 0.5]) / 2)
        assert (found["key"], type(found["count"])) == ("obs", int)


def test_jit_keeps_the_order_of_keys(lib):
    def look(td, named):
        values = [*td["n"].values(), *named.values()]
        return {"z": lib.backend.xp.stack(values), "a": td.set("last", td["w"])}

    compiled, one, two = func.jit(look, options=QUICK), lib.array(1), lib.array(2)
    for first, second in ("ba", "ab"):
        td = lib.make({"w": one, "text": "x", "n": {first: one, second: two}})
        found = compiled(td, named={first: two, second: one})
        lib.check(found["z"], [1, 2, 2, 1])
        assert (list(found), list(found["a"]["n"].keys())) == (["z", "a"], [first, second])
        assert list(found["a"].keys()) == ["w", "text", "n", "last"]


def test_jit_passes_every_kind_of_entry(lib):
    td = lib.grid(2).refine_names("row")
    td["parts"] = nested_tensor([lib.array([1.0]), lib.array([2.0, 3.0])])
    td["table"] = UnbatchedTensor(lib.array([4.0]))
    td["steps"] = lazy_stack([Step(lib.array(at), batch_size=[]) for at in (5, 6)])
    found = func.jit(lambda td: td, options={"torch": {"backend": "eager"}})(td)
    assert_close(found, td)
    assert (list(found.keys()), found.names) == (list(td.keys()), ["row"])
    assert isinstance(found["steps"], Step)


def test_jit_runs_scan_and_vmap(lib):
    def returns(rewards):
        return func.scan(lambda c, x: (x["obs"][0] + c / 2,) * 2, 0.0, rewards, reverse=True)[1]

    found = func.jit(func.vmap(returns), options=QUICK)(numbers(lib, 2, 2))
    lib.check(found, [[0.875, 1.25], [3.875, 3.25]])


@pytest.mark.usefixtures("differentiable")
def test_a_gradient_is_shaped_like_the_first_argument(lib):
    def loss(params, x, *, power):
        td, extra = params
        value = lib.backend.xp.sum(td["layer", "w"] * x) ** power + extra
        return value, TensorDict(seen=x, note="aux", batch_size=[2])

    td = lib.make({"layer": {"w": [1.0, 2.0]}, "unused": [3.0, 4.0], "name": "net"}, [2])
    arguments = ((td, 0.5), lib.array([3.0, 1.0]))
    (value, aux), (grads, by_extra) = func.value_and_grad(loss, has_aux=True)(*arguments, power=2)
    lib.check(value, 25.5)
    lib.check(grads["layer", "w"], [30, 10])
    lib.check(grads["unused"], [0, 0])
    lib.check(by_extra, 1)
    assert (tuple(grads.batch_size), grads["name"], aux["note"]) == ((2,), "net", "aux")
    only, aux = func.grad(loss, has_aux=True)(*arguments, power=2)
    same(only[0], grads)
    lib.check(aux["seen"], [3, 1])


@pytest.mark.usefixtures("differentiable")
def test_gradients_pass_through_the_other_transforms(lib):
    def power(record):
        return func.scan(lambda c, _: (c * record.x, c), 1.0, length=4)[1][3]

    found = func.jit(func.vmap(func.grad(power)), options=QUICK)(
        Step(lib.array([2.0, 3.0]), batch_size=[2])
    )
    assert type(found) is Step
    lib.check(found.x, [12, 27])
    second = func.grad(lambda x: func.grad(func.jit(power))(Step(x)).x)(lib.array(2.0))
    lib.check(second, 12)


@pytest.mark.usefixtures("differentiable")
def test_gradients_have_their_own_memory(lib):
    def total(td, weight):
        return td.xp.sum((td["a"] + td["b"]) * weight) + td.xp.sum(td["c"])

    td = lib.make({key: [1.0, 2.0] for key in "abc"})
    grads = func.grad(total)(td, np.float32([3, 4]))
    grads["a"] *= 0
    grads.mul_(2)
    assert grads.to_dict(convert_tensors=True) == {"a": [0, 0], "b": [6, 8], "c": [2, 2]}


@pytest.mark.usefixtures("differentiable")
def test_a_gradient_passes_through_an_index_from_outside(lib):
    ids = lib.array([2, 2, 0], lib.backend.default_integer())

    def total(td):
        rows = td.copy().set("tag", ["a", "b", "c"])[ids]
        return segment_sum(rows["x"], ids, 3)[2]

    lib.check(func.grad(total)(lib.make({"x": [1.0, 2.0, 3.0]}, [3]))["x"], [0, 0, 2])


@pytest.mark.usefixtures("differentiable")
def test_a_complex_gradient_points_uphill(lib):
    found = func.grad(lambda z: abs(z) ** 2)(lib.array(1 + 2j))
    np.testing.assert_allclose(host(found), 2 + 4j, rtol=1e-5)
    assert dtype_name(found) == "complex64"


@pytest.mark.usefixtures("differentiable")
def test_a_gradient_needs_a_real_scalar(lib):
    for f, got in ((lambda x: x, r"float32 of shape \[2\]"), (lambda x: (x[0], x), "a tuple")):
        with pytest.raises(TypeError, match=f"got {got}.*has_aux"):
            func.grad(f)(lib.zeros(2))
    with pytest.raises(TypeError, match="must return a pair"):
        func.grad(lambda x: x[0], has_aux=True)(lib.zeros(2))


def test_a_backend_without_autodiff_says_so(lib):
    arrays = lib.make({"x": [1.0]})
    if type(lib.backend).value_and_grad is not Backend.value_and_grad:
        arrays = arrays.to_backend("numpy")
    with pytest.raises(BackendError, match="no automatic differentiation"):
        func.grad(lambda td: td.sum(reduce=True))(arrays)
