"""Plain functions fed from keys."""

import threading

import pytest
from helpers import refused

from tensordict import lazy_stack
from tensordict.routing import (
    KeyedFunction,
    KeyedSequence,
    dispatch,
    set_dispatch,
    set_skip_existing,
    skip_existing,
)


@pytest.fixture
def td(lib):
    return lib.make({"x": [1, 2], "n": {"y": [10, 20]}, "task": "go"}, [2])


def add(a, b):
    return a + b


def chain(**options):
    return KeyedSequence(
        KeyedFunction(add, ["x", ("n", "y")], "sum"),
        KeyedFunction(lambda x: x * 2, "x", "double"),
        KeyedFunction(add, ["sum", "double"], [("out", "total")]),
        **options,
    )


def test_a_function_reads_and_writes_nested_keys(lib, td):
    function = KeyedFunction(
        lambda y, task: (y * len(task), None, task + "!"),
        [("n", "y"), "task"],
        ["a", "_", ("n", "b")],
    )
    assert function(td) is td
    lib.check(td["a"], [20, 40])
    assert (td["n", "b"], "_" in td) == ("go!", False)


@pytest.mark.parametrize(
    ("in_keys", "options"),
    [({"b": "x", "a": ("n", "y")}, {}), ({"x": "b", ("n", "y"): "a"}, {"out_to_in_map": False})],
)
def test_a_dict_of_in_keys_gives_keyword_arguments(lib, td, in_keys, options):
    lib.check(KeyedFunction(lambda *, a, b: a - b, in_keys, "d", **options)(td)["d"], [9, 18])


def test_a_mapping_result_is_read_by_key(lib, td):
    KeyedFunction(lambda x: {"b": x * 2, "extra": x, "a": x * 3}, "x", ["a", "b"])(td)
    lib.check(td["a"], [3, 6])
    assert "extra" not in td


def test_methods_and_extra_keywords(lib, td):
    class Scaler:
        def run(self, x, factor, shift):
            return x * factor + shift

    function = KeyedFunction(Scaler(), "x", "y", method="run", method_kwargs={"factor": 3})
    lib.check(function(td, shift=1)["y"], [4, 7])


@pytest.mark.parametrize(("inplace", "batch_size"), [(False, ()), ("empty", (2,))])
@pytest.mark.parametrize(
    "build", [chain, lambda **o: KeyedFunction(add, ["x", ("n", "y")], "sum", **o)]
)
def test_results_can_go_to_a_new_container(lib, td, build, inplace, batch_size):
    out = build(inplace=inplace)(td)
    lib.check(out["sum"], [11, 22])
    assert (out.batch_size, "x" in out, "sum" in td) == (batch_size, False, False)
    given = lib.make({}, [2])
    assert build()(td, tensordict_out=given) is given
    assert ("sum" in given, "sum" in td) == (True, False)


def test_a_missing_input_is_none_or_an_error(td):
    assert KeyedFunction(lambda z: str(z), "z", "seen")(td)["seen"] == "None"
    with refused(td, KeyError, "'z'"):
        KeyedFunction(lambda z: z, "z", "out", strict=True)(td)
    with refused(td, KeyError, r"None for the missing keys \['z'\]"):
        KeyedFunction(add, ["z", "z"], "out")(td)


def test_bad_results_change_nothing(lib, td):
    with refused(td, RuntimeError, "2 values"):
        KeyedFunction(lambda x: (x, x), "x", "a")(td)
    with refused(td, RuntimeError, "'b'"):
        KeyedFunction(lambda x: (x, lib.zeros(3)), "x", ["a", "b"])(td)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [((3, "x", "y"), {}), ((add, [1], "y"), {}), ((add, "x", "y"), {"inplace": "yes"})],
)
def test_bad_arguments_are_refused(arguments, options):
    with pytest.raises(ValueError, match=r"Cannot call|must be"):
        KeyedFunction(*arguments, **options)


def test_a_sequence_knows_its_keys_and_runs_on_arrays(lib, td):
    steps = chain()
    assert steps.in_keys == ["x", ("n", "y")]
    assert steps.out_keys == ["sum", "double", ("out", "total")]
    lib.check(steps(td["x"], n_y=td["n", "y"])[2], [13, 26])
    with pytest.raises(RuntimeError, match="both"):
        steps(td["x"], x=td["x"])


def test_selected_out_keys_drop_the_intermediate_results(lib, td):
    steps = chain(selected_out_keys=[("out", "total")])
    assert sorted(steps(td).keys()) == ["n", "out", "task", "x"]
    lib.check(steps(td["x"], td["n", "y"]), [13, 26])
    assert "sum" in steps.reset_out_keys()(td)
    pair = KeyedFunction(lambda x: (x, x), "x", ["a", "b"]).select_out_keys("b")
    assert [key in pair(td) for key in "ab"] == [False, True]
    with pytest.raises(ValueError, match="nonesuch"):
        steps.select_out_keys("nonesuch")


def test_partial_tolerant_skips_what_cannot_run(td):
    assert sorted(chain(partial_tolerant=True)(td.select("x")).keys()) == ["double", "x"]


def test_subsequences():
    steps = KeyedSequence(chain(), KeyedFunction(abs, "double", "size"))
    assert steps.select_subsequence(in_keys=["x"]).out_keys == ["double", "size"]
    assert steps.select_subsequence(out_keys=["sum"]).out_keys == ["sum"]
    assert chain()[1:].in_keys == ["x", "sum"]
    with pytest.raises(ValueError, match="No step"):
        steps.select_subsequence(in_keys=["other"])


def test_editing_a_sequence_updates_its_keys():
    steps = KeyedSequence({"first": KeyedFunction(abs, "a", "b")})
    steps["second"] = KeyedFunction(abs, "b", "c")
    steps[0] = KeyedFunction(abs, "z", "b")
    assert (steps.in_keys, steps.out_keys, len(steps)) == (["z"], ["b", "c"], 2)
    del steps["first"]
    assert (steps.in_keys, [step.out_keys for step in steps]) == (["b"], [["c"]])


def test_dispatch_builds_the_container(lib):
    @dispatch(separator="__", source=[("a", "b")], dest=["rows"])
    def count(tensordict, extra):
        return tensordict.set_non_tensor("rows", len(tensordict) + extra)

    assert count(a__b=lib.zeros(3), extra=1) == count(lib.zeros(3), 1) == 4
    assert count(tensordict=lib.make({}, [5]), extra=0)["rows"] == 5
    with pytest.raises(RuntimeError, match="'tensordict'"):
        dispatch(lambda self, data: data)


def test_dispatch_can_be_turned_off(lib):
    @dispatch(source=["x"], dest=["x"])
    def same(tensordict):
        return "bare" if not hasattr(tensordict, "keys") else tensordict

    with set_dispatch(False):
        assert same(lib.zeros(2)) == "bare"
    lib.check(same(lib.zeros(2)), [0, 0])


@pytest.mark.parametrize("keys", [["a", "b"], [("n", "a"), ("n", "b")], ["a", ("new", "b")]])
def test_several_results_are_stored_together_or_not_at_all(lib, td, keys):
    with refused(td, RuntimeError, "'b'"):
        KeyedFunction(lambda x: (x, lib.zeros(3)), "x", keys)(td)
    pair = KeyedFunction(lambda x: (x, x * 2), "x", keys)
    with td.lock_(), refused(td, RuntimeError, "locked"):
        pair(td)
    pair(td)
    lib.check(td[keys[1]], [2, 4])


def test_get_kwargs_choose_how_inputs_are_read(lib):
    stack = lazy_stack([lib.make({"x": [1]}, []), lib.make({"x": [1, 2]}, [])])
    options = {"get_kwargs": {"as_padded_tensor": True, "padding_value": 9}, "inplace": None}
    lib.check(KeyedFunction(abs, "x", "y", **options)(stack)["y"], [[1, 9], [1, 2]])


def test_steps_are_added_as_to_a_list(lib, td):
    steps = KeyedSequence(KeyedFunction(abs, "b", "c"))
    steps.append(KeyedFunction(abs, "c", "d")).insert(0, KeyedFunction(abs, "x", "b"))
    steps.extend([KeyedFunction(add, ["b", "d"], "e")])
    assert (steps.in_keys, steps.out_keys) == (["x"], ["b", "c", "d", "e"])
    lib.check(steps(td)["e"], [2, 4])
    with pytest.raises(TypeError, match="names"):
        KeyedSequence({"first": steps}).append(steps)


def test_a_slice_of_a_subclass_is_built_as_its_constructor_wants():
    class ByPosition(KeyedSequence):
        def __init__(self, *steps):
            assert all(callable(step) for step in steps)
            super().__init__(*steps, partial_tolerant=True)

    class FromList(KeyedSequence):
        def __init__(self, steps, **options):
            super().__init__(list(steps), **options)

    class Pair(KeyedSequence):
        def __init__(self, first, second):
            super().__init__(first, second)

    assert len(Pair(*chain()[1:])[:]) == 2
    for steps in (ByPosition(*chain()), FromList(chain(), partial_tolerant=True)):
        assert (type(steps[1:]), len(steps[1:]), steps[1:].partial_tolerant) == (
            type(steps),
            2,
            True,
        )


def test_an_in_place_sequence_keeps_what_plain_functions_write(td):
    assert KeyedSequence(lambda data: data.set("mark", data["x"]), inplace=True)(td) is td
    assert "mark" in td


def test_partial_tolerant_runs_on_the_members_that_have_the_inputs(lib):
    stack = lazy_stack([lib.make({"x": [-1]}, []), lib.make({"z": [2]}, [])])
    KeyedSequence(KeyedFunction(abs, "x", "y", inplace=False), partial_tolerant=True)(stack)
    lib.check(stack[0]["y"], [1])
    assert "y" not in stack[1]


@pytest.mark.parametrize(("mode", "expected"), [(True, 0), (False, 1), (["y"], 0), (["z"], 1)])
@pytest.mark.parametrize("wrap", [lambda step: step, KeyedSequence])
def test_existing_results_can_be_skipped(lib, wrap, mode, expected):
    data = lib.make({"x": [-1], "y": [0]}, [1])
    with set_skip_existing(mode):
        wrap(KeyedFunction(abs, "x", "y"))(data)
        wrap(KeyedFunction(abs, "x", "x"))(data)
        wrap(lambda given: given.set("ran", given["x"]))(data)
    lib.check(data["y"], [expected])
    lib.check(data["ran"], [1])
    assert skip_existing() is False


def test_skip_existing_decorates_a_method(td):
    class Step:
        reads, out_keys = ("task",), ("x",)

        @set_skip_existing(None, in_key_attr="reads")
        def follows(self, tensordict):
            return "ran"

        @set_skip_existing(False, in_key_attr="reads")
        def always(self, tensordict):
            return skip_existing()

    assert Step().follows(td) == "ran"
    with set_skip_existing():
        assert (Step().follows(td) is td, Step().always(td)) == (True, False)
    with pytest.raises(RuntimeError, match="only a decorator"), set_skip_existing(None):
        pass


def test_a_switch_is_for_the_process_unless_it_is_for_the_thread():
    def seen_by_another_thread():
        seen = []
        thread = threading.Thread(target=lambda: seen.append(skip_existing()))
        thread.start()
        thread.join()
        return seen[0]

    switch = set_skip_existing(True)
    with switch, switch:
        with set_skip_existing(["a"], thread_local=True), set_skip_existing(["b"]):
            assert (skip_existing(), seen_by_another_thread()) == (["b"], True)
        assert skip_existing() is True
    assert skip_existing() is False
    switch.set()
    with pytest.raises(RuntimeError, match="nothing to undo"):
        switch.clone().unset()
    switch.unset()
    assert seen_by_another_thread() is False
